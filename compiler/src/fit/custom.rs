//! `approx(f, x)`: a user's function as one polynomial.

use std::collections::{BTreeSet, HashMap};

use cer_bundle::clear::{Op, Tensor};

use super::circuit::{Circuit, Step};
use super::elementwise::Applied;
use super::emit::{Claim, Emitter};
use super::series::Samples;
use super::{Argument, Demand};
use crate::front::limits::MAX_DEGREE;
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;
use crate::tensor::{Def, Hint, Program, ValueId};

/// The most nodes in a function that is fitted whole. Sampling a longer one would take minutes.
const MOST_NODES: usize = 10_000;

/// The nodes that make one value from another.
pub struct Function<'a> {
    program: &'a Program,
    argument: ValueId,
    /// The nodes in program order; the last is the result.
    nodes: BTreeSet<ValueId>,
}

impl<'a> Function<'a> {
    /// `None` unless every element goes through the same function of one number. Its parts are then fitted one by one.
    pub fn between(program: &'a Program, argument: ValueId, result: ValueId) -> Option<Self> {
        let mut nodes = BTreeSet::new();
        let mut pending = vec![result];
        while let Some(id) = pending.pop() {
            if id == argument || !nodes.insert(id) {
                continue;
            }
            match &program[id].def {
                _ if nodes.len() > MOST_NODES => return None,
                Def::Const(tensor) => drop(tensor.uniform()?),
                Def::Hint(Hint::Assume(_) | Hint::Guard(..) | Hint::Approx, arguments) => pending.push(arguments[0]),
                Def::Op(Op::Poly | Op::Chebyshev, arguments) => {
                    program[arguments[1]].constant()?;
                    pending.push(arguments[0]);
                }
                Def::Op(
                    Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::Div | Op::Pow | Op::Unary(_) | Op::Binary(_),
                    arguments,
                ) => {
                    pending.extend(arguments);
                }
                _ => return None,
            }
        }
        (result != argument).then_some(Self { program, argument, nodes })
    }

    pub fn eval(&self, points: Vec<f64>) -> Vec<f64> {
        let len = points.len();
        let mut values = HashMap::from([(self.argument, Tensor::vector(points))]);
        let mut last = self.argument;
        for &id in &self.nodes {
            let value = match &self.program[id].def {
                Def::Op(op @ (Op::Poly | Op::Chebyshev), arguments) => {
                    let coeffs = self.program[arguments[1]].constant().expect("the coefficients are constant");
                    op.eval(&[&values[&arguments[0]], coeffs])
                }
                Def::Op(op, arguments) => op.eval(&arguments.iter().map(|at| &values[at]).collect::<Vec<_>>()),
                Def::Const(tensor) => Tensor::scalar(tensor.data()[0]),
                hint => values[&hint.arguments()[0]].clone(),
            };
            values.insert(id, value);
            last = id;
        }
        values[&last].stretched(&[len]).collect()
    }
}

impl Emitter<'_> {
    /// The function may not exist beyond the range, so the margin is only as wide as the polynomial stays tame.
    pub fn custom(&mut self, id: ValueId, f: &Function, x: Argument, tolerance: f64) -> Applied {
        let domain = x.range.hull();
        let sample = |most| Samples::new(most, |points| f.eval(points.into_iter().map(|t| domain.at(t)).collect()));
        // The finest grid measures the error, so that a narrow feature is seen whatever the degree.
        let samples = sample(MAX_DEGREE - 1);
        if samples.range().radius() == 0.0 {
            let constant = Tensor::full(x.range.lo.shape(), samples.range().lo);
            return Some((constant.into(), Demand::slope(Tensor::scalar(0.0))));
        }
        let name = format!("approx {id} within {tolerance:e}");
        let circuit = self.library.find_named(name, |_| samples.fit(tolerance).map(Circuit::from))?;
        let Step::Series(series) = &circuit.stages[0].step else { unreachable!("it is one series") };
        let degree = series.degree().max(2);
        // At this distance beyond 1, no Chebyshev polynomial of the series has grown by more than a third.
        let margin = 1.0 / (4 * degree * degree) as f64;
        let widened = Series::on(&Op::Chebyshev, &Tensor::vector(series.0.clone()), Interval::around(1.0 + margin));
        let claim = Claim { margin, range: samples.range(), slope: widened.slope(), error: circuit.error };
        let demand = Demand {
            slope: Tensor::scalar(claim.slope / domain.radius()),
            margin: Tensor::scalar(margin * domain.radius()),
        };
        let t = self.locate(x.value, domain);
        Some((self.region_on(&t, Interval::around(1.0), &circuit, &claim), demand))
    }
}
