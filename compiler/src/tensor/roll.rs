//! Finds that a program is one layer over and over, with other mapped weights each time, and keeps one pass of it.
//!
//! A deep model then costs the compiler, and the devices' memory, no more than one layer does.

use std::collections::HashMap;

use super::rewrite::{copy, rewrite};
use super::{Def, Kind, Program, ValueId};

/// Changes nothing unless the one output is `like` an input, and two or more equal passes lead from that to it.
pub fn roll(program: &mut Program) {
    let ([output], false) = (&program.outputs[..], program.mapped.is_empty() || program.repeats > 0) else { return };
    let Some((input, _)) = program.values().find(|(_, node)| output.like.map(Def::Input).as_ref() == Some(&node.def))
    else {
        return;
    };
    // The earliest end of a first pass gives the most passes.
    let ends = program.values().filter(|&(id, node)| {
        id > input && id < output.value && node.kind == Kind::Secret && node.shape == program[input].shape
    });
    let found = ends.into_iter().find_map(|(end, _)| Some((end, passes(program, [input, end], output.value)?)));
    let Some((end, passes)) = found else { return };

    let all = program.mapped.clone();
    for &own in passes[0].keys() {
        let each = || passes.iter().map(|weights| &all[weights[&own]]);
        let rolled = &mut program.mapped[own];
        rolled.lo = each().map(|mapped| mapped.lo).fold(f64::INFINITY, f64::min);
        rolled.hi = each().map(|mapped| mapped.hi).fold(f64::NEG_INFINITY, f64::max);
        rolled.sources = each().map(|mapped| mapped.sources[0].clone()).collect();
    }
    program.outputs[0].value = end;
    program.repeats = (passes.len() - 1) as u16;
    rewrite(program, |builder, _, node, replacements| copy(builder, node, replacements));
}

/// For each mapped tensor of the first pass, the one in its place in another.
type Weights = HashMap<usize, usize>;

/// The weights of each pass, if copies of the one from `first[0]` to `first[1]` lead all the way to `last`.
fn passes(program: &Program, first: [ValueId; 2], mut last: ValueId) -> Option<Vec<Weights>> {
    let mut passes = Vec::new();
    while last != first[0] {
        let (start, weights) = matched(program, first, last).filter(|(_, weights)| !weights.is_empty())?;
        passes.push(weights);
        last = start;
    }
    passes.reverse();
    (2..=usize::from(u16::MAX)).contains(&passes.len()).then_some(passes)
}

/// Lays the first pass over the nodes that end in `last`. Gives the value that they start from, and their weights.
fn matched(program: &Program, [input, end]: [ValueId; 2], last: ValueId) -> Option<(ValueId, Weights)> {
    let mut twins = HashMap::new();
    let mut weights = Weights::new();
    let mut open = vec![(end, last)];
    while let Some((own, other)) = open.pop() {
        if let Some(known) = twins.insert(own, other) {
            (known == other).then_some(())?;
            continue;
        }
        let a = &program[own];
        let b = &program[other];
        let alike = match (&a.def, &b.def) {
            _ if own == input => true,
            (&Def::Mapped(a), &Def::Mapped(b)) => *weights.entry(a).or_insert(b) == b,
            (Def::Op(a, _), Def::Op(b, _)) => a == b,
            (Def::Hint(a, _), Def::Hint(b, _)) => a == b,
            _ => own == other,
        };
        let ours = a.def.arguments();
        let theirs = b.def.arguments();
        (alike && (&a.shape, a.kind) == (&b.shape, b.kind) && (own == input || ours.len() == theirs.len()))
            .then_some(())?;
        open.extend(ours.iter().copied().zip(theirs.iter().copied()));
    }
    Some((*twins.get(&input)?, weights))
}
