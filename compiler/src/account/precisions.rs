//! The size and the error of each held value, from the readings of the error estimator.

use std::collections::HashMap;

use cer_bundle::clear::Tensor;

use super::Precision;
use crate::Samples;
use crate::ckks::slots::largest;
use crate::estimate::readings::{Reading, Watch};
use crate::estimate::simulation::{self, Sample};
use crate::pack::Packing;
use crate::tensor::{self, Kind, Origin, Program};

/// Of a value in the clear, at most so many elements are compared.
const ELEMENTS: usize = 4096;

/// The program as it was written, with its functions approximated, and as it was packed.
pub(super) struct Programs<'a> {
    pub written: &'a Program,
    pub fitted: &'a Program,
    pub last: &'a Program,
}

/// For each held value. Under calibration it is what the first sample shows, and else a bound.
pub(super) fn precisions(
    programs: &Programs,
    packing: &Packing,
    readings: &[Reading],
    samples: &Samples,
) -> Vec<Option<Precision>> {
    let mut all: Vec<_> = match samples.inputs.first() {
        Some(inputs) if readings.iter().any(|reading| !reading.slots.is_empty()) => {
            simulated(programs, packing, readings, inputs)
        }
        _ => {
            let bound = |(reading, factor): (&Reading, f64)| {
                Some(Precision { size: reading.size * factor, error: reading.error? * factor })
            };
            readings.iter().zip(packing.held.iter().map(|held| held.factor.abs())).map(bound).collect()
        }
    };
    all.resize(packing.held.len(), None);
    all.into_iter().map(|own| own.filter(|own| own.size.is_finite() && own.error.is_finite())).collect()
}

/// The noise is the difference from a run without it. What the approximations add shows in the clear.
fn simulated(programs: &Programs, packing: &Packing, noisy: &[Reading], inputs: &[Tensor]) -> Vec<Option<Precision>> {
    let exact = || {
        let watch = Watch::new(packing);
        let [secret, public] = [true, false].map(|own| programs.last.inputs_of(own, inputs));
        simulation::sizes(packing, Sample { secret: &secret, public: &public }, Some(&watch));
        watch.readings()
    };
    let (exact, [written, fitted]) =
        rayon::join(exact, || [programs.written, programs.fitted].map(|program| results(program, inputs)));
    let distance = |a: &[f64], b: &[f64]| largest(a.iter().zip(b).map(|(a, b)| (a - b).abs()));
    let precision = |at: usize| {
        let held = &packing.held[at];
        let exact = Some(&exact[at]).filter(|exact| !exact.slots.is_empty())?;
        let noise = distance(&exact.slots, &noisy[at].slots);
        let origin = programs.last[held.value].origin;
        Some(match (written.get(&origin), fitted.get(&origin)) {
            // A gain may have been folded into the packed value, so its noise is taken as a share of its size.
            (Some(&(size, ref written)), Some((_, fitted))) if exact.size > 0.0 && written.len() == fitted.len() => {
                Precision { size, error: distance(written, fitted) + noise / exact.size * size }
            }
            _ => Precision { size: exact.size * held.factor.abs(), error: noise * held.factor.abs() },
        })
    };
    (0..noisy.len()).map(precision).collect()
}

/// The size and some elements of the last secret that each operation of the source makes, in the first pass.
fn results(program: &Program, inputs: &[Tensor]) -> HashMap<Origin, (f64, Vec<f64>)> {
    let secrets = program.values().filter(|(_, node)| node.kind == Kind::Secret);
    let last = secrets.map(|(id, node)| (node.origin, id)).collect::<HashMap<_, _>>();
    let mut results = HashMap::new();
    tensor::Interpreter::new(program).run_with(inputs, |id, value| {
        if last.get(&program[id].origin) == Some(&id) && !results.contains_key(&program[id].origin) {
            let some = value.data().iter().copied().step_by(value.len().div_ceil(ELEMENTS) | 1).collect();
            results.insert(program[id].origin, (largest(value.data().iter().map(|element| element.abs())), some));
        }
    });
    results
}
