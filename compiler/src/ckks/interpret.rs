//! Runs the ckks IR on slots in the clear: exactly, or with the noise that the model expects.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use num_complex::Complex64;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::noise::Model;
use super::{Function, Module, Op, resolve};

type Slots = Vec<Complex64>;

/// Unlike noise, the rounding of a plaintext is bounded: in the shortest period, by about this many deviations.
const MOST_ROUNDING: f64 = 3.0;

/// `op` on two periodic vectors, over the longer period.
pub fn zip<A: Copy, B: Copy, C>(a: &[A], b: &[B], op: impl Fn(A, B) -> C) -> Vec<C> {
    (0..a.len().max(b.len())).map(|at| op(a[at & (a.len() - 1)], b[at & (b.len() - 1)])).collect()
}

pub fn rotate<T: Copy>(slots: &[T], steps: usize) -> Vec<T> {
    let (head, tail) = slots.split_at(steps % slots.len());
    [tail, head].concat()
}

/// One period of each result, from one of each input and the public inputs.
pub fn interpret(
    module: &Module,
    inputs: &[Vec<f64>],
    public: &[Tensor],
    noise: Option<(&Model, u64)>,
) -> Vec<Vec<f64>> {
    let noise = noise.map(|(model, seed)| (model, StdRng::seed_from_u64(seed)));
    let mut machine = Machine { module, clear: module.clear.evaluate(Some(public)), noise };
    let mut inputs: Vec<Slots> = inputs.iter().map(|slots| slots.iter().map(Complex64::from).collect()).collect();
    for (slots, node) in inputs.iter_mut().zip(&module.main().nodes) {
        machine.disturb(slots, f64::INFINITY, |model| model.fresh(node.ty));
    }
    let results = machine.call(module.main(), inputs, &[]);
    results.iter().map(|slots| slots.iter().map(|slot| slot.re).collect()).collect()
}

struct Machine<'a> {
    module: &'a Module,
    clear: Vec<Option<Arc<Tensor>>>,
    noise: Option<(&'a Model, StdRng)>,
}

impl Machine<'_> {
    fn call(&mut self, function: &Function, arguments: Vec<Slots>, passed: &[usize]) -> Vec<Slots> {
        let module = self.module;
        let values = function.evaluate(|node, args: &[&Vec<Slots>]| {
            let (a, b) = (|| &args[0][0], || &args[1][0]);
            let mut plain = |plain| {
                let plain = &module.plaintexts[resolve(plain, passed)];
                let slots = plain.recipe.slots(&self.clear).expect("the public inputs are given");
                let mut slots: Slots = slots.iter().map(Complex64::from).collect();
                if !matches!(node.op, Op::MulInteger(_)) {
                    self.disturb(&mut slots, MOST_ROUNDING, |model| model.encoding(node, plain.period));
                }
                slots
            };
            let mut slots = match node.op {
                Op::Parameter(index) => arguments[index].clone(),
                Op::Trivial(value) => plain(value),
                Op::Add => zip(a(), b(), |a, b| a + b),
                Op::Sub => zip(a(), b(), |a, b| a - b),
                Op::Neg => a().iter().map(|a| -a).collect(),
                Op::Mul => zip(a(), b(), |a, b| a * b),
                Op::AddPlain(term) => zip(a(), &plain(term), |a, b| a + b),
                Op::MulPlain(factor) | Op::MulInteger(factor) => zip(a(), &plain(factor), |a, b| a * b),
                Op::Rotate(steps) => rotate(a(), steps),
                Op::Relinearise | Op::ModDown | Op::Rescale | Op::Drop => a().clone(),
                Op::Call(callee, ref plaintexts) => {
                    let plaintexts: Vec<_> = plaintexts.iter().map(|&plain| resolve(plain, passed)).collect();
                    let arguments = args.iter().map(|arg| arg[0].clone()).collect();
                    return self.call(&module.functions[callee], arguments, &plaintexts);
                }
                Op::Result(index) => args[0][index].clone(),
            };
            self.disturb(&mut slots, f64::INFINITY, |model| model.added(function, node));
            vec![slots]
        });
        values.into_iter().flatten().collect()
    }

    /// Adds noise whose real part has this deviation: a product of two complex Gaussians, as the real noise is.
    fn disturb(&mut self, slots: &mut Slots, most_deviations: f64, deviation: impl Fn(&Model) -> f64) {
        let Some((model, rng)) = &mut self.noise else { return };
        let deviation = deviation(model);
        for slot in slots.iter_mut().filter(|_| deviation > 0.0) {
            let [first, second, turn] = [(); 3].map(|()| 1.0 - rng.random::<f64>());
            let (sin, cos) = libm::sincos(std::f64::consts::TAU * turn);
            let size = (2.0 * libm::log(first) * libm::log(second)).sqrt().min(most_deviations);
            *slot += Complex64::new(cos, sin) * deviation * size;
        }
    }
}
