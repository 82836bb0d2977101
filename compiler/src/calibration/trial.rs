//! Finds, by trials on the calibration samples, the loosest approximations that keep the promise.
//!
//! The samples may miss the places where a polynomial errs most, such as a kink. So each budget is tried twice: with its
//! polynomials, and with the exact functions put off by their whole tolerance. An input can steer every element of a
//! function to such a place at once, unless weights have mixed them on the way. Behind weights, the elements take turns.

use std::collections::{HashMap, HashSet};
use std::iter::repeat_n;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cer_bundle::clear::{Op, Tensor};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::Samples;
use super::probes::{Heard, listen};
use crate::ckks::slots::largest;
use crate::fit::{Budget, Functions, Group, Library, Member, Spelling};
use crate::tensor::thin::layer_terms;
use crate::tensor::{Def, Diagnostic, Interpreter, Kind, Origin};

/// The share of each `within` that the approximations are seen to take at most.
const SHARE: f64 = 0.7;
/// The polynomials may err this many times as much on other inputs as on the samples.
const UNSEEN_ERROR: f64 = 3.0;
/// The given samples that a search runs. Only its result meets them all.
const SEARCHED: usize = 32;
/// The runs with the functions put off, in each [`Pattern`] in turn.
pub(super) const DISTURBED_RUNS: usize = 47;
/// A program with more products in its layers looks for its tolerances with only so many of them. All check the result.
const MOST_SEARCHED_TERMS: usize = 1 << 29;
const SCOUTING_RUNS: usize = 6;
/// Behind weights, at least so many elements of a function are put off at once, and each takes a turn in some run.
const AT_ONCE: usize = 16;
/// A given sample may be this loud, as a share of the way to an alarm, with the polynomials' errors.
const QUIET: f64 = 0.25;
/// No function may miss by more than an eighth of its size, and none can be fitted nearer than float64's rounding.
pub(super) const FEWEST_HALVINGS: i32 = 3;
const MOST_HALVINGS: i32 = 50;

/// What the samples show of a program whose functions were replaced by approximations.
pub struct Calibration<'a> {
    pub samples: &'a Samples,
    /// Its outputs on each sample; `None` for a probe that the polynomials' errors push into an alarm.
    pub fitted: Vec<Option<Vec<Tensor>>>,
    /// For each output, what the polynomials are seen to be off by, with a margin for other inputs.
    pub seen: Vec<f64>,
    /// And what it is off by where they take their whole tolerance.
    pub worst: Vec<f64>,
    /// The samples on which the polynomials take most of a promise.
    pub hardest: Vec<usize>,
    /// The regions inside these are fitted for a row that lies wholly at the bottom of its range. Their margins are too
    /// thin to be worth a scale, and only the samples test them.
    pub softmaxes: HashSet<Origin>,
}

pub(super) fn halved(times: i32) -> f64 {
    libm::ldexp(1.0, -times)
}

/// The first of `from ..= MOST_HALVINGS` that will do, or else the last. Fine fits are slow, so it starts with the coarse.
fn fewest(from: i32, mut will_do: impl FnMut(i32) -> bool) -> i32 {
    let mut bad = from - 1;
    let mut good = MOST_HALVINGS;
    while good - bad > 1 {
        let next = (bad + (good - bad) / 2).min(bad + 2 + (bad + 1 - from) / 2);
        if will_do(next) { good = next } else { bad = next }
    }
    good
}

/// Whether `count` tests, spread over `0..all`, pass. It starts with the one that failed last, and stops at the next that does.
fn all_pass(count: usize, all: usize, last_failed: &AtomicUsize, passes: impl Fn(usize) -> bool + Sync) -> bool {
    let first = last_failed.load(Ordering::Relaxed);
    let failed = (0..count).into_par_iter().map(|at| (first + at * (all / count)) % all).find_any(|&at| !passes(at));
    failed.inspect(|&at| last_failed.store(at, Ordering::Relaxed)).is_none()
}

/// The directions in which the functions are put off.
#[derive(Clone, Copy)]
enum Pattern {
    Alike,
    ByUse,
    ByElement,
}

/// The number of a disturbed run, and the bits of each use's share.
type Disturbance = (usize, Vec<u64>);

pub struct Trial<'a> {
    pub(super) functions: &'a Functions,
    /// Of the program with its exact functions.
    exact: Interpreter<'a>,
    samples: &'a Samples,
    pub(super) groups: Vec<Group>,
    /// For each of its values, whether a matrix product or a convolution comes before.
    is_mixed: Vec<bool>,
    /// The probes, and some of the given samples.
    searched: Vec<usize>,
    /// The products in the layers of one run.
    pub(super) terms: usize,
    /// The errors of each disturbed run so far.
    disturbed: Mutex<HashMap<Disturbance, Vec<f64>>>,
    /// The run that last took too much, which is the likeliest to do so again.
    last_failed: AtomicUsize,
    /// Likewise, among the searched samples.
    last_failed_sample: AtomicUsize,
}

