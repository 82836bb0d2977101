//! Comparisons, `floor` and `argmax`, with their guards.
//!
//! A guarded comparison is fitted far closer than its tolerance, and its guard is raised before it is off by all of that.
//! So whether its gap holds or not, it is right or flagged. That is done at a coarse tolerance, and a second `sign` then
//! cleans the result: a guard of a fine one would grow so large at a tie that it overflowed, and flagged the whole group.

use cer_bundle::clear::{Binary, Move, Op, Tensor, shape};

use super::elementwise::{Applied, inverse, tightest};
use super::emit::{Claim, Emitter};
use super::extremes::halves;
use super::library::Goal;
use super::tables::MOST_COMPARISONS;
use super::{Argument, Demand, HIGHER_ORDERS, SMALL_ERROR, Use};
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;
use crate::tensor::watch::Watch;
use crate::tensor::{Def, Hint, Program, Range, Sharpness, ValueId};

/// `argmax` compares all pairs at once, at the least depth, while there are at most this many.
const MOST_PAIRS: usize = 1 << 17;
/// The share of the gap that the argument's error may take.
const MARGIN: f64 = 1.0 / 4.0;
/// [`MARGIN`] under a guard. An error that flips the sign then leaves it below a half, so it is off by at most twice
/// `1 - sign^2`.
const GUARDED_MARGIN: f64 = 1.0 / 32.0;
/// The tolerance of a guarded comparison in 0 .. 1, before it is cleaned. A tie then makes its guard at most 2^32.
const COARSE: f64 = 1.0 / 8.0;
/// The error that a `sign` may bring to its cleaning: twice [`COARSE`], and some noise.
const CLEANING_MARGIN: f64 = 0.3;
/// A guard allows this many times the fit's error: a square doubles the error, and noise needs as much room again.
const QUIET_OVER_ERROR: usize = 4;
/// The gap over the error of `argmax`'s rough `max`: a chosen split, which leaves the `step` most of the gap.
const GAP_OVER_MAX_ERROR: f64 = 8.0;

/// What an element is given in its comparisons, which is also their gap.
#[derive(Clone, Copy)]
pub enum Lead {
    OverItself(f64),
    /// The largest then wins for certain, and so may those within twice this of it.
    OverAll(f64),
}

/// How a comparison or an inverse is guarded.
pub struct Check {
    pub watch: Watch,
    /// Where the program only adds the results up, a few may be undecided: the guard takes their weighted mean.
    pool: Option<Pool>,
}

struct Pool {
    axes: Vec<usize>,
    /// For each element, its share of its sum.
    weights: Tensor,
}

impl Check {
    /// `None` unless a guard watches the comparison.
    pub fn of(program: &Program, ranges: &[Range], comparison: ValueId) -> Option<Self> {
        let origin = program[comparison].origin;
        let guard = program.guards.iter().position(|guard| guard.fitted.contains(&origin))? as u32;
        Some(Self { watch: Watch { guard, origin }, pool: Pool::of(program, ranges, comparison) })
    }
}

impl Pool {
    /// Follows the value's only use through sums and products of single elements, up to a sum over axes.
    fn of(program: &Program, ranges: &[Range], comparison: ValueId) -> Option<Self> {
        let shape = &program[comparison].shape;
        let mut value = comparison;
        let mut sizes = Tensor::full(shape, 1.0);
        let axes = loop {
            let mut users = program.values().filter(|(_, node)| node.def.arguments().contains(&value));
            let (user, node) = users.next().filter(|_| users.next().is_none())?;
            let is_output = program.outputs.iter().any(|output| output.value == value);
            let (Def::Op(op, arguments), false) = (&node.def, is_output && value != comparison) else { return None };
            let other = arguments.iter().find(|&&argument| argument != value);
            let times = |other: &ValueId| sizes.zip(&ranges[other.index()].magnitudes(), |own, other| own * other);
            match op {
                Op::Sum { axes } => break axes.clone(),
                Op::MatMul if program[*other?].shape.len() == 1 && (arguments[0] == value || shape.len() == 1) => {
                    sizes = times(other?);
                    break vec![shape.len() - 1];
                }
                Op::Mul if node.shape == *shape => sizes = times(other?),
                Op::Add | Op::Sub | Op::Neg if node.shape == *shape => {}
                _ => return None,
            }
            value = user;
        };
        let mut kept = shape.clone();
        axes.iter().for_each(|&axis| kept[axis] = 1);
        let totals = Op::Sum { axes: axes.clone() }.eval(&[&sizes]).reshaped(&kept);
        Some(Self { axes, weights: sizes.zip(&totals, |size, total| size * inverse(total)) })
    }
}

