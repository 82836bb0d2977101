//! The transforms of a set of parameters.

use std::sync::OnceLock;

use cer_kernels::simd::{Ntt, Simd};

use crate::{Parameters, Seed, Uniform};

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

    /// One limb of the uniform polynomial that a seed gives for a digit.
    pub fn uniform(&self, seed: &Seed, digit: usize, prime: usize) -> Uniform {
        Uniform { seed: *seed, digit: digit as u32, q: self.parameters.primes[prime] }
    }
}
