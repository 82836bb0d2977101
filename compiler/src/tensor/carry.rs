//! Carries a gain for each element forward through a program, until a product with constants undoes it for no level.

use std::collections::HashMap;

use cer_bundle::clear::{Op, Tensor};

use super::builder::{Builder, Operand};
use super::gains::{argument_gain, is_moderate, rebuilt, weights_of, with_constant};
use super::rewrite::{copy, rewrite};
use super::{Def, Hint, Node, Program, ValueId};

/// A region's gains are handed on if the largest is at most so many times the least, so that no shift over one dwarfs its secret.
const MOST_SPREAD: f64 = 64.0;

/// A region's result may have a gain for each channel, and several users. Each of those takes the gain for itself.
pub(super) fn out_of_regions(program: &mut Program) {
    let old = program.clone();
    let gained = |node: &Node| {
        let Def::Op(Op::Mul, both) = &node.def else { return None };
        let (x, gain) = with_constant(&old, both).filter(|(_, gain)| gain.uniform().is_none())?;
        let is_result = matches!(old[x].def, Def::Hint(Hint::Leave, _)) && old[x].shape == node.shape;
        let is_by_channel = gain.shape().contains(&gain.len()) && gain.min() * MOST_SPREAD >= gain.max();
        (is_result && is_by_channel && is_moderate(gain)).then_some((x, gain))
    };
    let mut carrier = Carrier::new(&old);
    rewrite(program, |builder, id, node, replacements| {
        let value = match gained(node) {
            Some((x, gain)) => {
                carrier.start(id, &gain.map(f64::recip));
                replacements[x.index()].clone()
            }
            None => carrier.pass(builder, id, node, replacements),
        };
        carrier.settled(builder, id, value)
    });
}

pub(super) struct Carrier<'a> {
    old: &'a Program,
    /// The values whose replacements are larger by these gains, which are positive and broadcast to them.
    gains: HashMap<ValueId, Tensor>,
    /// Whether no gain so far has needed a product of its own.
    pub is_free: bool,
}

impl<'a> Carrier<'a> {
    pub fn new(old: &'a Program) -> Self {
        Self { old, gains: HashMap::new(), is_free: true }
    }

    /// Notes that the value's replacement is larger by `gain`.
    pub fn start(&mut self, id: ValueId, gain: &Tensor) {
        self.gains.insert(id, narrowed(gain));
    }

    /// The node's replacement, on those of its arguments. It may carry a gain in turn.
    pub fn pass(&mut self, builder: &mut Builder, id: ValueId, node: &Node, replacements: &[Operand]) -> Operand {
        let old = self.old;
        let ids = node.def.arguments();
        let Some(at) = ids.iter().position(|argument| self.gains.contains_key(argument)) else {
            return copy(builder, node, replacements);
        };
        let mut times = |x: &Operand, gain: &Tensor| builder.op(Op::Mul, &[x, &Operand::plain(gain)], node.origin);
        let gain = self.gains[&ids[at]].clone();
        let inverse = gain.map(f64::recip);
        let mut arguments: Vec<_> = ids.iter().map(|argument| replacements[argument.index()].clone()).collect();
        let constant = with_constant(old, ids).map(|(_, constant)| constant);
        let whole = |id: &ValueId| self.gains.get(id).unwrap_or(&Tensor::scalar(1.0)).broadcast_to(&old[*id].shape);
        let undone = || argument_gain(old, node, weights_of(old, node)?, &inverse);
        let passed = match (&node.def, constant) {
            (Def::Op(op @ Op::Move(_), _), _) => {
                let all: Vec<_> = ids.iter().map(whole).collect();
                Some(op.eval(&Vec::from_iter(&all)))
            }
            (Def::Op(Op::Sum { axes }, _), _) if let Some(common) = common_along(&whole(&ids[0]), axes) => Some(common),
            (Def::Op(Op::Mul, _), Some(constant)) if constant.uniform().is_none() => {
                arguments[1 - at] = times(&arguments[1 - at], &inverse);
                None
            }
            (Def::Op(Op::Neg, _), _) | (Def::Op(Op::Mul, _), Some(_)) => Some(gain),
            (Def::Op(Op::Add | Op::Sub, _), Some(_)) => {
                arguments[1 - at] = times(&arguments[1 - at], &gain);
                Some(gain)
            }
            (Def::Op(Op::Add | Op::Sub, _), None) if self.gains.get(&ids[1 - at]) == Some(&gain) => Some(gain),
            (Def::Hint(Hint::Assume(_) | Hint::Bound, _), _) => {
                arguments[1..].iter_mut().for_each(|end| *end = times(end, &gain));
                Some(gain)
            }
            (Def::Hint(Hint::Guard(..), _), _) => {
                arguments[1] = times(&arguments[1], &inverse);
                Some(gain)
            }
            (Def::Op(Op::MatMul | Op::Conv2d { .. }, _), Some(_)) if let Some(factor) = undone() => {
                arguments[1 - at] = times(&arguments[1 - at], &factor);
                None
            }
            _ => {
                let carried = arguments.iter_mut().zip(ids).filter_map(|(own, id)| Some((own, self.gains.get(id)?)));
                for (argument, gain) in carried {
                    self.is_free &= gain.uniform().is_some();
                    *argument = times(argument, &gain.map(f64::recip));
                }
                None
            }
        };
        passed.into_iter().for_each(|gain| self.start(id, &gain));
        rebuilt(builder, node, &arguments)
    }

    /// The value's replacement, with no gain left if the value is an output.
    pub fn settled(&mut self, builder: &mut Builder, id: ValueId, value: Operand) -> Operand {
        let is_output = self.old.outputs.iter().any(|output| output.value == id);
        let Some(gain) = is_output.then(|| self.gains.remove(&id)).flatten() else { return value };
        self.is_free = false;
        builder.op(Op::Mul, &[&value, &Operand::plain(&gain.map(f64::recip))], self.old[id].origin)
    }
}

/// The gain without these axes, if it is the same all along them. A zero stands for padding, which suits any gain.
fn common_along(gain: &Tensor, axes: &[usize]) -> Option<Tensor> {
    let axes = axes.to_vec();
    let most = Op::Max { axes: axes.clone() }.eval(&[gain]);
    let least = Op::Min { axes }.eval(&[&gain.map(|own| if own == 0.0 { f64::INFINITY } else { own })]);
    most.data().iter().zip(least.data()).all(|(most, least)| most <= least).then_some(most)
}

/// With a length of 1 on each axis along which it is the same, and no zeros.
pub fn narrowed(gain: &Tensor) -> Tensor {
    let narrow = |gain: Tensor, axis: usize| {
        let mut shape = gain.shape().to_vec();
        shape[axis] = 1;
        common_along(&gain, &[axis]).map_or(gain, |common| common.reshaped(&shape))
    };
    (0..gain.shape().len()).fold(gain.clone(), narrow).map(|own| if own == 0.0 { 1.0 } else { own })
}
