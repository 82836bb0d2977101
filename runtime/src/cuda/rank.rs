//! One rank of a split plan on its GPU. It lives on one thread, and is made in steps that all ranks take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cer_bundle::Uniform;
use cer_bundle::plan::{Block, Pattern, Schedule, Split, Work};
use cudarc::nccl::sys::ncclUniqueId;

use super::buffers::Buffer;
use super::communicators::Communicators;
use super::context::Context;
use super::driver::Gpu;
use super::graph::Graph;
use super::images::Images;
use super::kernels::Kernels;
use super::memory::{KeyMemory, Memory};
use super::nodes::Program;
use crate::DeviceError;
use crate::device::{Plaintexts, Timed};

/// A wait spins for so long, since the shortest sleep would show in the time of a short run.
const SPIN: Duration = Duration::from_millis(2);
/// After that it sleeps for one part in so many of the time so far, up to [`SPIN`].
const SLEEP: u32 = 200;

pub(super) struct Rank {
    pub(super) number: usize,
    split: Arc<Split>,
    gpu: Gpu,
    /// Set when any rank has failed: every wait ends, and the communicators are aborted.
    alarm: Arc<AtomicBool>,
    graph: Option<Graph>,
    communicators: Option<Communicators>,
    /// Where rank 0 receives a result, if the ranks are processes.
    inbox: Option<Buffer>,
    memory: Option<Memory>,
    kernels: Option<Kernels>,
    context: Option<Arc<Context>>,
}

/// The size of the communicator of each of a schedule's collectives.
pub(super) fn communicator_sizes(schedule: &Schedule) -> impl Iterator<Item = usize> {
    schedule.launches().iter().filter_map(|launch| match &launch.work {
        Work::Collective(group) => Some(group.communicator.len()),
        _ => None,
    })
}

fn made<T>(part: Option<T>) -> T {
    part.expect("an earlier step has made it")
}

impl Rank {
    pub(super) fn new(number: usize, split: Arc<Split>, gpu: Gpu, alarm: Arc<AtomicBool>) -> Self {
        Self {
            number,
            split,
            gpu,
            alarm,
            graph: None,
            communicators: None,
            inbox: None,
            memory: None,
            kernels: None,
            context: None,
        }
    }

    pub(super) fn architecture(&self) -> u32 {
        self.gpu.architecture
    }

    pub(super) fn open(&mut self, images: &Images) -> Result<(), DeviceError> {
        let context = self.context.insert(Context::new(self.gpu.clone())?);
        self.kernels = Some(Kernels::load(context, images, &self.split.ranks()[self.number])?);
        Ok(())
    }

    pub(super) fn connect(&mut self, id: ncclUniqueId, teams: &[usize]) -> Result<(), DeviceError> {
        let place = (self.number, self.split.ranks().len());
        self.communicators = Some(Communicators::new(made(self.context.as_ref()), id, place, teams)?);
        Ok(())
    }

    /// Takes what NCCL has left, and returns the bytes of plaintexts that did not fit.
    pub(super) fn allocate(&mut self, with_inbox: bool) -> Result<u64, DeviceError> {
        let context = made(self.context.as_ref());
        if with_inbox {
            let largest = self.split.whole().results().iter().map(|block| block.limbs * block.words).max();
            self.inbox = Some(Buffer::new(context, largest.unwrap_or(0))?);
        }
        let memory = Memory::new(context, &self.split.ranks()[self.number], made(self.kernels.as_ref()), None)?;
        Ok(self.memory.insert(memory).streamed_bytes())
    }

