//! `cer compile`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use cer_bundle::files::{Bundle, write_general_client};
use cer_compiler::tensor::Program;
use cer_compiler::{Compiled, Ir, Options, STAGES};
use clap::builder::PossibleValuesParser;

use crate::arguments::count;
use crate::compile_flags::CompileFlags;
use crate::report::Report;
use crate::terminal::{Bar, note, print, timed};

const DECISIONS: &str = "decisions";
const ASSEMBLY: &str = "assembly";

#[derive(clap::Args)]
#[command(after_help = "Example: cer compile score.cer -o score.bundle")]
pub struct Arguments {
    /// A .cer file
    program: PathBuf,
    /// The bundle's folder. An older bundle there is replaced
    #[arg(short, long, value_name = "BUNDLE", required_unless_present = "emit")]
    output: Option<PathBuf>,
    /// Print one IR, the CUDA, the accelerator's assembly, or the decisions that the search made
    #[arg(long, value_name = "IR", value_parser = PossibleValuesParser::new(STAGES.iter().map(|stage| stage.0).chain([ASSEMBLY, DECISIONS])))]
    emit: Option<String>,
    /// Print the IR as this pass leaves it [default: its last]
    #[arg(long, value_name = "PASS", requires = "emit")]
    after: Option<String>,
    /// For a file of inputs alone, make a client.json whose keys and ciphertexts serve later programs, which are compiled
    /// with --compatible. With =bootstrap they may have any depth
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "levelled")]
    #[arg(value_parser = ["levelled", "bootstrap"])]
    #[arg(conflicts_with_all = ["emit", "batch", "max_keys", "compatible", "calibrate", "nominal_bits", "log_n"])]
    general: Option<String>,
    /// The levels that those programs may take, or have between two bootstraps [default: 22, or 16]
    #[arg(long, value_name = "LEVELS", requires = "general", value_parser = count(100))]
    depth: Option<usize>,
    #[command(flatten)]
    flags: CompileFlags,
}

pub fn compile(program: Program, options: &Options) -> Result<Compiled> {
    let bar = Bar::spinner("compiling");
    let compiled = cer_compiler::compile(program.clone(), options, &mut |_, _| {})?;
    let advice = cer_compiler::advice(&program, options, &compiled);
    drop(bar);
    advice.into_iter().for_each(note);
    Ok(compiled)
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    if let (Some(kind), Some(place)) = (&arguments.general, &arguments.output) {
        let spec = arguments.flags.general(&arguments.program, arguments.depth, kind == "bootstrap")?;
        let mut report = Report::default();
        report.fact("client", write_general_client(place, &spec)?.display().to_string());
        report.client(&spec);
        return report.print(json);
    }
    let mut seconds = 0.0;
    arguments.output.iter().try_for_each(|place| Bundle::require_place(place))?;
    let (program, options) = timed(&mut seconds, || arguments.flags.load(&arguments.program))?;
    let options = Options { account: arguments.output.is_some(), ..options };
    match arguments.emit.as_deref() {
        Some(DECISIONS) => return emit_decisions(arguments, program, &options, json),
        Some(ASSEMBLY) => return emit_assembly(arguments, program, &options, json),
        Some(ir) => return emit(arguments, program, &options, ir, json),
        None => {}
    }
    let Compiled { bundle, split, .. } = timed(&mut seconds, || compile(program, &options))?;
    arguments.output.iter().try_for_each(|place| bundle.write(place))?;
    let mut report = Report::default();
    report.scheduled_bundle(&bundle, &split)?;
    report.seconds("compile", seconds);
    report.print(json)
}

fn emit_decisions(arguments: &Arguments, program: Program, options: &Options, json: bool) -> Result<()> {
    if arguments.after.is_some() {
        bail!("the decisions are made before all passes, so `--after` does not go with them");
    }
    let Compiled { bundle, decisions, .. } = compile(program, options)?;
    arguments.output.iter().try_for_each(|place| bundle.write(place))?;
    if json { print(serde_json::json!({DECISIONS: decisions})) } else { print(decisions) }
}

fn emit_assembly(arguments: &Arguments, program: Program, options: &Options, json: bool) -> Result<()> {
    if arguments.after.is_some() {
        bail!("the assembly is made after all passes, so `--after` does not go with it");
    }
    let Compiled { bundle, .. } = compile(program, options)?;
    let assembly = crate::simulation::assemble(&bundle, None)?;
    arguments.output.iter().try_for_each(|place| bundle.write(place))?;
    super::assemble::list(&assembly, json)
}

fn emit(arguments: &Arguments, program: Program, options: &Options, wanted: &str, json: bool) -> Result<()> {
    let passes = STAGES.iter().find(|stage| stage.0 == wanted).expect("clap checked the name").1;
    let after = arguments.after.as_deref().unwrap_or(passes[passes.len() - 1]);
    if !passes.contains(&after) {
        bail!("`{after}` is not a pass of the {wanted} IR, whose passes are: {}", passes.join(", "));
    }
    let mut text = None;
    let mut observer = |pass: &str, ir: Ir| {
        if (ir.name(), pass) == (wanted, after) {
            text = Some(ir.to_string());
        }
    };
    let compiled = cer_compiler::compile(program, options, &mut observer);
    // An early IR is worth seeing even where a later pass refuses the program.
    let Some(text) = text else { return Ok(compiled.map(drop)?) };
    match (compiled, &arguments.output) {
        (compiled, Some(place)) => compiled?.bundle.write(place)?,
        (Err(refusal), None) => note(refusal.into_warning()),
        (Ok(_), None) => {}
    }
    if json { print(serde_json::json!({wanted: text})) } else { print(text.strip_suffix('\n').unwrap_or(&text)) }
}
