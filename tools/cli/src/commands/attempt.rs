//! `cer try`: all five steps in memory, held against the float64 meaning.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use cer_bundle::ClientSpec;
use cer_client::{Encryptor, Generator, SecretKey};
use cer_runtime::{LoadedKeys, LoadedModel, Request, Samples};
use cer_steps::decrypt;
use cer_steps::meaning::Meaning;

use super::compile::compile;
use crate::arguments::{InputFlags, RunFlags};
use crate::compile_flags::CompileFlags;
use crate::inputs;
use crate::machine::Machine;
use crate::reference::{Found, Reference};
use crate::report::Report;
use crate::terminal::{Bar, timed};

#[derive(clap::Args)]
#[command(after_help = "Example: cer try score.cer --input x=rows.csv")]
pub struct Arguments {
    /// A .cer file
    program: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    /// Show flagged values as they came, and not as NaN or null
    #[arg(long)]
    keep_flagged: bool,
    #[command(flatten)]
    flags: CompileFlags,
    #[command(flatten)]
    run: RunFlags,
}

/// Makes a secret key, and hands its evaluation keys to the model one at a time.
pub fn make_keys(
    spec: &ClientSpec,
    model: &mut LoadedModel,
    generator: &mut Generator,
) -> Result<(SecretKey, Encryptor, LoadedKeys)> {
    let _span = tracing::info_span!("keygen").entered();
    let secret = SecretKey::generate(&spec.parameters, generator);
    let bar = Bar::new("keys", spec.keys.len());
    let keys = model.load_keys(spec, secret.owner(), |index| {
        let key = secret.switching_key(&spec.keys[index], generator);
        bar.advance();
        anyhow::Ok(key)
    })?;
    let encryptor = Encryptor::with_public_key(&spec.parameters, secret.public_key(spec, generator));
    Ok((secret, encryptor, keys))
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let mut machine = Machine::new(&arguments.run)?;
    let [mut compiling, mut keygen, mut encrypting, mut decrypting] = [0.0; 4];
    let (program, options) =
        timed(&mut compiling, || arguments.flags.load_for(&arguments.program, || machine.model()))?;
    // A fault of the program is worth more to the user than one of the data, so it is found first.
    let bundle = timed(&mut compiling, || compile(program.clone(), &options))?.bundle;
    let meaning = Meaning::new(program, inputs::all(&arguments.inputs))?;
    let reference = Reference::new(&meaning)?;

    let spec = &bundle.spec;
    let generator = &mut Generator::from_system()?;
    let count = meaning.samples();
    let sharing = if meaning.public_inputs_vary() { 1 } else { count };
    let mut model = machine.open_for(&bundle, sharing)?;
    let (secret, encryptor, keys) = timed(&mut keygen, || make_keys(spec, &mut model, generator))?;
    let mut request = Request::new(&mut model, &keys)?;
    let bar = Bar::new("running", count);
    let load = |request: &mut Request, samples: Range<usize>| {
        if samples.start == 0 || meaning.public_inputs_vary() {
            request.set_public(&meaning.inputs(false, samples.start))?;
        }
        for (position, sample) in samples.enumerate() {
            request.select_sample(position);
            for (index, (input, value)) in spec.inputs.iter().zip(meaning.inputs(true, sample)).enumerate() {
                request.set_input(index, &timed(&mut encrypting, || encryptor.encrypt(input, &value, generator)))?;
            }
        }
        anyhow::Ok(())
    };
    let mut results = Vec::new();
    let store = |request: &mut Request, samples: Range<usize>| {
        for position in 0..samples.len() {
            request.select_sample(position);
            let mut outputs = Vec::new();
            for (index, output) in spec.outputs.iter().enumerate() {
                let ciphertext = request.output(index)?;
                outputs.push(timed(&mut decrypting, || decrypt::one(&secret, output, &ciphertext)));
            }
            let mut raised = Vec::new();
            for (index, guard) in bundle.report.guards.iter().enumerate() {
                let ciphertext = request.guard(index)?;
                raised.push(timed(&mut decrypting, || secret.is_raised(guard, &ciphertext)));
            }
            results.push(Found { outputs, raised });
            bar.advance();
        }
        Ok(())
    };
    let seconds =
        request.run_samples(Samples { count, sharing, repeat: arguments.run.repeat.unwrap_or(1) }, load, store)?;
    machine.record(&request, seconds);
    drop(bar);

    let mut report = Report::default();
    let outcome = reference.report(&bundle, results, arguments.keep_flagged, &mut report, json);
    report.bundle(&bundle)?;
    [("compile", compiling), ("keygen", keygen), ("encrypt", encrypting)]
        .into_iter()
        .for_each(|(step, time)| report.seconds(step, time));
    report.device(&mut machine);
    report.seconds("decrypt", decrypting);
    report.print(json)?;
    Ok(outcome?)
}
