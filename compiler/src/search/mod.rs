//! Makes the [`Decisions`]: the cheapest, by the cost model, for which the error estimator finds that every promise holds.
//!
//! | Decides | Where | By |
//! | --- | --- | --- |
//! | The guards' leeway, and the approximations' share of each `within` | here | The first that some parameters will do for |
//! | Whether independent branches share their functions | here | The cost model, after a search of each form |
//! | Under calibration, each function's tolerance | [`Trial`] | Runs on the samples |
//! | The lanes that the samples of a batch take | [`tiling`] | The cost model, for all the groups |
//! | Layouts | [`ring`], with `pack::choose` | Their cost in key switches |
//! | The ring, and whether to bootstrap | [`parameters`] | The cost model |
//! | The scale and the primes | [`levelled`] | The least scale that keeps the promise, and its cheapest primes |
//! | The bootstrap's circuit, precision and placement | [`bootstrapped`] | The least precision, and its cheapest circuit |
//! | The split and the key-switch methods | [`execution`] | The cost model |
//! | Kernel variants | [`execution`] | The machine's description, or `--variant` |

mod bootstrapped;
mod candidate;
mod compatible;
pub mod execution;
mod levelled;
mod parameters;
mod refusals;
mod ring;
mod tiling;

use std::sync::atomic::AtomicUsize;

use crate::calibration::probes;
use crate::calibration::trial::Trial;
use crate::decisions::{Approximations, Decisions, OutputBound};
use crate::estimate::readings::Reading;
use crate::estimate::{Bound, ErrorEstimator};
use crate::fit::{self, Budget, Functions, Library, merge};
use crate::front::limits;
use crate::guard::Leeway;
use crate::pipeline::{self, Arithmetic};
use crate::stage::unseen;
use crate::tensor::{Def, Diagnostic, Hint, Output, Program};
use crate::{Options, Pass, Samples};
use candidate::{Candidate, Failure, Search};

/// The approximations' share of each `within`: half, and less where the estimator then finds too much error. The last is
/// for a root at zero, whose margin shrinks with the square of its share, down to float64's rounding.
const SHARES: [f64; 5] = [0.5, 0.125, 1.0 / 64.0, 1.0 / 4096.0, 0.95];

/// Merged branches take masks and keys, and no longer fold into one function. So they must leave at most this share of the score.
const WORTH_MERGING: f64 = 0.9;

/// The candidates that a search judged.
#[derive(Debug, Default)]
pub struct Effort {
    /// One for each ring and order.
    pub packings: AtomicUsize,
    /// Of the error of a packed program.
    pub estimates: AtomicUsize,
}

pub struct Found {
    pub decisions: Decisions,
    /// From the estimate of the winner, for the account.
    pub readings: Vec<Reading>,
    pub effort: Effort,
    score: f64,
}

pub struct Refused {
    pub error: Diagnostic,
    /// The first that were tried, if any could be made.
    pub approximations: Option<Box<Approximations>>,
}

impl From<Diagnostic> for Refused {
    fn from(error: Diagnostic) -> Self {
        Self { error, approximations: None }
    }
}

/// Whether a program's independent branches share their functions.
#[derive(Clone, Copy, PartialEq)]
enum Branches {
    /// It has none that could.
    None,
    Apart,
    Merged,
}

/// All the decisions that bear on the promise.
struct Winner {
    approximations: Approximations,
    arithmetic: Arithmetic,
    candidate: Candidate,
}

pub fn decide(program: &Program, options: &Options) -> Result<Found, Refused> {
    // Shared ciphertexts ask more of the parameters, and a batch can always be run one sample at a time.
    decide_as_asked(program, options).or_else(|refused| match options.batch {
        Some(2..) => decide_as_asked(program, &Options { batch: Some(1), ..options.clone() }),
        _ => Err(refused),
    })
}

fn decide_as_asked(program: &Program, options: &Options) -> Result<Found, Refused> {
    if !options.runs(Pass::Merge) || !merge::has_work(program) {
        return with_branches(program, Branches::None, options);
    }
    let apart = with_branches(program, Branches::Apart, options);
    // A given client has the keys of one form, so there is nothing to weigh.
    if apart.is_ok() && options.compatible.is_some() {
        return apart;
    }
    let is_better = |merged: &Found| apart.as_ref().ok().is_none_or(|apart| merged.score < WORTH_MERGING * apart.score);
    with_branches(program, Branches::Merged, options).ok().filter(is_better).map_or(apart, Ok)
}

