//! Plaintexts as recipes: a clear tensor, an index map, a factor and a scale, evaluated when they are loaded.

use std::sync::Arc;

use num_complex::Complex64;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::clear::{Op, Tensor, shape};
use crate::plan::PlainSize;
use crate::{Basis, IndexMap, Mapped, Parameters, Phases, Ring, Run, Scale, encoder, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClearId(pub u32);

impl ClearId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClearNode {
    /// An index into [`ClearProgram::tensors`].
    Stored(usize),
    /// An index into the public inputs, which [`ClearProgram::mapped`] follow.
    Input(usize),
    Op(Op, Vec<ClearId>),
}

/// The weights, and what the server computes in the clear from them and the public inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClearProgram {
    pub nodes: Vec<ClearNode>,
    /// Stored as records of their own.
    #[serde(skip)]
    pub tensors: Vec<Arc<Tensor>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mapped: Vec<Mapped>,
    /// After its first pass the plan runs this often again, on its own result and with the next mapped weights.
    #[serde(default)]
    pub repeats: u16,
}

impl ClearProgram {
    pub fn passes(&self) -> usize {
        usize::from(self.repeats) + 1
    }

    /// The public inputs, and then the mapped weights of one pass.
    pub fn inputs(&self, public: &[Tensor], pass: usize) -> Result<Vec<Tensor>, String> {
        let mapped: Vec<_> = self.mapped.par_iter().map(|mapped| mapped.read(pass)).collect();
        public.iter().cloned().map(Ok).chain(mapped).collect()
    }

    /// For each node, whether it is made from mapped weights.
    pub fn mapped_nodes(&self, public_inputs: usize) -> Vec<bool> {
        let mut mapped: Vec<bool> = Vec::new();
        for node in &self.nodes {
            mapped.push(match node {
                ClearNode::Stored(_) => false,
                ClearNode::Input(index) => *index >= public_inputs,
                ClearNode::Op(_, arguments) => arguments.iter().any(|id| mapped[id.index()]),
            });
        }
        mapped
    }

    /// The value of each node; `None` where it needs one of the [`ClearProgram::inputs`] and none are given.
    pub fn evaluate(&self, public: Option<&[Tensor]>) -> Vec<Option<Arc<Tensor>>> {
        let mut values: Vec<Option<Arc<Tensor>>> = Vec::new();
        for node in &self.nodes {
            values.push(match node {
                ClearNode::Stored(index) => Some(self.tensors[*index].clone()),
                ClearNode::Input(index) => public.map(|inputs| Arc::new(inputs[*index].clone())),
                ClearNode::Op(op, arguments) => {
                    let arguments: Option<Vec<_>> = arguments.iter().map(|id| values[id.index()].as_deref()).collect();
                    arguments.map(|arguments| Arc::new(op.eval(&arguments)))
                }
            });
        }
        values
    }

    /// Checks every node, and gives its number of elements. `public` has the shapes of the public inputs.
    pub(crate) fn sizes<'a>(&'a self, public: impl Iterator<Item = &'a Vec<usize>>) -> Result<Vec<usize>, String> {
        self.mapped.iter().try_for_each(|mapped| mapped.check(self.passes()))?;
        let inputs = public.chain(self.mapped.iter().map(|mapped| &mapped.shape));
        let inputs: Vec<_> = inputs.collect();
        let mut shapes: Vec<Vec<usize>> = Vec::new();
        for node in &self.nodes {
            let shape = match node {
                ClearNode::Stored(index) => self.tensors.get(*index).map(|tensor| tensor.shape().to_vec()),
                ClearNode::Input(index) => inputs.get(*index).map(|&shape| shape.clone()),
                ClearNode::Op(op, ids) => {
                    let arguments: Option<Vec<_>> =
                        ids.iter().map(|id| shapes.get(id.index()).map(Vec::as_slice)).collect();
                    arguments.map(|arguments| op.shape(&arguments)).transpose()?
                }
            };
            shapes.push(shape.ok_or("a clear value is missing")?);
        }
        shapes.iter().map(|dims| shape::checked_len(dims)).collect()
    }
}

/// One period of slots. Each pair of the map adds `factor` times that element of the source to its slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// `None` stands for the scalar 1.
    pub source: Option<ClearId>,
    /// A bundle stores each once, apart from the recipes that share it.
    #[serde(skip)]
    pub map: Arc<IndexMap>,
    pub period: usize,
    pub factor: f64,
}

impl Recipe {
    /// The same number in every slot.
    pub fn constant(value: f64) -> Self {
        Self { source: None, map: Arc::new([(0, 0)].into_iter().collect()), period: 1, factor: value }
    }

