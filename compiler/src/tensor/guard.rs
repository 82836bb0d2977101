//! What the tensor IR knows of guards. [`crate::guard`] decides where they go.
//!
//! A guard maps the range that it watches to -1 .. 1, and takes the Chebyshev polynomial `T_d` of that, by squarings.
//! `T_d` stays within 1 inside, and is `cosh(d a)` at `cosh(a)`. So, scaled, it is next to nothing for every value that
//! is in range, and at least 1 a little way outside.

use std::f64::consts::LN_2;

use cer_bundle::Premise;

use super::Origin;

/// A value in range gives a guard of at most `2^-QUIET_BITS`, which the guard's last rounding drowns.
const QUIET_BITS: f64 = 24.0;
/// The share of the distance to a sure alarm that the watched value's own error may take.
const ERROR_SHARE: f64 = 1.0 / 8.0;

/// All the values that one ciphertext watches.
#[derive(Clone, Debug)]
pub struct Guard {
    pub premise: Premise,
    /// `file:line:column`, with the file's bare name, since the client reads it.
    pub places: Vec<String>,
    /// Indices into [`super::Program::outputs`].
    pub outputs: Vec<usize>,
    /// The comparisons, inverses or softmaxes that it watches. Each gets its hint when it is fitted, once its tolerance is known.
    pub fitted: Vec<Origin>,
    /// [`cer_bundle::Guard::is_local`].
    pub is_local: bool,
}

/// The squarings of a guard. Each one more lets it tell a breach at a quarter of the distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sharpness(pub u8);

impl Sharpness {
    /// For a public value. The server tests it in the clear, so the guard's argument is already 0 or at least 1.
    pub const EXACT: Self = Self(0);
    /// The bluntest guard, which a value of about 4.4 times the allowed size surely raises.
    pub const BLUNT: Self = Self(3);
    /// The sharpest guard: float64 cannot place the ends of a sharper one.
    pub const SHARPEST: Self = Self(22);

    /// The `a` for which `cosh(d a)` is 2 to the [`QUIET_BITS`].
    fn angle(self) -> f64 {
        libm::ldexp((QUIET_BITS + 1.0) * LN_2, -i32::from(self.0))
    }

    /// The size at which the guard's argument surely raises it.
    pub fn alarm(self) -> f64 {
        libm::cosh(self.angle())
    }

    /// The error that a watched value may carry, over the radius of its range.
    pub fn margin(self) -> f64 {
        if self == Self::EXACT { 0.0 } else { ERROR_SHARE * (self.alarm() - 1.0).min(1.0) }
    }

    /// Where the guard is not raised, the true value lies within this many radii of the middle of its range.
    pub fn reach(self) -> f64 {
        if self == Self::EXACT { 1.0 } else { (1.0 + self.margin()) * self.alarm() + self.margin() }
    }

    /// The factor of `T_(2^squarings)` in the guard. With it, an argument of [`Sharpness::alarm`] stays near 1 in every
    /// step, and each step is a square less half the square of the factor before.
    pub fn factor(self, squarings: u8) -> f64 {
        2.0 * libm::exp(-libm::ldexp(self.angle(), squarings.into()))
    }
}
