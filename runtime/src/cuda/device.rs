//! One schedule on one GPU.

use std::sync::Arc;

use cer_bundle::plan::{Block, Region, Schedule};
use cer_bundle::{Progress, Uniform};

use super::context::Context;
use super::driver::Driver;
use super::graph::Graph;
use super::images::Images;
use super::kernels::Kernels;
use super::memory::{KeyMemory, Memory};
use super::nodes::Program;
use super::overlap::{Overlap, SLOTS};
use super::resident::{Resident, Store};
use crate::device::{Plaintexts, Polynomials, SharedKeys, Timed, check_same_keys};
use crate::{Device, DeviceError, StowedKeys};

/// The memory of a schedule on a GPU, and the graph that runs it.
pub struct CudaDevice {
    // The fields are dropped in this order: first what waits for the GPU, and the graph before what it refers to.
    /// Made on first use, and in use while `overlapping`.
    overlap: Option<Overlap>,
    overlapping: bool,
    graph: Graph,
    memory: Memory,
    kernels: Kernels,
    /// Where the results stay, if this is one of several plans on the same keys.
    store: Option<Arc<Store>>,
    schedule: Schedule,
    context: Arc<Context>,
}

impl CudaDevice {
    /// Prepares the schedule on the first device. `source` is the CUDA that was emitted for its plan.
    pub fn new(schedule: &Schedule, source: &str) -> Result<Self, DeviceError> {
        Self::on(0, schedule, source)
    }

    /// Prepares the schedule on the device with this number.
    pub fn on(ordinal: usize, schedule: &Schedule, source: &str) -> Result<Self, DeviceError> {
        let gpus = Driver::get()?.gpus()?;
        let missing = || DeviceError(format!("there is no CUDA device {ordinal}: this machine has {}", gpus.len()));
        Self::with(Context::new(gpus.get(ordinal).ok_or_else(missing)?.clone())?, schedule, source, None)
    }

    fn with(
        context: Arc<Context>,
        schedule: &Schedule,
        source: &str,
        shared: Option<&Shared>,
    ) -> Result<Self, DeviceError> {
        let _span = tracing::info_span!("cuda", gpu = context.gpu.name).entered();
        let kernels = Kernels::load(&context, &Images::new(source, schedule.abi(), &context.gpu)?, schedule)?;
        let memory = Memory::new(&context, schedule, &kernels, shared.map(|shared| shared.keys.clone()))?;
        let program = Program { context: &context, schedule, kernels: &kernels, memory: &memory, communicators: None };
        // SAFETY: the kernels and the memory are this schedule's. They move into the device, and are dropped after the graph.
        let graph = unsafe { program.graph() }?;
        let store = shared.map(|shared| shared.store.clone());
        Ok(Self {
            overlap: None,
            overlapping: false,
            graph,
            memory,
            kernels,
            store,
            schedule: schedule.clone(),
            context,
        })
    }

    fn in_use(&mut self) -> Option<&mut Overlap> {
        self.overlap.as_mut().filter(|_| self.overlapping)
    }
}

impl Device for CudaDevice {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        match self.in_use().filter(|_| block.region == Region::Pool) {
            Some(overlap) => overlap.write(block, words),
            None => self.memory.write(block, block.offsets().enumerate(), words),
        }
    }

    fn write_seeds(&mut self, block: Block, limbs: &[Uniform]) -> Result<(), DeviceError> {
        self.memory.write_seeds(block.offsets().enumerate(), limbs)
    }

    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError> {
        self.memory.keys.download().map(StowedKeys::new)
    }

    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError> {
        keys.map_or(Ok(()), |keys| self.memory.keys.upload(keys.get()))
    }

    fn encode(&mut self, plaintexts: &Arc<Plaintexts>, progress: Progress) -> Result<bool, DeviceError> {
        self.memory.encode(plaintexts, &|block| block.offsets().enumerate().collect(), progress)
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        match self.in_use() {
            Some(overlap) => overlap.read(block),
            None => self.memory.read(block, block.offsets().enumerate()),
        }
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        self.context.complete(Graph::RUNNING, |_| self.graph.launch())
    }

    fn overlap(&mut self, wanted: bool) -> Result<usize, DeviceError> {
        self.overlapping = false;
        self.overlap.iter_mut().try_for_each(Overlap::reset)?;
        if wanted && self.overlap.is_none() {
            self.overlap = Overlap::new(&self.context, &self.schedule)?;
        }
        self.overlapping = wanted && self.overlap.is_some();
        Ok(if self.overlapping { SLOTS } else { 1 })
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        let overlap = self.overlap.as_mut().expect("its runs overlap");
        // SAFETY: the pool is this schedule's and this graph's, and is dropped after the overlap.
        unsafe { overlap.start(&mut self.graph, &self.memory.pool) }
    }

    fn finish(&mut self) -> Result<f64, DeviceError> {
        self.overlap.as_mut().expect("its runs overlap").finish()
    }

    fn streamed_bytes(&self) -> u64 {
        self.memory.streamed_bytes()
    }

    fn share(&self) -> Option<Box<dyn SharedKeys>> {
        let keys = self.memory.keys.clone();
        Some(Box::new(Shared {
            schedule: self.schedule.clone(),
            keys,
            store: Store::new(&self.context),
            context: self.context.clone(),
        }))
    }

    fn put(&mut self, blocks: &[Block], polynomials: &Polynomials) -> Result<(), DeviceError> {
        let pool = &self.memory.pool;
        if polynomials.copy::<Resident>().map_or(Ok(false), |resident| resident.restore(pool, blocks))? {
            return Ok(());
        }
        polynomials.write(self, blocks)?;
        // An operand is often used again.
        if let Some(resident) = self.store.as_ref().map_or(Ok(None), |store| store.keep(&self.memory.pool, blocks))? {
            polynomials.keep(resident);
        }
        Ok(())
    }

    fn take(&mut self, blocks: &[Block]) -> Result<Polynomials, DeviceError> {
        match self.store.as_ref().map_or(Ok(None), |store| store.keep(&self.memory.pool, blocks))? {
            Some(resident) => Ok(Polynomials::on_device(resident)),
            None => Polynomials::read(self, blocks),
        }
    }

    fn profile(&mut self, sites: &[String]) -> Result<Vec<Timed>, DeviceError> {
        let Self { context, schedule, kernels, memory, graph, .. } = self;
        let program = Program { context, schedule, kernels, memory, communicators: None };
        // SAFETY: the kernels, the memory and the graph are this schedule's, and the wait ends all work on them.
        unsafe { program.profile(graph, sites, || context.wait(Graph::RUNNING)) }
    }
}

/// What the plans of single operations have in common on a GPU.
struct Shared {
    /// Any one of them.
    schedule: Schedule,
    keys: Arc<KeyMemory>,
    store: Arc<Store>,
    context: Arc<Context>,
}

impl SharedKeys for Shared {
    fn device(&self, schedule: &Schedule, source: &str) -> Result<Box<dyn Device>, DeviceError> {
        check_same_keys(&self.schedule, schedule)?;
        // A stream for each plan lets those of several threads run side by side.
        Ok(Box::new(CudaDevice::with(Context::new(self.context.gpu.clone())?, schedule, source, Some(self))?))
    }
}
