//! Circuits for the functions that are smooth everywhere. Each is one series while its range is moderate.

use cer_bundle::clear::Unary;

use super::circuit::{Circuit, Stage, Step, cheapest};
use super::series::{USUAL_DEGREE, fit, fit_up_to};
use super::shapes::Tails;
use super::sign::{MARGIN, Plateaus};
use super::{HIGHER_ORDERS, SMALL_ERROR};
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;

/// More stages than this would lose every bit of float64.
const MOST_STAGES: u32 = 40;
/// The levels of each stage that squeezes a wide range.
const SQUEEZE_LEVELS: usize = 4;
/// Each such stage is made for a gap of this over its degree. A smaller one would lower its knee.
const STRETCH_GAP_TIMES_DEGREE: f64 = 0.5;
/// On a domain of a larger radius, the grid of a usual series is too coarse to see a feature of size 1.
const WIDEST_RESOLVED: f64 = 1024.0;
/// The noise before each squaring or doubling may move the result by about 1 over this: a chosen margin.
const DOUBLING_HEADROOM: f64 = 64.0;
/// This far from zero, each sigmoid and gated function is a straight line to float64's precision.
pub const STRAIGHT_BEYOND: f64 = 64.0;
/// The degree of a long series, which takes two levels more than the usual.
const LONG_DEGREE: usize = 4 * USUAL_DEGREE + 3;
/// A tuned threshold: a long series is tried only below this radius, and wider ranges are left to [`squeezed`].
const WIDEST_FOR_LONG: f64 = 256.0;
/// The steps that invert a stretch. It is nearly straight below its knee, so a few are enough.
const NEWTON_STEPS: usize = 5;

/// One series for `f` on `domain`, unless the grid is too coarse to see a feature of size 1.
fn single(f: impl Fn(f64) -> f64, domain: Interval, tolerance: f64) -> Option<Circuit> {
    (domain.radius() < WIDEST_RESOLVED).then(|| fit(|t| f(domain.at(t)), tolerance))?.map(Circuit::from)
}

/// `exp` on a `domain` that ends at zero, as `exp(x / 2^k)` squared `k` times.
pub fn exp(domain: Interval, tolerance: f64) -> Option<Circuit> {
    let tolerance = tolerance.min(SMALL_ERROR);
    (0..MOST_STAGES).find_map(|squarings| {
        let power = libm::exp2(squarings.into());
        // Below 1 + e, the error of a k-th power is at most k e (1 + e)^k.
        let base = fit(|t| libm::exp(domain.at(t) / power), tolerance / (HIGHER_ORDERS * power))?;
        let mut circuit = Circuit::from(base);
        for done in 0..squarings {
            let margin = libm::exp2(done.into()) / (DOUBLING_HEADROOM * power);
            let reach = (1.0 + circuit.error) + margin;
            let range = Interval { lo: 0.0, hi: reach * reach };
            circuit.stages.push(Stage { step: Step::Square, margin, slope: 2.0 * reach, range, companion: None });
            circuit.error *= 2.0 + circuit.error;
        }
        Some(circuit)
    })
}

/// `cos(x - phase)` on `domain`, as the cosine of a `2^k`-th of that angle, doubled `k` times.
pub fn cosine(domain: Interval, phase: f64, tolerance: f64) -> Option<Circuit> {
    let tolerance = tolerance.min(SMALL_ERROR);
    (0..MOST_STAGES).find_map(|doublings| {
        let parts = libm::exp2(doublings.into());
        let angles = Interval { lo: (domain.lo - phase) / parts, hi: (domain.hi - phase) / parts };
        let mut circuit = single(libm::cos, angles, tolerance / (HIGHER_ORDERS * parts * parts))?;
        for done in 0..doublings {
            let margin = libm::exp2(2.0 * f64::from(done)) / (DOUBLING_HEADROOM * parts * parts);
            let reach = (1.0 + circuit.error) + margin;
            let step = Step::Series(Series(vec![0.0, 0.0, 1.0]));
            let range = Interval::around(2.0 * reach * reach - 1.0);
            circuit.stages.push(Stage { step, margin, slope: 4.0 * reach, range, companion: None });
            circuit.error *= 4.0 + 2.0 * circuit.error;
        }
        Some(circuit)
    })
}

