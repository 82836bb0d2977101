//! Has the client bring an input's elements to one size, where they differ widely, as the columns of a table do.
//!
//! Noise is the same in every slot, and float64 encodes a ciphertext only to 2^-47 of its largest. So a small element would
//! keep few digits. Its gain is undone in the next product with constants, where that costs no level.

use std::collections::HashMap;

use cer_bundle::clear::{Op, Tensor};

use super::builder::Operand;
use super::gains::{argument_gain, rebuilt, weights_of, with_constant};
use super::rewrite::{copy, rewrite};
use super::{Def, Hint, Program, ValueId};

/// The least ratio of the largest element's size to the smallest's.
const LEAST_SPREAD: f64 = 64.0;

/// `is_allowed` says of an input's name whether its client can do this.
pub fn run(program: &mut Program, is_allowed: impl Fn(&str) -> bool) {
    for index in 0..program.inputs.len() {
        let input = &program.inputs[index];
        let gains = input.domain().gains();
        let is_fed_back = program.outputs.iter().any(|output| output.like == Some(index));
        if input.secret
            && !is_fed_back
            && gains.max() >= LEAST_SPREAD * gains.min()
            && is_allowed(&input.name)
            && let Some(equalised) = equalised(program, index, &gains)
        {
            *program = equalised;
        }
    }
}

/// `None` where some use of the input would take a level to undo the gains.
fn equalised(old: &Program, input: usize, gains: &Tensor) -> Option<Program> {
    let mut new = old.clone();
    new.inputs[input].is_equalised = true;
    // The values whose replacements are larger by these gains, each of which has the value's shape.
    let mut scaled = HashMap::<ValueId, Tensor>::new();
    let mut is_free = true;
    rewrite(&mut new, |builder, id, node, replacements| {
        let ids = node.def.arguments();
        let mut times = |x: &Operand, gain: &Tensor| builder.op(Op::Mul, &[x, &Operand::plain(gain)], node.origin);
        let Some(at) = ids.iter().position(|argument| scaled.contains_key(argument)) else {
            let own = copy(builder, node, replacements);
            if node.def != Def::Input(input) {
                return own;
            }
            scaled.insert(id, gains.broadcast_to(&node.shape));
            return builder.op(Op::Mul, &[&own, &Operand::plain(gains)], node.origin);
        };
        let gain = scaled[&ids[at]].clone();
        let inverse = gain.map(f64::recip);
        let mut arguments: Vec<_> = ids.iter().map(|argument| replacements[argument.index()].clone()).collect();
        let constant = with_constant(old, ids).map(|(_, constant)| constant);
        let undone = || argument_gain(old, node, weights_of(old, node)?, &narrowed(&inverse));
        let mut passed = None;
        match (&node.def, constant) {
            (Def::Op(op @ Op::Move(_), _), _) => {
                let of = |id: &ValueId| scaled.get(id).cloned().unwrap_or_else(|| Tensor::full(&old[*id].shape, 1.0));
                let all: Vec<_> = ids.iter().map(of).collect();
                // Padding is zero at any gain.
                passed = Some(op.eval(&Vec::from_iter(&all)).map(|gain| if gain == 0.0 { 1.0 } else { gain }));
            }
            (Def::Op(Op::Mul, _), Some(constant)) if constant.uniform().is_none() => {
                arguments[1 - at] = times(&arguments[1 - at], &inverse);
            }
            (Def::Op(Op::Neg, _), _) | (Def::Op(Op::Mul, _), Some(_)) => passed = Some(gain),
            (Def::Op(Op::Add | Op::Sub, _), Some(_)) => {
                arguments[1 - at] = times(&arguments[1 - at], &gain);
                passed = Some(gain);
            }
            (Def::Hint(Hint::Assume(_) | Hint::Bound, _), _) => {
                arguments[1..].iter_mut().for_each(|end| *end = times(end, &gain));
                passed = Some(gain);
            }
            (Def::Hint(Hint::Guard(..), _), _) => {
                arguments[1] = times(&arguments[1], &inverse);
                passed = Some(gain);
            }
            (Def::Op(Op::MatMul, _), Some(_)) if let Some(factor) = undone() => {
                arguments[1 - at] = times(&arguments[1 - at], &factor);
            }
            _ => {
                for (argument, gain) in
                    arguments.iter_mut().zip(ids).filter_map(|(own, id)| Some((own, scaled.get(id)?)))
                {
                    is_free &= gain.uniform().is_some();
                    *argument = times(argument, &gain.map(f64::recip));
                }
            }
        }
        scaled.extend(passed.map(|gain| (id, gain.broadcast_to(&node.shape))));
        rebuilt(builder, node, &arguments)
    });
    (is_free && old.outputs.iter().all(|output| !scaled.contains_key(&output.value))).then_some(new)
}

/// Its last axis alone, if all its rows are the same.
fn narrowed(gain: &Tensor) -> Tensor {
    let row = &gain.data()[..gain.shape().last().copied().unwrap_or(1)];
    if gain.data().chunks(row.len()).all(|own| own == row) { Tensor::vector(row.into()) } else { gain.clone() }
}
