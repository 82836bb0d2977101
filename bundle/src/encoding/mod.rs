//! From tensors to slots and polynomials: layouts, the encoder, and plaintexts as recipes.

mod domain;
pub mod encoder;
mod layout;
mod mapped;
mod phases;
mod recipe;

pub use domain::Domain;
pub use layout::{IndexMap, Layout, Run};
pub(crate) use mapped::WEIGHTS;
pub use mapped::{Mapped, MappedSource};
pub use phases::{Diagonal, Phases};
pub use recipe::{ClearId, ClearNode, ClearProgram, Plaintext, Recipe};
