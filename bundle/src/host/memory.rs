//! What this machine can spare.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::system::{available_disk, available_memory};

/// Less memory than this is not worth asking the system about, until it adds up.
const TRIFLE: u64 = 32 << 20;

static UNASKED: AtomicU64 = AtomicU64::new(0);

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
