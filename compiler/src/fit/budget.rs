//! Carries each output's tolerance back to the nodes that are approximated.
//!
//! Errors add in the worst case. A node splits its tolerance among its own approximation and its arguments, by how many
//! approximations each rests on, so a long sum shares evenly. A value with several users takes the least of their asks.

use cer_bundle::clear::{Op, Tensor};

use super::quotients::{least_into, whole_power};
use super::{Demand, Fitter};
use crate::tensor::expand::Response;
use crate::tensor::{Def, Diagnostic, Hint, Node, ValueId};

/// Of a margin, approximations take their share of the budget, but never more than this: noise needs the rest.
const MOST_OF_MARGIN: f64 = 0.75;

/// What each node's own approximation may miss by; `None` where there is none, or no output needs the node.
pub fn tolerances(fitter: &mut Fitter, share: f64) -> Result<Vec<Option<Tensor>>, Diagnostic> {
    let program = fitter.program;
    let mut weights: Vec<f64> = Vec::with_capacity(program.nodes.len());
    for (id, _) in program.values() {
        let below: f64 = fitter.arguments(id).iter().map(|argument| weights[argument.index()]).sum();
        weights.push((below + f64::from(fitter.is_approximated(id))).min(1e200));
    }
    let mut allowed: Vec<Option<Tensor>> = vec![None; weights.len()];
    let limit = |allowed: &mut [Option<Tensor>], id: ValueId, tolerance: Tensor| {
        let earlier = allowed[id.index()].take();
        allowed[id.index()] = Some(earlier.map_or(tolerance.clone(), |earlier| earlier.zip(&tolerance, f64::min)));
    };
    for output in program.outputs.iter().filter(|output| weights[output.value.index()] > 0.0) {
        limit(&mut allowed, output.value, Tensor::full(&program[output.value].shape, share * output.within));
    }

    let mut own = vec![None; weights.len()];
    for (id, node) in program.values().rev() {
        let Some(tolerance) = allowed[id.index()].take() else { continue };
        let (arguments, weight) = (fitter.arguments(id), weights[id.index()]);
        let mut demands = None;
        if fitter.is_approximated(id) {
            let part = tolerance.map(|tolerance| tolerance / weight);
            demands = Some(fitter.demands(id, &part)?);
            own[id.index()] = Some(part);
        }
        let inexact = arguments.iter().filter(|argument| weights[argument.index()] > 0.0).count();
        for (at, &argument) in arguments.iter().enumerate().filter(|(_, argument)| weights[argument.index()] > 0.0) {
            let step =
                Step { fitter, node, at, tolerance: &tolerance, part: weights[argument.index()] / weight, inexact };
            let of_margin = share.min(MOST_OF_MARGIN) / inexact as f64;
            let asked = match &demands {
                Some(demands) => step.meet(&demands[at], argument, of_margin),
                None => step.exact(argument, of_margin),
            };
            limit(&mut allowed, argument, asked);
        }
    }
    Ok(own)
}

/// From a node to one of its arguments.
struct Step<'a> {
    fitter: &'a Fitter<'a>,
    node: &'a Node,
    at: usize,
    tolerance: &'a Tensor,
    /// The argument's share of the tolerance.
    part: f64,
    /// How many of the node's arguments carry an error.
    inexact: usize,
}

