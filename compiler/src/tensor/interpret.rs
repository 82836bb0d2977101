//! The float64 meaning of a program, with its `assume`s and gaps checked.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::Premise;
use cer_bundle::clear::shape::unravel;
use cer_bundle::clear::{Binary, Op, Tensor};
use cer_bundle::interrupt::checkpoint;

use super::weights::Weights;
use super::{Def, Diagnostic, Hint, Node, Origin, Output, Program, RANGE_SLACK, ValueId};
use crate::ckks::sine;

#[derive(Clone, Debug, Default)]
pub struct Evaluation {
    /// The value of each output, in the order of [`Program::outputs`].
    pub outputs: Vec<Tensor>,
    /// Errors that void the promise: a broken `assume`, `like` range or mask, weights that cannot be read, or the first
    /// value that is not finite.
    pub broken_assumes: Vec<Diagnostic>,
    /// For each output, the first such error that it rests on.
    pub voided: Vec<Option<Breach>>,
    /// Whether the only such error is that weights cannot be read, which is no fault of the inputs.
    pub lacks_weights: bool,
    /// Warnings of comparisons inside their gaps. Each harms only what is made from that element.
    pub broken_gaps: Vec<Diagnostic>,
    /// For each output that just shows a `sign` or a `step`, 1 where that is inside its gap, if anywhere.
    pub undecided: Vec<Option<Tensor>>,
}

#[derive(Clone, Debug)]
pub struct Breach {
    pub origin: Origin,
    /// The premise that is broken, or `None` for a value that is not finite.
    pub premise: Option<Premise>,
    /// What went wrong, in words for the user.
    pub fault: String,
}

/// A loop can break one condition on every pass, and the first few say all there is to say.
const MAX_REPORTS: usize = 10;
/// float64's rounding can carry a result just past an end that is zero, so it may pass by this share of the width.
const WIDTH_SLACK: f64 = 1e-14;

/// `inputs` follow [`Program::inputs`], and must have the declared shapes. Their ranges are the caller's to check.
pub fn interpret(program: &Program, inputs: &[Tensor]) -> Evaluation {
    Interpreter { program, weights: Weights::default() }.run(inputs)
}

/// For many runs of one program. It reads the mapped weights once, where memory allows.
pub struct Interpreter<'a> {
    pub program: &'a Program,
    weights: Weights,
}

impl<'a> Interpreter<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, weights: Weights::read(program) }
    }

    /// As [`interpret`].
    pub fn run(&self, inputs: &[Tensor]) -> Evaluation {
        self.run_with(inputs, |_, _| {})
    }

    /// `visit` sees each value as it is made, and may replace it. It may miss weights that are only moved again.
    pub(crate) fn run_with(&self, inputs: &[Tensor], mut visit: impl FnMut(ValueId, &mut Arc<Tensor>)) -> Evaluation {
        let program = self.program;
        assert!(
            inputs.iter().map(Tensor::shape).eq(program.inputs.iter().map(|input| &input.shape[..])),
            "wrong inputs"
        );
        let mut all = run_pass(self, inputs, 0, &mut visit);
        for pass in 1..program.passes() {
            if !all.broken_assumes.is_empty() {
                break;
            }
            let mut inputs = inputs.to_vec();
            inputs[program.outputs[0].like.expect("it feeds itself")] = all.outputs.remove(0);
            let next = run_pass(self, &inputs, pass, &mut visit);
            let noted = |fault: Diagnostic| fault.note(format_args!("in pass {} of {}", pass + 1, program.passes()));
            all.broken_gaps.extend(next.broken_gaps.into_iter().map(noted).take(MAX_REPORTS - all.broken_gaps.len()));
            let broken_assumes = next.broken_assumes.into_iter().map(noted).collect();
            all = Evaluation { broken_assumes, broken_gaps: all.broken_gaps, ..next };
        }
        all
    }
}

