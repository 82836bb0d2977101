//! Linear maps, each as a list of terms: matrix products, convolutions, sums, and moves between layouts.

use std::collections::HashSet;
use std::rc::Rc;

use cer_bundle::clear::{Op as Tensor, shape};

use super::arrange::{self, Arrangement, Problem};
use super::value::{Packed, Table};
use super::{Packer, Result};
use crate::ckks::Op;
use crate::ckks::interpret::{rotate, zip};
use crate::tensor::ValueId;

/// The most products in one linear map. Each is listed while the map is compiled.
pub(super) const MAX_TERMS: usize = 1 << 26;

/// Result `out` takes element `input` of the secret, times element `weight` of the weights.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub out: u32,
    pub input: u32,
    pub weight: u32,
}

fn term(out: usize, input: usize, weight: usize) -> Term {
    Term { out: out as u32, input: input as u32, weight: weight as u32 }
}

pub(super) fn sum_terms(dims: &[usize], axes: &[usize]) -> Vec<Term> {
    let kept: Vec<_> = dims.iter().enumerate().map(|(axis, &dim)| if axes.contains(&axis) { 1 } else { dim }).collect();
    shape::broadcast_indices(&kept, dims).enumerate().map(|(input, out)| term(out, input, 0)).collect()
}

impl Packer<'_> {
    pub(super) fn contraction(&mut self, op: &Tensor, a: ValueId, b: ValueId) -> Result<Packed> {
        let (left, right, dims) = (self.shape(a).to_vec(), self.shape(b).to_vec(), self.shape(self.at).to_vec());
        let depth = if *op == Tensor::MatMul { left[left.len() - 1] } else { right[1..].iter().product() };
        let outputs: usize = dims.iter().product();
        if outputs > self.slots {
            return Err(self.too_large(outputs));
        }
        if outputs.saturating_mul(depth) > MAX_TERMS {
            let message = format!("this has {} products, and the limit is {MAX_TERMS}", outputs.saturating_mul(depth));
            let error =
                self.program.error(self.program[self.at].origin, message).help("split it into several products");
            return Err(super::Refusal::Unsupported(error));
        }
        let (x, y, mut terms) = (self.secret(a), self.secret(b), Vec::new());
        op.for_each_term(&left, &right, |out, i, j| {
            terms.push(if x.is_some() { term(out, i, j) } else { term(out, j, i) })
        });
        match (x, y) {
            (Some(x), Some(y)) => {
                let products =
                    if terms.len() == outputs * depth { [&dims[..], &[depth]].concat() } else { vec![terms.len()] };
                let (x, y) =
                    (x.view(terms.iter().map(|t| t.input as usize)), y.view(terms.iter().map(|t| t.weight as usize)));
                let (x, y) = self.align(x, y, &products)?;
                let product = self.mul(x, y);
                let terms: Vec<_> = terms.iter().enumerate().map(|(input, t)| term(t.out as usize, input, 0)).collect();
                self.reduce(&product, &terms, None)
            }
            (Some(x), None) => match *op {
                Tensor::Conv2d { stride, groups, .. } => {
                    let anchors = window_corners(&left, &dims, stride, groups);
                    self.apply(&x, &terms, Some(b), anchors)
                }
                _ => self.reduce(&x, &terms, Some(b)),
            },
            (None, y) => self.reduce(&y.expect("the result is secret"), &terms, Some(a)),
        }
    }

    /// A map whose results may each stay where its first term is.
    pub(super) fn reduce(&mut self, x: &Packed, terms: &[Term], weights: Option<ValueId>) -> Result<Packed> {
        let mut anchors = vec![0; self.shape(self.at).iter().product()];
        terms.iter().rev().for_each(|term| anchors[term.out as usize] = term.input as usize);
        self.apply(x, terms, weights, anchors)
    }

    /// Applies a map to the layout that costs least. `anchors` has, for each result, the element that it could replace.
    fn apply(&mut self, x: &Packed, terms: &[Term], weights: Option<ValueId>, anchors: Vec<usize>) -> Result<Packed> {
        let (program, dims) = (self.program, self.shape(self.at));
        let canonical = self.canonical(dims)?;
        let mut tables = vec![canonical.clone()];
        tables.extend(Table::contiguous(anchors.len(), self.slots));
        if !terms.is_empty() {
            tables.extend(arrange::anchored(&x.view(anchors).table, self.slots));
        }
        // Weights that are all equal are a sum and a scalar.
        let scalar = weights.and_then(|id| self.uniform(id)).filter(|&scalar| scalar != 0.0);
        let weights = weights.filter(|_| scalar.is_none());
        let values = weights.and_then(|id| program[id].constant()).map(|tensor| tensor.data());
        let problem = Problem { x, terms, values, weighted: weights.is_some(), room: self.slots, clean: false };
        let detour = if self.hints.meets_secret(self.at) { 2.0 * arrange::LEVEL } else { 0.5 };
        let cost =
            |arrangement: &Arrangement| arrangement.cost + if arrangement.table == canonical { 0.0 } else { detour };
        let fresh = tables.iter().enumerate().filter(|&(at, table)| !tables[..at].contains(table));
        let best = fresh.map(|(_, table)| problem.best(table)).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let weights = weights.map(|id| self.export(id));
        let result = self.diagonals(x, terms, weights, &best.expect("there is a table"));
        Ok(self.scale(result, scalar.unwrap_or(1.0)))
    }

    /// Puts these elements of `x` in the table's slots, and zero for each `None`; with `clean`, zero in all others too.
    pub(super) fn gather(
        &mut self,
        x: &Packed,
        elements: impl Iterator<Item = Option<usize>>,
        table: &Table,
        clean: bool,
    ) -> Packed {
        let terms: Vec<_> = elements.enumerate().filter_map(|(out, input)| Some(term(out, input?, 0))).collect();
        let arrangement = self.unweighted(x, &terms, clean).best(table);
        self.diagonals(x, &terms, None, &arrangement)
    }

    fn unweighted<'a>(&self, x: &'a Packed, terms: &'a [Term], clean: bool) -> Problem<'a> {
        Problem { x, terms, values: None, weighted: false, room: self.slots, clean }
    }

    /// The tensor with each element in its slot of an injective table.
    pub(super) fn move_to(&mut self, x: Packed, table: &Table) -> Packed {
        if x.table.serves(table) {
            return x;
        }
        let (copies, firsts, elements) = replication(&x.table, table);
        let mut moved = self.gather(&x, elements.into_iter().map(Some), &firsts, copies != 0);
        // Copies a period or more apart are there already.
        let period = moved.table.period;
        for distance in (0..period.ilog2()).map(|bit| 1 << bit).filter(|distance| copies & distance != 0) {
            let copy = self.emit(Op::Rotate(period - distance), &[moved.node]);
            moved.node = self.emit(Op::Add, &[moved.node, copy]);
            moved.zero = Rc::new(zip(&moved.zero, &rotate(&moved.zero, period - distance), |a, b| a && b));
        }
        Packed { table: Table { slots: table.slots.clone(), period }.reduced(), ..moved }
    }

    /// What [`Packer::move_to`] would cost, its level aside, and the depth that it would leave.
    pub(super) fn moving_cost(&self, x: &Packed, table: &Table) -> (f64, u32) {
        if x.table.serves(table) {
            return (0.0, x.depth);
        }
        let (copies, firsts, elements) = replication(&x.table, table);
        let terms: Vec<_> = elements.into_iter().enumerate().map(|(out, input)| term(out, input, 0)).collect();
        let Arrangement { cost, masked, .. } = self.unweighted(x, &terms, copies != 0).best(&firsts);
        (cost - f64::from(masked) * arrange::LEVEL + f64::from(copies.count_ones()), x.depth + u32::from(masked))
    }
}

