//! Chains in the 25-30 prime system.
//!
//! A level is the first `m` main (30-bit) and the first `t` terminal (25-bit) primes. A step of `5k` bits takes `t` to
//! `(t - k) mod 6` and makes up the rest with main primes, so at most five terminals serve any scale. With the terminals
//! listed in reverse before the main primes, every level is one window of the list.

use cer_bundle::bootstrap::sparse_secure_bits;
use cer_bundle::{Basis, Level, LevelParameters, Parameters, Scale, secure_bits};
use cer_kernels::{MAX_LOG_N, MAX_PRIME, MAX_SOURCES, MIN_PRIME, Modulus};
use serde::{Deserialize, Serialize};

use crate::cost::{CostTable, KeyPrice};

/// The bits in a main prime, and in a terminal one.
pub const MAIN_BITS: usize = 30;
pub const TERMINAL_BITS: usize = 25;
/// Six terminal primes have the bits of five main primes, so no level needs more.
pub const MOST_TERMINALS: usize = 5;
/// The bits of a scale are a multiple of this, the difference between a main and a terminal prime.
pub const SCALE_STEP: u32 = 5;
pub const MIN_SCALE_BITS: u32 = 30;
/// The square of a scale, times a value, must stay a float64.
pub const MAX_SCALE_BITS: u32 = 240;

/// A level gets a smaller `P` than the one above, and so keys of its own, once that saves this share of a key switch.
const WORTH_A_BAND: f64 = 0.03;
/// Between two bootstraps, the keys of a band serve about so many switches.
const SWITCHES_IN_A_BAND: f64 = 8.0;
/// With these bits between a digit and `P`, a key adds less noise than a rounding.
const DIGIT_MARGIN: f64 = 4.5;
/// A product is relinearised at the square of its scale, so there a digit may exceed `P` by the scale less these bits.
const WIDE_MARGIN: f64 = 8.0;

/// What 128-bit security allows in one ring.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most bits in any key, and in the one under the sparse secret. A ring with none for that cannot bootstrap.
    pub key_bits: f64,
    pub sparse_bits: f64,
}

impl Limits {
    /// A test ring is not secure: it takes as many primes as the list has room for.
    pub fn new(log_n: u32, insecure_test_ring: bool) -> Self {
        match insecure_test_ring {
            true => Self { key_bits: (MAIN_BITS * Basis::CAPACITY) as f64, sparse_bits: sparse_secure_bits(MAX_LOG_N) },
            false => Self { key_bits: secure_bits(log_n), sparse_bits: sparse_secure_bits(log_n) },
        }
    }
}

/// The digits into which rotation keys and relinearisation keys cut the chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digits {
    pub rotations: Vec<Basis>,
    pub products: Vec<Basis>,
}

/// Parameters, and the digits of each level. Levels with one `P` have the same digits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub parameters: Parameters,
    pub digits: Vec<Digits>,
}

/// Goes down any number of levels in one rescale: forgets all limbs but about one level's worth above the target, and
/// multiplies by the whole number nearest to the factor that makes the scale come out as the target's.
pub struct DropStep {
    pub kept: Basis,
    pub factor: f64,
}

impl DropStep {
    pub fn new(parameters: &Parameters, from: Level, to: Level) -> Self {
        let mut kept = parameters.window(from);
        let target = parameters.window(to);
        let least = parameters.bits(target) + parameters.scale(to).bits().max(parameters.scale(from).bits()) - 1.0;
        for prime in (kept - target).iter().collect::<Vec<_>>().into_iter().rev() {
            let without = kept - Basis::range(prime..prime + 1);
            if parameters.bits(without) >= least {
                kept = without;
            }
        }
        Self { kept, factor: parameters.scale(to).0 / parameters.scale(from).0 * parameters.ratio(target, kept) }
    }
}

