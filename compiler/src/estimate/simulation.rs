//! Runs a packed program without calls on samples: with the roundings and the noise of a model, or exactly.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::{Arc, LazyLock, OnceLock};

use cer_bundle::clear::Tensor;
use num_complex::Complex64;
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use rayon::prelude::*;

use super::readings::Watch;
use super::{by_port, elements};
use crate::ckks::evaluate::{Plaintexts, Semantics, evaluate};
use crate::ckks::noise::{Model, rounded};
use crate::ckks::slots::{Periodic, largest, shortest_period, zip};
use crate::ckks::{Node, Op, Refresh, Type, resolve};
use crate::graph::Id;
use crate::pack::{Packing, Port};

/// The most slots of plaintexts that are kept from run to run: 1 GiB.
const KEPT_SLOTS: usize = 1 << 27;
/// Noise has no period, but this many slots stand for the rest. Fewer copies then average it, which errs on the safe side.
const NOISY_SLOTS: usize = 4096;
/// The rounding of a plaintext with such a period, whose coefficients are typically so large, is noise like any other. It is
/// drawn, which saves two transforms.
const DRAWN_PERIOD: usize = 1024;
const DRAWN_COEFFICIENT: f64 = 64.0;
/// A prime, so that the stretches of [`DRAWS`] which two plaintexts read start far apart.
const DRAWN_STRIDE: usize = 7919;
/// Noise this far below a rounding is left out.
const NEGLIGIBLE: f64 = 1e-3;

/// Draws of deviation 1, with the exponential tail that the real noise has. Each node reads a stretch from a random place.
static DRAWS: LazyLock<Vec<Complex64>> = LazyLock::new(|| {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut laplace = || {
        let bits = rng.next_u32();
        let size = f64::from(libm::logf((bits | 1) as f32 / u32::MAX as f32)) * FRAC_1_SQRT_2;
        if bits & 1 == 0 { size } else { -size }
    };
    (0..1 << 18).map(|_| Complex64::new(laplace(), laplace())).collect()
});

type Clear = [Option<Arc<Tensor>>];

/// What all runs of one packed program share.
pub struct Simulator {
    /// With none, nothing is rounded.
    model: Option<Model>,
    /// By node; `None` where the plaintexts are made again for each run.
    kept: Vec<Option<OnceLock<Plaintexts<f64>>>>,
}

/// The inputs of one run, each kind in the program's order.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub secret: &'a [Tensor],
    pub public: &'a [Tensor],
}

pub struct Run {
    /// Each with the content of its ciphertexts.
    pub outputs: Vec<(Vec<f64>, f64)>,
    /// The largest slot of each guard.
    pub guards: Vec<f64>,
}

impl Simulator {
    pub fn new(Packing { module, .. }: &Packing, model: Option<Model>) -> Self {
        let values = module.clear.evaluate(None);
        let mut room = KEPT_SLOTS;
        let keep = |node: &Node| {
            let recipes = node.op.plaintexts().iter().map(|&plain| &module.plaintexts[resolve(plain, &[])].recipe);
            recipes.clone().all(|own| own.source.is_none_or(|source| values[source.index()].is_some())).then_some(())?;
            room = room.checked_sub(recipes.map(|own| own.period).sum())?;
            Some(OnceLock::new())
        };
        Self { model, kept: module.main().nodes.iter().map(keep).collect() }
    }

    /// For one run without noise, so it keeps nothing.
    pub fn once(packing: &Packing) -> Self {
        Self { model: None, kept: vec![None; packing.module.main().nodes.len()] }
    }

    /// Makes the plaintexts on all cores, where runs that start together would wait for each other.
    pub fn prepared(self, packing: &Packing) -> Self {
        let values = packing.module.clear.evaluate(None);
        let kept = (0..self.kept.len()).into_par_iter().filter(|&at| self.kept[at].is_some());
        kept.for_each(|at| _ = self.plaintexts(packing, Id::new(at), &values));
        self
    }

    /// What the plaintexts of a node really hold.
    fn plaintexts(&self, Packing { module, .. }: &Packing, id: Id, clear: &Clear) -> Plaintexts<f64> {
        let node = &module.main()[id];
        let held = |(term, &plain): (usize, _)| {
            let index = resolve(plain, &[]);
            let mut slots = module.plaintexts[index].recipe.slots(clear).expect("the public inputs are given");
            slots.truncate(shortest_period(&slots));
            match &self.model {
                Some(model) => encoded(slots, model.plain_scale(module.main(), node, term), index),
                None => slots,
            }
        };
        let make = || node.op.plaintexts().iter().enumerate().map(held).collect();
        self.kept[id.index()].as_ref().map_or_else(make, |kept| kept.get_or_init(make).clone())
    }

