//! The linear parts of a bootstrap as data: what runs, in which order, and at which level.
//!
//! A [`Bootstrap`] has the parameters, which the client stores. Here they become a list of [`Part`]s for one period, from
//! which the circuit is priced, its noise is bounded, and its functions are written. EvalMod is such a list by itself.

use std::ops::Range;

use cer_bundle::Level;
use cer_bundle::bootstrap::{Bootstrap, Matrix};

/// Copies are summed so many at a time, by rotations that share a decomposition.
const TRACE_RADIX: usize = 4;

#[derive(Clone, Copy)]
pub enum Part {
    /// A product with one matrix of the encoder's transform, by baby and giant steps. It takes a level.
    Matrix(Step),
    /// The raising of the modulus, which rotates by each multiple of `span` on its way back from the sparse secret.
    /// The rotations are the baby steps of a matrix, if it has one, and else they are summed.
    Head { span: usize, matrix: Option<Step> },
    /// The sum of the rotations by each multiple of `stride` below `span`, which adds up copies of a short period.
    Trace { span: usize, stride: usize, chained: bool },
}

impl Part {
    pub fn matrix(self) -> Option<Step> {
        match self {
            Part::Matrix(step) => Some(step),
            Part::Head { matrix, .. } => matrix,
            Part::Trace { .. } => None,
        }
    }

    /// The number of its keys under the dense secret.
    pub fn keys(self) -> usize {
        match self {
            Part::Matrix(step) => step.keys(),
            Part::Head { .. } => 0,
            Part::Trace { chained: true, .. } => 1,
            Part::Trace { span, stride, .. } => span / stride - 1,
        }
    }
}

/// From the floor down to level 0, each part with the level at which it runs.
pub fn slots_to_coefficients(bootstrap: &Bootstrap, period: usize) -> Vec<(Part, Level)> {
    levelled(Step::all(&bootstrap.down, period.min(bootstrap.longest_period())).map(Part::Matrix), bootstrap.floor())
}

/// From level 0 up to the summit, and down to where EvalMod begins.
pub fn coefficients_to_slots(bootstrap: &Bootstrap, period: usize, slots: usize) -> Vec<(Part, Level)> {
    let span = slots >> bootstrap.head;
    let chained = bootstrap.chained;
    let mut steps = Step::all(&bootstrap.up, period.min(bootstrap.longest_period())).rev();
    let matrix = if bootstrap.longest_period() > span { steps.next() } else { None };
    // Counted from the top, so that all periods share keys.
    let spans = std::iter::successors(Some(span), |span| Some(span / TRACE_RADIX)).take_while(|&span| span > period);
    let trace = spans.map(|span| Part::Trace { span, stride: (span / TRACE_RADIX).max(period), chained });
    let steps = steps.map(|step| Step { chained, ..step });
    levelled([Part::Head { span, matrix }].into_iter().chain(trace).chain(steps.map(Part::Matrix)), bootstrap.summit())
}

fn levelled(parts: impl Iterator<Item = Part>, mut level: Level) -> Vec<(Part, Level)> {
    let place = |part: Part| {
        let next = if part.matrix().is_some() { level.below() } else { level };
        (part, std::mem::replace(&mut level, next))
    };
    parts.map(place).collect()
}

/// One matrix, cut to the stages that a period has. It may be left with none, and is then a scalar.
#[derive(Clone, Copy)]
pub struct Step {
    /// The first of its stages of the Fourier transform, and their number.
    pub first: u32,
    pub stages: u32,
    /// Whether it has the last, so that its diagonals wrap round.
    pub cyclic: bool,
    pub baby_steps: i32,
    /// Whether each baby step is made from the one before.
    pub chained: bool,
}

impl Step {
    /// From the transform's first stage on.
    fn all(matrices: &[Matrix], period: usize) -> impl DoubleEndedIterator<Item = Step> {
        (0..matrices.len()).map(move |at| {
            let end =
                |count: usize| matrices[..count].iter().map(|matrix| matrix.stages).sum::<u32>().min(period.ilog2());
            let first = end(at);
            let baby_steps = matrices[at].baby_steps as i32;
            Step {
                first,
                stages: end(at + 1) - first,
                cyclic: end(at + 1) == period.ilog2(),
                baby_steps,
                chained: false,
            }
        })
    }

    /// In digits, those of its diagonals.
    pub fn distances(self) -> Range<i32> {
        (if self.cyclic { 0 } else { 1 - (1 << self.stages) })..1 << self.stages
    }

    pub fn period(self) -> usize {
        if self.stages == 0 { 1 } else { 1 << (self.first + self.stages) }
    }

    /// The number of giant steps that a diagonal takes; a baby step makes up the rest.
    pub fn giants(self, distance: i32) -> i32 {
        let has_all = !self.chained && self.distances().len() as i32 <= self.baby_steps;
        if has_all { 0 } else { distance.div_euclid(self.baby_steps) }
    }

    /// The baby steps, and the giant steps to the right and to the left.
    pub fn rotations(self) -> [usize; 3] {
        let Range { start, end } = self.distances();
        let babies = if self.chained && start < 0 { self.baby_steps } else { (end - start).min(self.baby_steps) };
        [babies - 1, -self.giants(start), self.giants(end - 1)].map(|count| count as usize)
    }

    /// The giant steps of each direction go through one key.
    pub fn keys(self) -> usize {
        let [babies, right, left] = self.rotations();
        (if self.chained { babies.min(1) } else { babies }) + right.min(1) + left.min(1)
    }

    /// Of its plaintexts, in whole polynomials.
    pub fn stored(self, slots: usize) -> f64 {
        (self.distances().len() * self.period()) as f64 / slots as f64
    }
}
