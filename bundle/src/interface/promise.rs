//! What a bundle promises of its outputs.

use serde::{Deserialize, Serialize};

/// The ground on which each output is within its `within`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promise {
    Analysed,
    Calibrated,
    /// The plan has a nominal precision.
    None,
    /// Version 1 of the formats names no ground, and its runs check no assumption.
    #[default]
    Unguarded,
}

impl Promise {
    pub fn name(self) -> &'static str {
        match self {
            Self::Analysed => "analysed",
            Self::Calibrated => "calibrated",
            Self::None => "none",
            Self::Unguarded => "unguarded",
        }
    }
}
