//! Tensors in users' files: inputs, weights and results.
//!
//! Whatever is read is finite and within the size limits, and memory grows only as data really arrives.

mod element;
mod encode;
mod json;
mod npy;
mod number;
mod safetensors;
mod samples;
mod table;
mod text;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use crate::clear::Tensor;
use crate::clear::shape::unravel;
pub use encode::{check_writable_format, encode};
pub use samples::{Samples, fit};

/// Displays as `FILE: cause`, where the cause names the row and column or the index.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct DataError {
    pub file: String,
    pub cause: String,
}

impl DataError {
    fn new(path: &Path, cause: impl Into<String>) -> Self {
        Self { file: path.display().to_string(), cause: cause.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Json,
    Csv,
    Tsv,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "safetensors" => Self::Safetensors,
            "json" => Self::Json,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            _ => return None,
        })
    }
}

/// Reads `FILE`, `FILE:NAME`, `TABLE:COLUMNS` or inline JSON.
pub fn read(spec: &str) -> Result<Tensor, DataError> {
    let is_file = |text: &str| Format::of(Path::new(text)).is_some();
    let mut splits = spec.match_indices(':').map(|(at, _)| (&spec[..at], &spec[at + 1..]));
    if let Some((file, name)) = splits.find(|(file, _)| is_file(file)).filter(|_| !Path::new(spec).is_file()) {
        return read_file(Path::new(file), Some(name));
    }
    let inline = spec.trim();
    let is_inline = inline.starts_with('[') || inline.parse::<f64>().is_ok() || matches!(inline, "true" | "false");
    if is_file(spec) || !is_inline {
        return read_file(Path::new(spec), None);
    }
    // A lone number may be spelt in ways that JSON forbids, such as `.5`.
    let tensor = inline.parse().map_or_else(|_| json::read(inline, None), |number| Ok(Tensor::scalar(number)));
    tensor.and_then(finite).map_err(|cause| DataError { file: "inline data".into(), cause })
}

/// `name` picks a tensor of an archive or a JSON object, or columns of a table. A table of one row or one column is a
/// vector.
pub fn read_file(path: &Path, name: Option<&str>) -> Result<Tensor, DataError> {
    read_format(path, name).and_then(finite).map_err(|cause| DataError::new(path, cause))
}

fn read_format(path: &Path, name: Option<&str>) -> Result<Tensor, String> {
    let format = Format::of(path).ok_or("data must be in a .npy, .npz, .safetensors, .json, .csv or .tsv file")?;
    let unreadable = |error| format!("cannot read this file: {error}");
    let open = || File::open(path).map(BufReader::new).map_err(unreadable);
    let text = || text::decode(&fs::read(path).map_err(unreadable)?);
    match (format, name) {
        (Format::Npy, None) => npy::read(open()?),
        (Format::Npy, Some(name)) => Err(format!("a .npy file holds one tensor with no name, so it has no `{name}`")),
        (Format::Npz, _) => npy::read_archive(open()?, name),
        (Format::Safetensors, _) => safetensors::read(open()?, name),
        (Format::Json, _) => json::read(&text()?, name),
        (Format::Csv | Format::Tsv, _) => table::read(&text()?, name),
    }
}

fn finite(tensor: Tensor) -> Result<Tensor, String> {
    match tensor.data().iter().position(|value| !value.is_finite()) {
        None => Ok(tensor),
        Some(at) => {
            Err(format!("{} is {}, not a finite number", place(&unravel(at, tensor.shape())), tensor.data()[at]))
        }
    }
}

fn place(index: &[usize]) -> String {
    if index.is_empty() { "the value".into() } else { format!("element {index:?}") }
}

/// The position of `wanted` among the tensors of a file. A lone tensor needs no name.
fn choose(names: &[&str], wanted: Option<&str>) -> Result<usize, String> {
    match wanted {
        None if names.len() == 1 => Ok(0),
        None => {
            Err(format!("name one of its tensors, as in `FILE:NAME` or `load(file, name)`; it has {}", listing(names)))
        }
        Some(wanted) => names.iter().position(|&name| name == wanted).ok_or_else(|| {
            // Names that contain the wanted one come first: checkpoints often add a prefix.
            let mut names = names.to_vec();
            names.sort_by_key(|&name| (!name.contains(wanted), name));
            format!("there is no tensor `{wanted}`; it has {}", listing(&names))
        }),
    }
}

fn listing(names: &[&str]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| quoted(name)).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - SHOWN),
    }
}

/// A file's text for a message: short, and with no control characters.
fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String = text.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{shown}{}`", if text.chars().count() > SHOWN { "..." } else { "" })
}
