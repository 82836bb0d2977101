//! An accelerator as data: what the cost model tunes for, and what the simulator builds.

use serde::{Deserialize, Serialize};

use crate::require;

/// Of each part.
const MOST: u32 = 1 << 20;

/// A word has 64 bits: two residues of different primes, or one of a 62-bit prime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accelerator {
    pub hertz: f64,
    pub hbm_bytes: u64,
    pub hbm_bytes_per_second: f64,
    /// Each takes one word a cycle, for a multiply-add, or two for a butterfly.
    pub compute_units: u32,
    /// Whether a unit has a Solinas core beside its two narrow cores. KLSS then computes modulo 62-bit primes.
    pub solinas_cores: bool,
    /// The words that enter the permutation network in a cycle.
    pub network_words: u32,
    /// The stages of a transform between two of its passes through the network.
    pub stages_per_pass: u32,
    /// Each has two ports, and `bank_rows` rows of `bank_words` words.
    pub banks: u32,
    pub bank_words: u32,
    pub bank_rows: u32,
    /// The cycles from a unit's last input to its last output, and likewise for HBM.
    pub core_latency: u32,
    pub hbm_latency: u32,
}

impl Accelerator {
    /// The rows of a limb. A smaller ring leaves lanes unused.
    pub const LEAST_ROWS: usize = 32;

    pub fn check(&self) -> Result<(), String> {
        let rates = [self.hertz, self.hbm_bytes_per_second];
        require(rates.iter().all(|rate| (1e3..=1e18).contains(rate)), "the accelerator's rates are out of range")?;
        let counts = [self.compute_units, self.stages_per_pass, self.banks, self.bank_words, self.bank_rows];
        require(counts.iter().all(|count| (1..=MOST).contains(count)), "the accelerator's counts go from 1 to 2^20")?;
        require(self.network_words.is_power_of_two(), "the accelerator's `network_words` must be a power of two")
    }

    /// The lanes of the network that a limb uses. Each half of a limb has a row in every half bank.
    pub fn lanes(&self, log_n: u32) -> usize {
        (self.network_words as usize).min((1 << log_n) / Self::LEAST_ROWS)
    }

    /// The same machine with so many lanes, and as much scratchpad and bandwidth for a limb's pass.
    pub fn with_lanes(&self, lanes: u32) -> Self {
        let words = u64::from(self.bank_words) * u64::from(self.bank_rows);
        Self {
            compute_units: lanes,
            network_words: lanes,
            bank_words: lanes,
            bank_rows: (words / u64::from(lanes)).clamp(1, MOST.into()) as u32,
            hbm_bytes_per_second: self.hbm_bytes_per_second * f64::from(lanes) / f64::from(self.network_words),
            ..*self
        }
    }

    /// The stages in each pass of a forward transform.
    pub fn passes(&self, log_n: u32) -> Vec<u32> {
        let most = self.stages_per_pass.min(log_n - self.lanes(log_n).ilog2());
        (0..log_n).step_by(most as usize).map(|done| most.min(log_n - done)).collect()
    }

    pub fn scratchpad_bytes(&self) -> u64 {
        8 * u64::from(self.banks) * u64::from(self.bank_words) * u64::from(self.bank_rows)
    }
}
