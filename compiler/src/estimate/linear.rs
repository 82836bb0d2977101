//! The deviation of the noise in the results of a linear program.
//!
//! There the noise does not depend on the data, and its parts add in quadrature or cancel in ways that no worst case
//! shows. So random probes, with each source's deviation, are sent through the program. The mean square of 64 probes is
//! below a tenth of the variance with probability under `2^-64`.

use std::array::from_fn;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::sources::{self, Source};
use crate::ckks::evaluate::{Semantics, evaluate};
use crate::ckks::noise::Model;
use crate::ckks::notes::NoteKind;
use crate::ckks::slots::Periodic;
use crate::ckks::{Module, Node, Op, Type, resolve};
use crate::graph::Id;

const LANES: usize = 8;
const ROUNDS: u64 = 8;
/// The root of ten.
const UNDERESTIMATE: f64 = 3.2;

/// For each result and each slot of its period, a bound on the deviation of the mean of that slot's copies. `None`
/// unless the program is linear in its ciphertexts, with known weights.
pub fn deviations(module: &Module, model: &Model, periods: &[usize]) -> Option<Vec<Vec<f64>>> {
    let main = module.main();
    let clear = module.clear.evaluate(None);
    let is_known =
        |&plain| module.plaintexts[resolve(plain, &[])].recipe.source.is_none_or(|id| clear[id.index()].is_some());
    let is_linear = main.nodes.iter().all(|node| match &node.op {
        Op::Mul | Op::Conjugate | Op::Part | Op::Bootstrap(_) => false,
        Op::Note(note) => matches!(module.notes[*note].kind, NoteKind::Range),
        Op::MulPlain(_) | Op::MulInteger(_) => node.op.plaintexts().iter().all(is_known),
        _ => true,
    });
    is_linear.then_some(())?;

    let sources = sources::find(module, &clear);
    let round = |round| {
        let results =
            evaluate(&module.functions, &mut Round { module, model, clear: &clear, sources: &sources, round });
        results.iter().zip(periods).map(|(probes, &period)| squares(probes, period)).collect::<Vec<_>>()
    };
    let rounds: Vec<_> = (0..ROUNDS).into_par_iter().map(round).collect();
    let deviation = |result: usize, slot: usize| {
        let sum: f64 = rounds.iter().map(|squares| squares[result][slot]).sum();
        (sum / (LANES as u64 * ROUNDS) as f64).sqrt() * model.fresh(Type::default()) * UNDERESTIMATE
    };
    let result = |(result, &period): (usize, &usize)| (0..period).map(|slot| deviation(result, slot)).collect();
    Some(periods.iter().enumerate().map(result).collect())
}

/// For each slot of a period, the sum over the lanes of the square of its copies' mean.
fn squares(probes: &[Probes], period: usize) -> Vec<f64> {
    let copies = |first: usize| probes[first % probes.len()..].iter().step_by(period);
    let mean =
        |first, lane: usize| copies(first).map(|own| f64::from(own.0[lane])).sum::<f64>() / copies(first).len() as f64;
    (0..period).map(|first| (0..LANES).map(|lane| mean(first, lane).powi(2)).sum()).collect()
}

/// The noise in one slot, in units of the lowest level's rounding, so that `f32` holds it.
#[derive(Clone, Copy, Default)]
struct Probes([f32; LANES]);

impl Add for Probes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }
}

impl Mul<f32> for Probes {
    type Output = Self;

    fn mul(self, weight: f32) -> Self {
        Self(from_fn(|lane| self.0[lane] * weight))
    }
}

impl Neg for Probes {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1.0
    }
}

impl Sub for Probes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// A clear term changes no noise.
impl Add<f32> for Probes {
    type Output = Self;

    fn add(self, _: f32) -> Self {
        self
    }
}

impl Mul for Probes {
    type Output = Self;

    fn mul(self, _: Self) -> Self {
        unreachable!("the program is linear")
    }
}

struct Round<'a> {
    module: &'a Module,
    model: &'a Model,
    clear: &'a [Option<Arc<Tensor>>],
    sources: &'a [Source],
    round: u64,
}

impl Semantics for Round<'_> {
    type Plain = f32;
    type Slot = Probes;

    fn parameter(&mut self, _: usize) -> Vec<Probes> {
        vec![Probes::default()]
    }

    /// Only a term may be unknown, and its slots do not matter.
    fn plaintext(&mut self, _: Id, _: usize, index: usize) -> Arc<Vec<f32>> {
        let slots = self.module.plaintexts[index].recipe.slots(self.clear).unwrap_or(vec![0.0]);
        Arc::new(slots.into_iter().map(|slot| slot as f32).collect())
    }

    fn finish(&mut self, id: Id, node: &Node, value: Periodic<Probes>) -> Periodic<Probes> {
        let deviation = self.model.added(self.module.main(), node) / self.model.fresh(Type::default());
        let source = self.sources[id.index()];
        // A uniform `i16` times this has that deviation.
        let step = source.sign * (deviation * 3f64.sqrt() / -f64::from(i16::MIN)) as f32;
        if step == 0.0 {
            return value;
        }
        let mut rng = SmallRng::seed_from_u64(source.number * ROUNDS + self.round);
        let draws: Vec<_> =
            (0..self.module.sharing.own_slots(self.model)).map(|_| [rng.next_u64(), rng.next_u64()]).collect();
        let probes = |bits: [u64; 2]| Probes(from_fn(|lane| f32::from((bits[lane / 4] >> (lane % 4 * 16)) as i16)));
        value.zip_from(&draws, 0, |slot, bits| slot + probes(bits) * step)
    }
}
