//! Tighter ranges for the layers of a network, by affine arithmetic.
//!
//! Intervals forget that the elements of a layer move together, so they widen several times with each. Here an element is
//! a centre plus a sum of multiples of *symbols*, which each lie in -1 .. 1: one for each element of an input, and one for what
//! each function bends. Where there are few inputs, their box is also cut into parts, which bend less.

use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::clear::shape::broadcast_indices;
use cer_bundle::clear::{Op, Tensor, Unary};

use super::interval::Interval;
use super::ranges::ranges_with;
use super::{Def, Diagnostic, Hint, Kind, Node, Program, Range, ValueId, ranges};
use crate::front::limits;

/// The most products in one pass over a program, and in those over the parts of its box.
const MOST_WORK: usize = 1 << 30;
const MOST_WORK_ON_PARTS: usize = 1 << 28;
/// A pass costs at least as much as so many products for each element, for its intervals.
const ELEMENT_WORK: usize = 256;
/// The most multiples in all the values of a program.
const MOST_MULTIPLES: usize = 1 << 25;
const MOST_CUTS: u32 = 10;
/// A share of an element's size that covers float64's rounding in its sums.
const ROUNDING: f64 = 1e-9;

/// For each element in turn: its centre, and its multiples of the symbols that there were when it was made.
struct Affine {
    width: usize,
    numbers: Vec<f64>,
}

impl Affine {
    fn zeros(elements: usize, width: usize) -> Self {
        Self { width, numbers: vec![0.0; elements * width] }
    }

    fn element(&mut self, at: usize) -> &mut [f64] {
        &mut self.numbers[at * self.width..][..self.width]
    }

    fn add(&mut self, to: usize, weight: f64, other: &Self, from: usize) {
        let terms = &other.numbers[from * other.width..][..other.width];
        self.element(to).iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
    }

    fn intervals(&self) -> impl Iterator<Item = Interval> {
        self.numbers.chunks(self.width).map(|own| {
            let radius: f64 = own[1..].iter().map(|multiple| multiple.abs()).sum();
            Interval::point(own[0]).widened(radius + ROUNDING * (radius + own[0].abs()))
        })
    }
}

fn len(node: &Node) -> usize {
    node.shape.iter().product()
}

/// Whether it is a sum of multiples of its secrets' elements and of constants.
fn is_linear(program: &Program, node: &Node) -> bool {
    let kinds = || node.def.arguments().iter().map(|&argument| program[argument].kind);
    match node.def {
        Def::Op(Op::Add | Op::Sub | Op::Neg | Op::Sum { .. } | Op::Move(_), _) => {
            kinds().all(|kind| kind != Kind::Public)
        }
        Def::Op(Op::Mul | Op::MatMul | Op::Conv2d { .. }, _) => kinds().any(|kind| kind == Kind::Const),
        Def::Hint(Hint::Bound | Hint::Bootstrap | Hint::Approx | Hint::Guard(..), _) => true,
        _ => false,
    }
}

/// As [`ranges`], and no wider.
pub fn tight_ranges(program: &Program) -> Result<Vec<Range>, Diagnostic> {
    let plain = ranges(program)?;
    let Some(work) = work(program) else { return Ok(plain) };
    let is_input = |node: &Node| matches!(node.def, Def::Input(_)) && node.kind == Kind::Secret;
    let inputs: usize = program.nodes.iter().filter(|node| is_input(node)).map(len).sum();
    // Cuts are of little use unless each element gets one.
    let cuts = Some((MOST_WORK_ON_PARTS / work).max(1).ilog2().min(MOST_CUTS) as usize)
        .filter(|&cuts| cuts >= inputs)
        .unwrap_or(0);
    let on_part = |part: usize| {
        let mut pass = Pass { program, forms: Vec::new(), width: 1 };
        let mut element = 0;
        let mut cut = |whole: Interval| {
            let halve =
                |x: Interval, cut: usize| Interval::between(x.middle(), if part >> cut & 1 == 0 { x.lo } else { x.hi });
            element += 1;
            (element - 1..cuts).step_by(inputs).fold(whole, halve)
        };
        ranges_with(program, |id, range, before| {
            let node = &program[id];
            let range = range?;
            let range = if is_input(node) {
                Range::collect(&node.shape, range.stretched(&node.shape).map(&mut cut))
            } else {
                range
            };
            Ok(pass.revise(id, range, before))
        })
    };
    let mut all = on_part(0);
    for part in 1..1 << cuts {
        let join = |(a, b): (&Range, Range)| Range {
            lo: a.lo.zip(&b.lo, f64::min).into(),
            hi: a.hi.zip(&b.hi, f64::max).into(),
        };
        let is_secret = |at: usize| program.nodes[at].kind == Kind::Secret;
        all = all.and_then(|all| {
            Ok(all
                .iter()
                .zip(on_part(part)?)
                .enumerate()
                .map(|(at, both)| if is_secret(at) { join(both) } else { both.1 })
                .collect())
        });
    }
    // An assumption may hold nowhere in some part.
    Ok(all.unwrap_or(plain))
}

