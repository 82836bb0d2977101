//! A function of one number as a chain of polynomials, with what the error analysis must know of each.

use serde::{Deserialize, Serialize};

use super::series::Fit;
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;
use crate::tensor::polynomial::bits;

/// This many terms cost about as much time as one more level.
const TERMS_PER_LEVEL: f64 = 64.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Series(Series),
    Square,
}

impl Step {
    pub fn eval(&self, t: f64) -> f64 {
        match self {
            Self::Series(series) => series.eval(t),
            Self::Square => t * t,
        }
    }
}

/// One polynomial of the stage's argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub step: Step,
    /// The noise that the argument may carry. The first stage's argument is exact.
    pub margin: f64,
    /// What that noise is multiplied by, as far as the circuit's result goes. It may be less than the polynomial's
    /// slope, where later stages take no notice of a change.
    pub slope: f64,
    /// The range of the polynomial, for any argument that the margin allows.
    pub range: Interval,
    /// A second series of the same argument, with its range, which is joined to the result.
    pub companion: Option<(Series, Interval)>,
}

impl Stage {
    pub fn new(series: Series, margin: f64, slope: f64) -> Self {
        Self { range: series.range(), step: Step::Series(series), margin, slope, companion: None }
    }

    fn size(&self) -> (u32, usize) {
        match &self.step {
            Step::Series(series) => size(series),
            Step::Square => (1, 1),
        }
    }
}

/// The depth and the number of terms.
fn size(series: &Series) -> (u32, usize) {
    // A bare `T1` or `T2`, plus a constant, needs no product with a coefficient.
    let is_free = matches!(series.0[..], [_, 1.0] | [_, 0.0, 1.0]);
    (
        bits(series.degree() as u64) - u32::from(is_free),
        series.0.iter().filter(|&&coefficient| coefficient != 0.0).count(),
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Join {
    Product,
    Sum,
}

/// A chain of polynomials that is within `error` of its function for every argument in -1 .. 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Circuit {
    /// Each stage takes the result of the one before.
    pub stages: Vec<Stage>,
    pub join: Join,
    pub error: f64,
}

impl From<Fit> for Circuit {
    fn from(fit: Fit) -> Self {
        Self::chain(vec![Stage::new(fit.series, 0.0, fit.slope)], fit.error)
    }
}

impl Circuit {
    pub fn chain(stages: Vec<Stage>, error: f64) -> Self {
        Self { stages, join: Join::Product, error }
    }

    /// With the noise of all its inner stages counting for only this share. All of that passes through the last.
    pub fn discounted(&self, share: f64) -> Self {
        let mut circuit = self.clone();
        circuit.stages.last_mut().into_iter().for_each(|last| last.slope *= share);
        circuit
    }

    /// Times a positive number. It must end in a series, and join by products.
    pub fn scaled(&self, gain: f64) -> Self {
        let mut circuit = self.clone();
        let Some(Stage { step: Step::Series(series), slope, range, .. }) = circuit.stages.last_mut() else {
            unreachable!("it ends in a series")
        };
        *series = series.affine(gain, 0.0);
        *slope *= gain;
        *range = *range * Interval::point(gain);
        circuit
    }

    /// The circuit's cost in levels: its depth, plus one for every [`TERMS_PER_LEVEL`] terms.
    pub fn cost(&self) -> f64 {
        let mut depth = 0;
        let mut joined = None;
        let mut terms = 0;
        for stage in &self.stages {
            if let Some((levels, count)) = stage.companion.as_ref().map(|(series, _)| size(series)) {
                joined = joined.max(Some(depth + levels));
                terms += count;
            }
            depth += stage.size().0;
            terms += stage.size().1;
        }
        let depth = joined.map_or(depth, |joined| joined.max(depth) + u32::from(self.join == Join::Product));
        f64::from(depth) + terms as f64 / TERMS_PER_LEVEL
    }
}

pub fn cheapest(circuits: impl IntoIterator<Item = Circuit>) -> Option<Circuit> {
    circuits.into_iter().min_by(|a, b| a.cost().total_cmp(&b.cost()))
}