/// The size that a guard takes for zero, if it must be raised at `alarm`.
fn quiet(alarm: f64) -> f64 {
    alarm / Sharpness::BLUNT.alarm()
}

impl Emitter<'_> {
    /// `x` has the shape of the result.
    pub fn compare(&mut self, f: Binary, x: Argument, gap: &Tensor, tolerance: f64, own: &Use) -> Applied {
        let check = own.check.as_ref();
        if let Some(applied) = self.on_few_points(f, x, tolerance, own) {
            return Some(applied);
        }
        match f {
            Binary::Sign => self.sign(x, gap, tolerance, check),
            Binary::Equal => {
                let sides = Tensor::new([&[2], &vec![1; x.range.lo.shape().len()][..]].concat(), vec![-1.0, 1.0]);
                let (steps, demand) =
                    self.steps_at(x, &sides.zip(gap, |side, gap| side * gap), gap, tolerance / 2.0, None)?;
                let terms = self.mul(&steps, &sides.map(|side| -side).into());
                Some((self.op(Op::Sum { axes: vec![0] }, &[&terms]), demand))
            }
            Binary::Floor => self.floor(x, gap, tolerance, check),
            _ => self.step(x, gap, tolerance, check),
        }
    }

    /// The step of `x` at each threshold. Those have one more axis than `x`, in front, and broadcast with it.
    pub fn steps_at(
        &mut self,
        x: Argument,
        thresholds: &Tensor,
        gap: &Tensor,
        tolerance: f64,
        check: Option<&Check>,
    ) -> Applied {
        let value = &self.sub(x.value, &thresholds.clone().into());
        let range = &x.range.monotone(|end| end.zip(thresholds, |end, threshold| end - threshold));
        let (steps, Demand { slope, margin }) = self.step(Argument { value, range }, gap, tolerance, check)?;
        Some((steps, Demand { slope, margin: Tensor::scalar(margin.min()) }))
    }

    /// The least result, plus a step at each whole number in the range.
    fn floor(&mut self, x: Argument, gap: &Tensor, tolerance: f64, check: Option<&Check>) -> Applied {
        let Range { lo, hi } = x.range.monotone(|end| end.map(|end| Binary::Floor.eval(end, 0.0)));
        let count = hi.zip(&lo, |hi, lo| hi - lo).max().max(1.0);
        (count * lo.len() as f64 <= MOST_COMPARISONS as f64).then_some(())?;
        let shape = [&[count as usize], &vec![1; lo.shape().len()][..]].concat();
        let places = Tensor::new(shape, (1..=count as usize).map(|place| place as f64).collect());
        // A step beyond an element's range moves a further 1 away, so that it is known whatever the gap.
        let thresholds =
            places.zip(&lo, |place, lo| lo + place).zip(&hi, |own, hi| if own > hi { own + 1.0 } else { own });
        let check = check.map(|check| Check { watch: check.watch, pool: None });
        let (steps, demand) = self.steps_at(x, &thresholds, gap, tolerance / count, check.as_ref())?;
        let passed = self.op(Op::Sum { axes: vec![0] }, &[&steps]);
        Some((self.add(&passed, &Operand::plain(&lo)), demand))
    }

    /// The sign of `x`, which is -1 or 1 beyond the gap. `x` has the shape of the result.
    pub fn sign(&mut self, x: Argument, gap: &Tensor, tolerance: f64, check: Option<&Check>) -> Applied {
        let Some(Check { watch, pool }) = check else { return self.sign_chain(x, gap, tolerance, MARGIN) };
        // The mean of a pool must be within the tolerance itself.
        let guarded = if pool.is_some() { tolerance.min(2.0 * COARSE) } else { 2.0 * COARSE };
        let quiet = quiet(guarded / 2.0);
        let (sign, demand) = self.sign_chain(x, gap, quiet / QUIET_OVER_ERROR as f64, GUARDED_MARGIN)?;
        let square = self.mul(&sign, &sign);
        let mut undecided = self.sub(&Operand::scalar(1.0), &square);
        if let Some(Pool { axes, weights }) = pool {
            let weighted = self.mul(&undecided, &Operand::plain(weights));
            undecided = self.op(Op::Sum { axes: axes.clone() }, &[&weighted]);
        }
        watch.zero(self.builder, &undecided, quiet);
        let sign = self.doubt(&sign, Interval::around(1.0), guarded - quiet / QUIET_OVER_ERROR as f64);
        Some((if tolerance < guarded { self.cleaned(&sign, tolerance)? } else { sign }, demand))
    }

    /// A coarse `sign`, within a finer tolerance.
    fn cleaned(&mut self, sign: &Operand, tolerance: f64) -> Option<Operand> {
        let range = &Range::full(self.builder.shape(sign), Interval::around(1.0));
        Some(self.sign_chain(Argument { value: sign, range }, &Tensor::scalar(1.0), tolerance, CLEANING_MARGIN)?.0)
    }

    /// The step of `x`, which is 0 or 1 beyond the gap. `x` has the shape of the result.
    pub fn step(&mut self, x: Argument, gap: &Tensor, tolerance: f64, check: Option<&Check>) -> Applied {
        let (sign, demand) = self.sign(x, gap, 2.0 * tolerance, check)?;
        Some((self.step_of(&sign), demand))
    }

    pub fn argmax(&mut self, x: Argument, axis: usize, gap: f64, tolerance: f64, check: Option<&Check>) -> Applied {
        let shape = x.range.lo.shape();
        let len = shape[axis];
        if len == 1 {
            return Some((Tensor::full(shape, 1.0).into(), Demand::slope(Tensor::scalar(0.0))));
        }
        let by_pairs = x.range.lo.len().saturating_mul(len) <= MOST_PAIRS && shape.len() < shape::MAX_RANK;
        let mut one_hot = |tolerance: f64, margin: f64| match by_pairs {
            true => self.beats_all(x, axis, Lead::OverItself(gap), tolerance, margin),
            false => self.is_near_max(x, axis, gap, tolerance),
        };
        let Some(Check { watch, .. }) = check else { return one_hot(tolerance, MARGIN) };
        let quiet = quiet(COARSE / 2.0);
        let error = quiet / (QUIET_OVER_ERROR * len) as f64;
        let (marks, demand) = one_hot(error, GUARDED_MARGIN)?;
        // By pairs, close rivals share a sum of at most 1, so their squares fall short. By the `max`, each gets up to 1.
        let terms = if by_pairs { self.mul(&marks, &marks) } else { marks.clone() };
        let total = self.op(Op::Sum { axes: vec![axis] }, &[&terms]);
        let undecided = self.sub(&total, &Operand::scalar(1.0));
        watch.zero(self.builder, &undecided, quiet);
        let marks = self.doubt(&marks, Interval { lo: 0.0, hi: 1.0 }, COARSE - error);
        if tolerance >= COARSE {
            return Some((marks, demand));
        }
        let signs = self.affine(&marks, &Tensor::scalar(2.0), &Tensor::scalar(-1.0));
        let signs = self.cleaned(&signs, 2.0 * tolerance)?;
        Some((self.step_of(&signs), demand))
    }

    /// The sign of `x`, with no guard. `share` is the part of the gap that the argument's error may take.
    fn sign_chain(&mut self, x: Argument, gap: &Tensor, tolerance: f64, share: f64) -> Applied {
        let known = Tensor::new(
            x.range.lo.shape().to_vec(),
            (x.range.stretched(x.range.lo.shape()).zip(gap.stretched(x.range.lo.shape())))
                .map(|(x, gap)| f64::from(x.lo >= gap) - f64::from(x.hi <= -gap))
                .collect(),
        );
        if !known.data().contains(&0.0) {
            return Some((known.into(), Demand::slope(Tensor::scalar(0.0))));
        }
        // Each element is scaled by its own size, which costs nothing to undo.
        let margins = gap.map(|gap| gap * share);
        let sizes = x.range.magnitudes().zip(gap, f64::max).zip(&margins, |size, margin| size + margin);
        let gains = sizes.zip(&known, |size, known| if known == 0.0 { 1.0 / size } else { 0.0 });
        let margin = tightest(&margins, &gains.map(inverse));
        let circuit = self.library.find(Goal::Sign { gap: (1.0 / share - 1.0) * margin }, tolerance)?;
        let t = self.affine(x.value, &gains, &known.map(|known| known * (1.0 - margin)));
        let claim = Claim { margin, range: Interval::around(1.0), slope: 0.0, error: circuit.error };
        let margin = gains.map(|gain| margin / gain);
        Some((self.region(&t, &circuit, &claim), Demand { slope: Tensor::scalar(0.0), margin }))
    }

    fn step_of(&mut self, sign: &Operand) -> Operand {
        self.affine(sign, &Tensor::scalar(0.5), &Tensor::scalar(0.5))
    }

    pub fn doubt(&mut self, x: &Operand, range: Interval, error: f64) -> Operand {
        let [lo, hi, error] = [range.lo, range.hi, error].map(Operand::scalar);
        self.builder.hint(Hint::Doubt, &[x, &lo, &hi, &error], self.origin)
    }

    /// The leader lies within an eighth of the gap of a rough `max`, and all others at least seven eighths below.
    fn is_near_max(&mut self, x: Argument, axis: usize, gap: f64, tolerance: f64) -> Applied {
        let (top, first) = self.extreme_over(1.0, x, &[axis], gap / GAP_OVER_MAX_ERROR, false)?;
        let below = self.sub(x.value, &top);
        let lead = self.add(&below, &Operand::scalar(gap / 2.0));
        let range = Range::full(x.range.lo.shape(), Interval { lo: -2.0 * x.range.hull().radius(), hi: gap });
        let lead = Argument { value: &lead, range: &range };
        let (result, second) =
            self.step(lead, &Tensor::scalar((0.5 - 1.0 / GAP_OVER_MAX_ERROR) * gap), tolerance, None)?;
        let margin = first.margin.min().min(second.margin.min() / (1.0 + first.slope.max()));
        Some((result, Demand { slope: Tensor::scalar(0.0), margin: Tensor::scalar(margin) }))
    }

    /// `argmax` as the product of `step` against every rival. `share` is as for [`Emitter::sign_chain`].
    pub fn beats_all(&mut self, x: Argument, axis: usize, lead: Lead, tolerance: f64, share: f64) -> Applied {
        let (Lead::OverItself(gap) | Lead::OverAll(gap)) = lead;
        let shape = x.range.lo.shape();
        let len = shape[axis];
        // Along a new first axis, each element meets itself and then each rival in turn. That takes a rotation for each, and no fold.
        let mut rivals = [&[len], shape].concat();
        let stride = shape::strides(shape)[axis] as usize;
        let rival = |turn: usize, at: usize| at - at / stride % len * stride + (at / stride + turn) % len * stride;
        let indices = (0..len).flat_map(|turn| (0..x.range.lo.len()).map(move |at| rival(turn, at))).collect();
        let others = self.op(Op::Move(Move::Gather { shape: rivals.clone(), indices }), &[x.value]);
        let is_over_all = matches!(lead, Lead::OverAll(_));
        let leads = (0..len).map(|turn| if is_over_all || turn == 0 { gap } else { 0.0 });
        let leads = Tensor::new([&[len], &vec![1; shape.len()][..]].concat(), leads.collect());
        let difference = self.sub(x.value, &others);
        let width = 2.0 * x.range.hull().radius();
        let lead = self.add(&difference, &Operand::plain(&leads));
        let range = Range::full(&rivals, Interval::around(if is_over_all { width + gap } else { width.max(gap) }));
        let each = tolerance.min(SMALL_ERROR) / (HIGHER_ORDERS * len.next_power_of_two() as f64);
        let lead = Argument { value: &lead, range: &range };
        let (signs, asked) = self.sign_chain(lead, &Tensor::scalar(gap), 2.0 * each, share)?;
        // A pair that is closer than the gap gives some value in 0 .. 1, but both lose to the leader.
        let mut wins = self.step_of(&signs);
        while rivals[0] > 1 {
            let [a, b] = halves(&rivals, 0).map(|view| self.op(view, &[&wins]));
            wins = self.mul(&a, &b);
            rivals = self.builder.shape(&wins).to_vec();
        }
        let demand = Demand { slope: Tensor::scalar(0.0), margin: Tensor::scalar(asked.margin.min() / 2.0) };
        Some((self.reshape(&wins, shape), demand))
    }
}
