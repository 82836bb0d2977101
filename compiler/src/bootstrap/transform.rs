//! SlotsToCoeffs and CoeffsToSlots on a chain: the sizes of their matrices' entries, their noise, and their functions.

use std::collections::BTreeMap;

use cer_bundle::bootstrap::{Bootstrap, SPARSE_WEIGHT};
use cer_bundle::{Diagonal, Level, Phases, Recipe};

use super::circuit::{Part, Step, coefficients_to_slots, slots_to_coefficients};
use super::eval_mod::RADIUS;
use crate::ckks::noise::Model;
use crate::ckks::{Function, Module, Op, Type};
use crate::graph::{Id, Site};

pub struct Transform {
    inverse: bool,
    period: usize,
    /// Each part with its level, and the size of its matrix's entries if it has a matrix.
    parts: Vec<(Part, Level, f64)>,
    /// The deviation of the real part of a slot of the transform's input.
    signal: f64,
}

impl Transform {
    /// SlotsToCoeffs, from slots of at most `largest` to coefficients of at most the lowest modulus over the ratio.
    pub fn down(bootstrap: &Bootstrap, model: &Model, period: usize, largest: f64) -> Self {
        let factor = model.base() / (bootstrap.ratio * model.scale(Type::default()) * largest);
        let parts = sized(slots_to_coefficients(bootstrap, period), factor, model);
        Self { inverse: false, period, parts, signal: largest }
    }

    /// CoeffsToSlots, from level 0 to slots whose real part is `x / (2 RADIUS)`.
    pub fn up(bootstrap: &Bootstrap, model: &Model, period: usize) -> Self {
        let unit = model.base() / model.scale(Type::at(bootstrap.summit()));
        let slots = model.slots() as f64;
        let factor = 1.0 / (unit * slots * 2.0 * RADIUS);
        let parts = sized(coefficients_to_slots(bootstrap, period, model.slots()), factor, model);
        // Each copy that is summed before the first matrix adds its variance.
        let distinct = match parts[0].0 {
            Part::Head { span, matrix: Some(_) } => period.max(span),
            _ => period,
        };
        let signal = wraps_deviation() * unit * (slots * (slots / distinct as f64)).sqrt();
        Self { inverse: true, period, parts, signal }
    }

    /// The variance that the transform adds to a coefficient, over that coefficient's own.
    pub fn noise(&self, model: &Model) -> f64 {
        // The trace averages the noise that comes before it.
        let white = if self.inverse { 1.0 } else { self.period as f64 / model.slots() as f64 };
        let mut signal = self.signal;
        let mut variance = 0.0;
        for &(part, level, entry) in &self.parts {
            let Some(step) = part.matrix() else { continue };
            let diagonals = step.distances().len() as f64;
            let digits = f64::from(1 << step.stages);
            // A diagonal has twice its period in coefficients, and rounding each adds a variance of 1/12.
            let rounding = (step.period() as f64 / 6.0).sqrt() / (model.scale(Type::at(level)) * entry);
            variance += diagonals / digits * (rounding.powi(2) + (2.0 * f64::EPSILON).powi(2));
            variance += white * (model.switch(level) / signal).powi(2);
            if step.chained {
                let each = model.switch(level).hypot(model.fresh(Type::at(level)));
                variance += white * step.rotations()[0] as f64 * (each / signal).powi(2);
            }
            signal *= entry * digits.sqrt();
            variance += white * (model.fresh(Type::at(level.below())) / signal).powi(2);
            if let Part::Head { span, .. } = part {
                signal *= (span.div_ceil(self.period) as f64).sqrt();
            }
        }
        variance
    }

    /// The transform as arithmetic on slots, and the level at which it ends.
    pub fn function(&self, module: &mut Module, slots: usize, site: Site) -> (Function, Level) {
        let name = if self.inverse { "coefficients_to_slots" } else { "slots_to_coefficients" };
        let mut writer = Writer { function: Function::new(&format!("{name}_{}", self.period), 1), slots, site };
        let mut value = writer.push(Op::Parameter(0), &[]);
        for &(part, _, entry) in &self.parts {
            value = match part {
                Part::Matrix(step) => writer.matrix(module, [(0, value)].into(), step, self.inverse, entry),
                Part::Head { span, matrix } => {
                    let count = matrix.map_or(1, |step| step.distances().len());
                    let mut sums = vec![None; count];
                    for (at, steps) in (0..slots).step_by(span).enumerate() {
                        let copy = writer.push(Op::Raise(steps), &[value]);
                        sums[at % count] = Some(writer.add(sums[at % count], copy));
                    }
                    let babies: BTreeMap<_, _> = (0..).zip(sums.into_iter().flatten()).collect();
                    matrix.map_or(babies[&0], |step| writer.matrix(module, babies, step, true, entry))
                }
                Part::Trace { span, stride, chained: true } => {
                    (0..(span / stride).ilog2()).fold(value, |sum, stage| {
                        let copy = (0..1 << stage).fold(sum, |copy, _| writer.rotate(copy, stride as i64));
                        writer.push(Op::Add, &[sum, copy])
                    })
                }
                Part::Trace { span, stride, .. } => {
                    let steps = (stride..span).step_by(stride);
                    let copies: Vec<_> = steps.map(|steps| writer.rotate(value, steps as i64)).collect();
                    copies.into_iter().fold(value, |sum, copy| writer.push(Op::Add, &[sum, copy]))
                }
            };
        }
        writer.function.results.push(value);
        let (_, last, _) = self.parts.iter().rfind(|(part, ..)| part.matrix().is_some()).expect("it has a matrix");
        (writer.function, last.below())
    }
}

/// The deviation of the multiples of the lowest modulus in a raised coefficient, a sum of uniforms of variance 1/12.
pub fn wraps_deviation() -> f64 {
    ((SPARSE_WEIGHT + 1) as f64 / 12.0).sqrt()
}

/// Shares a factor among the matrices so that rounding harms each alike: a short period rounds less.
fn sized(parts: Vec<(Part, Level)>, factor: f64, model: &Model) -> Vec<(Part, Level, f64)> {
    let need = |&(part, level): &(Part, Level)| {
        let share = part.matrix().map(|step| f64::from(1 << step.first) * step.distances().len() as f64)?;
        Some(libm::log2(share.sqrt() / model.scale(Type::at(level))))
    };
    let needs: Vec<_> = parts.iter().filter_map(need).collect();
    let spare = (libm::log2(factor) - needs.iter().sum::<f64>()) / needs.len() as f64;
    let mut entries: Vec<_> = needs.iter().map(|need| libm::exp2(need + spare)).collect();
    // Logarithms lose digits, and the product must be exact.
    entries[0] = entries[1..].iter().fold(factor, |rest, entry| rest / entry);
    let mut entries = entries.into_iter();
    let sized = |(part, level): (Part, Level)| (part, level, part.matrix().and_then(|_| entries.next()).unwrap_or(1.0));
    parts.into_iter().map(sized).collect()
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
        let Step { first, stages, cyclic, baby_steps, chained } = step;
        let value = babies[&0];
        for baby in (1..=step.rotations()[0] as i32).filter(|_| chained) {
            babies.insert(baby, self.rotate(babies[&(baby - 1)], 1 << first));
        }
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
