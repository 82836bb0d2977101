//! Gives each level of a chain with no bootstrap only the scale that it needs.
//!
//! One scale for all is that of the most delicate level, such as the first of a comparison. Most others need far fewer
//! bits, and a shorter chain has cheaper switches and smaller keys, and may do without a bootstrap.

use super::candidate::{HEADROOM, Search, holds};
use super::levelled::demand;
use super::ring::Ring;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{Chain, MIN_SCALE_BITS, Primes, SCALE_STEP, steps_for};
use crate::ckks::noise::Model;
use crate::estimate::ErrorEstimate;

/// A shorter chain would lose more to idle terminal primes than it could gain.
const LEAST_DEPTH: usize = 8;
/// It takes hundreds of estimates, so a program may have at most so many operations times its longest period.
const MOST_WORK: usize = 1 << 22;
/// In turn, the shares of the room for noise that the lowered scales may take. The levels that cost least go first.
/// What is left is for the noise of the keys, and for scales that are not quite their nominal size.
const ROOM_SHARES: [f64; 3] = [0.05, 0.2, 0.55];
/// The levels that are lowered together, in each of those rounds.
const STRETCHES: [usize; 3] = [8, 2, 1];

impl Search<'_> {
    pub(super) fn may_taper(&self, ring: &Ring) -> bool {
        let work = ring.levelled.module.operations() * ring.packed.longest_period();
        let is_plain = ring.obstacle.is_none() && ring.packed.ties().fed_back.is_empty();
        self.estimator.is_analysing() && is_plain && ring.depth() >= LEAST_DEPTH && work <= MOST_WORK
    }

    /// `uniform` is a scale that keeps the promise at every level.
    pub(super) fn tapered(&self, ring: &Ring, uniform: u32) -> Option<(Chain, ErrorEstimate)> {
        let Ring { log_n, levelled: ref packing, .. } = *ring;
        let nominal = |needs: &[u32]| {
            self.estimator.estimate(packing, &Model::unbuilt(log_n, f64::INFINITY, needs[0], &steps_for(needs)))
        };
        // A step more for all leaves the others' room to those that can use it.
        let mut needs = vec![uniform + SCALE_STEP; ring.depth() + 1];
        let floor = nominal(&needs).excess;
        let mut found = Vec::new();
        for (share, length) in ROOM_SHARES.into_iter().zip(STRETCHES) {
            let most = floor + share * (1.0 - floor);
            lower(&mut needs, length, |needs| nominal(needs).excess <= most);
            found.push(needs.clone());
        }

        let primes = Primes::new(log_n);
        let cost_table = self.options.cost_table(log_n);
        let mut demand = demand(&packing.module, self.limits(log_n).key_bits, self.key_price(ring));
        demand.is_quiet = true;
        found.dedup();
        found.iter().rev().find_map(|needs| {
            demand.scale_bits = needs[0];
            demand.steps = steps_for(needs);
            demand.base_bits = nominal(needs).base_bits(needs[0].into()) + HEADROOM;
            let chain = primes.cheapest(&demand, &cost_table)?;
            let real = self.estimator.estimate(packing, &noise_model(&chain, &packing.module));
            tracing::debug!("with scales {needs:?}, the error is {:.2e} of the promise", real.excess);
            (real.excess <= 1.0 && holds(&chain, packing, &real)).then_some((chain, real))
        })
    }
}

/// Lowers the needs of each stretch of so many levels, a step at a time, while they will do.
fn lower(needs: &mut Vec<u32>, length: usize, will_do: impl Fn(&[u32]) -> bool) {
    for first in (0..needs.len()).step_by(length) {
        loop {
            let mut lowered = needs.clone();
            lowered
                .iter_mut()
                .skip(first)
                .take(length)
                .for_each(|need| *need = (*need - SCALE_STEP).max(MIN_SCALE_BITS));
            if lowered == *needs || !will_do(&lowered) {
                break;
            }
            *needs = lowered;
        }
    }
}
