//! Adds to the calibration samples some inputs that are as unlike them as a run allows.
//!
//! A run delivers its outputs wherever no guard is raised and they are within their bounds. That is far beyond the
//! samples, and errors grow on the way. A probe starts from a sample, and moves towards a far point of the declared ranges
//! until it is about to be flagged. Those that magnify noise most come first.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::vectors::widest;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::Samples;
use crate::ckks::slots::largest;
use crate::tensor::{self, Def, Evaluation, Hint, Input, Interpreter, Kind, Program};

const TRIED: u64 = 30;
/// `decrypt` flags an output that is at most this many times the largest that the samples show, or than its `within`.
const OUTPUT_BOUND: f64 = 16.0;
/// A probe stops at this [loudness](Heard::loudness), so that the approximations' own errors seldom raise a guard.
const LOUDEST: f64 = 0.75;
/// The way to the far point is halved at most so often, and the last doubling of that is bisected so often.
const MOST_HALVINGS: f64 = 64.0;
const BISECTIONS: usize = 4;
/// Small enough for every function to be straight, and far above float64's rounding.
const NUDGE: f64 = 1e-9;

/// A run in the clear, with what its guards would make of it.
pub struct Heard {
    pub evaluation: Evaluation,
    /// 0 or less while every watched value is in its range, and 1 where a guard is sure to be raised.
    pub loudness: f64,
}

pub fn listen(interpreter: &Interpreter, inputs: &[Tensor]) -> Heard {
    let program = interpreter.program;
    let mut loudness = 0.0;
    let evaluation = interpreter.run_with(inputs, |id, value| {
        let Def::Hint(Hint::Guard(_, sharpness), arguments) = &program[id].def else { return };
        let [gain, shift] = [1, 2].map(|at| program[arguments[at]].constant().expect("a guard's map is constant"));
        let size = size(&value.zip(gain, |x, gain| x * gain).zip(shift, |x, shift| x + shift));
        loudness = largest([loudness, (size - 1.0) / (sharpness.alarm() - 1.0)]);
    });
    Heard { evaluation, loudness }
}

/// The samples with their probes, and with all the outputs of `guarded`, which was made from `written`.
pub fn extend(samples: &Samples, written: &Program, guarded: &Program) -> Samples {
    let _span = tracing::info_span!("calibrate").entered();
    let mut samples = samples.clone();
    let interpreter = Interpreter::new(guarded);
    if guarded.outputs.len() > written.outputs.len() {
        let both = samples.outputs.par_iter_mut().zip(&samples.inputs);
        both.for_each(|(outputs, inputs)| outputs.iter_mut().for_each(|all| *all = interpreter.run(inputs).outputs));
    }
    let bound = |(index, output): (usize, &tensor::Output)| {
        let seen = samples.outputs.iter().flatten().map(|outputs| size(&outputs[index]));
        OUTPUT_BOUND * largest(seen.chain([output.within]))
    };
    let bounds = written.outputs.iter().enumerate().map(bound).collect();
    let search = Search { declared: &written.inputs, interpreter, bounds };
    let starts = samples.spread(TRIED as usize).into_iter().cycle().zip(0..TRIED).collect::<Vec<_>>();
    let mut probes: Vec<_> =
        starts.par_iter().filter_map(|&(at, seed)| search.probe(&samples.inputs[at], seed)).collect();

    // Each output in turn takes the probe that is worst for it.
    for output in (0..guarded.outputs.len()).cycle().take(probes.len()) {
        let worst = (0..probes.len()).max_by(|&a, &b| probes[a].gains[output].total_cmp(&probes[b].gains[output]));
        let Probe { inputs, outputs, .. } = probes.swap_remove(worst.expect("a probe is left"));
        samples.inputs.push(inputs);
        samples.outputs.push(Some(outputs));
    }
    samples
}

fn size(tensor: &Tensor) -> f64 {
    widest(|| largest(tensor.data().iter().map(|element| element.abs())))
}

