use std::fmt;

use cer_bundle::files::Source;
use cer_runtime::{Held, LoadedKeys, LoadedModel, Request};
use cer_steps::machines::mismatch;
use cer_steps::run::{Given, Keyholder, Keys, Work};

use crate::device::{Choice, announce};
use crate::files::room;
use crate::tensor::named;
use crate::{Bundle, Device, Encrypted, Error, EvalKeys, Result, Tensor, quietly};

/// Something that [`Server::run`] takes: an `&`[`Encrypted`], a public input, or an earlier output.
#[derive(Clone, Debug)]
pub struct Input<'a>(Form<'a>);

#[derive(Clone, Debug)]
enum Form<'a> {
    /// For an earlier result, with the output that is taken and the input that it is.
    Secret(&'a Encrypted, Option<(&'a str, &'a str)>),
    Public(&'a str, Tensor),
}

impl<'a> Input<'a> {
    /// A public input.
    pub fn public(name: &'a str, value: impl Into<Tensor>) -> Self {
        Self(Form::Public(name, value.into()))
    }

    /// The secret input `name`, from an `output` of an earlier `result` that is declared `like` it.
    pub fn fed_back(name: &'a str, result: &'a Encrypted, output: &'a str) -> Self {
        Self(Form::Secret(result, Some((output, name))))
    }
}

impl<'a> From<&'a Encrypted> for Input<'a> {
    fn from(encrypted: &'a Encrypted) -> Self {
        Self(Form::Secret(encrypted, None))
    }
}

/// A bundle on a device, with its weights and one client's evaluation keys loaded. It serves any number of runs.
pub struct Server {
    bundle: Bundle,
    model: LoadedModel<'static>,
    keys: LoadedKeys,
    holder: Keyholder,
    device: &'static str,
}

impl Server {
    /// On [`Device::Auto`].
    pub fn new(bundle: &Bundle, keys: &EvalKeys) -> Result<Self> {
        Self::on(Device::Auto, bundle, keys)
    }

    /// On the device that you choose. Its [notes](Server::with_notes) go to the `tracing` log, or to standard error if the
    /// process has none.
    pub fn on(device: Device, bundle: &Bundle, keys: &EvalKeys) -> Result<Self> {
        Self::with_notes(device, bundle, keys, announce)
    }

    /// Gives `note` each thing that costs speed: a GPU that cannot be used and why, a bundle that was planned for another
    /// kind of machine, or weights that do not fit the GPU.
    pub fn with_notes(device: Device, bundle: &Bundle, keys: &EvalKeys, note: impl Fn(String)) -> Result<Self> {
        let open = || {
            let mut file = Keys::open(&bundle.inner.spec, &keys.0)?;
            let mut choice = Choice::new(device, &note)?;
            let mut model = choice.open(Held::Owned(bundle.inner.clone()), usize::MAX, &note)?;
            mismatch(&bundle.inner, choice.gpus.gpu.as_ref()).into_iter().for_each(&note);
            let keys = file.load(&mut model, &quietly)?;
            anyhow::Ok(Self { bundle: bundle.clone(), model, keys, holder: file.holder, device: choice.name() })
        };
        open().map_err(Error::of)
    }

    /// `cpu` or `cuda`.
    pub fn device(&self) -> &'static str {
        self.device
    }

    /// Runs the program once for each sample. Together the inputs give each of the program's exactly once.
    ///
    /// ```
    /// use cer::{Input, Program, Server};
    ///
    /// let source = "input x: secret in 0 .. 1\ninput gain: public in 0 .. 9\noutput y = gain * x";
    /// let bundle = Program::from_source(source).compile()?;
    /// let (client, keys) = (bundle.client(), bundle.client().keygen()?);
    /// let query = client.encrypt(&keys.public, [("x", 0.5)])?;
    /// let result = Server::new(&bundle, &keys.eval)?.run([Input::from(&query), Input::public("gain", 8.0)])?;
    /// assert!((client.decrypt(&keys.secret, &result)?["y"].data()[0] - 4.0).abs() < 1e-3);
    /// # Ok::<(), cer::Error>(())
    /// ```
    pub fn run<'a>(&mut self, inputs: impl IntoIterator<Item = impl Into<Input<'a>>>) -> Result<Encrypted> {
        let mut files = Vec::new();
        let mut public = Vec::new();
        for input in inputs {
            match input.into().0 {
                Form::Secret(encrypted, fed_back) => files.push(Given { source: encrypted.0.clone(), fed_back }),
                Form::Public(name, value) => public.push((name, value)),
            }
        }
        let work = Work::open(&self.bundle.inner, &self.holder, files, named(public)).map_err(Error::of)?;
        let mut bytes = room(work.bytes())?;
        let mut request = Request::new(&mut self.model, &self.keys).map_err(Error::of)?;
        work.run(&mut request, 1, Some(&mut bytes), &quietly).map_err(Error::of)?;
        Ok(Encrypted(Source::memory("<result>", bytes)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Server({}; on {})", self.bundle.client().describe(), self.device)
    }
}
