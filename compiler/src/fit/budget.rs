//! Carries each output's tolerance back to the nodes that are approximated.
//!
//! Errors add in the worst case. So an output's tolerance, over its slope in a value, is what that value may be off by;
//! slopes along several paths add up; and the approximations that the output rests on share evenly.

use std::collections::BTreeMap;

use cer_bundle::clear::{Op, Tensor};

use super::quotients::{least_into, whole_power};
use super::{Demand, Fitter, SLOPE_SAFETY};
use crate::tensor::expand::Response;
use crate::tensor::{Def, Diagnostic, Hint, Node, ValueId};

/// Approximations take the same share of a margin as of the budget, but at most this, since noise needs the rest.
const MOST_OF_MARGIN: f64 = 0.75;
/// Paths can multiply with each layer, so their count is capped to stay finite.
const MOST_PATHS: f64 = 1e200;
/// A safety factor on a polynomial's slope in its coefficients, since its argument's error enlarges each term.
const COEFFICIENT_SAFETY: f64 = 1.5;

/// What each node's own approximation may miss by; `None` where there is none, or no output needs the node.
pub fn tolerances(fitter: &mut Fitter, share: f64) -> Result<Vec<Option<Tensor>>, Diagnostic> {
    let program = fitter.program;
    // The approximations that one element of each value rests on, counted once for each path.
    let mut paths: Vec<f64> = Vec::with_capacity(program.nodes.len());
    for (id, node) in program.values() {
        let below = fitter.arguments(id).iter().map(|argument| paths[argument.index()]);
        let below = if matches!(node.def, Def::Op(Op::Move(_), _)) { below.fold(0.0, f64::max) } else { below.sum() };
        paths.push((below + f64::from(fitter.is_approximated(id))).min(MOST_PATHS));
    }
    let count = |value: ValueId| paths[value.index()].min(ancestors(fitter, value));
    let mut counts: Vec<_> = program.outputs.iter().map(|output| count(output.value)).collect();
    // A guard still needs its value where no output does. All such guards count as one more output.
    let uses = program.use_counts();
    let loose_guards: Vec<_> =
        program.values().filter(|(id, node)| node.is_guard() && uses[id.index()] == 0).map(|(id, _)| id).collect();
    counts.push(loose_guards.iter().map(|&guard| count(guard)).fold(1.0, f64::max));

    // For each value, what each output that needs it would let it be off by, if nothing else were.
    let mut allowed: Vec<BTreeMap<usize, Tensor>> = vec![BTreeMap::new(); paths.len()];
    for (index, output) in program.outputs.iter().enumerate().filter(|&(index, _)| counts[index] > 0.0) {
        let tolerance = Tensor::full(&program[output.value].shape, share * output.allowance());
        allowed[output.value.index()].insert(index, tolerance);
    }
    for guard in loose_guards {
        allowed[guard.index()].insert(program.outputs.len(), Tensor::full(&program[guard].shape, f64::INFINITY));
    }
    let mut own = vec![None; paths.len()];
    for (id, node) in program.values().rev() {
        let asks = std::mem::take(&mut allowed[id.index()]);
        let arguments = fitter.arguments(id);
        let parts = asks
            .iter()
            .filter(|_| fitter.is_approximated(id))
            .map(|(&output, ask)| ask.map(|ask| ask / counts[output]));
        own[id.index()] = parts.reduce(|a, b| a.zip(&b, f64::min));
        let alone = own[id.index()].as_ref().map(|part| fitter.alone(id, part)).transpose()?;
        let demands = alone.map(|(_, lowered)| lowered.demands);
        let inexact = arguments.iter().filter(|argument| paths[argument.index()] > 0.0).count();
        for (at, &argument) in arguments.iter().enumerate().filter(|(_, argument)| paths[argument.index()] > 0.0) {
            for (&output, tolerance) in &asks {
                let step = Step { fitter, node, at, tolerance, inexact };
                // A margin is shared only by the approximations that come before it.
                let of_margin =
                    share.min(MOST_OF_MARGIN) / inexact as f64 * (counts[output] / paths[argument.index()]).max(1.0);
                let asked = match &demands {
                    Some(demands) => step.meet(&demands[at], argument, of_margin),
                    None => step.exact(argument, of_margin),
                };
                let both = |earlier: &mut Tensor| *earlier = earlier.zip(&asked, |a, b| 1.0 / (1.0 / a + 1.0 / b));
                allowed[argument.index()].entry(output).and_modify(both).or_insert_with(|| asked.clone());
            }
        }
    }
    Ok(own)
}

