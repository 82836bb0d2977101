//! Bounds the error of each output of a packed program: by analysis, or by simulation on calibration samples.

mod analysis;
mod calibrated;
pub mod clear;
mod linear;
pub mod readings;
pub mod simulation;
mod sizes;
mod slot;
mod sources;
mod sweep;

use std::f64::consts::SQRT_2;
use std::sync::atomic::{AtomicUsize, Ordering};

use cer_bundle::{Guard, Imaginary, Layout, Premise};

use crate::Nominal;
use crate::calibration::trial::Calibration;
use crate::ckks::Type;
use crate::ckks::noise::Model;
use crate::ckks::slots::{largest, zip};
use crate::pack::{Packing, Port};
use crate::tensor::{Program, Range, ValueId};
use analysis::{Analysis, Given, analyse, transform_error};
use readings::{Reading, Watch};
use slot::Slot;

/// In a sound run a guard may be this large before its last rounding, which takes the rest of its threshold.
const QUIET_GUARD: f64 = Guard::THRESHOLD / 2.0;
/// Level 0 has a bit for the sign, and a tenth of one to spare.
const SIGN_BITS: f64 = 1.1;
/// An input that is fed back has this many times a fresh ciphertext's noise: that of a thousand sums.
const CARRIED_NOISE: f64 = 32.0;

/// What is known of one output.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// The largest size and the largest error of its elements.
    pub magnitude: f64,
    pub error: f64,
    /// The largest size of anything in its ciphertexts' slots, between the elements too, before the output's factor.
    pub content: f64,
    /// The largest size of anything between its elements.
    pub padding: f64,
}

