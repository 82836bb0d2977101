//! The arithmetic of a compute unit: Montgomery products modulo a narrow prime, or a 62-bit Solinas one.

use cer_hardware::isa::{NARROW_ZEROS, WIDE_ZEROS};
use cer_kernels::{MAX_LOG_N, MIN_LOG_N, Modulus};

const WIDE_BITS: u32 = 62;
const _: () = assert!(NARROW_ZEROS <= MIN_LOG_N + 1 && WIDE_ZEROS <= MAX_LOG_N + 1);

/// Its radix `R` is `2^32`, or `2^64` if it is wide. Words that are no residues give nonsense, but no panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Core {
    q: u64,
    /// `q^-1 mod 2^64`.
    inverse: u64,
    r_squared: u64,
    is_wide: bool,
    /// As [`cer_hardware::isa::Instruction::reducers`] has it, unless the core was made by [`Core::new`].
    pub reducer: u32,
}

impl Core {
    pub fn new(q: u64, is_wide: bool) -> Self {
        // An odd q is its own inverse to 3 bits, and each Newton step doubles the bits.
        let inverse = (0..5).fold(q, |x, _| x.wrapping_mul(2u64.wrapping_sub(q.wrapping_mul(x))));
        let modulus = u128::from(q.max(1));
        let radix = (1 << if is_wide { 64 } else { 32 }) % modulus;
        Self { q, inverse, r_squared: (radix * radix % modulus) as u64, is_wide, reducer: 0 }
    }

    pub fn narrow(q: Modulus) -> Self {
        Self { reducer: q.word_inverse() >> NARROW_ZEROS, ..Self::new(q.value().into(), false) }
    }

    /// The primes `2^62 - 2^high +- 2^low + 1` that suit every ring, the largest first. Each exceeds any product of two
    /// narrow primes.
    pub fn wide() -> impl Iterator<Item = Self> {
        let shapes =
            (MAX_LOG_N + 1..WIDE_BITS - 1).flat_map(|high| (MAX_LOG_N + 1..high - 1).map(move |low| (high, low)));
        let signed = shapes.flat_map(|(high, low)| [(high, low, false), (high, low, true)]);
        signed.filter_map(|(high, low, minus)| {
            let top = (1u64 << WIDE_BITS) - (1 << high) + 1;
            let q = if minus { top - (1 << low) } else { top + (1 << low) };
            let reducer = (high - WIDE_ZEROS) | (low - WIDE_ZEROS) << 6 | u32::from(minus) << 12;
            primal_check::miller_rabin(q).then(|| Self { reducer, ..Self::new(q, true) })
        })
    }

    pub fn prime(self) -> u64 {
        self.q
    }

    pub fn is_wide(self) -> bool {
        self.is_wide
    }

    /// `a * b / R`, for any word `a` and a residue `b`.
    #[inline]
    pub fn montgomery_mul(self, a: u64, b: u64) -> u64 {
        if self.is_wide {
            let product = u128::from(a) * u128::from(b);
            let multiple = u128::from((product as u64).wrapping_mul(self.inverse)) * u128::from(self.q);
            return self.sub((product >> 64) as u64, (multiple >> 64) as u64);
        }
        let product = a.wrapping_mul(b);
        let multiple = u64::from(product.wrapping_mul(self.inverse) as u32).wrapping_mul(self.q);
        self.sub(product >> 32, multiple >> 32)
    }

    /// `a * R`, for any word.
    pub fn to_montgomery(self, a: u64) -> u64 {
        self.montgomery_mul(a, self.r_squared)
    }

    /// What a signed number is multiplied by, to give its product with `a` in Montgomery form.
    pub fn weight(self, a: u64) -> u64 {
        self.to_montgomery(self.to_montgomery(a))
    }

    /// `a * b`, for any words.
    pub fn mul(self, a: u64, b: u64) -> u64 {
        self.montgomery_mul(a, self.to_montgomery(b))
    }

    /// From below `2q`.
    #[inline]
    fn lower(self, x: u64) -> u64 {
        x.min(x.wrapping_sub(self.prime()))
    }

    #[inline]
    pub fn add(self, a: u64, b: u64) -> u64 {
        self.lower(a.wrapping_add(b))
    }

    #[inline]
    pub fn sub(self, a: u64, b: u64) -> u64 {
        self.lower(a.wrapping_add(self.q).wrapping_sub(b))
    }

    /// `sum + a * b / R`, where `a` is a signed half of a word.
    #[inline]
    pub fn add_signed(self, sum: u64, a: i32, b: u64) -> u64 {
        let product = self.montgomery_mul(a.unsigned_abs().into(), b);
        if a < 0 { self.sub(sum, product) } else { self.add(sum, product) }
    }

    pub fn centre(self, a: u64) -> i64 {
        a.wrapping_sub(if a > self.q / 2 { self.q } else { 0 }) as i64
    }

    pub fn pow(self, base: u64, exponent: u64) -> u64 {
        (0..u64::BITS - exponent.leading_zeros()).rev().fold(1, |power, bit| {
            let square = self.mul(power, power);
            if exponent >> bit & 1 == 1 { self.mul(square, base) } else { square }
        })
    }

    pub fn invert(self, a: u64) -> u64 {
        self.pow(a, self.prime() - 2)
    }

    /// Of the primes of some cores, but for the one at `skipped`.
    pub fn product(self, of: &[Core], skipped: Option<usize>) -> u64 {
        let factors = of.iter().enumerate().filter(|&(at, _)| Some(at) != skipped);
        factors.fold(1, |product, (_, factor)| self.mul(product, factor.prime() % self.prime()))
    }

    /// As [`cer_kernels::reference::twiddles`], for the root that [`Modulus::root`] would find or its inverse, but in
    /// Montgomery form.
    pub fn twiddles(self, log_n: u32, inverse: bool) -> Vec<u64> {
        let mut roots = (2..).map(|base| self.pow(base, (self.prime() - 1) >> (log_n + 1)));
        let root =
            roots.find(|&root| self.pow(root, 1 << log_n) == self.prime() - 1).expect("the prime suits the ring");
        let root = if inverse { self.invert(root) } else { root };
        let mut table = vec![self.to_montgomery(1)];
        for bit in (0..log_n).rev() {
            let factor = self.to_montgomery(self.pow(root, 1 << bit));
            table.extend(table.iter().map(|&power| self.montgomery_mul(power, factor)).collect::<Vec<_>>());
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_core_multiplies_exactly() {
        let wide: Vec<_> = Core::wide().collect();
        assert!(2 * wide.len() >= cer_kernels::MAX_SOURCES && wide.iter().all(|core| core.prime() > 1 << 60));
        for core in wide.into_iter().chain([0x3ffc_0001, 0x0200_a001].map(|q| Core::narrow(Modulus::new(q)))) {
            let q = core.prime();
            let words = [0, 1, 2, q / 3, q / 2, q / 2 + 1, q - 2, q - 1];
            for (a, b) in words.into_iter().flat_map(|a| words.map(|b| (a, b))) {
                assert_eq!(u128::from(core.mul(a, b)), u128::from(a) * u128::from(b) % u128::from(q), "{a} {b} {q}");
            }
        }
    }
}
