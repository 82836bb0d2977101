use cer_kernels::simd::Simd;
use cer_runtime::{Backend, Held, LoadedModel};
use cer_steps::device::{Gpus, Note};

use crate::quietly;

const MOST_THREADS: usize = 1024;

/// Where a [`Server`](crate::Server) or an [`Evaluator`](crate::ops::Evaluator) runs. It never changes a byte of a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// CUDA if it works, and otherwise every core.
    #[default]
    Auto,
    /// The widest SIMD level that the CPU has.
    Cpu {
        /// 0 for every core.
        threads: usize,
    },
    /// As many GPUs as the bundle was compiled for, or an error.
    Cuda,
}

/// Where a note goes if the caller does not take it. Without a subscriber the log would drop it unseen.
pub(crate) fn announce(note: String) {
    if tracing::dispatcher::has_been_set() { tracing::warn!("{note}") } else { eprintln!("{note}") }
}

/// What a [`Device`] comes to on this machine.
pub(crate) struct Choice {
    pub gpus: Gpus,
    cpu: Backend,
}

impl Choice {
    pub fn new(device: Device, note: Note) -> anyhow::Result<Self> {
        let (gpus, threads) = match device {
            Device::Auto => (Gpus::if_any(note), 0),
            Device::Cpu { threads } => (Gpus::default(), threads),
            Device::Cuda => (Gpus::required()?, 0),
        };
        anyhow::ensure!(threads <= MOST_THREADS, "there can be at most {MOST_THREADS} threads, not {threads}");
        let threads = if threads == 0 { rayon::current_num_threads() } else { threads };
        Ok(Self { gpus, cpu: Backend::Cpu { simd: Simd::widest(), threads } })
    }

    /// For so many samples with the same public inputs. Under [`Device::Auto`], a GPU that fails gives way to the CPU.
    pub fn open<'a>(&mut self, bundle: Held<'a>, samples: usize, note: Note) -> anyhow::Result<LoadedModel<'a>> {
        match self.gpus.open(bundle.clone(), &quietly, note)? {
            Some(model) => Ok(model),
            None => Ok(LoadedModel::for_samples(bundle, self.cpu, samples, &quietly)?),
        }
    }

    pub fn name(&self) -> &'static str {
        if self.gpus.gpu.is_some() { "cuda" } else { "cpu" }
    }
}
