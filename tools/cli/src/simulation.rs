//! The accelerator that runs a bundle, in the simulator or as RTL, and what it reports.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use cer_bundle::Accelerator;
use cer_bundle::files::{Bundle, refuse};
use cer_bundle::host::size;
use cer_bundle::plan::{Schedule, Split};
use cer_compiler::cost::Machine;
use cer_runtime::LoadedModel;
use cer_simulator::{Assembly, Bench, Binary, Design, Primitive, Simulator, Timing};
use serde_json::{Value, json};

use crate::arguments::DeviceChoice;
use crate::report::{Report, duration};
use crate::terminal::{Bar, note};

/// More lanes take Verilator longer to build, and run no sooner.
const RTL_LANES: u32 = 16;

#[derive(clap::Args, Clone, Default)]
pub struct AcceleratorFlags {
    /// Give the accelerator so many lanes, with its bandwidth in proportion [default: the machine's; for `u280-rtl` at most 16]
    #[arg(long, value_name = "N", value_parser = lanes)]
    pub lanes: Option<u32>,
    /// Give the accelerator this file of `cer assemble`, in place of assembling the bundle
    #[arg(long, value_name = "FILE", conflicts_with = "lanes")]
    pub binary: Option<PathBuf>,
}

pub fn lanes(text: &str) -> Result<u32, String> {
    let is_valid = |lanes: &u32| lanes.is_power_of_two() && (2..=4096).contains(lanes);
    text.parse().ok().filter(is_valid).ok_or_else(|| "it must be a power of two from 2 to 4096".into())
}

/// The one that it was compiled for, or else the U280.
fn accelerator(bundle: &Bundle) -> Accelerator {
    bundle.report.accelerator.or_else(|| Machine::find("u280").ok()?.accelerator).expect("it is built in")
}

pub fn assemble(bundle: &Bundle, lanes: Option<u32>) -> Result<Assembly> {
    let own = accelerator(bundle);
    let accelerator = lanes.map_or(own, |lanes| own.with_lanes(lanes));
    Ok(Assembly::new(Split::new(&bundle.plan)?.whole(), &accelerator)?)
}

pub fn warn_if_too_large(timing: &Timing, bundle: &Bundle) {
    let has = accelerator(bundle).hbm_bytes;
    if timing.hbm_bytes > has {
        let [needs, has] = [timing.hbm_bytes, has].map(size);
        note(format_args!(
            "warning: the run needs {needs} of HBM, and the machine has {has}; the cycles assume that it fits"
        ));
    }
}

/// The simulator or the RTL, as the flags describe it.
#[derive(Clone)]
pub struct Target {
    pub is_rtl: bool,
    flags: AcceleratorFlags,
}

/// The simulator's counts for a bundle, and the RTL if that runs it.
pub struct Simulation {
    pub timing: Timing,
    pub bench: Option<Bench>,
}

impl Target {
    /// `None` if the device is no accelerator.
    pub fn new(device: DeviceChoice, flags: &AcceleratorFlags) -> Result<Option<Self>> {
        if !device.is_accelerator() && (flags.lanes.is_some() || flags.binary.is_some()) {
            bail!("`--lanes` and `--binary` are for the accelerator\nhelp: add `--device u280-sim`");
        }
        Ok(device.is_accelerator().then(|| Self { is_rtl: device == DeviceChoice::U280Rtl, flags: flags.clone() }))
    }

