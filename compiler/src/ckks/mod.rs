//! The ckks IR: a value is a vector of slots, and after [`levels`] a ciphertext with a level and an exact scale.
//!
//! Slots are periodic. Whatever holds one period of them is read modulo its length.

pub mod bind;
pub mod chain;
pub mod interpret;
pub mod lazy_moddown;
pub mod levels;
pub mod noise;
pub mod notes;
pub mod outline;
mod print;
pub mod probe;
pub mod slots;
mod verify;

use std::sync::Arc;

use cer_bundle::plan::PlainRef;
use cer_bundle::{Basis, ClearProgram, KeyKind, KeySpec, Level, Parameters, Plaintext, Recipe, Scale};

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
    MulPlain(PlainRef),
    /// The product with a whole number, which is encoded at scale 1 and so costs no level.
    MulInteger(PlainRef),
    /// To the left.
    Rotate(usize),
    Conjugate,
    Relinearise,
    /// Divides a raised value by `P`.
    ModDown,
    /// To the level below; a raised value is divided by `P` in the same step.
    Rescale,
    /// To any lower level, and that level's scale.
    Drop,
    /// Its argument, with one of the module's notes for the error analysis.
    Note(usize),
    /// Of an earlier function, with the plaintexts that it takes. Only [`Op::Result`] may use it.
    Call(usize, Vec<PlainRef>),
    Result(usize),
}

impl Op {
    pub fn plaintexts_mut(&mut self) -> &mut [PlainRef] {
        match self {
            Op::Trivial(plain) | Op::AddPlain(plain) | Op::MulPlain(plain) | Op::MulInteger(plain) => {
                std::slice::from_mut(plain)
            }
            Op::Call(_, plaintexts) => plaintexts,
            _ => &mut [],
        }
    }

    pub fn key(&self, parameters: &Parameters) -> Option<KeyKind> {
        match *self {
            Op::Rotate(steps) => Some(KeyKind::Galois(parameters.rotation(steps))),
            Op::Conjugate => Some(KeyKind::Galois((2 << parameters.log_n) - 1)),
            Op::Relinearise => Some(KeyKind::Relinearise),
            _ => None,
        }
    }

    pub fn switches_key(&self) -> bool {
        matches!(self, Op::Rotate(_) | Op::Conjugate | Op::Relinearise)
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
        parameters.window(self.level) | if self.raised { parameters.special } else { Basis::EMPTY }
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
}

impl Module {
    pub fn new(main: Function, sites: Vec<String>) -> Self {
        let (plaintexts, clear, notes) = Default::default();
        Self { functions: vec![main], plaintexts, clear, notes, sites, stage: Stage::Slots }
    }

    pub fn main(&self) -> &Function {
        self.functions.last().expect("a module has its program")
    }

    pub fn main_mut(&mut self) -> &mut Function {
        self.functions.last_mut().expect("a module has its program")
    }

    /// Adds a plaintext that [`bind`] will give its scale and basis.
    pub fn add_plaintext(&mut self, recipe: Recipe) -> PlainRef {
        self.plaintexts.push(Plaintext { period: recipe.period, recipe, scale: Scale(1.0), basis: Basis::EMPTY });
        PlainRef::Global(self.plaintexts.len() as u32 - 1)
    }

    /// # Panics
    /// Before [`bind`].
    pub fn bound(&self) -> (&Parameters, &[KeySpec]) {
        let Stage::Bound(parameters, keys) = &self.stage else { panic!("the module has no parameters yet") };
        (parameters, keys)
    }
}

/// The index of a plaintext in its module, inside a call that passed `passed`.
pub fn resolve(plain: PlainRef, passed: &[usize]) -> usize {
    match plain {
        PlainRef::Global(index) => index as usize,
        PlainRef::Parameter(index) => passed[index as usize],
    }
}
