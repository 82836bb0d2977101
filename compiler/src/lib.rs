//! The compiler from `.cer` source to a plan and its CUDA kernels.

pub mod cuda;
pub mod front;
pub mod tensor;
