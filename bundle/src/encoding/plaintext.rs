//! A recipe with its scale and its primes, and the words that it becomes.

use std::sync::Arc;

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::layout::{is_one_lane, one_lane};
use crate::clear::Tensor;
use crate::plan::PlainSize;
use crate::{Basis, Parameters, Phases, Recipe, Ring, Scale, encoder, require};

/// What the numbers of a recipe stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    Real,
    /// The first half are the real parts of the slots, and the second half the imaginary parts.
    Complex,
    /// A row of a matrix. It is no polynomial: each number is scaled and rounded, and is one word of each limb.
    Weights,
}

impl Form {
    fn is_real(&self) -> bool {
        *self == Self::Real
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plaintext {
    pub recipe: Recipe,
    #[serde(default, skip_serializing_if = "Form::is_real")]
    pub form: Form,
    /// Each slot of the recipe stands for so many neighbours, as in a [`crate::Layout`].
    #[serde(default = "one_lane", skip_serializing_if = "is_one_lane")]
    pub lanes: usize,
    /// They multiply the recipe's slots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phases: Option<Phases>,
    /// The period that the slots turn out to have, with their lanes. A limb needs twice as many words.
    pub period: usize,
    pub scale: Scale,
    pub basis: Basis,
}

impl Plaintext {
    /// With no scale and no primes yet.
    pub fn new(recipe: Recipe, form: Form, phases: Option<Phases>) -> Self {
        let plain = Self { recipe, form, lanes: 1, phases, period: 0, scale: Scale(1.0), basis: Basis::EMPTY };
        Self { period: plain.longest_period(), ..plain }
    }

    fn longest_period(&self) -> usize {
        let own = (self.recipe.period >> usize::from(!self.form.is_real())).saturating_mul(self.lanes);
        self.phases.map_or(1, Phases::period).max(own)
    }

    /// The same with its lanes spelled out in its recipe. Each lane reads the source `stride` elements further on.
    pub fn widened(&self, stride: usize) -> Self {
        if self.lanes == 1 {
            return self.clone();
        }
        let map = Arc::new(self.recipe.map.widened(self.lanes as u32, stride as u32));
        let recipe = Recipe { map, period: self.recipe.period * self.lanes, ..self.recipe };
        Self { recipe, lanes: 1, ..*self }
    }

    /// One period, where its source has a value in `values`.
    pub fn slots(&self, values: &[Option<Arc<Tensor>>]) -> Option<Vec<Complex64>> {
        let sizes = self.widened(0).recipe.slots(values)?;
        if self.form == Form::Complex {
            let (real, imaginary) = sizes.split_at(sizes.len() / 2);
            return Some(
                real.iter().zip(imaginary).take(self.period).map(|(&re, &im)| Complex64::new(re, im)).collect(),
            );
        }
        let phases = self.phases.map_or(vec![Complex64::ONE], Phases::slots);
        let count = if self.form == Form::Weights { sizes.len() } else { self.period };
        Some(sizes.iter().cycle().zip(phases.iter().cycle()).take(count).map(|(size, phase)| phase * size).collect())
    }

    /// Its limbs as the kernels read them, with so many words each, where its source has a value in `values`.
    pub fn encode(&self, ring: &Ring, values: &[Option<Arc<Tensor>>], words: usize) -> Option<Vec<u32>> {
        if self.form == Form::Weights {
            return Some(encoder::weights(ring, &self.recipe.slots(values)?, self.scale, self.basis, words));
        }
        let coefficients = encoder::coefficients(&self.slots(values)?, self.scale, || 0.5);
        Some(encoder::limbs(ring, &coefficients, self.basis, words))
    }

    /// `lanes` are those of the bundle's inputs, and `sizes` has the elements of each clear value.
    pub(crate) fn check(
        &self,
        parameters: &Parameters,
        lanes: usize,
        sizes: &[usize],
        size: PlainSize,
    ) -> Result<(), String> {
        let Recipe { source, map, period, .. } = &self.recipe;
        let elements = source.map_or(Some(&1), |source| sizes.get(source.index()));
        require(self.phases.is_none_or(|phases| phases.fits(parameters.log_n)), "a plaintext's phases are wrong")?;
        let has_lanes = self.lanes == 1 || self.lanes == lanes && self.form != Form::Weights;
        let longest = self.longest_period();
        let is_whole = *period > 1 && self.period == longest && self.phases.is_none();
        require(has_lanes && (self.form.is_real() || is_whole), "a plaintext's form is wrong")?;
        let periods = period.is_power_of_two() && self.period.is_power_of_two() && self.period <= longest;
        let mapped = elements.is_some_and(|&elements| map.fits(*period, elements)) && map.count() <= 1 << 32;
        require(periods && longest <= parameters.slots() && mapped, "a plaintext's index map is wrong")?;
        let primes = Basis::range(0..parameters.primes.len()).covers(self.basis);
        let room = size.shift < parameters.log_n && 2 * self.period <= parameters.n() >> size.shift;
        require(primes && room && self.basis.len() == size.limbs as usize, "a plaintext's size is wrong")
    }
}
