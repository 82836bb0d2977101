//! Runs plain loops on the widest vectors that the host has. Rust neither fuses nor reorders floating-point operations, so
//! the width never shows in a result.

/// Runs `work`. Only what is inlined into it gets the wider vectors.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "avx2")]
        fn avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the host has the feature.
            return unsafe { avx512(work) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the host has the feature.
            return unsafe { avx2(work) };
        }
    }
    work()
}
