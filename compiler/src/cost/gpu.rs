//! What each kernel of a schedule asks of a GPU: instructions, bytes through L2, and bytes that miss it.

use cer_bundle::hashed::{HashMap, HashSet};
use cer_bundle::plan::abi::{self, Calls, Entry, Routine, Variant, Variants};
use cer_bundle::plan::{Body, Direction, Job, Kernel, Meeting, Op, Place, Region, Row, Schedule, Split, Value, Work};
use cer_kernels::cuda::{MAX_TARGETS, log_conversion_width, log_threads};
use serde::{Deserialize, Serialize};

use super::Machine;
use super::cache::Cache;
use super::instructions::{Counter, Instructions};
use super::links;
use super::timeline::{self, Demand, Order};
use crate::cuda::{Read, Reads};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    /// 90 is `sm_90`.
    pub architecture: u32,
    pub multiprocessors: u16,
    /// Of any kind, over all threads.
    pub instructions_per_second: f64,
    pub l2_bytes: u64,
    pub l2_bytes_per_second: f64,
    /// To the other devices, in each direction.
    pub link_bytes_per_second: f64,
    pub seconds_per_collective: f64,
    /// [`Machine::seconds_per_launch`] under dependent launch, where it was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_per_dependent_launch: Option<f64>,
    /// Of the kernels, those that are faster here.
    #[serde(default)]
    pub variants: Variants,
    #[serde(default = "yes")]
    pub cache_batching: bool,
}

fn yes() -> bool {
    true
}

/// A seed's index is about this many times smaller than its limb.
const SEED_COMPRESSION: u64 = 14;

/// One modelled run. Counts and bytes are of all devices.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    pub seconds: f64,
    /// The nodes of the graph: a launch with a transform is two.
    pub kernels: usize,
    pub instructions: Instructions,
    pub l2_bytes: u64,
    pub dram_bytes: u64,
    /// How long arithmetic, L2 and DRAM are each busy, where that is longest. No run is shorter than any of them.
    pub busy: [f64; 3],
    /// How long a device is in collectives, where that is longest, but for its waits for the others.
    pub link_seconds: f64,
    /// [`Machine::spans`].
    pub spans: Vec<Vec<[f64; 2]>>,
}

#[derive(Default)]
struct Load {
    instructions: Instructions,
    l2_bytes: u64,
    dram_bytes: u64,
    blocks: usize,
}

impl Gpu {
    pub(super) fn is_sound(&self) -> bool {
        let rates = [self.instructions_per_second, self.l2_bytes_per_second, self.link_bytes_per_second];
        let mut latencies = self.seconds_per_dependent_launch.into_iter().chain([self.seconds_per_collective]);
        self.multiprocessors > 0 && rates.iter().all(|&rate| rate >= 1.0) && latencies.all(|latency| latency >= 0.0)
    }

    fn busy(&self, machine: &Machine, load: &Load) -> [f64; 3] {
        let Instructions { all, multiply_adds } = load.instructions;
        [
            (all / self.instructions_per_second).max(multiply_adds / machine.multiply_adds_per_second),
            load.l2_bytes as f64 / self.l2_bytes_per_second,
            load.dram_bytes as f64 / machine.bytes_per_second,
        ]
    }

    fn in_cache(&self, machine: &Machine, instructions: Instructions, l2_bytes: u64) -> f64 {
        self.busy(machine, &Load { instructions, l2_bytes, ..Load::default() }).into_iter().fold(0.0, f64::max)
    }

    /// The seconds for one limb that is in L2.
    pub(super) fn transform(&self, machine: &Machine, log_n: u32) -> f64 {
        let body = Body { ops: vec![Op::Load(0), Op::Transform(Direction::Forward, Value(0)), Op::Store(1, Value(1))] };
        // Each phase reads and writes the limb, and the second reads half as many twiddles.
        let phase = |routine: Routine, bytes: u64| {
            let thread = Counter::new(self.architecture).body(&body, routine, log_n, |_| Read::General);
            self.in_cache(machine, thread * f64::from(1 << (log_n - 4)), bytes << log_n)
        };
        phase(Routine::Columns(Direction::Forward), 8) + phase(Routine::Lines(Direction::Forward), 10)
    }

    /// The seconds for one conversion whose limbs are in L2.
    pub(super) fn conversion(&self, machine: &Machine, log_n: u32, from: usize, to: usize) -> f64 {
        let from = from.clamp(1, cer_kernels::MAX_SOURCES);
        let records = to.div_ceil(MAX_TARGETS).max(1);
        let thread = Counter::new(self.architecture).conversion(from, false, to.div_ceil(records));
        let threads = (records << (log_n - log_conversion_width(from))) as f64;
        self.in_cache(machine, thread * threads, ((records * from + to) as u64) << (log_n + 2))
    }

