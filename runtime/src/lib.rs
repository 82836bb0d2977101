//! Runs a plan on SIMD threads or as a CUDA graph.

pub mod cuda;
mod device;

pub use device::{Device, DeviceError};
