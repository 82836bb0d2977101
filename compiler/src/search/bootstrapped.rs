//! Chooses a chain with a bootstrap: the levels between two, and the least precision that keeps every promise.
//!
//! Precisions are in bits: the error of a bootstrap over the size of its slots.

use std::collections::BTreeSet;

use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::{Level, Premise};

use super::candidate::{Candidate, Failure, HEADROOM, Search, WILD};
use super::ring::Ring;
use crate::bootstrap::costs::{Costs, PricedDesign};
use crate::bootstrap::design::{Goal, designs};
use crate::bootstrap::place::Placer;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{Chain, MAX_SCALE_BITS, Primes, SCALE_STEP};
use crate::ckks::levels::Ties;
use crate::ckks::noise::Model;
use crate::ckks::{Refresh, Type, sine};
use crate::cost::{CostTable, Expense};
use crate::decisions::Placement;
use crate::estimate::ErrorEstimate;
use crate::graph::Id;

/// A coarser bootstrap is no cheaper, and float64 allows no finer one.
const LEAST_PRECISION: f64 = 6.0;
const MOST_PRECISION: f64 = 56.0;
/// The first precision that is tried has this many times the noise of one rounding.
const FIRST_GUESS: f64 = 16.0;
/// A wide bootstrap has no bend to allow for, and its error goes straight into an activation, which has a larger one.
const WIDE_FIRST_GUESS: f64 = 64.0;
/// Where a ring from this size on has no room for that, it tries so many more, each so many bits coarser. A smaller ring
/// leaves the program to those.
const PATIENT_LOG_N: u32 = 16;
const COARSER_GUESSES: usize = 3;
const COARSER_BITS: f64 = 8.0;
/// The analysis allows for noise of about this many deviations. Calibration allows for the tail by its own margin.
const ANALYSED_TAIL: f64 = 32.0;
/// The most times that the error is estimated, and that one which keeps its promise is tried with less precision.
const MOST_TRIALS: usize = 12;
const MOST_TRIMS: usize = 4;
/// The cost falls in steps, so so many precisions are proposed for each estimate, where that is the slower.
const NEIGHBOURS: u32 = 4;
/// Less precision is worth an estimate if it saves this share of the score.
const LEAST_SAVING: f64 = 0.01;
/// The next precision is that which the last estimate calls for, and these bits more. It moves by at least as many.
const SPARE_BITS: f64 = 0.5;
/// More precision that multiplies the score by this has met a step. An error of at most so many times the promise may not need it.
const HIGH_STEP: f64 = 1.3;
const NEAR_MISS: f64 = 2.0;
/// A large error says little of the precision that is needed, so that rises by at most so many bits at once.
const MOST_RISE: f64 = 12.0;

/// Where the bootstraps' error is below this share of the room for it, the rest of the estimate hides it.
const VISIBLE_SHARE: f64 = 1.0 / 1024.0;
/// The scale is enlarged where its roundings leave less than this share of the promise to the bootstraps, or where more
/// precision leaves this share of their error.
const LEAST_ROOM: f64 = 0.02;
const STALLED: f64 = 0.6;
/// Slots are taken to be at least this many roundings in size, and no design is made for larger ones than this.
const LEAST_SIZE: f64 = 512.0;
const MOST_SIZE: f64 = 1e100;
/// A value that passes a power of two by no more bits than this does not double its bootstrap's size.
const OVERSIZE_BITS: f64 = 0.1;
/// The design depends on what is bootstrapped, and that on the design. They agree within so many rounds, or never.
const MOST_ROUNDS: usize = 6;
/// Placement tries each top while the levels between two bootstraps, times the program's, are fewer than this. Beyond
/// that the score is flat, and it tries fewer.
const DENSE_TOPS: usize = 6400;

/// The search in one ring.
pub struct Bootstrapper<'a> {
    search: &'a Search<'a>,
    ring: &'a Ring,
    cost_table: CostTable<'a>,
    /// Of each node's slots.
    sizes: Vec<f64>,
    scale_bits: u32,
    /// With bootstraps that add no error.
    exact: ErrorEstimate,
}

/// A chain and a placement, before their error is estimated.
pub struct Proposal {
    precision: f64,
    chain: Chain,
    placement: Placement,
    /// Of one run.
    seconds: f64,
    /// About those of the bootstrap's keys.
    key_bytes: f64,
    score: f64,
}

