//! Folds products with constants into the weights of a neighbouring `conv2d` or `@`, where they cost no level.
//!
//! Only a product that would take a level moves: one whose constant differs between elements, or the scalar that leads
//! into a region. Any other scalar waits in the packer for nothing.

use std::collections::HashMap;

use cer_bundle::clear::{Move, Op, Tensor, shape};

use super::balance::Depths;
use super::builder::{Builder, Operand};
use super::rewrite::{copy, rewrite};
use super::{Def, Hint, Kind, Node, Program, ValueId, is_secret_product};

/// A gain travels past at most this many operations, so that a long chain costs linear time.
const REACH: usize = 32;
/// The least size of a gain that is folded, so that a product of two does not vanish in float64.
const LEAST_GAIN: f64 = 1e-100;
/// The largest size of a gain that is folded, so that a product of two does not overflow.
const MOST_GAIN: f64 = 1e100;
/// A tuned limit on a shift over its gain: a larger one could dwarf the secret, and the weights' rounding grows too.
const MOST_SHIFT: f64 = 1e4;

pub fn run(program: &mut Program) {
    into_earlier_weights(program);
    into_later_weights(program);
}

/// The argument of a kink, with the axis of its channels.
pub fn kink_channels(program: &Program, node: &Node) -> Option<(ValueId, usize)> {
    let x = *node.def.arguments().first().filter(|_| node.is_kink())?;
    Some((x, channel_axis(program, x)?))
}

/// The axis along which a gain on this value can differ, and still fold into the layer that makes it.
fn channel_axis(program: &Program, value: ValueId) -> Option<usize> {
    let mut pending = std::collections::VecDeque::from([value]);
    for _ in 0..REACH {
        let node = &program[pending.pop_front()?];
        let rank = node.shape.len();
        let secrets = node.def.arguments().iter().copied().filter(|&at| program[at].kind == Kind::Secret);
        match (&node.def, weights_of(program, node)) {
            _ if node.shape != program[value].shape => {}
            (Def::Op(Op::Conv2d { .. }, _), Some(_)) => return Some(rank - 3),
            (Def::Op(_, both), Some(at)) if program[both[at]].shape.len() > 1 => {
                return Some(rank - 1 - usize::from(at == 0 && program[both[1]].shape.len() > 1));
            }
            (Def::Op(Op::Mul | Op::Div, both), _) if with_constant(program, both).is_none() => {}
            (Def::Op(Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Neg, _), _) => pending.extend(secrets),
            (Def::Hint(Hint::Assume(_) | Hint::Guard(..), _), _) => pending.extend(secrets),
            _ => {}
        }
    }
    None
}

/// The secret and the constant of a node that has one of each.
pub(super) fn with_constant<'a>(program: &'a Program, arguments: &[ValueId]) -> Option<(ValueId, &'a Tensor)> {
    let &[a, b] = arguments else { return None };
    let pair =
        |(x, c): (ValueId, ValueId)| Some((x, &**program[c].constant()?)).filter(|_| program[x].kind == Kind::Secret);
    [(a, b), (b, a)].into_iter().find_map(pair)
}

/// Whether each element is zero, or of a size that is safe to fold.
pub(super) fn is_moderate(gain: &Tensor) -> bool {
    gain.data().iter().all(|&c| c == 0.0 || (LEAST_GAIN..MOST_GAIN).contains(&c.abs()))
}

/// The gain of a tensor of this rank as a vector, if it differs only along `axis`.
fn along(gain: &Tensor, rank: usize, axis: usize) -> Option<Tensor> {
    let mut lens = gain.shape().iter().zip(rank - gain.shape().len()..);
    match gain.uniform() {
        Some(scalar) => Some(Tensor::vector(vec![scalar])),
        None => lens.all(|(&len, at)| len == 1 || at == axis).then(|| Tensor::vector(gain.data().into())),
    }
}

/// The vector in a shape that broadcasts along the axis that has `after` more behind it.
pub fn standing(vector: Tensor, after: usize) -> Tensor {
    let shape = [vec![vector.len()], vec![1; after]].concat();
    vector.reshaped(&shape)
}

