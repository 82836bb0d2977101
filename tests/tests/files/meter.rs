//! Notes the largest block of memory that each thread asks for.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Meter;

#[global_allocator]
static METER: Meter = Meter;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller keeps the trait's terms.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs a loader, which must ask for no block that one of the small frozen files could not justify.
#[track_caller]
pub fn frugally<T>(load: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let result = load();
    assert!(LARGEST.get() <= 2 << 20, "it asked for {} bytes at once", LARGEST.get());
    result
}
