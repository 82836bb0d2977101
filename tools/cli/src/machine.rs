//! The run flags: picks the device, and times its runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use cer_bundle::files::Bundle;
use cer_compiler::cost;
use cer_kernels::simd::Simd;
use cer_runtime::cuda::{Gpu, Ranks, Rendezvous};
use cer_runtime::{Backend, Encoded, Groups, LoadedModel, Profile, Request};
use cer_steps::device::{self, Gpus};
use cer_steps::machines;

use crate::arguments::{DeviceChoice, RunFlags};
use crate::needs;
use crate::simulation::{Simulation, Target};
use crate::terminal::{Bar, counted, note};

pub struct Machine {
    simd: Simd,
    pub threads: usize,
    gpus: Gpus,
    /// Those of the bundle that was last opened.
    devices: usize,
    target: Option<Target>,
    /// Of the bundle that was last opened, if the device is simulated.
    pub simulation: Option<Simulation>,
    /// Of the runs since a bundle was last opened.
    seconds: Vec<f64>,
    pub profile: Option<Profile>,
    pub encoded: Encoded,
}

pub fn timeout(flags: &RunFlags) -> Duration {
    flags.timeout.map_or(Ranks::default().timeout, |seconds| Duration::from_secs(seconds as u64))
}

impl Machine {
    pub fn new(flags: &RunFlags) -> Result<Self> {
        Self::among(flags, None)
    }

    /// With a rendezvous, this process is one rank, which only a GPU can be.
    pub fn among(flags: &RunFlags, rendezvous: Option<Arc<Rendezvous>>) -> Result<Self> {
        let device = match (flags.device, &rendezvous) {
            (DeviceChoice::Cpu | DeviceChoice::U280Sim | DeviceChoice::U280Rtl, Some(rendezvous)) => {
                bail!(
                    "{}, but only `--device cuda` runs in several; start it without the launcher",
                    rendezvous.launch().describe()
                )
            }
            (DeviceChoice::Auto, Some(_)) => DeviceChoice::Cuda,
            (device, _) => device,
        };
        let available = Simd::available();
        let simd = available.iter().find(|simd| flags.simd.as_deref().is_none_or(|name| name == simd.name()));
        let simd = *simd.ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|simd| simd.name()).collect();
            anyhow!("this CPU does not have {}; it has {}", flags.simd.as_deref().unwrap_or_default(), names.join(", "))
        })?;
        let threads = flags.threads.unwrap_or_else(device::all_cores);
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
        let mut gpus = match device {
            DeviceChoice::Cpu | DeviceChoice::U280Sim | DeviceChoice::U280Rtl => Gpus::default(),
            DeviceChoice::Auto => Gpus::if_any(&note),
            DeviceChoice::Cuda => Gpus::required()?,
        };
        gpus.ranks = Ranks { timeout: timeout(flags), rendezvous };
        let target = Target::new(device, &flags.accelerator)?;
        target.iter().try_for_each(Target::require_tools)?;
        Ok(Self {
            simd,
            threads,
            gpus,
            devices: 1,
            target,
            simulation: None,
            seconds: Vec::new(),
            profile: None,
            encoded: Encoded::default(),
        })
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpus.gpu.as_ref()
    }

    /// What to plan for, unless the user names a machine.
    pub fn model(&self) -> Result<cost::Machine> {
        self.gpus.machine()
    }

    /// Says so if a bundle that is open here was planned for another kind of machine.
    pub fn note_mismatch(&self, bundle: &Bundle) {
        machines::mismatch(bundle, self.gpu()).filter(|_| self.target.is_none()).into_iter().for_each(note);
    }

    /// `cpu`, `cuda`, `u280-sim` or `u280-rtl`.
    pub fn device(&self) -> &'static str {
        match self.gpu() {
            Some(_) => "cuda",
            None => self.target.as_ref().map_or("cpu", Target::name),
        }
    }

    pub fn describe(&self) -> String {
        match self.gpu().map(|gpu| &gpu.name) {
            Some(name) if self.devices > 1 => format!("cuda ({} x {name})", self.devices),
            Some(name) => format!("cuda ({name})"),
            None if self.target.is_some() => format!("{} (the time of `run` is the host's)", self.device()),
            None => format!("cpu ({}, {})", self.simd.name(), counted(self.threads, "thread")),
        }
    }

    pub fn open<'a>(&mut self, bundle: &'a Bundle) -> Result<LoadedModel<'a>> {
        self.open_for(bundle, 1)
    }

    /// For so many samples with the same public inputs.
    pub fn open_for<'a>(&mut self, bundle: &'a Bundle, samples: usize) -> Result<LoadedModel<'a>> {
        let _span = tracing::info_span!("load").entered();
        self.seconds.clear();
        self.devices = device::devices(bundle);
        if let Some(model) = Bar::during("weights", |progress| self.gpus.open(bundle.into(), progress, &note))? {
            return Ok(model);
        }
        needs::require("loading the keys", device::least_memory(bundle), None)?;
        let Some(target) = &self.target else {
            let cpu = Backend::Cpu { simd: self.simd, threads: self.threads };
            let model =
                Bar::during("weights", |progress| LoadedModel::for_samples(bundle.into(), cpu, samples, progress))?;
            if model.streamed_bytes() > 0 {
                let size = cer_bundle::host::size(model.streamed_bytes());
                note(format_args!("note: {size} of plaintexts do not fit in memory, so each run encodes them again"));
            }
            return Ok(model);
        };
        let (model, simulation) = target.open(bundle)?;
        self.simulation = Some(simulation);
        Ok(model)
    }

    /// Runs the inputs that the request has.
    pub fn run(&mut self, request: &mut Request, repeat: usize) -> Result<()> {
        let job = Groups { count: 1, are_alike: true, repeat };
        let seconds = request.run_groups(job, |_, _| anyhow::Ok(()), |_, _| Ok(()))?;
        self.record(request, seconds);
        Ok(())
    }

    /// Notes what a request's runs took.
    pub fn record(&mut self, request: &Request, seconds: Vec<f64>) {
        self.seconds.extend(seconds);
        self.profile = request.profile().cloned();
        self.encoded = request.model().encoded();
    }

    /// Of the runs since the last [`Machine::open`].
    pub fn median_seconds(&mut self) -> f64 {
        self.seconds.sort_by(f64::total_cmp);
        let count = self.seconds.len();
        self.seconds[(count - 1) / 2].midpoint(self.seconds[count / 2])
    }
}
