//! Tolerances in relative terms, for a program whose error is estimated from samples.
//!
//! Worst-case slopes multiply with each layer, so they ask far too much of the early ones. Here all uses of a function
//! that reach the same outputs miss by one share of their size, and so get one circuit.

use std::collections::BTreeSet;

use cer_bundle::clear::{Binary, Op, Tensor, Unary};

use super::Fitter;
use crate::tensor::interval::Interval;
use crate::tensor::{Def, Hint, ValueId};

pub type Group = Vec<Member>;

/// One use of a function.
pub struct Member {
    pub value: ValueId,
    /// The size that this use's tolerance is a share of.
    pub size: f64,
    pub range: Interval,
}

pub(super) fn find(fitter: &Fitter) -> Vec<Group> {
    let program = fitter.program;
    let mut reached = vec![BTreeSet::new(); program.nodes.len()];
    for (index, output) in program.outputs.iter().enumerate() {
        reached[output.value.index()].insert(index);
    }
    let mut groups: Vec<(_, Group)> = Vec::new();
    for (id, node) in program.values().rev() {
        let mut outputs = std::mem::take(&mut reached[id.index()]);
        if let Def::Hint(Hint::Guard(guard, _), _) = node.def {
            outputs.extend(&program.guards[guard as usize].outputs);
        }
        fitter.arguments(id).iter().for_each(|argument| reached[argument.index()].extend(&outputs));
        if fitter.is_approximated(id) && !outputs.is_empty() {
            let key = (node.describe(), outputs);
            let member = Member { value: id, size: size(fitter, id), range: fitter.ranges[id.index()].hull() };
            match groups.iter_mut().find(|group| group.0 == key) {
                Some((_, members)) => members.push(member),
                None => groups.push((key, vec![member])),
            }
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

/// A kink is fitted to the size of its argument, and any other function to that of its result.
fn size(fitter: &Fitter, id: ValueId) -> f64 {
    let sized = match &fitter.program[id].def {
        Def::Op(Op::Unary(Unary::Relu) | Op::Binary(Binary::Maximum | Binary::Minimum), arguments) => arguments,
        _ => &[id][..],
    };
    sized.iter().map(|value| fitter.ranges[value.index()].magnitude()).fold(f64::MIN_POSITIVE.sqrt(), f64::max)
}

/// What each node's own approximation may miss by; `None` where there is none, or no output needs the node.
pub(super) fn tolerances(fitter: &Fitter, shares: &[f64]) -> Vec<Option<Tensor>> {
    let mut own = vec![None; fitter.program.nodes.len()];
    for (group, share) in find(fitter).into_iter().zip(shares.iter().cycle()) {
        for Member { value, size, .. } in group {
            own[value.index()] = Some(Tensor::full(&fitter.program[value].shape, share * size));
        }
    }
    own
}
