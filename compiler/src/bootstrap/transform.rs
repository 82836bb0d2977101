//! SlotsToCoeffs and CoeffsToSlots: the encoder's transform as a few sparse matrices, each by baby and giant steps.

use std::collections::BTreeMap;
use std::ops::Range;

use cer_bundle::bootstrap::{Bootstrap, Matrix, SPARSE_WEIGHT};
use cer_bundle::{Diagonal, Level, Phases, Recipe};

use super::eval_mod::RADIUS;
use crate::ckks::noise::Model;
use crate::ckks::{Function, Module, Op, Type};
use crate::cost::Prices;
use crate::graph::{Id, Site};

/// One matrix, cut to the stages that a period has. It may be left with none, and is then a scalar.
#[derive(Clone, Copy)]
pub struct Step {
    first: u32,
    stages: u32,
    cyclic: bool,
    baby_steps: i32,
}

impl Step {
    /// From the transform's first stage on.
    pub fn all(matrices: &[Matrix], period: usize) -> impl DoubleEndedIterator<Item = Step> {
        (0..matrices.len()).map(move |at| {
            let end =
                |count: usize| matrices[..count].iter().map(|matrix| matrix.stages).sum::<u32>().min(period.ilog2());
            let first = end(at);
            let baby_steps = matrices[at].baby_steps as i32;
            Step { first, stages: end(at + 1) - first, cyclic: end(at + 1) == period.ilog2(), baby_steps }
        })
    }

    /// In digits, those of its diagonals.
    fn distances(self) -> Range<i32> {
        (if self.cyclic { 0 } else { 1 - (1 << self.stages) })..1 << self.stages
    }

    fn period(self) -> usize {
        if self.stages == 0 { 1 } else { 1 << (self.first + self.stages) }
    }

    /// The number of giant steps that a diagonal takes; a baby step makes up the rest.
    fn giants(self, distance: i32) -> i32 {
        if self.distances().len() as i32 <= self.baby_steps { 0 } else { distance.div_euclid(self.baby_steps) }
    }

    /// The baby steps, and the giant steps to the right and to the left.
    fn rotations(self) -> [usize; 3] {
        let Range { start, end } = self.distances();
        [(end - start).min(self.baby_steps) - 1, -self.giants(start), self.giants(end - 1)].map(|count| count as usize)
    }

    /// The giant steps of each direction go through one key.
    pub fn keys(self) -> usize {
        let [babies, right, left] = self.rotations();
        babies + right.min(1) + left.min(1)
    }

    pub fn seconds(self, prices: &Prices) -> f64 {
        let [babies, right, left] = self.rotations();
        let baby_steps = prices.hoisted(babies);
        let giant_steps = (right + left) as f64 * (prices.hoisted(1) + prices.lower / 2.0);
        baby_steps + self.distances().len() as f64 * prices.plaintext + giant_steps + prices.lower
    }

    /// As the matrix of the head, which makes its rotations.
    pub fn head_seconds(self, prices: &Prices) -> f64 {
        self.distances().len() as f64 * prices.plaintext
    }

    /// Of its plaintexts, in whole polynomials.
    pub fn stored(self, slots: usize) -> f64 {
        (self.distances().len() * self.period()) as f64 / slots as f64
    }
}

/// The rotations that sum the copies of a period within so many slots, in groups that share a decomposition. Counted from the top, so that
/// all periods share keys.
pub fn trace(period: usize, slots: usize) -> impl Iterator<Item = Vec<usize>> {
    let spans = std::iter::successors(Some(slots), |span| Some(span / 4)).take_while(move |&span| span > period);
    spans.map(move |span| (0..span).step_by((span / 4).max(period)).skip(1).collect())
}

pub struct Transform {
    inverse: bool,
    period: usize,
    /// In the order in which they apply, each with its level and the size of its entries.
    steps: Vec<(Step, Level, f64)>,
    /// The deviation of the real part of a slot of its input.
    signal: f64,
    head: Option<Head>,
}

