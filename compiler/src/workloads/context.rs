//! The parameters and keys for single operations, chosen before any operation is known.

use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::{Basis, ClientSpec, Level, OutputSpec};
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};

use super::single::{NAME, Single, Singles};
use super::{bootstrapped, slots_at};
use crate::bootstrap::design::Goal;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{Chain, Demand, Limits, MIN_SCALE_BITS, Primes, SCALE_STEP};
use crate::ckks::{Function, Module, Op, Type, bind};
use crate::graph::Site;
use crate::tensor::Diagnostic;

/// A value that overflows the lowest modulus comes out within its bound once in 2 to this power.
const HEADROOM: f64 = 20.0;
/// The scale exceeds the ring's size and the precision by these bits, which cover the noise of a key switch.
const NOISE_BITS: u32 = 4;
/// The bits of a slot, before and after the point, that the encoder's float64 keeps.
const MOST_BITS: u32 = 44;
const LEAST_PRECISION: u32 = 8;
/// A bootstrap keeps the precision at this many deviations of its noise.
const TAIL: f64 = 4.0;
/// Its modelled error adds the worst case of each part, so it may exceed the precision by this factor.
const SLACK: f64 = 1.5;
const MOST_SCALES: u32 = 4;

/// What a user of single operations asks for.
#[derive(Clone, Debug)]
pub struct Wishes {
    pub slots: usize,
    /// The products in a row, between two bootstraps if there are any.
    pub levels: usize,
    /// Of the size of every value.
    pub bound: f64,
    /// The bits after the point that one operation keeps.
    pub precision: u32,
    /// To the left. `None` for each power of two in both directions.
    pub rotations: Option<Vec<isize>>,
    pub bootstrap: bool,
    pub insecure_test_ring: bool,
}

impl Wishes {
    /// In the smallest ring that holds it. It has one input and one output, which describe a fresh ciphertext.
    pub fn client(&self) -> Result<ClientSpec, Diagnostic> {
        self.check().map_err(Diagnostic::plain)?;
        let mut rings = (self.slots.ilog2() + 1).max(MIN_LOG_N)..=MAX_LOG_N;
        let chain = rings.find_map(|log_n| self.chain(log_n)).ok_or_else(|| {
            let levels = self.levels;
            let precision = self.precision;
            let help = if self.bootstrap { "" } else { ", or bootstrap" };
            Diagnostic::plain(format!("no secure ring has room for {levels} levels at {precision} bits of precision"))
                .help(format_args!("take fewer levels, less precision or a smaller bound{help}"))
        })?;
        Ok(self.on(&chain, None))
    }

    /// In just this ring, with keys at every level: a program's guards and last steps go below a bootstrap's floor.
    pub(crate) fn for_programs(&self, log_n: u32) -> Option<ClientSpec> {
        let chain = self.chain(log_n)?;
        let mut low = Function::new("low", 0);
        for level in (0..=chain.parameters.top().0).map(Level) {
            for op in self.steps().map(Op::Rotate).chain([Op::Conjugate, Op::Relinearise]) {
                low.push(op, &[], Type { raised: true, ..Type::at(level) }, Site::default());
            }
        }
        Some(self.on(&chain, Some(low)))
    }

    /// `more` has key switches besides those of single operations.
    fn on(&self, chain: &Chain, more: Option<Function>) -> ClientSpec {
        let parameters = &chain.parameters;
        let top = chain.parameters.top();
        let fresh = slots_at(parameters, NAME, self.slots, self.bound, top);
        let within = libm::exp2(-f64::from(self.precision) / 2.0);
        let spec = ClientSpec {
            parameters: parameters.clone(),
            public_key: chain.public_key(&[top]),
            keys: Vec::new(),
            inputs: vec![fresh.clone()],
            public_inputs: Vec::new(),
            outputs: vec![OutputSpec { tensor: fresh, within, zero_padded: true, like: None }],
            columns: Default::default(),
            labels: Vec::new(),
            promise: cer_bundle::Promise::Analysed,
            general: false,
        };
        let mut switches = self.everything(&Singles::on(spec.clone(), chain.clone()));
        switches.functions.extend(more);
        ClientSpec { keys: bind::keys(&switches, chain), ..spec }
    }

    /// Of each rotation, to the left.
    fn steps(&self) -> impl Iterator<Item = usize> + Clone {
        let powers = (0..self.slots.ilog2()).flat_map(|bit| [1 << bit, -1 << bit]).collect();
        let steps = self.rotations.clone().unwrap_or(powers).into_iter();
        steps.map(|steps| steps.rem_euclid(self.slots as isize) as usize).filter(|&steps| steps > 0)
    }

