//! A plan with its calls inlined and its operands checked and resolved: what every back end executes.
//!
//! Invariants, on which the back ends' unsafe code rests:
//! - every place lies inside its region, with at least [`Schedule::SLACK`] words to spare after it;
//! - a full limb starts on a multiple of 32 words, and two limbs are the same or disjoint;
//! - only the pool is written, and no limb of it is read before it is written;
//! - within a launch, a written limb is touched by one row only, and read only where [`super::Body::may_overwrite`] allows;
//! - two launches that touch one limb, one of them writing, are ordered by a path of `after` edges, as are two collectives.

use std::sync::Arc;

use cer_kernels::{Conversion, MAX_LOG_N, MIN_LOG_N, Modulus};

use super::abi::Abi;
use super::{Function, Group, InvalidPlan, Kernel, PlainSize, Plan, Split, require};

/// Limbs lie this many words apart, so that the limbs of one kernel do not all fall in the same cache sets.
const LIMB_PADDING: usize = 160;
const ALIGNMENT: usize = 32;
const MAX_LIMBS: usize = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Region {
    /// Inputs, outputs and every intermediate value.
    Pool,
    Keys,
    Plaintexts,
}

impl Region {
    pub const ALL: [Region; 3] = [Region::Pool, Region::Keys, Region::Plaintexts];
}

/// The limbs of one input, output, key or plaintext: `limbs` runs of `words` words, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub region: Region,
    pub offset: usize,
    pub limbs: usize,
    pub words: usize,
    pub stride: usize,
}

impl Block {
    /// Of each limb.
    pub fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.limbs).map(move |limb| self.offset + limb * self.stride)
    }

    /// The words from it to the next block.
    pub(super) fn reserved(self) -> usize {
        (self.limbs * self.stride).next_multiple_of(ALIGNMENT)
    }

    /// `count` of its limbs from the `first`, if it has them.
    pub fn part(self, first: usize, count: usize) -> Option<Block> {
        (first + count <= self.limbs).then(|| Block { offset: self.offset + first * self.stride, limbs: count, ..self })
    }
}

/// One limb: `N >> shift` words from `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub region: Region,
    pub offset: usize,
    /// Zero but for a plaintext.
    pub shift: u32,
    /// Odd, and below `2N`.
    pub galois: u32,
    /// It holds a collective's sum, which NCCL leaves below `4q` and not below `q`. Only an [`super::Op::Load`] reads one.
    pub summed: bool,
}

/// One run of a body.
#[derive(Clone, Debug)]
pub struct Row {
    /// An index into [`Schedule::primes`].
    pub prime: usize,
    pub operands: Vec<Place>,
    pub scalars: Vec<u32>,
}

/// One base conversion.
#[derive(Clone, Debug)]
pub struct Job {
    /// An index into [`Schedule::conversions`].
    pub conversion: usize,
    pub sources: Vec<Place>,
    pub targets: Vec<Place>,
}

/// Never empty.
#[derive(Clone, Debug)]
pub enum Work {
    /// Rows of one prime are neighbours, so that they share its twiddles in cache.
    Rows(Vec<Row>),
    Jobs(Vec<Job>),
    /// Only in the schedule of one rank among several.
    Collective(Group),
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// An index into [`Schedule::kernels`], which begin with the plan's.
    pub kernel: usize,
    pub work: Work,
    /// The earlier launches that must finish first, ascending.
    pub after: Vec<usize>,
    pub site: usize,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    log_n: u32,
    primes: Vec<Modulus>,
    auxiliary: Vec<u32>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) conversions: Vec<Conversion>,
    /// They may take gigabytes, so clones share them.
    launches: Arc<Vec<Launch>>,
    pub(super) arguments: Vec<Block>,
    pub(super) results: Vec<Block>,
    /// The rest of the pool.
    pub(super) frame: Block,
    keys: Vec<Block>,
    plaintexts: Vec<Block>,
    pub(super) words: [usize; 3],
    /// About the bytes that it takes itself, with those of its ranks.
    pub(super) footprint: u64,
    batched: bool,
    co_scheduled: bool,
    abi: Abi,
}

/// The buffers of a program, or one rank's shares of them.
pub(super) struct Sizes<'a> {
    pub function: &'a Function,
    pub keys: &'a [u32],
    pub plaintexts: &'a [PlainSize],
}

impl Schedule {
    /// The words at the end of each region that a vector load may read and ignore.
    pub const SLACK: usize = 32;

    /// [`Split::whole`].
    pub fn new(plan: &Plan) -> Result<Self, InvalidPlan> {
        Split::new(plan).map(Split::into_whole)
    }

