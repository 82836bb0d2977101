//! Division, powers, `softmax` and the norms.

use cer_bundle::clear::{Op, Tensor};

use super::elementwise::{Accuracy, Applied};
use super::emit::{Emitter, constant};
use super::power::Law;
use super::{Argument, Demand, Lowered};
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;
use crate::tensor::{Kind, Range};

/// Each distinct exponent that is not a whole number needs a circuit of its own.
const MOST_EXPONENTS: usize = 256;
/// `softmax` subtracts the largest element first when it would otherwise need more than this many bits.
const DIRECT_SOFTMAX_BITS: f64 = 26.0;
/// How far that largest element may be off. Any shift gives the same result.
const ROUGH: f64 = 0.5;

/// The least of each set of elements that broadcasting makes from one element of `shape`.
pub fn least_into(values: &Tensor, from: &[usize], shape: &[usize]) -> Tensor {
    let mut least = vec![f64::INFINITY; shape.iter().product()];
    for (at, value) in cer_bundle::clear::shape::broadcast_indices(shape, from).zip(values.stretched(from)) {
        least[at] = least[at].min(value);
    }
    Tensor::new(shape.to_vec(), least)
}

fn product(a: &Tensor, b: &Tensor) -> Tensor {
    a.zip(b, |a, b| a * b)
}

impl Emitter<'_> {
    pub fn divide(&mut self, [a, b]: [Argument; 2], tolerance: &Tensor) -> Option<Lowered> {
        let (sizes, one) = (a.range.magnitudes(), Operand::scalar(1.0));
        let allowed = least_into(&tolerance.zip(&sizes, |t, size| t / size), tolerance.shape(), b.range.lo.shape());
        let (inverse, demand) = match self.builder.kind(b.value) {
            Kind::Secret => self.law(Law::Power(-1.0), b, &Tensor::scalar(1.0), Accuracy::Absolute(&allowed))?,
            _ => (self.op(Op::Div, &[&one, b.value]), Demand::slope(Tensor::scalar(0.0))),
        };
        let dividend = Demand::slope(b.range.measure(|b| 1.25 * b.reciprocal().magnitude()));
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
        let powers = self.op(Op::Pow, &[x.value, &constant(&whole)]);
        let mut sum = self.mul(&powers, &constant(&exponents.map(|p| f64::from(is_whole(p)))));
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
        let (sizes, results) = (x.range.magnitudes(), result.magnitudes());
        let share = tolerance.zip(&results, |t, size| t / (1.1 * size)).min().min(1.0 / 32.0);
        let reach = results.zip(&sizes, |result, size| if size == 0.0 { 0.0 } else { result / size }).max();
        let (root, demand) =
            self.law(Law::Power(-0.5), v, &Tensor::scalar(1.0), Accuracy::Relative { share, reach })?;
        let scaled = Demand::slope(v.range.measure(|v| 1.1 / libm::sqrt(v.lo)));
        let under_root = Demand { slope: product(&demand.slope, &sizes), ..demand };
        Some(Lowered { value: self.mul(x.value, &root), demands: vec![scaled, under_root] })
    }

    pub fn softmax(&mut self, x: Argument, mask: Option<Argument>, axis: usize, tolerance: f64) -> Option<Lowered> {
        let (shape, tolerance) = (x.range.lo.shape(), tolerance.min(1.0 / 32.0));
        let mut rows = shape.to_vec();
        rows[axis] = 1;
        let reduce = |op: Op, x: &Tensor| op.eval(&[&x.broadcast_to(shape)]).reshaped(&rows);
        let tops = reduce(Op::Max { axes: vec![axis] }, &x.range.hi);
        let width = tops.zip(&x.range.lo, |top, lo| top - lo).max();
        let kept = mask.map_or(Tensor::scalar(1.0), |mask| mask.range.lo.map(|lo| f64::from(lo > 0.5)));
        let len = shape[axis] as f64;
        if len == 1.0 {
            let demands = vec![Demand::slope(Tensor::scalar(0.0)); 2];
            return Some(Lowered { value: Operand::scalar(1.0), demands });
        }

        // Each way gives a `shifted` whose exponentials, less `tops`, are at most 1 and sum to at least `least`.
        let surely = reduce(
            Op::Sum { axes: vec![axis] },
            &product(&kept, &x.range.lo.zip(&tops, |lo, top| libm::exp(lo - top))),
        );
        let direct = surely.min().max(libm::exp(-width));
        let (mut growth, mut margin, mut through_mask) = (1.0, f64::INFINITY, 0.0);
        let (shifted, tops, width, least) =
            if libm::log2(len / (direct * tolerance)) <= DIRECT_SOFTMAX_BITS || width < 4.0 {
                (x.value.clone(), tops, width, direct)
            } else {
                // Elements that the mask drops sink to the bottom, where they cannot be the largest.
                let mut raised = self.sub(x.value, &constant(&tops.map(|top| top - width)));
                if let Some(mask) = mask {
                    raised = self.mul(&raised, mask.value);
                    through_mask = width;
                }
                let range = Range::full(shape, Interval { lo: 0.0, hi: width });
                let (top, asked) =
                    self.extreme_over(1.0, Argument { value: &raised, range: &range }, &[axis], ROUGH, false)?;
                (growth, margin) = (1.0 + asked.slope.max(), asked.margin.min());
                (self.sub(&raised, &top), Tensor::scalar(ROUGH), width + 2.0 * ROUGH, libm::exp(-2.0 * ROUGH))
            };

        // An error e in each exponential moves a result by e / least, and through the sum by `len` times that.
        let spread = 1.25 * (1.0 + len) / least;
        let (mut terms, asked) = self.exp_below(&shifted, &tops, width, (tolerance / 2.0).min(1.0 / 64.0) / spread)?;
        if let Some(mask) = mask {
            terms = self.mul(&terms, mask.value);
        }
        let sum = self.op(Op::Sum { axes: vec![axis] }, &[&terms]);
        let sum = self.reshape(&sum, &rows);
        let range = Range::full(&rows, Interval { lo: least, hi: len });
        // No quotient exceeds 1, which is also the largest term.
        let accuracy = Accuracy::Relative { share: tolerance / 2.4, reach: 1.0 };
        let (inverse, total) =
            self.law(Law::Power(-1.0), Argument { value: &sum, range: &range }, &Tensor::scalar(1.0), accuracy)?;

        let (slope, for_sum) = (growth * asked.slope.max(), total.margin.min() / (2.0 * len));
        let margin = margin.min(asked.margin.min() / growth).min(for_sum / slope);
        let demand = |slope: f64, margin: f64| Demand { slope: Tensor::scalar(slope), margin: Tensor::scalar(margin) };
        let demands = vec![
            demand(slope * spread, margin),
            demand((1.0 + slope * through_mask) * spread, for_sum.min(margin / through_mask)),
        ];
        Some(Lowered { value: self.mul(&terms, &inverse), demands })
    }
}

/// What `x ** exponents` asks of `x`, for whole exponents.
pub fn whole_power(x: &Range, exponents: &Tensor) -> Demand {
    let sizes = x.magnitudes();
    let margin = sizes.zip(exponents, |size, p| if p > 1.0 && size > 0.0 { size / (4.0 * p) } else { f64::INFINITY });
    let slope = sizes.zip(exponents, |size, p| if p == 0.0 { 0.0 } else { 1.3 * p * libm::pow(size, p - 1.0) });
    Demand { slope, margin }
}
