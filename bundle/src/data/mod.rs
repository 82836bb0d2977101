//! Tensors in users' files: inputs, weights and results.
//!
//! Whatever is read is finite and within the size limits, and memory grows only as data really arrives.

mod array;
mod cells;
mod columns;
mod element;
mod encode;
mod frame;
mod json;
mod npy;
mod origin;
mod safetensors;
mod samples;
mod table;
mod text;

use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;

use crate::clear::Tensor;
use crate::clear::shape::unravel;
pub use cells::{Cells, Wanted};
pub use columns::{Columns, check_columns};
pub use encode::{check_writable_format, encode};
pub use frame::Frame;
pub use json::numbers as from_json;
use origin::Origin;
pub use samples::{Samples, fit, sample_count};

const MAX_TABLE_BYTES: u64 = 1 << 30;
/// Less than a table's, since its parser makes a tree that is many times as large.
const MAX_JSON_BYTES: u64 = 1 << 28;

/// Is given a tensor's shape with each piece of its elements, in row-major order. It is called at least once.
pub type Take<'a> = &'a mut dyn FnMut(&[usize], Vec<f64>) -> Result<(), String>;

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

/// What is given for an input.
#[derive(Clone)]
pub enum Data {
    /// What follows `NAME=` on a command line: a file, or inline JSON.
    Text(String),
    /// Inline JSON of any kind, which is never taken for the name of a file.
    Json(String),
    /// A file in memory. Its name says its format, and `part` is what may follow a file's name after a colon.
    File {
        name: String,
        part: Option<String>,
        bytes: Arc<[u8]>,
    },
    Frame(Frame),
}

impl Data {
    /// A binary file in row-major order comes in small pieces, and all else in one. A table with a header must have the
    /// wanted columns, if there are any. It returns the names of those that it gave.
    pub fn stream(&self, wanted: Wanted, take: Take) -> Result<Vec<String>, String> {
        let read = match self {
            Self::Text(spec) => stream(spec, wanted, take),
            Self::Json(text) => stream_inline(text, wanted, take),
            Self::File { name, part, bytes } => {
                stream_from(Origin::Memory(bytes), Path::new(name), part.as_deref(), wanted, take)
            }
            Self::Frame(frame) => return give(frame.read(wanted), take),
        };
        read.map_err(|error| error.to_string())
    }

    /// As [`Data::stream`], in one tensor.
    pub fn read(&self, wanted: Wanted) -> Result<(Tensor, Vec<String>), String> {
        let mut names = Vec::new();
        let tensor = collect(|take| self.stream(wanted, take).map(|found| names = found))?;
        Ok((tensor, names))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Json,
    JsonLines,
    Csv,
    Tsv,
    Xlsx,
    Parquet,
}

impl Format {
    /// Text may be compressed.
    fn of(path: &Path) -> Option<Self> {
        if is_compressed(path) {
            let inner = Self::of(Path::new(path.file_stem()?));
            return inner.filter(|inner| matches!(inner, Self::Json | Self::JsonLines | Self::Csv | Self::Tsv));
        }
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "safetensors" => Self::Safetensors,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "csv" | "txt" => Self::Csv,
            "tsv" => Self::Tsv,
            "xlsx" | "xlsm" => Self::Xlsx,
            "parquet" | "pq" => Self::Parquet,
            _ => return None,
        })
    }
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// Reads `FILE`, `FILE:NAME`, `TABLE:COLUMNS` or inline JSON.
pub fn read(spec: &str) -> Result<Tensor, DataError> {
    read_with_names(spec).map(|(tensor, _)| tensor)
}

/// As [`read`], with the names in a table's header.
pub fn read_with_names(spec: &str) -> Result<(Tensor, Vec<String>), DataError> {
    let mut names = Vec::new();
    let tensor = collect(|take| stream(spec, Wanted::default(), take).map(|found| names = found))?;
    Ok((tensor, names))
}

/// `name` picks a tensor of an archive or a JSON object, or columns of a table; it may also follow the path after a
/// colon. A table of one row or one column is a vector.
pub fn read_file(path: &Path, name: Option<&str>) -> Result<Tensor, DataError> {
    collect(|take| stream_file(path, name, Wanted::default(), take).map(drop))
}

fn stream(spec: &str, wanted: Wanted, take: Take) -> Result<Vec<String>, DataError> {
    let inline = spec.trim();
    let is_inline = inline.starts_with('[') || inline.parse::<f64>().is_ok() || matches!(inline, "true" | "false");
    if !is_inline || Format::of(split_name(Path::new(spec)).0).is_some() {
        return stream_file(Path::new(spec), None, wanted, take);
    }
    stream_inline(inline, wanted, take)
}

