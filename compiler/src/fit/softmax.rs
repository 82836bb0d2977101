//! `softmax`: `exp` over its sum. Where the argument's range is too wide for that, a rough `max` is subtracted first, or
//! a flatter softmax is squared. Where samples show how narrow its first sums are, that need not be so flat.

use cer_bundle::clear::{Op, Tensor};

use super::elementwise::{Accuracy, Applied};
use super::emit::Emitter;
use super::power::Law;
use super::quotients::product;
use super::{Argument, Demand, LOOSEST_RELATIVE, Lowered, SLOPE_SAFETY, Use};
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;
use crate::tensor::watch::{Watch, Zone};
use crate::tensor::{Range, Sharpness};

/// The most bits that `exp` over its sum may need.
const DIRECT_BITS: f64 = 26.0;
/// How far the `max` may be off. Any shift gives the same result.
const ROUGH: f64 = 0.5;
/// The widest range of the argument of the flat softmax, which is then squared.
const FLAT_WIDTH: f64 = 8.001;
/// Each square magnifies the worst error hundreds of times, so the analysis can follow only a few.
const WIDEST_ANALYSED: f64 = 4.0 * FLAT_WIDTH;
/// How far the sum of a row may be from 1 before each square.
const ROUGH_SUM: f64 = 0.25;
/// Where the first sums are calibrated, the greatest is at most so many times the least, and that at least this. Beyond
/// either, noise would ask for a larger scale.
const WIDEST_SUMS: f64 = 4096.0;
const LEAST_SUM: f64 = 1.0 / 512.0;
/// The guard on such a row watches its sum after the division, which is this near to 1 in a sound run.
const WATCHED_SUM: f64 = 0.125;
const SUM_SHARPNESS: Sharpness = Sharpness(4);
/// The slope of a square, times that of the rough reciprocal before it over the exact one's.
const THROUGH_A_SQUARE: f64 = 6.25;
/// A tuned threshold: on a narrower range, subtracting a rough `max` would save too few bits to be worth its depth.
const NARROW_WIDTH: f64 = 4.0;
/// The division gets half of the tolerance, less a safety margin that covers its [`super::RELATIVE_SAFETY`].
const TOLERANCE_OVER_DIVISION: f64 = 2.4;

/// A softmax whose argument is halved so many times.
struct Flat<'a> {
    /// The argument lies at most `width` below the top of its row.
    tops: &'a Tensor,
    width: f64,
    squares: i32,
    /// The range of the sum of a row's exponentials, and the guard that it needs unless it is proved.
    sums: Interval,
    watch: Option<Watch>,
}

impl Flat<'_> {
    /// The one with the fewest squares that these [`Use::log_sums`] allow, if they narrow anything.
    fn calibrated(&self, log_sums: &[Interval], watch: Watch) -> Option<Self> {
        let with = |(squares, logs): (i32, &Interval)| {
            let less = |log: f64, top: f64| libm::exp(log - libm::ldexp(top, -squares));
            let hi = less(logs.hi, self.tops.min()).min(self.sums.hi);
            let lo = less(logs.lo, self.tops.max()).min(hi / 2.0);
            Self { squares, sums: Interval { lo, hi }, watch: Some(watch), ..*self }
        };
        let will_do = |Self { squares, sums, .. }: &Self| match *squares < self.squares {
            true => sums.lo >= LEAST_SUM.max(sums.hi / WIDEST_SUMS),
            false => *squares > 0 && sums.lo > self.sums.lo,
        };
        (0..=self.squares).zip(log_sums).map(with).find(will_do)
    }
}

fn rows_of(shape: &[usize], axis: usize) -> Vec<usize> {
    [&shape[..axis], &[1], &shape[axis + 1..]].concat()
}

/// No quotient of a term by its sum exceeds 1, which is also the largest term.
fn exact(share: f64) -> Accuracy<'static> {
    Accuracy::Relative { share, reach: 1.0 }
}

