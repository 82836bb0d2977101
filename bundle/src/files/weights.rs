//! The links from a bundle to the files of its mapped weights.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::refuse;
use crate::mapped::WEIGHTS;
use crate::{Error, Mapped};

/// Links each file that exists. A real file in a link's place is the user's, and stays.
pub(super) fn link(bundle: &Path, mapped: &[Mapped]) -> Result<(), Error> {
    let files: BTreeSet<_> = mapped.iter().flat_map(|mapped| &mapped.sources).map(|source| &source.file).collect();
    let folder = bundle.join(WEIGHTS);
    for file in files {
        fs::create_dir_all(&folder).map_err(|error| refuse(&folder, error))?;
        let (Ok(target), Some(name)) = (fs::canonicalize(file), file.file_name()) else { continue };
        let place = folder.join(name);
        if place.is_symlink() {
            fs::remove_file(&place).map_err(|error| refuse(&place, error))?;
        }
        if !place.exists() {
            std::os::unix::fs::symlink(target, &place).map_err(|error| refuse(&place, error))?;
        }
    }
    Ok(())
}
