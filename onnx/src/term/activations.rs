//! Activations that are `x` times a gate. Whole, each is one polynomial; in parts it is deeper and its range is wider.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use cer_bundle::clear::{Op, Unary};

use super::arithmetic::pointwise;
use super::{Result, Step, Term, near, tabulate};

/// A smooth function of one number that the program defines, and has fitted as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Helper {
    Elu,
    GeluTanh,
    Mish,
    Softplus,
    Softsign,
}

impl Helper {
    /// Its name, and its value at `v` in a form that cannot overflow.
    pub fn definition(self) -> (&'static str, &'static str) {
        match self {
            Self::Elu => ("elu", "relu(v) + exp(minimum(v, 0)) - 1"),
            Self::GeluTanh => ("gelu_tanh", "0.5 * v * (1 + tanh(0.7978845608028654 * (v + 0.044715 * v ** 3)))"),
            Self::Mish => ("mish", "v * tanh(relu(v) + log(1 + exp(-abs(v))))"),
            Self::Softplus => ("softplus", "relu(v) + log(1 + exp(-abs(v)))"),
            Self::Softsign => ("softsign", "v / (1 + abs(v))"),
        }
    }

    fn at(self, v: f64) -> f64 {
        match self {
            Self::Elu => v.max(0.0) + libm::expm1(v.min(0.0)),
            Self::GeluTanh => 0.5 * v * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (v + 0.044715 * v * v * v))),
            Self::Mish => v * libm::tanh(Self::Softplus.at(v)),
            Self::Softplus => v.max(0.0) + libm::log1p(libm::exp(-v.abs())),
            Self::Softsign => v / (1.0 + v.abs()),
        }
    }
}

impl<'g> Term<'g> {
    pub fn helper(self, helper: Helper) -> Result<Self> {
        tabulate(&[self], &|v| helper.at(v[0]))?.map_or_else(|| pointwise(Step::Helper(helper), &[self]), Ok)
    }

    /// `self` where that is positive, and elsewhere `slope * below`. `below` is also `self` where that is positive.
    pub fn leaky(self, below: Self, slope: Self) -> Result<Self> {
        self.unary(Unary::Relu)?.times(slope.complement()?)?.plus(below.times(slope)?)
    }

    /// Only with an `alpha` of 1 has it no kink.
    pub fn elu(self, alpha: f64) -> Result<Self> {
        self.leaky(self.helper(Helper::Elu)?, self.graph.scalar(alpha))
    }

    /// Its coefficients, if this is a polynomial in `x` of at most the third degree, at most `depth` steps from it.
    fn cubic(self, x: Self, depth: usize) -> Option<[f64; 4]> {
        if self == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        let part = |at: usize| self.arguments[at].cubic(x, depth.checked_sub(1)?);
        let sum = |a: [f64; 4], b: [f64; 4], sign: f64| std::array::from_fn(|at| a[at] + sign * b[at]);
        let product = |a: [f64; 4], b: [f64; 4]| {
            let mut all = [0.0; 7];
            (0..16).for_each(|at| all[at / 4 + at % 4] += a[at / 4] * b[at % 4]);
            (all[4..] == [0.0; 3]).then_some([all[0], all[1], all[2], all[3]])
        };
        match self.step {
            Step::Constant => Some([self.number()?, 0.0, 0.0, 0.0]),
            Step::Op(Op::Add) => Some(sum(part(0)?, part(1)?, 1.0)),
            Step::Op(Op::Sub) => Some(sum(part(0)?, part(1)?, -1.0)),
            Step::Op(Op::Neg) => Some(sum([0.0; 4], part(0)?, -1.0)),
            Step::Op(Op::Mul) => product(part(0)?, part(1)?),
            Step::Op(Op::Pow) => match (part(0)?, self.arguments[1].number()?) {
                (base, 2.0) => product(base, base),
                (base, 3.0) => product(product(base, base)?, base),
                _ => None,
            },
            _ => None,
        }
    }
}

/// `a / (1 + exp(-x))` is `a * sigmoid(x)`.
pub(super) fn logistic<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let power = b.affine().last().filter(|&(_, scale, shift)| (scale, shift) == (1.0, 1.0));
    let exponent = power.and_then(|(power, ..)| power.of(Op::Unary(Unary::Exp)));
    exponent.map(|[exponent]| exponent.negated()?.unary(Unary::Sigmoid)?.times(a)).transpose()
}

/// GELU in either form, SiLU and Mish, however their constant factors are shared out.
pub(super) fn gated<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let whole = |x: Term<'g>, factor: f64, gate: Term<'g>| {
        let (function, scale, shift) = gate.affine().last()?;
        let (Step::Op(Op::Unary(f)), &[argument]) = function.parts() else { return None };
        if *f == Unary::Tanh && shift == 0.0 && argument.parts() == (&Step::Helper(Helper::Softplus), &[x][..]) {
            return Some((x.helper(Helper::Mish), factor * scale));
        }
        let [0.0, slope, 0.0, cube] = argument.cubic(x, 6)? else { return None };
        // `erf` and `tanh` are odd, so the sign may stand inside or outside.
        let is_step = near(scale * slope.signum(), shift);
        match f {
            Unary::Sigmoid if shift == 0.0 && cube == 0.0 && slope != 0.0 => {
                Some((x.times(slope).and_then(|x| x.unary(Unary::Silu)), factor * scale / slope))
            }
            Unary::Erf if is_step && cube == 0.0 && near(slope.abs(), FRAC_1_SQRT_2) => {
                Some((x.unary(Unary::Gelu), 2.0 * factor * shift))
            }
            Unary::Tanh if is_step && near(slope.abs(), FRAC_2_PI.sqrt()) && near(cube / slope, 0.044715) => {
                Some((x.helper(Helper::GeluTanh), 2.0 * factor * shift))
            }
            _ => None,
        }
    };
    let found = [(a, b), (b, a)].into_iter().find_map(|(line, gate)| {
        line.affine().filter(|&(.., shift)| shift == 0.0).find_map(|(x, factor, _)| whole(x, factor, gate))
    });
    found.map(|(activation, factor)| activation?.times(factor)).transpose()
}
