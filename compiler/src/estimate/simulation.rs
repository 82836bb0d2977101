//! Runs a packed program without calls on samples: with the roundings and the noise of a model, or exactly.

use std::collections::HashMap;
use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::{Arc, LazyLock, OnceLock};

use cer_bundle::clear::Tensor;
use cer_bundle::plan::PlainRef;
use cer_bundle::vectors::widest;
use cer_bundle::{ClearId, Recipe};
use num_complex::Complex64;
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

use super::readings::Watch;
use super::sweep::Sweep;
use super::{by_port, elements};
use crate::ckks::evaluate::{Semantics, Sums, evaluate};
use crate::ckks::noise::{Model, rounded};
use crate::ckks::slots::{Periodic, largest, shortest_period, zip};
use crate::ckks::sums::sums_of_products;
use crate::ckks::{Node, Op, Refresh, Type, resolve};
use crate::graph::Id;
use crate::pack::{Packing, Port};

/// Noise has no period, but this many slots stand for the rest. Fewer copies then average it, which errs on the safe side.
const NOISY_SLOTS: usize = 4096;
/// The rounding of a plaintext with such a period, whose coefficients are typically so large, is noise like any other. It is
/// drawn, which saves two transforms.
const DRAWN_PERIOD: usize = 256;
const DRAWN_COEFFICIENT: f64 = 64.0;
/// A longer plaintext is made again in each run, which is quicker than to fetch it from memory.
const KEPT_PERIOD: usize = 512;
/// A prime, so that the stretches of [`DRAWS`] which two plaintexts read start far apart.
const DRAWN_STRIDE: usize = 7919;
/// A glance at a plaintext takes one slot in so many.
const GLANCE: usize = 61;
/// Noise this far below a rounding is left out. It would add under 1% to the deviation of that.
const NEGLIGIBLE: f64 = 1.0 / 8.0;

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

static REAL_DRAWS: LazyLock<Vec<f64>> = LazyLock::new(|| DRAWS.iter().map(|draw| draw.re).collect());

type Kept = OnceLock<Arc<Vec<f64>>>;
type Clear = [Option<Arc<Tensor>>];

/// What all noisy runs of one packed program share.
pub struct Simulator {
    model: Model,
    /// By node and term, for the short plaintexts that are the same in each run.
    kept: Vec<Vec<Option<Kept>>>,
    /// For some nodes that leave a region, the deviation of noise that stands for its worst place.
    worst: HashMap<Id, f64>,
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
    pub fn new(Packing { module, .. }: &Packing, model: Model) -> Self {
        let passes = module.clear.passes();
        let of_inputs = module.clear.made_from(|_| passes > 1);
        let is_fixed = |source: ClearId| !of_inputs[source.index()] && !module.sharing.per_sample[source.index()];
        let keep = |&plain: &PlainRef| {
            let Recipe { source, period, .. } = module.plaintexts[resolve(plain, &[])].recipe;
            (period <= KEPT_PERIOD && source.is_none_or(is_fixed)).then(OnceLock::new)
        };
        let kept = module.main().nodes.iter().map(|node| node.op.plaintexts().iter().map(keep).collect()).collect();
        Self { model, kept, worst: HashMap::new() }
    }

    /// Has later runs take each region of the sweep to be at its noisiest.
    pub fn allow_for(&mut self, packing: &Packing, sample: Sample, sweep: Sweep) {
        let run = |stress: f64| {
            let mut sweep = sweep.clone();
            run_passes(packing, sample, |_, inputs, clear| {
                let pass = Pass { packing, inputs, clear, watch: None };
                let rng = SmallRng::seed_from_u64(0);
                evaluate(
                    &packing.module.functions,
                    &mut Noisy { pass, simulator: self, stress, rng, sweep: Some(&mut sweep) },
                )
            });
            sweep
        };
        let (noisy, exact) = rayon::join(|| run(1.0), || run(0.0));
        self.worst = noisy.deviations(&exact);
    }

