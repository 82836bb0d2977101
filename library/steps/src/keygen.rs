//! Makes the three keys.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cer_bundle::files::{EvalKeysWriter, Folder, KeyList, Sink};
use cer_bundle::{ClientSpec, KeyForm, Progress};
use cer_client::{Generator, SecretKey};

/// In the order in which every function here takes the keys.
pub const NAMES: [&str; 3] = ["secret.key", "public.key", "eval.keys"];

/// A client's parameters may come from the server, so the client checks their security for itself.
pub fn require_secure(spec: &ClientSpec, path: &Path) -> Result<()> {
    if !spec.is_secure() {
        let bits = spec.log_pq();
        let log_n = spec.parameters.log_n;
        bail!(
            "{}: its parameters are not secure: {bits:.0} bits of modulus in a ring of 2^{log_n}\n\
             help: compile without `--insecure-test-ring`; in a test, give that flag here too",
            path.display()
        );
    }
    Ok(())
}

/// In bytes.
pub struct Needs {
    /// While the keys are made and written.
    pub memory: u64,
    /// Of the three files, about.
    pub files: u64,
}

pub fn needs(spec: &ClientSpec, form: KeyForm) -> Needs {
    let list = KeyList::new(spec, form);
    // Two keys are held at a time, each without its uniform half, and one of them packed too. The secret has a limb for each prime.
    let parameters = &spec.parameters;
    let limb = 4 * parameters.n() as u64;
    let largest = list.sent().map(|sent| list.describe(parameters, sent).1.limbs() / 2).max().unwrap_or(0);
    Needs {
        memory: (3 * largest + parameters.primes.len()) as u64 * limb,
        files: list.bytes(parameters) + (spec.public_key.len() as u64 + 1) * limb,
    }
}

pub fn write(
    spec: &ClientSpec,
    form: KeyForm,
    [private, public, eval]: [&mut dyn Sink; 3],
    progress: Progress,
) -> Result<()> {
    let list = &KeyList::new(spec, form);
    let generator = &mut Generator::from_system()?;
    let secret = SecretKey::generate(&spec.parameters, generator);
    let mut keys = EvalKeysWriter::new(eval, secret.owner(), list, &spec.parameters)?;
    let total = list.sent().count();
    let mut made = None;
    // Each key is written while the next is made.
    for (done, next) in list.sent().map(Some).chain([None]).enumerate() {
        let write = || made.iter().try_for_each(|(sent, key)| keys.push(*sent, key));
        let (written, key) = rayon::join(write, || next.map(|sent| (sent, secret.sent_key(list, sent, generator))));
        written?;
        progress(done, total);
        made = key;
    }
    keys.finish();
    secret.public_key(spec, generator).write(&spec.parameters, public)?;
    Ok(secret.write(private)?)
}

/// Refuses the place of a secret key, if anything is there.
pub fn spare_secret(path: &Path, help: &str) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        let path = path.display();
        bail!("{path}: it exists, and without it nothing that was encrypted for it can be read\nhelp: {help}");
    }
    Ok(())
}

/// A folder for the three keys.
pub struct Place<'a> {
    pub folder: &'a Path,
    /// The help for a user whose folder has a secret key. `None` replaces that key.
    pub occupied: Option<&'a str>,
}

impl Place<'_> {
    pub fn paths(&self) -> [PathBuf; 3] {
        NAMES.map(|name| self.folder.join(name))
    }

    pub fn check(&self) -> Result<()> {
        self.occupied.map_or(Ok(()), |help| spare_secret(&self.paths()[0], help))
    }

    /// Puts all three files in place, or none.
    pub fn fill(&self, write: impl FnOnce([&mut dyn Sink; 3]) -> Result<()>) -> Result<()> {
        self.check()?;
        let folder = Folder::at(self.folder)?;
        let [secret, public, eval] = NAMES;
        let mut secret = folder.private(secret)?;
        let mut public = folder.file(public)?;
        let mut eval = folder.file(eval)?;
        write([&mut secret, &mut public, &mut eval])?;
        // Another `keygen` may have finished meanwhile.
        folder.commit_if(vec![eval, public, secret], || self.check())
    }
}
