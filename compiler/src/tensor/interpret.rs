//! The float64 meaning of a program, with its `assume`s and gaps checked.

use std::sync::Arc;

use cer_bundle::clear::shape::unravel;
use cer_bundle::clear::{Binary, Op, Tensor};
use cer_bundle::interrupt::checkpoint;

use super::{Def, Diagnostic, Hint, Node, Output, Program, RANGE_SLACK, ValueId};

#[derive(Clone, Debug)]
pub struct Evaluation {
    /// In the order of [`Program::outputs`].
    pub outputs: Vec<Tensor>,
    /// Errors that void the promise: a broken `assume`, `like` range or mask, weights that cannot be read, or the first
    /// value that is not finite.
    pub broken_assumes: Vec<Diagnostic>,
    /// Whether the one such error is of weights. It is then no fault of the inputs.
    pub lacks_weights: bool,
    /// Warnings: they harm only what is made from that element.
    pub broken_gaps: Vec<Diagnostic>,
}

/// A loop can break one condition on every pass, and the first few say all there is to say.
const MAX_REPORTS: usize = 10;

/// `inputs` follow [`Program::inputs`], and must have the declared shapes. Their ranges are the caller's to check.
pub fn interpret(program: &Program, inputs: &[Tensor]) -> Evaluation {
    interpret_with(program, inputs, |_, _| {})
}

/// As [`interpret`]. `visit` sees each value as it is made, and may replace it.
pub fn interpret_with(
    program: &Program,
    inputs: &[Tensor],
    mut visit: impl FnMut(ValueId, &mut Arc<Tensor>),
) -> Evaluation {
    assert!(inputs.iter().map(Tensor::shape).eq(program.inputs.iter().map(|input| &input.shape[..])), "wrong inputs");
    let mut all = run_pass(program, inputs, 0, &mut visit);
    for pass in 1..program.passes() {
        if !all.broken_assumes.is_empty() {
            break;
        }
        let mut inputs = inputs.to_vec();
        inputs[program.outputs[0].like.expect("it feeds itself")] = all.outputs.remove(0);
        let Evaluation { outputs, broken_assumes, lacks_weights, broken_gaps } =
            run_pass(program, &inputs, pass, &mut visit);
        let noted = |fault: Diagnostic| fault.note(format_args!("in pass {} of {}", pass + 1, program.passes()));
        all.broken_gaps.extend(broken_gaps.into_iter().map(noted).take(MAX_REPORTS - all.broken_gaps.len()));
        all = Evaluation {
            outputs,
            broken_assumes: broken_assumes.into_iter().map(noted).collect(),
            lacks_weights,
            ..all
        };
    }
    all
}

fn run_pass(
    program: &Program,
    inputs: &[Tensor],
    pass: usize,
    visit: &mut impl FnMut(ValueId, &mut Arc<Tensor>),
) -> Evaluation {
    let mut uses = program.use_counts();
    let mut values: Vec<Option<Arc<Tensor>>> = Vec::with_capacity(uses.len());
    let (mut broken_assumes, mut broken_gaps) = (Vec::new(), Vec::new());
    for (id, node) in program.values() {
        checkpoint();
        let held = |at: usize| values[node.def.arguments()[at].index()].as_ref().expect("a value outlives its uses");
        let arguments: Vec<&Tensor> = (0..node.def.arguments().len()).map(|at| held(at).as_ref()).collect();
        let mut value = match &node.def {
            Def::Input(index) => Arc::new(inputs[*index].clone()),
            Def::Mapped(index) => match program.mapped[*index].read(pass) {
                Ok(tensor) => Arc::new(tensor),
                Err(cause) => {
                    let void = |output: &Output| Tensor::full(&program[output.value].shape, f64::NAN);
                    let (outputs, fault) = (program.outputs.iter().map(void), program.error(node.origin, cause));
                    return Evaluation {
                        outputs: outputs.collect(),
                        broken_assumes: vec![fault],
                        lacks_weights: true,
                        broken_gaps,
                    };
                }
            },
            Def::Const(tensor) => tensor.clone(),
            Def::Op(op, _) => Arc::new(op.eval(&arguments)),
            Def::Hint(..) => held(0).clone(),
        };
        visit(id, &mut value);
        let fault = broken_assumption(node, &arguments).or_else(|| {
            let first = broken_assumes.is_empty() && matches!(node.def, Def::Op(..)) && !value.is_finite();
            let at = first.then(|| value.data().iter().position(|x| !x.is_finite()))??;
            Some(format!("{} is not finite here: {}", node.describe(), element(&value, at)))
        });
        if let Some(fault) = fault.filter(|_| broken_assumes.len() < MAX_REPORTS) {
            broken_assumes.push(program.error(node.origin, fault));
        }
        if let Some(fault) = broken_gap(node, &arguments).filter(|_| broken_gaps.len() < MAX_REPORTS) {
            broken_gaps.push(program.error(node.origin, fault).into_warning());
        }
        values.push((uses[id.index()] > 0).then_some(value));
        for argument in node.def.arguments() {
            uses[argument.index()] -= 1;
            if uses[argument.index()] == 0 {
                values[argument.index()] = None;
            }
        }
    }

    let mut outputs = Vec::new();
    for output in &program.outputs {
        let value = values[output.value.index()].as_deref().expect("an output is a use");
        if let Some(input) = output.like.map(|like| &program.inputs[like])
            && let Some(fault) = first_outside(value, &input.lo, &input.hi)
        {
            let message = format!("`{}` must stay in the range of `{}`, but {fault}", output.name, input.name);
            broken_assumes.push(program.error(output.origin, message));
        }
        outputs.push(value.clone());
    }
    Evaluation { outputs, broken_assumes, lacks_weights: false, broken_gaps }
}