impl Emitter<'_> {
    pub fn softmax(
        &mut self,
        x: Argument,
        mask: Option<Argument>,
        axis: usize,
        tolerance: f64,
        own: &Use,
    ) -> Option<Lowered> {
        let shape = x.range.lo.shape();
        let tolerance = tolerance.min(LOOSEST_RELATIVE);
        let rows = rows_of(shape, axis);
        let reduce = |op: Op, x: &Tensor| op.eval(&[&x.broadcast_to(shape)]).reshaped(&rows);
        let tops = reduce(Op::Max { axes: vec![axis] }, &x.range.hi);
        let width = tops.zip(&x.range.lo, |top, lo| top - lo).max();
        let kept = mask.map_or(Tensor::scalar(1.0), |mask| mask.range.lo.map(|lo| f64::from(lo > 0.5)));
        let len = shape[axis] as f64;
        if len == 1.0 {
            let demands = vec![Demand::slope(Tensor::scalar(0.0)); 2];
            return Some(Lowered { value: Operand::scalar(1.0), demands });
        }

        // Each way gives a `shifted` whose exponentials, less `tops`, are at most 1 and sum to at least `least`.
        let least_sum = |gain: f64| {
            let lows = product(&kept, &x.range.lo.zip(&tops, |lo, top| libm::exp(gain * (lo - top))));
            reduce(Op::Sum { axes: vec![axis] }, &lows).min().max(libm::exp(-gain * width))
        };
        let direct = least_sum(1.0);
        let mut growth = 1.0;
        let mut margin = f64::INFINITY;
        let mut through_mask = 0.0;
        let is_direct = libm::log2(len / (direct * tolerance)) <= DIRECT_BITS || width < NARROW_WIDTH;
        let (shifted, tops, width, least) = if is_direct {
            (x.value.clone(), tops, width, direct)
        } else if self.library.typical || width <= WIDEST_ANALYSED && self.library.takes_wide_way() {
            let squares = libm::log2(width / FLAT_WIDTH).ceil().max(0.0);
            let sums = Interval { lo: least_sum(libm::exp2(-squares)), hi: len };
            let flat = Flat { tops: &tops, width, squares: squares as i32, sums, watch: None };
            let check = own.check.as_ref().filter(|_| self.library.typical);
            let flat = check.and_then(|check| flat.calibrated(&own.log_sums, check.watch)).unwrap_or(flat);
            return self.softmax_by_squares(x.value, mask, axis, flat, tolerance);
        } else {
            // Elements that the mask drops sink to the bottom, where they cannot be the largest.
            let mut raised = self.sub(x.value, &Operand::plain(&tops.map(|top| top - width)));
            if let Some(mask) = mask {
                raised = self.mul(&raised, mask.value);
                through_mask = width;
            }
            let range = Range::full(shape, Interval { lo: 0.0, hi: width });
            let (top, asked) =
                self.extreme_over(1.0, Argument { value: &raised, range: &range }, &[axis], ROUGH, false)?;
            growth = 1.0 + asked.slope.max();
            margin = asked.margin.min();
            (self.sub(&raised, &top), Tensor::scalar(ROUGH), width + 2.0 * ROUGH, libm::exp(-2.0 * ROUGH))
        };

        // An error e in each exponential moves a result by e / least, and through the sum by `len` times that.
        let spread = SLOPE_SAFETY * (1.0 + len) / least;
        let (mut terms, asked) =
            self.exp_below(&shifted, &tops, width, (tolerance / 2.0).min(LOOSEST_RELATIVE / 2.0) / spread)?;
        if let Some(mask) = mask {
            terms = self.mul(&terms, mask.value);
        }
        let (value, total) =
            self.over_sum(&terms, axis, Interval { lo: least, hi: len }, exact(tolerance / TOLERANCE_OVER_DIVISION))?;

        let slope = growth * asked.slope.max();
        let for_sum = total.margin.min() / (2.0 * len);
        let margin = margin.min(asked.margin.min() / growth).min(for_sum / slope);
        let demand = |slope: f64, margin: f64| Demand { slope: Tensor::scalar(slope), margin: Tensor::scalar(margin) };
        let demands = vec![
            demand(slope * spread, margin),
            demand((1.0 + slope * through_mask) * spread, for_sum.min(margin / through_mask)),
        ];
        Some(Lowered { value, demands })
    }

    /// The softmax of `2 x` is the square of that of `x`, over its sum. A row may have any factor until the last sum, so
    /// the others are rough. That has half the depth of a `max`.
    fn softmax_by_squares(
        &mut self,
        x: &Operand,
        mask: Option<Argument>,
        axis: usize,
        flat: Flat,
        tolerance: f64,
    ) -> Option<Lowered> {
        let Flat { tops, width, squares, sums: first, mut watch } = flat;
        let len = self.builder.shape(x)[axis] as f64;
        let gain = libm::exp2(-f64::from(squares));
        let later = Interval { lo: (1.0 - ROUGH_SUM).powi(2) / len, hi: (1.0 + ROUGH_SUM).powi(2) };
        // What an error in each term does to the result, at the worst and typically.
        let through = |sums: Interval| SLOPE_SAFETY * (1.0 + len) / sums.lo;
        let spread = through(first) * (THROUGH_A_SQUARE * through(later)).powi(squares);
        let (of_a_term, of_the_sum) = match self.library.typical {
            true if watch.is_some() => (tolerance * gain * first.lo / len.sqrt(), tolerance),
            true => (tolerance * gain * libm::exp(-width * gain), tolerance),
            false => (tolerance / 2.0 / spread, tolerance / TOLERANCE_OVER_DIVISION),
        };
        let flattened = self.scale(x, gain);
        let (mut terms, asked) = self.exp_below(&flattened, &tops.map(|top| top * gain), width * gain, of_a_term)?;
        if let Some(mask) = mask {
            terms = self.mul(&terms, mask.value);
        }
        let rough =
            if self.library.typical { exact(ROUGH_SUM) } else { Accuracy::Rough { share: ROUGH_SUM, reach: 1.0 } };
        let mut sums = first;
        for _ in 0..squares.max(watch.is_some().into()) {
            let shares = match watch.take() {
                Some(watch) => self.over_watched_sum(&terms, axis, sums, watch)?,
                None => self.over_sum(&terms, axis, sums, rough)?.0,
            };
            terms = self.bound(&shares, &Range::full(&[], Interval { lo: 0.0, hi: 1.0 + ROUGH_SUM }));
            sums = Interval::point(1.0).widened(ROUGH_SUM);
            if squares > 0 {
                terms = self.mul(&terms, &terms);
                sums = later;
            }
        }
        let (value, _) = self.over_sum(&terms, axis, sums, exact(of_the_sum))?;
        let of_x = Demand {
            slope: asked.slope.map(|slope| gain * slope * spread),
            margin: asked.margin.map(|margin| margin / gain),
        };
        Some(Lowered { value, demands: vec![of_x, Demand::slope(Tensor::scalar(spread))] })
    }

    /// Divides non-negative terms by their sum. The demand is on the sum.
    fn over_sum(&mut self, terms: &Operand, axis: usize, sums: Interval, accuracy: Accuracy) -> Applied {
        let sum = self.row_sums(terms, axis);
        let range = &Range::full(self.builder.shape(&sum), sums);
        let (inverse, demand) =
            self.law(Law::Power(-1.0), Argument { value: &sum, range }, &Tensor::scalar(1.0), accuracy)?;
        Some((self.mul(terms, &inverse), demand))
    }

    /// Divides so that each row adds up to within [`ROUGH_SUM`] of 1, or raises the guard. The later steps rest on no more, so it
    /// watches that and not the range of the sum, whose lower end would take a far sharper one.
    fn over_watched_sum(&mut self, terms: &Operand, axis: usize, sums: Interval, watch: Watch) -> Option<Operand> {
        let (shares, _) = self.over_sum(terms, axis, sums, exact(WATCHED_SUM))?;
        let whole = self.row_sums(&shares, axis);
        watch.secret(self.builder, &whole, &Zone::around(1.0, ROUGH_SUM / SUM_SHARPNESS.reach(), SUM_SHARPNESS));
        Some(shares)
    }

    fn row_sums(&mut self, terms: &Operand, axis: usize) -> Operand {
        let rows = rows_of(self.builder.shape(terms), axis);
        let sum = self.op(Op::Sum { axes: vec![axis] }, &[terms]);
        self.reshape(&sum, &rows)
    }
}
