//! Finds the outputs that a comparison could spoil, where it is closer than its gap.

use std::collections::{BTreeMap, HashMap};

use cer_bundle::clear::{Binary, Op, Tensor, Unary};

use super::{Outputs, Reach};
use crate::tensor::grids::Grids;
use crate::tensor::{Def, Node, Output, Program, Range, ValueId};

/// The share of an output's `within` that unguarded comparisons may take between them.
const UNDECIDED_SHARE: f64 = 0.75;
/// No function that is followed here has a slope above that of `gelu`.
const STEEPEST: f64 = crate::fit::GELU_SLOPE;
/// Samples must show an argument's error to be below this share of the gap. For `argmax`, two errors add.
const ARGUMENT_ERROR: f64 = 1.0 / 16.0;

/// For each comparison that needs a guard, the outputs that rest on it. Those that it can hardly move take that as
/// [`Output::undecided`] instead, and one that just shows a `sign` or a `step` is promised nothing inside the gap.
pub fn exposed(program: &mut Program, ranges: &[Range], reach: &Reach) -> HashMap<ValueId, Outputs> {
    let mut by_position: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let grids = Grids::new(program);
    for (id, node) in program.values().filter(|(_, node)| node.is_comparison() && !grids.is_decided(program, node)) {
        by_position.entry(program.locate(node.origin)).or_default().push(id);
    }
    let mut exposed: HashMap<_, Outputs> = HashMap::new();
    for comparisons in by_position.values() {
        for (index, moved) in influence(program, ranges, comparisons).into_iter().enumerate() {
            let rests_on = |&&id: &&ValueId| {
                let is_shown = reach.shown[id.index()].contains(&index);
                reach.computed[id.index()].contains(&index) || is_shown && !program[id].is_soft()
            };
            let used: Vec<_> = comparisons.iter().filter(rests_on).collect();
            let output = &mut program.outputs[index];
            if output.undecided + moved > UNDECIDED_SHARE * output.within {
                used.into_iter().for_each(|&id| _ = exposed.entry(id).or_default().insert(index));
            } else if !used.is_empty() {
                output.undecided += moved;
            }
        }
    }
    exposed
}

/// For each value, whether a later function of it keeps its range only on the points of a grid.
///
/// A comparison inside its gap lies between its two values. Unless it leads to such a function, all that follows stays in
/// its range, and nothing overflows into the slots of other samples.
pub fn leads_to_grid(program: &Program) -> Vec<bool> {
    let mut leads = vec![false; program.nodes.len()];
    for (id, node) in program.values().rev() {
        let needs = matches!(node.def, Def::Op(Op::Lookup | Op::Ranked { .. } | Op::Binary(Binary::Floor), _));
        if needs || leads[id.index()] {
            node.def.arguments().iter().for_each(|argument| leads[argument.index()] = true);
        }
    }
    leads
}

/// How far each output can move, if these comparisons give any values in their ranges.
fn influence(program: &Program, ranges: &[Range], comparisons: &[ValueId]) -> Vec<f64> {
    let mut moved: HashMap<ValueId, Tensor> = HashMap::new();
    for (id, node) in program.values() {
        let is_source = comparisons.binary_search(&id).is_ok();
        if is_source || node.def.arguments().iter().any(|argument| moved.contains_key(argument)) {
            let width = ranges[id.index()].measure(|range| range.hi - range.lo);
            let bound = (!is_source).then(|| passed_on(program, ranges, node, &moved)).flatten();
            moved.insert(id, bound.map_or(width.clone(), |bound| bound.zip(&width, f64::min)));
        }
    }
    program.outputs.iter().map(|output| moved.get(&output.value).map_or(0.0, Tensor::max)).collect()
}

/// How far the node moves with its arguments, for the operations whose slope is plain.
fn passed_on(program: &Program, ranges: &[Range], node: &Node, moved: &HashMap<ValueId, Tensor>) -> Option<Tensor> {
    let of = |id: &ValueId| moved.get(id).cloned().unwrap_or_else(|| Tensor::full(&program[*id].shape, 0.0));
    let size = |id: ValueId| ranges[id.index()].magnitudes().broadcast_to(&program[id].shape);
    let moves: Vec<_> = node.def.arguments().iter().map(of).collect();
    let Def::Op(op, arguments) = &node.def else { return moves.into_iter().next() };
    let apply = |op: &Op| op.eval(&moves.iter().collect::<Vec<_>>());
    Some(match op {
        Op::Add | Op::Sub => apply(&Op::Add),
        Op::Neg | Op::Unary(Unary::Relu | Unary::Abs) => moves[0].clone(),
        Op::Sum { .. } | Op::Move(_) => apply(op),
        Op::Max { axes } | Op::Min { axes } => apply(&Op::Max { axes: axes.clone() }),
        Op::Binary(Binary::Maximum | Binary::Minimum) => apply(&Op::Binary(Binary::Maximum)),
        Op::Mul | Op::MatMul | Op::Conv2d { .. } => {
            let first = op.eval(&[&moves[0], &size(arguments[1])]);
            first.zip(&op.eval(&[&size(arguments[0]), &moves[1]]), |first, second| first + second)
        }
        Op::Unary(Unary::Sigmoid | Unary::Tanh | Unary::Erf | Unary::Gelu | Unary::Silu | Unary::Sin | Unary::Cos) => {
            moves[0].map(|moved| STEEPEST * moved)
        }
        _ => return None,
    })
}

/// A comparison hides the error of its argument until that is near the gap, where no sample need lie. So the samples
/// bound the error of the argument itself, as an output that the compiler drops again once it has chosen the parameters.
pub fn output_arguments(program: &mut Program) {
    let output = |node: &Node| {
        let &[value, gap] = node.def.arguments() else { unreachable!("a comparison has a gap") };
        Output {
            name: program.sources.snippet(node.origin.span).into(),
            value,
            within: ARGUMENT_ERROR * program[gap].constant().expect("a gap is constant").min(),
            undecided: 0.0,
            like: None,
            label: None,
            origin: node.origin,
        }
    };
    let outputs: Vec<_> = program.nodes.iter().filter(|node| node.is_comparison()).map(output).collect();
    program.outputs.extend(outputs);
}
