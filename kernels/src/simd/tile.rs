//! Element-wise arithmetic on one tile of a limb. A fused kernel is a few of these calls, with its values in L1.

use super::isa::{Field, Isa, LINE, MAX_WIDTH, prefetch};
use crate::Modulus;

/// The words in a tile.
pub const TILE: usize = 512;
/// The words that a [`Source::uniform`] must hold.
pub const UNIFORM: usize = UNROLL * MAX_WIDTH;
const UNROLL: usize = 4;

/// An operand: a whole tile, or a few equal words that stand for one.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    words: *const u32,
    mask: usize,
}

impl Source {
    pub fn tile(words: *const u32) -> Self {
        Self { words, mask: usize::MAX }
    }

    pub fn uniform(words: *const u32) -> Self {
        Self { words, mask: 0 }
    }

    /// # Safety
    /// The source is valid, `at` is in a tile, and `vector < UNROLL`.
    #[inline(always)]
    unsafe fn load<I: Isa>(self, isa: I, at: usize, vector: usize) -> I::Vector {
        // SAFETY: a tile has the word `at` and the vectors after it; a uniform source has `UNROLL` vectors.
        unsafe { isa.load(self.words.add((at & self.mask) + vector * I::WIDTH)) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Linear {
    Copy(Source),
    Add(Source, Source),
    Sub(Source, Source),
    Neg(Source),
}

multiversion! {
    /// # Safety
    /// The sources are readable, and `to` is a writable tile that is one of them or apart from them.
    pub unsafe fn linear = linear_with(q: Modulus, op: Linear, to: *mut u32)
}

#[inline(always)]
unsafe fn linear_with<I: Isa>(isa: I, q: Modulus, op: Linear, to: *mut u32) {
    let field = Field::new(isa, q);
    for at in (0..TILE).step_by(UNROLL * I::WIDTH) {
        for vector in 0..UNROLL {
            // SAFETY: the caller vouches for the tiles.
            unsafe {
                let result = match op {
                    Linear::Copy(a) => a.load(isa, at, vector),
                    Linear::Add(a, b) => field.add(a.load(isa, at, vector), b.load(isa, at, vector)),
                    Linear::Sub(a, b) => field.sub(a.load(isa, at, vector), b.load(isa, at, vector)),
                    Linear::Neg(a) => field.sub(isa.splat(0), a.load(isa, at, vector)),
                };
                isa.store(to.add(at + vector * I::WIDTH), result);
            }
        }
    }
}

multiversion! {
    /// The sum of at most [`crate::MAX_TERMS`] products, times `2^-32`. While it computes, the tiles at `soon` are
    /// fetched from memory.
    ///
    /// # Safety
    /// As for [`linear`].
    pub unsafe fn dot = dot_with(q: Modulus, terms: &[(Source, Source)], to: *mut u32, soon: &[*const u32])
}

#[inline(always)]
unsafe fn dot_with<I: Isa>(isa: I, q: Modulus, terms: &[(Source, Source)], to: *mut u32, soon: &[*const u32]) {
    let field = Field::new(isa, q);
    for at in (0..TILE).step_by(UNROLL * I::WIDTH) {
        for tile in soon {
            (0..UNROLL * I::WIDTH).step_by(LINE).for_each(|word| prefetch(tile.wrapping_add(at + word)));
        }
        let mut sums = [(isa.splat(0), isa.splat(0)); UNROLL];
        for (a, b) in terms {
            for (vector, (even, odd)) in sums.iter_mut().enumerate() {
                // SAFETY: the caller vouches for the tiles.
                let (a, b) = unsafe { (a.load(isa, at, vector), b.load(isa, at, vector)) };
                *even = isa.add_pairs(*even, isa.mul_even(a, b));
                *odd = isa.add_pairs(*odd, isa.mul_even(isa.odd(a), isa.odd(b)));
            }
        }
        for (vector, &(even, odd)) in sums.iter().enumerate() {
            // SAFETY: the caller vouches for the tile.
            unsafe { isa.store(to.add(at + vector * I::WIDTH), field.reduce(even, odd, terms.len())) };
        }
    }
}
