use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cer_bundle::files::{Kind, Source, Staged, client_json, commit, parse_client, read_client};
use cer_bundle::{ClientSpec, KeyForm, host};
use cer_steps::decrypt::{self, Decrypted};
use cer_steps::encrypt::Query;
use cer_steps::{caveat, flags, keygen};
use zeroize::Zeroizing;

use crate::files::room;
use crate::keys::place;
use crate::tensor::named;
use crate::{Encrypted, EncryptionKey, Error, Keys, Outputs, Result, SecretKey, Tensor, quietly};

/// More bytes than a secret key's header and frames take.
const FRAMES: usize = 1 << 10;

/// A program's `client.json`: the parameters, the keys to make, and the form of each input and output. Cloning it is cheap.
#[derive(Clone)]
pub struct Client {
    pub(crate) spec: Arc<ClientSpec>,
    pub(crate) path: PathBuf,
    may_be_insecure: bool,
    keeps_flagged: bool,
}

impl Client {
    pub(crate) fn new(spec: ClientSpec, path: &Path, may_be_insecure: bool) -> Self {
        Self { spec: spec.into(), path: path.into(), may_be_insecure, keeps_flagged: false }
    }

    /// Reads a `client.json`, or the one in a bundle's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(read_client(path.as_ref()).map_err(Error::of)?, path.as_ref(), false))
    }

    /// From the bytes of a `client.json`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let path = Path::new("<client>");
        Ok(Self::new(parse_client(path, bytes).map_err(Error::of)?, path, false))
    }

    /// The bytes of its `client.json`.
    pub fn to_bytes(&self) -> Vec<u8> {
        client_json(&self.spec).into_bytes()
    }

    /// Writes its `client.json` to this file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut file =
            Kind::spare_others(None, path.as_ref()).and_then(|()| Staged::new(path.as_ref())).map_err(Error::of)?;
        file.append(&self.to_bytes()).and_then(|()| commit(vec![file])).map_err(Error::of)
    }

    /// Lets a client that was read make keys and encrypt, though its ring is too small to be secure. For tests only.
    #[must_use]
    pub fn insecure_test_ring(self) -> Self {
        Self { may_be_insecure: true, ..self }
    }

    /// Leaves flagged values in [`Error::outputs`] as they came, as `--keep-flagged` does.
    #[must_use]
    pub fn keep_flagged(self) -> Self {
        Self { keeps_flagged: true, ..self }
    }

    /// The name and the shape of each secret input.
    pub fn secret_inputs(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.spec.inputs.iter().map(|input| (&*input.name, input.range.of_data(&input.shape).1))
    }

    /// The name and the shape of each public input.
    pub fn public_inputs(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.spec.public_inputs.iter().map(|input| (&*input.name, input.range.of_data(&input.shape).1))
    }

    /// The name and the shape of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.spec.output_shapes()
    }

    /// The names by which an input's columns are found in a table, if it has any.
    pub fn columns(&self, input: &str) -> &[String] {
        self.spec.columns.get(input).map_or(&[], Vec::as_slice)
    }

    /// Makes the three keys in memory.
    pub fn keygen(&self) -> Result<Keys> {
        self.require_secure().map_err(Error::of)?;
        let needs = keygen::needs(&self.spec, KeyForm::All);
        host::require_memory(needs.memory + needs.files).map_err(Error::refused)?;
        // With room for all of it, the secret's vector never moves and leaves a copy behind.
        let mut secret = Zeroizing::new(Vec::with_capacity(self.spec.parameters.n() + FRAMES));
        let mut public = Vec::new();
        let mut eval = room(needs.files)?;
        keygen::write(&self.spec, KeyForm::All, [&mut *secret, &mut public, &mut eval], &quietly).map_err(Error::of)?;
        Keys::from_files(&secret, public, eval)
    }

    /// Makes the three keys in a folder, as `cer keygen` does, with only two evaluation keys in memory at a time. It
    /// never replaces a secret key.
    pub fn keygen_into(&self, folder: impl AsRef<Path>) -> Result<Keys> {
        self.require_secure().map_err(Error::of)?;
        let folder = folder.as_ref();
        let needs = keygen::needs(&self.spec, KeyForm::All);
        host::require_disk(folder, needs.files).and(host::require_memory(needs.memory)).map_err(Error::refused)?;
        place(folder).fill(|files| keygen::write(&self.spec, KeyForm::All, files, &quietly)).map_err(Error::of)?;
        Keys::load(folder)
    }

    /// Encrypts some or all of the secret inputs, under the public or the secret key. Every value is checked against its
    /// declared range.
    pub fn encrypt<'a>(
        &self,
        key: impl Into<EncryptionKey<'a>>,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    ) -> Result<Encrypted> {
        let encryptor = key.into().encryptor(self)?;
        let query = Query::new(&self.spec, named(inputs)).map_err(Error::of)?;
        let mut bytes = room(query.bytes(&encryptor))?;
        query.write(&encryptor, &mut bytes, &quietly).map_err(Error::of)?;
        Ok(Encrypted(Source::memory("<query>", bytes)))
    }

    /// Decrypts what [`Server::run`](crate::Server::run) gave. If the run broke an assumption, or a value is impossible, the
    /// error has [what is flagged](Error::flagged) and [the outputs](Error::outputs), of which the others are sound.
    ///
    /// Keep the outputs from whoever holds the result: together they can betray the key. To share them, see
    /// [`Client::decrypt_flooded`].
    pub fn decrypt(&self, key: &SecretKey, result: &Encrypted) -> Result<Outputs> {
        self.deliver(self.decrypted(key, result)?, Vec::new())
    }

    /// As [`Client::decrypt`], with noise that lets the outputs be shared with `bits` of statistical security, at most 64.
    ///
    /// Its deviation is an output's `within` times `sqrt(12 * values * 2^bits)`, where `values` counts the numbers in all
    /// outputs and samples. [`Outputs::warnings`] says what precision is left. It is no defence against a server that
    /// runs another program.
    pub fn decrypt_flooded(&self, key: &SecretKey, result: &Encrypted, bits: u32) -> Result<Outputs> {
        if self.keeps_flagged {
            return Err(Error::refused("no flood can drown the error of a flagged value, so it cannot be kept"));
        }
        let mut decrypted = self.decrypted(key, result)?;
        let flooded = decrypt::flood(&self.spec, &mut decrypted.outputs, bits).map_err(Error::of)?;
        self.deliver(decrypted, flooded.into_iter().map(|flooded| flooded.warning).collect())
    }

    fn deliver(
        &self,
        Decrypted { mut outputs, flags, promise }: Decrypted,
        mut warnings: Vec<String>,
    ) -> Result<Outputs> {
        warnings.extend(caveat(promise).map(String::from));
        if !self.keeps_flagged {
            flags::blank(&mut outputs, &flags);
        }
        Error::unless_flagged(Outputs::new(outputs, warnings), flags)
    }

    fn decrypted(&self, key: &SecretKey, result: &Encrypted) -> Result<Decrypted> {
        let secret = key.open(self)?;
        let file = decrypt::open(&self.spec, &secret, key.source.path(), &result.0).map_err(Error::of)?;
        decrypt::all(&self.spec, &secret, file, &quietly).map_err(Error::of)
    }

    pub(crate) fn require_secure(&self) -> anyhow::Result<()> {
        if self.may_be_insecure { Ok(()) } else { keygen::require_secure(&self.spec, &self.path) }
    }

    pub(crate) fn ring(&self) -> String {
        let security = if self.spec.is_secure() { "128-bit security" } else { "NOT SECURE" };
        format!("ring 2^{}, {security}", self.spec.parameters.log_n)
    }

    pub(crate) fn describe(&self) -> String {
        let show = |(name, shape): (&str, &[usize])| format!("{name}{shape:?}").replace("[]", "");
        let inputs: Vec<_> = self.secret_inputs().chain(self.public_inputs()).map(show).collect();
        let outputs: Vec<_> = self.outputs().map(show).collect();
        format!("{} -> {}; {}", inputs.join(", "), outputs.join(", "), self.ring())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Client({})", self.describe())
    }
}
