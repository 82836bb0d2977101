//! A split plan on its GPUs, as one device: all its ranks in this process, or one of them under a launcher.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cer_bundle::plan::{Block, Split};
use cer_bundle::{Progress, Uniform};
use cudarc::nccl::sys::ncclUniqueId;

use super::driver::{Driver, Gpu};
use super::images::Images;
use super::memory::KeyCopy;
use super::nccl::Nccl;
use super::rank::{Rank, communicator_sizes};
use super::rank_threads::RankThreads;
use super::rendezvous::Rendezvous;
use crate::device::{Plaintexts, Timed};
use crate::{Device, DeviceError, StowedKeys};

/// How the ranks of a split plan work together.
#[derive(Clone)]
pub struct Ranks {
    /// The longest that one step may take, such as one run.
    pub timeout: Duration,
    /// The other processes, where each rank is one. Only rank 0 can then read results: the others get no words.
    pub rendezvous: Option<Arc<Rendezvous>>,
}

impl Default for Ranks {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600), rendezvous: None }
    }
}

/// Its blocks are those of [`Split::whole`].
pub struct MultiGpu {
    threads: RankThreads,
    split: Arc<Split>,
    streamed_bytes: u64,
}

impl MultiGpu {
    /// `source` is the CUDA that was emitted for the plan.
    pub fn new(split: &Arc<Split>, source: &str, Ranks { timeout, rendezvous }: Ranks) -> Result<Self, DeviceError> {
        let _span = tracing::info_span!("cuda", ranks = split.ranks().len()).entered();
        let driver = Driver::get()?;
        let ranks = split.ranks().len();
        let launched = rendezvous.is_some();
        let gpus = choose(driver.gpus()?, ranks, rendezvous.as_deref())?;
        let mut sizes: BTreeSet<_> = split.ranks().iter().flat_map(communicator_sizes).collect();
        let nccl = (launched || !sizes.is_empty()).then(|| driver.edges().and_then(|_| Nccl::get())).transpose()?;
        let mut images = HashMap::new();
        for (_, gpu) in &gpus {
            if let Entry::Vacant(image) = images.entry(gpu.architecture) {
                image.insert(Images::new(source, split.whole().abi(), gpu)?);
            }
        }

        // A step that waits for other ranks begins only when all have passed the one before, which may fail alone.
        let threads = RankThreads::new(split, gpus, timeout, rendezvous.clone())?;
        threads.each("open the device", move |rank| rank.open(&images[&rank.architecture()]))?;
        if let Some(nccl) = nccl {
            sizes.remove(&ranks);
            let id = share_id(nccl, rendezvous.as_deref())?;
            let teams = Vec::from_iter(sizes);
            threads.each("connect through NCCL", move |rank| rank.connect(id, &teams))?;
        }
        let streamed = threads.each("allocate memory", move |rank| rank.allocate(launched && rank.number == 0))?;
        rendezvous.map(|rendezvous| rendezvous.share(Vec::new())).transpose()?;
        threads.each("make its first collectives", Rank::warm_up)?;
        threads.each("prepare the graph", Rank::capture)?;
        Ok(Self { threads, split: split.clone(), streamed_bytes: streamed.iter().sum() })
    }
}

/// This process's ranks, each with its GPU.
fn choose(mut gpus: Vec<Gpu>, ranks: usize, rendezvous: Option<&Rendezvous>) -> Result<Vec<(usize, Gpu)>, DeviceError> {
    let count = gpus.len();
    let Some(rendezvous) = rendezvous else {
        if count < ranks {
            return Err(DeviceError(format!(
                "too few GPUs: the bundle is for {ranks}, but CUDA finds {count}; compile with `--gpus {count}`, \
                 or start {ranks} processes on several machines with mpirun, srun or torchrun"
            )));
        }
        return Ok(gpus.into_iter().take(ranks).enumerate().collect());
    };
    rendezvous.launch().require_size(ranks)?;
    rendezvous.launch().require_visible_peers(count)?;
    // A launcher may show each process only its own GPUs. Whether two ranks share one is then for its UUID to say.
    let gpu = gpus.swap_remove(rendezvous.launch().local_rank % count);
    let uuids = rendezvous.share(gpu.uuid()?)?;
    for (second, uuid) in uuids.iter().enumerate() {
        if let Some(first) = uuids[..second].iter().position(|other| other == uuid) {
            return Err(DeviceError(format!(
                "too few GPUs: ranks {first} and {second} have the same one; start one process for each GPU of a machine"
            )));
        }
    }
    Ok(vec![(rendezvous.launch().rank, gpu)])
}

