//! The elements of given ranks, as `sort`, `median` and `top_k` need them. Both ways are right whatever the ties.
//!
//! **By thresholds.** An element of rank `k` is above a threshold if more than `n - k - 1` elements are. Counting the
//! thresholds that it is above finds its cell, and the next round cuts that cell up. An element near a threshold leaves only
//! that one in doubt.
//!
//! **By pairs.** Each element gets a slight lead in its comparisons with all others. It is marked for the ranks that it
//! could then have, and the result is the mean of those that are marked.

use cer_bundle::clear::{Move, Op, Tensor};

use super::elementwise::Applied;
use super::emit::Emitter;
use super::pairs::{LEAD_SHARE, mark_tolerance};
use super::tables::{MOST_COMPARISONS, SLOTS};
use super::{Argument, Demand};
use crate::tensor::Range;
use crate::tensor::builder::Operand;
use crate::tensor::grids::Points;
use crate::tensor::interval::Interval;

const MOST_ROUNDS: usize = 8;
/// Off a grid, a threshold's gap is this share of a cell. A round leaves a cell and two gaps.
const GAP: f64 = 0.25;
/// Of the tolerance, the share for half of what the last round leaves. The rest is for the polynomials.
const CELL_SHARE: f64 = 0.9;
/// A count is compared with a gap of a half, and its terms may be off by this much in all.
const COUNT_ERROR: f64 = 1.0 / 16.0;
/// The shares of the last gap that the earlier rounds' errors may take, and the argument's.
const ROUNDS_MARGIN: f64 = 1.0 / 16.0;
const ARGUMENT_MARGIN: f64 = 1.0 / 8.0;
/// In comparisons of whole ciphertexts: the cost of the depth of one, which is mostly a bootstrap, and of a division.
const DEPTH_COST: f64 = 1.5;
const DIVISION_COST: f64 = 2.5;

/// The rows that are sorted.
struct Rows<'a> {
    /// A matrix.
    value: Operand,
    count: usize,
    len: usize,
    hull: Interval,
    ranks: &'a [usize],
    /// The step of their grid, where that is coarser than the tolerance. The hull then starts on it.
    step: Option<f64>,
    tolerance: f64,
}

/// One round of thresholds, which lie one cell apart from the least value that is still possible.
struct Round {
    cells: usize,
    cell: f64,
    gap: f64,
}

/// The cost of so many comparisons, one lot after another, unless a lot is too large.
fn cost(lots: impl IntoIterator<Item = usize>) -> f64 {
    let of = |lot: usize| if lot > MOST_COMPARISONS { f64::INFINITY } else { DEPTH_COST + lot.div_ceil(SLOTS) as f64 };
    lots.into_iter().map(of).sum()
}

impl Rows<'_> {
    fn rounds(&self, count: usize) -> Vec<Round> {
        let mut width = 2.0 * self.hull.radius();
        let round = |left: usize| {
            let root = |ratio: f64| libm::pow(ratio, 1.0 / left as f64);
            let Some(step) = self.step else {
                let cells = ((1.0 + 2.0 * GAP) * root(width / (2.0 * CELL_SHARE * self.tolerance))).ceil().max(2.0);
                let cell = width / cells;
                width = (1.0 + 2.0 * GAP) * cell;
                return Round { cells: cells as usize, cell, gap: GAP * cell };
            };
            let points = (width / step).round() + 1.0;
            let cells = root(points).ceil().max(2.0);
            let cell = (points / cells).ceil() * step;
            width = cell - step;
            Round { cells: cells as usize, cell, gap: step / 2.0 }
        };
        (1..=count).rev().map(round).collect()
    }

    fn cost_of(&self, rounds: &[Round]) -> f64 {
        let lots = |(at, round): (usize, &Round)| {
            let of_each = round.cells.saturating_mul(self.count);
            // In the first round all ranks have the same thresholds.
            [self.len * if at == 0 { 1 } else { self.ranks.len() }, self.ranks.len()]
                .map(|own| of_each.saturating_mul(own))
        };
        cost(rounds.iter().enumerate().flat_map(lots))
    }

    fn cost_by_pairs(&self) -> f64 {
        DIVISION_COST + cost([self.len, 2 * self.ranks.len()].map(|own| (self.count * self.len).saturating_mul(own)))
    }
}

