//! A hybrid key switch of one polynomial.

use cer_bundle::{Basis, KeySpec, Ring, vectors};
use cer_kernels::Conversion;
use cer_kernels::simd::{Converter, Simd};
use rayon::prelude::*;

/// A polynomial.
#[derive(Clone, Copy)]
pub(super) struct Limbs<'a> {
    pub basis: Basis,
    pub words: &'a [u32],
}

impl<'a> Limbs<'a> {
    pub fn of(self, prime: usize) -> &'a [u32] {
        let n = self.words.len() / self.basis.len();
        &self.words[self.basis.position(prime) * n..][..n]
    }
}

/// A key with both halves of each digit.
pub(super) struct Key {
    pub spec: KeySpec,
    pub words: Vec<u32>,
}

impl Key {
    pub fn half(&self, digit: usize, half: usize) -> Limbs<'_> {
        let length = self.words.len() / (2 * self.spec.digits.len());
        Limbs { basis: self.spec.basis(), words: &self.words[(2 * digit + half) * length..][..length] }
    }
}

fn primes(basis: Basis) -> Vec<usize> {
    basis.iter().collect()
}

/// The centred polynomial that has its residues modulo `from`, over `to`. Unless `exact`, a few multiples of `from` come with it.
pub(super) fn lift(ring: &Ring, polynomial: Limbs, from: Basis, to: Basis, exact: bool) -> Vec<u32> {
    let parameters = ring.parameters();
    let n = parameters.n();
    let mut sources = vec![0; from.len() * n];
    sources.par_chunks_mut(n).zip(primes(from)).for_each(|(limb, prime)| {
        let q = parameters.modulus(prime);
        let factor = q.invert(q.mul(parameters.cofactor(from, prime), n as u32));
        limb.copy_from_slice(polynomial.of(prime));
        ring.ntt(prime).inverse(limb);
        vectors::widest(|| limb.iter_mut().for_each(|word| *word = q.montgomery_mul(*word, factor)));
    });
    let moduli = |basis: Basis| basis.iter().map(|prime| parameters.modulus(prime)).collect();
    let conversion = Conversion::new(moduli(from), moduli(to), exact);
    let mut lifted = Converter::new(Simd::widest(), &conversion).convert_limbs(&sources);
    lifted.par_chunks_mut(n).zip(primes(to)).for_each(|(limb, prime)| ring.ntt(prime).forward(limb));
    lifted
}

/// The ciphertext, under the key's new secret, of `polynomial` times its old one. The key's digits cover the polynomial.
pub(super) fn switch(ring: &Ring, key: &Key, polynomial: Limbs) -> [Vec<u32>; 2] {
    let parameters = ring.parameters();
    let n = parameters.n();
    let window = polynomial.basis;
    let special = key.spec.special;
    let raised = window | special;
    let mut sums = [0, 1].map(|_| vec![0; raised.len() * n]);
    for (number, digit) in key.spec.live_digits(window) {
        let lifted = lift(ring, polynomial, digit, raised - digit, false);
        let lifted = Limbs { basis: raised - digit, words: &lifted };
        let [first, second] = &mut sums;
        first.par_chunks_mut(n).zip(second.par_chunks_mut(n)).zip(primes(raised)).for_each(|(sums, prime)| {
            let q = parameters.modulus(prime);
            let limb = if digit.contains(prime) { polynomial.of(prime) } else { lifted.of(prime) };
            for (half, sum) in [sums.0, sums.1].into_iter().enumerate() {
                let terms = sum.iter_mut().zip(limb).zip(key.half(number, half).of(prime));
                vectors::widest(|| terms.for_each(|((sum, &a), &b)| *sum = q.add(*sum, q.montgomery_mul(a, b))));
            }
        });
    }
    sums.map(|sum| {
        let sum = Limbs { basis: raised, words: &sum };
        let mut rests = lift(ring, sum, special, window, true);
        rests.par_chunks_mut(n).zip(primes(window)).for_each(|(limb, prime)| {
            let q = parameters.modulus(prime);
            let inverse = q.to_montgomery(q.invert(parameters.product(special, prime)));
            let pairs = limb.iter_mut().zip(sum.of(prime));
            vectors::widest(|| pairs.for_each(|(rest, &sum)| *rest = q.montgomery_mul(q.sub(sum, *rest), inverse)));
        });
        rests
    })
}
