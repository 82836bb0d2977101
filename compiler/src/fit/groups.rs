//! Tolerances in relative terms, for a program whose error is estimated from samples.
//!
//! Worst-case slopes multiply with each layer, so they ask far too much of the early ones. Here each use misses
//! by a share of its size. The uses of a function that reach the same outputs form a group, whose shares are sought together.

use std::collections::BTreeSet;

use cer_bundle::clear::{Binary, Op, Tensor, Unary};

use super::{Fitter, Lowered};
use crate::tensor::builder::Operand;
use crate::tensor::gains::{kink_channels, standing};
use crate::tensor::interval::Interval;
use crate::tensor::{Def, Hint, ValueId, product_depths};

/// No channel is fitted to less than this share of the largest: that would only ask for a larger scale.
const LEAST_CHANNEL: f64 = 1.0 / 8.0;
/// Channels that are larger than this share of the largest, on average, keep one scale.
const WORTH_CHANNELS: f64 = 0.9;

/// A kink's error halves with each level, as the shares that are tried do. This factor puts each share just above such an error.
const KINK_SHARE: f64 = 0.73;

pub type Group = Vec<Member>;

/// One use of a function.
pub struct Member {
    pub value: ValueId,
    /// The sizes that this use's tolerance is a share of. They broadcast to it.
    pub sizes: Tensor,
    pub range: Interval,
}

impl Member {
    fn tolerance(&self, fitter: &Fitter, share: f64) -> Tensor {
        self.sizes.map(|size| share * size).broadcast_to(&fitter.program[self.value].shape)
    }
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
            let sizes = by_channel(fitter, id).unwrap_or_else(|| Tensor::scalar(size(fitter, id)));
            let sizes = if node.is_kink() { sizes.map(|size| KINK_SHARE * size) } else { sizes };
            let member = Member { value: id, sizes, range: fitter.ranges[id.index()].hull() };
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

/// The sizes of the channels of a kink's argument, where they differ enough to be worth a scale each.
fn by_channel(fitter: &Fitter, id: ValueId) -> Option<Tensor> {
    let program = fitter.program;
    let (x, axis) = kink_channels(program, &program[id])?;
    let shape = &program[x].shape;
    let axes = (0..shape.len()).filter(|&other| other != axis).collect();
    let largest = size(fitter, id);
    let sizes = Op::Max { axes }.eval(&[&fitter.ranges[x.index()].magnitudes().broadcast_to(shape)]);
    let sizes = sizes.map(|size| size.max(LEAST_CHANNEL * largest));
    let mean = sizes.data().iter().sum::<f64>() / sizes.len() as f64;
    (mean <= WORTH_CHANNELS * largest).then(|| standing(sizes, shape.len() - axis - 1))
}

/// What each node's own approximation may miss by; `None` where there is none, or no output needs the node.
pub(super) fn tolerances(fitter: &Fitter, shares: &[f64]) -> Vec<Option<Tensor>> {
    let mut own = vec![None; fitter.program.nodes.len()];
    for (member, &share) in find(fitter).iter().flatten().zip(shares.iter().cycle()) {
        own[member.value.index()] = Some(member.tolerance(fitter, share));
    }
    own
}

/// The products of secrets in a row that each use takes at its share. Where it cannot be fitted, they have no end.
pub(super) fn depths(fitter: &mut Fitter, shares: &[f64]) -> Vec<usize> {
    let members = find(fitter);
    let depth = |(member, &share): (&Member, &f64)| match fitter.alone(member.value, &member.tolerance(fitter, share)) {
        Ok((scratch, Lowered { value: Operand::Value(value), .. })) => product_depths(&scratch)[value.index()],
        Ok(_) => 0,
        Err(_) => usize::MAX,
    };
    members.iter().flatten().zip(shares).map(depth).collect()
}
