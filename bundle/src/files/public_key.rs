//! `public.key`.

use serde::{Deserialize, Serialize};

use super::{Kind, Owner, Reader, Seeded, Sink, Source, Writer, refuse};
use crate::{Basis, ClientSpec, Error, Parameters};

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
    pub fn write(&self, parameters: &Parameters, sink: &mut dyn Sink) -> Result<(), Error> {
        let header = PublicHeader { owner: self.owner.clone(), basis: self.basis };
        self.key.write(&mut Writer::new(sink, Kind::PublicKey, &header, Seeded::RECORDS)?, parameters, self.basis)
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
