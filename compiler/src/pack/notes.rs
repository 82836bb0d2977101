//! Hands the tensor IR's hints to the error analysis, slot by slot.

use std::sync::Arc;

use cer_bundle::clear::{self, Op as Tensor};

use super::value::Packed;
use super::{Packer, Result};
use crate::ckks::notes::{Note, NoteKind};
use crate::ckks::{Op, Refresh};
use crate::tensor::{Def, Hint, ValueId};

/// In levels.
const DEEP: u32 = 4;

impl Packer<'_> {
    pub(super) fn hint(&mut self, hint: Hint, arguments: &[ValueId]) -> Result<Packed> {
        let mut x = self.encrypted(arguments[0])?;
        let dims = self.shape(self.at);
        let (kind, constants) = match hint {
            Hint::Approx => return Ok(x),
            Hint::Guard(..) if self.hints.waits_for_region(self.at) => return Ok(x),
            Hint::Guard(..) => return self.watch(self.at, x.clone()).map(|()| x),
            Hint::Bootstrap | Hint::Sine => {
                let is_wide = hint == Hint::Sine;
                debug_assert!(!is_wide || x.factor == 1.0, "a region's argument has no factor");
                let op = Op::Bootstrap(Refresh { period: x.table.period * self.layouts.lanes, exponent: 0, is_wide });
                x.blocks.iter_mut().for_each(|block| block.node = self.emit(op.clone(), &[block.node]));
                return Ok(Packed { depth: 0, ..x });
            }
            Hint::Assume(_) | Hint::Bound => (NoteKind::Range, &arguments[1..]),
            Hint::Doubt => (NoteKind::Doubt, &arguments[1..]),
            Hint::Leave => (NoteKind::Leave { region: arguments[1].index() }, &arguments[2..]),
            Hint::Enter => {
                // It also magnifies imaginary noise by its own slope, which ripples far above its function's. A doubling,
                // or a level that is due anyway, pays for taking the real part.
                if let Def::Op(Tensor::Add, both) = &self.program[arguments[0]].def
                    && let Some(half) = self.secret(both[0]).filter(|_| both[0] == both[1])
                {
                    x = Packed { size: x.size, ..self.twice_real_part(half) };
                    if self.hints.waits_for_region(both[0]) {
                        self.watch(both[0], Packed { factor: x.factor / 2.0, ..x.clone() })?;
                    }
                } else if x.factor.fract() != 0.0 || !x.is_clean() || self.has_joint_twins(&x) {
                    x = Packed { factor: x.factor / 2.0, ..self.twice_real_part(x) };
                }
                // Outside its interval a polynomial grows without bound, so it must meet nothing but the elements.
                x = if x.table.is_injective() { x } else { self.spread(x, dims)? };
                x = self.apart(x);
                // A factor that waited would be raised to the polynomial's degree. A mask applies it for the same level
                // as a scalar, and clears the noise between the elements too.
                x = if x.is_clean() && x.factor.fract() == 0.0 { self.scale_now(x, 1.0) } else { self.mask(x) };
                (NoteKind::Enter { region: self.at.index() }, &arguments[1..])
            }
        };
        let constant = |&id: &ValueId| {
            let tensor = self.program[id].constant().expect("a hint's bounds are constants");
            if tensor.len() == 1 || tensor.shape() == dims {
                tensor.clone()
            } else {
                Arc::new(tensor.broadcast_to(dims))
            }
        };
        Ok(self.noted(x, kind, constants.iter().map(constant).collect()))
    }

    /// The tensor IR knows relations that slots do not show, and a long chain of products would blow the difference up.
    /// So a deep factor, which is rescaled for its product in any case, is given the range that was proved for it.
    pub(super) fn with_proved_range(&mut self, x: Packed) -> Packed {
        if x.depth < DEEP || !self.hints.is_factor(self.at) || self.hints.in_region(self.at) {
            return x;
        }
        let range = &self.ranges[self.at.index()];
        self.noted(x, NoteKind::Range, [range.lo.clone(), range.hi.clone()].into())
    }

    pub(super) fn noted(&mut self, mut x: Packed, kind: NoteKind, constants: Arc<[Arc<clear::Tensor>]>) -> Packed {
        let period = x.table.period;
        let factor = x.factor;
        for (block, places) in x.blocks.iter_mut().zip(x.table.by_block(0..)) {
            let places = places.into_iter().map(|(slot, element)| (slot as usize, element as usize)).collect();
            self.module.notes.push(Arc::new(Note { kind, places, period, factor, constants: constants.clone() }));
            block.node = self.emit(Op::Note(self.module.notes.len() - 1), &[block.node]);
        }
        x
    }
}
