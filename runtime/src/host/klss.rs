//! Derives a KLSS key from its hybrid key. That needs no secret: it only writes the same numbers in other primes.

use cer_bundle::{Basis, KlssKey, Ring};
use rayon::prelude::*;

use super::switch::{Limbs, lift};

/// Each group's part of one polynomial over `basis`, in the key's auxiliary primes. `ring` has those too.
pub(crate) fn derive(ring: &Ring, key: &KlssKey, basis: Basis, words: &[u32]) -> Vec<Vec<u32>> {
    key.groups.par_iter().map(|&group| lift(ring, Limbs { basis, words }, group, key.auxiliary, true)).collect()
}
