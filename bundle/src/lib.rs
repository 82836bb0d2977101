//! Parameters, layouts, the encoder, the plan and every file format.
//!
//! Every polynomial that leaves this crate is in the NTT domain and in Montgomery form, one limb after another in the
//! order of its [`Basis`].

mod accelerator;
mod basis;
pub mod bootstrap;
pub mod clear;
pub mod data;
pub mod encoder;
pub mod files;
mod guard;
pub mod hashed;
pub mod host;
pub mod interrupt;
mod klss;
mod layout;
mod level;
mod mapped;
mod parameters;
mod phases;
pub mod plan;
mod promise;
mod recipe;
mod ring;
mod spec;
mod uniform;
pub mod vectors;

pub use accelerator::Accelerator;
pub use basis::Basis;
pub use guard::{Guard, Premise};
pub use klss::{KlssKey, auxiliary_bits};
pub use layout::{IndexMap, Layout, Run};
pub use level::{Level, Scale};
pub use mapped::{Mapped, MappedSource};
pub use parameters::{LevelParameters, Parameters, secure_bits};
pub use phases::{Diagonal, Phases};
pub use promise::Promise;
pub use recipe::{ClearId, ClearNode, ClearProgram, Plaintext, Recipe};
pub use ring::Ring;
pub use spec::{ClientSpec, Domain, Encoding, InputSpec, KeyKind, KeySpec, OutputSpec, PublicSpec, TensorSpec};
pub use uniform::{Draw, Seed, Uniform};

/// A refusal, in words for the user: it names the file or the input, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// Told how many of how many parts of a long step are done.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
