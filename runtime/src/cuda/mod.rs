//! The CUDA back end: NVRTC compiles the bundle's kernels, and one graph runs the schedule.
//!
//! Every NVIDIA library is loaded at run time. A machine that lacks one gets an error, and still runs on its CPU.

mod cache;
mod device;
mod doctor;
mod driver;
mod graph;
mod libraries;
mod nvrtc;
mod records;

pub use device::CudaDevice;
pub use doctor::{Finding, available, doctor};
pub use nvrtc::{Compiled, KernelUsage, compile};
