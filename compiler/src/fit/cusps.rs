//! `|t|^p` as one circuit, with no kink inside it.
//!
//! Odd stages `v = P(s)` stretch the part near zero, and fold the rest back no lower than a floor. Then `|s|^p = (s / v)^p |v|^p`,
//! whose first factor is smooth. The last series misses its cusp by much, but there those factors are small.

use cer_bundle::clear::{Op, Tensor, Unary};

use super::circuit::{Circuit, Stage, cheapest};
use super::elementwise::{Applied, MARGIN, cheaper, inverse, tightest};
use super::emit::{Claim, Emitter};
use super::library::{Goal, rounded};
use super::remez::in_units;
use super::series::fit;
use super::sign::Plateaus;
use super::{Argument, Demand, HIGHER_ORDERS, SMALL_ERROR};
use crate::tensor::builder::Operand;
use crate::tensor::chebyshev::{Grid, OVERSAMPLING, Series, envelope};
use crate::tensor::interval::Interval;
use crate::tensor::{Def, Kind, Node, Program, Range, ValueId};

/// A stage has degree 7, and is flat from this gap on. A smaller gap stretches more, but its factor is harder to fit.
const STAGE_LEVELS: usize = 3;
const GAP: f64 = 0.08;
/// The noise that a stage's argument may carry.
const STAGE_MARGIN: f64 = 1.0 / 256.0;
/// Enough stages for any cusp that float64 can resolve.
const MOST_STAGES: usize = 20;
const MOST_LAST_LEVELS: u32 = 8;
/// Of the tolerance: the power at the [`corner`], and the errors of the smooth factors together.
const CORNER_SHARE: f64 = 0.4;
const FACTORS_SHARE: f64 = 0.25;
/// A safety factor on the effect of a stage's noise, since the stages bend a little below the corner.
const EFFECT_SAFETY: f64 = 1.5;
/// A stage's rise from zero is searched in so many steps.
const RISE_SAMPLES: i32 = 1024;

/// The `x` and the `p` of `abs(x) ** p`, for a secret `x` and a positive, fractional `p`.
pub fn power_of_abs<'a>(program: &'a Program, node: &Node) -> Option<(&'a [ValueId], f64)> {
    let (base, power) = match &node.def {
        Def::Op(Op::Unary(Unary::Sqrt), x) => (x[0], 0.5),
        Def::Op(Op::Pow, both) if program[both[1]].shape.is_empty() => {
            (both[0], program[both[1]].constant()?.uniform()?)
        }
        _ => return None,
    };
    let Def::Op(Op::Unary(Unary::Abs), x) = &program[base].def else { return None };
    (node.kind == Kind::Secret && power > 0.0 && power.fract() != 0.0).then_some((x, power))
}

/// The same, where some element of `x` has both signs.
pub fn find<'a>(program: &'a Program, ranges: &[Range], node: &Node) -> Option<(&'a [ValueId], f64)> {
    let has_cusp = |x: ValueId| ranges[x.index()].measure(|x| f64::from(x.lo < 0.0 && x.hi > 0.0)).max() > 0.0;
    power_of_abs(program, node).filter(|(x, _)| has_cusp(x[0]))
}

/// A root has no slope at zero. But a change of `e` moves it by at most `e^p`, which lies below its tangent at this point.
fn corner(power: f64, tolerance: f64) -> f64 {
    libm::pow(CORNER_SHARE * tolerance, 1.0 / power)
}

/// The slope of that tangent, or of a power above 1 at its end.
fn slope(power: f64, tolerance: f64) -> f64 {
    power * libm::pow(corner(power, tolerance), power - 1.0).max(1.0)
}

