//! Sums, products and extremes along axes, and softmax.

use cer_bundle::clear::Unary;

use super::Rule::One;
use super::node::{axes_in, axis_in};
use super::shapes::without;
use super::{Node, Operator};
use crate::term::{Fold, Result, Term, concat};

const REDUCE: &str = "axes keepdims noop_with_empty_axes";

pub const ALL: &[Operator] = &[
    ("ReduceSum", REDUCE, One(|n| reduce(n, sum))),
    ("ReduceMean", REDUCE, One(|n| reduce(n, |x, axes| x.reduce(Fold::Mean, axes)))),
    ("ReduceMax", REDUCE, One(|n| reduce(n, |x, axes| x.reduce(Fold::Max, axes)))),
    ("ReduceMin", REDUCE, One(|n| reduce(n, |x, axes| x.reduce(Fold::Min, axes)))),
    ("ReduceProd", REDUCE, One(|n| reduce(n, |x, axes| axes.iter().try_fold(x, |x, &axis| product(x, axis))))),
    ("ReduceSumSquare", REDUCE, One(|n| reduce(n, |x, axes| sum(x.power(2.0)?, axes)))),
    ("ReduceL1", REDUCE, One(|n| reduce(n, |x, axes| length(x, axes, 1.0)))),
    ("ReduceL2", REDUCE, One(|n| reduce(n, |x, axes| length(x, axes, 2.0)))),
    ("ReduceLogSum", REDUCE, One(|n| reduce(n, |x, axes| sum(x, axes)?.unary(Unary::Log)))),
    ("ReduceLogSumExp", REDUCE, One(|n| reduce(n, |x, axes| x.log_sum_exp(axes)))),
    ("CumSum", "exclusive reverse", One(running_sum)),
    ("Softmax", "axis", One(|n| n.input(0)?.softmax(&row_axes(n)?))),
    ("LogSoftmax", "axis", One(|n| n.input(0)?.minus(n.input(0)?.log_sum_exp(&row_axes(n)?)?))),
];

fn reduce<'g>(n: &Node<'g>, f: fn(Term<'g>, &[usize]) -> Result<Term<'g>>) -> Result<Term<'g>> {
    let x = n.input(0)?;
    let mut axes = axes_in(x.rank(), &n.list(1, "axes")?.unwrap_or_default())?;
    if axes.is_empty() && !n.flag("noop_with_empty_axes")? {
        axes.extend(0..x.rank());
    }
    axes.sort_unstable();
    if n.int("keepdims", 1)? != 0 { f(x, &axes) } else { without(f(x, &axes)?, &axes) }
}

fn sum<'g>(x: Term<'g>, axes: &[usize]) -> Result<Term<'g>> {
    x.reduce(Fold::Sum, axes)
}

/// `|x| ** p`. An even power needs no approximation.
pub fn magnitude(x: Term, p: f64) -> Result<Term> {
    if p % 2.0 == 0.0 { x.power(p) } else { x.unary(Unary::Abs)?.power(p) }
}

/// The p-norm.
pub fn length<'g>(x: Term<'g>, axes: &[usize], p: f64) -> Result<Term<'g>> {
    sum(magnitude(x, p)?, axes)?.power(1.0 / p)
}

/// By halves, for the least depth.
fn product(mut x: Term, axis: usize) -> Result<Term> {
    while x.shape[axis] > 1 {
        let half = x.shape[axis] / 2;
        let odd = x.shape[axis] % 2;
        x = concat(&[x.range(axis, 0, half)?.times(x.range(axis, half, half)?)?, x.range(axis, 2 * half, odd)?], axis)?;
    }
    if x.shape[axis] == 0 { x.graph.scalar(1.0).broadcast(&x.shape_over(&[axis])) } else { Ok(x) }
}

fn running_sum<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.input(0)?;
    let axis = axis_in(x.rank(), n.number(1, "axis")? as i64)?;
    let exclusive = n.flag("exclusive")?;
    let reverse = n.flag("reverse")?;
    let len = x.shape[axis];
    let counts = |from: usize, to: usize| if from == to { !exclusive } else { (from > to) == reverse };
    let Some(known) = x.known() else {
        return x.mix(axis, n.graph.generate(&[len, len], |at| f64::from(counts(at / len, at % len)))?);
    };
    // Positions are made this way, and must be known.
    n.graph.spend(x.len() * len / 16)?;
    let block: usize = x.shape[axis + 1..].iter().product();
    n.graph.generate(x.shape(), |at| {
        let to = at / block % len;
        (0..len).filter(|&from| counts(from, to)).map(|from| known.data()[at - to * block + from * block]).sum()
    })
}

/// Before opset 13, a row is all that lies from the axis on.
pub fn row_axes(n: &Node) -> Result<Vec<usize>> {
    let x = n.input(0)?;
    if n.opset >= 13 {
        return Ok(vec![n.axis(x, -1)?]);
    }
    Ok((n.axis(x, x.rank().min(2) as i64 - 1)?..x.rank()).collect())
}
