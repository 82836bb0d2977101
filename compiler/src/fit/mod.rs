//! Replaces every function of a secret that is not a polynomial by one that is close enough.
//!
//! [`budget`] or [`groups`] says how close each must be. Its ranges are then mapped to -1 .. 1, where a circuit of
//! Chebyshev series stands in for it, between hints that tell the error analysis its range, slope and error.

mod budget;
pub mod chains;
mod circuit;
mod comparisons;
mod cusps;
mod custom;
mod elementwise;
mod emit;
mod extremes;
pub mod folded;
mod form;
mod groups;
mod inverse;
mod kinks;
mod library;
pub mod merge;
mod pairs;
mod power;
mod quotients;
mod reciprocal;
mod remez;
mod series;
mod shapes;
mod sign;
mod smooth;
mod softmax;
mod sorting;
mod tables;

use std::collections::HashSet;
use std::sync::Arc;

use cer_bundle::clear::{Binary, Op, Tensor, Unary};
use serde::{Deserialize, Serialize};

use crate::tensor::builder::{Builder, Operand};
use crate::tensor::grids::{Grids, Points};
use crate::tensor::interval::{Interval, Number};
use crate::tensor::rewrite::{copy, rewrite};
use crate::tensor::{self, Def, Diagnostic, Hint, Kind, Node, Program, Range, ValueId};
use comparisons::Check;
pub(crate) use cusps::power_of_abs;
use custom::Function;
use elementwise::Accuracy;
use emit::{Deferred, Emitter};
pub use form::Form;
pub(crate) use groups::{Group, Member};
pub use library::Library;
use power::Law;
pub(crate) use shapes::GELU_SLOPE;

/// A looser tolerance is tightened to this share of the result, so that first-order error bounds nearly hold.
const SMALL_ERROR: f64 = 1.0 / 16.0;
/// Covers what a first-order bound omits, since `(1 + e)^n - 1 < 1.1 n e` while `n e` is at most [`SMALL_ERROR`].
const HIGHER_ORDERS: f64 = 1.1;
/// A safety factor on the slope of a product or a quotient, whose other operand carries an error too.
const SLOPE_SAFETY: f64 = 1.25;
/// A norm or a softmax is fitted to at least this relative accuracy, to stay well within [`RELATIVE_SAFETY`].
const LOOSEST_RELATIVE: f64 = 1.0 / 32.0;
/// A safety factor on the size of a power that is fitted to a relative error, since it may exceed the true power.
const RELATIVE_SAFETY: f64 = 1.1;
/// What float64 may add to an input, as a share of its largest element.
const ENCODING_ERROR: f64 = 32.0 * f64::EPSILON;

/// Whether [`approximate`] has anything to replace.
pub fn is_needed(program: &Program) -> bool {
    program.nodes.iter().any(|node| is_function(program, node) || matches!(node.def, Def::Hint(Hint::Approx, _)))
}

/// What the approximations may miss by.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Budget {
    /// This share of each `within`, in the worst case.
    Analysed(f64),
    /// For each use in the [groups](Functions::groups), or one for all, this share of a function's size.
    Relative(Vec<f64>),
}

impl Budget {
    pub fn scaled(&self, factor: f64) -> Self {
        match self {
            Self::Analysed(share) => Self::Analysed(share * factor),
            Self::Relative(shares) => Self::Relative(shares.iter().map(|share| share * factor).collect()),
        }
    }
}

/// How a series is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    /// As products and sums, for the packer.
    Products,
    /// By `chebyshev`, which is far quicker to interpret.
    Whole,
}

/// The program with polynomials alone on secrets. In exact arithmetic each output is within `share` of its `within`.
pub fn approximate(program: &Program, share: f64) -> Result<Program, Diagnostic> {
    Functions::new(program, Form::default())?.replace(
        &Budget::Analysed(share),
        Spelling::Products,
        &mut Library::default(),
    )
}

