//! Interval analysis, element by element, with the check of each function's domain.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::Premise;
use cer_bundle::clear::shape::broadcast_indices;
use cer_bundle::clear::{Binary, Op, Tensor, Unary};
use cer_bundle::interrupt::checkpoint;

use super::chebyshev::{Series, growth};
use super::interval::Interval;
use super::relations::{self, Relations};
use super::{Def, Diagnostic, Hint, Node, Program, RANGE_SLACK, Sharpness, ValueId, thin};
use crate::ckks::sine;

/// A root's argument may dip below zero by so many [`RANGE_SLACK`]s: a safety margin, since products compound slack.
const NEGATIVE_SLACKS: f64 = 16.0;

/// Bounds on each element. Both are finite, and have the node's shape unless it is [`thin`].
#[derive(Clone, Debug)]
pub struct Range {
    pub lo: Arc<Tensor>,
    pub hi: Arc<Tensor>,
}

impl Range {
    /// The largest absolute value that any element can have.
    pub fn magnitude(&self) -> f64 {
        (-self.lo.min()).max(self.hi.max()).max(0.0)
    }

    pub(crate) fn collect(shape: &[usize], intervals: impl Iterator<Item = Interval>) -> Self {
        let (lo, hi) = intervals.map(|x| (x.lo, x.hi)).unzip();
        Self { lo: Arc::new(Tensor::new(shape.to_vec(), lo)), hi: Arc::new(Tensor::new(shape.to_vec(), hi)) }
    }

    pub(crate) fn full(shape: &[usize], x: Interval) -> Self {
        Self { lo: Arc::new(Tensor::full(shape, x.lo)), hi: Arc::new(Tensor::full(shape, x.hi)) }
    }

    pub(crate) fn at(&self, index: usize) -> Interval {
        Interval { lo: self.lo.data()[index], hi: self.hi.data()[index] }
    }

    /// The least interval that holds every element's.
    pub(crate) fn hull(&self) -> Interval {
        Interval { lo: self.lo.min(), hi: self.hi.max() }
    }

    /// The largest absolute value of each element.
    pub(crate) fn magnitudes(&self) -> Tensor {
        self.lo.zip(&self.hi, |lo, hi| lo.abs().max(hi.abs()))
    }

    /// A bound on the norm of each matrix over the last two axes: the largest root of a sum of squares.
    pub(crate) fn matrix_norm(&self) -> f64 {
        let rank = self.lo.shape().len();
        libm::sqrt(Op::Sum { axes: vec![rank - 2, rank - 1] }.eval(&[&self.magnitudes().map(|size| size * size)]).max())
    }

    /// A number from each element's interval.
    pub(crate) fn measure(&self, f: impl Fn(Interval) -> f64) -> Tensor {
        self.lo.zip(&self.hi, |lo, hi| f(Interval { lo, hi }))
    }

    /// The range of a result that never falls as this value rises.
    pub(crate) fn monotone(&self, f: impl Fn(&Tensor) -> Tensor) -> Self {
        Self { lo: Arc::new(f(&self.lo)), hi: Arc::new(f(&self.hi)) }
    }

    pub(crate) fn stretched(&self, shape: &[usize]) -> impl Iterator<Item = Interval> + use<'_> {
        broadcast_indices(self.lo.shape(), shape).map(|index| self.at(index))
    }
}

/// The range of every node, for inputs in their ranges (with [`RANGE_SLACK`]) and where every `assume` holds.
pub fn ranges(program: &Program) -> Result<Vec<Range>, Diagnostic> {
    ranges_with(program, |_, range, _| range)
}

/// As [`ranges`]. `revise` is given each node's range or refusal, with the ranges so far, and gives the one that stands.
pub(crate) fn ranges_with(
    program: &Program,
    mut revise: impl FnMut(ValueId, Result<Range, Diagnostic>, &[Range]) -> Result<Range, Diagnostic>,
) -> Result<Vec<Range>, Diagnostic> {
    let mut ranges: Vec<Range> = Vec::with_capacity(program.nodes.len());
    let mut regions = Regions::default();
    let is_thin = thin::find(program);
    for (id, node) in program.values() {
        checkpoint();
        let range = regions.range(node, &ranges).map_or_else(|| range_of(program, id, &ranges, &is_thin), Ok);
        ranges.push(revise(id, range, &ranges)?);
    }
    Ok(ranges)
}

