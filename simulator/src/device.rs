//! The host's side of the accelerator: it fills HBM, has the binary run, and reads the results.

use std::collections::HashMap;
use std::ops::Range;

use cer_bundle::Accelerator;
use cer_bundle::host::require_memory;
use cer_bundle::plan::{Block, Region, Schedule};
use cer_hardware::Bench;
use cer_runtime::{Device, DeviceError, StowedKeys};

use super::assembly::Assembly;
use super::binary::Binary;
use super::clock::Timing;
use super::datapath::{self, halves};
use super::map::Name;
use super::widen::Widener;

type Limbs = HashMap<Name, Vec<u32>>;

pub struct Simulator {
    binary: Binary,
    pub timing: Timing,
    /// The RTL, if that runs the binary.
    bench: Option<Bench>,
    widener: Option<Widener>,
    hbm: Vec<u32>,
    /// The limbs of ciphertexts that the binary never touches, such as an input that is also a result.
    unused: Limbs,
}

impl Simulator {
    pub fn new(schedule: &Schedule, accelerator: &Accelerator) -> Result<Self, DeviceError> {
        Self::with(schedule, Assembly::new(schedule, accelerator)?.link()?, None)
    }

    /// For a binary of this schedule. With a bench, it runs on the RTL.
    pub fn with(schedule: &Schedule, binary: Binary, bench: Option<Bench>) -> Result<Self, DeviceError> {
        let timing = binary.timing()?;
        // The bench has a copy.
        require_memory(timing.hbm_bytes * if bench.is_some() { 2 } else { 1 }).map_err(DeviceError)?;
        let widener = Widener::new(schedule, binary.accelerator());
        let mut hbm = vec![0; binary.header.words()];
        hbm[..binary.tables.len()].copy_from_slice(&binary.tables);
        Ok(Self { binary, timing, bench, widener, hbm, unused: Limbs::new() })
    }

    fn find(&self, name: Name) -> Option<Range<usize>> {
        let &(row, words) = self.binary.header.map.limbs.get(&name)?;
        let first = row as usize * self.binary.header.lanes();
        Some(first..first + words)
    }

    fn write_limb(&mut self, name: Name, words: &[u32]) {
        match self.find(name) {
            Some(range) => self.hbm[range].iter_mut().zip(words).for_each(|(word, &own)| *word = own),
            None if name.0 == Region::Pool as u8 => _ = self.unused.insert(name, words.to_vec()),
            None => {}
        }
    }

    fn limb(&self, name: Name) -> &[u32] {
        self.find(name).map(|range| &self.hbm[range]).or(self.unused.get(&name).map(Vec::as_slice)).unwrap_or_default()
    }
}

impl Device for Simulator {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        for (offset, limb) in block.offsets().zip(words.chunks(block.words)) {
            self.write_limb((block.region as u8, offset, 0), limb);
        }
        Ok(())
    }

    fn write_auxiliary(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        let Some(widener) = &self.widener else { return self.write(block, words) };
        for (offset, limb) in block.offsets().step_by(2).zip(widener.widen(words, block.limbs)) {
            (0..)
                .zip(halves(&limb))
                .for_each(|(half, words)| self.write_limb((Region::Keys as u8, offset, half), &words));
        }
        Ok(())
    }

    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError> {
        let keys = self.binary.header.map.limbs.keys().filter(|name| name.0 == Region::Keys as u8);
        Ok(StowedKeys::new(keys.map(|&name| (name, self.limb(name).to_vec())).collect::<Limbs>()))
    }

    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError> {
        keys.into_iter().flat_map(StowedKeys::get::<Limbs>).for_each(|(&name, words)| self.write_limb(name, words));
        Ok(())
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        let words = |offset| self.limb((block.region as u8, offset, 0)).iter().copied();
        Ok(block.offsets().flat_map(|offset| words(offset).chain(std::iter::repeat(0)).take(block.words)).collect())
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        match &self.bench {
            Some(bench) => bench.run(&self.binary.code, &mut self.hbm, self.timing.cycles).map_err(DeviceError),
            None => datapath::run(&self.binary, &mut self.hbm),
        }
    }
}
