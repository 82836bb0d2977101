//! `eval.keys`: each key that is not derived, then the master keys, and then the key to the small ring.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::container::file_bytes;
use super::{Kind, Owner, Reader, Seeded, Sink, Source, VERSION, Writer, refuse};
use crate::trim::SmallRing;
use crate::{ClientSpec, Derivation, Error, KeySpec, Parameters};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyForm {
    /// The quickest to load.
    #[default]
    All,
    /// The smallest to send: the server derives what it can.
    Few,
}

/// What a file of evaluation keys stands for, and what it holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyList {
    pub keys: Vec<KeySpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub derivation: Derivation,
    #[serde(default, skip_serializing_if = "is_default")]
    small_ring: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One key that a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sent {
    /// By its place in [`KeyList::keys`].
    Key(usize),
    Master(usize),
    ToSmallRing,
}

#[derive(Serialize, Deserialize)]
struct Header {
    owner: Owner,
    #[serde(flatten)]
    list: KeyList,
}

impl KeyList {
    pub fn new(spec: &ClientSpec, form: KeyForm) -> Self {
        let derivation = if form == KeyForm::Few { Derivation::choose(spec) } else { Derivation::default() };
        Self { keys: spec.keys.clone(), derivation, small_ring: SmallRing::of(&spec.parameters).is_some() }
    }

    /// In the file's order.
    pub fn sent(&self) -> impl Iterator<Item = Sent> {
        let keys = (0..self.keys.len()).filter(|&key| !self.derivation.derives(key)).map(Sent::Key);
        let masters = (0..self.derivation.steps.len()).map(Sent::Master);
        keys.chain(masters).chain(self.small_ring.then_some(Sent::ToSmallRing))
    }

    /// With the parameters that number its primes.
    pub fn describe(&self, parameters: &Parameters, sent: Sent) -> (Parameters, KeySpec) {
        match sent {
            Sent::Key(key) => (parameters.clone(), self.keys[key].clone()),
            Sent::Master(master) => {
                (self.derivation.parameters(parameters), self.derivation.masters(parameters).swap_remove(master))
            }
            Sent::ToSmallRing => {
                let SmallRing { parameters, key } = SmallRing::of(parameters).expect("the list was checked");
                (parameters, key)
            }
        }
    }

    /// Of its file.
    pub fn bytes(&self, parameters: &Parameters) -> u64 {
        self.bytes_in(VERSION, parameters)
    }

    fn bytes_in(&self, version: u32, parameters: &Parameters) -> u64 {
        let keys = self.sent().map(|sent| self.describe(parameters, sent));
        let records = keys.flat_map(|(own, key)| Seeded::bytes(version, &own, key.basis(), key.digits.len()));
        let header = Header { owner: Owner::blank(parameters), list: self.clone() };
        file_bytes(&header, Seeded::RECORDS * self.sent().count(), records)
    }

    /// Of the file that format 1 had for this client.
    pub fn bytes_in_format_1(spec: &ClientSpec) -> u64 {
        Self { small_ring: false, ..Self::new(spec, KeyForm::All) }.bytes_in(1, &spec.parameters)
    }
}

/// Takes the keys of [`KeyList::sent`] one at a time.
pub struct EvalKeysWriter<'a> {
    writer: Writer<&'a mut dyn Sink>,
    list: &'a KeyList,
    parameters: &'a Parameters,
}

impl<'a> EvalKeysWriter<'a> {
    pub fn new(
        sink: &'a mut dyn Sink,
        owner: &Owner,
        list: &'a KeyList,
        parameters: &'a Parameters,
    ) -> Result<Self, Error> {
        let header = Header { owner: owner.clone(), list: list.clone() };
        let writer = Writer::new(sink, Kind::EvalKeys, &header, Seeded::RECORDS * list.sent().count())?;
        Ok(Self { writer, list, parameters })
    }

    pub fn push(&mut self, sent: Sent, key: &Seeded) -> Result<(), Error> {
        let (parameters, spec) = self.list.describe(self.parameters, sent);
        key.write(&mut self.writer, &parameters, spec.basis())
    }

    pub fn finish(self) {
        self.writer.finish();
    }
}

/// An open `eval.keys` that gives every key of a [`ClientSpec`].
pub struct EvalKeys {
    pub owner: Owner,
    pub list: KeyList,
    /// Where each key of the spec is in the list.
    pub positions: Vec<usize>,
    parameters: Parameters,
    reader: Reader,
    places: HashMap<Sent, usize>,
}

impl EvalKeys {
    pub fn open(source: &Source, spec: &ClientSpec) -> Result<Self, Error> {
        let (reader, Header { owner, list }) = Reader::new(source, Kind::EvalKeys)?;
        let path = source.path();
        let parameters = spec.parameters.clone();
        owner.require_parameters(path, &parameters)?;
        let held: HashMap<_, _> = list.keys.iter().zip(0..).collect();
        let positions = spec.keys.iter().map(|wanted| held.get(wanted).copied()).collect::<Option<Vec<_>>>();
        // Only keys that the spec vouches for are derived, or derived from.
        let positions = positions.filter(|_| is_default(&list.derivation) || list.keys == spec.keys);
        let cause = "it lacks a key that this bundle needs; run `cer keygen` on this bundle's client.json";
        let positions = positions.ok_or_else(|| refuse(path, cause))?;
        list.derivation.check(&parameters, &list.keys).map_err(|cause| reader.damaged(&cause))?;
        let places: HashMap<_, _> = list.sent().zip(0..).collect();
        let has_no_small_ring = list.small_ring && SmallRing::of(&parameters).is_none();
        if reader.records() != Seeded::RECORDS * places.len() || has_no_small_ring {
            return Err(reader.damaged("its header and its records disagree"));
        }
        Ok(Self { owner, list, positions, parameters, reader, places })
    }

    /// It rests on every byte before it.
    pub fn last_checksum(&self) -> Result<[u8; 16], Error> {
        let source = self.reader.source();
        let mut checksum = [0; 16];
        source.read_at(source.size() - 16, &mut checksum).map_err(|error| refuse(source.path(), error))?;
        Ok(checksum)
    }

    /// Refuses keys that must be derived, unless the bundle can use such keys.
    pub fn require_usable(&self, can_derive: bool) -> Result<(), Error> {
        let cause = "this bundle's `seeded-keys` variant needs every key; run `cer keygen` without `--few`";
        if can_derive || self.list.derivation.routes.is_empty() {
            Ok(())
        } else {
            Err(refuse(self.reader.source().path(), cause))
        }
    }

    pub fn has(&self, sent: Sent) -> bool {
        self.places.contains_key(&sent)
    }

    /// One that it [has](EvalKeys::has). A [`Sent::Key`] must be among the [positions](EvalKeys::positions).
    pub fn read(&mut self, sent: Sent) -> Result<Seeded, Error> {
        let (parameters, key) = self.list.describe(&self.parameters, sent);
        Seeded::read(&mut self.reader, self.places[&sent], &parameters, key.basis(), key.digits.len())
    }

    /// Reads all that a run would, to check it.
    pub fn verify(&mut self) -> Result<(), Error> {
        let is_used = |sent: &Sent| !matches!(sent, Sent::Key(key) if !self.positions.contains(key));
        let used: Vec<_> = self.list.sent().filter(is_used).collect();
        used.into_iter().try_for_each(|sent| self.read(sent).map(drop))
    }
}
