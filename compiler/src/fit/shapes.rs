//! What fitting must know of each function of one value. The matches are exhaustive, so a new function is not missed.

use cer_bundle::clear::Unary;

use crate::tensor::interval::Interval;

/// The largest slope of `gelu`, 1.129 at `sqrt(2)`, rounded up.
pub const GELU_SLOPE: f64 = 1.13;
/// The largest slope of `silu`, 1.0998 near 2.4, rounded up.
const SILU_SLOPE: f64 = 1.1;

/// How a function behaves far from zero.
#[derive(Clone, Copy)]
pub enum Tails {
    /// It rises from one constant to another, and is odd about its value at zero.
    Flat,
    /// It is `x` times this gate, whose tails are flat.
    Gated(fn(f64) -> f64),
    /// Nothing is assumed, so one series must cover the whole range.
    Other,
}

impl Tails {
    pub fn of(f: Unary) -> Self {
        use Unary::*;
        match f {
            Sigmoid | Tanh | Erf => Tails::Flat,
            Gelu => Tails::Gated(|x| 0.5 + 0.5 * libm::erf(x * std::f64::consts::FRAC_1_SQRT_2)),
            Silu => Tails::Gated(|x| Sigmoid.eval(x)),
            Sin | Cos | Relu | Abs | Exp | Log | Sqrt | Rsqrt => Tails::Other,
        }
    }

    pub fn are_straight(self) -> bool {
        !matches!(self, Tails::Other)
    }
}

/// The largest slope of a smooth `f` on `range`.
pub fn steepest(f: Unary, range: Interval) -> f64 {
    use Unary::*;
    let nearest = 0f64.clamp(range.lo, range.hi);
    match f {
        Sigmoid => f.eval(nearest) * f.eval(-nearest),
        Tanh => 1.0 / libm::pow(libm::cosh(nearest), 2.0),
        Erf => std::f64::consts::FRAC_2_SQRT_PI * libm::exp(-nearest * nearest),
        Gelu => GELU_SLOPE,
        Silu => SILU_SLOPE,
        Sin | Cos => 1.0,
        Relu | Abs | Exp | Log | Sqrt | Rsqrt => unreachable!("it has a circuit of its own"),
    }
}
