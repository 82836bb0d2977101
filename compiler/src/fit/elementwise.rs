//! Applies a function to each element of a tensor: maps the ranges to a circuit's, and the result back.

use std::sync::Arc;

use cer_bundle::clear::{Op, Tensor, Unary};

use super::circuit::{Circuit, Stage};
use super::emit::{Claim, Emitter};
use super::library::Goal;
use super::power::Law;
use super::shapes::{Tails, steepest};
use super::smooth::STRAIGHT_BEYOND;
use super::{Argument, Demand, RELATIVE_SAFETY, SMALL_ERROR};
use crate::tensor::builder::Operand;
use crate::tensor::carry::narrowed;
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;
use crate::tensor::{Kind, Range};

/// The error that an argument may carry, as a share of its range, where the function allows any.
pub const MARGIN: f64 = 1.0 / 64.0;
/// A kink is fitted on a domain of at least this many times its tolerance.
const ROOMY: f64 = 8.0;
/// Under calibration a kink's result is made so many times as large, which leaves the roundings of its many sums behind.
const KINK_HEIGHT: f64 = 8.0;
/// A function that varies by less than this share of its tolerance is not worth a fit.
const NEGLIGIBLE: f64 = 1e-3;
/// A kink's domain is at most [`ROOMY`] to this power times its argument's size: a cap for huge tolerances.
const MOST_ROOMY_POWER: i32 = 8;
/// A tuned threshold: on a range of no larger magnitude, only one series is tried, and no squeezed circuit.
const SQUEEZE_FROM: f64 = 16.0;
/// A power's least argument over its margin, for each unit of the exponent, so that noise changes the slope little.
const LEAST_OVER_MARGIN: f64 = 16.0;

/// A reciprocal's series takes its gain down to this. Smaller results would lose too much to their last rounding.
const LEAST_FOLDED_GAIN: f64 = 1.0 / 16.0;
/// A rough reciprocal is at most this many times as steep as the exact one, for its size.
const RIPPLE_SLOPE: f64 = 2.0;
/// A safety factor on the relative effect of a stage's noise, which is measured where the result is largest.
const DISCOUNT_SAFETY: f64 = 2.0;

/// A result, with what it asks of its argument.
pub type Applied = Option<(Operand, Demand)>;

/// What a result may miss by.
#[derive(Clone, Copy)]
pub enum Accuracy<'a> {
    /// A tolerance for each element, which broadcasts to the argument.
    Absolute(&'a Tensor),
    /// A share of the result. The result must then be multiplied by values such that no product exceeds `reach` times
    /// their largest size, since its error is declared for a result of size `reach`.
    Relative { share: f64, reach: f64 },
    /// The same for a reciprocal that may be any value within that share. The analysis then takes the polynomial for the truth.
    Rough { share: f64, reach: f64 },
}

/// Picks the cheaper circuit: that with one scale for all elements, or with a scale for each. The latter costs a
/// level to undo.
pub fn cheaper<T>(shared: Option<(Arc<Circuit>, T)>, each: Option<(Arc<Circuit>, T)>) -> Option<(Arc<Circuit>, T)> {
    match (shared, each) {
        (Some(shared), Some(each)) if each.0.cost() + 1.0 < shared.0.cost() => Some(each),
        (shared, each) => shared.or(each),
    }
}

/// The least of `tolerance / size` over the elements whose size is not zero.
pub fn tightest(tolerance: &Tensor, size: &Tensor) -> f64 {
    tolerance.zip(size, |tolerance, size| if size == 0.0 { f64::INFINITY } else { tolerance / size.abs() }).min()
}

pub fn inverse(size: f64) -> f64 {
    if size == 0.0 { 0.0 } else { 1.0 / size }
}

