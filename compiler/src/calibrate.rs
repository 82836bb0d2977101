//! Calibration: ranges and errors from sample inputs, where analysis of the declared ranges is too gloomy.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::clear::{Op, Tensor};

use crate::ckks::slots::largest;
use crate::tensor::{self, Def, Diagnostic, Hint, Kind, Node, Output, Program, ValueId};

/// An approximation's interval passes what the samples show by this share of their spread, on each side.
const FUNCTION_MARGIN: f64 = 0.25;
/// A product is exact at any size, so its range only keeps the analysis finite, and can be wide.
const PRODUCT_MARGIN: f64 = 2.0;
/// An interval that stays clear of zero in the samples keeps this share of its distance, as `log` and `/` need.
const NEAREST_TO_ZERO: f64 = 0.25;
/// An approximation may err this many times as much on other inputs as on the samples.
const UNSEEN_ERROR: f64 = 3.0;

/// The inputs of each sample, in the program's order.
pub type Samples = [Vec<Tensor>];

/// The program with an `assume` of what the samples show, with a margin, on the arguments of each function and product
/// of secrets. So the float64 meaning checks a calibration as it does any other `assume`.
pub fn calibrate(program: &Program, samples: &Samples) -> Result<Program, Diagnostic> {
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
    let watched: Vec<_> =
        program.values().map(|(value, _)| value).filter(|value| margins.contains_key(value)).collect();
    let seen: HashMap<_, _> = watched.iter().copied().zip(observe(program, &watched, samples)?).collect();

    let (mut calibrated, mut moved) = (Program { nodes: Vec::new(), ..program.clone() }, Vec::<ValueId>::new());
    for (value, node) in program.values() {
        let mut push = |node: Node| {
            calibrated.nodes.push(node);
            ValueId::new(calibrated.nodes.len() - 1)
        };
        let mut copy = node.clone();
        copy.def.arguments_mut().iter_mut().for_each(|argument| *argument = moved[argument.index()]);
        let mut new = push(copy);
        if let Some(&(lo, hi)) = seen.get(&value) {
            let spread = margins[&value] * (hi - lo).max(0.1 * lo.abs().max(hi.abs()));
            let (mut least, mut most) = (lo - spread, hi + spread);
            if margins[&value] == FUNCTION_MARGIN {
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
            new = push(Node { def: Def::Hint(Hint::Assume, arguments), ..node.clone() });
        }
        moved.push(new);
    }
    calibrated.outputs.iter_mut().for_each(|output| output.value = moved[output.value.index()]);
    Ok(calibrated)
}

fn is_whole(node: &Node) -> bool {
    node.constant()
        .is_some_and(|exponents| exponents.data().iter().all(|&exponent| exponent >= 0.0 && exponent.fract() == 0.0))
}

/// The least and the greatest element that each of `values` has in any sample.
fn observe(program: &Program, values: &[ValueId], samples: &Samples) -> Result<Vec<(f64, f64)>, Diagnostic> {
    let output = |&value: &ValueId| Output {
        name: String::new(),
        value,
        within: 1.0,
        like: None,
        origin: program[value].origin,
    };
    let watching = Program { outputs: values.iter().map(output).collect(), ..program.clone() };
    let mut ends = vec![(f64::INFINITY, f64::NEG_INFINITY); values.len()];
    for (sample, inputs) in samples.iter().enumerate() {
        let mut evaluation = tensor::interpret(&watching, inputs);
        if !evaluation.broken_assumes.is_empty() {
            return Err(evaluation.broken_assumes.swap_remove(0).note(format_args!("in calibration sample {sample}")));
        }
        for (ends, value) in ends.iter_mut().zip(&evaluation.outputs) {
            *ends = (ends.0.min(value.min()), ends.1.max(value.max()));
        }
    }
    // An empty tensor has no ends.
    Ok(ends.into_iter().map(|(lo, hi)| if lo <= hi { (lo, hi) } else { (0.0, 0.0) }).collect())
}

/// What the samples show of a program whose functions were replaced by approximations.
pub(crate) struct Calibration<'a> {
    pub samples: &'a Samples,
    /// Its outputs on each sample.
    pub fitted: Vec<Vec<Tensor>>,
    /// For each output, what the approximations may be off by.
    pub errors: Vec<f64>,
}

impl<'a> Calibration<'a> {
    /// `exact` has the outputs of the program as written. Without it, the approximations are taken to use half
    /// of each `within`, as they were asked to.
    pub fn new(fitted: &Program, samples: &'a Samples, exact: Option<&[Option<Vec<Tensor>>]>) -> Self {
        let outputs: Vec<_> = samples.iter().map(|inputs| tensor::interpret(fitted, inputs).outputs).collect();
        let error = |output: usize| {
            let Some(exact) = exact else { return fitted.outputs[output].within / 2.0 };
            let pairs = outputs
                .iter()
                .zip(exact)
                .filter_map(|(fitted, exact)| Some((&fitted[output], &exact.as_ref()?[output])));
            UNSEEN_ERROR * largest(pairs.flat_map(|(a, b)| a.data().iter().zip(b.data())).map(|(a, b)| (a - b).abs()))
        };
        Self { samples, errors: (0..fitted.outputs.len()).map(error).collect(), fitted: outputs }
    }
}
