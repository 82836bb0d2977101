//! A secret tensor, as the packer sees it.

use std::rc::Rc;

use cer_bundle::Layout;

use crate::graph::Id;

/// The slot of each element, in row-major order. Elements may share one. Slots repeat every `period`, a power of two.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Table {
    pub slots: Rc<[u32]>,
    pub period: usize,
}

impl Table {
    /// The shortest period that holds `slots`.
    pub fn new(slots: impl IntoIterator<Item = u32>) -> Self {
        let slots: Rc<[u32]> = slots.into_iter().collect();
        Self { period: slots.iter().max().map_or(1, |&last| last as usize + 1).next_power_of_two(), slots }
    }

    pub fn contiguous(elements: usize, room: usize) -> Option<Self> {
        (elements <= room).then(|| Self::new(0..elements as u32))
    }

    /// Each axis padded to a power of two, so that it has bits of the slot's number to itself.
    pub fn padded(dims: &[usize], room: usize) -> Option<Self> {
        let size = dims.iter().try_fold(1usize, |size, dim| size.checked_mul(dim.next_power_of_two()))?;
        let extend = |slots: Vec<u32>, &dim: &usize| {
            slots
                .iter()
                .flat_map(|slot| (0..dim as u32).map(move |at| slot * dim.next_power_of_two() as u32 + at))
                .collect()
        };
        (size <= room).then(|| Self::new(dims.iter().fold(vec![0], extend)))
    }

    /// With each slot brought inside the period.
    pub fn reduced(self) -> Self {
        Self { slots: self.slots.iter().map(|slot| slot & (self.period as u32 - 1)).collect(), ..self }
    }

    /// For each slot, whether no element lies there.
    pub fn gaps(&self) -> Vec<bool> {
        let mut gaps = vec![true; self.period];
        self.slots.iter().for_each(|&slot| gaps[slot as usize] = false);
        gaps
    }

    /// Whether each element has a slot of its own.
    pub fn is_injective(&self) -> bool {
        self.gaps().iter().filter(|gap| !**gap).count() == self.slots.len()
    }

    /// Whether a ciphertext with this table already has each element where `wanted` puts it.
    pub fn serves(&self, wanted: &Table) -> bool {
        self.slots.iter().zip(wanted.slots.iter()).all(|(&own, &slot)| own == slot & (self.period as u32 - 1))
    }

    pub fn layout(&self) -> Layout {
        Layout::new(self.period, self.slots.iter().map(|&slot| slot as usize))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Packed {
    pub node: Id,
    /// Its period is the node's.
    pub table: Table,
    /// For each slot of a period, whether it is known to hold zero.
    pub zero: Rc<Vec<bool>>,
    /// The tensor is this times what the slots hold. Scalings wait here, to fold into a later plaintext or scale. But
    /// for a prescaled input it is at most 1 in size, so waiting never costs precision.
    pub factor: f64,
    /// The levels spent on it.
    pub depth: u32,
}

impl Packed {
    /// The tensor of these of its elements.
    pub fn view(&self, elements: impl IntoIterator<Item = usize>) -> Packed {
        let slots = elements.into_iter().map(|element| self.table.slots[element]).collect();
        Packed { table: Table { slots, period: self.table.period }, ..self.clone() }
    }

    /// Whether all that lies between its elements is zero.
    pub fn is_clean(&self) -> bool {
        self.table.gaps().iter().zip(self.zero.iter()).all(|(gap, zero)| !gap || *zero)
    }
}
