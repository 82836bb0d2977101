//! The limb IR: a value is a set of limbs in a buffer, and a step is one launch.
//!
//! Words are in Montgomery form but between an inverse transform and its conversion. Each buffer is written by one task.
//!
//! There is one list of steps for all devices, so they cannot differ on the order of its collectives. Each device does a
//! step's work on the limbs that it holds.

mod arena;
pub mod cache_batching;
pub mod co_scheduling;
pub mod collectives;
mod cut;
pub mod early;
mod exchanges;
mod fuse;
pub mod horizontal;
pub mod interpret;
mod lower;
mod pool;
mod print;
mod project;
mod to_plan;
mod verify;
pub mod vertical;

use std::ops::Range;

use cer_bundle::plan::{Body, Op, PlainRef, Space};
use cer_bundle::{Basis, Parameters};

pub use lower::lower;
pub use to_plan::to_plan;
pub use verify::verify;

use crate::cost::Machine;
use crate::graph::Site;
use crate::split::Spread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);

impl BufferId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where some limbs are stored: a prime's limb is number `first + layout.position(prime)` of the space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub space: Space,
    pub first: usize,
    pub layout: Basis,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub limbs: Basis,
    pub spread: Spread,
    /// The buffer's address, if it is part of a result. The pool places the other buffers.
    pub home: Option<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Buffer(BufferId),
    /// An argument, a key or a plaintext.
    Fixed(Address),
}

/// A polynomial whose limbs may lie in several places, in disjoint pieces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View(pub Vec<(Basis, Source)>);

impl View {
    pub fn limbs(&self) -> Basis {
        self.0.iter().map(|piece| piece.0).collect()
    }

