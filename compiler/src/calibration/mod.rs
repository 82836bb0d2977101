//! Calibration: ranges and errors from sample inputs, where analysis of the declared ranges is too gloomy.

pub mod advice;
pub mod probes;
pub mod trial;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cer_bundle::Premise;
use cer_bundle::clear::{Op, Tensor};
use rayon::prelude::*;

use crate::ckks::slots::largest;
use crate::tensor::{self, Def, Diagnostic, Hint, Kind, Node, Program, ValueId};

/// An approximation's interval passes what the samples show by this share of their spread, on each side.
const FUNCTION_MARGIN: f64 = 0.25;
/// A product is exact at any size, so its range only keeps the analysis finite, and can be wide.
const PRODUCT_MARGIN: f64 = 2.0;
/// Samples that are nearly equal are taken to spread over this share of their size.
const LEAST_SPREAD: f64 = 0.1;
/// An interval that stays clear of zero in the samples keeps this share of its distance, as `log` and `/` need.
const NEAREST_TO_ZERO: f64 = 0.25;
/// A probe has gone part of the way to the unseen inputs, so it needs only this share of the margins for them.
const PROBE_WEIGHT: f64 = 0.5;

/// Sample inputs, with what the program as written makes of them.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    /// The inputs of each sample, in the program's order.
    pub(crate) inputs: Vec<Vec<Tensor>>,
    /// Its outputs, unless it breaks a gap: then it is promised nothing.
    pub(crate) outputs: Vec<Option<Vec<Tensor>>>,
    /// So many of the first are the user's. The others are [`probes`].
    pub(crate) given: usize,
}

impl Samples {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }
}

/// The program with what the samples show, and a margin, assumed of the arguments of each function and product of
/// secrets. So a calibration is checked and guarded as any `assume` is.
pub fn calibrate(program: &Program, inputs: Vec<Vec<Tensor>>) -> Result<(Program, Samples), Diagnostic> {
    let _span = tracing::info_span!("calibrate").entered();
    let program = &pinned(program)?;
    let secret = |value: &ValueId| program[*value].kind == Kind::Secret;
    let margin = |node: &Node| match &node.def {
        Def::Op(Op::Add | Op::Sub | Op::Neg | Op::Sum { .. } | Op::Move(_), _) => None,
        Def::Op(Op::Mul | Op::MatMul | Op::Conv2d { .. }, both) => both.iter().all(secret).then_some(PRODUCT_MARGIN),
        Def::Op(Op::Pow, both) if is_whole(&program[both[1]]) => Some(PRODUCT_MARGIN),
        Def::Op(..) => Some(FUNCTION_MARGIN),
        _ => None,
    };
    // A declared range is exact, and a user's `assume` is theirs to choose.
    let open = |value: &ValueId| program[*value].kind != Kind::Const && matches!(program[*value].def, Def::Op(..));
    let mut margins: HashMap<ValueId, f64> = HashMap::new();
    for node in &program.nodes {
        let (arguments, margin) = match &node.def {
            Def::Hint(Hint::Approx, arguments) => (&arguments[1..], Some(FUNCTION_MARGIN)),
            def => (def.arguments(), margin(node)),
        };
        for (&argument, margin) in arguments.iter().filter(|argument| open(argument)).zip(margin.iter().cycle()) {
            margins.entry(argument).and_modify(|least| *least = least.min(*margin)).or_insert(*margin);
        }
    }
    let Observed { ends, outputs } = observe(program, |value| margins.contains_key(&value), &inputs)?;

    let mut calibrated = Program { nodes: Vec::new(), ..program.clone() };
    let mut moved = Vec::<ValueId>::new();
    for (value, node) in program.values() {
        let mut push = |node: Node| {
            calibrated.nodes.push(node);
            ValueId::new(calibrated.nodes.len() - 1)
        };
        let mut copy = node.clone();
        copy.def.arguments_mut().iter_mut().for_each(|argument| *argument = moved[argument.index()]);
        let mut new = push(copy);
        if let Some(&margin) = margins.get(&value) {
            // An empty tensor has no ends.
            let (lo, hi) = Some(ends[value.index()]).filter(|(lo, hi)| lo <= hi).unwrap_or((0.0, 0.0));
            let spread = margin * (hi - lo).max(LEAST_SPREAD * lo.abs().max(hi.abs()));
            let mut least = lo - spread;
            let mut most = hi + spread;
            if margin == FUNCTION_MARGIN {
                least = if lo > 0.0 { least.max(lo * NEAREST_TO_ZERO) } else { least };
                most = if hi < 0.0 { most.min(hi * NEAREST_TO_ZERO) } else { most };
            }
            let constant = |end| Node {
                def: Def::Const(Arc::new(Tensor::scalar(end))),
                shape: Vec::new(),
                kind: Kind::Const,
                origin: node.origin,
            };
            let arguments = vec![new, push(constant(least)), push(constant(most))];
            new = push(Node { def: Def::Hint(Hint::Assume(Premise::Calibration), arguments), ..node.clone() });
        }
        moved.push(new);
    }
    calibrated.outputs.iter_mut().for_each(|output| output.value = moved[output.value.index()]);
    Ok((calibrated, Samples { given: inputs.len(), inputs, outputs }))
}