/// A program whose functions are about to be replaced, perhaps under several budgets.
pub(crate) struct Functions {
    /// The program with each function in its best form. Dead nodes are dropped, so that none of them is refused.
    pub program: Program,
    /// The range of each node. It is empty where the program has no functions.
    ranges: Vec<Range>,
    form: Form,
}

impl Functions {
    pub fn new(written: &Program, form: Form) -> Result<Self, Diagnostic> {
        let mut program = written.clone();
        rewrite(&mut program, |builder, _, node, replacements| match squared_under_root(written, node) {
            Some(x) => builder.op(Op::Unary(Unary::Abs), &[&replacements[x.index()]], node.origin),
            None => copy(builder, node, replacements),
        });
        let ranges = if is_needed(&program) { tensor::tight_ranges(&program)? } else { Vec::new() };
        Ok(Self { program, ranges, form })
    }

    /// The uses that a [`Budget::Relative`] has shares for.
    pub fn groups(&self) -> Vec<Group> {
        groups::find(&Fitter::new(self, &mut Library::default(), Spelling::Whole))
    }

    /// Of each use, under these relative shares.
    pub fn depths(&self, shares: &[f64], library: &mut Library) -> Vec<usize> {
        library.begin(true, self.form.is_wide);
        groups::depths(&mut Fitter::new(self, library, Spelling::Products), shares)
    }

    /// The program with polynomials in place of its functions. They come from `library`, which fits any that it lacks.
    pub fn replace(&self, budget: &Budget, spelling: Spelling, library: &mut Library) -> Result<Program, Diagnostic> {
        let mut result = self.program.clone();
        library.begin(matches!(budget, Budget::Relative(_)), self.form.is_wide);
        if !is_needed(&result) {
            return Ok(result);
        }
        let mut fitter = Fitter::new(self, library, spelling);
        let tolerances = match budget {
            Budget::Analysed(share) => budget::tolerances(&mut fitter, *share)?,
            Budget::Relative(shares) => groups::tolerances(&fitter, shares),
        };
        let is_fitted =
            |&(_, activation): &(ValueId, ValueId)| self.form.folds && tolerances[activation.index()].is_some();
        let deferred: HashSet<_> = folded::guards(&self.program).filter(is_fitted).map(|(guard, _)| guard).collect();
        let mut refusal = None;
        rewrite(&mut result, |builder, id, node, replacements| {
            if deferred.contains(&id) {
                return replacements[node.def.arguments()[0].index()].clone();
            }
            let values: Vec<_> = fitter.arguments(id).iter().map(|at| replacements[at.index()].clone()).collect();
            // An earlier replacement may have left no secret here, as `relu` of what is always negative does.
            let secret = values.iter().any(|value| builder.kind(value) == Kind::Secret);
            let Some(tolerance) = tolerances[id.index()].as_ref().filter(|_| secret) else {
                return match node.def {
                    Def::Hint(Hint::Approx, ref arguments) => replacements[arguments[0].index()].clone(),
                    _ => copy(builder, node, replacements),
                };
            };
            let guard = fitter.arguments(id).first().filter(|guard| deferred.contains(guard));
            let guard = guard.map(|&guard| Deferred::of(&self.program, &self.program[guard]));
            fitter.lower(builder, id, &values, tolerance, guard).map(|lowered| lowered.value).unwrap_or_else(|error| {
                refusal.get_or_insert(error);
                copy(builder, node, replacements)
            })
        });
        refusal.map_or(Ok(result), Err)
    }
}

/// The `x` of `sqrt(x * x)`. Its `abs` has a slope of 1, where a root at zero magnifies errors without bound.
fn squared_under_root(program: &Program, node: &Node) -> Option<ValueId> {
    let Def::Op(Op::Unary(Unary::Sqrt), argument) = &node.def else { return None };
    let Def::Op(op, both) = &program[argument[0]].def else { return None };
    let is_two = |exponent: &Arc<Tensor>| exponent.shape().is_empty() && exponent.data() == [2.0];
    let square = match op {
        Op::Mul => both[0] == both[1],
        Op::Pow => program[both[1]].constant().is_some_and(is_two),
        _ => false,
    };
    square.then(|| both[0])
}

