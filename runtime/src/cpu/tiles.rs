//! Runs a fused stage tile by tile over the precompiled SIMD operations, with its values in L1.

use std::collections::BTreeMap;

use cer_bundle::plan::{Op, Value};
use cer_kernels::simd::tile::{self, Linear, Source, TILE, UNIFORM};
use cer_kernels::simd::{Automorphism, Simd, expand};

use super::frame::{Frame, Scratch};
use super::phases::Stage;

/// Where an op leaves its value.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    /// At this word of the scratch space.
    Scratch(usize),
    /// In an operand: the one that a load reads, or the one that the value will be stored to.
    Operand(usize),
}

pub(super) struct Program {
    ops: Vec<(Op, Home)>,
    scratch_words: usize,
    /// The products in all its dots.
    products: usize,
}

impl Program {
    pub(super) fn compile(stage: &Stage) -> Self {
        let mut last_use: Vec<_> = (0..stage.len()).collect();
        for (at, op) in stage.iter().enumerate() {
            op.inputs().iter().for_each(|value| last_use[value.index()] = at);
        }
        let mut ops = Vec::<(Op, Home)>::new();
        let mut scratch_words = 0;
        let mut free = Vec::new();
        let mut reserve = |words| {
            scratch_words += words;
            scratch_words - words
        };
        for (at, op) in stage.iter().enumerate() {
            for value in op.inputs().into_iter().filter(|value| last_use[value.index()] == at) {
                if let (op, Home::Scratch(slot)) = &ops[value.index()]
                    && !matches!(op, Op::Scalar(_))
                    && !free.contains(slot)
                {
                    free.push(*slot);
                }
            }
            let stored = stage.iter().find(|store| matches!(store, Op::Store(_, value) if value.index() == at));
            let home = match (op, stored.and_then(Op::operand)) {
                (Op::Load(operand) | Op::Store(operand, _), _) => Home::Operand((*operand).into()),
                (Op::Scalar(_), _) => Home::Scratch(reserve(UNIFORM)),
                (Op::Plain(_), _) | (_, None) => Home::Scratch(free.pop().unwrap_or_else(|| reserve(TILE))),
                (_, Some(operand)) => Home::Operand(operand),
            };
            ops.push((op.clone(), home));
        }
        let products = stage.iter().map(|op| if let Op::Dot(terms) = op { terms.len() } else { 0 }).sum();
        Self { ops, scratch_words, products }
    }

    pub(super) fn scratch_words(&self) -> usize {
        self.scratch_words
    }

    /// Runs on the tile at `start`. Its dots share out the fetching of the tiles at `soon`.
    ///
    /// # Safety
    /// The frame's limbs are valid for the stage, and the scratch space has [`Program::scratch_words`]. Unless it is
    /// `fresh`, the last stage to run was this one, on this row.
    pub(super) unsafe fn run(
        &self,
        simd: Simd,
        frame: &Frame,
        (start, fresh): (usize, bool),
        mut soon: &[*const u32],
        gathers: &BTreeMap<u32, Automorphism>,
        scratch: &mut Scratch,
    ) {
        let Frame { q, row, limbs, .. } = *frame;
        let tiles = scratch.tiles.as_mut_ptr();
        let values = &mut scratch.values;
        let mut products = self.products;
        let terms = &mut scratch.terms;
        values.clear();
        for (op, home) in &self.ops {
            let of = |value: &Value| values[value.index()];
            let operand = |operand: &u16| (limbs[usize::from(*operand)], &row.operands[usize::from(*operand)]);
            // SAFETY: every tile lies inside its limb or the scratch space. A result shares a tile only with an input
            // of an element-wise op, and a plaintext's region has slack for the last vector.
            unsafe {
                let to = match *home {
                    Home::Scratch(slot) => tiles.add(slot),
                    Home::Operand(operand) => limbs[operand].add(start),
                };
                let mut value = Source::tile(to);
                match op {
                    Op::Load(_) => {}
                    Op::Scalar(scalar) => {
                        if fresh {
                            std::slice::from_raw_parts_mut(to, UNIFORM).fill(row.scalars[usize::from(*scalar)]);
                        }
                        value = Source::uniform(to);
                    }
                    Op::Gather(index) => gathers[&operand(index).1.galois].gather(operand(index).0, start, to),
                    Op::Plain(index) => match operand(index) {
                        (limb, place) if place.shift == 0 => value = Source::tile(limb.add(start)),
                        (limb, place) => expand(simd, limb, place.shift, start, to),
                    },
                    Op::Add(a, b) => tile::linear(simd, q, Linear::Add(of(a), of(b)), to),
                    Op::Sub(a, b) => tile::linear(simd, q, Linear::Sub(of(a), of(b)), to),
                    Op::Neg(a) => tile::linear(simd, q, Linear::Neg(of(a)), to),
                    Op::Dot(pairs) => {
                        let (share, rest) = soon.split_at(soon.len() * pairs.len() / products);
                        (soon, products) = (rest, products - pairs.len());
                        terms.clear();
                        terms.extend(pairs.iter().map(|(a, b)| (of(a), of(b))));
                        tile::dot(simd, q, terms, to, share);
                    }
                    Op::Store(_, a) if self.ops[a.index()].1 == *home => {}
                    Op::Store(_, a) => tile::linear(simd, q, Linear::Copy(of(a)), to),
                    Op::Transform(..) | Op::Weighted(_) => unreachable!("a stage works word by word"),
                }
                values.push(value);
            }
        }
    }
}