impl Emitter<'_> {
    /// [`Op::Ranked`].
    pub fn ranked(&mut self, x: Argument, ranks: &[usize], points: Points, tolerance: f64) -> Applied {
        let mut shape = x.range.lo.shape().to_vec();
        let len = std::mem::replace(shape.last_mut()?, ranks.len());
        let count = x.range.lo.len() / len;
        let mut hull = x.range.hull();
        if len == 1 || hull.radius() == 0.0 {
            let indices = (0..count).flat_map(|row| ranks.iter().map(move |_| row * len)).collect();
            return Some((
                self.op(Op::Move(Move::Gather { shape, indices }), &[x.value]),
                Demand::slope(Tensor::scalar(1.0)),
            ));
        }
        let tolerance = tolerance.min(hull.radius() / 2.0);
        let step = Some(points.step).filter(|&step| step > tolerance);
        hull.lo = step.map_or(hull.lo, |_| points.first_from(hull.lo).min(hull.hi));
        let rows = Rows { value: self.reshape(x.value, &[count, len]), count, len, hull, ranks, step, tolerance };
        let plans = (1..=MOST_ROUNDS).map(|count| rows.rounds(count));
        let rounds = plans.min_by(|a, b| rows.cost_of(a).total_cmp(&rows.cost_of(b)))?;
        let (value, demand) = match [rows.cost_of(&rounds), rows.cost_by_pairs()] {
            [f64::INFINITY, f64::INFINITY] => return None,
            [thresholds, pairs] if thresholds <= pairs => self.by_thresholds(&rows, &rounds)?,
            _ => self.by_pairs(&rows)?,
        };
        Some((self.reshape(&value, &shape), demand))
    }

    /// The step of a value that is at most `size`.
    fn step_within(&mut self, value: &Operand, size: f64, gap: f64, tolerance: f64) -> Option<Operand> {
        let range = &Range::full(self.builder.shape(value), Interval::around(size));
        Some(self.step(Argument { value, range }, &Tensor::scalar(gap), tolerance, None)?.0)
    }

    fn by_thresholds(&mut self, rows: &Rows, rounds: &[Round]) -> Applied {
        let Rows { count, len, hull, ranks, .. } = *rows;
        let last = rounds.last()?;
        let spare = if rows.step.is_some() { rows.tolerance } else { (1.0 - CELL_SHARE) * rows.tolerance };
        let error = spare.min(ROUNDS_MARGIN * last.gap) / rounds.len() as f64;
        let needed = Tensor::vector(ranks.iter().map(|&rank| (len - rank) as f64 - 0.5).collect());
        let most_excess = needed.max().max(len as f64 - needed.min());
        let needed = needed.into();
        let x = self.reshape(&rows.value, &[count, 1, len]);
        // The least that each result can still be, as `[row, rank, 1]` once they differ.
        let mut least = Operand::scalar(hull.lo);
        for &Round { cells, cell, gap } in rounds {
            let shift = if rows.step.is_some() { gap } else { 0.0 };
            let offsets =
                Tensor::new(vec![cells - 1, 1, 1, 1], (1..cells).map(|at| at as f64 * cell - shift).collect());
            let reach = 2.0 * hull.radius() + if least.constant().is_some() { cell } else { cells as f64 * cell };
            // A threshold that was in doubt has magnified the noise.
            if rows.step.is_none() {
                least = self.with_equal_copies(&least);
            }
            let above_least = self.sub(&x, &least);
            let leads = self.sub(&above_least, &offsets.into());
            let above = self.step_within(&leads, reach, gap, COUNT_ERROR / len as f64)?;
            let counts = self.op(Op::Sum { axes: vec![3] }, &[&above]);
            let excess = self.sub(&counts, &needed);
            let passed = self.step_within(&excess, most_excess, 0.5, error / (cell * cells as f64))?;
            let passed = self.op(Op::Sum { axes: vec![0] }, &[&passed]);
            let rise = self.affine(&passed, &Tensor::scalar(cell), &Tensor::scalar(shift - gap));
            let rise = self.reshape(&rise, &[count, ranks.len(), 1]);
            least = self.add(&least, &rise);
        }
        let doubt = if rows.step.is_some() { 0.0 } else { last.cell / 2.0 + last.gap };
        let middle = self.add(&least, &Operand::scalar(doubt));
        let demand = Demand { slope: Tensor::scalar(0.0), margin: Tensor::scalar(ARGUMENT_MARGIN * last.gap) };
        Some((self.doubt(&middle, hull, doubt), demand))
    }

    fn by_pairs(&mut self, rows: &Rows) -> Applied {
        let Rows { count, len, hull, ranks, tolerance, .. } = *rows;
        let size = hull.radius();
        let lead = rows.step.unwrap_or(LEAD_SHARE * tolerance) / 2.0;
        let x = self.sub(&rows.value, &Operand::scalar(hull.middle()));
        let rivals = self.op(Op::Move(Move::Transpose { axes: vec![1, 0] }), &[&x]);
        let rivals = self.reshape(&rivals, &[len, count, 1]);
        let difference = self.sub(&x, &rivals);
        let leads = self.add(&difference, &Operand::scalar(lead));
        let wins = self.step_within(&leads, 2.0 * size + lead, lead, COUNT_ERROR / len as f64)?;

        // An element can have rank `k` if it wins more than `k` times, and loses at least `len - k` times.
        let [won, lost] = [0, 2].map(|axis| self.op(Op::Sum { axes: vec![axis] }, &[&wins]));
        let lost = self.op(Op::Move(Move::Transpose { axes: vec![1, 0] }), &[&lost]);
        let [won, lost] = [won, lost].map(|counts| self.reshape(&counts, &[1, 1, count, len]));
        let both = self.op(Op::Move(Move::Concat { axis: 0 }), &[&won, &lost]);
        let needed = ranks.iter().map(|&rank| rank + 1).chain(ranks.iter().map(|&rank| len - rank));
        let needed = Tensor::new(vec![2, ranks.len(), 1, 1], needed.map(|times| times as f64 - 0.5).collect());
        let excess = self.sub(&both, &needed.into());
        let holds = self.step_within(&excess, len as f64, 0.5, mark_tolerance(len, size, tolerance) / 2.0)?;
        // Wins and losses add up to more than `len`, so one of the two always holds.
        let held = self.op(Op::Sum { axes: vec![0] }, &[&holds]);
        let marks = self.sub(&held, &Operand::scalar(1.0));
        let marks = self.doubt(&marks, Interval { lo: 0.0, hi: 1.0 }, 0.0);

        let mean = self.mean_of_marked(&x, &marks, size, tolerance)?;
        let mean = self.doubt(&mean, Interval::around(size), if rows.step.is_some() { 0.0 } else { 2.0 * lead });
        let mean = self.op(Op::Move(Move::Transpose { axes: vec![1, 0] }), &[&mean]);
        let demand = Demand { slope: Tensor::scalar(len as f64), margin: Tensor::scalar(ARGUMENT_MARGIN * lead) };
        Some((self.add(&mean, &Operand::scalar(hull.middle())), demand))
    }
}
