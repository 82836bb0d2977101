//! Sizes a bootstrap from an error budget: its ratio, its sine, its matrices, and the bits of each of its levels.

use std::f64::consts::TAU;

use cer_bundle::Level;
use cer_bundle::bootstrap::{Bootstrap, Matrix, Sine};

use super::eval_mod::{EvalMod, RADIUS, Work};
use super::precision::{SECOND_PASS_TAIL, common_exponent, fixed_share, linear_noise};
use crate::ckks::bootstrap_error::bend;
use crate::ckks::chain::{
    Limits, MAIN_BITS, MAX_SCALE_BITS, MIN_SCALE_BITS, MOST_TERMINALS, SCALE_STEP, TERMINAL_BITS, bits, counts,
    steps_for,
};
use crate::ckks::noise::Model;
use crate::ckks::slots::largest;
use crate::ckks::{Op, Refresh, Type, sine};
use crate::graph::Site;

/// The sine's bend takes this share of the error, and float64 with the series this one. The rest is for noise.
const BEND_SHARE: f64 = 0.3;
const FIXED_SHARE: f64 = 0.1;
/// Samples fill at most this share of the size that they give a bootstrap.
const CALIBRATED_FILL: f64 = 0.5;
/// Of the noise's deviation, for SlotsToCoeffs, CoeffsToSlots and EvalMod. Their squares add up to under 1.
const NOISE_SHARES: [f64; 3] = [0.3, 0.55, 0.75];
/// The stages in one matrix: more would be hundreds of diagonals.
pub(super) const MOST_STAGES: u32 = 7;
/// The bits of the head, where it has a matrix and where it only begins the trace. Each one more doubles its keys.
const HEAD: [u32; 2] = [5, 4];
const CHAINED_HEAD: [u32; 2] = [3, 3];
/// The most matrices in SlotsToCoeffs and in CoeffsToSlots.
const MOST_MATRICES: [u32; 2] = [4, 6];
/// The degrees of the cosine that are tried, each the most that its levels allow, and the most doublings after it.
const DEGREES: [u32; 3] = [14, 30, 62];
const MOST_DOUBLINGS: u32 = 7;
/// The ratio is tried in so many steps for each doubling, from 2 to this power on.
const RATIO_STEPS: u32 = 4;
const LEAST_RATIO_BITS: u32 = 4;
/// A second pass is sized up to a power of two, and for a longer tail. Together they are this many deviations of the first.
const SECOND_PASS_DEVIATIONS: f64 = 64.0;
/// More matrices than any CoeffsToSlots has, so that a sine suits them all.
const ANY_MATRICES: usize = 16;
/// EvalMod's input has the last rounding of CoeffsToSlots twice, and that of the conjugate.
const INPUT_ROUNDINGS: f64 = 3.0;
/// With more main primes at level 0, the sparse secret is secure in no ring.
const MOST_BASE_MAINS: usize = 7;

#[derive(Clone)]
pub struct Goal {
    pub log_n: u32,
    pub scale_bits: u32,
    /// The error, over the size of the slots, where no noise exceeds `tail` deviations.
    pub error: f64,
    pub tail: f64,
    /// Whether the sizes and the error rest on samples, so that no slot is expected at its worst.
    pub is_calibrated: bool,
    /// The bootstraps of the program. There is at least one.
    pub refreshes: Vec<Refresh>,
    /// The bits that the outputs need of their level.
    pub output_bits: f64,
    pub limits: Limits,
}

/// The shortest period that a program's bootstrap may take its slots to have. A second pass corrects only the mean of a
/// short vector's copies, and a product would see the noise that the first pass left in each.
pub fn least_period(passes: u32, slots: usize) -> usize {
    if passes > 1 { slots } else { 1 }
}

impl Goal {
    /// With the periods that so many passes need, where a program computes on their results.
    pub fn in_program(&self, passes: u32) -> Self {
        let least = least_period(passes, 1 << (self.log_n - 1));
        let lengthened = |refresh: &Refresh| Refresh { period: refresh.period.max(least), ..*refresh };
        Self { refreshes: self.refreshes.iter().map(lengthened).collect(), ..self.clone() }
    }

    fn period(&self) -> usize {
        self.refreshes.iter().map(|refresh| refresh.period).max().unwrap_or(1)
    }
}

