//! Base conversion as a matrix product, a tile at a time.
//!
//! A centred word is `y' - h` with `h = (q - 1) / 2` and `y' = (y + h) mod q`. So the products are unsigned, and each
//! target's sum starts from a constant that takes the `h`s back out. An exact conversion's `u` is one more source,
//! raised likewise by [`BIAS`].

use super::Simd;
use super::isa::{Field, Isa};
use super::tile::TILE;
use crate::{Conversion, FRACTION_BITS, MAX_SOURCES, MAX_TERMS, Modulus};

/// Above any `|u|`, which is at most half the number of sources.
const BIAS: u32 = MAX_SOURCES as u32;
/// The targets whose sums stay in registers together.
const GROUP: usize = 4;

pub struct Converter {
    simd: Simd,
    conversion: Conversion,
    /// One row for each target: the weight of each source, then that of `u` if there is one, then the starting sum.
    rows: Vec<u32>,
    /// The starting sum of `u`, with its bias and the half that rounds it.
    rounding: u64,
}

impl Converter {
    pub fn new(simd: Simd, conversion: &Conversion) -> Self {
        let halves = || conversion.from.iter().map(|q| q.value() / 2);
        let mut rows = Vec::new();
        for ((p, weights), &correction) in conversion.to.iter().zip(&conversion.weights).zip(&conversion.corrections) {
            let first = rows.len();
            rows.extend(weights.iter().copied().chain(conversion.exact.then_some(correction)));
            let raised = halves().chain([BIAS]).zip(&rows[first..]);
            rows.push(raised.fold(0, |sum, (offset, &weight)| p.sub(sum, p.mul(offset, weight))));
        }
        let raised: u64 = halves().zip(&conversion.reciprocals).map(|(h, &r)| u64::from(h) * u64::from(r)).sum();
        let rounding = (u64::from(2 * BIAS + 1) << (FRACTION_BITS - 1)) - raised;
        Self { simd, conversion: conversion.clone(), rows, rounding }
    }

    /// The words of scratch space that [`Converter::convert`] needs.
    pub fn scratch_words(&self) -> usize {
        (self.conversion.from.len() + 1) * TILE
    }

    /// Converts the tile at word `start` of each source limb into that tile of each target limb.
    ///
    /// # Safety
    /// Those tiles are readable and writable, and apart from each other and from `scratch`.
    pub unsafe fn convert(&self, sources: &[*const u32], targets: &[*mut u32], start: usize, scratch: &mut [u32]) {
        assert!(sources.len() == self.conversion.from.len() && targets.len() == self.conversion.to.len());
        assert!(scratch.len() >= self.scratch_words());
        // SAFETY: the counts and the scratch space were checked, and the caller vouches for the limbs.
        unsafe { convert(self.simd, self, sources, targets, start, scratch.as_mut_ptr()) }
    }
}

multiversion! {
    unsafe fn convert = convert_with(
        converter: &Converter, sources: &[*const u32], targets: &[*mut u32], start: usize, scratch: *mut u32,
    )
}

/// The scratch space holds a strip of two vectors from each source in turn, then the next strip.
#[inline(always)]
unsafe fn convert_with<I: Isa>(
    isa: I,
    converter: &Converter,
    sources: &[*const u32],
    targets: &[*mut u32],
    start: usize,
    scratch: *mut u32,
) {
    let Conversion { from, to, exact, reciprocals, .. } = &converter.conversion;
    let (terms, strip) = (from.len() + usize::from(*exact), 2 * I::WIDTH);
    for at in (0..TILE).step_by(I::WIDTH) {
        let (mut even, mut odd) = (isa.splat_pair(converter.rounding), isa.splat_pair(converter.rounding));
        // SAFETY: the strips of `terms` sources fill `terms` tiles of scratch space.
        unsafe {
            let column = scratch.add(at / strip * strip * terms + at % strip);
            for (i, ((q, limb), &reciprocal)) in from.iter().zip(sources).zip(reciprocals).enumerate() {
                let raised = isa.add(isa.load(limb.add(start + at)), isa.splat(q.value() / 2));
                let y = isa.fold(raised, isa.splat(q.value()));
                isa.store(column.add(i * strip), y);
                if *exact {
                    even = isa.add_pairs(even, isa.mul_even(y, isa.splat(reciprocal)));
                    odd = isa.add_pairs(odd, isa.mul_even(isa.odd(y), isa.splat(reciprocal)));
                }
            }
            if *exact {
                isa.store(column.add(from.len() * strip), isa.shift_right(isa.highs(even, odd), FRACTION_BITS - 32));
            }
        }
    }
    // Sixteen registers hold the sums of only half a group.
    let group = if I::WIDTH == 16 { GROUP } else { GROUP / 2 };
    let groups = to.chunks(group).zip(targets.chunks(group)).zip(converter.rows.chunks(group * (terms + 1)));
    for ((primes, targets), rows) in groups {
        // SAFETY: the scratch space is filled, and there is a prime and a row for each target.
        unsafe {
            match targets.len() {
                1 => multiply::<I, 1>(isa, primes, targets, rows, start, scratch),
                2 => multiply::<I, 2>(isa, primes, targets, rows, start, scratch),
                3 => multiply::<I, 3>(isa, primes, targets, rows, start, scratch),
                _ => multiply::<I, GROUP>(isa, primes, targets, rows, start, scratch),
            }
        }
    }
}

#[inline(always)]
unsafe fn multiply<I: Isa, const T: usize>(
    isa: I,
    primes: &[Modulus],
    targets: &[*mut u32],
    rows: &[u32],
    start: usize,
    scratch: *const u32,
) {
    let (terms, strip) = (rows.len() / T - 1, 2 * I::WIDTH);
    let (primes, targets) = (&primes[..T], &targets[..T]);
    for at in (0..TILE).step_by(strip) {
        let mut sums = [[isa.splat(0); 4]; T];
        // SAFETY: each row has `terms + 1` words, each strip `terms` sources, and each target the tile.
        unsafe {
            for (t, sums) in sums.iter_mut().enumerate() {
                *sums = [isa.splat_pair((*rows.get_unchecked(t * (terms + 1) + terms)).into()); 4];
            }
            let (mut first, mut end) = (0, terms.min(MAX_TERMS));
            loop {
                for i in first..end {
                    let words = scratch.add(at * terms + i * strip);
                    let (a, b) = (isa.load(words), isa.load(words.add(I::WIDTH)));
                    let y = [a, isa.odd(a), b, isa.odd(b)];
                    for (t, sums) in sums.iter_mut().enumerate() {
                        let weight = isa.splat(*rows.get_unchecked(t * (terms + 1) + i));
                        for (sum, y) in sums.iter_mut().zip(y) {
                            *sum = isa.add_pairs(*sum, isa.mul_even(y, weight));
                        }
                    }
                }
                if end == terms {
                    break;
                }
                // The high words go from below 4p to below 2p, which makes room for eight more products.
                for (sums, p) in sums.iter_mut().zip(primes) {
                    for sum in sums {
                        *sum = isa.fold(*sum, isa.splat_pair(u64::from(2 * p.value()) << 32));
                    }
                }
                (first, end) = (end, terms.min(end + MAX_TERMS / 2));
            }
            // A source is at least 2^11 below 2^30, which leaves room for the starting sum.
            for ((sums, &p), target) in sums.iter().zip(primes).zip(targets) {
                let field = Field::new(isa, p);
                isa.store(target.add(start + at), field.reduce(sums[0], sums[1], terms));
                isa.store(target.add(start + at + I::WIDTH), field.reduce(sums[2], sums[3], terms));
            }
        }
    }
}
