//! Chooses how sharply each assumed range is guarded.
//!
//! A guard is sure to be raised only some way outside its range, so the plan must be right out to there. A blunt guard
//! takes few levels, and leaves the plan a wide range. Each starts as blunt as its place allows, and is sharpened while
//! the wider range does harm. One whose range the plan can do without is left out, with its assumption.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::Premise;
use cer_bundle::clear::{Op, Tensor, Unary};

use crate::fit::is_function;
use crate::tensor::interval::Interval;
use crate::tensor::is_secret_product;
use crate::tensor::rewrite::{copy, rewrite};
use crate::tensor::watch::Zone;
use crate::tensor::{self, Def, Diagnostic, Hint, Kind, Node, Program, Range, Sharpness, ValueId};

/// The usual guard widens a range by a fifth, which costs a function about a quarter of a level.
const USUAL: Sharpness = Sharpness(5);
/// The guard of [`Leeway::Least`] widens a range by a hundredth.
const KEEN: Sharpness = Sharpness(7);
/// An assumption with at most so many products after it is left out: its guard would cost more than its range saves.
const FEW_PRODUCTS: usize = 2;
/// How many times larger the widened ranges may make a value, before a guard is sharpened.
const GROWTH: f64 = 4096.0;
/// [`GROWTH`] for the result of a function that grows fast: `exp`, `poly` or `chebyshev`.
const STEEP_GROWTH: f64 = 16.0;
/// The error of a kink grows with its argument, and its polynomial is deep enough to hide a sharper guard.
const KINK_GROWTH: f64 = 1.1;
/// An argument keeps this share of its distance from a function's pole.
const CLEARANCE: f64 = 0.25;
/// A value that is assumed to be exactly zero is watched to this share of the size that it might have.
const NEARLY_ZERO: f64 = 1.0 / 65536.0;

/// How far guards widen the ranges that they watch.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leeway {
    Usual,
    /// For a program that cannot be compiled with less than it assumes.
    Least,
}

/// `encrypt` checks the range of an input, but nothing checks an output that is fed back in its place. So that range is
/// an assumption, unless the output is proved to keep it, or the program only adds to the input.
pub fn assume_fed_back(program: &mut Program) -> Result<(), Diagnostic> {
    let mut declared = HashMap::new();
    if program.outputs.iter().any(|output| output.like.is_some()) {
        let ranges = tensor::ranges(program)?;
        let heights = heights(program, false);
        for (id, node) in program.values().filter(|(id, _)| heights[id.index()] > 0) {
            let Def::Input(index) = node.def else { continue };
            let leaves = |output: &&tensor::Output| !is_inside(&ranges[output.value.index()], &ranges[id.index()]);
            let origin = program.outputs.iter().filter(|output| output.like == Some(index)).find(leaves);
            declared.extend(origin.map(|output| (index, (program.inputs[index].clone(), output.origin))));
        }
    }
    for (&index, (input, _)) in &declared {
        let widened = &mut program.inputs[index];
        [widened.lo, widened.hi] = zone(&input.lo, &input.hi, 1.0, USUAL).ends();
    }
    rewrite(program, |builder, _, node, replacements| {
        let value = copy(builder, node, replacements);
        let Def::Input(index) = node.def else { return value };
        let Some((input, origin)) = declared.get(&index) else { return value };
        builder.hint(
            Hint::Assume(Premise::Like),
            &[&value, &input.lo.clone().into(), &input.hi.clone().into()],
            *origin,
        )
    });
    Ok(())
}

/// The zone of each assumption that needs a guard, and the ranges that hold wherever none is raised.
pub fn widen(
    program: &Program,
    is_calibrated: bool,
    leeway: Leeway,
) -> Result<(HashMap<ValueId, Zone>, Vec<Range>), Diagnostic> {
    let trusting = tensor::ranges(program)?;
    // Under calibration the error comes from samples, so a wide range costs nothing once a later one has narrowed it.
    let heights = heights(program, is_calibrated);
    let first = |(id, node): (ValueId, &Node)| {
        let Def::Hint(Hint::Assume(premise), _) = node.def else { return None };
        let most_products = if is_calibrated { usize::MAX - 1 } else { FEW_PRODUCTS };
        let is_idle = heights[id.index()] <= most_products && premise != Premise::Like;
        Some((id, if leeway == Leeway::Least { Some(KEEN) } else { (!is_idle).then_some(USUAL) }))
    };
    let mut search = Search { program, trusting, sharpness: program.values().filter_map(first).collect() };
    while !search.sharpness.is_empty() {
        let Outcome { zones, ranges, harmed } = search.outcome()?;
        if !search.sharpen(&harmed) {
            return Ok((zones, ranges));
        }
    }
    Ok((HashMap::new(), search.trusting))
}

