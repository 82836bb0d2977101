//! One schedule on one GPU.

use std::sync::Arc;

use cer_bundle::plan::{Block, Region, Schedule, abi};

use super::driver::{Buffer, Context, Driver, Module};
use super::graph::{Graph, GraphBuilder, Node};
use super::records::{self, Constants, Placement, Span};
use super::{cache, doctor};
use crate::{Device, DeviceError};

/// The memory of a schedule on a GPU, and the graph that runs it.
pub struct CudaDevice {
    // First, so that it is dropped before the kernels and the memory that it refers to.
    graph: Graph,
    regions: [Buffer; 3],
    _tables: [Buffer; 2],
    _module: Module,
    context: Arc<Context>,
}

impl CudaDevice {
    /// Prepares the schedule on the first device. `source` is the CUDA that was emitted for its plan.
    pub fn new(schedule: &Schedule, source: &str) -> Result<Self, DeviceError> {
        Self::on(0, schedule, source)
    }

    /// Prepares the schedule on the device with this number.
    pub fn on(ordinal: usize, schedule: &Schedule, source: &str) -> Result<Self, DeviceError> {
        let _span = tracing::info_span!("cuda", ordinal).entered();
        let driver = Driver::get()?;
        let gpus = driver.gpus()?;
        let missing = || DeviceError(format!("there is no CUDA device {ordinal}: this machine has {}", gpus.len()));
        let gpu = gpus.get(ordinal).ok_or_else(missing)?;
        doctor::check_compiler(driver, gpu)?;
        let context = Context::new(gpu.clone())?;

        let constants = Constants::new(schedule);
        check_memory(&context, schedule, &constants)?;
        let image = cache::image(source, gpu.architecture)?;
        // SAFETY: the image is fresh from NVRTC, or the cache has checked its hash.
        let module = unsafe { Module::load(&context, &image) }?;

        let [pool, keys, plaintexts] = Region::ALL.map(|region| Buffer::new(&context, schedule.words(region)));
        let regions = [pool?, keys?, plaintexts?];
        let tables = Buffer::holding(&context, &constants.words)?;
        let placement = Placement {
            regions: regions.each_ref().map(|region| region.address(0)),
            constants: tables.address(0),
            multiprocessors: gpu.multiprocessors as usize,
        };
        let (words, spans) = records::lay_out(schedule, &constants, &placement);
        let records = Buffer::holding(&context, &words)?;
        // SAFETY: the module and the buffers move into the device with the graph, and are dropped after it.
        let graph = unsafe { build_graph(&context, schedule, &module, &records, &spans) }?;
        Ok(Self { graph, regions, _tables: [tables, records], _module: module, context })
    }

    /// The GPU's name.
    pub fn name(&self) -> &str {
        &self.context.gpu.name
    }
}

fn check_memory(context: &Context, schedule: &Schedule, constants: &Constants) -> Result<(), DeviceError> {
    let [pool, keys, plaintexts] = Region::ALL.map(|region| 4 * schedule.words(region));
    let (needed, free) = (pool + keys + plaintexts + 4 * constants.words.len(), context.free_bytes()?);
    if needed <= free {
        return Ok(());
    }
    let [needed, keys, plaintexts, pool] = [needed, keys, plaintexts, pool].map(|bytes| bytes.div_ceil(1 << 20));
    Err(DeviceError(format!(
        "too little device memory: the program needs {needed} MiB (keys {keys}, plaintexts {plaintexts}, pool {pool}), \
         but {} has {} MiB free; use a larger GPU, or `--device cpu`",
        context.gpu.name,
        free >> 20
    )))
}

/// One node for each entry point of each launch, with the schedule's edges between launches.
///
/// # Safety
/// The module, the records and the memory that they point to outlive the graph.
unsafe fn build_graph(
    context: &Arc<Context>,
    schedule: &Schedule,
    module: &Module,
    records: &Buffer,
    spans: &[Span],
) -> Result<Graph, DeviceError> {
    let mut kernels = Vec::new();
    for (index, kernel) in schedule.kernels().iter().enumerate() {
        let entries = abi::entries(index, kernel, schedule.log_n()).into_iter();
        let functions = entries.map(|entry| Ok((module.function(&entry.name)?, entry)));
        kernels.push(functions.collect::<Result<Vec<_>, DeviceError>>()?);
    }
    let mut graph = GraphBuilder::new(context)?;
    let mut last_nodes: Vec<Node> = Vec::new();
    for (launch, span) in schedule.launches().iter().zip(spans) {
        let mut after: Vec<_> = launch.after.iter().map(|&earlier| last_nodes[earlier]).collect();
        for (function, entry) in &kernels[launch.kernel] {
            let shape = (span.count as u64 * u64::from(entry.blocks_per_record), entry.threads);
            // SAFETY: every entry point takes one pointer, a launch's edges are distinct, and the caller does the rest.
            after = vec![unsafe { graph.kernel(*function, shape, records.address(span.offset), &after) }?];
        }
        last_nodes.push(after[0]);
    }
    graph.finish()
}

/// The offsets of the block's contiguous runs, and their length.
fn runs(block: Block) -> (impl Iterator<Item = usize>, usize) {
    let length = if block.stride == block.words { block.limbs * block.words } else { block.words };
    ((0..block.limbs).map(move |limb| block.offset + limb * block.stride), length.max(1))
}

impl Device for CudaDevice {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        if words.len() != block.limbs * block.words {
            return Err(DeviceError("the words do not fill their block".into()));
        }
        let (offsets, length) = runs(block);
        self.regions[block.region as usize].write(offsets.zip(words.chunks(length)))
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        let mut words = vec![0; block.limbs * block.words];
        let (offsets, length) = runs(block);
        self.regions[block.region as usize].read(offsets.zip(words.chunks_mut(length)))?;
        Ok(words)
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        self.graph.run()
    }
}
