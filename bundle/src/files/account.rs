//! A bundle's optional file, which has the program's source and what the compiler found. Only `inspect --html` reads it.

use std::path::Path;

use super::bundle::hash;
use super::{Bundle, Folder, Source, Staged, refuse};
use crate::Error;

pub const ACCOUNT: &str = "account.json.gz";

impl Bundle {
    pub fn attach_account(&mut self, bytes: Vec<u8>) {
        (self.report.account, self.account) = (Some(hash(&bytes)), Some(bytes));
    }

    pub(super) fn stage_account(&self, folder: &Folder) -> Result<Option<Staged>, Error> {
        let Some(bytes) = &self.account else { return Ok(None) };
        let mut file = folder.file(ACCOUNT)?;
        file.append(bytes)?;
        Ok(Some(file))
    }

    /// From the folder that the bundle was read from, if it was compiled with one and the file is still there.
    pub fn read_account(&self, folder: &Path) -> Result<Option<Vec<u8>>, Error> {
        let path = folder.join(ACCOUNT);
        if self.report.account.is_none() || !path.is_file() {
            return Ok(None);
        }
        let bytes = Source::open(&path)?.to_vec()?;
        if self.report.account != Some(hash(&bytes)) {
            let help = "compile again, or delete this file for a page without the source";
            return Err(refuse(&path, format!("it is damaged, or was not compiled with this bundle\nhelp: {help}")));
        }
        Ok(Some(bytes))
    }
}
