use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cer_service::client::{self, Address};

use crate::tensor::named;
use crate::{Client, Encrypted, Error, Outputs, Result, SecretKey, Tensor};

/// How to reach a `cer serve`.
pub struct Connection {
    address: Address,
    keys: PathBuf,
    may_be_insecure: bool,
}

impl Connection {
    /// `keys` is the folder of your keys for this server. They are made when the first job needs them.
    pub fn new(url: impl Into<String>, keys: impl AsRef<Path>) -> Self {
        Self { address: Address::new(url.into()), keys: keys.as_ref().into(), may_be_insecure: false }
    }

    /// In place of the variable `CER_TOKEN`.
    #[must_use]
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.address.token = Some(token.into());
        self
    }

    /// How long to wait for a server that is busy or has gone. The default is five minutes.
    #[must_use]
    pub fn patience(mut self, patience: Duration) -> Self {
        self.address.patience = patience;
        self
    }

    /// Accepts a ring that is too small to be secure. For tests only.
    #[must_use]
    pub fn insecure_test_ring(self) -> Self {
        Self { may_be_insecure: true, ..self }
    }

    /// Fetches the server's `client.json`, and refuses it if it is not the one that existing keys are for.
    pub fn open(&self) -> Result<Remote> {
        let inner = client::Remote::connect(&self.address, &self.keys, self.may_be_insecure).map_err(Error::of)?;
        let client = Client::new(inner.spec.clone(), self.address.url.as_ref(), self.may_be_insecure);
        Ok(Remote { inner: inner.into(), client })
    }
}

/// A model on a server. Cloning it is cheap, and threads can share it.
///
/// ```no_run
/// let remote = cer::Remote::connect("http://127.0.0.1:8080", "keys")?;
/// println!("{:?}", remote.query([("x", [1.0, 2.0])])?["y"].data());
/// # Ok::<(), cer::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote {
    inner: Arc<client::Remote>,
    client: Client,
}

impl Remote {
    /// With the defaults of a [`Connection`].
    pub fn connect(url: impl Into<String>, keys: impl AsRef<Path>) -> Result<Self> {
        Connection::new(url, keys).open()
    }

    /// The server's `client.json`.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Makes and uploads keys if need be, encrypts, waits for the job, and decrypts as [`Client::decrypt`] does.
    ///
    /// The server cannot tell whether that failed. Keep it so: do not ask again because of such an error.
    pub fn query(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Outputs> {
        let result = self.run(inputs)?;
        self.client.decrypt(&self.secret_key()?, &result)
    }

    /// As [`Remote::query`], but the result stays encrypted.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Encrypted> {
        self.inner.ask(named(inputs), &|_, _, _| {}).map(|reply| Encrypted(reply.result)).map_err(Error::of)
    }

    /// The one in its folder, once a job has run.
    pub fn secret_key(&self) -> Result<SecretKey> {
        SecretKey::load(self.inner.secret_key())
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Remote({}; at {})", self.client.describe(), self.client.path.display())
    }
}