/// What a levelled program asks of its chain.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The number of key switches at each level. Its length is the number of levels.
    pub switches: Vec<usize>,
    /// The levels at which inputs arrive.
    pub inputs: Vec<Level>,
    /// The highest level of each key, and what keys count as.
    pub keys: Vec<Level>,
    pub key_price: KeyPrice,
    /// The bits of the scale at level 0, and those that each level adds to the one below.
    pub scale_bits: u32,
    pub steps: Vec<u32>,
    /// Whether a rotation must add less noise than a rounding. That takes shorter digits.
    pub is_quiet: bool,
    /// The least bits at level 0.
    pub base_bits: f64,
    /// The most bits in any key.
    pub limit: f64,
}

impl Demand {
    /// With one scale at every level.
    pub fn set_scale(&mut self, bits: u32) {
        self.scale_bits = bits;
        self.steps = vec![bits; self.switches.len() - 1];
    }
}

/// The bits in this many (main, terminal) primes.
pub fn bits((mains, terminals): (usize, usize)) -> usize {
    MAIN_BITS * mains + TERMINAL_BITS * terminals
}

/// The fewest bits that each level must add to the one below, for its scale to have the bits that it needs. Level 0 comes first.
pub fn steps_for<Bits: Copy + Into<f64>>(needs: &[Bits]) -> Vec<u32> {
    let mut bits: f64 = needs[0].into();
    let step = |&need: &Bits| {
        let steps = ((2.0 * need.into() - bits) / f64::from(SCALE_STEP)).ceil() as u32;
        let step = steps.saturating_mul(SCALE_STEP).max(MIN_SCALE_BITS);
        bits = bits.midpoint(step.into());
        step
    };
    needs[1..].iter().map(step).collect()
}

/// The (main, terminal) primes of each level. `None` where a low level has fewer bits than the terminals that it needs.
pub fn counts(steps: &[u32], base: (usize, usize)) -> Option<Vec<(usize, usize)>> {
    let mut counts = vec![base];
    for &step in steps {
        let (mains, terminals) = counts[counts.len() - 1];
        let cycle = MOST_TERMINALS + 1;
        let next = (terminals + cycle - (step / SCALE_STEP) as usize % cycle) % cycle;
        counts.push(((bits((mains, terminals)) + step as usize).checked_sub(TERMINAL_BITS * next)? / MAIN_BITS, next));
    }
    Some(counts)
}

/// The primes of one ring, in the order in which chains take them.
pub struct Primes {
    log_n: u32,
    mains: Vec<u32>,
    terminals: Vec<u32>,
}

impl Primes {
    pub fn new(log_n: u32) -> Self {
        let candidates = |below: u32| (1..below >> (log_n + 1)).rev().map(move |k| (k << (log_n + 1)) + 1);
        let primes = |below| candidates(below).filter(move |&q| Modulus::supports(q, log_n));
        let mut terminals: Vec<_> = primes(1 << 26).take_while(|&q| q > 2 * MIN_PRIME).collect();
        terminals.sort_by_key(|&q| q.abs_diff(1 << 25));
        Self { log_n, mains: primes(MAX_PRIME).take(Basis::CAPACITY).collect(), terminals }
    }

    /// The largest primes that a chain does not use, as many as its list has room for.
    pub fn spare(&self, parameters: &Parameters) -> Vec<u32> {
        let unused = self.mains.iter().copied().filter(|prime| !parameters.primes.contains(prime));
        unused.take(Basis::CAPACITY - parameters.primes.len()).collect()
    }

