//! The CPU back end. Threads claim the items of the [`agenda`] in order, and each waits for the phase before its own.

mod agenda;
mod frame;
mod homes;
mod jit;
mod memory;
mod phases;
mod rows;
mod shared;
mod staged;
mod tiles;
mod worker;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use cer_bundle::interrupt::{Interrupt, checkpoint};
use cer_bundle::plan::{Block, Place, Region, Schedule, Work};
use cer_kernels::simd::tile::TILE;
use cer_kernels::simd::{Converter, Simd};

use crate::dataflow::{self, Dataflow};
use crate::device::{SharedKeys, Timed};
use crate::{Device, DeviceError, StowedKeys};
use frame::Scratch;
use homes::{Home, Homes};
use memory::{Memory, Words};
use rows::Kernels;
use shared::{Shared, Tools};
pub use staged::StagedDevice;
use worker::Worker;

/// The words of a base conversion that one thread claims at a time.
const CONVERT_SHARE: usize = 8 * TILE;
/// A group's stretches are as long as keeps them all within so many words, which is a share of L2; and no longer than
/// the second figure, so that what its rows all read is still there for the last of them.
const GROUP_WORDS: usize = 1 << 16;
const LONGEST_STRETCH: usize = 4 * TILE;
/// Between stretches, so that they do not all fall in the same cache sets.
const STRETCH_PADDING: usize = 32;
/// Groups of samples take turns on each stretch, so that they share its keys and plaintexts: at most so many, in so many more bytes.
const MAX_BATCH: usize = 4;
const BATCH_BYTES: usize = 1 << 30;

/// A row or a conversion, with the places that it has here.
struct Unit {
    launch: usize,
    index: usize,
    homes: Vec<Home>,
    fetches: Vec<Place>,
}

enum Item {
    /// The units of each group, and the words of its stretches.
    Rows(Vec<(Vec<usize>, usize)>),
    /// Some words of a conversion.
    Share(usize, Range<usize>),
}

pub struct CpuDevice {
    schedule: Schedule,
    memory: Memory,
    kernels: Kernels,
    converters: Vec<Converter>,
    units: Vec<Unit>,
    /// Each with the number of items that must finish before it starts.
    items: Vec<(usize, Item)>,
    /// In the pool: where the shared limbs start, and the first thread's own memory.
    shared: usize,
    own: usize,
    /// In a thread's own memory, which begins with its work limb: where its stretches start, and its size.
    stretches: usize,
    own_words: usize,
    /// Each sample of a batch has a pool of so many words.
    pool_words: usize,
    max_batch: usize,
    position: usize,
    nanoseconds: Vec<AtomicU64>,
    scratch: Vec<Mutex<Scratch>>,
    tools: Tools,
}

impl CpuDevice {
    pub fn new(schedule: &Schedule, simd: Simd, threads: usize, samples: usize) -> Result<Self, DeviceError> {
        Self::with(schedule, Tools::new(schedule, simd, threads)?, None, samples)
    }

    /// About what the dataflow, the agenda and the homes take.
    fn preparation_bytes(schedule: &Schedule) -> u64 {
        3 * schedule.footprint()
    }

