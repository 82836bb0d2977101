//! The frame of every binary file.
//!
//! Eight bytes of magic, a little-endian `u32` version and a `u64` count of records; then each record as a `u64` length,
//! its bytes and a 16-byte checksum. Record 0 is the header. A checksum also covers the record's number, the header's
//! checksum and the checksum before it, so a record cannot move within a file, and two files cannot be spliced.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::header::{Codec, Fault, require_room};
use super::packing::{pack_limbs, unpack_limbs};
use super::{Sink, Source, Staged, VERSION, check_version, refuse};
use crate::host::require_memory;
use crate::interrupt::checkpoint;
use crate::{Basis, Error, Parameters};

const _: () = assert!(cfg!(target_endian = "little"), "words are stored as they lie in memory");

type Checksum = [u8; 16];
pub(super) const PREAMBLE: u64 = 20;
/// A record's length and checksum.
pub(super) const FRAME: u64 = 24;
/// Before this version, a word took 32 bits whatever its prime.
const FIRST_PACKED: u32 = 2;

/// The size of a file with this header and so many records, whose bytes add up to `sizes`.
pub(super) fn file_bytes(header: &impl Serialize, records: usize, sizes: impl Iterator<Item = u64>) -> u64 {
    let frames = FRAME.saturating_mul(records as u64).saturating_add(PREAMBLE + FRAME);
    sizes.chain([Codec::Json.encode(header).len() as u64]).fold(frames, u64::saturating_add)
}

/// The size of a record of so many polynomials over `basis`.
pub(super) fn polynomial_bytes(version: u32, parameters: &Parameters, basis: Basis, count: usize) -> usize {
    if version < FIRST_PACKED {
        4 * count * basis.len() * parameters.n()
    } else {
        parameters.packed_bytes(basis, count)
    }
}

#[derive(Clone, Copy, Debug, Eq)]
pub enum Kind {
    Plan,
    PublicKey,
    EvalKeys,
    Ciphertexts,
    /// A kind that a crate above this one defines. It does not travel, so only its owner can read a new file of it.
    Foreign {
        magic: [u8; 8],
        name: &'static str,
    },
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.magic() == other.magic()
    }
}

impl Kind {
    fn magic(&self) -> &[u8; 8] {
        match self {
            Kind::Plan => b"\x89CERplan",
            Kind::PublicKey => b"\x89CERpkey",
            Kind::EvalKeys => b"\x89CEReval",
            Kind::Ciphertexts => b"\x89CERciph",
            Kind::Foreign { magic, .. } => magic,
        }
    }

    fn codec(self, version: u32) -> Codec {
        if self == Kind::Plan && version >= 2 { Codec::Packed } else { Codec::Json }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Kind::Plan => "a plan",
            Kind::PublicKey => "a public key",
            Kind::EvalKeys => "a file of evaluation keys",
            Kind::Ciphertexts => "a ciphertext file",
            Kind::Foreign { name, .. } => name,
        }
    }

    /// What the file's magic says that it is.
    pub fn of(path: &Path) -> Result<Option<Kind>, Error> {
        Kind::of_source(&Source::open(path)?)
    }

    pub fn of_source(source: &Source) -> Result<Option<Kind>, Error> {
        let mut magic = [0; 8];
        let kinds = [Kind::Plan, Kind::PublicKey, Kind::EvalKeys, Kind::Ciphertexts];
        match source.read_at(0, &mut magic) {
            Ok(()) => {
                let foreign = Kind::Foreign { magic, name: "another kind of cer's files" };
                Ok(kinds.into_iter().find(|kind| *kind == foreign).or(magic.starts_with(b"\x89CER").then_some(foreign)))
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            Err(error) => Err(refuse(source.path(), error)),
        }
    }

    /// A new file of this kind. It replaces an older one, but none of another kind.
    pub fn stage(self, path: &Path) -> Result<Staged, Error> {
        Kind::spare_others(Some(self), path)?;
        if matches!(self, Kind::Foreign { .. }) { Staged::private(path) } else { Staged::new(path) }
    }

    /// Refuses a place that holds a file of any kind but `own`.
    pub fn spare_others(own: Option<Kind>, path: &Path) -> Result<(), Error> {
        match path.is_file().then(|| Kind::of(path)) {
            Some(Ok(Some(kind))) if Some(kind) != own => {
                Err(refuse(path, format!("it is {}, so it is left alone; name another file", kind.describe())))
            }
            _ => Ok(()),
        }
    }
}

