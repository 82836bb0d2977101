//! Chooses what the source leaves open: the gaps of comparisons, how near a divisor may come to zero, and how large an
//! inverse may be. Each depends on ranges, so this comes after calibration, and each is then guarded.

use std::collections::HashMap;

use cer_bundle::Premise;
use cer_bundle::clear::{Binary, Move, Op, Tensor, Unary};

use super::builder::{Builder, Operand};
use super::grids::{Grids, MOST_STEPS};
use super::interval::{Interval, Number};
use super::ranges::transfer;
use super::rewrite::{copy, rewrite};
use super::{Def, Diagnostic, Hint, Kind, Node, Origin, Program, RANGE_SLACK, Range, ValueId, ranges_with};

/// Off a grid, a gap is so many bits below its argument's size, and one more for each doubling of the elements. So about
/// one run in 500 meets it. The bits stay within these ends.
const GAP_BITS: f64 = 9.0;
const GAP_BITS_RANGE: [f64; 2] = [12.0, 22.0];
/// Off a grid, a divisor is taken to be at least this share of its largest value.
const LEAST_DIVISOR: f64 = 1.0 / 4096.0;
/// A divisor is followed through so many products and roots.
const MOST_FACTORS: usize = 6;
/// The norm of an inverse is taken to be at most this over the largest norm that its matrix can have.
const MOST_CONDITION: f64 = 256.0;
/// Nothing in the analysis bounds the inverse of a public matrix, but so large a range asks for the guard that does.
const UNBOUNDED: f64 = 1e12;

/// The program with nothing left open. One that has nothing open is not changed.
pub fn settled(written: &Program) -> Result<Program, Diagnostic> {
    let may_be_open = |node: &Node| is_open(written, node) || matches!(node.def, Def::Op(Op::Div, _));
    let mut result = written.clone();
    if !written.nodes.iter().any(may_be_open) {
        return Ok(result);
    }
    // A value that no output needs must not be refused.
    rewrite(&mut result, |builder, _, node, replacements| copy(builder, node, replacements));
    let program = &result.clone();
    let grids = Grids::new(program);
    let mut choices = HashMap::new();
    let ranges = ranges_with(program, |id, range, ranges| {
        let Def::Op(op, arguments) = &program[id].def else { return range };
        let known = Known { program, grids: &grids, ranges };
        let (choice, second) = match op {
            Op::Div if range.is_err() => {
                let Some(divisor) = known.divisor(arguments[1], MOST_FACTORS) else { return range };
                let second = divisor.range.clone();
                (Choice::Divisor(divisor), second)
            }
            _ if is_open(program, &program[id]) => {
                let value = if *op == Op::Inverse { known.limit(arguments[0]) } else { known.gap(&program[id]) };
                let second = Range { lo: value.clone().into(), hi: value.clone().into() };
                (Choice::Parameter(value), second)
            }
            _ => return range,
        };
        choices.insert(id, choice);
        Ok(transfer(op, &[&ranges[arguments[0].index()], &second], false, &program[id].shape))
    });
    drop(ranges?);
    if choices.is_empty() {
        return Ok(written.clone());
    }

    rewrite(&mut result, |builder, id, node, replacements| {
        let (Some(choice), Def::Op(op, arguments)) = (choices.get(&id), &node.def) else {
            return copy(builder, node, replacements);
        };
        let x = &replacements[arguments[0].index()];
        let mut writer = Writer { builder, replacements, origin: node.origin };
        match choice {
            Choice::Divisor(divisor) => writer.divide(x, divisor),
            Choice::Parameter(limit) if *op == Op::Inverse => {
                writer.say(format!("an inverse whose norm is at most {}", span(limit)));
                invert(builder, x, limit.min(), node.origin)
            }
            Choice::Parameter(gap) => {
                if grids.clearance(program, node).zip(gap, |clearance, gap| clearance - gap).min() < 0.0 {
                    writer.say(format!("a gap of {}", span(gap)));
                }
                writer.op(op.clone(), &[x, &Operand::plain(gap)])
            }
        }
    });
    Ok(result)
}

