//! The transforms of a set of parameters, and uniform polynomials from a public seed.

use std::sync::OnceLock;

use cer_kernels::simd::{Ntt, Simd};
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::Parameters;

/// Stands for the uniform half of a key.
pub type Seed = [u8; 32];

pub struct Ring {
    parameters: Parameters,
    ntts: Vec<OnceLock<Ntt>>,
}

impl Ring {
    pub fn new(parameters: &Parameters) -> Self {
        Self { parameters: parameters.clone(), ntts: parameters.primes.iter().map(|_| OnceLock::new()).collect() }
    }

    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    pub fn ntt(&self, prime: usize) -> &Ntt {
        self.ntts[prime].get_or_init(|| Ntt::new(Simd::widest(), self.parameters.modulus(prime), self.parameters.log_n))
    }

    /// Fills `limb` with uniform residues. Each (digit, prime) has a ChaCha12 stream of its own, so each expands alone.
    pub fn expand(&self, seed: &Seed, digit: usize, prime: usize, limb: &mut [u32]) {
        let q = self.parameters.primes[prime];
        let mut stream = ChaCha12Rng::from_seed(*seed);
        stream.set_stream((digit as u64) << 32 | u64::from(q));
        let (mask, mut filled, mut bytes) = (u32::MAX >> q.leading_zeros(), 0, [0; 1024]);
        while filled < limb.len() {
            stream.fill_bytes(&mut bytes);
            for &word in bytes.as_chunks().0.iter().take(limb.len() - filled) {
                limb[filled] = u32::from_le_bytes(word) & mask;
                filled += usize::from(limb[filled] < q);
            }
        }
    }
}