/// `before` is the 16 bytes in front of the record: the checksum of the last, or the end of the preamble.
fn checksum(header: &Checksum, before: &[u8], index: usize, bytes: &[u8]) -> Checksum {
    let mut hasher = blake3::Hasher::new();
    let mut sum = Checksum::default();
    hasher.update(header).update(before).update(&(index as u64).to_le_bytes()).update(bytes);
    hasher.finalize_xof().fill(&mut sum);
    sum
}

pub struct Writer<S> {
    file: S,
    header: Checksum,
    before: Checksum,
    written: usize,
    records: usize,
}

impl<S: Sink> Writer<S> {
    /// Starts a file that will have `records` records after its header.
    pub fn new(file: S, kind: Kind, header: &impl Serialize, records: usize) -> Result<Self, Error> {
        Self::of_version(VERSION, file, kind, header, records)
    }

    /// The same in the frame of any version, for records that are in that version's form.
    pub fn of_version(
        version: u32,
        mut file: S,
        kind: Kind,
        header: &impl Serialize,
        records: usize,
    ) -> Result<Self, Error> {
        let preamble = [kind.magic(), &version.to_le_bytes()[..], &(records as u64 + 1).to_le_bytes()].concat();
        file.append(&preamble)?;
        let before = *preamble.last_chunk().expect("it is longer than a checksum");
        let mut writer = Self { file, header: Checksum::default(), before, written: 0, records: records + 1 };
        writer.record(&kind.codec(version).encode(header))?;
        writer.header = writer.before;
        Ok(writer)
    }

    pub fn record(&mut self, bytes: &[u8]) -> Result<(), Error> {
        checkpoint();
        let sum = checksum(&self.header, &self.before, self.written, bytes);
        (self.before, self.written) = (sum, self.written + 1);
        [&(bytes.len() as u64).to_le_bytes(), bytes, &sum].iter().try_for_each(|part| self.file.append(part))
    }

    /// A record of some polynomials over `basis`.
    pub(super) fn polynomials(&mut self, parameters: &Parameters, basis: Basis, words: &[u32]) -> Result<(), Error> {
        self.record(&pack_limbs(parameters, basis, words))
    }

    pub fn finish(self) -> S {
        assert_eq!(self.written, self.records, "a file has the records that it announced");
        self.file
    }
}

pub struct Reader {
    source: Source,
    header: Checksum,
    /// The offset and length of each record's bytes.
    index: Vec<(u64, usize)>,
}

impl Reader {
    pub fn open<H: DeserializeOwned>(path: &Path, kind: Kind) -> Result<(Self, H), Error> {
        Self::new(&Source::open(path)?, kind)
    }

