//! Which keys a plan needs, and over which primes.

use serde::{Deserialize, Serialize};

use crate::Basis;

/// What a key switches from. All but one switch to the secret `s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyKind {
    /// `s^2`.
    Relinearise,
    /// `s(X^g)`.
    Galois(u32),
    /// `s`, to the sparse secret. It is the only thing encrypted under that, and its modulus must be tiny.
    ToSparse,
    /// The sparse secret at `X^g`.
    FromSparse(u32),
}

/// A hybrid key: for each digit, `(-a s + e + g, a)` over [`KeySpec::basis`], where `g` is `P` times the old secret on
/// the digit's limbs and zero elsewhere. It serves every window that its digits cover.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeySpec {
    pub kind: KeyKind,
    pub digits: Vec<Basis>,
    pub special: Basis,
}

impl KeySpec {
    pub fn basis(&self) -> Basis {
        self.digits.iter().copied().chain([self.special]).collect()
    }

    pub fn serves(&self, kind: KeyKind, window: Basis, special: Basis) -> bool {
        (self.kind, self.special) == (kind, special) && self.basis().covers(window)
    }

    /// The primes of each digit that are in `window`, with its number, if it has any.
    pub fn live_digits(&self, window: Basis) -> Vec<(usize, Basis)> {
        self.digits.iter().map(|&digit| digit & window).enumerate().filter(|(_, digit)| !digit.is_empty()).collect()
    }

    /// Its limbs as the kernels read them: both halves of the first digit, then of the next.
    pub fn limbs(&self) -> usize {
        2 * self.digits.len() * self.basis().len()
    }
}
