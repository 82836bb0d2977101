//! The state's folder: `clients/NAME` has a client's `eval.keys` or `LENGTH.part`, and a `JOB.result` for each finished job.
//!
//! Nothing else is recorded, so the names of the files are the whole state, and no kill can leave it at odds with itself.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cer_bundle::ClientSpec;
use cer_bundle::files::Source;
use cer_bundle::host::size;
use cer_steps::run::{Keyholder, Keys};
use tokio::sync::watch;

use super::Limits;
use super::access::ClientName;
use super::budget::{Budget, Full, Lease, lock};
use super::jobs::{Job, Stage};
use super::refusal::Refusal;

pub const KEYS: &str = "eval.keys";
/// Files whose names start with this are on their way, and mean nothing after a restart.
pub const PASSING: &str = ".passing";
/// A file counts as at least so many bytes.
const BLOCK: u64 = 4096;
/// By default the state may take this share of the disk's free space, and a client this share of that.
const DISK_SHARE: u64 = 2;
const CLIENT_SHARE: u64 = 4;

/// A file of the state. Dropping it leaves the file where it is.
pub struct Stored {
    pub path: PathBuf,
    /// Once it is whole.
    pub bytes: u64,
    pub room: Lease,
}

impl Stored {
    pub fn remove(&self) {
        _ = fs::remove_file(&self.path);
    }

    /// Whether it was last written or used longer ago.
    pub fn is_older(&self, age: Duration) -> bool {
        fs::metadata(&self.path)
            .and_then(|file| file.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|own| own > age))
    }
}

/// Keys that are whole and for this bundle. Their file stays open, so jobs in the queue outlive its removal.
pub struct ReadyKeys {
    pub file: Stored,
    pub source: Source,
    pub holder: Keyholder,
}

#[derive(Clone, Default)]
pub enum KeySlot {
    #[default]
    Absent,
    Partial(Arc<Stored>),
    Ready(Arc<ReadyKeys>),
    /// They are for another bundle, or damaged. They stay until they expire or are replaced, since that bundle may come back.
    Unusable(Arc<Stored>),
}

impl KeySlot {
    pub fn file(&self) -> Option<&Stored> {
        match self {
            Self::Absent => None,
            Self::Partial(file) | Self::Unusable(file) => Some(file),
            Self::Ready(keys) => Some(&keys.file),
        }
    }
}

pub struct Client {
    pub name: ClientName,
    pub folder: PathBuf,
    pub keys: Mutex<KeySlot>,
    /// Held by the one request that may change the keys. Each that wants it first says so, which ends an upload that hangs.
    pub turn: tokio::sync::Mutex<()>,
    pub wanted: watch::Sender<()>,
    pub jobs: Mutex<HashMap<String, Arc<Job>>>,
}

pub struct Store {
    folder: PathBuf,
    clients: Mutex<HashMap<ClientName, Arc<Client>>>,
    pub disk: Arc<Budget>,
    _lock: File,
}

fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entry = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    let all = fs::read_dir(folder).and_then(|all| all.map(|own| own.map(entry)).collect());
    all.with_context(|| folder.display().to_string())
}

/// The file of keys at `path`, under a name that a client may see.
pub fn open_keys(spec: &ClientSpec, path: &Path) -> Result<(Source, Keys)> {
    let source = Source::open(path)?.named(KEYS);
    Keys::open(spec, &source).map(|keys| (source, keys))
}