    pub(super) fn estimate(&self, machine: &Machine, split: &Split, order: Order) -> Estimate {
        let ranks = split.ranks();
        let reads = Reads::new(split.ranks());
        let abi = ranks[0].abi().restricted(|variant| variant.runs_on(self.architecture));
        let calls: Vec<_> = ranks.iter().map(|schedule| abi.calls(schedule)).collect();
        let Graph { nodes, after, ends } = graph(split, &calls, order);
        let dependent = self.seconds_per_dependent_launch.filter(|_| abi.has(Variant::DependentLaunch));
        let latency = dependent.unwrap_or(machine.seconds_per_launch);
        // No two collectives of one rank run at once, so each has the lane of its first member to itself.
        let lane = |node: &Node| match *node {
            Node::Kernel { rank, .. } => rank,
            Node::Collective(meeting) => ranks.len() + meeting[0].0,
        };

        let mut devices: Vec<_> = ranks.iter().map(|schedule| Device::new(self, schedule, &reads)).collect();
        let mut estimate = Estimate::default();
        let mut busy = vec![[0.0; 4]; ranks.len()];
        let full = usize::from(self.multiprocessors) * abi::BLOCKS_PER_MULTIPROCESSOR;
        let lanes: Vec<_> = nodes.iter().map(lane).collect();
        let times = timeline::run(&after, &lanes, latency, |node| match nodes[node] {
            Node::Kernel { rank, launch: at, phase } => {
                let device = &mut devices[rank];
                let launch = &ranks[rank].launches()[at];
                let entry = &calls[rank].of(at)[phase];
                let load = match (&ranks[rank].kernels()[launch.kernel], &launch.work) {
                    (Kernel::Limbs(body), Work::Rows(rows)) => {
                        let is_columns = entry.routine == Routine::Columns(Direction::Forward);
                        let left = (0..rows.len()).filter(|&row| !(is_columns && calls[rank].is_fused(at, row)));
                        device.rows(launch.kernel, body, entry, &left.map(|row| &rows[row]).collect::<Vec<_>>())
                    }
                    (&Kernel::Convert { sources, exact }, Work::Jobs(jobs)) => {
                        device.jobs(sources as usize, exact, entry, jobs)
                    }
                    _ => unreachable!("a launch's work suits its kernel"),
                };
                let seconds = self.busy(machine, &load);
                estimate.kernels += 1;
                estimate.instructions = estimate.instructions + load.instructions;
                estimate.l2_bytes += load.l2_bytes;
                estimate.dram_bytes += load.dram_bytes;
                busy[rank].iter_mut().zip(seconds).for_each(|(total, part)| *total += part);
                Demand { seconds, fill: (load.blocks as f64 / full as f64).min(1.0) }
            }
            Node::Collective(meeting) => {
                let mut longest = 0.0;
                for &(rank, launch) in meeting {
                    let Work::Collective(group) = &ranks[rank].launches()[launch].work else { continue };
                    let targets = group.messages.iter().flat_map(|message| &message.targets);
                    targets.for_each(|place| devices[rank].touch(&mut Load::default(), place, true));
                    longest = links::seconds(self, rank, group).max(longest);
                }
                meeting.iter().for_each(|&(rank, _)| busy[rank][3] += longest);
                Demand { seconds: [longest, 0.0, 0.0], fill: 1.0 }
            }
        });
        let longest = |part: usize| busy.iter().map(|rank| rank[part]).fold(0.0, f64::max);
        let seconds = times.iter().map(|time| time[1]).fold(0.0, f64::max);
        let span = |&last: &usize| match nodes[last] {
            Node::Kernel { phase, .. } => [times[last - phase][0], times[last][1]],
            Node::Collective(_) => times[last],
        };
        let spans = ends.iter().map(|ends| ends.iter().map(span).collect()).collect();
        Estimate { seconds, spans, busy: [0, 1, 2].map(longest), link_seconds: longest(3), ..estimate }
    }
}

#[derive(Clone, Copy)]
enum Node<'a> {
    Kernel { rank: usize, launch: usize, phase: usize },
    Collective(&'a Meeting),
}

/// The graphs of all ranks as one, in which the members of a collective share its node.
struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    /// What each node waits for.
    after: Vec<Vec<usize>>,
    /// For each rank, the last node of each launch.
    ends: Vec<Vec<usize>>,
}

fn graph<'a>(split: &'a Split, calls: &[Calls], order: Order) -> Graph<'a> {
    let mut nodes: Vec<_> = split.meetings().iter().map(Node::Collective).collect();
    let members =
        split.meetings().iter().zip(0..).flat_map(|(all, node)| all.iter().map(move |&member| (member, node)));
    let meetings = members.collect::<HashMap<_, usize>>();
    let mut after = vec![Vec::new(); nodes.len()];
    let mut ends = Vec::new();
    for (rank, schedule) in split.ranks().iter().enumerate() {
        let mut last: Vec<usize> = Vec::new();
        for (at, launch) in schedule.launches().iter().enumerate() {
            let mut earlier = match order {
                Order::Graph => launch.after.iter().map(|&earlier| last[earlier]).collect(),
                Order::Stream => Vec::from_iter(last.last().copied()),
            };
            for phase in 0..calls[rank].of(at).len() {
                after.push(std::mem::replace(&mut earlier, vec![nodes.len()]));
                nodes.push(Node::Kernel { rank, launch: at, phase });
            }
            let meeting = meetings.get(&(rank, at)).inspect(|&&node| after[node].extend(earlier));
            last.push(meeting.map_or_else(|| nodes.len() - 1, |&node| node));
        }
        ends.push(last);
    }
    Graph { nodes, after, ends }
}

