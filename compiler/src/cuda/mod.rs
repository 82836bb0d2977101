//! CUDA code generation.
