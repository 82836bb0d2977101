//! A bundle on a device: its plaintexts are loaded once, and then it serves requests under any client's keys.

mod groups;
mod keys;
mod passes;
mod pinned;
mod request;

use std::ops::Deref;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::plan::{Schedule, Split};
use cer_bundle::{Form, Progress, Ring};
use cer_kernels::simd::Simd;

use crate::cuda::{CudaDevice, MultiGpu, Ranks};
use crate::device::Plaintexts;
use crate::nvtx::NvtxRange;
use crate::{CpuDevice, Device, DeviceError, StagedDevice};
pub use groups::Groups;
use keys::KeyRegion;
pub use keys::LoadedKeys;
use passes::Passes;
pub use pinned::PinnedKeys;
pub use request::Request;

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Cpu {
        simd: Simd,
        threads: usize,
    },
    /// As many GPUs as the bundle has ranks.
    Cuda,
}

/// A loaded model's bundle.
#[derive(Clone)]
pub enum Held<'a> {
    Borrowed(&'a Bundle),
    Owned(Arc<Bundle>),
}

impl<'a> From<&'a Bundle> for Held<'a> {
    fn from(bundle: &'a Bundle) -> Self {
        Self::Borrowed(bundle)
    }
}

impl Deref for Held<'_> {
    type Target = Bundle;

    fn deref(&self) -> &Bundle {
        match self {
            Self::Borrowed(bundle) => bundle,
            Self::Owned(bundle) => bundle,
        }
    }
}

/// Numbers of plaintexts, by where they are encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Encoded {
    pub on_host: usize,
    pub on_device: usize,
}

/// A plan and its encoded plaintexts on a device. It serves one [`Request`] at a time, under any [`LoadedKeys`] that it
/// has loaded.
pub struct LoadedModel<'a> {
    bundle: Held<'a>,
    ring: Arc<Ring>,
    split: Arc<Split>,
    device: Box<dyn Device>,
    /// The plaintexts that are made from public inputs or mapped weights.
    variable: Vec<usize>,
    passes: Passes,
    encoded: Encoded,
    key_region: KeyRegion,
}

impl<'a> LoadedModel<'a> {
    /// Prepares the device, and loads the plaintexts that are the same for every run.
    pub fn new(bundle: &'a Bundle, backend: Backend, progress: Progress) -> Result<Self, DeviceError> {
        Self::for_samples(bundle.into(), backend, 1, progress)
    }

    /// As [`LoadedModel::new`], for so many samples with the same public inputs. Their groups may share a pass over the keys.
    pub fn for_samples(
        bundle: Held<'a>,
        backend: Backend,
        samples: usize,
        progress: Progress,
    ) -> Result<Self, DeviceError> {
        match backend {
            Backend::Cuda => Self::on_gpus(bundle, Ranks::default(), progress),
            Backend::Cpu { simd, threads } => {
                let groups = samples.div_ceil(bundle.spec.group_size());
                let split = split_of(&bundle)?;
                let device: Box<dyn Device> = match StagedDevice::room(split.whole(), bundle.clear_bytes()) {
                    Some(bytes) => Box::new(StagedDevice::new(split.whole(), simd, threads, bytes)?),
                    None => Box::new(CpuDevice::new(split.whole(), simd, threads, groups)?),
                };
                Self::on(bundle, split, device, None, progress)
            }
        }
    }

    /// On the one device that `open` makes for the whole plan.
    pub fn on_device<D: Device + 'static>(
        bundle: Held<'a>,
        open: impl FnOnce(&Schedule) -> Result<D, DeviceError>,
        progress: Progress,
    ) -> Result<Self, DeviceError> {
        let split = split_of(&bundle)?;
        let device = Box::new(open(split.whole())?);
        Self::on(bundle, split, device, None, progress)
    }

    /// As [`LoadedModel::new`] with [`Backend::Cuda`].
    pub fn on_gpus(bundle: Held<'a>, ranks: Ranks, progress: Progress) -> Result<Self, DeviceError> {
        if bundle.clear.repeats > 0 && ranks.rendezvous.is_some() {
            return Err(DeviceError(
                "this plan runs again on its own result, which only one of several processes would have\n\
                 help: start it without the launcher; one process drives all the GPUs of a machine"
                    .into(),
            ));
        }
        let split = split_of(&bundle)?;
        let device: Box<dyn Device> = match (split.ranks(), &ranks.rendezvous) {
            ([only], None) => Box::new(CudaDevice::new(only, &bundle.cuda)?),
            _ => Box::new(MultiGpu::new(&split, &bundle.cuda, ranks)?),
        };
        Self::on(bundle, split, device, None, progress)
    }

    fn on(
        bundle: Held<'a>,
        split: Arc<Split>,
        device: Box<dyn Device>,
        ring: Option<Arc<Ring>>,
        progress: Progress,
    ) -> Result<Self, DeviceError> {
        cer_bundle::host::require_memory(bundle.clear_bytes()).map_err(DeviceError)?;
        let values = bundle.clear.evaluate_group(&[]);
        let known =
            |&index: &usize| bundle.plaintexts[index].recipe.source.is_none_or(|id| !values[id.index()].is_empty());
        let (fixed, variable): (Vec<_>, _) = (0..bundle.plaintexts.len()).partition(known);
        let ring = ring.unwrap_or_else(|| Ring::new(&bundle.parameters()).into());
        let passes = Passes::new(&bundle);
        let key_region = KeyRegion::default();
        let mut model = Self { bundle, ring, split, device, variable, passes, encoded: Encoded::default(), key_region };
        model.load_plaintexts(&fixed, values, progress)?;
        if model.bundle.spec.public_inputs.is_empty() {
            model.load_variable(&[], progress)?;
        }
        Ok(model)
    }

    fn load_variable(&mut self, public: &[Vec<Arc<Tensor>>], progress: Progress) -> Result<(), DeviceError> {
        self.load_pass(0, public, &self.variable.clone(), progress)
    }

    /// `values` are from [`cer_bundle::ClearProgram::evaluate_group`].
    fn load_plaintexts(
        &mut self,
        indices: &[usize],
        values: Vec<Vec<Arc<Tensor>>>,
        progress: Progress,
    ) -> Result<(), DeviceError> {
        let _range = NvtxRange::new("encode");
        let item = |&index: &usize| (self.split.whole().plaintexts()[index], &self.bundle.plaintexts[index]);
        let (weights, polynomials): (Vec<_>, _) =
            indices.iter().map(item).partition(|(_, own)| own.form == Form::Weights);
        let weights = Plaintexts::new(self.ring.clone(), weights, &values)?;
        let polynomials = Arc::new(Plaintexts::new(self.ring.clone(), polynomials, &values)?);
        weights.encode_on_host(&|_, _| {}, |block, words| self.device.write(block, words))?;
        match self.device.encode(&polynomials, progress)? {
            true => self.encoded.on_device += polynomials.items().len(),
            false => self.encoded.on_host += polynomials.items().len(),
        }
        Ok(())
    }

    /// [`Device::streamed_bytes`].
    pub fn streamed_bytes(&self) -> u64 {
        self.device.streamed_bytes()
    }

    /// All that it has encoded so far.
    pub fn encoded(&self) -> Encoded {
        self.encoded
    }
}

fn split_of(bundle: &Bundle) -> Result<Arc<Split>, DeviceError> {
    Split::new(&bundle.plan).map(Arc::new).map_err(|error| DeviceError(error.to_string()))
}
