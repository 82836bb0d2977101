//! Fits a program to the chain of an existing client.

use cer_bundle::{Basis, ClientSpec, KeyKind, Level, LevelParameters};

use super::bootstrapped::Bootstrapper;
use super::candidate::{Candidate, Search};
use super::ring::Ring;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{Chain, Digits};
use crate::decisions::Placement;
use crate::interface::incompatible;
use crate::tensor::Diagnostic;

/// Each key has the digits of its levels, cut to its own primes.
fn chain(client: &ClientSpec) -> Chain {
    let merged = |level: &LevelParameters, is_wanted: fn(KeyKind) -> bool| {
        let keys = client.keys.iter().filter(|key| is_wanted(key.kind) && key.special == level.special);
        let mut digits = Vec::<Basis>::new();
        for &digit in keys.flat_map(|key| &key.digits) {
            let (same, others): (Vec<_>, _) = digits.into_iter().partition(|&other| !(other & digit).is_empty());
            digits = [others, vec![same.into_iter().chain([digit]).collect()]].concat();
        }
        digits
    };
    let digits = |level: &LevelParameters| Digits {
        rotations: merged(level, |kind| matches!(kind, KeyKind::Galois(_))),
        products: merged(level, |kind| kind == KeyKind::Relinearise),
    };
    Chain { parameters: client.parameters.clone(), digits: client.parameters.levels.iter().map(digits).collect() }
}

impl Search<'_> {
    pub(super) fn reuse(&self, ring: &Ring, client: &ClientSpec) -> Result<Candidate, Diagnostic> {
        let parameters = &client.parameters;
        let incompatible = |cause: &str| incompatible(client, cause, !ring.packed.guards.is_empty());
        let with_outputs_at = |last: Level| match &parameters.bootstrap {
            Some(bootstrap) => {
                let scale_bits = parameters.levels[0].scale.bits().round() as u32;
                let bootstrapper = Bootstrapper::new(self, ring, scale_bits, Default::default());
                let proposal = bootstrapper.on(chain(client), last);
                if proposal.refreshes().any(|refresh| refresh.period > bootstrap.longest_period()) {
                    return Err(incompatible("the program bootstraps more slots than its keys allow"));
                }
                Ok(bootstrapper.judge(proposal))
            }
            None if ring.obstacle.is_some() => {
                Err(incompatible("the program needs a bootstrap, and its keys have none"))
            }
            None if let needed =
                ring.depth().max(if last.0 > 0 { ring.layers().depth() + last.index() } else { 0 })
                && needed > parameters.top().index() =>
            {
                Err(incompatible(&format!(
                    "the program needs more levels than its keys have: {needed}, not {}",
                    parameters.top().0
                )))
            }
            None => {
                let chain = chain(client);
                let mut placement = Placement { output_level: last, ..Placement::default() };
                let packing = self.with_fewer_keys(ring, &chain, &mut placement, 0.0, 0.0);
                let estimate = self.estimator.tightest(&packing, &noise_model(&chain, &packing.module));
                let layouts = ring.layouts.clone();
                Ok(Candidate { layouts, chain, placement, packing, estimate, score: 0.0, key_seconds: 0.0 })
            }
        };
        let levels = client.outputs.iter().map(|output| output.tensor.encoding.level);
        let is_fixed = parameters.bootstrap.is_some() && !client.general;
        let mut candidate = with_outputs_at(levels.min().filter(|_| is_fixed).unwrap_or_default())?;
        // A general client has not said how large the outputs are, so they leave at a level that has room for them.
        if client.general && candidate.estimate.excess <= 1.0 && !candidate.keeps_promise() {
            let has_room = |&level: &Level| {
                parameters.bits(parameters.window(level))
                    >= candidate.estimate.base_bits(parameters.scale(level).bits())
            };
            candidate = with_outputs_at((0..parameters.top().0).map(Level).find(has_room).unwrap_or(parameters.top()))?;
        }
        if !candidate.keeps_promise() {
            let name = &self.estimator.program.outputs[candidate.estimate.worst].name;
            return Err(incompatible(&format!("its parameters cannot keep the promise of `{name}`")));
        }
        Ok(candidate)
    }
}
