//! `cer run`: the server's step.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use cer_bundle::ClientSpec;
use cer_bundle::files::{Bundle, CiphertextHeader, CiphertextReader, CiphertextWriter, EvalKeys, commit, refuse};

use crate::arguments::{InputFlags, RunFlags};
use crate::inputs;
use crate::machine::Machine;
use crate::report::Report;
use crate::terminal::{Bar, counted};

#[derive(clap::Args)]
#[command(after_help = "Example: cer run score.bundle --keys keys/eval.keys query.ct -o result.ct")]
pub struct Arguments {
    /// The folder that `cer compile` wrote
    bundle: PathBuf,
    /// Together they hold each secret input once
    #[arg(value_name = "FILE.ct")]
    ciphertexts: Vec<PathBuf>,
    /// eval.keys
    #[arg(long)]
    keys: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    /// The file for the encrypted outputs
    #[arg(short, long, value_name = "RESULT.ct")]
    output: PathBuf,
    #[command(flatten)]
    run: RunFlags,
}

/// For each secret input, its file and its place there.
fn locate(spec: &ClientSpec, files: &[CiphertextReader]) -> Result<Vec<(usize, usize)>> {
    let mut found: Vec<Option<(usize, usize)>> = vec![None; spec.inputs.len()];
    for (file, reader) in files.iter().enumerate() {
        for (place, (tensor, _)) in reader.header.tensors.iter().enumerate() {
            let Some(index) = spec.inputs.iter().position(|input| input.name == tensor.name) else {
                let names = inputs::names(spec.inputs.iter().map(|input| &input.name));
                bail!(refuse(reader.path(), format!("it holds `{}`, but the secret inputs are: {names}", tensor.name)));
            };
            reader.require(place, &spec.inputs[index])?;
            if let Some((other, _)) = found[index].replace((file, place)) {
                bail!(
                    "input `{}` is given twice: in {} and in {}",
                    tensor.name,
                    files[other].path().display(),
                    reader.path().display()
                );
            }
        }
    }
    let missing =
        |name| anyhow!("secret input `{name}` is in none of the ciphertext files\nhelp: `cer encrypt` makes one");
    found.into_iter().zip(&spec.inputs).map(|(place, input)| place.ok_or_else(|| missing(&input.name))).collect()
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let (mut machine, bundle) = (Machine::new(&arguments.run)?, Bundle::read(&arguments.bundle)?);
    inputs::spare(&arguments.output, &arguments.ciphertexts)?;
    inputs::spare(&arguments.output, inputs::files(&arguments.inputs))?;
    let spec = &bundle.spec;
    let mut keys = EvalKeys::open(&arguments.keys, spec)?;
    let mut files = Vec::new();
    for path in &arguments.ciphertexts {
        let file = CiphertextReader::open(path, spec)?;
        file.header.owner.require_key(path, &keys.owner, &arguments.keys)?;
        files.push(file);
    }
    if let Some((name, _)) =
        arguments.inputs.input.iter().find(|given| spec.inputs.iter().any(|input| input.name == given.0))
    {
        bail!(
            "input `{name}` is secret, and `--input` is for public ones\nhelp: encrypt it with `cer encrypt`, and name that file"
        );
    }
    let (places, public) =
        (locate(spec, &files)?, inputs::read_all(&arguments.inputs, &spec.public_inputs, "public inputs")?);
    let limit = arguments.inputs.limit.unwrap_or(usize::MAX);
    let counts: Vec<_> =
        places.iter().map(|&(file, place)| files[file].header.tensors[place].1.map(|count| count.min(limit))).collect();
    let names = spec.inputs.iter().map(|input| &input.name).chain(spec.public_inputs.iter().map(|input| &input.name));
    let count = inputs::common_count(names.zip(counts.iter().copied().chain(public.iter().map(inputs::count))))?;
    let tensors = spec.outputs.iter().map(|output| (output.tensor.clone(), count)).collect();
    let mut result =
        CiphertextWriter::new(&arguments.output, &CiphertextHeader { owner: keys.owner.clone(), tensors })?;

    let mut session = machine.open(&bundle)?;
    let bar = Bar::new("keys", spec.keys.len());
    for index in 0..spec.keys.len() {
        session.load_key(index, &keys.read(spec, index)?)?;
        bar.advance();
    }
    drop(bar);
    let bar = Bar::new("running", count.unwrap_or(1));
    for sample in 0..count.unwrap_or(1) {
        for (index, &(file, place)) in
            places.iter().enumerate().filter(|&(index, _)| sample == 0 || counts[index].is_some())
        {
            session.set_input(index, &files[file].read(spec, place, sample)?)?;
        }
        if sample == 0 || public.iter().any(|samples| samples.has_axis) {
            session.set_public(
                &public.iter().map(|samples| inputs::sample(samples, sample).clone()).collect::<Vec<_>>(),
            )?;
        }
        machine.run(&mut session, arguments.run.repeat.unwrap_or(1))?;
        for index in 0..spec.outputs.len() {
            result.push(&session.output(index)?)?;
        }
        bar.advance();
    }
    commit(vec![result.finish()])?;
    drop(bar);

    let mut report = Report::default();
    report.fact("result", format!("{}, to {}", counted(count.unwrap_or(1), "sample"), arguments.output.display()));
    report.bundle(&bundle)?;
    report.device(&mut machine);
    report.print(json)
}
