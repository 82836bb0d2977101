//! Files with any content and good checksums, as a hostile party can write them.

use std::fs;
use std::ops::Range;
use std::path::Path;

use cer_bundle::Parameters;
use cer_bundle::files::{Kind, Reader, Source, Writer, seal_client};
use serde_json::Value;

/// Where each record of an intact binary file lies, with its length and checksum.
pub fn records(bytes: &[u8]) -> Vec<Range<usize>> {
    let next = |previous: &Range<usize>| {
        let length = u64::from_le_bytes(*bytes[previous.end..].first_chunk()?);
        Some(previous.end..previous.end + 8 + length as usize + 16)
    };
    std::iter::successors(Some(0..20), next).skip(1).collect()
}

/// A binary file, taken apart.
#[derive(Clone)]
pub struct Container {
    kind: Kind,
    version: u32,
    pub header: Value,
    pub records: Vec<Vec<u8>>,
}

impl Container {
    pub fn of(bytes: &[u8]) -> Self {
        let kind = Kind::Foreign { magic: *bytes.first_chunk().unwrap(), name: "a forgery" };
        let (mut reader, header) = Reader::new(&Source::memory("original", bytes.to_vec()), kind).unwrap();
        let records = records(bytes).into_iter().map(|record| bytes[record.start + 8..record.end - 16].to_vec());
        Self { kind, version: reader.version().unwrap(), header, records: records.skip(1).collect() }
    }

    pub fn sealed(&self) -> Vec<u8> {
        let mut writer =
            Writer::of_version(self.version, Vec::new(), self.kind, &self.header, self.records.len()).unwrap();
        self.records.iter().for_each(|record| writer.record(record).unwrap());
        writer.finish()
    }
}

/// The text of a `client.json`, with the fingerprint and the checksum that its values call for.
pub fn sealed_client(client: &mut Value) -> String {
    if let Ok(parameters) = serde_json::from_value::<Parameters>(client["parameters"].clone()) {
        client["fingerprint"] = parameters.fingerprint().into();
    }
    seal_client(client);
    client.to_string()
}

/// A bundle, taken apart.
#[derive(Clone)]
pub struct Forgery {
    pub client: Value,
    pub plan: Container,
}

impl Forgery {
    pub fn of(folder: &Path) -> Self {
        let read = |name| fs::read(folder.join(name)).unwrap();
        Self { client: serde_json::from_slice(&read("client.json")).unwrap(), plan: Container::of(&read("plan.bin")) }
    }

    /// With no CUDA in its `kernels.cu`.
    pub fn write(mut self, folder: &Path) {
        let client = sealed_client(&mut self.client);
        self.plan.header["client"] = self.client["checksum"].clone();
        self.plan.header["kernels"] = blake3::hash(b"").to_hex()[..32].into();
        for (name, bytes) in [("client.json", client.into()), ("plan.bin", self.plan.sealed()), ("kernels.cu", vec![])]
        {
            write_anew(&folder.join(name), &bytes);
        }
    }
}

/// Some file systems flush a file that is cut short and written again, which is slow.
pub fn write_anew(path: &Path, bytes: &[u8]) {
    _ = fs::remove_file(path);
    fs::write(path, bytes).unwrap();
}
