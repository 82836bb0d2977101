//! From slots to polynomials and back. It uses no FMA and no system libm, so every host makes the same words.
//!
//! Slots of period `p` encode to a polynomial in `Y = X^(N / 2p)`, of `2p` coefficients `c`. With `z` a primitive
//! `4p`-th root of unity, slot `j` is its value at `z^(5^j)`. As `5^j = 4t + 1`, that is entry `t` of the size-`p`
//! Fourier transform of `(c[k] + i c[k + p]) z^k`.

use std::sync::OnceLock;

use cer_kernels::{MAX_LOG_N, Modulus, bit_reverse};
use num_complex::Complex64;

use crate::{Basis, Ring, Scale};

/// `z^k` for `k < 2p`.
pub fn roots(period: usize) -> &'static [Complex64] {
    static TABLES: [OnceLock<Vec<Complex64>>; MAX_LOG_N as usize] = [const { OnceLock::new() }; MAX_LOG_N as usize];
    TABLES[period.ilog2() as usize].get_or_init(|| {
        let root = |k: usize| libm::sincos(std::f64::consts::PI * k as f64 / (2 * period) as f64);
        (0..2 * period).map(root).map(|(sin, cos)| Complex64::new(cos, sin)).collect()
    })
}

/// The transform with `exp(2 pi i / p)`, of values given in bit-reversed order.
fn fourier(values: &mut [Complex64]) {
    let period = values.len();
    let roots = roots(values.len());
    for half in (0..period.ilog2()).map(|stage| 1 << stage) {
        for block in values.chunks_exact_mut(2 * half) {
            let (low, high) = block.split_at_mut(half);
            for ((a, b), root) in low.iter_mut().zip(high).zip(roots.iter().step_by(2 * period / half)) {
                let product = *b * root;
                (*a, *b) = (*a + product, *a - product);
            }
        }
    }
}

/// The `t` of each slot.
fn frequencies(period: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |power| Some((power * 5) & (4 * period - 1)))
        .take(period)
        .map(|power| power / 4)
}

/// The whole-numbered coefficients, twice as many, of one period of slots. Each is rounded down after `offset`
/// is added: a half rounds to the nearest, and a uniform number in `[0, 1)` leaves an error that is pure noise.
pub fn coefficients<T: Copy + Into<Complex64>>(slots: &[T], scale: Scale, mut offset: impl FnMut() -> f64) -> Vec<f64> {
    let period = slots.len();
    let mut values = vec![Complex64::ZERO; period];
    // The inverse transform is the forward one between two conjugations.
    frequencies(period).zip(slots).for_each(|(t, &slot)| values[bit_reverse(t, period.ilog2())] = slot.into().conj());
    fourier(&mut values);
    values.iter_mut().zip(roots(period)).for_each(|(value, root)| *value = (*value * root).conj());
    let parts = values.iter().map(|value| value.re).chain(values.iter().map(|value| value.im));
    parts.map(|part| round(part * (scale.0 / period as f64), offset())).collect()
}

fn round(exact: f64, offset: f64) -> f64 {
    libm::floor(exact) + f64::from(exact - libm::floor(exact) + offset >= 1.0)
}

/// Undoes [`coefficients`]. What was real comes back with the noise's imaginary part.
pub fn slots(coefficients: &[f64], scale: Scale) -> Vec<Complex64> {
    let period = coefficients.len() / 2;
    let twisted = |k: usize| Complex64::new(coefficients[k], coefficients[k + period]) / scale.0 * roots(period)[k];
    let mut values: Vec<_> = (0..period).map(|at| twisted(bit_reverse(at, period.ilog2()))).collect();
    fourier(&mut values);
    frequencies(period).map(|t| values[t]).collect()
}

/// Whole numbers of any size, as `magnitude * 2^exponent` with a sign.
struct Integers {
    parts: Vec<(u64, bool)>,
    /// The positions and exponents of those that need one.
    large: Vec<(usize, u64)>,
}

impl Integers {
    fn new(numbers: &[f64]) -> Self {
        let mut large = Vec::new();
        let split = |(at, number): (usize, &f64)| {
            let exponent = (libm::frexp(*number).1 - 63).max(0);
            if exponent > 0 {
                large.push((at, exponent as u64));
            }
            (libm::scalbn(number.abs(), -exponent) as u64, number.is_sign_negative())
        };
        Self { parts: numbers.iter().enumerate().map(split).collect(), large }
    }

