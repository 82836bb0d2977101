//! Functions of one or two numbers.

use std::f64::consts::FRAC_1_SQRT_2;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unary {
    Relu,
    Abs,
    Sigmoid,
    Tanh,
    Erf,
    Gelu,
    Silu,
    Exp,
    Log,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
}

impl Unary {
    pub const ALL: [Unary; 13] = {
        use Unary::*;
        [Relu, Abs, Sigmoid, Tanh, Erf, Gelu, Silu, Exp, Log, Sqrt, Rsqrt, Sin, Cos]
    };

    /// The function's name in a program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Abs => "abs",
            Self::Sigmoid => "sigmoid",
            Self::Tanh => "tanh",
            Self::Erf => "erf",
            Self::Gelu => "gelu",
            Self::Silu => "silu",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::Sqrt => "sqrt",
            Self::Rsqrt => "rsqrt",
            Self::Sin => "sin",
            Self::Cos => "cos",
        }
    }

    #[inline]
    pub fn eval(self, x: f64) -> f64 {
        match self {
            Self::Relu => Binary::Maximum.eval(x, 0.0),
            Self::Abs => x.abs(),
            Self::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
            Self::Tanh => libm::tanh(x),
            Self::Erf => libm::erf(x),
            // erfc(-t) is 1 + erf(t) without the cancellation in the left tail.
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::Silu => x * Self::Sigmoid.eval(x),
            Self::Exp => libm::exp(x),
            Self::Log => libm::log(x),
            Self::Sqrt => libm::sqrt(x),
            Self::Rsqrt => 1.0 / libm::sqrt(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Binary {
    Maximum,
    Minimum,
    /// `sign(x, gap)`. Inside the gap any value between the ends is right; this one is linear there.
    Sign,
    /// `step(x, gap)`, likewise.
    Step,
    /// `(x, gap)` gives 1 if `x` is positive, and else 0. The gap is a condition on `x`, and does not change the value.
    Greater,
    /// `(x, gap)` gives 1 if `x` is nearer to zero than the gap. It is for an `x` that is zero, or twice as far.
    Equal,
    /// `(x, gap)`, where the gap lies round each whole number, and does not change the value.
    Floor,
}

impl Binary {
    /// The function's name in a program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
            Self::Sign => "sign",
            Self::Step => "step",
            Self::Greater => "greater",
            Self::Equal => "equal",
            Self::Floor => "floor",
        }
    }

    /// Whether it jumps, and its second argument is a gap.
    pub fn is_comparison(self) -> bool {
        !matches!(self, Self::Maximum | Self::Minimum)
    }

    // `f64::max` may return either zero, so it would not give the same bits on every host.
    #[inline]
    pub fn eval(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Maximum if a < b || b.is_nan() => b,
            Self::Minimum if a > b || b.is_nan() => b,
            Self::Maximum | Self::Minimum => a,
            Self::Sign => (a / b).clamp(-1.0, 1.0),
            Self::Step => 0.5 + 0.5 * Self::Sign.eval(a, b),
            Self::Greater => f64::from(a > 0.0),
            Self::Equal => f64::from(a.abs() < b),
            // A whole quotient may fall just short, if it was made as a product with a reciprocal.
            Self::Floor => libm::floor(a + (f64::EPSILON * a.abs()).min(0.25)),
        }
    }
}

/// Horner's rule, constant term first.
pub(super) fn poly(x: f64, coeffs: &[f64]) -> f64 {
    coeffs.iter().rev().fold(0.0, |sum, coeff| sum * x + coeff)
}