impl Proposal {
    fn passes(&self) -> u32 {
        self.chain.parameters.bootstrap.as_ref().map_or(1, |circuit| circuit.passes)
    }

    pub fn refreshes(&self) -> impl Iterator<Item = Refresh> {
        self.placement.bootstraps.iter().map(|placed| placed.refresh)
    }
}

impl<'a> Bootstrapper<'a> {
    pub fn new(search: &'a Search, ring: &'a Ring, scale_bits: u32, exact: ErrorEstimate) -> Self {
        let sizes = search.estimator.sizes(&ring.packed, &Model::nominal(ring.log_n, 1, scale_bits));
        Self { search, ring, cost_table: search.options.cost_table(ring.log_n), sizes, scale_bits, exact }
    }

    /// What a ring would score if all slots had one size, which takes no run of the program to find. That is the least
    /// size that `rival` bootstraps, if there is one: unlike sizes cost more.
    pub fn rough_score(search: &Search, ring: &Ring, scale_bits: u32, rival: Option<&Candidate>) -> f64 {
        let exponents =
            rival.iter().flat_map(|rival| &rival.placement.bootstraps).map(|placed| placed.refresh.exponent);
        let size = libm::ldexp(1.0, exponents.min().unwrap_or(0));
        let cost_table = search.options.cost_table(ring.log_n);
        let sizes = vec![size; ring.packed.module.main().nodes.len()];
        let rough = Bootstrapper { search, ring, cost_table, sizes, scale_bits, exact: ErrorEstimate::default() };
        let score = rough.first_proposal().map_or(f64::INFINITY, |proposal| proposal.score);
        tracing::debug!("in 2^{} at {scale_bits} bits, bootstraps score about {score:.3}", ring.log_n);
        score
    }

    fn rounding(&self) -> f64 {
        Model::nominal(self.ring.log_n, 1, self.scale_bits).fresh(Type::default())
    }

    fn tail(&self) -> f64 {
        if self.search.estimator.is_analysing() { ANALYSED_TAIL } else { 1.0 }
    }

    /// At a guess of the precision, or at less where the ring has no room for that.
    fn first_proposal(&self) -> Option<Proposal> {
        if let Some(nominal) = self.search.estimator.nominal {
            return self.propose(nominal.bootstrap_bits());
        }
        let roundings = if self.ring.is_wide() { WIDE_FIRST_GUESS } else { FIRST_GUESS };
        let guess = (-libm::log2(roundings * self.tail() * self.rounding())).clamp(LEAST_PRECISION, MOST_PRECISION);
        let coarser = if self.ring.log_n < PATIENT_LOG_N { 0 } else { COARSER_GUESSES };
        let guesses = (0..=coarser).map(|count| guess - count as f64 * COARSER_BITS);
        guesses.filter(|&bits| bits >= LEAST_PRECISION).find_map(|bits| self.propose(bits))
    }

    /// The cheapest at this precision. The design is made again until it covers all that is placed under it.
    fn propose(&self, precision: f64) -> Option<Proposal> {
        let longest = self.ring.layers().periods.iter().copied().max().unwrap_or(1);
        let is_wide = self.ring.is_wide();
        let exponent = if is_wide { sine::EXPONENT } else { 0 };
        let mut goal = Goal {
            log_n: self.ring.log_n,
            scale_bits: self.scale_bits,
            error: libm::exp2(-precision),
            tail: self.tail(),
            is_calibrated: self.search.estimator.calibration.is_some(),
            refreshes: vec![Refresh { period: longest, exponent, is_wide }],
            output_bits: self.exact.base_bits(self.scale_bits.into()) + HEADROOM,
            limits: self.search.limits(self.ring.log_n),
        };
        let extremes = |refreshes: &[Refresh]| {
            let most = |key: fn(&Refresh) -> i64| refreshes.iter().map(key).max();
            [most(|one| one.period as i64), most(|one| one.exponent.into()), most(|one| (-one.exponent).into())]
        };
        let mut key_weight = 0.0;
        for round in 0..MOST_ROUNDS {
            let proposal = Proposal { precision, ..self.cheapest(&goal, key_weight)? };
            // The bootstraps of a run share the price of their keys.
            let uses = proposal.placement.bootstraps.len() as f64 * f64::from(proposal.passes());
            key_weight = self.search.key_price(self.ring).of_a_byte(proposal.seconds) / uses;
            let found = Vec::from_iter(proposal.refreshes().collect::<BTreeSet<_>>());
            let [own, planned] = [&found, &goal.refreshes].map(|refreshes| extremes(refreshes));
            if found.is_empty() {
                return None;
            }
            if round > 0 && own.iter().zip(planned).all(|(own, planned)| *own <= planned) {
                return Some(proposal);
            }
            goal.refreshes = if round == 0 { found } else { [found, goal.refreshes].concat() };
        }
        None
    }

