//! Mapped weights, read once and moved into the shapes that they are used in. That takes longer than a run on them does.

use std::sync::Arc;

use cer_bundle::clear::{Op, Tensor};
use cer_bundle::host::has_memory_to_spare;
use rayon::prelude::*;

use super::{Def, Program, ValueId};

#[derive(Default)]
pub(super) struct Weights {
    /// For each node, whether it is mapped weights or a move of some.
    is_weights: Vec<bool>,
    /// By pass and node, those that something other than such a move takes. It is empty if none are kept.
    passes: Vec<Vec<Option<Arc<Tensor>>>>,
}

impl Weights {
    /// Keeps none if some cannot be read, which a run then reports, or if they would crowd the memory.
    pub fn read(program: &Program) -> Self {
        let mut is_weights: Vec<bool> = Vec::new();
        let mut is_taken = vec![false; program.nodes.len()];
        for node in &program.nodes {
            let own = match &node.def {
                Def::Mapped(_) => true,
                Def::Op(Op::Move(_), arguments) => arguments.iter().all(|argument| is_weights[argument.index()]),
                _ => false,
            };
            is_weights.push(own);
            node.def.arguments().iter().for_each(|argument| is_taken[argument.index()] |= !own);
        }
        program.outputs.iter().for_each(|output| is_taken[output.value.index()] = true);

        let kept = program.values().filter(|(id, _)| is_weights[id.index()] && is_taken[id.index()]);
        let elements: usize = kept.map(|(_, node)| node.shape.iter().product::<usize>()).sum();
        if elements == 0 || !has_memory_to_spare(8 * (elements * program.passes()) as u64) {
            return Self::default();
        }
        let passes = (0..program.passes()).map(|pass| of_pass(program, pass, &is_weights, &is_taken));
        Self { passes: passes.collect::<Option<_>>().unwrap_or_default(), is_weights }
    }

    /// `None` for a node that a run must compute, and `Some(None)` for one that it has no need of.
    pub fn get(&self, pass: usize, id: ValueId) -> Option<Option<Arc<Tensor>>> {
        self.passes.get(pass).filter(|_| self.is_weights[id.index()]).map(|values| values[id.index()].clone())
    }
}

fn of_pass(program: &Program, pass: usize, is_weights: &[bool], is_taken: &[bool]) -> Option<Vec<Option<Arc<Tensor>>>> {
    let read = |node: &super::Node| match node.def {
        Def::Mapped(index) => program.mapped[index].read(pass).ok().map(|tensor| Some(Arc::new(tensor))),
        _ => Some(None),
    };
    let mut values: Vec<_> = program.nodes.par_iter().map(read).collect::<Option<_>>()?;
    let mut uses = program.use_counts();
    for (id, node) in program.values().filter(|(id, _)| is_weights[id.index()]) {
        let Def::Op(op, arguments) = &node.def else { continue };
        let held: Vec<_> = arguments.iter().filter_map(|argument| values[argument.index()].as_deref()).collect();
        values[id.index()] = Some(Arc::new(op.eval(&held)));
        for at in arguments.iter().map(|argument| argument.index()) {
            uses[at] -= 1;
            values[at].take_if(|_| uses[at] == 0 && !is_taken[at]);
        }
    }
    Some(values)
}