    /// With `stress` times the model's noise. The watch sees the first pass.
    pub fn run(&self, packing: &Packing, sample: Sample, seed: u64, stress: f64, watch: Option<&Watch>) -> Run {
        let model = self.model.as_ref().expect("a noisy run has a model");
        let results = run_passes(packing, sample, |pass, inputs, clear| {
            let rng = SmallRng::seed_from_u64(seed + ((pass as u64) << 32));
            let pass = Pass { simulator: self, packing, inputs, clear, watch: watch.filter(|_| pass == 0) };
            evaluate(&packing.module.functions, &mut Noisy { pass, model, stress, rng })
        });
        let output = |(port, blocks): (&Port, &[Vec<Complex64>])| {
            // Decryption averages the copies of a slot. Summing their offsets from the first adds no rounding.
            let mean = |slots: &Vec<Complex64>, slot: usize| {
                let copies = &slots[slot % slots.len()..];
                let offsets = copies.iter().step_by(port.layout.period).map(|copy| copy.re - copies[0].re);
                (copies[0].re + offsets.clone().sum::<f64>() / offsets.count() as f64) * port.factor
            };
            (elements(&port.layout, blocks, mean), largest(blocks.iter().flatten().map(|slot| slot.l1_norm())))
        };
        let guards =
            packing.split_results(&results).1.iter().map(|slots| largest(slots.iter().map(|slot| slot.norm())));
        Run { outputs: by_port(&packing.outputs, &results).map(output).collect(), guards: guards.collect() }
    }

    /// The largest slot of each node in a run without noise. The watch sees the first pass.
    pub fn sizes(&self, packing: &Packing, sample: Sample, watch: Option<&Watch>) -> Vec<f64> {
        let mut sizes = vec![0.0; self.kept.len()];
        run_passes(packing, sample, |pass, inputs, clear| {
            let pass = Pass { simulator: self, packing, inputs, clear, watch: watch.filter(|_| pass == 0) };
            let results = evaluate(&packing.module.functions, &mut Sized { pass, sizes: &mut sizes });
            results.iter().map(|slots| slots.iter().map(Complex64::from).collect()).collect()
        });
        sizes
    }
}

/// The slots of plaintext number `index`, once it is encoded at this scale.
fn encoded(mut slots: Vec<f64>, scale: f64, index: usize) -> Vec<f64> {
    let period = slots.len();
    // By Parseval's theorem, the typical coefficient is the norm of the slots over their number.
    let enough = (DRAWN_COEFFICIENT * period as f64 / scale).powi(2);
    let mut norms = slots.iter().scan(0.0, |sum, slot| Some(std::mem::replace(sum, *sum + slot * slot)));
    if period < DRAWN_PERIOD || !norms.any(|norm| norm >= enough) {
        return rounded(&slots, scale).iter().map(|slot| slot.re).collect();
    }
    let deviation = (period as f64 / 12.0).sqrt() / scale;
    let draws = &DRAWS[index * DRAWN_STRIDE % (DRAWS.len() - period)..];
    slots.iter_mut().zip(draws).for_each(|(slot, draw)| *slot += deviation * draw.re);
    slots
}

/// Calls `run` with each pass, a period of each parameter, and the clear values. Gives the last outputs and the sum of
/// each guard, which are NaN if the mapped weights cannot be read: the float64 meaning says why.
fn run_passes(
    packing: &Packing,
    sample: Sample,
    mut run: impl FnMut(usize, &[&[f64]], &Clear) -> Vec<Vec<Complex64>>,
) -> Vec<Vec<Complex64>> {
    let Packing { module, outputs, .. } = packing;
    let scatter = |(port, value): (&Port, &Tensor)| {
        let slots = port.layout.scatter(value.map(|x| x / port.factor).data());
        slots.chunks(port.layout.period).map(<[f64]>::to_vec).collect::<Vec<_>>()
    };
    let mut inputs: Vec<_> = packing.inputs.iter().zip(sample.secret).map(scatter).collect();
    let mut results: Vec<Vec<Complex64>> = Vec::new();
    for pass in 0..module.clear.passes() {
        let Ok(clear) = module.clear.inputs(sample.public, pass) else {
            return vec![vec![f64::NAN.into()]; module.main().results.len()];
        };
        if let Some(at) = packing.inputs.iter().position(|port| pass > 0 && port.input == outputs[0].input) {
            let carried = results.iter().take(outputs[0].layout.ciphertexts);
            inputs[at] = carried.map(|slots| slots.iter().map(|slot| slot.re).collect()).collect();
        }
        let parameters: Vec<_> = inputs.iter().flatten().map(Vec::as_slice).collect();
        let mut next = run(pass, &parameters, &module.clear.evaluate(Some(&clear)));
        for (guard, earlier) in next.iter_mut().zip(&results).rev().take(packing.guards.len()) {
            *guard = zip(guard, earlier, |own, earlier| own + earlier);
        }
        results = next;
    }
    results
}

