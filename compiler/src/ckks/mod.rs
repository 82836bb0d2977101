//! The ckks IR: a value is a vector of slots, and after [`levels`] a ciphertext with a level and an exact scale.
//!
//! Slots are periodic. Whatever holds one period of them is read modulo its length. Until it is bound, a program is that
//! of one sample: see [`sharing`].

pub mod bind;
pub mod bootstrap_error;
pub mod chain;
pub mod compact;
pub mod compose;
pub mod evaluate;
pub mod interpret;
pub mod lazy_moddown;
pub mod levels;
pub mod matrices;
pub mod noise;
pub mod notes;
pub mod outline;
mod pairs;
mod print;
pub mod rotations;
pub mod sharing;
pub mod sine;
pub mod slots;
pub mod sums;
pub mod twins;
mod verify;

use std::sync::Arc;

use cer_bundle::plan::PlainRef;
use cer_bundle::{Basis, ClearProgram, Form, KeyKind, KeySpec, Level, Parameters, Phases, Plaintext, Recipe, Scale};
use serde::{Deserialize, Serialize};

pub use verify::verify;

use crate::graph;

pub type Function = graph::Function<Op, Type>;
pub type Node = graph::Node<Op, Type>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(usize),
    /// A clear value as a ciphertext that hides nothing.
    Trivial(PlainRef),
    Add,
    Sub,
    Neg,
    Mul,
    AddPlain(PlainRef),
    /// The sum of its arguments, each times its own plaintext.
    MulPlain(Vec<PlainRef>),
    /// The same, where each plaintext is stored modulo these primes only. [`compact`] makes it.
    MulCompact(Vec<PlainRef>, Vec<Basis>),
    /// The same, where the plaintexts were numbers and are now the weights in a few rows. [`matrices`] makes it. Its
    /// arguments may be wide, and the rescale that follows then leaves it wide.
    MulWeights(Vec<PlainRef>),
    /// One ciphertext of a matrix product or another linear map: the sum of its diagonals, each with its own plaintext.
    /// [`rotations`] spells it out.
    Linear(Vec<PlainRef>, Vec<Diagonal>),
    /// The product with a whole number, which is encoded at scale 1 and so costs no level.
    MulInteger(PlainRef),
    /// To the left.
    Rotate(usize),
    Conjugate,
    /// Twice the real part, for each of two [`twins`] in a ciphertext of its own.
    Part,
    /// Its argument, with both twins in one ciphertext again. The imaginary error of each then adds to the other's real one.
    Join,
    Relinearise,
    /// Divides a raised value by `P`.
    ModDown,
    /// To the level below; a raised value is divided by `P` in the same step.
    Rescale,
    /// To any lower level, and that level's scale.
    Drop,
    /// Its argument, with one of the module's notes for the error analysis.
    Note(usize),
    /// The real part of its argument, from the bootstrap's floor to its top. [`crate::bootstrap::expand`] makes it a call.
    Bootstrap(Refresh),
    /// From level 0 to the highest under the sparse secret, where each coefficient gains a few multiples of the old
    /// modulus; and back to the dense secret, with a rotation.
    Raise(usize),
    /// Of an earlier function, with the plaintexts that it takes. Only [`Op::Result`] may use it.
    Call(usize, Vec<PlainRef>),
    Result(usize),
}

/// `rotate(plaintext * rotate(argument, baby), giant)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Diagonal {
    pub giant: u32,
    /// An index into the node's arguments.
    pub argument: u32,
    pub baby: u32,
}

/// What a bootstrap must know of its argument. Placement fills it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Refresh {
    /// In slots, so with all the lanes of a batch.
    pub period: usize,
    /// No slot is much above 2 to this power.
    pub exponent: i32,
    /// Whether it gives the [`sine`] of each slot. Its exponent is then [`sine::EXPONENT`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_wide: bool,
}

impl Refresh {
    pub fn ordinary(period: usize, exponent: i32) -> Self {
        Self { period, exponent, is_wide: false }
    }

    /// What it makes of a slot, but for its error.
    pub fn apply(self, slot: f64) -> f64 {
        if self.is_wide { sine::of_slot(slot) } else { slot }
    }

