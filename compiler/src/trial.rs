//! Finds, by trials on the calibration samples, the loosest approximations that keep the promise.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::Samples;
use crate::calibrate::Calibration;
use crate::fit::{self, Budget, Form, Group};
use crate::tensor::{self, Diagnostic, Program};

/// The share of each `within` that the approximations are seen to take at most.
const SHARE: f64 = 0.7;
/// The samples that a search runs. Only its result meets them all.
const SEARCHED: usize = 32;
/// No function may miss by more than an eighth of its size, and none can be fitted nearer than float64's rounding.
const FEWEST_HALVINGS: i32 = 3;
const MOST_HALVINGS: i32 = 50;

fn halved(times: i32) -> f64 {
    libm::ldexp(1.0, -times)
}

/// The first of `from ..= MOST_HALVINGS` that will do, or else the last. Fine fits are slow, so it starts with the coarse.
fn fewest(from: i32, will_do: impl Fn(i32) -> bool) -> i32 {
    let (mut bad, mut good) = (from - 1, MOST_HALVINGS);
    while good - bad > 1 {
        let next = (bad + (good - bad) / 2).min(bad + 2 + (bad + 1 - from) / 2);
        if will_do(next) { good = next } else { bad = next }
    }
    good
}

/// The budget, and what all the samples show of it, unless even the finest takes more than its share.
pub fn loosest<'a>(program: &Program, samples: &'a Samples) -> Result<(Budget, Option<Calibration<'a>>), Diagnostic> {
    let _span = tracing::info_span!("calibrate").entered();
    let ((exact, groups), searched) = (fit::groups(program)?, samples.spread(SEARCHED));
    let holds = |run: &(dyn Fn(usize) -> Vec<Tensor> + Sync)| {
        searched.par_iter().all(|&sample| samples.accepts(program, sample, &run(sample), SHARE))
    };
    // How much error each group can bear by itself sets the groups' proportions.
    let borne = |group: &Group| match groups.len() {
        1 => 0,
        _ => fewest(0, |times| holds(&|sample| disturbed(&exact, group, halved(times), samples, sample))),
    };
    let borne: Vec<_> = groups.iter().map(borne).collect();
    let most = borne.iter().copied().max().unwrap_or(0);
    let budget = |times: i32| {
        Budget::Relative(borne.iter().map(|own| halved((times + own - most).max(FEWEST_HALVINGS))).collect())
    };
    let fitted = |times| fit::replace(program, &budget(times), Form::Whole);

    // What cannot be fitted is too fine, not too coarse.
    let mut times = fewest(FEWEST_HALVINGS, |times| {
        let Ok(fitted) = fitted(times) else { return true };
        holds(&|sample| tensor::interpret(&fitted, &samples.inputs[sample]).outputs)
    });
    loop {
        let measured = samples.measure(&fitted(times)?, Some(SHARE));
        tracing::debug!("within 2^-{times}, the errors are {:?}", measured.as_ref().map(|seen| &seen.errors));
        if measured.is_some() || times == MOST_HALVINGS {
            return Ok((budget(times), measured));
        }
        times += 1;
    }
}

/// The outputs of a sample, where each value of the group is off by up to `share` of its size.
fn disturbed(program: &Program, group: &Group, share: f64, samples: &Samples, sample: usize) -> Vec<Tensor> {
    let (mut members, mut random) =
        (group.iter().rev().cycle().peekable(), Xoshiro256PlusPlus::seed_from_u64(sample as u64));
    let evaluation = tensor::interpret_with(program, &samples.inputs[sample], |id, value| {
        if let Some((_, size)) = members.next_if(|member| member.0 == id) {
            let data = value.data().iter().map(|x| x + share * size * random.random_range(-1.0..1.0));
            *value = Arc::new(Tensor::new(value.shape().to_vec(), data.collect()));
        }
    });
    evaluation.outputs
}
