//! Interval arithmetic on single numbers. Ends are rounded to nearest, which the inputs' slack more than covers.

use std::f64::consts::{FRAC_PI_2, PI, TAU};
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};

use cer_bundle::clear::Unary;
use serde::{Deserialize, Serialize};

use super::RANGE_SLACK;

/// A cautious limit: beyond this angle rounding could misplace a crest, so `sin` and `cos` get all of -1 .. 1.
const LARGEST_ANGLE: f64 = 1e6;
/// The argument at which `gelu` is least.
const GELU_TROUGH: f64 = -0.751_791_524_693_564;
/// The argument at which `silu` is least.
const SILU_TROUGH: f64 = -1.278_464_542_761_074;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub lo: f64,
    pub hi: f64,
}

impl Interval {
    pub fn point(x: f64) -> Self {
        Self { lo: x, hi: x }
    }

    /// From the smaller of the two to the larger.
    pub fn between(a: f64, b: f64) -> Self {
        if a <= b { Self { lo: a, hi: b } } else { Self { lo: b, hi: a } }
    }

    /// From `-radius` to `radius`.
    pub fn around(radius: f64) -> Self {
        Self { lo: -radius, hi: radius }
    }

    pub fn middle(self) -> f64 {
        self.lo / 2.0 + self.hi / 2.0
    }

    pub fn radius(self) -> f64 {
        self.hi / 2.0 - self.lo / 2.0
    }

    pub fn widened(self, by: f64) -> Self {
        Self { lo: self.lo - by, hi: self.hi + by }
    }

    /// The point that `t` stands for when -1 .. 1 is mapped to this interval. The ends are exact.
    pub fn at(self, t: f64) -> f64 {
        self.lo * ((1.0 - t) / 2.0) + self.hi * ((1.0 + t) / 2.0)
    }

    /// The inverse of [`Interval::at`].
    pub fn locate(self, x: f64) -> f64 {
        (x - self.middle()) / self.radius()
    }

    pub fn with_slack(self) -> Self {
        Self { lo: self.lo - RANGE_SLACK * self.lo.abs(), hi: self.hi + RANGE_SLACK * self.hi.abs() }
    }

    pub fn contains(self, x: f64) -> bool {
        self.lo <= x && x <= self.hi
    }

    pub fn magnitude(self) -> f64 {
        self.lo.abs().max(self.hi.abs())
    }

    /// Each end moved into `bounds`.
    pub fn clamp(self, bounds: Self) -> Self {
        Self { lo: self.lo.max(bounds.lo).min(bounds.hi), hi: self.hi.max(bounds.lo).min(bounds.hi) }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { lo: self.lo.min(other.lo), hi: self.hi.max(other.hi) }
    }

    /// The image under a function that turns only at `turns`.
    pub fn image(self, f: impl Fn(f64) -> f64, turns: &[f64]) -> Self {
        let inside = turns.iter().filter(|&&turn| self.contains(turn));
        inside.fold(Self::between(f(self.lo), f(self.hi)), |image, &turn| image.hull(Self::point(f(turn))))
    }

    pub fn square(self) -> Self {
        self.image(|x| x * x, &[0.0])
    }

    /// The range of `1 / x`. The interval must not hold zero.
    pub fn reciprocal(self) -> Self {
        self.image(f64::recip, &[])
    }

    /// The range of `x^exponent`. The interval must lie in the power's domain.
    pub fn pow(self, exponent: f64) -> Self {
        self.image(|x| libm::pow(x, exponent), &[0.0])
    }

    /// The range of `f(x)`. The interval must lie in the function's domain.
    pub fn apply(self, f: Unary) -> Self {
        // The first crest and the first trough from `lo` on.
        let wave = |crest: f64| [crest, crest + PI].map(|phase| phase + TAU * ((self.lo - phase) / TAU).ceil());
        let turns: &[f64] = match f {
            Unary::Sin | Unary::Cos if self.magnitude() > LARGEST_ANGLE => return Self { lo: -1.0, hi: 1.0 },
            Unary::Sin => &wave(FRAC_PI_2),
            Unary::Cos => &wave(0.0),
            Unary::Abs => &[0.0],
            Unary::Gelu => &[GELU_TROUGH],
            Unary::Silu => &[SILU_TROUGH],
            Unary::Relu | Unary::Sigmoid | Unary::Tanh | Unary::Erf => &[],
            Unary::Exp | Unary::Log | Unary::Sqrt | Unary::Rsqrt => &[],
        };
        self.image(|x| f.eval(x), turns)
    }
}

impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { lo: self.lo + other.lo, hi: self.hi + other.hi }
    }
}

impl Sub for Interval {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { lo: self.lo - other.hi, hi: self.hi - other.lo }
    }
}

impl Neg for Interval {
    type Output = Self;

    fn neg(self) -> Self {
        Self { lo: -self.hi, hi: -self.lo }
    }
}

impl Mul for Interval {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::between(self.lo * other.lo, self.lo * other.hi)
            .hull(Self::between(self.hi * other.lo, self.hi * other.hi))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} .. {}", Number(self.lo), Number(self.hi))
    }
}

/// Displays four significant digits, which hides the slack.
pub struct Number(pub f64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = format!("{:.3e}", self.0).parse().unwrap_or(self.0) + 0.0;
        if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) {
            write!(f, "{rounded}")
        } else {
            write!(f, "{rounded:e}")
        }
    }
}
