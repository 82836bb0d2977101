//! The noise model.
//!
//! Each rounding and each key switch adds to a slot a product of two complex Gaussians, whose tail is exponential. All
//! of them stay within [`Model::tail`] deviations except with probability [`FAILURE`].

use std::collections::HashMap;
use std::f64::consts::SQRT_2;

use cer_bundle::{Basis, Level, LevelParameters, Parameters, Scale, encoder};
use num_complex::Complex64;

use super::bootstrap_error::Iteration;
use super::chain::{Chain, Digits, DropStep};
use super::slots::{largest, shortest_period};
use super::{Function, Node, Op, Refresh, Type, bind};

/// The probability that one run misses its bound: `2^-40`.
pub const FAILURE: f64 = 1.0 / (1u64 << 40) as f64;
/// The deviation of the client's error sampler.
const SIGMA: f64 = 3.25;
/// A noise exceeds `x / sqrt(2)` deviations with probability about `sqrt(pi x / 2) exp(-x)`; this bounds the logarithm
/// of that root for `x` up to 90.
const TAIL_PREFACTOR: f64 = 2.5;

/// The noise of each operation. Deviations are those of a slot's real part, before the division by the scale.
#[derive(Clone, Debug)]
pub struct Model {
    n: f64,
    scales: Vec<f64>,
    /// The deviation of a key switch at each level: for a rotation, and for a relinearisation.
    switches: Vec<[f64; 2]>,
    /// The modulus of level 0.
    base: f64,
    /// `None` until the chain is chosen.
    parameters: Option<Parameters>,
    /// The passes of each kind of bootstrap. One that is not here is taken to be exact.
    bootstraps: HashMap<Refresh, Vec<Iteration>>,
}

impl Model {
    pub fn with_exact_bootstraps(Chain { parameters, digits }: &Chain) -> Self {
        let n = parameters.n() as f64;
        let level = |(&LevelParameters { window, scale, special }, digits): (&LevelParameters, &Digits)| {
            let variance =
                |&digit: &Basis| (digit & window).len() as f64 * parameters.ratio(special, digit & window).powi(2);
            // The 24 is the 12 of a uniform digit's variance, times 2 because a slot's real part has half the variance.
            let deviation = |digits: &Vec<Basis>| SIGMA * n * (digits.iter().map(variance).sum::<f64>() / 24.0).sqrt();
            (scale.0, [&digits.rotations, &digits.products].map(deviation))
        };
        let (scales, switches) = parameters.levels.iter().zip(digits).map(level).unzip();
        let base = parameters.ratio(Basis::EMPTY, parameters.window(Level(0)));
        Self { n, scales, switches, base, parameters: Some(parameters.clone()), bootstraps: HashMap::new() }
    }

    pub fn with_bootstraps(self, bootstraps: HashMap<Refresh, Vec<Iteration>>) -> Self {
        Self { bootstraps, ..self }
    }

    /// Stands in for a chain that is not chosen yet, and errs on the side of less noise.
    pub fn nominal(log_n: u32, levels: usize, scale_bits: u32) -> Self {
        Self::unbuilt(log_n, f64::INFINITY, scale_bits, &vec![scale_bits; levels - 1])
    }

    /// As [`Model::nominal`], with these bits at level 0 and in each level above it.
    pub fn unbuilt(log_n: u32, base_bits: f64, scale_bits: u32, steps: &[u32]) -> Self {
        let mut scales = vec![libm::exp2(scale_bits.into())];
        steps.iter().for_each(|&step| scales.push((scales[scales.len() - 1] * libm::exp2(step.into())).sqrt()));
        let switches = vec![[0.0; 2]; scales.len()];
        let base = libm::exp2(base_bits);
        Self { n: f64::from(1 << log_n), scales, switches, base, parameters: None, bootstraps: HashMap::new() }
    }

    /// Whether the model only stands in for a chain, so that no promise will rest on it.
    pub fn is_nominal(&self) -> bool {
        self.parameters.is_none()
    }

    pub fn slots(&self) -> usize {
        self.n as usize / 2
    }

