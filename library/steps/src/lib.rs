//! Each step with its checks and its messages, once, for the command and for the libraries.
//!
//! A step reads a [`cer_bundle::files::Source`] and writes to a [`cer_bundle::files::Sink`], a record at a time. So the
//! command streams files that are larger than memory, and the libraries' bytes are the same files.

pub mod advice;
mod batch;
#[cfg(feature = "server")]
mod carried;
pub mod decrypt;
#[cfg(feature = "server")]
pub mod device;
pub mod encrypt;
pub mod flags;
pub mod inputs;
pub mod keygen;
#[cfg(feature = "server")]
pub mod machines;
#[cfg(feature = "server")]
pub mod meaning;
pub mod public;
#[cfg(feature = "server")]
pub mod run;

use cer_bundle::clear::Tensor;
use cer_bundle::{ClientSpec, Encoding, Promise};

/// The warning that goes with all that is made from a plan of nominal precision.
const NO_PROMISE: &str =
    "this plan has a nominal precision, so no `within` is promised; `cer eval --simulate` shows its error on samples";

/// The warning that goes with a bundle of format 1, and with its results.
const UNGUARDED: &str = "this is unguarded: a false `assume`, calibration or gap can give a wrong result that is not \
    flagged; compile the program again to guard it";

/// What to warn of on this ground.
pub fn caveat(promise: Promise) -> Option<&'static str> {
    match promise {
        Promise::None => Some(NO_PROMISE),
        Promise::Unguarded => Some(UNGUARDED),
        Promise::Analysed | Promise::Calibrated => None,
    }
}

/// A result that breaks the promise, with its whole message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

/// What the command prints for an error. It begins with `error: `.
pub fn message(error: &anyhow::Error) -> String {
    #[cfg(feature = "server")]
    if error.is::<cer_compiler::source::Diagnostic>() {
        return format!("{error:#}");
    }
    let prefix = if error.is::<Broken>() { "" } else { "error: " };
    format!("{prefix}{error:#}")
}

/// Of so many samples of a tensor in a ciphertext file, without their frames.
fn bytes(spec: &ClientSpec, encoding: &Encoding, samples: usize) -> u64 {
    let limbs = 2 * encoding.layout.ciphertexts() * spec.parameters.window(encoding.level).len();
    ((4 * limbs * spec.parameters.n()) as u64).saturating_mul(samples.div_ceil(spec.group_size()) as u64)
}

/// One output, over all samples.
pub struct Output {
    pub name: String,
    pub value: Tensor,
    /// Whether its first axis is that of the samples.
    pub stacked: bool,
    pub within: f64,
}

impl Output {
    pub fn new(name: &str, mut samples: Vec<Tensor>, stacked: bool, within: f64) -> Self {
        let value = if stacked { Tensor::stack(&samples) } else { samples.swap_remove(0) };
        Self { name: name.into(), value, stacked, within }
    }
}
