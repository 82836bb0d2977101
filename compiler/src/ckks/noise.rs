//! The noise model, and the analysis that bounds every slot's value and error with it.
//!
//! Each rounding and each key switch adds to a slot a product of two complex Gaussians, whose tail is exponential. All
//! of them stay within [`Model::tail`] deviations except with probability [`FAILURE`], and from there the analysis is
//! worst case: errors add with their full size. Slots that hold no element are tracked like any other.

use std::f64::consts::SQRT_2;

use cer_bundle::{Basis, Parameters, Recipe};

use super::interpret::{rotate, zip};
use super::{Function, Module, Node, Op, Type, resolve};

/// The probability that one run misses its bound: `2^-40`.
pub const FAILURE: f64 = 1.0 / (1u64 << 40) as f64;
/// The deviation of the client's error sampler.
const SIGMA: f64 = 3.25;
/// Covers the rounding of a scale, and that of the float64 meaning itself.
const FLOAT: f64 = 4.0 * f64::EPSILON;

/// Deviations are those of a slot's real part, before the division by the scale.
#[derive(Clone, Debug)]
pub struct Model {
    n: f64,
    scales: Vec<f64>,
    /// Of a key switch at each level.
    switches: Vec<f64>,
}

impl Model {
    pub fn new(parameters: &Parameters, digits: &[Basis]) -> Self {
        let n = parameters.n() as f64;
        let switch = |window: Basis| {
            let variance = |&digit: &Basis| {
                (digit & window).len() as f64 * parameters.ratio(parameters.special, digit & window).powi(2)
            };
            SIGMA * n * (digits.iter().map(variance).sum::<f64>() / 24.0).sqrt()
        };
        let (scales, switches) = parameters.levels.iter().map(|rung| (rung.scale.0, switch(rung.window))).unzip();
        Self { n, scales, switches }
    }

    /// Stands in for a chain that is not chosen yet, and errs on the side of less noise.
    pub fn nominal(log_n: u32, levels: usize, scale_bits: u32) -> Self {
        let scale = libm::exp2(scale_bits.into());
        Self { n: f64::from(1 << log_n), scales: vec![scale; levels], switches: vec![0.0; levels] }
    }

    fn scale(&self, ty: Type) -> f64 {
        let scale = self.scales[ty.level.index()];
        if ty.wide { scale * scale } else { scale }
    }

    /// Of rounding both polynomials, under a ternary secret.
    fn rounding(&self) -> f64 {
        (self.n + 1.0) / 6.0
    }

    /// Of a fresh ciphertext. Under the public key it is one rounding, and under the secret key less.
    pub fn fresh(&self, ty: Type) -> f64 {
        self.rounding() / self.scale(ty)
    }

    /// Of what the node adds to its value.
    pub fn added(&self, function: &Function, node: &Node) -> f64 {
        let switch = self.switches[node.ty.level.index()];
        let deviation = match node.op {
            Op::Rotate(_) if function[node.args[0]].ty.raised => switch + self.rounding(),
            Op::Rotate(_) | Op::Relinearise => switch,
            Op::ModDown | Op::Rescale | Op::Drop => self.rounding(),
            _ => 0.0,
        };
        deviation / self.scale(node.ty)
    }

    /// The scale of the node's plaintext.
    fn plain_scale(&self, node: &Node) -> f64 {
        self.scale(if matches!(node.op, Op::MulPlain(_)) { Type::at(node.ty.level) } else { node.ty })
    }

    /// Of rounding the coefficients of the node's plaintext.
    pub fn encoding(&self, node: &Node, period: usize) -> f64 {
        (period as f64 / 12.0).sqrt() / self.plain_scale(node)
    }

    /// The deviations that no complex noise exceeds in any slot of `events` nodes, except with probability [`FAILURE`].
    fn tail(&self, events: usize) -> f64 {
        (libm::log(events.max(1) as f64 * self.n / FAILURE) + 2.5) / SQRT_2
    }
}

/// The exact value of a slot lies in `lo ..= hi`, and the encrypted one within `error` of it, as complex numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub lo: f64,
    pub hi: f64,
    pub error: f64,
}

impl Slot {
    pub fn magnitude(self) -> f64 {
        self.lo.abs().max(self.hi.abs())
    }

    fn neg(self) -> Slot {
        Slot { lo: -self.hi, hi: -self.lo, ..self }
    }

    fn add(self, other: Slot) -> Slot {
        let sum = Slot { lo: self.lo + other.lo, hi: self.hi + other.hi, error: self.error + other.error };
        sum.widen(sum.magnitude() * f64::EPSILON / 2.0)
    }