/// The rotations that CoeffsToSlots gets with the raising of the modulus: by each multiple of `span`.
#[derive(Clone, Copy)]
pub struct Head {
    pub span: usize,
    /// Whether they are the baby steps of its first matrix. If not, they only begin the trace.
    pub is_matrix: bool,
}

impl Head {
    pub fn new(bootstrap: &Bootstrap, slots: usize) -> Self {
        Self { span: slots >> bootstrap.head, is_matrix: bootstrap.longest_period() > slots >> bootstrap.head }
    }
}

impl Transform {
    /// From slots of at most `largest` to coefficients of at most the lowest modulus over the ratio.
    pub fn down(bootstrap: &Bootstrap, model: &Model, period: usize, largest: f64) -> Self {
        let factor = model.base() / (bootstrap.ratio * model.scale(Type::default()) * largest);
        let steps = sized(Step::all(&bootstrap.down, period).collect(), bootstrap.floor(), factor, model);
        Self { inverse: false, period, steps, signal: largest, head: None }
    }

    /// From level 0 to slots whose real part is `x / (2 RADIUS)`.
    pub fn up(bootstrap: &Bootstrap, model: &Model, period: usize) -> Self {
        let unit = model.base() / model.scale(Type::at(bootstrap.summit()));
        let slots = model.slots() as f64;
        let factor = 1.0 / (unit * slots * 2.0 * RADIUS);
        let steps = sized(Step::all(&bootstrap.up, period).rev().collect(), bootstrap.summit(), factor, model);
        let head = Head::new(bootstrap, model.slots());
        // Each copy that is summed adds its variance.
        let copies = slots / if head.is_matrix { period.max(head.span) } else { period } as f64;
        Self {
            inverse: true,
            period,
            steps,
            signal: wraps_deviation() * unit * (slots * copies).sqrt(),
            head: Some(head),
        }
    }

    /// The variance that it adds to a coefficient, over that coefficient's own.
    pub fn noise(&self, model: &Model) -> f64 {
        // The trace averages the noise that comes before it.
        let white = if self.inverse { 1.0 } else { self.period as f64 / model.slots() as f64 };
        let mut signal = self.signal;
        let mut variance = 0.0;
        for (at, &(step, level, entry)) in self.steps.iter().enumerate() {
            let diagonals = step.distances().len() as f64;
            let digits = f64::from(1 << step.stages);
            let rounding = (step.period() as f64 / 6.0).sqrt() / (model.scale(Type::at(level)) * entry);
            variance += diagonals / digits * (rounding.powi(2) + (2.0 * f64::EPSILON).powi(2));
            variance += white * (model.switch(level) / signal).powi(2);
            signal *= entry * digits.sqrt();
            variance += white * (model.fresh(Type::at(level.below())) / signal).powi(2);
            if let Some(head) = self.head.filter(|head| head.is_matrix && at == 0) {
                signal *= (head.span.div_ceil(self.period) as f64).sqrt();
            }
        }
        variance
    }

    /// As arithmetic on slots, with the level at which it ends.
    pub fn function(&self, module: &mut Module, slots: usize, site: Site) -> (Function, Level) {
        let name = if self.inverse { "coefficients_to_slots" } else { "slots_to_coefficients" };
        let mut writer = Writer { function: Function::new(&format!("{name}_{}", self.period), 1), slots, site };
        let mut value = writer.push(Op::Parameter(0), &[]);
        let mut steps = self.steps.iter();
        if let Some(Head { span, is_matrix }) = self.head {
            let first = if is_matrix { steps.next() } else { None };
            let count = first.map_or(1, |(step, ..)| step.distances().len());
            let mut sums = vec![None; count];
            for (at, steps) in (0..slots).step_by(span).enumerate() {
                let copy = writer.push(Op::Raise(steps), &[value]);
                sums[at % count] = Some(writer.add(sums[at % count], copy));
            }
            let babies: BTreeMap<_, _> = (0..).zip(sums.into_iter().flatten()).collect();
            value =
                first.map_or(babies[&0], |&(step, _, entry)| writer.matrix(module, babies.clone(), step, true, entry));
            for steps in trace(self.period, span) {
                let copies: Vec<_> = steps.into_iter().map(|steps| writer.rotate(value, steps as i64)).collect();
                value = copies.into_iter().fold(value, |sum, copy| writer.push(Op::Add, &[sum, copy]));
            }
        }
        for &(step, _, entry) in steps {
            value = writer.matrix(module, [(0, value)].into(), step, self.inverse, entry);
        }
        writer.function.results.push(value);
        (writer.function, self.steps[self.steps.len() - 1].1.below())
    }
}

