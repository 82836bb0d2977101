//! Emits a linear map by its route: each block of the result is one [`Op::Linear`], or some rotations, and the folds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cer_bundle::plan::PlainRef;
use cer_bundle::{ClearId, IndexMap, Recipe};

use super::Packer;
use super::layouts::Route;
use super::map::{Diagonal, DiagonalNumbers, Fold, LinearMap, Weights};
use super::table::Table;
use super::value::{Block, Packed};
use crate::ckks::slots::rotate;
use crate::ckks::{self, Op};
use crate::graph::Id;

/// A linear map with its route, ready for any weights.
pub(super) struct Routed {
    table: Table,
    fold: Fold,
    body: Body,
}

enum Body {
    Rotations(Vec<Diagonal>),
    Masked {
        /// For each block of the result, its diagonals in order. Their recipes have no weights yet.
        diagonals: Vec<Vec<(ckks::Diagonal, Recipe)>>,
        /// For each block and each slot before the folds, whether no term lands there.
        zero: Vec<bool>,
    },
}

impl Routed {
    /// `None` if it has more than `most` diagonals.
    pub fn new(map: LinearMap, table: Table, route: Route, most: usize) -> Option<Self> {
        let input = &map.x.table;
        let fold = Fold::new(route.folded, input.period, &table);
        if !route.masked {
            let all = map.diagonals(&table, fold, most);
            return (all.len() <= most).then_some(Self { table, fold, body: Body::Rotations(all) });
        }
        let mut numbers = DiagonalNumbers::new(fold);
        // For each diagonal, its baby and giant steps, and its weights.
        let mut all: Vec<((usize, usize), IndexMap)> = Vec::new();
        let is_weighted = map.is_weighted();
        for term in map.terms {
            let from = input.cells[term.input as usize];
            let to = table.cells[term.out as usize];
            let number = numbers.number(from, to);
            if number == all.len() {
                (number < most || matches!(map.weights, Weights::Sparse(_))).then_some(())?;
                all.push((route.cut.steps(numbers.diagonals[number].steps), IndexMap::default()));
            }
            let ((baby, giant), weights) = &mut all[number];
            let position = fold.position(from.slot(), to.slot(), *baby + *giant);
            // The giant step comes after the product, so the plaintext is rotated back by as much.
            weights.push((position + *giant) & (fold.span - 1), if is_weighted { term.weight as usize } else { 0 });
        }
        let is_zero = |own: &IndexMap| matches!(map.weights, Weights::Sparse(values) if own.pairs().all(|(_, weight)| values[weight] == 0.0));
        let mut diagonals = vec![Vec::new(); table.blocks];
        let mut zero = vec![true; table.blocks * fold.span];
        for (diagonal, ((baby, giant), map)) in numbers.diagonals.iter().zip(all).filter(|(_, (_, own))| !is_zero(own))
        {
            let zero = &mut zero[diagonal.to * fold.span..][..fold.span];
            map.pairs().for_each(|(slot, _)| zero[slot.wrapping_sub(giant) & (fold.span - 1)] = false);
            let steps = ckks::Diagonal { giant: giant as u32, argument: diagonal.from as u32, baby: baby as u32 };
            let recipe = Recipe { source: None, map: Arc::new(map), period: fold.span, factor: 1.0 };
            diagonals[diagonal.to].push((steps, recipe.shortened()));
        }
        (diagonals.iter().map(Vec::len).sum::<usize>() <= most).then_some(())?;
        diagonals.iter_mut().for_each(|own| own.sort_unstable_by_key(|(steps, _)| *steps));
        Some(Self { table, fold, body: Body::Masked { diagonals, zero } })
    }
}

impl Packer<'_> {
    /// Without `weights`, every weight is 1.
    pub(super) fn diagonals(&mut self, x: &Packed, weights: Option<ClearId>, routed: &Routed) -> Packed {
        let Routed { table, fold, body } = routed;
        let sums = match body {
            Body::Rotations(diagonals) => self.rotations(x, diagonals, table.blocks),
            Body::Masked { diagonals, zero } => {
                let sources: Vec<_> = x.blocks.iter().map(|block| block.node).collect();
                let sum = |(diagonals, zero): (&Vec<(_, Recipe)>, &[bool])| {
                    let weigh = |(steps, recipe): &(_, Recipe)| {
                        (*steps, self.plaintext(Recipe { source: weights, factor: x.factor, ..recipe.clone() }))
                    };
                    let diagonals = diagonals.iter().map(weigh).collect();
                    Some(Block { node: self.linear(&sources, diagonals)?, zero: zero.into() })
                };
                diagonals.iter().zip(zero.chunks(fold.span)).map(sum).collect()
            }
        };
        let masked = matches!(body, Body::Masked { .. });
        let period = fold.result_period(masked);
        let finish = |sum: Option<Block>| {
            let Some(mut block) = sum else { return self.zero_block() };
            for bit in (0..x.table.period.ilog2()).rev().filter(|bit| fold.bits >> bit & 1 == 1) {
                block = self.fold(&block, 1 << bit);
            }
            Block { zero: block.zero[..period.min(block.zero.len())].into(), ..block }
        };
        let blocks = sums.into_iter().map(finish).collect();
        let factor = if masked { 1.0 } else { x.factor };
        Packed { blocks, table: table.with_period(period), factor, depth: x.depth + u32::from(masked), size: x.size }
    }

    /// The sum of some diagonals, if there are any. They ascend, and their arguments are indices into `sources`.
    pub(super) fn linear(&mut self, sources: &[Id], diagonals: Vec<(ckks::Diagonal, PlainRef)>) -> Option<Id> {
        let (mut diagonals, plaintexts): (Vec<_>, Vec<_>) = diagonals.into_iter().unzip();
        let used = Vec::from_iter(diagonals.iter().map(|own| own.argument).collect::<BTreeSet<_>>());
        diagonals.iter_mut().for_each(|own| own.argument = used.partition_point(|&other| other < own.argument) as u32);
        let args: Vec<_> = used.iter().map(|&source| sources[source as usize]).collect();
        (!args.is_empty()).then(|| self.emit(Op::Linear(plaintexts, diagonals), &args))
    }

    /// The block plus its own rotation.
    pub(super) fn fold(&mut self, block: &Block, steps: usize) -> Block {
        let rotated = self.rotated_block(block, steps);
        self.sum_blocks(Op::Add, block, &rotated)
    }

    /// Blocks that go the same way are added first, and rotated once.
    fn rotations(&mut self, x: &Packed, diagonals: &[Diagonal], blocks: usize) -> Vec<Option<Block>> {
        let mut groups = vec![BTreeMap::<usize, Block>::new(); blocks];
        for &Diagonal { from, to, steps } in diagonals {
            let sum = self.accumulate(groups[to].remove(&steps), x.blocks[from].clone());
            groups[to].insert(steps, sum);
        }
        let total = |group: BTreeMap<usize, Block>| {
            group.into_iter().fold(None, |total, (steps, sum)| {
                let rotated = self.rotated_block(&sum, steps);
                Some(self.accumulate(total, rotated))
            })
        };
        groups.into_iter().map(total).collect()
    }

    fn accumulate(&mut self, total: Option<Block>, block: Block) -> Block {
        match total {
            Some(total) => self.sum_blocks(Op::Add, &total, &block),
            None => block,
        }
    }

    fn rotated_block(&mut self, block: &Block, steps: usize) -> Block {
        match steps % block.zero.len() {
            0 => block.clone(),
            steps => {
                Block { node: self.emit(Op::Rotate(steps), &[block.node]), zero: rotate(&block.zero, steps).into() }
            }
        }
    }
}