pub(super) fn range_of(
    program: &Program,
    id: ValueId,
    ranges: &[Range],
    is_thin: &[bool],
) -> Result<Range, Diagnostic> {
    let node = &program[id];
    let arguments: Vec<_> = node.def.arguments().iter().map(|argument| &ranges[argument.index()]).collect();
    let range = match &node.def {
        _ if is_thin[id.index()] => Range::full(&[], thin::interval(program, node, &arguments)),
        Def::Mapped(_) => Range::full(&node.shape, thin::interval(program, node, &arguments)),
        Def::Const(tensor) => Range { lo: tensor.clone(), hi: tensor.clone() },
        Def::Input(index) => {
            let input = &program.inputs[*index];
            Range::collect(&node.shape, declared(&input.lo, &input.hi, &node.shape))
        }
        Def::Hint(Hint::Assume(premise), _) => assumed(program, node, *premise, &arguments)?,
        Def::Hint(Hint::Bootstrap | Hint::Approx | Hint::Guard(..), _) => arguments[0].clone(),
        Def::Hint(Hint::Sine, _) => {
            arguments[0].monotone(|end| end.map(|slot| sine::of_slot(slot.clamp(-sine::SIZE, sine::SIZE))))
        }
        Def::Hint(Hint::Enter | Hint::Bound | Hint::Doubt, _) => clamped(arguments[0], arguments[1], arguments[2]),
        Def::Hint(Hint::Leave, _) => clamped(arguments[0], arguments[2], arguments[3]),
        Def::Op(Op::MatMul, both) if is_thin[both[1].index()] => {
            thin::product(arguments[0], arguments[1].hull(), &node.shape)
        }
        Def::Op(Op::MatMul, both) if is_thin[both[0].index()] => {
            thin::query(arguments[0].hull(), arguments[1], &node.shape)
        }
        Def::Op(op, values) => {
            check_domain(program, node, op, &arguments)?;
            let naive = transfer(op, &arguments, values.first() == values.get(1), &node.shape);
            let related = Relations { program, ranges }.range(node, &naive);
            related.map(|related| clamped(&naive, &related, &related)).unwrap_or(naive)
        }
    };
    if !range.lo.is_finite() || !range.hi.is_finite() {
        let error = program.error(node.origin, "the range of this value grows beyond float64");
        return Err(error.help("narrow the input ranges, or bound an earlier value with `assume`"));
    }
    Ok(range)
}

/// A region has hundreds of nodes whose ranges matter to no one, so each gets one interval for all its elements, and
/// nodes of like size share their tensors.
#[derive(Default)]
struct Regions {
    /// For each node so far, its interval if it lies in a region.
    hulls: Vec<Option<Interval>>,
    /// The ranges that nodes share, by shape and power of two.
    shared: HashMap<(Vec<usize>, i32), Range>,
}

impl Regions {
    /// The node's range, if it lies in a region. It must be called for every node, in order.
    fn range(&mut self, node: &Node, ranges: &[Range]) -> Option<Range> {
        let arguments = node.def.arguments();
        let inside = arguments.iter().any(|argument| self.hulls[argument.index()].is_some());
        let of = |at: usize| self.hulls[arguments[at].index()].unwrap_or_else(|| ranges[arguments[at].index()].hull());
        let hull = match &node.def {
            Def::Hint(Hint::Enter, _) => Some(of(1).hull(of(2)).widened(of(3).hi)),
            _ if !inside => None,
            Def::Hint(Hint::Sine, _) => Some(Interval::around(1.0)),
            Def::Hint(Hint::Bound, _) => Some(of(0).clamp(of(1).hull(of(2)))),
            Def::Op(Op::Add, _) => Some(of(0) + of(1)),
            Def::Op(Op::Sub, _) => Some(of(0) - of(1)),
            Def::Op(Op::Mul, _) if arguments[0] == arguments[1] => Some(of(0).square()),
            Def::Op(Op::Mul, _) => Some(of(0) * of(1)),
            _ => None,
        };
        self.hulls.push(hull.filter(|hull| hull.magnitude() < f64::MAX / 2.0));
        let (_, exponent) = libm::frexp(self.hulls[self.hulls.len() - 1]?.magnitude());
        let full = || Range::full(&node.shape, Interval::around(libm::ldexp(1.0, exponent)));
        Some(self.shared.entry((node.shape.clone(), exponent)).or_insert_with(full).clone())
    }
}

fn declared<'a>(lo: &'a Tensor, hi: &'a Tensor, shape: &[usize]) -> impl Iterator<Item = Interval> + use<'a> {
    lo.stretched(shape).zip(hi.stretched(shape)).map(|(lo, hi)| Interval { lo, hi }.with_slack())
}

