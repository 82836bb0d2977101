//! Runs a plan on SIMD threads or as a CUDA graph.
