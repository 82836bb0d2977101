//! Plaintexts that wait to be encoded.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cer_bundle::clear::{Tensor, shape};
use cer_bundle::interrupt::checkpoint;
use cer_bundle::plan::Block;
use cer_bundle::{ClearId, Parameters, Plaintext, Progress, Ring};
use rayon::prelude::*;

use super::DeviceError;

/// The plaintexts that the host encodes together, which bounds the memory that waits for the device.
const BATCH: usize = 32;

/// Some plaintexts of a checked bundle, each with its block, and the values that their sources have.
pub struct Plaintexts {
    ring: Arc<Ring>,
    items: Vec<(Block, Plaintext)>,
    values: Vec<Option<Arc<Tensor>>>,
}

impl Plaintexts {
    /// Spells out the lanes. A source with a value for each of them becomes one tensor, of all those in turn.
    pub(crate) fn new(
        ring: Arc<Ring>,
        items: Vec<(Block, &Plaintext)>,
        samples: &[Vec<Arc<Tensor>>],
    ) -> Result<Self, DeviceError> {
        let mut values = vec![None; samples.len()];
        for source in items.iter().filter_map(|(_, plain)| plain.recipe.source).map(ClearId::index) {
            values[source] = match &samples[source][..] {
                _ if values[source].is_some() => continue,
                [shared] => Some(shared.clone()),
                each => Some(Arc::new(joined(each)?)),
            };
        }
        let widen = |(block, plain): (Block, &Plaintext)| {
            let each = plain.recipe.source.map(|source| &samples[source.index()]).filter(|each| each.len() > 1);
            (block, plain.widened(each.map_or(0, |each| each[0].len())))
        };
        Ok(Self { ring, items: items.into_iter().map(widen).collect(), values })
    }

    pub(crate) fn parameters(&self) -> &Parameters {
        self.ring.parameters()
    }

    pub(crate) fn items(&self) -> &[(Block, Plaintext)] {
        &self.items
    }

    pub(crate) fn values(&self) -> &[Option<Arc<Tensor>>] {
        &self.values
    }

    /// The block and the words of one of its items.
    pub(crate) fn encode(&self, at: usize) -> (Block, Vec<u32>) {
        let (block, plain) = &self.items[at];
        (*block, plain.encode(&self.ring, &self.values, block.words).expect("its source has a value"))
    }

    /// Gives `write` the words of each block.
    pub(crate) fn encode_on_host(
        &self,
        progress: Progress,
        mut write: impl FnMut(Block, &[u32]) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let done = AtomicUsize::new(0);

        let encode = |at: usize| {
            checkpoint();
            let encoded = self.encode(at);
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, self.items.len());
            encoded
        };
        for first in (0..self.items.len()).step_by(BATCH) {
            let encoded: Vec<_> = (first..self.items.len()).into_par_iter().take(BATCH).map(encode).collect();
            encoded.into_iter().try_for_each(|(block, words)| write(block, &words))?;
        }
        Ok(())
    }
}

fn joined(samples: &[Arc<Tensor>]) -> Result<Tensor, DeviceError> {
    let dims = vec![samples.len(), samples[0].len()];
    let fits = shape::checked_len(&dims).and_then(|len| cer_bundle::host::require_memory(8 * len as u64));
    fits.map_err(|cause| DeviceError(format!("the public inputs of one group are too large: {cause}")))?;
    Ok(Tensor::new(dims, samples.iter().flat_map(|sample| sample.data()).copied().collect()))
}