/// For each value, the most products of secrets on a way to an output, or `usize::MAX` if a function is on one.
/// A norm has a range of its own whatever it multiplies, so it ends a way as an assumption does.
fn heights(program: &Program, ends_at_assumptions: bool) -> Vec<usize> {
    let mut heights = vec![0usize; program.nodes.len()];
    for (id, node) in program.values().rev() {
        let own = heights[id.index()];
        let height = match &node.def {
            Def::Hint(Hint::Assume(_), _) if ends_at_assumptions => 0,
            Def::Hint(Hint::Approx, _) => usize::MAX,
            _ if is_function(program, node) => usize::MAX,
            Def::Op(Op::Poly | Op::Chebyshev, _) if node.kind == Kind::Secret => usize::MAX,
            Def::Op(Op::Pow, both) => {
                let degree = program[both[1]].constant().map_or(1.0, |exponents| exponents.max());
                own.saturating_add(libm::log2(degree).ceil() as usize)
            }
            _ => own.saturating_add(is_secret_product(program, node).into()),
        };
        for (at, argument) in node.def.arguments().iter().enumerate() {
            let is_factor = ends_at_assumptions && at == 0 && matches!(node.def, Def::Op(Op::Normalize { .. }, _));
            heights[argument.index()] = heights[argument.index()].max(if is_factor { 0 } else { height });
        }
    }
    heights
}

fn is_inside(inner: &Range, outer: &Range) -> bool {
    inner.lo.zip(&outer.lo, |own, end| own - end).min() >= 0.0
        && inner.hi.zip(&outer.hi, |own, end| end - own).min() >= 0.0
}

/// The zone that watches `lo ..= hi`. `size` is the largest that the value might be.
fn zone(lo: &Tensor, hi: &Tensor, size: f64, sharpness: Sharpness) -> Zone {
    let measure = |f: fn(Interval) -> f64| lo.zip(hi, |lo, hi| f(Interval { lo, hi }.with_slack()));
    let least = (NEARLY_ZERO * size).max(f64::MIN_POSITIVE.sqrt());
    let radius = measure(Interval::radius).map(|radius| if radius > 0.0 { radius } else { least });
    Zone { middle: measure(Interval::middle), radius, sharpness }
}

struct Search<'a> {
    program: &'a Program,
    /// The range of each node where every assumption holds exactly.
    trusting: Vec<Range>,
    /// The sharpness of each assumption's guard, or `None` where the assumption is left out.
    sharpness: HashMap<ValueId, Option<Sharpness>>,
}

struct Outcome {
    zones: HashMap<ValueId, Zone>,
    ranges: Vec<Range>,
    /// The values that are too wide. What they harm has its trusting range, so that the harm is not counted again.
    harmed: Vec<ValueId>,
}

