//! The primitives on SIMD units. Each is written once over [`isa::Isa`] and compiled for every instruction set.

/// Defines `$name(simd, ...)`, which runs the generic `$generic(isa, ...)` with the instruction set of `simd`.
macro_rules! multiversion {
    ($(#[$doc:meta])* $vis:vis unsafe fn $name:ident = $generic:ident($($arg:ident: $type:ty),* $(,)?)) => {
        $(#[$doc])*
        $vis unsafe fn $name(simd: $crate::simd::Simd, $($arg: $type),*) {
            match simd.0 {
                #[cfg(target_arch = "x86_64")]
                $crate::simd::Level::Avx512(isa) => {
                    #[target_feature(enable = "avx512f")]
                    unsafe fn run(isa: $crate::simd::x86::Avx512, $($arg: $type),*) {
                        // SAFETY: the caller keeps the generic function's contract.
                        unsafe { $generic(isa, $($arg),*) }
                    }
                    // SAFETY: as above, and `isa` proves that the CPU has the feature.
                    unsafe { run(isa, $($arg),*) }
                }
                #[cfg(target_arch = "x86_64")]
                $crate::simd::Level::Avx2(isa) => {
                    #[target_feature(enable = "avx2")]
                    unsafe fn run(isa: $crate::simd::x86::Avx2, $($arg: $type),*) {
                        // SAFETY: the caller keeps the generic function's contract.
                        unsafe { $generic(isa, $($arg),*) }
                    }
                    // SAFETY: as above, and `isa` proves that the CPU has the feature.
                    unsafe { run(isa, $($arg),*) }
                }
                // SAFETY: the caller keeps the generic function's contract.
                $crate::simd::Level::Portable => unsafe { $generic($crate::simd::portable::Portable, $($arg),*) },
            }
        }
    };
}

/// Repeats a statement with `$name` a constant, so that arrays of vectors stay in registers.
macro_rules! unroll {
    ($name:ident in [$($value:literal),*] $body:block) => {$({ const $name: usize = $value; $body })*};
}

mod convert;
mod isa;
pub mod matrix;
mod ntt;
mod permute;
mod portable;
pub mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use convert::Converter;
pub use ntt::Ntt;
pub use permute::{Automorphism, expand};

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    Portable,
}

impl Simd {
    pub const PORTABLE: Simd = Simd(Level::Portable);

    /// What this CPU has, the widest first.
    pub fn available() -> Vec<Simd> {
        #[cfg(target_arch = "x86_64")]
        let native = [x86::Avx512::detect().map(Level::Avx512), x86::Avx2::detect().map(Level::Avx2)];
        #[cfg(not(target_arch = "x86_64"))]
        let native: [Option<Level>; 0] = [];
        native.into_iter().flatten().chain([Level::Portable]).map(Simd).collect()
    }

    pub fn widest() -> Simd {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            Level::Portable => "portable",
        }
    }

    fn width(self) -> usize {
        use isa::Isa;
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => x86::Avx512::WIDTH,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => x86::Avx2::WIDTH,
            Level::Portable => portable::Portable::WIDTH,
        }
    }
}
