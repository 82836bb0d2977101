//! Reads the size and the error of each held value off an analysis or a simulation, at the nodes that leave its sites.

use std::collections::HashMap;
use std::sync::Mutex;

use super::slot::Slot;
use crate::ckks::Function;
use crate::ckks::slots::{Periodic, largest};
use crate::graph::{Id, Site};
use crate::pack::Packing;

/// Of a simulated value, about so many slots are kept from each ciphertext, until there are so many in all.
const SLOTS_OF_ONE: usize = 256;
const SLOTS_OF_ALL: usize = 512;

/// Before the value's factor.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub size: f64,
    /// From the analysis.
    pub error: Option<f64>,
    /// From a simulation.
    pub slots: Vec<f64>,
}

/// For each node, whether it is a result or a node of another site takes it.
pub fn leaving(main: &Function) -> Vec<bool> {
    let mut leaves = vec![false; main.nodes.len()];
    for node in &main.nodes {
        node.args.iter().for_each(|&arg| leaves[arg.index()] |= main[arg].site != node.site);
    }
    main.results.iter().for_each(|result| leaves[result.index()] = true);
    leaves
}

pub struct Watch<'a> {
    packing: &'a Packing,
    leaves: Vec<bool>,
    /// Indices into [`Packing::held`].
    held_at: HashMap<Site, Vec<usize>>,
    readings: Mutex<Vec<Reading>>,
}

impl<'a> Watch<'a> {
    pub fn new(packing: &'a Packing) -> Self {
        let mut held_at: HashMap<_, Vec<_>> = HashMap::new();
        for (index, held) in packing.held.iter().enumerate() {
            held.sites.iter().for_each(|&site| held_at.entry(site).or_default().push(index));
        }
        let readings = Mutex::new(vec![Reading::default(); packing.held.len()]);
        Self { packing, leaves: leaving(packing.module.main()), held_at, readings }
    }

    /// Gives `read` each value that the node holds: the slots of its elements and of their copies, and how many are the elements'.
    fn each<T: Copy>(&self, id: Id, slots: &Periodic<T>, read: impl Fn(&mut Reading, &[T], usize)) {
        let site = self.packing.module.main()[id].site;
        for &index in self.leaves[id.index()].then(|| self.held_at.get(&site)).flatten().into_iter().flatten() {
            let held = &self.packing.held[index];
            let own = |first: usize| held.slots.iter().map(move |&slot| slots.at(first + usize::from(slot)));
            let own: Vec<_> = (0..slots.period()).step_by(held.period).flat_map(own).collect();
            read(&mut self.readings.lock().expect("no thread panics with the lock")[index], &own, held.slots.len());
        }
    }

    pub fn bound(&self, id: Id, slots: &Periodic<Slot>) {
        self.each(id, slots, |reading, slots, _| {
            reading.size = largest(slots.iter().map(|slot| slot.magnitude()).chain([reading.size]));
            reading.error = Some(largest(slots.iter().map(|slot| slot.error).chain(reading.error)));
        });
    }

    pub fn sample<T: Copy>(&self, id: Id, slots: &Periodic<T>, real: impl Fn(T) -> f64) {
        self.each(id, slots, |reading, slots, elements| {
            reading.size = largest(slots.iter().map(|&slot| real(slot).abs()).chain([reading.size]));
            if reading.slots.len() < SLOTS_OF_ALL {
                let some = slots[..elements].iter().step_by((elements / SLOTS_OF_ONE) | 1);
                reading.slots.extend(some.map(|&slot| real(slot)));
            }
        });
    }

    pub fn readings(self) -> Vec<Reading> {
        self.readings.into_inner().expect("no thread panics with the lock")
    }
}
