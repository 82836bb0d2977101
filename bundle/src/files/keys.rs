//! `public.key` and `eval.keys`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Kind, Owner, Reader, Seeded, Sink, Source, Writer, refuse};
use crate::{Basis, ClientSpec, Error, KeySpec};

/// An encryption of zero over [`ClientSpec::public_key`].
pub struct PublicKey {
    pub owner: Owner,
    pub basis: Basis,
    pub key: Seeded,
}

#[derive(Serialize, Deserialize)]
struct PublicHeader {
    owner: Owner,
    basis: Basis,
}

impl PublicKey {
    pub fn write(&self, sink: &mut dyn Sink) -> Result<(), Error> {
        let header = PublicHeader { owner: self.owner.clone(), basis: self.basis };
        self.key.write(&mut Writer::new(sink, Kind::PublicKey, &header, Seeded::RECORDS)?)
    }

    pub fn read(source: &Source, spec: &ClientSpec) -> Result<Self, Error> {
        let (mut reader, PublicHeader { owner, basis }) = Reader::new(source, Kind::PublicKey)?;
        let path = source.path();
        owner.require_parameters(path, &spec.parameters)?;
        if basis != spec.public_key {
            return Err(refuse(path, "it was made for a bundle with inputs at other levels; run `cer keygen` again"));
        }
        Ok(Self { owner, basis, key: Seeded::read(&mut reader, 0, &spec.parameters, basis, 1)? })
    }
}

#[derive(Serialize, Deserialize)]
struct EvalHeader {
    owner: Owner,
    keys: Vec<KeySpec>,
}

/// Takes the keys of a [`ClientSpec`] one at a time, in order.
pub struct EvalKeysWriter<'a>(Writer<&'a mut dyn Sink>);

impl<'a> EvalKeysWriter<'a> {
    pub fn new(sink: &'a mut dyn Sink, owner: &Owner, spec: &ClientSpec) -> Result<Self, Error> {
        let header = EvalHeader { owner: owner.clone(), keys: spec.keys.clone() };
        Writer::new(sink, Kind::EvalKeys, &header, Seeded::RECORDS * spec.keys.len()).map(Self)
    }

    pub fn push(&mut self, key: &Seeded) -> Result<(), Error> {
        key.write(&mut self.0)
    }

    pub fn finish(self) {
        self.0.finish();
    }
}

/// An open `eval.keys` that has every key of a [`ClientSpec`].
pub struct EvalKeys {
    pub owner: Owner,
    reader: Reader,
    /// Where each key of the spec is in the file.
    positions: Vec<usize>,
}

impl EvalKeys {
    pub fn open(source: &Source, spec: &ClientSpec) -> Result<Self, Error> {
        let (reader, EvalHeader { owner, keys }) = Reader::new(source, Kind::EvalKeys)?;
        let path = source.path();
        owner.require_parameters(path, &spec.parameters)?;
        if reader.records() != Seeded::RECORDS * keys.len() {
            return Err(reader.damaged("its header and its records disagree"));
        }
        let held: HashMap<_, _> = keys.iter().zip(0..).collect();
        let positions = spec.keys.iter().map(|wanted| held.get(wanted).copied()).collect::<Option<_>>();
        let cause = "it lacks a key that this bundle needs; run `cer keygen` on this bundle's client.json";
        Ok(Self { owner, reader, positions: positions.ok_or_else(|| refuse(path, cause))? })
    }

    pub fn read(&mut self, spec: &ClientSpec, index: usize) -> Result<Seeded, Error> {
        let key = &spec.keys[index];
        Seeded::read(&mut self.reader, self.positions[index], &spec.parameters, key.basis(), key.digits.len())
    }
}
