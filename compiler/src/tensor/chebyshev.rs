//! Chebyshev series on -1 .. 1, and their values on the grid `cos(pi j / n)` for `j` in `0 ..= n`.

use std::f64::consts::PI;

use cer_bundle::clear::{Op, Tensor};
use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::interval::Interval;

/// Grid points for each degree: a polynomial passes its extremes on such a grid by under 0.5% of its spread.
pub const OVERSAMPLING: usize = 16;
/// A generous allowance for float64's rounding in the values of a series, as a share of their size.
pub const SERIES_ROUNDING: f64 = 1e-13;
/// A short series is cheap to sample, so its range comes from at least so many intervals, which makes it tighter.
const FEWEST_INTERVALS: usize = 512;

/// The largest `|T_k(x)|` for `|x| <= reach`.
pub fn growth(k: usize, reach: f64) -> f64 {
    libm::cosh(k as f64 * libm::acosh(reach.max(1.0)))
}

/// The points `cos(pi j / n)`, from 1 down to -1, and the transform between values there and coefficients.
pub struct Grid {
    /// `exp(i pi j / n)` for `j` in `0 ..= n`.
    roots: Vec<Complex64>,
}

impl Grid {
    /// A grid with at least `intervals` intervals between its points.
    pub fn new(intervals: usize) -> Self {
        let n = intervals.max(2).next_power_of_two();
        let cos = |j: usize| libm::sin(PI * (0.5 - j as f64 / n as f64));
        Self { roots: (0..=n).map(|j| Complex64::new(cos(j), cos(j.abs_diff(n / 2)))).collect() }
    }

    pub fn points(&self) -> impl Iterator<Item = f64> {
        self.roots.iter().map(|root| root.re)
    }

    /// `sum over k of terms[k] cos(pi j k / n)` for each `j`, by a Fourier transform of length `2 n`.
    fn cosine_sums(&self, terms: &[f64]) -> Vec<f64> {
        let n = self.roots.len() - 1;
        let mut data = vec![Complex64::ZERO; 2 * n];
        for (k, &term) in terms.iter().enumerate() {
            data[k.reverse_bits() >> (usize::BITS - 1 - n.ilog2())].re = term;
        }
        for half in (0..=n.ilog2()).map(|stage| 1 << stage) {
            for block in data.chunks_exact_mut(2 * half) {
                let (low, high) = block.split_at_mut(half);
                for j in 0..half {
                    let turned = high[j] * self.roots[j * (n / half)];
                    (low[j], high[j]) = (low[j] + turned, low[j] - turned);
                }
            }
        }
        data[..=n].iter().map(|sum| sum.re).collect()
    }

    /// The series must have no more terms than the grid has points.
    pub fn values(&self, series: &Series) -> Vec<f64> {
        self.cosine_sums(&series.0)
    }

    /// The series that takes these values at the points.
    pub fn interpolate(&self, values: &[f64]) -> Series {
        let n = self.roots.len() - 1;
        let halved = |(j, value): (usize, &f64)| if j % n == 0 { value / 2.0 } else { *value };
        let sums = self.cosine_sums(&values.iter().enumerate().map(halved).collect::<Vec<_>>());
        Series(sums.iter().enumerate().map(|term| halved(term) * 2.0 / n as f64).collect())
    }
}

/// Bounds a function from its values on a grid that resolves it. Half the second difference covers what a crest, or
/// a kink, can hide between two points. Unbounded if a value is not a number.
pub fn envelope(values: &[f64]) -> Interval {
    if !values.iter().all(|value| value.is_finite()) {
        return Interval::around(f64::INFINITY);
    }
    let ends = Interval::between(values[0], values[values.len() - 1]);
    values.windows(3).fold(ends, |all, v| all.hull(Interval::between(v[1], v[1] - (v[0] - 2.0 * v[1] + v[2]) / 2.0)))
}

/// The coefficients of T0, T1, ...; never empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series(pub Vec<f64>);

impl Series {
    /// The series of `f`, which must be a polynomial of at most this degree.
    pub fn of_polynomial(degree: usize, f: impl Fn(f64) -> f64) -> Self {
        // The roots of T_n keep clear of the ends, where `f` may be a quotient of two zeros.
        let angles = (0..=degree).map(|j| PI * (j as f64 + 0.5) / (degree + 1) as f64);
        let samples: Vec<_> = angles.map(|angle| (angle, f(libm::cos(angle)))).collect();
        let coefficient = |k: usize| {
            let sum: f64 = samples.iter().map(|(angle, value)| value * libm::cos(k as f64 * angle)).sum();
            sum * if k == 0 { 1.0 } else { 2.0 } / (degree + 1) as f64
        };
        Self((0..=degree).map(coefficient).collect())
    }

    /// The polynomial that `op`, which is `Poly` or `Chebyshev`, makes of `coeffs`, with `domain` mapped to -1 .. 1.
    pub fn on(op: &Op, coeffs: &Tensor, domain: Interval) -> Self {
        let grid = Grid::new(coeffs.len());
        let points = Tensor::vector(grid.points().map(|t| domain.at(t)).collect());
        grid.interpolate(op.eval(&[&points, coeffs]).data()).truncated(coeffs.len() - 1)
    }

    pub fn degree(&self) -> usize {
        self.0.iter().rposition(|&coefficient| coefficient != 0.0).unwrap_or(0)
    }

    pub fn truncated(&self, degree: usize) -> Self {
        Self(self.0.iter().copied().take(degree + 1).collect())
    }

    /// `gain` times the series, plus `shift`.
    pub fn affine(&self, gain: f64, shift: f64) -> Self {
        let mut terms: Vec<_> = self.0.iter().map(|coefficient| gain * coefficient).collect();
        terms[0] += shift;
        Self(terms)
    }

    pub fn eval(&self, t: f64) -> f64 {
        let (b0, b1) = self.0.iter().rev().fold((0.0, 0.0), |(b1, b2), c| (c + 2.0 * t * b1 - b2, b1));
        b0 - t * b1
    }

    /// The series `E` and `O` for which this series is `E(T2(t)) + t O(T2(t))`.
    pub fn halves(&self) -> [Self; 2] {
        let mut odd: Vec<_> = self.0.iter().copied().skip(1).step_by(2).chain([0.0]).collect();
        // T_(2k+1) = 2t T_2k - T_(2k-1)
        for k in (0..odd.len() - 1).rev() {
            odd[k] = 2.0 * odd[k] - odd[k + 1];
        }
        odd[0] /= 2.0;
        [Self(self.0.iter().copied().step_by(2).collect()), Self(odd)].map(|half| half.truncated(half.degree()))
    }

    pub fn derivative(&self) -> Self {
        let mut terms = vec![0.0; self.0.len() + 1];
        for k in (1..self.0.len()).rev() {
            terms[k - 1] = terms[k + 1] + 2.0 * k as f64 * self.0[k];
        }
        terms[0] /= 2.0;
        Self(terms).truncated(self.0.len().saturating_sub(2))
    }

    /// An interval that holds every value of the series on -1 .. 1.
    pub fn range(&self) -> Interval {
        let range = envelope(&Grid::new((OVERSAMPLING * self.0.len()).max(FEWEST_INTERVALS)).values(self));
        range.widened(range.magnitude() * SERIES_ROUNDING)
    }

    /// The largest slope on -1 .. 1.
    pub fn slope(&self) -> f64 {
        self.derivative().range().magnitude()
    }
}
