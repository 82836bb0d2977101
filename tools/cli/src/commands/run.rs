//! `cer run`: the server's step.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use cer_bundle::files::{Bundle, Kind, Sink, Source, commit};
use cer_runtime::Request;
use cer_runtime::cuda::Rendezvous;
use cer_steps::device::devices;
use cer_steps::run::{Given, Keyholder, Keys, Work};

use crate::arguments::{InputFlags, RunFlags};
use crate::machine::{self, Machine};
use crate::report::Report;
use crate::terminal::{Bar, counted, note};
use crate::{inputs, ranks};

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
    /// The folder of the mapped weights, if they are not in the bundle
    #[arg(long, value_name = "FOLDER")]
    weights: Option<PathBuf>,
    /// Under mpirun, srun or torchrun, a folder that all ranks see [default: that of RESULT.ct]
    #[arg(long, value_name = "FOLDER")]
    rendezvous: Option<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

/// `--input` gives a secret input as `RESULT.ct:OUTPUT`, and the public ones as data.
fn open<'a>(arguments: &'a Arguments, bundle: &'a Bundle, keys: &Keyholder) -> Result<Work<'a>> {
    let mut files = Vec::new();
    let mut public = Vec::new();
    for path in &arguments.ciphertexts {
        files.push(Given { source: Source::open(path)?, fed_back: None });
    }
    for named @ (name, source) in &arguments.inputs.input {
        let is_secret = bundle.spec.inputs.iter().any(|input| input.name == *name);
        let is_result = |(path, _): &(&str, &str)| matches!(Kind::of(Path::new(path)), Ok(Some(Kind::Ciphertexts)));
        match source.rsplit_once(':').filter(|_| is_secret).filter(is_result) {
            Some((path, output)) => {
                files.push(Given { source: Source::open(Path::new(path))?, fed_back: Some((output, name)) })
            }
            None => public.push(named),
        }
    }
    Work::open(bundle, keys, files, inputs::given(public, arguments.inputs.limit))
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let timeout = machine::timeout(&arguments.run);
    let Some(rendezvous) = ranks::meet(&arguments.output, arguments.rendezvous.as_deref(), timeout)? else {
        return serve(arguments, None, json);
    };
    let served =
        serve(arguments, Some(rendezvous.clone()), json).inspect_err(|error| rendezvous.fail(&format!("{error:#}")));
    served.with_context(|| format!("rank {}", rendezvous.launch().rank))
}

fn serve(arguments: &Arguments, rendezvous: Option<Arc<Rendezvous>>, json: bool) -> Result<()> {
    let mut machine = Machine::among(&arguments.run, rendezvous.clone())?;
    let mut bundle = Bundle::read(&arguments.bundle)?;
    if let Some(folder) = &arguments.weights {
        bundle.take_weights_from(folder)?;
    }
    let spec = &bundle.spec;
    let rendezvous = rendezvous.as_deref();
    rendezvous.map(|rendezvous| rendezvous.launch().require_size(devices(&bundle))).transpose()?;
    inputs::spare(&arguments.output, &arguments.ciphertexts)?;
    inputs::spare(&arguments.output, inputs::files(&arguments.inputs))?;
    let mut keys = Keys::open(spec, &Source::open(&arguments.keys)?)?;
    let work = open(arguments, &bundle, &keys.holder)?;
    let repeat = arguments.run.repeat.unwrap_or(1);
    let writes = rendezvous.is_none_or(|rendezvous| rendezvous.launch().rank == 0);
    let mut result = writes.then(|| Kind::Ciphertexts.stage(&arguments.output)).transpose()?;
    // The plan holds a hash of the bundle's other files.
    ranks::agree(rendezvous, "bundle", || ranks::hash_file(&arguments.bundle.join("plan.bin")))?;
    ranks::agree(rendezvous, "inputs, `--limit` and `--repeat`", || {
        Ok(work.digest()?.update(&repeat.to_le_bytes()).finalize())
    })?;
    ranks::agree(rendezvous, "keys", || keys.digest())?;

    let samples = work.samples();
    cer_steps::advice::on_time(&bundle, samples).filter(|_| writes).into_iter().for_each(note);
    let mut model = machine.open_for(&bundle, work.sharing())?;
    if writes {
        machine.note_mismatch(&bundle);
    }
    let loaded = Bar::during("keys", |progress| keys.load(&mut model, progress));
    let done = loaded.and_then(|keys| {
        let mut request = Request::new(&mut model, &keys)?;
        let sink = result.as_mut().map(|file| file as &mut dyn Sink);
        let seconds = Bar::during("running", |progress| work.run(&mut request, repeat, sink, progress))?;
        machine.record(&request, seconds);
        Ok(())
    });
    // The others hear the cause before the model's end shows them an error of NCCL's.
    done.inspect_err(|error| rendezvous.iter().for_each(|rendezvous| rendezvous.fail(&format!("{error:#}"))))?;
    rendezvous.map(Rendezvous::finish).transpose()?;
    let Some(result) = result else { return Ok(()) };
    commit(vec![result])?;

    let mut report = Report::default();
    report.fact("result", format!("{}, to {}", counted(samples, "sample"), arguments.output.display()));
    report.bundle(&bundle)?;
    report.samples(&bundle, samples, spec.groups(samples).len());
    report.device(&mut machine);
    report.print(json)
}
