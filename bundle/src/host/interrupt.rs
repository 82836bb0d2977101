//! Ends a long step from outside, for a host that outlives Ctrl-C.
//!
//! The host starts threads that heed one [`Interrupt`]. Once it is raised, their next [`checkpoint`] unwinds, with no
//! panic message, and destructors take back what was half done. On any other thread a checkpoint does nothing.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local!(static HEEDED: OnceCell<Interrupt> = const { OnceCell::new() });

#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// The one that this thread heeds, or else one that nobody raises.
    pub fn current() -> Self {
        HEEDED.with(|heeded| heeded.get().cloned()).unwrap_or_default()
    }

    /// For the rest of this thread's life. Only a thread's first call counts.
    pub fn heed(&self) {
        HEEDED.with(|heeded| _ = heeded.set(self.clone()));
    }

    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub fn checkpoint() {
    if HEEDED.with(|heeded| heeded.get().is_some_and(Interrupt::is_raised)) {
        std::panic::resume_unwind(Box::new("interrupted"));
    }
}
