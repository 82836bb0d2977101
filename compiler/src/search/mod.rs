//! Makes the [`Decisions`]: the cheapest, by the cost model, for which the error estimator finds that every promise holds.
//!
//! | Decides | Where | By |
//! | --- | --- | --- |
//! | The guards' leeway, and the approximations' share of each `within` | here | The first that some parameters will do for |
//! | How dear keys are | here | The least that meets the user's budget |
//! | The [`Form`] of the functions | here | The cost model, after a search of each alternative |
//! | A larger share for the approximations | [`spend`] | The estimator, with no noise |
//! | Under calibration, the tolerance of each use of a function | [`Trial`] | Runs on the samples |
//! | The lanes that the samples of a batch take | [`tiling`] | The cost model, for all the groups |
//! | Layouts | [`ring`], with `pack::choose` | Their cost in key switches |
//! | The ring, and whether to bootstrap | [`parameters`] | The cost model |
//! | The scale and the primes | [`levelled`] | The least scale that keeps the promise, and its cheapest primes |
//! | A scale for each level | [`taper`] | The least that keep the promise |
//! | The bootstrap's circuit, precision and placement | [`bootstrapped`] | The least precision, and its cheapest circuit |
//! | The rotations that get no key | [`keys`] | The cost model |
//! | The split and the key-switch methods | [`execution`] | The cost model |
//! | Kernel variants | [`execution`] | The machine's description, or `--variant` |

mod bootstrapped;
mod candidate;
mod compatible;
pub mod execution;
mod keys;
mod levelled;
mod parameters;
mod refusals;
mod ring;
mod spend;
mod taper;
mod tiling;

use std::sync::atomic::AtomicUsize;

use cer_bundle::host::size;

use crate::calibration::probes;
use crate::calibration::trial::{Calibration, Trial};
use crate::cost::{KeyPrice, Thrift};
use crate::decisions::{Approximations, Decisions, Form, OutputBound};
use crate::estimate::readings::Reading;
use crate::estimate::{Bound, ErrorEstimator};
use crate::fit::{self, Budget, Library, chains, folded, merge};
use crate::front::limits;
use crate::guard::Leeway;
use crate::pipeline::{self, Arithmetic};
use crate::stage::unseen;
use crate::tensor::grids::{Grids, MOST_STEPS};
use crate::tensor::{Def, Diagnostic, Hint, Output, Program};
use crate::{Options, Pass, Samples};
use candidate::{Candidate, Failure, Search};

/// The approximations' share of each `within`: half, and less where the estimator then finds too much error. The last is
/// for a root at zero, whose margin shrinks with the square of its share, down to float64's rounding.
const SHARES: [f64; 5] = [0.5, 0.125, 1.0 / 64.0, 1.0 / 4096.0, 0.95];

/// Another form of the functions must leave at most this share of the score, which is only a model.
const WORTH_A_FORM: f64 = 0.9;
/// The wide form does more at each level, so it cannot pay unless it leaves at most this share of the depth.
const WIDE_DEPTH: f64 = 0.85;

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
    /// With every switch hybrid.
    key_bytes: u64,
    /// Its products of secrets in a row.
    depth: usize,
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

/// What one search is given besides the program.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    options: &'a Options,
    thrift: Thrift,
    form: Form,
    /// It gives up at once on more products of secrets in a row.
    most_depth: usize,
}

/// All the decisions that bear on the promise.
struct Winner {
    approximations: Approximations,
    arithmetic: Arithmetic,
    candidate: Candidate,
    depth: usize,
}

pub fn decide(program: &Program, options: &Options) -> Result<Found, Refused> {
    // Shared ciphertexts ask more of the parameters, and a batch can always be run one sample at a time.
    within_budget(program, options).or_else(|refused| match options.batch {
        Some(2..) => within_budget(program, &Options { batch: Some(1), ..options.clone() }),
        _ => Err(refused),
    })
}

/// Samples narrow the ranges, and loosen the tolerances, that make functions too fine or a program too deep.
fn with_remedy(refusal: Diagnostic, options: &Options) -> Diagnostic {
    let has_choice = options.calibration.is_empty() && options.nominal.is_none() && options.compatible.is_none();
    if has_choice && !refusal.to_string().contains("--calibrate") {
        refusal.help(
            "`--calibrate NAME=DATA` takes ranges and errors from sample inputs, where the worst case asks too much",
        )
    } else {
        refusal
    }
}

