//! What a program shows to the outside: its inputs, its outputs, and the constants that `--set` replaces.

use std::path::Path;
use std::sync::Arc;

use cer_bundle::Domain;
use cer_bundle::clear::shape::broadcasts_to;
use cer_bundle::clear::{Move, Op, Tensor};
use cer_bundle::data::check_columns;
use cer_grammar::ast::{self, Name, Span, Statement, StatementKind};

use super::elaborator::Elaborator;
use super::names::{Role, suggest};
use super::value::{Spanned, Value};
use super::{Diagnostic, Result};
use crate::tensor::builder::Operand;
use crate::tensor::{Input, Output};

const DEFAULT_WITHIN: f64 = 1e-3;

/// Refuses a `--set` of a name that is not a top-level constant of the main file.
pub fn check_settings(path: &Path, statements: &[Statement], set: &[(String, String)]) -> Result<()> {
    let constants = || {
        statements.iter().filter_map(|statement| match &statement.kind {
            StatementKind::Const(name, _) => Some(name.text.as_str()),
            _ => None,
        })
    };
    let Some((name, _)) = set.iter().find(|(name, _)| constants().all(|known| known != name)) else { return Ok(()) };
    let message = format!("`--set {name}`: {} has no top-level `const {name}`", path.display());
    Err(suggest(Diagnostic::plain(message), name, constants()))
}

