//! A design on a chain of a given height, with what the cost model says of it.

use cer_bundle::bootstrap::{Bootstrap, Matrix};
use cer_bundle::{Basis, Level, Parameters};

use super::design::{Design, Goal, MOST_STAGES};
use super::eval_mod::{EvalMod, Work};
use super::transform::{Head, Step, trace};
use crate::ckks::chain::{Chain, Primes};
use crate::cost::{CostTable, Prices};
use crate::graph::Site;

/// The keys of CoeffsToSlots stay below this many bytes for each coefficient of the ring: 6 GiB at 2^16.
const MOST_KEY_BYTES: usize = 96 << 10;

/// In seconds.
#[derive(Clone)]
pub struct Costs {
    /// At each level up to the top.
    pub levels: Vec<Prices>,
    /// Of both transforms, by the logarithm of the period.
    transforms: Vec<f64>,
    eval_mod: f64,
}

impl Costs {
    fn new(bootstrap: &Bootstrap, work: &Work, prices: &[Prices], cost_table: &CostTable, slots: usize) -> Self {
        let top = bootstrap.top.index();
        let passes = f64::from(bootstrap.passes);
        let longest = bootstrap.longest_period();
        let [down, up] = matrix_prices(bootstrap, prices);
        let head = Head::new(bootstrap, slots);
        let summit = bootstrap.summit().index();
        let ordinary = bootstrap.up.len() - usize::from(head.is_matrix);
        let sparse = cost_table.with_digits(&[prices[summit].limbs], prices[0].limbs + 1);
        let transforms = |period: usize| {
            let seconds = |matrices: &[Matrix], prices: &[Prices]| {
                let own = Step::all(matrices, period.min(longest)).zip(prices).map(|(step, at)| price(step, at, slots));
                // A longer period would get a design of its own.
                own.sum::<f64>() + f64::from((period / longest).max(1).ilog2()) * prices[0].switch()
            };
            let at = prices[summit - usize::from(head.is_matrix)];
            let trace: f64 = trace(period, head.span).map(|group| at.hoisted(group.len()) + at.lower).sum();
            let matrix = Step::all(&bootstrap.up, period.min(longest))
                .nth(ordinary)
                .map_or(0.0, |step| step.head_seconds(&sparse));
            let head = sparse.rescale + (slots / head.span) as f64 * sparse.product + matrix + sparse.lower;
            let linear = seconds(&bootstrap.down, &down) + seconds(&bootstrap.up, &up[..ordinary]);
            passes * (linear + head + trace + prices[bootstrap.middle().index()].switch())
        };
        let level = |(&[switches, rescales], at): (&[f64; 2], &Prices)| {
            switches * (at.switch() - at.rescale) + rescales * at.rescale
        };
        Self {
            levels: prices[..=top].into(),
            transforms: (0..=slots.ilog2()).map(|bits| transforms(1 << bits)).collect(),
            eval_mod: passes * work.iter().zip(&prices[top..]).map(level).sum::<f64>(),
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
        count.div_ceil(2) as f64 * self.transforms[period.ilog2() as usize] + count as f64 * self.eval_mod
    }
}

/// For both transforms, those of each matrix, from the transform's first stage on.
fn matrix_prices(bootstrap: &Bootstrap, prices: &[Prices]) -> [Vec<Prices>; 2] {
    [
        prices[1..=bootstrap.floor().index()].iter().rev().copied().collect(),
        prices[bootstrap.middle().index() + 1..].into(),
    ]
}

/// Memory is scarce too, so a key or a plaintext counts as half a reading more.
fn price(step: Step, prices: &Prices, slots: usize) -> f64 {
    step.seconds(prices) + (step.keys() as f64 * prices.product + step.stored(slots) * prices.plaintext) / 2.0
}

fn choose_baby_steps(matrices: &mut [Matrix], period: usize, prices: &[Prices]) {
    for at in 0..prices.len() {
        let mut cost = |baby_steps: u32| {
            matrices[at].baby_steps = baby_steps;
            Step::all(matrices, period).nth(at).map_or(0.0, |step| price(step, &prices[at], period))
        };
        let costs = (0..=MOST_STAGES).map(|bits| (cost(1 << bits), 1 << bits));
        let cheapest = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(1, |(_, baby_steps)| baby_steps);
        matrices[at].baby_steps = cheapest;
    }
}

pub struct PricedDesign<'a> {
    design: &'a Design,
    pub bootstrap: Bootstrap,
    /// About the most special primes that the security limit leaves.
    special: usize,
    pub costs: Costs,
}

impl<'a> PricedDesign<'a> {
    /// `None` where the ring has no room for so high a top.
    pub fn new(design: &'a Design, goal: &Goal, top: Level, cost_table: &CostTable) -> Option<Self> {
        let steps = design.steps(top);
        let mut bits = design.base_bits();
        let mut limbs = vec![design.base.0 + design.base.1];
        limbs.extend(steps.iter().map(|step| {
            bits += step;
            bits.div_ceil(30) as usize
        }));
        // A key also has the terminals that its levels leave idle: two or three, where any level has some.
        let idle = if steps.iter().all(|step| step % 30 == 0) { 0.0 } else { 75.0 };
        let spare = ((goal.limits.key_bits - f64::from(bits) - idle) / 30.0).floor();
        let special = (spare as usize).min(Basis::CAPACITY.saturating_sub(limbs[steps.len()] + 5));
        let special = special.min(cost_table.most_special_primes().unwrap_or(special));
        (special > limbs[0]).then_some(())?;
        let prices: Vec<_> = limbs.iter().map(|&limbs| cost_table.prices(limbs, special)).collect();

        let mut bootstrap = Bootstrap { top, ..design.bootstrap.clone() };
        let period = design.bootstrap.longest_period();
        let slots = 1 << (goal.log_n - 1);
        let [down, mut up] = matrix_prices(&bootstrap, &prices);
        up.truncate(up.len() - usize::from(Head::new(&bootstrap, slots).is_matrix));
        choose_baby_steps(&mut bootstrap.down, period, &down);
        choose_baby_steps(&mut bootstrap.up, period, &up);
        let key_limbs = Step::all(&bootstrap.up, period).zip(&up).map(|(step, at)| step.keys() * at.key_limbs);
        (4 * key_limbs.sum::<usize>() <= MOST_KEY_BYTES || cost_table.most_special_primes().is_some()).then_some(())?;
        let costs = Costs::new(&bootstrap, &design.work, &prices, cost_table, slots);
        Some(Self { design, bootstrap, special, costs })
    }

    /// What the bootstraps of the goal would cost, one by one.
    pub fn seconds(&self, goal: &Goal) -> f64 {
        goal.refreshes.iter().map(|refresh| self.costs.bootstraps(refresh.period, 1)).sum()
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