fn run_pass(
    Interpreter { program, weights }: &Interpreter,
    inputs: &[Tensor],
    pass: usize,
    visit: &mut impl FnMut(ValueId, &mut Arc<Tensor>),
) -> Evaluation {
    let mut uses = program.use_counts();
    let mut values: Vec<Option<Arc<Tensor>>> = Vec::with_capacity(uses.len());
    let mut found = Evaluation::default();
    let mut voided: Vec<Option<Arc<Breach>>> = Vec::with_capacity(uses.len());
    let mut undecided = HashMap::new();
    for (id, node) in program.values() {
        checkpoint();
        if let Some(mut kept) = weights.get(pass, id) {
            kept.iter_mut().for_each(|value| visit(id, value));
            values.push(kept);
            voided.push(None);
            continue;
        }
        let held = |at: usize| values[node.def.arguments()[at].index()].as_ref().expect("a value outlives its uses");
        let arguments: Vec<&Tensor> = (0..node.def.arguments().len()).map(|at| held(at).as_ref()).collect();
        let mut value = match &node.def {
            Def::Input(index) => Arc::new(inputs[*index].clone()),
            Def::Mapped(index) => match program.mapped[*index].read(pass) {
                Ok(tensor) => Arc::new(tensor),
                Err(cause) => {
                    let void = |output: &Output| Tensor::full(&program[output.value].shape, f64::NAN);
                    let outputs = program.outputs.iter().map(void).collect();
                    let broken_assumes = vec![program.error(node.origin, cause)];
                    return Evaluation { outputs, broken_assumes, lacks_weights: true, ..found };
                }
            },
            Def::Const(tensor) => tensor.clone(),
            Def::Op(op, _) => Arc::new(op.eval(&arguments)),
            Def::Hint(Hint::Sine, _) => Arc::new(held(0).map(sine::of_slot)),
            Def::Hint(..) => held(0).clone(),
        };
        visit(id, &mut value);
        let breach = broken_assumption(node, &arguments).or_else(|| {
            let first = found.broken_assumes.is_empty() && matches!(node.def, Def::Op(..)) && !value.is_finite();
            let at = first.then(|| value.data().iter().position(|x| !x.is_finite()))??;
            let fault = format!("{} is not finite here: {}", node.describe(), element(&value, at));
            Some(Breach { origin: node.origin, premise: None, fault })
        });
        if let Some(breach) = breach.as_ref().filter(|_| found.broken_assumes.len() < MAX_REPORTS) {
            found.broken_assumes.push(program.error(node.origin, &breach.fault));
        }
        let inherited = node.def.arguments().iter().find_map(|argument| voided[argument.index()].clone());
        voided.push(inherited.or(breach.map(Arc::new)));
        let close = too_close(node, &arguments);
        if let Some(close) = close.as_ref().filter(|_| found.broken_gaps.len() < MAX_REPORTS) {
            found.broken_gaps.push(program.error(node.origin, broken_gap(node, &arguments, close)).into_warning());
        }
        let own = close.filter(|_| node.is_soft());
        undecided.extend(own.or_else(|| moved(program, node, &undecided)).map(|marks| (id, marks)));
        values.push((uses[id.index()] > 0).then_some(value));
        for argument in node.def.arguments() {
            uses[argument.index()] -= 1;
            if uses[argument.index()] == 0 {
                values[argument.index()] = None;
            }
        }
    }

    for output in &program.outputs {
        let value = values[output.value.index()].as_deref().expect("an output is a use");
        let mut breach = voided[output.value.index()].as_deref().cloned();
        if let Some(input) = output.like.map(|like| &program.inputs[like])
            && let Some(fault) = first_outside(value, &input.lo, &input.hi)
        {
            let fault = format!("`{}` must stay in the range of `{}`, but {fault}", output.name, input.name);
            found.broken_assumes.push(program.error(output.origin, &fault));
            breach.get_or_insert(Breach { origin: output.origin, premise: Some(Premise::Like), fault });
        }
        found.outputs.push(value.clone());
        found.voided.push(breach);
        found.undecided.push(undecided.get(&output.value).cloned());
    }
    found
}

/// Where the marks of its arguments' elements go, if the node only moves or passes on an argument that has some.
fn moved(program: &Program, node: &Node, marks: &HashMap<ValueId, Tensor>) -> Option<Tensor> {
    match &node.def {
        Def::Hint(_, arguments) => marks.get(&arguments[0]).cloned(),
        Def::Op(op @ Op::Move(_), arguments) if arguments.iter().any(|argument| marks.contains_key(argument)) => {
            let of = |id: &ValueId| marks.get(id).cloned().unwrap_or_else(|| Tensor::full(&program[*id].shape, 0.0));
            let all: Vec<_> = arguments.iter().map(of).collect();
            Some(op.eval(&all.iter().collect::<Vec<_>>()))
        }
        _ => None,
    }
}

