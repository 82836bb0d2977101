//! `cer bench`. Keys, encoding and encryption are not timed, and each result is decrypted and checked.

use anyhow::{Result, bail};
use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::files::Bundle;
use cer_bundle::host::size;
use cer_bundle::plan::Split;
use cer_compiler::Options;
use cer_compiler::cost::Order;
use cer_compiler::workloads::{WORKLOADS, Workload, cheddar};
use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::ladder::{self, LadderFlags};
use super::specimen::{Specimen, key_bytes};
use crate::arguments::{DeviceChoice, RunFlags};
use crate::compile_flags::{TuningFlags, cpu};
use crate::machine::Machine;
use crate::report::{self, Report, parameters};
use crate::simulation;
use crate::terminal::print;

/// The plan that the bootstrap is compared with. It is only ever modelled.
const CHEDDAR: &str = "cheddar";

#[derive(clap::Args)]
#[command(after_help = "Example: cer bench mul-small rot-large --threads 1")]
pub struct Arguments {
    #[arg(value_name = "WORKLOAD", required_unless_present = "list", value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name).chain([CHEDDAR, ladder::NAME])))]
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

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    if arguments.list {
        return WORKLOADS.iter().try_for_each(|workload| print(workload.name));
    }
    if !arguments.dry_run && arguments.workloads.iter().any(|name| name == CHEDDAR) {
        bail!("`{CHEDDAR}` is a plan for the cost model, and cannot run\nhelp: add `--dry-run`");
    }
    let simulates = arguments.run.device == DeviceChoice::U280Sim;
    let mut machine = (!arguments.dry_run).then(|| Machine::new(&arguments.run)).transpose()?;
    let options = arguments.tuning.options(|| machine.as_ref().map_or_else(cpu, Machine::model))?;
    for name in &arguments.workloads {
        match (WORKLOADS.iter().find(|workload| workload.name == name), &mut machine) {
            (None, machine) if name == ladder::NAME => {
                arguments.ladder.run(&options, &arguments.run, machine.as_mut(), arguments.seed, json)?
            }
            (None, _) => describe(name, &cheddar(&options), &options, simulates, json)?,
            (Some(workload), None) => describe(name, &workload.compile(&options), &options, simulates, json)?,
            (Some(workload), Some(machine)) => measure(arguments, workload, &options, machine, json)?,
        }
    }
    Ok(())
}

fn describe(name: &str, bundle: &Bundle, options: &Options, simulates: bool, json: bool) -> Result<()> {
    let mut report = Report::default();
    let split = Split::new(&bundle.plan)?;
    let machine = options.device();
    report.field("workload", name);
    report.fact("workload", name);
    if name != CHEDDAR {
        report.client(&bundle.spec);
    }
    report.plan(bundle, &split);
    if simulates {
        simulation::report(&mut report, &simulation::time(bundle)?);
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

fn measure(
    arguments: &Arguments,
    workload: &Workload,
    options: &Options,
    machine: &mut Machine,
    json: bool,
) -> Result<()> {
    let bundle = workload.compile(options);
    let spec = &bundle.spec;
    let mut model = machine.open(&bundle)?;
    let specimen = Specimen::new(spec, &mut model, arguments.seed)?;
    let mut request = specimen.request(&mut model)?;
    // The simulator's count is the same each time.
    let runs = if machine.timing.is_some() { 1 } else { arguments.run.repeat.unwrap_or(workload.runs) };
    if machine.timing.is_none() {
        request.run()?;
    }
    machine.run(&mut request, runs)?;
    let (digest, errors) = specimen.check(&mut request, workload.name, |inputs| workload.expected(inputs))?;
    let error = errors.iter().copied().fold(0.0, f64::max);
    let seconds = machine.median_seconds();
    let precision = (-(errors.iter().sum::<f64>() / errors.len() as f64).log2() * 10.0).floor() / 10.0;
    let levels_left = spec.parameters.bootstrap.as_ref().map(Bootstrap::levels_left);
    if !json {
        let name = workload.name;
        let milliseconds = seconds * 1e3;
        let device = machine.describe();
        let more = levels_left.map(|levels| {
            format!(", {precision} bits on average, {levels} levels left, {} of keys", size(key_bytes(&bundle)))
        });
        let simulated = machine.timing.as_ref().map(|timing| format!(", simulated {}", simulation::summary(timing)));
        return print(format_args!(
            "{name:10} {milliseconds:9.3} ms on {device}{}, error {error:.1e}{}",
            simulated.unwrap_or_default(),
            more.unwrap_or_default()
        ));
    }
    let mut line = json!({
        "workload": workload.name,
        "threads": machine.threads,
        "device": machine.device(),
        "machine": bundle.report.machine,
        "seconds": seconds,
        "modelled_seconds": bundle.report.modelled_seconds,
        "parameters": parameters(spec),
        "bytes": {"eval_keys": key_bytes(&bundle)},
        "max_error": error,
        "digest": digest,
    });
    if let Some(timing) = &machine.timing {
        line["simulation"] = simulation::json(timing);
    }
    if let Some(profile) = &machine.profile {
        line["profile"] = report::profile(profile);
    }
    if let Some(levels) = levels_left {
        (line["precision_bits"], line["levels_left"]) = (json!(precision), json!(levels));
    }
    print(line)
}