fn stream_inline(inline: &str, wanted: Wanted, take: Take) -> Result<Vec<String>, DataError> {
    // A lone number may be spelt in ways that JSON forbids, such as `.5`.
    let as_json = |_| json::read(inline, table::Columns { picks: None, wanted }, false);
    let read = inline.parse().map_or_else(as_json, |number| Ok((Tensor::scalar(number), Vec::new())));
    give(read, &mut finite(wanted, take)).map_err(|cause| DataError { file: "inline data".into(), cause })
}

/// The name starts at the first colon that follows a known extension.
fn split_name(path: &Path) -> (&Path, Option<&str>) {
    let spec = path.to_str().filter(|_| !path.is_file()).unwrap_or_default();
    let mut splits = spec.match_indices(':').map(|(at, _)| (Path::new(&spec[..at]), Some(&spec[at + 1..])));
    splits.find(|(file, _)| Format::of(file).is_some()).unwrap_or((path, None))
}

fn stream_file(path: &Path, name: Option<&str>, wanted: Wanted, take: Take) -> Result<Vec<String>, DataError> {
    let (path, name) = if name.is_some() { (path, name) } else { split_name(path) };
    stream_from(Origin::Disk(path), path, name, wanted, take)
}

fn stream_from(
    origin: Origin,
    path: &Path,
    name: Option<&str>,
    wanted: Wanted,
    take: Take,
) -> Result<Vec<String>, DataError> {
    stream_format(origin, path, name, wanted, &mut finite(wanted, take)).map_err(|cause| DataError::new(path, cause))
}

fn stream_format(
    origin: Origin,
    path: &Path,
    name: Option<&str>,
    wanted: Wanted,
    take: Take,
) -> Result<Vec<String>, String> {
    let format = Format::of(path).ok_or(
        "data must be in a .npy, .npz, .safetensors, .json, .jsonl, .csv, .tsv, .txt, .xlsx or .parquet file, and \
         text may be .gz; save or rename a table as .csv",
    )?;
    let file = origin.open()?;
    let columns = table::Columns { picks: name, wanted };
    let text = |file, most_bytes| match is_compressed(path) {
        true => text::read(MultiGzDecoder::new(file), most_bytes),
        false => text::read(file, most_bytes),
    };
    let unnamed = |()| Vec::new();
    match (format, name) {
        (Format::Npy, None) => npy::read(file, take).map(unnamed),
        (Format::Npy, Some(name)) => Err(format!("a .npy file holds one tensor with no name, so it has no `{name}`")),
        (Format::Npz, _) => npy::read_archive(file, name, take).map(unnamed),
        (Format::Safetensors, _) => safetensors::read(file, name, take).map(unnamed),
        (Format::Json | Format::JsonLines, _) => {
            give(json::read(&text(file, MAX_JSON_BYTES)?, columns, format == Format::JsonLines), take)
        }
        (Format::Csv | Format::Tsv, _) => {
            give(table::text(&text(file, MAX_TABLE_BYTES)?, columns, format == Format::Tsv), take)
        }
        (Format::Xlsx, _) => give(table::workbook(file, columns), take),
        (Format::Parquet, _) => give(table::parquet(origin, columns), take),
    }
}

/// Returns the names of the columns.
fn give(read: table::Read, take: Take) -> Result<Vec<String>, String> {
    let (tensor, names) = read?;
    let shape = tensor.shape().to_vec();
    take(&shape, tensor.into_data()).map(|()| names)
}

/// Its room grows with the data that has come, and never beyond the shape.
fn collect<E>(source: impl FnOnce(Take) -> Result<(), E>) -> Result<Tensor, E> {
    let mut shape = Vec::new();
    let mut data = Vec::new();
    source(&mut |whole, values| {
        if data.is_empty() {
            (shape, data) = (whole.to_vec(), values);
            return Ok(());
        }
        if data.capacity() < data.len() + values.len() {
            let more = data.len().min(whole.iter().product::<usize>() - data.len());
            data.try_reserve_exact(more).map_err(|_| format!("there is no memory for a tensor of shape {whole:?}"))?;
        }
        data.extend(values);
        Ok(())
    })?;
    Ok(Tensor::new(shape, data))
}

/// Fills in what is missing, where the input allows that.
fn finite(wanted: Wanted, take: Take) -> impl FnMut(&[usize], Vec<f64>) -> Result<(), String> {
    let mut done = 0;
    move |shape, mut values| {
        for (value, at) in values.iter_mut().zip(done..).filter(|(value, _)| !value.is_finite()) {
            let fault = || format!("{} is {value}, not a finite number", place(&unravel(at, shape)));
            *value = wanted.at(at).missing.filter(|_| value.is_nan()).ok_or_else(fault)?;
        }
        done += values.len();
        take(shape, values)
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
