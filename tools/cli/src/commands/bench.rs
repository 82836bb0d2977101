//! `cer bench`. Keys, encoding and encryption are not timed, and each result is decrypted and checked.

use anyhow::{Result, bail};
use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::host::size;
use cer_bundle::plan::Split;
use cer_compiler::Options;
use cer_compiler::cost::Order;
use cer_compiler::workloads::{WORKLOADS, Workload, cheddar};
use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::jobs::{JOBS, Prepared};
use super::ladder::{self, LadderFlags};
use super::specimen::{Specimen, key_bytes};
use crate::arguments::RunFlags;
use crate::compile_flags::{TuningFlags, cpu};
use crate::machine::Machine;
use crate::report::{self, Report, parameters};
use crate::simulation::{Simulation, Target};
use crate::terminal::{counted, print};

/// The plan that the bootstrap is compared with. It is only ever modelled.
const CHEDDAR: &str = "cheddar";

#[derive(clap::Args)]
#[command(after_help = "Example: cer bench mul-small rot-large --threads 1")]
pub struct Arguments {
    #[arg(value_name = "WORKLOAD", required_unless_present = "list", value_parser = PossibleValuesParser::new(names().chain([CHEDDAR, ladder::NAME])))]
    workloads: Vec<String>,
    /// Print the workloads' names
    #[arg(long)]
    list: bool,
    /// Print each plan's counts, bytes and modelled time, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Fixes the throwaway keys and data, so that the results' digests can be compared between devices with one `--machine`
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    ladder: LadderFlags,
    #[command(flatten)]
    tuning: TuningFlags,
    #[command(flatten)]
    run: RunFlags,
}

/// What is timed, and what it must give.
enum Subject {
    Operation(&'static Workload),
    Job(Box<Prepared>),
}

impl Subject {
    fn expected(&self, inputs: &[Tensor]) -> Vec<f64> {
        match self {
            Subject::Operation(workload) => workload.expected(inputs),
            Subject::Job(job) => job.expected(inputs),
        }
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|workload| workload.name).chain(JOBS.iter().map(|job| job.name))
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    if arguments.list {
        return names().try_for_each(print);
    }
    if !arguments.dry_run && arguments.workloads.iter().any(|name| name == CHEDDAR) {
        bail!("`{CHEDDAR}` is a plan for the cost model, and cannot run\nhelp: add `--dry-run`");
    }
    let target = Target::new(arguments.run.device, &arguments.run.accelerator)?;
    let mut machine = (!arguments.dry_run).then(|| Machine::new(&arguments.run)).transpose()?;
    let options = arguments.tuning.options(|| machine.as_ref().map_or_else(cpu, Machine::model))?;
    for name in &arguments.workloads {
        let workload = WORKLOADS.iter().find(|workload| workload.name == name);
        let (bundle, subject, runs) = match (workload, JOBS.iter().find(|job| job.name == name)) {
            (Some(workload), _) => (workload.compile(&options), Subject::Operation(workload), workload.runs),
            (_, Some(job)) => {
                let prepared = job.prepare(arguments.seed)?;
                (prepared.compile(&options)?, Subject::Job(prepared.into()), job.runs)
            }
            _ if name == ladder::NAME => {
                arguments.ladder.run(&options, &arguments.run, machine.as_mut(), arguments.seed, json)?;
                continue;
            }
            _ => {
                describe(name, &cheddar(&options), &options, target.as_ref(), json)?;
                continue;
            }
        };
        match &mut machine {
            None => describe(name, &bundle, &options, target.as_ref(), json)?,
            Some(machine) => Trial { name, bundle, subject, runs }.measure(arguments, machine, json)?,
        }
    }
    Ok(())
}

fn describe(name: &str, bundle: &Bundle, options: &Options, target: Option<&Target>, json: bool) -> Result<()> {
    let mut report = Report::default();
    let split = Split::new(&bundle.plan)?;
    let machine = options.device();
    report.field("workload", name);
    report.fact("workload", name);
    if name != CHEDDAR {
        report.client(&bundle.spec);
    }
    report.plan(bundle, &split);
    if let Some(target) = target {
        target.time(bundle)?.report(&mut report);
    }
    if let [Some(graph), Some(stream)] = [Order::Graph, Order::Stream].map(|order| machine.estimate(&split, order)) {
        let [arithmetic, l2, dram] = graph.busy;
        let model = json!({
            "graph_nodes": graph.kernels,
            "instructions": graph.instructions.all.round(),
            "multiply_adds": graph.instructions.multiply_adds.round(),
            "bytes": {"l2": graph.l2_bytes, "dram": graph.dram_bytes},
            "seconds": {"arithmetic": arithmetic, "l2": l2, "dram": dram, "links": graph.link_seconds, "one_stream": stream.seconds},
        });
        report.field("model", model);
        let busy = |seconds: f64| format!("busy for {:.3} ms", 1e3 * seconds);
        report.fact(
            "modelled",
            format!("{:.3} ms with its {} kernels on one stream", 1e3 * stream.seconds, graph.kernels),
        );
        report.fact("arithmetic", format!("{:.2e} instructions, {}", graph.instructions.all, busy(arithmetic)));
        report.fact("L2", format!("{}, {}", size(graph.l2_bytes), busy(l2)));
        report.fact("DRAM", format!("{}, {}", size(graph.dram_bytes), busy(dram)));
        if graph.link_seconds > 0.0 {
            report.fact("links", busy(graph.link_seconds));
        }
    }
    report.print(json)
}

struct Trial<'a> {
    name: &'a str,
    bundle: Bundle,
    subject: Subject,
    /// Unless the user says.
    runs: usize,
}