/// Fits `f` as one series on any `domain`.
pub fn direct(f: Unary, domain: Interval, tolerance: f64) -> Option<Circuit> {
    // On a straight tail, the grid has nothing to miss.
    let is_far = domain.lo > STRAIGHT_BEYOND || domain.hi < -STRAIGHT_BEYOND;
    if is_far && Tails::of(f).are_straight() {
        fit(|t| f.eval(domain.at(t)), tolerance).map(Circuit::from)
    } else {
        // A range too wide for the usual degree may still be too narrow to squeeze.
        let long = || fit_up_to(LONG_DEGREE, |t| f.eval(domain.at(t)), tolerance).map(Circuit::from);
        single(|x| f.eval(x), domain, tolerance).or_else(|| (domain.radius() < WIDEST_FOR_LONG).then(long)?)
    }
}

/// A function with straight tails on `-radius .. radius`, however wide. Odd stages stretch the part near zero, where the
/// function changes, and keep all else beyond it; a last series then undoes the stretch and applies the function.
pub fn squeezed(plateaus: &mut Plateaus, f: Unary, radius: f64, tolerance: f64) -> Option<Circuit> {
    let tails = Tails::of(f);
    let gated = matches!(tails, Tails::Gated(_));
    let gate = |x: f64| if let Tails::Gated(gate) = tails { gate(x) } else { f.eval(x) };
    let weight = if gated { radius } else { 1.0 };
    let tolerance = (tolerance / weight).min(SMALL_ERROR);
    let mut stretches = Vec::new();
    for levels in 2..=SQUEEZE_LEVELS {
        let plateau = plateaus.get(levels, STRETCH_GAP_TIMES_DEGREE / f64::from((1 << levels) - 1))?;
        let series = plateau.series.affine(plateau.gain(MARGIN), 0.0);
        let knee = plateau.values.lo * plateau.gain(MARGIN) - MARGIN;
        stretches.push(Stretch { derivative: series.derivative(), series, knee });
    }
    let knee = stretches.iter().map(|stretch| stretch.knee).fold(1.0, f64::min);
    let argument = |chain: &[&Stretch], s: f64| {
        radius * chain.iter().rev().fold(s.clamp(-knee, knee), |s, stretch| stretch.invert(s))
    };
    let tail = |chain: &[&Stretch]| (gate(radius) - gate(argument(chain, knee))).abs();

    // The chains by rising depth, while the function stays flat beyond the knee. Only the last two are of use.
    let deepest = stretches.last()?;
    let chain = |count: usize, first| [vec![first], vec![deepest; count]].concat();
    let chains = (0..MOST_STAGES as usize).flat_map(|count| stretches.iter().map(move |first| chain(count, first)));
    let chains: Vec<_> = chains.take_while(|chain| tail(chain) <= tolerance / 2.0).collect();
    cheapest(chains.iter().rev().take(2).filter_map(|chain| {
        let edge = Some(argument(chain, knee)).filter(|&edge| edge < WIDEST_RESOLVED)?;
        let last = fit_up_to(2 * USUAL_DEGREE + 1, |s| gate(argument(chain, s)), tolerance - tail(chain))?;
        let stage = |stretch: &&Stretch| Stage::new(stretch.series.clone(), MARGIN, stretch.derivative.eval(0.0));
        let mut stages: Vec<_> = chain.iter().map(stage).collect();
        // A gate changes only where `x` is within the edge, not where it is as large as the radius.
        stages.push(Stage::new(last.series, MARGIN, last.slope * if gated { edge / radius } else { 1.0 }));
        stages[0].margin = 0.0;
        stages[0].companion = gated.then(|| (Series(vec![0.0, radius]), Interval::around(radius)));
        Some(Circuit::chain(stages, weight * (last.error + tail(chain))))
    }))
}

/// An odd polynomial that rises, concave, from zero to its knee, and never falls below the knee again.
struct Stretch {
    series: Series,
    derivative: Series,
    knee: f64,
}

impl Stretch {
    /// The argument at which the polynomial is `s`, by Newton's steps from zero, which never overshoot.
    fn invert(&self, s: f64) -> f64 {
        (0..NEWTON_STEPS).fold(0.0, |t, _| t + (s - self.series.eval(t)) / self.derivative.eval(t))
    }
}