/// The inverse of a square matrix, if its norm is at most `limit`.
pub(crate) fn invert(builder: &mut Builder, matrix: &Operand, limit: f64, origin: Origin) -> Operand {
    if builder.kind(matrix) == Kind::Secret {
        return builder.op(Op::Inverse, &[matrix, &Operand::scalar(limit)], origin);
    }
    let inverse = builder.op(Op::Inverse, &[matrix, &Operand::scalar(UNBOUNDED * limit)], origin);
    builder.hint(Hint::Assume(Premise::Inverse), &[&inverse, &Operand::scalar(-limit), &Operand::scalar(limit)], origin)
}

/// Whether its gap or its limit is still 0, or a count of bits. A public comparison is exact, and keeps that.
fn is_open(program: &Program, node: &Node) -> bool {
    let has_parameter = node.is_comparison() || matches!(node.def, Def::Op(Op::Inverse, _));
    has_parameter && program[node.def.arguments()[1]].constant().is_some_and(|own| own.max() <= 0.0)
}

fn span(numbers: &Tensor) -> String {
    let ends = Interval { lo: numbers.min(), hi: numbers.max() };
    if ends.lo == ends.hi { Number(ends.lo).to_string() } else { ends.to_string() }
}

enum Choice {
    Parameter(Tensor),
    Divisor(Divisor),
}

/// A divisor, with the range that it is to have.
struct Divisor {
    range: Range,
    form: Form,
}

/// A root is steep at zero, and a product of two small values is tiny. So the assumption is made of their arguments.
enum Form {
    /// Its range is clear of zero already.
    Clear(ValueId),
    Assumed(ValueId),
    Root(Box<Divisor>),
    Product(Box<[Divisor; 2]>),
    Moved(Move, Box<Divisor>),
}

/// What is known of the nodes so far.
struct Known<'a> {
    program: &'a Program,
    grids: &'a Grids,
    ranges: &'a [Range],
}

impl Known<'_> {
    fn gap(&self, comparison: &Node) -> Tensor {
        let Def::Op(op, arguments) = &comparison.def else { unreachable!("it is a comparison") };
        let range = &self.ranges[arguments[0].index()];
        let usual = (GAP_BITS + libm::log2(range.lo.len() as f64)).round().clamp(GAP_BITS_RANGE[0], GAP_BITS_RANGE[1]);
        let asked = -self.ranges[arguments[1].index()].lo.min();
        let bits = if asked > 0.0 { asked.round() } else { usual };
        let sizes = match op {
            Op::Argmax { .. } => Tensor::scalar(2.0 * range.hull().radius()),
            _ => range.magnitudes(),
        };
        sizes.zip(&self.grids.clearance(self.program, comparison), |size, clearance| match op {
            _ if clearance * MOST_STEPS > size => clearance,
            _ if size == 0.0 || *op == Op::Binary(Binary::Floor) => libm::exp2(-bits),
            _ => size * libm::exp2(-bits),
        })
    }

    fn limit(&self, matrix: ValueId) -> Tensor {
        Tensor::scalar(MOST_CONDITION / self.ranges[matrix.index()].matrix_norm().max(f64::MIN_POSITIVE.sqrt()))
    }

    /// `None` if zero lies inside its range.
    fn divisor(&self, value: ValueId, depth: usize) -> Option<Divisor> {
        let node = &self.program[value];
        let range = &self.ranges[value.index()];
        if range.stretched(range.lo.shape()).all(|own| !own.contains(0.0)) {
            return Some(Divisor { range: range.clone(), form: Form::Clear(value) });
        }
        let by_parts = || {
            let (Def::Op(op, arguments), 1..) = (&node.def, depth) else { return None };
            let part = |at: usize| self.divisor(arguments[at], depth - 1);
            let first = part(0)?;
            let alone = |first: &Divisor| transfer(op, &[&first.range], false, &node.shape);
            let (range, form) = match op {
                Op::Unary(Unary::Sqrt) => (alone(&first), Form::Root(first.into())),
                Op::Move(how @ (Move::Reshape { .. } | Move::Broadcast { .. } | Move::Transpose { .. })) => {
                    (alone(&first), Form::Moved(how.clone(), first.into()))
                }
                Op::Mul if arguments[0] != arguments[1] => {
                    let both = [first, part(1)?];
                    (transfer(op, &[&both[0].range, &both[1].range], false, &node.shape), Form::Product(both.into()))
                }
                _ => return None,
            };
            Some(Divisor { range, form })
        };
        by_parts().or_else(|| self.assumed(value))
    }

    fn assumed(&self, value: ValueId) -> Option<Divisor> {
        let range = &self.ranges[value.index()];
        let grid = self.grids.of(self.program, value);
        let clear = |(at, own): (usize, Interval)| {
            let size = own.magnitude();
            let unit = grid.at(at).unit();
            let least = if unit * MOST_STEPS > size { unit.min(size) } else { LEAST_DIVISOR * size };
            // The inputs' slack may carry an end just past zero.
            let slack = (4.0 * RANGE_SLACK * size).min(least / 2.0);
            match own {
                _ if !own.contains(0.0) => Some(own),
                _ if size == 0.0 => None,
                Interval { lo, hi } if lo >= -slack => Some(Interval { lo: least, hi }),
                Interval { lo, hi } => (hi <= slack).then_some(Interval { lo, hi: -least }),
            }
        };
        let shape = range.lo.shape();
        let all: Vec<_> = range.stretched(shape).enumerate().map(clear).collect::<Option<_>>()?;
        Some(Divisor { range: Range::collect(shape, all.into_iter()), form: Form::Assumed(value) })
    }
}

