//! Follows the inputs' columns through a first translation, to find what the model expects of each.

use std::collections::HashMap;

use cer_bundle::clear::{Move, Op, Unary};
use cer_bundle::data::Cells;

use super::Input;
use crate::term::{Call, Remark, Result, Step, Term, concat, needed};

#[derive(Clone, Default)]
pub struct Column {
    pub cells: Cells,
    /// It holds only whole numbers between these.
    pub categories: Option<[f64; 2]>,
    pub is_used: bool,
    /// Whether it is used by more than the tests of trees.
    pub is_computed_on: bool,
    /// Whether no one number can stand for a missing one.
    must_be_given: bool,
}

/// The same move of other terms.
fn moved<'g>(term: Term<'g>, parts: &[Term<'g>]) -> Result<Term<'g>> {
    let x = parts[0];
    match &term.step {
        Step::Op(Op::Move(Move::Concat { axis })) => concat(parts, *axis),
        Step::Op(op) => x.graph.generate(term.shape(), {
            let moved = op.eval(&[x.known().expect("it is a constant")]);
            move |at| moved.data()[at]
        }),
        Step::Slice(spans) => spans.iter().enumerate().try_fold(x, |x, (axis, &span)| x.slice(axis, span)),
        Step::Take(axis) => x.take(*axis, term.arguments[1]),
        _ => x.unary(Unary::Abs)?.negated(),
    }
}

/// Fills in the columns of each input. `fed` has the secret of each, and `outputs` are what was made of those.
pub fn columns<'g>(inputs: &mut [Input], fed: &[Term<'g>], outputs: &[Term<'g>]) -> Result<()> {
    let Some(graph) = fed.first().map(|term| term.graph) else { return Ok(()) };
    let remarks = graph.remarks.take();
    // For a term that has elements of the inputs, the column of each, from 1. It is negative behind an imputer.
    let mut origins = HashMap::new();
    let mut columns = Vec::new();
    for (input, term) in inputs.iter().zip(fed) {
        origins.insert(term.index, graph.generate(term.shape(), |at| (1 + columns.len() + at % input.width()) as f64)?);
        columns.resize(columns.len() + input.width(), Column::default());
    }
    let roots = outputs.iter().chain(remarks.iter().map(|(term, _)| term)).copied();
    for (term, _) in needed(roots, |term| term).into_values().filter(|(term, _)| term.is_move()) {
        if term.arguments.iter().any(|argument| origins.contains_key(&argument.index)) {
            let own = |part: &Term<'g>| {
                origins.get(&part.index).map_or_else(|| graph.generate(part.shape(), |_| 0.0), |&own| Ok(own))
            };
            origins.insert(term.index, moved(term, &term.arguments.iter().map(own).collect::<Result<Vec<_>>>()?)?);
        }
    }
    // The place of each element of a term, its column, and whether it has met no imputer.
    let elements = |term: Term| {
        let all = origins.get(&term.index).and_then(|own| own.known()).map_or(&[][..], |own| own.data());
        all.iter().enumerate().filter(|(_, own)| **own != 0.0).map(|(at, own)| (at, own.abs() as usize - 1, *own > 0.0))
    };

    let steps = needed(outputs.iter().copied(), |term| term);
    let computed = steps.values().map(|(term, _)| term).filter(|term| !term.is_move());
    let is_test = |term: &Term| matches!(term.step, Step::Call(Call::Above | Call::Below));
    let uses = computed.flat_map(|term| term.arguments.iter().map(|argument| (argument, is_test(term))));
    for (&term, is_tested) in uses.chain(outputs.iter().map(|output| (output, false))) {
        for (_, column, is_raw) in elements(term) {
            columns[column].is_used = true;
            columns[column].is_computed_on |= !is_tested;
            columns[column].must_be_given |= is_raw;
        }
    }
    for (term, remark) in &remarks {
        for (at, column, is_raw) in elements(*term) {
            let Column { cells, categories, must_be_given, .. } = &mut columns[column];
            match remark {
                Remark::Filled(values) if is_raw => {
                    let value = values[at % values.len()];
                    *must_be_given |= cells.missing.replace(value).is_some_and(|other| other != value);
                }
                Remark::Filled(_) => {}
                Remark::Tested => *must_be_given |= is_raw,
                Remark::Categories([lo, hi]) => {
                    *categories = Some(categories.map_or([*lo, *hi], |[a, b]| [a.min(*lo), b.max(*hi)]))
                }
                Remark::Names(names) => {
                    let new: Vec<_> = names.iter().filter(|name| !cells.names.contains(name)).cloned().collect();
                    cells.names.extend(new);
                }
            }
        }
    }
    for Column { cells, must_be_given, .. } in &mut columns {
        let unnamed = cells.names.iter().position(String::is_empty).map(|place| place as f64);
        cells.missing = cells.missing.filter(|value| !*must_be_given && value.is_finite()).or(unnamed);
    }
    let mut columns = columns.into_iter();
    inputs.iter_mut().for_each(|input| input.columns = columns.by_ref().take(input.width()).collect());
    Ok(())
}

/// Gives each input that indexes the rows of a constant matrix that matrix.
pub fn embeddings<'g>(inputs: &mut [Input], fed: &[Term<'g>], outputs: &[Term<'g>]) -> Result<()> {
    for (term, _) in needed(outputs.iter().copied(), |term| term).into_values() {
        if let (Step::Take(0), &[table, index]) = term.parts()
            && let Some(at) = fed.iter().position(|&tokens| tokens == index.reshaped().unwrap_or(index))
            && table.rank() == 2
        {
            inputs[at].embeddings = table.value.clone();
        }
    }
    match inputs.iter().any(|input| input.embeddings.is_some()) {
        true => Ok(()),
        false => Err("it looks up no input in a matrix, so the client has nothing to embed".into()),
    }
}