/// Whether the node applies to a secret something that is not a polynomial.
pub(crate) fn is_function(program: &Program, node: &Node) -> bool {
    let (Def::Op(op, arguments), Kind::Secret) = (&node.def, node.kind) else { return false };
    match op {
        Op::Pow => {
            program[arguments[1]].constant().is_some_and(|p| p.data().iter().any(|&p| p < 0.0 || p.fract() != 0.0))
        }
        Op::Div | Op::Unary(_) | Op::Binary(_) | Op::Max { .. } | Op::Min { .. } => true,
        Op::Softmax { .. } | Op::Argmax { .. } | Op::Normalize { .. } => true,
        Op::Lookup | Op::Ranked { .. } | Op::Inverse => true,
        _ => false,
    }
}

#[derive(Clone, Copy)]
struct Argument<'a> {
    value: &'a Operand,
    range: &'a Range,
}

/// What is known of one use of a function, besides ranges.
struct Use {
    /// The points that all elements of its first argument lie on. Those of a comparison count only if they decide it.
    points: Points,
    /// About the least error that this argument can have. It is infinite after an approximation.
    floor: f64,
    check: Option<Check>,
    /// Its [`Program::log_sums`], or none.
    log_sums: Vec<Interval>,
}

/// What a replacement asks of an argument. For an element-wise function, both tensors broadcast to the result.
#[derive(Clone)]
struct Demand {
    /// What the argument's error is multiplied by.
    slope: Tensor,
    /// The most that the error may be.
    margin: Tensor,
}

impl Demand {
    fn slope(slope: Tensor) -> Self {
        Self { slope, margin: Tensor::scalar(f64::INFINITY) }
    }
}

struct Lowered {
    value: Operand,
    /// One demand for each argument that can be secret. Only [`Budget::Analysed`] reads them.
    demands: Vec<Demand>,
}

struct Fitter<'a> {
    program: &'a Program,
    ranges: &'a [Range],
    /// For each node, the user's function if the node is an `approx` that can be one polynomial.
    functions: Vec<Option<Function<'a>>>,
    grids: Grids,
    /// [`Use::floor`], for each node.
    floors: Vec<f64>,
    library: &'a mut Library,
    spelling: Spelling,
}

impl<'a> Fitter<'a> {
    fn new(Functions { program, ranges, .. }: &'a Functions, library: &'a mut Library, spelling: Spelling) -> Self {
        let function = |node: &Node| match &node.def {
            Def::Hint(Hint::Approx, arguments) => Function::between(program, arguments[1], arguments[0]),
            _ => None,
        };
        let functions = program.nodes.iter().map(function).collect();
        let mut floors: Vec<f64> = Vec::new();
        for (node, range) in program.nodes.iter().zip(ranges) {
            let own = match node.def {
                Def::Hint(Hint::Approx, _) => f64::INFINITY,
                _ if is_function(program, node) => f64::INFINITY,
                Def::Input(_) if node.kind == Kind::Secret => ENCODING_ERROR * range.magnitude(),
                _ => 0.0,
            };
            floors.push(node.def.arguments().iter().map(|argument| floors[argument.index()]).fold(own, f64::max));
        }
        Self { program, ranges, functions, grids: Grids::new(program), floors, library, spelling }
    }

    fn use_of(&self, id: ValueId) -> Use {
        let node = &self.program[id];
        let x = self.arguments(id)[0];
        let is_undecided = node.is_comparison() && !self.grids.is_decided(self.program, node);
        let may_be_guarded = is_undecided || matches!(node.def, Def::Op(Op::Inverse | Op::Softmax { .. }, _));
        Use {
            points: if is_undecided { Points::ANY } else { self.grids.of(self.program, x).common() },
            floor: self.floors[x.index()],
            check: may_be_guarded.then(|| Check::of(self.program, self.ranges, id)).flatten(),
            log_sums: self.program.log_sums.get(&node.origin).cloned().unwrap_or_default(),
        }
    }

