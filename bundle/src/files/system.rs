//! What Linux offers for writing files whole. Elsewhere each call fails, and its caller takes a plainer way.

pub(super) use calls::{exchange, link, unnamed};
pub(super) use modes::{mode, with_mode};

#[cfg(unix)]
mod modes {
    use std::fs::{File, OpenOptions};
    use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

    pub fn with_mode(mode: u32) -> OpenOptions {
        File::options().mode(mode).clone()
    }

    pub fn mode(file: &File) -> std::io::Result<u32> {
        Ok(file.metadata()?.permissions().mode())
    }
}

/// No file opens there. Any other system must say how it keeps a file private before it builds.
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
mod modes {
    use std::fs::{File, OpenOptions};

    pub fn with_mode(_: u32) -> OpenOptions {
        File::options()
    }

    pub fn mode(_: &File) -> std::io::Result<u32> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
mod calls {
    use std::ffi::CString;
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::{Path, PathBuf};

    use libc::AT_FDCWD;

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    fn text(path: &Path) -> io::Result<CString> {
        Ok(CString::new(path.as_os_str().as_bytes())?)
    }

    /// A file on the disk of `folder` that has no name, and so goes with the process, however that ends.
    pub fn unnamed(mut options: OpenOptions, folder: &Path) -> io::Result<File> {
        let file = options.custom_flags(libc::O_TMPFILE).open(folder)?;
        handle(&file).symlink_metadata().map(|_| file)
    }

    /// Gives an open file a name that is not taken. One that has lost all its names can get none.
    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let from = text(&handle(file))?;
        let to = text(name)?;
        // SAFETY: both names end in a zero, and outlive the call.
        let status = unsafe { libc::linkat(AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Swaps two names in one step.
    pub fn exchange(a: &Path, b: &Path) -> io::Result<()> {
        let a = text(a)?;
        let b = text(b)?;
        // SAFETY: as above, and these are the arguments of `renameat2`, which older C libraries do not wrap.
        let status = unsafe {
            libc::syscall(libc::SYS_renameat2, AT_FDCWD, a.as_ptr(), AT_FDCWD, b.as_ptr(), libc::RENAME_EXCHANGE)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod calls {
    use std::fs::{File, OpenOptions};
    use std::io::{ErrorKind, Result};
    use std::path::Path;

    pub fn unnamed(_: OpenOptions, _: &Path) -> Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn exchange(_: &Path, _: &Path) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
