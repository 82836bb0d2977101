//! The plan: what the compiler hands to a runtime. It knows limbs, kernels and buffers, and nothing of CKKS.
//!
//! A limb is `N` words modulo one prime, each in `[0, q)`. A function lists its steps in an order that is correct when
//! run one at a time; [`Schedule`] inlines the calls, checks every operand, and derives the DAG from what each launch
//! reads and writes. No edge is stored, so none can be missing.
//!
//! On several devices each has a [`Rank`] with functions of its own, and [`Split`] checks that they fit together.

pub mod abi;
mod accelerator;
mod collective;
mod extent;
mod hazards;
mod inline;
pub mod interpret;
mod join;
mod kernel;
mod print;
mod schedule;
mod split;
mod stages;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use accelerator::Accelerator;
pub use collective::{Collective, Exchange, Group, MAX_DEVICES, MAX_SUMMANDS, Message, Pattern};
pub use kernel::{Body, Direction, Kernel, MAX_OPERANDS, Matrix, Op, Value};
pub use schedule::{Block, Job, Launch, Place, Region, Row, Schedule, Work};
pub use split::{Meeting, Rank, Share, Split};
pub use stages::{Cut, Stage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub log_n: u32,
    pub primes: Vec<u32>,
    /// Those of the primes that only hold whole numbers, far below the product of the first few of them. A value in these
    /// comes from a conversion or a key, and goes to an exact conversion, which its one scalar factor only prepares. So a
    /// back end may hold the same numbers in other primes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auxiliary: Vec<u32>,
    /// The number of limbs in each key.
    pub keys: Vec<u32>,
    pub plaintexts: Vec<PlainSize>,
    pub kernels: Vec<Kernel>,
    /// A function calls only earlier ones, and the last is the program.
    pub functions: Vec<Function>,
    /// Empty for one device. With several, the program has no steps, and each rank's function does its part of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// Source positions with their call chains, which steps name by index.
    pub sites: Vec<String>,
    /// Whether a CPU may run each prime's rows of several launches together, and not launch after launch.
    pub batched: bool,
    /// Whether a CPU may fetch keys and plaintexts from memory while it computes earlier transforms.
    pub co_scheduled: bool,
    #[serde(default)]
    pub abi: abi::Abi,
}

/// A plaintext stores `N >> shift` words a limb; word `i` of the limb is stored word `i >> shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlainSize {
    pub limbs: u32,
    pub shift: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    /// The number of limbs in each argument. A function never writes to one.
    pub arguments: Vec<u32>,
    pub results: Vec<u32>,
    /// The limbs of pool that a call needs, the frames of its own calls included.
    pub frame: u32,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    pub site: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// One launch of a [`Kernel::Limbs`] over every limb of every segment.
    Limbs {
        kernel: u32,
        segments: Vec<Segment>,
    },
    /// One launch of a [`Kernel::Convert`].
    Convert {
        kernel: u32,
        conversions: Vec<Transfer>,
    },
    /// One launch of [`Kernel::Collective`].
    Collective {
        kernel: u32,
        collective: Collective,
    },
    Call(Call),
}

/// Consecutive primes whose limbs lie side by side in each operand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub primes: Range<u32>,
    /// Where the first prime's limb is, for each operand of the kernel.
    pub operands: Vec<Operand>,
    /// For each scalar of the kernel, one word a prime.
    pub scalars: Vec<Vec<u32>>,
}

/// The limbs that one base conversion reads and writes, as ranges of primes with their first limbs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub from: Vec<(Range<u32>, Operand)>,
    pub to: Vec<(Range<u32>, Operand)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: u32,
    pub arguments: Vec<Operand>,
    pub results: Vec<Operand>,
    pub plaintexts: Vec<PlainRef>,
    /// Where the callee's frame starts in the caller's.
    pub frame: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operand {
    pub space: Space,
    pub limb: u32,
    /// The automorphism that an [`Op::Gather`] applies; 1 for every other operand.
    pub galois: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Space {
    Frame,
    Argument(u32),
    Result(u32),
    Key(u32),
    Plain(PlainRef),
}

/// A plaintext of the plan, or one that the caller passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PlainRef {
    Global(u32),
    Parameter(u32),
}

/// Why a plan cannot run.
#[derive(Debug, thiserror::Error)]
#[error("the plan (plan.bin) cannot run: {0}")]
pub struct InvalidPlan(String);

fn require(holds: bool, otherwise: &str) -> Result<(), InvalidPlan> {
    if holds { Ok(()) } else { Err(InvalidPlan(otherwise.into())) }
}
