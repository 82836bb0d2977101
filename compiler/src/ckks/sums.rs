//! Many sums of products over the same long arguments, as a matrix product, so that each is fetched from memory once.

use std::sync::Arc;

use cer_bundle::vectors::widest;
use num_complex::Complex64;

use super::slots::Periodic;

/// The slots that are kept in registers.
const RUN: usize = 32;

/// The terms of a sum: the number of an argument, and a period of its factor.
pub type Terms<B> = Vec<(usize, Arc<Vec<B>>)>;

/// A slot as `N` real numbers, each of which a real factor multiplies.
pub trait Parts<const N: usize>: Copy + Default {
    fn parts(self) -> [f64; N];
    fn from_parts(parts: [f64; N]) -> Self;
}

impl Parts<1> for f64 {
    fn parts(self) -> [f64; 1] {
        [self]
    }

    fn from_parts([value]: [f64; 1]) -> Self {
        value
    }
}

impl Parts<2> for Complex64 {
    fn parts(self) -> [f64; 2] {
        [self.re, self.im]
    }

    fn from_parts([re, im]: [f64; 2]) -> Self {
        Self::new(re, im)
    }
}

/// Neighbouring slots, part after part, in whole cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Run<const N: usize>([[f64; RUN]; N]);

impl<const N: usize> Run<N> {
    const ZERO: Self = Self([[0.0; RUN]; N]);

    /// From slot `first` of a periodic vector on.
    #[inline(always)]
    fn fetch<T: Parts<N>>(&mut self, slots: &[T], first: usize) {
        let mask = slots.len() - 1;
        let mut set = |at: usize, slot: T| (0..N).for_each(|part| self.0[part][at] = slot.parts()[part]);
        match slots[first & mask..].first_chunk::<RUN>() {
            Some(whole) => (0..RUN).for_each(|at| set(at, whole[at])),
            None => (0..RUN).for_each(|at| set(at, slots[(first + at) & mask])),
        }
    }

    /// One part at a time: with both in one loop, the compiler keeps the sums in memory and uses no vectors.
    #[inline(always)]
    fn sum<B>(terms: &Terms<B>, factors: &[Run<1>], args: &[Self]) -> Self {
        let mut result = Self::ZERO;
        for (part, total) in result.0.iter_mut().enumerate() {
            let mut sums = [0.0; RUN];
            for ((arg, _), Run([factors])) in terms.iter().zip(factors) {
                let slots = &args[*arg].0[part];
                for at in 0..RUN {
                    sums[at] += slots[at] * factors[at];
                }
            }
            *total = sums;
        }
        result
    }
}

pub fn sums_of_products<const N: usize, T: Parts<N>>(args: &[Periodic<T>], sums: &[Terms<f64>]) -> Vec<Periodic<T>> {
    let terms = || sums.iter().flatten();
    let width = terms().map(|(_, factor)| factor.len()).fold(RUN, usize::max);
    let period = args.iter().map(Periodic::period).fold(width, usize::max);
    let mut results: Vec<_> = sums.iter().map(|_| vec![T::default(); period]).collect();
    let mut factors = vec![Run::ZERO; terms().count()];
    let mut runs = vec![Run::ZERO; args.len()];
    widest(
        #[inline(always)]
        || {
            // The factors of one run serve it in each of their periods.
            for column in (0..width).step_by(RUN) {
                for (run, (_, factor)) in factors.iter_mut().zip(terms()) {
                    run.fetch(factor, column);
                }
                for first in (column..period).step_by(width) {
                    for (run, (slots, origin)) in runs.iter_mut().zip(args.iter().map(Periodic::stored)) {
                        run.fetch(slots, origin + first);
                    }
                    let mut done = 0;
                    for (terms, result) in sums.iter().zip(&mut results) {
                        let Run(sum) = Run::sum(terms, &factors[done..], &runs);
                        for (at, slot) in result[first..][..RUN].iter_mut().enumerate() {
                            *slot = T::from_parts(std::array::from_fn(|part| sum[part][at]));
                        }
                        done += terms.len();
                    }
                }
            }
        },
    );
    results.into_iter().map(Periodic::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sum_is_that_of_its_terms() {
        let wave = |period: usize, speed: f64| (0..period).map(move |at| libm::sin(speed * (at + 1) as f64));
        let argument = |(period, steps)| {
            Periodic::from(Vec::from_iter(wave(period, 0.7).map(|re| Complex64::new(re, 1.0 - re)))).rotated(steps)
        };
        let args = [(256, 0), (256, 37), (8, 3)].map(argument);
        let factor = |period| Arc::new(Vec::from_iter(wave(period, 1.3)));
        let sums = [vec![(0, factor(64)), (1, factor(1)), (2, factor(128))], vec![(1, factor(4))]];
        for (terms, found) in sums.iter().zip(sums_of_products(&args, &sums)) {
            for slot in 0..256 {
                let products = terms.iter().map(|(arg, factor)| args[*arg].at(slot) * factor[slot % factor.len()]);
                assert_eq!(found.at(slot), products.sum());
            }
        }
    }
}
