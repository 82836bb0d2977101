//! What the CUDA code generator, the cost model and the CUDA runtime agree on.
//!
//! A kernel of the plan has some entry points, and each of its launches runs one or two of them. Each takes one
//! parameter, a pointer to an array of records (`RowRecord` or `JobRecord` in the device code), and runs on a
//! one-dimensional grid.

mod fusion;
mod variant;

use std::ops::Range;

use cer_kernels::cuda::{MATRIX_TARGETS, MAX_TARGETS, log_cluster_threads, log_conversion_width, log_threads};
use serde::{Deserialize, Serialize};

use super::{Body, Direction, Kernel, Op, Schedule, Value};

pub use variant::{Variant, Variants};

/// The blocks that a multiprocessor needs to hide latency.
pub const BLOCKS_PER_MULTIPROCESSOR: usize = 4;
/// A conversion is not split into records with fewer targets than this, since each reads all the sources again.
const MIN_TARGETS: usize = 4;

/// In `kernels.cu`, the code of each kernel begins with this and its number, and needs only what precedes the first.
pub const HEADING: &str = "\n// k";

/// The function of the device library that an entry point calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    Map,
    /// A matrix product, on the tensor cores.
    Matrix,
    /// A phase of a transform.
    Columns(Direction),
    Lines(Direction),
    /// Both phases, over a cluster of blocks.
    Cluster(Direction),
    Convert,
    /// A conversion, and the column phase of its targets' forward transforms.
    ConvertColumns,
}

impl Routine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Matrix => "matrix",
            Self::Columns(Direction::Forward) => "forward_columns",
            Self::Columns(Direction::Inverse) => "inverse_columns",
            Self::Lines(Direction::Forward) => "forward_lines",
            Self::Lines(Direction::Inverse) => "inverse_lines",
            Self::Cluster(Direction::Forward) => "forward_cluster",
            Self::Cluster(Direction::Inverse) => "inverse_cluster",
            Self::Convert => "convert",
            Self::ConvertColumns => "convert_columns",
        }
    }

    /// Whether it runs the ops before a body's transform, and whether those after it.
    pub fn sides(self) -> [bool; 2] {
        match self {
            Self::Columns(Direction::Forward) | Self::Lines(Direction::Inverse) => [true, false],
            Self::Lines(Direction::Forward) | Self::Columns(Direction::Inverse) => [false, true],
            Self::Map | Self::Matrix | Self::Cluster(_) => [true, true],
            Self::Convert | Self::ConvertColumns => [false, false],
        }
    }
}

/// One `__global__` function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub routine: Routine,
    pub threads: u32,
    pub blocks_per_record: u32,
}

/// The form of a plan's CUDA kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abi {
    pub variants: Variants,
    /// Under [`Variant::SeededKeys`], the operands of each kernel that are a key's uniform half in every row. A record
    /// points at the index of such a limb's seed, and not at its words.
    pub seeded: Vec<Vec<u16>>,
}

impl Abi {
    pub fn has(&self, variant: Variant) -> bool {
        self.variants.contains(&variant)
    }

    /// With only the variants that `keeps` accepts.
    #[must_use]
    pub fn restricted(&self, keeps: impl Fn(Variant) -> bool) -> Self {
        Self { variants: self.variants.iter().copied().filter(|&variant| keeps(variant)).collect(), ..self.clone() }
    }

    pub fn seeded(&self, kernel: usize) -> &[u16] {
        self.seeded.get(kernel).filter(|_| self.has(Variant::SeededKeys)).map_or(&[], Vec::as_slice)
    }

    /// The entry points of kernel number `index`.
    pub fn entries(&self, index: usize, kernel: &Kernel, log_n: u32) -> Vec<Entry> {
        let entry = |routine: Routine, log_words_per_thread: u32, log_threads: u32| Entry {
            name: format!("k{index}_{}", routine.name()),
            routine,
            threads: 1 << log_threads,
            blocks_per_record: 1 << (log_n - log_words_per_thread - log_threads),
        };
        let log_block = log_threads(log_n);
        let fuses = self.has(Variant::FusedConversion);
        let body = match kernel {
            Kernel::Collective => return Vec::new(),
            Kernel::Convert { sources, .. } => {
                let fused = (fuses && converts_quads(kernel)).then_some(Routine::ConvertColumns);
                let log_width = log_conversion_width(*sources as usize);
                return [Routine::Convert]
                    .into_iter()
                    .chain(fused)
                    .map(|one| entry(one, log_width, log_block))
                    .collect();
            }
            Kernel::Limbs(body) => body,
        };
        if let Some(matrix) = body.matrix() {
            let one = entry(Routine::Matrix, 0, log_block);
            let parts = matrix.targets.div_ceil(MATRIX_TARGETS) as u32;
            return vec![Entry { blocks_per_record: parts * one.blocks_per_record, ..one }];
        }
        let Some((_, direction)) = body.transform() else { return vec![entry(Routine::Map, 2, log_block)] };
        let phases = match direction {
            Direction::Forward => [Routine::Columns(direction), Routine::Lines(direction)],
            Direction::Inverse => [Routine::Lines(direction), Routine::Columns(direction)],
        };
        // A cluster's tile leaves no shared memory for the words of seeded keys.
        let clusters = self.has(Variant::Clusters) && self.seeded(index).is_empty();
        let cluster =
            log_cluster_threads(log_n).filter(|_| clusters).map(|log| entry(Routine::Cluster(direction), 4, log));
        let needs_phases = cluster.is_none() || fuses && transforms_a_load(body);
        phases.into_iter().filter(|_| needs_phases).map(|phase| entry(phase, 4, log_block)).chain(cluster).collect()
    }