fn element(x: &Tensor, at: usize) -> String {
    match x.shape() {
        [] => format!("the value is {:?}", x.data()[at]),
        shape => format!("element {:?} is {:?}", unravel(at, shape), x.data()[at]),
    }
}

/// Describes the first element of `x` that is outside its bounds.
pub(crate) fn first_outside(x: &Tensor, lo: &Tensor, hi: &Tensor) -> Option<String> {
    let is_inside = || x.zip(lo, |x, lo| x - lo).min() >= 0.0 && x.zip(hi, |x, hi| hi - x).min() >= 0.0;
    if (x.min() >= lo.max() && x.max() <= hi.min() || is_inside()) && x.is_finite() {
        return None;
    }
    let bounds = lo.stretched(x.shape()).zip(hi.stretched(x.shape()));
    bounds.enumerate().find_map(|(at, (lo, hi))| {
        let slack = |end: f64| RANGE_SLACK * end.abs() + WIDTH_SLACK * (hi - lo);
        let inside = (lo - slack(lo)..=hi + slack(hi)).contains(&x.data()[at]);
        (!inside).then(|| format!("{}, outside {lo:?} .. {hi:?}", element(x, at)))
    })
}

fn broken_assumption(node: &Node, arguments: &[&Tensor]) -> Option<Breach> {
    let (premise, fault) = match (&node.def, arguments) {
        (&Def::Hint(Hint::Assume(premise), _), [x, lo, hi]) => (premise, first_outside(x, lo, hi)?),
        (Def::Op(Op::Softmax { .. }, _), [_, mask]) => {
            (Premise::Mask, element(mask, mask.data().iter().position(|&m| m != 0.0 && m != 1.0)?))
        }
        _ => return None,
    };
    Some(Breach { origin: node.origin, premise: Some(premise), fault: format!("{}: {fault}", premise.breach()) })
}

/// For a comparison that breaks its gap, 1 in each element that does.
fn too_close(node: &Node, arguments: &[&Tensor]) -> Option<Tensor> {
    let (Def::Op(op, _), &[x, gap]) = (&node.def, arguments) else { return None };
    let distance = match op {
        Op::Binary(Binary::Sign | Binary::Step | Binary::Greater) => x.broadcast_to(&node.shape),
        Op::Binary(Binary::Floor) => x.map(|x| x - x.round()),
        Op::Argmax { axis } => shortfall(x, *axis),
        _ => return None,
    };
    let close = distance.zip(gap, |distance, gap| f64::from(distance.abs() < gap * (1.0 - RANGE_SLACK)));
    close.data().contains(&1.0).then_some(close)
}

fn broken_gap(node: &Node, arguments: &[&Tensor], close: &Tensor) -> String {
    let what = match node.def {
        Def::Op(Op::Argmax { .. }, _) => "has a runner-up nearer to the largest element",
        Def::Op(Op::Binary(Binary::Floor), _) => "is nearer to a whole number",
        _ => "is nearer to zero",
    };
    let at = close.data().iter().position(|&mark| mark == 1.0).expect("an element is too close");
    let gap = arguments[1].broadcast_to(&node.shape).data()[at];
    let fault = element(&arguments[0].broadcast_to(&node.shape), at);
    format!("the argument of {} {what} than its gap of {gap:?}: {fault}", node.describe())
}

/// How far each element lies below its row's leader; infinite for the leader itself.
fn shortfall(x: &Tensor, axis: usize) -> Tensor {
    let mut kept = x.shape().to_vec();
    kept[axis] = 1;
    let top = Op::Max { axes: vec![axis] }.eval(&[x]).reshaped(&kept);
    let leaders = Op::Argmax { axis }.eval(&[x, &Tensor::scalar(1.0)]);
    top.zip(x, |top, x| top - x).zip(&leaders, |below, leads| if leads == 1.0 { f64::INFINITY } else { below })
}
