//! What an expression can be at compile time, and how it is read as a tensor, an integer or a string.

use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::clear::shape::checked_len;
use cer_bundle::clear::{Move, Op, Tensor};
use cer_grammar::ast::Span;

use super::Result;
use super::calls::Callee;
use super::elaborator::Elaborator;
use crate::tensor::Kind;
use crate::tensor::builder::Operand;

#[derive(Clone)]
pub enum Value {
    Tensor(Operand),
    String(Rc<str>),
    List(Rc<List>),
    Function(Callee),
    None,
}

pub struct List {
    pub items: Vec<Value>,
    /// 1 for a list that holds no list.
    pub depth: usize,
    /// Whether all that it holds is known at compile time.
    constant: bool,
}

impl Value {
    pub fn list(items: Vec<Value>) -> Self {
        let depth = 1 + items.iter().map(Value::depth).max().unwrap_or(0);
        Self::List(Rc::new(List { depth, constant: items.iter().all(Value::is_constant), items }))
    }

    /// The items, if this is a list of strings.
    pub fn strings(&self) -> Option<Vec<String>> {
        let Self::List(list) = self else { return None };
        list.items
            .iter()
            .map(|item| if let Self::String(text) = item { Some(text.to_string()) } else { None })
            .collect()
    }

    pub fn depth(&self) -> usize {
        if let Self::List(list) = self { list.depth } else { 0 }
    }

    pub fn is_constant(&self) -> bool {
        match self {
            Self::Tensor(operand) => operand.constant().is_some(),
            Self::List(list) => list.constant,
            Self::String(_) | Self::Function(_) | Self::None => true,
        }
    }

    pub fn at(self, span: Span) -> Spanned {
        Spanned { value: self, span }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Tensor(Operand::Const(tensor)) if tensor.shape().is_empty() => "a number",
            Self::Tensor(_) => "a tensor",
            Self::String(_) => "a string",
            Self::List(_) => "a list",
            Self::Function(_) => "a function",
            Self::None => "`none`",
        }
    }
}

/// A value, with the expression that errors about it point at.
#[derive(Clone)]
pub struct Spanned {
    pub value: Value,
    pub span: Span,
}

/// Beyond this, float64 skips integers.
const MAX_INTEGER: f64 = (1u64 << 53) as f64;

impl Elaborator {
    /// A list is the stack of its elements.
    pub fn tensor(&mut self, x: &Spanned) -> Result<Operand> {
        match &x.value {
            Value::Tensor(operand) => Ok(operand.clone()),
            Value::List(list) if list.items.is_empty() => Ok(Tensor::vector(Vec::new()).into()),
            Value::List(_) => {
                let parts = self.tensors(x)?;
                self.stack(&parts, 0, x.span)
            }
            other => {
                Err(self.error(x.span, format!("expected a number or a tensor, but this is {}", other.describe())))
            }
        }
    }

    /// The elements of a list, or the slices along a tensor's first axis.
    pub fn tensors(&mut self, x: &Spanned) -> Result<Vec<Operand>> {
        if let Value::List(list) = &x.value {
            self.spend(list.items.len() as u64, x.span)?;
            return list.items.iter().map(|item| self.tensor(&item.clone().at(x.span))).collect();
        }
        let whole = self.tensor(x)?;
        let Some(&len) = self.builder.shape(&whole).first() else {
            return Err(self.error(x.span, "expected a list, but this is a scalar"));
        };
        self.spend(len as u64, x.span)?;
        (0..len).map(|row| self.row(&whole, row, x.span)).collect()
    }

    /// Joins one or more parts along a new axis, which is at most their rank.
    pub fn stack(&mut self, parts: &[Operand], axis: usize, span: Span) -> Result<Operand> {
        let mut shape = self.shape(&parts[0]);
        if let Some(other) = parts.iter().map(|part| self.builder.shape(part)).find(|other| *other != shape) {
            return Err(self.error(span, format!("these elements differ in shape: {shape:?} and {other:?}")));
        }
        shape.insert(axis, 1);
        let parts: Vec<_> = parts.iter().map(|part| self.reshape(part, &shape, span)).collect::<Result<_>>()?;
        self.apply(Op::Move(Move::Concat { axis }), &parts.iter().collect::<Vec<_>>(), span)
    }