    pub fn calls(&self, schedule: &Schedule) -> Calls {
        let kernels = schedule.kernels().iter().enumerate();
        let entries: Vec<_> = kernels.map(|(index, kernel)| self.entries(index, kernel, schedule.log_n())).collect();
        let fused = match self.has(Variant::FusedConversion) {
            true => fusion::find(schedule),
            false => vec![Vec::new(); schedule.launches().len()],
        };
        let launches = schedule.launches().iter().zip(&fused).map(|(launch, fused)| {
            let own = &entries[launch.kernel];
            let routines: Vec<_> = own.iter().map(|entry| entry.routine).collect();
            let run = match (&routines[..], fused.contains(&true)) {
                ([Routine::Convert, ..], false) => 0..1,
                ([Routine::Convert, ..], true) => 1..2,
                ([.., Routine::Cluster(_)], false) => own.len() - 1..own.len(),
                (_, true) => usize::from(!fused.contains(&false))..2,
                (_, false) => 0..own.len(),
            };
            (launch.kernel, run)
        });
        Calls { launches: launches.collect(), entries, fused }
    }
}

/// The entry points that each launch of a schedule runs.
pub struct Calls {
    /// By kernel.
    entries: Vec<Vec<Entry>>,
    /// Each launch's kernel, and a range of its entry points.
    launches: Vec<(usize, Range<usize>)>,
    fused: Vec<Vec<bool>>,
}

impl Calls {
    /// They run one after the other, on the same records.
    pub fn of(&self, launch: usize) -> &[Entry] {
        let (kernel, run) = &self.launches[launch];
        &self.entries[*kernel][run.clone()]
    }

    /// Whether this conversion of a launch runs its targets' column phase, or this row has had its own run so.
    pub fn is_fused(&self, launch: usize, at: usize) -> bool {
        self.fused[launch].get(at) == Some(&true)
    }
}

/// Whether it is a conversion whose threads hold whole quads, as [`Routine::ConvertColumns`] needs.
fn converts_quads(kernel: &Kernel) -> bool {
    matches!(kernel, Kernel::Convert { sources, .. } if log_conversion_width(*sources as usize) == 2)
}

fn transforms_a_load(body: &Body) -> bool {
    body.ops.starts_with(&[Op::Load(0), Op::Transform(Direction::Forward, Value(0))])
}

/// The operands that a body could make from seeds: the loads that a block runs on neighbouring quads, which are all of a
/// map's, and those beside a transform's line phase.
pub fn seedable(body: &Body) -> impl Iterator<Item = u16> {
    let ops = match body.transform() {
        None if body.matrix().is_some() => &[],
        None => &body.ops[..],
        Some((at, Direction::Forward)) => &body.ops[at..],
        Some((at, Direction::Inverse)) => &body.ops[..at],
    };
    ops.iter().filter_map(|op| if let Op::Load(operand) = op { Some(*operand) } else { None })
}

/// The targets in each record of a conversion. A launch that would have `blocks` blocks with one record for each
/// conversion shares out their targets, until it fills the device.
pub fn targets_per_record(targets: usize, blocks: usize, multiprocessors: usize) -> usize {
    let parts = (multiprocessors * BLOCKS_PER_MULTIPROCESSOR).div_ceil(blocks);
    targets.div_ceil(parts.min(targets / MIN_TARGETS).max(targets.div_ceil(MAX_TARGETS)))
}

/// Whether the op has a word among a row's arguments: its Galois element, its shift or its scalar.
pub fn takes_argument(op: &Op) -> bool {
    matches!(op, Op::Gather(_) | Op::Plain(_) | Op::Weighted(_) | Op::Scalar(_))
}

/// The length of a row's arguments, which are in the ops' order. C++ has no empty arrays.
pub fn argument_words(ops: &[Op]) -> usize {
    ops.iter().filter(|op| takes_argument(op)).count().max(1)
}