    pub fn restrict(&self, limbs: Basis) -> View {
        View(self.0.iter().map(|&(own, source)| (own & limbs, source)).filter(|piece| !piece.0.is_empty()).collect())
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.0.iter().filter_map(|piece| if let Source::Buffer(buffer) = piece.1 { Some(buffer) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub view: View,
    /// The Galois element that the operand is gathered by, or 1 for a plain access.
    pub galois: u32,
}

/// One body, run on each of a set of limbs. A store's operand is one whole buffer.
#[derive(Clone, Debug)]
pub struct Task {
    pub limbs: Basis,
    /// The devices that run the task, and that hold all its buffers.
    pub spread: Spread,
    pub body: Body,
    pub operands: Vec<Operand>,
    /// For each scalar of the body, one word a limb.
    pub scalars: Vec<Vec<u32>>,
}

impl Task {
    /// Each op that touches memory, with its operand.
    pub fn accesses(&self) -> impl Iterator<Item = (&Op, &Operand)> {
        self.body.accesses().zip(&self.operands)
    }

    pub fn reads(&self) -> impl Iterator<Item = (&Op, &Operand)> {
        self.accesses().filter(|(op, _)| !matches!(op, Op::Store(..)))
    }

    pub fn writes(&self) -> impl Iterator<Item = BufferId> {
        self.accesses().filter(|(op, _)| matches!(op, Op::Store(..))).flat_map(|(_, operand)| operand.view.buffers())
    }
}

/// Fills a buffer from one that lies elsewhere, or with the sum of several, which must then be loaded before any other use.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub from: Vec<(View, Spread)>,
    pub to: BufferId,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// Independent tasks with one body.
    Tasks(Vec<Task>),
    /// Independent base conversions.
    Convert { exact: bool, conversions: Vec<(View, BufferId)> },
    /// Independent transfers, as one of NCCL's groups.
    Collective(Vec<Transfer>),
    /// A call of an earlier function. Each argument is one piece, whose limbs lie side by side.
    Call { function: usize, arguments: Vec<View>, results: Vec<BufferId>, plaintexts: Vec<PlainRef> },
}

#[derive(Clone, Debug)]
pub struct Step {
    pub work: Work,
    pub site: Site,
}

impl Step {
    /// Whether the step is a kernel, and so may be in a [`Stage`].
    pub fn computes(&self) -> bool {
        matches!(self.work, Work::Tasks(_) | Work::Convert { .. })
    }

    fn is_empty(&self) -> bool {
        match &self.work {
            Work::Tasks(tasks) => tasks.is_empty(),
            Work::Convert { conversions, .. } => conversions.is_empty(),
            Work::Collective(transfers) => transfers.is_empty(),
            Work::Call { .. } => false,
        }
    }

    pub fn views(&self) -> Vec<&View> {
        match &self.work {
            Work::Tasks(tasks) => tasks.iter().flat_map(Task::reads).map(|(_, operand)| &operand.view).collect(),
            Work::Convert { conversions, .. } => conversions.iter().map(|(view, _)| view).collect(),
            Work::Collective(transfers) => transfers.iter().flat_map(|each| &each.from).map(|(view, _)| view).collect(),
            Work::Call { arguments, .. } => arguments.iter().collect(),
        }
    }

    /// The buffers that the step reads. A buffer appears once for each piece that is read from it.
    pub fn reads(&self) -> Vec<BufferId> {
        self.views().into_iter().flat_map(View::buffers).collect()
    }

    pub fn writes(&self) -> Vec<BufferId> {
        match &self.work {
            Work::Tasks(tasks) => tasks.iter().flat_map(Task::writes).collect(),
            Work::Convert { conversions, .. } => conversions.iter().map(|&(_, buffer)| buffer).collect(),
            Work::Collective(transfers) => transfers.iter().map(|transfer| transfer.to).collect(),
            Work::Call { results, .. } => results.clone(),
        }
    }
}

/// Base conversions, and the tasks between them and the next. A task needs only its own prime of what the stage makes.
#[derive(Clone, Debug)]
pub struct Stage {
    /// Consecutive ranges of steps, each with primes of its own.
    pub parts: Vec<Range<usize>>,
    /// Whether the pool must let each part run beside the next.
    pub overlapped: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub arguments: Vec<(Basis, Spread)>,
    pub results: Vec<(Basis, Spread)>,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    /// The stages in order, where horizontal fusion has made any. A call or a collective is in no stage.
    pub stages: Vec<Stage>,
}

impl Function {
    pub fn view(&self, buffer: BufferId) -> View {
        View(vec![(self.buffers[buffer.index()].limbs, Source::Buffer(buffer))])
    }

    /// The buffer that `view` is the whole of.
    pub fn whole(&self, view: &View) -> Option<BufferId> {
        view.buffers().next().filter(|&buffer| self.view(buffer) == *view)
    }

    /// A mask with one bit for each device that sends or receives in these transfers.
    fn devices_of(&self, transfers: &[Transfer]) -> u32 {
        let sources = transfers.iter().flat_map(|transfer| &transfer.from).map(|(_, spread)| *spread);
        let targets = transfers.iter().map(|transfer| self.buffers[transfer.to.index()].spread);
        sources.chain(targets).fold(0, |mask, spread| mask | spread.mask())
    }

    /// How many devices share the work of these steps.
    fn devices_at(&self, steps: &[Step]) -> usize {
        let spreads = steps.iter().flat_map(Step::writes).map(|buffer| self.buffers[buffer.index()].spread);
        spreads.fold(0, |mask, spread| mask | spread.mask()).count_ones().max(1) as usize
    }
}

#[derive(Clone, Debug)]
pub struct Module {
    /// The functions, callees first. The last is the program.
    pub functions: Vec<Function>,
    pub parameters: Parameters,
    pub sites: Vec<String>,
    pub devices: usize,
    /// The number of devices in a team.
    pub team: usize,
}

impl Module {
    /// The limbs that fit [`Machine::batch_bytes`], summed over all the module's devices.
    fn batch_limbs(&self, machine: &Machine) -> usize {
        (machine.batch_bytes / (4 * self.parameters.n() as u64)) as usize * self.devices
    }
}

/// The first device of the team that has every device in the mask `devices`, if one team has them all.
fn team_of(devices: u32, team: usize) -> Option<usize> {
    let [first, last] = [devices.trailing_zeros(), devices.ilog2()].map(|device| device as usize / team * team);
    (first == last).then_some(first)
}