/// The program rolled, and tied to the very weights that the samples are about to be run on.
fn pinned(program: &Program) -> Result<Program, Diagnostic> {
    let mut program = program.clone();
    tensor::roll(&mut program);
    let used: Vec<_> = program.mapped_nodes().map(|(node, index)| (node.origin, index)).collect();
    for (origin, index) in used {
        for pass in 0..program.passes() {
            let weights = program.mapped[index].read(pass).map_err(|cause| program.error(origin, cause))?;
            program.mapped[index].sources[pass].pin(&weights);
        }
    }
    Ok(program)
}

fn is_whole(node: &Node) -> bool {
    node.constant()
        .is_some_and(|exponents| exponents.data().iter().all(|&exponent| exponent >= 0.0 && exponent.fract() == 0.0))
}

struct Observed {
    /// The least and the greatest element that each watched value has in any sample.
    ends: Vec<(f64, f64)>,
    outputs: Vec<Option<Vec<Tensor>>>,
}

fn observe(
    program: &Program,
    watched: impl Fn(ValueId) -> bool + Sync,
    samples: &[Vec<Tensor>],
) -> Result<Observed, Diagnostic> {
    let ends = Mutex::new(vec![(f64::INFINITY, f64::NEG_INFINITY); program.nodes.len()]);
    let run = |(sample, inputs): (usize, &Vec<Tensor>)| {
        let mut seen = Vec::new();
        let evaluation = tensor::interpret_with(program, inputs, |id, value| {
            // Adding zero leaves one sign of zero, so the order of the samples cannot show.
            seen.extend(watched(id).then(|| (id.index(), value.min() + 0.0, value.max() + 0.0)));
        });
        let mut ends = ends.lock().expect("no thread panics with the lock");
        seen.into_iter().for_each(|(at, lo, hi)| ends[at] = (ends[at].0.min(lo), ends[at].1.max(hi)));
        match evaluation.broken_assumes.into_iter().next() {
            Some(broken) => Err(broken.note(format_args!("in calibration sample {sample}"))),
            None => Ok(evaluation.broken_gaps.is_empty().then_some(evaluation.outputs)),
        }
    };
    // The first sample that fails is the one to report.
    let runs: Vec<_> = samples.par_iter().enumerate().map(run).collect();
    let outputs = runs.into_iter().collect::<Result<_, _>>()?;
    Ok(Observed { ends: ends.into_inner().expect("no thread panics with the lock"), outputs })
}

impl Samples {
    /// Whether enough of the given ones keep their gaps to vouch for the approximations.
    pub(crate) fn vouch(&self) -> bool {
        2 * self.outputs[..self.given].iter().flatten().count() > self.given
    }

    /// At most `count` of the given ones that keep their gaps, spread evenly, since they may be sorted.
    pub(crate) fn spread(&self, count: usize) -> Vec<usize> {
        let kept: Vec<_> = (0..self.given).filter(|&sample| self.outputs[sample].is_some()).collect();
        let count = count.min(kept.len());
        (0..count).map(|at| kept[at * kept.len() / count]).collect()
    }

    pub(crate) fn probes(&self) -> Range<usize> {
        self.given..self.inputs.len()
    }

    /// The share of the margins for unseen inputs that a sample needs.
    pub(crate) fn weight(&self, sample: usize) -> f64 {
        if sample < self.given { 1.0 } else { PROBE_WEIGHT }
    }

    /// For each output, how far `found` is from what the sample should give.
    pub(crate) fn errors(&self, sample: usize, found: &[Tensor]) -> Vec<f64> {
        let error = |(exact, found): (&Tensor, &Tensor)| {
            largest(exact.data().iter().zip(found.data()).map(|(exact, found)| (exact - found).abs()))
        };
        self.outputs[sample].iter().flatten().zip(found).map(error).collect()
    }
}
