//! ONNX models as `.cer` source and a file of weights. `docs/reference/import.md` describes the result.
//!
//! `onnx` reads the file, `walk` gives each node to its rule in `operators`, those make a graph of `term`s, and `write`
//! prints it. All shapes are numbers there; `batch` finds which of them follow the batch.

mod batch;
mod inputs;
mod onnx;
mod operators;
mod outputs;
mod term;
mod translate;
mod walk;
mod write;

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use cer_bundle::data::Data;
use cer_bundle::host::require_memory;
use onnx::{MAX_MODEL_BYTES, Store, proto, quoted};
use translate::Job;

#[derive(Clone, Copy)]
pub enum Model<'a> {
    File(&'a Path),
    /// With no folder, such a model can have no external weights.
    Bytes(&'a [u8]),
}

/// What the elements of an input lie in, ends included.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    /// The model's name for the input, or the program's. `None` serves every input with no range of its own.
    pub input: Option<String>,
    pub lo: f64,
    pub hi: f64,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub ranges: Vec<Range>,
    /// Data that shows the ranges of the named input. With no name it is for the first, or is a table with a column for each.
    pub samples: Vec<(Option<String>, Data)>,
    /// How many times their width those ranges grow at each end, if not the usual.
    pub margin: Option<f64>,
    pub no_label: bool,
    /// Whether an input of tokens gives way to the rows that the model would look up by them.
    pub client_embeds: bool,
    /// The error that each output can bear, if not the language's default.
    pub within: Option<f64>,
    /// The lengths of symbolic axes. Only the batch needs none.
    pub axes: Vec<(String, usize)>,
    /// Where the program loads its weights from. It ends in `.safetensors`; see [`weights_file`].
    pub weights_file: String,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// In the program.
    pub name: String,
    pub model_name: String,
    /// With a symbolic batch as 1.
    pub shape: Vec<usize>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.name, self.shape)?;
        if self.name == self.model_name { Ok(()) } else { write!(f, " for {}", quoted(&self.model_name)) }
    }
}

pub struct Imported {
    pub source: String,
    /// The bytes of the file that [`Settings::weights_file`] names.
    pub weights: Vec<u8>,
    /// With [`Settings::client_embeds`], a `.safetensors` file that has the matrix of each such input under its name.
    pub embeddings: Option<Vec<u8>>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// What the user should be told, a sentence each.
    pub notes: Vec<String>,
    /// The files that were read besides the model.
    pub external_files: Vec<PathBuf>,
}

/// Displays as the whole message: the model's file, and the cause or a line for each refused node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImportError(String);

impl fmt::Display for ImportError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ImportError {}

/// The name of the weights beside a program. It is not the `model.safetensors` that the user may have there already.
pub fn weights_file(program: &Path) -> String {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // A string of the language has no way to hold these.
    let stem = name.strip_suffix(".cer").unwrap_or(&name).replace(|c: char| c == '"' || c.is_control(), "_");
    format!("{stem}.weights.safetensors")
}

pub fn import(model: Model, settings: &Settings) -> Result<Imported, ImportError> {
    let _span = tracing::info_span!("import").entered();
    let name = match model {
        Model::File(path) => path.display().to_string(),
        Model::Bytes(_) => "the model".into(),
    };
    let imported = read(model).and_then(|(model, store)| Job::new(&model, store, settings)?.finish());
    imported.map_err(|cause| ImportError(format!("{name}: {cause}")))
}

fn read(model: Model) -> Result<(proto::Model, Store), String> {
    let (bytes, folder) = match model {
        Model::Bytes(bytes) => (bytes.to_vec(), None),
        Model::File(path) if path.exists() && !path.is_file() => return Err("it is not an ordinary file".into()),
        Model::File(path) => {
            let unreadable = |error| format!("cannot read this file: {error}");
            match path.metadata().map_err(unreadable)?.len() {
                size @ ..=MAX_MODEL_BYTES => require_memory(size)?,
                size => return Err(format!("an ONNX model may have {MAX_MODEL_BYTES} bytes, but this has {size}")),
            }
            (fs::read(path).map_err(unreadable)?, Path::new(".").join(path).parent().map(Path::to_path_buf))
        }
    };
    let store = Store::new(folder, bytes.len());
    Ok((onnx::decode(bytes.into())?, store))
}