pub(super) fn clamped(x: &Range, lo: &Range, hi: &Range) -> Range {
    let shape = x.lo.shape();
    let bounds = lo.stretched(shape).zip(hi.stretched(shape)).map(|(lo, hi)| Interval { lo: lo.lo, hi: hi.hi });
    Range::collect(shape, x.stretched(shape).zip(bounds).map(|(x, bounds)| x.clamp(bounds)))
}

fn assumed(program: &Program, node: &Node, premise: Premise, arguments: &[&Range]) -> Result<Range, Diagnostic> {
    let pairs = || arguments[0].stretched(&node.shape).zip(declared(&arguments[1].lo, &arguments[2].hi, &node.shape));
    if let Some((x, bounds)) = pairs().find(|(x, bounds)| x.hi < bounds.lo || x.lo > bounds.hi) {
        let name = premise.name();
        let message = format!("this `{name}` can never hold: it says {bounds} of a value that ranges over {x}");
        return Err(program.error(node.origin, message));
    }
    Ok(Range::collect(&node.shape, pairs().map(|(x, bounds)| x.clamp(bounds))))
}

#[derive(Clone, Copy)]
enum Domain {
    Any,
    NotNegative,
    NotZero,
    Positive,
}

impl Domain {
    fn of_power(exponent: f64) -> Self {
        match (exponent.fract() == 0.0, exponent < 0.0) {
            (true, false) => Self::Any,
            (true, true) => Self::NotZero,
            (false, false) => Self::NotNegative,
            (false, true) => Self::Positive,
        }
    }

    /// What the domain asks, if `x` leaves it.
    fn violation(self, x: Interval) -> Option<&'static str> {
        match self {
            // The inputs' slack alone must not refuse `sqrt(1 - x * x)`.
            Self::NotNegative if x.lo < -NEGATIVE_SLACKS * RANGE_SLACK * x.hi => Some("values that are not negative"),
            Self::NotZero if x.contains(0.0) => Some("values that are not zero"),
            Self::Positive if x.lo <= 0.0 => Some("positive values"),
            _ => None,
        }
    }
}

fn check_domain(program: &Program, node: &Node, op: &Op, arguments: &[&Range]) -> Result<(), Diagnostic> {
    let (which, domain, subject) = match op {
        Op::Unary(Unary::Log | Unary::Rsqrt) => (0, Some(Domain::Positive), node.describe()),
        Op::Unary(Unary::Sqrt) => (0, Some(Domain::NotNegative), node.describe()),
        Op::Normalize { .. } => (1, Some(Domain::Positive), format!("the root in {}", node.describe())),
        Op::Div => (1, Some(Domain::NotZero), "a divisor".to_owned()),
        Op::Pow => (0, None, "this power".to_owned()),
        _ => return Ok(()),
    };
    let last = arguments[arguments.len() - 1];
    let fault = arguments[which]
        .stretched(&node.shape)
        .zip(last.stretched(&node.shape))
        .find_map(|(x, exponent)| Some((x, domain.unwrap_or_else(|| Domain::of_power(exponent.lo)).violation(x)?)));
    let Some((x, needs)) = fault else { return Ok(()) };
    let error = program.error(node.origin, format!("{subject} needs {needs}, but this ranges over {x}"));
    Err(error.help(match op {
        Op::Normalize { .. } => "give a positive `eps`, or `variance=[lo, hi]` to `assume` a range",
        Op::Div => {
            "narrow the input ranges, or wrap the value in `assume(value, lo, hi)` if you know more; \
             for a divisor of either sign, write `a / b` as `a * b / (b * b)`"
        }
        _ => "narrow the input ranges, or wrap the value in `assume(value, lo, hi)` if you know more",
    }))
}

