//! What this machine can spare.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

#[cfg(unix)]
use rlimit::Resource;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Less memory than this is not worth asking the system about, until it adds up.
const TRIFLE: u64 = 32 << 20;

static UNASKED: AtomicU64 = AtomicU64::new(0);

/// The bytes of memory that can still be had, where the system says: what the machine has free, and what is left
/// of the limits of this process's control group and of `ulimit`.
pub fn available_memory() -> Option<u64> {
    let own = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let facts = ProcessRefreshKind::nothing().with_memory().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, facts);
    let process = system.process(own)?;

    let free = system.available_memory() + system.free_swap();
    // Cached files count against a control group too, but they give way.
    let rooms = process.cgroup_limits().map(|group| group.total_memory.saturating_sub(group.rss)).into_iter();
    #[cfg(unix)]
    let rooms = rooms.chain(
        [Resource::AS, Resource::DATA]
            .into_iter()
            .filter_map(|resource| resource.get_soft().ok().map(|limit| limit.saturating_sub(process.memory()))),
    );
    Some(rooms.fold(free, u64::min))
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

/// Whether so many bytes may be kept only to save time. Several such stores are held at once, so each gets a sixth of what is free.
pub fn has_memory_to_spare(bytes: u64) -> bool {
    require_memory(bytes.saturating_mul(6)).is_ok()
}

/// The bytes that a user can still write on the file system of `path`, which need not exist yet.
fn available_disk(path: &Path) -> Option<u64> {
    let path = std::path::absolute(path).ok()?;
    let disk = fs4::statvfs(path.ancestors().find(|folder| folder.exists())?).ok()?;
    // A file system that keeps no count has no size at all.
    (disk.total_space() > 0).then(|| disk.available_space())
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