/// Which argument of a product with one secret holds the weights. Equal weights are a sum, which takes no level.
pub(super) fn weights_of(program: &Program, node: &Node) -> Option<usize> {
    let Def::Op(Op::MatMul | Op::Conv2d { .. }, arguments) = &node.def else { return None };
    let at = arguments.iter().position(|&argument| program[argument].kind != Kind::Secret)?;
    let equal = program[arguments[at]].constant().is_some_and(|weights| weights.uniform().is_some());
    (node.kind == Kind::Secret && !equal && (at == 1 || matches!(node.def, Def::Op(Op::MatMul, _)))).then_some(at)
}

/// Which argument holds the weights, and what to multiply them by so that the result is multiplied by `gain`.
fn result_gain(program: &Program, node: &Node, gain: &Tensor) -> Option<(usize, Tensor)> {
    let at = weights_of(program, node)?;
    let rank = node.shape.len();
    if let Some(scalar) = gain.uniform() {
        return Some((at, Tensor::scalar(scalar)));
    }
    let is_matrix = |at: usize| program[node.def.arguments()[at]].shape.len() > 1;
    let gain = match (&node.def, at) {
        (Def::Op(Op::Conv2d { .. }, _), _) => standing(along(gain, rank, rank - 3)?, 3),
        _ if !is_matrix(at) => return None,
        (_, 0) => standing(along(gain, rank, rank - 1 - usize::from(is_matrix(1)))?, 1),
        _ => along(gain, rank, rank - 1)?,
    };
    Some((at, gain))
}

/// What to multiply the weights, which are argument `at`, by in place of multiplying the secret by `gain`.
pub(super) fn argument_gain(program: &Program, node: &Node, at: usize, gain: &Tensor) -> Option<Tensor> {
    let [weights, x] = [at, 1 - at].map(|at| &program[node.def.arguments()[at]].shape);
    match node.def {
        _ if let Some(scalar) = gain.uniform() => Some(Tensor::scalar(scalar)),
        Def::Op(Op::Conv2d { groups, .. }, _) => {
            let by_group = along(gain, x.len(), x.len() - 3)?.reshaped(&[groups, 1, weights[1]]);
            let by_map = by_group.broadcast_to(&[groups, weights[0] / groups, weights[1]]);
            Some(by_map.reshaped(&[weights[0], weights[1], 1, 1]))
        }
        _ if at == 0 => along(gain, x.len(), x.len().saturating_sub(2)),
        _ => Some(standing(along(gain, x.len(), x.len() - 1)?, usize::from(weights.len() > 1))),
    }
}

/// Values that are to be made this many times as large.
type Gains = Vec<(ValueId, Tensor)>;

struct Search<'a> {
    program: &'a Program,
    uses: Vec<usize>,
    depths: Depths,
}