impl<'a> Trial<'a> {
    pub fn new(functions: &'a Functions, samples: &'a Samples) -> Self {
        let mut is_mixed: Vec<bool> = Vec::new();
        for node in &functions.program.nodes {
            let mixes = node.kind == Kind::Secret && matches!(node.def, Def::Op(Op::MatMul | Op::Conv2d { .. }, _));
            is_mixed.push(mixes || node.def.arguments().iter().any(|argument| is_mixed[argument.index()]));
        }
        let searched = samples.probes().chain(samples.spread(SEARCHED)).collect();
        let program = &functions.program;
        let terms: usize = program.nodes.iter().map(|node| layer_terms(program, node)).sum();
        Self {
            functions,
            exact: Interpreter::new(&functions.program),
            samples,
            groups: functions.groups(),
            is_mixed,
            searched,
            terms: terms.saturating_mul(program.passes()),
            disturbed: Mutex::default(),
            last_failed: AtomicUsize::new(0),
            last_failed_sample: AtomicUsize::new(0),
        }
    }

    /// The budget, and what all the samples show of it, unless even the finest takes more than its share.
    pub fn loosest(&self, library: &mut Library) -> Result<(Budget, Option<Calibration<'a>>), Diagnostic> {
        let _span = tracing::info_span!("calibrate").entered();
        let scouts = if self.terms > MOST_SEARCHED_TERMS { SCOUTING_RUNS } else { DISTURBED_RUNS };
        let by_group = |share: &dyn Fn(usize) -> f64| -> Vec<_> {
            self.groups.iter().enumerate().flat_map(|(at, group)| repeat_n(share(at), group.len())).collect()
        };
        // How much error each group can bear by itself sets the groups' proportions.
        let borne = |group: usize| {
            fewest(0, |times| self.bears(&by_group(&|at| if at == group { halved(times) } else { 0.0 }), scouts))
        };
        let borne: Vec<_> = (0..self.groups.len()).map(borne).collect();
        let most = borne.iter().copied().max().unwrap_or(0);
        let shares = |times: i32| by_group(&|at| halved((times + borne[at] - most).max(FEWEST_HALVINGS)));

        let scouted = fewest(most.max(FEWEST_HALVINGS), |times| self.bears(&shares(times), scouts));
        let bearable = (scouted..MOST_HALVINGS).find(|&times| self.bears(&shares(times), DISTURBED_RUNS));
        // What cannot be fitted is too fine, not too coarse.
        let mut times = fewest(bearable.unwrap_or(MOST_HALVINGS), |times| {
            self.fits(&shares(times), &self.searched, library).unwrap_or(true)
        });
        loop {
            let budget = Budget::Relative(shares(times));
            let measured = self.measure(&budget, true, library)?;
            tracing::debug!(
                "within 2^-{times}, the errors are {:?}",
                measured.as_ref().map(|own| (&own.seen, &own.worst))
            );
            if measured.is_some() || times == MOST_HALVINGS {
                return Ok((budget, measured));
            }
            times += 1;
        }
    }

    /// Whether the polynomials for these shares keep to their part of the promise on these samples.
    pub(super) fn fits(&self, shares: &[f64], samples: &[usize], library: &mut Library) -> Result<bool, Diagnostic> {
        let fitted = self.functions.replace(&Budget::Relative(shares.into()), Spelling::Whole, library)?;
        let fitted = Interpreter::new(&fitted);
        let passes = |at: usize| self.accepts(&self.run(&fitted, samples[at]).1);
        Ok(all_pass(samples.len(), samples.len(), &self.last_failed_sample, passes))
    }

