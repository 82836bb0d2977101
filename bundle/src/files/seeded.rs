//! Encryptions under the secret key, as keys and fresh ciphertexts are stored: with a seed for their uniform halves.

use rayon::prelude::*;

use super::container::polynomial_bytes;
use super::{Reader, Sink, Writer};
use crate::{Basis, Error, Parameters, Seed, Uniform};

/// The digits of a key, or the ciphertexts of a tensor. No seed may serve twice under one secret key.
pub struct Seeded {
    pub seed: Seed,
    /// The first half of each.
    pub words: Vec<u32>,
}

impl Seeded {
    /// In a file: the seed, and the words.
    pub(super) const RECORDS: usize = 2;

    /// The uniform half of one of them.
    pub fn uniform(&self, parameters: &Parameters, basis: Basis, digit: usize) -> Vec<u32> {
        let mut words = vec![0; basis.len() * parameters.n()];
        self.expand(parameters, basis, digit, &mut words);
        words
    }

    /// Both halves of each.
    pub fn whole(&self, parameters: &Parameters, basis: Basis) -> Vec<u32> {
        let half = basis.len() * parameters.n();
        let mut words = vec![0; 2 * self.words.len()];
        words.par_chunks_mut(2 * half).zip(self.words.par_chunks(half)).enumerate().for_each(|(digit, (to, first))| {
            to[..half].copy_from_slice(first);
            self.expand(parameters, basis, digit, &mut to[half..]);
        });
        words
    }

    fn expand(&self, parameters: &Parameters, basis: Basis, digit: usize, to: &mut [u32]) {
        let primes: Vec<_> = basis.iter().map(|prime| parameters.primes[prime]).collect();
        let limbs = to.par_chunks_mut(parameters.n()).zip(primes);
        limbs.for_each(|(limb, q)| Uniform { seed: self.seed, digit: digit as u32, q }.expand(limb));
    }

    /// The sizes of its records.
    pub(super) fn bytes(version: u32, parameters: &Parameters, basis: Basis, digits: usize) -> [u64; Self::RECORDS] {
        [size_of::<Seed>(), polynomial_bytes(version, parameters, basis, digits)].map(|bytes| bytes as u64)
    }

    pub(super) fn write(
        &self,
        writer: &mut Writer<&mut dyn Sink>,
        parameters: &Parameters,
        basis: Basis,
    ) -> Result<(), Error> {
        writer.record(&self.seed)?;
        writer.polynomials(parameters, basis, &self.words)
    }

    /// Number `index` in a file that holds nothing else.
    pub(super) fn read(
        reader: &mut Reader,
        index: usize,
        parameters: &Parameters,
        basis: Basis,
        digits: usize,
    ) -> Result<Self, Error> {
        let first = Self::RECORDS * index;
        let seed = reader.items(first, 1)?[0];
        Ok(Self { seed, words: reader.polynomials(first + 1, parameters, basis, digits)? })
    }
}
