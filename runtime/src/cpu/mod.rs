//! The CPU back end. Threads claim the rows of the launches in order, and each waits only for its launch's edges.

mod jit;
mod memory;
mod phases;
mod tiles;

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use cer_bundle::plan::{Block, Direction, Job, Kernel, MAX_OPERANDS, Op, Row, Schedule, Work};
use cer_kernels::simd::tile::TILE;
use cer_kernels::simd::{Automorphism, Converter, Ntt, Simd};
use cer_kernels::{Modulus, reference};
use rayon::prelude::*;

use crate::{Device, DeviceError};
use memory::{Memory, Words};
use phases::{Phases, Stage};

/// The words of a base conversion that one thread claims at a time.
const CONVERT_SHARE: usize = 8 * TILE;

/// What a stage needs to know of the row that it runs on. Its work limb is one more operand, after the row's own.
#[derive(Clone, Copy)]
struct Frame<'a> {
    q: Modulus,
    n: usize,
    row: &'a Row,
    limbs: &'a [*mut u32],
}

/// The element-wise stages of every kernel, compiled for one SIMD level, with the automorphisms that they gather by.
enum Engine {
    Tiles(Vec<tiles::Program>, HashMap<u32, Automorphism>),
    Jit(jit::Module, HashMap<u32, Vec<u32>>),
}

/// One thread's own memory.
struct Scratch {
    limb: Words,
    tiles: Words,
    sources: Vec<cer_kernels::simd::tile::Source>,
    /// The limbs of the conversion in hand, as addresses so that the scratch space can move between threads.
    addresses: Vec<usize>,
}

// SAFETY: the pointers in `sources` are written before each use within one row, and never outlive it.
unsafe impl Send for Scratch {}

pub struct CpuDevice {
    schedule: Schedule,
    simd: Simd,
    memory: Memory,
    ntts: Vec<Ntt>,
    converters: Vec<Converter>,
    /// For each kernel; `None` for a conversion.
    phases: Vec<Option<Phases>>,
    engine: Engine,
    /// A launch and one of its rows or shares.
    items: Vec<(u32, u32)>,
    /// The items of each launch that have not finished.
    unfinished: Vec<AtomicUsize>,
    nanoseconds: Vec<AtomicU64>,
    scratch: Vec<Mutex<Scratch>>,
    pool: Option<rayon::ThreadPool>,
}

impl CpuDevice {
    pub fn new(schedule: &Schedule, simd: Simd, threads: usize) -> Result<Self, DeviceError> {
        let (log_n, threads) = (schedule.log_n(), threads.max(1));
        let mut stages = Vec::new();
        let split = |kernel: &Kernel| match kernel {
            Kernel::Limbs(body) => Some(Phases::split(body, &mut stages)),
            Kernel::Convert { .. } => None,
        };
        let phases = schedule.kernels().iter().map(split).collect();
        let engine = Engine::new(schedule, simd, &stages)?;
        let converters: Vec<_> = schedule.conversions().iter().map(|c| Converter::new(simd, c)).collect();
        let mut tile_words = converters.iter().map(Converter::scratch_words).max().unwrap_or(0);
        if let Engine::Tiles(programs, _) = &engine {
            tile_words = programs.iter().map(tiles::Program::scratch_words).fold(tile_words, usize::max);
        }
        let scratch = |_| {
            let (limb, tiles) = (Words::new(1 << log_n)?, Words::new(tile_words)?);
            Ok(Mutex::new(Scratch { limb, tiles, sources: Vec::new(), addresses: Vec::new() }))
        };
        let launches = schedule.launches();
        let items = |(index, launch): (usize, &cer_bundle::plan::Launch)| {
            (0..item_count(&launch.work, log_n)).map(move |item| (index as u32, item as u32))
        };
        let pool = (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build());
        Ok(Self {
            schedule: schedule.clone(),
            simd,
            memory: Memory::new(schedule)?,
            ntts: schedule.primes().par_iter().map(|&q| Ntt::new(simd, q, log_n)).collect(),
            converters,
            phases,
            engine,
            items: launches.iter().enumerate().flat_map(items).collect(),
            unfinished: launches.iter().map(|_| AtomicUsize::new(0)).collect(),
            nanoseconds: launches.iter().map(|_| AtomicU64::new(0)).collect(),
            scratch: (0..threads).map(scratch).collect::<Result<_, DeviceError>>()?,
            pool: pool.transpose().map_err(|error| DeviceError(format!("cannot start {threads} threads: {error}")))?,
        })
    }

