//! A file gets its name only when it is whole and on the disk, so a failure leaves no partial file and harms no old one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::scratch::{Scratch, hidden, pending};
use super::{refuse, system};
use crate::Error;

pub(super) const SHARED: u32 = 0o666;
pub(super) const PRIVATE: u32 = 0o600;

/// A file on its way to `target`. Dropped, it disappears.
pub struct Staged {
    pub(super) file: File,
    mode: u32,
    /// Its name meanwhile, on a file system whose files must have one.
    temporary: Option<Scratch>,
    pub(super) target: PathBuf,
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn options(mode: u32) -> OpenOptions {
    let mut options = system::with_mode(mode);
    options.read(true).write(true);
    options
}

/// Makes new names last through a power cut, where the file system can.
pub(super) fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}

impl Staged {
    pub fn new(target: &Path) -> Result<Self, Error> {
        Self::with_mode(target, SHARED)
    }

    /// A file that only its owner can read, from its first byte.
    pub fn private(target: &Path) -> Result<Self, Error> {
        Self::with_mode(target, PRIVATE)
    }

    pub(super) fn with_mode(target: &Path, mode: u32) -> Result<Self, Error> {
        if target.exists() && !target.is_file() {
            return Err(refuse(target, "it is not an ordinary file, so it cannot be replaced"));
        }
        // A link keeps pointing at the file that it named.
        let target =
            if target.is_symlink() { fs::canonicalize(target).unwrap_or(target.into()) } else { target.into() };
        let folder = folder_of(&target);
        if !folder.is_dir() {
            return Err(refuse(&target, format!("there is no folder {}", folder.display())));
        }
        Self::within(folder, &target, mode)
    }

    /// `folder` exists, on the disk that `target` will be on.
    pub(super) fn within(folder: &Path, target: &Path, mode: u32) -> Result<Self, Error> {
        let made = system::unnamed(options(mode), folder).map(|file| (file, None)).or_else(|_| {
            let (file, name) = Scratch::create(folder, |path| options(mode).create_new(true).open(path))?;
            Ok::<_, io::Error>((file, Some(name)))
        });
        let (file, temporary) =
            made.map_err(|error| refuse(target, format!("cannot write there: {}", error.kind())))?;
        Ok(Self { file, mode, temporary, target: target.into() })
    }

    /// A file that is whole already. It gets a hard link, or on another disk a copy. A link at `target` is replaced.
    pub(super) fn existing(source: &Path, target: &Path) -> Result<Self, Error> {
        let opened = File::open(source).and_then(|file| Ok((system::mode(&file)?, file)));
        let (mode, file) = opened.map_err(|error| refuse(source, error))?;
        Ok(Self { file, mode: mode & SHARED, temporary: None, target: target.into() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all(bytes).map_err(|error| self.refuse(error))
    }

    pub(super) fn refuse(&self, error: io::Error) -> Error {
        refuse(&self.target, error)
    }

    pub(super) fn sync(&self) -> Result<(), Error> {
        // A file system that is read-only has nothing to write, and may say so.
        let is_idle =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::ReadOnlyFilesystem);
        self.file.sync_all().or_else(|error| if is_idle(&error) { Ok(()) } else { Err(self.refuse(error)) })
    }

    /// A hidden name for it, from which it can be renamed into `folder`.
    pub(super) fn name_in(&self, folder: &Path) -> io::Result<TempPath> {
        if let Some(temporary) = &self.temporary {
            return TempPath::try_from_path(temporary.path());
        }
        hidden(folder, |name| system::link(&self.file, name)).map(|((), name)| name).or_else(|_| {
            // A sandbox may allow a file with no name, and yet no link to it.
            let (mut copy, name) = hidden(folder, |name| options(self.mode).create_new(true).open(name))?;
            (&self.file).rewind()?;
            io::copy(&mut &self.file, &mut copy)?;
            copy.sync_all().map(|()| name)
        })
    }
}

/// Puts the files in their places, all or none, once all are on the disk. An interruption waits for the last.
pub fn commit(files: Vec<Staged>) -> Result<(), Error> {
    files.iter().try_for_each(Staged::sync)?;
    let _uninterrupted = pending();
    place(&files)
}

/// In their order. The caller holds [`pending`].
pub(super) fn place(files: &[Staged]) -> Result<(), Error> {
    // A file with nothing in its way needs no hidden name, not even for a moment.
    let is_placed = matches!(files, [only] if system::link(&only.file, &only.target).is_ok());
    if !is_placed {
        replace(files)?;
    }
    files.iter().for_each(|file| sync_folder(folder_of(&file.target)));
    Ok(())
}

fn replace(files: &[Staged]) -> Result<(), Error> {
    let name = |file: &Staged| file.name_in(folder_of(&file.target)).map_err(|error| file.refuse(error));
    let names = files.iter().map(name).collect::<Result<Vec<_>, _>>()?;
    // Until the last is in its place, each old file keeps a second name, on a file system that has links.
    let keep = |Staged { target, .. }: &Staged| hidden(folder_of(target), |name| fs::hard_link(target, name));
    let olds: Vec<_> = files[..files.len().saturating_sub(1)].iter().map(keep).collect();
    for (done, (file, name)) in files.iter().zip(&names).enumerate() {
        if let Err(error) = fs::rename(name, &file.target) {
            for (Staged { target, .. }, old) in files.iter().zip(&olds).take(done) {
                match old {
                    Ok(((), old)) => _ = fs::rename(old, target),
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => _ = fs::remove_file(target),
                    Err(_) => {}
                }
            }
            return Err(file.refuse(error));
        }
    }
    Ok(())
}
