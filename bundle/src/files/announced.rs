//! What the first bytes of a ciphertext file say of the rest, for a reader that must decide whether to take that.

use super::container::{FRAME, PREAMBLE};
use super::{CiphertextHeader, Kind, Source, check_version, refuse};
use crate::{Error, Layout, Parameters};

pub struct Announced {
    /// Of the whole file.
    pub bytes: u64,
    /// `None` if no tensor has their axis.
    pub samples: Option<usize>,
}

/// Messages call the file this.
const NAME: &str = "the query";

fn fault(cause: impl std::fmt::Display) -> Error {
    refuse(NAME.as_ref(), cause)
}

impl Announced {
    /// The bytes that [`Announced::header_end`] needs.
    pub const PREAMBLE: u64 = PREAMBLE + 8;

    /// The bytes that [`Announced::read`] needs.
    pub fn header_end(start: &[u8]) -> Result<u64, Error> {
        let kind = Kind::of_source(&Source::memory(NAME, start.to_vec()))?;
        let length = start
            .get(PREAMBLE as usize..)
            .and_then(|rest| rest.first_chunk())
            .filter(|_| kind == Some(Kind::Ciphertexts));
        let length = length.ok_or_else(|| fault("it is not a ciphertext file of cer's"))?;
        Ok(u64::from_le_bytes(*length).saturating_add(PREAMBLE + FRAME))
    }

    /// Of inputs. Nothing here is checked beyond what the sum needs.
    pub fn read(start: &[u8], parameters: &Parameters) -> Result<Self, Error> {
        let end = Self::header_end(start)? - (FRAME - 8);
        let version = u32::from_le_bytes(*start[8..].first_chunk().expect("it has a preamble"));
        check_version(NAME.as_ref(), version.into())?;
        let json = start.get(Self::PREAMBLE as usize..end as usize).unwrap_or_default();
        let header: CiphertextHeader =
            serde_json::from_slice(json).map_err(|error| fault(format!("the file is damaged: {error}")))?;
        header.owner.require_parameters(NAME.as_ref(), parameters)?;
        let mut encodings = header.tensors.iter().map(|(tensor, _)| &tensor.encoding);
        let is_sound =
            encodings.all(|own| own.level.index() < parameters.levels.len() && own.layout.blocks <= Layout::MAX_BLOCKS);
        if !is_sound || header.promise.is_some() || !header.trims.is_empty() {
            return Err(fault("it is not a file of inputs for this bundle"));
        }
        if start[12..20] != (header.records() as u64).saturating_add(1).to_le_bytes() {
            return Err(fault("the file is damaged: its header and its records disagree"));
        }
        let samples = header.tensors.iter().filter_map(|(_, samples)| *samples).max();
        Ok(Self { bytes: header.bytes(version, parameters), samples })
    }
}
