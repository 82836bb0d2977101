//! The constants of one base conversion.

use crate::Modulus;

/// The binary point of the sum that finds an exact conversion's correction.
pub const FRACTION_BITS: u32 = 54;
/// The most source primes in one conversion.
pub const MAX_SOURCES: usize = 64;

/// A change of basis from the primes `q_i`, whose product is `M`, to the primes `p_j`.
///
/// The input words are `x_i * (M / q_i)^-1 mod q_i`, not in Montgomery form. With `y_i` their centred values, output `j`
/// is `(sum y_i * weights[j][i] + u * corrections[j]) * 2^-32 mod p_j`: the Montgomery form of `sum y_i * M / q_i - u * M`.
/// A fast conversion has `u = 0`. An exact one has `u = (sum y_i * reciprocals[i] + 2^53) >> 54`, a signed shift.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub from: Vec<Modulus>,
    pub to: Vec<Modulus>,
    pub exact: bool,
    /// `M / q_i * 2^64 mod p_j`, at `[j][i]`.
    pub weights: Vec<Vec<u32>>,
    /// `-M * 2^64 mod p_j`.
    pub corrections: Vec<u32>,
    /// `floor(2^54 / q_i)`, below `2^31`.
    pub reciprocals: Vec<u32>,
}

impl Conversion {
    /// # Panics
    /// If there is no source prime, or more than [`MAX_SOURCES`].
    pub fn new(from: Vec<Modulus>, to: Vec<Modulus>, exact: bool) -> Self {
        assert!((1..=MAX_SOURCES).contains(&from.len()));
        let without = |p: Modulus, skip: Option<usize>| {
            let others = from.iter().enumerate().filter(|&(i, _)| Some(i) != skip);
            p.to_montgomery(p.to_montgomery(p.product(others.map(|(_, q)| q.value()))))
        };
        let weights = to.iter().map(|&p| (0..from.len()).map(|i| without(p, Some(i))).collect()).collect();
        let corrections = to.iter().map(|&p| p.neg(without(p, None))).collect();
        let reciprocals = from.iter().map(|q| ((1u64 << FRACTION_BITS) / u64::from(q.value())) as u32).collect();
        Self { from, to, exact, weights, corrections, reciprocals }
    }
}
