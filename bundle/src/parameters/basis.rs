//! Sets of primes.

use std::fmt;
use std::ops::{BitAnd, BitOr, Range, Sub};

use serde::{Deserialize, Serialize};

/// A set of positions in the list of primes. A polynomial over it has one limb for each, in ascending order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Vec<(usize, usize)>", into = "Vec<(usize, usize)>")]
pub struct Basis(u128);

impl Basis {
    /// The largest ring's modulus has fewer primes than this.
    pub const CAPACITY: usize = 128;
    pub const EMPTY: Basis = Basis(0);

    /// # Panics
    /// If the range ends beyond [`Basis::CAPACITY`].
    pub fn range(range: Range<usize>) -> Self {
        assert!(range.end <= Self::CAPACITY);
        Self(if range.is_empty() { 0 } else { u128::MAX >> (Self::CAPACITY - range.len()) << range.start })
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, prime: usize) -> bool {
        self.0 >> prime & 1 == 1
    }

    pub fn covers(self, other: Basis) -> bool {
        (other - self).is_empty()
    }

    pub fn meets(self, other: Basis) -> bool {
        !(self & other).is_empty()
    }

    /// The limb of `prime` in a polynomial over this basis.
    pub fn position(self, prime: usize) -> usize {
        (self.0 & ((1 << prime) - 1)).count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let rests = std::iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        rests.take(self.len()).map(|bits| bits.trailing_zeros() as usize)
    }

    /// The longest runs of consecutive primes.
    pub fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        let starts = Basis(self.0 & !(self.0 << 1)).iter();
        starts.map(move |start| start..start + (self.0 >> start).trailing_ones() as usize)
    }
}

impl BitOr for Basis {
    type Output = Basis;
    fn bitor(self, other: Basis) -> Basis {
        Basis(self.0 | other.0)
    }
}

impl BitAnd for Basis {
    type Output = Basis;
    fn bitand(self, other: Basis) -> Basis {
        Basis(self.0 & other.0)
    }
}

impl Sub for Basis {
    type Output = Basis;
    fn sub(self, other: Basis) -> Basis {
        Basis(self.0 & !other.0)
    }
}

impl FromIterator<Basis> for Basis {
    fn from_iter<I: IntoIterator<Item = Basis>>(parts: I) -> Self {
        parts.into_iter().fold(Basis::EMPTY, BitOr::bitor)
    }
}

impl TryFrom<Vec<(usize, usize)>> for Basis {
    type Error = &'static str;
    fn try_from(ranges: Vec<(usize, usize)>) -> Result<Self, Self::Error> {
        let valid = ranges.iter().all(|&(start, end)| start < end && end <= Self::CAPACITY);
        valid.then(|| ranges.into_iter().map(|(start, end)| Basis::range(start..end)).collect()).ok_or("a bad basis")
    }
}

impl From<Basis> for Vec<(usize, usize)> {
    fn from(basis: Basis) -> Self {
        basis.ranges().map(|range| (range.start, range.end)).collect()
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "q{}", self.ranges().map(|range| format!("{range:?}")).collect::<Vec<_>>().join("+"))
    }
}

impl fmt::Debug for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