impl Search<'_> {
    /// How `value` can be multiplied by `gain` at no more depth.
    fn absorb(&mut self, value: ValueId, gain: &Tensor, reach: usize) -> Option<Gains> {
        let program = self.program;
        let node = &self.program[value];
        let fits = shape::broadcasts_to(gain.shape(), &node.shape) && is_moderate(gain);
        let reach = reach.checked_sub(1).filter(|_| fits && self.uses[value.index()] == 1)?;
        let mut gains = match &node.def {
            Def::Op(Op::MatMul, both) if is_secret_product(program, node) => {
                // Each factor takes half of the bits, so that neither sinks towards its noise.
                let root = Tensor::scalar(gain.uniform().filter(|&gain| gain > 0.0)?.sqrt());
                [self.absorb(both[0], &root, reach)?, self.absorb(both[1], &root, reach)?].concat()
            }
            Def::Op(Op::MatMul | Op::Conv2d { .. }, _) => result_gain(program, node, gain).map(|_| Vec::new())?,
            Def::Op(Op::Mul, both) if is_secret_product(program, node) => {
                // The shallower factor can spare a level.
                let [a, b] = [0, 1].map(|at| self.depths.of(program, both[at]));
                let spare = &program[both[usize::from(b < a)]];
                (a != b && spare.shape == node.shape && gain.uniform().is_none()).then(Vec::new)?
            }
            Def::Op(Op::Mul, both) => {
                let (x, own) = with_constant(program, both)?;
                let joint = Some(own.zip(gain, |a, b| a * b)).filter(is_moderate)?;
                self.absorb(x, &joint, reach).or_else(|| own.uniform().is_none().then(Vec::new))?
            }
            Def::Op(Op::Add | Op::Sub, terms) => {
                let depth = self.depths.of(program, value);
                let mut gains = Vec::new();
                for &term in terms.iter().filter(|&&term| program[term].kind == Kind::Secret) {
                    // A shallower term can spare a level.
                    let spare = self.depths.of(program, term) < depth;
                    gains.extend(self.absorb(term, gain, reach).or_else(|| spare.then(|| self.moves(term, gain)))?);
                }
                gains
            }
            Def::Op(Op::Neg, x) | Def::Hint(Hint::Assume(_) | Hint::Bound, x) => self.absorb(x[0], gain, reach)?,
            Def::Hint(Hint::Guard(..), x) if !gain.data().contains(&0.0) => self.absorb(x[0], gain, reach)?,
            Def::Op(Op::Move(Move::Reshape { .. } | Move::Transpose { .. }), x) => {
                self.absorb(x[0], &Tensor::scalar(gain.uniform()?), reach)?
            }
            _ => return None,
        };
        gains.push((value, gain.clone()));
        Some(gains)
    }

    /// A scalar goes before the moves that end in `value`, where it joins the mask that they may need.
    fn moves(&self, value: ValueId, gain: &Tensor) -> Gains {
        let source = |value: ValueId| match &self.program[value].def {
            Def::Op(Op::Move(_), x) if x.len() == 1 && self.uses[value.index()] == 1 => Some(x[0]),
            _ => None,
        };
        let moves = std::iter::successors(Some(value), |&value| source(value)).filter(|&value| source(value).is_some());
        moves.filter_map(|value| Some((value, Tensor::scalar(gain.uniform()?)))).collect()
    }
}

/// `conv2d(x, w) * g` is `conv2d(x, w * g)`, also past sums and ranges. A product of secrets passes it to its factors.
fn into_earlier_weights(program: &mut Program) {
    let old = program.clone();
    let mut search = Search { program: &old, uses: old.use_counts(), depths: Depths::default() };
    let mut gains = HashMap::new();
    for (id, node) in old.values().rev() {
        let wanted = match &node.def {
            _ if gains.contains_key(&id) => None,
            // The half is for the packer to double: see [`Hint::Enter`].
            Def::Hint(Hint::Enter, x) => Some((x[0], Tensor::scalar(0.5))),
            Def::Op(Op::Mul, both) => with_constant(&old, both)
                .filter(|(_, gain)| gain.uniform().is_none())
                .map(|(x, gain)| (x, gain.clone())),
            _ => None,
        };
        gains.extend(wanted.and_then(|(x, gain)| search.absorb(x, &gain, REACH)).into_iter().flatten());
    }
    rewrite(program, |builder, id, node, replacements| {
        let ids = node.def.arguments();
        let origin = node.origin;
        let mut arguments: Vec<_> = ids.iter().map(|argument| replacements[argument.index()].clone()).collect();
        let taken = |argument: &ValueId| gains.contains_key(argument);
        let times = |builder: &mut Builder, x: &Operand, gain: &Tensor| {
            builder.op(Op::Mul, &[x, &Operand::plain(gain)], origin)
        };
        match (&node.def, gains.get(&id)) {
            (Def::Hint(Hint::Enter, _), _) if taken(&ids[0]) => {
                arguments[0] = builder.op(Op::Add, &[&arguments[0], &arguments[0]], origin);
            }
            (Def::Op(Op::Mul, _), _) if ids.iter().any(taken) => {
                return arguments.swap_remove(usize::from(taken(&ids[1])));
            }
            (_, None) => return copy(builder, node, replacements),
            (Def::Op(Op::MatMul, _), Some(_)) if ids.iter().all(taken) => {}
            (Def::Op(Op::MatMul | Op::Conv2d { .. }, _), Some(gain)) => {
                let (at, gain) = result_gain(&old, node, gain).expect("the search found it");
                arguments[at] = times(builder, &arguments[at], &gain);
            }
            (Def::Op(Op::Mul, _), Some(gain)) => {
                let mut depth = |at: usize| (old[ids[at]].kind == Kind::Secret, search.depths.of(&old, ids[at]));
                let at = usize::from(depth(1) < depth(0));
                arguments[at] = times(builder, &arguments[at], gain);
            }
            (Def::Hint(Hint::Guard(..), _), Some(gain)) => {
                arguments[1] = old[ids[1]].constant().expect("a gain").zip(gain, |own, gain| own / gain).into();
            }
            (Def::Hint(..), Some(gain)) => {
                let [a, b] =
                    [1, 2].map(|at| old[ids[at]].constant().expect("a bound").zip(gain, |end, gain| end * gain));
                arguments[1] = a.zip(&b, f64::min).into();
                arguments[2] = a.zip(&b, f64::max).into();
            }
            (_, Some(gain)) => {
                for (argument, _) in arguments.iter_mut().zip(ids).filter(|(_, id)| !taken(id)) {
                    *argument = times(builder, argument, gain);
                }
            }
        }
        rebuilt(builder, node, &arguments)
    });
}