    fn work(&self, thread: usize, next: &AtomicUsize, timed: bool) {
        let scratch = &mut *self.scratch[thread].lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let mut ready = None;
        while let Some(&(index, item)) = self.items.get(next.fetch_add(1, Ordering::Relaxed)) {
            let (index, item) = (index as usize, item as usize);
            let launch = &self.schedule.launches()[index];
            if ready.replace(index) != Some(index) {
                launch.after.iter().for_each(|&earlier| wait_for_zero(&self.unfinished[earlier]));
            }
            let start = timed.then(Instant::now);
            match (&launch.work, &self.phases[launch.kernel]) {
                // SAFETY: the launch's edges are met, and this thread alone claimed the item.
                (Work::Rows(rows), Some(phases)) => unsafe { self.row(phases, &rows[item], scratch) },
                // SAFETY: as above.
                (Work::Jobs(jobs), _) => unsafe { self.share(jobs, item, scratch) },
                (Work::Rows(_), None) => unreachable!("rows are made from a body"),
            }
            if let Some(start) = start {
                self.nanoseconds[index].fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
            }
            self.unfinished[index].fetch_sub(1, Ordering::Release);
        }
    }

    /// # Safety
    /// The row is one of the schedule's, and no other thread writes what it reads or touches what it writes.
    unsafe fn row(&self, phases: &Phases, row: &Row, scratch: &mut Scratch) {
        let mut limbs = [std::ptr::null_mut(); MAX_OPERANDS + 1];
        limbs.iter_mut().zip(&row.operands).for_each(|(limb, place)| *limb = self.memory.address(place));
        limbs[row.operands.len()] = scratch.limb.as_mut_ptr();
        let ntt = &self.ntts[row.prime];
        let frame = Frame { q: ntt.modulus(), n: 1 << self.schedule.log_n(), row, limbs: &limbs };
        // SAFETY: by the schedule's invariants each limb is valid, and overlaps another only where the body allows it.
        unsafe {
            if let Some(stage) = phases.before {
                self.stage(stage, &frame, scratch);
            }
            match phases.transform {
                Some((Direction::Forward, from, to)) => ntt.forward_into(limbs[from], limbs[to]),
                Some((Direction::Inverse, from, to)) => ntt.inverse_into(limbs[from], limbs[to]),
                None => {}
            }
            if let Some(stage) = phases.after {
                self.stage(stage, &frame, scratch);
            }
        }
    }

    /// # Safety
    /// The frame's limbs are valid for the stage.
    unsafe fn stage(&self, stage: usize, frame: &Frame, scratch: &mut Scratch) {
        match &self.engine {
            // SAFETY: the caller vouches for the frame, and the scratch space fits every program.
            Engine::Tiles(programs, gathers) => unsafe { programs[stage].run(self.simd, frame, gathers, scratch) },
            // SAFETY: the caller vouches for the frame.
            Engine::Jit(module, gathers) => unsafe { module.run(stage, frame, gathers) },
        }
    }

    /// # Safety
    /// As for [`CpuDevice::row`].
    unsafe fn share(&self, jobs: &[Job], item: usize, scratch: &mut Scratch) {
        let n = 1usize << self.schedule.log_n();
        let shares = n.div_ceil(CONVERT_SHARE);
        let (job, first) = (&jobs[item / shares], item % shares * CONVERT_SHARE);
        scratch.addresses.clear();
        let places = job.sources.iter().chain(&job.targets);
        scratch.addresses.extend(places.map(|place| self.memory.address(place).expose_provenance()));
        let (sources, targets) = scratch.addresses.split_at(job.sources.len());
        // SAFETY: an address has a pointer's layout, and each is a limb of the schedule; targets are apart from all else.
        unsafe {
            let sources = std::slice::from_raw_parts(sources.as_ptr().cast(), sources.len());
            let targets = std::slice::from_raw_parts(targets.as_ptr().cast(), targets.len());
            for start in (first..n.min(first + CONVERT_SHARE)).step_by(TILE) {
                self.converters[job.conversion].convert(sources, targets, start, scratch.tiles.as_mut_slice());
            }
        }
    }

