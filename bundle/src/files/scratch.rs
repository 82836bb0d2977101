//! Hidden files that must not outlast the process, and the list by which an interruption removes them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::refuse;
use crate::Error;

const PREFIX: &str = ".cer-";
const SUFFIX: &str = ".part";

static PENDING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// An interruption waits while this is held.
pub(super) fn pending() -> MutexGuard<'static, Vec<PathBuf>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every [`Scratch`], and lets nothing more be committed. For a process that is about to exit.
pub fn abandon_all() {
    let pending = pending();
    pending.iter().for_each(|path| _ = fs::remove_file(path));
    std::mem::forget(pending);
}

/// The files of this process that are on their way to a place, and have a temporary name.
pub fn unfinished() -> Vec<PathBuf> {
    pending().iter().filter(|path| Scratch::is_unfinished(path)).cloned().collect()
}

/// Has `make` create something under a new hidden name in `folder`. Dropped, the result removes a file of that name.
pub(super) fn hidden<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, tempfile::TempPath)> {
    Ok(tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, make)?.into_parts())
}

/// A file that must not outlast this process, whichever process writes it. Dropped or interrupted, it disappears.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(path: PathBuf) -> Self {
        pending().push(path.clone());
        Self(path)
    }

    /// A new file in `folder`, for which [`Scratch::is_unfinished`] holds.
    pub(super) fn create(folder: &Path, open: impl FnMut(&Path) -> io::Result<File>) -> io::Result<(File, Self)> {
        let mut pending = pending();
        let (file, name) = hidden(folder, open)?;
        let path = name.keep()?;
        pending.push(path.clone());
        Ok((file, Self(path)))
    }

    /// Whether the name is that of a [`super::Staged`] file's temporary one.
    pub fn is_unfinished(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(PREFIX) && name.ends_with(SUFFIX)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Replaces its bytes in place. Only its owner can read them, and a link in its place is not followed.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        let mut options = File::options();
        #[cfg(unix)]
        {
            use std::os::unix::fs::OpenOptionsExt;
            options.mode(0o600).custom_flags(libc::O_NOFOLLOW);
        }
        let _uninterrupted = pending();
        let file = options.write(true).create(true).truncate(true).open(&self.0);
        file.and_then(|mut file| file.write_all(bytes)).map_err(|error| refuse(&self.0, error))
    }

    /// Leaves the file where it is.
    pub fn release(self) {
        pending().retain(|path| *path != self.0);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut pending = pending();
        if let Some(at) = pending.iter().position(|path| *path == self.0) {
            _ = fs::remove_file(pending.remove(at));
        }
    }
}