    fn with(schedule: &Schedule, tools: Tools, keys: Option<Arc<Words>>, samples: usize) -> Result<Self, DeviceError> {
        let n = 1usize << schedule.log_n();
        let stride = schedule.stride();
        let simd = tools.simd;
        let threads = tools.threads();
        cer_bundle::host::require_memory(Self::preparation_bytes(schedule)).map_err(DeviceError)?;
        let kernels = Kernels::new(schedule, simd, tools.ntts.clone())?;
        let converters: Vec<_> = schedule.conversions().iter().map(|c| Converter::new(simd, c)).collect();
        let tile_words = converters.iter().map(Converter::scratch_words).fold(kernels.scratch_words(), usize::max);
        let scratch = |_| {
            Ok(Mutex::new(Scratch {
                tiles: Words::new(tile_words)?,
                values: Vec::new(),
                terms: Vec::new(),
                reads: Vec::new(),
                writes: Vec::new(),
                ahead: Vec::new(),
            }))
        };

        let flow = Dataflow::new(schedule);
        let phases = agenda::phases(schedule, &flow, threads);
        let homes = Homes::new(schedule, &flow, &phases);
        let fetches = agenda::fetches(schedule, &flow, &phases);
        let mut items = Vec::new();
        let mut counts = homes.stretches.iter();
        let mut stretch_words = 0;
        for phase in phases {
            let before = items.len();
            for item in phase {
                let groups = item.into_iter().zip(&mut counts).map(|(units, &count)| {
                    let words = (1 << (GROUP_WORDS / count.max(1)).max(TILE).ilog2()).min(LONGEST_STRETCH).min(n);
                    stretch_words = stretch_words.max(count * (words + STRETCH_PADDING));
                    (units, words)
                });
                let groups: Vec<_> = groups.collect();
                let first = groups[0].0[0];
                match schedule.launches()[flow.units[first].launch].work {
                    Work::Rows(_) => items.push((before, Item::Rows(groups))),
                    Work::Jobs(_) => {
                        let share = |start: usize| (before, Item::Share(first, start..n.min(start + CONVERT_SHARE)));
                        items.extend((0..n).step_by(CONVERT_SHARE).map(share));
                    }
                    Work::Collective(_) => unreachable!("a whole schedule has none"),
                }
            }
        }
        let edges = schedule.arguments().iter().chain(schedule.results());
        let shared = edges.map(|block| block.offset + block.limbs * stride).max().unwrap_or(0);
        let own = shared + homes.shared * stride;
        let stretches = (1 + homes.local) * stride;
        let own_words = stretches + stretch_words + Schedule::SLACK;
        let pool_words = own + threads * own_words;
        let max_batch = samples.clamp(1, MAX_BATCH).min(1 + BATCH_BYTES / (4 * pool_words));
        let unit = |((unit, homes), fetches): ((dataflow::Unit, _), _)| Unit {
            launch: unit.launch,
            index: unit.index,
            homes,
            fetches,
        };
        Ok(Self {
            schedule: schedule.clone(),
            memory: Memory::new(schedule, max_batch * pool_words, schedule.words(Region::Plaintexts), keys)?,
            kernels,
            converters,
            units: flow.units.into_iter().zip(homes.units).zip(fetches).map(unit).collect(),
            items,
            shared,
            own,
            stretches,
            own_words,
            pool_words,
            max_batch,
            position: 0,
            nanoseconds: schedule.launches().iter().map(|_| AtomicU64::new(0)).collect(),
            scratch: (0..threads).map(scratch).collect::<Result<_, DeviceError>>()?,
            tools,
        })
    }

    fn in_selected_pool(&self, block: Block) -> Block {
        Block {
            offset: block.offset + if block.region == Region::Pool { self.position * self.pool_words } else { 0 },
            ..block
        }
    }

    fn execute(&mut self, timed: bool) {
        let next = AtomicUsize::new(0);
        let finished = AtomicUsize::new(0);
        let interrupt = Interrupt::current();
        let work = |thread: usize| {
            let scratch = &mut *self.scratch[thread].lock().unwrap_or_else(PoisonError::into_inner);
            let mut worker = Worker { device: self, thread, timed, scratch };
            // An item that is claimed is finished, so an interrupt leaves no thread waiting.
            while !interrupt.is_raised() {
                let at = next.fetch_add(1, Ordering::Relaxed);
                let Some((before, item)) = self.items.get(at) else { break };
                wait_for(&finished, *before);
                // SAFETY: every item of the earlier phases has finished, and this thread alone claimed this one.
                unsafe {
                    match item {
                        Item::Rows(groups) => worker.rows(groups, self.items.get(at + self.scratch.len())),
                        Item::Share(unit, words) => {
                            (0..=self.position).for_each(|position| worker.share(*unit, &(words.clone(), position)))
                        }
                    }
                }
                finished.fetch_add(1, Ordering::Release);
            }
        };
        match &self.tools.pool {
            Some(pool) => drop(pool.broadcast(|thread| work(thread.index()))),
            None => work(0),
        }
        checkpoint();
    }
}

/// Items are claimed in order, so whatever is awaited is already running on another thread.
fn wait_for(counter: &AtomicUsize, count: usize) {
    let mut spins = 0;
    while counter.load(Ordering::Acquire) < count {
        spins += 1;
        if spins < 2000 { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

impl Device for CpuDevice {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        self.memory.write(self.in_selected_pool(block), words)
    }

    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError> {
        Ok(self.memory.stow_keys())
    }

    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError> {
        self.memory.switch_keys(keys, self.schedule.words(Region::Keys))
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        self.memory.read(self.in_selected_pool(block))
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        self.execute(false);
        Ok(())
    }

    fn max_batch(&self) -> usize {
        self.max_batch
    }

    fn select_position(&mut self, position: usize) {
        assert!(position < self.max_batch);
        self.position = position;
    }

    fn share(&self) -> Option<Box<dyn SharedKeys>> {
        Some(Box::new(Shared::of(self)))
    }

    fn profile(&mut self, _: &[String]) -> Result<Vec<Timed>, DeviceError> {
        self.execute(true);
        let seconds = self.nanoseconds.iter_mut().map(|nanoseconds| std::mem::take(nanoseconds.get_mut()) as f64 / 1e9);
        let launches = self.schedule.launches().iter().zip(seconds);
        Ok(launches.map(|(launch, seconds)| Timed::of(&self.schedule, launch, seconds)).collect())
    }
}
