//! A design on a chain of a given height, with what the cost model says of it.

use cer_bundle::bootstrap::{Bootstrap, Matrix};
use cer_bundle::{Basis, Level, Parameters};

use super::circuit::{Part, Step, coefficients_to_slots, slots_to_coefficients};
use super::design::{Design, Goal, MOST_STAGES, least_period};
use super::eval_mod::{EvalMod, Work};
use crate::ckks::Refresh;
use crate::ckks::chain::{Chain, MAIN_BITS, MOST_TERMINALS, Primes, TERMINAL_BITS};
use crate::cost::{CostTable, Prices};
use crate::graph::Site;

/// The keys of CoeffsToSlots stay below this many bytes for each coefficient of the ring: 6 GiB at 2^16.
const MOST_KEY_BYTES: usize = 96 << 10;
/// A key also has the terminal primes that its levels leave idle, which are about so many.
const IDLE_TERMINALS: usize = 3;

/// The keys to conjugate and to relinearise, in all bands, are as large as so many where EvalMod begins.
const OTHER_KEYS: usize = 4;

/// In seconds.
#[derive(Clone)]
pub struct Costs {
    /// At each level up to the top.
    pub levels: Vec<Prices>,
    /// Of both transforms, by the logarithm of the period.
    transforms: Vec<f64>,
    eval_mod: f64,
    /// A shorter vector is bootstrapped as one of this period.
    pub least_period: usize,
}

impl Costs {
    fn new(bootstrap: &Bootstrap, work: &Work, prices: &[Prices], cost_table: &CostTable, slots: usize) -> Self {
        let top = bootstrap.top.index();
        let passes = f64::from(bootstrap.passes);
        let longest = bootstrap.longest_period();
        // The keys to and from the sparse secret have one digit.
        let sparse = cost_table.with_digits(&[prices[bootstrap.summit().index()].limbs], prices[0].limbs + 1);
        let part = |(part, level): (Part, Level)| match (part, &prices[level.index()]) {
            (Part::Matrix(step), at) => price(step, at, slots),
            (Part::Trace { span, stride, chained: true }, at) => (span / stride - 1) as f64 * at.switch(),
            (Part::Trace { span, stride, .. }, at) => at.hoisted(span / stride - 1) + at.lower,
            (Part::Head { span, matrix }, _) => {
                let diagonals = matrix.map_or(0, |step| step.distances().len()) as f64;
                sparse.rescale + (slots / span) as f64 * sparse.product + diagonals * sparse.plaintext + sparse.lower
            }
        };
        let transforms = |period: usize| {
            let parts = [slots_to_coefficients(bootstrap, period), coefficients_to_slots(bootstrap, period, slots)];
            // A longer period would get a design of its own, with about one more key switch for each stage.
            let first = prices[bootstrap.floor().index()].switch() + prices[bootstrap.middle().index() + 1].switch();
            let longer = f64::from((period / longest).max(1).ilog2()) * first;
            let real_part = prices[bootstrap.middle().index()].switch();
            passes * (parts.into_iter().flatten().map(part).sum::<f64>() + longer + real_part)
        };
        let level = |(&[switches, rescales], at): (&[f64; 2], &Prices)| {
            switches * (at.switch() - at.rescale) + rescales * at.rescale
        };
        Self {
            levels: prices[..=top].into(),
            transforms: (0..=slots.ilog2()).map(|bits| transforms(1 << bits)).collect(),
            eval_mod: passes * work.iter().zip(&prices[top..]).map(level).sum::<f64>(),
            least_period: least_period(bootstrap.passes, slots),
        }
    }

    /// They depend on nothing that a client does not know, so a compatible program gets the same placement.
    pub fn of(bootstrap: &Bootstrap, parameters: &Parameters, cost_table: &CostTable) -> Self {
        let prices = parameters.levels.iter().map(|level| cost_table.at(level));
        let work = EvalMod::new(bootstrap.sine, Level(0), Site::default()).work();
        Self::new(bootstrap, &work, &prices.collect::<Vec<_>>(), cost_table, parameters.slots())
    }

    /// Of so many ciphertexts, which go in pairs.
    pub fn bootstraps(&self, period: usize, count: usize) -> f64 {
        let period = period.max(self.least_period);
        count.div_ceil(2) as f64 * self.transforms[period.ilog2() as usize] + count as f64 * self.eval_mod
    }
}

/// A matrix by baby and giant steps. Memory is scarce too, so a key or a plaintext counts as half a reading more.
fn price(step: Step, prices: &Prices, slots: usize) -> f64 {
    let [babies, right, left] = step.rotations();
    let giant_steps = (right + left) as f64 * (prices.hoisted(1) + prices.lower / 2.0);
    let baby_steps = if step.chained { babies as f64 * prices.switch() } else { prices.hoisted(babies) };
    let seconds = baby_steps + step.distances().len() as f64 * prices.plaintext + giant_steps + prices.lower;
    seconds + (step.keys() as f64 * prices.product + step.stored(slots) * prices.plaintext) / 2.0
}

