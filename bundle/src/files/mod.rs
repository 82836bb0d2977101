//! The files that travel: bundles, keys and ciphertexts. Each is checked when loaded, and written whole or not at all.

mod bundle;
mod ciphertexts;
mod container;
mod keys;
mod medium;
mod staging;

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use bundle::{Bundle, LevelCosts, Refreshed, Report, client_json, parse_client, read_client};
pub use ciphertexts::{CiphertextHeader, CiphertextReader, CiphertextWriter};
pub use container::{Kind, Reader, Writer};
pub use keys::{EvalKeys, EvalKeysWriter, PublicKey, SeededKey};
pub use medium::{Sink, Source};
pub use staging::{Folder, Scratch, Staged, abandon_all, commit, unfinished};

use crate::{Error, Parameters};

/// The version of every format that this build writes.
pub const VERSION: u32 = 1;

/// The fingerprints that tie a file to one set of parameters and one set of keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub parameters: String,
    pub key: String,
}

impl Owner {
    pub fn require_parameters(&self, path: &Path, parameters: &Parameters) -> Result<(), Error> {
        let expected = parameters.fingerprint();
        if self.parameters == expected {
            return Ok(());
        }
        let cause = format!("it was made for other parameters ({}, not this bundle's {expected})", self.parameters);
        Err(refuse(path, cause + "; make it again from this bundle's client.json"))
    }

    /// `other` is the owner of the file at `other_path`.
    pub fn require_key(&self, path: &Path, other: &Owner, other_path: &Path) -> Result<(), Error> {
        if self.key == other.key {
            return Ok(());
        }
        let (ours, theirs) = (&self.key, &other.key);
        Err(refuse(
            path,
            format!("it belongs to another set of keys ({ours}) than {} ({theirs})", other_path.display()),
        ))
    }
}

pub fn refuse(path: &Path, cause: impl Display) -> Error {
    Error(format!("{}: {cause}", path.display()))
}

fn check_version(path: &Path, version: u64) -> Result<(), Error> {
    if version == u64::from(VERSION) {
        return Ok(());
    }
    Err(refuse(path, format!("it has format version {version}, and this cer reads version {VERSION}; use a newer cer")))
}
