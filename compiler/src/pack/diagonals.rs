//! Emits a linear map as its arrangement says.

use std::collections::{BTreeMap, HashMap};

use cer_bundle::{ClearId, IndexMap, Recipe};

use super::Packer;
use super::arrange::Arrangement;
use super::steps::Diagonal;
use super::terms::Term;
use super::value::{Block, Packed};
use crate::ckks::Op;
use crate::ckks::slots::rotate;
use crate::graph::Id;

/// The diagonals that go to one block, by giant step, then by their block and baby step.
type Groups<T> = BTreeMap<usize, BTreeMap<(usize, usize), T>>;

impl Packer<'_> {
    /// Without `weights`, every weight is 1.
    pub(super) fn diagonals(
        &mut self,
        x: &Packed,
        terms: &[Term],
        weights: Option<ClearId>,
        how: &Arrangement,
    ) -> Packed {
        let sums = if how.masked { self.products(x, terms, weights, how) } else { self.rotations(x, how) };
        let period = how.fold.result_period(how.masked);
        let finish = |sum: Option<Block>| {
            let Some(mut block) = sum else { return self.zero_block() };
            for bit in (0..x.table.period.ilog2()).rev().filter(|bit| how.fold.bits >> bit & 1 == 1) {
                block = self.fold(&block, 1 << bit);
            }
            Block { zero: block.zero[..period.min(block.zero.len())].into(), ..block }
        };
        let (blocks, factor) = (sums.into_iter().map(finish).collect(), if how.masked { 1.0 } else { x.factor });
        Packed {
            blocks,
            table: how.table.with_period(period),
            factor,
            depth: x.depth + u32::from(how.masked),
            size: x.size,
        }
    }

    /// The block plus its own rotation.
    pub(super) fn fold(&mut self, block: &Block, steps: usize) -> Block {
        let rotated = self.rotated_block(block, steps);
        self.sum_blocks(Op::Add, block, &rotated)
    }

    /// Blocks that go the same way are added first, and rotated once.
    fn rotations(&mut self, x: &Packed, how: &Arrangement) -> Vec<Option<Block>> {
        let mut groups = vec![BTreeMap::<usize, Block>::new(); how.table.blocks];
        for &Diagonal { from, to, steps } in &how.diagonals {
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

    /// The sum of the diagonals' products for each block, before the folds.
    fn products(
        &mut self,
        x: &Packed,
        terms: &[Term],
        weights: Option<ClearId>,
        how: &Arrangement,
    ) -> Vec<Option<Block>> {
        let fold = how.fold;
        let numbers: HashMap<_, _> = how.diagonals.iter().copied().zip(0..).collect();
        let (mut maps, mut zero) = (vec![IndexMap::default(); numbers.len()], vec![true; how.table.blocks * fold.span]);
        for term in terms {
            let (from, to) = (x.table.cells[term.input as usize], how.table.cells[term.out as usize]);
            let diagonal =
                Diagonal { from: from.block(), to: to.block(), steps: fold.diagonal(from.slot(), to.slot()) };
            let Some(&number): Option<&usize> = numbers.get(&diagonal) else { continue };
            let (baby, giant) = how.cut.steps(diagonal.steps);
            let position = fold.position(from.slot(), to.slot(), baby + giant);
            zero[to.block() * fold.span + position] = false;
            // The giant step comes after the product, so the plaintext is rotated back by as much.
            maps[number]
                .push((position + giant) & (fold.span - 1), if weights.is_some() { term.weight as usize } else { 0 });
        }
        let mut groups = vec![Groups::<IndexMap>::new(); how.table.blocks];
        for (diagonal, map) in how.diagonals.iter().zip(maps) {
            let (baby, giant) = how.cut.steps(diagonal.steps);
            groups[diagonal.to].entry(giant).or_default().insert((diagonal.from, baby), map);
        }
        let block = |(groups, zero): (Groups<IndexMap>, &[bool])| {
            let mut total = None;
            for (giant, group) in groups {
                let mut sum = None;
                for ((from, baby), map) in group {
                    let recipe = Recipe { source: weights, map: map.into(), period: fold.span, factor: x.factor };
                    let (plain, step) = (self.plaintext(recipe), self.rotated(x.blocks[from].node, baby));
                    let product = self.emit(Op::MulPlain(plain), &[step]);
                    sum = Some(sum.map_or(product, |sum| self.emit(Op::Add, &[sum, product])));
                }
                let step = self.rotated(sum.expect("a group has a diagonal"), giant);
                total = Some(total.map_or(step, |total| self.emit(Op::Add, &[total, step])));
            }
            total.map(|node| Block { node, zero: zero.into() })
        };
        groups.into_iter().zip(zero.chunks(fold.span)).map(block).collect()
    }

    fn rotated(&mut self, node: Id, steps: usize) -> Id {
        if steps == 0 { node } else { self.emit(Op::Rotate(steps), &[node]) }
    }

    fn rotated_block(&mut self, block: &Block, steps: usize) -> Block {
        let steps = steps % block.zero.len();
        Block { node: self.rotated(block.node, steps), zero: rotate(&block.zero, steps).into() }
    }
}
