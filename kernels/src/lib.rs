//! Modular arithmetic, NTT, base conversion and automorphisms, for SIMD units and GPUs.
//!
//! [`reference`] defines what each primitive computes. The SIMD code and the CUDA code give the same words.

mod conversion;
pub mod cuda;
mod modulus;
pub mod reference;
pub mod simd;

pub use conversion::{Conversion, FRACTION_BITS, MAX_SOURCES};
pub use modulus::{MAX_PRIME, MIN_PRIME, Modulus};

/// The smallest ring that the kernels handle. Rings this small are insecure and serve tests only.
pub const MIN_LOG_N: u32 = 10;
/// The largest ring that the kernels handle.
pub const MAX_LOG_N: u32 = 17;
/// The most products in one lazy sum: sixteen products of 30-bit words fit 64 bits.
pub const MAX_TERMS: usize = 16;

/// Reverses the low `bits` bits of `index`.
pub fn bit_reverse(index: usize, bits: u32) -> usize {
    index.reverse_bits().checked_shr(usize::BITS - bits).unwrap_or(0)
}