    /// The same slots, with the shortest period that the index map alone shows.
    pub fn shortened(self) -> Self {
        // Most maps have no shorter period, and their first pair shows it.
        let is_repeated =
            |(slot, element): (usize, usize)| self.map.elements_at(slot ^ (self.period / 2)).eq([element]);
        if !self.map.pairs().next().is_none_or(is_repeated) {
            return self;
        }
        let mut elements = vec![u32::MAX; self.period];
        let mut is_simple = true;
        self.map.pairs().for_each(|(slot, element)| {
            is_simple &= std::mem::replace(&mut elements[slot], element as u32) == u32::MAX
        });
        let mut halves = std::iter::successors(Some(self.period), |period| Some(period / 2));
        let period = halves.find(|&period| period == 1 || elements[..period / 2] != elements[period / 2..period]);
        match period.filter(|&period| is_simple && period < self.period) {
            Some(period) => {
                Self { map: Arc::new(self.map.pairs().filter(|pair| pair.0 < period).collect()), period, ..self }
            }
            None => self,
        }
    }

    /// The slots, where the source has a value in `values`.
    pub fn slots(&self, values: &[Option<Arc<Tensor>>]) -> Option<Vec<f64>> {
        Some(self.slots_of(match self.source {
            Some(source) => values[source.index()].as_ref()?.data(),
            None => &[1.0],
        }))
    }

    pub fn slots_of(&self, source: &[f64]) -> Vec<f64> {
        let mut slots = vec![0.0; self.period];
        for &run in self.map.runs() {
            match run {
                Run(first, 1, element, 0, count) => {
                    let value = source[element as usize] * self.factor;
                    slots[first as usize..][..count as usize].iter_mut().for_each(|slot| *slot += value);
                }
                _ => run.pairs().for_each(|(slot, element)| slots[slot] += source[element] * self.factor),
            }
        }
        slots
    }

    /// Whether the two halves of its period are sure to differ, by a glance at its first slots.
    pub fn has_unlike_halves(&self, values: &[Option<Arc<Tensor>>]) -> bool {
        let Some(source) = self.source.and_then(|source| values[source.index()].as_ref()) else { return false };
        let value = |slot: usize| self.map.elements_at(slot).fold(0.0, |sum, at| sum + source.data()[at] * self.factor);
        self.map.pairs().take(2).any(|(slot, _)| value(slot) != value(slot ^ (self.period / 2)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plaintext {
    pub recipe: Recipe,
    /// They multiply the recipe's slots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phases: Option<Phases>,
    /// The period that the slots turn out to have. It divides the longer of the recipe's and the phases'.
    pub period: usize,
    pub scale: Scale,
    pub basis: Basis,
}

impl Plaintext {
    /// One period, where its source has a value in `values`.
    pub fn slots(&self, values: &[Option<Arc<Tensor>>]) -> Option<Vec<Complex64>> {
        let sizes = self.recipe.slots(values)?;
        let phases = self.phases.map_or(vec![Complex64::ONE], Phases::slots);
        Some(
            sizes
                .iter()
                .cycle()
                .zip(phases.iter().cycle())
                .take(self.period)
                .map(|(size, phase)| phase * size)
                .collect(),
        )
    }

    /// Its limbs as the kernels read them, with so many words each, where its source has a value in `values`.
    pub fn encode(&self, ring: &Ring, values: &[Option<Arc<Tensor>>], words: usize) -> Option<Vec<u32>> {
        let coefficients = encoder::coefficients(&self.slots(values)?, self.scale, || 0.5);
        Some(encoder::limbs(ring, &coefficients, self.basis, words))
    }

    pub(crate) fn check(&self, parameters: &Parameters, sizes: &[usize], size: PlainSize) -> Result<(), String> {
        let Recipe { source, map, period, .. } = &self.recipe;
        let elements = source.map_or(Some(&1), |source| sizes.get(source.index()));
        require(self.phases.is_none_or(|phases| phases.fits(parameters.log_n)), "a plaintext's phases are wrong")?;
        let longest = self.phases.map_or(1, Phases::period).max(*period);
        let periods = period.is_power_of_two() && self.period.is_power_of_two() && self.period <= longest;
        let mapped = elements.is_some_and(|&elements| map.fits(*period, elements)) && map.count() <= 1 << 32;
        require(periods && *period <= parameters.slots() && mapped, "a plaintext's index map is wrong")?;
        let primes = Basis::range(0..parameters.primes.len()).covers(self.basis);
        let room = size.shift < parameters.log_n && 2 * self.period <= parameters.n() >> size.shift;
        require(primes && room && self.basis.len() == size.limbs as usize, "a plaintext's size is wrong")
    }
}