/// Counts keys ever dearer, until they fit [`Options::max_keys`].
fn within_budget(program: &Program, options: &Options) -> Result<Found, Refused> {
    let most = options.max_keys.unwrap_or(u64::MAX);
    let usual = best_form(program, options, Thrift::USUAL)?;
    if usual.key_bytes <= most {
        return Ok(usual);
    }
    // The dearest shows whether any will do, and halving then finds the least dear that does.
    let mut least = usual.key_bytes;
    let mut best = None;
    let mut open = &Thrift::DEARER[..];
    while !open.is_empty() {
        let at = if best.is_some() { open.len() / 2 } else { open.len() - 1 };
        let found = best_form(program, options, Thrift(open[at])).ok();
        least = found.iter().map(|found| found.key_bytes).fold(least, u64::min);
        match found.filter(|found| found.key_bytes <= most) {
            Some(found) => {
                best = Some(found);
                open = &open[..at];
            }
            None => open = &open[at + 1..],
        }
    }
    if let Some(found) = best {
        return Ok(found);
    }
    let message =
        format!("the keys cannot fit {}: the least that was found for this program is {}", size(most), size(least));
    let samples = if options.calibration.is_empty() && fit::is_needed(program) {
        ", give `--calibrate` some sample inputs"
    } else {
        ""
    };
    Err(Diagnostic::plain(message).help(format!("allow a larger `within`{samples}, or raise `--max-keys`")).into())
}

/// Starts from the functions as they are written, and keeps each change of form that pays.
fn best_form(program: &Program, options: &Options, thrift: Thrift) -> Result<Found, Refused> {
    let up_to = |form, most_depth| with_form(program, Attempt { options, thrift, form, most_depth });
    let attempt = |form| up_to(form, usize::MAX);
    let mut best = attempt(Form::default());
    let has_wide_ways = match &best {
        Ok(found) => found.decisions.approximations.polynomials.has_wide_ways,
        Err(refused) => refused.approximations.as_ref().is_some_and(|own| own.polynomials.has_wide_ways),
    };
    let merges = options.runs(Pass::Merge) && merge::has_work(program);
    let fuses = options.runs(Pass::Chains) && options.nominal.is_none() && chains::has_work(program);
    // Only samples can vouch for a wide bootstrap, and it pays only where there are bootstraps anyway.
    let is_deep =
        best.as_ref().map_or(options.compatible.is_some(), |found| !found.decisions.placement.bootstraps.is_empty());
    let is_calibrated = options.nominal.is_none() && options.calibration.vouch();
    let folds = options.runs(Pass::Folding) && is_deep && is_calibrated && folded::has_work(program);
    let mut forms = vec![Form::default()];
    let changes = [
        Form { is_wide: has_wide_ways, ..forms[0] },
        Form { fuses, ..forms[0] },
        Form { merges, ..forms[0] },
        Form { folds, ..forms[0] },
    ];
    for change in changes.into_iter().filter(|&change| change != Form::default()) {
        let changed: Vec<_> = forms.iter().map(|form| form.with(change)).collect();
        // A given client has the keys of one form, which may be any.
        if options.compatible.is_some() {
            best = best.or_else(|refused| changed.iter().find_map(|&form| attempt(form).ok()).ok_or(refused));
            forms.extend(changed);
            continue;
        }
        let is_better = |found: &Found| best.as_ref().ok().is_none_or(|best| found.score < WORTH_A_FORM * best.score);
        let depth = best.as_ref().ok().filter(|_| change.is_wide).map(|best| (WIDE_DEPTH * best.depth as f64) as usize);
        if let Some(found) = up_to(changed[0], depth.unwrap_or(usize::MAX)).ok().filter(is_better) {
            best = Ok(found);
            forms = changed;
        }
    }
    best
}

fn with_form(program: &Program, given: Attempt) -> Result<Found, Refused> {
    let options = given.options;
    let _span = tracing::info_span!("search").entered();
    let effort = Effort::default();
    let attempt = |leeway| with_leeway(program, leeway, given, &effort);
    let assumes = program.nodes.iter().any(|node| matches!(node.def, Def::Hint(Hint::Assume(_), _)));
    let Winner { approximations, arithmetic, candidate, depth } = match options.nominal {
        Some(_) => attempt(None)?,
        None if assumes => attempt(Some(Leeway::Usual)).or_else(|first| attempt(Some(Leeway::Least)).or(Err(first)))?,
        None => attempt(Some(Leeway::Usual))?,
    };

    let Candidate { layouts, chain, placement, mut packing, estimate, score, key_seconds } = candidate;
    let grids = Grids::new(program);
    let bound = |(index, (bound, output)): (usize, (&Bound, &Output))| {
        let error = bound.error + arithmetic.program.outputs[index].undecided;
        let can_round = |step: &f64| 2.0 * error < *step && bound.magnitude < MOST_STEPS * step;
        OutputBound {
            magnitude: bound.magnitude,
            error: bound.error,
            zero_padded: bound.padding <= output.within,
            step: Some(grids.of(program, output.value).common().unit())
                .filter(can_round)
                .filter(|_| options.nominal.is_none()),
        }
    };
    let outputs: Vec<_> = estimate.bounds.iter().zip(&program.outputs).enumerate().map(bound).collect();
    packing.keep_outputs(program.outputs.len());
    let mut bound = pipeline::bind(program, &packing, &chain, &outputs, options, &mut unseen)?;
    let plaintext_bytes = options.room_for_plaintexts(&bound.spec);
    pipeline::shrink(&mut bound.module, &arithmetic.positions, plaintext_bytes, &mut unseen);
    let key_bytes = bound.spec.key_bytes();
    // KLSS would about double them.
    let are_free = 2.0 * (key_bytes as f64) < KeyPrice::new(&options.machine, given.thrift, 1.0).free_bytes;
    let execution =
        execution::choose(&bound.module, plaintext_bytes, if are_free { 0.0 } else { key_seconds }, options);
    let decisions = Decisions { approximations, layouts, chain, placement, outputs, execution };
    Ok(Found { decisions, readings: estimate.readings, effort, score, key_bytes, depth })
}

