//! Modular arithmetic, NTT, base conversion and automorphisms, for SIMD units and GPUs.
