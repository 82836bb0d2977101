//! NumPy's `einsum`, as a product of two tensors at a time from the left.

use std::collections::BTreeMap;

use cer_bundle::clear::{Move, Op, shape};

use super::{Call, Elaborator, Operand, Result, Writer};

/// An axis that `...` stands for, counted from the last of those, or one with a letter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Factor {
    value: Operand,
    labels: Vec<Label>,
}

/// `unnamed` gives the number of axes in a `...`, from the number of letters.
fn parse(term: &str, unnamed: impl FnOnce(usize) -> usize) -> Option<Vec<Label>> {
    let letters = |text: &str| {
        text.chars().map(|own| own.is_ascii_alphabetic().then_some(Label::Letter(own))).collect::<Option<Vec<_>>>()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let count = unnamed(before.len() + after.len());
    let middle = (0..count).rev().map(|at| Label::Unnamed(std::cmp::Reverse(at))).collect();
    Some([letters(before)?, middle, letters(after)?].concat())
}

pub fn einsum(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let text: String = e.string(&call[0], "`subscripts`")?.split_whitespace().collect();
    let values = (1..call.arguments.len()).filter_map(|at| call.given(at)).map(|given| e.tensor(given));
    let values = values.collect::<Result<Vec<_>>>()?;
    let refuse = |e: &Elaborator, fault: String| e.error(call[0].span, fault);
    let (inputs, output) = text.split_once("->").map_or((&text[..], None), |(inputs, output)| (inputs, Some(output)));
    let terms: Vec<_> = inputs.split(',').collect();
    if terms.len() != values.len() {
        return Err(refuse(
            e,
            format!("these subscripts are for {} tensors, but {} are given", terms.len(), values.len()),
        ));
    }

    let mut lengths = BTreeMap::new();
    let mut factors = Vec::new();
    for (term, value) in terms.into_iter().zip(values) {
        let shape = e.shape(&value);
        let labels =
            parse(term, |letters| shape.len().saturating_sub(letters)).filter(|labels| labels.len() == shape.len());
        let labels = labels
            .ok_or_else(|| refuse(e, format!("`{term}` does not give a letter to each axis of shape {shape:?}")))?;
        for (&label, &len) in labels.iter().zip(&shape) {
            let known: &mut usize = lengths.entry(label).or_insert(len);
            if len != 1 && *known != 1 && len != *known {
                return Err(refuse(e, format!("an axis of `{term}` has length {len} here, and {known} elsewhere")));
            }
            *known = if len == 1 { *known } else { len };
        }
        factors.push(Factor { value, labels });
    }
    let unnamed = lengths.keys().filter(|label| matches!(label, Label::Unnamed(_))).count();
    let uses = |label: &Label| factors.iter().flat_map(|factor| &factor.labels).filter(|&own| own == label).count();
    let implied =
        || lengths.keys().copied().filter(|label| matches!(label, Label::Unnamed(_)) || uses(label) == 1).collect();
    let is_sound = |wanted: &Vec<Label>| {
        wanted.iter().enumerate().all(|(at, label)| lengths.contains_key(label) && !wanted[..at].contains(label))
    };
    let wanted = output.map_or_else(|| Some(implied()), |output| parse(output, |_| unnamed)).filter(is_sound);
    let wanted =
        wanted.ok_or_else(|| refuse(e, "the result needs distinct letters, each of which an argument has".into()))?;

    let mut contraction = Contraction { w: e.writer(call.span), lengths };
    let needed_after =
        |at: usize| Vec::from_iter(factors[at + 1..].iter().flat_map(|own| &own.labels).chain(&wanted).copied());
    let mut result = contraction.reduced(&factors[0], &needed_after(0))?;
    for (at, factor) in factors.iter().enumerate().skip(1) {
        let needed = needed_after(at);
        let factor = contraction.reduced(factor, &[&needed[..], &result.labels].concat())?;
        result = contraction.product(&result, &factor, &needed)?;
    }
    contraction.arranged(&result, &wanted)
}

struct Contraction<'a> {
    w: Writer<'a>,
    lengths: BTreeMap<Label, usize>,
}

impl Contraction<'_> {
    fn shape(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.lengths[label]).collect()
    }

    /// With each label once, at its full length, and summed over those that are not needed.
    fn reduced(&mut self, factor: &Factor, needed: &[Label]) -> Result<Factor> {
        let whole = self.shape(&factor.labels);
        let mut value = self.w.broadcast(&factor.value, &whole)?;
        let mut labels = Vec::new();
        factor.labels.iter().for_each(|label| labels.extend((!labels.contains(label)).then_some(*label)));
        if labels.len() < whole.len() {
            let axes = || factor.labels.iter().zip(shape::strides(&whole));
            let strides =
                labels.iter().map(|label| axes().filter(|own| own.0 == label).map(|own| own.1).sum()).collect();
            value = self.w.op(Op::Move(Move::View { start: 0, shape: self.shape(&labels), strides }), &[&value])?;
        }
        let axes = (0..labels.len()).filter(|&axis| !needed.contains(&labels[axis])).collect();
        labels.retain(|label| needed.contains(label));
        Ok(Factor { value: self.w.op(Op::Sum { axes }, &[&value])?, labels })
    }

    /// With its axes in this order, which has them all.
    fn arranged(&mut self, factor: &Factor, order: &[Label]) -> Result<Operand> {
        let axes = order.iter().filter_map(|label| factor.labels.iter().position(|own| own == label));
        self.w.transpose(&factor.value, axes)
    }

    fn product(&mut self, a: &Factor, b: &Factor, needed: &[Label]) -> Result<Factor> {
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<_> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let mut matrices = |factor: &Factor, sides: [&[Label]; 2]| {
            let value = self.arranged(factor, &[&batch[..], sides[0], sides[1]].concat())?;
            let sides = sides.map(|side| self.shape(side).iter().product());
            self.w.reshape(&value, &[&self.shape(&batch)[..], &sides].concat())
        };
        let left = matrices(a, [&rows, &inner])?;
        let right = matrices(b, [&inner, &columns])?;
        let product = self.w.op(if inner.is_empty() { Op::Mul } else { Op::MatMul }, &[&left, &right])?;
        let labels = [batch, rows, columns].concat();
        Ok(Factor { value: self.w.reshape(&product, &self.shape(&labels))?, labels })
    }
}
