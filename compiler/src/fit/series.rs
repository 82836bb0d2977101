//! Fits one Chebyshev series to a function on -1 .. 1.

use super::remez::{in_units, minimax};
use crate::tensor::chebyshev::{Grid, OVERSAMPLING, SERIES_ROUNDING, Series, envelope};
use crate::tensor::interval::Interval;

/// Above this many terms a chain of small polynomials is cheaper than one large one.
pub const USUAL_DEGREE: usize = 255;
/// A series of relative accuracy takes at most so many levels.
const RELATIVE_LEVELS: u32 = 7;
/// A minimax polynomial seldom beats the truncated series by more than this.
const MINIMAX_GAIN: f64 = 2.6;
/// A safety factor on the steepest chord, since the slope between two grid points may be steeper.
const CHORD_SAFETY: f64 = 1.02;
/// A series misses by at most the radius of its function's range over this, so that it is never a constant.
const RADIUS_OVER_ERROR: f64 = 4.0;
/// A coefficient is dropped only below the tolerance over this: a tuned threshold, so that dropping costs little.
const TOLERANCE_OVER_NEGLIGIBLE: f64 = 1024.0;
/// A dropped coefficient is also below this share of the function's size, however loose the tolerance.
const NEGLIGIBLE_SHARE: f64 = 1e-9;
/// A coefficient below this share of the function's size is float64's rounding, and is always dropped.
const ROUNDING_SHARE: f64 = 2e-16;

pub struct Fit {
    pub series: Series,
    pub error: f64,
    /// The largest slope of the function, not of the series.
    pub slope: f64,
}

/// A function's values on a grid.
pub struct Samples {
    grid: Grid,
    values: Vec<f64>,
    most_degree: usize,
}

/// The series of least depth, and then of low degree, within `tolerance` of `f`.
pub fn fit(f: impl Fn(f64) -> f64, tolerance: f64) -> Option<Fit> {
    fit_up_to(USUAL_DEGREE, f, tolerance)
}

pub fn fit_up_to(degree: usize, f: impl Fn(f64) -> f64, tolerance: f64) -> Option<Fit> {
    Samples::new(degree, |points| points.into_iter().map(f).collect()).fit(tolerance)
}

/// As [`fit`] for a positive `f`, where the tolerance and the error are shares of it. Where it is steep, as a power is near
/// zero, that takes a fraction of the degree.
pub fn fit_relative(f: impl Fn(f64) -> f64, tolerance: f64) -> Option<Fit> {
    let at = |degree: usize| {
        let samples = Samples::new(degree, |points| points.into_iter().map(&f).collect());
        let Samples { grid, values, .. } = &samples;
        let series = in_units(&Vec::from_iter(grid.points()), values, values, &Vec::from_iter(0..=degree))?;
        let shares: Vec<_> = grid.values(&series).iter().zip(values).map(|(p, f)| p / f - 1.0).collect();
        let error = envelope(&shares).magnitude();
        (error <= tolerance).then(|| Fit { series, error, slope: samples.slope() })
    };
    let (most, deepest) = (1..=RELATIVE_LEVELS).find_map(|levels| Some(((1 << levels) - 1, at((1 << levels) - 1)?)))?;
    let degrees = Vec::from_iter(most / 2 + 1..most);
    let least = degrees.get(degrees.partition_point(|&degree| at(degree).is_none()));
    least.and_then(|&degree| at(degree)).or(Some(deepest))
}

impl Samples {
    /// `f` maps points to values.
    pub fn new(most_degree: usize, f: impl FnOnce(Vec<f64>) -> Vec<f64>) -> Self {
        let grid = Grid::new(OVERSAMPLING * (most_degree + 1));
        Self { values: f(grid.points().collect()), grid, most_degree }
    }

    pub fn range(&self) -> Interval {
        envelope(&self.values)
    }

    fn error(&self, series: &Series) -> f64 {
        let errors: Vec<_> = self.grid.values(series).iter().zip(&self.values).map(|(p, f)| p - f).collect();
        envelope(&errors).magnitude()
    }

    /// The steepest chord, with room for what lies between the points.
    fn slope(&self) -> f64 {
        let points: Vec<_> = self.grid.points().collect();
        let chord = |(t, f): (&[f64], &[f64])| ((f[1] - f[0]) / (t[1] - t[0])).abs();
        CHORD_SAFETY * points.windows(2).zip(self.values.windows(2)).map(chord).fold(0.0, f64::max)
    }

    pub fn fit(&self, tolerance: f64) -> Option<Fit> {
        let range = self.range();
        if !range.magnitude().is_finite() {
            return None;
        }
        // A constant would leave no secret to carry the error, so the series must follow the function a little.
        let tolerance = tolerance.min((range.radius() / RADIUS_OVER_ERROR).max(range.magnitude() * SERIES_ROUNDING));
        let mut full = self.grid.interpolate(&self.values).truncated(self.most_degree);
        // This also drops the terms that symmetry makes zero.
        let negligible = (tolerance / TOLERANCE_OVER_NEGLIGIBLE)
            .min(range.magnitude() * NEGLIGIBLE_SHARE)
            .max(range.magnitude() * ROUNDING_SHARE);
        full.0
            .iter_mut()
            .filter(|coefficient| coefficient.abs() < negligible)
            .for_each(|coefficient| *coefficient = 0.0);

        let degrees: Vec<_> = (1..=self.most_degree).collect();
        let degree = 1 + degrees.partition_point(|&degree| self.error(&full.truncated(degree)) > tolerance);
        let shallower = (1 << degree.ilog2()) - 1;
        let candidates = [self.minimax(&full.truncated(shallower), tolerance), Some(full.truncated(degree))];
        candidates.into_iter().flatten().find_map(|series| {
            let error = self.error(&series);
            (error <= tolerance).then(|| Fit { series, error, slope: self.slope() })
        })
    }

    /// Improves a truncated series that narrowly misses the tolerance.
    fn minimax(&self, start: &Series, tolerance: f64) -> Option<Series> {
        let top = start.0.len() - 1;
        if top == 0 || self.error(start) > MINIMAX_GAIN * tolerance {
            return None;
        }
        let lacks = |parity: usize| (1..=top).all(|k| k % 2 != parity || start.0[k] == 0.0);
        // A symmetric series is fitted on half the grid, and an odd one keeps its constant term and skips zero.
        let (first, step, constant, len) = match (lacks(0), lacks(1)) {
            (true, true) => return None,
            (true, false) => (1, 2, start.0[0], self.values.len() / 2),
            (false, true) => (0, 2, 0.0, self.values.len() / 2 + 1),
            (false, false) => (0, 1, 0.0, self.values.len()),
        };
        if top / step > USUAL_DEGREE {
            return None;
        }
        let stride = ((self.values.len() - 1) / (2 * OVERSAMPLING * (top + 1))).max(1);
        let samples = self.grid.points().zip(self.values.iter().map(|value| value - constant));
        let (points, targets): (Vec<_>, Vec<_>) = samples.take(len).step_by(stride).unzip();
        let degrees: Vec<_> = (first..=top).step_by(step).collect();
        Some(minimax(&points, &targets, &degrees)?.affine(1.0, constant))
    }
}
