//! `cer tune`: measures a GPU's rates, times each variant of the kernels on it, and writes its machine file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use cer_bundle::files::{Staged, commit};
use cer_bundle::host::size;
use cer_bundle::plan::abi::Variant;
use cer_compiler::Options;
use cer_compiler::cost::{self, Gpu};
use cer_compiler::workloads::{WORKLOADS, Workload};
use cer_runtime::cuda::{Rates, measure_rates};
use cer_steps::machines;
use serde_json::json;

use super::specimen::Specimen;
use crate::arguments::{DeviceChoice, RunFlags};
use crate::compile_flags::variant;
use crate::machine::Machine;
use crate::report::{Report, duration};
use crate::terminal::note;

/// A change is kept if it leaves at most this share of the time, so that noise does not decide.
const MARGIN: f64 = 0.99;
const RUNS: usize = 25;

#[derive(clap::Args)]
#[command(after_help = "Example: cer tune --quick -o my-gpu.json")]
pub struct Arguments {
    /// The machine file [default: one in ~/.config/cer/machines, which `try` and `bench` then use on this kind of GPU]
    #[arg(short, long, value_name = "MACHINE.json")]
    output: Option<PathBuf>,
    /// Leave this variant out; may be repeated
    #[arg(long, value_name = "VARIANT", value_parser = variant())]
    skip: Vec<Variant>,
    /// Only show that each step works. Its figures mean nothing, so it needs `-o`
    #[arg(long, requires = "output")]
    quick: bool,
}

/// One thing that a trial changes.
#[derive(Clone, Copy)]
enum Change {
    With(Variant),
    CacheBatching(bool),
}

impl Change {
    fn name(self) -> &'static str {
        match self {
            Self::With(variant) => variant.name(),
            Self::CacheBatching(true) => "cache-batching",
            Self::CacheBatching(false) => "no-cache-batching",
        }
    }

    fn applied(self, model: &cost::Machine) -> cost::Machine {
        let mut model = model.clone();
        match self {
            Self::With(variant) => _ = gpu_of(&mut model).variants.insert(variant),
            Self::CacheBatching(on) => gpu_of(&mut model).cache_batching = on,
        }
        model
    }
}

fn gpu_of(model: &mut cost::Machine) -> &mut Gpu {
    model.gpu.as_mut().expect("it is a GPU")
}

struct Trial {
    seconds: f64,
    modelled_seconds: f64,
    digest: String,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let mut machine = Machine::new(&RunFlags { device: DeviceChoice::Cuda, ..RunFlags::default() })?;
    let gpu = machine.gpu().expect("CUDA never falls back").clone();
    let path = arguments.output.clone().or_else(|| machines::tuned_path(&gpu));
    let path = path.ok_or_else(|| anyhow!("there is no home folder for the machine file\nhelp: name one with `-o`"))?;
    require_place(&path, arguments.output.is_none())?;

    let rates = measure_rates(arguments.quick)?;
    let mut best = cost::Machine { name: machines::short_name(&gpu), ..with_rates(machines::estimated(&gpu), &rates) };
    // The file is written after each stage, so a variant that hangs the GPU loses nothing.
    write(&best, &path)?;
    let mut report = Report::default();
    describe(&mut report, &rates);

    let (name, runs) = if arguments.quick { ("mul-small", 1) } else { ("bootstrap", RUNS) };
    let workload = WORKLOADS.iter().find(|workload| workload.name == name).expect("it is a workload");
    let baseline = time(workload, &best, runs, &mut machine)?;
    let mut least = baseline.seconds;
    let mut trials = vec![json!({"change": "none", "seconds": least, "modelled_seconds": baseline.modelled_seconds})];
    report.fact(name, duration(least));
    let usable = |variant: &Variant| {
        let has_driver = *variant != Variant::DependentLaunch || rates.seconds_per_dependent_launch.is_some();
        variant.runs_on(gpu.architecture) && has_driver && !arguments.skip.contains(variant)
    };
    let other_batching = Change::CacheBatching(!gpu_of(&mut best).cache_batching);
    let mut faults = Vec::new();
    for change in Variant::ALL.into_iter().filter(usable).map(Change::With).chain([other_batching]) {
        let candidate = change.applied(&best);
        let trial =
            time(workload, &candidate, runs, &mut machine).and_then(|trial| match trial.digest == baseline.digest {
                true => Ok(trial),
                false => bail!("it gave other bytes"),
            });
        let Trial { seconds, modelled_seconds, .. } = match trial {
            Ok(trial) => trial,
            Err(error) => {
                note(format_args!("warning: `{}` is left out: {error:#}", change.name()));
                trials.push(json!({"change": change.name(), "error": format!("{error:#}")}));
                faults.push(change.name());
                continue;
            }
        };
        let kept = seconds <= MARGIN * least;
        let verdict = if kept { "kept" } else { "left out" };
        report.fact(
            change.name(),
            format!("{}, {:.2} of the best before it, {verdict}", duration(seconds), seconds / least),
        );
        trials.push(
            json!({"change": change.name(), "seconds": seconds, "modelled_seconds": modelled_seconds, "kept": kept}),
        );
        if kept {
            best = candidate;
            least = seconds;
            write(&best, &path)?;
        }
    }

