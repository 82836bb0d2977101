//! The account as a file: JSON under gzip, so that anyone can see what it discloses.

use std::io::{Read, Write};

use cer_bundle::files::VERSION;
use cer_bundle::plan::Plan;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::Account;
use super::places::{MOST_CALLERS, frames};

/// Of the JSON. That is several times what the limits on the source, the steps and the listings add up to.
const MOST_BYTES: u64 = 64 << 20;
/// Higher levels take several times as long, to save a fifth.
const EFFORT: u32 = 2;

impl Account {
    /// `None` if it is more than [`Account::decode`] takes.
    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        let json = serde_json::to_vec(self).expect("an account is plain data");
        let mut file = GzEncoder::new(Vec::new(), Compression::new(EFFORT));
        (json.len() as u64 <= MOST_BYTES)
            .then(|| file.write_all(&json).and_then(|()| file.finish()).expect("it is in memory"))
    }

    /// Every index of a place in the result is valid, and each chain of callers is short.
    pub fn decode(bytes: &[u8], plan: &Plan) -> Result<Self, String> {
        let mut json = Vec::new();
        GzDecoder::new(bytes).take(MOST_BYTES).read_to_end(&mut json).map_err(|error| error.to_string())?;
        let account: Self = serde_json::from_slice(&json).map_err(|error| error.to_string())?;
        if account.version > VERSION {
            return Err(format!("it has format version {}, and this cer reads version {VERSION}", account.version));
        }
        account.machine.check()?;
        let Self { files, places, plan_places, lines, steps, listings, .. } = &account;
        let ordered = places.iter().enumerate().all(|(at, place)| place.caller.is_none_or(|caller| caller < at));
        let mut filed = places.iter().map(|place| place.file).chain(lines.iter().map(|line| line.file));
        let rows = listings.iter().flat_map(|listing| &listing.rows).map(|row| row.place);
        let mut placed = rows.chain(plan_places.iter().copied()).flatten().chain(steps.iter().map(|step| step.place));
        let indexed = filed.all(|file| file < files.len()) && placed.all(|place| place < places.len());
        let is_shallow = |at| frames(places, at, None).nth(MOST_CALLERS + 1).is_none();
        if ordered && indexed && (0..places.len()).all(is_shallow) && plan_places.len() == plan.sites.len() {
            Ok(account)
        } else {
            Err("its parts do not fit together".into())
        }
    }
}