/// Writes the replacement of one node.
struct Writer<'a> {
    builder: &'a mut Builder,
    replacements: &'a [Operand],
    origin: Origin,
}

impl Writer<'_> {
    fn op(&mut self, op: Op, arguments: &[&Operand]) -> Operand {
        self.builder.op(op, arguments, self.origin)
    }

    /// A line of source is described once, though a loop may repeat it.
    fn say(&mut self, choice: String) {
        let program = &mut self.builder.program;
        let place = format!(", at {}", program.locate(self.origin));
        if !program.chosen.iter().any(|earlier| earlier.ends_with(&place)) {
            program.chosen.push(choice + &place);
        }
    }

    fn divide(&mut self, dividend: &Operand, divisor: &Divisor) -> Operand {
        let least = divisor.range.measure(|own| own.lo.max(-own.hi));
        self.say(format!("a divisor whose size is at least {}", span(&least)));
        self.quotient(dividend, divisor)
    }

    fn quotient(&mut self, dividend: &Operand, divisor: &Divisor) -> Operand {
        let reciprocal = match &divisor.form {
            Form::Clear(_) | Form::Assumed(_) => {
                let value = self.value(divisor);
                return self.op(Op::Div, &[dividend, &value]);
            }
            Form::Root(inner) => {
                let value = self.value(inner);
                self.op(Op::Unary(Unary::Rsqrt), &[&value])
            }
            Form::Product(both) => {
                let [a, b] = both.each_ref().map(|factor| self.quotient(&Operand::scalar(1.0), factor));
                self.op(Op::Mul, &[&a, &b])
            }
            Form::Moved(how, inner) => {
                let reciprocal = self.quotient(&Operand::scalar(1.0), inner);
                self.op(Op::Move(how.clone()), &[&reciprocal])
            }
        };
        self.op(Op::Mul, &[dividend, &reciprocal])
    }

    fn value(&mut self, Divisor { range, form }: &Divisor) -> Operand {
        let (op, parts) = match form {
            Form::Clear(value) => return self.replacements[value.index()].clone(),
            Form::Assumed(value) => {
                let [lo, hi] = [&range.lo, &range.hi].map(|end| Operand::plain(end));
                let arguments = [&self.replacements[value.index()], &lo, &hi];
                return self.builder.hint(Hint::Assume(Premise::Divisor), &arguments, self.origin);
            }
            Form::Root(inner) => (Op::Unary(Unary::Sqrt), vec![self.value(inner)]),
            Form::Product(both) => (Op::Mul, both.iter().map(|factor| self.value(factor)).collect()),
            Form::Moved(how, inner) => (Op::Move(how.clone()), vec![self.value(inner)]),
        };
        self.op(op, &Vec::from_iter(&parts))
    }
}
