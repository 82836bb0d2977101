//! What the accelerator is given, and its file: a magic number, a checksum, the plan's hash, the header in MessagePack,
//! and then the instructions and the tables as little-endian words.

use cer_bundle::Accelerator;
use cer_bundle::plan::Plan;
use cer_hardware::isa::{self, Instruction, WORDS};
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};
use cer_runtime::DeviceError;
use serde::{Deserialize, Serialize};

use super::clock::{Clock, Timing};
use super::map::Map;

const MAGIC: &[u8; 8] = b"CER-U280";
const REMEDY: &str = "help: make it again with `cer assemble`";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub accelerator: Accelerator,
    pub log_n: u32,
    pub map: Map,
    pub instructions: usize,
}

impl Header {
    pub fn lanes(&self) -> usize {
        self.accelerator.lanes(self.log_n)
    }

    /// Of all that HBM holds but the instructions.
    pub fn words(&self) -> usize {
        self.map.rows as usize * self.lanes()
    }

    pub fn hbm_bytes(&self) -> u64 {
        4 * (self.words() + self.instructions * WORDS) as u64
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binary {
    pub(super) header: Header,
    pub code: Vec<[u32; WORDS]>,
    /// The twiddles and the routes, which lie in HBM from row 0.
    pub tables: Vec<u32>,
}

/// A binary serves one plan, on one instruction set.
fn origin(plan: &Plan) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(isa::package().as_bytes());
    rmp_serde::encode::write(&mut hasher, plan).expect("a hasher takes any bytes");
    hasher.finalize()
}

impl Binary {
    pub fn accelerator(&self) -> &Accelerator {
        &self.header.accelerator
    }

    /// Each instruction, or why the hardware would refuse it.
    pub(super) fn instructions(&self) -> impl Iterator<Item = Result<Instruction, DeviceError>> {
        let decode =
            |(index, &words)| Instruction::decode(words, index).map_err(|fault| DeviceError(fault.describe(index)));
        self.code.iter().enumerate().map(decode)
    }

    pub fn timing(&self) -> Result<Timing, DeviceError> {
        let mut clock = Clock::new(self.accelerator(), self.header.log_n);
        self.instructions().try_for_each(|instruction| instruction.map(|instruction| clock.issue(&instruction)))?;
        Ok(clock.finish(self.header.hbm_bytes()))
    }

    /// `plan` is the one that it was assembled from.
    pub fn to_bytes(&self, plan: &Plan) -> Vec<u8> {
        let mut body = origin(plan).as_bytes().to_vec();
        rmp_serde::encode::write(&mut body, &self.header).expect("a vector takes any bytes");
        body.extend(self.code.as_flattened().iter().chain(&self.tables).flat_map(|word| word.to_le_bytes()));
        [MAGIC, &blake3::hash(&body).as_bytes()[..], &body].concat()
    }

    pub fn from_bytes(bytes: &[u8], plan: &Plan) -> Result<Self, String> {
        let refuse = |cause: &str| format!("{cause}\n{REMEDY}");
        let damaged = || refuse("the binary is damaged: it does not match its checksum");
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| refuse("it is not a binary of the accelerator"))?;
        let (checksum, body) = rest.split_first_chunk().ok_or_else(damaged)?;
        if blake3::hash(body) != *checksum {
            return Err(damaged());
        }
        let foreign = || refuse("the binary is that of another bundle, or of another version of cer");
        let mut body = body.strip_prefix(origin(plan).as_bytes()).ok_or_else(foreign)?;
        let invalid = || refuse("the binary is invalid: its header does not fit its contents");
        let header: Header = rmp_serde::from_read(&mut body).map_err(|_| invalid())?;
        header.accelerator.check()?;
        let words: Vec<_> = body.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let (code, tables) = words.split_at_checked(header.instructions.saturating_mul(WORDS)).ok_or_else(invalid)?;
        let fits = |row: u32, words: usize| (row as usize * header.lanes()).saturating_add(words) <= header.words();
        let is_sound = (MIN_LOG_N..=MAX_LOG_N).contains(&header.log_n)
            && fits(0, tables.len())
            && header.map.limbs.values().all(|&(row, words)| fits(row, words));
        is_sound
            .then(|| Self { code: code.as_chunks().0.to_vec(), tables: tables.to_vec(), header })
            .ok_or_else(invalid)
    }
}
