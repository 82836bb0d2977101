//! What shares ciphertexts: the samples of a group, and the two blocks of a pair (see [`cer_bundle::Layout`]).
//!
//! Neither changes what a slot means. So the program is packed, placed and analysed for one sample, with a ciphertext
//! for each block, and this tells those steps what the sharing adds to the noise and the costs. Binding then spells it out.

use std::sync::Arc;

use cer_bundle::plan::PlainRef;
use cer_bundle::{Form, IndexMap, Layout, Plaintext, Recipe, Run};

use super::noise::Model;
use super::{Module, Op, notes, pairs, resolve, twins};

#[derive(Clone, Debug)]
pub struct Sharing {
    pub lanes: usize,
    /// Whether each lane has two samples: see [`twins`].
    pub twins: bool,
    /// For each clear value, whether it is made from a public input, and so may differ between the lanes.
    pub per_sample: Vec<bool>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self { lanes: 1, twins: false, per_sample: Vec::new() }
    }
}

impl Sharing {
    pub fn group_size(&self) -> usize {
        self.lanes << usize::from(self.twins)
    }

    /// Those of a plaintext whose slots have this period for one sample. A number that all samples share stays a number.
    pub fn lanes_of(&self, recipe: &Recipe, period: usize) -> usize {
        let may_differ = recipe.source.is_some_and(|source| self.per_sample.get(source.index()) == Some(&true));
        if period > 1 || may_differ { self.lanes } else { 1 }
    }

    /// The slots of a ciphertext that one sample has.
    pub fn own_slots(&self, model: &Model) -> usize {
        model.slots() / self.lanes
    }
}

/// Makes a levelled module that of a whole group, but for its plaintexts' lanes, which [`super::bind`] gives them.
/// `inputs` and `outputs` have the layout of each.
pub fn spell_out(module: &mut Module, inputs: &[&Layout], outputs: &[&Layout]) {
    notes::remove(module);
    let lanes = module.sharing.lanes;
    for node in &mut module.main_mut().nodes {
        if let Op::Rotate(steps) = &mut node.op {
            *steps *= lanes;
        }
    }
    if module.sharing.twins {
        twins::run(module);
    }
    if outputs.iter().any(|layout| layout.is_paired()) {
        pairs::run(module, inputs, outputs);
    }
}

/// `real + i * imaginary`, of two plaintexts with one source and one factor.
pub(super) fn complex(module: &mut Module, real: PlainRef, imaginary: PlainRef) -> PlainRef {
    let parts = [real, imaginary].map(|plain| &module.plaintexts[resolve(plain, &[])].recipe);
    let period = parts[0].period.max(parts[1].period);
    let mut map = IndexMap::default();
    for (part, first) in parts.iter().zip([0, period]) {
        for start in (first..first + period).step_by(part.period) {
            for &Run(slot, slot_step, element, element_step, count) in part.map.runs() {
                map.push_run(Run(slot + start as u32, slot_step, element, element_step, count));
            }
        }
    }
    let recipe = Recipe { map: Arc::new(map), period: 2 * period, ..*parts[0] };
    module.add(Plaintext::new(recipe, Form::Complex, None))
}
