//! Tells a user who gave no samples what they would save.

use cer_bundle::clear::Tensor;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::trial::Trial;
use super::{calibrate, probes};
use crate::decisions::Form;
use crate::fit::{self, Library};
use crate::guard::Leeway;
use crate::stage::unseen;
use crate::tensor::{Input, Kind, Program};
use crate::{Compiled, Options, pipeline};

/// Random inputs stand in for the user's samples.
const SAMPLES: usize = 32;
/// A plan with fewer bootstraps is not worth a trial, and a program with more secret elements is too slow for one.
const LEAST_BOOTSTRAPS: usize = 3;
const MOST_ELEMENTS: usize = 1 << 16;
/// Calibration is advised if it leaves at most this share of the depth. It also takes a smaller scale.
const MOST_DEPTH_LEFT: f64 = 0.7;

/// For an analysed plan whose depth goes mostly to worst cases.
pub fn advice(program: &Program, options: &Options, compiled: &Compiled) -> Option<String> {
    let secrets = program.nodes.iter().filter(|node| node.kind == Kind::Secret);
    let elements: usize = secrets.map(|node| node.shape.iter().product::<usize>()).sum();
    let is_analysed = options.calibration.is_empty() && options.nominal.is_none() && fit::is_needed(program);
    let is_deep = compiled.bundle.report.bootstraps.len() >= LEAST_BOOTSTRAPS;
    (is_analysed && is_deep && elements <= MOST_ELEMENTS && program.mapped.is_empty()).then_some(())?;
    let own = compiled.depth;
    let depth = calibrated_depth(program).filter(|&depth| depth as f64 <= MOST_DEPTH_LEFT * own as f64)?;
    Some(format!(
        "note: to be right in the worst case, this takes {own} products in a row; calibrated on random inputs it would take {depth}\n\
help: give `--calibrate NAME=DATA` some typical inputs, which saves most of the run"
    ))
}

fn calibrated_depth(written: &Program) -> Option<usize> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut draw = |input: &Input| {
        let ends = input.lo.stretched(&input.shape).zip(input.hi.stretched(&input.shape));
        input
            .domain()
            .snap(&Tensor::new(input.shape.clone(), ends.map(|(lo, hi)| random.random_range(lo..=hi)).collect()))
    };
    let inputs = (0..SAMPLES).map(|_| written.inputs.iter().map(&mut draw).collect()).collect();
    let (program, calibration) = calibrate(written, inputs).ok().filter(|(_, samples)| samples.vouch())?;
    let options = Options { calibration, ..Options::default() };
    let guarded = pipeline::guarded(&program, Some(Leeway::Usual), &options).ok()?;
    let samples = probes::extend(&options.calibration, &program, &guarded);
    let functions = pipeline::functions(guarded, Form::default(), &mut unseen).ok()?;
    let library = &mut Library::default();
    let (budget, _) = Trial::new(&functions, &samples).loosest(library).ok()?;
    Some(pipeline::approximate(&functions, &budget, library, &options, &mut unseen).ok()?.least_depth())
}
