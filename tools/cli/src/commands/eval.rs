//! `cer eval`.

use std::path::PathBuf;

use anyhow::Result;
use cer_compiler::Simulated;
use cer_compiler::tensor::settled;
use cer_steps::meaning::Meaning;
use rayon::prelude::*;

use super::compile::compile;
use crate::arguments::InputFlags;
use crate::compile_flags::CompileFlags;
use crate::inputs;
use crate::reference::{Found, Reference};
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
    /// Show flagged values as they came, and not as NaN or null
    #[arg(long, requires = "simulate")]
    keep_flagged: bool,
    #[command(flatten)]
    flags: CompileFlags,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let (program, options) = arguments.flags.load(&arguments.program)?;
    let program = if arguments.simulate { settled(&program)? } else { program };
    let meaning = Meaning::new(program, inputs::all(&arguments.inputs))?;
    let mut report = Report::default();
    if !arguments.simulate {
        let mut warnings = Vec::new();
        let outputs = Bar::during("float64", |progress| meaning.evaluate(progress, |warning| warnings.push(warning)));
        warnings.into_iter().for_each(note);
        report.outputs(&outputs?, !json);
        return report.print(json);
    }
    let mut seconds = 0.0;
    let compiled = timed(&mut seconds, || compile(meaning.program.clone(), &options))?;
    let reference = Reference::new(&meaning)?;
    let bar = Bar::new("simulating", meaning.samples());
    let simulate = |sample| {
        bar.advance();
        let Simulated { outputs, raised } =
            compiled.simulate(&meaning.inputs(true, sample), &meaning.inputs(false, sample), sample as u64);
        let faults: Vec<_> =
            compiled.bundle.spec.outputs.iter().zip(&outputs).map(|(own, value)| own.excess(value)).collect();
        Found { outputs: outputs.into_iter().zip(faults).collect(), raised, has_neighbours: false }
    };
    let found = (0..meaning.samples()).into_par_iter().map(simulate).collect();
    drop(bar);
    let outcome = reference.report(&compiled.bundle, found, arguments.keep_flagged, &mut report, json);
    report.bundle(&compiled.bundle)?;
    report.seconds("compile", seconds);
    report.print(json)?;
    Ok(outcome?)
}