    /// Its memory, and no launch yet.
    pub(super) fn empty(plan: &Plan, sizes: &Sizes) -> Result<Self, InvalidPlan> {
        let &Sizes { function: main, keys, plaintexts } = sizes;
        let log_n = plan.log_n;
        require((MIN_LOG_N..=MAX_LOG_N).contains(&log_n), "the ring size is out of range")?;
        require(plan.primes.iter().all(|&q| Modulus::supports(q, log_n)), "a modulus is not an NTT prime")?;
        require(plaintexts.iter().all(|plain| plain.shift < log_n), "a plaintext has no words")?;
        plan.kernels.iter().try_for_each(Kernel::check)?;
        let sizes = main.arguments.iter().chain(&main.results).chain([&main.frame]).chain(keys);
        let limbs = sizes.chain(plaintexts.iter().map(|plain| &plain.limbs)).map(|&limbs| limbs as usize);
        require(limbs.sum::<usize>() <= MAX_LIMBS, "it needs more memory than any machine has")?;

        let mut words = [0; 3];
        let mut reserve = |region: Region, limbs: u32, shift: u32| {
            let length = 1 << (log_n - shift);
            let stride = if shift == 0 { length + LIMB_PADDING } else { length };
            let block = Block { region, offset: words[region as usize], limbs: limbs as usize, words: length, stride };
            words[region as usize] += block.reserved();
            block
        };
        Ok(Self {
            log_n,
            primes: plan.primes.iter().map(|&q| Modulus::new(q)).collect(),
            auxiliary: plan.auxiliary.clone(),
            kernels: plan.kernels.clone(),
            conversions: Vec::new(),
            launches: Arc::default(),
            arguments: main.arguments.iter().map(|&limbs| reserve(Region::Pool, limbs, 0)).collect(),
            results: main.results.iter().map(|&limbs| reserve(Region::Pool, limbs, 0)).collect(),
            frame: reserve(Region::Pool, main.frame, 0),
            keys: keys.iter().map(|&limbs| reserve(Region::Keys, limbs, 0)).collect(),
            plaintexts: plaintexts.iter().map(|plain| reserve(Region::Plaintexts, plain.limbs, plain.shift)).collect(),
            words: words.map(|words| words + Self::SLACK),
            footprint: 0,
            batched: plan.batched,
            co_scheduled: plan.co_scheduled,
            abi: plan.abi.clone(),
        })
    }

    /// With other launches and plaintexts. Its pool and its sizes are the caller's to set.
    pub(super) fn with_work(&self, launches: Vec<Launch>, plaintexts: Vec<Block>) -> Self {
        Self { launches: launches.into(), plaintexts, ..self.clone() }
    }

    pub(super) fn push(&mut self, launch: Launch) {
        Arc::make_mut(&mut self.launches).push(launch);
    }

    pub(super) fn blocks(&self) -> [&[Block]; 4] {
        [&self.arguments, &self.results, &self.keys, &self.plaintexts]
    }

    pub fn log_n(&self) -> u32 {
        self.log_n
    }

    /// The words from one full limb to the next. Every offset in the pool is a multiple of it.
    pub fn stride(&self) -> usize {
        (1 << self.log_n) + LIMB_PADDING
    }

    /// [`Plan::batched`].
    pub fn is_batched(&self) -> bool {
        self.batched
    }

    /// [`Plan::co_scheduled`].
    pub fn is_co_scheduled(&self) -> bool {
        self.co_scheduled
    }

    /// [`Plan::abi`].
    pub fn abi(&self) -> &Abi {
        &self.abi
    }

    pub fn primes(&self) -> &[Modulus] {
        &self.primes
    }

    /// [`Plan::auxiliary`].
    pub fn auxiliary(&self) -> &[u32] {
        &self.auxiliary
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    pub fn conversions(&self) -> &[Conversion] {
        &self.conversions
    }

    /// In an order that respects every edge.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// The program's input polynomials. A run leaves them as they are.
    pub fn arguments(&self) -> &[Block] {
        &self.arguments
    }

    pub fn results(&self) -> &[Block] {
        &self.results
    }

    pub fn keys(&self) -> &[Block] {
        &self.keys
    }

    pub fn plaintexts(&self) -> &[Block] {
        &self.plaintexts
    }

    /// About the bytes that a whole schedule takes itself, apart from its regions.
    pub fn footprint(&self) -> u64 {
        self.footprint
    }

    /// The size of a region in words.
    pub fn words(&self, region: Region) -> usize {
        self.words[region as usize]
    }

    /// The bytes that a kernel reads and writes in its operands.
    pub fn traffic(&self, launch: &Launch) -> u64 {
        let bytes = |place: &Place| 4u64 << (self.log_n - place.shift);
        match &launch.work {
            Work::Rows(rows) => rows.iter().flat_map(|row| &row.operands).map(bytes).sum(),
            Work::Jobs(jobs) => jobs.iter().flat_map(|job| job.sources.iter().chain(&job.targets)).map(bytes).sum(),
            Work::Collective(_) => 0,
        }
    }
}
