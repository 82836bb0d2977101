//! Estimates errors and sizes from simulated runs of the calibration samples, with margins for other inputs.

use std::collections::HashSet;

use cer_bundle::Guard;
use cer_bundle::clear::Tensor;
use rayon::prelude::*;

use super::readings::Watch;
use super::simulation::{self, Run, Sample, Simulator};
use super::sweep::Sweep;
use super::{Bound, ErrorEstimate, ErrorEstimator, QUIET_GUARD};
use crate::calibration::trial::Calibration;
use crate::ckks::noise::Model;
use crate::ckks::slots::{FLOAT, largest};
use crate::ckks::{Node, Op, Type};
use crate::pack::{Packing, Port};
use crate::tensor::{Origin, Output, Program};

/// Calibration simulates this many runs of given samples and of probes, and allows for noise and for values this
/// many times the largest that it sees.
const SIMULATED_RUNS: usize = 8;
const SIMULATED_PROBES: usize = 6;
const UNSEEN_NOISE: f64 = 12.0;
const UNSEEN_SIZE: f64 = 4.0;
/// An estimate that only guides the search to a scale takes no more runs than this.
const GUIDING_RUNS: usize = 8;
/// Where so many runs already break a promise, the others are left out.
const FIRST_RUNS: usize = 4;
/// Every third run has this many times the noise. A polynomial that noise pushes off its interval fails all at once, and no
/// margin on the outputs of ordinary runs would show how near that is.
const STRESS: f64 = 6.0;
/// A larger program has so many uses of its functions that some of them lie at their noisiest places.
const MOST_SWEPT_OPERATIONS: usize = 5000;
/// No sample need lie where a polynomial is steepest. So the margin of each must be this many roundings wide.
const ROUNDINGS_IN_MARGIN: f64 = 32.0;
/// A bootstrap is sized for the probes, and for this many times the slots that these runs of given samples show.
const SIZED_RUNS: usize = 4;
const UNSEEN_SLOTS: f64 = 2.0;

