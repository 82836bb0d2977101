//! A run of a plan that is one layer of a model: it runs again on its own result, with the next layer's mapped weights.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::Progress;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;

use super::{LoadedModel, Request};
use crate::DeviceError;
use crate::device::Timed;

/// What a model knows of its passes.
pub(super) struct Passes {
    /// The pass whose weights the device has.
    loaded: Option<usize>,
    /// The plaintexts that are made from mapped weights.
    mapped: Vec<usize>,
    /// The input that the result becomes, if there are several passes.
    carried: Option<usize>,
}

/// What a request takes from pass to pass.
#[derive(Default)]
pub(super) struct Carry {
    /// The carried input of each sample in the batch, for the next run to start from.
    given: Vec<Vec<u32>>,
    /// By position and guard, the sum of its ciphertexts from the passes before the last.
    guards: HashMap<(usize, usize), Vec<u32>>,
}

impl Passes {
    pub fn new(bundle: &Bundle) -> Self {
        let Bundle { spec, clear, .. } = bundle;
        let is_mapped = bundle.mapped_plaintexts();
        let like = spec.outputs.first().and_then(|output| output.like.as_ref()).filter(|_| clear.repeats > 0);
        Self {
            mapped: (0..is_mapped.len()).filter(|&index| is_mapped[index]).collect(),
            carried: spec.inputs.iter().position(|input| Some(&input.name) == like),
            loaded: None,
        }
    }
}

impl Carry {
    pub fn earlier_guard(&self, position: usize, index: usize) -> Option<&Vec<u32>> {
        self.guards.get(&(position, index))
    }
}

impl Request<'_, '_> {
    pub(super) fn keep_if_carried(&mut self, input: usize, words: &[u32]) {
        if self.model.passes.carried == Some(input) {
            let given = &mut self.carry.given;
            given.resize(given.len().max(self.position + 1), Vec::new());
            given[self.position] = words.into();
        }
    }

    pub(super) fn run_passes(&mut self) -> Result<Vec<Timed>, DeviceError> {
        let Some(carried) = self.model.passes.carried else { return self.run_plan() };
        let mut launches = Vec::new();
        let last_position = self.position;
        self.carry.guards.clear();
        for pass in 0..self.model.bundle.clear.passes() {
            if self.model.passes.loaded != Some(pass) {
                self.model.load_pass(pass, &self.public, &self.model.passes.mapped.clone(), &|_, _| {})?;
            }
            for position in 0..=last_position {
                self.select_position(position);
                for index in (0..self.model.bundle.report.guards.len()).filter(|_| pass > 0) {
                    let sum = self.guard(index)?;
                    self.carry.guards.insert((position, index), sum);
                }
                let words = if pass > 0 { self.output(0)? } else { self.carry.given[position].clone() };
                if !words.is_empty() {
                    self.write_input(carried, &words)?;
                }
            }
            launches.extend(self.run_plan()?);
        }
        Ok(launches)
    }
}

impl LoadedModel<'_> {
    /// Reads the mapped weights of one pass, and encodes these plaintexts.
    pub(super) fn load_pass(
        &mut self,
        pass: usize,
        public: &[Vec<Arc<Tensor>>],
        indices: &[usize],
        progress: Progress,
    ) -> Result<(), DeviceError> {
        let help = "help: a bundle reads its mapped weights from its `weights` folder; put the file there, \
                    or name its folder with `cer run --weights FOLDER`";
        let mapped = self.bundle.clear.inputs(&[], pass).map_err(|cause| DeviceError(format!("{cause}\n{help}")))?;
        let inputs = public.iter().cloned().chain(mapped.into_iter().map(|weights| vec![Arc::new(weights)]));
        let values = self.bundle.clear.evaluate_group(&Vec::from_iter(inputs));
        self.passes.loaded = None;
        self.load_plaintexts(indices, values, progress)?;
        self.passes.loaded = Some(pass);
        Ok(())
    }
}
