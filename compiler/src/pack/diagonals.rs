//! Emits a linear map as its arrangement says.

use std::collections::BTreeMap;
use std::rc::Rc;

use cer_bundle::{ClearId, IndexMap, Recipe};

use super::Packer;
use super::arrange::Arrangement;
use super::linear::Term;
use super::value::{Packed, Table};
use crate::ckks::Op;
use crate::ckks::interpret::{rotate, zip};
use crate::graph::Id;

impl Packer<'_> {
    /// Without `weights`, every weight is 1.
    pub(super) fn diagonals(
        &mut self,
        x: &Packed,
        terms: &[Term],
        weights: Option<ClearId>,
        how: &Arrangement,
    ) -> Packed {
        let (fold, period) = (how.fold, x.table.period);
        let mut y = match how.steps.iter().flatten().next() {
            None => {
                let zero = self.plaintext(Recipe::constant(0.0));
                let (node, table) = (self.emit(Op::Trivial(zero), &[]), Table::new(how.table.slots.iter().map(|_| 0)));
                return Packed { node, table, zero: Rc::new(vec![true]), factor: 1.0, depth: 0 };
            }
            Some(&(baby, giant)) if !how.masked => {
                let steps = (baby + giant) as usize % period;
                Packed { node: self.rotated(x.node, steps), zero: Rc::new(rotate(&x.zero, steps)), ..x.clone() }
            }
            Some(_) => self.products(x, terms, weights, how),
        };
        for distance in (0..period.ilog2()).rev().map(|bit| 1 << bit).filter(|distance| fold.bits & distance != 0) {
            let other = self.rotated(y.node, distance);
            y.node = self.emit(Op::Add, &[y.node, other]);
            y.zero = Rc::new(zip(&y.zero, &rotate(&y.zero, distance), |a, b| a && b));
        }
        let period = fold.result_period(y.zero.len());
        Packed {
            table: Table { slots: how.table.slots.clone(), period }.reduced(),
            zero: Rc::new(y.zero[..period].into()),
            ..y
        }
    }

    /// The sum of the diagonals' products, before the folds. Its table is not set.
    fn products(&mut self, x: &Packed, terms: &[Term], weights: Option<ClearId>, how: &Arrangement) -> Packed {
        let fold = how.fold;
        let (mut maps, mut zero) = (vec![IndexMap::default(); how.steps.len()], vec![true; fold.span]);
        for term in terms {
            let (from, to) = (x.table.slots[term.input as usize], how.table.slots[term.out as usize]);
            let diagonal = fold.diagonal(from, to);
            if let Some((baby, giant)) = how.steps[diagonal] {
                let position = fold.position(from, to, baby + giant);
                zero[position] = false;
                // The giant step comes after the product, so the plaintext is rotated back by as much.
                let weight = if weights.is_some() { term.weight as usize } else { 0 };
                maps[diagonal].push((position + giant as usize) % fold.span, weight);
            }
        }
        let mut groups: BTreeMap<i64, BTreeMap<i64, IndexMap>> = BTreeMap::new();
        for ((baby, giant), map) in how.steps.iter().zip(maps).filter_map(|(steps, map)| Some(((*steps)?, map))) {
            groups.entry(giant).or_default().insert(baby, map);
        }
        let mut total = None;
        for (giant, group) in groups {
            let mut sum = None;
            for (baby, map) in group {
                let recipe = Recipe { source: weights, map: map.into(), period: fold.span, factor: x.factor };
                let (plain, step) = (self.plaintext(recipe), self.rotated(x.node, baby as usize));
                let product = self.emit(Op::MulPlain(plain), &[step]);
                sum = Some(sum.map_or(product, |sum| self.emit(Op::Add, &[sum, product])));
            }
            let step = self.rotated(sum.expect("a group has a diagonal"), giant as usize);
            total = Some(total.map_or(step, |total| self.emit(Op::Add, &[total, step])));
        }
        let node = total.expect("there is a diagonal");
        Packed { node, table: x.table.clone(), zero: Rc::new(zero), factor: 1.0, depth: x.depth + 1 }
    }

    fn rotated(&mut self, node: Id, steps: usize) -> Id {
        if steps == 0 { node } else { self.emit(Op::Rotate(steps), &[node]) }
    }
}
