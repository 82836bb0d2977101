//! `1 / u` on `least .. 1` by Goldschmidt's iteration, scaled so that each level narrows the range four times.
//!
//! With `u` a multiple of `c - t` for `t` in -1 .. 1, the identity `2 (c - t)(c + t) = T2(c) - T2(t)` gives the next
//! step. After `k` of them `T(c)` dwarfs `T(t)`, so the product of the `c + t` is the reciprocal, to within `1 / T(c)`.

use super::circuit::{Circuit, Stage};
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;

/// The noise that a step may take, as a share of the least `c - t`.
const MARGIN: f64 = 1.0 / 16.0;
/// A safety factor on the effect of a step's noise: `c - t` may have lost that margin, the result may be off by [`LOOSEST`],
/// and the last `T(t)` moves too, by up to half as much.
const EFFECT_SAFETY: f64 = 2.0;
/// Below this, float64 cannot tell `c` from 1 well enough.
const LEAST: f64 = 1e-9;
const LOOSEST: f64 = 0.25;

/// Its error is a share of the result.
pub fn circuit(least: f64, tolerance: f64) -> Option<Circuit> {
    (least >= LEAST).then_some(())?;
    // `u` rises with the argument, so the first factor is `c - t`.
    let first = (1.0 + least) / (1.0 - least);
    let mut centres = vec![first, 2.0 * first * first - 1.0];
    let mut last = 2.0 * centres[1] * centres[1] - 1.0;
    let rounding = 16.0 * f64::EPSILON / least;
    let error = |last: f64| 1.0 / last + rounding;
    (rounding < tolerance.min(LOOSEST)).then_some(())?;
    while error(last) > tolerance.min(LOOSEST) {
        centres.push(last);
        last = 2.0 * last * last - 1.0;
    }
    let gain = libm::exp2(centres.len() as f64) * 2.0 / (1.0 - least) / last;
    let factor =
        |step: usize| if step == 0 { Series(vec![gain * first, -gain]) } else { Series(vec![centres[step], 1.0]) };
    let margin = |step: usize| if step == 0 { 0.0 } else { MARGIN * (centres[step] - 1.0).min(1.0) };
    let count = centres.len();
    let stage = |step: usize| {
        // Noise changes `c - t` by a share, and so the result by that share.
        let slope = (centres[step + 1] - 1.0) / (centres[step] - 1.0);
        let range = factor(step).range().widened(margin(step));
        Stage {
            companion: Some((factor(step), range)),
            range: Interval::around(1.0),
            ..Stage::new(Series(vec![0.0, 0.0, 1.0]), margin(step), slope)
        }
    };
    let mut stages: Vec<_> = (0..count - 1).map(stage).collect();
    let centre = centres[count - 1];
    stages.push(Stage::new(factor(count - 1), margin(count - 1), EFFECT_SAFETY * (centre + 1.0) / (centre - 1.0)));
    Some(Circuit::chain(stages, error(last)))
}
