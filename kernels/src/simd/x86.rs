//! AVX-512 and AVX2.

use std::arch::x86_64::*;

use super::isa::Isa;

/// Wraps intrinsics that touch no memory as methods of [`Isa`].
macro_rules! methods {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` exists only where the CPU has these instructions.
            unsafe { $body }
        }
    )*};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx512f").then_some(Self(()))
    }
}

/// As an intrinsic, LLVM turns this into a permutation of two vectors, which takes more than twice as long.
#[inline]
#[target_feature(enable = "avx512f")]
fn masked_shuffle(even: __m512i, mut odd: __m512i) -> __m512i {
    // SAFETY: it touches only its registers, and the function has the feature.
    unsafe {
        std::arch::asm!(
            "vpshufd {odd} {{{mask}}}, {even}, 0xF5",
            odd = inout(zmm_reg) odd,
            even = in(zmm_reg) even,
            mask = in(kreg) 0x5555u16,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    odd
}

impl Isa for Avx512 {
    type Vector = __m512i;
    const WIDTH: usize = 16;

    #[inline(always)]
    unsafe fn load(self, from: *const u32) -> __m512i {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline(always)]
    unsafe fn repeat(self, from: *const u32, count: usize) -> __m512i {
        // SAFETY: each arm reads `count` words, for which the caller vouches.
        unsafe {
            match count {
                2 => _mm512_set1_epi64(from.cast::<i64>().read_unaligned()),
                4 => _mm512_broadcast_i32x4(_mm_loadu_si128(from.cast())),
                8 => _mm512_broadcast_i64x4(_mm256_loadu_si256(from.cast())),
                _ => self.load(from),
            }
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32, a: __m512i) {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { _mm512_storeu_si512(to.cast(), a) }
    }

    methods! {
        fn splat(word: u32) -> __m512i { _mm512_set1_epi32(word as i32) }
        fn splat_pair(pair: u64) -> __m512i { _mm512_set1_epi64(pair as i64) }
        fn add(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn sub(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
        fn min(a: __m512i, b: __m512i) -> __m512i { _mm512_min_epu32(a, b) }
        fn shift_right(a: __m512i, bits: u32) -> __m512i { _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn mul_low(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        fn mul_even(a: __m512i, b: __m512i) -> __m512i { _mm512_mul_epu32(a, b) }
        fn add_pairs(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi64(a, b) }
        fn odd(a: __m512i) -> __m512i { _mm512_shuffle_epi32::<0xF5>(a) }
        fn highs(even: __m512i, odd: __m512i) -> __m512i { masked_shuffle(even, odd) }
        fn permute(a: __m512i, indices: __m512i) -> __m512i { _mm512_permutexvar_epi32(indices, a) }
        fn zip(a: __m512i, b: __m512i) -> (__m512i, __m512i) {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (_mm512_permutex2var_epi32(a, low, b), _mm512_permutex2var_epi32(a, high, b))
        }
        fn unzip(a: __m512i, b: __m512i) -> (__m512i, __m512i) {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            (_mm512_permutex2var_epi32(a, even, b), _mm512_permutex2var_epi32(a, odd, b))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx2").then_some(Self(()))
    }
}

impl Isa for Avx2 {
    type Vector = __m256i;
    const WIDTH: usize = 8;

    #[inline(always)]
    unsafe fn load(self, from: *const u32) -> __m256i {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { _mm256_loadu_si256(from.cast()) }
    }

    #[inline(always)]
    unsafe fn repeat(self, from: *const u32, count: usize) -> __m256i {
        // SAFETY: each arm reads `count` words, for which the caller vouches.
        unsafe {
            match count {
                2 => _mm256_set1_epi64x(from.cast::<i64>().read_unaligned()),
                4 => _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast())),
                _ => self.load(from),
            }
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32, a: __m256i) {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { _mm256_storeu_si256(to.cast(), a) }
    }

    methods! {
        fn splat(word: u32) -> __m256i { _mm256_set1_epi32(word as i32) }
        fn splat_pair(pair: u64) -> __m256i { _mm256_set1_epi64x(pair as i64) }
        fn add(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn sub(a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi32(a, b) }
        fn min(a: __m256i, b: __m256i) -> __m256i { _mm256_min_epu32(a, b) }
        fn shift_right(a: __m256i, bits: u32) -> __m256i { _mm256_srl_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn mul_low(a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn mul_even(a: __m256i, b: __m256i) -> __m256i { _mm256_mul_epu32(a, b) }
        fn add_pairs(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi64(a, b) }
        fn odd(a: __m256i) -> __m256i { _mm256_shuffle_epi32::<0xF5>(a) }
        fn highs(even: __m256i, odd: __m256i) -> __m256i {
            _mm256_blend_epi32::<0xAA>(_mm256_shuffle_epi32::<0xF5>(even), odd)
        }
        fn permute(a: __m256i, indices: __m256i) -> __m256i { _mm256_permutevar8x32_epi32(a, indices) }
        fn zip(a: __m256i, b: __m256i) -> (__m256i, __m256i) {
            let (low, high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            (_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high))
        }
        fn unzip(a: __m256i, b: __m256i) -> (__m256i, __m256i) {
            let low = _mm256_castsi256_ps(_mm256_permute2x128_si256::<0x20>(a, b));
            let high = _mm256_castsi256_ps(_mm256_permute2x128_si256::<0x31>(a, b));
            let (even, odd) = (_mm256_shuffle_ps::<0x88>(low, high), _mm256_shuffle_ps::<0xDD>(low, high));
            (_mm256_castps_si256(even), _mm256_castps_si256(odd))
        }
    }
}
