//! A result with only the coefficients and the bits that its promise needs.
//!
//! A coefficient is kept as its *fraction* of the modulus, in 64 bits of which only the highest are sent. Where the modulus has
//! far more room than the value needs, the ciphertext is first doubled a few times, which drops the bits at the top too.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::parameters::derivation::{ERROR_VARIANCE, gain, rounding_variance};
use crate::{Basis, Encoding, KeyKind, KeySpec, OutputSpec, Parameters, Ring, TensorSpec, vectors};

/// The ring of the small secret. [`SmallRing`]'s 90 bits are within the 106 that it keeps secure.
pub const SMALL_LOG_N: u32 = 12;
/// The most bits of a coefficient. A fraction is exact to a few more.
const MOST_BITS: u32 = 56;
/// The modulus stays so many bits above the output's bound, so a value that overflows it is all but sure to land out of range.
const OVERFLOW_BITS: f64 = 12.0;
/// The noise of trimming stays within so many deviations, as the compiler takes that of any rounding to.
const TAIL: f64 = 32.0;

/// The key that switches a result to a small secret `s'(X^k)`, under which only every `k`-th coefficient counts.
pub struct SmallRing {
    /// Three primes of its own, so that any bundle with this size of ring can use it.
    pub parameters: Parameters,
    pub key: KeySpec,
}

impl SmallRing {
    /// `None` if the ring is that small already.
    pub fn of(parameters: &Parameters) -> Option<Self> {
        let log_n = Some(parameters.log_n).filter(|&log_n| log_n > SMALL_LOG_N)?;
        let [first, second, special] = [0, 1, 2].map(|prime| Basis::range(prime..prime + 1));
        let primes = Parameters::largest_primes(log_n).take(3).collect();
        Some(Self {
            parameters: Parameters { log_n, primes, special, levels: Vec::new(), bootstrap: None },
            key: KeySpec { kind: KeyKind::Galois(1), digits: vec![first, second], special },
        })
    }

    /// The modulus in which a polynomial is switched.
    pub fn window(&self) -> Basis {
        self.key.basis() - self.key.special
    }

    /// What the switch adds to a fraction: the key's error, and a rounding on the way in and on the way out.
    fn variance(&self) -> f64 {
        let key = ERROR_VARIANCE * gain(&self.parameters, &self.key.digits, self.key.special);
        (key + 2.0 * rounding_variance(self.parameters.n())) / libm::exp2(2.0 * self.parameters.bits(self.window()))
    }
}

/// What is sent of each ciphertext of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trim {
    /// Of the second polynomial, evenly spaced. If they are fewer than the ring's, it is under the small secret. The first
    /// polynomial keeps two for each slot of the period.
    pub coefficients: usize,
    /// Of a coefficient of each polynomial. The first never meets the secret, so it needs fewer.
    pub bits: [u32; 2],
    /// The ciphertext, and so its scale, was multiplied by 2 to this power.
    pub shift: u8,
}

impl Trim {
    /// The smallest that adds at most `error` to a slot, if any is smaller than the whole.
    pub fn choose(parameters: &Parameters, output: &OutputSpec, small: Option<&SmallRing>, error: f64) -> Option<Self> {
        let TensorSpec { range, encoding, .. } = &output.tensor;
        let period = encoding.layout.full_period();
        let room = parameters.bits(parameters.window(encoding.level)) - encoding.scale.bits();
        // Slots that are not cleared may hold larger values than the output's.
        let is_bounded = output.zero_padded || encoding.layout.gaps().next().is_none();
        let needed = libm::log2(2.0 * (range.hi.max().max(-range.lo.min()) + output.within)) + OVERFLOW_BITS;
        let shift = if is_bounded { (room - needed) as u8 } else { 0 };
        // The real part of a slot has the variance of `period` coefficients.
        let allowed = libm::exp2(2.0 * (libm::log2(error / TAIL) + f64::from(shift) - room)) / period as f64;
        let with = |coefficients: usize, secret: usize, switch: f64| {
            let left = allowed - switch;
            let bits = |variance: f64| (0.5 * libm::log2(2.0 * variance / left)).ceil().max(1.0) as u32;
            let trim = Self { coefficients, shift, bits: [bits(1.0 / 12.0), bits(rounding_variance(secret))] };
            (left > 0.0 && trim.fits(parameters, encoding)).then_some(trim)
        };
        let n = parameters.n();
        let least = (2 * period).max(1 << SMALL_LOG_N);
        let switched = small.filter(|_| least < n).and_then(|small| with(least, 1 << SMALL_LOG_N, small.variance()));
        let whole = parameters.packed_bytes(parameters.window(encoding.level), 2);
        switched.or_else(|| with(n, n, 0.0)).filter(|trim| trim.bytes(encoding) < whole)
    }

