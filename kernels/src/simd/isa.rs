//! The few vector operations that every primitive is made from, and modular arithmetic on top of them.
//!
//! Everything is `#[inline(always)]` and free of closures, so that it takes the target features of its caller.

use crate::Modulus;

/// The widest vector, in words.
pub(super) const MAX_WIDTH: usize = 16;

/// The words in a cache line.
pub(super) const LINE: usize = 16;

/// Asks for the line at any address to be brought to L2.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch(address: *const u32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}

/// A value of an implementing type proves that the CPU has its instructions. All arithmetic wraps.
pub(super) trait Isa: Copy {
    /// `WIDTH` words, or half as many 64-bit pairs.
    type Vector: Copy;
    const WIDTH: usize;

    /// # Safety
    /// `WIDTH` words from `from` are readable.
    unsafe fn load(self, from: *const u32) -> Self::Vector;
    /// The `count` words at `from`, over and over. `count` is a power of two from 2 to `WIDTH`.
    ///
    /// # Safety
    /// `count` words from `from` are readable.
    unsafe fn repeat(self, from: *const u32, count: usize) -> Self::Vector;
    /// # Safety
    /// `WIDTH` words from `to` are writable.
    unsafe fn store(self, to: *mut u32, a: Self::Vector);

    fn splat(self, word: u32) -> Self::Vector;
    fn splat_pair(self, pair: u64) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Unsigned.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn mul_low(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The unsigned products of the even words, as pairs.
    fn mul_even(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add_pairs(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Moves each odd word to the even place below it.
    fn odd(self, a: Self::Vector) -> Self::Vector;
    /// The high words of the pairs of `even` in the even places, and those of `odd` in the odd places.
    fn highs(self, even: Self::Vector, odd: Self::Vector) -> Self::Vector;
    /// `a0 b0 a1 b1 ...`, over two vectors.
    fn zip(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);
    /// Undoes [`Isa::zip`].
    fn unzip(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);
    /// Word `i` is `a[indices[i]]`.
    fn permute(self, a: Self::Vector, indices: Self::Vector) -> Self::Vector;

    /// From `[0, 2m)` to `[0, m)`, for `m <= 2^31`.
    #[inline(always)]
    fn fold(self, a: Self::Vector, m: Self::Vector) -> Self::Vector {
        self.min(a, self.sub(a, m))
    }
}

/// One prime's constants, in every lane.
#[derive(Clone, Copy)]
pub(super) struct Field<I: Isa> {
    pub isa: I,
    pub q: I::Vector,
    pub twice: I::Vector,
    inverse: I::Vector,
}

impl<I: Isa> Field<I> {
    #[inline(always)]
    pub fn new(isa: I, q: Modulus) -> Self {
        Self { isa, q: isa.splat(q.value()), twice: isa.splat(2 * q.value()), inverse: isa.splat(q.word_inverse()) }
    }

    #[inline(always)]
    pub fn add(self, a: I::Vector, b: I::Vector) -> I::Vector {
        self.isa.fold(self.isa.add(a, b), self.q)
    }

    #[inline(always)]
    pub fn sub(self, a: I::Vector, b: I::Vector) -> I::Vector {
        let difference = self.isa.sub(a, b);
        self.isa.min(difference, self.isa.add(difference, self.q))
    }

    /// Montgomery reduction to `[0, q)` of the even and odd lanes' sums of `terms <= 16` products.
    ///
    /// Each product is below `q * 2^30`, so a high word is below `q * terms / 4`.
    #[inline(always)]
    pub fn reduce(self, even: I::Vector, odd: I::Vector, terms: usize) -> I::Vector {
        let isa = self.isa;
        let mut high = isa.highs(even, odd);
        if terms > 4 {
            high = isa.fold(isa.fold(high, self.twice), self.q);
        }
        let even = isa.mul_even(isa.mul_even(even, self.inverse), self.q);
        let odd = isa.mul_even(isa.mul_even(odd, self.inverse), self.q);
        self.sub(high, isa.highs(even, odd))
    }
}
