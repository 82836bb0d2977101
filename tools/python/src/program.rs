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
    /// each by name, and `samples` are data likewise. The other arguments are the flags of `cer import`.
    #[staticmethod]
    #[pyo3(signature = (model, *, range = None, samples = None, margin = None, within = None, axes = None, label = true, client_embeds = false, set = None))]
    #[expect(clippy::too_many_arguments)]
    fn from_onnx(
        model: &Bound<PyAny>,
        range: Option<&Bound<PyAny>>,
        samples: Option<&Bound<PyAny>>,
        margin: Option<f64>,
        within: Option<f64>,
        axes: Option<&Bound<PyAny>>,
        label: bool,
        client_embeds: bool,
        set: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let mut onnx = match model.getattr_opt("SerializeToString")? {
            Some(serialise) => Onnx::from_bytes(bytes(&serialise.call0()?)?),
            None => bytes(model).map(Onnx::from_bytes).or_else(|_| model.extract::<PathBuf>().map(Onnx::from_file))?,
        };
        let ends = |_: &str, pair: &Bound<PyAny>| pair.extract().map(|[lo, hi]: [f64; 2]| lo..=hi);
        onnx = match range {
            Some(one) if !one.is_instance_of::<PyMapping>() => onnx.range(ends("", one)?),
            each => named(each, ends)?.into_iter().fold(onnx, |onnx, (name, ends)| onnx.range_of(&name, ends)),
        };
        onnx = match samples {
            Some(one) if !one.is_instance_of::<PyMapping>() => onnx.samples(tensor("samples", one)?),
            each => named(each, tensor)?.into_iter().fold(onnx, |onnx, (name, own)| onnx.samples_of(&name, own)),
        };
        onnx = margin.into_iter().fold(onnx, Onnx::margin);
        onnx = if label { onnx } else { onnx.no_label() };
        onnx = if client_embeds { onnx.client_embeds() } else { onnx };
        onnx = within.into_iter().fold(onnx, Onnx::within);
        onnx = named(axes, |_, length| length.extract())?.into_iter().fold(onnx, |onnx, (name, n)| onnx.axis(&name, n));
        let program = call(model.py(), move || onnx.import())?;
        warn(model.py(), program.notes())?;
        Self::with(program, set)
    }

    /// From a fitted scikit-learn model or pipeline, which may end in XGBoost or LightGBM. `samples` are rows as it takes
    /// them, and show each column's name, grid and range; that grows by `margin` times its width at each end.
    #[staticmethod]
    #[pyo3(signature = (pipeline, samples, *, margin = None, within = None, label = true, set = None))]
    fn from_sklearn(
        pipeline: &Bound<PyAny>,
        samples: &Bound<PyAny>,
        margin: Option<f64>,
        within: Option<f64>,
        label: bool,
        set: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let module = pipeline.py().import("cer._sklearn")?;
        let (model, samples): (Bound<PyAny>, Bound<PyAny>) =
            module.call_method1("export", (pipeline, samples))?.extract()?;
        let program = Self::from_onnx(&model, None, Some(&samples), margin, within, None, label, false, set)?;
        module.call_method1("check", (Self(program.0.clone()), pipeline, samples))?;
        Ok(program)
    }

    /// For a program of inputs alone, a client whose keys and ciphertexts serve any later one that is compiled with it as
    /// `compatible`. `depth` is the levels that those may take; with `bootstrap` they may take any.
    #[pyo3(signature = (*, depth = None, bootstrap = false, insecure_test_ring = false))]
    fn general(&self, py: Python, depth: Option<usize>, bootstrap: bool, insecure_test_ring: bool) -> PyResult<Client> {
        let program = if insecure_test_ring { self.0.clone().insecure_test_ring() } else { self.0.clone() };
        call(py, move || program.general(depth, bootstrap)).map(Client)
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