fn element(x: &Tensor, at: usize) -> String {
    match x.shape() {
        [] => format!("the value is {:?}", x.data()[at]),
        shape => format!("element {:?} is {:?}", unravel(at, shape), x.data()[at]),
    }
}

/// Describes the first element of `x` that is outside its bounds.
pub(crate) fn first_outside(x: &Tensor, lo: &Tensor, hi: &Tensor) -> Option<String> {
    if x.min() >= lo.max() && x.max() <= hi.min() && x.is_finite() {
        return None;
    }
    let bounds = lo.stretched(x.shape()).zip(hi.stretched(x.shape()));
    bounds.enumerate().find_map(|(at, (lo, hi))| {
        // float64's own rounding can carry a result just past an end that is zero.
        let slack = |end: f64| RANGE_SLACK * end.abs() + 1e-14 * (hi - lo);
        let inside = (lo - slack(lo)..=hi + slack(hi)).contains(&x.data()[at]);
        (!inside).then(|| format!("{}, outside {lo:?} .. {hi:?}", element(x, at)))
    })
}

fn broken_assumption(node: &Node, arguments: &[&Tensor]) -> Option<String> {
    match (&node.def, arguments) {
        (Def::Hint(Hint::Assume, _), [x, lo, hi]) => {
            first_outside(x, lo, hi).map(|fault| format!("this `assume` does not hold: {fault}"))
        }
        (Def::Op(Op::Softmax { .. }, _), [_, mask]) => {
            let at = mask.data().iter().position(|&m| m != 0.0 && m != 1.0)?;
            Some(format!("the mask of `softmax` must be 0 or 1, but {}", element(mask, at)))
        }
        _ => None,
    }
}

fn broken_gap(node: &Node, arguments: &[&Tensor]) -> Option<String> {
    let (Def::Op(op, _), &[x, gap]) = (&node.def, arguments) else { return None };
    let (distance, what) = match op {
        Op::Binary(Binary::Sign | Binary::Step) => (x.broadcast_to(&node.shape), "is nearer to zero"),
        Op::Argmax { axis } => (shortfall(x, *axis), "has a runner-up nearer to the largest element"),
        _ => return None,
    };
    let mut pairs = distance.data().iter().zip(gap.stretched(&node.shape)).enumerate();
    let (at, (_, gap)) = pairs.find(|&(_, (distance, gap))| distance.abs() < gap * (1.0 - RANGE_SLACK))?;
    let fault = element(&x.broadcast_to(&node.shape), at);
    Some(format!("the argument of {} {what} than its gap of {gap:?}: {fault}", node.describe()))
}

/// How far each element lies below its row's leader; infinite for the leader itself.
fn shortfall(x: &Tensor, axis: usize) -> Tensor {
    let mut kept = x.shape().to_vec();
    kept[axis] = 1;
    let top = Op::Max { axes: vec![axis] }.eval(&[x]).reshaped(&kept);
    let leaders = Op::Argmax { axis }.eval(&[x, &Tensor::scalar(1.0)]);
    top.zip(x, |top, x| top - x).zip(&leaders, |below, leads| if leads == 1.0 { f64::INFINITY } else { below })
}