struct Probe {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// For each output, how far it moves when every secret is nudged.
    gains: Vec<f64>,
}

struct Search<'a> {
    declared: &'a [Input],
    interpreter: Interpreter<'a>,
    /// For each output that the client gets.
    bounds: Vec<f64>,
}

impl Search<'_> {
    /// Odd seeds move only one input, since another, such as a mask, may allow no move at all.
    fn probe(&self, start: &[Tensor], seed: u64) -> Option<Probe> {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let only = (seed % 2 == 1).then_some(seed as usize / 2 % start.len().max(1));
        let mut far = start.to_vec();
        for (index, input) in
            self.declared.iter().enumerate().filter(|(index, _)| only.is_none_or(|only| only == *index))
        {
            far[index] = far_point(input, seed / 2, random);
        }
        let at = |halvings: f64| {
            let share = libm::exp2(-halvings);
            let between =
                |(start, far): (&Tensor, &Tensor)| start.zip(far, |start, far| start * (1.0 - share) + far * share);
            let inputs = start.iter().zip(&far).map(between).zip(self.declared);
            let inputs: Vec<_> = inputs.map(|(value, input)| input.domain().snap(&value)).collect();
            self.delivered(&inputs).map(|outputs| (inputs, outputs))
        };

        let mut flagged = 0.0;
        let mut halvings = 0.0;
        let mut found = at(halvings);
        while found.is_none() && halvings < MOST_HALVINGS {
            (flagged, halvings) = (halvings, f64::max(1.0, 2.0 * halvings));
            found = at(halvings);
        }
        let mut found = found?;
        for _ in 0..if halvings > 0.0 { BISECTIONS + halvings.log2() as usize } else { 0 } {
            let middle = (flagged + halvings) / 2.0;
            match at(middle) {
                Some(further) => (found, halvings) = (further, middle),
                None => flagged = middle,
            }
        }
        let (inputs, outputs) = found;
        let gains = self.gains(&inputs, &outputs, random);
        Some(Probe { inputs, outputs, gains })
    }

    /// The outputs, unless a run would flag them.
    fn delivered(&self, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
        let Heard { evaluation, loudness } = listen(&self.interpreter, inputs);
        let is_sound = loudness <= LOUDEST && evaluation.broken_assumes.is_empty() && evaluation.broken_gaps.is_empty();
        let is_bounded = evaluation.outputs.iter().zip(&self.bounds).all(|(output, &bound)| size(output) <= bound);
        (is_sound && is_bounded).then_some(evaluation.outputs)
    }

    fn gains(&self, inputs: &[Tensor], outputs: &[Tensor], random: &mut Xoshiro256PlusPlus) -> Vec<f64> {
        let nudged = self.interpreter.run_with(inputs, |id, value| {
            if self.interpreter.program[id].kind == Kind::Secret {
                let data = value.data().iter().map(|x| x + NUDGE * (1.0 + x.abs()) * random.random_range(-1.0..1.0));
                *value = Arc::new(Tensor::new(value.shape().to_vec(), data.collect()));
            }
        });
        nudged.outputs.iter().zip(outputs).map(|(nudged, exact)| size(&nudged.zip(exact, |a, b| a - b))).collect()
    }
}

/// One end of the range throughout, zeros, an end for each element, or random values.
fn far_point(input: &Input, style: u64, random: &mut Xoshiro256PlusPlus) -> Tensor {
    let element = |(lo, hi): (f64, f64)| match style % 5 {
        0 => lo,
        1 => hi,
        2 => 0f64.clamp(lo, hi),
        3 => [lo, hi][random.random_range(0..2)],
        _ => random.random_range(lo..=hi),
    };
    let ends = input.lo.stretched(&input.shape).zip(input.hi.stretched(&input.shape));
    Tensor::new(input.shape.clone(), ends.map(element).collect())
}