    fn mul(self, other: Slot) -> Slot {
        let [a, b, c, d] = [self.lo * other.lo, self.lo * other.hi, self.hi * other.lo, self.hi * other.hi];
        let error = self.magnitude() * other.error + other.magnitude() * self.error + self.error * other.error;
        let product = Slot { lo: a.min(b).min(c).min(d), hi: a.max(b).max(c).max(d), error };
        product.widen(product.magnitude() * FLOAT)
    }

    fn square(self) -> Slot {
        let product = self.mul(self);
        Slot { lo: product.lo.max(0.0), ..product }
    }

    /// An overflow may leave NaN in the range, which `min` and `max` would drop; the error keeps it as infinity.
    fn widen(self, error: f64) -> Slot {
        let error = self.error + error;
        Slot { error: if error.is_nan() { f64::INFINITY } else { error }, ..self }
    }
}

pub fn largest(slots: &[Slot]) -> f64 {
    slots.iter().map(|slot| slot.magnitude()).fold(0.0, f64::max)
}

/// What the encoder's or the decoder's float64 transform may add to each of these slots.
pub fn transform_error(slots: &[Slot]) -> f64 {
    largest(slots) * f64::from(2 + slots.len().ilog2()) * f64::EPSILON
}

/// Slots as their encoding at `scale` gives them back.
fn encoded(mut slots: Vec<Slot>, scale: f64) -> Vec<Slot> {
    // Rounding errors are as good as random, unless the coefficients are so small that the errors follow the signal.
    let period = slots.len() as f64;
    let known = slots.iter().all(|slot| slot.lo == slot.hi) && largest(&slots) * scale >= 1024.0 * period;
    let rounding = if known { period.min(10.0 * (period / 6.0).sqrt()) } else { period };
    let error = rounding / scale + transform_error(&slots);
    slots.iter_mut().for_each(|slot| slot.error = error);
    slots
}

/// The ends of the range of each element of a tensor.
pub type Ends<'a> = (&'a [f64], &'a [f64]);

/// The slots that a recipe makes from a source within these ends.
pub fn placed(recipe: &Recipe, (lo, hi): Ends) -> Vec<Slot> {
    let ends = recipe.slots_of(lo).into_iter().zip(recipe.slots_of(hi));
    ends.map(|(a, b)| Slot { lo: a.min(b), hi: a.max(b), error: 0.0 }).collect()
}

/// Bounds one period of each result of a levelled program without calls, given its inputs and its clear values.
pub fn analyse(module: &Module, model: &Model, inputs: &[Vec<Slot>], clear: &[Ends]) -> Vec<Vec<Slot>> {
    let (main, tail) = (module.main(), model.tail(module.main().nodes.len()));
    main.evaluate(|node, args: &[&Vec<Slot>]| {
        let exact = |plain| {
            let recipe = &module.plaintexts[resolve(plain, &[])].recipe;
            placed(recipe, recipe.source.map_or((&[1.0], &[1.0]), |source| clear[source.index()]))
        };
        let plain = |plain| encoded(exact(plain), model.plain_scale(node));
        let mut added = model.added(main, node);
        let mut slots = match node.op {
            Op::Parameter(index) => {
                added = model.fresh(node.ty);
                encoded(inputs[index].clone(), model.scale(node.ty))
            }
            Op::Trivial(value) => plain(value),
            Op::Add => zip(args[0], args[1], Slot::add),
            Op::Sub => zip(args[0], args[1], |a, b| a.add(b.neg())),
            Op::Neg => args[0].iter().map(|a| a.neg()).collect(),
            Op::Mul if node.args[0] == node.args[1] => args[0].iter().map(|a| a.square()).collect(),
            Op::Mul => zip(args[0], args[1], Slot::mul),
            Op::AddPlain(term) => zip(args[0], &plain(term), Slot::add),
            Op::MulPlain(factor) => zip(args[0], &plain(factor), Slot::mul),
            Op::MulInteger(factor) => zip(args[0], &exact(factor), Slot::mul),
            Op::Rotate(steps) => rotate(args[0], steps),
            Op::Relinearise | Op::ModDown | Op::Rescale => args[0].clone(),
            // Its whole-numbered factor is at least an eighth of the scale.
            Op::Drop => args[0].iter().map(|a| a.widen(a.magnitude() * (4.0 / model.scale(node.ty) + FLOAT))).collect(),
            Op::Call(..) | Op::Result(_) => unreachable!("calls are folded after the analysis"),
        };
        if added > 0.0 {
            slots.iter_mut().for_each(|slot| slot.error += tail * added);
        }
        slots
    })
}