    report.fact("machine", format!("{}; give it to `cer compile` as `--machine`", path.display()));
    report.field("trials", trials);
    report.field("variants", json!(gpu_of(&mut best).variants));
    report.field("cache_batching", gpu_of(&mut best).cache_batching);
    report.field("file", path.display().to_string());
    report.print(json)?;
    if !faults.is_empty() {
        bail!("the machine file is sound, but these trials failed: {}", faults.join(", "));
    }
    Ok(())
}

/// Refuses, before the measuring, a place that `--machine` would not take or that holds something else.
fn require_place(path: &Path, is_own: bool) -> Result<()> {
    if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("json")) {
        bail!("{}: a machine file's name ends in .json", path.display());
    }
    if is_own {
        let folder = path.parent().expect("it is in the configuration's folder");
        return std::fs::create_dir_all(folder).with_context(|| folder.display().to_string());
    }
    if path.exists() && cost::Machine::read(path).is_err() {
        bail!("{}: it exists and is not a machine file, so it is left alone; name another place", path.display());
    }
    Ok(())
}

fn with_rates(mut model: cost::Machine, rates: &Rates) -> cost::Machine {
    model.multiply_adds_per_second = rates.multiply_adds_per_second;
    model.bytes_per_second = rates.bytes_per_second;
    model.seconds_per_launch = rates.seconds_per_launch;
    let gpu = gpu_of(&mut model);
    gpu.instructions_per_second = rates.instructions_per_second;
    gpu.l2_bytes = rates.l2_bytes;
    gpu.l2_bytes_per_second = rates.l2_bytes_per_second;
    gpu.seconds_per_dependent_launch = rates.seconds_per_dependent_launch;
    let measured = [
        "multiply_adds_per_second",
        "bytes_per_second",
        "seconds_per_launch",
        "gpu.instructions_per_second",
        "gpu.l2_bytes",
        "gpu.l2_bytes_per_second",
        "gpu.seconds_per_dependent_launch",
        "gpu.variants",
        "gpu.cache_batching",
    ];
    model.sources.extend(measured.map(|field| (field.into(), "Measured by `cer tune`.".into())));
    model
}

fn describe(report: &mut Report, rates: &Rates) {
    let microseconds = |seconds: f64| format!("{:.2} us", 1e6 * seconds);
    report.field("rates", json!(rates));
    report.fact("arithmetic", format!("{:.2} T multiply-adds a second", rates.multiply_adds_per_second / 1e12));
    report.fact("arithmetic", format!("{:.2} T instructions", rates.instructions_per_second / 1e12));
    report.fact("L2", format!("{} usable, at {:.2} TB/s", size(rates.l2_bytes), rates.l2_bytes_per_second / 1e12));
    report.fact("DRAM", format!("{:.2} TB/s", rates.bytes_per_second / 1e12));
    report.fact("launch", format!("{} on a stream", microseconds(rates.seconds_per_stream_launch)));
    report.fact("launch", format!("{} in a graph", microseconds(rates.seconds_per_launch)));
    if let Some(seconds) = rates.seconds_per_dependent_launch {
        report.fact("launch", format!("{} under dependent launch", microseconds(seconds)));
    }
}

/// The median of some runs, after one that is not timed. The result is decrypted and checked.
fn time(workload: &Workload, model: &cost::Machine, runs: usize, machine: &mut Machine) -> Result<Trial> {
    let bundle = workload.compile(&Options { machine: model.clone(), ..Options::default() });
    let mut loaded = machine.open(&bundle)?;
    let specimen = Specimen::new(&bundle.spec, &mut loaded, 0)?;
    let mut request = specimen.request(&mut loaded)?;
    request.run()?;
    machine.run(&mut request, runs)?;
    let (digest, _) = specimen.check(&mut request, workload.name, |inputs| workload.expected(inputs))?;
    Ok(Trial { seconds: machine.median_seconds(), modelled_seconds: bundle.report.modelled_seconds, digest })
}

fn write(model: &cost::Machine, path: &Path) -> Result<()> {
    let mut file = Staged::new(path)?;
    file.append((serde_json::to_string_pretty(model)? + "\n").as_bytes())?;
    Ok(commit(vec![file])?)
}
