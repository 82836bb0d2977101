//! Every choice that compiling a program takes, as one value. [`crate::search`] makes it, and [`crate::lower`] follows it.

use std::collections::BTreeSet;
use std::fmt;

use cer_bundle::Level;
use cer_bundle::plan::abi::Variants;
use serde::{Deserialize, Serialize};

use crate::bootstrap::place::Placed;
use crate::ckks::chain::Chain;
use crate::ckks::compose::Paths;
pub use crate::fit::Form;
use crate::fit::{Budget, Library};
use crate::guard::Leeway;
use crate::pack::Layouts;
use crate::split::Arrangement;

/// They hold only for the program and the options that they were made for. It prints as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decisions {
    pub approximations: Approximations,
    pub layouts: Layouts,
    /// The ring, the primes and the scale of each level, the digits of its keys, and the bootstrap's circuit.
    pub chain: Chain,
    pub placement: Placement,
    /// What the error estimator found for each output, under all of the above.
    pub outputs: Vec<OutputBound>,
    pub execution: Execution,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approximations {
    /// `None` for a plan that promises nothing, and so has nothing to guard.
    pub leeway: Option<Leeway>,
    pub form: Form,
    pub budget: Budget,
    pub polynomials: Library,
}

/// Its default is that of a chain with no bootstrap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    pub bootstraps: Vec<Placed>,
    /// Whether they have guards of their own, since their sizes rest on an assumed range.
    pub is_guarded: bool,
    pub output_level: Level,
    pub composed_rotations: Paths,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OutputBound {
    /// The largest size and the largest error of an element.
    pub magnitude: f64,
    pub error: f64,
    /// Whether all that lies between the elements is zero, within the output's `within`.
    pub zero_padded: bool,
    /// Every true element is a multiple of this, and its error is less than half of it.
    pub step: Option<f64>,
}

/// The choices that change no word of a result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execution {
    /// Plaintexts are stored in fewer primes until they fit these bytes.
    pub plaintext_bytes: u64,
    /// [`crate::cost::Machine::batch_bytes`].
    pub batch_bytes: u64,
    pub split: Arrangement,
    /// The classes of key switches that take KLSS, numbered from the lowest level up. The others are hybrid.
    pub klss: BTreeSet<usize>,
    pub variants: Variants,
}

impl fmt::Display for Decisions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}
