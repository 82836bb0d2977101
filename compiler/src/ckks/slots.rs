//! Periodic vectors of slots. A period is a power of two, and a vector is read modulo its length.

use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::vectors::widest;

/// Covers the rounding of a scale, and that of the float64 meaning itself.
pub const FLOAT: f64 = 4.0 * f64::EPSILON;
/// A sum of products is made so many bytes at a time, which stay in the first cache.
const TILE_BYTES: usize = 24 << 10;
/// A shorter period is repeated to this length, so that the loops over it are worth their start.
const STRETCH: usize = 128;

/// `op` on two periodic vectors, over the longer period.
pub fn zip<A: Copy, B: Copy, C>(a: &[A], b: &[B], op: impl Fn(A, B) -> C) -> Vec<C> {
    let period = a.len().min(b.len());
    let mut result = Vec::with_capacity(a.len().max(b.len()));
    for first in (0..a.len().max(b.len())).step_by(period) {
        result.extend(a[first % a.len()..].iter().zip(&b[first % b.len()..]).map(|(&a, &b)| op(a, b)));
    }
    result
}

pub fn rotate<T: Copy>(slots: &[T], steps: usize) -> Vec<T> {
    let (head, tail) = slots.split_at(steps % slots.len());
    [tail, head].concat()
}

pub fn shortest_period<T: PartialEq>(mut slots: &[T]) -> usize {
    while let (first, second) = slots.split_at(slots.len() / 2)
        && first == second
    {
        slots = first;
    }
    slots.len()
}

/// NaN counts as infinite.
#[inline(always)]
pub fn largest(sizes: impl IntoIterator<Item = f64>) -> f64 {
    // Positive floats are in the order of their bits, and a maximum of integers is several times quicker.
    let bits = |size: f64| if size.is_nan() { f64::INFINITY } else { size }.to_bits().cast_signed();
    f64::from_bits(sizes.into_iter().map(bits).fold(0, i64::max).cast_unsigned())
}

/// A periodic vector that is cloned and rotated for nothing, and changed in place where nothing else holds it.
#[derive(Clone)]
pub struct Periodic<T> {
    stored: Rc<Vec<T>>,
    /// Where slot 0 is stored.
    first: usize,
}

impl<T> From<Vec<T>> for Periodic<T> {
    fn from(slots: Vec<T>) -> Self {
        Self { stored: Rc::new(slots), first: 0 }
    }
}

impl<T: Copy> Periodic<T> {
    pub fn period(&self) -> usize {
        self.stored.len()
    }

    pub fn at(&self, slot: usize) -> T {
        self.stored[(self.first + slot) & (self.period() - 1)]
    }

    /// A period as it is stored, and where slot 0 is in it.
    pub(super) fn stored(&self) -> (&[T], usize) {
        (&self.stored, self.first)
    }

    pub fn to_vec(&self) -> Vec<T> {
        rotate(&self.stored, self.first)
    }

    pub fn rotated(self, steps: usize) -> Self {
        Self { first: (self.first + steps) & (self.period() - 1), ..self }
    }

    /// The largest `size` of a slot.
    pub fn largest(&self, size: impl Fn(T) -> f64) -> f64 {
        widest(|| largest(self.stored.iter().map(|&slot| size(slot))))
    }

    /// The same slots, stored in at least this period.
    pub fn lengthened(self, period: usize) -> Self {
        if self.period() >= period {
            self
        } else {
            Self { stored: self.stored.repeat(period / self.period()).into(), ..self }
        }
    }

    pub fn map(mut self, op: impl Fn(T) -> T) -> Self {
        match Rc::get_mut(&mut self.stored) {
            Some(own) => widest(|| own.iter_mut().for_each(|slot| *slot = op(*slot))),
            None => {
                let mut mapped = Vec::with_capacity(self.period());
                widest(|| mapped.extend(self.stored.iter().map(|&slot| op(slot))));
                self.stored = mapped.into();
            }
        }
        self
    }

    pub fn zip(self, other: &Self, op: impl Fn(T, T) -> T) -> Self {
        self.zip_from(&other.stored, other.first, op)
    }

    /// With another periodic vector, whose slot 0 is at `first`.
    pub fn zip_from<B: Copy>(self, other: &[B], first: usize, op: impl Fn(T, B) -> T) -> Self {
        if let &[other] = other {
            return self.map(|slot| op(slot, other));
        }
        if other.len() < self.period().min(STRETCH) {
            let other = other.repeat(self.period().min(STRETCH) / other.len());
            return self.zip_from(&other, first, op);
        }
        let mut result = self.lengthened(other.len());
        let start = first + result.period() - result.first;
        let mut rest = &mut Rc::make_mut(&mut result.stored)[..];
        let mut stretch = &other[start & (other.len() - 1)..];
        while let Some(own) = rest.split_off_mut(..stretch.len().min(rest.len())).filter(|own| !own.is_empty()) {
            widest(|| own.iter_mut().zip(stretch).for_each(|(slot, &other)| *slot = op(*slot, other)));
            stretch = other;
        }
        result
    }

    /// Adds each term to each slot, by `add(sum, slot of the term, slot of its factor)`.
    pub fn add_products<B: Copy>(self, terms: &[(Self, Arc<Vec<B>>)], add: impl Fn(T, T, B) -> T) -> Self {
        let period = terms.iter().map(|(x, factor)| x.period().max(factor.len())).fold(self.period(), usize::max);
        let least = period.min(STRETCH);
        let long = |(x, factor): &(Self, Arc<Vec<B>>)| {
            let factor = if factor.len() < least { factor.repeat(least / factor.len()).into() } else { factor.clone() };
            (x.clone().lengthened(least), factor)
        };
        let terms: Vec<_> = terms.iter().map(long).collect();
        let mut sums = self.lengthened(period);
        let tiles = Rc::make_mut(&mut sums.stored).chunks_mut(TILE_BYTES / size_of::<T>());
        let mut slot = period - sums.first;
        for tile in tiles {
            for (x, factor) in &terms {
                let mut done = 0;
                while done < tile.len() {
                    let slots = &x.stored[(x.first + slot + done) & (x.period() - 1)..];
                    let factors = &factor[(slot + done) & (factor.len() - 1)..];
                    let stretch = tile[done..].iter_mut().zip(slots).zip(factors);
                    done += stretch.len();
                    widest(
                        #[inline(always)]
                        || {
                            for ((sum, &slot), &factor) in stretch {
                                *sum = add(*sum, slot, factor);
                            }
                        },
                    );
                }
            }
            slot += tile.len();
        }
        sums
    }
}
