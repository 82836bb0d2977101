//! The compiler from `.cer` source to a plan and its CUDA kernels.
//!
//! [`compile`] has two halves: `search` makes the [`Decisions`], and [`lower`] goes through the passes as they say.

pub mod account;
pub mod bootstrap;
mod calibration;
pub mod ckks;
mod compile;
pub mod cost;
pub mod cuda;
pub mod decisions;
mod estimate;
pub mod fit;
pub mod front;
mod general;
pub mod graph;
mod guard;
mod interface;
pub mod limb;
mod options;
mod pack;
mod pipeline;
pub mod poly;
mod positions;
mod search;
pub mod source;
pub mod split;
mod stage;
pub mod switching;
pub mod tensor;
pub mod workloads;

pub use calibration::advice::advice;
pub use calibration::{Samples, calibrate};
pub use compile::{Compiled, Simulated, compile};
pub use decisions::Decisions;
pub use general::General;
pub use options::{KeySwitch, Nominal, Options, Pass};
pub use pipeline::{Lowered, lower};
pub use search::Effort;
pub use stage::{Ir, Observer, STAGES};