impl Search<'_> {
    fn outcome(&self) -> Result<Outcome, Diagnostic> {
        let mut zones = HashMap::new();
        let mut harmed = Vec::new();
        let ranges = tensor::ranges_with(self.program, |id, range, ranges| {
            if let Some(&sharpness) = self.sharpness.get(&id) {
                let own = &ranges[self.program[id].def.arguments()[0].index()];
                let Some(zone) = sharpness.map(|sharpness| self.zone(id, own, sharpness)) else {
                    return Ok(own.clone());
                };
                let [lo, hi] = zone.ends().map(Arc::new);
                let allowed = Range { lo, hi };
                if is_inside(own, &allowed)
                    && !matches!(self.program[id].def, Def::Hint(Hint::Assume(Premise::Like), _))
                {
                    return Ok(own.clone());
                }
                zones.insert(id, zone);
                let shape = own.lo.shape();
                let pairs = own.stretched(shape).zip(allowed.stretched(shape));
                return Ok(Range::collect(shape, pairs.map(|(own, allowed)| own.clamp(allowed))));
            }
            // Where a pole is neared, the function's other argument is not to blame.
            let neared = self.pole(id).filter(|&pole| self.nears_zero(pole, ranges));
            Ok(range.ok().filter(|range| neared.is_none() && !self.outgrows(id, range, ranges)).unwrap_or_else(|| {
                harmed.push(neared.unwrap_or(id));
                self.trusting[id.index()].clone()
            }))
        })?;
        Ok(Outcome { zones, ranges, harmed })
    }

    /// `own` is the range that the value has without the assumption.
    fn zone(&self, assumption: ValueId, own: &Range, sharpness: Sharpness) -> Zone {
        let node = &self.program[assumption];
        // An end that the value cannot reach would only blunt the guard at the other.
        let hull = self.trusting[assumption.index()].hull();
        let end = |at: usize| self.trusting[node.def.arguments()[at].index()].lo.map(|end| end.clamp(hull.lo, hull.hi));
        let size = if hull.magnitude() > 0.0 { hull.magnitude() } else { own.magnitude() };
        zone(&end(1), &end(2), size, if node.kind == Kind::Secret { sharpness } else { Sharpness::EXACT })
    }

    /// The argument that must stay clear of zero, if the node has one.
    fn pole(&self, id: ValueId) -> Option<ValueId> {
        let Def::Op(op, arguments) = &self.program[id].def else { return None };
        match op {
            Op::Unary(Unary::Log | Unary::Sqrt | Unary::Rsqrt) => Some(arguments[0]),
            Op::Pow if is_function(self.program, &self.program[id]) => Some(arguments[0]),
            Op::Div | Op::Normalize { .. } => Some(arguments[1]),
            _ => None,
        }
    }

    /// Whether the wider ranges take the value too near to zero.
    fn nears_zero(&self, value: ValueId, ranges: &[Range]) -> bool {
        let clearance = |range: &Range| range.measure(|x| x.lo.max(-x.hi).max(0.0)).min();
        clearance(&ranges[value.index()]) < CLEARANCE * clearance(&self.trusting[value.index()])
    }

    fn outgrows(&self, id: ValueId, range: &Range, ranges: &[Range]) -> bool {
        let Def::Op(op, arguments) = &self.program[id].def else { return false };
        let outgrows = |range: &Range, value: ValueId, growth: f64| {
            let size = self.trusting[value.index()].magnitude();
            size > 0.0 && range.magnitude() > growth * size
        };
        let is_steep = matches!(op, Op::Unary(Unary::Exp) | Op::Poly | Op::Chebyshev);
        (self.program[id].is_kink() && outgrows(&ranges[arguments[0].index()], arguments[0], KINK_GROWTH))
            || outgrows(range, id, if is_steep { STEEP_GROWTH } else { GROWTH })
    }

    /// Sharpens the bluntest of the nearest assumptions before each harmed value, and says whether there was one.
    fn sharpen(&mut self, harmed: &[ValueId]) -> bool {
        let mut bluntest: Vec<Option<Sharpness>> = Vec::with_capacity(self.program.nodes.len());
        for (id, node) in self.program.values() {
            let before = node.def.arguments().iter().map(|argument| bluntest[argument.index()]).min();
            bluntest.push(self.sharpness.get(&id).copied().or(before).unwrap_or(Some(Sharpness::SHARPEST)));
        }
        let mut is_blamed = vec![false; bluntest.len()];
        harmed.iter().for_each(|id| is_blamed[id.index()] = bluntest[id.index()] < Some(Sharpness::SHARPEST));
        let is_any = is_blamed.contains(&true);
        for (id, node) in self.program.values().rev() {
            if !is_blamed[id.index()] {
                continue;
            }
            if let Some(sharpness) = self.sharpness.get_mut(&id) {
                *sharpness = Some(sharpness.map_or(Sharpness::BLUNT, |Sharpness(squarings)| Sharpness(squarings + 1)));
                continue;
            }
            for argument in node.def.arguments() {
                is_blamed[argument.index()] |= bluntest[argument.index()] == bluntest[id.index()];
            }
        }
        is_any
    }
}