/// The range of `op`'s result. `twice` says that its first two arguments are one value.
pub(super) fn transfer(op: &Op, arguments: &[&Range], twice: bool, shape: &[usize]) -> Range {
    let a = arguments[0];
    let b = arguments[arguments.len() - 1];
    let map = |f: &dyn Fn(Interval) -> Interval| Range::collect(shape, a.stretched(shape).map(f));
    let zip = |f: &dyn Fn(Interval, Interval) -> Interval| {
        Range::collect(shape, a.stretched(shape).zip(b.stretched(shape)).map(|(a, b)| f(a, b)))
    };
    let not_negative = Interval { lo: 0.0, hi: f64::INFINITY };
    match op {
        Op::Add => zip(&|a, b| a + b),
        Op::Sub => zip(&|a, b| a - b),
        Op::Neg => map(&|x| -x),
        Op::Mul if twice => map(&Interval::square),
        Op::Mul => zip(&|a, b| a * b),
        Op::Div => zip(&|a, b| a * b.reciprocal()),
        Op::Pow => zip(&|x, e| if e.lo.fract() == 0.0 { x } else { x.clamp(not_negative) }.pow(e.lo)),
        Op::Unary(Unary::Sqrt) => map(&|x| x.clamp(not_negative).apply(Unary::Sqrt)),
        Op::Unary(f) => map(&|x| x.apply(*f)),
        Op::Binary(f @ (Binary::Sign | Binary::Step)) => zip(&|x, gap| Interval {
            lo: f.eval(if x.lo >= gap.lo { 1.0 } else { -1.0 }, 1.0),
            hi: f.eval(if x.hi <= -gap.lo { -1.0 } else { 1.0 }, 1.0),
        }),
        Op::Binary(Binary::Greater) => {
            // An open gap is a negative count of bits.
            zip(&|x, gap| Interval { lo: f64::from(x.lo > gap.lo.max(0.0)), hi: f64::from(x.hi > -gap.lo.max(0.0)) })
        }
        Op::Binary(Binary::Equal) | Op::Argmax { .. } => Range::full(shape, Interval { lo: 0.0, hi: 1.0 }),
        Op::Lookup => {
            let width = b.lo.shape()[1];
            let [first, last] = [a.lo.min(), a.hi.max()].map(|end| (end.round() as usize).min(width - 1));
            let hull = |row: &[f64]| {
                row[first..=last].iter().fold(Interval::point(row[first]), |all, &x| all.hull(Interval::point(x)))
            };
            Range::collect(shape, b.lo.data().chunks(width).flat_map(|row| std::iter::repeat_n(hull(row), a.lo.len())))
        }
        // Its guard is raised before an element is larger.
        Op::Inverse => Range::full(shape, Interval::around(Sharpness::BLUNT.reach() * b.magnitude())),
        // These never fall as an argument rises.
        Op::Binary(Binary::Maximum | Binary::Minimum | Binary::Floor)
        | Op::Ranked { .. }
        | Op::Sum { .. }
        | Op::Max { .. }
        | Op::Min { .. }
        | Op::Move(_) => {
            let end = |pick: fn(&Range) -> &Tensor| op.eval(&arguments.iter().map(|x| pick(x)).collect::<Vec<_>>());
            Range { lo: Arc::new(end(|x| &x.lo)), hi: Arc::new(end(|x| &x.hi)) }
        }
        Op::MatMul | Op::Conv2d { .. } if a.lo == a.hi || b.lo == b.hi => {
            let known_first = a.lo == a.hi;
            let (known, x) = if known_first { (a, b) } else { (b, a) };
            let rising = known.lo.map(|w| w.max(0.0));
            let falling = known.lo.map(|w| w.min(0.0));
            let product = |w, x| op.eval(&if known_first { [w, x] } else { [x, w] });
            let end = |own, other| Arc::new(product(&rising, own).zip(&product(&falling, other), |a, b| a + b));
            Range { lo: end(&x.lo, &x.hi), hi: end(&x.hi, &x.lo) }
        }
        Op::MatMul | Op::Conv2d { .. } => {
            let mut sums = vec![Interval::point(0.0); shape.iter().product()];
            op.for_each_term(a.lo.shape(), b.lo.shape(), |out, i, j| {
                sums[out] = sums[out] + if twice && i == j { a.at(i).square() } else { a.at(i) * b.at(j) };
            });
            Range::collect(shape, sums.into_iter())
        }
        Op::Poly | Op::Chebyshev => {
            let basis = |x: Interval, k: usize| match op {
                Op::Poly => x.pow(k as f64),
                _ => Interval::around(growth(k, x.magnitude())),
            };
            let known = (b.lo == b.hi).then(|| Series::on(op, &b.lo, a.hull()).range());
            map(&|x| {
                let terms = (1..b.lo.len()).fold(b.at(0), |sum, k| sum + b.at(k) * basis(x, k));
                known.filter(|known| known.magnitude().is_finite()).map_or(terms, |known| terms.clamp(known))
            })
        }
        Op::Softmax { axis } => relations::softmax(a, arguments.get(1).copied(), *axis),
        Op::Normalize { centred } => {
            // x_i^2 <= n mean(x^2) <= n v, and n - 1 will do if the others must balance x_i.
            let limit = shape.last().map_or(1.0, |&n| libm::sqrt((n - usize::from(*centred)) as f64));
            zip(&|x, v| (x * v.apply(Unary::Rsqrt)).clamp(Interval { lo: -limit, hi: limit }))
        }
    }
}
