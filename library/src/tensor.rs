//! Unencrypted values, on their way in and out.

use std::ops::Index;

use cer_bundle::clear;
use cer_bundle::data::Frame;
use cer_steps::inputs::{Data, Inputs};

use crate::{Error, Result};

/// Real numbers in row-major order. As an input, a tensor with one more leading axis than declared holds samples.
///
/// ```
/// use cer::Tensor;
///
/// assert_eq!(Tensor::from([[1.0, 2.0], [3.0, 4.0]]), Tensor::new([2, 2], [1.0, 2.0, 3.0, 4.0])?);
/// assert!(Tensor::from(0.5).shape().is_empty());
/// # Ok::<(), cer::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Frame);

impl Tensor {
    fn plain(values: clear::Tensor) -> Self {
        Self(values.into())
    }

    pub(crate) fn into_input(self) -> Data {
        Data::Frame(self.0)
    }

    /// Refuses data that does not fill the shape.
    pub fn new(shape: impl Into<Vec<usize>>, data: impl Into<Vec<f64>>) -> Result<Self> {
        clear::Tensor::try_new(shape.into(), data.into()).map(Self::plain).map_err(Error::refused)
    }

    /// Reads what the command's `--input` takes, such as `rows.csv` or `digits.npz:images`.
    /// A table keeps the [names of its columns](Tensor::with_columns).
    pub fn load(source: &str) -> Result<Self> {
        let (values, mut columns) = cer_bundle::data::read_with_names(source).map_err(Error::of)?;
        // A table of one column is a vector of its rows.
        if values.shape().last() != Some(&columns.len()) {
            columns.clear();
        }
        Ok(Self(Frame { columns, ..values.into() }))
    }

    /// Names each place on the last axis, as a table's header does. An input that has names then takes its columns by them.
    pub fn with_columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let columns: Vec<_> = names.into_iter().map(Into::into).collect();
        if self.shape().last() != Some(&columns.len()) {
            return Err(Error::refused(format!("{} names do not fit the shape {:?}", columns.len(), self.shape())));
        }
        Ok(Self(Frame { columns, ..self.0 }))
    }

    /// Puts text in place of some elements, each given by its place in row-major order. An input that is declared with
    /// names takes it.
    pub fn with_texts(mut self, texts: impl IntoIterator<Item = (usize, impl Into<String>)>) -> Result<Self> {
        self.0.texts.extend(texts.into_iter().map(|(place, text)| (place, text.into())));
        match self.0.texts.last_key_value().filter(|(place, _)| **place >= self.data().len()) {
            Some((place, _)) => Err(Error::refused(format!("shape {:?} has no element {place}", self.shape()))),
            None => Ok(self),
        }
    }

    /// Empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        self.0.values.shape()
    }

    /// In row-major order.
    pub fn data(&self) -> &[f64] {
        self.0.values.data()
    }
}

/// By shape and values.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.0.values == other.0.values
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.values.fmt(f)
    }
}

impl From<f64> for Tensor {
    fn from(value: f64) -> Self {
        Self::plain(clear::Tensor::scalar(value))
    }
}

impl From<Vec<f64>> for Tensor {
    fn from(values: Vec<f64>) -> Self {
        Self::plain(clear::Tensor::vector(values))
    }
}

impl From<&[f64]> for Tensor {
    fn from(values: &[f64]) -> Self {
        values.to_vec().into()
    }
}

impl<const N: usize> From<[f64; N]> for Tensor {
    fn from(values: [f64; N]) -> Self {
        values.to_vec().into()
    }
}

impl<const ROWS: usize, const COLUMNS: usize> From<[[f64; COLUMNS]; ROWS]> for Tensor {
    fn from(rows: [[f64; COLUMNS]; ROWS]) -> Self {
        Self::plain(clear::Tensor::new(vec![ROWS, COLUMNS], rows.concat()))
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

pub(crate) fn named(inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Inputs {
    let named = inputs.into_iter().map(|(name, value)| (name.as_ref().into(), value.into().into_input()));
    Inputs { named: named.collect(), limit: None }
}

/// A program's outputs, in its order. Where the inputs had samples, each output has their axis first.
///
/// `outputs["y"]` panics if there is no such output.
#[derive(Clone, Debug, PartialEq)]
pub struct Outputs {
    named: Vec<(String, Tensor)>,
    warnings: Vec<String>,
}

impl Outputs {
    pub(crate) fn new(outputs: Vec<cer_steps::Output>, warnings: Vec<String>) -> Self {
        Self { named: outputs.into_iter().map(|output| (output.name, Tensor::plain(output.value))).collect(), warnings }
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor)
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.named.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// From [`Program::eval`](crate::Program::eval): each comparison whose gap the inputs do not keep. From
    /// [`Client::decrypt_flooded`](crate::Client::decrypt_flooded): the precision that each output has left.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("there is no output `{name}`"))
    }
}
