//! Chooses a chain that holds a whole program: the smallest scale that keeps every promise, and the cheapest primes.

use std::collections::HashMap;

use super::candidate::{Failure, HEADROOM, Search, WILD, holds};
use super::ring::Ring;
use crate::bootstrap::precision::noise_model;
use crate::ckks::Module;
use crate::ckks::chain::{Chain, Demand, MAX_SCALE_BITS, MIN_SCALE_BITS, Primes, SCALE_STEP};
use crate::cost::KeyPrice;
use crate::estimate::ErrorEstimate;
use crate::pack::Packing;

/// Scales six steps apart need the same terminals, so if none of six fits the ring, no larger one does.
const SCALES_TO_TRY: u32 = 6;
/// An error that a larger scale leaves at this share of what it was may have a floor, which the largest scale then shows.
const STALLED: f64 = 0.9;
/// Simulated runs are slow, and their errors erratic until the scale suffices. So they look for a floor only from here on.
const USUAL_MOST_BITS: u32 = 55;
/// A large error falls faster than the scale rises, so the scale takes at most so many steps at once.
const MOST_STEPS: f64 = 3.0;
/// A running sum has no level for a guard. With these spare bits it takes a million runs to wrap round, and until then
/// `decrypt` sees that it has left its range.
const FED_BACK_HEADROOM: f64 = 20.0;

/// What a levelled module asks of its chain, but for the sizes.
pub(super) fn demand(module: &Module, limit: f64, key_price: KeyPrice) -> Demand {
    let main = module.main();
    let mut switches = vec![0; module.depth() + 1];
    main.nodes.iter().filter(|node| node.op.switches_key()).for_each(|node| switches[node.ty.level.index()] += 1);
    let inputs = main.nodes[..main.parameters].iter().map(|node| node.ty.level).collect();
    let mut keys = HashMap::new();
    for node in main.nodes.iter().filter(|node| node.op.switches_key()) {
        let highest = keys.entry(&node.op).or_insert(node.ty.level);
        *highest = node.ty.level.max(*highest);
    }
    Demand {
        switches,
        inputs,
        keys: keys.into_values().collect(),
        key_price,
        scale_bits: 0,
        steps: Vec::new(),
        is_quiet: false,
        base_bits: 0.0,
        limit,
    }
}

impl Search<'_> {
    /// Raises `scale_bits` until roundings at that scale keep the promise, if bootstraps add nothing. Gives up, with
    /// `None`, at a scale above `most`.
    pub(super) fn least_scale(
        &self,
        ring: &Ring,
        scale_bits: &mut u32,
        most: f64,
    ) -> Result<Option<ErrorEstimate>, Failure> {
        // An error shrinks with the scale, but faster while it is large, not while a small constant still rounds to
        // zero, and not once float64 or the approximations set it.
        let mut before = f64::INFINITY;
        loop {
            if f64::from(*scale_bits) > most {
                return Ok(None);
            }
            let estimate = ring.rounding_error(&self.estimator, *scale_bits);
            if estimate.excess <= 1.0 {
                return Ok(Some(estimate));
            }
            let may_have_floor = self.estimator.calibration.is_none() || *scale_bits >= USUAL_MOST_BITS;
            if *scale_bits == MAX_SCALE_BITS || may_have_floor && estimate.excess >= STALLED * before {
                let floor = ring.rounding_error(&self.estimator, MAX_SCALE_BITS);
                if floor.excess > 1.0 {
                    return Err(Failure::Precision(self.too_precise(&floor)));
                }
            }
            // In a simulation, a polynomial that has left its interval says nothing of how much is missing.
            let most_steps = if estimate.excess < WILD || may_have_floor { MOST_STEPS } else { 1.0 };
            let steps = (libm::log2(estimate.excess) / f64::from(SCALE_STEP)).clamp(1.0, most_steps) as u32;
            before = estimate.excess;
            *scale_bits = (*scale_bits + steps * SCALE_STEP).min(MAX_SCALE_BITS);
        }
    }

    /// `estimate` is that of the nominal scale.
    pub(super) fn fit(
        &self,
        ring: &Ring,
        scale_bits: u32,
        mut estimate: ErrorEstimate,
    ) -> Option<(Chain, ErrorEstimate)> {
        let &Ring { log_n, levelled: ref packing, .. } = ring;
        let mut demand = demand(&packing.module, self.limits(log_n).key_bits, self.key_price(ring));
        let primes = Primes::new(log_n);
        let headroom = HEADROOM + if packing.ties().fed_back.is_empty() { 0.0 } else { FED_BACK_HEADROOM };
        let mut bits = scale_bits;
        let mut misfits = 0;
        while bits <= MAX_SCALE_BITS && misfits < SCALES_TO_TRY {
            demand.set_scale(bits);
            demand.base_bits = estimate.base_bits(bits.into()) + headroom;
            match primes.cheapest(&demand, &self.options.cost_table(log_n)) {
                Some(chain) => match self.estimator.estimate(packing, &noise_model(&chain, &packing.module)) {
                    real if real.excess <= 1.0 && holds(&chain, packing, &real) => {
                        return Some(self.trim(packing, &primes, demand, chain, real));
                    }
                    real if real.excess <= 1.0 => estimate = real,
                    _ => {}
                },
                None => misfits += 1,
            }
            bits += SCALE_STEP;
        }
        None
    }

    /// A linear program's true noise may be so far below its worst case that a smaller scale will do.
    fn trim(
        &self,
        packing: &Packing,
        primes: &Primes,
        demand: Demand,
        chain: Chain,
        loose: ErrorEstimate,
    ) -> (Chain, ErrorEstimate) {
        let headroom = demand.base_bits - loose.base_bits(demand.scale_bits.into());
        let Some(estimate) = self.estimator.tighten(packing, &noise_model(&chain, &packing.module), &loose) else {
            return (chain, loose);
        };
        let spare = (-libm::log2(estimate.excess) - 1.0) as u32 / SCALE_STEP * SCALE_STEP;
        let scale_bits = demand.scale_bits.saturating_sub(spare).max(MIN_SCALE_BITS);
        let smaller = || {
            let mut demand = Demand { base_bits: estimate.base_bits(scale_bits.into()) + headroom, ..demand.clone() };
            demand.set_scale(scale_bits);
            let smaller = primes.cheapest(&demand, &self.options.cost_table(chain.parameters.log_n))?;
            (smaller.parameters.primes.len() < chain.parameters.primes.len()).then_some(())?;
            let model = noise_model(&smaller, &packing.module);
            let estimate = self.estimator.tighten(packing, &model, &self.estimator.estimate(packing, &model))?;
            (estimate.excess <= 1.0 && holds(&smaller, packing, &estimate)).then_some((smaller, estimate))
        };
        (scale_bits < demand.scale_bits).then(smaller).flatten().unwrap_or((chain, estimate))
    }
}