/// A bootstrap that meets a goal, whatever the levels between its floor and its top.
#[derive(Clone)]
pub struct Design {
    /// Its top is its floor, and it has no baby steps yet.
    pub bootstrap: Bootstrap,
    /// The (main, terminal) primes of level 0.
    pub(super) base: (usize, usize),
    scale_bits: u32,
    is_wide: bool,
    /// The bits of each level above the top.
    steps: Vec<u32>,
    pub(super) work: Work,
}

fn base_bits(base: (usize, usize)) -> u32 {
    bits(base) as u32
}

/// Each even split of some stages into at most so many matrices. The last of them has half the diagonals of the others,
/// so the later ones take what is left over.
fn splits(stages: u32, most: u32) -> impl Iterator<Item = Vec<Matrix>> {
    let split =
        move |count: u32| (0..count).map(|at| Matrix { stages: (stages + at) / count, baby_steps: 1 }).collect();
    (stages.div_ceil(MOST_STAGES).max(1)..=most.min(stages.max(1))).map(split)
}

/// Every design that meets the goal in so many passes, with or without [chained](Bootstrap::chained) rotations.
pub fn designs(goal: &Goal, passes: u32, chained: bool) -> Vec<Design> {
    let [with_matrix, without] = if chained { CHAINED_HEAD } else { HEAD };
    let stages = goal.period().ilog2();
    let below_head = goal.log_n - 1 - with_matrix;
    let (head, ups): (_, Vec<_>) = if stages > below_head {
        let last = Matrix { stages: stages - below_head, baby_steps: 1 << with_matrix };
        (with_matrix, splits(below_head, MOST_MATRICES[1] - 1).map(|others| [others, vec![last]].concat()).collect())
    } else {
        (without, splits(stages, MOST_MATRICES[1]).collect())
    };
    let mut designs = Vec::new();
    let is_wide = goal.refreshes.iter().any(|refresh| refresh.is_wide);
    for arcsine in [false, true].into_iter().filter(|&arcsine| !is_wide || !arcsine && passes == 1) {
        let error = if passes == 1 {
            goal.error
        } else {
            (goal.error * goal.tail / SECOND_PASS_DEVIATIONS).sqrt().min(goal.error.sqrt())
        };
        // The bend falls with the cube of a slot. A second pass is sized for the first's bend and the tail of its noise together.
        let allowance = match (goal.is_calibrated, passes) {
            (false, _) => 1.0,
            (true, 1) => CALIBRATED_FILL.powi(-3),
            (true, _) => SECOND_PASS_TAIL,
        };
        let bent = |ratio: f64| bend(TAU / ratio, arcsine) > allowance * BEND_SHARE * error;
        let ratio = (RATIO_STEPS * LEAST_RATIO_BITS..)
            .map(|steps| libm::exp2(f64::from(steps) / f64::from(RATIO_STEPS)))
            .find(|&ratio| !bent(ratio))
            .unwrap_or(f64::MAX);
        let ratio = if is_wide { sine::RATIO } else { ratio };
        // In `x`.
        let fixed = FIXED_SHARE * error / ratio;
        let deviation = (1.0 - BEND_SHARE - FIXED_SHARE) * error / (ratio * goal.tail);
        for degree in DEGREES {
            let sines = (1..=MOST_DOUBLINGS).map(|doublings| Sine { degree, doublings, arcsine });
            let mut circuits = sines.map(|sine| (sine, EvalMod::new(sine, Level(0), Site::default())));
            let Some((sine, eval_mod)) = circuits.find(|(_, circuit)| fixed_share(circuit, ANY_MATRICES) <= fixed)
            else {
                continue;
            };
            let Some(steps) = eval_mod_steps(goal, &eval_mod, ratio, deviation) else { continue };
            for (down, up) in
                splits(stages, MOST_MATRICES[0]).flat_map(|down| ups.iter().map(move |up| (down.clone(), up.clone())))
            {
                let bootstrap =
                    Bootstrap { top: Level(down.len() as u32), ratio, down, up, head, sine, passes, chained };
                let design = Design {
                    bootstrap,
                    base: (0, 0),
                    scale_bits: goal.scale_bits,
                    is_wide,
                    steps: steps.clone(),
                    work: eval_mod.work(),
                };
                designs.extend(design.sized(goal, deviation));
            }
        }
    }
    designs
}

