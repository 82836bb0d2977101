//! What the analysis knows of one slot, and how the notes of a program revise that.

use std::collections::HashMap;
use std::ops::{Add, Mul, Neg, Sub};

use crate::ckks::notes::{Note, NoteKind};
use crate::ckks::slots::{FLOAT, Periodic, shortest_period};

/// The exact value of a slot lies in `lo ..= hi`, and the encrypted one within `error` of it, as complex numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slot {
    pub lo: f64,
    pub hi: f64,
    pub error: f64,
}

/// These two are one instruction each, where `f64::min` and `f64::max` also look for NaN.
fn least(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

fn most(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

impl Slot {
    /// Exact, and between two ends in either order.
    pub fn between(a: f64, b: f64) -> Slot {
        Slot { lo: a.min(b), hi: a.max(b), error: 0.0 }
    }

    #[inline(always)]
    pub fn magnitude(self) -> f64 {
        most(self.lo.abs(), self.hi.abs())
    }

    /// The largest that the encrypted value can be.
    #[inline(always)]
    pub fn size(self) -> f64 {
        self.magnitude() + self.error
    }

    /// An overflow may leave NaN in the range, which a comparison would drop; the error keeps it as infinity.
    #[inline(always)]
    pub fn widen(self, error: f64) -> Slot {
        Slot { error: least(self.error + error, f64::INFINITY), ..self }
    }
}

impl Neg for Slot {
    type Output = Slot;

    #[inline(always)]
    fn neg(self) -> Slot {
        Slot { lo: -self.hi, hi: -self.lo, ..self }
    }
}

impl Add for Slot {
    type Output = Slot;

    #[inline(always)]
    fn add(self, other: Slot) -> Slot {
        let sum = Slot { lo: self.lo + other.lo, hi: self.hi + other.hi, error: self.error + other.error };
        sum.widen(sum.magnitude() * f64::EPSILON / 2.0)
    }
}

impl Sub for Slot {
    type Output = Slot;

    #[inline(always)]
    fn sub(self, other: Slot) -> Slot {
        self + -other
    }
}

impl Mul for Slot {
    type Output = Slot;

    #[inline(always)]
    fn mul(self, other: Slot) -> Slot {
        let corners = [self.lo * other.lo, self.lo * other.hi, self.hi * other.lo, self.hi * other.hi];
        let lo = least(least(corners[0], corners[1]), least(corners[2], corners[3]));
        let hi = most(most(corners[0], corners[1]), most(corners[2], corners[3]));
        let error = self.magnitude() * other.error + other.magnitude() * self.error + self.error * other.error;
        let product = Slot { lo, hi, error };
        product.widen(product.magnitude() * FLOAT)
    }
}

/// The slots in their shortest period. The rows of a matrix mostly have the same ranges, so that saves much work.
pub fn shortened(mut slots: Vec<Slot>) -> Vec<Slot> {
    slots.truncate(shortest_period(&slots));
    slots
}

/// What the analysis keeps of the regions that it has entered.
#[derive(Default)]
pub struct Regions {
    /// The error that each element carried in.
    carried: HashMap<usize, Vec<f64>>,
    /// The largest ratio of a carried error to its margin. Above 1, a polynomial may be used outside its interval.
    pub overrun: f64,
}

impl Regions {
    pub fn apply(&mut self, note: &Note, slots: Periodic<Slot>) -> Periodic<Slot> {
        let mut slots = slots.lengthened(note.period).to_vec();
        let size = note.factor.abs();
        for (first, element) in note.places.pairs() {
            let constant = |index: usize| note.constant(index, element);
            let ends = [constant(0) / note.factor, constant(1) / note.factor];
            let lo = ends[0].min(ends[1]);
            let hi = ends[0].max(ends[1]);
            for slot in slots[first..].iter_mut().step_by(note.period) {
                *slot = match note.kind {
                    NoteKind::Range => Slot { lo: slot.lo.max(lo).min(hi), hi: slot.hi.min(hi).max(lo), ..*slot },
                    NoteKind::Doubt => Slot { lo, hi, error: slot.error + constant(2) / size },
                    NoteKind::Enter { region } => {
                        let carried = self.carried.entry(region).or_default();
                        let margin = constant(2);
                        carried.resize(carried.len().max(element + 1), 0.0);
                        carried[element] = carried[element].max(slot.error * size);
                        self.overrun = self.overrun.max(slot.error * size / margin);
                        Slot { lo: lo - margin / size, hi: hi + margin / size, error: 0.0 }
                    }
                    NoteKind::Leave { region } => {
                        // A region that nothing inside reads was never entered, and carries nothing.
                        let carried = self.carried.get(&region).and_then(|carried| carried.get(element));
                        let inherited = if constant(2) == 0.0 { 0.0 } else { constant(2) * carried.unwrap_or(&0.0) };
                        Slot { lo, hi, error: slot.error + (inherited + constant(3)) / size }
                    }
                };
            }
        }
        shortened(slots).into()
    }
}