    /// The slope of that at zero.
    pub fn gain(self) -> f64 {
        if self.is_wide { sine::slope() } else { 1.0 }
    }
}

impl Op {
    pub fn mul_plain(plain: PlainRef) -> Self {
        Op::MulPlain(vec![plain])
    }

    pub fn plaintexts(&self) -> &[PlainRef] {
        match self {
            Op::Trivial(plain) | Op::AddPlain(plain) | Op::MulInteger(plain) => std::slice::from_ref(plain),
            Op::MulPlain(all)
            | Op::MulCompact(all, _)
            | Op::MulWeights(all)
            | Op::Linear(all, _)
            | Op::Call(_, all) => all,
            _ => &[],
        }
    }

    pub fn plaintexts_mut(&mut self) -> &mut [PlainRef] {
        match self {
            Op::Trivial(plain) | Op::AddPlain(plain) | Op::MulInteger(plain) => std::slice::from_mut(plain),
            Op::MulPlain(all)
            | Op::MulCompact(all, _)
            | Op::MulWeights(all)
            | Op::Linear(all, _)
            | Op::Call(_, all) => all,
            _ => &mut [],
        }
    }

    pub fn key(&self, parameters: &Parameters) -> Option<KeyKind> {
        match *self {
            Op::Rotate(steps) => Some(KeyKind::Galois(parameters.rotation(steps))),
            Op::Conjugate => Some(KeyKind::Galois((2 << parameters.log_n) - 1)),
            Op::Raise(steps) => Some(KeyKind::FromSparse(parameters.rotation(steps))),
            Op::Relinearise => Some(KeyKind::Relinearise),
            _ => None,
        }
    }

    /// How many it stands for, if each product with a plaintext and each sum is one.
    pub fn operations(&self) -> usize {
        2 * self.plaintexts().len().max(1) - 1
    }

    pub fn switches_key(&self) -> bool {
        matches!(self, Op::Rotate(_) | Op::Conjugate | Op::Part | Op::Relinearise | Op::Raise(_))
    }

    pub fn refresh(&self) -> Option<Refresh> {
        if let Op::Bootstrap(refresh) = *self { Some(refresh) } else { None }
    }

    pub fn takes_level(&self) -> bool {
        matches!(self, Op::Mul | Op::MulPlain(_) | Op::Linear(..))
    }
}

/// The form of a ciphertext. It means nothing before [`levels`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Type {
    pub level: Level,
    /// Its scale is the square of its level's: a product that awaits its rescale.
    pub wide: bool,
    /// It has a third polynomial, for `s^2`.
    pub quadratic: bool,
    /// Its first two polynomials are `P` times as large, and modulo `PQ`: a key switch that awaits its division.
    pub raised: bool,
    /// Its `P` is the small one of the sparse secret's keys, and not its level's.
    pub sparse: bool,
}

impl Type {
    pub fn at(level: Level) -> Self {
        Self { level, ..Self::default() }
    }

    pub fn scale(self, parameters: &Parameters) -> Scale {
        let Scale(scale) = parameters.scale(self.level);
        Scale(if self.wide { scale * scale } else { scale })
    }

    /// The primes of its first polynomial.
    pub fn basis(self, parameters: &Parameters) -> Basis {
        parameters.window(self.level) | if self.raised { self.special(parameters) } else { Basis::EMPTY }
    }

    pub fn special(self, parameters: &Parameters) -> Basis {
        if self.sparse { parameters.sparse_special() } else { parameters.special_at(self.level) }
    }
}

/// How far the module has been lowered.
#[derive(Clone, Debug)]
pub enum Stage {
    /// Plain arithmetic on slots.
    Slots,
    /// Every type is set, and every key switch leaves a raised value.
    Levelled,
    /// Every plaintext has its scale and basis too.
    Bound(Parameters, Vec<KeySpec>),
}

#[derive(Clone, Debug)]
pub struct Module {
    /// Callees first. The last is the program.
    pub functions: Vec<Function>,
    pub plaintexts: Vec<Plaintext>,
    pub clear: ClearProgram,
    pub notes: Vec<Arc<notes::Note>>,
    pub sites: Vec<String>,
    pub stage: Stage,
    pub sharing: sharing::Sharing,
}

