//! The inner loops that a network spends its time in, on the widest vectors that the host has.
//!
//! Each lane does just what scalar code would, in the same order, so the width never shows in a result.

use crate::vectors::widest;

/// The columns that are summed side by side, and those of them that are fetched as one.
const LANES: usize = 32;
pub(super) const RUN: usize = 8;
/// The rows that share each fetch.
const ROWS: usize = 4;
/// The arguments of a series that are taken together, which hides the latency of its recurrence.
const POINTS: usize = 64;

/// One row of some columns, within whole cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes([f64; LANES]);

/// `result[row, column]` is the sum over `k` of `a[row, k] * b[offsets[k] + starts[column]]`. Nothing is empty, and
/// `starts` ascend.
pub(super) fn multiply(a: &[f64], b: &[f64], offsets: &[usize], starts: &[usize], result: &mut [f64]) {
    let inner = offsets.len();
    let columns = starts.len();
    let mut panel = vec![Lanes([0.0; LANES]); offsets.len()];
    for (first, starts) in (0..).step_by(LANES).zip(starts.chunks(LANES)) {
        widest(
            #[inline(always)]
            || fetch(b, offsets, starts, &mut panel),
        );
        for (a, result) in a.chunks(ROWS * inner).zip(result.chunks_mut(ROWS * columns)) {
            let mut store = |row: usize, sums: &[f64; LANES]| match result[row * columns + first..].first_chunk_mut() {
                Some(whole) if starts.len() == LANES => *whole = *sums,
                _ => result[row * columns + first..][..starts.len()].copy_from_slice(&sums[..starts.len()]),
            };
            widest(
                #[inline(always)]
                || {
                    if a.len() == ROWS * inner {
                        for (row, sums) in sums::<ROWS>(a, &panel).iter().enumerate() {
                            store(row, sums);
                        }
                    } else {
                        for (row, a) in a.chunks(inner).enumerate() {
                            store(row, &sums::<1>(a, &panel)[0]);
                        }
                    }
                },
            );
        }
    }
}

#[inline(always)]
fn fetch(b: &[f64], offsets: &[usize], starts: &[usize], panel: &mut [Lanes]) {
    // The cache lines of one row then arrive together.
    if starts.get(LANES - 1) == Some(&(starts[0] + LANES - 1)) {
        let rows = panel.iter_mut().zip(offsets);
        return rows.for_each(|(lanes, offset)| lanes.0.copy_from_slice(&b[offset + starts[0]..][..LANES]));
    }
    for (run, starts) in starts.chunks(RUN).enumerate() {
        let rows = panel.iter_mut().map(|lanes| &mut lanes.0.as_chunks_mut::<RUN>().0[run]).zip(offsets);
        if starts.get(RUN - 1) == Some(&(starts[0] + RUN - 1)) {
            rows.for_each(|(lanes, offset)| lanes.copy_from_slice(&b[offset + starts[0]..][..RUN]));
        } else {
            rows.for_each(|(lanes, offset)| {
                lanes.iter_mut().zip(starts).for_each(|(lane, start)| *lane = b[offset + start])
            });
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "with iterators, a convolution takes five times as long")]
fn sums<const N: usize>(a: &[f64], panel: &[Lanes]) -> [[f64; LANES]; N] {
    let rows: [_; N] = std::array::from_fn(|row| &a[row * panel.len()..][..panel.len()]);
    let mut sums = [[0.0; LANES]; N];
    for (k, lanes) in panel.iter().enumerate() {
        for row in 0..N {
            for lane in 0..LANES {
                sums[row][lane] += rows[row][k] * lanes.0[lane];
            }
        }
    }
    sums
}

/// A matrix times a vector that is not empty. Several rows are summed side by side, which hides the latency of a sum.
pub(super) fn times_vector(matrix: &[f64], vector: &[f64], result: &mut [f64]) {
    for (rows, result) in matrix.chunks(RUN * vector.len()).zip(result.chunks_mut(RUN)) {
        // The last few rows are made up to a whole run with the first of them.
        let rows: [_; RUN] = std::array::from_fn(|row| &rows[row % result.len() * vector.len()..][..vector.len()]);
        let mut sums = [0.0; RUN];
        for (k, factor) in vector.iter().enumerate() {
            sums = std::array::from_fn(|row| sums[row] + rows[row][k] * factor);
        }
        result.copy_from_slice(&sums[..result.len()]);
    }
}

/// Clenshaw's recurrence for a series in T0, T1, ..., at each of `points`.
pub(super) fn chebyshev(points: &[f64], coeffs: &[f64]) -> Vec<f64> {
    let mut result = Vec::with_capacity(points.len());
    widest(
        #[inline(always)]
        || {
            let (whole, rest) = points.as_chunks::<POINTS>();
            for x in whole {
                result.extend(clenshaw(x, coeffs));
            }
            result.extend(rest.iter().flat_map(|&x| clenshaw(&[x], coeffs)));
        },
    );
    result
}

#[inline(always)]
fn clenshaw<const N: usize>(x: &[f64; N], coeffs: &[f64]) -> [f64; N] {
    let mut b1 = [0.0; N];
    let mut b2 = [0.0; N];
    for coeff in coeffs.iter().rev() {
        for at in 0..N {
            (b1[at], b2[at]) = (coeff + 2.0 * x[at] * b1[at] - b2[at], b1[at]);
        }
    }
    std::array::from_fn(|at| b1[at] - x[at] * b2[at])
}
