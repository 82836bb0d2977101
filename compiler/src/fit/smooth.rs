//! Circuits for the functions that are smooth everywhere. Each is one series while its range is moderate.

use cer_bundle::clear::Unary;

use super::circuit::{Circuit, Stage, Step, cheapest};
use super::series::fit;
use super::sign::{MARGIN, Plateaus};
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;

/// More stages than this would lose every bit of float64.
const MOST_STAGES: u32 = 40;
/// The levels of each stage that squeezes a wide range.
const SQUEEZE_LEVELS: usize = 4;

/// One series for `f` on `domain`, unless the grid is too coarse to see a feature of size 1.
fn single(f: impl Fn(f64) -> f64, domain: Interval, tolerance: f64) -> Option<Circuit> {
    (domain.radius() < 1024.0).then(|| fit(|t| f(domain.at(t)), tolerance))?.map(Circuit::from)
}

/// `exp` on a `domain` that ends at zero, as `exp(x / 2^k)` squared `k` times.
pub fn exp(domain: Interval, tolerance: f64) -> Option<Circuit> {
    let tolerance = tolerance.min(1.0 / 16.0);
    (0..MOST_STAGES).find_map(|squarings| {
        let power = libm::exp2(squarings.into());
        // Below 1 + e, the error of a k-th power is at most k e (1 + e)^k.
        let base = fit(|t| libm::exp(domain.at(t) / power), tolerance / (1.1 * power))?;
        let mut circuit = Circuit::from(base);
        for done in 0..squarings {
            let margin = libm::exp2(done.into()) / (64.0 * power);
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
    let tolerance = tolerance.min(1.0 / 16.0);
    (0..MOST_STAGES).find_map(|doublings| {
        let parts = libm::exp2(doublings.into());
        let angles = Interval { lo: (domain.lo - phase) / parts, hi: (domain.hi - phase) / parts };
        let mut circuit = single(libm::cos, angles, tolerance / (1.1 * parts * parts))?;
        for done in 0..doublings {
            let margin = libm::exp2(2.0 * f64::from(done)) / (64.0 * parts * parts);
            let reach = (1.0 + circuit.error) + margin;
            let (step, range) =
                (Step::Series(Series(vec![0.0, 0.0, 1.0])), Interval::around(2.0 * reach * reach - 1.0));
            circuit.stages.push(Stage { step, margin, slope: 4.0 * reach, range, companion: None });
            circuit.error *= 4.0 + 2.0 * circuit.error;
        }
        Some(circuit)
    })
}

/// `f` is `sigmoid`, `tanh`, `erf`, `gelu` or `silu`, and is fitted as one series on any `domain`.
pub fn direct(f: Unary, domain: Interval, tolerance: f64) -> Option<Circuit> {
    // Far from zero these are straight lines, and the grid has nothing to miss.
    let straight = domain.lo > 64.0 || domain.hi < -64.0;
    if straight {
        fit(|t| f.eval(domain.at(t)), tolerance).map(Circuit::from)
    } else {
        single(|x| f.eval(x), domain, tolerance)
    }
}

/// The same functions on `-radius .. radius`, however wide. Odd stages stretch the part near zero, where the function
/// changes, and keep all else beyond it; a last series then undoes the stretch and applies the function.
pub fn squeezed(plateaus: &mut Plateaus, f: Unary, radius: f64, tolerance: f64) -> Option<Circuit> {
    // `gelu` and `silu` are `x` times a gate.
    let gated = matches!(f, Unary::Gelu | Unary::Silu);
    let gate = |x: f64| match f {
        Unary::Gelu => 0.5 + 0.5 * libm::erf(x * std::f64::consts::FRAC_1_SQRT_2),
        Unary::Silu => Unary::Sigmoid.eval(x),
        _ => f.eval(x),
    };
    let weight = if gated { radius } else { 1.0 };
    let tolerance = (tolerance / weight).min(1.0 / 16.0);
    let plateau = plateaus.get(SQUEEZE_LEVELS, 0.0)?;
    let series = plateau.series.affine(plateau.gain(MARGIN), 0.0);
    let (derivative, knee) = (series.derivative(), plateau.values.lo * plateau.gain(MARGIN) - MARGIN);
    // The series is concave from zero to the knee, so Newton's steps from zero never overshoot.
    let invert = |s: f64| (0..6).fold(0.0, |t, _| t + (s - series.eval(t)) / derivative.eval(t));

    let mut circuits = Vec::new();
    for count in 1..=MOST_STAGES {
        let argument = |s: f64| radius * (0..count).fold(s.clamp(-knee, knee), |s, _| invert(s));
        let edge = argument(knee);
        let tail = (gate(radius) - gate(edge)).abs();
        if tail > tolerance / 2.0 {
            break;
        }
        let Some(last) = (edge < 1024.0).then(|| fit(|s| gate(argument(s)), tolerance - tail)).flatten() else {
            continue;
        };
        let stage = |index| Stage::new(series.clone(), if index == 0 { 0.0 } else { MARGIN }, derivative.eval(0.0));
        let mut stages: Vec<_> = (0..count).map(stage).collect();
        // A gate changes only where `x` is within the edge, not where it is as large as the radius.
        stages.push(Stage::new(last.series, MARGIN, last.slope * if gated { edge / radius } else { 1.0 }));
        stages[0].companion = gated.then(|| (Series(vec![0.0, radius]), Interval::around(radius)));
        circuits.push(Circuit::chain(stages, weight * (last.error + tail)));
    }
    cheapest(circuits)
}
