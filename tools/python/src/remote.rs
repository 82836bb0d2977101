use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::client::Client;
use crate::files::{Encrypted, SecretKey};
use crate::threads::call;

/// A model on a `cer serve`, from `connect`. Threads can share it.
#[pyclass(module = "cer", frozen)]
pub struct Remote(cer::Remote);

/// Reaches a `cer serve`. `keys` is the folder of your keys for it, which the first job makes. It refuses a `client.json`
/// that is not the one of existing keys. `token` defaults to the variable `CER_TOKEN`, and a server that is busy or has gone
/// is waited for during `patience` seconds.
#[pyfunction]
#[pyo3(signature = (url, keys, *, token = None, patience = 300.0, insecure_test_ring = false))]
pub fn connect(
    py: Python,
    url: String,
    keys: PathBuf,
    token: Option<String>,
    patience: f64,
    insecure_test_ring: bool,
) -> PyResult<Remote> {
    let patience = Duration::try_from_secs_f64(patience)
        .map_err(|_| PyValueError::new_err("`patience` is a number of seconds"))?;
    let connection = token.into_iter().fold(cer::Connection::new(url, keys).patience(patience), cer::Connection::token);
    let connection = if insecure_test_ring { connection.insecure_test_ring() } else { connection };
    call(py, move || connection.open()).map(Remote)
}

#[pymethods]
impl Remote {
    /// The server's `client.json`.
    #[getter]
    fn client(&self) -> Client {
        Client(self.0.client().clone())
    }

    /// The one in the folder of keys, once a job has run.
    #[getter]
    fn secret_key(&self, py: Python) -> PyResult<SecretKey> {
        let remote = self.0.clone();
        call(py, move || remote.secret_key()).map(SecretKey)
    }

    /// Makes and uploads keys if need be, encrypts, waits for the job, and gives each output by name. It takes inputs as
    /// `Client.encrypt` does, and the public ones too.
    ///
    /// The server cannot tell whether this raised `BrokenPromiseError`. Keep it so: do not ask again because of one.
    #[pyo3(signature = (table = None, /, **inputs))]
    fn query<'py>(
        &self,
        py: Python<'py>,
        table: Option<&Bound<PyAny>>,
        inputs: Option<&Bound<PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let result = self.run(py, table, inputs)?;
        self.client().decrypt(py, self.secret_key(py)?, result, None, false)
    }

    /// As `query`, but the result stays encrypted, for `Client.decrypt`.
    #[pyo3(signature = (table = None, /, **inputs))]
    fn run(&self, py: Python, table: Option<&Bound<PyAny>>, inputs: Option<&Bound<PyDict>>) -> PyResult<Encrypted> {
        let remote = self.0.clone();
        let inputs = self.client().inputs(table, inputs)?;
        call(py, move || remote.run(inputs)).map(Encrypted)
    }

    fn __repr__(&self) -> String {
        format!("<cer.{:?}>", self.0)
    }
}
