//! The definition of each primitive, in plain scalar code. The interpreters run on it.

use crate::{Conversion, FRACTION_BITS, Modulus, bit_reverse};

/// `root^brv(i)` for every `i` below `2^log_n`, not in Montgomery form.
pub fn twiddles(q: Modulus, root: u32, log_n: u32) -> Vec<u32> {
    let mut table = vec![1; 1 << log_n];
    for bit in 0..log_n {
        let factor = q.to_montgomery(q.pow(root, 1 << (log_n - 1 - bit)));
        let (low, high) = table.split_at_mut(1 << bit);
        high.iter_mut().zip(low).for_each(|(high, low)| *high = q.montgomery_mul(*low, factor));
    }
    table
}

/// Replaces the coefficients of `m` by its values: index `i` holds `m(root^(2 brv(i) + 1))`.
pub fn ntt(q: Modulus, words: &mut [u32]) {
    let log_n = words.len().ilog2();
    forward_stages(q, &twiddles(q, q.root(log_n), log_n), words);
}

/// Undoes [`ntt`] but for a factor: the result is `N` times the coefficients.
pub fn inverse_ntt(q: Modulus, words: &mut [u32]) {
    let log_n = words.len().ilog2();
    let table = twiddles(q, q.invert(q.root(log_n)), log_n);
    for stage in (0..log_n).rev() {
        butterflies(words, &table, stage, |a, b, w| (q.add(a, b), q.mul(q.sub(a, b), w)));
    }
}

pub(crate) fn forward_stages(q: Modulus, table: &[u32], words: &mut [u32]) {
    for stage in 0..words.len().ilog2() {
        butterflies(words, table, stage, |a, b, w| (q.add(a, q.mul(b, w)), q.sub(a, q.mul(b, w))));
    }
}

fn butterflies(words: &mut [u32], table: &[u32], stage: u32, butterfly: impl Fn(u32, u32, u32) -> (u32, u32)) {
    let span = words.len() >> stage;
    for (block, &w) in words.chunks_exact_mut(span).zip(&table[1 << stage..]) {
        let (low, high) = block.split_at_mut(span / 2);
        low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = butterfly(*a, *b, w));
    }
}

/// The index whose value `X -> X^galois` moves to `index`, in the NTT domain. `galois` is odd.
pub fn automorphism_source(index: usize, galois: u32, log_n: u32) -> usize {
    let exponent = (2 * bit_reverse(index, log_n) as u32 + 1).wrapping_mul(galois) % (2 << log_n);
    bit_reverse(exponent as usize / 2, log_n)
}

/// Applies `X -> X^galois` to a limb in the NTT domain.
pub fn automorphism(words: &[u32], galois: u32) -> Vec<u32> {
    (0..words.len()).map(|i| words[automorphism_source(i, galois, words.len().ilog2())]).collect()
}

/// One limb for each target prime; [`Conversion`] gives the formula.
pub fn convert(conversion: &Conversion, sources: &[&[u32]]) -> Vec<Vec<u32>> {
    let mut targets = vec![Vec::new(); conversion.to.len()];
    for at in 0..sources[0].len() {
        let centred: Vec<i32> = conversion.from.iter().zip(sources).map(|(q, limb)| q.centre(limb[at])).collect();
        let dot = |row: &[u32]| centred.iter().zip(row).map(|(&y, &w)| i128::from(y) * i128::from(w)).sum::<i128>();
        let overflow = (dot(&conversion.reciprocals) + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        let u = if conversion.exact { overflow } else { 0 };
        for (j, (target, p)) in targets.iter_mut().zip(&conversion.to).enumerate() {
            let sum = dot(&conversion.weights[j]) + u * i128::from(conversion.corrections[j]);
            target.push(p.to_plain(sum.rem_euclid(p.value().into()) as u32));
        }
    }
    targets
}
