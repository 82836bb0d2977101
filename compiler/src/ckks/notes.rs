//! What the tensor IR knows of a value that the slots do not show. A note is the identity, and is gone before lowering.

use std::sync::Arc;

use cer_bundle::IndexMap;
use cer_bundle::clear::Tensor;

use super::{Module, Op};
use crate::graph::Id;

/// [`crate::tensor::Hint`] says what the constants of each kind mean. The first two are always a range.
#[derive(Clone, Copy, Debug)]
pub enum NoteKind {
    Range,
    Doubt,
    Enter { region: usize },
    Leave { region: usize },
}

#[derive(Clone, Debug)]
pub struct Note {
    pub kind: NoteKind,
    /// The slots of one period, with their elements.
    pub places: IndexMap,
    pub period: usize,
    /// The tensor is this times what the slots hold.
    pub factor: f64,
    /// Each has one number, or one for each element.
    pub constants: Arc<[Arc<Tensor>]>,
}

impl Note {
    pub fn constant(&self, index: usize, element: usize) -> f64 {
        self.constants[index].data()[element.min(self.constants[index].len() - 1)]
    }

    /// The least error that a slot may carry into the region, if the note enters one.
    pub fn margin(&self) -> Option<f64> {
        matches!(self.kind, NoteKind::Enter { .. }).then(|| self.constants[2].min() / self.factor.abs())
    }
}

/// Takes the notes out of a program without calls.
pub fn remove(module: &mut Module) {
    let main = module.main_mut();
    let mut same = Vec::<Id>::new();
    for (index, node) in main.nodes.iter_mut().enumerate() {
        node.args.iter_mut().for_each(|arg| *arg = same[arg.index()]);
        same.push(if matches!(node.op, Op::Note(_)) { node.args[0] } else { Id::new(index) });
    }
    main.results.iter_mut().for_each(|result| *result = same[result.index()]);
    main.remove_dead_nodes();
    module.notes.clear();
}