    /// Runs every sample. If `is_strict`, it gives up once one takes more than the approximations' share.
    pub fn measure(
        &self,
        budget: &Budget,
        is_strict: bool,
        library: &mut Library,
    ) -> Result<Option<Calibration<'a>>, Diagnostic> {
        let _span = tracing::info_span!("calibrate").entered();
        let fitted = self.functions.replace(budget, Spelling::Whole, library)?;
        let fitted = Interpreter::new(&fitted);
        let run = |sample| Some(self.run(&fitted, sample)).filter(|(_, errors)| !is_strict || self.accepts(errors));
        let runs: Option<Vec<_>> = (0..self.samples.inputs.len()).into_par_iter().map(run).collect();
        let Some((fitted, seen)) = runs.map(|runs| runs.into_iter().unzip::<_, _, _, Vec<_>>()) else {
            return Ok(None);
        };
        let worst = match budget {
            Budget::Relative(shares) => self.largest(
                (0..DISTURBED_RUNS).into_par_iter().map(|run| self.disturbed(shares, run)).collect::<Vec<_>>(),
            ),
            Budget::Analysed(_) if self.groups.is_empty() => self.largest([]),
            Budget::Analysed(share) => {
                self.functions.program.outputs.iter().map(|output| share * output.allowance()).collect()
            }
        };
        let softmaxes =
            self.functions.program.nodes.iter().filter(|node| matches!(node.def, Def::Op(Op::Softmax { .. }, _)));
        Ok(Some(Calibration {
            samples: self.samples,
            fitted,
            hardest: self.hardest(&seen),
            seen: self.largest(seen),
            worst,
            softmaxes: softmaxes.map(|node| node.origin).collect(),
        }))
    }

    /// Of the samples that have these errors.
    fn hardest(&self, errors: &[Vec<f64>]) -> Vec<usize> {
        let outputs = &self.functions.program.outputs;
        let taken =
            |at: usize| largest(errors[at].iter().zip(outputs).map(|(error, output)| error / output.allowance()));
        let mut samples = Vec::from_iter(0..errors.len());
        samples.sort_by(|&a, &b| taken(b).total_cmp(&taken(a)));
        samples.truncate(SEARCHED);
        samples
    }

    pub(super) fn accepts(&self, errors: &[f64]) -> bool {
        errors.iter().zip(&self.functions.program.outputs).all(|(&error, output)| error <= SHARE * output.allowance())
    }

    /// The largest error of each output in some runs.
    fn largest(&self, runs: impl IntoIterator<Item = Vec<f64>>) -> Vec<f64> {
        let mut worst = vec![0.0; self.functions.program.outputs.len()];
        for errors in runs {
            worst.iter_mut().zip(errors).for_each(|(most, error)| *most = largest([*most, error]));
        }
        worst
    }

    /// A sample's outputs under the polynomials, and the errors to allow for. A false alarm counts as an endless error.
    fn run(&self, fitted: &Interpreter, sample: usize) -> (Option<Vec<Tensor>>, Vec<f64>) {
        let Heard { evaluation, loudness } = listen(fitted, &self.samples.inputs[sample]);
        let is_probe = self.samples.probes().contains(&sample);
        if is_probe && (loudness >= 1.0 || !evaluation.broken_assumes.is_empty()) {
            return (None, Vec::new());
        }
        let errors = self.samples.errors(sample, &evaluation.outputs);
        let margin = UNSEEN_ERROR * self.samples.weight(sample);
        let allowed = |error: f64| if !is_probe && loudness > QUIET { f64::INFINITY } else { margin * error };
        (Some(evaluation.outputs), errors.into_iter().map(allowed).collect())
    }

    /// Whether so many disturbed runs all keep to the approximations' share.
    pub(super) fn bears(&self, shares: &[f64], runs: usize) -> bool {
        all_pass(runs, DISTURBED_RUNS, &self.last_failed, |run| self.accepts(&self.disturbed(shares, run)))
    }

    /// The error of each output in one run, where each use is off by its share of its size.
    fn disturbed(&self, shares: &[f64], run: usize) -> Vec<f64> {
        let key = (run, shares.iter().map(|share| share.to_bits()).collect());
        let known = || self.disturbed.lock().expect("no thread panics with the lock");
        if let Some(errors) = known().get(&key) {
            return errors.clone();
        }
        let members = self.groups.iter().flatten().zip(shares.iter().cycle()).filter(|(_, share)| **share > 0.0);
        let members: HashMap<_, _> = members.map(|(member, share)| (member.value, (member, share))).collect();
        let sample = self.searched[run * self.searched.len() / DISTURBED_RUNS];
        let pattern = [Pattern::Alike, Pattern::ByUse, Pattern::ByElement][run % 3];
        let mut random = Xoshiro256PlusPlus::seed_from_u64(run as u64);
        let mut direction = move || if random.random() { 1.0 } else { -1.0 };
        let of_all = direction();
        let evaluation = self.exact.run_with(&self.samples.inputs[sample], |id, value| {
            let Some(&(Member { sizes, range, .. }, share)) = members.get(&id) else { return };
            let of_use = direction();
            let turns = if self.is_mixed[id.index()] { value.len() / AT_ONCE } else { 1 }.clamp(1, DISTURBED_RUNS);
            let mut data = value.data().to_vec();
            for (x, size) in data.iter_mut().zip(sizes.stretched(value.shape())).skip(run % turns).step_by(turns) {
                let direction = match pattern {
                    Pattern::Alike => of_all,
                    Pattern::ByUse => of_use,
                    Pattern::ByElement => direction(),
                };
                // Outside its range, a value could leave the domain of what takes it.
                *x = (*x + direction * share * size).max(range.lo).min(range.hi);
            }
            *value = Arc::new(Tensor::new(value.shape().to_vec(), data));
        });
        let errors = self.samples.errors(sample, &evaluation.outputs);
        known().insert(key, errors.clone());
        errors
    }
}
