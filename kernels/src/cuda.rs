//! The CUDA device code, as text for the code generator.
