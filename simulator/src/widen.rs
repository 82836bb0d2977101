//! Brings a KLSS key from the plan's auxiliary primes to the wide ones. This is the host's work, and takes no cycle.

use cer_bundle::Accelerator;
use cer_bundle::plan::Schedule;
use cer_kernels::Modulus;
use cer_kernels::simd::{Ntt, Simd};
use rayon::prelude::*;

use super::cores::Core;
use super::datapath::transform;
use super::order::wide_cores;

pub(super) struct Widener {
    /// The transforms of the plan's auxiliary primes, and the cores that stand for them, each with its twiddles.
    auxiliary: Vec<Ntt>,
    wide: Vec<(Core, Vec<u64>)>,
}

impl Widener {
    /// `None` if the plan has no wide primes on this machine.
    pub fn new(schedule: &Schedule, accelerator: &Accelerator) -> Option<Self> {
        let log_n = schedule.log_n();
        let cores = wide_cores(schedule, accelerator);
        let wide: Vec<_> = cores.into_iter().map(|core| (core, core.twiddles(log_n, false))).collect();
        let modulus = |&q: &u32| schedule.primes().iter().find(|own| own.value() == q);
        let auxiliary = schedule.auxiliary().iter().filter_map(modulus).map(|&q| Ntt::new(Simd::widest(), q, log_n));
        (!wide.is_empty()).then(|| Self { auxiliary: auxiliary.collect(), wide })
    }

    /// The same polynomial of whole numbers, in half as many wide primes.
    pub fn widen(&self, words: &[u32], limbs: usize) -> Vec<Vec<u64>> {
        let n = words.len() / limbs;
        let moduli: Vec<Modulus> = self.auxiliary[..limbs].iter().map(Ntt::modulus).collect();
        let from: Vec<_> = moduli.iter().map(|&q| Core::narrow(q)).collect();
        let centred = |(at, limb): (usize, &[u32])| {
            let q = moduli[at];
            let mut limb = limb.to_vec();
            self.auxiliary[at].inverse(&mut limb);
            let factor = q.invert(q.mul(from[at].product(&from, Some(at)) as u32, n as u32));
            limb.into_iter().map(|word| q.centre(q.montgomery_mul(word, factor))).collect()
        };
        let digits: Vec<Vec<i32>> = words.par_chunks(n).enumerate().map(centred).collect();
        // The numbers are far below the product of the primes, so each of these sums is all but whole.
        let fraction =
            |at: usize| digits.iter().zip(&moduli).map(|(y, q)| f64::from(y[at]) / f64::from(q.value())).sum::<f64>();
        let excess: Vec<_> = (0..n).map(|at| -fraction(at).round() as i32).collect();
        let target = |(core, twiddles): &(Core, Vec<u64>)| {
            let mut sums = vec![0; n];
            for (at, digit) in digits.iter().chain([&excess]).enumerate() {
                let weight = core.weight(core.product(&from, Some(at)));
                sums.iter_mut().zip(digit).for_each(|(sum, &y)| *sum = core.add_signed(*sum, y, weight));
            }
            transform(*core, false, &mut sums, twiddles, 0, n.ilog2());
            sums
        };
        self.wide[..limbs.div_ceil(2)].par_iter().map(target).collect()
    }
}
