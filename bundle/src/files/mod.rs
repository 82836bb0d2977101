//! The files that travel: bundles, keys and ciphertexts. Each is checked when loaded, and written whole or not at all.

mod account;
mod announced;
mod bundle;
mod ciphertexts;
mod client;
mod container;
mod eval_keys;
mod folder;
mod header;
mod medium;
mod packing;
mod public_key;
mod scratch;
mod seeded;
mod staging;
mod system;
mod weights;

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use account::ACCOUNT;
pub use announced::Announced;
pub use bundle::{Bundle, LevelCosts, Refreshed, Report};
pub use ciphertexts::{CiphertextHeader, CiphertextReader, CiphertextWriter};
pub use client::{client_json, client_version, parse_client, read_client, seal_client, write_general_client};
pub use container::{Kind, Reader, Writer};
pub use eval_keys::{EvalKeys, EvalKeysWriter, KeyForm, KeyList, Sent};
pub use folder::Folder;
pub use medium::{Sink, Source};
pub use public_key::PublicKey;
pub use scratch::{Scratch, abandon_all, unfinished};
pub use seeded::Seeded;
pub use staging::{Staged, commit};

use crate::interface::printable;
use crate::{Error, Parameters};

/// The version of every format that this build writes.
pub const VERSION: u32 = 2;

/// The fingerprints that tie a file to one set of parameters and one set of keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    #[serde(deserialize_with = "printable")]
    pub parameters: String,
    #[serde(deserialize_with = "printable")]
    pub key: String,
}

impl Owner {
    /// The bytes of a key's fingerprint, which is written in hexadecimal.
    pub const KEY_BYTES: usize = 16;

    /// As long as any that has these parameters.
    pub fn blank(parameters: &Parameters) -> Self {
        Self { parameters: parameters.fingerprint(), key: "00".repeat(Self::KEY_BYTES) }
    }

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
        let ours = &self.key;
        let theirs = &other.key;
        Err(refuse(
            path,
            format!("it belongs to another set of keys ({ours}) than {} ({theirs})", other_path.display()),
        ))
    }
}

/// The cause may quote the file, so nothing in it is left to steer a terminal.
pub fn refuse(path: &Path, cause: impl Display) -> Error {
    let cause = cause.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
    Error(format!("{}: {cause}", path.display()))
}

/// UTF-8, or UTF-16 after its byte-order mark. A byte that is neither becomes U+FFFD.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

fn check_version(path: &Path, version: u64) -> Result<(), Error> {
    let cause = match version {
        0 => "the file is damaged: it has no format version".into(),
        _ if version <= VERSION.into() => return Ok(()),
        _ => format!("it has format version {version}, and this cer reads version {VERSION}; use a newer cer"),
    };
    Err(refuse(path, cause))
}
