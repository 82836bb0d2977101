use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::arrays::{self, bytes, named, tensor};
use crate::files::{EitherKey, Encrypted, Keys, SecretKey};
use crate::program::warn;
use crate::threads::call;

/// A program's `client.json`. It makes keys, encrypts and decrypts.
#[pyclass(module = "cer", frozen)]
pub struct Client(pub cer::Client);

impl Client {
    fn read(client: cer::Client, insecure_test_ring: bool) -> Self {
        Self(if insecure_test_ring { client.insecure_test_ring() } else { client })
    }

    /// Those that are named, and from `table` the secret ones that are not.
    pub fn inputs(
        &self,
        table: Option<&Bound<PyAny>>,
        inputs: Option<&Bound<PyDict>>,
    ) -> PyResult<Vec<(String, cer::Tensor)>> {
        let client = &self.0;
        let mut inputs = named(inputs.map(Bound::as_any), tensor)?;
        for (name, _) in client.secret_inputs() {
            if let Some(table) = table.filter(|_| inputs.iter().all(|(given, _)| given != name)) {
                let is_whole = !client.columns(name).is_empty() || client.secret_inputs().count() == 1;
                let column = table.getattr_opt("columns")?.map_or(Ok(false), |columns| columns.contains(name))?;
                let own = match (column && client.columns(name).is_empty(), is_whole) {
                    (true, _) => table.get_item(name)?,
                    (_, true) => table.clone(),
                    _ => return Err(PyValueError::new_err(format!("the table has no column `{name}`"))),
                };
                inputs.push((name.into(), tensor(name, &own)?));
            }
        }
        Ok(inputs)
    }
}

fn shapes<'a, 'py>(py: Python<'py>, all: impl Iterator<Item = (&'a str, &'a [usize])>) -> PyResult<Bound<'py, PyDict>> {
    let shapes = PyDict::new(py);
    for (name, shape) in all {
        shapes.set_item(name, PyTuple::new(py, shape)?)?;
    }
    Ok(shapes)
}

#[pymethods]
impl Client {
    /// Reads a `client.json`, or the one in a bundle's folder.
    #[staticmethod]
    #[pyo3(signature = (path, *, insecure_test_ring = false))]
    fn load(py: Python, path: PathBuf, insecure_test_ring: bool) -> PyResult<Self> {
        Ok(Self::read(call(py, move || cer::Client::load(path))?, insecure_test_ring))
    }

    /// From the bytes of a `client.json`.
    #[staticmethod]
    #[pyo3(signature = (data, *, insecure_test_ring = false))]
    fn from_bytes(py: Python, data: &Bound<PyAny>, insecure_test_ring: bool) -> PyResult<Self> {
        let data = bytes(data)?;
        Ok(Self::read(call(py, move || cer::Client::from_bytes(&data))?, insecure_test_ring))
    }

    /// The bytes of its `client.json`.
    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    /// Writes its `client.json` to this file.
    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        let client = self.0.clone();
        call(py, move || client.save(path))
    }

    /// The shape of each, by name.
    #[getter]
    fn secret_inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        shapes(py, self.0.secret_inputs())
    }

    /// The shape of each, by name.
    #[getter]
    fn public_inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        shapes(py, self.0.public_inputs())
    }

    /// The shape of each, by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        shapes(py, self.0.outputs())
    }

    /// Makes the three keys in memory; or in a folder, with only two evaluation keys in memory at a time.
    #[pyo3(signature = (folder = None))]
    fn keygen(&self, py: Python, folder: Option<PathBuf>) -> PyResult<Keys> {
        let client = self.0.clone();
        call(py, move || folder.map_or_else(|| client.keygen(), |folder| client.keygen_into(folder))).map(Keys)
    }

    /// Encrypts some or all of the secret inputs, under the public or the secret key. One more leading axis than
    /// declared holds samples. A `table` serves the inputs that are not named: each takes the column of its own name, or
    /// else the whole.
    #[pyo3(signature = (key, table = None, /, **inputs))]
    fn encrypt(
        &self,
        py: Python,
        key: &Bound<PyAny>,
        table: Option<&Bound<PyAny>>,
        inputs: Option<&Bound<PyDict>>,
    ) -> PyResult<Encrypted> {
        let client = self.0.clone();
        let key = EitherKey::of(key)?;
        let inputs = self.inputs(table, inputs)?;
        call(py, move || client.encrypt(key.borrow(), inputs)).map(Encrypted)
    }

    /// Each output by name. Keep them from whoever holds the result: together they can betray the key. `flood` adds
    /// noise against that, for so many bits of statistical security, and warns of the precision that is left.
    ///
    /// If anything is flagged it raises `BrokenPromiseError`, whose `outputs` have NaN there, unless `keep_flagged`.
    #[pyo3(signature = (key, result, *, flood = None, keep_flagged = false))]
    pub fn decrypt<'py>(
        &self,
        py: Python<'py>,
        key: SecretKey,
        result: Encrypted,
        flood: Option<u32>,
        keep_flagged: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let client = if keep_flagged { self.0.clone().keep_flagged() } else { self.0.clone() };
        let decrypt = move || match flood {
            Some(bits) => client.decrypt_flooded(&key.0, &result.0, bits),
            None => client.decrypt(&key.0, &result.0),
        };
        let outputs = call(py, decrypt)?;
        warn(py, outputs.warnings())?;
        arrays::outputs(py, &outputs)
    }

    fn __repr__(&self) -> String {
        format!("<cer.{:?}>", self.0)
    }
}
