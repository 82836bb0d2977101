//! A matrix of residues times some limbs, as an integer GEMM.
//!
//! A weight has as many bits as the scale, so it is taken as a whole residue. IFMA would need two products for that,
//! where the plain 32-bit product needs one and a sum, and the sums run on ports of their own.

use super::isa::{Field, Isa, LINE, prefetch};
use crate::{MAX_TERMS, Modulus};

/// The words of each source that are packed at a time. They stay in L2 while all the targets take them.
const CHUNK: usize = 128;
/// The most targets whose sums stay in 32 registers. Each takes two.
const MOST_ROWS: usize = 12;

/// Target `j` is the sum over `k` of source `k` times word `(k * stride) >> shift` of row `j`, times `2^-32`.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub sources: &'a [*mut u32],
    /// Each with its shift.
    pub rows: &'a [(*const u32, u32)],
    pub stride: usize,
    pub targets: &'a [*mut u32],
    /// Of each limb: a whole number of tiles.
    pub words: usize,
}

/// What [`multiply`] needs.
pub fn scratch_words(sources: usize, targets: usize) -> usize {
    sources * (CHUNK + targets)
}

multiversion! {
    /// # Safety
    /// The sources and the rows are readable and hold residues. The targets, one for each row, are writable. They and
    /// the [`scratch_words`] at `scratch` are apart from each other and from all else.
    pub unsafe fn multiply = multiply_with(q: Modulus, product: Product, scratch: *mut u32)
}

#[inline(always)]
unsafe fn multiply_with<I: Isa>(isa: I, q: Modulus, product: Product, scratch: *mut u32) {
    let Product { sources, rows, stride, targets, words } = product;
    let depth = sources.len();
    let most = if I::WIDTH == 16 { MOST_ROWS } else { MOST_ROWS / 2 };
    let height = rows.len().div_ceil(rows.len().div_ceil(most));

    // After the packed sources come the weights, in panels of `height` rows that are stored column by column.
    let panels = scratch.wrapping_add(depth * CHUNK);
    for (number, panel) in rows.chunks(height).enumerate() {
        for (at, &(row, shift)) in panel.iter().enumerate() {
            for k in 0..depth {
                // SAFETY: the panels together have a word for each weight.
                unsafe {
                    *panels.add(number * height * depth + k * panel.len() + at) = *row.add((k * stride) >> shift)
                };
            }
        }
    }

    for start in (0..words).step_by(CHUNK) {
        // The first vector of every source, then the second of every source, and so on.
        for (k, source) in sources.iter().enumerate() {
            for at in (0..CHUNK).step_by(I::WIDTH) {
                // SAFETY: the chunk lies in the limb, and the scratch space has a chunk for each source.
                unsafe { isa.store(scratch.add(at * depth + k * I::WIDTH), isa.load(source.add(start + at))) };
            }
        }
        for at in (0..CHUNK).step_by(I::WIDTH) {
            let mut upcoming = sources.chunks(depth.div_ceil(rows.len().div_ceil(height)));
            for (number, targets) in targets.chunks(height).enumerate() {
                // Each panel fetches its share of the next chunk.
                for limb in upcoming.next().unwrap_or_default().iter().chain(targets).filter(|_| at % LINE == 0) {
                    prefetch(limb.wrapping_add(start + CHUNK + at));
                }
                let packed = scratch.wrapping_add(at * depth);
                let weights = panels.wrapping_add(number * height * depth);
                unroll!(ROWS in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12] {
                    if ROWS <= most && ROWS == targets.len() {
                        // SAFETY: both were packed above, and the caller vouches for the targets.
                        unsafe { panel::<I, ROWS>(isa, q, depth, packed, weights, targets, start + at) };
                    }
                });
            }
        }
    }
}

/// One vector of each of `ROWS` targets.
///
/// # Safety
/// `packed` has `depth` vectors and `weights` as many columns. Each target has a vector at word `at`.
#[inline(always)]
unsafe fn panel<I: Isa, const ROWS: usize>(
    isa: I,
    q: Modulus,
    depth: usize,
    packed: *const u32,
    weights: *const u32,
    targets: &[*mut u32],
    at: usize,
) {
    let twice = isa.splat_pair(u64::from(2 * q.value()) << 32);
    let mut sums = [[isa.splat(0); 2]; ROWS];
    let mut k = 0;
    let mut end = depth.min(MAX_TERMS);
    loop {
        while k < end {
            // SAFETY: `k` is below `depth`.
            let even = unsafe { isa.load(packed.add(k * I::WIDTH)) };
            let odd = isa.odd(even);
            unroll!(ROW in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] {
                if ROW < ROWS {
                    // SAFETY: as above.
                    let weight = isa.splat(unsafe { *weights.add(k * ROWS + ROW) });
                    sums[ROW][0] = isa.add_pairs(sums[ROW][0], isa.mul_even(even, weight));
                    sums[ROW][1] = isa.add_pairs(sums[ROW][1], isa.mul_even(odd, weight));
                }
            });
            k += 1;
        }
        if k == depth {
            break;
        }
        // The high words go from below 4q to below 2q, which makes room for eight more products.
        unroll!(ROW in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] {
            if ROW < ROWS {
                sums[ROW] = [isa.fold(sums[ROW][0], twice), isa.fold(sums[ROW][1], twice)];
            }
        });
        end = depth.min(k + MAX_TERMS / 2);
    }
    let field = Field::new(isa, q);
    unroll!(ROW in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] {
        if ROW < ROWS {
            // SAFETY: the caller vouches for the targets.
            unsafe { isa.store(targets[ROW].add(at), field.reduce(sums[ROW][0], sums[ROW][1], MAX_TERMS)) };
        }
    });
}
