//! Something that is bounded in all and for each client: places in the queue, or bytes on the disk.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// No holder of a lock here leaves its data half changed, so a panic in one request must not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Budget {
    most: u64,
    most_of_one: u64,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    all: u64,
    by_share: HashMap<String, u64>,
}

/// Which bound was met.
pub enum Full {
    All,
    Share,
}

/// A part of a budget, until it is dropped.
pub struct Lease {
    budget: Arc<Budget>,
    share: String,
    amount: u64,
}

impl Budget {
    pub fn new(most: u64, most_of_one: u64) -> Arc<Self> {
        Self { most, most_of_one: most_of_one.min(most), used: Mutex::default() }.into()
    }

    pub fn most_of_one(&self) -> u64 {
        self.most_of_one
    }

    pub fn used(&self) -> u64 {
        lock(&self.used).all
    }

    pub fn take(self: &Arc<Self>, share: &str, amount: u64) -> Result<Lease, Full> {
        let mut used = lock(&self.used);
        if used.all.saturating_add(amount) > self.most {
            return Err(Full::All);
        }
        if used.by_share.get(share).unwrap_or(&0) + amount > self.most_of_one {
            return Err(Full::Share);
        }
        Ok(self.lease(&mut used, share, amount))
    }

    /// For what is there already, even beyond the bounds.
    pub fn count(self: &Arc<Self>, share: &str, amount: u64) -> Lease {
        self.lease(&mut lock(&self.used), share, amount)
    }

    fn lease(self: &Arc<Self>, used: &mut Used, share: &str, amount: u64) -> Lease {
        used.all += amount;
        *used.by_share.entry(share.into()).or_default() += amount;
        Lease { budget: self.clone(), share: share.into(), amount }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut used = lock(&self.budget.used);
        used.all -= self.amount;
        let left = used.by_share.remove(&self.share).unwrap_or(0) - self.amount;
        used.by_share.extend((left > 0).then(|| (self.share.clone(), left)));
    }
}
