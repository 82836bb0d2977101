//! What a set of parameters says of its bootstrap.

use serde::{Deserialize, Serialize};

use crate::Level;

/// The coefficients that are not zero in the sparse secret, which a ciphertext is under while its modulus is raised.
pub const SPARSE_WEIGHT: usize = 32;
/// The most multiples of the lowest modulus that a bootstrap can take out of a coefficient.
pub const MOST_WRAPS: i32 = 14;

/// The most bits of modulus at which the sparse secret keeps 128-bit security (Dumezy's estimates, with Ogilvie's hybrid
/// attack; `docs/internals/bootstrapping.md` holds them against Hou and Jiang's). The largest ring has no estimate, and takes that of
/// the one below.
pub fn sparse_secure_bits(log_n: u32) -> f64 {
    match log_n {
        15 => 164.0,
        16 | 17 => 349.0,
        _ => 0.0,
    }
}

/// The base-2 logarithm of the probability that one bootstrap fails: that a coefficient wraps more than
/// [`MOST_WRAPS`] times.
///
/// The wraps are a rounded sum of `h` uniform numbers on `±1/2`, which comes within `d` of one of its two ends with
/// probability at most `2 d^h / h!`.
pub fn failure_bits(log_n: u32) -> f64 {
    let weight = SPARSE_WEIGHT as f64;
    let distance = weight / 2.0 - (f64::from(MOST_WRAPS) + 0.5);
    f64::from(log_n + 1) + weight * libm::log2(distance) - libm::lgamma(weight + 1.0) / std::f64::consts::LN_2
}

/// Some consecutive stages of the encoder's Fourier transform, as one matrix and one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Matrix {
    pub stages: u32,
    /// Its diagonals share this many rotations of the input. With as many as it has, there is no giant step.
    pub baby_steps: u32,
}

/// EvalMod: a cosine's even Chebyshev series, and then doublings of the angle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sine {
    pub degree: u32,
    pub doublings: u32,
    /// Whether two more levels undo the sine's cubic term.
    pub arcsine: bool,
}

/// A bootstrap takes a ciphertext at [`Bootstrap::floor`] and returns it at `top`. The levels above `top` are its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub top: Level,
    /// The lowest modulus over the largest message.
    pub ratio: f64,
    /// SlotsToCoeffs and CoeffsToSlots, each from the transform's first stage on.
    pub down: Vec<Matrix>,
    pub up: Vec<Matrix>,
    /// The rotations by the highest `head` bits of a slot's number are made on the way back from the sparse secret,
    /// each through a key of one digit. If the longest period has some of those bits, they are the last matrix of `up`.
    pub head: u32,
    pub sine: Sine,
    /// A second pass bootstraps the error of the first, and takes it away.
    pub passes: u32,
    /// Whether the trace and the baby steps of CoeffsToSlots repeat one rotation where they could hoist several. That
    /// takes far fewer keys, and more time (Kim et al., 2022).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chained: bool,
}

impl Bootstrap {
    pub fn floor(&self) -> Level {
        Level(self.down.len() as u32)
    }

    /// The levels that a program can spend between two bootstraps.
    pub fn levels_left(&self) -> u32 {
        self.top.0 - self.floor().0
    }

    /// The most slots that its matrices have stages for.
    pub fn longest_period(&self) -> usize {
        let stages = |matrices: &[Matrix]| matrices.iter().map(|matrix| matrix.stages).sum::<u32>();
        1 << stages(&self.down).min(stages(&self.up))
    }

    /// The level at which EvalMod begins.
    pub fn middle(&self) -> Level {
        Level(self.top.0 + self.sine.depth())
    }

    /// The level to which the modulus is raised.
    pub fn summit(&self) -> Level {
        Level(self.middle().0 + self.up.len() as u32)
    }

    pub(crate) fn is_valid(&self, log_n: u32, levels: usize) -> bool {
        let transform = |matrices: &[Matrix]| {
            let sound = |matrix: &Matrix| matrix.stages < log_n && matrix.baby_steps.is_power_of_two();
            (1..=log_n as usize).contains(&matrices.len())
                && matrices.iter().all(sound)
                && matrices.iter().map(|matrix| matrix.stages).sum::<u32>() < log_n
        };
        let Sine { degree, doublings, .. } = self.sine;
        self.head < log_n.min(8)
            && (transform(&self.down) && transform(&self.up) && self.ratio >= 4.0 && (1..=2).contains(&self.passes))
            && ((2..256).contains(&degree) && doublings < 16 && (self.floor().0..levels as u32).contains(&self.top.0))
            && self.summit().index() + 1 == levels
    }
}

impl Sine {
    pub fn depth(self) -> u32 {
        self.degree.ilog2() + 1 + self.doublings + 2 * u32::from(self.arcsine)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bootstrap_fails_less_often_than_once_in_2_to_the_80() {
        assert!((-82.0..-81.9).contains(&super::failure_bits(16)) && super::failure_bits(17) < -80.0);
    }
}
