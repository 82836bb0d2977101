//! Runs a schedule that outgrows the memory, a [stage](cer_bundle::plan::Stage) at a time.
//!
//! A plaintext is hundreds of times as large as the weights that it is encoded from, and an agenda several times as large
//! as its schedule. So each stage gets a [`CpuDevice`] and its plaintexts only while it runs.

use std::sync::Arc;

use cer_bundle::Progress;
use cer_bundle::host::available_memory;
use cer_bundle::plan::{Block, Cut, Region, Schedule, Stage};
use cer_kernels::simd::Simd;
use rayon::prelude::*;

use super::CpuDevice;
use super::memory::Memory;
use super::shared::Tools;
use crate::device::{Plaintexts, Timed};
use crate::{Device, DeviceError, StowedKeys};

/// A plan with fewer bytes of plaintexts and agenda than this is never worth stages.
const LEAST_STAGED: u64 = 1 << 28;
/// Of the memory that the keys and the pools leave, the share that a whole plan may take, and that of a stage.
const WHOLE_SHARE: f64 = 0.85;
const STAGE_SHARE: f64 = 0.5;
/// A larger stage than this is no quicker: each plaintext is still encoded once for each run.
const MOST_STAGE: usize = 2 << 30;
/// About what a stage's schedule, its dataflow and its agenda take for each place.
const PLACE_BYTES: usize = 200;
/// So many plaintexts are encoded at once.
const ENCODED_TOGETHER: usize = 256;

/// Where a plaintext's words come from.
#[derive(Clone)]
enum Source {
    Missing,
    Words(Vec<u32>),
    /// With its number among them.
    Recipe(Arc<Plaintexts>, usize),
}

pub struct StagedDevice {
    schedule: Schedule,
    cuts: Vec<Cut>,
    /// The keys, and the pool between two stages.
    memory: Memory,
    sources: Vec<Source>,
    tools: Tools,
}

impl StagedDevice {
    /// The bytes for a stage, if the schedule does not fit the memory that is free once `others` are taken.
    pub(crate) fn room(schedule: &Schedule, others: u64) -> Option<usize> {
        let [pool, keys, plaintexts] = Region::ALL.map(|region| 4 * schedule.words(region) as u64);
        let whole = plaintexts + CpuDevice::preparation_bytes(schedule);
        let free = (whole > LEAST_STAGED).then(available_memory)??.saturating_sub(keys + pool + others);
        (whole as f64 > WHOLE_SHARE * free as f64).then(|| {
            ((STAGE_SHARE * free.saturating_sub(pool) as f64) as usize).clamp(LEAST_STAGED as usize, MOST_STAGE)
        })
    }

    /// Each stage takes about so many bytes, besides its pool.
    pub fn new(schedule: &Schedule, simd: Simd, threads: usize, bytes: usize) -> Result<Self, DeviceError> {
        Ok(Self {
            schedule: schedule.clone(),
            cuts: schedule.cuts(bytes, PLACE_BYTES),
            memory: Memory::new(schedule, schedule.words(Region::Pool), 0, None)?,
            sources: vec![Source::Missing; schedule.plaintexts().len()],
            tools: Tools::new(schedule, simd, threads)?,
        })
    }

    fn words(&self, plaintext: usize) -> Vec<u32> {
        match &self.sources[plaintext] {
            Source::Missing => unreachable!("plaintexts are loaded before a run"),
            Source::Words(words) => words.clone(),
            Source::Recipe(plaintexts, at) => plaintexts.encode(*at).1,
        }
    }

    /// Loads each stage, and has `run` run it.
    fn each_stage(
        &mut self,
        mut run: impl FnMut(&mut CpuDevice) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        for cut in &self.cuts {
            let Stage { schedule, arguments, results, plaintexts } = self.schedule.stage(cut);
            let mut device = CpuDevice::with(&schedule, self.tools.clone(), Some(self.memory.keys.clone()), 1)?;
            for (numbers, blocks) in
                plaintexts.chunks(ENCODED_TOGETHER).zip(schedule.plaintexts().chunks(ENCODED_TOGETHER))
            {
                let encoded: Vec<_> = match &self.tools.pool {
                    Some(pool) => pool.install(|| numbers.par_iter().map(|&number| self.words(number)).collect()),
                    None => numbers.iter().map(|&number| self.words(number)).collect(),
                };
                blocks.iter().zip(encoded).try_for_each(|(&block, words)| device.write(block, &words))?;
            }
            for (&own, whole) in schedule.arguments().iter().zip(arguments) {
                device.write(own, self.memory.limb(whole, 0)?)?;
            }
            run(&mut device)?;
            for (&own, whole) in schedule.results().iter().zip(results) {
                self.memory.write(whole, &device.read(own)?)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, block: Block, source: Source) {
        if block.limbs > 0 {
            self.sources[self.schedule.plaintext_at(block.offset)] = source;
        }
    }
}

impl Device for StagedDevice {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        if block.region != Region::Plaintexts {
            return self.memory.write(block, words);
        }
        self.set(block, Source::Words(words.into()));
        Ok(())
    }

    fn encode(&mut self, plaintexts: &Arc<Plaintexts>, _: Progress) -> Result<bool, DeviceError> {
        for (at, &(block, _)) in plaintexts.items().iter().enumerate() {
            self.set(block, Source::Recipe(plaintexts.clone(), at));
        }
        Ok(false)
    }

    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError> {
        Ok(self.memory.stow_keys())
    }

    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError> {
        self.memory.switch_keys(keys, self.schedule.words(Region::Keys))
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        match block.region {
            Region::Plaintexts => Ok(self.words(self.schedule.plaintext_at(block.offset))),
            _ => self.memory.read(block),
        }
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        self.each_stage(CpuDevice::run)
    }

    fn streamed_bytes(&self) -> u64 {
        4 * self.schedule.words(Region::Plaintexts) as u64
    }

    fn profile(&mut self, sites: &[String]) -> Result<Vec<Timed>, DeviceError> {
        let mut launches = Vec::new();
        self.each_stage(|device| device.profile(sites).map(|own| launches.extend(own)))?;
        Ok(launches)
    }
}