/// Gives each matrix of a transform its cheapest baby steps. Those of the head are fixed.
fn choose_baby_steps<'a>(
    parts: &[(Part, Level)],
    matrices: impl Iterator<Item = &'a mut Matrix>,
    prices: &[Prices],
    period: usize,
    cost_table: &CostTable,
) {
    for (&(part, level), matrix) in parts.iter().filter(|(part, _)| part.matrix().is_some()).zip(matrices) {
        let Part::Matrix(step) = part else { continue };
        let cost = |baby_steps: i32| {
            let step = Step { baby_steps, ..step };
            let at = &prices[level.index()];
            price(step, at, period) + cost_table.key_weight(step.keys() * at.key_limbs)
        };
        let costs = (0..=MOST_STAGES).map(|bits| (cost(1 << bits), 1 << bits));
        matrix.baby_steps = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(1, |(_, baby_steps)| baby_steps);
    }
}

pub struct PricedDesign<'a> {
    design: &'a Design,
    pub bootstrap: Bootstrap,
    /// About the most special primes that the security limit leaves.
    special: usize,
    pub costs: Costs,
    /// About the limbs of all its keys, with those that the program needs for its products.
    pub key_limbs: usize,
}

impl<'a> PricedDesign<'a> {
    /// `None` where the ring has no room for so high a top.
    pub fn new(design: &'a Design, goal: &Goal, top: Level, cost_table: &CostTable) -> Option<Self> {
        let steps = design.steps(top);
        let mut bits = design.base_bits();
        let mut limbs = vec![design.base.0 + design.base.1];
        limbs.extend(steps.iter().map(|step| {
            bits += step;
            (bits as usize).div_ceil(MAIN_BITS)
        }));
        let has_terminals = steps.iter().any(|&step| !(step as usize).is_multiple_of(MAIN_BITS));
        let idle = if has_terminals { (IDLE_TERMINALS * TERMINAL_BITS) as f64 } else { 0.0 };
        let spare = ((goal.limits.key_bits - f64::from(bits) - idle) / MAIN_BITS as f64).floor();
        let special = (spare as usize).min(Basis::CAPACITY.saturating_sub(limbs[steps.len()] + MOST_TERMINALS));
        let special = special.min(cost_table.most_special_primes().unwrap_or(special));
        (special > limbs[0]).then_some(())?;
        let prices: Vec<_> = limbs.iter().map(|&limbs| cost_table.prices(limbs, special)).collect();

        let mut bootstrap = Bootstrap { top, ..design.bootstrap.clone() };
        let period = design.bootstrap.longest_period();
        let slots = 1 << (goal.log_n - 1);
        choose_baby_steps(
            &slots_to_coefficients(&bootstrap, period),
            bootstrap.down.iter_mut(),
            &prices,
            period,
            cost_table,
        );
        choose_baby_steps(
            &coefficients_to_slots(&bootstrap, period, slots),
            bootstrap.up.iter_mut().rev(),
            &prices,
            period,
            cost_table,
        );
        let key_limbs = coefficients_to_slots(&bootstrap, period, slots).into_iter().map(|(part, level)| match part {
            Part::Matrix(step) => step.keys() * prices[level.index()].key_limbs,
            _ => 0,
        });
        (4 * key_limbs.sum::<usize>() <= MOST_KEY_BYTES || cost_table.most_special_primes().is_some()).then_some(())?;
        let costs = Costs::new(&bootstrap, &design.work, &prices, cost_table, slots);
        let shortest = goal.refreshes.iter().map(|refresh| refresh.period).min().unwrap_or(period);
        let shortest = shortest.max(costs.least_period.min(period));
        let trace =
            coefficients_to_slots(&bootstrap, shortest, slots).into_iter().filter(|(part, _)| part.matrix().is_none());
        let matrices = [slots_to_coefficients(&bootstrap, period), coefficients_to_slots(&bootstrap, period, slots)];
        let parts = matrices.into_iter().flatten().filter(|(part, _)| part.matrix().is_some()).chain(trace);
        let rotations: usize = parts.map(|(part, level)| part.keys() * prices[level.index()].key_limbs).sum();
        let head = (2 * (limbs[steps.len()] + limbs[0] + 1)) << bootstrap.head;
        let key_limbs = rotations + head + OTHER_KEYS * prices[bootstrap.middle().index()].key_limbs;
        Some(Self { design, bootstrap, special, costs, key_limbs })
    }

    /// Of level 0.
    pub fn base_bits(&self) -> u32 {
        self.design.base_bits()
    }

    /// What the bootstraps of the goal would cost, one by one, with the weight of their keys.
    pub fn seconds(&self, goal: &Goal, cost_table: &CostTable) -> f64 {
        let each = |refresh: &Refresh| self.costs.bootstraps(refresh.period, 1) + cost_table.key_weight(self.key_limbs);
        goal.refreshes.iter().map(each).sum()
    }

    /// `None` where the real primes pass a limit.
    pub fn chain(&self, goal: &Goal, primes: &Primes, cost_table: &CostTable) -> Option<Chain> {
        let most = cost_table.most_special_primes().unwrap_or(usize::MAX).min(self.special + 2);
        (self.special.saturating_sub(1).max(2)..=most).rev().find_map(|special| {
            let steps = self.design.steps(self.bootstrap.top);
            let mut chain = primes.banded(&steps, goal.scale_bits, self.design.base, special, cost_table)?;
            chain.parameters.bootstrap = Some(self.bootstrap.clone());
            let parameters = &chain.parameters;
            let base = chain.parameters.window(Level(0));
            let sparse = parameters.sparse_special();
            let tiny = parameters.bits(sparse) > parameters.bits(base)
                && parameters.bits(sparse | base) <= goal.limits.sparse_bits;
            (tiny && chain.largest_band() <= goal.limits.key_bits).then_some(chain)
        })
    }
}