impl Trial<'_> {
    fn measure(self, arguments: &Arguments, machine: &mut Machine, json: bool) -> Result<()> {
        let Trial { name, bundle, subject, runs } = self;
        let spec = &bundle.spec;
        let mut model = machine.open(&bundle)?;
        let specimen = Specimen::new(spec, &mut model, arguments.seed)?;
        let mut request = specimen.request(&mut model)?;
        // The simulator's count is the same each time.
        let runs = if machine.simulation.is_some() { 1 } else { arguments.run.repeat.unwrap_or(runs) };
        if machine.simulation.is_none() {
            request.run()?;
        }
        machine.run(&mut request, runs)?;
        let (digest, errors) = specimen.check(&mut request, name, |inputs| subject.expected(inputs))?;
        let error = errors.iter().copied().fold(0.0, f64::max);
        let samples = spec.group_size();
        let seconds = machine.median_seconds() / samples as f64;
        let numpy = match &subject {
            Subject::Operation(_) => None,
            Subject::Job(job) => Some(job.numpy_seconds(samples, machine.threads)),
        };
        let precision = (-(errors.iter().sum::<f64>() / errors.len() as f64).log2() * 10.0).floor() / 10.0;
        let levels_left = spec.parameters.bootstrap.as_ref().map(Bootstrap::levels_left);
        if !json {
            let milliseconds = seconds * 1e3;
            let device = machine.describe();
            let more = levels_left.map(|levels| {
                format!(", {precision} bits on average, {levels} levels left, {} of keys", size(key_bytes(&bundle)))
            });
            let beside = numpy.map(|numpy| {
                let clear = numpy.map_or("`python3` has no NumPy to compare with".into(), |clear| {
                    format!("{:.0} times NumPy's {:.4} ms", seconds / clear, 1e3 * clear)
                });
                format!(", for one of {}; {clear}", counted(samples, "sample"))
            });
            let simulated = machine.simulation.as_ref().map(|own| format!(", simulated {}", own.summary()));
            return print(format_args!(
                "{name:10} {milliseconds:9.3} ms on {device}{}, error {error:.1e}{}",
                simulated.unwrap_or_default(),
                more.or(beside).unwrap_or_default()
            ));
        }
        let mut line = json!({
            "workload": name,
            "threads": machine.threads,
            "device": machine.device(),
            "machine": bundle.report.machine,
            "seconds": seconds,
            "modelled_seconds": bundle.report.modelled_seconds / samples as f64,
            "parameters": parameters(spec),
            "bytes": {"eval_keys": key_bytes(&bundle)},
            "max_error": error,
            "digest": digest,
        });
        for (name, value) in machine.simulation.iter().flat_map(Simulation::fields) {
            line[name] = value;
        }
        if let Some(profile) = &machine.profile {
            line["profile"] = report::profile(profile);
        }
        if let Some(numpy) = numpy {
            line["samples"] = json!(samples);
            line["numpy_seconds"] = json!(numpy);
        }
        if let Some(levels) = levels_left {
            (line["precision_bits"], line["levels_left"]) = (json!(precision), json!(levels));
        }
        print(line)
    }
}
