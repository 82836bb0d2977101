//! NumPy arrays and bytes, in and out.

use cer::ops::{Complex64, Plaintext};
use cer::{Outputs, Tensor};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyMapping, PyString};

use crate::raise;

/// Whatever `numpy.asarray` makes numbers of.
struct Array<'py> {
    array: Bound<'py, PyAny>,
    shape: Vec<usize>,
    is_complex: bool,
    may_have_text: bool,
}

impl<'py> Array<'py> {
    fn of(value: &Bound<'py, PyAny>, what: &str) -> PyResult<Self> {
        let numpy = value.py().import("numpy")?;
        // `asarray` would take what lies under the mask.
        if numpy.getattr("ma")?.call_method1("is_masked", (value,))?.is_truthy()? {
            return Err(PyValueError::new_err(format!("{what} has masked elements")));
        }
        let array = numpy.call_method1("asarray", (value,))?;
        let kind: char = array.getattr("dtype")?.getattr("kind")?.extract()?;
        let shape: Vec<_> = array.getattr("shape")?.extract()?;
        // A table with columns of several types gives an array of objects.
        if !"biufc".contains(kind) && (!"OUT".contains(kind) || shape.is_empty()) {
            return Err(PyTypeError::new_err(format!("{what} must be numbers, not this {}", value.get_type().name()?)));
        }
        Ok(Self { array, shape, is_complex: kind == 'c', may_have_text: "OUT".contains(kind) })
    }

    /// In row-major order, each complex number as its two parts.
    fn floats(&self) -> PyResult<Vec<f64>> {
        let py = self.array.py();
        let dtype = if self.is_complex { "complex128" } else { "float64" };
        let flat = self.array.call_method1("astype", (dtype, "C"))?.call_method0("ravel")?;
        PyBuffer::get(&flat.call_method1("view", ("float64",))?)?.to_vec(py)
    }
}

/// Of an array of objects. What is neither a number nor missing stays as text, which only its own column can refuse.
fn mixed(array: &Array) -> PyResult<Tensor> {
    let mut numbers = Vec::new();
    let mut texts = Vec::new();
    for (at, item) in array.array.call_method0("ravel")?.try_iter()?.enumerate() {
        let item = item?;
        let is_missing = item.is_none() || item.get_type().name()? == "NAType";
        let number = if item.is_instance_of::<PyString>() { None } else { item.extract().ok() };
        if number.is_none() && !is_missing {
            texts.push((at, item.str()?.to_string()));
        }
        numbers.push(number.unwrap_or(f64::NAN));
    }
    Tensor::new(&array.shape[..], numbers).and_then(|tensor| tensor.with_texts(texts)).map_err(raise)
}

pub fn tensor(name: &str, value: &Bound<PyAny>) -> PyResult<Tensor> {
    let array = Array::of(value, &format!("input `{name}`"))?;
    if array.is_complex {
        return Err(PyTypeError::new_err(format!("input `{name}` must be real, not complex")));
    }
    let tensor = if array.may_have_text {
        mixed(&array)?
    } else {
        Tensor::new(&array.shape[..], array.floats()?).map_err(raise)?
    };
    // A data frame names its columns, and one of its rows has them as its index. Numbers there are no names.
    let labels = value.getattr_opt(if array.shape.len() == 1 { "index" } else { "columns" })?;
    let names = labels.and_then(|labels| {
        labels.try_iter().ok()?.map(|label| label?.extract()).collect::<PyResult<Vec<String>>>().ok()
    });
    names.into_iter().try_fold(tensor, Tensor::with_columns).map_err(raise)
}

/// Each value of a mapping, or of some keyword arguments, with its name.
pub fn named<'py, T>(
    mapping: Option<&Bound<'py, PyAny>>,
    convert: impl Fn(&str, &Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<(String, T)>> {
    let Some(mapping) = mapping else { return Ok(Vec::new()) };
    let pair = |item: PyResult<Bound<'py, PyAny>>| {
        let (name, value): (String, Bound<PyAny>) = item?.extract()?;
        convert(&name, &value).map(|value| (name, value))
    };
    mapping.cast::<PyMapping>()?.items()?.try_iter()?.map(pair).collect()
}

pub fn plaintext(value: &Bound<PyAny>) -> PyResult<Plaintext> {
    let array = Array::of(value, "the values")?;
    let floats = array.floats()?;
    let complex = || floats.as_chunks().0.iter().map(|&[re, im]| Complex64::new(re, im)).collect::<Vec<_>>();
    match (array.shape.len(), array.is_complex) {
        (0, false) => Ok(floats[0].into()),
        (0, true) => Ok(complex()[0].into()),
        (1, false) => Ok(floats.into()),
        (1, true) => Ok(complex().into()),
        _ => Err(PyValueError::new_err(format!("slots take a number or a vector, not shape {:?}", array.shape))),
    }
}

/// A new array that can be written to.
pub fn array<'py>(py: Python<'py>, floats: &[f64], dtype: &str, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let bytes = PyByteArray::new(py, bytemuck::cast_slice(floats));
    py.import("numpy")?.call_method1("frombuffer", (bytes, dtype))?.call_method1("reshape", (shape.to_vec(),))
}

pub fn outputs<'py>(py: Python<'py>, outputs: &Outputs) -> PyResult<Bound<'py, PyDict>> {
    let arrays = PyDict::new(py);
    for (name, tensor) in outputs.iter() {
        arrays.set_item(name, array(py, tensor.data(), "float64", tensor.shape())?)?;
    }
    Ok(arrays)
}

/// A copy of `bytes`, a `bytearray` or a `memoryview`.
pub fn bytes(data: &Bound<PyAny>) -> PyResult<Vec<u8>> {
    PyBuffer::get(data)?.to_vec(data.py())
}
