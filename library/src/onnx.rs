use std::fmt;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use cer_onnx::{Model, Range, Settings};
use tempfile::TempPath;

use crate::program::Origin;
use crate::{Error, Program, Result, Tensor};

/// An ONNX model, with the flags of `cer import`. In its program the first input is `x`, and the first output `y`.
///
/// ```no_run
/// let bundle = cer::Onnx::from_file("digits.onnx").range(0.0..=1.0).within(0.01).import()?.compile()?;
/// # Ok::<(), cer::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Onnx {
    /// For a model in memory, only the name that messages give it.
    path: PathBuf,
    bytes: Option<Arc<Vec<u8>>>,
    settings: Settings,
}

/// The program that a model became.
pub(crate) struct Imported {
    pub name: String,
    pub source: String,
    pub notes: Vec<String>,
    /// The source loads it, so it lasts as long.
    _weights: TempPath,
}

impl Onnx {
    /// Any external weights lie in its folder.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), bytes: None, settings: Settings::default() }
    }

    /// A model with no external weights.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: Some(bytes.into().into()), ..Self::from_file("model") }
    }

    /// What the elements of every input lie in, unless it has a range of its own.
    pub fn range(self, range: RangeInclusive<f64>) -> Self {
        self.with_range(None, range)
    }

    /// What the elements of one input lie in. Its name is the model's or the program's.
    pub fn range_of(self, input: &str, range: RangeInclusive<f64>) -> Self {
        self.with_range(Some(input.into()), range)
    }

    fn with_range(mut self, input: Option<String>, range: RangeInclusive<f64>) -> Self {
        self.settings.ranges.push(Range { input, lo: *range.start(), hi: *range.end() });
        self
    }

    /// Data that shows each column's range, name and grid: of the first input, or a table with a column for each.
    pub fn samples(mut self, samples: impl Into<Tensor>) -> Self {
        self.settings.samples.push((None, samples.into().into_input()));
        self
    }

    /// The samples of one input.
    pub fn samples_of(mut self, input: &str, samples: impl Into<Tensor>) -> Self {
        self.settings.samples.push((Some(input.into()), samples.into().into_input()));
        self
    }

    /// How many times their width the ranges of the samples grow at each end. The default is 2.
    pub fn margin(mut self, widths: f64) -> Self {
        self.settings.margin = Some(widths);
        self
    }

    /// Leaves out a classifier's label, and keeps its scores.
    pub fn no_label(mut self) -> Self {
        self.settings.no_label = true;
        self
    }

    /// Starts after the look-up of tokens: such an input takes the rows of the model's matrix in their place.
    pub fn client_embeds(mut self) -> Self {
        self.settings.client_embeds = true;
        self
    }

    /// The error that each output can bear. The default is `1e-3`.
    pub fn within(mut self, error: f64) -> Self {
        self.settings.within = Some(error);
        self
    }

    /// The length of a symbolic axis other than the batch.
    pub fn axis(mut self, name: &str, length: usize) -> Self {
        self.settings.axes.push((name.into(), length));
        self
    }

    /// Refuses, by name, every node that cannot be computed under encryption. The weights stay in a private temporary file
    /// until the program is dropped.
    pub fn import(&self) -> Result<Program> {
        self.imported().map(|imported| Program::new(Origin::Imported(imported.into()))).map_err(Error::of)
    }

    fn imported(&self) -> anyhow::Result<Imported> {
        let failed = "cannot write the model's weights to a temporary file";
        let mut weights = tempfile::Builder::new().prefix("cer-").suffix(".safetensors").tempfile().context(failed)?;
        let settings =
            Settings { weights_file: weights.path().to_str().context(failed)?.into(), ..self.settings.clone() };
        let model = self.bytes.as_ref().map_or(Model::File(&self.path), |bytes| Model::Bytes(bytes));
        let imported = cer_onnx::import(model, &settings)?;
        weights.write_all(&imported.weights).context(failed)?;
        let name = format!("<{}>", self.path.file_name().unwrap_or_default().display());
        Ok(Imported { name, source: imported.source, notes: imported.notes, _weights: weights.into_temp_path() })
    }
}

impl fmt::Debug for Onnx {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Onnx({})", self.path.display())
    }
}
