//! `.ct` files: for each group of samples, one record for each tensor and guard, with both polynomials of each of its ciphertexts.
//! Where the secret key made them, a seed stands for the second polynomials. A result may be [trimmed](crate::trim).

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::container::{file_bytes, polynomial_bytes};
use super::packing::{pack, unpack};
use super::{Kind, Owner, Reader, Seeded, Sink, Source, Writer, refuse};
use crate::host::require_memory;
use crate::trim::{Trim, from_fractions};
use crate::{ClientSpec, Encoding, Error, Guard, LabelSpec, Level, OutputSpec, Parameters, Promise, Ring, TensorSpec};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CiphertextHeader {
    pub owner: Owner,
    /// Each tensor with its number of samples; `None` where its data had no sample axis, so that it serves them all.
    pub tensors: Vec<(TensorSpec, Option<usize>)>,
    /// Of a result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promise: Option<Promise>,
    /// Of a result. They follow its tensors, and have as many samples as those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    /// Of a result: its bundle's [`super::Report::steps`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Option<f64>>,
    /// Of a result for a general client, which knows no program: its bundle's outputs and labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub described: Option<(Vec<OutputSpec>, Vec<LabelSpec>)>,
    /// Whether its tensors are [`Seeded`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seeded: bool,
    /// Of a result: for each tensor, what is kept of it if that is not all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trims: Vec<Option<Trim>>,
}

impl CiphertextHeader {
    /// Of a file that is no result.
    pub fn new(owner: Owner, tensors: Vec<(TensorSpec, Option<usize>)>) -> Self {
        Self {
            owner,
            tensors,
            promise: None,
            guards: Vec::new(),
            steps: Vec::new(),
            described: None,
            seeded: false,
            trims: Vec::new(),
        }
    }

    pub fn trim(&self, tensor: usize) -> Option<Trim> {
        self.trims.get(tensor).copied().flatten()
    }

    /// Of its file in that version. Its tensors are sound for these parameters.
    pub fn bytes(&self, version: u32, parameters: &Parameters) -> u64 {
        let whole =
            |level, count: usize| polynomial_bytes(version, parameters, parameters.window(level), 2 * count) as u64;
        let tensor = |(at, (TensorSpec { encoding, .. }, _)): (usize, &(TensorSpec, _))| {
            let count = encoding.layout.ciphertexts();
            match self.trim(at) {
                Some(trim) => (count * trim.bytes(encoding)) as u64,
                None if self.seeded => {
                    Seeded::bytes(version, parameters, parameters.window(encoding.level), count).iter().sum()
                }
                None => whole(encoding.level, count),
            }
        };
        let each =
            self.tensors.iter().enumerate().map(tensor).chain(self.guards.iter().map(|_| whole(Guard::LEVEL, 1)));
        let all = each.zip(self.counts()).map(|(bytes, groups)| bytes.saturating_mul(groups.unwrap_or(1) as u64));
        file_bytes(self, self.records(), all)
    }

    /// The groups of each tensor, and then of each guard.
    fn counts(&self) -> impl Iterator<Item = Option<usize>> {
        let groups = |(tensor, samples): &(TensorSpec, Option<usize>)| {
            samples.map(|samples| samples.div_ceil(tensor.encoding.layout.group_size().max(1)))
        };
        let first = self.tensors.first().and_then(groups);
        self.tensors.iter().map(groups).chain(self.guards.iter().map(move |_| first))
    }

    /// The records lie group by group. A tensor with no sample axis has one, among those of the first group.
    fn record(&self, place: usize, group: usize) -> usize {
        let group = self.counts().nth(place).flatten().map_or(0, |_| group);
        let before = |(at, groups): (usize, Option<usize>)| groups.unwrap_or(1).min(group + usize::from(at < place));
        self.counts().enumerate().map(before).sum()
    }

    pub(super) fn records(&self) -> usize {
        let groups = self.counts().fold(0, |sum, groups| groups.unwrap_or(1).saturating_add(sum));
        groups.saturating_mul(if self.seeded { Seeded::RECORDS } else { 1 })
    }
}

/// Takes the ciphertexts group by group, and within a group each tensor that has it and then each guard, in the form that
/// the header says.
pub struct CiphertextWriter<'a> {
    writer: Writer<&'a mut dyn Sink>,
    parameters: &'a Parameters,
}

impl<'a> CiphertextWriter<'a> {
    pub fn new(sink: &'a mut dyn Sink, header: &CiphertextHeader, parameters: &'a Parameters) -> Result<Self, Error> {
        Writer::new(sink, Kind::Ciphertexts, header, header.records()).map(|writer| Self { writer, parameters })
    }

    pub fn push(&mut self, level: Level, words: &[u32]) -> Result<(), Error> {
        self.writer.polynomials(self.parameters, self.parameters.window(level), words)
    }

    pub fn push_seeded(&mut self, level: Level, ciphertexts: &Seeded) -> Result<(), Error> {
        ciphertexts.write(&mut self.writer, self.parameters, self.parameters.window(level))
    }

