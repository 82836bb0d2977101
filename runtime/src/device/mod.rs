//! What every back end offers.

mod plaintexts;
mod polynomials;

use std::any::Any;
use std::sync::Arc;

use cer_bundle::plan::{Block, Schedule};
use cer_bundle::{Progress, Uniform};

pub use plaintexts::Plaintexts;
pub use polynomials::Polynomials;
pub(crate) use polynomials::{DeviceCopy, read_blocks, write_blocks};

pub use crate::profile::Timed;

/// Why a back end cannot start or go on, in words for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(pub String);

/// The contents of a device's key region, in a form of that device's own. Clones share them.
#[derive(Clone)]
pub struct StowedKeys(Arc<dyn Any + Send + Sync>);

impl StowedKeys {
    pub fn new(keys: impl Any + Send + Sync) -> Self {
        Self(Arc::new(keys))
    }

    /// # Panics
    /// If they were stowed as another type.
    pub fn get<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("keys return to the device that stowed them")
    }
}

/// A back end that holds the memory of one schedule and is ready to run it.
pub trait Device: Send {
    /// Fills a block of the schedule from `words`, which holds its limbs side by side.
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError>;

    /// The same, for a key's polynomial over the first few of [`cer_bundle::plan::Plan::auxiliary`].
    fn write_auxiliary(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        self.write(block, words)
    }

    /// Says what each limb of a key's uniform half, which is also written, was expanded from.
    fn write_seeds(&mut self, _block: Block, _limbs: &[Uniform]) -> Result<(), DeviceError> {
        Ok(())
    }

    /// Keeps what the key region holds, so that other keys can take its place.
    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError>;

    /// Brings back keys that this device has stowed, or with `None` makes the key region ready for new ones to be written.
    /// No run is in flight.
    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError>;

    /// Fills the blocks of some plaintexts, and says whether the device encoded them itself.
    fn encode(&mut self, plaintexts: &Arc<Plaintexts>, progress: Progress) -> Result<bool, DeviceError> {
        plaintexts.encode_on_host(progress, |block, words| self.write(block, words)).map(|()| false)
    }

    /// The limbs of a block, side by side.
    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError>;

    /// As [`Device::write`] for each of the blocks, from wherever the polynomials are.
    fn put(&mut self, blocks: &[Block], polynomials: &Polynomials) -> Result<(), DeviceError> {
        polynomials.write(self, blocks)
    }

    /// As [`Device::read`] for each of the blocks, but the words may stay on the device.
    fn take(&mut self, blocks: &[Block]) -> Result<Polynomials, DeviceError> {
        Polynomials::read(self, blocks)
    }

    /// Runs every launch and waits for the last. It allocates no buffer.
    fn run(&mut self) -> Result<(), DeviceError>;

    /// Says whether the runs that follow should overlap with their copies, and gives how many can be in flight. If that
    /// is more than one, [`Device::start`] and [`Device::finish`] take the place of [`Device::run`].
    fn overlap(&mut self, _wanted: bool) -> Result<usize, DeviceError> {
        Ok(1)
    }

    /// Starts a run on the inputs that were written since the last. Those that were not stay as they were.
    fn start(&mut self) -> Result<(), DeviceError> {
        unreachable!("its runs do not overlap")
    }

    /// Waits for the oldest run in flight, whose results can then be read, and gives the seconds that it took.
    fn finish(&mut self) -> Result<f64, DeviceError> {
        unreachable!("its runs do not overlap")
    }

    /// How many samples one run can take. Each position in that batch has a pool of its own.
    fn max_batch(&self) -> usize {
        1
    }

    /// Blocks of the pool now mean those of this position, and a run takes every position up to it.
    fn select_position(&mut self, _position: usize) {}

    /// The bytes of plaintexts that do not fit the device, and are copied or encoded again in every run.
    fn streamed_bytes(&self) -> u64 {
        0
    }

    /// Its keys as they are now, if other schedules can run on them.
    fn share(&self) -> Option<Box<dyn SharedKeys>> {
        None
    }

    /// Runs, and gives the time of each launch, if it can tell. `sites` are the plan's.
    fn profile(&mut self, _sites: &[String]) -> Result<Vec<Timed>, DeviceError> {
        self.run().map(|()| Vec::new())
    }
}

/// Keys that are loaded on a device, for any number of schedules.
pub trait SharedKeys: Send + Sync {
    /// `source` is the CUDA that was emitted for the schedule's plan.
    fn device(&self, schedule: &Schedule, source: &str) -> Result<Box<dyn Device>, DeviceError>;
}

/// Refuses a schedule with other primes or other blocks of keys, which would read outside what is shared.
pub(crate) fn check_same_keys(loaded: &Schedule, other: &Schedule) -> Result<(), DeviceError> {
    let primes = |schedule: &Schedule| schedule.primes().iter().map(|q| q.value()).collect::<Vec<_>>();
    let same_ring = loaded.log_n() == other.log_n() && primes(loaded) == primes(other);
    if same_ring && loaded.keys() == other.keys() && loaded.abi().variants == other.abi().variants {
        return Ok(());
    }
    Err(DeviceError("the plan has other primes or keys than those that are loaded".into()))
}
