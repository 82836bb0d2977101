use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cer_bundle::plan::MAX_DEVICES;
use cer_compiler::cost::Machine;
use cer_compiler::{General, Options, front, tensor};
use cer_steps::inputs::Inputs;
use cer_steps::meaning::{Meaning, calibrate};

use crate::onnx::Imported;
use crate::tensor::named;
use crate::{Bundle, Client, Error, Outputs, Result, Tensor, quietly};

/// A `.cer` program, with the flags to compile it. Its files are read, and its faults found, by [`Program::compile`] and
/// [`Program::eval`]. [`Onnx`](crate::Onnx) makes one from a model.
///
/// ```
/// let program = cer::Program::from_source("const k = 2\ninput x: secret in 0 .. 1\noutput y = k * x").set("k", 3);
/// assert_eq!(program.eval([("x", 0.5)])?["y"].data(), [1.5]);
/// # Ok::<(), cer::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Program {
    origin: Origin,
    set: Vec<(String, String)>,
    calibration: Inputs,
    compatible: Option<Client>,
    batch: Option<usize>,
    max_keys: Option<u64>,
    machine: String,
    gpus: usize,
    log_n: Option<u32>,
    keep_unused_slots: bool,
    insecure_test_ring: bool,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Text(Arc<str>),
    File(PathBuf),
    Imported(Arc<Imported>),
}

impl Program {
    pub(crate) fn new(origin: Origin) -> Self {
        let (set, calibration, compatible, log_n, keep_unused_slots, insecure_test_ring) = Default::default();
        Self {
            origin,
            set,
            calibration,
            compatible,
            batch: None,
            max_keys: None,
            machine: "cpu".into(),
            gpus: 1,
            log_n,
            keep_unused_slots,
            insecure_test_ring,
        }
    }

    /// Its `load` and `use` start from the working folder.
    pub fn from_source(source: &str) -> Self {
        Self::new(Origin::Text(source.into()))
    }

