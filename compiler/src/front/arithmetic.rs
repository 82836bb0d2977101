//! The operators.

use cer_bundle::clear::Op;
use cer_grammar::ast::{Infix, Prefix, Span};

use super::Result;
use super::comparisons::open_gap;
use super::elaborator::Elaborator;
use super::limits::MAX_DEGREE;
use super::value::{Spanned, Value};
use crate::tensor::Kind;
use crate::tensor::builder::Operand;

impl Elaborator {
    pub fn prefix(&mut self, prefix: Prefix, x: &Spanned, span: Span) -> Result<Operand> {
        let operand = self.tensor(x)?;
        match prefix {
            Prefix::Plus => Ok(operand),
            Prefix::Minus => self.apply(Op::Neg, &[&operand], span),
            Prefix::Not => {
                let w = &mut self.writer(span);
                let bit = w.truth(&operand)?;
                w.not(&bit)
            }
        }
    }

    pub fn infix(&mut self, operator: Infix, a: &Spanned, b: &Spanned, span: Span) -> Result<Operand> {
        let op = match operator {
            Infix::Add => Op::Add,
            Infix::Sub => Op::Sub,
            Infix::Mul => Op::Mul,
            Infix::MatMul => Op::MatMul,
            Infix::Div => Op::Div,
            Infix::Pow => return self.power(a, b, span),
            _ => return self.jump(operator, a, b, span),
        };
        let a = self.tensor(a)?;
        let b = self.tensor(b)?;
        if op == Op::Div { self.divide(&a, &b, span) } else { self.apply(op, &[&a, &b], span) }
    }

    /// Multiplies by the reciprocal where that can be taken earlier, so only a secret divisor needs approximating.
    pub fn divide(&mut self, a: &Operand, b: &Operand, span: Span) -> Result<Operand> {
        if b.constant().is_some_and(|divisor| divisor.data().contains(&0.0)) {
            return Err(self.error(span, "this divides by zero"));
        }
        if self.builder.kind(b) >= self.builder.kind(a) {
            return self.apply(Op::Div, &[a, b], span);
        }
        let reciprocal = self.apply(Op::Div, &[&Operand::scalar(1.0), b], span)?;
        self.apply(Op::Mul, &[a, &reciprocal], span)
    }

    fn power(&mut self, base: &Spanned, exponent: &Spanned, span: Span) -> Result<Operand> {
        let base = self.tensor(base)?;
        let exponents = self.constant(exponent, "an exponent")?;
        if self.builder.kind(&base) == Kind::Secret {
            let limit = if exponents.uniform().is_some() { u32::MAX.into() } else { MAX_DEGREE as f64 };
            if exponents.max() > limit {
                return Err(self.error(exponent.span, format!("this exponent of a secret may be at most {limit}")));
            }
        }
        self.apply(Op::Pow, &[&base, &Operand::Const(exponents)], span)
    }

    /// A test or a rounding operator.
    fn jump(&mut self, operator: Infix, a: &Spanned, b: &Spanned, span: Span) -> Result<Operand> {
        let equal = match (&a.value, &b.value) {
            (Value::String(a), Value::String(b)) => Some(a == b),
            (Value::None, other) | (other, Value::None) => Some(matches!(other, Value::None)),
            _ => None,
        };
        if let (Some(equal), Infix::Eq | Infix::Ne) = (equal, operator) {
            return Ok(Operand::scalar(f64::from(equal == (operator == Infix::Eq))));
        }
        let (a, b) = &match (&a.value, &b.value, operator) {
            (Value::Tensor(x), Value::String(name), Infix::Eq | Infix::Ne)
            | (Value::String(name), Value::Tensor(x), Infix::Eq | Infix::Ne)
                if x.constant().is_none() =>
            {
                (x.clone(), self.place_of_name(x, name, span)?)
            }
            _ => (self.tensor(a)?, self.tensor(b)?),
        };
        if matches!(operator, Infix::FloorDiv | Infix::Mod) && b.constant().is_some_and(|own| own.data().contains(&0.0))
        {
            return Err(self.error(span, "this divides by zero"));
        }
        if let (Some(a), Some(b)) = (a.constant(), b.constant()) {
            let shape = Op::Add.shape(&[a.shape(), b.shape()]).map_err(|message| self.error(span, message))?;
            self.spend_folding(shape.iter().product::<usize>() as u64, span)?;
            return self.checked(a.zip(b, |a, b| constant_operator(operator, a, b)).into(), span);
        }
        let w = &mut self.writer(span);
        match operator {
            Infix::Or => w.or(a, b),
            Infix::And => w.and(a, b),
            Infix::Eq => w.equal(a, b),
            Infix::Ne => w.equal(a, b).and_then(|is_equal| w.not(&is_equal)),
            Infix::Lt => w.greater(b, a, &open_gap()),
            Infix::Le => w.at_least(b, a, &open_gap()),
            Infix::Gt => w.greater(a, b, &open_gap()),
            Infix::Ge => w.at_least(a, b, &open_gap()),
            Infix::Mod => w.modulo(a, b),
            _ => w.floor_divide(a, b),
        }
    }
}

fn constant_operator(operator: Infix, a: f64, b: f64) -> f64 {
    match operator {
        Infix::Or => f64::from(a != 0.0 || b != 0.0),
        Infix::And => f64::from(a != 0.0 && b != 0.0),
        Infix::Eq => f64::from(a == b),
        Infix::Ne => f64::from(a != b),
        Infix::Lt => f64::from(a < b),
        Infix::Le => f64::from(a <= b),
        Infix::Gt => f64::from(a > b),
        Infix::Ge => f64::from(a >= b),
        Infix::Mod => modulo(a, b),
        Infix::FloorDiv => ((a - modulo(a, b)) / b).round(),
        _ => unreachable!("`{}` is an operation of the IR", operator.symbol()),
    }
}

/// Python's: the result has the sign of the divisor.
fn modulo(a: f64, b: f64) -> f64 {
    let rest = libm::fmod(a, b);
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest + 0.0 }
}
