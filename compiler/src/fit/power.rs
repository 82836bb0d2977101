//! Circuits for `u^p` and `log u` on `least .. 1`.
//!
//! One series needs a degree of about `1 / sqrt(least)`. For a wide range, stages `v = u H(u)` first raise the least
//! value, by about 35 times in three levels. Then `u^p = H(u)^-p v^p` and `log u = log v - log H(u)`, where the part in
//! `H` is easy to fit and is computed beside the later stages. This is Goldschmidt's iteration with a Chebyshev step.

use super::circuit::{Circuit, Join, Stage, cheapest};
use super::series::{Fit, fit, fit_relative};
use super::{HIGHER_ORDERS, SMALL_ERROR, reciprocal};
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;

/// The degree of a stage `u H(u)`, which is the highest that three levels hold.
const DEGREE: usize = 7;
/// A stage ripples between `tanh(RIPPLE / 2)^2` and 1. Deeper ripples gain little, and make `H` harder to fit.
const RIPPLE: f64 = 2.0;
/// The noise that a stage may take, as a share of its least value.
const MARGIN: f64 = 1.0 / 16.0;
/// Enough stages for any least value that float64 can tell from zero.
const MOST_STAGES: usize = 10;
/// Below this least value, the last series would need a degree far above the usual.
const LEAST_FOR_SERIES: f64 = 1e-5;
/// A tuned threshold: above this least value the last series is short, so no further stage is tried.
const NARROW_ENOUGH: f64 = 1.0 / 16.0;
/// A power's absolute tolerance is at most its size over this, so that [`HIGHER_ORDERS`] covers the cross terms.
const RESULT_OVER_ERROR: f64 = 1.0 / SMALL_ERROR;
/// A tuned split: the parts before the last take at most the tolerance over this between them.
const LEFT_OVER_EARLY: usize = 4;
/// A series has noise in proportion to its largest value. So one of relative accuracy spans at most this ratio.
const MOST_RELATIVE_RANGE: f64 = 512.0;
/// The effect of a stage's noise is sampled at so many intervals, evenly spaced in `log u`.
const EFFECT_SAMPLES: i32 = 1024;
/// A safety factor on that effect, which is sampled and only of first order.
const EFFECT_SAFETY: f64 = 1.5;
/// A part's range is sampled at so many intervals, far more than it has ripples.
const RANGE_SAMPLES: i32 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Law {
    Power(f64),
    Log,
}

impl Law {
    pub fn eval(self, u: f64) -> f64 {
        match self {
            Self::Power(p) => libm::pow(u, p),
            Self::Log => libm::log(u),
        }
    }

    /// The change in the result for a relative change in `u`.
    pub fn elasticity(self, u: f64) -> f64 {
        match self {
            Self::Power(p) => p.abs() * libm::pow(u, p),
            Self::Log => 1.0,
        }
    }

    /// The largest slope on `range`, which is positive.
    pub fn slope(self, range: Interval) -> f64 {
        (self.elasticity(range.lo) / range.lo).max(self.elasticity(range.hi) / range.hi)
    }
}

/// With `relative`, the tolerance and the circuit's error are shares of the result. `typical` says that no analysis
/// will bound the error.
pub fn circuit(law: Law, least: f64, tolerance: f64, relative: bool, typical: bool) -> Option<Circuit> {
    let (factor, floor) = step();
    let mut iterations = vec![Iteration { domain: Interval { lo: least, hi: 1.0 }, margin: 0.0, gain: 1.0 }];
    let mut circuits = Vec::new();
    // This folds every argument back near the least, where noise harms most. The analysis allows for that, and samples might miss it.
    if law == Law::Power(-1.0) && !typical {
        let size = if relative { 1.0 } else { 1.0 / least };
        circuits
            .extend(reciprocal::circuit(least, tolerance / size).map(|own| Circuit { error: own.error * size, ..own }));
    }
    loop {
        let least = iterations[iterations.len() - 1].domain.lo;
        if least > LEAST_FOR_SERIES || (iterations.len() == 1 && matches!(law, Law::Power(p) if p > 0.0) && !relative) {
            circuits.extend(iterate(law, &factor, &iterations, tolerance, relative));
        }
        if least > NARROW_ENOUGH || iterations.len() > MOST_STAGES {
            return cheapest(circuits);
        }
        let next = (least * factor.eval(2.0 * least - 1.0)).min(floor);
        let margin = MARGIN * next;
        let gain = 1.0 - MARGIN * next;
        iterations.push(Iteration { domain: Interval { lo: gain * next - margin, hi: 1.0 }, margin, gain });
    }
}

/// An argument that is `gain u H(u)` of the one before, and lies in `domain` with its noise.
struct Iteration {
    domain: Interval,
    margin: f64,
    gain: f64,
}

