//! The key-switching accelerator: its instruction set, its SystemVerilog, and a bench that runs that under Verilator.

mod bench;
mod design;
pub mod isa;
mod layout;
mod verilator;
mod vitis;

pub use bench::{Bench, Counts, Hbm};
pub use design::Design;
