//! A secret tensor, as the packer sees it.

use std::rc::Rc;

use super::table::Table;
use crate::graph::Id;

/// A smaller tensor counts as this large, so that a ratio to its size is finite.
const LEAST_SIZE: f64 = 1e-100;

/// One ciphertext of a tensor.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub node: Id,
    /// For each slot of its own period, which divides the table's, whether it is known to hold zero.
    pub zero: Rc<[bool]>,
}

impl Block {
    pub fn is_zero_at(&self, slot: usize) -> bool {
        self.zero[slot & (self.zero.len() - 1)]
    }

    pub fn is_zero(&self) -> bool {
        self.zero.iter().all(|&zero| zero)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Packed {
    pub blocks: Vec<Block>,
    pub table: Table,
    /// The tensor is this times what the slots hold. Scalings wait here, to fold into a later plaintext or scale. It is
    /// at most 1 in size, so that waiting never costs precision, except where a scaling that is due was applied early.
    pub factor: f64,
    /// Roughly the largest that an element can be.
    pub size: f64,
    /// The levels spent on it.
    pub depth: u32,
}

impl Packed {
    /// The tensor of these of its elements.
    pub fn view(&self, elements: impl IntoIterator<Item = usize>) -> Packed {
        let cells = elements.into_iter().map(|element| self.table.cells[element]);
        let (table, kept) = Table::keyed(cells.map(|cell| (cell.block(), cell.slot())));
        let blocks = kept.into_iter().map(|block| self.blocks[block].clone()).collect();
        Packed { blocks, table: table.with_period(self.table.period), ..*self }
    }

    /// The factor over 1, or over the tensor's size if that is less: its reciprocal is how oversized the slots are.
    pub fn waste(&self) -> f64 {
        self.factor.abs() / self.size.clamp(LEAST_SIZE, 1.0)
    }

    /// Whether all that lies between its elements is zero.
    pub fn is_clean(&self) -> bool {
        let gaps = self.table.gaps();
        let clean = |(gaps, block): (&[bool], &Block)| {
            gaps.iter().enumerate().all(|(slot, gap)| !gap || block.is_zero_at(slot))
        };
        gaps.chunks(self.table.period).zip(&self.blocks).all(clean)
    }
}
