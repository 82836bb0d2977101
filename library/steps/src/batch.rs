//! An input's samples, in memory that does not grow with their number.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Context, Result};
use cer_bundle::Seed;
use cer_bundle::clear::Tensor;
use cer_bundle::data::Samples;
use cer_client::Generator;
use zeroize::Zeroizing;

/// The values that stay in memory, and so need no temporary folder.
const HELD_VALUES: usize = 1 << 13;

pub struct Batch {
    /// The first samples; at least one, once it is filled.
    pub held: Samples,
    /// Their names, if the samples came from a table with a header.
    pub columns: Vec<String>,
    rest: Option<Spill>,
    may_spill: bool,
}

/// A file with no name. The samples may be secret, so they are masked by a stream whose key is only in memory.
struct Spill {
    file: File,
    key: Box<Zeroizing<Seed>>,
    samples: usize,
}

impl Spill {
    fn mask(&self, sample: usize, bytes: usize) -> Vec<u8> {
        let mut mask = vec![0; bytes];
        blake3::Hasher::new_keyed(&self.key).update(&sample.to_le_bytes()).finalize_xof().fill(&mut mask);
        mask
    }

    fn push(&mut self, values: &[f64]) -> io::Result<()> {
        let mut bytes = self.mask(self.samples, size_of_val(values));
        bytes.iter_mut().zip(bytemuck::cast_slice::<_, u8>(values)).for_each(|(byte, plain)| *byte ^= plain);
        self.samples += 1;
        self.file.write_all(&bytes)
    }

    fn read(&self, sample: usize, len: usize) -> io::Result<Vec<f64>> {
        let mut file = &self.file;
        let mut values = vec![0.0; len];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        file.seek(SeekFrom::Start(sample as u64 * bytes.len() as u64))?;
        file.read_exact(bytes)?;
        self.mask(sample, bytes.len()).into_iter().zip(bytes).for_each(|(mask, byte)| *byte ^= mask);
        Ok(values)
    }
}

fn no_room() -> String {
    format!("cannot keep the samples in {}; set TMPDIR to a folder with room", std::env::temp_dir().display())
}

impl Batch {
    pub fn new(may_spill: bool) -> Self {
        Self { held: Samples { tensors: Vec::new(), has_axis: false }, columns: Vec::new(), rest: None, may_spill }
    }

    pub fn push(&mut self, sample: Tensor) -> Result<()> {
        if self.may_spill && self.held.tensors.len() * sample.len() >= HELD_VALUES {
            // With no temporary folder, memory must do.
            let key = Generator::from_system()?.key().into();
            (self.rest, self.may_spill) =
                (tempfile::tempfile().ok().map(|file| Spill { file, key, samples: 0 }), false);
        }
        match &mut self.rest {
            Some(rest) => rest.push(sample.data()).with_context(no_room)?,
            None => self.held.tensors.push(sample),
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.held.tensors.len() + self.rest.as_ref().map_or(0, |rest| rest.samples)
    }

    /// The number of samples, where there is a sample axis.
    pub fn count(&self) -> Option<usize> {
        self.held.has_axis.then_some(self.len())
    }

    /// Those of a group, or the one that serves them all.
    pub fn group(&self, samples: Range<usize>) -> Result<Vec<Cow<'_, Tensor>>> {
        (if self.held.has_axis { samples } else { 0..1 }).map(|sample| self.get(sample)).collect()
    }

    /// An input with no sample axis serves every sample.
    pub fn get(&self, sample: usize) -> Result<Cow<'_, Tensor>> {
        let held = &self.held.tensors;
        let Some((rest, at)) = self.rest.as_ref().zip(sample.checked_sub(held.len())) else {
            return Ok(Cow::Borrowed(self::sample(&self.held, sample)));
        };
        Ok(Cow::Owned(Tensor::new(held[0].shape().to_vec(), rest.read(at, held[0].len()).with_context(no_room)?)))
    }
}

/// An input with no sample axis serves every sample.
pub(crate) fn sample(samples: &Samples, index: usize) -> &Tensor {
    &samples.tensors[if samples.has_axis { index } else { 0 }]
}
