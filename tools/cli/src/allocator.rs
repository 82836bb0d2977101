//! The last limit on memory. Where no step has refused beforehand, the command ends with a message, and not by a signal.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use cer_bundle::host::require_memory;
use mimalloc::MiMalloc;

/// The system is asked about blocks from this size on. Asking allocates only smaller ones.
const LARGE: usize = 256 << 10;

/// On mimalloc, since the system's allocator hands each large tensor back at once, and half of a compilation then goes
/// to faulting it in again.
pub struct Watchful;

#[inline]
fn watched(bytes: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    // Linux promises memory that it does not have, and kills whoever then touches it.
    let block = if bytes < LARGE || require_memory(bytes as u64).is_ok() { allocate() } else { std::ptr::null_mut() };
    if block.is_null() { give_up(bytes) } else { block }
}

/// It allocates nothing. Files that are not yet whole have no name, so they go with the process.
#[cold]
fn give_up(bytes: usize) -> ! {
    let more = bytes.div_ceil(1 << 20);
    _ = writeln!(
        std::io::stderr(),
        "error: this needs more memory than the machine has free: {more} MiB more, at least"
    );
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(1) }
}

// SAFETY: each call goes to mimalloc as it came, and none unwinds.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the trait's terms.
        watched(layout.size(), || unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        watched(layout.size(), || unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        watched(size.saturating_sub(layout.size()), || unsafe { MiMalloc.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}