/// A GPU in the middle of a run.
struct Device<'a> {
    log_n: u32,
    multiprocessors: usize,
    counter: Counter,
    reads: &'a Reads,
    /// Its entries are the limbs of the pool, those of the keys, and the twiddles of each prime in both directions.
    cache: Cache,
    first_key: usize,
    first_twiddles: usize,
}

impl<'a> Device<'a> {
    fn new(gpu: &Gpu, schedule: &Schedule, reads: &'a Reads) -> Self {
        let log_n = schedule.log_n();
        let [pool, keys] = [Region::Pool, Region::Keys].map(|region| (schedule.words(region) >> log_n) + 1);
        Self {
            log_n,
            multiprocessors: gpu.multiprocessors.into(),
            counter: Counter::new(gpu.architecture),
            reads,
            cache: Cache::new(gpu.l2_bytes, pool + keys + 2 * schedule.primes().len()),
            first_key: pool,
            first_twiddles: pool + keys,
        }
    }

    fn touch(&mut self, load: &mut Load, place: &Place, write: bool) {
        let first = if place.region == Region::Keys { self.first_key } else { 0 };
        let bytes = 4 << self.log_n;
        load.l2_bytes += bytes;
        load.dram_bytes += self.cache.touch(first + (place.offset >> self.log_n), bytes, write);
    }

    fn twiddles(&mut self, load: &mut Load, prime: usize, direction: Direction) {
        let table = self.first_twiddles + 2 * prime + usize::from(direction == Direction::Forward);
        let bytes = 2 << self.log_n;
        load.l2_bytes += bytes;
        load.dram_bytes += self.cache.touch(table, bytes, false);
    }

    fn rows(&mut self, kernel: usize, body: &Body, entry: &Entry, rows: &[&Row]) -> Load {
        let threads = rows.len() * (entry.blocks_per_record * entry.threads) as usize;
        let thread = self.counter.body(body, entry.routine, self.log_n, |operand| self.reads.get(kernel, operand));
        // A cluster's larger blocks count as several.
        let blocks = threads >> log_threads(self.log_n);
        let mut load = Load { instructions: thread * threads as f64, blocks, ..Load::default() };
        let [starts, ends] = entry.routine.sides();
        let middle = body.transform().map_or(0, |(at, _)| at);
        let ops = &body.ops[if starts { 0 } else { middle }..if ends { body.ops.len() } else { middle }];
        // What is streamed takes no room in L2, and lasts only for the rows of one prime, which are neighbours.
        let mut streamed = HashSet::default();
        for row in rows {
            let scratch = &row.operands[row.operands.len() - 1];
            if !starts {
                self.touch(&mut load, scratch, false);
            }
            for (op, operand) in ops.iter().filter_map(|op| Some((op, op.operand()?))) {
                let place = &row.operands[operand];
                match (op, self.reads.get(kernel, operand)) {
                    (Op::Plain(_) | Op::Weighted(_), read) | (Op::Load(_), read @ (Read::Streamed | Read::Seeded)) => {
                        let whole = 4 << (self.log_n - place.shift);
                        let bytes = if read == Read::Seeded { whole / SEED_COMPRESSION } else { whole };
                        load.l2_bytes += bytes;
                        load.dram_bytes += if streamed.insert((place.region, place.offset)) { bytes } else { 0 };
                    }
                    _ => self.touch(&mut load, place, matches!(op, Op::Store(..))),
                }
            }
            if !ends {
                self.touch(&mut load, scratch, true);
            }
            if let Routine::Lines(direction) | Routine::Cluster(direction) = entry.routine {
                self.twiddles(&mut load, row.prime, direction);
            }
        }
        load
    }

    fn jobs(&mut self, sources: usize, exact: bool, entry: &Entry, jobs: &[Job]) -> Load {
        let mut load = Load::default();
        let blocks = entry.blocks_per_record as usize;
        for job in jobs {
            let size = abi::targets_per_record(job.targets.len(), blocks * jobs.len(), self.multiprocessors);
            for targets in job.targets.chunks(size) {
                // A thread's column phase takes the quads of four targets.
                let phases = if entry.routine == Routine::ConvertColumns { targets.len().div_ceil(4) } else { 0 };
                let columns = self.counter.columns(self.log_n) * phases as f64;
                let thread = self.counter.conversion(sources, exact, targets.len()) + columns;
                load.instructions = load.instructions + thread * (blocks as f64 * f64::from(entry.threads));
                load.blocks += blocks;
                job.sources.iter().for_each(|place| self.touch(&mut load, place, false));
                targets.iter().for_each(|place| self.touch(&mut load, place, true));
            }
        }
        load
    }
}