impl Emitter<'_> {
    /// `|x|`. The region declares its own error plus `earlier`, or no error at all if `earlier` is `None`.
    pub fn abs(&mut self, x: Argument, tolerance: &Tensor, earlier: Option<f64>) -> Applied {
        if self.builder.kind(x.value) != Kind::Secret {
            return Some((self.op(Op::Unary(Unary::Abs), &[x.value]), Demand::slope(Tensor::scalar(1.0))));
        }
        self.kink(Goal::Abs, -1.0, x, tolerance, earlier)
    }

    /// `max(x, 0)`, where `x` must be a secret.
    pub fn relu(&mut self, x: Argument, tolerance: &Tensor) -> Applied {
        self.kink(Goal::Relu, 0.0, x, tolerance, Some(0.0))
    }

    /// The function that has the slope `left` below zero, and 1 above.
    fn kink(&mut self, goal: Goal, left: f64, x: Argument, tolerance: &Tensor, earlier: Option<f64>) -> Applied {
        let slopes = x.range.measure(|x| if x.lo >= 0.0 { 1.0 } else { left * f64::from(x.hi <= 0.0) });
        let own = x.range.measure(|x| if x.lo < 0.0 && x.hi > 0.0 { x.magnitude() * (1.0 + MARGIN) } else { 0.0 });
        let plain = self.mul(x.value, &Operand::plain(&slopes));
        if own.max() == 0.0 {
            return Some((plain, Demand::slope(Tensor::scalar(1.0))));
        }
        let is_typical = self.library.typical;
        let mut candidate = |sizes: Tensor| Some((self.library.find(goal, tightest(tolerance, &sizes))?, sizes));
        // A tiny range would leave a tiny margin, and so ask far more of what comes before than the result needs.
        // A caller that declares the error itself counts on its being a share of the range.
        let least =
            earlier.map_or(0.0, |_| (ROOMY * tolerance.min()).min(ROOMY.powi(MOST_ROOMY_POWER) * x.range.magnitude()));
        // Tolerances from samples differ only by channel, and gains for channels fold into the layers on both sides.
        let shares =
            if is_typical { narrowed(tolerance).map(|own| own / tolerance.max()) } else { Tensor::scalar(1.0) };
        let largest = x.range.magnitudes().zip(&shares, |size, share| size / share).max();
        let shared = candidate(shares.map(|share| share * (largest * (1.0 + MARGIN)).max(least)));
        let (circuit, sizes) = cheaper(shared, candidate(own))?;
        let gain = sizes.map(inverse);
        let t = self.mul(x.value, &Operand::plain(&gain));
        let margin = MARGIN / (1.0 + MARGIN);
        let error = earlier.map_or(0.0, |earlier| circuit.error + earlier / sizes.max());
        let height = if is_typical { KINK_HEIGHT } else { 1.0 };
        let claim = Claim { margin, range: Interval { lo: 0.0, hi: height }, slope: height, error: height * error };
        let circuit = Circuit { error: height * circuit.error, ..circuit.scaled(height) };
        let y = self.activation(&t, [&gain, &Tensor::scalar(0.0)], Some([height * left, height]), &circuit, &claim);
        let mut result = self.mul(&y, &Operand::plain(&sizes.map(|size| size / height)));
        if sizes.min() == 0.0 {
            result = self.add(&result, &plain);
        }
        let margin = sizes.map(|size| if size == 0.0 { f64::INFINITY } else { size * margin });
        Some((result, Demand { slope: Tensor::scalar(1.0), margin }))
    }

    /// Any function whose values lie in `range`. Unless that is one point, a slight slope keeps the result a secret,
    /// since a constant could not carry an error.
    fn flat(&mut self, x: Argument, range: Interval) -> (Operand, Demand) {
        if range.radius() == 0.0 {
            return (Tensor::full(x.range.lo.shape(), range.lo).into(), Demand::slope(Tensor::scalar(0.0)));
        }
        let margin = x.range.magnitude().max(1.0);
        let t = self.scale(x.value, 0.5 / margin);
        let line = Stage::new(Series(vec![range.middle(), range.radius()]), 0.0, 0.0);
        let circuit = Circuit::chain(vec![line], 2.0 * range.radius() + f64::EPSILON * range.magnitude());
        let y = self.region(&t, &circuit, &Claim { margin: 0.5, range, slope: 0.0, error: circuit.error });
        (y, Demand { slope: Tensor::scalar(0.0), margin: Tensor::scalar(margin) })
    }

    /// `exp(x - top)` for an `x` that lies at most `width` below each element's `top`.
    pub fn exp_below(&mut self, x: &Operand, top: &Tensor, width: f64, tolerance: f64) -> Applied {
        if self.builder.kind(x) != Kind::Secret {
            let below = self.sub(x, &Operand::plain(top));
            return Some((self.op(Op::Unary(Unary::Exp), &[&below]), Demand::slope(Tensor::scalar(1.0))));
        }
        let domain = Interval { lo: -width - 2.0 * MARGIN, hi: 0.0 };
        let lift = libm::exp(MARGIN);
        let circuit = self.library.find(Goal::Smooth(Unary::Exp, domain), tolerance / lift)?;
        let radius = domain.radius();
        let t = self.affine(x, &Tensor::scalar(1.0 / radius), &top.map(|top| domain.locate(-top - MARGIN)));
        let range = Interval { lo: libm::exp(domain.lo), hi: 1.0 / lift };
        let y =
            self.region(&t, &circuit, &Claim { margin: MARGIN / radius, range, slope: radius, error: circuit.error });
        Some((self.scale(&y, lift), Demand { slope: Tensor::scalar(lift), margin: Tensor::scalar(MARGIN) }))
    }

    pub fn exp(&mut self, x: Argument, tolerance: &Tensor) -> Applied {
        let hull = x.range.hull();
        let range = hull.apply(Unary::Exp);
        if range.radius() <= NEGLIGIBLE * tolerance.min() {
            return Some(self.flat(x, range));
        }
        let mut candidate = |top: Tensor| {
            let width = top.zip(&x.range.lo, |top, lo| top - lo).max();
            let tolerance = tightest(tolerance, &top.map(libm::exp));
            let goal = Goal::Smooth(Unary::Exp, Interval { lo: -width - 2.0 * MARGIN, hi: 0.0 });
            Some((self.library.find(goal, tolerance / libm::exp(MARGIN))?, (top, width, tolerance)))
        };
        let (_, (top, width, tolerance)) =
            cheaper(candidate(Tensor::scalar(hull.hi)), candidate((*x.range.hi).clone()))?;
        let (y, demand) = self.exp_below(x.value, &top, width, tolerance)?;
        let sizes = top.map(libm::exp);
        Some((
            self.mul(&y, &Operand::plain(&sizes)),
            Demand { slope: sizes.zip(&demand.slope, |a, b| a * b), ..demand },
        ))
    }

    /// `sin`, `cos`, `sigmoid`, `tanh`, `erf`, `gelu` or `silu`.
    pub fn smooth(&mut self, f: Unary, x: Argument, tolerance: f64) -> Applied {
        let hull = x.range.hull();
        let range = hull.apply(f);
        if range.radius() <= NEGLIGIBLE * tolerance {
            return Some(self.flat(x, range));
        }
        // A margin that reached back to zero would make a straight stretch of the function hard to fit.
        let clearance = hull.lo.max(-hull.hi);
        let widest = if clearance > 2.0 * STRAIGHT_BEYOND { clearance / 2.0 } else { f64::MAX };
        let margin = (MARGIN * hull.radius().max(1.0)).min(widest);
        let near = hull.widened(margin);
        let wide = Interval::around(hull.magnitude() + margin);
        let mut candidates = vec![(Goal::Smooth(f, near), near)];
        if wide.hi > SQUEEZE_FROM && Tails::of(f).are_straight() {
            candidates.push((Goal::Squeezed(f, wide.hi), wide));
        }
        let found =
            candidates.into_iter().filter_map(|(goal, domain)| Some((self.library.find(goal, tolerance)?, domain)));
        let (circuit, domain) = found.min_by(|a, b| a.0.cost().total_cmp(&b.0.cost()))?;
        let slope = steepest(f, near);
        let t = self.locate(x.value, domain);
        let claim =
            Claim { margin: margin / domain.radius(), range, slope: slope * domain.radius(), error: circuit.error };
        let demand = Demand { slope: Tensor::scalar(slope), margin: Tensor::scalar(margin) };
        let [gain, shift] = [1.0 / domain.radius(), domain.locate(0.0)].map(Tensor::scalar);
        Some((self.activation(&t, [&gain, &shift], None, &circuit, &claim), demand))
    }

    /// `x^p` or `log x` where `active` is 1, and zero elsewhere. Only whole powers take a negative `x`.
    pub fn law(&mut self, law: Law, x: Argument, active: &Tensor, accuracy: Accuracy) -> Applied {
        let shape = x.range.lo.shape();
        let rising = matches!(law, Law::Power(p) if p > 0.0);
        let signs = x.range.hi.zip(active, |hi, active| if hi < 0.0 && !rising { -active } else { active });
        let sizes = x.range.stretched(shape).zip(signs.data()).map(|(x, &sign)| match sign {
            0.0 => Interval::point(0.0),
            _ => (x * Interval::point(sign)).clamp(Interval { lo: 0.0, hi: f64::INFINITY }),
        });
        let sizes = Range::collect(shape, sizes);
        if sizes.magnitude() == 0.0 {
            return Some((Tensor::full(shape, 0.0).into(), Demand::slope(Tensor::scalar(0.0))));
        }
        let shared = signs.map(|sign| sign * sizes.magnitude());
        let own = signs.zip(&sizes.hi, |sign, size| sign * size);
        let [shared, own] = [shared, own].map(|units| self.law_in_units(law, &sizes, units, accuracy));
        let (circuit, Scaled { units, gains, shift, domain, claim }) = cheaper(shared, own)?;

        let offsets = units.map(|unit| if unit == 0.0 { 0.0 } else { domain.locate(shift) });
        let t = self.affine(x.value, &units.map(|unit| inverse(unit) / domain.radius()), &offsets);
        let y = self.region(&t, &circuit, &claim);
        let logs = units.map(|unit| if law == Law::Log && unit != 0.0 { libm::log(unit) } else { 0.0 });
        let slope = gains.zip(&units, |gain, unit| (gain * inverse(unit)).abs() * claim.slope / domain.radius());
        let margin = units.map(|unit| claim.margin * domain.radius() / inverse(unit).abs());
        Some((self.affine(&y, &gains, &logs), Demand { slope, margin }))
    }

    fn law_in_units(
        &mut self,
        law: Law,
        sizes: &Range,
        units: Tensor,
        accuracy: Accuracy,
    ) -> Option<(Arc<Circuit>, Scaled)> {
        let least = sizes.lo.zip(&units, |lo, unit| if unit == 0.0 { 1.0 } else { lo / unit.abs() }).min();
        let gain = |unit: f64| match law {
            _ if unit == 0.0 => 0.0,
            Law::Power(p) => libm::pow(unit, p),
            Law::Log => 1.0,
        };
        let (mut tolerance, relative) = match accuracy {
            Accuracy::Absolute(tolerance) => (tightest(tolerance, &units.map(gain)), false),
            Accuracy::Relative { share, .. } | Accuracy::Rough { share, .. } => (share, true),
        };
        // A positive power has no margin at zero, so its argument is moved up by as much as the tolerance allows.
        let mut shift = 0.0;
        let mut moved = 0.0;
        if let (Law::Power(p @ 0.0..), false) = (law, relative) {
            let allowed = tolerance.min(SMALL_ERROR) / 2.0;
            let distance = if p < 1.0 { libm::pow(allowed, 1.0 / p) } else { allowed / (2.0 * p) };
            if least < distance {
                shift = distance;
                moved = allowed;
                tolerance = allowed;
            }
        }
        let steep = if let Law::Power(p) = law { p.abs().max(1.0) } else { 1.0 };
        let margin = if shift > 0.0 { (least + shift) / 2.0 } else { least / (LEAST_OVER_MARGIN * steep) };
        let domain = Interval { lo: least + shift - margin, hi: 1.0 + shift + margin };
        // The circuit takes `u / domain.hi`, which ends at 1.
        let top = domain.hi;
        let mut gains = units.map(|unit| gain(unit * domain.hi));
        let domain = Interval { lo: domain.lo / top, hi: 1.0 };
        let margin = margin / top;
        let shift = shift / top;
        let lift = if relative { 1.0 } else { gain(top) };
        let is_rough = matches!(accuracy, Accuracy::Rough { .. });
        let goal = if is_rough {
            Goal::Reciprocal { least: domain.lo }
        } else {
            Goal::Law { law, least: domain.lo, relative }
        };
        let mut circuit = self.library.find(goal, tolerance / lift)?;
        let mut range = Interval { lo: least / top, hi: 1.0 / top }.image(|u| law.eval(u), &[]);
        let (slope, error) = match accuracy {
            Accuracy::Absolute(_) => (law.slope(domain), circuit.error + moved / lift),
            Accuracy::Relative { reach, .. } | Accuracy::Rough { reach, .. } => {
                let smallest = gains.map(|gain| if gain == 0.0 { f64::INFINITY } else { gain.abs() }).min();
                let largest = law.eval(domain.lo).max(1.0);
                let size = (reach / smallest).min(largest) * RELATIVE_SAFETY;
                let slope = size * law.elasticity(1.0) / domain.lo;
                circuit = circuit.discounted((DISCOUNT_SAFETY * size / largest).min(1.0)).into();
                if is_rough {
                    range = range * Interval::point(1.0).widened(circuit.error);
                    (RIPPLE_SLOPE * (1.0 + circuit.error) * slope, 0.0)
                } else {
                    (slope, size * circuit.error)
                }
            }
        };
        let mut claim = Claim { margin: margin / domain.radius(), range, slope: slope * domain.radius(), error };
        // A gain that waits in the packer is squared with its quotient, and would soon leave a later mask too few digits.
        if let Some(gain) = gains.uniform().filter(|_| relative && law == Law::Power(-1.0) && self.library.typical) {
            let share = gain.abs().clamp(LEAST_FOLDED_GAIN, 1.0);
            circuit = circuit.scaled(share).into();
            claim = Claim {
                range: range * Interval::point(share),
                slope: claim.slope * share,
                error: error * share,
                ..claim
            };
            gains = gains.map(|gain| gain / share);
        }
        let finite = gains.data().iter().chain([&claim.slope, &error]).all(|number| number.is_finite());
        finite.then(|| (circuit, Scaled { units: units.map(|unit| unit * top), gains, shift, domain, claim }))
    }
}

/// A power or logarithm as `gains` times a circuit of `x / units + shift`, which lies in `domain`.
struct Scaled {
    units: Tensor,
    gains: Tensor,
    shift: f64,
    domain: Interval,
    claim: Claim,
}