/// Of the multiples of the lowest modulus in a raised coefficient.
pub fn wraps_deviation() -> f64 {
    ((SPARSE_WEIGHT + 1) as f64 / 12.0).sqrt()
}

/// Shares a factor among the matrices so that rounding harms each alike: a short period rounds less.
fn sized(steps: Vec<Step>, top: Level, factor: f64, model: &Model) -> Vec<(Step, Level, f64)> {
    let level = |at: usize| Level(top.0 - at as u32);
    let need = |(at, step): (usize, &Step)| {
        let share = f64::from(1 << step.first) * step.distances().len() as f64;
        libm::log2(share.sqrt() / model.scale(Type::at(level(at))))
    };
    let needs: Vec<_> = steps.iter().enumerate().map(need).collect();
    let spare = (libm::log2(factor) - needs.iter().sum::<f64>()) / steps.len() as f64;
    let mut entries: Vec<_> = needs.iter().map(|need| libm::exp2(need + spare)).collect();
    // Logarithms lose digits, and the product must be exact.
    entries[0] = entries[1..].iter().fold(factor, |rest, entry| rest / entry);
    steps.into_iter().zip(entries).enumerate().map(|(at, (step, entry))| (step, level(at), entry)).collect()
}

struct Writer {
    function: Function,
    slots: usize,
    site: Site,
}

impl Writer {
    fn push(&mut self, op: Op, args: &[Id]) -> Id {
        self.function.push(op, args, Type::default(), self.site)
    }

    fn add(&mut self, sum: Option<Id>, term: Id) -> Id {
        sum.map_or(term, |sum| self.push(Op::Add, &[sum, term]))
    }

    fn rotate(&mut self, value: Id, steps: i64) -> Id {
        match steps.rem_euclid(self.slots as i64) {
            0 => value,
            steps => self.push(Op::Rotate(steps as usize), &[value]),
        }
    }

    /// `babies` has the input, and any of its baby steps that are there already.
    fn matrix(
        &mut self,
        module: &mut Module,
        mut babies: BTreeMap<i32, Id>,
        step: Step,
        inverse: bool,
        entry: f64,
    ) -> Id {
        let Step { first, stages, cyclic, baby_steps } = step;
        let value = babies[&0];
        let mut groups = BTreeMap::<i32, Id>::new();
        for distance in step.distances() {
            let count = step.giants(distance);
            let giant = step.giants(distance) * baby_steps;
            let baby = distance - giant;
            let rotated = *babies.entry(baby).or_insert_with(|| self.rotate(value, i64::from(baby) << first));
            let phases = Phases::Diagonal(Diagonal { first, stages, inverse, distance, cyclic, giant });
            let plain = module.add_phased(Recipe::constant(entry), (stages > 0).then_some(phases));
            let term = self.push(Op::mul_plain(plain), &[rotated]);
            let sum = self.add(groups.get(&count).copied(), term);
            groups.insert(count, sum);
        }
        // Horner's rule, from each end inwards.
        let mut total = groups[&0];
        let sides: [(i64, Vec<_>); 2] = [(-1, groups.range(..0).collect()), (1, groups.range(1..).rev().collect())];
        for (direction, side) in sides {
            let chain = side.into_iter().fold(None, |chain, (_, &group)| {
                let sum = self.add(chain, group);
                Some(self.rotate(sum, (direction * i64::from(baby_steps)) << first))
            });
            total = self.add(chain, total);
        }
        total
    }
}
