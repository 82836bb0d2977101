//! A client's folder: the three keys, the `client.json` that they were made for, and the identifier that a server knows them by.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cer_bundle::files::{EvalKeys, Source, Staged, commit, parse_client, text};
use cer_bundle::{ClientSpec, KeyForm, Progress, host};
use cer_client::Generator;
use cer_steps::keygen::{self, Place};

const PINNED: &str = "client.json";
const IDENTIFIER: &str = "client.id";

pub struct KeyFolder(PathBuf);

pub struct Identity {
    /// What the header `Cer-Client` says.
    pub name: String,
    /// The keys' fingerprint.
    pub key: String,
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| path.display().to_string()),
    }
}

fn write(mut file: Staged, bytes: &[u8]) -> Result<()> {
    file.append(bytes)?;
    Ok(commit(vec![file])?)
}

impl KeyFolder {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    fn place(&self) -> Place<'_> {
        Place { folder: &self.0, occupied: Some("name another folder") }
    }

    pub fn secret_key(&self) -> PathBuf {
        self.place().paths()[0].clone()
    }

    pub fn eval_keys(&self) -> PathBuf {
        self.place().paths()[2].clone()
    }

    fn has_keys(&self) -> bool {
        self.secret_key().symlink_metadata().is_ok()
    }

    pub fn pinned(&self) -> Result<Option<Vec<u8>>> {
        read_if_there(&self.0.join(PINNED))
    }

    /// Refuses a `client.json` from `origin` other than the one that the folder has. A server could use another to make its
    /// inputs or its results mean something else.
    pub fn require_same(&self, spec: &ClientSpec, origin: &str) -> Result<()> {
        let path = self.0.join(PINNED);
        match self.pinned()?.map(|pinned| parse_client(&path, &pinned)).transpose()? {
            Some(pinned) if pinned != *spec => bail!(
                "{origin} has changed: it is not {}, which these keys are for\n\
                 help: name a new folder for the keys; or, if you trust the change and it was compiled with `--compatible`, \
                 delete that file",
                path.display()
            ),
            _ => Ok(()),
        }
    }

    /// No other process makes or sends these keys until it is dropped.
    pub fn lock(&self) -> Result<File> {
        let locked = File::open(&self.0).and_then(|folder| folder.lock().map(|()| folder));
        locked.with_context(|| self.0.display().to_string())
    }

    /// Makes whatever the folder lacks. It replaces nothing.
    pub fn fill(&self, spec: &ClientSpec, client_json: &[u8], form: KeyForm, progress: Progress) -> Result<Identity> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| format!("{}: cannot make this folder", self.0.display()))?;
        let _turn = self.lock()?;
        let path = self.0.join(IDENTIFIER);
        // With this in it, the folder is never swapped for another while the keys are put there, and the lock holds.
        if read_if_there(&path)?.is_none() {
            let random = blake3::Hash::from(*Generator::from_system()?.key());
            write(Staged::private(&path)?, format!("{random}\n").as_bytes())?;
        }
        let name = blake3::Hash::from_hex(text(&fs::read(&path)?).trim());
        let name = name.with_context(|| format!("{}: it must have 64 hexadecimal digits", path.display()))?.to_string();
        self.require_same(spec, "the server's client.json")?;
        if !self.has_keys() {
            let needs = keygen::needs(spec, form);
            host::require_disk(&self.0, needs.files)
                .and(host::require_memory(needs.memory))
                .map_err(anyhow::Error::msg)?;
            self.place().fill(|files| keygen::write(spec, form, files, progress))?;
        }
        let key = EvalKeys::open(&Source::open(&self.eval_keys())?, spec)?.owner.key;
        if self.pinned()?.is_none() {
            write(Staged::new(&self.0.join(PINNED))?, client_json)?;
        }
        Ok(Identity { name, key })
    }
}