    pub fn new<H: DeserializeOwned>(source: &Source, kind: Kind) -> Result<(Self, H), Error> {
        let path = source.path();
        let size = source.size();
        match Kind::of_source(source)? {
            Some(found) if found == kind => {}
            Some(found) => return Err(refuse(path, format!("it is {}, not {}", found.describe(), kind.describe()))),
            None => return Err(refuse(path, format!("it is not {} of cer's", kind.describe()))),
        }
        let mut reader = Self { source: source.clone(), header: Checksum::default(), index: Vec::new() };
        check_version(path, reader.number(8, 4)?)?;
        let mut offset = PREAMBLE;
        for _ in 0..reader.number(12, 8)?.max(1) {
            let length = reader.number(offset, 8)?;
            if length.saturating_add(offset + FRAME) > size {
                return Err(reader.damaged("it ends too soon"));
            }
            reader.index.push((offset + 8, length as usize));
            offset += length + FRAME;
        }
        if offset != size || reader.number(12, 8)? == 0 {
            return Err(reader.damaged("it has bytes after its last record"));
        }
        require_room(reader.index[0].1 as u64).map_err(|fault| reader.refusal(fault))?;
        let mut bytes = reader.zeros(reader.index[0].1)?;
        reader.header = reader.fill(0, &mut bytes)?;
        let header = kind.codec(reader.version()?).decode(&bytes).map_err(|fault| reader.refusal(fault))?;
        Ok((reader, header))
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The format version that the file was written in.
    pub fn version(&mut self) -> Result<u32, Error> {
        self.number(8, 4).map(|version| version as u32)
    }

    /// The number of records after the header.
    pub fn records(&self) -> usize {
        self.index.len() - 1
    }

    pub fn damaged(&self, cause: &str) -> Error {
        refuse(self.source.path(), format!("the file is damaged: {cause}"))
    }

    fn refusal(&self, fault: Fault) -> Error {
        match fault {
            Fault::TooLarge(cause) => refuse(self.source.path(), cause),
            Fault::Damaged(cause) => self.damaged(&cause),
        }
    }

    fn read_at(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        checkpoint();
        self.source.read_at(offset, bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("it ends too soon"),
            _ => refuse(self.source.path(), error),
        })
    }

    fn number(&mut self, offset: u64, width: usize) -> Result<u64, Error> {
        let mut bytes = [0; 8];
        self.read_at(offset, &mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn zeros<T: bytemuck::Pod>(&self, count: usize) -> Result<Vec<T>, Error> {
        require_memory((count * size_of::<T>()) as u64).map_err(|cause| refuse(self.source.path(), cause))?;
        Ok(bytemuck::zeroed_vec(count))
    }

    fn fill(&mut self, position: usize, bytes: &mut [u8]) -> Result<Checksum, Error> {
        let offset = self.index[position].0;
        let mut before = Checksum::default();
        let mut stored = Checksum::default();
        self.read_at(offset - FRAME, &mut before)?;
        self.read_at(offset, bytes)?;
        self.read_at(offset + bytes.len() as u64, &mut stored)?;
        if checksum(&self.header, &before, position, bytes) != stored {
            return Err(self.damaged(&format!("record {position} fails its checksum")));
        }
        Ok(stored)
    }

    /// Record `record` after the header, which must hold `count` items.
    pub fn items<T: bytemuck::Pod>(&mut self, record: usize, count: usize) -> Result<Vec<T>, Error> {
        if self.index.get(record + 1).is_none_or(|&(_, length)| Some(length) != count.checked_mul(size_of::<T>())) {
            return Err(self.damaged("a record is missing or has the wrong size"));
        }
        let mut items = self.zeros(count)?;
        self.fill(record + 1, bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }

    /// A record of `count` polynomials over `basis`.
    pub(super) fn polynomials(
        &mut self,
        record: usize,
        parameters: &Parameters,
        basis: Basis,
        count: usize,
    ) -> Result<Vec<u32>, Error> {
        let length = count * basis.len() * parameters.n();
        let words: Vec<u32> = if self.version()? < FIRST_PACKED {
            self.items(record, length)?
        } else {
            let bytes = self.items(record, parameters.packed_bytes(basis, count))?;
            let mut words = self.zeros(length)?;
            unpack_limbs(parameters, basis, &bytes, &mut words);
            words
        };
        let mut limbs = words.chunks_exact(parameters.n()).zip(basis.iter().cycle());
        if !limbs.all(|(limb, prime)| limb.iter().fold(0, |most, &word| word.max(most)) < parameters.primes[prime]) {
            return Err(self.damaged("a word is not below its prime"));
        }
        Ok(words)
    }

    /// Reads every record, to check its checksum.
    pub fn verify(&mut self) -> Result<(), Error> {
        (1..self.index.len())
            .try_for_each(|position| self.fill(position, &mut self.zeros(self.index[position].1)?).map(drop))
    }
}