/// Tries each of the [`SHARES`] until the parameters no longer fail for want of precision.
fn with_leeway(
    written: &Program,
    leeway: Option<Leeway>,
    Attempt { options, thrift, form, most_depth }: Attempt,
    effort: &Effort,
) -> Result<Winner, Refused> {
    let is_calibrated = options.nominal.is_none() && !options.calibration.is_empty();
    let has_functions = fit::is_needed(written);
    let has_trials = is_calibrated && has_functions && options.calibration.vouch();
    if has_functions && options.nominal.is_none() && !has_trials {
        limits::admit_to_analysis(written)?;
    }
    let guarded = pipeline::guarded(written, leeway, options)?;
    let samples: Option<Samples> = is_calibrated.then(|| probes::extend(&options.calibration, written, &guarded));
    let functions = pipeline::functions(guarded, form, &mut unseen)?;
    let trial = samples.as_ref().map(|samples| Trial::new(&functions, samples));
    let mut polynomials = Library::default();
    let (first_budget, mut measured) = match (options.nominal, &trial) {
        (Some(nominal), _) => (Budget::Relative(vec![nominal.approximation()]), None),
        (_, Some(trial)) if has_trials => trial.loosest(&mut polynomials)?,
        _ => (Budget::Analysed(SHARES[0]), None),
    };
    let with_budget = |budget: Budget, measured: Option<Calibration>, polynomials: &mut Library| {
        let arithmetic = pipeline::approximate(&functions, &budget, polynomials, options, &mut unseen)
            .map_err(|error| (Failure::Final(with_remedy(error, options)), None))?;
        let approximations = Approximations { leeway, form, budget, polynomials: polynomials.clone() };
        let measure = || trial.as_ref()?.measure(&approximations.budget, false, polynomials).ok()?;
        let calibration = measured.or_else(measure);
        let estimator = ErrorEstimator {
            program: &arithmetic.program,
            ranges: &arithmetic.ranges,
            calibration: calibration.as_ref(),
            nominal: options.nominal,
            count: &effort.estimates,
        };
        let search = Search { arithmetic: &arithmetic, estimator, options, thrift, packings: &effort.packings };
        let depth = arithmetic.least_depth();
        if depth > most_depth {
            return Err((Failure::Final(Diagnostic::plain("this form is no shallower")), None));
        }
        match search.cheapest().map(|candidate| search.fill(candidate)) {
            Ok(candidate) => Ok(Winner { approximations, arithmetic, candidate, depth }),
            Err(failure) => Err((failure, Some(Box::new(approximations)))),
        }
    };

    let hardest = measured.as_ref().map_or(Vec::new(), |own| own.hardest.clone());
    let mut refused = None;
    for &share in &SHARES[..if has_functions && options.nominal.is_none() { SHARES.len() } else { 1 }] {
        match with_budget(first_budget.scaled(share / SHARES[0]), measured.take(), &mut polynomials) {
            Ok(usual) => {
                let may_spend = share == SHARES[0] && has_functions && options.nominal.is_none();
                let spent = match (&first_budget, &trial) {
                    _ if !may_spend => None,
                    (Budget::Relative(shares), Some(trial)) => trial
                        .by_use(shares, &hardest, &mut polynomials)
                        .map(|(budget, measured)| (budget, Some(measured))),
                    (_, Some(_)) => None,
                    (_, None) => spend::looser_share(&functions, share, &mut polynomials, options, effort)
                        .map(|share| (Budget::Analysed(share), None)),
                };
                // Looser polynomials leave less room for noise, which may cost more than they save.
                let looser = spent.and_then(|(budget, measured)| with_budget(budget, measured, &mut polynomials).ok());
                return Ok(looser.filter(|looser| looser.candidate.score < usual.candidate.score).unwrap_or(usual));
            }
            Err((_, None)) if refused.is_some() => {}
            Err((Failure::Precision(error), approximations)) => {
                _ = refused.get_or_insert(Refused { error, approximations })
            }
            Err((Failure::Ring(error) | Failure::Final(error), approximations)) => {
                return Err(Refused { error, approximations });
            }
        }
    }
    Err(refused.expect("a share was tried"))
}
