//! How the header of a binary file is encoded.
//!
//! Most are a few kilobytes of JSON. That of a plan can hold tens of millions of numbers, so it is MessagePack, with the
//! same fields, in one Zstandard frame.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::require_memory;

/// About the memory that a byte of a header takes once it is parsed: `[],` is a vector.
const BYTES_PER_BYTE: u64 = 8;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Json,
    Packed,
}

pub(super) enum Fault {
    TooLarge(String),
    Damaged(String),
}

fn damaged(cause: impl Display) -> Fault {
    Fault::Damaged(cause.to_string())
}

/// For a header of so many bytes, before they are read.
pub(super) fn require_room(bytes: u64) -> Result<(), Fault> {
    require_memory(BYTES_PER_BYTE.saturating_mul(bytes)).map_err(Fault::TooLarge)
}

impl Codec {
    pub(super) fn encode(self, header: &impl Serialize) -> Vec<u8> {
        match self {
            Self::Json => serde_json::to_vec(header).expect("headers are plain data"),
            Self::Packed => frame::compress(&rmp_serde::to_vec_named(header).expect("headers are plain data")),
        }
    }

    pub(super) fn decode<H: DeserializeOwned>(self, bytes: &[u8]) -> Result<H, Fault> {
        match self {
            Self::Json => serde_json::from_slice(bytes).map_err(damaged),
            Self::Packed => rmp_serde::from_slice(&frame::decompress(bytes)?).map_err(damaged),
        }
    }
}

#[cfg(not(target_family = "wasm"))]
mod frame {
    use super::{Fault, damaged, require_room};

    /// Zstandard's default. Level 7 takes three times as long for a plan, and saves 2%.
    const LEVEL: i32 = 3;

    pub fn compress(plain: &[u8]) -> Vec<u8> {
        zstd::bulk::compress(plain, LEVEL).expect("any bytes can be compressed")
    }

    pub fn decompress(bytes: &[u8]) -> Result<Vec<u8>, Fault> {
        let length = zstd::zstd_safe::get_frame_content_size(bytes).map_err(damaged)?;
        let length = length.ok_or_else(|| damaged("its header does not give its length"))?;
        require_room(length)?;
        zstd::bulk::decompress(bytes, length as usize).map_err(damaged)
    }
}

/// Only the client is built for WebAssembly, and it has no use for a plan.
#[cfg(target_family = "wasm")]
mod frame {
    use super::{Fault, damaged};

    pub fn compress(_: &[u8]) -> Vec<u8> {
        unreachable!("a client writes no plan")
    }

    pub fn decompress(_: &[u8]) -> Result<Vec<u8>, Fault> {
        Err(damaged("a client reads no plan"))
    }
}