/// The products of one pass. `None` where that is too many, or where no function has two layers before it to gain from.
fn work(program: &Program) -> Option<usize> {
    let mut layers: Vec<usize> = Vec::new();
    let [mut symbols, mut work, mut multiples] = [1usize; 3];
    let mut gains = false;
    for node in &program.nodes {
        let before = node.def.arguments().iter().map(|argument| layers[argument.index()]).max().unwrap_or(0);
        let is_layer = matches!(node.def, Def::Op(Op::MatMul | Op::Conv2d { .. }, _)) && is_linear(program, node);
        let is_assumed = matches!(node.def, Def::Hint(Hint::Assume(_), _));
        layers.push(if is_assumed { 0 } else { before + usize::from(is_layer) });
        if node.kind != Kind::Secret {
            continue;
        }
        let mut terms = len(node);
        if let (Def::Op(op, both), true) = (&node.def, is_layer) {
            terms = limits::work(op, &[&program[both[0]].shape, &program[both[1]].shape], &node.shape) as usize;
        } else if !is_linear(program, node) {
            symbols += len(node);
            gains |= before >= 2 && !is_assumed;
        }
        multiples = multiples.saturating_add(len(node).saturating_mul(symbols));
        work = work.saturating_add(terms.saturating_mul(symbols)).saturating_add(ELEMENT_WORK * len(node));
    }
    (gains && work <= MOST_WORK && multiples <= MOST_MULTIPLES).then_some(work)
}

struct Pass<'a> {
    program: &'a Program,
    /// Of each node so far that is secret.
    forms: Vec<Option<Rc<Affine>>>,
    /// One more than the symbols so far.
    width: usize,
}

impl Pass<'_> {
    /// It must be called for every node, in order, with the ranges before it.
    fn revise(&mut self, id: ValueId, range: Range, before: &[Range]) -> Range {
        let node = &self.program[id];
        if node.kind != Kind::Secret {
            self.forms.push(None);
            return range;
        }
        let form = match &node.def {
            Def::Hint(_, arguments) if is_linear(self.program, node) => self.secret(arguments[0]),
            Def::Op(op, arguments) if is_linear(self.program, node) => self.linear(node, op, arguments).into(),
            _ => self.bent(node, &range, before).into(),
        };
        let narrowed = range.stretched(&node.shape).zip(form.intervals()).map(|(own, bound)| own.clamp(bound));
        let narrowed = Range::collect(&node.shape, narrowed);
        self.forms.push(Some(form));
        narrowed
    }

    fn secret(&self, value: ValueId) -> Rc<Affine> {
        self.forms[value.index()].clone().expect("it is secret")
    }

    /// Of a secret or a constant.
    fn form(&self, value: ValueId) -> Rc<Affine> {
        let constant = |tensor: &Arc<Tensor>| Affine { width: 1, numbers: tensor.data().to_vec() }.into();
        self.program[value].constant().map_or_else(|| self.secret(value), constant)
    }

    fn linear(&self, node: &Node, op: &Op, arguments: &[ValueId]) -> Affine {
        let shapes: Vec<_> = arguments.iter().map(|&argument| &self.program[argument].shape[..]).collect();
        let forms: Vec<_> = arguments.iter().map(|&argument| self.form(argument)).collect();
        let mut sum = Affine::zeros(len(node), self.width);
        let stretched = |at: usize| broadcast_indices(shapes[at], &node.shape).enumerate();
        let known = usize::from(self.program[arguments[0]].kind != Kind::Const);
        let mut add_product = |to: usize, from: [usize; 2]| {
            sum.add(to, forms[known].numbers[from[known]], &forms[1 - known], from[1 - known])
        };
        match op {
            Op::Mul => {
                stretched(0).zip(stretched(1)).for_each(|((to, left), (_, right))| add_product(to, [left, right]))
            }
            Op::MatMul | Op::Conv2d { .. } => {
                op.for_each_term(shapes[0], shapes[1], |to, left, right| add_product(to, [left, right]))
            }
            Op::Sum { axes } => {
                let kept: Vec<_> = shapes[0]
                    .iter()
                    .enumerate()
                    .map(|(axis, &len)| if axes.contains(&axis) { 1 } else { len })
                    .collect();
                broadcast_indices(&kept, shapes[0])
                    .enumerate()
                    .for_each(|(from, to)| sum.add(to, 1.0, &forms[0], from));
            }
            Op::Move(how) => {
                for (to, source) in how.sources(&shapes).into_iter().enumerate() {
                    source.into_iter().for_each(|(argument, from)| sum.add(to, 1.0, &forms[argument], from));
                }
            }
            _ => {
                for (at, form) in forms.iter().enumerate() {
                    let sign = if *op == Op::Neg || *op == Op::Sub && at == 1 { -1.0 } else { 1.0 };
                    stretched(at).for_each(|(to, from)| sum.add(to, sign, form, from));
                }
            }
        }
        sum
    }

    /// A slope times its argument, if it has one, and a new symbol for what is left.
    fn bent(&mut self, node: &Node, range: &Range, before: &[Range]) -> Affine {
        let first = self.width;
        self.width += len(node);
        let mut form = Affine::zeros(len(node), self.width);
        for (at, mut rest) in range.stretched(&node.shape).enumerate() {
            if let Def::Op(Op::Unary(f), x) = &node.def
                && let Some((slope, left)) = line(*f, before[x[0].index()].at(at))
            {
                form.add(at, slope, &self.secret(x[0]), at);
                rest = left;
            }
            form.element(at)[0] += rest.middle();
            form.element(at)[first + at] = rest.radius();
        }
        form
    }
}

/// A slope, and the range of `f(x)` less that times `x`.
fn line(f: Unary, x: Interval) -> Option<(f64, Interval)> {
    let slope = match f {
        _ if x.radius() == 0.0 => return None,
        Unary::Relu | Unary::Abs => (f.eval(x.hi) - f.eval(x.lo)) / (x.hi - x.lo),
        // The least slope, so that what is left still rises.
        Unary::Sigmoid => f.eval(x.magnitude()) * f.eval(-x.magnitude()),
        Unary::Tanh => 1.0 - f.eval(x.magnitude()).powi(2),
        _ => return None,
    };
    let left = |x: f64| Interval::point(f.eval(x) - slope * x);
    Some((slope, left(x.lo).hull(left(x.hi)).hull(left(0f64.clamp(x.lo, x.hi)))))
}
