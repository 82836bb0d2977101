//! Lays out what the kernels read besides limbs: tables of constants, and the records of each launch.
//!
//! The records mirror `RowRecord` and `JobRecord` of the device code, with each pointer as two words.

use std::collections::HashMap;

use cer_bundle::plan::abi::{self, Variant};
use cer_bundle::plan::{Body, Direction, Job, Kernel, Launch, Op, Place, Region, Row, Schedule, Work};
use cer_kernels::Modulus;
use cer_kernels::cuda::{MAX_TARGETS, conversion_table, modulus_words, twiddle_table, words_per_target};

use super::kernels::Kernels;
use super::seeds;
use super::streaming::Streaming;

/// Each table starts on a cache line.
const ALIGNMENT: usize = 32;
/// Each record starts on a quad, so that a kernel can read it in 128-bit loads.
const RECORD_ALIGNMENT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Table {
    Twiddles { q: u32, direction: Direction },
    Weights { conversion: usize, sources: usize },
}

/// The tables that a schedule uses, side by side.
pub(super) struct Constants {
    pub(super) words: Vec<u32>,
    offsets: HashMap<Table, usize>,
}

impl Constants {
    pub(super) fn new(schedule: &Schedule, kernels: &Kernels) -> Self {
        let mut constants = Self { words: Vec::new(), offsets: HashMap::new() };
        for (index, launch) in schedule.launches().iter().enumerate() {
            match (&schedule.kernels()[launch.kernel], &launch.work) {
                (Kernel::Limbs(body), Work::Rows(rows)) => {
                    let Some((_, direction)) = body.transform() else { continue };
                    for row in rows {
                        constants.add(schedule, Table::Twiddles { q: schedule.primes()[row.prime].value(), direction });
                    }
                }
                (&Kernel::Convert { sources, .. }, Work::Jobs(jobs)) => {
                    for job in jobs {
                        constants
                            .add(schedule, Table::Weights { conversion: job.conversion, sources: sources as usize });
                        for q in schedule.conversions()[job.conversion]
                            .to
                            .iter()
                            .filter(|_| kernels.calls.is_fused(index, 0))
                        {
                            constants.add(schedule, Table::Twiddles { q: q.value(), direction: Direction::Forward });
                        }
                    }
                }
                (_, Work::Collective(_)) => {}
                _ => unreachable!("a launch's work suits its kernel"),
            }
        }
        constants
    }

    fn add(&mut self, schedule: &Schedule, table: Table) {
        self.offsets.entry(table).or_insert_with(|| {
            let offset = self.words.len().next_multiple_of(ALIGNMENT);
            self.words.resize(offset, 0);
            self.words.extend(match table {
                Table::Twiddles { q, direction } => {
                    let q = Modulus::new(q);
                    let log_n = schedule.log_n();
                    let root = q.root(log_n);
                    twiddle_table(q, if direction == Direction::Forward { root } else { q.invert(root) }, log_n)
                }
                Table::Weights { conversion, sources } => {
                    conversion_table(&schedule.conversions()[conversion], sources)
                }
            });
            offset
        });
    }
}

/// Where things lie on one device, and how large that device is.
pub(super) struct Placement<'a> {
    /// The address of each region.
    pub(super) regions: [u64; 3],
    pub(super) streaming: &'a Streaming,
    /// The address of [`Constants::words`].
    pub(super) constants: u64,
    /// The address of the index of the first key limb's seed.
    pub(super) seeds: u64,
    pub(super) multiprocessors: usize,
}

/// The records of one launch.
pub(super) struct Span {
    /// In words.
    pub(super) offset: usize,
    pub(super) count: usize,
    /// Of each record.
    pub(super) words: usize,
}

/// The length of all records, which is the same wherever things lie.
pub(super) fn words(schedule: &Schedule, kernels: &Kernels, constants: &Constants, multiprocessors: usize) -> usize {
    let streaming = &Streaming::default();
    let anywhere = Placement { regions: [0; 3], streaming, constants: 0, seeds: 0, multiprocessors };
    lay_out(schedule, kernels, constants, &anywhere).0.len()
}

/// The words of all records, and one span for each launch.
pub(super) fn lay_out(
    schedule: &Schedule,
    kernels: &Kernels,
    constants: &Constants,
    placement: &Placement,
) -> (Vec<u32>, Vec<Span>) {
    let mut writer = Writer { schedule, kernels, constants, placement, words: Vec::new() };
    let spans = schedule.launches().iter().enumerate().map(|(index, launch)| writer.launch(index, launch)).collect();
    (writer.words, spans)
}