    /// For each floor and top, takes the cheapest design and places it. A byte of its keys counts as so many seconds of each bootstrap.
    fn cheapest(&self, goal: &Goal, key_weight: f64) -> Option<Proposal> {
        let all_passes = |chained| [1, 2].map(|passes| designs(&goal.in_program(passes), passes, chained)).concat();
        let mut designs = all_passes(false);
        designs.extend((key_weight > 0.0).then(|| all_passes(true)).into_iter().flatten());
        let cost_table = &self.cost_table.weighing_keys(key_weight);
        let price = self.search.key_price(self.ring);
        let score = |expense: Expense, priced: &PricedDesign| {
            cost_table.score_with(price, expense, priced.key_limbs as f64 * cost_table.limb_bytes()) * self.ring.groups
        };
        let placed_score = |priced: &PricedDesign| {
            let Bootstrap { top, .. } = priced.bootstrap;
            let floor = priced.bootstrap.floor();
            // Wide bootstraps cannot move, so a level that the outputs do not need would lengthen the whole chain.
            let holding = ((goal.output_bits - f64::from(priced.base_bits())) / f64::from(goal.scale_bits)).ceil();
            let last = if self.ring.is_wide() { Level(holding as u32) } else { floor };
            let path = self.placer(&priced.bootstrap, &priced.costs, last).cheapest();
            let score = score(path.expense, priced);
            let seconds = path.expense.seconds;
            tracing::trace!(
                "from {floor} to {top}, {} bootstraps take {seconds:.3} s and score {score:.3}",
                path.count()
            );
            score
        };
        let depth = self.ring.layers().depth();
        // For each floor and top, its designs with the cheapest first, and the score of that one.
        let mut open: Vec<(f64, Vec<PricedDesign>)> = Vec::new();
        for floor in designs.iter().map(|design| design.bootstrap.floor()).collect::<BTreeSet<_>>() {
            let spans = std::iter::successors(Some(1), |&levels| Some(levels + 1 + levels * depth / DENSE_TOPS));
            for levels in spans.take_while(|&levels| levels <= depth.max(1)) {
                let own = designs.iter().filter(|design| design.bootstrap.floor() == floor);
                let top = Level(floor.0 + levels as u32);
                let mut all: Vec<_> =
                    own.filter_map(|design| PricedDesign::new(design, goal, top, cost_table)).collect();
                all.sort_by(|a, b| a.seconds(goal, cost_table).total_cmp(&b.seconds(goal, cost_table)));
                let Some(cheapest) = all.first() else { break };
                open.push((placed_score(cheapest), all));
            }
        }
        // The real primes may have no chain for a design. Its top then competes with the next design that has one.
        let primes = Primes::new(self.ring.log_n);
        let (priced, chain) = loop {
            let best = (0..open.len()).min_by(|&a, &b| open[a].0.total_cmp(&open[b].0))?;
            let (_, mut all) = open.remove(best);
            match all.iter().enumerate().find_map(|(at, priced)| Some((at, priced.chain(goal, &primes, cost_table)?))) {
                Some((0, chain)) => break (all.swap_remove(0), chain),
                Some((at, _)) => open.push((placed_score(&all[at]), all.split_off(at))),
                None => {}
            }
        };
        let parameters = &chain.parameters;
        let holds_outputs = |&level: &Level| parameters.bits(parameters.window(level)) >= goal.output_bits - 1.0;
        let last = (0..=parameters.top().0).map(Level).find(holds_outputs)?;
        let (proposal, expense) = self.placed(chain, last);
        Some(Proposal {
            score: score(expense, &priced),
            key_bytes: priced.key_limbs as f64 * cost_table.limb_bytes(),
            ..proposal
        })
    }