/// The bits of EvalMod's levels, upwards: the fewest that give each the scale that its roundings need.
fn eval_mod_steps(goal: &Goal, eval_mod: &EvalMod, ratio: f64, deviation: f64) -> Option<Vec<u32>> {
    let function = &eval_mod.function;
    let scale = libm::exp2(goal.scale_bits.into());
    let rounding = Model::nominal(goal.log_n, 1, goal.scale_bits).fresh(Type::default()) * scale;
    let depth = function.nodes[0].ty.level.index();
    let allowed = NOISE_SHARES[2] * deviation * ratio / (depth as f64).sqrt();
    // For smaller slots than this, the program's own roundings are larger than all that the bootstrap may add.
    let least =
        goal.refreshes.iter().map(|refresh| libm::ldexp(refresh.gain(), refresh.exponent)).fold(f64::MAX, f64::min);
    let size = least.max(rounding / scale / allowed);
    let mut slopes = vec![0.0; depth + 1];
    for trace in eval_mod.traces(ratio, size) {
        let mut own = vec![0.0f64; depth + 1];
        for (id, node) in function.iter().filter(|(_, node)| matches!(node.op, Op::Rescale | Op::Drop)) {
            own[node.ty.level.index()] = own[node.ty.level.index()].hypot(trace.slopes[id.index()]);
        }
        slopes.iter_mut().zip(own).for_each(|(most, own)| *most = largest([*most, own]));
    }
    let mut needs: Vec<_> = slopes.iter().map(|slope| libm::log2(rounding * slope / (size * allowed))).collect();
    needs[depth] = libm::log2(rounding * INPUT_ROUNDINGS * RADIUS / (NOISE_SHARES[1] * deviation));
    needs[0] = goal.scale_bits.into();
    Some(steps_for(&needs)).filter(|steps| steps.iter().all(|&step| step <= MAX_SCALE_BITS))
}

impl Design {
    /// With the least level 0, and the least levels for CoeffsToSlots, that keep the noise in `x` within its shares.
    fn sized(mut self, goal: &Goal, deviation: f64) -> Option<Self> {
        let common = common_exponent(goal.refreshes.iter().copied());
        let own = self.steps.len();
        let count = self.bootstrap.up.len() as u32;
        let holds = |design: &Self, part: usize| {
            let model = Model::unbuilt(
                goal.log_n,
                design.base_bits().into(),
                goal.scale_bits,
                &design.steps(design.bootstrap.top),
            );
            linear_noise(&design.bootstrap, &model, goal.period(), common)[part]
                <= (NOISE_SHARES[part] * deviation).powi(2)
        };
        self.steps.resize(own + count as usize, MIN_SCALE_BITS);
        let least = goal.output_bits - f64::from(self.bootstrap.floor().0 * goal.scale_bits);
        let mut bases: Vec<_> = (0..=MOST_BASE_MAINS)
            .flat_map(|mains| (0..=MOST_TERMINALS).map(move |terminals| (mains, terminals)))
            .collect();
        bases.sort_by_key(|&base| base_bits(base));
        // The key to the sparse secret has level 0, and whole primes that exceed it.
        let is_secure = |bits: u32| {
            f64::from(bits + (bits + SCALE_STEP).next_multiple_of(MAIN_BITS as u32)) <= goal.limits.sparse_bits
        };
        bases.retain(|&base| {
            f64::from(base_bits(base)) >= least.max(TERMINAL_BITS as f64) && is_secure(base_bits(base))
        });
        // Four levels up, there are bits enough for all five terminals.
        bases.retain(|&base| counts(&[goal.scale_bits; 4], base).is_some());
        bases.into_iter().find(|&base| {
            self.base = base;
            holds(&self, 0)
        })?;
        (MIN_SCALE_BITS * count / SCALE_STEP..=MAX_SCALE_BITS * count / SCALE_STEP).find(|total| {
            self.steps.splice(own.., (0..count).map(|at| (total + at) / count * SCALE_STEP));
            holds(&self, 1)
        })?;
        Some(self)
    }

    pub(super) fn base_bits(&self) -> u32 {
        base_bits(self.base)
    }

    /// The bits that each level of a chain with this top adds to the one below.
    pub(super) fn steps(&self, top: Level) -> Vec<u32> {
        let top = top.index();
        [sine::steps(self.scale_bits, top, self.is_wide.then_some(top)), self.steps.clone()].concat()
    }
}
