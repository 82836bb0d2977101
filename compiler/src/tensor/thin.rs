//! Mapped weights may be too many to have a range each. Where nothing needs that, one interval stands for all of a tensor.

use cer_bundle::clear::{Move, Op};

use super::interval::Interval;
use super::{Def, Input, Kind, Node, Program, Range};

/// A public input of so many elements, all with one range, counts as weights.
const LEAST_THIN_INPUT: usize = 1 << 20;

/// For each node, whether it is mapped weights, perhaps moved or scaled, that only serve as the matrix of a secret.
pub(crate) fn find(program: &Program) -> Vec<bool> {
    let mut thin: Vec<bool> = Vec::with_capacity(program.nodes.len());
    for node in &program.nodes {
        thin.push(match &node.def {
            Def::Mapped(_) => true,
            &Def::Input(index) => {
                let Input { secret, shape, lo, hi, .. } = &program.inputs[index];
                !secret && lo.len() == 1 && hi.len() == 1 && shape.iter().product::<usize>() >= LEAST_THIN_INPUT
            }
            Def::Op(Op::Move(Move::Pad { .. }), _) => false,
            Def::Op(Op::Move(_) | Op::Mul, arguments) => {
                node.kind == Kind::Public && arguments.iter().any(|argument| thin[argument.index()])
            }
            _ => false,
        });
    }
    program.outputs.iter().for_each(|output| thin[output.value.index()] = false);
    for (id, node) in program.values().rev() {
        let takes_thin = thin[id.index()] || is_layer(program, node) || is_query(program, node);
        node.def.arguments().iter().for_each(|argument| thin[argument.index()] &= takes_thin);
    }
    thin
}

/// Whether the node is a secret times a clear matrix.
fn is_layer(program: &Program, node: &Node) -> bool {
    let Def::Op(Op::MatMul, both) = &node.def else { return false };
    let [x, weights] = [&program[both[0]], &program[both[1]]];
    x.kind == Kind::Secret && weights.kind != Kind::Secret && weights.shape.len() == 2
}

/// Whether the node is a clear matrix times a secret vector.
pub(crate) fn is_query(program: &Program, node: &Node) -> bool {
    let Def::Op(Op::MatMul, both) = &node.def else { return false };
    let [table, x] = [&program[both[0]], &program[both[1]]];
    x.kind == Kind::Secret
        && table.kind != Kind::Secret
        && table.shape.len() == 2
        && matches!(x.shape[..], [_] | [_, 1])
}

/// The number of scalar products in the node if it is a secret times a clear matrix, and else 0.
pub(crate) fn layer_terms(program: &Program, node: &Node) -> usize {
    let inner = || program[node.def.arguments()[1]].shape[0];
    if is_layer(program, node) { node.shape.iter().product::<usize>().saturating_mul(inner()) } else { 0 }
}

/// The one interval of a node that [`find`] marks.
pub(super) fn interval(program: &Program, node: &Node, arguments: &[&Range]) -> Interval {
    match node.def {
        Def::Mapped(index) => Interval { lo: program.mapped[index].lo, hi: program.mapped[index].hi }.with_slack(),
        Def::Input(index) => {
            Interval { lo: program.inputs[index].lo.min(), hi: program.inputs[index].hi.max() }.with_slack()
        }
        Def::Op(Op::Mul, _) => arguments[0].hull() * arguments[1].hull(),
        _ => arguments.iter().map(|range| range.hull()).reduce(Interval::hull).expect("a move has an argument"),
    }
}

/// The range of `x @ weights`, which is the same all along a row.
pub(super) fn product(x: &Range, weights: Interval, shape: &[usize]) -> Range {
    let inner = x.lo.shape()[x.lo.shape().len() - 1];
    let columns = shape[shape.len() - 1];
    let row = |row: usize| (0..inner).fold(Interval::point(0.0), |sum, at| sum + x.at(row * inner + at) * weights);
    Range::collect(shape, (0..x.lo.len() / inner).flat_map(|at| std::iter::repeat_n(row(at), columns)))
}

/// The range of `table @ x` for a vector `x`, which is the same for every row.
pub(super) fn query(table: Interval, x: &Range, shape: &[usize]) -> Range {
    Range::full(shape, (0..x.lo.len()).fold(Interval::point(0.0), |sum, at| sum + x.at(at) * table))
}
