//! `cer decrypt`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::files::{CiphertextReader, Staged, commit, read_client, refuse};
use cer_bundle::{OutputSpec, data};
use cer_client::SecretKey;

use crate::report::{Output, Report, warn_if_insecure};
use crate::terminal::Bar;
use crate::{Broken, inputs};

#[derive(clap::Args)]
#[command(after_help = "Example: cer decrypt score.bundle --key keys/secret.key result.ct -o scores.csv")]
pub struct Arguments {
    /// A bundle, or its client.json
    client: PathBuf,
    /// The file that `cer run` wrote
    #[arg(value_name = "RESULT.ct")]
    result: PathBuf,
    /// secret.key
    #[arg(long)]
    key: PathBuf,
    /// A .npy, .npz, .csv or .json file; several outputs need .npz or .json [default: print them]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn decrypt(secret: &SecretKey, output: &OutputSpec, ciphertext: &[u32]) -> Result<Tensor, Broken> {
    let help = "the server ran another program, or an input was not what the program assumes";
    secret.decrypt(output, ciphertext).map_err(|garbled| Broken(format!("error: {garbled}\nnote: {help}")))
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let spec = read_client(&arguments.client)?;
    let secret = SecretKey::read(&arguments.key, &spec.parameters)?;
    let mut file = CiphertextReader::open(&arguments.result, &spec)?;
    file.header.owner.require_key(&arguments.result, secret.owner(), &arguments.key)?;
    let tensors = file.header.tensors.clone();
    if let Some(path) = &arguments.output {
        data::check_writable_format(path, tensors.len())?;
        inputs::spare(path, [&arguments.client, &arguments.client.join("client.json"), &arguments.result])?;
    }

    let (start, mut outputs) = (Instant::now(), Vec::new());
    let bar = Bar::new("decrypting", tensors.iter().map(|(_, count)| count.unwrap_or(1)).sum());
    for (place, (tensor, count)) in tensors.iter().enumerate() {
        let Some(output) = spec.outputs.iter().find(|output| output.tensor.name == tensor.name) else {
            let names = inputs::names(spec.outputs.iter().map(|output| &output.tensor.name));
            let cause = format!(
                "it holds `{}`, but the outputs are: {names}\nhelp: decrypt the file that `cer run` wrote",
                tensor.name
            );
            bail!(refuse(&arguments.result, cause));
        };
        file.require(place, &output.tensor)?;
        let mut samples = Vec::new();
        for sample in 0..count.unwrap_or(1) {
            samples.push(decrypt(&secret, output, &file.read(&spec, place, sample)?)?);
            bar.advance();
        }
        outputs.push(Output::new(&tensor.name, samples, count.is_some(), output.within));
    }
    drop(bar);

    let mut report = Report::default();
    report.outputs(&outputs, !json && arguments.output.is_none());
    if json {
        report.client(&spec);
        report.seconds("decrypt", start.elapsed().as_secs_f64());
    } else {
        warn_if_insecure(&spec);
    }
    if let Some(path) = &arguments.output {
        let mut file = Staged::new(path)?;
        file.append(&data::encode(
            path,
            &outputs.into_iter().map(|output| (output.name, output.value)).collect::<Vec<_>>(),
        )?)?;
        commit(vec![file])?;
        report.fact(
            "decrypted",
            format!("{}, to {}", inputs::names(tensors.iter().map(|tensor| &tensor.0.name)), path.display()),
        );
    }
    report.print(json)
}
