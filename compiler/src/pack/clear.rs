//! The constants and public values that plaintexts are made from.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::plan::PlainRef;
use cer_bundle::{ClearId, ClearNode, Recipe};

use super::Packer;
use crate::tensor::{Def, ValueId};

#[derive(Default)]
pub(super) struct Exports {
    /// The value that each node of the clear program stands for.
    pub values: Vec<ValueId>,
    ids: HashMap<ValueId, ClearId>,
    /// Calls that are passed one tensor store it once.
    stored: HashMap<*const Tensor, ClearId>,
}

impl Packer<'_> {
    /// The one value of every element of a constant.
    pub(super) fn uniform(&self, value: ValueId) -> Option<f64> {
        self.program[value].constant().and_then(|tensor| tensor.uniform())
    }

    /// Puts a clear value in the bundle, with all that it is made from.
    pub(super) fn export(&mut self, value: ValueId) -> ClearId {
        let program = self.program;
        let mut stack = vec![value];
        while let Some(&top) = stack.last() {
            let def = &program[top].def;
            let needed = if matches!(def, Def::Hint(..)) { &def.arguments()[..1] } else { def.arguments() };
            if let Some(&missing) = needed.iter().find(|argument| !self.clear.ids.contains_key(argument)) {
                stack.push(missing);
                continue;
            }
            stack.pop();
            if self.clear.ids.contains_key(&top) {
                continue;
            }
            let clear = &mut self.module.clear;
            let exports = &mut self.clear;
            let mut add = |node| {
                clear.nodes.push(node);
                exports.values.push(top);
                ClearId(clear.nodes.len() as u32 - 1)
            };
            let id = match def {
                Def::Const(tensor) => *exports.stored.entry(Arc::as_ptr(tensor)).or_insert_with(|| {
                    clear.tensors.push(tensor.clone());
                    add(ClearNode::Stored(clear.tensors.len() - 1))
                }),
                Def::Input(index) => {
                    add(ClearNode::Input(program.inputs[..*index].iter().filter(|input| !input.secret).count()))
                }
                Def::Mapped(index) => {
                    clear.mapped.push(program.mapped[*index].clone());
                    let public = program.inputs.iter().filter(|input| !input.secret).count();
                    add(ClearNode::Input(public + clear.mapped.len() - 1))
                }
                Def::Op(op, arguments) => {
                    add(ClearNode::Op(op.clone(), arguments.iter().map(|id| exports.ids[id]).collect()))
                }
                Def::Hint(_, arguments) => exports.ids[&arguments[0]],
            };
            exports.ids.insert(top, id);
        }
        self.clear.ids[&value]
    }

    /// For each block, a plaintext with `factor` times these elements of a clear value (or 1) in these slots, and where it
    /// is zero. Elements that share a slot are equal.
    pub(super) fn plaintexts(
        &mut self,
        value: Option<ValueId>,
        places: Vec<Vec<(u32, u32)>>,
        period: usize,
        factor: f64,
    ) -> Vec<(PlainRef, Rc<[bool]>)> {
        let uniform = value.map_or(Some(1.0), |value| self.uniform(value));
        let source = value.filter(|_| uniform.is_none()).map(|value| self.export(value));
        let plaintext = |places: Vec<(u32, u32)>| {
            let mut zero = vec![true; period];
            let pairs =
                places.into_iter().map(|(slot, at)| (slot as usize, if source.is_some() { at as usize } else { 0 }));
            let map = Arc::new(pairs.filter(|&(slot, _)| std::mem::take(&mut zero[slot])).collect());
            let recipe = Recipe { source, map, period, factor: factor * uniform.unwrap_or(1.0) };
            (self.plaintext(recipe.shortened()), zero.into())
        };
        places.into_iter().map(plaintext).collect()
    }
}
