//! Whole-program tests, run on every back end.

pub mod damage;
pub mod emulator;
pub mod encrypted;
pub mod forge;
pub mod frozen;
pub mod fuzz;
pub mod job;
pub mod nvrtc;
pub mod random_premise;
pub mod random_program;
pub mod sass;

use std::path::Path;

/// `quick`, or `thorough` if `CER_THOROUGH` is set.
pub fn effort<T>(quick: T, thorough: T) -> T {
    if std::env::var_os("CER_THOROUGH").is_some() { thorough } else { quick }
}

/// The repository's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is a folder of the repository")
}