    pub fn name(&self) -> &'static str {
        if self.is_rtl { "u280-rtl" } else { "u280-sim" }
    }

    pub fn require_tools(&self) -> Result<()> {
        if self.is_rtl { Design::require_tools().map(drop).map_err(|cause| anyhow!(cause)) } else { Ok(()) }
    }

    fn assemble(&self, bundle: &Bundle) -> Result<Assembly> {
        let is_narrowed = self.is_rtl && accelerator(bundle).network_words > RTL_LANES;
        assemble(bundle, self.flags.lanes.or(is_narrowed.then_some(RTL_LANES)))
    }

    fn binary(&self, bundle: &Bundle) -> Result<Binary> {
        let Some(path) = &self.flags.binary else { return Ok(self.assemble(bundle)?.link()?) };
        let bytes = std::fs::read(path).map_err(|cause| refuse(path, cause))?;
        Ok(Binary::from_bytes(&bytes, &bundle.plan).map_err(|cause| refuse(path, cause))?)
    }

    /// By the simulator, with no data.
    pub fn time(&self, bundle: &Bundle) -> Result<Simulation> {
        let timing =
            if self.flags.binary.is_some() { self.binary(bundle)?.timing()? } else { self.assemble(bundle)?.timing };
        warn_if_too_large(&timing, bundle);
        Ok(Simulation { timing, bench: None })
    }

    pub fn open<'a>(&self, bundle: &'a Bundle) -> Result<(LoadedModel<'a>, Simulation)> {
        let binary = self.binary(bundle)?;
        let timing = binary.timing()?;
        warn_if_too_large(&timing, bundle);
        let on_build = || note(format_args!("note: Verilator is building {} lanes for this ring, once", timing.lanes));
        let bench = self.is_rtl.then(|| binary.bench(&on_build)).transpose()?;
        let device = |schedule: &Schedule| Simulator::with(schedule, binary, bench.clone());
        let model = Bar::during("weights", |progress| LoadedModel::on_device(bundle.into(), device, progress))?;
        Ok((model, Simulation { timing, bench }))
    }
}

impl Simulation {
    fn rtl_summary(&self) -> Option<String> {
        let counts = self.bench.as_ref()?.counts()?;
        Some(format!("{} cycles on {} lanes, {} of them stalled", counts.cycles, self.timing.lanes, counts.stalls))
    }

    pub fn summary(&self) -> String {
        summary(&self.timing) + &self.rtl_summary().map(|rtl| format!(", RTL {rtl}")).unwrap_or_default()
    }

    /// `simulation`, and after a run of the RTL `rtl`.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let counts = self.bench.as_ref().and_then(Bench::counts);
        let rtl = counts.map(|counts| ("rtl", json!({"cycles": counts.cycles, "stalls": counts.stalls})));
        [("simulation", json(&self.timing))].into_iter().chain(rtl)
    }

    pub fn report(&self, report: &mut Report) {
        self.fields().for_each(|(name, value)| report.field(name, value));
        self.rtl_summary().into_iter().for_each(|summary| report.fact("RTL", summary));
        facts(report, &self.timing);
    }
}

fn summary(timing: &Timing) -> String {
    format!("{} cycles, {}", timing.cycles, duration(timing.seconds))
}

fn use_of(timing: &Timing) -> [f64; 3] {
    timing.busy.map(|busy| busy as f64 / timing.cycles.max(1) as f64)
}

fn json(timing: &Timing) -> Value {
    fn named<const N: usize>(names: [&str; N], values: [impl Into<Value>; N]) -> Value {
        names.into_iter().zip(values).collect()
    }
    let primitives = timing.primitives.map(|[compute, network]| json!({"compute": compute, "network": network}));
    json!({
        "cycles": timing.cycles,
        "seconds": timing.seconds,
        "lanes": timing.lanes,
        "instructions": timing.instructions,
        "primitives": named(Primitive::NAMES, primitives),
        "use": named(Timing::UNITS, use_of(timing)),
        "bytes": named(Timing::TRAFFIC, timing.bytes),
        "hbm_bytes": timing.hbm_bytes,
    })
}

fn facts(report: &mut Report, timing: &Timing) {
    report.fact("simulated", summary(timing));
    report.fact("binary", format!("{} instructions for {} lanes", timing.instructions, timing.lanes));
    for (name, [compute, network]) in Primitive::NAMES.into_iter().zip(timing.primitives) {
        report.fact("cycles", format!("{} {}", name.replace('_', " "), compute.max(network)));
    }
    for (name, share) in Timing::UNITS.into_iter().zip(use_of(timing)) {
        report.fact("in use", format!("{name} {:.0}%", 100.0 * share));
    }
    for (name, bytes) in Timing::TRAFFIC.into_iter().zip(timing.bytes) {
        report.fact("HBM moves", format!("{name} {}", size(bytes)));
    }
    report.fact("HBM holds", size(timing.hbm_bytes));
}
