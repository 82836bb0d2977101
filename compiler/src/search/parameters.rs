//! Chooses the ring, and whether to bootstrap.
//!
//! A shallow program gets the smallest ring that holds it. For a deep one, the cost model chooses between a long chain
//! and bootstraps, in each ring that has room for them. An error takes far longer to estimate than a cost, so that is
//! done only for a candidate that may yet be the cheapest.

use std::ops::RangeInclusive;
use std::rc::Rc;

use cer_bundle::Basis;
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};

use super::bootstrapped::Bootstrapper;
use super::candidate::{Candidate, Failure, Search};
use super::ring::Ring;
use crate::Options;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{Chain, MAIN_BITS, MIN_SCALE_BITS, SCALE_STEP};
use crate::cost::Prices;
use crate::decisions::Placement;

use crate::tensor::Diagnostic;

const SMALLEST_SECURE_LOG_N: u32 = 12;
/// The least bits of a chain that are not its levels'.
const OVERHEAD: f64 = 50.0;
/// A chain of no more bits than this is no longer than a bootstrap's own levels, so it is always the cheaper.
pub(super) const SHALLOW: f64 = 868.0;
/// What lies between the elements may grow this much larger than they, before clearing it is worth a try.
const CLUTTER: f64 = 1e9;
/// A larger ring may save the levels of some moves, but it leaves at least this share of the depth.
const KEPT_DEPTH: f64 = 2.0 / 3.0;

/// What the rings so far have shown.
struct Progress {
    best: Option<Candidate>,
    refusal: Option<Diagnostic>,
    /// Lower bounds for any larger ring.
    scale_bits: u32,
    depth: usize,
    /// The rings that have not been tried with bootstraps yet, each with a lower bound on its scale.
    pending: Vec<(Rc<Ring>, u32)>,
    /// The largest ring so far, and the one after it if that is packed already.
    last: Option<Rc<Ring>>,
    next: Option<Result<Ring, Failure>>,
}