/// `conv2d(x * g + b, w)` is `conv2d(x + b / g, w * g)`. The shift stays, since padding does not share it.
fn into_later_weights(program: &mut Program) {
    let old = program.clone();
    let uses = old.use_counts();
    let scaled = |value: ValueId| {
        let Def::Op(Op::Mul, both) = &old[value].def else { return None };
        let (x, gain) = with_constant(&old, both)?;
        (uses[value.index()] == 1 && old[x].shape == old[value].shape && gain.uniform().is_none()).then_some((x, gain))
    };
    let shifted = |value: ValueId| {
        let Def::Op(op @ (Op::Add | Op::Sub), both) = &old[value].def else { return None };
        let (product, shift) = with_constant(&old, both).filter(|&(x, _)| *op == Op::Add || x == both[0])?;
        let (x, gain) = scaled(product).filter(|(_, gain)| !gain.data().contains(&0.0))?;
        let shift = shift.zip(gain, |shift, gain| if *op == Op::Add { shift / gain } else { -shift / gain });
        (uses[value.index()] == 1 && shift.min() > -MOST_SHIFT && shift.max() < MOST_SHIFT).then_some((x, gain, shift))
    };
    rewrite(program, |builder, _, node, replacements| {
        let folded = weights_of(&old, node).and_then(|at| {
            let [weights, value] = [at, 1 - at].map(|at| node.def.arguments()[at]);
            let (x, gain, shift) =
                shifted(value).or_else(|| scaled(value).map(|(x, g)| (x, g, Tensor::scalar(0.0))))?;
            let gain = argument_gain(&old, node, at, gain).filter(is_moderate)?;
            let mut arguments = [
                builder.op(Op::Mul, &[&replacements[weights.index()], &gain.into()], node.origin),
                builder.op(Op::Add, &[&replacements[x.index()], &shift.into()], old[value].origin),
            ];
            arguments.swap(0, at);
            Some(rebuilt(builder, node, &arguments))
        });
        folded.unwrap_or_else(|| copy(builder, node, replacements))
    });
}

/// A copy of `node` on other arguments.
pub(super) fn rebuilt(builder: &mut Builder, node: &Node, arguments: &[Operand]) -> Operand {
    let arguments: Vec<_> = arguments.iter().collect();
    match &node.def {
        Def::Op(op, _) => builder.op(op.clone(), &arguments, node.origin),
        Def::Hint(hint, _) => builder.hint(*hint, &arguments, node.origin),
        Def::Input(_) | Def::Mapped(_) | Def::Const(_) => unreachable!("it has no arguments"),
    }
}
