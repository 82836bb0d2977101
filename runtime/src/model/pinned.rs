//! Many models on one copy of one client's keys, as the plans of single operations are.

use std::sync::Arc;

use cer_bundle::Ring;

use super::{Held, KeyRegion, LoadedKeys, LoadedModel, split_of};
use crate::DeviceError;
use crate::device::SharedKeys;

/// Keys that never leave their key region, so that any number of models can run on them side by side.
pub struct PinnedKeys {
    keys: LoadedKeys,
    shared: Box<dyn SharedKeys>,
    ring: Arc<Ring>,
}

impl PinnedKeys {
    /// Takes over the key region of the model that loaded them, which is on a CPU or on one GPU.
    pub fn new(mut model: LoadedModel, keys: LoadedKeys) -> Result<Self, DeviceError> {
        model.use_keys(&keys)?;
        let shared = model.device.share().ok_or_else(|| DeviceError("this device cannot share its keys".into()))?;
        Ok(Self { keys, shared, ring: model.ring })
    }

    pub fn keys(&self) -> &LoadedKeys {
        &self.keys
    }

    /// A model that serves these keys alone. The bundle has the same client's keys, and switches them by the hybrid method.
    pub fn load_model<'a>(&self, bundle: Held<'a>) -> Result<LoadedModel<'a>, DeviceError> {
        let split = split_of(&bundle)?;
        let device = self.shared.device(split.whole(), &bundle.cuda)?;
        let model = LoadedModel::on(bundle, split, device, Some(self.ring.clone()), &|_, _| {})?;
        Ok(LoadedModel { key_region: KeyRegion::pinned_to(&self.keys), ..model })
    }
}
