//! What the operating system says is free. WebAssembly has none to ask.

pub(super) use asks::available_disk;
pub use asks::available_memory;

#[cfg(not(target_family = "wasm"))]
mod asks {
    use std::path::Path;

    #[cfg(unix)]
    use rlimit::Resource;
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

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

    /// The bytes that a user can still write on the file system of `path`, which need not exist yet.
    pub fn available_disk(path: &Path) -> Option<u64> {
        let path = std::path::absolute(path).ok()?;
        let disk = fs4::statvfs(path.ancestors().find(|folder| folder.exists())?).ok()?;
        // A file system that keeps no count has no size at all.
        (disk.total_space() > 0).then(|| disk.available_space())
    }
}

#[cfg(target_family = "wasm")]
mod asks {
    /// What the memory can still grow by: it has at most 2^16 pages of 2^16 bytes.
    pub fn available_memory() -> Option<u64> {
        Some(((1 << 16) - std::arch::wasm32::memory_size::<0>() as u64) << 16)
    }

    pub fn available_disk(_: &std::path::Path) -> Option<u64> {
        None
    }
}
