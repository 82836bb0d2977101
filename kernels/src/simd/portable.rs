//! Four lanes in plain Rust, which the Rust compiler maps to whatever vectors the target has.

use std::array::from_fn;

use super::isa::Isa;

#[derive(Clone, Copy)]
pub(super) struct Portable;

type Words = [u32; 4];

#[inline(always)]
fn words(pairs: [u64; 2]) -> Words {
    [pairs[0] as u32, (pairs[0] >> 32) as u32, pairs[1] as u32, (pairs[1] >> 32) as u32]
}

#[inline(always)]
fn pair(a: Words, index: usize) -> u64 {
    u64::from(a[2 * index]) | u64::from(a[2 * index + 1]) << 32
}

macro_rules! methods {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result $body
    )*};
}

impl Isa for Portable {
    type Vector = Words;
    const WIDTH: usize = 4;

    #[inline(always)]
    unsafe fn load(self, from: *const u32) -> Words {
        // SAFETY: the caller vouches for four words, and the array is aligned as a word is.
        unsafe { from.cast::<Words>().read() }
    }

    #[inline(always)]
    unsafe fn repeat(self, from: *const u32, count: usize) -> Words {
        // SAFETY: the caller vouches for `count` words.
        from_fn(|i| unsafe { from.add(i % count).read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32, a: Words) {
        // SAFETY: the caller vouches for four words, and the array is aligned as a word is.
        unsafe { to.cast::<Words>().write(a) }
    }

    methods! {
        fn splat(word: u32) -> Words { [word; 4] }
        fn splat_pair(pair: u64) -> Words { words([pair; 2]) }
        fn add(a: Words, b: Words) -> Words { from_fn(|i| a[i].wrapping_add(b[i])) }
        fn sub(a: Words, b: Words) -> Words { from_fn(|i| a[i].wrapping_sub(b[i])) }
        fn min(a: Words, b: Words) -> Words { from_fn(|i| a[i].min(b[i])) }
        fn shift_right(a: Words, bits: u32) -> Words { from_fn(|i| a[i] >> bits) }
        fn mul_low(a: Words, b: Words) -> Words { from_fn(|i| a[i].wrapping_mul(b[i])) }
        fn mul_even(a: Words, b: Words) -> Words { words(from_fn(|i| u64::from(a[2 * i]) * u64::from(b[2 * i]))) }
        fn add_pairs(a: Words, b: Words) -> Words { words(from_fn(|i| pair(a, i).wrapping_add(pair(b, i)))) }
        fn odd(a: Words) -> Words { [a[1], a[1], a[3], a[3]] }
        fn highs(even: Words, odd: Words) -> Words { [even[1], odd[1], even[3], odd[3]] }
        fn permute(a: Words, indices: Words) -> Words { from_fn(|i| a[indices[i] as usize % 4]) }
        fn zip(a: Words, b: Words) -> (Words, Words) { ([a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]) }
        fn unzip(a: Words, b: Words) -> (Words, Words) { ([a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]) }
    }
}
