//! KLSS keys: a hybrid key's polynomials, cut into groups of primes, and each part lifted to the auxiliary primes.
//!
//! They are derived when the hybrid key is loaded, so the client knows nothing of them.

use serde::{Deserialize, Serialize};

use crate::{Basis, KeySpec, Parameters, require};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KlssKey {
    /// The hybrid key that it is derived from.
    pub source: usize,
    /// Together they are `P` and the windows of the levels that use it.
    pub groups: Vec<Basis>,
    /// The first few of the auxiliary primes.
    pub auxiliary: Basis,
}

/// The bits that the auxiliary primes need for the inner product of some digits with a key's groups: four times its
/// largest coefficient, which leaves the exact conversion a quarter to spare.
pub fn auxiliary_bits(parameters: &Parameters, digits: &[Basis], groups: &[Basis]) -> f64 {
    let largest = |parts: &[Basis]| parts.iter().map(|&part| parameters.bits(part)).fold(0.0, f64::max);
    let most = largest(digits);
    // A fast conversion gives a digit of `k` primes as up to `k` times half of their product.
    let sum: f64 = digits.iter().map(|&digit| digit.len() as f64 * libm::exp2(parameters.bits(digit) - most)).sum();
    f64::from(parameters.log_n) + most + libm::log2(sum) + largest(groups)
}

impl KlssKey {
    pub fn basis(&self) -> Basis {
        self.groups.iter().copied().collect()
    }

    /// Those of its source that it holds, each with its number there.
    pub fn digits(&self, keys: &[KeySpec]) -> Vec<(usize, Basis)> {
        keys[self.source].live_digits(self.basis())
    }

    /// The number of one of its polynomials. `digit` counts among its own.
    pub fn row(&self, digit: usize, half: usize, group: usize) -> usize {
        (2 * digit + half) * self.groups.len() + group
    }

    pub fn limbs(&self, keys: &[KeySpec]) -> usize {
        self.row(self.digits(keys).len(), 0, 0) * self.auxiliary.len()
    }

    /// `parameters` has the auxiliary primes too, from `first` on.
    pub(crate) fn check(&self, parameters: &Parameters, keys: &[KeySpec], first: usize) -> Result<(), String> {
        let source = keys.get(self.source).ok_or("a KLSS key has no source")?;
        let sizes = || self.groups.iter().map(|group| group.len());
        let convertible =
            sizes().chain([self.auxiliary.len()]).all(|len| (1..=cer_kernels::MAX_SOURCES).contains(&len));
        let disjoint = sizes().sum::<usize>() == self.basis().len();
        require(convertible && disjoint && source.basis().covers(self.basis()), "a KLSS key's groups are wrong")?;
        let end = first + self.auxiliary.len();
        let listed = end <= parameters.primes.len() && self.auxiliary == Basis::range(first..end);
        require(listed, "a KLSS key's auxiliary primes are not in the list")
    }

    /// Whether its auxiliary primes hold the inner product at a level with this window.
    pub fn suffices(&self, parameters: &Parameters, keys: &[KeySpec], window: Basis) -> bool {
        let source = &keys[self.source];
        let digits: Vec<_> = source.live_digits(window).into_iter().map(|(_, digit)| digit).collect();
        let groups: Vec<_> =
            self.groups.iter().copied().filter(|&group| group.meets(window | source.special)).collect();
        parameters.bits(self.auxiliary) >= auxiliary_bits(parameters, &digits, &groups)
    }
}