    pub(crate) fn fits(&self, parameters: &Parameters, encoding: &Encoding) -> bool {
        let least = (2 * encoding.layout.full_period()).max(1 << SMALL_LOG_N).min(parameters.n());
        let is_subring = self.coefficients.is_power_of_two() && (least..=parameters.n()).contains(&self.coefficients);
        is_subring && self.bits.iter().all(|bits| (1..=MOST_BITS).contains(bits))
    }

    /// The modulus that the client takes the fractions back to. With a prime more than the result had, that rounds off nothing
    /// that counts.
    pub fn basis(parameters: &Parameters, encoding: &Encoding) -> Basis {
        let special = parameters.special.iter().take(1).map(|prime| Basis::range(prime..prime + 1));
        special.chain([parameters.window(encoding.level)]).collect()
    }

    pub fn is_switched(&self, parameters: &Parameters) -> bool {
        self.coefficients < parameters.n()
    }

    /// The number and the bits of the coefficients of each polynomial.
    pub(crate) fn polynomials(&self, encoding: &Encoding) -> [(usize, u32); 2] {
        [(2 * encoding.layout.full_period(), self.bits[0]), (self.coefficients, self.bits[1])]
    }

    /// Of one ciphertext.
    pub fn bytes(&self, encoding: &Encoding) -> usize {
        self.polynomials(encoding).iter().map(|&(count, bits)| (count * bits as usize).div_ceil(8)).sum()
    }
}

/// So many evenly spaced coefficients of a polynomial over `basis`, each times `2^shift` and as a fraction of the modulus.
pub fn to_fractions(ring: &Ring, basis: Basis, limbs: &[u32], count: usize, shift: u8) -> Vec<u64> {
    let parameters = ring.parameters();
    let n = parameters.n();
    // By the Chinese remainder theorem, `x / Q` is the sum of `[x_i (Q / q_i)^-1] / q_i`, but for a whole number.
    let part = |(limb, prime): (&[u32], usize)| {
        let q = parameters.modulus(prime);
        let factor = q.mul(q.invert(q.mul(parameters.cofactor(basis, prime), n as u32)), q.pow(2, shift.into()));
        let reciprocal = (1 << 96) / u128::from(q.value());
        let mut limb = limb.to_vec();
        ring.ntt(prime).inverse(&mut limb);
        let fraction = |&word: &u32| ((u128::from(q.montgomery_mul(word, factor)) * reciprocal) >> 32) as u64;
        limb.iter().step_by(n / count).map(fraction).collect::<Vec<_>>()
    };
    let add = |sum: Vec<u64>, part: Vec<u64>| sum.into_iter().zip(part).map(|(a, b)| a.wrapping_add(b)).collect();
    let parts = limbs.par_chunks(n).zip(basis.iter().collect::<Vec<_>>()).map(part);
    parts.reduce_with(add).expect("a basis has a prime")
}

/// The polynomial over `basis` whose evenly spaced coefficients are nearest to these fractions. Its others are zero.
pub fn from_fractions(ring: &Ring, basis: Basis, fractions: &[u64]) -> Vec<u32> {
    let parameters = ring.parameters();
    let n = parameters.n();
    // With `r` the centred rest of `Q t` modulo 2^64, the nearest whole number is `(Q t - r) / 2^64`: `-r / 2^64` modulo each prime.
    let modulus = basis.iter().fold(1u64, |product, prime| product.wrapping_mul(parameters.primes[prime].into()));
    let mut limbs = vec![0; basis.len() * n];
    limbs.par_chunks_mut(n).zip(basis.iter().collect::<Vec<_>>()).for_each(|(limb, prime)| {
        let q = parameters.modulus(prime);
        let one = q.to_montgomery(1);
        vectors::widest(|| {
            for (word, &fraction) in limb.iter_mut().zip(fractions) {
                let rest = modulus.wrapping_mul(fraction);
                let unsigned = q.add(q.montgomery_mul((rest >> 32) as u32, one), q.to_plain(rest as u32));
                *word = q.sub(if (rest as i64) < 0 { one } else { 0 }, unsigned);
            }
        });
        ring.ntt(prime).forward(&mut limb[..fractions.len()]);
        super::encoder::repeat(limb, fractions.len());
    });
    limbs
}
