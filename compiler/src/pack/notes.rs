//! Hands the tensor IR's hints to the error analysis, slot by slot.

use std::sync::Arc;

use super::value::Packed;
use super::{Packer, Result};
use crate::ckks::Op;
use crate::ckks::notes::{Note, NoteKind};
use crate::tensor::{Hint, ValueId};

impl Packer<'_> {
    pub(super) fn hint(&mut self, hint: Hint, arguments: &[ValueId]) -> Result<Packed> {
        let (mut x, dims) = (self.encrypted(arguments[0])?, self.shape(self.at));
        let (kind, constants) = match hint {
            Hint::Approx => return Ok(x),
            Hint::Bootstrap => return Err(self.unsupported()),
            Hint::Assume | Hint::Bound => (NoteKind::Range, &arguments[1..]),
            Hint::Leave => (NoteKind::Leave { region: arguments[1].index() }, &arguments[2..]),
            Hint::Enter => {
                // Outside its interval a polynomial grows without bound, so it must meet nothing but the elements.
                x = if x.table.is_injective() { x } else { self.spread(x, dims)? };
                // A factor that waited would be raised to the polynomial's degree.
                x = if x.is_clean() { self.scale_now(x, 1.0) } else { self.mask(x) };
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
        let (constants, period, factor): (Arc<[_]>, _, _) =
            (constants.iter().map(constant).collect(), x.table.period, x.factor);
        for (block, places) in x.blocks.iter_mut().zip(x.table.by_block(0..)) {
            let places = places.into_iter().map(|(slot, element)| (slot as usize, element as usize)).collect();
            self.module.notes.push(Arc::new(Note { kind, places, period, factor, constants: constants.clone() }));
            block.node = self.emit(Op::Note(self.module.notes.len() - 1), &[block.node]);
        }
        Ok(x)
    }
}