    /// A `.cer` file.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self::new(Origin::File(path.into()))
    }

    /// For an imported model, what `cer import` would note.
    pub fn notes(&self) -> &[String] {
        if let Origin::Imported(imported) = &self.origin { &imported.notes } else { &[] }
    }

    /// Replaces a top-level number or string, as `--set` does.
    pub fn set(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.set.push((name.into(), value.to_string()));
        self
    }

    /// Takes ranges and errors from samples, as `--calibrate` does. Call it once for each input.
    pub fn calibrate(mut self, name: &str, samples: impl Into<Tensor>) -> Self {
        self.calibration.named.extend(named([(name, samples)]).named);
        self
    }

    /// Plans for so many samples at once, which then share ciphertexts and runs, as `--batch` does.
    pub fn batch(self, samples: usize) -> Self {
        Self { batch: Some(samples), ..self }
    }

    /// Keeps the evaluation keys within so many bytes of memory, or refuses to compile, as `--max-keys` does.
    pub fn max_keys(self, bytes: u64) -> Self {
        Self { max_keys: Some(bytes), ..self }
    }

    /// Keeps this client, so that its keys and ciphertexts serve new weights, or refuses to compile.
    pub fn compatible(self, client: &Client) -> Self {
        Self { compatible: Some(client.clone()), ..self }
    }

    /// The target of the cost model, as `--machine` names it. The default is `cpu`. Any bundle runs on any device.
    pub fn machine(self, name: &str) -> Self {
        Self { machine: name.into(), ..self }
    }

    /// Splits the plan over 1 to 8 devices.
    pub fn gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    /// Uses a ring of `2^log_n`, or refuses to compile. It is never needed.
    pub fn log_n(self, log_n: u32) -> Self {
        Self { log_n: Some(log_n), ..self }
    }

    /// Lets the slots of a result that hold no element decrypt to zero. This is the default.
    pub fn clear_unused_slots(self) -> Self {
        Self { keep_unused_slots: false, ..self }
    }

    /// Lets those slots show intermediate values to the key holder, as `--clear-unused-slots=false` does.
    pub fn keep_unused_slots(self) -> Self {
        Self { keep_unused_slots: true, ..self }
    }

    /// Takes a ring that is too small to be secure, to make tests quick.
    pub fn insecure_test_ring(self) -> Self {
        Self { insecure_test_ring: true, ..self }
    }

    /// Chooses the parameters and makes the plan, or refuses with the place and the cause.
    pub fn compile(&self) -> Result<Bundle> {
        let (program, options) = self.load().map_err(Error::of)?;
        let options = Options { account: true, ..options };
        let compiled = cer_compiler::compile(program, &options, &mut |_, _| {}).map_err(Error::of)?;
        Ok(Bundle::new(compiled.bundle, "<client>".as_ref(), self.insecure_test_ring))
    }

    /// For a program of inputs alone, a client whose keys and ciphertexts serve any later one that is made
    /// [compatible](Program::compatible) with it, as `--general` gives. `depth` is as `--depth`.
    pub fn general(&self, depth: Option<usize>, bootstrap: bool) -> Result<Client> {
        let (path, text) = self.source();
        let table = front::declarations(path, text, &self.set).map_err(Error::of)?;
        let general = General { depth, bootstrap, insecure_test_ring: self.insecure_test_ring };
        Ok(Client::new(general.client(&table).map_err(Error::of)?, "<client>".as_ref(), self.insecure_test_ring))
    }

    /// Its name, and its text unless that is in the file of this name.
    fn source(&self) -> (&Path, Option<&str>) {
        match &self.origin {
            Origin::Text(text) => ("<source>".as_ref(), Some(text)),
            Origin::File(path) => (path, None),
            Origin::Imported(model) => (model.name.as_ref(), Some(&model.source)),
        }
    }

    /// Computes in float64, with no encryption, and checks every range and `assume`.
    pub fn eval(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Outputs> {
        let (program, _) = self.load().map_err(Error::of)?;
        let mut warnings: Vec<_> =
            program.warnings.iter().map(|own| own.to_string().replacen("warning: ", "", 1)).collect();
        let meaning = Meaning::new(program, named(inputs)).map_err(Error::of)?;
        let outputs = meaning.evaluate(&quietly, |warning| warnings.push(warning.replacen("warning: ", "", 1)));
        Ok(Outputs::new(outputs.map_err(Error::of)?, warnings))
    }

    fn load(&self) -> anyhow::Result<(tensor::Program, Options)> {
        let Self { batch, max_keys, gpus, log_n, keep_unused_slots, insecure_test_ring, .. } = *self;
        anyhow::ensure!((1..=MAX_DEVICES).contains(&gpus), "a plan has 1 to {MAX_DEVICES} GPUs, not {gpus}");
        anyhow::ensure!(batch != Some(0), "a batch has at least one sample");
        self.compatible.iter().filter(|_| !insecure_test_ring).try_for_each(Client::require_secure)?;
        let compatible = self.compatible.as_ref().map(|client| (*client.spec).clone());
        let machine = Machine::find(&self.machine).map_err(anyhow::Error::msg)?;
        let options = Options {
            batch,
            max_keys,
            machine,
            gpus,
            log_n,
            compatible,
            keep_unused_slots,
            insecure_test_ring,
            ..Options::default()
        };
        let program = match self.source() {
            (name, Some(text)) => front::elaborate_text(&name.to_string_lossy(), text, &self.set)?,
            (path, None) => front::elaborate(path, &self.set)?,
        };
        calibrate(program, options, self.calibration.clone())
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.origin {
            Origin::Text(text) => write!(f, "Program({} lines)", text.lines().count()),
            Origin::File(path) => write!(f, "Program({})", path.display()),
            Origin::Imported(model) => write!(f, "Program({})", model.name),
        }
    }
}
