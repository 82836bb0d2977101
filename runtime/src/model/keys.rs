//! A client's keys, and the turns that clients take in the key region of a model's device.

use std::sync::{Arc, OnceLock, Weak};

use cer_bundle::files::{EvalKeys, Owner, Seeded};
use cer_bundle::plan::abi::Variant;
use cer_bundle::plan::{Block, Split};
use cer_bundle::{ClientSpec, Progress, Seed};

use super::LoadedModel;
use crate::host::{Trimmer, each_key, klss};
use crate::nvtx::NvtxRange;
use crate::{DeviceError, StowedKeys};

/// One client's evaluation keys, in the forms that one model reads.
pub struct LoadedKeys {
    owner: Owner,
    /// That of the model, whose blocks they are laid out in.
    split: Weak<Split>,
    /// Empty until they first leave the key region, so a model's only client never pays for a copy.
    stowed: Arc<OnceLock<StowedKeys>>,
    pub(super) trimmer: Trimmer,
}

impl LoadedKeys {
    pub(super) fn owner(&self) -> &Owner {
        &self.owner
    }
}

/// Whose keys the device reads. Every other client of the model has its keys stowed.
#[derive(Default)]
pub(super) struct KeyRegion {
    /// Dangling if that client has gone, or if the region is half written.
    tenant: Weak<OnceLock<StowedKeys>>,
    /// Other models read the region too, so its keys cannot change.
    is_pinned: bool,
}

impl KeyRegion {
    pub fn pinned_to(keys: &LoadedKeys) -> Self {
        Self { tenant: Arc::downgrade(&keys.stowed), is_pinned: true }
    }
}

impl LoadedModel<'_> {
    /// Loads a client's keys. `key` gives the one at each index of `spec.keys` in turn, so they need not all be in memory.
    pub fn load_keys<E: From<DeviceError>>(
        &mut self,
        spec: &ClientSpec,
        owner: &Owner,
        mut key: impl FnMut(usize) -> Result<Seeded, E>,
    ) -> Result<LoadedKeys, E> {
        if spec.parameters != self.bundle.spec.parameters || spec.keys != self.bundle.spec.keys {
            let cause = "the keys were made for another bundle; run `cer keygen` on this bundle's client.json";
            return Err(DeviceError(cause.into()).into());
        }
        self.switch_keys(None)?;
        for (index, own) in spec.keys.iter().enumerate() {
            let key = key(index)?;
            self.load_key(index, &key.whole(&spec.parameters, own.basis()), Some(&key.seed))?;
        }
        Ok(self.admit(owner, Trimmer::default()))
    }

    /// Whether it takes keys that are derived. Those have no seeds, which some kernels read in place of a key's half.
    pub fn derives_keys(&self) -> bool {
        !self.bundle.plan.abi.has(Variant::SeededKeys)
    }

    /// Loads the keys of a file that was opened for this model's client, and derives those that it lacks.
    pub fn load_key_file<E>(&mut self, file: &mut EvalKeys, progress: Progress) -> Result<LoadedKeys, E>
    where
        E: From<DeviceError> + From<cer_bundle::Error>,
    {
        file.require_usable(self.derives_keys())?;
        let bundle = self.bundle.clone();
        let spec = &bundle.spec;
        self.switch_keys(None)?;
        let mut done = 0;
        each_key::<E>(&spec.parameters, file, |index, words, seed| {
            self.load_key(index, words, seed)?;
            done += 1;
            progress(done, spec.keys.len());
            Ok(())
        })?;
        let trimmer = Trimmer::read(&spec.parameters, file)?;
        Ok(self.admit(&file.owner, trimmer))
    }

    /// Of the keys that were just written to the region.
    fn admit(&mut self, owner: &Owner, trimmer: Trimmer) -> LoadedKeys {
        let split = Arc::downgrade(&self.split);
        let keys = LoadedKeys { owner: owner.clone(), split, stowed: Arc::default(), trimmer };
        self.key_region.tenant = Arc::downgrade(&keys.stowed);
        keys
    }

    /// The runs that follow read these keys.
    pub(super) fn use_keys(&mut self, keys: &LoadedKeys) -> Result<(), DeviceError> {
        if self.key_region.tenant.as_ptr() == Arc::as_ptr(&keys.stowed) {
            return Ok(());
        }
        if keys.split.as_ptr() != Arc::as_ptr(&self.split) {
            return Err(DeviceError("the keys were loaded for another model; load them for this one".into()));
        }
        self.switch_keys(Some(keys.stowed.get().expect("keys are stowed before they leave the region")))?;
        self.key_region.tenant = Arc::downgrade(&keys.stowed);
        Ok(())
    }

    /// As [`crate::Device::switch_keys`], but the keys that leave are not lost. The region then has no tenant.
    fn switch_keys(&mut self, next: Option<&StowedKeys>) -> Result<(), DeviceError> {
        if self.key_region.is_pinned {
            return Err(DeviceError("the keys are shared with other plans, so they cannot change".into()));
        }
        // A request that failed may have left runs in flight, which read the keys.
        self.device.overlap(false)?;
        if let Some(tenant) = self.key_region.tenant.upgrade().filter(|tenant| tenant.get().is_none()) {
            let stowed = self.device.stow_keys()?;
            tenant.get_or_init(|| stowed);
        }
        self.key_region.tenant = Weak::new();
        self.device.switch_keys(next)
    }

    /// Loads the key at `index` in the client's list, in each form that the plan reads. `words` has both halves of each digit.
    fn load_key(&mut self, index: usize, words: &[u32], seed: Option<&Seed>) -> Result<(), DeviceError> {
        let _range = NvtxRange::new("load a key");
        let keys = &self.bundle.spec.keys;
        let blocks = self.split.whole().keys();
        let basis = keys[index].basis();
        let hybrid = blocks[index];
        let row =
            |block: Block, row: usize, limbs: usize| block.part(row * limbs, limbs).expect("the bundle was checked");
        let derived = self.bundle.klss.iter().zip(&blocks[keys.len()..]).filter(|(own, _)| own.source == index);
        for (digit, words) in words.chunks_exact(2 * basis.len() * hybrid.words).enumerate() {
            for (half, words) in words.chunks_exact(basis.len() * hybrid.words).enumerate() {
                if hybrid.limbs > 0 {
                    self.device.write(row(hybrid, 2 * digit + half, basis.len()), words)?;
                }
                if let Some(seed) = seed.filter(|_| hybrid.limbs > 0 && half == 1) {
                    let limbs: Vec<_> = basis.iter().map(|prime| self.ring.uniform(seed, digit, prime)).collect();
                    self.device.write_seeds(row(hybrid, 2 * digit + half, basis.len()), &limbs)?;
                }
                for (own, &block) in derived.clone() {
                    let Some(at) = own.digits(keys).iter().position(|live| live.0 == digit) else { continue };
                    for (group, lifted) in klss::derive(&self.ring, own, basis, words).iter().enumerate() {
                        self.device
                            .write_auxiliary(row(block, own.row(at, half, group), own.auxiliary.len()), lifted)?;
                    }
                }
            }
        }
        Ok(())
    }
}
