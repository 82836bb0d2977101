//! The ring, the primes, and each level's window and scale.

mod basis;
pub mod bootstrap;
pub(crate) mod derivation;
mod keys;
mod klss;
mod level;
mod masters;
mod ring;
mod uniform;

use cer_kernels::{MAX_LOG_N, MAX_PRIME, MIN_LOG_N, Modulus};
use serde::{Deserialize, Serialize};

use crate::bootstrap::Bootstrap;
use crate::require;
pub use basis::Basis;
pub use derivation::{Derivation, Route};
pub use keys::{KeyKind, KeySpec};
pub use klss::{KlssKey, auxiliary_bits};
pub use level::{Level, Scale};
pub use ring::Ring;
pub use uniform::{Draw, Seed, Uniform};

/// The most bits of modulus at which a ring of `2^log_n` keeps 128-bit security, for a uniform ternary secret and
/// errors of width 3.2 (the Security Guidelines for Implementing Homomorphic Encryption). Zero for a ring with no entry.
pub fn secure_bits(log_n: u32) -> f64 {
    match log_n {
        12 => 106.0,
        13 => 214.0,
        14 => 430.0,
        15 => 868.0,
        16 => 1747.0,
        17 => 3523.0,
        _ => 0.0,
    }
}

/// One level of the chain. The square of its scale, rescaled, is the scale of the level below.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LevelParameters {
    pub window: Basis,
    pub scale: Scale,
    /// The `P` of its key switches. A low level needs fewer primes there than a high one.
    pub special: Basis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    pub log_n: u32,
    /// The terminal primes in reverse, then the main primes, so that each level is a window; then the special primes.
    pub primes: Vec<u32>,
    /// The primes that only keys and key switches use.
    pub special: Basis,
    pub levels: Vec<LevelParameters>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
}

impl Parameters {
    pub fn n(&self) -> usize {
        1 << self.log_n
    }

    pub fn slots(&self) -> usize {
        self.n() / 2
    }

    pub fn window(&self, level: Level) -> Basis {
        self.levels[level.index()].window
    }

    pub fn scale(&self, level: Level) -> Scale {
        self.levels[level.index()].scale
    }

    pub fn special_at(&self, level: Level) -> Basis {
        self.levels[level.index()].special
    }

    /// The `P` of the switches to the sparse secret and back: just enough to exceed level 0 by a few bits.
    pub fn sparse_special(&self) -> Basis {
        let least = self.bits(self.window(Level(0))) + 4.0;
        let more =
            |basis: Basis, prime| if self.bits(basis) < least { basis | Basis::range(prime..prime + 1) } else { basis };
        self.special.iter().fold(Basis::EMPTY, more)
    }

    /// The highest level that a program's values can have.
    pub fn top(&self) -> Level {
        self.bootstrap.as_ref().map_or(Level(self.levels.len() as u32 - 1), |bootstrap| bootstrap.top)
    }

    pub fn modulus(&self, prime: usize) -> Modulus {
        Modulus::new(self.primes[prime])
    }

    /// The base-2 logarithm of the product of `basis`.
    pub fn bits(&self, basis: Basis) -> f64 {
        basis.iter().map(|prime| libm::log2(self.primes[prime].into())).sum()
    }

    /// The product of `to` over the product of `from`: what a rescale between them multiplies the scale by.
    pub fn ratio(&self, from: Basis, to: Basis) -> f64 {
        let product = |basis: Basis| basis.iter().map(|prime| f64::from(self.primes[prime])).product::<f64>();
        product(to - from) / product(from - to)
    }

    /// The product of `basis`, modulo the prime at `prime`.
    pub fn product(&self, basis: Basis, prime: usize) -> u32 {
        self.modulus(prime).product(basis.iter().map(|factor| self.primes[factor]))
    }

    /// The product of the other primes of `basis`, modulo the one at `prime`.
    pub fn cofactor(&self, basis: Basis, prime: usize) -> u32 {
        self.product(basis - Basis::range(prime..prime + 1), prime)
    }

    /// With more primes at the end of the list, which no level uses.
    pub fn with_primes(&self, more: &[u32]) -> Self {
        Self { primes: [&self.primes, more].concat(), ..self.clone() }
    }

    /// The NTT primes of a ring, from the largest down.
    pub fn largest_primes(log_n: u32) -> impl Iterator<Item = u32> {
        (1..MAX_PRIME).step_by(2 << log_n).rev().filter(move |&q| Modulus::supports(q, log_n))
    }

    /// The Galois element that rotates the slots `steps` to the left.
    pub fn rotation(&self, steps: usize) -> u32 {
        // The modulus divides 2^32.
        5u32.wrapping_pow((steps % self.slots()) as u32) % (2 << self.log_n)
    }

    /// Tells files made for these parameters from all others.
    pub fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new_derive_key("cer parameters 1");
        let bases = self.levels.iter().flat_map(|level| [level.window, level.special]).chain([self.special]);
        let words = [self.log_n, self.primes.len() as u32].into_iter().chain(self.primes.iter().copied());
        for word in words.chain(bases.flat_map(|basis| basis.iter().map(|prime| prime as u32).chain([u32::MAX]))) {
            hasher.update(&word.to_le_bytes());
        }
        hasher.finalize().to_hex()[..32].into()
    }

    pub fn check(&self) -> Result<(), String> {
        require((MIN_LOG_N..=MAX_LOG_N).contains(&self.log_n), "the ring size is out of range")?;
        require(self.primes.len() <= Basis::CAPACITY, "there are too many primes")?;
        let fresh = |(at, &q): (usize, &u32)| Modulus::supports(q, self.log_n) && !self.primes[..at].contains(&q);
        require(self.primes.iter().enumerate().all(fresh), "the moduli are not distinct NTT primes")?;
        let all = Basis::range(0..self.primes.len());
        require(!self.special.is_empty() && all.covers(self.special), "the special primes are not in the list")?;
        let sound = |level: &LevelParameters| !level.window.is_empty() && (all - self.special).covers(level.window);
        require(!self.levels.is_empty() && self.levels.iter().all(sound), "a level's window is not in the chain")?;
        let special = |level: &LevelParameters| !level.special.is_empty() && self.special.covers(level.special);
        require(self.levels.iter().all(special), "a level's special primes are not in the list")?;
        require(self.levels.iter().all(|level| level.scale.0.is_normal()), "a level has no scale")?;
        let fits = |bootstrap: &Bootstrap| bootstrap.is_valid(self.log_n, self.levels.len());
        require(self.bootstrap.iter().all(fits), "the bootstrap does not fit the chain")
    }
}
