//! `maximum` and `max`, and their opposites.

use cer_bundle::clear::{Move, Op, Tensor, shape};

use super::elementwise::Applied;
use super::emit::Emitter;
use super::{Argument, Demand};
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;
use crate::tensor::{Kind, Range};

/// 1 for the greatest, and -1 for the least.
pub type Direction = f64;

/// The first and the last power-of-two block along `axis`, which together cover it.
pub fn halves(from: &[usize], axis: usize) -> [Op; 2] {
    let strides = shape::strides(from);
    let mut shape = from.to_vec();
    shape[axis] = from[axis].next_power_of_two() / 2;
    let last = (from[axis] - shape[axis]) * strides[axis] as usize;
    [0, last].map(|start| Op::Move(Move::View { start, shape: shape.clone(), strides: strides.clone() }))
}

fn rounds(len: usize) -> u32 {
    len.next_power_of_two().ilog2()
}

fn paired(a: &Range, b: &Range, shape: &[usize], f: impl Fn(Interval, Interval) -> Interval) -> Range {
    Range::collect(shape, a.stretched(shape).zip(b.stretched(shape)).map(|(a, b)| f(a, b)))
}

impl Emitter<'_> {
    /// The greater or the lesser of each pair.
    pub fn extreme_of(&mut self, direction: Direction, [a, b]: [Argument; 2], tolerance: &Tensor) -> Applied {
        let range = paired(a.range, b.range, tolerance.shape(), |a, b| a - b);
        if range.hull().lo >= 0.0 || range.hull().hi <= 0.0 {
            let winner = if (range.hull().lo >= 0.0) == (direction > 0.0) { a } else { b };
            return Some((winner.value.clone(), Demand::slope(Tensor::scalar(1.0))));
        }
        // Against a constant, the secret is used once only.
        let [x, level] = if a.value.constant().is_some() { [b, a] } else { [a, b] };
        if level.value.constant().is_some() && self.builder.kind(x.value) == Kind::Secret {
            let [above, below] = if direction > 0.0 { [x, level] } else { [level, x] };
            let range = &paired(above.range, below.range, tolerance.shape(), |a, b| a - b);
            let value = &self.sub(above.value, below.value);
            let (excess, demand) = self.relu(Argument { value, range }, tolerance)?;
            return Some((self.op(if direction > 0.0 { Op::Add } else { Op::Sub }, &[level.value, &excess]), demand));
        }
        self.contest(direction, [a.value, b.value], &range, tolerance, Some(0.0))
    }

    /// `(a + b ± |a - b|) / 2`, where `a - b` lies in `range`. `earlier` is as for [`Emitter::abs`].
    fn contest(
        &mut self,
        direction: Direction,
        [a, b]: [&Operand; 2],
        range: &Range,
        tolerance: &Tensor,
        earlier: Option<f64>,
    ) -> Applied {
        let sum = self.add(a, b);
        let difference = self.sub(a, b);
        let (distance, demand) =
            self.abs(Argument { value: &difference, range }, &tolerance.map(|t| 2.0 * t), earlier.map(|e| 2.0 * e))?;
        let twice = self.op(if direction > 0.0 { Op::Add } else { Op::Sub }, &[&sum, &distance]);
        Some((self.scale(&twice, 0.5), demand))
    }

    /// A tournament over `axes`, which the result keeps with length 1. Unless `declare`, the analysis takes the result
    /// for exact, and the caller must allow for its being off by `tolerance`.
    pub fn extreme_over(
        &mut self,
        direction: Direction,
        x: Argument,
        axes: &[usize],
        tolerance: f64,
        declare: bool,
    ) -> Applied {
        let total: u32 = axes.iter().map(|&axis| rounds(x.range.lo.shape()[axis])).sum();
        let each = tolerance / f64::from(total.max(1));
        let mut value = x.value.clone();
        let mut range = x.range.clone();
        let mut slope = 1.0;
        let mut margin = f64::INFINITY;
        let mut error = 0.0;
        let mut left = total;
        for &axis in axes {
            while range.lo.shape()[axis] > 1 {
                let views = halves(range.lo.shape(), axis);
                let values = views.clone().map(|view| self.op(view, &[&value]));
                let ranges = views.map(|view| range.monotone(|end| view.eval(&[end])));
                let half = ranges[0].lo.shape();
                let mut differences = paired(&ranges[0], &ranges[1], half, |a, b| a - b).hull();
                // The analysis would add the errors of two rivals, though only the larger counts. So the last round
                // declares them all, and must be a real contest for that.
                left -= 1;
                let earlier = (declare && left == 0).then_some(error);
                if earlier.is_some_and(|error| error > 0.0) {
                    differences = Interval::around(differences.magnitude());
                }
                let rivals = [&values[0], &values[1]];
                let allowed = Tensor::scalar(each);
                let (winners, demand) =
                    self.contest(direction, rivals, &Range::full(half, differences), &allowed, earlier)?;
                let contested = differences.lo < 0.0 && differences.hi > 0.0;
                // `|a - b|` is taken to miss by at most half its largest value, and the winner has half of that error.
                let own = if contested { each.min(differences.magnitude() / 4.0) } else { 0.0 };
                error += own;
                let pick = |a: f64, b: f64| if direction > 0.0 { a.max(b) } else { a.min(b) };
                range = paired(&ranges[0], &ranges[1], half, |a, b| {
                    Interval { lo: pick(a.lo, b.lo), hi: pick(a.hi, b.hi) }.widened(own)
                });
                value = winners;
                slope *= 2.0;
                margin = margin.min(demand.margin.min() / slope);
            }
        }
        Some((self.bound(&value, &range), Demand { slope: Tensor::scalar(slope), margin: Tensor::scalar(margin) }))
    }
}
