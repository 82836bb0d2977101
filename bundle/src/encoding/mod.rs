//! From tensors to slots and polynomials: layouts, the encoder, and plaintexts as recipes.

mod domain;
pub mod encoder;
pub mod float32;
mod index_map;
mod layout;
mod mapped;
mod phases;
mod plaintext;
mod recipe;
pub mod trim;

pub use domain::{Domain, nearest_multiple};
pub use index_map::{IndexMap, Run};
pub use layout::{Diagonals, Imaginary, Layout};
pub(crate) use mapped::WEIGHTS;
pub use mapped::{Mapped, MappedSource};
pub use phases::{Diagonal, Phases};
pub use plaintext::{Form, Plaintext};
pub use recipe::{ClearId, ClearNode, ClearProgram, Recipe};
