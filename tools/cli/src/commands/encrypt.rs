//! `cer encrypt`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use cer_bundle::PublicSpec;
use cer_bundle::files::{CiphertextHeader, CiphertextWriter, Kind, PublicKey, commit};
use cer_client::{Encryptor, Generator, SecretKey};

use crate::arguments::{InputFlags, SecurityFlag};
use crate::inputs;
use crate::report::Report;
use crate::terminal::{Bar, counted};

#[derive(clap::Args)]
#[command(after_help = "Example: cer encrypt score.bundle --key keys/public.key --input x=rows.csv -o query.ct")]
pub struct Arguments {
    /// A bundle, or its client.json
    client: PathBuf,
    /// public.key or secret.key
    #[arg(long)]
    key: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    /// The file for the ciphertexts
    #[arg(short, long, value_name = "FILE.ct")]
    output: PathBuf,
    #[command(flatten)]
    security: SecurityFlag,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let spec = arguments.security.client(&arguments.client)?;
    inputs::spare(&arguments.output, inputs::files(&arguments.inputs))?;
    let encryptor = match Kind::of(&arguments.key)? {
        Some(Kind::SecretKey) => Encryptor::with_secret_key(SecretKey::read(&arguments.key, &spec.parameters)?),
        _ => Encryptor::with_public_key(&spec.parameters, PublicKey::read(&arguments.key, &spec)?),
    };
    if let Some((name, _)) =
        arguments.inputs.input.iter().find(|given| spec.public_inputs.iter().any(|input| input.name == given.0))
    {
        bail!("input `{name}` is public, so it is not encrypted\nhelp: give it to `cer run` with `--input`");
    }
    let declared: Vec<_> = spec
        .inputs
        .iter()
        .map(|input| PublicSpec { name: input.name.clone(), shape: input.shape.clone(), range: input.range.clone() })
        .collect();
    let given = inputs::read_some(&arguments.inputs, &declared, "secret inputs")?;
    let given: Vec<_> = spec.inputs.iter().zip(given).filter_map(|(input, samples)| Some((input, samples?))).collect();
    if given.is_empty() {
        let names = inputs::names(spec.inputs.iter().map(|input| &input.name));
        bail!("there is nothing to encrypt\nhelp: add `--input NAME=DATA`; the secret inputs are: {names}");
    }
    let count =
        inputs::common_count(given.iter().map(|(input, samples)| (&input.name, inputs::count(samples))))?.unwrap_or(1);

    let (start, generator, bar) = (Instant::now(), &mut Generator::from_system()?, Bar::new("encrypting", count));
    let tensors = given.iter().map(|&(input, ref samples)| (input.clone(), inputs::count(samples))).collect();
    let mut file =
        CiphertextWriter::new(&arguments.output, &CiphertextHeader { owner: encryptor.owner().clone(), tensors })?;
    for sample in 0..count {
        for (input, value) in given.iter().filter_map(|(input, samples)| Some((input, samples.tensors.get(sample)?))) {
            file.push(&encryptor.encrypt(input, value, generator))?;
        }
        bar.advance();
    }
    commit(vec![file.finish()])?;
    drop(bar);

    let mut report = Report::default();
    let names = inputs::names(given.iter().map(|(input, _)| &input.name));
    report.fact("encrypted", format!("{names}, {}, to {}", counted(count, "sample"), arguments.output.display()));
    report.client(&spec);
    report.seconds("encrypt", start.elapsed().as_secs_f64());
    report.print(json)
}