    /// `what` names the role of the value, as in "an exponent".
    pub fn constant(&mut self, x: &Spanned, what: &str) -> Result<Arc<Tensor>> {
        let operand = self.tensor(x)?;
        operand.constant().cloned().ok_or_else(|| {
            self.error(x.span, format!("{what} must be a constant, but this is {}", self.secrecy(&operand)))
        })
    }

    pub fn is_secret(&self, operand: &Operand) -> bool {
        self.builder.kind(operand) == Kind::Secret
    }

    /// Why a value is not constant.
    pub fn secrecy(&self, operand: &Operand) -> &'static str {
        if self.is_secret(operand) { "secret" } else { "known only at run time" }
    }

    pub fn number(&mut self, x: &Spanned, what: &str) -> Result<f64> {
        let tensor = self.constant(x, what)?;
        match tensor.data() {
            &[number] => Ok(number),
            _ => Err(self.error(x.span, format!("{what} must be one number, but this has shape {:?}", tensor.shape()))),
        }
    }

    pub fn whole(&self, number: f64, what: &str, span: Span) -> Result<i64> {
        if number.fract() != 0.0 {
            let error = self.error(span, format!("{what} must be an integer, but this is {number:?}"));
            return Err(error.help("`//` divides and rounds down"));
        }
        if number.abs() > MAX_INTEGER {
            return Err(self.error(span, format!("{number:?} is too large for {what}")));
        }
        Ok(number as i64)
    }

    pub fn integer(&mut self, x: &Spanned, what: &str) -> Result<i64> {
        let number = self.number(x, what)?;
        self.whole(number, what, x.span)
    }

    /// One integer, or a flat list of them.
    pub fn integers(&mut self, x: &Spanned, what: &str) -> Result<Vec<i64>> {
        let tensor = self.constant(x, what)?;
        if tensor.shape().len() > 1 {
            return Err(self.error(x.span, format!("expected a flat list, but this has shape {:?}", tensor.shape())));
        }
        self.spend(tensor.len() as u64, x.span)?;
        tensor.data().iter().map(|&number| self.whole(number, what, x.span)).collect()
    }

    pub fn at_least(&self, least: usize, integer: i64, what: &str, span: Span) -> Result<usize> {
        let size = usize::try_from(integer).ok().filter(|&size| size >= least);
        size.ok_or_else(|| self.error(span, format!("{what} must be at least {least}, but this is {integer}")))
    }

    pub fn size(&mut self, x: &Spanned, least: usize, what: &str) -> Result<usize> {
        let integer = self.integer(x, what)?;
        self.at_least(least, integer, what, x.span)
    }

    /// A shape within the limits, with no length under `least`.
    pub fn dims(&mut self, x: &Spanned, least: usize) -> Result<Vec<usize>> {
        let lengths = self.integers(x, "a length")?;
        let shape: Vec<_> =
            lengths.iter().map(|&len| self.at_least(least, len, "a length", x.span)).collect::<Result<_>>()?;
        checked_len(&shape).map_err(|message| self.error(x.span, message))?;
        Ok(shape)
    }

    /// A negative axis counts from the end.
    pub fn axis(&self, axis: i64, rank: usize, span: Span) -> Result<usize> {
        wrap(axis, rank).ok_or_else(|| self.error(span, format!("there is no axis {axis} in a tensor of rank {rank}")))
    }

    pub fn string(&self, x: &Spanned, what: &str) -> Result<Rc<str>> {
        match &x.value {
            Value::String(text) => Ok(text.clone()),
            other => Err(self.error(x.span, format!("{what} must be a string, but this is {}", other.describe()))),
        }
    }
}

/// The place of `index` among `len`, counting a negative one from the end.
pub fn wrap(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&at| at < len)
}