fn share_id(nccl: &Nccl, rendezvous: Option<&Rendezvous>) -> Result<ncclUniqueId, DeviceError> {
    let Some(rendezvous) = rendezvous else { return nccl.new_id() };
    let own = if rendezvous.launch().rank == 0 {
        nccl.new_id()?.internal.map(|byte| byte as u8).to_vec()
    } else {
        Vec::new()
    };
    let bytes: [u8; 128] =
        rendezvous.share(own)?[0][..].try_into().map_err(|_| DeviceError("rank 0 gave no id".into()))?;
    Ok(ncclUniqueId { internal: bytes.map(|byte| byte as _) })
}

impl Device for MultiGpu {
    fn write(&mut self, block: Block, words: &[u32]) -> Result<(), DeviceError> {
        let words = words.to_vec();
        self.threads.each("copy to the device", move |rank| rank.write(block, &words)).map(drop)
    }

    fn write_seeds(&mut self, block: Block, limbs: &[Uniform]) -> Result<(), DeviceError> {
        let limbs = limbs.to_vec();
        self.threads.each("copy to the device", move |rank| rank.write_seeds(block, &limbs)).map(drop)
    }

    fn stow_keys(&mut self) -> Result<StowedKeys, DeviceError> {
        let copies = self.threads.each("copy from the device", |rank| Ok((rank.number, rank.keys().download()?)))?;
        Ok(StowedKeys::new(HashMap::<usize, KeyCopy>::from_iter(copies)))
    }

    fn switch_keys(&mut self, keys: Option<&StowedKeys>) -> Result<(), DeviceError> {
        let Some(keys) = keys.cloned() else { return Ok(()) };
        let upload = move |rank: &mut Rank| rank.keys().upload(&keys.get::<HashMap<usize, KeyCopy>>()[&rank.number]);
        self.threads.each("copy to the device", upload).map(drop)
    }

    fn encode(&mut self, plaintexts: &Arc<Plaintexts>, _: Progress) -> Result<bool, DeviceError> {
        let plaintexts = plaintexts.clone();
        Ok(!self.threads.each("encode the plaintexts", move |rank| rank.encode(&plaintexts))?.contains(&false))
    }

    fn read(&mut self, block: Block) -> Result<Vec<u32>, DeviceError> {
        if self.threads.rendezvous.is_some() {
            return Ok(self.threads.each("gather the result", move |rank| rank.gather(block))?.swap_remove(0));
        }
        let mut words = vec![0; block.limbs * block.words];
        for (rank, share) in self.threads.each("copy from the device", move |rank| rank.read(block))?.iter().enumerate()
        {
            for limb in self.split.held(rank, block).map(|(limb, _)| limb * block.words..(limb + 1) * block.words) {
                words[limb.clone()].copy_from_slice(&share[limb]);
            }
        }
        Ok(words)
    }

    fn run(&mut self) -> Result<(), DeviceError> {
        self.threads.each("finish a run", Rank::run).map(drop)
    }

    fn profile(&mut self, sites: &[String]) -> Result<Vec<Timed>, DeviceError> {
        let sites = sites.to_vec();
        Ok(self.threads.each("finish a run", move |rank| rank.profile(&sites))?.concat())
    }

    fn streamed_bytes(&self) -> u64 {
        self.streamed_bytes
    }
}