    fn is_approximated(&self, id: ValueId) -> bool {
        self.functions[id.index()].is_some() || is_function(self.program, &self.program[id])
    }

    /// The values that the node's replacement is made from.
    fn arguments(&self, id: ValueId) -> &'a [ValueId] {
        match &self.program[id].def {
            Def::Hint(Hint::Approx, arguments) if self.functions[id.index()].is_some() => &arguments[1..],
            Def::Hint(_, arguments) => &arguments[..1],
            _ if let Some((x, _)) = cusps::find(self.program, self.ranges, &self.program[id]) => x,
            def => def.arguments(),
        }
    }

    /// The node's replacement, written into a scratch program.
    fn alone(&mut self, id: ValueId, tolerance: &Tensor) -> Result<(Program, Lowered), Diagnostic> {
        let mut scratch = Builder::default();
        let mut stand_in = |&argument: &ValueId| match &self.program[argument] {
            Node { def: Def::Const(tensor), .. } => Operand::Const(tensor.clone()),
            node => {
                scratch.program.nodes.push(Node { def: Def::Input(0), ..node.clone() });
                Operand::Value(ValueId::new(scratch.program.nodes.len() - 1))
            }
        };
        let values: Vec<_> = self.arguments(id).iter().map(&mut stand_in).collect();
        let lowered = self.lower(&mut scratch, id, &values, tolerance, None)?;
        Ok((scratch.program, lowered))
    }

    fn lower(
        &mut self,
        builder: &mut Builder,
        id: ValueId,
        values: &[Operand],
        tolerance: &Tensor,
        deferred: Option<Deferred>,
    ) -> Result<Lowered, Diagnostic> {
        let node = &self.program[id];
        let ids = self.arguments(id);
        let arguments: Vec<_> =
            values.iter().zip(ids).map(|(value, at)| Argument { value, range: &self.ranges[at.index()] }).collect();
        let own = self.use_of(id);
        let emitter =
            &mut Emitter { builder, library: self.library, origin: node.origin, spelling: self.spelling, deferred };
        let result = &self.ranges[id.index()];
        let of_one = |(value, demand)| Lowered { value, demands: vec![demand] };
        let lowered = match (&node.def, &self.functions[id.index()]) {
            _ if let Some((_, power)) = cusps::find(self.program, self.ranges, node) => {
                emitter.cusp(arguments[0], power, tolerance).map(of_one)
            }
            (Def::Op(op, _), _) => emitter.operation(op, &arguments, result, tolerance, &own),
            (_, function) => (function.as_ref())
                .and_then(|function| emitter.custom(id, function, arguments[0], tolerance.min()))
                .map(of_one),
        };
        let Some(Lowered { value, demands }) = lowered else {
            let subject = usize::from(matches!(node.def, Def::Op(Op::Div | Op::Normalize { .. }, _)));
            return Err(refusal(self.program, node, arguments[subject].range, tolerance.min()));
        };
        emitter.settle_guard(&values[0]);
        let value = emitter.broadcast(&value, &node.shape);
        Ok(Lowered { value: emitter.bound(&value, result), demands })
    }
}

fn refusal(program: &Program, node: &Node, range: &Range, tolerance: f64) -> Diagnostic {
    let what = node.describe();
    let range = range.hull();
    let tolerance = Number(tolerance);
    let message = format!("{what} cannot be approximated within {tolerance} for values in {range}");
    let help = match node.def {
        Def::Op(Op::Binary(Binary::Sign | Binary::Step) | Op::Argmax { .. }, _) => {
            "give a larger `gap` or `within`, or narrow the argument with `assume`"
        }
        Def::Op(Op::Binary(Binary::Greater | Binary::Equal | Binary::Floor) | Op::Lookup | Op::Ranked { .. }, _) => {
            "declare the inputs with a coarser grid or a narrower range, or give a larger `within`"
        }
        Def::Op(Op::Normalize { .. }, _) => {
            "give a larger `within` or `eps`, or `variance=[lo, hi]` to `assume` a range"
        }
        Def::Hint(..) => {
            "give a larger `within`, narrow the argument with `assume`, or call the function without `approx`"
        }
        _ => "give a larger `within`, or narrow the argument with `assume`",
    };
    program.error(node.origin, message).note("that tolerance is its share of what the outputs allow").help(help)
}

