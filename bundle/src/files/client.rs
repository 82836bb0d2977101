//! `client.json`.
//!
//! Its checksum is taken of the file's own values, and not of a [`ClientSpec`]. So an editor may lay the file out anew, and
//! a later release may give the spec more fields.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kind, Source, Staged, VERSION, check_version, commit, refuse, text};
use crate::host::require_memory;
use crate::{ClientSpec, Error, Promise, require};

pub(super) const CLIENT: &str = "client.json";
const MAGIC: &str = "cer client";
/// The most memory that a byte of JSON takes as a [`Value`], in a vector that has just grown.
const BYTES_PER_BYTE: u64 = size_of::<Value>() as u64;

#[derive(Serialize)]
struct File<'a> {
    magic: &'a str,
    version: u32,
    /// Of the parameters.
    fingerprint: String,
    checksum: &'a str,
    #[serde(flatten)]
    spec: &'a ClientSpec,
}

fn absorb(hasher: &mut blake3::Hasher, value: &Value) {
    let mut tagged = |tag: u8, word: u64| _ = hasher.update(&[tag]).update(&word.to_le_bytes());
    match value {
        Value::Null => tagged(b'0', 0),
        Value::Bool(bit) => tagged(b'b', u64::from(*bit)),
        // Adding zero drops the sign of a zero, as some editors do.
        Value::Number(number) => tagged(b'n', number.as_f64().map_or(0, |number| (number + 0.0).to_bits())),
        Value::String(text) => {
            tagged(b's', text.len() as u64);
            hasher.update(text.as_bytes());
        }
        Value::Array(items) => {
            tagged(b'[', items.len() as u64);
            items.iter().for_each(|item| absorb(hasher, item));
        }
        Value::Object(fields) => {
            tagged(b'{', fields.len() as u64);
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            for (name, value) in fields {
                absorb(hasher, &name.as_str().into());
                absorb(hasher, value);
            }
        }
    }
}

/// Sets the `checksum` of a `client.json`, which is an object, and returns it.
pub fn seal_client(json: &mut Value) -> String {
    let mut hasher = blake3::Hasher::new();
    json["checksum"] = Value::Null;
    absorb(&mut hasher, json);
    let checksum = &hasher.finalize().to_hex()[..32];
    json["checksum"] = checksum.into();
    checksum.into()
}

/// The text, one top-level field a line, and its checksum.
pub(super) fn print(spec: &ClientSpec) -> (String, String) {
    let file = File { magic: MAGIC, version: VERSION, fingerprint: spec.parameters.fingerprint(), checksum: "", spec };
    let mut json = serde_json::to_value(&file).expect("a spec is plain data");
    let checksum = seal_client(&mut json);
    let fields = json.as_object().into_iter().flatten();
    let lines: Vec<_> = fields.map(|(name, value)| format!("  \"{name}\": {value}")).collect();
    (format!("{{\n{}\n}}\n", lines.join(",\n")), checksum)
}

/// The text of `client.json`.
pub fn client_json(spec: &ClientSpec) -> String {
    print(spec).0
}

/// Writes a general client, as the `.json` file that `path` names, or else in that folder. It replaces only another such.
pub fn write_general_client(path: &Path, spec: &ClientSpec) -> Result<PathBuf, Error> {
    let is_file = path.extension().is_some_and(|extension| extension == "json");
    let place = if is_file { path.into() } else { path.join(CLIENT) };
    if place.exists() && !read_client(&place).is_ok_and(|old| old.outputs.is_empty()) {
        return Err(refuse(&place, "it exists and is not a general client, so it is left alone; name another place"));
    }
    if !is_file && !path.is_dir() {
        std::fs::create_dir(path).map_err(|error| refuse(path, format!("cannot make this folder: {error}")))?;
    }
    let mut file = Staged::new(&place)?;
    file.append(client_json(spec).as_bytes())?;
    commit(vec![file]).map(|()| place)
}

/// Reads a `client.json`, or the one in a bundle's folder.
pub fn read_client(path: &Path) -> Result<ClientSpec, Error> {
    read(&in_bundle(path)).map(|(spec, _)| spec)
}

/// The format version that a sound `client.json`, or the bundle of one, was written in.
pub fn client_version(path: &Path) -> Result<u32, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let path = in_bundle(path);
    let file = serde_json::from_str::<Versioned>(&text(&Source::open(&path)?.to_vec()?));
    file.map(|file| file.version).map_err(|error| refuse(&path, error))
}

fn in_bundle(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(CLIENT) } else { path.into() }
}

/// From the bytes of a `client.json`, which messages call `path`.
pub fn parse_client(path: &Path, bytes: &[u8]) -> Result<ClientSpec, Error> {
    parse(path, bytes).map(|(spec, _)| spec)
}

/// With its checksum.
pub(super) fn read(path: &Path) -> Result<(ClientSpec, String), Error> {
    let source = Source::open(path)?;
    if let Some(kind) = Kind::of_source(&source)? {
        return Err(refuse(path, format!("it is {}, not a bundle or its {CLIENT}", kind.describe())));
    }
    parse(path, &source.to_vec()?)
}

fn parse(path: &Path, bytes: &[u8]) -> Result<(ClientSpec, String), Error> {
    let foreign = |cause: String| refuse(path, format!("it is not a {CLIENT} of cer's{cause}"));
    let text = text(bytes);
    if !text.trim_start().starts_with('{') {
        return Err(foreign(": it is no JSON object".into()));
    }
    require_memory(BYTES_PER_BYTE * text.len() as u64).map_err(|cause| refuse(path, cause))?;
    let mut json: Value = serde_json::from_str(&text).map_err(|error| foreign(format!(" ({error})")))?;
    if json["magic"] != MAGIC {
        return Err(foreign(format!(": its `magic` is not `{MAGIC}`")));
    }
    check_version(path, json["version"].as_u64().unwrap_or(0))?;
    let damaged = |cause: String| refuse(path, format!("the file is damaged: {cause}"));
    let stated = json["checksum"].take();
    let checksum = seal_client(&mut json);
    require(stated == *checksum, "it fails its checksum, so a value has changed since it was compiled")
        .map_err(damaged)?;
    // Version 1 marked only the plans that promise nothing.
    if json["nominal"] == true {
        json["promise"] = Promise::None.name().into();
    }
    let spec = ClientSpec::deserialize(&json).map_err(|error| damaged(error.to_string()))?;
    spec.check().map_err(damaged)?;
    let is_named = json["fingerprint"] == spec.parameters.fingerprint();
    require(is_named, "its fingerprint is not that of its parameters").map_err(damaged)?;
    Ok((spec, checksum))
}
