//! Fits a program to the chain of an existing client.

use cer_bundle::{Basis, ClientSpec, KeyKind, LevelParameters};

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
        let chain = chain(client);
        let parameters = &client.parameters;
        let incompatible = |cause: &str| incompatible(cause, !ring.packed.guards.is_empty());
        let candidate = match &parameters.bootstrap {
            Some(bootstrap) => {
                let last = client.outputs.iter().map(|output| output.tensor.encoding.level).min().unwrap_or_default();
                let scale_bits = parameters.levels[0].scale.bits().round() as u32;
                let bootstrapper = Bootstrapper::new(self, ring, scale_bits, Default::default());
                let proposal = bootstrapper.on(chain, last);
                if proposal.refreshes().any(|refresh| refresh.period > bootstrap.longest_period()) {
                    return Err(incompatible("the program bootstraps more slots than its keys allow"));
                }
                bootstrapper.judge(proposal)
            }
            None if ring.obstacle.is_some() => {
                return Err(incompatible("the program needs a bootstrap, and its keys have none"));
            }
            None if ring.depth() >= parameters.levels.len() => {
                return Err(incompatible("the program needs more levels than its keys have"));
            }
            None => {
                let mut placement = Placement::default();
                let packing = self.with_fewer_keys(ring, &chain, &mut placement, 0.0, 0.0);
                let model = noise_model(&chain, &packing.module);
                let estimate = self.estimator.tightest(&packing, &model);
                let layouts = ring.layouts.clone();
                Candidate { layouts, chain, placement, packing, estimate, score: 0.0, key_seconds: 0.0 }
            }
        };
        if !candidate.keeps_promise() {
            let name = &self.estimator.program.outputs[candidate.estimate.worst].name;
            return Err(incompatible(&format!("its parameters cannot keep the promise of `{name}`")));
        }
        Ok(candidate)
    }
}
