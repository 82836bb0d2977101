//! The CPU back end. Threads claim the rows of the launches in order, and each waits only for its launch's edges.

mod frame;
mod jit;
mod memory;
mod phases;
mod rows;
mod tiles;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use cer_bundle::plan::{Block, Job, Launch, Schedule, Work};
use cer_kernels::simd::tile::TILE;
use cer_kernels::simd::{Converter, Simd};

use crate::{Device, DeviceError};
use frame::Scratch;
use memory::{Memory, Words};
use rows::Kernels;

/// The words of a base conversion that one thread claims at a time.
const CONVERT_SHARE: usize = 8 * TILE;

pub struct CpuDevice {
    schedule: Schedule,
    memory: Memory,
    kernels: Kernels,
    converters: Vec<Converter>,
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
        let kernels = Kernels::new(schedule, simd)?;
        let converters: Vec<_> = schedule.conversions().iter().map(|c| Converter::new(simd, c)).collect();
        let tile_words = converters.iter().map(Converter::scratch_words).fold(kernels.scratch_words(), usize::max);
        let scratch = |_| {
            let (limb, tiles) = (Words::new(1 << log_n)?, Words::new(tile_words)?);
            Ok(Mutex::new(Scratch { limb, tiles, values: Vec::new(), reads: Vec::new(), writes: Vec::new() }))
        };
        let launches = schedule.launches();
        let items = |(index, launch): (usize, &Launch)| {
            (0..item_count(&launch.work, log_n)).map(move |item| (index as u32, item as u32))
        };
        let pool = (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build());
        Ok(Self {
            schedule: schedule.clone(),
            memory: Memory::new(schedule)?,
            kernels,
            converters,
            items: launches.iter().enumerate().flat_map(items).collect(),
            unfinished: launches.iter().map(|_| AtomicUsize::new(0)).collect(),
            nanoseconds: launches.iter().map(|_| AtomicU64::new(0)).collect(),
            scratch: (0..threads).map(scratch).collect::<Result<_, DeviceError>>()?,
            pool: pool.transpose().map_err(|error| DeviceError(format!("cannot start {threads} threads: {error}")))?,
        })
    }

    fn work(&self, thread: usize, next: &AtomicUsize, timed: bool) {
        let scratch = &mut *self.scratch[thread].lock().unwrap_or_else(PoisonError::into_inner);
        let mut ready = None;
        while let Some(&(index, item)) = self.items.get(next.fetch_add(1, Ordering::Relaxed)) {
            let (index, item) = (index as usize, item as usize);
            let launch = &self.schedule.launches()[index];
            if ready.replace(index) != Some(index) {
                launch.after.iter().for_each(|&earlier| wait_for_zero(&self.unfinished[earlier]));
            }
            let start = timed.then(Instant::now);
            match &launch.work {
                // SAFETY: the launch's edges are met, this thread alone claimed the item, and the scratch space fits.
                Work::Rows(rows) => unsafe {
                    self.kernels.run(
                        launch.kernel,
                        &rows[item],
                        rows.get(item + self.scratch.len()),
                        &self.memory,
                        scratch,
                    );
                },
                // SAFETY: as above.
                Work::Jobs(jobs) => unsafe { self.share(jobs, item, scratch) },
            }
            if let Some(start) = start {
                self.nanoseconds[index].fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
            }
            self.unfinished[index].fetch_sub(1, Ordering::Release);
        }
    }

    /// # Safety
    /// The jobs are the schedule's, and no other thread writes what this share reads or touches what it writes.
    unsafe fn share(&self, jobs: &[Job], item: usize, scratch: &mut Scratch) {
        let (n, Scratch { tiles, reads, writes, .. }) = (1usize << self.schedule.log_n(), scratch);
        let shares = n.div_ceil(CONVERT_SHARE);
        let (job, first) = (&jobs[item / shares], item % shares * CONVERT_SHARE);
        reads.splice(.., job.sources.iter().map(|place| self.memory.address(place).cast_const()));
        writes.splice(.., job.targets.iter().map(|place| self.memory.address(place)));
        for start in (first..n.min(first + CONVERT_SHARE)).step_by(TILE) {
            // SAFETY: each address is a limb of the schedule, and the targets are apart from all else.
            unsafe { self.converters[job.conversion].convert(reads, writes, start, tiles.as_mut_slice()) };
        }
    }

    fn log_profile(&self) {
        let mut kinds = BTreeMap::new();
        for (launch, nanoseconds) in self.schedule.launches().iter().zip(&self.nanoseconds) {
            let milliseconds = nanoseconds.swap(0, Ordering::Relaxed) as f64 / 1e6;
            tracing::trace!(
                "k{}: {} items, {milliseconds:.3} ms",
                launch.kernel,
                item_count(&launch.work, self.schedule.log_n())
            );
            *kinds.entry(self.schedule.kernels()[launch.kernel].kind()).or_insert(0.0) += milliseconds;
        }
        let kinds: Vec<_> = kinds.iter().map(|(kind, milliseconds)| format!("{kind} {milliseconds:.3} ms")).collect();
        tracing::debug!("thread time by kernel kind: {}", kinds.join(", "));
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