    /// With `stress` times the model's noise. The watch sees the first pass.
    pub fn run(&self, packing: &Packing, sample: Sample, seed: u64, stress: f64, watch: Option<&Watch>) -> Run {
        let results = run_passes(packing, sample, |pass, inputs, clear| {
            let rng = SmallRng::seed_from_u64(seed + ((pass as u64) << 32));
            let pass = Pass { packing, inputs, clear, watch: watch.filter(|_| pass == 0) };
            evaluate(&packing.module.functions, &mut Noisy { pass, simulator: self, stress, rng, sweep: None })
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
}

/// The largest slot of each node in a run without noise. The watch sees the first pass.
pub fn sizes(packing: &Packing, sample: Sample, watch: Option<&Watch>) -> Vec<f64> {
    let mut sizes = vec![0.0; packing.module.main().nodes.len()];
    run_passes(packing, sample, |pass, inputs, clear| {
        let pass = Pass { packing, inputs, clear, watch: watch.filter(|_| pass == 0) };
        let results = evaluate(&packing.module.functions, &mut Sized { pass, sizes: &mut sizes });
        results.iter().map(|slots| slots.iter().map(Complex64::from).collect()).collect()
    });
    sizes
}

/// The slots of plaintext number `index`, in one of its lanes, once it is encoded at this scale.
fn encoded(mut slots: Vec<f64>, lanes: usize, scale: f64, index: usize) -> Vec<f64> {
    let period = slots.len() * lanes;
    // By Parseval's theorem, the typical coefficient is the norm of the slots over their number.
    let enough = (DRAWN_COEFFICIENT * period as f64 / scale).powi(2) / lanes as f64;
    let squares = |step: usize| slots.iter().step_by(step).map(|slot| slot * slot).sum::<f64>();
    // A few slots from all along the period mostly suffice to show that.
    if period < DRAWN_PERIOD || squares(GLANCE) < enough && squares(1) < enough {
        let all: Vec<_> = slots.iter().flat_map(|&slot| std::iter::repeat_n(slot, lanes)).collect();
        let lane = rounded(&all, scale).into_iter().cycle().skip(index % lanes).step_by(lanes);
        return lane.take(slots.len()).map(|slot| slot.re).collect();
    }
    let deviation = (period as f64 / 12.0).sqrt() / scale;
    let draws = &REAL_DRAWS[index * DRAWN_STRIDE % (REAL_DRAWS.len() - period)..];
    widest(|| slots.iter_mut().zip(draws).for_each(|(slot, draw)| *slot += deviation * draw));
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
        let equalised = port.gains.as_ref().map(|gains| value.zip(gains, |x, gain| x * gain));
        let slots = port.layout.scatter(equalised.as_ref().unwrap_or(value).map(|x| x / port.factor).data());
        slots.chunks(port.layout.period).map(<[f64]>::to_vec).collect::<Vec<_>>()
    };
    let mut inputs: Vec<_> = packing.inputs.iter().zip(sample.secret).map(scatter).collect();
    let mut results: Vec<Vec<Complex64>> = Vec::new();
    for pass in 0..module.clear.passes() {
        let Some(clear) = packing.values.with(module, sample.public, pass) else {
            return vec![vec![f64::NAN.into()]; module.main().results.len()];
        };
        if let Some(at) = packing.inputs.iter().position(|port| pass > 0 && port.input == outputs[0].input) {
            let carried = results.iter().take(outputs[0].layout.blocks);
            inputs[at] = carried.map(|slots| slots.iter().map(|slot| slot.re).collect()).collect();
        }
        let parameters: Vec<_> = inputs.iter().flatten().map(Vec::as_slice).collect();
        let mut next = run(pass, &parameters, &clear);
        for (guard, earlier) in next.iter_mut().zip(&results).rev().take(packing.guards.len()) {
            *guard = zip(guard, earlier, |own, earlier| own + earlier);
        }
        results = next;
    }
    results
}

/// What one pass of one run is given.
struct Pass<'a> {
    packing: &'a Packing,
    inputs: &'a [&'a [f64]],
    clear: &'a Clear,
    watch: Option<&'a Watch<'a>>,
}

impl Pass<'_> {
    /// Its shortest period.
    fn plaintext(&self, index: usize) -> Vec<f64> {
        let mut slots =
            self.packing.module.plaintexts[index].recipe.slots(self.clear).expect("the public inputs are given");
        slots.truncate(shortest_period(&slots));
        slots
    }
}

/// Without noise every slot is real.
struct Sized<'a> {
    pass: Pass<'a>,
    sizes: &'a mut [f64],
}

impl Semantics for Sized<'_> {
    type Plain = f64;
    type Slot = f64;
    const SUMS: Option<Sums<Self::Slot, f64>> = Some(sums_of_products);

    fn parameter(&mut self, index: usize) -> Vec<f64> {
        self.pass.inputs[index].into()
    }

    fn plaintext(&mut self, _: Id, _: usize, index: usize) -> Arc<Vec<f64>> {
        self.pass.plaintext(index).into()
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
    simulator: &'a Simulator,
    stress: f64,
    rng: SmallRng,
    sweep: Option<&'a mut Sweep>,
}

