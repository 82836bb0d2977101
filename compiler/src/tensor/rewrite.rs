//! What the passes have in common: a program is rebuilt node by node, and what no output needs is dropped.

use std::mem;

use super::builder::{Builder, Operand};
use super::{Def, Node, Program, ValueId};

/// Replaces each node by what `rule` builds. `rule` gets the old node's id, the node, and all earlier replacements.
pub fn rewrite(program: &mut Program, mut rule: impl FnMut(&mut Builder, ValueId, &Node, &[Operand]) -> Operand) {
    let nodes = mem::take(&mut program.nodes);
    let mut builder = Builder::default();
    builder.program = mem::take(program);
    let mut replacements = Vec::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        replacements.push(rule(&mut builder, ValueId::new(index), node, &replacements));
    }
    let mut outputs = mem::take(&mut builder.program.outputs);
    for output in &mut outputs {
        output.value = builder.materialize(&replacements[output.value.index()], output.origin);
    }
    *program = Program { outputs, ..builder.program };
    drop_dead_nodes(program);
}

/// `node` itself, on the replacements of its arguments.
pub fn copy(builder: &mut Builder, node: &Node, replacements: &[Operand]) -> Operand {
    let arguments: Vec<_> = node.def.arguments().iter().map(|argument| &replacements[argument.index()]).collect();
    match &node.def {
        Def::Input(index) => builder.input(*index),
        Def::Mapped(index) => builder.mapped(*index, node.origin),
        Def::Const(tensor) => Operand::Const(tensor.clone()),
        Def::Op(op, _) => builder.op(op.clone(), &arguments, node.origin),
        Def::Hint(hint, _) => builder.hint(*hint, &arguments, node.origin),
    }
}

/// Inputs and guards stay, used or not.
fn drop_dead_nodes(program: &mut Program) {
    let mut live: Vec<_> =
        program.nodes.iter().map(|node| matches!(node.def, Def::Input(_)) || node.is_guard()).collect();
    program.outputs.iter().for_each(|output| live[output.value.index()] = true);
    for (value, node) in program.values().rev() {
        if live[value.index()] {
            node.def.arguments().iter().for_each(|argument| live[argument.index()] = true);
        }
    }
    let kept: Vec<_> = program.values().map(|(value, _)| value).filter(|value| live[value.index()]).collect();
    reorder(program, &kept);
}

/// Keeps these nodes alone, in this order, in which each must follow its arguments.
pub fn reorder(program: &mut Program, order: &[ValueId]) {
    let mut nodes: Vec<_> = mem::take(&mut program.nodes).into_iter().map(Some).collect();
    let mut renamed = vec![ValueId::new(0); nodes.len()];
    for value in order {
        let mut node = nodes[value.index()].take().expect("no node is kept twice");
        node.def.arguments_mut().iter_mut().for_each(|argument| *argument = renamed[argument.index()]);
        renamed[value.index()] = ValueId::new(program.nodes.len());
        program.nodes.push(node);
    }
    program.outputs.iter_mut().for_each(|output| output.value = renamed[output.value.index()]);
}