/// How many approximations a value rests on.
fn ancestors(fitter: &Fitter, value: ValueId) -> f64 {
    let mut needed = vec![false; value.index() + 1];
    let mut count = 0.0;
    needed[value.index()] = true;
    for id in (0..needed.len()).rev().map(ValueId::new) {
        if needed[id.index()] {
            fitter.arguments(id).iter().for_each(|argument| needed[argument.index()] = true);
            count += f64::from(fitter.is_approximated(id));
        }
    }
    count
}

/// Carries a tolerance from a node back to its argument number `at`.
struct Step<'a> {
    fitter: &'a Fitter<'a>,
    node: &'a Node,
    at: usize,
    tolerance: &'a Tensor,
    /// How many of the node's arguments carry an error.
    inexact: usize,
}

impl Step<'_> {
    fn sizes(&self, at: usize) -> Tensor {
        let argument = self.node.def.arguments()[at];
        self.fitter.ranges[argument.index()].magnitudes().broadcast_to(&self.fitter.program[argument].shape)
    }

    fn meet(&self, demand: &Demand, argument: ValueId, of_margin: f64) -> Tensor {
        let shape = &self.fitter.program[argument].shape;
        // `min` drops the NaN of an unlimited tolerance over an unlimited slope.
        let allowed = |tolerance: f64, slope: f64| (tolerance / slope.abs()).min(f64::INFINITY);
        let mixes = matches!(
            self.node.def,
            Def::Op(
                Op::Max { .. }
                    | Op::Min { .. }
                    | Op::Softmax { .. }
                    | Op::Argmax { .. }
                    | Op::Lookup
                    | Op::Ranked { .. }
                    | Op::Inverse,
                _
            )
        );
        if mixes || (self.at == 1 && matches!(self.node.def, Def::Op(Op::Poly | Op::Chebyshev, _))) {
            let least = allowed(self.tolerance.min(), demand.slope.max()).min(of_margin * demand.margin.min());
            return Tensor::full(shape, least);
        }
        let each =
            self.tolerance.zip(&demand.slope, allowed).zip(&demand.margin, |t, margin| t.min(of_margin * margin));
        least_into(&each, &self.node.shape, shape)
    }

    /// What the argument may be off by, where the node adds no error of its own.
    fn exact(&self, argument: ValueId, of_margin: f64) -> Tensor {
        let program = self.fitter.program;
        let arguments = self.node.def.arguments();
        let shape = &program[argument].shape;
        let range = |at: usize| &self.fitter.ranges[arguments[at].index()];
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
                Demand::slope(
                    op.eval(&[&Tensor::scalar(range(0).magnitude().max(1.0)), &ones])
                        .map(|sum| COEFFICIENT_SAFETY * sum),
                )
            }
            Def::Hint(Hint::Guard(..), _) => {
                let margin = range(3).lo.zip(&range(1).lo, |margin, gain| margin / gain.abs());
                Demand { slope: Tensor::scalar(1.0), margin }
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
        let shapes = [sizes[0].shape(), sizes[1].shape()];
        let other = sizes[1 - self.at].data();
        let mut slopes = vec![0.0; self.tolerance.len()];
        op.for_each_term(shapes[0], shapes[1], |out, i, j| slopes[out] += other[[j, i][self.at]]);
        // The safety factor covers the product of two errors, while each is a small share of its value.
        let spare = if self.inexact < 2 { 1.0 } else { SLOPE_SAFETY };
        let mut least = vec![f64::INFINITY; sizes[self.at].len()];
        op.for_each_term(shapes[0], shapes[1], |out, i, j| {
            let own = [i, j][self.at];
            let partner = [j, i][self.at];
            if other[partner] != 0.0 {
                least[own] = least[own].min(self.tolerance.data()[out] / (spare * slopes[out]));
            }
        });
        Tensor::new(shapes[self.at].to_vec(), least)
    }
}
