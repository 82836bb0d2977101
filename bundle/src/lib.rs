//! What the compiler, the client and the runtime share, in a module for each job.
//!
//! Every polynomial that leaves this crate is in the NTT domain and in Montgomery form, one limb after another in the
//! order of its [`Basis`].

pub mod clear;
pub mod data;
mod encoding;
pub mod files;
pub mod host;
mod interface;
mod parameters;
pub mod plan;

pub use encoding::{
    ClearId, ClearNode, ClearProgram, Diagonal, Diagonals, Domain, Form, Imaginary, IndexMap, Layout, Mapped,
    MappedSource, Phases, Plaintext, Recipe, Run, encoder, float32, nearest_multiple, trim,
};
pub use files::KeyForm;
pub use host::{hashed, interrupt, vectors};
pub use interface::{
    ClientSpec, Encoding, Guard, InputSpec, LabelSpec, OutputSpec, Premise, Promise, PublicSpec, TensorSpec,
};
pub use parameters::{
    Basis, Derivation, Draw, KeyKind, KeySpec, KlssKey, Level, LevelParameters, Parameters, Ring, Route, Scale, Seed,
    Uniform, auxiliary_bits, bootstrap, secure_bits,
};
pub use plan::Accelerator;

/// A refusal, in words for the user: it names the file or the input, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// Told how many of how many parts of a long step are done.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
