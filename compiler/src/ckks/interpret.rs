//! Runs the ckks IR on slots in the clear: exactly, or with the roundings and the noise of a model.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use num_complex::Complex64;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::noise::Model;
use super::slots::{rotate, zip};
use super::{Function, Module, Op, resolve};

pub type Slots = Vec<Complex64>;

/// Whole periods of each result, from one of each input and the public inputs. `noise` has a seed too.
pub fn interpret(module: &Module, inputs: &[&[f64]], public: &[Tensor], noise: Option<(&Model, u64)>) -> Vec<Slots> {
    let noise = noise.map(|(model, seed)| (model, SmallRng::seed_from_u64(seed)));
    let mut machine = Machine { module, clear: module.clear.evaluate(Some(public)), noise };
    let inputs = inputs.iter().map(|slots| slots.iter().map(Complex64::from).collect()).collect();
    machine.call(module.main(), inputs, None)
}

struct Machine<'a> {
    module: &'a Module,
    clear: Vec<Option<Arc<Tensor>>>,
    noise: Option<(&'a Model, SmallRng)>,
}

impl Machine<'_> {
    /// A call passes plaintexts. The program is passed none, and its parameters are fresh ciphertexts.
    fn call(&mut self, function: &Function, arguments: Vec<Slots>, passed: Option<&[usize]>) -> Vec<Slots> {
        let (module, resolve) = (self.module, |plain| resolve(plain, passed.unwrap_or_default()));
        let values = function.evaluate(|node, args: &[&Vec<Slots>]| {
            let (a, b) = (|| &args[0][0], || &args[1][0]);
            let plain = |plain| {
                let slots =
                    module.plaintexts[resolve(plain)].recipe.slots(&self.clear).expect("the public inputs are given");
                match &self.noise {
                    Some((model, _)) => model.rounded(node, &slots),
                    None => slots.iter().map(Complex64::from).collect(),
                }
            };
            let mut slots = match node.op {
                Op::Parameter(index) if passed.is_some() => return vec![arguments[index].clone()],
                Op::Parameter(index) => arguments[index].clone(),
                Op::Trivial(value) => plain(value),
                Op::Add => zip(a(), b(), |a, b| a + b),
                Op::Sub => zip(a(), b(), |a, b| a - b),
                Op::Neg => a().iter().map(|a| -a).collect(),
                Op::Mul => zip(a(), b(), |a, b| a * b),
                Op::AddPlain(term) => zip(a(), &plain(term), |a, b| a + b),
                Op::MulPlain(factor) | Op::MulInteger(factor) => zip(a(), &plain(factor), |a, b| a * b),
                Op::Conjugate => a().iter().map(Complex64::conj).collect(),
                Op::Rotate(steps) => rotate(a(), steps),
                Op::Relinearise | Op::ModDown | Op::Rescale | Op::Drop | Op::Note(_) => a().clone(),
                Op::Call(callee, ref plaintexts) => {
                    let plaintexts: Vec<_> = plaintexts.iter().map(|&plain| resolve(plain)).collect();
                    let arguments = args.iter().map(|arg| arg[0].clone()).collect();
                    return self.call(&module.functions[callee], arguments, Some(&plaintexts));
                }
                Op::Result(index) => args[0][index].clone(),
            };
            if let Some((model, rng)) = &mut self.noise
                && let (deviation @ f64::MIN_POSITIVE.., drift) =
                    (model.added(function, node), model.drift(function, node))
            {
                let copies = slots.iter().cycle().take(model.slots());
                slots = copies
                    .map(|slot| slot * (1.0 + drift) + Complex64::new(laplace(rng), laplace(rng)) * deviation)
                    .collect();
            }
            vec![slots]
        });
        values.into_iter().flatten().collect()
    }
}

/// Of deviation 1, with the exponential tail that the real noise has.
fn laplace(rng: &mut SmallRng) -> f64 {
    let bits = rng.next_u32();
    let size = f64::from(libm::logf((bits | 1) as f32 / u32::MAX as f32)) * FRAC_1_SQRT_2;
    if bits & 1 == 0 { size } else { -size }
}
