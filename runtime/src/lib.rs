//! Runs a plan on SIMD threads, as CUDA graphs, or on any other [`Device`]. It never sees a secret key.

mod cpu;
pub mod cuda;
pub mod dataflow;
mod device;
mod host;
mod model;
mod nvtx;
mod profile;
pub mod self_test;

pub use cpu::{CpuDevice, StagedDevice};
pub use device::{Device, DeviceError, Polynomials, StowedKeys};
pub use model::{Backend, Encoded, Groups, Held, LoadedKeys, LoadedModel, PinnedKeys, Request};
pub use profile::Profile;