    fn placer<'b>(&'b self, circuit: &Bootstrap, costs: &'b Costs, last: Level) -> Placer<'b> {
        let packed = &self.ring.packed;
        let ties = Ties { last: last.min(circuit.floor()), bootstrap: [circuit.floor(), circuit.top], ..packed.ties() };
        Placer { main: packed.module.main(), layers: self.ring.layers(), ties, costs, cost_table: &self.cost_table }
    }

    /// On a chain that has a bootstrap, with the outputs at `last`, or at its floor if that is lower.
    pub fn on(&self, chain: Chain, last: Level) -> Proposal {
        self.placed(chain, last).0
    }

    /// With what it takes, but no score yet.
    fn placed(&self, chain: Chain, last: Level) -> (Proposal, Expense) {
        let circuit = chain.parameters.bootstrap.as_ref().expect("it has a bootstrap");
        let mut costs = Costs::of(circuit, &chain.parameters, &self.cost_table);
        // A general client has the keys of that one period.
        if self.search.options.general_client().is_some() {
            costs.least_period = chain.parameters.slots();
        }
        let placer = self.placer(circuit, &costs, last);
        let least = LEAST_SIZE * self.rounding();
        let exponent =
            |id: Id| (libm::log2(self.sizes[id.index()].clamp(least, MOST_SIZE)) - OVERSIZE_BITS).ceil() as i32;
        let path = placer.cheapest();
        let has_premise = self.ring.packed.guards.iter().any(|port| port.guard.premise != Premise::Gap);
        let placement = Placement {
            bootstraps: placer.bootstraps(&path, exponent),
            is_guarded: has_premise || self.search.estimator.calibration.is_some(),
            output_level: placer.ties.last,
            ..Placement::default()
        };
        (
            Proposal { precision: 0.0, chain, placement, seconds: path.expense.seconds, key_bytes: 0.0, score: 0.0 },
            path.expense,
        )
    }

    /// Thins its rotation keys, and estimates its error.
    pub fn judge(
        &self,
        Proposal { precision, chain, mut placement, seconds, key_bytes, score }: Proposal,
    ) -> Candidate {
        let packing = self.search.with_fewer_keys(self.ring, &chain, &mut placement, seconds, key_bytes);
        let estimate = self.search.estimator.estimate(&packing, &noise_model(&chain, &packing.module));
        tracing::debug!(
            "with {} bootstraps of {precision:.1} bits, which score {score:.3}, the error is {:.2e} of the promise",
            placement.bootstraps.len(),
            estimate.excess
        );
        let key_seconds = self.search.key_price(self.ring).of_a_byte(seconds);
        Candidate { layouts: self.ring.layouts.clone(), chain, placement, packing, estimate, score, key_seconds }
    }

    /// Raises the precision, and the scale where that stops helping, until the promise holds; then trims it. `None` where it
    /// cannot beat that score.
    pub fn least_precision(mut self, to_beat: Option<f64>) -> Result<Option<Candidate>, Failure> {
        let mut next = self.first_proposal();
        if next.as_ref().zip(to_beat).is_some_and(|(proposal, score)| score <= proposal.score) {
            return Ok(None);
        }
        let first_scale_bits = self.scale_bits;
        let mut may_creep = true;
        // The finest precision that has failed, and the bootstraps' part of its error.
        let mut failed_precision = 0.0;
        let mut failed_error = f64::INFINITY;
        for _ in 0..MOST_TRIALS {
            let Some(proposal) = next else { break };
            if to_beat.is_some_and(|score| HIGH_STEP * score <= proposal.score) {
                return Ok(None);
            }
            let mut precision = proposal.precision;
            let score = proposal.score;
            let candidate = self.judge(proposal);
            if self.search.estimator.nominal.is_some() {
                return Ok(Some(candidate));
            }
            if candidate.keeps_promise() {
                return Ok(Some(self.trimmed(candidate, precision, failed_precision)));
            }
            let excess = candidate.estimate.excess;
            if excess <= 1.0 {
                // The outputs need more bits than they were given.
                self.exact.bounds = candidate.estimate.bounds;
            } else {
                let missing_bits = self.missing_bits(&candidate);
                let is_stalled = excess.is_finite() && excess - self.exact.excess > STALLED * failed_error;
                // No scale quietens the guard of too many wide bootstraps, and ordinary ones are there to fall back on.
                if is_stalled && self.ring.is_wide() && self.scale_bits > first_scale_bits {
                    return Err(Failure::Final(self.search.too_precise(&candidate.estimate)));
                }
                if is_stalled || precision >= MOST_PRECISION || 1.0 - self.exact.excess < LEAST_ROOM {
                    self.enlarge_scale(&candidate)?;
                }
                failed_precision = precision;
                failed_error = if is_stalled { f64::INFINITY } else { excess - self.exact.excess };
                precision = (precision + missing_bits.clamp(SPARE_BITS, MOST_RISE) + SPARE_BITS).min(MOST_PRECISION);
            }
            next = self.propose(precision);
            if may_creep
                && (1.0..NEAR_MISS).contains(&excess)
                && next.as_ref().is_none_or(|next| next.score > HIGH_STEP * score)
                && let Some(lower) = self.below_the_step(failed_precision, precision, score)
            {
                next = Some(lower);
                may_creep = false;
                // So small a rise cannot show that precision has stopped helping.
                failed_error = f64::INFINITY;
            }
        }
        Err(Failure::Ring(self.search.too_fine_to_bootstrap(&self.ring.packed, self.ring.log_n, self.scale_bits)))
    }

