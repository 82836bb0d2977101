//! Arithmetic, activations, logic and casts.

use cer_bundle::clear::{Binary, Op, Unary};

use super::Rule::{One, Table};
use super::node::unsupported;
use super::{Node, Operator};
use crate::onnx::Element;
use crate::term::{Call, Helper, Relation, Remark, Result, Sign, Term, tabulate};

pub const ALL: &[Operator] = &[
    ("Add", "", One(|n| n.input(0)?.plus(n.input(1)?))),
    ("Sub", "", One(|n| n.input(0)?.minus(n.input(1)?))),
    ("Mul", "", One(|n| n.input(0)?.times(n.input(1)?))),
    ("Div", "", One(quotient)),
    ("Pow", "", One(power)),
    ("Neg", "", One(|n| n.input(0)?.negated())),
    ("Reciprocal", "", One(|n| n.graph.scalar(1.0).over(n.input(0)?))),
    ("Sum", "", One(|n| tree(&n.all()?, &Op::Add))),
    ("Mean", "", One(|n| tree(&n.all()?, &Op::Add)?.over(n.inputs.len() as f64))),
    ("Max", "", One(|n| tree(&n.all()?, &Op::Binary(Binary::Maximum)))),
    ("Min", "", One(|n| tree(&n.all()?, &Op::Binary(Binary::Minimum)))),
    ("Clip", "min max", One(clip)),
    ("Abs", "", One(|n| n.input(0)?.unary(Unary::Abs))),
    ("Sqrt", "", One(|n| n.input(0)?.unary(Unary::Sqrt))),
    ("Exp", "", One(|n| n.input(0)?.unary(Unary::Exp))),
    ("Expm1", "", One(|n| n.input(0)?.unary(Unary::Exp)?.minus(1.0))),
    ("Log", "", One(|n| n.input(0)?.unary(Unary::Log))),
    ("Log1p", "", One(|n| n.input(0)?.plus(1.0)?.unary(Unary::Log))),
    ("Erf", "", One(|n| n.input(0)?.unary(Unary::Erf))),
    // This is not in the standard, but tf2onnx writes it for Keras's GELU.
    ("Erfc", "", One(|n| n.input(0)?.unary(Unary::Erf)?.complement())),
    ("Sin", "", One(|n| n.input(0)?.unary(Unary::Sin))),
    ("Cos", "", One(|n| n.input(0)?.unary(Unary::Cos))),
    ("Tan", "", One(|n| n.input(0)?.unary(Unary::Sin)?.over(n.input(0)?.unary(Unary::Cos)?))),
    ("Sinh", "", One(|n| hyperbolic(n.input(0)?, Op::Sub))),
    ("Cosh", "", One(|n| hyperbolic(n.input(0)?, Op::Add))),
    ("Tanh", "", One(|n| n.input(0)?.unary(Unary::Tanh))),
    ("Relu", "", One(|n| n.input(0)?.unary(Unary::Relu))),
    ("Sigmoid", "", One(|n| n.input(0)?.unary(Unary::Sigmoid))),
    ("LeakyRelu", "alpha", One(|n| n.input(0)?.leaky(n.input(0)?, n.graph.scalar(n.float("alpha", 0.01)?)))),
    ("PRelu", "", One(|n| n.input(0)?.leaky(n.input(0)?, n.input(1)?))),
    ("Elu", "alpha", One(|n| n.input(0)?.elu(n.float("alpha", 1.0)?))),
    ("Selu", "alpha gamma", One(|n| n.input(0)?.elu(n.float("alpha", 1.6732632)?)?.times(n.float("gamma", 1.050701)?))),
    ("Celu", "alpha", One(celu)),
    ("Softplus", "", One(|n| n.input(0)?.helper(Helper::Softplus))),
    ("Softsign", "", One(|n| n.input(0)?.helper(Helper::Softsign))),
    ("Mish", "", One(|n| n.input(0)?.helper(Helper::Mish))),
    ("HardSigmoid", "alpha beta", One(|n| ramp(n.input(0)?, n.float("alpha", 0.2)?, n.float("beta", 0.5)?))),
    ("HardSwish", "", One(|n| n.input(0)?.times(ramp(n.input(0)?, 1.0 / 6.0, 0.5)?))),
    ("Gelu", "approximate", One(gelu)),
    ("GeGLU", "approximate", One(|n| gelu(n)?.times(n.input(1)?))),
    ("Swish", "alpha", One(swish)),
    ("SwiGLU", "alpha", One(|n| swish(n)?.times(n.input(1)?))),
    ("Where", "", One(choose)),
    ("Not", "", One(|n| n.input(0)?.complement())),
    ("And", "", One(|n| n.input(0)?.times(n.input(1)?))),
    ("Or", "", One(|n| n.input(0)?.complement()?.times(n.input(1)?.complement()?)?.complement())),
    ("Xor", "", One(|n| n.input(0)?.minus(n.input(1)?)?.power(2.0))),
    ("IsNaN", "", One(is_nan)),
    ("IsInf", "detect_negative detect_positive", One(is_infinite)),
    ("Cast", "to saturate round_mode", One(|n| cast(n, Element::from_code(n.required_int("to")?)?))),
    ("CastLike", "saturate round_mode", One(|n| cast(n, n.element_of(1)?))),
    ("Asin", "", Table(|_, v| libm::asin(v[0]))),
    ("Acos", "", Table(|_, v| libm::acos(v[0]))),
    ("Atan", "", Table(|_, v| libm::atan(v[0]))),
    ("Asinh", "", Table(|_, v| libm::asinh(v[0]))),
    ("Acosh", "", Table(|_, v| libm::acosh(v[0]))),
    ("Atanh", "", Table(|_, v| libm::atanh(v[0]))),
];

