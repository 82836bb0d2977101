//! The files of a bundle's mapped weights.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Bundle, Folder, Staged, refuse};
use crate::Error;
use crate::encoding::WEIGHTS;

impl Bundle {
    /// Each file that exists, to replace whatever has its name in the bundle. The others may be put there later.
    pub(super) fn stage_weights(&self, folder: &Folder, bundle: &Path) -> Result<Vec<Staged>, Error> {
        let sources = self.clear.mapped.iter().flat_map(|mapped| &mapped.sources);
        let present: BTreeMap<_, _> =
            sources.filter(|source| source.file.is_file()).map(|source| (&source.file, source)).collect();
        let place = bundle.join(WEIGHTS);
        if place.is_symlink() && !present.is_empty() {
            return Err(refuse(&place, "it is a link, and a bundle holds its own weights; remove the link"));
        }
        let mut staged = Vec::new();
        for (file, source) in present {
            source.require_trusted().map_err(|cause| refuse(file, cause))?;
            staged.push(folder.existing(&Path::new(WEIGHTS).join(file.file_name().unwrap_or_default()), file)?);
        }
        Ok(staged)
    }

    /// Reads the mapped weights from `folder`: where the bundle's links lead into it, and otherwise by their names.
    pub fn take_weights_from(&mut self, folder: &Path) -> Result<(), Error> {
        let real = folder.canonicalize().map_err(|error| refuse(folder, error))?;
        for source in self.clear.mapped.iter_mut().flat_map(|mapped| &mut mapped.sources) {
            if !source.file.canonicalize().is_ok_and(|file| file.starts_with(&real)) {
                source.file = folder.join(source.file.file_name().unwrap_or_default());
            }
            source.bundle = None;
        }
        Ok(())
    }
}