    fn program(&self) -> Program<'_> {
        Program {
            context: made(self.context.as_ref()),
            schedule: &self.split.ranks()[self.number],
            kernels: made(self.kernels.as_ref()),
            memory: made(self.memory.as_ref()),
            communicators: self.communicators.as_ref(),
        }
    }

    /// Makes NCCL's connections, which waits for the other ranks.
    pub(super) fn warm_up(&mut self) -> Result<(), DeviceError> {
        // SAFETY: the kernels and the memory are this schedule's, and a rank is idle before it drops them.
        unsafe { self.program().warm_up() }?;
        self.wait("connect the ranks")
    }

    pub(super) fn capture(&mut self) -> Result<(), DeviceError> {
        let program = self.program();
        if !program.schedule.launches().is_empty() {
            // SAFETY: the kernels and the memory are this schedule's, and a rank is dropped graph first.
            self.graph = Some(unsafe { program.graph() }?);
        }
        Ok(())
    }

    /// Takes its share of a block of the whole plan.
    pub(super) fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        made(self.memory.as_mut()).write(block, self.split.held(self.number, block), words)
    }

    pub(super) fn write_seeds(&mut self, block: Block, limbs: &[Uniform]) -> Result<(), DeviceError> {
        made(self.memory.as_mut()).write_seeds(self.split.held(self.number, block), limbs)
    }

    pub(super) fn keys(&self) -> &KeyMemory {
        &made(self.memory.as_ref()).keys
    }

    pub(super) fn encode(&mut self, plaintexts: &Plaintexts) -> Result<bool, DeviceError> {
        let held = |block| self.split.held(self.number, block).collect();
        made(self.memory.as_mut()).encode(plaintexts, &held, &|_, _| {})
    }

    /// A block of the whole plan, with zeros for the limbs that it does not hold.
    pub(super) fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        made(self.memory.as_mut()).read(block, self.split.held(self.number, block))
    }

    /// Brings a result to rank 0. The other ranks get no words.
    pub(super) fn gather(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        if !self.split.whole().results().contains(&block) {
            return Err(DeviceError("only a result can be read from other processes".into()));
        }
        let pool = &made(self.memory.as_ref()).pool;
        let ranks = 0..self.split.ranks().len();
        let mut calls = Vec::new();
        let mut received = Vec::new();
        for from in 1..ranks.end {
            for (limb, offset) in self.split.held(from, block) {
                let first = limb * block.words;
                if from == self.number {
                    calls.push((Pattern::Send { to: 0 }, block.words, [Some(pool.address(offset)), None]));
                } else if let Some(inbox) = &self.inbox {
                    calls.push((Pattern::Receive { from }, block.words, [None, Some(inbox.address(first))]));
                    received.push((first, first..first + block.words));
                }
            }
        }
        let stream = made(self.context.as_ref()).stream();
        // SAFETY: each held limb lies in the pool, the inbox holds any result, and a rank is idle before it frees them.
        unsafe { made(self.communicators.as_ref()).call(&ranks, calls.into_iter(), stream) }?;
        self.wait("gather the result")?;
        if self.number != 0 {
            return Ok(Vec::new());
        }
        let mut words = self.read(block)?;
        made(self.inbox.as_ref()).read(received, &mut words)?;
        Ok(words)
    }

    pub(super) fn run(&mut self) -> Result<(), DeviceError> {
        self.graph.as_mut().map_or(Ok(()), Graph::launch)?;
        self.wait(Graph::RUNNING)
    }

    pub(super) fn profile(&mut self, sites: &[String]) -> Result<Vec<Timed>, DeviceError> {
        let Some(mut graph) = self.graph.take() else { return Ok(Vec::new()) };
        // SAFETY: all is this schedule's, the wait polls until the stream is idle, and a rank is idle before it is dropped.
        let timed = unsafe { self.program().profile(&mut graph, sites, || self.wait(Graph::RUNNING)) };
        self.graph = Some(graph);
        timed
    }

    /// A collective whose peer is gone never ends, so the stream is polled and not waited for.
    fn wait(&self, doing: &str) -> Result<(), DeviceError> {
        let start = Instant::now();
        loop {
            let idle = made(self.context.as_ref()).is_idle(doing)?;
            // Asked once more when idle: a collective that fails may end, and leave wrong words.
            self.communicators.as_ref().map_or(Ok(()), Communicators::check)?;
            match start.elapsed() {
                _ if idle => return Ok(()),
                _ if self.alarm.load(Ordering::Relaxed) => return Err(DeviceError("it was called off".into())),
                waited if waited < SPIN => std::thread::yield_now(),
                waited => std::thread::sleep((waited / SLEEP).min(SPIN)),
            }
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // The driver frees a running graph when it ends, which the abort brings about.
        self.graph = None;
        match self.communicators.take() {
            Some(communicators) if !self.alarm.load(Ordering::Relaxed) => communicators.destroy(),
            aborted => drop(aborted),
        }
        if let Some(context) = &self.context {
            let _ = context.wait("stop");
        }
    }
}