    /// The chain with `base` (main, terminal) primes and this scale at level 0, a level for each of the `steps` of bits,
    /// and `special` special primes, if there are enough.
    pub fn chain(&self, steps: &[u32], scale_bits: u32, base: (usize, usize), special: usize) -> Option<Chain> {
        let counts = counts(steps, base)?;
        let mains = counts.iter().map(|count| count.0).max()?;
        let terminals = counts.iter().map(|count| count.1).max()?;
        let length = terminals + mains;
        if length + special > Basis::CAPACITY || base == (0, 0) {
            return None;
        }
        // The special primes are the largest, so P exceeds any digit of as many primes.
        let chain = self.terminals.get(..terminals)?.iter().rev().chain(self.mains.get(special..special + mains)?);
        let mut parameters = Parameters {
            log_n: self.log_n,
            primes: chain.chain(&self.mains[..special]).copied().collect(),
            special: Basis::range(length..length + special),
            levels: Vec::new(),
            bootstrap: None,
        };
        for &(mains, used) in &counts {
            let window = Basis::range(terminals - used..terminals + mains);
            // Defined upwards, a scale's distance from its step halves at each level instead of doubling.
            let scale = match parameters.levels.last() {
                Some(below) => (below.scale.0 * parameters.ratio(below.window, window)).sqrt(),
                None => libm::exp2(scale_bits.into()),
            };
            parameters.levels.push(LevelParameters { window, scale: Scale(scale), special: parameters.special });
        }
        let all = Basis::range(0..length);
        let fewest = |digit: Basis| digit.len() <= special;
        let digits =
            Digits { rotations: cut(all, fewest), products: product_digits(&parameters, all, &parameters.levels) };
        Some(Chain { digits: vec![digits; counts.len()], parameters })
    }

    /// As [`Primes::chain`], with at most `special` special primes, of which lower levels take fewer.
    pub fn banded(
        &self,
        steps: &[u32],
        scale_bits: u32,
        base: (usize, usize),
        special: usize,
        cost_table: &CostTable,
    ) -> Option<Chain> {
        let tallest = self.chain(steps, scale_bits, base, special)?.parameters.levels[steps.len()].window.len();
        let least = base.0 + base.1 + 1;
        let most = cost_table.prices(tallest, special).special.max(least.min(special));
        let Chain { mut parameters, mut digits } = self.chain(steps, scale_bits, base, most)?;
        let first = parameters.primes.len() - most;
        let mut count = most;
        for level in parameters.levels.iter_mut().rev() {
            let best = cost_table.prices(level.window.len(), most);
            let own_keys = cost_table.key_weight(best.key_limbs) / SWITCHES_IN_A_BAND;
            if best.switch() + own_keys < (1.0 - WORTH_A_BAND) * cost_table.exactly(level.window.len(), count).switch()
            {
                count = best.special;
            }
            level.special = Basis::range(first..first + count);
        }
        for (level, digits) in parameters.levels.iter().zip(&mut digits) {
            let band: Vec<_> =
                parameters.levels.iter().copied().filter(|other| other.special == level.special).collect();
            let all = band.iter().map(|other| other.window).collect();

            *digits = Digits {
                rotations: quiet_digits(&parameters, all, level.special),
                products: product_digits(&parameters, all, &band),
            };
        }
        Some(Chain { parameters, digits })
    }

    /// The chain that meets the demand at the least modelled cost.
    pub fn cheapest(&self, demand: &Demand, cost_table: &CostTable) -> Option<Chain> {
        let mut best = None::<(f64, Chain)>;
        let steps = &demand.steps;
        let widest = steps.iter().copied().fold(demand.scale_bits, u32::max);
        for terminals in 0..=MOST_TERMINALS {
            let fewest = ((demand.base_bits - bits((0, terminals)) as f64) / MAIN_BITS as f64)
                .clamp(0.0, Basis::CAPACITY as f64) as usize;
            for special in 1..=MAX_SOURCES - (widest as usize / TERMINAL_BITS + MOST_TERMINALS + 1) {
                let build = |mains| self.chain(steps, demand.scale_bits, (mains, terminals), special);
                let holds =
                    |chain: &Chain| chain.parameters.bits(chain.parameters.window(Level(0))) >= demand.base_bits;
                let Some(mut chain) = (fewest..=fewest + MOST_TERMINALS).filter_map(build).find(holds) else { break };
                if demand.is_quiet {
                    let quiet = quiet_digits(
                        &chain.parameters,
                        chain.digits[0].rotations.iter().copied().collect(),
                        chain.parameters.special,
                    );
                    chain.digits.iter_mut().for_each(|digits| digits.rotations = quiet.clone());
                }
                if chain.largest_key(demand) > demand.limit || special > chain.parameters.primes.len() - special {
                    break;
                }
                let cost = chain.cost(demand, cost_table);
                if best.as_ref().is_none_or(|(least, _)| cost < *least) {
                    best = Some((cost, chain));
                }
            }
        }
        best.map(|(_, chain)| chain)
    }
}

