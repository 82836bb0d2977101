//! A cycle-level simulator of an [`Accelerator`]. It translates a schedule into the accelerator's instructions, counts their
//! cycles, and runs them on the data. No time depends on the data, so [`time`] gives the same count without it.

mod clock;
mod cores;
mod datapath;
mod emit;
mod network;
mod order;
mod program;
mod scratchpad;

use cer_bundle::files::Bundle;
use cer_bundle::host::{require_memory, size};
use cer_bundle::plan::{Block, Region, Schedule};
use cer_bundle::{Accelerator, Progress};
use cer_kernels::Modulus;
use cer_kernels::simd::{Ntt, Simd};
use cer_runtime::{Device, DeviceError, LoadedModel, StowedKeys};
use rayon::prelude::*;

pub use clock::Timing;
pub use program::Primitive;

use cores::Core;
use datapath::{Datapath, Memory, halves};
use program::{Home, Program};

/// More slots than any schedule has live limbs.
const MOST_SLOTS: u64 = 1 << 20;

pub struct Simulator {
    program: Program,
    slots: usize,
    timing: Timing,
    datapath: Datapath,
    memory: Memory,
    /// The transforms of the plan's auxiliary primes, and the cores that stand for them, each with its twiddles.
    auxiliary: Vec<Ntt>,
    wide: Vec<(Core, Vec<u64>)>,
}

/// A model on a simulated accelerator, and the cycles of each of its runs.
pub fn open<'a>(
    bundle: &'a Bundle,
    accelerator: &Accelerator,
    progress: Progress,
) -> Result<(LoadedModel<'a>, Timing), DeviceError> {
    let mut timing = None;
    let simulator = |schedule: &Schedule| {
        Simulator::new(schedule, accelerator).inspect(|simulator| timing = Some(simulator.timing.clone()))
    };
    let model = LoadedModel::on_device(bundle.into(), simulator, progress)?;
    Ok((model, timing.expect("a model has a device")))
}

/// The cycles of a run, with no data.
pub fn time(schedule: &Schedule, accelerator: &Accelerator) -> Result<Timing, DeviceError> {
    assemble(schedule, accelerator).map(|(_, _, timing)| timing)
}

/// The program, its slots in the scratchpad and in HBM, and its timing.
fn assemble(schedule: &Schedule, accelerator: &Accelerator) -> Result<(Program, usize, Timing), DeviceError> {
    let _span = tracing::info_span!("simulate").entered();
    accelerator.check().map_err(DeviceError)?;
    let log_n = schedule.log_n();
    let limb = 4 << schedule.log_n();
    let on_chip = (accelerator.scratchpad_bytes() / limb).min(MOST_SLOTS) as usize;
    if on_chip < scratchpad::LEAST_SLOTS {
        let [has, needs] = [accelerator.scratchpad_bytes(), scratchpad::LEAST_SLOTS as u64 * limb].map(size);
        return Err(DeviceError(format!("the scratchpad has {has}, but a ring of 2^{log_n} needs {needs}")));
    }
    let (program, slots) = scratchpad::allocate(order::translate(schedule, accelerator)?, on_chip, log_n);
    let bytes = |home: &Home| match home {
        Home::Limb { place, .. } => limb >> place.shift,
        Home::Weight { .. } => size_of::<u32>() as u64,
        Home::Twiddles { .. } | Home::Routes(_) => limb,
    };
    let hbm_bytes = program.homes.iter().map(bytes).sum::<u64>() + (slots - on_chip) as u64 * limb;
    let timing = Timing { hbm_bytes, ..clock::run(&program, slots, accelerator, log_n) };
    Ok((program, slots, timing))
}

impl Simulator {
    pub fn new(schedule: &Schedule, accelerator: &Accelerator) -> Result<Self, DeviceError> {
        let log_n = schedule.log_n();
        let (program, slots, timing) = assemble(schedule, accelerator)?;
        require_memory(timing.hbm_bytes).map_err(DeviceError)?;
        let wide: Vec<_> = order::wide_cores(schedule, accelerator)
            .into_iter()
            .map(|core| (core, core.twiddles(log_n, false)))
            .collect();
        let primes = schedule.primes().iter().filter(|_| !wide.is_empty());
        let ntt = |&q: &u32| primes.clone().find(|own| own.value() == q).map(|&q| Ntt::new(Simd::widest(), q, log_n));
        let auxiliary = schedule.auxiliary().iter().filter_map(ntt).collect();
        let datapath = Datapath::new(&program, accelerator, log_n);
        Ok(Self { program, slots, timing, datapath, memory: Memory::new(), auxiliary, wide })
    }

    /// The same polynomial of whole numbers, in half as many wide primes. This is the host's work, and takes no cycle.
    fn widen(&self, words: &[u32], limbs: usize) -> Vec<Vec<u64>> {
        let n = words.len() / limbs;
        let moduli: Vec<Modulus> = self.auxiliary[..limbs].iter().map(Ntt::modulus).collect();
        let from: Vec<_> = moduli.iter().map(|&q| Core::narrow(q)).collect();
        let centred = |(at, limb): (usize, &[u32])| {
            let q = moduli[at];
            let mut limb = limb.to_vec();
            self.auxiliary[at].inverse(&mut limb);
            let factor = q.invert(q.mul(from[at].product(&from, Some(at)) as u32, n as u32));
            limb.into_iter().map(|word| q.centre(q.montgomery_mul(word, factor))).collect()
        };
        let digits: Vec<Vec<i32>> = words.par_chunks(n).enumerate().map(centred).collect();
        // The numbers are far below the product of the primes, so each of these sums is all but whole.
        let fraction =
            |at: usize| digits.iter().zip(&moduli).map(|(y, q)| f64::from(y[at]) / f64::from(q.value())).sum::<f64>();
        let excess: Vec<_> = (0..n).map(|at| -fraction(at).round() as i32).collect();
        let target = |(core, twiddles): &(Core, Vec<u64>)| {
            let mut sums = vec![0; n];
            for (at, digit) in digits.iter().chain([&excess]).enumerate() {
                let weight = core.product(&from, Some(at));
                sums.iter_mut().zip(digit).for_each(|(sum, &y)| *sum = core.add_signed(*sum, y, weight));
            }
            self.datapath.transform(*core, false, twiddles, sums)
        };
        self.wide[..limbs.div_ceil(2)].par_iter().map(target).collect()
    }
}

impl Device for Simulator {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        let limbs = block.offsets().zip(words.chunks(block.words));
        self.memory.extend(limbs.map(|(offset, limb)| ((block.region, offset, 0), limb.to_vec())));
        Ok(())
    }

    fn write_auxiliary(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        if self.wide.is_empty() {
            return self.write(block, words);
        }
        for (offset, limb) in block.offsets().step_by(2).zip(self.widen(words, block.limbs)) {
            self.memory.extend((0..).zip(halves(&limb)).map(|(half, words)| ((Region::Keys, offset, half), words)));
        }
        Ok(())
    }

    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError> {
        let keys = self.memory.iter().filter(|((region, ..), _)| *region == Region::Keys);
        Ok(StowedKeys::new(keys.map(|(place, limb)| (*place, limb.clone())).collect::<Memory>()))
    }

    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError> {
        self.memory.extend(keys.into_iter().flat_map(|keys| keys.get::<Memory>().clone()));
        Ok(())
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        let limb =
            |offset| self.memory.get(&(block.region, offset, 0)).cloned().unwrap_or_else(|| vec![0; block.words]);
        Ok(block.offsets().flat_map(limb).collect())
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        self.datapath.run(&self.program, self.slots, &mut self.memory);
        Ok(())
    }
}