impl Store {
    /// `key_bytes` are the least that a client needs for its keys.
    pub fn open(state: &Path, spec: &ClientSpec, limits: &Limits, key_bytes: u64) -> Result<Self> {
        let folder = state.join("clients");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| File::open(&folder));
        let own_lock = made.with_context(|| format!("cannot keep the state in {}", state.display()))?;
        if own_lock.try_lock().is_err() {
            bail!("{}: another server is using this folder", state.display());
        }
        let mut found = Vec::new();
        for (name, path) in entries(&folder)? {
            let Some(name) = ClientName::parse(&name) else { continue };
            let sized = |(name, path): (String, PathBuf)| Ok((fs::metadata(&path)?.len(), name, path));
            found.push((name, entries(&path)?.into_iter().map(sized).collect::<Result<Vec<_>>>()?));
        }
        let used: u64 = found.iter().flat_map(|(_, files)| files).map(|file| file.0).sum();
        let most =
            limits.disk.map_or_else(|| fs4::available_space(&folder).map(|free| (free + used) / DISK_SHARE), Ok)?;
        let most_of_one = limits.client_disk.unwrap_or((most / CLIENT_SHARE).max(2 * key_bytes));
        let store = Self { folder, clients: Mutex::default(), disk: Budget::new(most, most_of_one), _lock: own_lock };
        if store.disk.most_of_one() < key_bytes {
            let room = size(store.disk.most_of_one());
            bail!(
                "a client's keys take {}, and it may have {room} of disk\nhelp: see `--disk` and `--client-disk`",
                size(key_bytes)
            );
        }
        for (name, files) in found {
            let client = store.client_or_new(&name);
            for (bytes, file, path) in files {
                store.recover(spec, &client, bytes, &file, path);
            }
        }
        Ok(store)
    }

    fn recover(&self, spec: &ClientSpec, client: &Client, bytes: u64, name: &str, path: PathBuf) {
        let stored = |bytes| self.counted(client, path.clone(), bytes);
        if name == KEYS {
            *lock(&client.keys) = match open_keys(spec, &path) {
                Ok((source, keys)) => {
                    KeySlot::Ready(ReadyKeys { file: stored(bytes), source, holder: keys.holder }.into())
                }
                Err(_) => KeySlot::Unusable(stored(bytes).into()),
            };
        } else if let Some(length) =
            name.strip_suffix(".part").and_then(|length| length.parse().ok()).filter(|&length| length > 0)
        {
            *lock(&client.keys) = KeySlot::Partial(stored(length).into());
        } else if let Some(job) = name.strip_suffix(".result") {
            lock(&client.jobs)
                .insert(job.into(), Job::new(Stage::Done { result: stored(bytes).into(), seconds: None }));
        } else if name.starts_with(PASSING) {
            _ = fs::remove_file(&path);
        }
    }

    /// A file that is there already.
    pub fn counted(&self, client: &Client, path: PathBuf, bytes: u64) -> Stored {
        Stored { path, bytes, room: self.disk.count(client.name.share(), bytes.max(BLOCK)) }
    }

    pub fn clients(&self) -> usize {
        lock(&self.clients).len()
    }

    pub fn client(&self, name: &ClientName) -> Option<Arc<Client>> {
        lock(&self.clients).get(name).cloned()
    }

    /// Its folder is made only with its first file.
    pub fn client_or_new(&self, name: &ClientName) -> Arc<Client> {
        let new = || Client {
            name: name.clone(),
            folder: self.folder.join(name.as_str()),
            keys: Mutex::default(),
            turn: ().into(),
            wanted: watch::Sender::new(()),
            jobs: Mutex::default(),
        };
        lock(&self.clients).entry(name.clone()).or_insert_with(|| new().into()).clone()
    }

    /// For so many bytes that are still to be written.
    pub fn room(&self, name: &ClientName, bytes: u64) -> Result<Lease, Refusal> {
        let whose = match self.disk.take(name.share(), bytes.max(BLOCK)) {
            Ok(room) if fs4::available_space(&self.folder)? >= bytes => return Ok(room),
            Ok(_) | Err(Full::All) => "the server's disk".into(),
            Err(Full::Share) => format!("this client's share of the server's disk, {},", size(self.disk.most_of_one())),
        };
        Err(Refusal::too_large(format!("{whose} has no room for {} more", size(bytes))))
    }

    /// Removes what has expired, and forgets the clients that have nothing left.
    pub fn sweep(&self, limits: &Limits) {
        let clients: Vec<_> = lock(&self.clients).values().cloned().collect();
        for client in clients {
            lock(&client.jobs).retain(|_, job| !job.expire(limits.keep_results));
            let Ok(_turn) = client.turn.try_lock() else { continue };
            let mut keys = lock(&client.keys);
            let age = if matches!(*keys, KeySlot::Partial(_)) { limits.keep_results } else { limits.keep_keys };
            if let Some(file) = keys.file().filter(|file| file.is_older(age)) {
                tracing::info!(client = client.name.as_str(), "keys expired");
                file.remove();
                *keys = KeySlot::Absent;
            }
        }
        lock(&self.clients).retain(|_, client| {
            let is_idle =
                Arc::strong_count(client) == 1 && lock(&client.keys).file().is_none() && lock(&client.jobs).is_empty();
            if is_idle {
                _ = fs::remove_dir(&client.folder);
            }
            !is_idle
        });
    }
}
