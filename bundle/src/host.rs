//! What this machine can spare.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// Less memory than this is not worth asking the system about, until it adds up.
const TRIFLE: u64 = 32 << 20;

static UNASKED: AtomicU64 = AtomicU64::new(0);

/// The number after `name`, at the start of a line of one of the kernel's files.
fn figure(path: impl AsRef<Path>, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The limits of this process's control groups and of those above them, in either version. In a container, the root is its own.
fn group_limits() -> Vec<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let versions = [("0::/", "", "memory.max"), (":memory:/", "memory", "memory.limit_in_bytes")];
    let limits = versions.into_iter().flat_map(|(mark, tree, file)| {
        let own = groups.lines().find_map(|line| Some(line.split_once(mark)?.1)).unwrap_or_default();
        let limit = move |group| figure(Path::new("/sys/fs/cgroup").join(tree).join(group).join(file), "");
        Path::new(own).ancestors().filter_map(limit)
    });
    limits.collect()
}

/// The bytes of memory that can still be had, where the system says: what the machine has free, and what this process has
/// not used of its container's limit or of `ulimit`'s.
pub fn available_memory() -> Option<u64> {
    let free = figure("/proc/meminfo", "MemAvailable:")? + figure("/proc/meminfo", "SwapFree:").unwrap_or(0);
    let used = figure("/proc/self/status", "RssAnon:").unwrap_or(0) << 10;
    let own = ["Max address space", "Max data size"].into_iter().filter_map(|name| figure("/proc/self/limits", name));
    Some(own.chain(group_limits()).map(|limit| limit.saturating_sub(used)).fold(free << 10, u64::min))
}

/// Refuses at once what the system would kill part of the way through.
pub fn require_memory(bytes: u64) -> Result<(), String> {
    if bytes < TRIFLE && UNASKED.fetch_add(bytes, Ordering::Relaxed) + bytes < TRIFLE {
        return Ok(());
    }
    UNASKED.store(0, Ordering::Relaxed);
    // There must be room for the trifles that may follow.
    let bytes = bytes.max(TRIFLE);
    match available_memory() {
        Some(free) if bytes > free => {
            Err(format!("this needs {} of memory, but the machine has {} free", size(bytes), size(free)))
        }
        _ => Ok(()),
    }
}

/// The bytes that a user can still write on the file system of `path`, which need not exist yet.
#[cfg(unix)]
fn available_disk(path: &Path) -> Option<u64> {
    use std::os::unix::ffi::OsStrExt;

    let path = std::path::absolute(path).ok()?;
    let folder =
        std::ffi::CString::new(path.ancestors().find(|folder| folder.exists())?.as_os_str().as_bytes()).ok()?;
    let mut facts = std::mem::MaybeUninit::uninit();
    // SAFETY: the name ends in a zero, and `facts` is read only once the call has filled it.
    let facts = unsafe { (libc::statvfs(folder.as_ptr(), facts.as_mut_ptr()) == 0).then(|| facts.assume_init()) }?;
    // A file system that keeps no count has no blocks at all.
    (facts.f_blocks > 0).then(|| u64::try_from(u128::from(facts.f_bavail) * u128::from(facts.f_frsize)).ok())?
}

#[cfg(not(unix))]
fn available_disk(_: &Path) -> Option<u64> {
    None
}

/// Refuses at once what would fill the disk part of the way through.
pub fn require_disk(path: &Path, bytes: u64) -> Result<(), String> {
    match available_disk(path) {
        Some(free) if bytes > free => {
            Err(format!("{}: this needs {} of disk, but there is {} free", path.display(), size(bytes), size(free)))
        }
        _ => Ok(()),
    }
}

/// A number of bytes, for people.
pub fn size(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        power => {
            let power = power.min(4);
            format!(
                "{:.1} {}iB",
                bytes as f64 / (1u64 << (10 * power)) as f64,
                ["K", "M", "G", "T"][power as usize - 1]
            )
        }
    }
}
