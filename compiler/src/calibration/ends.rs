//! The range that calibration assumes of one value, from the ends that its elements show in the samples.
//!
//! A range for each element would be left by nearly every unseen input. So all share one, unless a few channels or
//! positions dwarf the rest, as in large language models. Then each of those has its own, and the others share one.
//!
//! A kink errs in proportion to its range. So with samples enough, each channel of its argument has its own too.

use cer_bundle::clear::{Op, Tensor};

use crate::tensor::interval::Interval;

/// Samples that are nearly equal are taken to spread over this share of their size.
const LEAST_SPREAD: f64 = 0.1;
/// An interval that stays clear of zero in the samples keeps this share of its distance, as `log` and `/` need.
const NEAREST_TO_ZERO: f64 = 0.25;
/// Slices along an axis are outliers if they are at most one in so many, and each is so many times as large as any other.
const SLICES_AN_OUTLIER: usize = 8;
const OUTLIER_GAP: f64 = 8.0;
/// An outlier's range rests on at least so many numbers.
const LEAST_SEEN: usize = 64;
/// The share of its width by which the range of a function's argument passes the samples at each end, and that of a factor.
const FUNCTION_SPREAD: f64 = 0.25;
const PRODUCT_SPREAD: f64 = 2.0;
/// With fewer samples, channels' own ranges would flag more than one input in a hundred.
const LEAST_FOR_CHANNELS: usize = 256;
/// A channel may be dormant in the samples, so it is taken to reach this share of the others' ends.
const LEAST_CHANNEL: f64 = 0.25;

/// How far a range passes what the samples show.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Margin {
    /// For the interval of an approximation.
    Function,
    /// A product is exact at any size, so its range only keeps the analysis finite, and can be wide.
    Product,
}

impl Margin {
    fn around(self, Interval { lo, hi }: Interval) -> Interval {
        let share = if self == Self::Function { FUNCTION_SPREAD } else { PRODUCT_SPREAD };
        let spread = share * (hi - lo).max(LEAST_SPREAD * lo.abs().max(hi.abs()));
        let mut wide = Interval { lo: lo - spread, hi: hi + spread };
        if self == Self::Function {
            wide.lo = if lo > 0.0 { wide.lo.max(lo * NEAREST_TO_ZERO) } else { wide.lo };
            wide.hi = if hi < 0.0 { wide.hi.min(hi * NEAREST_TO_ZERO) } else { wide.hi };
        }
        wide
    }
}

/// The least and the greatest that each element has been.
#[derive(Clone)]
pub struct Ends {
    lo: Tensor,
    hi: Tensor,
    samples: usize,
}

/// The two ends of the range of a kink's argument, from those of two halves of the samples. Each channel passes its own by as
/// much as any channel of one half passes the other half's. So the margins grow where the tails are long, up to the common range.
pub fn by_channel(halves: &[Ends; 2], axis: usize) -> Option<[Tensor; 2]> {
    let both = halves[0].with(&halves[1]);
    let all = Interval { lo: both.lo.min(), hi: both.hi.max() };
    (both.samples >= LEAST_FOR_CHANNELS && all.lo < 0.0 && all.hi > 0.0).then_some(())?;
    let least = all * Interval::point(LEAST_CHANNEL);
    let [first, second] =
        halves.each_ref().map(|half| half.slices(axis).into_iter().map(|own| own.hull(least)).collect::<Vec<_>>());
    let passes = |a: &Interval, b: &Interval| (a.hi - b.hi).max(b.lo - a.lo) / (b.hi - b.lo);
    let pairs = || first.iter().zip(&second);
    let most = pairs().map(|(a, b)| passes(a, b).max(passes(b, a))).fold(0.0, f64::max);
    // That was one sample among all, so it speaks of ever rarer inputs as they grow.
    let share = (most * (LEAST_FOR_CHANNELS as f64 / both.samples as f64).sqrt()).max(FUNCTION_SPREAD);
    let common = Margin::Function.around(all);
    let each = pairs().map(|(a, b)| a.hull(*b)).map(|own| own.widened(share * (own.hi - own.lo)).clamp(common));
    Some(both.along(axis, each))
}

impl Ends {
    pub fn new() -> Self {
        Self { lo: Tensor::scalar(f64::INFINITY), hi: Tensor::scalar(f64::NEG_INFINITY), samples: 0 }
    }

    pub fn see(&mut self, value: &Tensor) {
        // Adding zero leaves one sign of zero, so the order of the samples cannot show.
        self.lo = self.lo.zip(value, |lo, x| if x < lo { x + 0.0 } else { lo });
        self.hi = self.hi.zip(value, |hi, x| if x > hi { x + 0.0 } else { hi });
        self.samples += 1;
    }

    pub fn with(&self, other: &Self) -> Self {
        let samples = self.samples + other.samples;
        Self { lo: self.lo.zip(&other.lo, f64::min), hi: self.hi.zip(&other.hi, f64::max), samples }
    }

    /// The ends of each slice along an axis.
    fn slices(&self, axis: usize) -> Vec<Interval> {
        let axes: Vec<_> = (0..self.lo.shape().len()).filter(|&other| other != axis).collect();
        let lows = Op::Min { axes: axes.clone() }.eval(&[&self.lo]);
        let highs = Op::Max { axes }.eval(&[&self.hi]);
        lows.data().iter().zip(highs.data()).map(|(&lo, &hi)| Interval { lo, hi }).collect()
    }

