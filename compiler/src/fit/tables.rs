//! Any function of a value on a grid, from a table of its results.
//!
//! | The points | Method | The argument's error |
//! | --- | --- | --- |
//! | Few, and no approximation before | The polynomial through them | Is magnified |
//! | Few jumps, few elements, or too much error for the others | A step at each jump | Is cleaned off |
//! | Any other | A cosine takes them to Chebyshev's nodes, where the polynomial through them is tame | Is magnified |

use std::f64::consts::PI;

use cer_bundle::clear::{Binary, Op, Tensor, Unary};

use super::elementwise::Applied;
use super::emit::{Claim, Emitter};
use super::{Argument, Demand, Use};
use crate::tensor::builder::Operand;
use crate::tensor::chebyshev::Series;
use crate::tensor::grids::Points;
use crate::tensor::interval::Interval;

/// One function may be made of so many comparisons of single elements, which fill some hundreds of ciphertexts.
pub const MOST_COMPARISONS: usize = 1 << 23;
/// So many cost no more than one.
pub const SLOTS: usize = 1 << 15;
/// Through more evenly spaced points, a polynomial swings over 500 times as far as its values.
const FEW_POINTS: usize = 16;
const MOST_NODES: usize = 4096;
/// The error that the argument of such a polynomial may carry, in steps.
const MARGIN: f64 = 1.0 / 64.0;
/// A polynomial gives way to steps, unless the least error of its argument leaves it this far within its tolerance.
const FLOOR_SAFETY: f64 = 4.0;
/// Of a coefficient, as a share of the largest value and for each point.
const ROUNDING: f64 = 8.0 * f64::EPSILON;

/// Some functions on the points `first + k * step`.
struct Table {
    first: f64,
    step: f64,
    /// The results of each function.
    rows: Vec<Vec<f64>>,
}

impl Table {
    fn len(&self) -> usize {
        self.rows[0].len()
    }

    fn range(&self) -> Interval {
        self.rows.iter().flatten().map(|&value| Interval::point(value)).reduce(Interval::hull).expect("it has a point")
    }

    /// The points at which some function differs from the point before.
    fn jumps(&self) -> Vec<usize> {
        (1..self.len()).filter(|&at| self.rows.iter().any(|row| row[at] != row[at - 1])).collect()
    }

    /// A number from each function, along the first of `1 + rank` axes.
    fn column(&self, rank: usize, f: impl Fn(&[f64]) -> f64) -> Tensor {
        Tensor::new([&[self.rows.len()], &vec![1; rank][..]].concat(), self.rows.iter().map(|row| f(row)).collect())
    }

    /// The series of `f(row, t)` for each row, which is a polynomial in `t`, with what a region of them may claim.
    fn series(&self, margin: f64, f: impl Fn(&[f64], f64) -> f64) -> (Vec<Series>, Claim) {
        let mut all: Vec<_> =
            self.rows.iter().map(|row| Series::of_polynomial(self.len() - 1, |t| f(row, t))).collect();
        let largest =
            all.iter().flat_map(|series| &series.0).fold(self.range().magnitude(), |most, term| term.abs().max(most));
        // Symmetry makes half of the terms zero.
        let terms = all.iter_mut().flat_map(|series| &mut series.0);
        terms.filter(|term| term.abs() < ROUNDING * largest).for_each(|term| *term = 0.0);
        let slope = all.iter().map(Series::slope).fold(0.0, f64::max);
        (all, Claim { margin, range: self.range(), slope, error: ROUNDING * largest * self.len() as f64 })
    }
}

/// The polynomial that has these values at 0, 1, 2 and so on, by Lagrange's formula.
fn through(values: &[f64], x: f64) -> f64 {
    let weight = |own: usize| {
        let others = (0..values.len()).filter(move |&other| other != own);
        others.map(|other| (x - other as f64) / (own as f64 - other as f64)).product::<f64>()
    };
    values.iter().enumerate().map(|(own, value)| value * weight(own)).sum()
}

