//! Gaussian noise that hides a result's own error, which would betray the key.

use std::f64::consts::{LN_2, PI};

use crate::Generator;

/// So many bits of statistical security for so many values together.
#[derive(Clone, Copy)]
pub struct Flood {
    bits: u32,
    values: usize,
}

impl Flood {
    /// Beyond it, the sampler's own distance from a Gaussian would count.
    pub const MOST_BITS: u32 = 64;
    /// No flooded value is further from the exact one than so many deviations: the noise ends at 9.42, the value's own
    /// error is below 0.29, and the rounding below 0.04.
    pub const REACH: f64 = 10.0;

    pub fn new(bits: u32, values: usize) -> Option<Self> {
        (bits <= Self::MOST_BITS).then_some(Self { bits, values: values.max(1) })
    }

    /// For a value whose error is at most `within`. That error shifts the noise by a divergence (Kullback and Leibler's)
    /// of at most `within^2 / (2 deviation^2)`, so all the values together give `2^-bits / 24`.
    pub fn deviation(self, within: f64) -> f64 {
        (12.0 * self.values as f64 * f64::from(self.bits).exp2()).sqrt() * within
    }

    /// Each sum is rounded to about a sixteenth of the deviation, since a float's last bits would show what was added to.
    pub fn add(self, values: &mut [f64], within: f64, generator: &mut Generator) {
        const ROUNDER: f64 = (3u64 << 51) as f64;
        let deviation = self.deviation(within);
        let step = (deviation.log2().floor() - 4.0).exp2();
        for value in values {
            let noisy = *value + deviation * normal(generator.bits(), generator.bits());
            *value = (noisy / step + ROUNDER - ROUNDER) * step;
        }
    }
}

/// Box and Muller's transform of two uniform words. A library's logarithm and sine would branch on them.
pub(crate) fn normal(radius: u64, angle: u64) -> f64 {
    let fraction = |bits: u64| ((bits >> 1) as i64 as f64 + 0.5) / (1u64 << 63) as f64;
    (2.0 * logarithm(fraction(radius)).abs()).sqrt() * sine(PI * (fraction(angle) - 0.5))
}

/// Of a positive normal number, by the series of `atanh` at no more than a third.
fn logarithm(x: f64) -> f64 {
    let exponent = (x.to_bits() >> 52) as i32 - 1023;
    let mantissa = f64::from_bits(x.to_bits() & ((1 << 52) - 1) | 1f64.to_bits());
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..18).rev().fold(0.0, |sum, k| sum * z * z + 1.0 / f64::from(2 * k + 1));
    f64::from(exponent) * LN_2 + 2.0 * z * series
}

/// For `|x| <= pi / 2`.
fn sine(x: f64) -> f64 {
    x * (1..12).rev().fold(1.0, |sum, k| 1.0 - sum * x * x / f64::from(2 * k * (2 * k + 1)))
}