    /// The two ends, given a range for each slice along an axis.
    fn along(&self, axis: usize, ranges: impl Iterator<Item = Interval>) -> [Tensor; 2] {
        let shape = self.lo.shape();
        let shape = [vec![shape[axis]], vec![1; shape.len() - axis - 1]].concat();
        let (lo, hi) = ranges.map(|own| (own.lo, own.hi)).unzip();
        [lo, hi].map(|ends| Tensor::new(shape.clone(), ends))
    }

    /// The two ends, which broadcast to the value.
    pub fn assumed(&self, margin: Margin) -> [Tensor; 2] {
        let all = Interval { lo: self.lo.min(), hi: self.hi.max() };
        // An empty tensor has no ends.
        let all = margin.around(if all.lo <= all.hi { all } else { Interval::point(0.0) });
        let axes = (0..self.lo.shape().len()).filter(|_| !self.lo.is_empty());
        let Some(Outliers { axis, slices, least, .. }) =
            axes.filter_map(|axis| self.outliers(axis)).max_by(|a, b| a.gap.total_cmp(&b.gap))
        else {
            return [all.lo, all.hi].map(Tensor::scalar);
        };
        let is_outlier = |slice: &Interval| slice.magnitude() >= least;
        let others = slices.iter().copied().filter(|slice| !is_outlier(slice)).reduce(Interval::hull);
        let others = others.expect("most slices are no outliers");
        self.along(axis, slices.iter().map(|slice| margin.around(if is_outlier(slice) { *slice } else { others })))
    }

    /// Those above the widest gap, if there are any along this axis.
    fn outliers(&self, axis: usize) -> Option<Outliers> {
        let shape = self.lo.shape();
        let most = shape[axis] / SLICES_AN_OUTLIER;
        (most > 0 && self.samples * self.lo.len() / shape[axis] >= LEAST_SEEN).then_some(())?;
        let slices = self.slices(axis);
        let mut sizes: Vec<_> = slices.iter().map(|slice| slice.magnitude()).collect();
        sizes.sort_by(|a, b| b.total_cmp(a));
        // Slices that stay at zero may be dormant, and say nothing of their range.
        let gaps = (1..=most).filter(|&count| sizes[count] > 0.0).map(|count| (sizes[count - 1] / sizes[count], count));
        let (gap, count) = gaps.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (gap >= OUTLIER_GAP).then(|| Outliers { axis, slices, least: sizes[count - 1], gap })
    }
}

struct Outliers {
    axis: usize,
    /// The ends of every slice along it.
    slices: Vec<Interval>,
    /// The size of the least outlier, and that over the size of the largest other slice.
    least: f64,
    gap: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assumed(samples: usize, size: impl Fn(usize, usize) -> f64) -> [Tensor; 2] {
        let mut ends = Ends::new();
        for sample in 0..samples {
            let sign = if sample % 2 == 0 { 1.0 } else { -1.0 };
            ends.see(&Tensor::new(vec![8, 16], (0..128).map(|at| sign * size(at / 16, at % 16)).collect()));
        }
        ends.assumed(Margin::Function)
    }

    #[test]
    fn a_few_huge_slices_get_a_range_of_their_own() {
        let [lo, hi] = assumed(8, |_, channel| if channel == 3 { 100.0 } else { 1.0 + (channel % 2) as f64 });
        assert_eq!(hi.shape(), [16]);
        assert_eq!((lo.data()[3], hi.data()[3], lo.data()[0], hi.data()[0]), (-150.0, 150.0, -3.0, 3.0));
        let [_, hi] = assumed(8, |position, _| if position == 0 { 100.0 } else { 2.0 });
        assert_eq!((hi.shape(), hi.data()[0], hi.data()[1]), (&[8, 1][..], 150.0, 3.0));
    }

    /// Of a value whose channels have these sizes, but for one sample in which channel 1 is `spike`.
    fn channels(samples: usize, sizes: [f64; 3], spike: f64) -> Option<Vec<f64>> {
        let mut halves = [Ends::new(), Ends::new()];
        for sample in 0..samples {
            let sign = if sample % 4 < 2 { 1.0 } else { -1.0 };
            let own = if sample == 0 { [sizes[0], spike, sizes[2]] } else { sizes };
            halves[sample % 2].see(&Tensor::vector(own.map(|size| sign * size).into()));
        }
        by_channel(&halves, 0).map(|[_, hi]| hi.into_data())
    }

    #[test]
    fn a_kink_has_a_range_for_each_channel_that_grows_with_the_tails() {
        assert_eq!(channels(256, [8.0, 4.0, 0.0], 4.0), Some(vec![12.0, 6.0, 3.0]));
        assert_eq!(channels(256, [8.0, 4.0, 0.0], 8.0), Some(vec![12.0, 12.0, 4.0]));
        assert_eq!(channels(255, [8.0, 4.0, 0.0], 4.0), None);
    }

    #[test]
    fn others_share_one_range() {
        let few_samples = assumed(2, |_, channel| if channel == 3 { 100.0 } else { 1.0 });
        let many_huge = assumed(8, |_, channel| if channel < 8 { 100.0 } else { 1.0 });
        let dormant = assumed(8, |_, channel| if channel == 3 { 100.0 } else { 0.0 });
        for [lo, hi] in [few_samples, many_huge, dormant] {
            assert_eq!((lo, hi), (Tensor::scalar(-150.0), Tensor::scalar(150.0)));
        }
    }
}
