//! All that one schedule keeps on a GPU, and the plaintexts that wait for it on the host.

use std::ops::Range;
use std::sync::Arc;

use cer_bundle::host::{require_memory, size};
use cer_bundle::plan::abi::Variant;
use cer_bundle::plan::{Block, Region, Schedule};
use cer_bundle::{Progress, Uniform};
use rayon::prelude::*;

use super::buffers::{Buffer, Pinned};
use super::context::Context;
use super::encoder::{Encoder, Task};
use super::graph::Graph;
use super::kernels::Kernels;
use super::records::{self, Constants, Placement, Span};
use super::seeds;
use super::streaming::{Home, Streaming};
use crate::DeviceError;
use crate::device::Plaintexts;

/// One part in so many of the free memory is left for the graph, for the encoder, and for the buffers that NCCL makes on
/// first use.
const SPARE: usize = 32;

/// What several schedules with the same keys can share.
pub(super) struct KeyMemory {
    words: Buffer,
    /// The index of each uniform limb, under [`Variant::SeededKeys`].
    seeds: Option<Buffer>,
}

/// All the words of a [`KeyMemory`], on the host.
pub(super) struct KeyCopy {
    words: Vec<u32>,
    seeds: Option<Vec<u32>>,
}

impl KeyMemory {
    pub(super) fn download(&self) -> Result<KeyCopy, DeviceError> {
        let download = |buffer: &Buffer| {
            require_memory(4 * buffer.words() as u64).map_err(|cause| {
                DeviceError(format!("the keys that leave the device do not fit the host's memory: {cause}"))
            })?;
            let mut words = vec![0; buffer.words()];
            buffer.read(vec![(0, 0..words.len())], &mut words).map(|()| words)
        };
        Ok(KeyCopy { words: download(&self.words)?, seeds: self.seeds.as_ref().map(download).transpose()? })
    }

    /// A graph has the addresses of its keys built in, so other keys come to the same place.
    pub(super) fn upload(&self, copy: &KeyCopy) -> Result<(), DeviceError> {
        self.words.write([(0, &copy.words[..])])?;
        self.seeds.iter().zip(&copy.seeds).try_for_each(|(buffer, seeds)| buffer.write([(0, &seeds[..])]))
    }
}

pub(super) struct Memory {
    context: Arc<Context>,
    log_n: u32,
    stride: usize,
    pub(super) pool: Buffer,
    pub(super) keys: Arc<KeyMemory>,
    pub(super) plaintexts: Buffer,
    pub(super) host: Pinned,
    pub(super) streaming: Streaming,
    pub(super) records: Buffer,
    /// One for each launch.
    pub(super) spans: Vec<Span>,
    /// Made on first use.
    encoder: Option<Encoder>,
    _constants: Buffer,
}

/// An offset in a region, and the words of a block that lie there.
type Run = (usize, Range<usize>);
/// The limbs that a device holds of a block: the number of each in the block, and its offset here.
pub(super) type Held<'a> = &'a dyn Fn(Block) -> Vec<(usize, usize)>;

impl Memory {
    /// `shared` are the keys of an earlier schedule with the same blocks of keys and the same variants.
    pub(super) fn new(
        context: &Arc<Context>,
        schedule: &Schedule,
        kernels: &Kernels,
        shared: Option<Arc<KeyMemory>>,
    ) -> Result<Self, DeviceError> {
        let constants = Constants::new(schedule, kernels);
        let multiprocessors = context.gpu.multiprocessors as usize;
        let log_n = schedule.log_n();
        let stride = schedule.stride();
        let key_words = schedule.words(Region::Keys);
        let seed_words = kernels.abi.has(Variant::SeededKeys).then(|| seeds::index_offset(key_words, stride, log_n));
        let new_key_words = if shared.is_some() { 0 } else { key_words + seed_words.unwrap_or(0) };
        let table_words = constants.words.len() + records::words(schedule, kernels, &constants, multiprocessors);
        let streaming = Streaming::new(schedule, plaintext_budget(context, schedule, new_key_words, table_words)?);
        require_memory(4 * streaming.host_words as u64).map_err(|cause| {
            DeviceError(format!("the plaintexts fit neither the device's memory nor the host's: {cause}"))
        })?;

        let keys = match shared {
            Some(keys) => keys,
            None => Arc::new(KeyMemory {
                words: Buffer::new(context, key_words)?,
                seeds: seed_words.map(|words| Buffer::new(context, words)).transpose()?,
            }),
        };
        let pool = Buffer::new(context, schedule.words(Region::Pool))?;
        let plaintexts = Buffer::new(context, streaming.device_words)?;
        let tables = Buffer::holding(context, &constants.words)?;
        let placement = Placement {
            regions: [&pool, &keys.words, &plaintexts].map(|region| region.address(0)),
            streaming: &streaming,
            constants: tables.address(0),
            seeds: keys.seeds.as_ref().map_or(0, |seeds| seeds.address(0)),
            multiprocessors,
        };
        let (words, spans) = records::lay_out(schedule, kernels, &constants, &placement);
        Ok(Self {
            context: context.clone(),
            log_n,
            stride,
            pool,
            keys,
            plaintexts,
            host: Pinned::new(context, streaming.host_words)?,
            streaming,
            records: Buffer::holding(context, &words)?,
            spans,
            encoder: None,
            _constants: tables,
        })
    }

    fn region(&self, region: Region) -> &Buffer {
        match region {
            Region::Pool => &self.pool,
            Region::Keys => &self.keys.words,
            Region::Plaintexts => &self.plaintexts,
        }
    }