impl Step<'_> {
    fn sizes(&self, at: usize) -> Tensor {
        self.fitter.ranges[self.node.def.arguments()[at].index()].magnitudes()
    }

    fn meet(&self, demand: &Demand, argument: ValueId, of_margin: f64) -> Tensor {
        let shape = &self.fitter.program[argument].shape;
        // `min` drops the NaN of an unlimited tolerance over an unlimited slope.
        let allowed = |tolerance: f64, slope: f64| (self.part * tolerance / slope.abs()).min(f64::INFINITY);
        let mixes = matches!(
            self.node.def,
            Def::Op(Op::Max { .. } | Op::Min { .. } | Op::Softmax { .. } | Op::Argmax { .. }, _)
        );
        if mixes || (self.at == 1 && matches!(self.node.def, Def::Op(Op::Poly | Op::Chebyshev, _))) {
            let least = allowed(self.tolerance.min(), demand.slope.max()).min(of_margin * demand.margin.min());
            return Tensor::full(shape, least);
        }
        let each =
            self.tolerance.zip(&demand.slope, allowed).zip(&demand.margin, |t, margin| t.min(of_margin * margin));
        least_into(&each, &self.node.shape, shape)
    }

    /// For a node that adds no error of its own.
    fn exact(&self, argument: ValueId, of_margin: f64) -> Tensor {
        let (program, arguments) = (self.fitter.program, self.node.def.arguments());
        let (shape, range) = (&program[argument].shape, |at: usize| &self.fitter.ranges[arguments[at].index()]);
        let demand = match &self.node.def {
            Def::Op(Op::Move(how), _) => {
                let mut least = vec![f64::INFINITY; shape.iter().product()];
                let sources = how.sources(&arguments.iter().map(|&id| &program[id].shape[..]).collect::<Vec<_>>());
                for (source, &tolerance) in sources.iter().zip(self.tolerance.data()) {
                    if let Some((_, element)) = source.filter(|source| source.0 == self.at) {
                        least[element] = least[element].min(tolerance);
                    }
                }
                return Tensor::new(shape.clone(), least);
            }
            Def::Op(Op::Sum { axes }, _) => {
                let mut kept = shape.clone();
                let count: usize = axes.iter().map(|&axis| std::mem::replace(&mut kept[axis], 1)).product();
                return self.tolerance.map(|t| t / count as f64).reshaped(&kept).broadcast_to(shape);
            }
            Def::Op(op @ (Op::MatMul | Op::Conv2d { .. }), _) => return self.contraction(op),
            Def::Op(Op::Mul, _) => Demand::slope(self.other_factor()),
            Def::Op(Op::Pow, _) => whole_power(range(0), &range(1).lo),
            Def::Op(op @ (Op::Poly | Op::Chebyshev), _) if self.at == 0 => {
                let Response { slope, margin, .. } = Response::of(op, range(0).hull(), range(1));
                Demand { slope: Tensor::scalar(slope), margin: Tensor::scalar(margin) }
            }
            Def::Op(op @ (Op::Poly | Op::Chebyshev), _) => {
                let ones = Tensor::full(shape, 1.0);
                Demand::slope(op.eval(&[&Tensor::scalar(range(0).magnitude().max(1.0)), &ones]).map(|sum| 1.5 * sum))
            }
            Def::Hint(Hint::Approx, _) if self.at == 1 => Demand::slope(Tensor::scalar(0.0)),
            _ => Demand::slope(Tensor::scalar(1.0)),
        };
        self.meet(&demand, argument, of_margin)
    }

    /// The size of the other factor with its error, which is at most the tolerance over this factor's size, and at most
    /// the root of the tolerance.
    fn other_factor(&self) -> Tensor {
        let other = self.sizes(1 - self.at);
        if self.inexact < 2 {
            return other;
        }
        let error = self.tolerance.zip(&self.sizes(self.at), |t, size| libm::sqrt(t).min(t / size).min(f64::MAX));
        other.zip(&error, |size, error| size + error)
    }

    fn contraction(&self, op: &Op) -> Tensor {
        let sizes = [self.sizes(0), self.sizes(1)];
        let (shapes, other) = ([sizes[0].shape(), sizes[1].shape()], sizes[1 - self.at].data());
        let mut slopes = vec![0.0; self.tolerance.len()];
        op.for_each_term(shapes[0], shapes[1], |out, i, j| slopes[out] += other[[j, i][self.at]]);
        // A quarter more covers the product of two errors, while each is a small share of its value.
        let spare = if self.inexact < 2 { 1.0 } else { 1.25 };
        let mut least = vec![f64::INFINITY; sizes[self.at].len()];
        op.for_each_term(shapes[0], shapes[1], |out, i, j| {
            let (own, partner) = ([i, j][self.at], [j, i][self.at]);
            if other[partner] != 0.0 {
                least[own] = least[own].min(self.part * self.tolerance.data()[out] / (spare * slopes[out]));
            }
        });
        Tensor::new(shapes[self.at].to_vec(), least)
    }
}