    fn check(&self) -> Result<(), String> {
        let Self { slots, levels, bound, precision, .. } = *self;
        let most = 1 << (MAX_LOG_N - 1);
        if !slots.is_power_of_two() || slots > most {
            return Err(format!("the number of slots is a power of two up to {most}, not {slots}"));
        }
        if !(bound.is_normal() && bound > 0.0) {
            return Err(format!("the bound is a positive number, not {bound:?}"));
        }
        if precision < LEAST_PRECISION {
            return Err(format!("the precision is at least {LEAST_PRECISION} bits, not {precision}"));
        }
        if precision.saturating_add(self.whole_bits()) > MOST_BITS {
            let cause = format!("values up to {bound:?} with {precision} bits after the point");
            return Err(format!("{cause} need more than the {MOST_BITS} bits that a slot can keep"));
        }
        if self.bootstrap && levels == 0 {
            return Err("a bootstrap needs at least one level to give back".into());
        }
        Ok(())
    }

    fn whole_bits(&self) -> u32 {
        libm::log2(self.bound).ceil().max(0.0) as u32
    }

    fn chain(&self, log_n: u32) -> Option<Chain> {
        let limits = Limits::new(log_n, self.insecure_test_ring);
        // A product multiplies each operand's noise by the other's size.
        let bits = self.precision + self.whole_bits() + log_n + NOISE_BITS;
        let least = bits.next_multiple_of(SCALE_STEP).max(MIN_SCALE_BITS);
        let base_bits = |scale_bits: u32| f64::from(scale_bits + self.whole_bits()) + HEADROOM;
        (self.levels as f64 * f64::from(least) + base_bits(least) <= limits.key_bits).then_some(())?;
        if !self.bootstrap {
            let switches = vec![1; self.levels + 1];
            let inputs = vec![Level(self.levels as u32)];
            let demand = Demand {
                steps: vec![least; switches.len() - 1],
                is_quiet: false,
                switches,
                inputs,
                keys: Vec::new(),
                key_price: Default::default(),
                scale_bits: least,
                base_bits: base_bits(least),
                limit: limits.key_bits,
            };
            return Primes::new(log_n).cheapest(&demand, &Singles::options().cost_table(log_n));
        }
        let error = libm::exp2(-f64::from(self.precision + self.whole_bits()));
        let chain = |scale_bits| {
            let refreshes = vec![Singles::refresh(self.slots, self.bound)];
            let output_bits = base_bits(scale_bits);
            let goal =
                Goal { log_n, scale_bits, error, tail: TAIL, is_calibrated: false, refreshes, output_bits, limits };
            bootstrapped(&goal, self.levels as u32, &Singles::options())
        };
        // A second pass needs a larger scale than its result does.
        let mut chains = (0..MOST_SCALES).map_while(|more| chain(least + more * SCALE_STEP));
        let chain =
            chains.find(|chain| self.bootstrap_error(chain) <= SLACK * libm::exp2(-f64::from(self.precision)))?;
        Some(
            Some(with_one_band(chain.clone()))
                .filter(|merged| merged.largest_band() <= limits.key_bits)
                .unwrap_or(chain),
        )
    }

    fn bootstrap_error(&self, chain: &Chain) -> f64 {
        let refresh = Singles::refresh(self.slots, self.bound);
        let mut main = Function::new("main", 0);
        main.push(Op::Bootstrap(refresh), &[], Type::default(), Site::default());
        let model = noise_model(chain, &Module::new(main, Vec::new()));
        // The noise of two passes has a longer tail.
        model.bootstrap_error(refresh, self.bound, TAIL * model.passes(refresh).len() as f64)
    }

    /// Every key switch that an operation can make, in functions that are only fit to be listed.
    fn everything(&self, singles: &Singles) -> Module {
        let floor = singles.floor();
        let mut all = singles.module(Single::Negate, singles.floor()).0;
        let mut add = |single, level| all.functions.extend(singles.module(single, level).0.functions);
        for level in singles.levels() {
            let product = (level > floor).then_some(Single::Multiply);
            self.steps().map(Single::Rotate).chain([Single::Conjugate]).chain(product).for_each(|op| add(op, level));
        }
        if self.bootstrap {
            [false, true].into_iter().for_each(|complex| add(Single::Bootstrap { complex }, floor));
        }
        all
    }
}

/// Gives every level above the bootstrap's floor the `P` of its top. Low levels are then slower, but a rotation has one
/// key for them all, and not one for each.
fn with_one_band(mut chain: Chain) -> Chain {
    let Chain { parameters, digits } = &mut chain;
    let Some(Bootstrap { top, down, .. }) = parameters.bootstrap.clone() else { return chain };
    let special = parameters.special_at(top);
    let mut merged = digits[top.index()].clone();
    let levels = &mut parameters.levels[down.len() + 1..=top.index()];
    levels.iter_mut().for_each(|level| level.special = special);
    let windows: Basis = levels.iter().map(|level| level.window).collect();
    for own in [&mut merged.rotations, &mut merged.products] {
        // Only terminal primes can be missing, and as many of those as `P` has primes are well below it.
        let missing: Vec<_> =
            (windows - own.iter().copied().collect()).iter().map(|at| Basis::range(at..at + 1)).collect();
        own.splice(..0, missing.chunks(special.len()).map(|digit| digit.iter().copied().collect()));
    }
    for (_, digits) in parameters.levels.iter().zip(digits).filter(|(level, _)| level.special == special) {
        *digits = merged.clone();
    }
    chain
}
