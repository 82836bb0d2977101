use std::ffi::CString;
use std::path::PathBuf;

use cer::Onnx;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyDict, PyMapping};

use crate::arrays::{self, bytes, named, tensor};
use crate::client::Client;
use crate::threads::call;

pub fn warn(py: Python, warnings: &[String]) -> PyResult<()> {
    let kind = py.get_type::<PyUserWarning>();
    warnings.iter().try_for_each(|text| PyErr::warn(py, &kind, &CString::new(text.replace('\0', " "))?, 1))
}

/// A `.cer` program. `set` replaces its top-level numbers and strings. `compile` and `eval` find its faults.
#[pyclass(module = "cer", frozen)]
pub struct Program(cer::Program);

impl Program {
    fn with(program: cer::Program, set: Option<&Bound<PyAny>>) -> PyResult<Self> {
        let text = |_: &str, value: &Bound<PyAny>| match value.cast::<PyBool>() {
            Ok(truth) => Ok(truth.is_true().to_string()),
            Err(_) => value.str()?.extract(),
        };
        Ok(Self(named(set, text)?.into_iter().fold(program, |program, (name, value)| program.set(&name, value))))
    }
}

#[pymethods]
impl Program {
    /// From its text. Its `load` and `use` start from the working folder.
    #[staticmethod]
    #[pyo3(signature = (source, *, set = None))]
    fn from_source(source: &str, set: Option<&Bound<PyAny>>) -> PyResult<Self> {
        Self::with(cer::Program::from_source(source), set)
    }

    /// From a `.cer` file.
    #[staticmethod]
    #[pyo3(signature = (path, *, set = None))]
    fn from_file(path: PathBuf, set: Option<&Bound<PyAny>>) -> PyResult<Self> {
        Self::with(cer::Program::from_file(path), set)
    }

    /// From an ONNX model: a path, its bytes or an `onnx.ModelProto`. `range` is `(lo, hi)` for every input, or has one for
    /// each by name, and `axes` has the lengths of symbolic axes. The first input is `x`, and the first output `y`.
    #[staticmethod]
    #[pyo3(signature = (model, *, range, within = None, axes = None, set = None))]
    fn from_onnx(
        model: &Bound<PyAny>,
        range: &Bound<PyAny>,
        within: Option<f64>,
        axes: Option<&Bound<PyAny>>,
        set: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let mut onnx = match model.getattr_opt("SerializeToString")? {
            Some(serialise) => Onnx::from_bytes(bytes(&serialise.call0()?)?),
            None => bytes(model).map(Onnx::from_bytes).or_else(|_| model.extract::<PathBuf>().map(Onnx::from_file))?,
        };
        let ends = |_: &str, pair: &Bound<PyAny>| pair.extract().map(|[lo, hi]: [f64; 2]| lo..=hi);
        onnx = match range.is_instance_of::<PyMapping>() {
            true => named(Some(range), ends)?.into_iter().fold(onnx, |onnx, (name, ends)| onnx.range_of(&name, ends)),
            false => onnx.range(ends("", range)?),
        };
        onnx = within.into_iter().fold(onnx, Onnx::within);
        onnx = named(axes, |_, length| length.extract())?.into_iter().fold(onnx, |onnx, (name, n)| onnx.axis(&name, n));
        let program = call(model.py(), move || onnx.import())?;
        warn(model.py(), program.notes())?;
        Self::with(program, set)
    }

    /// Chooses the parameters and makes the plan. The arguments are the command's compile flags, and `calibrate` has
    /// samples of each input by name.
    #[pyo3(signature = (*, batch = None, max_keys = None, calibrate = None, compatible = None, machine = "cpu", gpus = 1, log_n = None, clear_unused_slots = true, insecure_test_ring = false))]
    #[expect(clippy::too_many_arguments)]
    fn compile(
        &self,
        py: Python,
        batch: Option<usize>,
        max_keys: Option<u64>,
        calibrate: Option<&Bound<PyAny>>,
        compatible: Option<&Client>,
        machine: &str,
        gpus: usize,
        log_n: Option<u32>,
        clear_unused_slots: bool,
        insecure_test_ring: bool,
    ) -> PyResult<Bundle> {
        let mut program = self.0.clone().machine(machine).gpus(gpus);
        for (name, samples) in named(calibrate, tensor)? {
            program = program.calibrate(&name, samples);
        }
        program = compatible.into_iter().fold(program, |program, client| program.compatible(&client.0));
        program = batch.into_iter().fold(program, cer::Program::batch);
        program = max_keys.into_iter().fold(program, cer::Program::max_keys);
        program = log_n.into_iter().fold(program, cer::Program::log_n);
        program = if clear_unused_slots { program } else { program.keep_unused_slots() };
        program = if insecure_test_ring { program.insecure_test_ring() } else { program };
        call(py, move || program.compile()).map(Bundle)
    }

    /// Computes in float64, with no encryption. It checks every range and `assume`, and warns of a broken gap.
    #[pyo3(signature = (**inputs))]
    fn eval<'py>(&self, py: Python<'py>, inputs: Option<&Bound<'py, PyDict>>) -> PyResult<Bound<'py, PyDict>> {
        let program = self.0.clone();
        let inputs = named(inputs.map(Bound::as_any), tensor)?;
        let outputs = call(py, move || program.eval(inputs))?;
        warn(py, outputs.warnings())?;
        arrays::outputs(py, &outputs)
    }

    fn __repr__(&self) -> String {
        format!("<cer.{:?}>", self.0)
    }
}

/// A compiled program with its weights: the server's part.
#[pyclass(module = "cer", frozen)]
pub struct Bundle(pub cer::Bundle);

#[pymethods]
impl Bundle {
    /// Reads the folder that `save` or `cer compile` wrote.
    #[staticmethod]
    fn load(py: Python, folder: PathBuf) -> PyResult<Self> {
        call(py, move || cer::Bundle::load(folder)).map(Self)
    }

    /// The folder must be new, empty or an older bundle.
    fn save(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        let bundle = self.0.clone();
        call(py, move || bundle.save(folder))
    }

    /// All that a client needs. It holds no weights.
    #[getter]
    fn client(&self) -> Client {
        Client(self.0.client().clone())
    }

    /// The compiler's bound on the error of each output.
    #[getter]
    fn predicted_errors<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.predicted_errors().into_py_dict(py)
    }

    fn __repr__(&self) -> String {
        format!("<cer.{:?}>", self.0)
    }
}