/// A pointer or a float, as a record holds it.
pub(super) fn wide(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

struct Writer<'a> {
    schedule: &'a Schedule,
    kernels: &'a Kernels,
    constants: &'a Constants,
    placement: &'a Placement<'a>,
    words: Vec<u32>,
}

impl Writer<'_> {
    fn launch(&mut self, index: usize, launch: &Launch) -> Span {
        let offset = self.words.len();
        let kernel = &self.schedule.kernels()[launch.kernel];
        let count = match (kernel, &launch.work) {
            (Kernel::Limbs(body), Work::Rows(rows)) => {
                rows.iter().enumerate().for_each(|(at, row)| self.row(body, row, (index, at)));
                rows.len()
            }
            (&Kernel::Convert { sources, .. }, Work::Jobs(jobs)) => {
                let blocks = self.kernels.calls.of(index)[0].blocks_per_record as usize;
                let is_fused = self.kernels.calls.is_fused(index, 0);
                jobs.iter().map(|job| self.job(job, sources as usize, blocks * jobs.len(), is_fused)).sum()
            }
            (_, Work::Collective(_)) => 0,
            _ => unreachable!("a launch's work suits its kernel"),
        };
        Span { offset, count, words: (self.words.len() - offset) / count.max(1) }
    }

    fn wide(&mut self, value: u64) {
        self.words.extend(wide(value));
    }

    fn limb(&mut self, place: &Place) {
        self.wide(self.placement.regions[place.region as usize] + 4 * place.offset as u64);
    }

    fn table(&self, table: Table) -> u64 {
        self.placement.constants + 4 * self.constants.offsets[&table] as u64
    }

    fn row(&mut self, body: &Body, row: &Row, (launch, at): (usize, usize)) {
        let q = self.schedule.primes()[row.prime];
        self.words.extend(modulus_words(q));
        let twiddles = body.transform().map(|(_, direction)| Table::Twiddles { q: q.value(), direction });
        self.wide(twiddles.map_or(0, |table| self.table(table)));
        match self.kernels.calls.is_fused(launch, at) {
            true => self.limb(&row.operands[0]),
            false if self.kernels.abi.has(Variant::FusedConversion) => self.wide(0),
            false => {}
        }
        let seeded = self.kernels.abi.seeded(self.schedule.launches()[launch].kernel);
        for (operand, &(mut place)) in (0..).zip(&row.operands) {
            if seeded.contains(&operand) {
                let index = seeds::index_offset(place.offset, self.schedule.stride(), self.schedule.log_n());
                self.wide(self.placement.seeds + 4 * index as u64);
                continue;
            }
            if place.region == Region::Plaintexts {
                place.offset = self.placement.streaming.locate(launch, at, place.offset);
            }
            self.limb(&place);
        }
        let end = self.words.len() + abi::argument_words(&body.ops);
        self.words.extend(body.ops.iter().filter_map(|op| match *op {
            Op::Gather(operand) => Some(row.operands[usize::from(operand)].galois),
            Op::Plain(operand) | Op::Weighted(operand) => Some(row.operands[usize::from(operand)].shift),
            Op::Scalar(scalar) => Some(row.scalars[usize::from(scalar)]),
            _ => None,
        }));
        self.words.resize(end.next_multiple_of(RECORD_ALIGNMENT), 0);
    }

    /// Writes a conversion of a launch of `blocks` blocks as some records, and returns their number.
    fn job(&mut self, job: &Job, sources: usize, blocks: usize, is_fused: bool) -> usize {
        let conversion = &self.schedule.conversions()[job.conversion];
        let table = self.table(Table::Weights { conversion: job.conversion, sources });
        let total = job.targets.len();
        let size = abi::targets_per_record(total, blocks, self.placement.multiprocessors);
        for (part, targets) in job.targets.chunks(size).enumerate() {
            self.wide(table + (4 * part * size * words_per_target(sources)) as u64);
            self.wide(targets.len() as u64);
            targets.iter().for_each(|place| self.limb(place));
            (targets.len()..MAX_TARGETS).for_each(|_| self.wide(0));
            for source in 0..sources {
                let given = source.min(job.sources.len() - 1);
                self.limb(&job.sources[given]);
                let reciprocal = conversion.reciprocals.get(source).copied().unwrap_or(0);
                self.words.extend([conversion.from[given].value(), reciprocal]);
            }
            for target in (0..MAX_TARGETS).filter(|_| self.kernels.abi.has(Variant::FusedConversion)) {
                let q = (is_fused && target < targets.len()).then(|| conversion.to[part * size + target].value());
                self.wide(q.map_or(0, |q| self.table(Table::Twiddles { q, direction: Direction::Forward })));
            }
        }
        total.div_ceil(size)
    }
}