impl Module {
    pub fn new(main: Function, sites: Vec<String>) -> Self {
        let clear = ClearProgram::default();
        Self {
            functions: vec![main],
            plaintexts: Vec::new(),
            clear,
            notes: Vec::new(),
            sites,
            stage: Stage::Slots,
            sharing: Default::default(),
        }
    }

    pub fn main(&self) -> &Function {
        self.functions.last().expect("a module has its program")
    }

    pub fn main_mut(&mut self) -> &mut Function {
        self.functions.last_mut().expect("a module has its program")
    }

    /// Adds a plaintext that [`bind`] will give its scale and basis.
    pub fn add_plaintext(&mut self, recipe: Recipe) -> PlainRef {
        self.add_phased(recipe, None)
    }

    pub fn add_phased(&mut self, recipe: Recipe, phases: Option<Phases>) -> PlainRef {
        self.add(Plaintext::new(recipe, Form::Real, phases))
    }

    pub fn add(&mut self, plain: Plaintext) -> PlainRef {
        self.plaintexts.push(plain);
        PlainRef::Global(self.plaintexts.len() as u32 - 1)
    }

    /// In the program, where a sum of products with plaintexts counts as each product and each sum.
    pub fn operations(&self) -> usize {
        self.main().nodes.iter().map(|node| node.op.operations()).sum()
    }

    /// For each plaintext of a bound module, its primes, and the logarithm of how many times shorter than the ring its limbs are.
    pub fn plaintext_limbs(&self, is_periodic: bool) -> Vec<(Basis, u32)> {
        let shift = |period: usize| if is_periodic { self.bound().0.log_n - (2 * period).ilog2() } else { 0 };
        self.plaintexts.iter().map(|plain| (plain.basis, shift(plain.period))).collect()
    }

    /// The key switches of one run.
    pub fn key_switches(&self) -> usize {
        let mut counts = Vec::new();
        for function in &self.functions {
            let count = |node: &Node| match node.op {
                Op::Call(callee, _) => counts[callee],
                // All the rotations of one share its switch to the sparse secret.
                Op::Raise(0) => 2,
                ref op => usize::from(op.switches_key()),
            };
            counts.push(function.nodes.iter().map(count).sum::<usize>());
        }
        counts[counts.len() - 1]
    }

    /// What each bootstrap of the program is given, before they are expanded.
    pub fn refreshes(&self) -> impl Iterator<Item = Refresh> {
        refreshes(self.main())
    }

    /// The highest level in the program.
    pub fn depth(&self) -> usize {
        self.main().nodes.iter().map(|node| node.ty.level.index()).max().unwrap_or(0)
    }

    /// # Panics
    /// Before [`bind`].
    pub fn bound(&self) -> (&Parameters, &[KeySpec]) {
        let Stage::Bound(parameters, keys) = &self.stage else { panic!("the module has no parameters yet") };
        (parameters, keys)
    }
}

pub fn refreshes(function: &Function) -> impl Iterator<Item = Refresh> {
    function.nodes.iter().filter_map(|node| node.op.refresh())
}

/// For each node, how many rotations share its decomposition; 1 if it has its own, or needs none.
pub fn hoisted(function: &Function, hoisting: bool) -> Vec<usize> {
    let mut rotations = vec![0; function.nodes.len()];
    for node in function.nodes.iter().filter(|node| hoisting && matches!(node.op, Op::Rotate(_))) {
        rotations[node.args[0].index()] += 1;
    }
    let siblings = |node: &Node| match node.op {
        Op::Rotate(_) | Op::Conjugate => rotations[node.args[0].index()].max(1),
        _ => 1,
    };
    function.nodes.iter().map(siblings).collect()
}

/// The index of a plaintext in its module, inside a call that passed `passed`.
pub fn resolve(plain: PlainRef, passed: &[usize]) -> usize {
    match plain {
        PlainRef::Global(index) => index as usize,
        PlainRef::Parameter(index) => passed[index as usize],
    }
}