    /// The cost rises in steps. This is the finest between a precision that failed, at that score, and one beyond a high step.
    fn below_the_step(&self, failed: f64, beyond: f64, score: f64) -> Option<Proposal> {
        let precisions = (1..=NEIGHBOURS).map(|step| beyond - f64::from(step) * SPARE_BITS);
        let mut proposals = precisions.filter(|&own| own >= failed + SPARE_BITS).filter_map(|own| self.propose(own));
        proposals.find(|own| own.score <= HIGH_STEP * score)
    }

    /// By which the bootstraps' error is over the room for it.
    fn missing_bits(&self, candidate: &Candidate) -> f64 {
        let room = (1.0 - self.exact.excess).max(VISIBLE_SHARE);
        libm::log2(((candidate.estimate.excess - self.exact.excess) / room).max(VISIBLE_SHARE))
    }

    /// The cheapest that is found below this precision and above one that has failed.
    fn trimmed(&self, mut best: Candidate, mut precision: f64, failed: f64) -> Candidate {
        // An error that is too small to see says little of how far the precision can fall.
        let called_for = |precision: f64, candidate: &Candidate| {
            (precision + self.missing_bits(candidate)).max(precision.midpoint(failed.max(LEAST_PRECISION)))
        };
        let mut least = called_for(precision, &best);
        let neighbours = if self.search.estimator.is_analysing() { 1 } else { NEIGHBOURS };
        let mut tried = Vec::new();
        for _ in 0..MOST_TRIMS {
            let precisions =
                (1..=neighbours).rev().map(|step| ((least / SPARE_BITS).floor() + f64::from(step)) * SPARE_BITS);
            let proposals = precisions.filter(|&own| own < precision - SPARE_BITS).filter_map(|own| self.propose(own));
            let saves = |own: &Proposal| own.score < (1.0 - LEAST_SAVING) * best.score && !tried.contains(&own.score);
            let Some(proposal) = proposals.filter(saves).min_by(|a, b| a.score.total_cmp(&b.score)) else { break };
            let own = proposal.precision;
            tried.push(proposal.score);
            let candidate = self.judge(proposal);
            // A polynomial that has left its interval tells only against this one placement, unless it happens again.
            least = match (candidate.estimate.excess < WILD, tried.len()) {
                (true, _) => called_for(own, &candidate),
                (false, 1) => least + SPARE_BITS,
                (false, _) => (least + SPARE_BITS).max(own.midpoint(precision) - 2.0 * SPARE_BITS),
            };
            if candidate.keeps_promise() {
                best = candidate;
                precision = own;
            }
        }
        best
    }

    fn enlarge_scale(&mut self, failed: &Candidate) -> Result<(), Failure> {
        if self.scale_bits + SCALE_STEP > MAX_SCALE_BITS {
            return Err(Failure::Precision(self.search.too_precise(&failed.estimate)));
        }
        self.scale_bits += SCALE_STEP;
        let model = Model::nominal(self.ring.log_n, failed.chain.parameters.top().index() + 1, self.scale_bits);
        self.exact = self.search.estimator.estimate(&failed.packing, &model);
        Ok(())
    }
}