/// Its error includes the tangent's height at zero. The tolerance is at most [`SMALL_ERROR`].
pub fn circuit(plateaus: &mut Plateaus, power: f64, tolerance: f64) -> Option<Circuit> {
    let plateau = plateaus.get(STAGE_LEVELS, GAP)?;
    let stretch = plateau.series.affine(plateau.gain(STAGE_MARGIN), 0.0);
    let floor = plateau.values.lo * plateau.gain(STAGE_MARGIN) - STAGE_MARGIN;
    let ratio = |s: f64| s.abs().max(f64::EPSILON.sqrt()) / stretch.eval(s.abs().max(f64::EPSILON.sqrt()));
    let factor = |s: f64| libm::pow(ratio(s), power);
    let tangent = (1.0 - power).max(0.0) * CORNER_SHARE * tolerance;
    // What noise in each stage's argument does to the result: near zero, or else above the floor.
    let effect =
        |stage: usize| EFFECT_SAFETY * (slope(power, tolerance) * ratio(0.0).powi(stage as i32)).max(power / floor);

    let with = |count: usize| {
        // A last argument below the floor has risen from zero through every stage, and each factor was then at most this.
        let rise = (1..=RISE_SAMPLES).map(|step| f64::from(step) / f64::from(RISE_SAMPLES));
        let before = |&s: &f64| rise.clone().find(|&own| stretch.eval(own) >= s + STAGE_MARGIN);
        let small: f64 = std::iter::successors(Some(floor), before).skip(1).take(count).map(factor).product();
        let weight = |s: f64| if s < floor || count == 0 { small } else { libm::pow(s, -power) };

        let each = FACTORS_SHARE * tolerance / (HIGHER_ORDERS * count.max(1) as f64);
        let smooth = fit(factor, each * factor(0.0))?;
        let early = count as f64 * smooth.error / factor(0.0);
        let (last, late) = last_series(power, weight, (tolerance - tangent) / HIGHER_ORDERS - early)?;
        let range = smooth.series.range();
        let stage = |at: usize| Stage {
            companion: Some((smooth.series.clone(), range)),
            ..Stage::new(stretch.clone(), STAGE_MARGIN, effect(at) / effect(at + 1))
        };
        let last = Stage::new(last, STAGE_MARGIN, effect(count) / range.hi.powi(count as i32));
        Some(Circuit::chain((0..count).map(stage).chain([last]).collect(), tangent + HIGHER_ORDERS * (early + late)))
    };
    // One more stage may spare the last series several levels.
    let fewest = (0..=MOST_STAGES).find(|&count| with(count).is_some())?;
    cheapest((fewest..fewest + 3).filter_map(with))
}

/// The shallowest even series for `|s|^power` whose error, times the weight, is within the tolerance; and that product.
fn last_series(power: f64, weight: impl Fn(f64) -> f64, tolerance: f64) -> Option<(Series, f64)> {
    (2..=MOST_LAST_LEVELS).find_map(|levels| {
        let grid = Grid::new(OVERSAMPLING << levels);
        let points: Vec<_> = grid.points().take_while(|&s| s >= 0.0).collect();
        let values: Vec<_> = points.iter().map(|&s| libm::pow(s, power)).collect();
        let units: Vec<_> = points.iter().map(|&s| 1.0 / weight(s)).collect();
        let series = in_units(&points, &values, &units, &Vec::from_iter((0..1 << levels).step_by(2)))?;
        let errors: Vec<_> = grid.values(&series).iter().zip(&values).map(|(own, value)| own - value).collect();
        // The weight has a step, so each point's neighbours count at the larger of theirs.
        let weighed = errors.windows(3).zip(units.windows(3));
        let error =
            weighed.map(|(three, units)| envelope(three).magnitude() / units[0].min(units[2])).fold(0.0, f64::max);
        (error <= tolerance).then_some((series, error))
    })
}

impl Emitter<'_> {
    /// `|x|^power`.
    pub fn cusp(&mut self, x: Argument, power: f64, tolerance: &Tensor) -> Applied {
        let heights = |sizes: &Tensor| sizes.map(|size| libm::pow(size, power));
        let mut candidate = |sizes: Tensor| {
            let sizes = sizes.map(|size| size * (1.0 + MARGIN));
            let tolerance = tightest(tolerance, &heights(&sizes)).min(SMALL_ERROR);
            Some((self.library.find(Goal::Cusp { power }, tolerance)?, (sizes, tolerance)))
        };
        let (circuit, (sizes, tolerance)) =
            cheaper(candidate(Tensor::scalar(x.range.magnitude())), candidate(x.range.magnitudes()))?;
        let t = self.mul(x.value, &Operand::plain(&sizes.map(inverse)));
        let margin = MARGIN / (1.0 + MARGIN);
        // The library may have fitted it a little finer, and so steeper.
        let slope = slope(power, rounded(tolerance));
        let claim = Claim { margin, range: Interval { lo: 0.0, hi: 1.0 }, slope, error: circuit.error };
        let y = self.region(&t, &circuit, &claim);
        let demand = Demand {
            slope: heights(&sizes).zip(&sizes, |height, size| slope * height * inverse(size)),
            margin: sizes.map(|size| margin / inverse(size)),
        };
        Some((self.mul(&y, &Operand::plain(&heights(&sizes))), demand))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cusp_keeps_its_error_at_every_size_of_argument() {
        for (power, tolerance) in [(0.5, 1e-3), (0.5, 0.05), (0.25, 1e-2), (0.8, 1e-5), (1.5, 1e-6), (2.5, 1e-4)] {
            let own = circuit(&mut Plateaus::default(), power, tolerance).unwrap();
            assert!(own.error <= tolerance);
            let sizes = (0..=20_000).map(|step| f64::from(step) / 20_000.0);
            for t in sizes.flat_map(|size| [size, -size.powi(3), size.powi(12)]) {
                let (last, factors) = own.stages.iter().fold((t, 1.0), |(s, factors), stage| {
                    (stage.step.eval(s), factors * stage.companion.as_ref().map_or(1.0, |(series, _)| series.eval(s)))
                });
                let error = (last * factors - t.abs().powf(power)).abs();
                assert!(error <= own.error, "{error} at {t}, for the power {power}");
            }
        }
    }
}