impl Search<'_> {
    /// Clearing the slots between the elements before each product costs levels, so it is tried only where it may help.
    pub fn cheapest(&self) -> Result<Candidate, Failure> {
        let plain = self.over_rings(false);
        let is_cluttered = |candidate: &Candidate| {
            let outputs = candidate.estimate.bounds.iter().zip(&candidate.packing.outputs);
            outputs.zip(&self.arithmetic.program.outputs).any(|((bound, port), output)| {
                bound.content * port.factor.abs() > CLUTTER * bound.magnitude.max(output.within)
            })
        };
        if plain.as_ref().map_or_else(|failure| matches!(failure, Failure::Final(_)), |own| !is_cluttered(own)) {
            return plain;
        }
        match (plain, self.over_rings(true)) {
            (Ok(plain), Ok(masked)) if masked.size() < plain.size() => Ok(masked),
            (Err(_), Ok(masked)) => Ok(masked),
            (plain, _) => plain,
        }
    }

    fn over_rings(&self, mask_operands: bool) -> Result<Candidate, Failure> {
        let rings = self.rings()?;
        if let Some(client) = &self.options.compatible {
            let ring = self.pack_as(client, mask_operands)?;
            return self.reuse(&ring, client).map_err(Failure::Precision);
        }
        let depth = self.arithmetic.least_depth();
        let mut progress = Progress {
            best: None,
            refusal: None,
            scale_bits: MIN_SCALE_BITS,
            depth,
            pending: Vec::new(),
            last: None,
            next: None,
        };
        for log_n in rings {
            // The largest ring is slow, so it bootstraps only where no other can.
            if log_n == MAX_LOG_N || self.options.insecure_test_ring {
                self.try_bootstraps(&mut progress)?;
            }
            if self.options.insecure_test_ring && progress.best.is_some() {
                break;
            }
            match self.try_ring(log_n, mask_operands, &mut progress) {
                Ok(false) => {}
                Err(Failure::Ring(error)) => progress.refusal = Some(error),
                Err(failure) if progress.best.is_none() && progress.pending.is_empty() => return Err(failure),
                _ => break,
            }
        }
        self.try_bootstraps(&mut progress)?;
        progress.best.ok_or_else(|| {
            let error = progress.refusal.expect("a ring was tried");
            let help = "leave out `--log-n`, and the compiler picks a ring that is large enough";
            Failure::Ring(if self.options.log_n.is_some_and(|log_n| log_n < MAX_LOG_N) {
                error.help(help)
            } else {
                error
            })
        })
    }

    fn rings(&self) -> Result<RangeInclusive<u32>, Failure> {
        let Options { log_n, compatible, insecure_test_ring, .. } = self.options;
        let all = if *insecure_test_ring { MIN_LOG_N } else { SMALLEST_SECURE_LOG_N }..=MAX_LOG_N;
        match compatible.as_ref().map(|client| client.parameters.log_n).or(*log_n) {
            None => Ok(all),
            Some(fixed) if all.contains(&fixed) && log_n.is_none_or(|asked| asked == fixed) => Ok(fixed..=fixed),
            Some(fixed) => {
                let help =
                    format!("secure rings go from 2^{SMALLEST_SECURE_LOG_N} to 2^{MAX_LOG_N}; leave out `--log-n`");
                Err(Failure::Final(Diagnostic::plain(format!("a ring of 2^{fixed} cannot be used here")).help(help)))
            }
        }
    }

    /// Tries a chain with no bootstrap, and notes the ring if it has room for one. Says whether larger rings are of no use.
    fn try_ring(&self, log_n: u32, mask_operands: bool, progress: &mut Progress) -> Result<bool, Failure> {
        let limits = self.limits(log_n);
        let may_bootstrap = limits.sparse_bits > 0.0 && progress.best.is_none();
        let may_taper = progress.last.as_ref().is_some_and(|smaller| self.may_taper(smaller));
        let least_bits = if may_taper { MIN_SCALE_BITS } else { progress.scale_bits };
        let may_hold = progress.depth as f64 * f64::from(least_bits) + OVERHEAD <= limits.key_bits;
        if !may_hold && !may_bootstrap && self.options.log_n.is_none() {
            return Ok(false);
        }
        // A ring has at least the share of the ciphertexts of a smaller one that its slots leave.
        let is_beaten = |ring: &Ring, progress: &Progress| {
            let cost_table = self.options.cost_table(log_n);
            let limbs = |level: usize| 1 + level * least_bits as usize / MAIN_BITS;
            let least = || self.score(ring, log_n, |level| cost_table.prices(limbs(level), Basis::CAPACITY));
            progress.best.as_ref().is_some_and(|best| best.score < least() / f64::from(1 << (log_n - ring.log_n)))
        };
        if progress.last.as_ref().is_some_and(|smaller| is_beaten(smaller, progress)) {
            return Ok(true);
        }
        let pack = |log_n| self.pack(log_n, mask_operands);
        // If this ring can only bootstrap, the next is sure to be tried too.
        let needs_next =
            !may_hold && log_n + 1 < MAX_LOG_N && self.options.log_n.is_none() && !self.options.insecure_test_ring;
        let (ring, next) = match progress.next.take() {
            Some(ring) => (ring, None),
            None => rayon::join(|| pack(log_n), || needs_next.then(|| pack(log_n + 1))),
        };
        progress.next = next;
        let ring = Rc::new(ring?);
        if is_beaten(&ring, progress) {
            return Ok(true);
        }
        progress.last = Some(ring.clone());
        progress.depth = progress.depth.max((ring.depth() as f64 * KEPT_DEPTH) as usize);

        let most = if ring.obstacle.is_some() { 0.0 } else { (limits.key_bits - OVERHEAD) / ring.depth() as f64 };
        let tapers = most >= f64::from(MIN_SCALE_BITS) && self.may_taper(&ring);
        let exact = self.least_scale(&ring, &mut progress.scale_bits, if tapers { f64::INFINITY } else { most })?;
        let has_bits_to_spare = tapers && progress.scale_bits > MIN_SCALE_BITS;
        let tapered = has_bits_to_spare.then(|| self.tapered(&ring, progress.scale_bits)).flatten();
        let uniform = exact.and_then(|exact| self.fit(&ring, progress.scale_bits, exact));
        let limbs =
            |(chain, _): &(Chain, _)| chain.parameters.levels.iter().map(|level| level.window.len()).sum::<usize>();
        let fitted = uniform.into_iter().chain(tapered).min_by_key(limbs);
        let is_shallow = fitted.as_ref().is_some_and(|(Chain { parameters, .. }, _)| {
            parameters.bits(Basis::range(0..parameters.primes.len()) - parameters.special) <= SHALLOW
        });
        if may_bootstrap && !is_shallow {
            // A bootstrap keeps only the real parts.
            let real = if ring.layouts.twins { Rc::new(self.without_twins(&ring)?) } else { ring.clone() };
            progress.pending.push((real, progress.scale_bits));
        }
        let Some((chain, estimate)) = fitted else {
            let too_deep = || self.too_deep(&ring.levelled.module, log_n, progress.scale_bits);
            return Err(Failure::Ring(ring.obstacle.clone().unwrap_or_else(too_deep)));
        };
        let cost_table = self.options.cost_table(log_n);
        let prices =
            |level: usize| cost_table.at(&chain.parameters.levels[level.min(chain.parameters.levels.len() - 1)]);
        let seconds = ring.layers().add(Default::default(), 0.., prices).seconds;
        let score = self.score(&ring, log_n, prices);
        let key_seconds = self.key_price(&ring).of_a_byte(seconds);
        let layouts = ring.layouts.clone();
        let mut placement = Placement::default();
        let packing = self.with_fewer_keys(&ring, &chain, &mut placement, seconds, 0.0);
        let is_composed = !placement.composed_rotations.is_empty();
        let mut candidate =
            Candidate { layouts, chain, placement, packing, estimate: estimate.clone(), score, key_seconds };
        if is_composed {
            candidate.estimate =
                self.estimator.tightest(&candidate.packing, &noise_model(&candidate.chain, &candidate.packing.module));
        }
        // Each further key switch adds noise, for which the scale may have no room.
        if is_composed && !candidate.keeps_promise() {
            candidate =
                Candidate { placement: Placement::default(), packing: ring.levelled.clone(), estimate, ..candidate };
        }
        progress.consider(candidate);
        Ok(true)
    }

    /// Of a program with no bootstrap.
    pub(super) fn score(&self, ring: &Ring, log_n: u32, prices: impl Fn(usize) -> Prices) -> f64 {
        let cost_table = self.options.cost_table(log_n);
        let expense = ring.layers().add(Default::default(), 0.., &prices);
        // Those to relinearise and to conjugate.
        let other_keys = 2.0 * prices(ring.depth()).key_limbs as f64 * cost_table.limb_bytes();
        ring.groups * cost_table.score_with(self.key_price(ring), expense, other_keys)
    }

    /// Tries the pending rings, the one that promises most first, while any may beat the best so far.
    fn try_bootstraps(&self, progress: &mut Progress) -> Result<(), Failure> {
        while !progress.pending.is_empty() {
            let has_rival = progress.best.is_some() || progress.pending.len() > 1;
            let promise = |(ring, least): &(Rc<Ring>, u32)| match has_rival {
                true => Bootstrapper::rough_score(self, ring, progress.scale_bits.max(*least), progress.best.as_ref()),
                false => 0.0,
            };
            let promises = progress.pending.iter().map(promise).enumerate();
            let (next, promise) = promises.min_by(|a, b| a.1.total_cmp(&b.1)).expect("a ring is pending");
            let (ring, least) = progress.pending.remove(next);
            let to_beat = progress.best.as_ref().map(|best| best.score);
            if to_beat.is_some_and(|score| score <= promise) {
                continue;
            }
            // Halving the ring halves the noise, which may save a step of the scale.
            let mut scale_bits = least.max(progress.scale_bits - SCALE_STEP);
            let exact = self.least_scale(&ring, &mut scale_bits, f64::INFINITY);
            let has_risen = scale_bits > progress.scale_bits;
            progress.scale_bits = progress.scale_bits.max(scale_bits);
            // At a larger scale than was thought, another ring may promise more.
            if has_risen && exact.is_ok() && !progress.pending.is_empty() {
                progress.pending.push((ring, scale_bits));
                continue;
            }
            let bootstrapper =
                |exact: Option<_>| Bootstrapper::new(self, &ring, scale_bits, exact.expect("any scale is allowed"));
            let found = exact.and_then(|exact| bootstrapper(exact).least_precision(to_beat));
            match found {
                Ok(found) => found.into_iter().for_each(|candidate| progress.consider(candidate)),
                // The largest ring's refusal is the one to give.
                Err(Failure::Ring(error)) if progress.last.as_ref().is_some_and(|last| Rc::ptr_eq(last, &ring)) => {
                    progress.refusal = Some(error)
                }
                Err(Failure::Ring(_)) => {}
                Err(failure) if progress.best.is_none() && progress.pending.is_empty() => return Err(failure),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Progress {
    fn consider(&mut self, candidate: Candidate) {
        self.best = self.best.take().filter(|best| best.score <= candidate.score).or(Some(candidate));
    }
}