impl Emitter<'_> {
    /// `result` is the range of the true value.
    fn operation(
        &mut self,
        op: &Op,
        arguments: &[Argument],
        result: &Range,
        tolerance: &Tensor,
        own: &Use,
    ) -> Option<Lowered> {
        let check = own.check.as_ref();
        let x = arguments[0];
        let last = arguments[arguments.len() - 1];
        let shape = result.lo.shape();
        let all = Tensor::scalar(1.0);
        let absolute = Accuracy::Absolute(tolerance);
        let stretched =
            |emitter: &mut Self| (emitter.broadcast(x.value, shape), x.range.monotone(|end| end.broadcast_to(shape)));
        let (value, demand) = match op {
            Op::Div => return self.divide([x, last], result, tolerance),
            Op::Normalize { .. } => return self.normalize([x, last], result, tolerance),
            Op::Softmax { axis } => return self.softmax(x, arguments.get(1).copied(), *axis, tolerance.min(), own),
            Op::Pow => {
                let (value, range) = &stretched(self);
                self.power(Argument { value, range }, &last.range.lo, tolerance)
            }
            Op::Binary(f) if f.is_comparison() => {
                let (value, range) = &stretched(self);
                self.compare(*f, Argument { value, range }, &last.range.lo, tolerance.min(), own)
            }
            Op::Lookup => self.look_up(x, &last.range.lo, tolerance.min(), own.floor),
            Op::Ranked { ranks } => self.ranked(x, ranks, own.points, tolerance.min()),
            Op::Inverse => self.inverse(x, last.range.magnitude(), tolerance.min(), check),
            Op::Binary(f) => self.extreme_of(if *f == Binary::Maximum { 1.0 } else { -1.0 }, [x, last], tolerance),
            Op::Unary(Unary::Relu) => {
                let zero = Arc::new(Tensor::scalar(0.0));
                let zero =
                    Argument { value: &Operand::Const(zero.clone()), range: &Range { lo: zero.clone(), hi: zero } };
                self.extreme_of(1.0, [x, zero], tolerance)
            }
            Op::Unary(Unary::Abs) => self.abs(x, tolerance, Some(0.0)),
            Op::Unary(Unary::Exp) => self.exp(x, tolerance),
            Op::Unary(Unary::Log) => self.law(Law::Log, x, &all, absolute),
            Op::Unary(Unary::Sqrt) => self.law(Law::Power(0.5), x, &all, absolute),
            Op::Unary(Unary::Rsqrt) => self.law(Law::Power(-0.5), x, &all, absolute),
            Op::Unary(f) => self.smooth(*f, x, tolerance.min()),
            Op::Argmax { axis } => self.argmax(x, *axis, last.range.lo.min(), tolerance.min(), check),
            Op::Max { axes } | Op::Min { axes } => {
                let direction = if matches!(op, Op::Max { .. }) { 1.0 } else { -1.0 };
                let has_contest = x.range.hull().radius() > tolerance.min();
                let (value, demand) = match pairs::heats(x.range.lo.shape(), axes)
                    .filter(|_| has_contest && self.library.takes_wide_way())
                {
                    Some(heats) => self.extreme_by_pairs(direction, x, axes, &heats, tolerance.min())?,
                    None => self.extreme_over(direction, x, axes, tolerance.min(), true)?,
                };
                Some((self.reshape(&value, shape), demand))
            }
            _ => unreachable!("`{}` is a polynomial", op.name()),
        }?;
        Some(Lowered { value, demands: vec![demand; 2] })
    }
}
