//! Files that belong together: a bundle's, or the three keys. Their folder shows all the old ones, or all the new.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::scratch::{hidden, pending};
use super::staging::{PRIVATE, SHARED, folder_of, place, sync_folder};
use super::{Staged, refuse, system};
use crate::Error;

/// It need not exist, and is made only with its files.
pub struct Folder(PathBuf);

/// A hidden folder beside the real one. Dropped, it goes, with the names of the files in it.
struct StandIn<'a> {
    path: PathBuf,
    files: &'a [Staged],
}

fn name_in(folder: &Path, file: &Staged) -> PathBuf {
    folder.join(file.target.file_name().unwrap_or_default())
}

impl<'a> StandIn<'a> {
    fn beside(folder: &Path, files: &'a [Staged]) -> io::Result<Self> {
        Ok(Self { path: hidden(folder_of(folder), |name| fs::create_dir(name))?.1.keep()?, files })
    }

    fn clear(&self) {
        self.files.iter().for_each(|file| _ = fs::remove_file(name_in(&self.path, file)));
    }

    fn link_all(&self) -> io::Result<()> {
        self.files.iter().try_for_each(|file| system::link(&file.file, &name_in(&self.path, file)))?;
        sync_folder(&self.path);
        Ok(())
    }
}

impl Drop for StandIn<'_> {
    fn drop(&mut self) {
        self.clear();
        _ = fs::remove_dir(&self.path);
    }
}

impl Folder {
    pub fn at(path: &Path) -> Result<Self, Error> {
        let folder = Self(path.components().collect());
        if !folder.nearest().is_dir() {
            return Err(refuse(folder.nearest(), "it is a file, and a folder is needed"));
        }
        Ok(folder)
    }

    /// The levels that do not exist, the deepest first.
    fn missing(&self) -> impl Iterator<Item = &Path> {
        self.0.ancestors().take_while(|level| !level.as_os_str().is_empty() && level.symlink_metadata().is_err())
    }

    fn nearest(&self) -> &Path {
        self.missing().last().map_or(&self.0, folder_of)
    }

    pub fn file(&self, name: &str) -> Result<Staged, Error> {
        self.stage(name, SHARED)
    }

    /// As [`Staged::private`].
    pub fn private(&self, name: &str) -> Result<Staged, Error> {
        self.stage(name, PRIVATE)
    }

    fn stage(&self, name: &str, mode: u32) -> Result<Staged, Error> {
        let target = self.0.join(name);
        if self.0.exists() { Staged::with_mode(&target, mode) } else { Staged::within(self.nearest(), &target, mode) }
    }

    /// As [`super::commit`], for files that it staged. They appear in one step, if it holds nothing but older ones.
    pub fn commit(&self, files: Vec<Staged>) -> Result<(), Error> {
        files.iter().try_for_each(Staged::sync)?;
        let _uninterrupted = pending();
        let missing: Vec<_> = self.missing().collect();
        if !missing.is_empty() {
            let made = self.make(&files).map_err(|error| refuse(&self.0, error));
            return made.inspect_err(|_| missing.iter().for_each(|level| _ = fs::remove_dir(level)));
        }
        let real = fs::canonicalize(&self.0).map_err(|error| refuse(&self.0, error))?;
        // It outlives a failure, since a file that has lost its last name cannot be linked again.
        let stand_in = self.holds_only(&files).then(|| StandIn::beside(&real, &files).ok()).flatten();
        match &stand_in {
            Some(stand_in) if swap(&real, stand_in).is_ok() => Ok(()),
            _ => place(&files),
        }
    }

    fn make(&self, files: &[Staged]) -> io::Result<()> {
        fs::create_dir_all(folder_of(&self.0))?;
        let stand_in = StandIn::beside(&self.0, files)?;
        for file in files {
            fs::rename(file.name_in(&stand_in.path)?, name_in(&stand_in.path, file))?;
        }
        sync_folder(&stand_in.path);
        fs::rename(&stand_in.path, &self.0).map(|()| sync_folder(folder_of(&self.0)))
    }

    /// Whether these replace all that it holds. The target of a file that follows a link lies elsewhere.
    fn holds_only(&self, files: &[Staged]) -> bool {
        let is_replaced = |entry: fs::DirEntry| files.iter().any(|file| file.target == entry.path());
        files.iter().all(|file| file.target == name_in(&self.0, file))
            && fs::read_dir(&self.0).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_replaced)))
    }
}

/// The stand-in takes the folder's name while that gets the new files. So the folder stays the one that a shell may be in,
/// or a container may have mounted. After an error it is as it was.
fn swap(real: &Path, stand_in: &StandIn) -> io::Result<()> {
    fs::set_permissions(&stand_in.path, real.metadata()?.permissions())?;
    stand_in.link_all()?;
    system::exchange(real, &stand_in.path)?;
    sync_folder(folder_of(real));
    stand_in.clear();
    // If this fails, the stand-in stays, and it has the new files too.
    _ = stand_in.link_all().and_then(|()| system::exchange(real, &stand_in.path));
    sync_folder(folder_of(real));
    Ok(())
}
