//! Applies a function once to the thin values of independent branches, such as the heads of an attention or the gates
//! of a recurrent cell. They then share a ciphertext, and so its polynomials and the bootstraps within them.

use std::collections::{BTreeSet, HashMap};

use cer_bundle::clear::{Move, Op};

use super::is_function;
use crate::guard::Reach;
use crate::tensor::builder::{Builder, Operand};
use crate::tensor::interval::Interval;
use crate::tensor::rewrite::{copy, reorder, rewrite};
use crate::tensor::{self, Def, Diagnostic, Hint, Kind, Node, Origin, Program, Range, ValueId};

/// The slots of the smallest ring that bootstraps.
const MOST_ELEMENTS: usize = 1 << 14;

/// What the nodes of a set have in common.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    generation: usize,
    /// `None` for a bootstrap.
    op: Option<Op>,
    arguments: Vec<Argument>,
    /// A value that breaks a premise garbles its ciphertext, and its guard flags only the outputs that rest on it.
    outputs: BTreeSet<usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Argument {
    Clear(ValueId),
    /// With its shape, unless it [is flattened](is_flat).
    Secret(Vec<usize>),
}

/// Whether it is worth sharing. A guarded comparison is not shared, since its guard follows its own uses.
fn is_costly(program: &Program, node: &Node) -> bool {
    let is_guarded = || program.guards.iter().any(|guard| guard.fitted.contains(&node.origin));
    match node.def {
        Def::Hint(Hint::Bootstrap, _) => true,
        Def::Op(Op::Poly | Op::Chebyshev, ref both) => {
            node.kind == Kind::Secret && program[both[1]].kind != Kind::Secret
        }
        Def::Op(Op::Lookup | Op::Inverse, _) => false,
        _ => is_function(program, node) && !(node.is_comparison() && is_guarded()),
    }
}

/// Whether it takes each element of one secret alone, so that values of any shapes can lie end to end.
fn is_flat(program: &Program, node: &Node) -> bool {
    let is_number = |&value: &ValueId| program[value].kind == Kind::Const && program[value].shape.is_empty();
    match &node.def {
        Def::Hint(..) | Def::Op(Op::Unary(_) | Op::Poly | Op::Chebyshev, _) => true,
        Def::Op(Op::Div | Op::Pow | Op::Binary(_), both) => both.iter().any(is_number),
        _ => false,
    }
}

/// The most costly nodes on a path to each node, with itself. No costly node waits for another of its generation.
fn generations(program: &Program) -> Vec<usize> {
    let mut generations: Vec<usize> = Vec::new();
    for node in &program.nodes {
        let before = node.def.arguments().iter().map(|argument| generations[argument.index()]).max();
        generations.push(before.unwrap_or(0) + usize::from(is_costly(program, node)));
    }
    generations
}

/// The sets of two or more nodes that can be one, each in program order.
fn sets(program: &Program) -> Vec<Vec<ValueId>> {
    let generations = generations(program);
    let reach = Reach::new(program);
    let len = |value: &ValueId| program[*value].shape.iter().product::<usize>();
    let mut sets: Vec<(usize, Vec<ValueId>)> = Vec::new();
    let mut open = HashMap::new();
    for (id, node) in program.values().filter(|&(id, node)| is_costly(program, node) && !reach.all(id).is_empty()) {
        let argument = |&value: &ValueId| match program[value].kind {
            Kind::Secret if is_flat(program, node) => Argument::Secret(Vec::new()),
            Kind::Secret => Argument::Secret(program[value].shape.clone()),
            _ => Argument::Clear(value),
        };
        let likeness = Likeness {
            generation: generations[id.index()],
            op: if let Def::Op(op, _) = &node.def { Some(op.clone()) } else { None },
            arguments: node.def.arguments().iter().map(argument).collect(),
            outputs: if program.guards.is_empty() { BTreeSet::new() } else { reach.all(id) },
        };
        let elements = len(&id).max(len(&node.def.arguments()[0]));
        let set = open.entry(likeness).or_insert(sets.len());
        if sets.get(*set).is_none_or(|(filled, _)| filled + elements > MOST_ELEMENTS) {
            *set = sets.len();
            sets.push((0, Vec::new()));
        }
        sets[*set].0 += elements;
        sets[*set].1.push(id);
    }
    sets.into_iter().map(|(_, members)| members).filter(|members| members.len() > 1).collect()
}

