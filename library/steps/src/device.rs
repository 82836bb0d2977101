//! Picks the device, and opens a bundle on it.

use anyhow::{Result, anyhow, bail};
use cer_bundle::Progress;
use cer_bundle::files::Bundle;
use cer_bundle::host::size;
use cer_compiler::cost::Machine;
use cer_runtime::cuda::{self, Gpu, Launch, Ranks};
use cer_runtime::{DeviceError, Held, LoadedModel};

use crate::machines;

/// Takes what the user should know.
pub type Note<'a> = &'a dyn Fn(String);

/// The GPUs that a bundle was compiled for.
pub fn devices(bundle: &Bundle) -> usize {
    bundle.plan.ranks.len().max(1)
}

pub fn all_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The bytes of a bundle's keys on the host. Its plaintexts take more only where there is room.
pub fn least_memory(bundle: &Bundle) -> u64 {
    bundle.plan.keys.iter().map(|&limbs| u64::from(limbs) * 4).sum::<u64>() << bundle.plan.log_n
}

fn fallback(cause: &DeviceError) -> String {
    format!("warning: CUDA does not work here, so the CPU runs this: {cause}")
}

/// CUDA, where it is wanted and works.
#[derive(Default)]
pub struct Gpus {
    /// The first GPU, while it is the device.
    pub gpu: Option<Gpu>,
    pub ranks: Ranks,
    may_fall_back: bool,
}

impl Gpus {
    /// A host with NVIDIA's driver is meant to use its GPU, so there the user is told why it cannot.
    pub fn if_any(note: Note) -> Self {
        let gpu = cuda::available().inspect_err(|error| {
            if cuda::has_driver() {
                note(fallback(error));
            }
        });
        Self { gpu: gpu.ok(), ranks: Ranks::default(), may_fall_back: true }
    }

    pub fn required() -> Result<Self> {
        let gpu = cuda::available().map_err(|error| anyhow!("{error}\nhelp: `cer doctor` says what is missing"))?;
        Ok(Self { gpu: Some(gpu), ..Self::default() })
    }

    /// What to plan for, where the user names no machine.
    pub fn machine(&self) -> Result<Machine> {
        self.gpu.as_ref().map_or_else(|| Ok(Machine::default()), machines::for_gpu)
    }

    /// `None` leaves the bundle to the host.
    pub fn open<'a>(&mut self, bundle: Held<'a>, progress: Progress, note: Note) -> Result<Option<LoadedModel<'a>>> {
        if self.gpu.is_none() {
            return Ok(None);
        }
        if devices(&bundle) > 1
            && self.ranks.rendezvous.is_none()
            && let Some(launch) = Launch::detect()?
        {
            bail!("{}, but only `cer run` shares a bundle among processes; start this one alone", launch.describe());
        }
        let model = match LoadedModel::on_gpus(bundle, self.ranks.clone(), progress) {
            Err(error) if self.may_fall_back => {
                note(fallback(&error));
                self.gpu = None;
                return Ok(None);
            }
            model => model?,
        };
        if model.streamed_bytes() > 0 {
            let rank = self
                .ranks
                .rendezvous
                .as_ref()
                .map(|rendezvous| format!("rank {}: ", rendezvous.launch().rank))
                .unwrap_or_default();
            let size = size(model.streamed_bytes());
            note(format!("note: {rank}{size} of plaintexts do not fit in device memory, so they stream from the host"));
        }
        Ok(Some(model))
    }
}