/// What one pass of one run is given.
struct Pass<'a> {
    simulator: &'a Simulator,
    packing: &'a Packing,
    inputs: &'a [&'a [f64]],
    clear: &'a Clear,
    watch: Option<&'a Watch<'a>>,
}

/// Without noise every slot is real.
struct Sized<'a> {
    pass: Pass<'a>,
    sizes: &'a mut [f64],
}

impl Semantics for Sized<'_> {
    type Plain = f64;
    type Slot = f64;

    fn parameter(&mut self, index: usize) -> Vec<f64> {
        self.pass.inputs[index].into()
    }

    fn plaintexts(&mut self, id: Id, _: &[usize]) -> Plaintexts<f64> {
        self.pass.simulator.plaintexts(self.pass.packing, id, self.pass.clear)
    }

    fn finish(&mut self, id: Id, node: &Node, value: Periodic<f64>) -> Periodic<f64> {
        self.sizes[id.index()] = match node.op {
            Op::Rotate(_) | Op::Conjugate | Op::Note(_) => self.sizes[node.args[0].index()],
            _ => self.sizes[id.index()].max(value.largest(f64::abs)),
        };
        self.pass.watch.iter().for_each(|watch| watch.sample(id, &value, |slot| slot));
        value
    }
}

struct Noisy<'a> {
    pass: Pass<'a>,
    model: &'a Model,
    stress: f64,
    rng: SmallRng,
}

impl Semantics for Noisy<'_> {
    type Plain = f64;
    type Slot = Complex64;

    fn parameter(&mut self, index: usize) -> Vec<Complex64> {
        self.pass.inputs[index].iter().map(Complex64::from).collect()
    }

    fn plaintexts(&mut self, id: Id, _: &[usize]) -> Plaintexts<f64> {
        self.pass.simulator.plaintexts(self.pass.packing, id, self.pass.clear)
    }

    fn finish(&mut self, id: Id, node: &Node, value: Periodic<Complex64>) -> Periodic<Complex64> {
        let main = self.pass.packing.module.main();
        let mut value = match node.op {
            Op::Conjugate => value.map(|slot| slot.conj()),
            Op::Bootstrap(refresh) => self.bootstrap(refresh, &value.to_vec()),
            _ => value,
        };
        let deviation = self.model.added(main, node);
        if deviation > NEGLIGIBLE * self.model.fresh(Type::at(node.ty.level)) {
            value = self.perturb(self.whitened(value), 1.0 + self.model.drift(main, node), deviation);
        }
        self.pass.watch.iter().for_each(|watch| watch.sample(id, &value, |slot| slot.re));
        value
    }
}

impl Noisy<'_> {
    /// The copies of a slot are averaged, and each iteration takes away the real error of the one before.
    fn bootstrap(&mut self, refresh: Refresh, slots: &[Complex64]) -> Periodic<Complex64> {
        let period = refresh.period.min(slots.len());
        let sum = |at: usize| slots[at..].iter().step_by(period).map(|slot| slot.re).sum::<f64>();
        let exact: Vec<_> = (0..period).map(|at| sum(at) / (slots.len() / period) as f64).collect();
        let mut result = Periodic::from(vec![Complex64::ZERO]);
        for iteration in self.model.passes(refresh) {
            let error = |(at, exact): (usize, &f64)| {
                iteration.bias(exact - result.at(at).re) + iteration.fixed * self.rng.random_range(-1.0..1.0)
            };
            let errors: Vec<Complex64> = exact.iter().enumerate().map(error).map(Complex64::from).collect();
            let errors = self.perturb(errors.into(), 1.0, iteration.shared);
            let errors = self.perturb(self.whitened(errors), 1.0, iteration.deviation);
            result = errors.zip_from(&exact, 0, |error, exact| error + exact);
        }
        let is_exact = self.model.passes(refresh).is_empty();
        if is_exact { result.zip_from(&exact, 0, |_, exact| exact.into()) } else { result }
    }

    /// With room for noise that differs between the copies of a slot.
    fn whitened(&self, slots: Periodic<Complex64>) -> Periodic<Complex64> {
        slots.lengthened(self.model.slots().min(NOISY_SLOTS))
    }

    fn perturb(&mut self, slots: Periodic<Complex64>, gain: f64, deviation: f64) -> Periodic<Complex64> {
        let deviation = self.stress * if self.rng.random() { deviation } else { -deviation };
        let draws = &DRAWS[self.rng.random_range(0..DRAWS.len() - slots.period())..][..slots.period()];
        slots.zip_from(draws, 0, |slot, draw| slot * gain + draw * deviation)
    }
}