pub fn has_work(program: &Program) -> bool {
    program.nodes.iter().any(|node| is_costly(program, node)) && !sets(program).is_empty()
}

pub fn run(program: &mut Program) -> Result<(), Diagnostic> {
    // The arguments of a whole set then come before its first member.
    let generations = generations(program);
    let mut order: Vec<_> = program.values().map(|(id, _)| id).collect();
    order.sort_by_key(|&id| (generations[id.index()], !is_costly(program, &program[id])));
    reorder(program, &order);

    let old = program.clone();
    let ranges = tensor::ranges(&old)?;
    let by_first: HashMap<_, _> = sets(&old).into_iter().map(|set| (set[0], set)).collect();
    let mut parts = HashMap::new();
    rewrite(program, |builder, id, node, replacements| {
        if let Some(set) = by_first.get(&id) {
            let mut merger = Merger { builder, old: &old, ranges: &ranges, origin: node.origin };
            parts.extend(set.iter().copied().zip(merger.merge(set, replacements)));
        }
        parts.remove(&id).unwrap_or_else(|| copy(builder, node, replacements))
    });
    Ok(())
}

struct Merger<'a> {
    builder: &'a mut Builder,
    old: &'a Program,
    ranges: &'a [Range],
    origin: Origin,
}

impl Merger<'_> {
    /// The value of each member.
    fn merge(&mut self, set: &[ValueId], replacements: &[Operand]) -> Vec<Operand> {
        let old = self.old;
        let first = &old[set[0]];
        let is_flat = is_flat(old, first);
        let rank = first.def.arguments().iter().map(|&argument| old[argument].shape.len()).max().unwrap_or(0);
        let mut arguments = Vec::new();
        for (place, &own) in first.def.arguments().iter().enumerate() {
            if old[own].kind != Kind::Secret {
                arguments.push(replacements[own.index()].clone());
                continue;
            }
            let piece = |&member: &ValueId| {
                let value = old[member].def.arguments()[place];
                let shape = &old[value].shape;
                // A new first axis, in front of all those that the arguments broadcast over.
                let stacked = [&vec![1; 1 + rank - shape.len()][..], shape].concat();
                let shape = if is_flat { vec![shape.iter().product()] } else { stacked };
                let bounded = self.bounded(&replacements[value.index()], value);
                self.builder.op(Op::Move(Move::Reshape { shape }), &[&bounded], self.origin)
            };
            let pieces: Vec<_> = set.iter().map(piece).collect();
            arguments.push(self.builder.op(Op::Move(Move::Concat { axis: 0 }), &Vec::from_iter(&pieces), self.origin));
        }

        let all_sums = set.iter().filter_map(|&member| old.log_sums.get(&old[member].origin).cloned());
        let hull = |a: Vec<Interval>, b: Vec<Interval>| a.into_iter().zip(b).map(|(a, b)| a.hull(b)).collect();
        self.builder.program.log_sums.extend(all_sums.reduce(hull).map(|sums| (self.origin, sums)));

        let arguments = Vec::from_iter(&arguments);
        let all = match &first.def {
            Def::Op(op, _) => self.builder.op(past_first_axis(op), &arguments, self.origin),
            _ => self.builder.hint(Hint::Bootstrap, &arguments, self.origin),
        };
        let mut start = 0;
        let part = |&member: &ValueId| {
            let Node { shape, origin, .. } = &old[member];
            let len = shape.iter().product();
            let view = Move::View { start, shape: vec![len], strides: vec![1] };
            start += len;
            let flat = self.builder.op(Op::Move(view), &[&all], *origin);
            let shaped = self.builder.op(Op::Move(Move::Reshape { shape: shape.clone() }), &[&flat], *origin);
            self.bounded(&shaped, member)
        };
        set.iter().map(part).collect()
    }

    /// With the range that the value had, which may rest on relations that the moves now hide.
    fn bounded(&mut self, value: &Operand, was: ValueId) -> Operand {
        let Range { lo, hi } = &self.ranges[was.index()];
        let [lo, hi] = [lo, hi].map(|end| Operand::Const(end.clone()));
        self.builder.hint(Hint::Bound, &[value, &lo, &hi], self.old[was].origin)
    }
}

/// The same operation on arguments with one more axis in front.
fn past_first_axis(op: &Op) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::Max { axes } | Op::Min { axes } => axes.iter_mut().for_each(|axis| *axis += 1),
        Op::Softmax { axis } | Op::Argmax { axis } => *axis += 1,
        _ => {}
    }
    op
}