impl Semantics for Noisy<'_> {
    type Plain = f64;
    type Slot = Complex64;
    const SUMS: Option<Sums<Self::Slot, f64>> = Some(sums_of_products);

    fn parameter(&mut self, index: usize) -> Vec<Complex64> {
        self.pass.inputs[index].iter().map(Complex64::from).collect()
    }

    fn plaintext(&mut self, id: Id, term: usize, index: usize) -> Arc<Vec<f64>> {
        let module = &self.pass.packing.module;
        let make = || {
            let slots = self.pass.plaintext(index);
            let lanes = module.sharing.lanes_of(&module.plaintexts[index].recipe, slots.len());
            let scale = self.simulator.model.plain_scale(module.main(), &module.main()[id], term);
            Arc::new(encoded(slots, lanes, scale, index))
        };
        self.simulator.kept[id.index()][term].as_ref().map_or_else(make, |kept| kept.get_or_init(make).clone())
    }

    fn finish(&mut self, id: Id, node: &Node, value: Periodic<Complex64>) -> Periodic<Complex64> {
        let main = self.pass.packing.module.main();
        let mut value = match node.op {
            Op::Conjugate => value.map(|slot| slot.conj()),
            Op::Part => value.map(|slot| slot.re.into()),
            // The sample's own imaginary error stands for its twin's.
            Op::Join => value.map(|slot| Complex64::new(slot.re - slot.im, slot.im)),
            Op::Bootstrap(refresh) => self.bootstrap(refresh, &value.to_vec()),
            Op::Note(note) if let Some(sweep) = &mut self.sweep => {
                sweep.apply(id, &self.pass.packing.module.notes[note], value)
            }
            _ => value,
        };
        let deviation =
            self.simulator.worst.get(&id).copied().unwrap_or_else(|| self.simulator.model.added(main, node));
        if deviation > NEGLIGIBLE * self.simulator.model.fresh(Type::at(node.ty.level)) {
            value = self.perturb(self.whitened(value), 1.0 + self.simulator.model.drift(main, node), deviation);
        }
        self.pass.watch.iter().for_each(|watch| watch.sample(id, &value, |slot| slot.re));
        value
    }
}

impl Noisy<'_> {
    /// The copies of a slot are averaged, and each iteration takes away the real error of the one before.
    fn bootstrap(&mut self, refresh: Refresh, slots: &[Complex64]) -> Periodic<Complex64> {
        let period = (refresh.period / self.pass.packing.module.sharing.lanes).min(slots.len());
        let sum = |at: usize| slots[at..].iter().step_by(period).map(|slot| slot.re).sum::<f64>();
        let exact: Vec<_> = (0..period).map(|at| refresh.apply(sum(at) / (slots.len() / period) as f64)).collect();
        let mut result = Periodic::from(vec![Complex64::ZERO]);
        for iteration in self.simulator.model.passes(refresh) {
            let error = |(at, exact): (usize, &f64)| {
                let bias = if refresh.is_wide { 0.0 } else { iteration.bias(exact - result.at(at).re) };
                bias + iteration.fixed * self.rng.random_range(-1.0..1.0)
            };
            let errors: Vec<Complex64> = exact.iter().enumerate().map(error).map(Complex64::from).collect();
            let errors = self.perturb(errors.into(), 1.0, iteration.shared);
            let errors = self.perturb(self.whitened(errors), 1.0, iteration.deviation);
            result = errors.zip_from(&exact, 0, |error, exact| error + exact);
        }
        let is_exact = self.simulator.model.passes(refresh).is_empty();
        if is_exact { result.zip_from(&exact, 0, |_, exact| exact.into()) } else { result }
    }

    /// With room for noise that differs between the copies of a slot.
    fn whitened(&self, slots: Periodic<Complex64>) -> Periodic<Complex64> {
        slots.lengthened(self.pass.packing.module.sharing.own_slots(&self.simulator.model).min(NOISY_SLOTS))
    }

    fn perturb(&mut self, slots: Periodic<Complex64>, gain: f64, deviation: f64) -> Periodic<Complex64> {
        let deviation = self.stress * if self.rng.random() { deviation } else { -deviation };
        let draws = &DRAWS[self.rng.random_range(0..DRAWS.len() - slots.period())..][..slots.period()];
        slots.zip_from(draws, 0, |slot, draw| slot * gain + draw * deviation)
    }
}