impl Emitter<'_> {
    /// [`Op::Lookup`], of a whole index.
    pub fn look_up(&mut self, index: Argument, table: &Tensor, tolerance: f64, floor: f64) -> Applied {
        let width = table.shape()[1];
        let hull = index.range.hull();
        let [first, last] = [hull.lo, hull.hi].map(|end| (end.round() as usize).min(width - 1));
        let rows = table.data().chunks(width).map(|row| row[first..=last].to_vec()).collect();
        self.tabulated(index, &Table { first: first as f64, step: 1.0, rows }, tolerance, floor)
    }

    /// A comparison as a table, where its grid makes that the cheaper way.
    pub fn on_few_points(&mut self, f: Binary, x: Argument, tolerance: f64, own: &Use) -> Applied {
        let points @ Points { step, .. } = own.points;
        let hull = x.range.hull();
        let most = match f {
            Binary::Floor => MOST_NODES,
            _ => FEW_POINTS * usize::from(own.floor.is_finite()),
        };
        let first = (step > 0.0).then(|| points.first_from(hull.lo))?;
        let count =
            Some(((hull.hi - first) / step + 0.5).floor() + 1.0).filter(|count| (1.0..=most as f64).contains(count))?;
        // No element comes nearer to a jump than half a step, so a quarter serves as any gap.
        let row = (0..count as usize).map(|at| f.eval(first + at as f64 * step, step / 4.0)).collect();
        let (value, demand) = self.tabulated(x, &Table { first, step, rows: vec![row] }, tolerance, own.floor)?;
        Some((self.reshape(&value, x.range.lo.shape()), demand))
    }

    /// The functions lie along a new first axis. `floor` is as in [`Use`].
    fn tabulated(&mut self, x: Argument, table: &Table, tolerance: f64, floor: f64) -> Applied {
        let from = x.range.lo.shape();
        let shape = [&[table.rows.len()], from].concat();
        let jumps = table.jumps();
        let comparisons = jumps.len() * x.range.lo.len();
        let starts = table.column(from.len(), |row| row[0]);
        if jumps.is_empty() {
            return Some((starts.broadcast_to(&shape).into(), Demand::slope(Tensor::scalar(0.0))));
        }
        if table.len() == 2 {
            let slopes = table.column(from.len(), |row| (row[1] - row[0]) / table.step);
            let all = self.broadcast(x.value, &shape);
            let line = self.affine(&all, &slopes, &starts.zip(&slopes, |start, slope| start - slope * table.first));
            return Some((line, Demand::slope(Tensor::scalar(slopes.map(f64::abs).max()))));
        }
        let bears_floor = |(_, demand): &(Operand, Demand)| FLOOR_SAFETY * demand.slope.max() * floor <= tolerance;
        if floor.is_finite()
            && table.len() <= FEW_POINTS
            && let Some(applied) = Some(self.interpolated(x.value, table, &shape)).filter(bears_floor)
        {
            return Some(applied);
        }
        if comparisons > SLOTS
            && jumps.len() > 2
            && table.len() <= MOST_NODES
            && let Some(applied) =
                self.at_nodes(x, table, &shape, tolerance).filter(|own| floor.is_infinite() || bears_floor(own))
        {
            return Some(applied);
        }
        (comparisons <= MOST_COMPARISONS).then_some(())?;
        let thresholds = jumps.iter().map(|&at| table.first + (at as f64 - 0.5) * table.step).collect();
        let thresholds = Tensor::new([&[jumps.len()], &vec![1; from.len()][..]].concat(), thresholds);
        let rises = table.rows.iter().flat_map(|row| jumps.iter().map(|&at| row[at] - row[at - 1])).collect();
        let rises = Tensor::new(vec![table.rows.len(), jumps.len()], rises);
        let variation = Op::Sum { axes: vec![1] }.eval(&[&rises.map(f64::abs)]).max();
        let (steps, demand) =
            self.steps_at(x, &thresholds, &Tensor::scalar(table.step / 2.0), tolerance / variation, None)?;
        let steps = self.reshape(&steps, &[jumps.len(), x.range.lo.len()]);
        let risen = self.op(Op::MatMul, &[&rises.into(), &steps]);
        let risen = self.reshape(&risen, &shape);
        Some((self.add(&risen, &Operand::plain(&starts)), demand))
    }

    fn interpolated(&mut self, x: &Operand, table: &Table, shape: &[usize]) -> (Operand, Demand) {
        let places = Interval { lo: 0.0, hi: (table.len() - 1) as f64 }.widened(MARGIN);
        let (all, claim) = table.series(MARGIN / places.radius(), |row, t| through(row, places.at(t)));
        let domain = places * Interval::point(table.step) + Interval::point(table.first);
        let t = self.locate(x, domain);
        let t = self.broadcast(&t, shape);
        let demand = Demand {
            slope: Tensor::scalar(claim.slope / domain.radius()),
            margin: Tensor::scalar(MARGIN * table.step),
        };
        (self.region_of_each(&t, &all, &claim), demand)
    }

    fn at_nodes(&mut self, x: Argument, table: &Table, shape: &[usize], tolerance: f64) -> Applied {
        let spacing = PI / table.len() as f64;
        let margin = 1.0 - libm::cos(spacing / 2.0);
        let (all, claim) = table.series(margin, |row, t| row[(libm::acos(t) / spacing) as usize]);
        let gain = spacing / table.step;
        let shift = spacing / 2.0 - gain * table.first;
        let value = &self.affine(x.value, &Tensor::scalar(gain), &Tensor::scalar(shift));
        let range = &x.range.monotone(|end| end.map(|end| gain * end + shift));
        let (t, asked) =
            self.smooth(Unary::Cos, Argument { value, range }, (tolerance / claim.slope).min(margin / 4.0))?;
        let t = self.broadcast(&t, shape);
        let demand = Demand {
            slope: Tensor::scalar(claim.slope * gain),
            margin: Tensor::scalar(asked.margin.min().min(margin / 2.0) / gain),
        };
        Some((self.region_of_each(&t, &all, &claim), demand))
    }
}
