//! Inputs that take more than numbers: names, and cells with no value.

use cer_bundle::Domain;
use cer_bundle::clear::{Op, Tensor};
use cer_bundle::data::Cells;
use cer_grammar::ast::{self, Span};

use super::Result;
use super::elaborator::Elaborator;
use super::names::suggest;
use super::value::{Spanned, Value};
use crate::tensor::builder::Operand;
use crate::tensor::{Def, Input};

impl Elaborator {
    /// Of `in ["a", "b"]`: the places in that list.
    pub fn domain_of_names(&mut self, list: &Spanned) -> Result<Domain> {
        let Some(names) = list.value.strings().filter(|names| !names.is_empty()) else {
            return Err(self.error(list.span, "expected a range such as `0 .. 1`, or a list of names"));
        };
        let [lo, hi, step] = [0, names.len() - 1, 1].map(|number| Tensor::scalar(number as f64));
        Ok(Domain { lo, hi, step: Some(step), cells: vec![Cells { names, missing: None }], float32: None })
    }

    /// Takes the clauses `names` and `missing`, and holds them against the range.
    pub fn add_cells(&mut self, input: &ast::Input, shape: &[usize], domain: &mut Domain) -> Result<()> {
        let width = shape.last().copied().unwrap_or(1);
        if let Some(expr) = &input.names {
            let refusal = format!("`names` needs `none` or a list of strings for each of {width} column(s)");
            let lists = match self.evaluate(expr)?.value {
                Value::List(list) if list.items.len() == width => list,
                _ => return Err(self.error(expr.span, refusal)),
            };
            let names = |item: &Value| if matches!(item, Value::None) { Some(Vec::new()) } else { item.strings() };
            let cells: Option<_> =
                lists.items.iter().map(|item| Some(Cells { names: names(item)?, missing: None })).collect();
            domain.cells = cells.ok_or_else(|| self.error(expr.span, refusal))?;
        }
        if let Some(expr) = &input.missing {
            let values = match self.evaluate(expr)?.value {
                Value::List(list) if list.items.len() == width => list.items.clone(),
                Value::List(_) => {
                    return Err(self.error(expr.span, format!("this needs an item for each of {width} column(s)")));
                }
                one => vec![one],
            };
            domain
                .cells
                .resize(domain.cells.len().max(values.len()), domain.cells.first().cloned().unwrap_or_default());
            for (cells, value) in domain.cells.iter_mut().zip(values.iter().cycle()) {
                cells.missing = match value {
                    Value::None => None,
                    Value::String(name) => Some(cells.place(name).map_err(|cause| self.error(expr.span, cause))?),
                    number => Some(self.number(&number.clone().at(expr.span), "`missing`")?),
                };
            }
        }
        check_cells(domain, shape).map_err(|cause| self.error(input.name.span, cause))
    }

    /// For each element of `x`, the place of a name in the list of the input that it was taken from.
    pub fn place_of_name(&mut self, x: &Operand, name: &str, span: Span) -> Result<Operand> {
        let program = &self.builder.program;
        let unnamed = || {
            self.error(
                span,
                "only an input that is declared with names, or a part of one, can be compared with a string",
            )
        };
        let mut moves = Vec::new();
        let mut value = x.value().ok_or_else(unnamed)?;
        while let Def::Op(op @ Op::Move(_), arguments) = &program[value].def
            && let [source] = arguments[..]
        {
            moves.push(op);
            value = source;
        }
        let Def::Input(index) = program[value].def else { return Err(unnamed()) };
        let Input { shape, cells, .. } = &program.inputs[index];
        // Counted from 1, since padding is 0.
        let columns = Tensor::vector((1..=cells.len().max(1)).map(|column| column as f64).collect());
        let columns = if columns.len() == 1 { Tensor::full(shape, 1.0) } else { columns.broadcast_to(shape) };
        let columns = moves.iter().rev().fold(columns, |columns, op| op.eval(&[&columns]));
        let place = |&column: &f64| {
            let own = (column as usize).checked_sub(1).and_then(|column| cells.get(column));
            let own = own.filter(|own| !own.names.is_empty()).ok_or_else(unnamed)?;
            own.place(name)
                .map_err(|cause| suggest(self.error(span, cause), name, own.names.iter().map(String::as_str)))
        };
        let places = columns.data().iter().map(place).collect::<Result<_>>()?;
        Ok(Operand::plain(&Tensor::new(columns.shape().into(), places)))
    }
}

/// A column of names must have just their places as its values, and what stands for a missing cell must be in range.
fn check_cells(domain: &Domain, shape: &[usize]) -> std::result::Result<(), String> {
    if domain.cells.is_empty() {
        return Ok(());
    }
    domain.cells.iter().try_for_each(Cells::check)?;
    let free = Tensor::scalar(0.0);
    let steps = domain.step.as_ref().unwrap_or(&free).stretched(shape);
    let elements = domain.lo.stretched(shape).zip(domain.hi.stretched(shape)).zip(steps);
    let mut filled = Vec::new();
    for (((lo, hi), step), Cells { names, missing }) in elements.zip(domain.cells.iter().cycle()) {
        if let Some(last) = names.len().checked_sub(1).filter(|&last| [lo, hi, step] != [0.0, last as f64, 1.0]) {
            return Err(format!("a column with {} name(s) must be in `0 .. {last} by 1`", names.len()));
        }
        filled.push(missing.unwrap_or(lo));
    }
    domain
        .admit("missing", Tensor::new(shape.into(), filled), None)
        .map(drop)
        .map_err(|error| error.0.replacen("input ", "", 1))
}
