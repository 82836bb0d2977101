//! Compiled kernels on disk. An entry is the hash of an image and then the image, so damage is noticed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::nvrtc::{Nvrtc, OPTIONS};
use crate::DeviceError;

/// The source compiled for a device of this architecture, from the cache if it is there.
pub(super) fn image(source: &str, architecture: u32) -> Result<Vec<u8>, DeviceError> {
    let nvrtc = Nvrtc::get()?;
    let target = nvrtc.target(architecture)?;
    let (major, minor) = nvrtc.version;
    let hash = blake3::hash(format!("{OPTIONS:?}\n{source}").as_bytes());
    let entry = folder().map(|folder| folder.join(format!("{hash}-{target}-nvrtc{major}.{minor}")));
    get_or_make(entry.as_deref(), || Ok(nvrtc.compile(source, target)?.0))
}

fn folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("cer").join("cuda"))
}

fn get_or_make(
    entry: Option<&Path>,
    make: impl FnOnce() -> Result<Vec<u8>, DeviceError>,
) -> Result<Vec<u8>, DeviceError> {
    if let Some(image) = entry.and_then(read) {
        return Ok(image);
    }
    let image = make()?;
    if let Some(Err(error)) = entry.map(|entry| write(entry, &image)) {
        tracing::debug!(?entry, %error, "cannot cache the compiled kernels");
    }
    Ok(image)
}

fn read(entry: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(entry).ok()?;
    let (hash, image) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    (blake3::hash(image) == *hash).then(|| image.to_vec())
}

fn write(entry: &Path, image: &[u8]) -> io::Result<()> {
    let folder = entry.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(blake3::hash(image).as_bytes())?;
    file.write_all(image)?;
    file.persist(entry)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(entry: &Path, fresh: &str) -> String {
        String::from_utf8(get_or_make(Some(entry), || Ok(fresh.into())).unwrap()).unwrap()
    }

    #[test]
    fn an_entry_is_reused_until_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let entry = folder.path().join("new").join("entry");
        assert_eq!(get(&entry, "first"), "first");
        assert_eq!(get(&entry, "second"), "first");
        for length in [blake3::OUT_LEN + 2, 3, 0] {
            std::fs::write(&entry, &std::fs::read(&entry).unwrap()[..length]).unwrap();
            assert_eq!(get(&entry, &format!("after {length}")), format!("after {length}"));
        }
        assert_eq!(get(&entry, "last"), "after 0");
    }

    #[test]
    fn a_cache_that_cannot_be_written_is_no_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(get(&file.path().join("entry"), "image"), "image");
    }
}
