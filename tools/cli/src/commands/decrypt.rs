//! `cer decrypt`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use cer_bundle::files::{CiphertextReader, Source, Staged, commit, read_client};
use cer_bundle::{ClientSpec, data};
use cer_client::{Flood, SecretKey};
use cer_steps::decrypt::{self, Decrypted};
use cer_steps::inputs::names;
use cer_steps::{Output, caveat, flags};
use serde_json::json;

use crate::inputs;
use crate::report::{Report, parameters, warn_if_unfit};
use crate::terminal::{Bar, note};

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
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(clap::Args)]
pub struct OutputFlags {
    /// A .npy, .npz, .csv or .json file; several outputs need .npz or .json [default: print them]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add noise, so that the outputs can be shared without betraying the key, with BITS of statistical security. Its
    /// deviation is an output's `within` times sqrt(12 * the number of values * 2^BITS)
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u32).range(..=i64::from(Flood::MOST_BITS)))]
    flood: Option<u32>,
    /// Show flagged values as they came, and not as NaN or null
    #[arg(long, conflicts_with = "flood")]
    keep_flagged: bool,
}

impl OutputFlags {
    /// Refuses a file that cannot take so many outputs, or that is one of those that the command reads.
    pub fn check(&self, outputs: usize, read: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let Some(path) = &self.output else { return Ok(()) };
        data::check_writable_format(path, outputs)?;
        inputs::spare(path, read)?;
        Ok(Staged::new(path).map(drop)?)
    }
}

fn flood(spec: &ClientSpec, outputs: &mut [Output], bits: u32, report: &mut Report) -> Result<()> {
    let mut field = json!({"bits": bits});
    for (flooded, output) in decrypt::flood(spec, outputs, bits)?.into_iter().zip(outputs) {
        note(format!("warning: {}", flooded.warning));
        field["deviation"][&output.name] = flooded.deviation.into();
        field["within"][&output.name] = output.within.into();
    }
    report.field("flood", field);
    Ok(())
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let spec = read_client(&arguments.client)?;
    let result = Source::open(&arguments.result)?;
    let file = CiphertextReader::open(&result, &spec)?;
    let outputs = file.header.tensors.len() + decrypt::with_outputs(&spec, &file)?.labels.len();
    let read = [&arguments.client, &arguments.client.join("client.json"), &arguments.result, &arguments.key];
    arguments.output.check(outputs, read.map(PathBuf::clone))?;
    deliver(&spec, &arguments.key, &result, &arguments.output, Report::default(), json)
}

/// Decrypts a result with the secret key at `key`, and prints or writes its outputs.
pub fn deliver(
    spec: &ClientSpec,
    key: &Path,
    result: &Source,
    arguments: &OutputFlags,
    mut report: Report,
    json: bool,
) -> Result<()> {
    let secret = SecretKey::read(&Source::open(key)?, &spec.parameters)?;
    let file = decrypt::open(spec, &secret, key, result)?;
    let start = Instant::now();
    let Decrypted { mut outputs, flags, promise } =
        Bar::during("decrypting", |progress| decrypt::all(spec, &secret, file, progress))?;

    arguments.flood.map(|bits| flood(spec, &mut outputs, bits, &mut report)).transpose()?;
    if !arguments.keep_flagged {
        flags::blank(&mut outputs, &flags);
    }
    // A report holds each number in many more bytes than a tensor does.
    if json || arguments.output.is_none() {
        report.outputs(&outputs, !json);
    }
    report.flagged(&flags);
    report.field("promise", promise.name());
    warn_if_unfit(spec, promise);
    if json {
        report.field("parameters", parameters(spec));
        report.seconds("decrypt", start.elapsed().as_secs_f64());
    } else if caveat(promise).is_none() {
        note(format!("note: the promise is {}, and the run was guarded", promise.name()));
    }
    if let Some(path) = &arguments.output {
        let mut file = Staged::new(path)?;
        let names = names(outputs.iter().map(|output| &output.name));
        file.append(&data::encode(
            path,
            &outputs.into_iter().map(|output| (output.name, output.value)).collect::<Vec<_>>(),
        )?)?;
        commit(vec![file])?;
        report.fact("decrypted", format!("{names}, to {}", path.display()));
    }
    report.print(json)?;
    Ok(flags::check(&flags)?)
}
