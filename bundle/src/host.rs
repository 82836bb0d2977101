//! What this machine can spare.

/// The bytes of memory that can still be had, where the system says.
fn available_memory() -> Option<u64> {
    let read = |path| std::fs::read_to_string(path).ok();
    let info = read("/proc/meminfo")?;
    let kibibytes =
        |name| info.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    let free: u64 = kibibytes("MemAvailable:")? + kibibytes("SwapFree:").unwrap_or(0u64);
    let container = read("/sys/fs/cgroup/memory.max").and_then(|limit| limit.trim().parse().ok());
    Some((free << 10).min(container.unwrap_or(u64::MAX)))
}

/// Refuses at once what the system would kill part of the way through.
pub fn require_memory(bytes: u64) -> Result<(), String> {
    match available_memory() {
        Some(free) if bytes > free => {
            Err(format!("this needs {} of memory, but the machine has {} free", size(bytes), size(free)))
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
