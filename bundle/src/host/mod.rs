//! What the other crates need of the machine that they run on.

pub mod hashed;
pub mod interrupt;
mod memory;
pub mod vectors;

pub use memory::{available_memory, has_memory_to_spare, require_disk, require_memory, size};
