//! `cer query`: the client's part of a job on a server.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use cer_bundle::host::size;
use cer_service::client::{Address, Remote, Reply, Step};
use serde_json::json;

use super::decrypt::OutputFlags;
use crate::arguments::InputFlags;
use crate::compile_flags::SecurityFlag;
use crate::inputs;
use crate::report::Report;
use crate::terminal::{Bar, note};

#[derive(clap::Args)]
#[command(after_help = "If the server needs a token, it is taken from CER_TOKEN.\n\n\
                        Example: cer query http://127.0.0.1:8080 --keys keys --input x=rows.csv")]
pub struct Arguments {
    /// What `cer serve` printed
    url: String,
    /// The folder of your keys for this server. They are made if it has none
    #[arg(long, value_name = "FOLDER")]
    keys: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    output: OutputFlags,
    /// How long to wait for a server that is busy or has gone
    #[arg(long, value_name = "SECONDS", default_value = "300")]
    patience: u32,
    #[command(flatten)]
    security: SecurityFlag,
}

fn bar(step: Step) -> Bar {
    match step {
        Step::MakingKeys => Bar::new("keys", 0),
        Step::SendingKeys => Bar::of_bytes("uploading"),
        Step::Encrypting => Bar::new("encrypting", 0),
        Step::Sending => Bar::of_bytes("sending"),
        Step::Queued => Bar::of_queue(),
        Step::LoadingKeys => Bar::new("loading", 0),
        Step::Running => Bar::new("running", 0),
    }
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let address =
        Address { patience: Duration::from_secs(arguments.patience.into()), ..Address::new(arguments.url.clone()) };
    let remote = Remote::connect(&address, &arguments.keys, arguments.security.insecure_test_ring)?;
    let spec = &remote.spec;
    let own = ["secret.key", "client.json"].map(|name| arguments.keys.join(name));
    let read = inputs::files(&arguments.inputs).map(PathBuf::from).chain(own);
    arguments.output.check(spec.output_shapes().count(), read)?;

    let shown = Mutex::new(None);
    let watch = |step: Step, done: usize, parts: usize| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        shown.take_if(|(own, _)| *own != step);
        shown.get_or_insert_with(|| (step, bar(step))).1.set(done, parts);
    };
    let asked = remote.ask(inputs::all(&arguments.inputs), &watch);
    drop(shown);
    let Reply { result, job_seconds, run_seconds, keys, job } = asked?;

    let mut report = Report::default();
    if json {
        report.field("traffic", json!({"keys_up": keys.up, "job_up": job.up, "job_down": job.down}));
        report.seconds("job", job_seconds);
        run_seconds.into_iter().for_each(|seconds| report.seconds("run", seconds));
    } else if keys.up > 0 {
        note(format_args!("note: sent {} of evaluation keys, which the server keeps", size(keys.up)));
    }
    super::decrypt::deliver(spec, &remote.secret_key(), &result, &arguments.output, report, json)
}
