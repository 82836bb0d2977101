//! Outputs that the client finds by itself, from one that it decrypts in any case.

use serde::{Deserialize, Serialize};

use super::{OutputSpec, printable};
use crate::clear::{Tensor, shape};
use crate::require;

/// For each row of some scores, the class of the largest or of the least.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelSpec {
    #[serde(deserialize_with = "printable")]
    pub name: String,
    pub shape: Vec<usize>,
    pub within: f64,
    /// The index of the output that has the scores.
    pub scores: usize,
    /// How far apart the scores of one row lie, in row-major order.
    pub stride: usize,
    pub is_least: bool,
    /// One for each place in a row.
    pub classes: Vec<f64>,
}

impl LabelSpec {
    /// The labels, and whether each would be the same for any scores that are so near to these.
    pub fn read(&self, scores: &Tensor, within: f64) -> (Tensor, bool) {
        let count = self.classes.len();
        let direction = if self.is_least { -1.0 } else { 1.0 };
        let mut is_sure = true;
        let label = |row: usize| {
            let first = row / self.stride * self.stride * count + row % self.stride;
            let score = |class: usize| direction * scores.data()[first + class * self.stride];
            let best = (1..count).fold(0, |best, class| if score(class) > score(best) { class } else { best });
            is_sure &= (0..count).all(|class| class == best || score(best) - score(class) > 2.0 * within);
            self.classes[best]
        };
        let labels = (0..scores.len() / count).map(label).collect();
        (Tensor::new(self.shape.clone(), labels), is_sure)
    }

    pub(super) fn check(&self, outputs: &[OutputSpec]) -> Result<(), String> {
        let rows = shape::checked_len(&self.shape)?;
        let scores = outputs.get(self.scores).map(|scores| scores.tensor.shape.iter().product::<usize>());
        let fits = scores.is_some() && scores == rows.checked_mul(self.classes.len());
        let is_sound = self.within > 0.0 && !self.classes.is_empty() && rows.checked_rem(self.stride) == Some(0);
        require(fits && is_sound, &format!("the label `{}` does not fit its scores", self.name))
    }
}
