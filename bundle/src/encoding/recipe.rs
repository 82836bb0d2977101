//! The slots of a plaintext as a recipe: a clear tensor, an index map and a factor, evaluated when they are loaded.

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::clear::{Op, Tensor, shape};

use crate::{IndexMap, Mapped, Run};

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

    /// For each node, whether it is made from one of the [`ClearProgram::inputs`] that `is_wanted` accepts by its number.
    pub fn made_from(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut made: Vec<bool> = Vec::new();
        for node in &self.nodes {
            made.push(match node {
                ClearNode::Stored(_) => false,
                ClearNode::Input(index) => is_wanted(*index),
                ClearNode::Op(_, arguments) => arguments.iter().any(|id| made[id.index()]),
            });
        }
        made
    }

    /// The value of each node; `None` where it needs one of the [`ClearProgram::inputs`] and none are given.
    pub fn evaluate(&self, inputs: Option<&[Tensor]>) -> Vec<Option<Arc<Tensor>>> {
        let inputs: Vec<_> = inputs.into_iter().flatten().map(|input| vec![Arc::new(input.clone())]).collect();
        self.evaluate_group(&inputs).into_iter().map(|mut values| values.pop()).collect()
    }

    /// As [`ClearProgram::evaluate`], where an input has one value for a whole group of samples, or one for each. So
    /// has each node, unless it has none.
    pub fn evaluate_group(&self, inputs: &[Vec<Arc<Tensor>>]) -> Vec<Vec<Arc<Tensor>>> {
        let mut values: Vec<Vec<Arc<Tensor>>> = Vec::new();
        for node in &self.nodes {
            values.push(match node {
                ClearNode::Stored(index) => vec![self.tensors[*index].clone()],
                ClearNode::Input(index) => inputs.get(*index).cloned().unwrap_or_default(),
                ClearNode::Op(op, arguments) => {
                    let all = || arguments.iter().map(|id| &values[id.index()]);
                    let of = |sample: usize| {
                        let own: Option<Vec<_>> =
                            all().map(|own| own.get(sample).or(own.first()).map(Arc::as_ref)).collect();
                        own.map(|own| Arc::new(op.eval(&own)))
                    };
                    (0..all().map(Vec::len).max().unwrap_or(1)).filter_map(of).collect()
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
