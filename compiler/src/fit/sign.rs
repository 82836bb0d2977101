//! The sign as a chain of odd minimax polynomials, each of which widens the gap around zero.

use std::collections::HashMap;
use std::f64::consts::PI;
use std::sync::Arc;

use super::circuit::{Circuit, Stage, cheapest};
use super::remez::minimax;
use crate::tensor::chebyshev::{Series, envelope};
use crate::tensor::interval::Interval;

/// The noise that a stage may take, as a share of its gap.
pub const MARGIN: f64 = 1.0 / 32.0;
/// Noise grows with the square of the degree, so only the last stage, whose high terms are small, may be deeper.
const INNER_LEVELS: usize = 4;
const LAST_LEVELS: usize = 6;
/// Enough levels for any gap that float64 can tell from zero.
const MOST_LEVELS: usize = 72;
/// A plateau is made for a gap of at least this over its degree: see [`Plateaus::get`].
const LEAST_GAP_TIMES_DEGREE: f64 = 0.125;
/// A plateau is made for a gap of at most this, so that its interval does not shrink to a point.
const WIDEST_GAP_FITTED: f64 = 0.99;
/// Gaps are rounded down to so many steps for each unit of `log(gap / (1 - gap))`, so that like gaps share a plateau.
const GAP_STEPS: f64 = 32.0;
/// A plateau is fitted and measured on so many points for each degree, enough to resolve every ripple.
const POINTS_PER_DEGREE: usize = 32;
/// A plateau's rise from zero to its gap is checked at so many intervals.
const RISE_SAMPLES: i32 = 64;

/// An odd polynomial that rises from 0 to its gap, and stays in `values` from there to 1.
#[derive(Debug)]
pub struct Plateau {
    pub series: Series,
    pub values: Interval,
}

impl Plateau {
    fn error(&self) -> f64 {
        self.values.radius() / self.values.middle()
    }

    /// The least value from `gap` to 1.
    fn floor(&self, gap: f64) -> f64 {
        self.series.eval(gap).min(self.values.lo)
    }

    /// The factor that leaves `margin` between the values and 1.
    pub fn gain(&self, margin: f64) -> f64 {
        (1.0 - margin) / self.values.hi
    }
}

/// The polynomials found so far, by levels and by rounded gap.
#[derive(Clone, Debug, Default)]
pub struct Plateaus(HashMap<(usize, i64), Option<Arc<Plateau>>>);

/// The stages so far, and the gap that they leave after their noise.
#[derive(Clone)]
struct Prefix {
    stages: Vec<Stage>,
    gap: f64,
    margin: f64,
}

impl Plateaus {
    /// The plateau of degree `2^levels - 1`. Its gap is at least an eighth of the inverse degree: a smaller one would gain
    /// little slope, and would fold large arguments back to near zero, where noise harms them.
    pub fn get(&mut self, levels: usize, gap: f64) -> Option<Arc<Plateau>> {
        let degree = (1 << levels) - 1;
        let gap = gap.clamp(LEAST_GAP_TIMES_DEGREE / degree as f64, WIDEST_GAP_FITTED);
        let grid_point = (GAP_STEPS * libm::log(gap / (1.0 - gap))).floor();
        let entry = self.0.entry((levels, grid_point as i64));
        entry.or_insert_with(|| plateau(degree, 1.0 / (1.0 + libm::exp(-grid_point / GAP_STEPS))).map(Arc::new)).clone()
    }

    /// A circuit within `tolerance` of the sign where `|t| >= gap`, and no larger than 1 plus its error anywhere.
    pub fn sign(&mut self, gap: f64, tolerance: f64) -> Option<Circuit> {
        // By depth, the chain that leaves the widest gap.
        let mut prefixes = vec![Some(Prefix { stages: Vec::new(), gap, margin: 0.0 })];
        for depth in 1..=MOST_LEVELS {
            let mut widest = None::<Prefix>;
            let mut finished = Vec::new();
            for levels in 1..=depth.min(LAST_LEVELS) {
                let Some(prefix) = &prefixes[depth - levels] else { continue };
                let Some(plateau) = self.get(levels, prefix.gap) else { continue };
                let extended = |gain: f64| {
                    let mut stages = prefix.stages.clone();
                    stages.push(Stage::new(plateau.series.affine(gain, 0.0), prefix.margin, 0.0));
                    stages
                };
                let reached = Plateau {
                    series: plateau.series.clone(),
                    values: Interval { lo: plateau.floor(prefix.gap), hi: plateau.values.hi },
                };
                if reached.error() <= tolerance {
                    finished.push(Circuit::chain(extended(1.0 / reached.values.middle()), reached.error()));
                }
                let margin = MARGIN * reached.values.lo / reached.values.hi;
                let gap = reached.values.lo * reached.gain(margin) - margin;
                if (2..=INNER_LEVELS).contains(&levels) && widest.as_ref().is_none_or(|widest| gap > widest.gap) {
                    widest = Some(Prefix { stages: extended(reached.gain(margin)), gap, margin });
                }
            }
            if !finished.is_empty() {
                return cheapest(finished);
            }
            prefixes.push(widest);
        }
        None
    }
}

/// `None` where rounding spoils the polynomial, which happens only when a lower degree is already exact.
fn plateau(degree: usize, gap: f64) -> Option<Plateau> {
    // An odd polynomial is `t` times one in `t^2`, so its ripples are spaced like Chebyshev's points in `t^2`.
    let count = POINTS_PER_DEGREE * (degree + 1);
    let squares = Interval { lo: gap * gap, hi: 1.0 };
    let point = |j: usize| libm::sqrt(squares.at(libm::cos(PI * j as f64 / count as f64))).min(1.0);
    let points: Vec<_> = (0..=count).map(point).collect();
    let series = minimax(&points, &vec![1.0; points.len()], &(1..=degree).step_by(2).collect::<Vec<_>>())?;
    let values = envelope(&points.iter().map(|&t| series.eval(t)).collect::<Vec<_>>());
    let rise: Vec<_> = (0..=RISE_SAMPLES).map(|j| series.eval(gap * f64::from(j) / f64::from(RISE_SAMPLES))).collect();
    (values.lo > 0.0 && rise.is_sorted()).then_some(Plateau { series, values })
}