    /// Some of the plaintexts on the host, once no run can be fetching them.
    fn on_host(&mut self, first: usize, words: usize) -> Result<&mut [u32], DeviceError> {
        self.context.wait(Graph::RUNNING)?;
        // SAFETY: only work on this stream touches them, and none can be added while they are borrowed with `self`.
        unsafe { self.host.part(first..first + words) }
    }

    pub(super) fn streamed_bytes(&self) -> u64 {
        4 * self.streaming.host_words as u64
    }

    /// The runs on the device and those on the host. `limbs` has each one's number in the block and offset here.
    fn runs(&self, block: Block, limbs: impl Iterator<Item = (usize, usize)>) -> [Vec<Run>; 2] {
        let mut runs: [Vec<Run>; 2] = Default::default();
        for (limb, offset) in limbs {
            let home =
                if block.region == Region::Plaintexts { self.streaming.home(offset) } else { Home::Device(offset) };
            let (runs, at) = match home {
                Home::Device(at) => (&mut runs[0], at),
                Home::Host(at) => (&mut runs[1], at),
            };
            let words = limb * block.words..(limb + 1) * block.words;
            match runs.last_mut() {
                Some((first, last)) if last.end == words.start && *first + last.len() == at => last.end = words.end,
                _ => runs.push((at, words)),
            }
        }
        runs
    }

    /// Takes some limbs from the words of a whole block.
    pub(super) fn write(
        &mut self,
        block: Block,
        limbs: impl Iterator<Item = (usize, usize)>,
        words: &[u32],
    ) -> Result<(), DeviceError> {
        if words.len() != block.limbs * block.words {
            return Err(DeviceError("the words do not fill their block".into()));
        }
        let [device, host] = self.runs(block, limbs);
        for (at, run) in host {
            self.on_host(at, run.len())?.copy_from_slice(&words[run]);
        }
        self.region(block.region).write(device.into_iter().map(|(at, run)| (at, &words[run])))
    }

    /// Takes the seeds of some limbs of a key's uniform half, if its kernels make any from them.
    pub(super) fn write_seeds(
        &mut self,
        limbs: impl Iterator<Item = (usize, usize)>,
        uniform: &[Uniform],
    ) -> Result<(), DeviceError> {
        let Some(buffer) = &self.keys.seeds else { return Ok(()) };
        let log_n = self.log_n;
        let stride = self.stride;
        let index = |(limb, offset): (usize, usize)| {
            seeds::index(&uniform[limb], log_n).map(|index| (seeds::index_offset(offset, stride, log_n), index))
        };
        let indices: Vec<_> = limbs.collect::<Vec<_>>().into_par_iter().map(index).collect::<Result<_, _>>()?;
        buffer.write(indices.iter().map(|(first, index)| (*first, &index[..])))
    }

    /// Encodes its limbs of some plaintexts on the device, and says so. If the device has no room for their sources, the host
    /// encodes them.
    pub(super) fn encode(&mut self, all: &Plaintexts, held: Held, progress: Progress) -> Result<bool, DeviceError> {
        let mut tasks = Vec::new();
        for (block, plain) in all.items() {
            let primes: Vec<_> = plain.basis.iter().collect();
            let address = |offset| match self.streaming.home(offset) {
                Home::Device(at) => self.plaintexts.span(at, block.words),
                Home::Host(at) => Ok(self.host.address(at) as u64),
            };
            let limbs = held(*block).into_iter().map(|(limb, offset)| Ok((primes[limb], address(offset)?)));
            let limbs: Vec<_> = limbs.collect::<Result<_, DeviceError>>()?;
            tasks.extend((!limbs.is_empty()).then_some(Task { plain, words: block.words, limbs }));
        }
        if tasks.is_empty() {
            return Ok(true);
        }
        if Encoder::bytes(all.parameters(), &tasks, all.values()) > self.context.free_bytes()? {
            all.encode_on_host(progress, |block, words| self.write(block, held(block).into_iter(), words))?;
            return Ok(false);
        }
        let encoder = self.encoder.take().map_or_else(|| Encoder::new(&self.context, self.log_n), Ok)?;
        // SAFETY: each address is that of a whole limb, the encoder's work follows any run on the same stream, and
        // `Plaintexts` are those of a checked bundle.
        unsafe { self.encoder.insert(encoder).encode(all.parameters(), &tasks, all.values(), progress) }.map(|()| true)
    }

    /// The words of a whole block, with zeros but for some limbs.
    pub(super) fn read(
        &mut self,
        block: Block,
        limbs: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Vec<u32>, DeviceError> {
        let mut words = vec![0; block.limbs * block.words];
        let [device, host] = self.runs(block, limbs);
        for (at, run) in host {
            words[run.clone()].copy_from_slice(self.on_host(at, run.len())?);
        }
        self.region(block.region).read(device, &mut words)?;
        Ok(words)
    }
}

/// The words that plaintexts may take on the device, beside the pool and so many words of keys and of tables.
fn plaintext_budget(context: &Context, schedule: &Schedule, keys: usize, tables: usize) -> Result<usize, DeviceError> {
    let [pool, _, plaintexts] = Region::ALL.map(|region| schedule.words(region));
    let fixed = pool + keys + tables;
    let free = context.free_bytes()? / 4;
    let least = plaintexts.min(Streaming::least_words(schedule));
    if fixed + least <= free {
        return Ok((free - fixed).saturating_sub(free / SPARE).max(least));
    }
    let [needed, keys, pool, rest, free] =
        [fixed + least, keys, pool, tables + least, free].map(|words| size(4 * words as u64));
    Err(DeviceError(format!(
        "too little device memory: the program needs {needed} (keys {keys}, pool {pool}, tables and staging {rest}), \
         but {} has {free} free; compile with more `--gpus`, or use a larger GPU or `--device cpu`",
        context.gpu.name
    )))
}
