//! Runs the ckks IR exactly, on slots in the clear.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::{Level, Scale, encoder};
use num_complex::Complex64;

use super::evaluate::{Semantics, evaluate};
use super::slots::Periodic;
use super::{Module, Node, Op};
use crate::graph::Id;

/// Whole periods of each result, from one of each input and the public inputs.
pub fn interpret(module: &Module, inputs: &[&[f64]], public: &[Tensor]) -> Vec<Vec<Complex64>> {
    evaluate(&module.functions, &mut Exact { module, inputs, clear: module.clear.evaluate(Some(public)) })
}

struct Exact<'a> {
    module: &'a Module,
    inputs: &'a [&'a [f64]],
    clear: Vec<Option<Arc<Tensor>>>,
}

impl Semantics for Exact<'_> {
    type Plain = Complex64;
    type Slot = Complex64;

    fn parameter(&mut self, index: usize) -> Vec<Complex64> {
        self.inputs[index].iter().map(Complex64::from).collect()
    }

    fn plaintext(&mut self, _: Id, _: usize, index: usize) -> Arc<Vec<Complex64>> {
        self.module.plaintexts[index].slots(&self.clear).expect("the public inputs are given").into()
    }

    fn finish(&mut self, _: Id, node: &Node, value: Periodic<Complex64>) -> Periodic<Complex64> {
        match node.op {
            Op::Conjugate => value.map(|slot| slot.conj()),
            Op::Bootstrap(refresh) => value.map(|slot| refresh.apply(slot.re).into()),
            Op::Raise(steps) => {
                let (parameters, _) = self.module.bound();
                let base = libm::exp2(parameters.bits(parameters.window(Level(0))));
                let scale = parameters.scale(node.ty.level).0;
                let gain = parameters.scale(Level(0)).0 / scale;
                // The wraps depend on the secret, so any small ones stand for them.
                let wraps: Vec<_> = (0..parameters.n()).map(|at| (at * at % 11) as f64 - 5.0).collect();
                let wraps = encoder::slots(&wraps, Scale(scale / base));
                value.zip_from(&wraps, 0, |slot, wraps| slot * gain + wraps).rotated(steps)
            }
            _ => value,
        }
    }
}
