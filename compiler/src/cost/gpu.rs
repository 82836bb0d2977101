//! What each kernel of a schedule asks of a GPU: instructions, bytes through L2, and bytes that miss it.

use cer_bundle::hashed::{HashMap, HashSet};
use cer_bundle::plan::{
    Body, Direction, Job, Kernel, Launch, Meeting, Op, Place, Region, Row, Schedule, Split, Value, Work, abi,
};
use cer_kernels::cuda::{MAX_TARGETS, log_conversion_width};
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
}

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
        self.multiprocessors > 0 && rates.iter().all(|&rate| rate >= 1.0) && self.seconds_per_collective >= 0.0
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
        let phases = Counter::new(self.architecture).body(&body, log_n, |_| Read::General);
        // Each phase reads and writes the limb, and the second reads half as many twiddles.
        let phase = |(thread, bytes): (Instructions, u64)| {
            self.in_cache(machine, thread * f64::from(1 << (log_n - 4)), bytes << log_n)
        };
        phases.into_iter().zip([8, 10]).map(phase).sum()
    }

    /// The seconds for one conversion whose limbs are in L2.
    pub(super) fn conversion(&self, machine: &Machine, log_n: u32, from: usize, to: usize) -> f64 {
        let (from, records) = (from.clamp(1, cer_kernels::MAX_SOURCES), to.div_ceil(MAX_TARGETS).max(1));
        let thread = Counter::new(self.architecture).conversion(from, false, to.div_ceil(records));
        let threads = (records << (log_n - log_conversion_width(from))) as f64;
        self.in_cache(machine, thread * threads, ((records * from + to) as u64) << (log_n + 2))
    }

    pub(super) fn estimate(&self, machine: &Machine, split: &Split, order: Order) -> Estimate {
        let (ranks, reads) = (split.ranks(), Reads::new(split.ranks()));
        let entries = |(index, kernel)| abi::entries(index, kernel, ranks[0].log_n());
        let entries: Vec<_> = ranks[0].kernels().iter().enumerate().map(entries).collect();
        let Graph { nodes, after, ends } = graph(split, &entries, order);
        // No two collectives of one rank run at once, so each has the lane of its first member to itself.
        let lane = |node: &Node| match *node {
            Node::Kernel { rank, .. } => rank,
            Node::Collective(meeting) => ranks.len() + meeting[0].0,
        };

        let mut devices: Vec<_> = ranks.iter().map(|schedule| Device::new(self, schedule, &reads)).collect();
        let (mut estimate, mut busy) = (Estimate::default(), vec![[0.0; 4]; ranks.len()]);
        let full = usize::from(self.multiprocessors) * abi::BLOCKS_PER_MULTIPROCESSOR;
        let lanes: Vec<_> = nodes.iter().map(lane).collect();
        let times = timeline::run(&after, &lanes, machine.seconds_per_launch, |node| match nodes[node] {
            Node::Kernel { rank, launch, phase } => {
                let (device, entry) = (&mut devices[rank], &entries[launch.kernel][phase]);
                let load = match (&ranks[rank].kernels()[launch.kernel], &launch.work) {
                    (Kernel::Limbs(body), Work::Rows(rows)) => device.rows(launch.kernel, body, phase, entry, rows),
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
    Kernel { rank: usize, launch: &'a Launch, phase: usize },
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

fn graph<'a>(split: &'a Split, entries: &[Vec<abi::Entry>], order: Order) -> Graph<'a> {
    let mut nodes: Vec<_> = split.meetings().iter().map(Node::Collective).collect();
    let members =
        split.meetings().iter().zip(0..).flat_map(|(all, node)| all.iter().map(move |&member| (member, node)));
    let (meetings, mut after) = (members.collect::<HashMap<_, usize>>(), vec![Vec::new(); nodes.len()]);
    let mut ends = Vec::new();
    for (rank, schedule) in split.ranks().iter().enumerate() {
        let mut last: Vec<usize> = Vec::new();
        for (at, launch) in schedule.launches().iter().enumerate() {
            let mut earlier = match order {
                Order::Graph => launch.after.iter().map(|&earlier| last[earlier]).collect(),
                Order::Stream => Vec::from_iter(last.last().copied()),
            };
            for phase in 0..entries[launch.kernel].len() {
                after.push(std::mem::replace(&mut earlier, vec![nodes.len()]));
                nodes.push(Node::Kernel { rank, launch, phase });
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
        let (first, bytes) = (if place.region == Region::Keys { self.first_key } else { 0 }, 4 << self.log_n);
        load.l2_bytes += bytes;
        load.dram_bytes += self.cache.touch(first + (place.offset >> self.log_n), bytes, write);
    }

    fn rows(&mut self, kernel: usize, body: &Body, phase: usize, entry: &abi::Entry, rows: &[Row]) -> Load {
        let blocks = rows.len() * entry.blocks_per_record as usize;
        let thread = self.counter.body(body, self.log_n, |operand| self.reads.get(kernel, operand))[phase];
        let mut load =
            Load { instructions: thread * (blocks as f64 * f64::from(entry.threads)), blocks, ..Load::default() };
        let ops = body.transform().map_or(&body.ops[..], |(at, _)| [&body.ops[..at], &body.ops[at..]][phase]);
        // What is streamed takes no room in L2, and lasts only for the rows of one prime, which are neighbours.
        let mut streamed = HashSet::default();
        for row in rows {
            let scratch = &row.operands[row.operands.len() - 1];
            if phase == 1 {
                self.touch(&mut load, scratch, false);
            }
            for (op, operand) in ops.iter().filter_map(|op| Some((op, op.operand()?))) {
                let place = &row.operands[operand];
                match (op, self.reads.get(kernel, operand)) {
                    (Op::Plain(_), _) | (Op::Load(_), Read::Streamed) => {
                        let bytes = 4 << (self.log_n - place.shift);
                        load.l2_bytes += bytes;
                        load.dram_bytes += if streamed.insert((place.region, place.offset)) { bytes } else { 0 };
                    }
                    _ => self.touch(&mut load, place, matches!(op, Op::Store(..))),
                }
            }
            let Some((_, direction)) = body.transform() else { continue };
            if phase == 0 {
                self.touch(&mut load, scratch, true);
            }
            // The line phase reads the twiddles: it is the last of a forward transform, and the first of an inverse.
            if (phase == 1) == (direction == Direction::Forward) {
                let (table, bytes) = (self.first_twiddles + 2 * row.prime + phase, 2 << self.log_n);
                load.l2_bytes += bytes;
                load.dram_bytes += self.cache.touch(table, bytes, false);
            }
        }
        load
    }

    fn jobs(&mut self, sources: usize, exact: bool, entry: &abi::Entry, jobs: &[Job]) -> Load {
        let (mut load, blocks) = (Load::default(), entry.blocks_per_record as usize);
        for job in jobs {
            let size = abi::targets_per_record(job.targets.len(), blocks * jobs.len(), self.multiprocessors);
            for targets in job.targets.chunks(size) {
                let thread = self.counter.conversion(sources, exact, targets.len());
                load.instructions = load.instructions + thread * (blocks as f64 * f64::from(entry.threads));
                load.blocks += blocks;
                job.sources.iter().for_each(|place| self.touch(&mut load, place, false));
                targets.iter().for_each(|place| self.touch(&mut load, place, true));
            }
        }
        load
    }
}
