//! `|t|` and `relu(t)`: one series, or `t` times its sign.

use std::f64::consts::{FRAC_2_PI, PI};

use super::circuit::{Circuit, Stage, Step};
use super::series::{USUAL_DEGREE, fit_up_to};
use super::sign::Plateaus;
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;

/// Beyond this many terms a truncated series costs more than a chain does.
const MOST_TERMS: f64 = 1024.0;
/// Bernstein's constant: the best polynomial of a high degree `d` misses `|t|` by about this over `d`.
const BERNSTEIN: f64 = 0.28;
/// The first gap that is tried for the sign, in tolerances. It is a tuned starting point.
const WIDEST_GAP: f64 = 16.0;
/// Each further gap is this share of the one before: a tuned step.
const GAP_SHRINK: f64 = 0.8;
/// So many gaps are tried, which takes the last below the tolerance itself.
const GAP_ATTEMPTS: i32 = 16;

/// A circuit within `tolerance` of `|t|`. With `typical`, a single series keeps the mean error low, not the largest.
pub fn abs(plateaus: &mut Plateaus, tolerance: f64, typical: bool) -> Option<Circuit> {
    if typical && tolerance * (MOST_TERMS - 1.0) >= FRAC_2_PI {
        return Some(truncation(((FRAC_2_PI / tolerance).ceil() as usize + 1).next_power_of_two().max(4)));
    }
    // The odd terms are zero, so the series may have twice the usual degree.
    let degree = 2 * USUAL_DEGREE + 1;
    if let Some(single) =
        (tolerance * degree as f64 > BERNSTEIN).then(|| fit_up_to(degree, f64::abs, tolerance)).flatten()
    {
        return Some(single.into());
    }
    // Inside the gap the sign is poor but `t` is small, so the gap can be many times the tolerance.
    (0..GAP_ATTEMPTS).map(|attempt| WIDEST_GAP * tolerance * libm::pow(GAP_SHRINK, attempt.into())).find_map(|gap| {
        let mut circuit = plateaus.sign(gap, tolerance)?;
        circuit.error = circuit.error.max(error_in_gap(&circuit, gap));
        circuit.stages[0].companion = Some((Series(vec![0.0, 1.0]), Interval::around(1.0)));
        (circuit.error <= tolerance).then_some(circuit)
    })
}

/// `(t + |t|) / 2` as one circuit, so that nothing but the circuit needs `t`.
pub fn relu(plateaus: &mut Plateaus, tolerance: f64, typical: bool) -> Option<Circuit> {
    let mut circuit = abs(plateaus, 2.0 * tolerance, typical)?;
    let times_t = circuit.stages[0].companion.is_some();
    let last = circuit.stages.last_mut()?;
    let Step::Series(series) = &last.step else { return None };
    let mut half = series.affine(0.5, 0.0);
    half.0[usize::from(!times_t)] += 0.5;
    last.range = half.range();
    last.step = Step::Series(half);
    Some(Circuit { error: circuit.error / 2.0, ..circuit })
}

/// The Chebyshev series of `|t|` below this even degree. A minimax polynomial errs by as much everywhere, while this
/// one errs twice as much at zero, and far less a few ripples away.
fn truncation(terms: usize) -> Circuit {
    let term = |k: usize| match k % 4 {
        _ if k == 0 => FRAC_2_PI,
        0 => -4.0 / (PI * (k * k - 1) as f64),
        2 => 4.0 / (PI * (k * k - 1) as f64),
        _ => 0.0,
    };
    // At zero the terms that are left out all have one sign, and their sum telescopes.
    Circuit::chain(
        vec![Stage::new(Series((0..terms - 1).map(term).collect()), 0.0, 1.0)],
        FRAC_2_PI / (terms - 1) as f64,
    )
}

/// The largest `t (1 - sign(t))` below `gap`, when every stage's noise pulls the wrong way. All stages rise there.
fn error_in_gap(circuit: &Circuit, gap: f64) -> f64 {
    const STEPS: u32 = 256;
    let least = |t: f64| circuit.stages.iter().fold(t, |s, stage| stage.step.eval(s - stage.margin));
    let at = |step: u32| gap * f64::from(step) / f64::from(STEPS);
    (0..STEPS).map(|step| at(step + 1) * (1.0 - least(at(step)))).fold(0.0, f64::max)
}
