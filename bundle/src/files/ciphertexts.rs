//! `.ct` files: for each sample, one record for each tensor, with both polynomials of each of its ciphertexts.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Kind, Owner, Reader, Sink, Source, Writer, refuse};
use crate::{ClientSpec, Error, TensorSpec};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CiphertextHeader {
    pub owner: Owner,
    /// Each tensor with its number of samples; `None` where its data had no sample axis, so that it serves them all.
    pub tensors: Vec<(TensorSpec, Option<usize>)>,
}

impl CiphertextHeader {
    /// The records lie sample by sample. A tensor with no sample axis has one, among those of the first sample.
    fn record(&self, tensor: usize, sample: usize) -> usize {
        let sample = if self.tensors[tensor].1.is_some() { sample } else { 0 };
        let before = |(at, (_, samples)): (usize, &(TensorSpec, Option<usize>))| {
            samples.unwrap_or(1).min(sample + usize::from(at < tensor))
        };
        self.tensors.iter().enumerate().map(before).sum()
    }

    fn records(&self) -> usize {
        self.tensors.iter().fold(0, |sum, (_, samples)| samples.unwrap_or(1).saturating_add(sum))
    }
}

pub struct CiphertextWriter<'a>(Writer<&'a mut dyn Sink>);

impl<'a> CiphertextWriter<'a> {
    pub fn new(sink: &'a mut dyn Sink, header: &CiphertextHeader) -> Result<Self, Error> {
        Writer::new(sink, Kind::Ciphertexts, header, header.records()).map(Self)
    }

    /// Takes the next ciphertext: sample by sample, and within a sample each tensor that has it.
    pub fn push(&mut self, words: &[u32]) -> Result<(), Error> {
        self.0.record(bytemuck::cast_slice(words))
    }

    pub fn finish(self) {
        self.0.finish();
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
        let (ours, theirs) = (&found.encoding, &expected.encoding);
        let differences = [
            (found.shape != expected.shape, format!("shape {:?}, not {:?}", found.shape, expected.shape)),
            (found.range != expected.range, "another range".into()),
            (ours.level != theirs.level, format!("level {}, not {}", ours.level.0, theirs.level.0)),
            (ours.scale != theirs.scale, format!("scale {:e}, not {:e}", ours.scale.0, theirs.scale.0)),
            (ours.layout != theirs.layout, "another layout".into()),
        ];
        match differences.into_iter().find(|(differs, _)| *differs) {
            Some((_, what)) => {
                Err(refuse(self.path(), format!("`{}` has {what}: it is for another bundle", found.name)))
            }
            None => Ok(()),
        }
    }

    /// One sample of a tensor that [`CiphertextReader::require`] accepted.
    pub fn read(&mut self, spec: &ClientSpec, tensor: usize, sample: usize) -> Result<Vec<u32>, Error> {
        let encoding = &self.header.tensors[tensor].0.encoding;
        let (window, count) = (spec.parameters.window(encoding.level), 2 * encoding.layout.ciphertexts);
        self.reader.polynomials(self.header.record(tensor, sample), &spec.parameters, window, count)
    }
}
