//! Calibration: ranges and errors from sample inputs, where analysis of the declared ranges is too gloomy.

pub mod advice;
mod ends;
pub mod probes;
mod sums;
pub mod trial;
mod uses;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cer_bundle::Premise;
use cer_bundle::clear::{Op, Tensor};
use rayon::prelude::*;

use crate::ckks::slots::largest;
use crate::fit::power_of_abs;
use crate::tensor::gains::kink_channels;
use crate::tensor::interval::Interval;
use crate::tensor::{self, Def, Diagnostic, Hint, Interpreter, Kind, Node, Origin, Program, ValueId};
use ends::{Ends, Margin};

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
        Def::Op(Op::Mul | Op::MatMul | Op::Conv2d { .. }, both) => both.iter().all(secret).then_some(Margin::Product),
        // It is fitted together with its `abs`, whose own argument has the range.
        _ if power_of_abs(program, node).is_some() => None,
        // The range of an index is proved.
        Def::Op(Op::Lookup, _) => None,
        Def::Op(Op::Pow, both) if is_whole(&program[both[1]]) => Some(Margin::Product),
        Def::Op(..) => Some(Margin::Function),
        _ => None,
    };
    // A declared range is exact, and a user's `assume` is theirs to choose.
    let open = |value: &ValueId| {
        program[*value].kind != Kind::Const && matches!(program[*value].def, Def::Op(..) | Def::Hint(Hint::Bound, _))
    };
    let mut margins: HashMap<ValueId, Margin> = HashMap::new();
    for node in &program.nodes {
        let (arguments, margin) = match &node.def {
            Def::Hint(Hint::Approx, arguments) => (&arguments[1..], Some(Margin::Function)),
            // A norm only multiplies its first argument, which its second bounds.
            Def::Op(Op::Normalize { .. }, arguments) => (&arguments[1..], Some(Margin::Function)),
            def => (def.arguments(), margin(node)),
        };
        for (&argument, margin) in arguments.iter().filter(|argument| open(argument)).zip(margin.iter().cycle()) {
            margins.entry(argument).and_modify(|least| *least = Margin::min(*least, *margin)).or_insert(*margin);
        }
    }
    let channels: HashMap<_, _> = program.nodes.iter().filter_map(|node| kink_channels(program, node)).collect();
    let Observed { ends, mut log_sums, outputs } = observe(program, margins.keys().copied(), &inputs)?;

    log_sums.values_mut().flatten().for_each(|range| *range = sums::assumed(*range));
    let mut calibrated = Program { nodes: Vec::new(), log_sums, ..program.clone() };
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
            let halves = &ends[&value];
            let by_channel = channels.get(&value).and_then(|&axis| ends::by_channel(halves, axis));
            let [least, most] = by_channel.unwrap_or_else(|| halves[0].with(&halves[1]).assumed(margin));
            let constant = |end: Tensor| Node {
                shape: end.shape().into(),
                def: Def::Const(Arc::new(end)),
                kind: Kind::Const,
                origin: node.origin,
            };
            let arguments = vec![new, push(constant(least)), push(constant(most))];
            new = push(Node { def: Def::Hint(Hint::Assume(Premise::Calibration), arguments), ..node.clone() });
        }
        moved.push(new);
    }
    calibrated.outputs.iter_mut().for_each(|output| output.value = moved[output.value.index()]);
    // The gaps follow from the ranges, and then some samples may break them.
    let calibrated = tensor::settled(&calibrated)?;
    let has_new_gaps = !calibrated.chosen.is_empty();
    let outputs = if has_new_gaps { observe(&calibrated, std::iter::empty(), &inputs)?.outputs } else { outputs };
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
    /// Of each watched value, in the even and in the odd samples.
    ends: HashMap<ValueId, [Ends; 2]>,
    /// As [`Program::log_sums`], with no margins.
    log_sums: HashMap<Origin, Vec<Interval>>,
    outputs: Vec<Option<Vec<Tensor>>>,
}

fn observe(
    program: &Program,
    watched: impl Iterator<Item = ValueId>,
    samples: &[Vec<Tensor>],
) -> Result<Observed, Diagnostic> {
    let ends: HashMap<_, _> = watched.map(|id| (id, Mutex::new([Ends::new(), Ends::new()]))).collect();
    let interpreter = Interpreter::new(program);
    let softmax = |node: &Node| match &node.def {
        Def::Op(Op::Softmax { axis }, x) if program[x[0]].kind == Kind::Secret => Some((x[0], *axis)),
        _ => None,
    };
    let scores: HashSet<_> = program.nodes.iter().filter_map(softmax).map(|(x, _)| x).collect();
    let log_sums = Mutex::new(HashMap::<Origin, Vec<Interval>>::new());
    let run = |(sample, inputs): (usize, &Vec<Tensor>)| {
        let mut held = HashMap::new();
        let evaluation = interpreter.run_with(inputs, |id, value| {
            held.extend(scores.contains(&id).then(|| (id, value.clone())));
            if let Some((x, axis)) = softmax(&program[id]) {
                let own = sums::of(&held[&x], value, axis);
                let mut all = log_sums.lock().expect("no thread panics with the lock");
                let seen = all.entry(program[id].origin).or_insert_with(|| own.clone());
                seen.iter_mut().zip(own).for_each(|(seen, own)| *seen = seen.hull(own));
            }
            let Some(halves) = ends.get(&id) else { return };
            halves.lock().expect("no thread panics with the lock")[sample % 2].see(value);
        });
        match evaluation.broken_assumes.into_iter().next() {
            Some(broken) => Err(broken.note(format_args!("in calibration sample {sample}"))),
            None => Ok(evaluation.broken_gaps.is_empty().then_some(evaluation.outputs)),
        }
    };
    // The first sample that fails is the one to report.
    let runs: Vec<_> = samples.par_iter().enumerate().map(run).collect();
    let outputs = runs.into_iter().collect::<Result<_, _>>()?;
    let ends = ends.into_iter().map(|(id, own)| (id, own.into_inner().expect("no thread panics with the lock")));
    let log_sums = log_sums.into_inner().expect("no thread panics with the lock");
    Ok(Observed { ends: ends.collect(), log_sums, outputs })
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
