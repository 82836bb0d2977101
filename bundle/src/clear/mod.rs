//! Real tensors and their operations in the clear: the float64 meaning of a program.
//!
//! The compiler folds constants with these operations, and the server evaluates public inputs with them. Results are
//! the same bits on every host: sums run in a fixed order, nothing is fused, and functions come from the `libm` crate.

mod dense;
mod inverse;
mod moves;
mod op;
mod products;
mod reduce;
mod scalar;
pub mod shape;
mod tensor;

pub use moves::Move;
pub use op::Op;
pub use scalar::{Binary, Unary};
pub use tensor::Tensor;
