//! What the other crates need of the machine that they run on.

pub mod hashed;
pub mod interrupt;
mod memory;
mod system;
pub mod vectors;

pub use memory::{has_memory_to_spare, require_disk, require_memory, size};
pub use system::available_memory;