    pub fn base(&self) -> f64 {
        self.base
    }

    pub fn passes(&self, refresh: Refresh) -> &[Iteration] {
        self.bootstraps.get(&refresh).map_or(&[], Vec::as_slice)
    }

    /// The largest deviation that a bootstrap adds, over the size of its slots.
    pub fn bootstrap_noise(&self) -> f64 {
        let share = |(refresh, passes): (&Refresh, &Vec<Iteration>)| {
            passes[passes.len() - 1].deviation / libm::exp2(refresh.exponent.into())
        };
        largest(self.bootstraps.iter().map(share))
    }

    /// The most that a bootstrap adds to a slot of this size. Each pass sees the error of the one before.
    pub fn bootstrap_error(&self, refresh: Refresh, size: f64, tail: f64) -> f64 {
        let passes = self.passes(refresh);
        if passes.is_empty() { 0.0 } else { passes.iter().fold(size, |size, pass| pass.error(size, tail)) }
    }

    pub fn scale(&self, ty: Type) -> f64 {
        let scale = self.scales[ty.level.index()];
        if ty.wide { scale * scale } else { scale }
    }

    /// The deviation that a key switch adds to a plain ciphertext.
    pub fn switch(&self, level: Level) -> f64 {
        self.switches[level.index()][0] / self.scales[level.index()]
    }

    /// The deviation of rounding a message and both polynomials under a ternary secret: about `sqrt(n (n + 3)) / 6`.
    fn rounding(&self) -> f64 {
        (self.n + 4.0) / 6.0
    }

    /// The deviation of a fresh ciphertext. Under the public key it is one rounding, and under the secret key less.
    pub fn fresh(&self, ty: Type) -> f64 {
        self.rounding() / self.scale(ty)
    }

    /// The deviation that a node of the program adds to its value.
    pub fn added(&self, function: &Function, node: &Node) -> f64 {
        let switch = self.switches[node.ty.level.index()][usize::from(node.op == Op::Relinearise)];
        let deviation = match node.op {
            Op::Rotate(_) | Op::Conjugate if function[node.args[0]].ty.raised => switch + self.rounding(),
            Op::Part => switch + self.rounding(),
            Op::Rotate(_) | Op::Conjugate | Op::Relinearise => switch,
            Op::Parameter(_) | Op::ModDown | Op::Rescale | Op::Drop => self.rounding(),
            _ => 0.0,
        };
        deviation / self.scale(node.ty)
    }

    /// The share by which a level drop changes its value, since its factor is rounded.
    pub fn drift(&self, function: &Function, node: &Node) -> f64 {
        let Some(parameters) = self.parameters.as_ref().filter(|_| node.op == Op::Drop) else { return 0.0 };
        let DropStep { factor, .. } = DropStep::new(parameters, function[node.args[0]].ty.level, node.ty.level);
        (factor.round() - factor) / factor
    }

    /// The scale of one of the node's plaintexts.
    pub fn plain_scale(&self, function: &Function, node: &Node, term: usize) -> f64 {
        match (&node.op, &self.parameters) {
            (Op::MulInteger(_), _) => 1.0,
            (Op::MulPlain(_), Some(parameters)) => {
                let from = function[bind::factor(function, node, term, parameters)].ty;
                bind::encoding(node, term, from, parameters).expect("it has a plaintext").0.0
            }
            (Op::MulPlain(_), None) => self.scale(Type::at(node.ty.level)),
            _ => self.scale(node.ty),
        }
    }

    /// The deviations that no complex noise exceeds in any slot of `events` nodes, except with probability [`FAILURE`].
    pub fn tail(&self, events: usize) -> f64 {
        (libm::log(events.max(1) as f64 * self.n / FAILURE) + TAIL_PREFACTOR) / SQRT_2
    }
}

/// A period of what a plaintext really holds, once its coefficients are whole numbers.
pub fn rounded(slots: &[f64], scale: f64) -> Vec<Complex64> {
    encoder::slots(&encoder::coefficients(&slots[..shortest_period(slots)], Scale(scale), || 0.5), Scale(scale))
}
