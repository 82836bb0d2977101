//! Spends the error that the user allows.
//!
//! The budget carries each tolerance back by worst-case slopes, and shares it evenly. The estimator, which has the last
//! word, often finds that the polynomials take far less than their share. Then they are made looser.

use cer_kernels::MAX_LOG_N;

use super::Effort;
use super::candidate::Search;
use crate::Options;
use crate::cost::Thrift;
use crate::estimate::ErrorEstimator;
use crate::fit::{Budget, Functions, Library};
use crate::pipeline;
use crate::stage::unseen;
use crate::tensor::Kind;

/// Of each `within`, the share that the polynomials are meant to take, and the most. The rest is for noise.
const AIM: f64 = 0.75;
const MOST: f64 = 0.88;
/// A smaller rise of the share seldom saves a level, and a larger one is no longer of first order.
const LEAST_RISE: f64 = 1.3;
const MOST_RISE: f64 = 64.0;
const MOST_TRIALS: usize = 4;
/// At this scale only the approximations err.
const NOISELESS_BITS: u32 = 120;
/// A program with more elements in all would take too long to pack again and again.
const MOST_ELEMENTS: usize = 1 << 17;

/// A share above `usual` that keeps every promise and saves levels, if there is one.
pub fn looser_share(
    functions: &Functions,
    usual: f64,
    library: &mut Library,
    options: &Options,
    effort: &Effort,
) -> Option<f64> {
    let secrets = functions.program.nodes.iter().filter(|node| node.kind == Kind::Secret);
    (secrets.map(|node| node.shape.iter().product::<usize>()).sum::<usize>() <= MOST_ELEMENTS).then_some(())?;
    let mut judge = |share: f64| {
        let arithmetic =
            pipeline::approximate(functions, &Budget::Analysed(share), library, options, &mut unseen).ok()?;
        let estimator = ErrorEstimator {
            program: &arithmetic.program,
            ranges: &arithmetic.ranges,
            calibration: None,
            nominal: None,
            count: &effort.estimates,
        };
        let search =
            Search { arithmetic: &arithmetic, estimator, options, thrift: Thrift::USUAL, packings: &effort.packings };
        let ring = search.pack_alone(MAX_LOG_N - 1, false).ok()?;
        let excess = ring.rounding_error(&estimator, NOISELESS_BITS).excess;
        tracing::debug!("with a share of {share:.2}, {} levels take {excess:.2} of the promise", ring.depth());
        Some((excess, ring.depth()))
    };
    let (mut excess, mut depth) = judge(usual)?;
    let mut best = None;
    let mut good = usual;
    let mut bad = f64::INFINITY;
    for _ in 0..MOST_TRIALS {
        let share = (good * (AIM / excess).min(MOST_RISE)).min((good * bad).sqrt());
        if share < LEAST_RISE * good {
            break;
        }
        match judge(share).filter(|&(excess, _)| excess <= MOST) {
            Some((own, levels)) => {
                best = if levels < depth { Some(share) } else { best };
                depth = depth.min(levels);
                excess = own;
                good = share;
            }
            None => bad = share,
        }
    }
    best
}
