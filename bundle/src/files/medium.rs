//! Where a file's bytes come from and go to: the disk, or memory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Staged, refuse};
use crate::Error;
use crate::host::require_memory;
use crate::interrupt::checkpoint;

const COPY_BYTES: u64 = 1 << 20;

/// Takes a file's bytes in order.
pub trait Sink: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error>;
}

impl Sink for Staged {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        Staged::append(self, bytes)
    }
}

impl Sink for Vec<u8> {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.extend_from_slice(bytes);
        Ok(())
    }
}

impl Sink for blake3::Hasher {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.update(bytes);
        Ok(())
    }
}

impl Sink for &mut dyn Sink {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        (**self).append(bytes)
    }
}

/// A file to read. One on the disk is held open, so it stays the same when another is renamed into its place.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    size: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Disk(Arc<File>),
    Memory(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // A pipe would wait for a writer, and a device may never end.
        if path.exists() && !path.is_file() {
            return Err(refuse(
                path,
                if path.is_dir() { "it is a folder, not a file" } else { "it is not an ordinary file" },
            ));
        }
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (size, file) = opened.map_err(|error| refuse(path, error))?;
        Ok(Self { path: path.into(), size, content: Content::Disk(file.into()) })
    }

    /// Messages call it `name`.
    pub fn memory(name: impl Into<PathBuf>, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { path: name.into(), size: bytes.as_ref().len() as u64, content: Content::Memory(Arc::new(bytes)) }
    }

    /// The same file, which messages call `name`.
    pub fn named(self, name: &str) -> Self {
        Self { path: name.into(), ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// `None` for a file on the disk.
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Content::Memory(bytes) = &self.content { Some((**bytes).as_ref()) } else { None }
    }

    /// Fills `to` from the first byte on.
    pub fn read_into(&self, to: &mut [u8]) -> Result<(), Error> {
        self.read_at(0, to).map_err(|error| refuse(&self.path, error))
    }

    pub(super) fn to_vec(&self) -> Result<Vec<u8>, Error> {
        require_memory(self.size).map_err(|cause| refuse(&self.path, cause))?;
        let mut bytes = vec![0; self.size as usize];
        self.read_into(&mut bytes).map(|()| bytes)
    }

    /// Bytes in memory go to the sink with no copy between, since they may be secret.
    pub fn copy_to(&self, sink: &mut dyn Sink) -> Result<(), Error> {
        let mut buffer = Vec::new();
        for offset in (0..self.size).step_by(COPY_BYTES as usize) {
            checkpoint();
            let length = COPY_BYTES.min(self.size - offset) as usize;
            if let Some(bytes) = self.bytes() {
                sink.append(&bytes[offset as usize..][..length])?;
            } else {
                buffer.resize(length, 0);
                self.read_at(offset, &mut buffer).map_err(|error| refuse(&self.path, error))?;
                sink.append(&buffer)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_at(&self, offset: u64, to: &mut [u8]) -> io::Result<()> {
        match &self.content {
            #[cfg(unix)]
            Content::Disk(file) => std::os::unix::fs::FileExt::read_exact_at(&**file, to, offset),
            #[cfg(not(unix))]
            Content::Disk(file) => {
                io::Seek::seek(&mut &**file, io::SeekFrom::Start(offset))?;
                io::Read::read_exact(&mut &**file, to)
            }
            Content::Memory(bytes) => {
                io::Read::read_exact(&mut (**bytes).as_ref().get(offset as usize..).unwrap_or_default(), to)
            }
        }
    }
}
