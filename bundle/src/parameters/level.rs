//! A ciphertext's level and scale.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How many more times a ciphertext can be rescaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(pub u32);

impl Level {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn above(self) -> Level {
        Level(self.0 + 1)
    }

    pub fn below(self) -> Level {
        Level(self.0 - 1)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

/// The factor between a value and the integers that encode it. It is negative where a sign was folded into it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale(pub f64);

impl Scale {
    pub fn bits(self) -> f64 {
        libm::log2(self.0.abs())
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}2^{:.2}", if self.0 < 0.0 { "-" } else { "" }, self.bits())
    }
}
