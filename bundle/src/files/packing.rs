//! Numbers side by side with only their own bits, the lowest first.

use rayon::prelude::*;

use crate::{Basis, Parameters};

/// Fills `bytes`, which has just the room. Each number has at most `bits`, and those are at most 56.
pub(super) fn pack(numbers: impl Iterator<Item = u64>, bits: u32, bytes: &mut [u8]) {
    let mut pending = 0u64;
    let mut pending_bits = 0;
    let mut at = 0;
    for number in numbers {
        pending |= number << pending_bits;
        pending_bits += bits;
        match bytes[at..].first_chunk_mut() {
            Some(word) => *word = pending.to_le_bytes(),
            None => bytes[at..].iter_mut().zip(pending.to_le_bytes()).for_each(|(byte, own)| *byte = own),
        }
        at += pending_bits as usize / 8;
        pending >>= pending_bits & !7;
        pending_bits &= 7;
    }
}

/// Number `index` of those that [`pack`] wrote.
#[inline]
pub(super) fn unpack(bytes: &[u8], bits: u32, index: usize) -> u64 {
    let first = index * bits as usize;
    let rest = &bytes[first / 8..];
    let word = rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
    (u64::from_le_bytes(word) >> (first % 8)) & ((1 << bits) - 1)
}

impl Parameters {
    fn word_bits(&self, prime: usize) -> u32 {
        self.primes[prime].ilog2() + 1
    }

    fn limb_bytes(&self, prime: usize) -> usize {
        self.word_bits(prime) as usize * self.n() / 8
    }

    /// Of so many polynomials over `basis`, in a file.
    pub fn packed_bytes(&self, basis: Basis, count: usize) -> usize {
        count * basis.iter().map(|prime| self.limb_bytes(prime)).sum::<usize>()
    }
}

pub(super) fn pack_limbs(parameters: &Parameters, basis: Basis, words: &[u32]) -> Vec<u8> {
    let limbs = words.len() / parameters.n();
    let mut bytes = vec![0; parameters.packed_bytes(basis, limbs / basis.len())];
    let mut rest = &mut bytes[..];
    let mut part = |prime| (rest.split_off_mut(..parameters.limb_bytes(prime)).expect("it has the room"), prime);
    let parts: Vec<_> = basis.iter().cycle().take(limbs).map(&mut part).collect();
    parts.into_par_iter().zip(words.par_chunks(parameters.n())).for_each(|((bytes, prime), limb)| {
        pack(limb.iter().copied().map(u64::from), parameters.word_bits(prime), bytes);
    });
    bytes
}

pub(super) fn unpack_limbs(parameters: &Parameters, basis: Basis, mut bytes: &[u8], words: &mut [u32]) {
    let mut part = |prime| (bytes.split_off(..parameters.limb_bytes(prime)).expect("it has the size"), prime);
    let parts: Vec<_> = basis.iter().cycle().take(words.len() / parameters.n()).map(&mut part).collect();
    parts.into_par_iter().zip(words.par_chunks_mut(parameters.n())).for_each(|((bytes, prime), limb)| {
        let bits = parameters.word_bits(prime);
        limb.iter_mut().enumerate().for_each(|(index, word)| *word = unpack(bytes, bits, index) as u32);
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_of_every_width_come_back() {
        for (bits, count) in (1..=56).flat_map(|bits| [(bits, 1), (bits, 2), (bits, 37)]) {
            let number = |at: usize| (u64::MAX - at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits);
            let mut bytes = vec![0xff; (count * bits as usize).div_ceil(8)];
            super::pack((0..count).map(number), bits, &mut bytes);
            assert!((0..count).all(|at| super::unpack(&bytes, bits, at) == number(at)), "{bits}");
        }
    }
}
