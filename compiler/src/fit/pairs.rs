//! `max` and `min` by comparing all pairs at once, where a ciphertext has room for them.
//!
//! Each element is given a slight lead in its comparisons. So the largest wins them all, whatever the ties, and only those
//! close to it can do so too. The result is the mean of the winners. More elements take several such rounds.

use cer_bundle::clear::{Move, Op, Tensor};

use super::comparisons::Lead;
use super::elementwise::{Accuracy, Applied};
use super::emit::Emitter;
use super::extremes::Direction;
use super::power::Law;
use super::{Argument, Demand, LOOSEST_RELATIVE};
use crate::tensor::Range;
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;

/// A round compares at most the slots of one ciphertext, in heats of 2^3 to 2^6 elements. A smaller heat is no shallower
/// than a tournament, and a larger one magnifies noise too much.
const MOST_PAIRS: usize = 1 << 15;
const HEAT_BITS: [u32; 2] = [3, 6];
/// Of a round's tolerance: twice the lead, the division's error, and what the losers' marks add.
pub const LEAD_SHARE: f64 = 0.7;
const DIVISION_SHARE: f64 = 0.15;
const MARK_SHARE: f64 = 0.1;
/// A mark's error reaches the result through both sums, by so many times the heat's length and the values' size.
const MARK_SLOPE: f64 = 2.5;
/// The share of the lead that the arguments' errors may take.
const MARGIN: f64 = 1.0 / 8.0;
/// What a round declares must be so many times finer, for each element of the next heat, since the analysis adds it up there.
const FINER: f64 = 8.0;

/// The length of the heats in each round, if a tensor of this shape has room for them.
pub fn heats(shape: &[usize], axes: &[usize]) -> Option<Vec<usize>> {
    let bits = axes.iter().map(|&axis| shape[axis]).product::<usize>().next_power_of_two().ilog2();
    let room = (MOST_PAIRS / shape.iter().product::<usize>()).checked_ilog2()?.min(HEAT_BITS[1]);
    (room.min(bits) >= HEAT_BITS[0]).then_some(())?;
    let rounds = bits.div_ceil(room);
    Some((0..rounds).map(|round| 1 << ((bits + round) / rounds)).collect())
}

impl Emitter<'_> {
    /// Over `axes`, in rounds with these [`heats`]. The result is a vector.
    pub fn extreme_by_pairs(
        &mut self,
        direction: Direction,
        x: Argument,
        axes: &[usize],
        heats: &[usize],
        tolerance: f64,
    ) -> Applied {
        let from = x.range.lo.shape();
        let kept = (0..from.len()).filter(|axis| !axes.contains(axis));
        let in_rows =
            self.op(Op::Move(Move::Transpose { axes: kept.chain(axes.iter().copied()).collect() }), &[x.value]);
        let mut len: usize = axes.iter().map(|&axis| from[axis]).product();
        let rows = x.range.lo.len() / len;
        let hull = x.range.hull();
        let mut value = self.affine(&in_rows, &Tensor::scalar(direction), &Tensor::scalar(-direction * hull.middle()));

        // A larger lead would leave nothing to compare.
        let each = tolerance.min(hull.radius()) / heats.len() as f64;
        let mut slope = 1.0;
        let mut margin = f64::INFINITY;
        for (round, &heat) in heats.iter().enumerate() {
            let heat = heat.min(len);
            let count = len.div_ceil(heat);
            // The last heat of a row is filled up with its last element.
            let indices = (0..rows).flat_map(|row| (0..count * heat).map(move |at| row * len + at.min(len - 1)));
            let shape = vec![rows * count, heat];
            let rivals = self.op(Op::Move(Move::Gather { shape, indices: indices.collect() }), &[&value]);
            let finer = heats[round + 1..].iter().map(|&next| FINER * next as f64).product::<f64>();
            let (winners, asked) =
                self.mean_of_winners(&rivals, hull.radius(), LEAD_SHARE * each / 2.0, each / finer)?;
            value = winners;
            margin = margin.min(asked / slope);
            slope *= heat as f64;
            len = count;
        }
        // A mean of the elements lies among them, and no round moves it by more than twice its lead.
        let value = self.doubt(&value, Interval::around(hull.radius()), LEAD_SHARE * each * heats.len() as f64);
        let value = self.affine(&value, &Tensor::scalar(direction), &Tensor::scalar(hull.middle()));
        Some((value, Demand { slope: Tensor::scalar(slope), margin: Tensor::scalar(margin) }))
    }

    /// Of each row of a matrix whose elements are at most `size`, and the error that those may carry. What the analysis is
    /// told of takes its shares of `tolerance`.
    fn mean_of_winners(&mut self, x: &Operand, size: f64, lead: f64, tolerance: f64) -> Option<(Operand, f64)> {
        let shape = self.builder.shape(x).to_vec();
        let rivals = Argument { value: x, range: &Range::full(&shape, Interval::around(size)) };
        let of_a_mark = mark_tolerance(shape[1], size, tolerance);
        let (marks, asked) = self.beats_all(rivals, 1, Lead::OverAll(lead), of_a_mark, MARGIN)?;
        Some((self.mean_of_marked(x, &marks, size, tolerance)?, asked.margin.min()))
    }

    /// Along the last axis, where each mark is in 0 .. 1, at least one is 1, and no element is larger than `size`.
    pub fn mean_of_marked(&mut self, x: &Operand, marks: &Operand, size: f64, tolerance: f64) -> Option<Operand> {
        let mut rows = self.builder.shape(marks).to_vec();
        let len = rows.pop()? as f64;
        let terms = self.mul(marks, x);
        let [total, count] = [&terms, marks].map(|terms| self.op(Op::Sum { axes: vec![rows.len()] }, &[terms]));
        // The division's error is declared for a total that can be this large, whatever the slots show.
        let total = self.doubt(&total, Interval::around(len * size), 0.0);
        let count = Argument { value: &count, range: &Range::full(&rows, Interval { lo: 1.0, hi: len }) };
        let share = (DIVISION_SHARE * tolerance / size).min(LOOSEST_RELATIVE);
        let (inverse, _) =
            self.law(Law::Power(-1.0), count, &Tensor::scalar(1.0), Accuracy::Relative { share, reach: 1.0 / len })?;
        let mean = self.mul(&total, &inverse);
        Some(self.bound(&mean, &Range::full(&[], Interval::around(size))))
    }
}

/// What each of so many marks may be off by, in [`Emitter::mean_of_marked`].
pub fn mark_tolerance(len: usize, size: f64, tolerance: f64) -> f64 {
    MARK_SHARE * tolerance / (MARK_SLOPE * len as f64 * size)
}