/// The bits of the wanted slots along which elements only repeat; the slots without those bits, each once; and an
/// element for each.
fn replication(own: &Table, wanted: &Table) -> (usize, Table, Vec<usize>) {
    let used = wanted.slots.iter().fold(0, |used, &slot| used | slot as usize);
    let mut copies = 0;
    for bit in (0..wanted.period.ilog2()).map(|bit| 1 << bit).filter(|bit| used & bit != 0) {
        let mut sources = vec![None; wanted.period];
        let agrees = |(&slot, own): (&u32, &u32)| *sources[slot as usize & !(copies | bit)].get_or_insert(*own) == *own;
        if wanted.slots.iter().zip(own.slots.iter()).all(agrees) {
            copies |= bit;
        }
    }
    let mut seen = HashSet::new();
    let firsts = wanted.slots.iter().map(|slot| slot & !copies as u32).enumerate();
    let (elements, slots): (Vec<_>, Vec<_>) = firsts.filter(|&(_, slot)| seen.insert(slot)).unzip();
    (copies, Table::new(slots), elements)
}

/// For each result of a convolution, the element of its group's first channel at its window's place.
fn window_corners(input: &[usize], output: &[usize], stride: [usize; 2], groups: usize) -> Vec<usize> {
    let last = |dims: &[usize]| <[usize; 3]>::try_from(&dims[dims.len() - 3..]).expect("an image has three axes");
    let ([channels, height, width], [maps, rows, columns]) = (last(input), last(output));
    let corner = |out: usize| {
        let (image, map) = (out / (maps * rows * columns), out / (rows * columns) % maps);
        let channel = image * channels + map / (maps / groups) * (channels / groups);
        let (y, x) = (out / columns % rows * stride[0], out % columns * stride[1]);
        (channel * height + y.min(height.saturating_sub(1))) * width + x.min(width.saturating_sub(1))
    };
    (0..output.iter().product()).map(corner).collect()
}
