//! `cer try`: all five steps in memory, held against the float64 meaning.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cer_bundle::ClientSpec;
use cer_bundle::clear::Tensor;
use cer_client::{Encryptor, Generator, SecretKey};
use cer_runtime::{Groups, LoadedKeys, LoadedModel, Request};

use cer_compiler::tensor::settled;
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
    let (program, mut options) =
        timed(&mut compiling, || arguments.flags.load_for(&arguments.program, || machine.model()))?;
    let meaning = Meaning::new(settled(&program)?, inputs::all(&arguments.inputs));
    let samples = meaning.as_ref().map_or(1, Meaning::samples);
    options.batch = options.batch.or((samples > 1 && options.compatible.is_none()).then_some(samples));
    // A fault of the program is worth more to the user than one of the data, so it is shown first.
    let bundle = timed(&mut compiling, || compile(program, &options))?.bundle;
    let meaning = meaning?;
    let reference = Reference::new(&meaning)?;

    let spec = &bundle.spec;
    let generator = &mut Generator::from_system()?;
    let groups = reference.groups(&bundle);
    let are_alike = !meaning.public_inputs_vary();
    let mut model = machine.open_for(&bundle, if are_alike { samples } else { 1 })?;
    let (secret, encryptor, keys) = timed(&mut keygen, || make_keys(spec, &mut model, generator))?;
    let mut request = Request::new(&mut model, &keys)?;
    let bar = Bar::new("running", groups.len());
    let load = |request: &mut Request, numbers: Range<usize>| {
        let is_first = numbers.start == 0;
        if is_first || !are_alike {
            let owned = |values: Vec<&Tensor>| values.into_iter().cloned().map(Arc::new).collect();
            request
                .set_public_of_group(meaning.group(false, &groups[numbers.start]).into_iter().map(owned).collect())?;
        }
        for (position, group) in groups[numbers].iter().enumerate() {
            request.select_position(position);
            let inputs = spec.inputs.iter().zip(meaning.group(true, group)).enumerate();
            // An input with no sample axis stays on the device.
            for (index, (input, values)) in inputs.filter(|(_, (input, _))| is_first || meaning.varies(&input.name)) {
                let fresh = timed(&mut encrypting, || encryptor.encrypt_group(input, &values, generator));
                request.set_input(index, &fresh.whole(&spec.parameters, &input.encoding))?;
            }
        }
        anyhow::Ok(())
    };
    let mut results = Vec::new();
    let store = |request: &mut Request, numbers: Range<usize>| {
        for (position, group) in groups[numbers].iter().enumerate() {
            request.select_position(position);
            let mut outputs = Vec::new();
            for (index, output) in spec.outputs.iter().enumerate() {
                let ciphertext = request.output(index)?;
                outputs.push(timed(&mut decrypting, || secret.decrypt_group(output, None, &ciphertext, group.len())));
            }
            let mut raised = Vec::new();
            for (index, guard) in bundle.report.guards.iter().enumerate() {
                let ciphertext = request.guard(index)?;
                raised.push(timed(&mut decrypting, || secret.is_raised(spec, guard, &ciphertext)));
            }
            for (at, &sample) in group.iter().enumerate() {
                let outputs = outputs.iter().map(|(values, fault)| (values[at].clone(), fault.clone())).collect();
                let raised = raised.iter().map(|own| own[at]).collect();
                results.push((sample, Found { outputs, raised, has_neighbours: group.len() > 1 }));
            }
            bar.advance();
        }
        Ok(())
    };
    let job = Groups { count: groups.len(), are_alike, repeat: arguments.run.repeat.unwrap_or(1) };
    let seconds = request.run_groups(job, load, store)?;
    machine.record(&request, seconds.into_iter().map(|all| all / samples as f64).collect());
    results.sort_by_key(|(sample, _)| *sample);
    let results = results.into_iter().map(|(_, found)| found).collect();
    drop(bar);

    let mut report = Report::default();
    let outcome = reference.report(&bundle, results, arguments.keep_flagged, &mut report, json);
    report.bundle(&bundle)?;
    report.samples(&bundle, samples, groups.len());
    [("compile", compiling), ("keygen", keygen), ("encrypt", encrypting)]
        .into_iter()
        .for_each(|(step, time)| report.seconds(step, time));
    report.device(&mut machine);
    report.seconds("decrypt", decrypting);
    report.print(json)?;
    Ok(outcome?)
}