/// `H` as a series in `2 u - 1`, and the least that `u H(u)` falls back to once it has reached 1.
fn step() -> (Series, f64) {
    let mut chebyshev = Series(vec![0.0; DEGREE + 1]);
    chebyshev.0[DEGREE] = 1.0;
    let start = libm::cosh(RIPPLE / DEGREE as f64);
    let top = libm::cosh(RIPPLE) + 1.0;
    let raised = |u: f64| 1.0 - (chebyshev.eval(start - (start + 1.0) * u) + 1.0) / top;
    (Series::of_polynomial(DEGREE - 1, |t| raised((t + 1.0) / 2.0) * 2.0 / (t + 1.0)), 1.0 - 2.0 / top)
}

fn iterate(law: Law, factor: &Series, iterations: &[Iteration], tolerance: f64, relative: bool) -> Option<Circuit> {
    let count = iterations.len() - 1;
    let ratio = |index: usize, u: f64| iterations[index + 1].gain * factor.eval(2.0 * u - 1.0);
    // The result joins one part for each stage, and the function of the last argument.
    let part = |index: usize, t: f64| {
        let u = iterations[index].domain.at(t);
        law.eval(if index < count { 1.0 / ratio(index, u) } else { u })
    };
    let ranges: Vec<_> = (0..=count).map(|index| sampled(|t| part(index, t))).collect();
    let whole: f64 = ranges.iter().map(|range| range.hi).product();
    // What an error in each part does to the result, to first order.
    let weight = |index: usize| match law {
        Law::Log => 1.0,
        Law::Power(_) if relative => 1.0 / ranges[index].lo,
        Law::Power(_) => whole / ranges[index].hi,
    };
    let cross_terms = if count == 0 { 1.0 } else { HIGHER_ORDERS };
    let mut left =
        if law == Law::Log || relative { tolerance } else { tolerance.min(whole / RESULT_OVER_ERROR) } / cross_terms;
    let mut fits = Vec::<Fit>::new();
    let mut error = 0.0;
    for (index, range) in ranges.iter().enumerate() {
        // The last part alone lies on the longest path, so it gets most.
        let allowed = if index < count { left / (LEFT_OVER_EARLY * count) as f64 } else { left };
        let own = |t| part(index, t);
        let is_quiet = relative && law != Law::Log && range.hi <= MOST_RELATIVE_RANGE * range.lo;
        let by_shares = is_quiet.then(|| fit_relative(own, allowed)).flatten().map(|fit| (fit, 1.0));
        let (fit, weight) = by_shares.or_else(|| Some((fit(own, allowed / weight(index))?, weight(index))))?;
        let spent = fit.error * weight;
        fits.push(fit);
        left -= spent;
        error += cross_terms * spent;
    }

    // Noise in an argument changes it by a share, and the result as if the first argument had changed by that share.
    let mut effects = vec![0.0f64; count + 1];
    for sample in 0..=EFFECT_SAMPLES {
        let first = libm::pow(iterations[0].domain.lo, f64::from(sample) / f64::from(EFFECT_SAMPLES));
        let mut u = first;
        for (index, effect) in effects.iter_mut().enumerate() {
            *effect = effect.max(EFFECT_SAFETY * law.elasticity(first) / u * iterations[index].domain.radius());
            u *= if index < count { ratio(index, u) } else { 1.0 };
        }
    }
    let last = fits.pop()?;
    let stage = |(index, companion): (usize, Fit)| {
        let from = &iterations[index];
        let to = &iterations[index + 1];
        let next = |t: f64| to.domain.locate(from.domain.at(t) * ratio(index, from.domain.at(t)));
        let range = companion.series.range();
        Stage {
            range: Interval::around(1.0 - to.margin / to.domain.radius()),
            companion: Some((companion.series, range)),
            ..Stage::new(
                Series::of_polynomial(DEGREE, next),
                from.margin / from.domain.radius(),
                effects[index] / effects[index + 1],
            )
        }
    };
    let mut stages: Vec<_> = fits.into_iter().enumerate().map(stage).collect();
    let (join, others) = if law == Law::Log { (Join::Sum, 1.0) } else { (Join::Product, whole / ranges[count].hi) };
    stages.push(Stage::new(
        last.series,
        iterations[count].margin / iterations[count].domain.radius(),
        effects[count] / others,
    ));
    Some(Circuit { stages, join, error })
}

/// The values of a function with a few gentle ripples on -1 .. 1.
fn sampled(f: impl Fn(f64) -> f64) -> Interval {
    (0..=RANGE_SAMPLES).fold(Interval::point(f(1.0)), |all, j| {
        all.hull(Interval::point(f(f64::from(j) / f64::from(RANGE_SAMPLES / 2) - 1.0)))
    })
}