    fn log_profile(&self) {
        let mut kinds = BTreeMap::new();
        for (launch, nanoseconds) in self.schedule.launches().iter().zip(&self.nanoseconds) {
            let milliseconds = nanoseconds.swap(0, Ordering::Relaxed) as f64 / 1e6;
            tracing::trace!("k{}: {} items, {milliseconds:.3} ms", launch.kernel, item_count(&launch.work, 0));
            *kinds.entry(self.schedule.kernels()[launch.kernel].kind()).or_insert(0.0) += milliseconds;
        }
        let kinds: Vec<_> = kinds.iter().map(|(kind, milliseconds)| format!("{kind} {milliseconds:.3} ms")).collect();
        tracing::debug!("thread time by kernel kind: {}", kinds.join(", "));
    }
}

impl Engine {
    fn new(schedule: &Schedule, simd: Simd, stages: &[Stage]) -> Result<Self, DeviceError> {
        let mut elements = Vec::new();
        for launch in schedule.launches() {
            if let (Kernel::Limbs(body), Work::Rows(rows)) = (&schedule.kernels()[launch.kernel], &launch.work) {
                for (operand, _) in body.accesses().enumerate().filter(|(_, op)| matches!(op, Op::Gather(_))) {
                    elements.extend(rows.iter().map(|row| row.operands[operand].galois));
                }
            }
        }
        elements.sort_unstable();
        elements.dedup();
        let (elements, log_n) = (elements.into_par_iter(), schedule.log_n());
        Ok(if simd == Simd::PORTABLE {
            let table =
                |galois| (0..1 << log_n).map(|i| reference::automorphism_source(i, galois, log_n) as u32).collect();
            Engine::Jit(jit::Module::compile(stages)?, elements.map(|galois| (galois, table(galois))).collect())
        } else {
            let gathers = elements.map(|galois| (galois, Automorphism::new(simd, galois, log_n))).collect();
            Engine::Tiles(stages.iter().map(tiles::Program::compile).collect(), gathers)
        })
    }
}

fn item_count(work: &Work, log_n: u32) -> usize {
    match work {
        Work::Rows(rows) => rows.len(),
        Work::Jobs(jobs) => jobs.len() * (1usize << log_n).div_ceil(CONVERT_SHARE),
    }
}

/// Items are claimed in order, so whatever is awaited is already running on another thread.
fn wait_for_zero(counter: &AtomicUsize) {
    let mut spins = 0;
    while counter.load(Ordering::Acquire) != 0 {
        spins += 1;
        if spins < 2000 { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

impl Device for CpuDevice {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        assert_eq!(words.len(), block.limbs * block.words);
        for (limb, words) in words.chunks_exact(block.words).enumerate() {
            self.memory.limb(block, limb).copy_from_slice(words);
        }
        Ok(())
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        let mut words = Vec::with_capacity(block.limbs * block.words);
        (0..block.limbs).for_each(|limb| words.extend_from_slice(self.memory.limb(block, limb)));
        Ok(words)
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        for (counter, launch) in self.unfinished.iter_mut().zip(self.schedule.launches()) {
            *counter.get_mut() = item_count(&launch.work, self.schedule.log_n());
        }
        let (next, timed) = (AtomicUsize::new(0), tracing::enabled!(tracing::Level::DEBUG));
        match &self.pool {
            Some(pool) => drop(pool.broadcast(|thread| self.work(thread.index(), &next, timed))),
            None => self.work(0, &next, timed),
        }
        if timed {
            self.log_profile();
        }
        Ok(())
    }
}
