//! Division, powers and the norms.

use cer_bundle::clear::{Op, Tensor};

use super::elementwise::{Accuracy, Applied};
use super::emit::Emitter;
use super::power::Law;
use super::{Argument, Demand, LOOSEST_RELATIVE, Lowered, RELATIVE_SAFETY, SLOPE_SAFETY};
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;
use crate::tensor::{Kind, Range};

/// Each distinct exponent that is not a whole number needs a circuit of its own.
const MOST_EXPONENTS: usize = 256;
/// Within a margin of `|x| / 4p`, the slope of `x^p` grows by less than `exp(1/4)`, which this rounds up.
const POWER_GROWTH: f64 = 1.3;

/// A quotient that is known to be so many times smaller than its intervals say takes a reciprocal of relative accuracy.
const WORTH_RELATIVE: f64 = 4.0;

/// The least of each set of elements that broadcasting makes from one element of `shape`.
pub fn least_into(values: &Tensor, from: &[usize], shape: &[usize]) -> Tensor {
    let mut least = vec![f64::INFINITY; shape.iter().product()];
    for (at, value) in cer_bundle::clear::shape::broadcast_indices(shape, from).zip(values.stretched(from)) {
        least[at] = least[at].min(value);
    }
    Tensor::new(shape.to_vec(), least)
}

pub fn product(a: &Tensor, b: &Tensor) -> Tensor {
    a.zip(b, |a, b| a * b)
}

impl Emitter<'_> {
    pub fn divide(&mut self, [a, b]: [Argument; 2], result: &Range, tolerance: &Tensor) -> Option<Lowered> {
        let dividend = Demand::slope(b.range.measure(|b| SLOPE_SAFETY * b.reciprocal().magnitude()));
        let by_intervals = product(&a.range.magnitudes(), &dividend.slope).max() / SLOPE_SAFETY;
        if self.builder.kind(b.value) == Kind::Secret && WORTH_RELATIVE * result.magnitude() < by_intervals {
            let size = a.range.magnitude();
            let share = (tolerance.min() / (RELATIVE_SAFETY * result.magnitude())).min(LOOSEST_RELATIVE);
            let accuracy = Accuracy::Relative { share, reach: result.magnitude() / size };
            let (inverse, demand) = self.law(Law::Power(-1.0), b, &Tensor::scalar(1.0), accuracy)?;
            // The reciprocal's error is declared for a dividend that can be this large, whatever the slots show.
            let total = self.doubt(a.value, Interval::around(size), 0.0);
            let divisor = Demand { slope: demand.slope.map(|slope| slope * size), ..demand };
            return Some(Lowered { value: self.mul(&total, &inverse), demands: vec![dividend, divisor] });
        }
        let sizes = a.range.magnitudes();
        let one = Operand::scalar(1.0);
        let allowed = least_into(&tolerance.zip(&sizes, |t, size| t / size), tolerance.shape(), b.range.lo.shape());
        let (inverse, demand) = match self.builder.kind(b.value) {
            Kind::Secret => self.law(Law::Power(-1.0), b, &Tensor::scalar(1.0), Accuracy::Absolute(&allowed))?,
            _ => (self.op(Op::Div, &[&one, b.value]), Demand::slope(Tensor::scalar(0.0))),
        };
        let divisor = Demand { slope: product(&demand.slope, &sizes), ..demand };
        Some(Lowered { value: self.mul(a.value, &inverse), demands: vec![dividend, divisor] })
    }

    /// `x` has the shape of the result.
    pub fn power(&mut self, x: Argument, exponents: &Tensor, tolerance: &Tensor) -> Applied {
        let is_whole = |p: f64| p >= 0.0 && p.fract() == 0.0;
        let mut distinct: Vec<_> = exponents.data().iter().copied().filter(|&p| !is_whole(p)).collect();
        distinct.sort_by(f64::total_cmp);
        distinct.dedup();
        if distinct.len() > MOST_EXPONENTS {
            return None;
        }
        let whole = exponents.map(|p| if is_whole(p) { p } else { 0.0 });
        let powers = self.op(Op::Pow, &[x.value, &Operand::plain(&whole)]);
        let mut sum = self.mul(&powers, &Operand::plain(&exponents.map(|p| f64::from(is_whole(p)))));
        let mut demand = whole_power(x.range, &whole);
        for p in distinct {
            let active = exponents.map(|exponent| f64::from(exponent == p));
            let (term, asked) = self.law(Law::Power(p), x, &active, Accuracy::Absolute(tolerance))?;
            sum = self.add(&sum, &term);
            demand.slope = demand.slope.zip(&asked.slope, f64::max);
            demand.margin = demand.margin.zip(&asked.margin, f64::min);
        }
        Some((sum, demand))
    }

    /// `x / sqrt(v)`, which lies in `result`.
    pub fn normalize(&mut self, [x, v]: [Argument; 2], result: &Range, tolerance: &Tensor) -> Option<Lowered> {
        let sizes = x.range.magnitudes();
        let results = result.magnitudes();
        let share = tolerance.zip(&results, |t, size| t / (RELATIVE_SAFETY * size)).min().min(LOOSEST_RELATIVE);
        let reach = results.zip(&sizes, |result, size| if size == 0.0 { 0.0 } else { result / size }).max();
        let (root, demand) =
            self.law(Law::Power(-0.5), v, &Tensor::scalar(1.0), Accuracy::Relative { share, reach })?;
        let scaled = Demand::slope(v.range.measure(|v| RELATIVE_SAFETY / libm::sqrt(v.lo)));
        let under_root = Demand { slope: product(&demand.slope, &sizes), ..demand };
        Some(Lowered { value: self.mul(x.value, &root), demands: vec![scaled, under_root] })
    }
}

/// What `x ** exponents` asks of `x`, for whole exponents.
pub fn whole_power(x: &Range, exponents: &Tensor) -> Demand {
    let sizes = x.magnitudes();
    let margin = sizes.zip(exponents, |size, p| if p > 1.0 && size > 0.0 { size / (4.0 * p) } else { f64::INFINITY });
    let slope =
        sizes.zip(exponents, |size, p| if p == 0.0 { 0.0 } else { POWER_GROWTH * p * libm::pow(size, p - 1.0) });
    Demand { slope, margin }
}
