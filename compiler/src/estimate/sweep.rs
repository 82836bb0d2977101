//! Finds the most noise that each approximation makes anywhere on its interval.
//!
//! A polynomial magnifies its own roundings hundreds of times more at a few places, such as a kink. Where a function
//! has few elements, the samples of a calibration seldom lie there. So its argument is swept over the interval instead.

use std::collections::HashMap;
use std::f64::consts::PI;

use num_complex::Complex64;

use crate::ckks::notes::{Note, NoteKind};
use crate::ckks::slots::{Periodic, largest};
use crate::ckks::{Module, Node, Op};
use crate::graph::Id;

/// The values that an argument takes, in the copies of its slots.
const POINTS: usize = 4096;
/// With more elements than this in a ciphertext, the simulated runs have about as many points.
const MOST_ELEMENTS: usize = 256;
/// Few of the points lie at the worst place, so their largest noise is about so many deviations.
const SEEN_DEVIATIONS: f64 = 2.0;

/// One run in which each outermost region takes the points.
#[derive(Clone, Default)]
pub struct Sweep {
    /// The nodes that enter such a region.
    entries: Vec<Id>,
    /// The nodes that leave one, each with the slots of its elements.
    exits: HashMap<Id, Vec<Complex64>>,
}

impl Sweep {
    /// Of the regions that are wanted. `None` if none of them has so few elements.
    pub fn new(module: &Module, is_wanted: impl Fn(&Node) -> bool) -> Option<Self> {
        let mut sweep = Self::default();
        let mut depths = Vec::<usize>::new();
        for (id, node) in module.main().iter() {
            let mut depth = node.args.iter().map(|arg| depths[arg.index()]).max().unwrap_or(0);
            if let Op::Note(note) = node.op {
                let note = &module.notes[note];
                let is_swept = || is_wanted(node) && note.places.pairs().count() <= MOST_ELEMENTS;
                match note.kind {
                    NoteKind::Enter { .. } => {
                        sweep.entries.extend((depth == 0 && is_swept()).then_some(id));
                        depth += 1;
                    }
                    NoteKind::Leave { .. } => {
                        sweep.exits.extend((depth == 1 && is_swept()).then_some((id, Vec::new())));
                        depth = depth.saturating_sub(1);
                    }
                    NoteKind::Range | NoteKind::Doubt => {}
                }
            }
            depths.push(depth);
        }
        (!sweep.entries.is_empty()).then_some(sweep)
    }

    pub fn apply(&mut self, id: Id, note: &Note, value: Periodic<Complex64>) -> Periodic<Complex64> {
        let len = POINTS.max(note.period);
        let places = || {
            note.places
                .pairs()
                .flat_map(|(first, element)| (first..len).step_by(note.period).map(move |slot| (slot, element)))
        };
        if let Some(seen) = self.exits.get_mut(&id) {
            *seen = places().map(|(slot, _)| value.at(slot)).collect();
        }
        if self.entries.binary_search(&id).is_err() {
            return value;
        }
        let mut slots = value.lengthened(len).to_vec();
        let count = places().count() as f64;
        for (point, (slot, element)) in places().enumerate() {
            let [lo, hi] = [0, 1].map(|index| note.constant(index, element));
            // Chebyshev's points, since a power is steepest at an end.
            let share = (1.0 - libm::cos(PI * (point as f64 + 0.5) / count)) / 2.0;
            slots[slot] = ((lo + (hi - lo) * share) / note.factor).into();
        }
        slots.into()
    }

    /// For each node that leaves a region, the deviation of its noise at the worst place. `exact` ran with no noise.
    pub fn deviations(&self, exact: &Self) -> HashMap<Id, f64> {
        let deviation = |(&id, noisy): (&Id, &Vec<Complex64>)| {
            (id, largest(noisy.iter().zip(&exact.exits[&id]).map(|(a, b)| (a.re - b.re).abs())) / SEEN_DEVIATIONS)
        };
        self.exits.iter().map(deviation).collect()
    }
}
