//! `cer encrypt`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use cer_bundle::files::{Kind, Source, commit};
use cer_steps::encrypt::{Query, encryptor};

use crate::arguments::InputFlags;
use crate::compile_flags::SecurityFlag;
use crate::report::Report;
use crate::terminal::{Bar, counted, note};
use crate::{inputs, needs};

#[derive(clap::Args)]
#[command(after_help = "Example: cer encrypt score.bundle --key keys/public.key --input x=rows.csv -o query.ct")]
pub struct Arguments {
    /// A bundle, or its client.json
    client: PathBuf,
    /// public.key, or secret.key for a file of half the size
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
    let encryptor = encryptor(&spec, &Source::open(&arguments.key)?)?;
    let query = Query::new(&spec, inputs::all(&arguments.inputs))?;
    cer_steps::advice::on_bytes(&spec, query.samples).into_iter().for_each(note);
    needs::require("encrypting", query.memory(&spec), Some((&arguments.output, query.bytes(&encryptor))))?;
    let start = Instant::now();
    let mut file = Kind::Ciphertexts.stage(&arguments.output)?;
    Bar::during("encrypting", |progress| query.write(&encryptor, &mut file, progress))?;
    commit(vec![file])?;

    let mut report = Report::default();
    let names = query.names();
    let count = query.samples;
    report.fact("encrypted", format!("{names}, {}, to {}", counted(count, "sample"), arguments.output.display()));
    report.client(&spec);
    report.seconds("encrypt", start.elapsed().as_secs_f64());
    report.print(json)
}
