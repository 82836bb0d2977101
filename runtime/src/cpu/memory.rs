//! Host memory for a schedule's regions, on huge pages where the system has them.

use std::sync::Arc;

use cer_bundle::plan::{Block, Region, Schedule};
use memmap2::{MmapMut, MmapRaw};
use rayon::prelude::*;

use crate::{DeviceError, StowedKeys};

const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed words, aligned to a page.
pub(super) struct Words {
    map: MmapRaw,
}

impl Words {
    pub(super) fn new(words: usize) -> Result<Self, DeviceError> {
        let bytes = if 4 * words < HUGE_PAGE / 16 { 4 * words.max(1) } else { (4 * words).next_multiple_of(HUGE_PAGE) };
        let map = MmapMut::map_anon(bytes)
            .map_err(|error| DeviceError(format!("cannot allocate {} MiB of memory: {error}", bytes >> 20)))?;
        // Only a hint: small pages work too, with more TLB misses.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map: map.into() })
    }

    pub(super) fn as_mut_ptr(&self) -> *mut u32 {
        self.map.as_mut_ptr().cast()
    }

    pub(super) fn as_mut_slice(&mut self) -> &mut [u32] {
        // SAFETY: the mapping is private, aligned and initialised, and `&mut self` excludes every other use.
        unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.map.len() / 4) }
    }
}

pub(super) struct Memory {
    pool: Words,
    /// Nothing writes them while they are stowed, or another device has them too.
    pub keys: Arc<Words>,
    plaintexts: Words,
}

impl Memory {
    /// The pool has the inputs and the results where the schedule says, and `pool` words in all. Given `keys` are those
    /// of a schedule with the same blocks of keys.
    pub(super) fn new(
        schedule: &Schedule,
        pool: usize,
        plaintexts: usize,
        keys: Option<Arc<Words>>,
    ) -> Result<Self, DeviceError> {
        let key_words = schedule.words(Region::Keys);
        let words = pool + plaintexts + if keys.is_some() { 0 } else { key_words };
        cer_bundle::host::require_memory(4 * words as u64).map_err(DeviceError)?;
        let keys = keys.map_or_else(|| Words::new(key_words).map(Arc::new), Ok)?;
        // Keys and plaintexts are written before a run. The pool is touched now, so that no run waits for a page.
        let mut pool = Words::new(pool)?;
        pool.as_mut_slice()
            .par_chunks_mut(HUGE_PAGE / 4)
            .for_each(|page| page.iter_mut().step_by(PAGE / 4).for_each(|word| *word = 0));
        Ok(Self { pool, keys, plaintexts: Words::new(plaintexts)? })
    }

    pub(super) fn stow_keys(&self) -> StowedKeys {
        StowedKeys::new(self.keys.clone())
    }

    /// With `None`, it takes so many new words for keys, unless nothing else has the present ones.
    pub(super) fn switch_keys(&mut self, keys: Option<&StowedKeys>, words: usize) -> Result<(), DeviceError> {
        if let Some(keys) = keys {
            self.keys = keys.get::<Arc<Words>>().clone();
        } else if Arc::get_mut(&mut self.keys).is_none() {
            cer_bundle::host::require_memory(4 * words as u64).map_err(DeviceError)?;
            self.keys = Words::new(words)?.into();
        }
        Ok(())
    }

    /// `words` has the block's limbs side by side.
    pub(super) fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        assert_eq!(words.len(), block.limbs * block.words);
        for (limb, words) in words.chunks_exact(block.words).enumerate() {
            self.limb(block, limb)?.copy_from_slice(words);
        }
        Ok(())
    }

    pub(super) fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        let mut words = Vec::with_capacity(block.limbs * block.words);
        for limb in 0..block.limbs {
            words.extend_from_slice(self.limb(block, limb)?);
        }
        Ok(words)
    }

    pub(super) fn address(&self, region: Region, offset: usize) -> *mut u32 {
        let words = match region {
            Region::Pool => &self.pool,
            Region::Keys => &self.keys,
            Region::Plaintexts => &self.plaintexts,
        };
        words.as_mut_ptr().wrapping_add(offset)
    }

    pub(super) fn limb(&mut self, block: Block, limb: usize) -> Result<&mut [u32], DeviceError> {
        let shared = || DeviceError("the keys are shared with other plans, so they cannot change".into());
        let words = match block.region {
            Region::Pool => &mut self.pool,
            Region::Keys => Arc::get_mut(&mut self.keys).ok_or_else(shared)?,
            Region::Plaintexts => &mut self.plaintexts,
        };
        Ok(&mut words.as_mut_slice()[block.offset + limb * block.stride..][..block.words])
    }
}
