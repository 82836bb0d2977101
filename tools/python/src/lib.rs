//! `cer._native`: the Rust library as Python classes. `cer/_native.pyi` has their types.

mod arrays;
mod client;
mod device;
mod files;
mod ops;
mod program;
mod remote;
mod server;
mod threads;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// As in the command, since it halves the time of a compilation. Python's own memory is not touched.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(cer, Error, PyException, "A program, a file or a value was refused.");
pyo3::create_exception!(
    cer,
    BrokenPromiseError,
    Error,
    "An assumption is false, or a decrypted result is impossible. From `decrypt`, it has `outputs` and `flagged`."
);

fn raise(error: cer::Error) -> PyErr {
    match error.kind() {
        cer::ErrorKind::BrokenPromise => Python::attach(|py| broken_promise(py, &error).unwrap_or_else(|other| other)),
        _ => Error::new_err(error.to_string()),
    }
}

fn broken_promise(py: Python, error: &cer::Error) -> PyResult<PyErr> {
    let entry = |flagged: &cer::Flagged| {
        let fields = PyDict::new(py);
        fields.set_item("output", &flagged.output)?;
        fields.set_item("sample", flagged.sample)?;
        fields.set_item("places", &flagged.places)?;
        fields.set_item("reason", &flagged.reason)?;
        Ok(fields)
    };
    let outputs = error.outputs().map_or_else(|| Ok(PyDict::new(py)), |outputs| arrays::outputs(py, outputs))?;
    let raised = BrokenPromiseError::new_err(error.to_string());
    raised.value(py).setattr("outputs", outputs)?;
    raised.value(py).setattr("flagged", error.flagged().iter().map(entry).collect::<PyResult<Vec<_>>>()?)?;
    Ok(raised)
}

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        BrokenPromiseError, Error,
        client::Client,
        files::{Encrypted, EvalKeys, Keys, PublicKey, SecretKey},
        ops::{Ciphertext, Context, Evaluator},
        program::{Bundle, Program},
        remote::{Remote, connect},
        server::Server,
    };

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command, which takes over the process and its signals, and gives its exit status.
    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| cer_cli::main(["cer".into()].into_iter().chain(arguments)))
    }
}
