//! What the samples show of the sums in a softmax. They are mostly far narrower than the range of its argument allows.

use cer_bundle::clear::{Op, Tensor};

use crate::tensor::interval::Interval;

/// The most halvings of an argument that are observed.
const MOST_HALVINGS: usize = 8;
/// A sum's logarithm may pass the samples' by this share of their spread, and by at least so much.
const SPREAD: f64 = 0.25;
const LEAST_MARGIN: f64 = 0.5;

/// For each number of halvings of `x`, the range of the logarithms of its rows' sums of exponentials. `shares` is its softmax.
pub fn of(x: &Tensor, shares: &Tensor, axis: usize) -> Vec<Interval> {
    let mut rows = shares.shape().to_vec();
    rows[axis] = 1;
    let reduce = |op: Op, all: &Tensor| op.eval(&[all]).reshaped(&rows);
    let kept = x.zip(shares, |x, share| if share > 0.0 { x } else { f64::NEG_INFINITY });
    let tops = reduce(Op::Max { axes: vec![axis] }, &kept);
    let flattest = kept.zip(&tops, |x, top| libm::exp(libm::ldexp(x - top, -(MOST_HALVINGS as i32))));
    let all = std::iter::successors(Some(flattest), |terms| Some(terms.map(|term| term * term)));
    let range = |(halvings, terms): (usize, Tensor)| {
        let sums = reduce(Op::Sum { axes: vec![axis] }, &terms);
        let logs = sums.zip(&tops, |sum, top| libm::log(sum) + libm::ldexp(top, -(halvings as i32)));
        Interval { lo: logs.min(), hi: logs.max() }
    };
    let mut ranges: Vec<_> = (0..=MOST_HALVINGS).rev().zip(all).map(range).collect();
    ranges.reverse();
    ranges
}

/// With room for unseen inputs.
pub fn assumed(seen: Interval) -> Interval {
    seen.widened((SPREAD * (seen.hi - seen.lo)).max(LEAST_MARGIN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_element_adds_nothing() {
        let x = Tensor::new(vec![2, 2], vec![4.0, 900.0, -2.0, -2.0]);
        let ranges = of(&x, &Tensor::new(vec![2, 2], vec![1.0, 0.0, 0.5, 0.5]), 1);
        for (range, gain) in ranges.iter().zip([1.0, 0.5, 0.25]) {
            assert!((range.hi - 4.0 * gain).abs() < 1e-9 && (range.lo - 2f64.ln() + 2.0 * gain).abs() < 1e-9);
        }
    }
}
