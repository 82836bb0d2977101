//! Which ways a program's functions take.

use serde::{Deserialize, Serialize};

/// The ways to compute functions that pay in some programs only. The default is each function as it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    /// Whether a `max` compares many pairs at once, and a `softmax` squares where it can do without one.
    pub is_wide: bool,
    /// Whether a chain of functions of one value is fitted as a whole.
    pub fuses: bool,
    /// Whether independent branches share their functions.
    pub merges: bool,
    /// Whether each activation starts with a bootstrap, whose sine it undoes.
    pub folds: bool,
}

impl Form {
    pub fn with(self, other: Self) -> Self {
        Self {
            is_wide: self.is_wide | other.is_wide,
            fuses: self.fuses | other.fuses,
            merges: self.merges | other.merges,
            folds: self.folds | other.folds,
        }
    }
}