impl ErrorEstimator<'_> {
    /// The secret and the public ones.
    fn inputs_of(&self, calibration: &Calibration, sample: usize) -> [Vec<Tensor>; 2] {
        [true, false].map(|secret| self.program.inputs_of(secret, &calibration.samples.inputs[sample]))
    }

    pub(super) fn calibrated_sizes(&self, packing: &Packing, calibration: &Calibration) -> Vec<f64> {
        let seen = |sample: usize| {
            let [secret, public] = self.inputs_of(calibration, sample);
            let sizes = simulation::sizes(packing, Sample { secret: &secret, public: &public }, None);
            let margin = if sample < calibration.samples.given { UNSEEN_SLOTS } else { 1.0 };
            sizes.into_iter().map(|size| margin * size).collect::<Vec<_>>()
        };
        let runs: Vec<_> = samples_to_run(calibration, SIZED_RUNS).into_par_iter().map(seen).collect();
        (0..runs[0].len()).map(|node| largest(runs.iter().map(|sizes| sizes[node]))).collect()
    }

    pub(super) fn calibrated(
        &self,
        packing: &Packing,
        model: &Model,
        calibration: &Calibration,
        watch: &Watch,
    ) -> ErrorEstimate {
        let _span = tracing::info_span!("calibrate").entered();
        let Calibration { samples, fitted, .. } = calibration;
        let mut simulator = Simulator::new(packing, model.clone());
        let is_outside_softmax =
            |node: &Node| !calibration.softmaxes.contains(&self.program.nodes[node.site.index()].origin);
        if packing.module.operations() <= MOST_SWEPT_OPERATIONS
            && let Some(sweep) = Sweep::new(&packing.module, is_outside_softmax)
        {
            let [secret, public] = self.inputs_of(calibration, 0);
            simulator.allow_for(packing, Sample { secret: &secret, public: &public }, sweep);
        }
        let run = |(run, &sample): (usize, &usize)| {
            let [secret, public] = self.inputs_of(calibration, sample);
            let stress = if run % 3 == 2 { STRESS } else { 1.0 };
            let watch = (run == 0).then_some(watch);
            (
                sample,
                stress,
                simulator.run(packing, Sample { secret: &secret, public: &public }, run as u64, stress, watch),
            )
        };
        let mut noise = vec![0.0; packing.outputs.len()];
        let mut content = noise.clone();
        let mut overrun = thinnest_margin(self.program, packing, &calibration.softmaxes, model);
        let all = samples_to_run(calibration, SIMULATED_RUNS);
        // Given samples and probes take turns, and even runs go first, so that the first have both and some stress.
        let mut runs: Vec<_> = all.iter().enumerate().collect();
        runs.sort_by_key(|(run, _)| run % SIMULATED_RUNS);
        runs.truncate(if model.is_nominal() { GUIDING_RUNS } else { runs.len() });
        runs.sort_by_key(|(run, _)| run % 2);
        for runs in [&runs[..FIRST_RUNS], &runs[FIRST_RUNS..]] {
            let is_broken = |(noise, output): (&f64, &Output)| UNSEEN_NOISE * noise > output.within;
            if overrun > 1.0 || noise.iter().zip(&self.program.outputs).any(is_broken) {
                break;
            }
            for (sample, stress, Run { outputs, guards }) in runs.par_iter().copied().map(run).collect::<Vec<_>>() {
                let loudest = largest(guards);
                if sample >= samples.given && loudest > Guard::THRESHOLD {
                    continue;
                }
                if sample < samples.given && samples.outputs[sample].is_some() {
                    overrun = overrun.max(loudest / QUIET_GUARD);
                }
                for (output, ((values, size), exact)) in
                    outputs.into_iter().zip(fitted[sample].iter().flatten()).enumerate()
                {
                    let errors =
                        values.iter().zip(exact.data()).map(|(a, b)| (a - b).abs() * samples.weight(sample) / stress);
                    noise[output] = largest(errors.chain([noise[output]]));
                    content[output] = largest([content[output], size]);
                }
            }
        }
        let bound = |(output, port): (usize, &Port)| {
            let given = fitted[..samples.given].iter().flatten().flat_map(|outputs| outputs[output].data());
            let possible = self.ranges[port.value.index()].magnitude();
            let seen = UNSEEN_SIZE * content[output];
            let float = seen * port.factor.abs() * 2.0 * FLOAT;
            let of_noise = Bound {
                magnitude: possible.min(UNSEEN_SIZE * largest(given.map(|value| value.abs()))),
                error: UNSEEN_NOISE * noise[output] + float,
                // The modulus holds all that the guards let through, so `decrypt` sees an output that is too large.
                content: seen.max(2.0 * possible / port.factor.abs()),
                padding: f64::INFINITY,
            }
            .at(port);
            let noise = of_noise.error;
            // Two estimates with margins, of errors that are independent, add in quadrature. A worst case adds in full.
            Bound {
                error: libm::hypot(calibration.seen[output], noise).max(calibration.worst[output] + noise),
                ..of_noise
            }
        };
        self.summarise(packing.outputs.iter().enumerate().map(bound).collect(), overrun)
    }
}

/// So many of the given samples, spread evenly since they may be sorted, and the first probes that are not flagged.
fn samples_to_run(Calibration { samples, fitted, .. }: &Calibration, runs: usize) -> Vec<usize> {
    let given = (0..runs).map(|run| run * samples.given / runs);
    given.chain(samples.probes().filter(|&probe| fitted[probe].is_some()).take(SIMULATED_PROBES)).collect()
}

/// How far the scale falls short of what the narrowest margin and the finest guard need. At most 1 will do.
fn thinnest_margin(program: &Program, packing: &Packing, exempt: &HashSet<Origin>, model: &Model) -> f64 {
    let rounding = ROUNDINGS_IN_MARGIN * model.fresh(Type::default());
    let region = |node: &Node| {
        let Op::Note(note) = node.op else { return None };
        let origin = program.nodes[node.site.index()].origin;
        packing.module.notes[note]
            .margin()
            .filter(|_| !exempt.contains(&origin))
            .map(|margin| (rounding / margin, origin))
    };
    let regions = packing.module.main().nodes.iter().filter_map(region);
    let thinnest = regions.max_by(|a, b| a.0.total_cmp(&b.0));
    let guards = largest(packing.guards.iter().map(|port| port.least_scale / model.scale(Type::default())));
    if let Some((short, origin)) = thinnest {
        tracing::debug!(
            "the margin at {} needs {short:.2e} times the scale, and the guards {guards:.2e}",
            program.locate(origin)
        );
    }
    largest(thinnest.map(|own| own.0).into_iter().chain([guards]))
}
