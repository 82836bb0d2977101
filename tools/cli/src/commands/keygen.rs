//! `cer keygen`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use cer_bundle::KeyForm;
use cer_steps::keygen::{self, Needs, Place};

use crate::compile_flags::SecurityFlag;
use crate::needs;
use crate::report::Report;
use crate::terminal::Bar;

#[derive(clap::Args)]
#[command(after_help = "Example: cer keygen score.bundle -o keys")]
pub struct Arguments {
    /// A bundle, or its client.json
    client: PathBuf,
    /// The folder for the three keys
    #[arg(short, long, value_name = "KEYS")]
    output: PathBuf,
    /// Replace an existing secret.key. What was encrypted under it is lost
    #[arg(long)]
    force: bool,
    /// Leave out the rotation keys that a server can derive. They are smaller to send, and slower to load
    #[arg(long)]
    few: bool,
    #[command(flatten)]
    security: SecurityFlag,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let spec = arguments.security.client(&arguments.client)?;
    let start = Instant::now();
    let occupied = (!arguments.force).then_some("name another folder, or add `--force` to replace it");
    let place = Place { folder: &arguments.output, occupied };
    let form = if arguments.few { KeyForm::Few } else { KeyForm::All };
    let Needs { memory, files } = keygen::needs(&spec, form);
    place.check()?;
    needs::require("making the keys", memory, Some((place.folder, files)))?;
    Bar::during("keys", |progress| place.fill(|files| keygen::write(&spec, form, files, progress)))?;

    let [secret_path, public_path, eval_path] = place.paths();
    let mut report = Report::default();
    report.fact(
        "keys",
        format!("{} (keep it private), {}, {}", secret_path.display(), public_path.display(), eval_path.display()),
    );
    report.client(&spec);
    report.bytes("eval_keys", spec.key_bytes());
    report.seconds("keygen", start.elapsed().as_secs_f64());
    report.print(json)
}