/// In pairs, which for extremes is the least depth.
pub fn tree<'g>(terms: &[Term<'g>], op: &Op) -> Result<Term<'g>> {
    match terms.split_at(terms.len() / 2) {
        ([], rest) => Ok(rest[0]),
        (first, rest) => tree(first, op)?.binary(op.clone(), tree(rest, op)?),
    }
}

fn quotient<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let exact = n.input(0)?.over(n.input(1)?)?;
    if n.element.get().is_float() { Ok(exact) } else { Call::Truncate.apply(&[exact]) }
}

fn power<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let base = n.input(0)?;
    let exponent = n.input(1)?;
    match base.known() {
        _ if exponent.known().is_some() => base.power(exponent),
        Some(known) if known.min() > 0.0 => exponent.times(base.unary(Unary::Log)?)?.unary(Unary::Exp),
        _ => Err("a secret exponent needs a constant, positive base".into()),
    }
}

fn clip<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let bound = |at, name, none| Ok::<_, String>(n.given(at).unwrap_or(n.graph.scalar(n.float(name, none)?)));
    n.input(0)?.at_least(bound(1, "min", f64::NEG_INFINITY)?)?.at_most(bound(2, "max", f64::INFINITY)?)
}

fn hyperbolic(x: Term, op: Op) -> Result<Term> {
    x.unary(Unary::Exp)?.binary(op, x.negated()?.unary(Unary::Exp)?)?.times(0.5)
}

fn celu<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    match n.float("alpha", 1.0)? {
        alpha if alpha > 0.0 => n.input(0)?.over(alpha)?.helper(Helper::Elu)?.times(alpha),
        alpha => unsupported("alpha", &alpha.to_string()),
    }
}

pub fn ramp(x: Term, slope: f64, middle: f64) -> Result<Term> {
    x.times(slope)?.plus(middle)?.at_least(0.0)?.at_most(1.0)
}

fn gelu<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    match n.text("approximate", "none")? {
        "none" => n.input(0)?.unary(Unary::Gelu),
        "tanh" => n.input(0)?.helper(Helper::GeluTanh),
        other => unsupported("approximate", other),
    }
}

fn swish<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.input(0)?.times(n.input(0)?.times(n.float("alpha", 1.0)?)?.unary(Unary::Sigmoid)?)
}

fn choose<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.element.set(n.element_of(1)?);
    n.input(0)?.choose(n.input(1)?, n.input(2)?)
}

/// A test for NaN or infinity. No secret is either: the program is refused, or stops, where one would arise.
fn unreal<'g>(n: &Node<'g>, test: &dyn Fn(&[f64]) -> f64) -> Result<Term<'g>> {
    let x = n.input(0)?;
    n.element.set(Element::Bool);
    tabulate(&[x], test)?.map_or_else(|| n.graph.scalar(0.0).broadcast(x.shape()), Ok)
}

fn is_nan<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.input(0)?.remark(Remark::Tested);
    unreal(n, &|v| f64::from(v[0].is_nan()))
}

fn is_infinite<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let below = n.int("detect_negative", 1)? != 0;
    let above = n.int("detect_positive", 1)? != 0;
    unreal(n, &|v| f64::from(v[0].is_infinite() && if v[0] < 0.0 { below } else { above }))
}

/// A known value is rounded afterwards, as every result is.
fn cast<'g>(n: &Node<'g>, to: Element) -> Result<Term<'g>> {
    let x = n.input(0)?;
    let from = n.element_of(0)?;
    n.element.set(to);
    match to {
        _ if (from == Element::Text) != (to == Element::Text) => Err("it casts between strings and numbers".into()),
        _ if x.possible().is_some() || from == to || to.holds(from) => Ok(x),
        Element::Bool if x.sign() == Sign::Positive => n.graph.scalar(1.0).broadcast(x.shape()),
        Element::Bool => x.test(Relation::Equal, 0.0)?.complement(),
        _ if from.is_float() && to.is_wide_integer() => Call::Truncate.apply(&[x]),
        _ => Err("it cuts a secret to fewer bits".into()),
    }
}