impl Elaborator {
    /// The value of a top-level constant, after `--set`.
    pub fn setting(&self, name: &Name, written: Value) -> Result<Value> {
        let Some(text) = self.settings.get(&name.text).filter(|_| self.frame().module == 0) else { return Ok(written) };
        let refuse = |why: &str| self.error(name.span, format!("`--set {}={text}`: {why}", name.text));
        match written {
            Value::String(_) => {
                Ok(Value::String(text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text).into()))
            }
            Value::Tensor(Operand::Const(tensor)) if tensor.shape().is_empty() => {
                let number = match text.trim() {
                    "true" => Some(1.0),
                    "false" => Some(0.0),
                    digits => digits.parse().ok().filter(|number: &f64| number.is_finite()),
                };
                number.map(|number| Value::Tensor(Operand::scalar(number))).ok_or_else(|| refuse("this needs a number"))
            }
            other => {
                Err(refuse(&format!("only a number or a string can be replaced, and this is {}", other.describe())))
            }
        }
    }

    /// Constant bounds that broadcast to `shape`, with no `lo` above its `hi`.
    pub fn bounds(&mut self, lo: &Spanned, hi: &Spanned, shape: &[usize]) -> Result<[Arc<Tensor>; 2]> {
        let mut end = |bound: &Spanned| {
            let end = self.constant(bound, "the end of a range")?;
            if !broadcasts_to(end.shape(), shape) {
                let message = format!("this bound has shape {:?}, which does not broadcast to {shape:?}", end.shape());
                return Err(self.error(bound.span, message));
            }
            Ok(end)
        };
        let ends = [end(lo)?, end(hi)?];
        let widths = ends[1].zip(&ends[0], |hi, lo| hi - lo);
        let reversed =
            ends[0].stretched(widths.shape()).zip(ends[1].stretched(widths.shape())).find(|(lo, hi)| lo > hi);
        match reversed {
            Some((from, to)) => {
                Err(self.error(lo.span, format!("the range {from} .. {to} is empty: put the lower end first")))
            }
            None => Ok(ends),
        }
    }

    pub fn input(&mut self, input: &ast::Input, span: Span) -> Result<()> {
        let name = &input.name;
        if self.builder.program.inputs.iter().any(|earlier| earlier.name == name.text) {
            return Err(self.error(name.span, format!("there is already an input named `{}`", name.text)));
        }
        let dims = input.dims.as_ref().map(|dims| self.evaluate(dims)).transpose()?;
        let shape = dims.map_or(Ok(Vec::new()), |dims| self.dims(&dims, 1))?;
        let lo = self.evaluate(&input.lo)?;
        let is_float32 = |step: &&ast::Expr| matches!(&step.kind, ast::ExprKind::Name(name) if name == "float32");
        let float32 = input.step.as_ref().filter(is_float32);
        let mut domain = match &input.hi {
            Some(hi) => {
                let hi = self.evaluate(hi)?;
                let [lo, hi] = self.bounds(&lo, &hi, &shape)?.map(Arc::unwrap_or_clone);
                let step = input
                    .step
                    .as_ref()
                    .filter(|_| float32.is_none())
                    .map(|step| self.step(step, &shape))
                    .transpose()?;
                Domain { lo, hi, step, cells: Vec::new(), float32: None }
            }
            None => self.domain_of_names(&lo)?,
        };
        self.add_cells(input, &shape, &mut domain)?;
        let columns = input.columns.as_ref().map_or(Ok(Vec::new()), |columns| self.columns(columns, &shape))?;
        let (shape, Domain { lo, hi, step, cells, float32 }) = match float32 {
            Some(step) => self.in_digits(domain, &shape, step.span)?,
            None => (shape, domain),
        };
        let has_digits = float32.is_some();
        let index = self.builder.program.inputs.len();
        let origin = self.origin(span);
        self.spend(index as u64, span)?;
        self.builder.program.inputs.push(Input {
            name: name.text.clone(),
            secret: input.secret,
            shape,
            lo,
            hi,
            step,
            cells,
            float32,
            is_equalised: false,
            columns,
            origin,
        });
        let value = self.builder.input(index);
        let value = if has_digits { self.numbers_of(&value, span)? } else { value };
        self.bind(name, Role::Input, Value::Tensor(value));
        Ok(())
    }

    fn step(&mut self, expr: &ast::Expr, shape: &[usize]) -> Result<Tensor> {
        let given = self.evaluate(expr)?;
        let step = self.constant(&given, "a grid's step")?;
        if !broadcasts_to(step.shape(), shape) {
            let message = format!("this step has shape {:?}, which does not broadcast to {shape:?}", step.shape());
            return Err(self.error(expr.span, message));
        }
        if step.min() < 0.0 {
            return Err(self.error(expr.span, format!("a step cannot be negative, but this is {}", step.min())));
        }
        Ok(Arc::unwrap_or_clone(step))
    }

    fn columns(&mut self, expr: &ast::Expr, shape: &[usize]) -> Result<Vec<String>> {
        let refusal = "`columns` needs a list of strings, as in `columns [\"income\", \"debts\"]`";
        let names = self.evaluate(expr)?.value.strings().ok_or_else(|| self.error(expr.span, refusal))?;
        check_columns(&names, shape).map_err(|cause| self.error(expr.span, cause))?;
        Ok(names)
    }

    pub fn output(&mut self, output: &ast::Output) -> Result<()> {
        let name = &output.name;
        let span = output.value.span;
        self.spend(self.builder.program.outputs.len() as u64, span)?;
        if self.builder.program.outputs.iter().any(|earlier| earlier.name == name.text) {
            return Err(self.error(name.span, format!("there is already an output named `{}`", name.text)));
        }
        let value = self.evaluate(&output.value)?;
        let mut result = self.tensor(&value)?;
        if self.builder.shape(&result).contains(&0) {
            return Err(self.error(span, format!("this output is empty: its shape is {:?}", self.shape(&result))));
        }
        let within = output.within.as_ref().map_or(Ok(DEFAULT_WITHIN), |within| self.within(within))?;
        let like = output.like.as_ref().map(|like| self.like(like, &mut result, span)).transpose()?;
        let origin = self.origin(span);
        let value = self.builder.materialize(&result, origin);
        let label = self.label(&name.text, value, within).filter(|_| like.is_none());
        self.builder.program.outputs.push(Output {
            name: name.text.clone(),
            value,
            within,
            undecided: 0.0,
            like,
            label,
            origin,
        });
        // `output y = y` leaves a variable a variable.
        let role = self.role(&name.text).filter(|&role| role == Role::Variable).unwrap_or(Role::Output);
        self.bind(name, role, Value::Tensor(result));
        Ok(())
    }

    fn within(&mut self, expr: &ast::Expr) -> Result<f64> {
        let bound = self.evaluate(expr)?;
        match self.number(&bound, "`within`")? {
            within if within > 0.0 => Ok(within),
            within => Err(self.error(expr.span, format!("`within` must be positive, but this is {within}"))),
        }
    }

    /// Finds the input, and gives `result` its shape.
    fn like(&mut self, name: &Name, result: &mut Operand, span: Span) -> Result<usize> {
        let inputs = &self.builder.program.inputs;
        let Some(index) = inputs.iter().position(|input| input.name == name.text && input.secret) else {
            let error = self.error(name.span, format!("`like` needs a secret input, and `{}` is not one", name.text));
            return Err(suggest(error, &name.text, inputs.iter().filter(|i| i.secret).map(|i| i.name.as_str())));
        };
        if inputs[index].step.is_some() {
            let error = self.error(
                name.span,
                format!("`{}` is on a grid, and a result that is fed back is not exactly", name.text),
            );
            return Err(error.help("declare it without `by`"));
        }
        let from = self.shape(result);
        let shape = inputs[index].shape.clone();
        let how = if from.iter().filter(|&&len| len != 1).eq(shape.iter().filter(|&&len| len != 1)) {
            Move::Reshape { shape }
        } else if broadcasts_to(&from, &shape) {
            Move::Broadcast { shape }
        } else {
            return Err(self.error(span, format!("this has shape {from:?}, but `{}` has shape {shape:?}", name.text)));
        };
        *result = self.apply(Op::Move(how), &[result], span)?;
        Ok(index)
    }
}