/// Cuts `primes` into the longest digits that fit, from the top, so that the short one has the often idle terminals.
fn cut(primes: Basis, fits: impl Fn(Basis) -> bool) -> Vec<Basis> {
    let mut digits: Vec<Basis> = Vec::new();
    for prime in primes.iter().collect::<Vec<_>>().into_iter().rev().map(|prime| Basis::range(prime..prime + 1)) {
        match digits.first_mut() {
            Some(digit) if fits(*digit | prime) => *digit = *digit | prime,
            _ => digits.insert(0, prime),
        }
    }
    digits
}

/// The digits of rotation keys that add less noise than a rounding.
fn quiet_digits(parameters: &Parameters, primes: Basis, special: Basis) -> Vec<Basis> {
    let most = parameters.bits(special) - DIGIT_MARGIN;
    cut(primes, |digit| parameters.bits(digit) <= most)
}

/// The digits of the relinearisation key for a band of levels that share their `P`.
fn product_digits(parameters: &Parameters, primes: Basis, band: &[LevelParameters]) -> Vec<Basis> {
    let scale = band.iter().map(|level| level.scale.bits()).fold(f64::MAX, f64::min);
    let most = parameters.bits(band[0].special) + scale - WIDE_MARGIN;
    let sizes: Vec<_> = parameters.primes.iter().map(|&prime| libm::log2(prime.into())).collect();
    cut(primes, |digit| digit.len() <= MAX_SOURCES && digit.iter().map(|prime| sizes[prime]).sum::<f64>() <= most)
}

impl Chain {
    /// The public key's primes: the windows of the inputs, and one special prime.
    pub fn public_key(&self, inputs: &[Level]) -> Basis {
        let special = self.parameters.special.iter().take(1).map(|prime| Basis::range(prime..prime + 1));
        inputs.iter().map(|&level| self.parameters.window(level)).chain(special).collect()
    }

    /// The bits in the largest key that any level could have.
    pub fn largest_band(&self) -> f64 {
        let band = |(level, digits): (&LevelParameters, &Digits)| {
            self.parameters.bits(digits.rotations.iter().copied().chain([level.special]).collect())
        };
        self.parameters.levels.iter().zip(&self.digits).map(band).fold(0.0, f64::max)
    }

    /// A bound on the bits in any key.
    fn largest_key(&self, demand: &Demand) -> f64 {
        let parameters = &self.parameters;
        let switched = parameters.levels.iter().zip(&demand.switches).filter(|(_, count)| **count > 0);
        let switched: Basis = switched.map(|(level, _)| level.window | parameters.special).collect();
        parameters.bits(switched).max(parameters.bits(self.public_key(&demand.inputs)))
    }

    /// The chain's modelled seconds, with what its keys count as. Each level pays for its key switches and one rescale.
    fn cost(&self, demand: &Demand, cost_table: &CostTable) -> f64 {
        let Parameters { special, levels, .. } = &self.parameters;
        let prices = |level: &LevelParameters| {
            let digits: Vec<_> = self.digits[0].rotations.iter().map(|&digit| (digit & level.window).len()).collect();
            cost_table.with_digits(&digits, special.len())
        };
        let seconds = |(level, &switches): (&LevelParameters, &usize)| {
            switches as f64 * prices(level).switch() + 2.0 * cost_table.transforms(level.window.len())
        };
        let key_limbs: usize = demand.keys.iter().map(|level| prices(&levels[level.index()]).key_limbs).sum();
        demand.key_price.added_to(
            levels.iter().zip(&demand.switches).map(seconds).sum(),
            key_limbs as f64 * cost_table.limb_bytes(),
        )
    }
}
