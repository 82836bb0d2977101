//! `cer eval`.

use std::path::PathBuf;

use anyhow::Result;
use cer_bundle::clear::Tensor;
use cer_steps::meaning::Meaning;
use cer_steps::{Broken, Output};
use rayon::prelude::*;

use super::compile::compile;
use crate::arguments::InputFlags;
use crate::compile_flags::CompileFlags;
use crate::inputs;
use crate::report::Report;
use crate::terminal::{Bar, note, timed};

#[derive(clap::Args)]
#[command(after_help = "Example: cer eval score.cer --input x=rows.csv")]
pub struct Arguments {
    /// A .cer file
    program: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    /// Run the compiled ckks IR in the clear, with modelled noise
    #[arg(long)]
    simulate: bool,
    #[command(flatten)]
    flags: CompileFlags,
}

pub fn evaluate(meaning: &Meaning) -> Result<Vec<Output>> {
    let mut warnings = Vec::new();
    let outputs = Bar::during("float64", |progress| meaning.evaluate(progress, |warning| warnings.push(warning)));
    warnings.into_iter().for_each(note);
    outputs
}

/// Reports `results` and their errors, and says whether they keep the promise.
pub fn compare(
    meaning: &Meaning,
    results: &[Vec<Tensor>],
    expected: &[Output],
    report: &mut Report,
    json: bool,
) -> Result<(), Broken> {
    let (found, mut verdict) = (meaning.outputs(results), Ok(()));
    report.outputs(&found, !json);
    for ((found, expected), output) in found.iter().zip(expected).zip(&meaning.program.outputs) {
        let errors = found.value.data().iter().zip(expected.value.data()).map(|(a, b)| (a - b).abs());
        let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
        report.max_error(&output.name, error);
        if error.is_nan() || error > output.within {
            let message =
                format!("`{}` is off by {error:.3e}, and was promised within {:e}", output.name, output.within);
            verdict = verdict.and(Err(Broken(meaning.program.error(output.origin, message).to_string())));
        }
    }
    verdict
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let ((program, options), mut report) = (arguments.flags.load(&arguments.program)?, Report::default());
    let meaning = Meaning::new(program, &options, inputs::all(&arguments.inputs))?;
    if !arguments.simulate {
        report.outputs(&evaluate(&meaning)?, !json);
        return report.print(json);
    }
    let mut seconds = 0.0;
    let compiled = timed(&mut seconds, || compile(meaning.program.clone(), &options))?;
    let expected = evaluate(&meaning)?;
    let bar = Bar::new("simulating", meaning.samples());
    let simulate = |sample| {
        bar.advance();
        compiled.simulate(&meaning.inputs(true, sample), &meaning.inputs(false, sample), sample as u64)
    };
    let results: Vec<_> = (0..meaning.samples()).into_par_iter().map(simulate).collect();
    drop(bar);
    let verdict = compare(&meaning, &results, &expected, &mut report, json);
    report.bundle(&compiled.bundle)?;
    report.seconds("compile", seconds);
    report.print(json)?;
    Ok(verdict?)
}