impl Bound {
    /// With what the imaginary parts of its slots add. Where two blocks are made as one pair, the complex error of each
    /// reaches the other; that of twins has been counted at each join.
    fn at(self, port: &Port) -> Self {
        let Self { magnitude, error, content, padding } = self;
        match port.layout.imaginary {
            None => self,
            Some(Imaginary::Twins) => Self { content: SQRT_2 * content, ..self },
            Some(Imaginary::Pairs) => {
                Self { magnitude, error: 2.0 * error, content: SQRT_2 * content, padding: padding + error }
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ErrorEstimate {
    pub bounds: Vec<Bound>,
    /// The output that is furthest from its promise.
    pub worst: usize,
    /// Its error over its `within`, or how far an approximation's argument may overrun its margin. At most 1 will do.
    pub excess: f64,
    /// For each of [`Packing::held`].
    pub readings: Vec<Reading>,
}

impl ErrorEstimate {
    /// The bits that level 0 needs at this scale: the largest content, its sign, and a little to spare. Only the outputs
    /// count, since a value that wraps around on the way comes back.
    pub fn base_bits(&self, scale_bits: f64) -> f64 {
        libm::log2(largest(self.bounds.iter().map(|bound| bound.content))) + scale_bits + SIGN_BITS
    }
}

/// For each port, its share of what there is one of for each ciphertext.
fn by_port<'a, T>(ports: &'a [Port], mut all: &'a [T]) -> impl Iterator<Item = (&'a Port, &'a [T])> {
    ports.iter().map(move |port| (port, all.split_off(..port.layout.blocks).expect("each ciphertext has one")))
}

/// For each element, `value` of its ciphertext's item and its slot.
fn elements<T, V>(layout: &Layout, blocks: &[T], value: impl Fn(&T, usize) -> V) -> Vec<V> {
    layout.positions().map(|at| value(&blocks[at / layout.period], at % layout.period)).collect()
}

/// The slots that hold no element.
fn between<'a>(layout: &'a Layout, blocks: &'a [Vec<Slot>]) -> impl Iterator<Item = &'a Slot> {
    layout.gaps().map(|at| &blocks[at / layout.period][at % layout.period % blocks[at / layout.period].len()])
}

#[derive(Clone, Copy)]
pub struct ErrorEstimator<'a> {
    pub program: &'a Program,
    pub ranges: &'a [Range],
    pub calibration: Option<&'a Calibration<'a>>,
    pub nominal: Option<Nominal>,
    /// Counts the estimates.
    pub count: &'a AtomicUsize,
}

impl ErrorEstimator<'_> {
    pub fn estimate(&self, packing: &Packing, model: &Model) -> ErrorEstimate {
        let _span = tracing::debug_span!("estimate").entered();
        self.count.fetch_add(1, Ordering::Relaxed);
        let watch = Watch::new(packing);
        let estimate = match (self.nominal, self.calibration) {
            (Some(nominal), _) => {
                let bounds = packing.outputs.iter().map(|port| self.range_bound(port)).collect();
                let excess = model.fresh(Type::default()) / nominal.rounding();
                ErrorEstimate { bounds, worst: 0, excess, readings: Vec::new() }
            }
            (_, Some(calibration)) => self.calibrated(packing, model, calibration, &watch),
            _ => {
                let Analysis { results, overrun, .. } =
                    self.analyse(packing, model, model.tail(packing.module.operations()), Some(&watch));
                // The analysis cannot see that the two sides of a bootstrap cancel.
                let guards = packing.guards.iter().zip(packing.split_results(&results).1);
                let slots =
                    guards.filter(|(port, _)| port.guard.premise != Premise::Bootstrap).flat_map(|(_, slots)| slots);
                let loudest = largest(slots.map(|slot| slot.size()));
                self.summarise(bounds(packing, &results), overrun.max(loudest / QUIET_GUARD))
            }
        };
        ErrorEstimate { readings: watch.readings(), ..estimate }
    }

    /// How large the slots of each node may be.
    pub fn sizes(&self, packing: &Packing, model: &Model) -> Vec<f64> {
        let _span = tracing::debug_span!("sizes").entered();
        let sizes = match (self.nominal, self.calibration) {
            (Some(_), _) => sizes::bound(&packing.module, &self.given(packing, None)),
            (_, Some(calibration)) => self.calibrated_sizes(packing, calibration),
            _ => self.analyse(packing, model, 0.0, None).sizes,
        };
        // A guard's squarings are small in a sound run. But they are 1 at its alarm, which a bootstrap must not bend.
        let with_alarm = |(size, guard): (f64, Option<usize>)| if guard.is_some() { size.max(1.0) } else { size };
        sizes.into_iter().zip(packing.inside_guards()).map(with_alarm).collect()
    }

    /// The same estimate with the far smaller errors that can be shown, if the program is linear.
    pub fn tighten(&self, packing: &Packing, model: &Model, estimate: &ErrorEstimate) -> Option<ErrorEstimate> {
        let periods = Packing::periods(&packing.outputs);
        let may_probe = self.is_analysing() && packing.guards.is_empty();
        let deviations = may_probe.then(|| linear::deviations(&packing.module, model, &periods));
        let deviations = deviations.flatten()?;
        let tail = model.tail(periods.len());
        let rounded = self.analyse(packing, model, 0.0, None).results;
        let noisy = |(slots, deviations): (&Vec<Slot>, &Vec<f64>)| {
            zip(slots, deviations, |slot, deviation| Slot { error: slot.error + tail * deviation, ..slot })
        };
        let tight = bounds(packing, &rounded.iter().zip(&deviations).map(noisy).collect::<Vec<_>>());
        let least = |(tight, loose): (Bound, &Bound)| Bound {
            error: tight.error.min(loose.error),
            padding: tight.padding.min(loose.padding),
            ..*loose
        };
        let tight = self.summarise(tight.into_iter().zip(&estimate.bounds).map(least).collect(), 0.0);
        Some(ErrorEstimate { readings: estimate.readings.clone(), ..tight })
    }

    /// The estimate, tightened if it can be.
    pub fn tightest(&self, packing: &Packing, model: &Model) -> ErrorEstimate {
        let estimate = self.estimate(packing, model);
        self.tighten(packing, model, &estimate).unwrap_or(estimate)
    }

    fn summarise(&self, mut bounds: Vec<Bound>, overrun: f64) -> ErrorEstimate {
        bounds.iter_mut().zip(&self.program.outputs).for_each(|(bound, output)| bound.error += output.undecided);
        let excess = self.program.outputs.iter().zip(&bounds).map(|(output, bound)| bound.error / output.within);
        let (worst, excess) = excess.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0));
        let finite = bounds.iter().all(|bound| bound.content.is_finite());
        ErrorEstimate {
            bounds,
            worst,
            readings: Vec::new(),
            excess: if finite { excess.max(overrun) } else { f64::INFINITY },
        }
    }

    pub fn is_analysing(&self) -> bool {
        self.calibration.is_none() && self.nominal.is_none()
    }

    /// With a model, the inputs that are fed back carry its noise.
    fn given(&self, packing: &Packing, model: Option<&Model>) -> Given<'_> {
        let ends = |value: ValueId| (self.ranges[value.index()].lo.data(), self.ranges[value.index()].hi.data());
        let parameters = packing.inputs.iter().flat_map(|Port { layout, factor, value, input, .. }| {
            let (lo, hi) = ends(*value);
            let mut blocks = vec![vec![Slot::default(); layout.period]; layout.blocks];
            for (element, at) in layout.positions().enumerate() {
                blocks[at / layout.period][at % layout.period] =
                    Slot::between(lo[element] / factor, hi[element] / factor);
            }
            if let Some(model) = model.filter(|_| packing.outputs.iter().any(|output| output.input == *input)) {
                let size = largest(blocks.iter().flatten().map(|slot| slot.magnitude()));
                let carried =
                    model.tail(1) * (CARRIED_NOISE * model.fresh(Type::default()) + size * model.bootstrap_noise());
                blocks.iter_mut().flatten().for_each(|slot| slot.error = carried);
            }
            blocks
        });
        Given { parameters: parameters.collect(), clear: packing.clear.iter().map(|&value| ends(value)).collect() }
    }

    fn analyse(&self, packing: &Packing, model: &Model, tail: f64, watch: Option<&Watch>) -> Analysis {
        analyse(&packing.module, model, tail, &self.given(packing, Some(model)), watch)
    }

    /// What the ranges alone say of an output with nothing between its elements.
    fn range_bound(&self, port: &Port) -> Bound {
        let like = port.input.map(|input| &self.program.inputs[input]);
        let most = like.map_or(f64::INFINITY, |input| input.hi.max().max(-input.lo.min()));
        let magnitude = self.ranges[port.value.index()].magnitude().min(most);
        Bound { magnitude, error: 0.0, content: 2.0 * magnitude / port.factor.abs(), padding: f64::INFINITY }.at(port)
    }
}

fn bounds(packing: &Packing, results: &[Vec<Slot>]) -> Vec<Bound> {
    let bound = |(port, blocks): (&Port, &[Vec<Slot>])| {
        let own = elements(&port.layout, blocks, |slots, slot| slots[slot % slots.len()]);
        let factor = port.factor.abs();
        let size = |slot: &Slot| slot.size();
        let decoding = largest(blocks.iter().map(|slots| transform_error(slots, port.layout.full_period())));
        Bound {
            magnitude: largest(own.iter().map(|slot| slot.magnitude())) * factor,
            error: (largest(own.iter().map(|slot| slot.error)) + decoding) * factor,
            content: largest(blocks.iter().flatten().map(size)),
            padding: (largest(between(&port.layout, blocks).map(size)) + decoding) * factor,
        }
        .at(port)
    };
    by_port(&packing.outputs, results).map(bound).collect()
}
