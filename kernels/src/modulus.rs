//! Arithmetic on single words modulo one prime.

/// Primes lie above this, so that base conversion's reciprocals fit 31 bits.
pub const MIN_PRIME: u32 = 1 << 23;
/// Primes lie below this, so that lazy butterflies can hold `[0, 4q)` in a word.
pub const MAX_PRIME: u32 = 1 << 30;

/// An odd modulus between [`MIN_PRIME`] and [`MAX_PRIME`]. The Montgomery form of `x` is `x * 2^32 mod q`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Modulus {
    q: u32,
    inverse: u32,
    r_squared: u32,
}

impl Modulus {
    /// # Panics
    /// If `q` is even or out of range. Loaders ask [`Modulus::supports`] first.
    pub fn new(q: u32) -> Self {
        assert!(q % 2 == 1 && MIN_PRIME < q && q < MAX_PRIME, "{q} is not a usable modulus");
        // q is its own inverse to 3 bits, and each Newton step doubles the bits.
        let inverse = (0..4).fold(q, |x, _| x.wrapping_mul(2u32.wrapping_sub(q.wrapping_mul(x))));
        Self { q, inverse, r_squared: ((1u128 << 64) % u128::from(q)) as u32 }
    }

    /// Whether `q` is a prime in range with a negacyclic NTT of size `2^log_n`.
    pub fn supports(q: u32, log_n: u32) -> bool {
        if q <= MIN_PRIME || q >= MAX_PRIME || log_n > 29 || q % (2 << log_n) != 1 {
            return false;
        }
        let modulus = Self::new(q);
        let twos = (q - 1).trailing_zeros();
        // Miller-Rabin with these three bases is exact below 2^32.
        [2, 7, 61].into_iter().all(|base| {
            let first = modulus.pow(base, u64::from((q - 1) >> twos));
            let mut squares = std::iter::successors(Some(first), |&x| Some(modulus.mul(x, x))).take(twos as usize);
            first == 1 || squares.any(|x| x == q - 1)
        })
    }

    pub fn value(self) -> u32 {
        self.q
    }

    /// `q^-1 mod 2^32`.
    pub fn word_inverse(self) -> u32 {
        self.inverse
    }

    /// Brings `(-q, q)`, held in two's complement, to `[0, q)` without a branch.
    #[inline]
    fn lift(self, x: u32) -> u32 {
        x.wrapping_add(self.q & ((x as i32) >> 31) as u32)
    }

    #[inline]
    pub fn add(self, a: u32, b: u32) -> u32 {
        self.lift((a + b).wrapping_sub(self.q))
    }

    #[inline]
    pub fn sub(self, a: u32, b: u32) -> u32 {
        self.lift(a.wrapping_sub(b))
    }

    #[inline]
    pub fn neg(self, a: u32) -> u32 {
        self.sub(0, a)
    }

    /// `a * b * 2^-32 mod q`, for any word `a` and `b < q`.
    #[inline]
    pub fn montgomery_mul(self, a: u32, b: u32) -> u32 {
        let product = u64::from(a) * u64::from(b);
        let multiple = u64::from((product as u32).wrapping_mul(self.inverse)) * u64::from(self.q);
        self.sub((product >> 32) as u32, (multiple >> 32) as u32)
    }

    /// The Montgomery form of any word.
    #[inline]
    pub fn to_montgomery(self, a: u32) -> u32 {
        self.montgomery_mul(a, self.r_squared)
    }

    /// The residue that the Montgomery form `a` stands for.
    #[inline]
    pub fn to_plain(self, a: u32) -> u32 {
        self.montgomery_mul(a, 1)
    }

    /// `a * b mod q`, for any words.
    #[inline]
    pub fn mul(self, a: u32, b: u32) -> u32 {
        self.montgomery_mul(a, self.to_montgomery(b))
    }

    pub fn pow(self, base: u32, exponent: u64) -> u32 {
        (0..u64::BITS - exponent.leading_zeros()).rev().fold(1, |power, bit| {
            let square = self.mul(power, power);
            if exponent >> bit & 1 == 1 { self.mul(square, base) } else { square }
        })
    }

    /// `a^-1 mod q`, for prime `q`.
    pub fn invert(self, a: u32) -> u32 {
        self.pow(a, u64::from(self.q - 2))
    }

    /// The product of `factors`, modulo `q`.
    pub fn product(self, factors: impl IntoIterator<Item = u32>) -> u32 {
        factors.into_iter().fold(1, |product, factor| self.mul(product, factor))
    }

    /// The representative of `a < q` in `[-(q - 1) / 2, (q - 1) / 2]`.
    #[inline]
    pub fn centre(self, a: u32) -> i32 {
        a as i32 - (self.q as i32 & ((self.q / 2) as i32 - a as i32) >> 31)
    }

    /// The residue of `a`, for `|a| < q`.
    #[inline]
    pub fn residue(self, a: i32) -> u32 {
        self.lift(a as u32)
    }

    /// The primitive `2N`-th root of unity that defines the NTT: the first that the powers of 2, 3, 4, ... give.
    ///
    /// # Panics
    /// Unless [`Modulus::supports`] holds.
    pub fn root(self, log_n: u32) -> u32 {
        (2..self.q)
            .map(|base| self.pow(base, u64::from((self.q - 1) >> (log_n + 1))))
            .find(|&root| self.pow(root, 1 << log_n) == self.q - 1)
            .expect("an NTT prime has a primitive root")
    }
}
