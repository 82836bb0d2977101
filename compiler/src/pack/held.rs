//! Where the results of the source's operations lie, so that the account can tell their elements from what is between.

use std::collections::HashSet;
use std::sync::Arc;

use super::Packer;
use crate::graph::Site;
use crate::tensor::{Program, ValueId};

/// A secret value that another operation of the source uses, or an output.
#[derive(Clone, Debug)]
pub struct Held {
    pub value: ValueId,
    /// Of the nodes that hold it. A move or a scaling has none of its own.
    pub sites: Vec<Site>,
    /// Those of one period that hold an element in some ciphertext.
    pub slots: Arc<[u16]>,
    pub period: usize,
    /// The value is this times what the slots hold.
    pub factor: f64,
    /// The levels spent on it.
    pub depth: u32,
}

pub(super) struct Holdings {
    pub held: Vec<Held>,
    wanted: Vec<bool>,
    /// Few values have slots that no other has.
    known: HashSet<Arc<[u16]>>,
}

impl Holdings {
    pub fn new(program: &Program) -> Self {
        let mut wanted = vec![false; program.nodes.len()];
        for node in &program.nodes {
            node.def.arguments().iter().for_each(|&used| wanted[used.index()] |= program[used].origin != node.origin);
        }
        program.outputs.iter().for_each(|output| wanted[output.value.index()] = true);
        Self { held: Vec::new(), wanted, known: HashSet::new() }
    }

    /// Passes over a value that is not packed.
    pub fn note(&mut self, packer: &Packer, value: ValueId) {
        let Some(packed) = packer.values[value.index()].as_ref().filter(|_| self.wanted[value.index()]) else { return };
        let mut sites: Vec<_> = packed.blocks.iter().map(|block| packer.module.main()[block.node].site).collect();
        sites.sort_unstable_by_key(|site| site.0);
        sites.dedup();
        let mut used = vec![false; packed.table.period];
        let fresh = packed.table.cells.iter().filter(|cell| !std::mem::replace(&mut used[cell.slot()], true));
        let slots: Vec<_> = fresh.map(|cell| cell.slot() as u16).collect();
        let slots = self.known.get(&slots[..]).cloned().unwrap_or_else(|| {
            let slots = Arc::<[u16]>::from(slots);
            self.known.insert(slots.clone());
            slots
        });
        self.held.push(Held { value, sites, slots, period: used.len(), factor: packed.factor, depth: packed.depth });
    }
}