    /// Takes the fractions that the trim keeps of both polynomials of each ciphertext, and rounds them to its bits.
    pub fn push_trimmed(&mut self, trim: Trim, ciphertexts: &[[Vec<u64>; 2]]) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for (fractions, bits) in ciphertexts.iter().flat_map(|both| both.iter().zip(trim.bits)) {
            let start = bytes.len();
            let rounded = fractions.iter().map(|fraction| fraction.wrapping_add(1 << (63 - bits)) >> (64 - bits));
            bytes.resize(start + (fractions.len() * bits as usize).div_ceil(8), 0);
            pack(rounded, bits, &mut bytes[start..]);
        }
        self.writer.record(&bytes)
    }

    pub fn finish(self) {
        self.writer.finish();
    }
}

pub struct CiphertextReader {
    pub header: CiphertextHeader,
    reader: Reader,
}

impl CiphertextReader {
    pub fn open(source: &Source, spec: &ClientSpec) -> Result<Self, Error> {
        let (reader, header) = Reader::new::<CiphertextHeader>(source, Kind::Ciphertexts)?;
        header.owner.require_parameters(source.path(), &spec.parameters)?;
        if header.records() != reader.records() || header.tensors.iter().any(|(_, samples)| *samples == Some(0)) {
            return Err(reader.damaged("its header and its records disagree"));
        }
        let names: HashSet<_> = header.tensors.iter().map(|(tensor, _)| &tensor.name).collect();
        if names.is_empty() || names.len() < header.tensors.len() {
            return Err(reader.damaged("it holds no tensor, or one twice"));
        }
        if header.seeded && !(header.guards.is_empty() && header.trims.is_empty()) {
            return Err(reader.damaged("it is a result, but has seeds"));
        }
        header.guards.iter().try_for_each(Guard::check).map_err(|cause| reader.damaged(&cause))?;
        Ok(Self { header, reader })
    }

    pub fn source(&self) -> &Source {
        self.reader.source()
    }

    pub fn path(&self) -> &Path {
        self.source().path()
    }

    /// Refuses the file's tensor number `tensor` unless it is exactly `expected`.
    pub fn require(&self, tensor: usize, expected: &TensorSpec) -> Result<(), Error> {
        let found = &self.header.tensors[tensor].0;
        let ours = &found.encoding;
        let theirs = &expected.encoding;
        let differences = [
            (found.shape != expected.shape, format!("shape {:?}, not {:?}", found.shape, expected.shape)),
            (found.range != expected.range, "another range".into()),
            (ours.level != theirs.level, format!("level {}, not {}", ours.level.0, theirs.level.0)),
            (ours.scale != theirs.scale, format!("scale {:e}, not {:e}", ours.scale.0, theirs.scale.0)),
            (ours.layout != theirs.layout || ours.equalised != theirs.equalised, "another layout".into()),
        ];
        match differences.into_iter().find(|(differs, _)| *differs) {
            Some((_, what)) => {
                Err(refuse(self.path(), format!("`{}` has {what}: it is for another bundle", found.name)))
            }
            None => Ok(()),
        }
    }

    /// As [`CiphertextReader::read`], for decryption: a trimmed tensor comes over [`Trim::basis`].
    pub fn read_result(
        &mut self,
        spec: &ClientSpec,
        ring: &Ring,
        tensor: usize,
        group: usize,
    ) -> Result<Vec<u32>, Error> {
        let Some(trim) = self.header.trim(tensor) else { return self.read(spec, tensor, group) };
        let encoding: &Encoding = &self.header.tensors[tensor].0.encoding;
        if !trim.fits(&spec.parameters, encoding) {
            return Err(self.reader.damaged("a result is not trimmed as it can be"));
        }
        let window = Trim::basis(&spec.parameters, encoding);
        let count = encoding.layout.ciphertexts();
        let bytes: Vec<u8> = self.reader.items(self.header.record(tensor, group), count * trim.bytes(encoding))?;
        require_memory((8 * count * window.len() * spec.parameters.n()) as u64)
            .map_err(|cause| refuse(self.path(), cause))?;
        let mut rest = &bytes[..];
        let mut words = Vec::new();
        for (length, bits) in trim.polynomials(encoding).into_iter().cycle().take(2 * count) {
            let own = rest.split_off(..(length * bits as usize).div_ceil(8)).expect("the record has that size");
            let fractions: Vec<_> = (0..length).map(|at| unpack(own, bits, at) << (64 - bits)).collect();
            words.extend(from_fractions(ring, window, &fractions));
        }
        Ok(words)
    }

    /// One group of a tensor that [`CiphertextReader::require`] accepted.
    pub fn read(&mut self, spec: &ClientSpec, tensor: usize, group: usize) -> Result<Vec<u32>, Error> {
        if self.header.trim(tensor).is_some() {
            return Err(refuse(self.path(), "it is a trimmed result, which can only be decrypted"));
        }
        let encoding = &self.header.tensors[tensor].0.encoding;
        let window = spec.parameters.window(encoding.level);
        let count = encoding.layout.ciphertexts();
        let record = self.header.record(tensor, group);
        if self.header.seeded {
            return Ok(Seeded::read(&mut self.reader, record, &spec.parameters, window, count)?
                .whole(&spec.parameters, window));
        }
        self.reader.polynomials(record, &spec.parameters, window, 2 * count)
    }

    pub fn read_guard(&mut self, spec: &ClientSpec, guard: usize, group: usize) -> Result<Vec<u32>, Error> {
        let record = self.header.record(self.header.tensors.len() + guard, group);
        self.reader.polynomials(record, &spec.parameters, spec.parameters.window(Guard::LEVEL), 2)
    }
}