    /// Their residues, in Montgomery form.
    fn reduce(&self, q: Modulus, limb: &mut [u32]) {
        let low_weight = q.to_montgomery(q.to_montgomery(1));
        let high_weight = q.to_montgomery(low_weight);
        for (word, &(magnitude, negative)) in limb.iter_mut().zip(&self.parts) {
            let high = q.montgomery_mul((magnitude >> 32) as u32, high_weight);
            let residue = q.add(high, q.montgomery_mul(magnitude as u32, low_weight));
            *word = residue ^ ((residue ^ q.neg(residue)) & u32::from(negative).wrapping_neg());
        }
        let most = self.large.iter().map(|&(_, exponent)| exponent as usize).max().unwrap_or(0);
        let powers: Vec<_> =
            std::iter::successors(Some(1), |&power| Some(q.add(power, power))).take(most + 1).collect();
        self.large.iter().for_each(|&(at, exponent)| limb[at] = q.mul(limb[at], powers[exponent as usize]));
    }
}

/// The limbs of [`coefficients`] over `basis`, with `words` words each: from twice the period, where each distinct value
/// stands once, up to `N`.
pub fn limbs(ring: &Ring, coefficients: &[f64], basis: Basis, words: usize) -> Vec<u32> {
    let integers = Integers::new(coefficients);
    let short = coefficients.len();
    let mut limbs = vec![0; basis.len() * words];
    for (prime, limb) in basis.iter().zip(limbs.chunks_exact_mut(words)) {
        let ntt = ring.ntt(prime);
        integers.reduce(ntt.modulus(), &mut limb[..short]);
        ntt.forward(&mut limb[..short]);
        repeat(limb, short);
    }
    limbs
}

/// As [`limbs`], where each number is a word by itself: the one that a plaintext of that constant has everywhere.
pub fn weights(ring: &Ring, numbers: &[f64], scale: Scale, basis: Basis, words: usize) -> Vec<u32> {
    let integers = Integers::new(&Vec::from_iter(numbers.iter().map(|number| round(number * scale.0, 0.5))));
    let mut limbs = vec![0; basis.len() * words];
    for (prime, limb) in basis.iter().zip(limbs.chunks_exact_mut(words)) {
        integers.reduce(ring.parameters().modulus(prime), &mut limb[..numbers.len()]);
        repeat(limb, numbers.len());
    }
    limbs
}

/// Spreads the first `short` words over the whole limb.
pub(super) fn repeat(limb: &mut [u32], short: usize) {
    if short < limb.len() {
        let shift = (limb.len() / short).ilog2();
        (0..limb.len()).rev().for_each(|at| limb[at] = limb[at >> shift]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_values_at_the_powers_of_five() {
        for period in [1, 2, 8, 64] {
            let values: Vec<f64> = (0..period).map(|j| (j * j % 7) as f64 - 2.5).collect();
            let scale = Scale(2f64.powi(40));
            let polynomial = coefficients(&values, scale, || 0.5);
            let mut power = 1;
            for (value, decoded) in values.iter().zip(slots(&polynomial, scale)) {
                let point = Complex64::cis(std::f64::consts::PI * power as f64 / (2 * period) as f64);
                let direct = polynomial.iter().rev().fold(Complex64::ZERO, |sum, c| sum * point + c) / scale.0;
                assert!((direct - value).norm() < 1e-9 && (decoded - value).norm() < 1e-9);
                power = power * 5 % (4 * period);
            }
        }
    }

    #[test]
    fn whole_numbers_of_any_size_reduce() {
        let q = Modulus::new(1_073_479_681);
        let numbers = [0i128, -1, 5 << 40, -(3 << 62), 12345 << 100];
        let mut limb = [0; 5];
        Integers::new(&numbers.map(|number| number as f64)).reduce(q, &mut limb);
        assert_eq!(limb.map(|word| i128::from(q.to_plain(word))), numbers.map(|x| x.rem_euclid(q.value().into())));
    }
}
