//! Comparisons and rounding. The language makes them exact on a grid, and guards them elsewhere.

use super::Rule::One;
use super::node::{axis_in, size};
use super::{Node, Operator};
use crate::onnx::Element;
use crate::term::{Call, Relation, Result, Term, tabulate};

pub const ALL: &[Operator] = &[
    ("Equal", "", One(equal)),
    ("Greater", "", One(|n| compare(n, 0, Relation::Greater))),
    ("GreaterOrEqual", "", One(|n| compare(n, 0, Relation::AtLeast))),
    ("Less", "", One(|n| compare(n, 1, Relation::Greater))),
    ("LessOrEqual", "", One(|n| compare(n, 1, Relation::AtLeast))),
    ("Floor", "", One(|n| Call::Floor.apply(&[n.input(0)?]))),
    ("Ceil", "", One(|n| Call::Ceil.apply(&[n.input(0)?]))),
    ("Round", "", One(|n| Call::Round.apply(&[n.input(0)?]))),
    ("Sign", "", One(|n| beyond(n.input(0)?, 0.0)?.minus(beyond(n.input(0)?.negated()?, 0.0)?))),
    ("Mod", "fmod", One(modulo)),
    ("ThresholdedRelu", "alpha", One(|n| beyond(n.input(0)?, n.float("alpha", 1.0)?)?.choose(n.input(0)?, 0.0))),
    ("Shrink", "bias lambd", One(shrink)),
    ("OneHot", "axis", One(one_hot)),
];

fn beyond(x: Term, threshold: f64) -> Result<Term> {
    x.test(Relation::Greater, threshold)
}

/// `left` is the input that stands on the left of the relation.
fn compare<'g>(n: &Node<'g>, left: usize, relation: Relation) -> Result<Term<'g>> {
    n.element.set(Element::Bool);
    n.input(left)?.test(relation, n.input(1 - left)?)
}

fn equal<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    if n.element.get() == Element::Text && n.all()?.iter().any(|x| x.known().is_none()) {
        return Err("strings can be inputs only where an encoder lists them".into());
    }
    compare(n, 0, Relation::Equal)
}

fn modulo<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let [a, b] = [n.input(0)?, n.input(1)?];
    let follows_divisor = !n.flag("fmod")?;
    let exact = |v: &[f64]| {
        let rest = libm::fmod(v[0], v[1]);
        if follows_divisor && rest != 0.0 && (rest < 0.0) != (v[1] < 0.0) { rest + v[1] } else { rest }
    };
    match tabulate(&[a, b], &exact)? {
        Some(table) => Ok(table),
        None if follows_divisor => Call::Modulo.apply(&[a, b]),
        None => a.minus(b.times(Call::Truncate.apply(&[a.over(b)?])?)?),
    }
}

fn shrink<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let bias = n.float("bias", 0.0)?;
    let threshold = n.float("lambd", 0.5)?;
    let side = |x: Term<'g>| beyond(x, threshold)?.choose(x.minus(bias)?, 0.0);
    side(n.input(0)?)?.minus(side(n.input(0)?.negated()?)?)
}

fn one_hot<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let mut x = n.input(0)?;
    let depth = size(n.number(1, "depth")? as i64, 1, "depth")?;
    let &[off, on] = n.constant(2, "values")? else { return Err("it needs two `values`".into()) };
    let axis = axis_in(x.rank() + 1, n.int("axis", -1)?)?;
    if n.element.replace(n.element_of(2)?).is_float() {
        x = Call::Truncate.apply(&[x])?;
    }
    let places = n.graph.generate(&[depth], |at| at as f64)?.standing(x.rank() - axis)?;
    let x = x.regroup(axis, axis, &[1])?;
    // A negative index counts from the end.
    let marks = x.test(Relation::Equal, places)?.plus(x.test(Relation::Equal, places.minus(depth as f64)?)?)?;
    marks.choose(on, off)
}