fn with_branches(program: &Program, branches: Branches, options: &Options) -> Result<Found, Refused> {
    let _span = tracing::info_span!("search").entered();
    let effort = Effort::default();
    let attempt = |leeway| with_leeway(program, leeway, branches, options, &effort);
    let assumes = program.nodes.iter().any(|node| matches!(node.def, Def::Hint(Hint::Assume(_), _)));
    let Winner { approximations, arithmetic, candidate } = match options.nominal {
        Some(_) => attempt(None)?,
        None if assumes => attempt(Some(Leeway::Usual)).or_else(|first| attempt(Some(Leeway::Least)).or(Err(first)))?,
        None => attempt(Some(Leeway::Usual))?,
    };

    let Candidate { layouts, chain, placement, mut packing, estimate, score } = candidate;
    let bound = |(bound, output): (&Bound, &Output)| OutputBound {
        magnitude: bound.magnitude,
        error: bound.error,
        zero_padded: bound.padding <= output.within,
    };
    let outputs: Vec<_> = estimate.bounds.iter().zip(&program.outputs).map(bound).collect();
    packing.keep_outputs(program.outputs.len());
    let mut bound = pipeline::bind(program, &packing, &chain, &outputs, options, &mut unseen)?;
    let plaintext_bytes = options.room_for_plaintexts(&bound.spec);
    pipeline::shrink(&mut bound.module, &arithmetic.positions, plaintext_bytes, &mut unseen);
    let execution = execution::choose(&bound.module, plaintext_bytes, options);
    let decisions = Decisions { approximations, layouts, chain, placement, outputs, execution };
    Ok(Found { decisions, readings: estimate.readings, effort, score })
}

/// Tries each of the [`SHARES`] until the parameters no longer fail for want of precision.
fn with_leeway(
    written: &Program,
    leeway: Option<Leeway>,
    branches: Branches,
    options: &Options,
    effort: &Effort,
) -> Result<Winner, Refused> {
    let is_calibrated = options.nominal.is_none() && !options.calibration.is_empty();
    let has_functions = fit::is_needed(written);
    let has_trials = is_calibrated && has_functions && options.calibration.vouch();
    if has_functions && options.nominal.is_none() && !has_trials {
        limits::admit_to_analysis(written)?;
    }
    let mut guarded = pipeline::guarded(written, leeway, options)?;
    let samples: Option<Samples> = is_calibrated.then(|| probes::extend(&options.calibration, written, &guarded));
    let merges = branches == Branches::Merged;
    if merges {
        merge::run(&mut guarded)?;
    }
    let functions = Functions::new(&guarded)?;
    let trial = samples.as_ref().map(|samples| Trial::new(&functions, samples));
    let mut polynomials = Library::default();
    let (first_budget, mut measured) = match (options.nominal, &trial) {
        (Some(nominal), _) => (Budget::Relative(vec![nominal.approximation()]), None),
        (_, Some(trial)) if has_trials => trial.loosest(&mut polynomials)?,
        _ => (Budget::Analysed(SHARES[0]), None),
    };

    let mut refused = None;
    for share in &SHARES[..if has_functions && options.nominal.is_none() { SHARES.len() } else { 1 }] {
        let budget = first_budget.scaled(share / SHARES[0]);
        let arithmetic = match pipeline::approximate(&functions, &budget, &mut polynomials, &mut unseen) {
            Err(_) if refused.is_some() => continue,
            arithmetic => arithmetic?,
        };
        let approximations = Approximations { leeway, merges, budget, polynomials: polynomials.clone() };
        let measure = || trial.as_ref()?.measure(&approximations.budget, false, &mut polynomials).ok()?;
        let calibration = measured.take().or_else(measure);
        let estimator = ErrorEstimator {
            program: &arithmetic.program,
            ranges: &arithmetic.ranges,
            calibration: calibration.as_ref(),
            nominal: options.nominal,
            count: &effort.estimates,
        };
        let has_rival = branches != Branches::None;
        let search = Search { arithmetic: &arithmetic, estimator, options, has_rival, packings: &effort.packings };
        match search.cheapest().map(|candidate| search.fill(candidate)) {
            Ok(candidate) => return Ok(Winner { approximations, arithmetic, candidate }),
            Err(Failure::Precision(error)) => {
                refused.get_or_insert(Refused { error, approximations: Some(approximations.into()) });
            }
            Err(Failure::Ring(error) | Failure::Final(error)) => {
                return Err(Refused { error, approximations: Some(approximations.into()) });
            }
        }
    }
    Err(refused.expect("a share was tried"))
}
