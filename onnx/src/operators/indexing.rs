//! Operators that pick elements by indices. Only those of `Gather` may be secret.

use cer_bundle::clear::shape::{checked_len, strides, unravel};

use super::Rule::One;
use super::node::{axes_in, unsupported};
use super::{Node, Operator};
use crate::term::{Result, Span, Term, concat};

pub const ALL: &[Operator] = &[
    ("Slice", "starts ends axes", One(slice)),
    ("Gather", "axis", One(|n| n.input(0)?.take(n.axis(n.input(0)?, 0)?, n.input(1)?))),
    ("Compress", "axis", One(compress)),
    ("GatherElements", "axis", One(|n| gathered(n, &by_elements(n)?))),
    ("GatherND", "batch_dims", One(|n| gathered(n, &by_tuples(n)?))),
    ("ScatterElements", "axis reduction", One(|n| scattered(n, &by_elements(n)?))),
    ("ScatterND", "reduction", One(|n| scattered(n, &by_tuples(n)?))),
    ("Trilu", "upper", One(triangle)),
];

fn slice<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let mut x = n.input(0)?;
    let starts = n.required_list(1, "starts")?;
    let ends = n.required_list(2, "ends")?;
    let axes = axes_in(x.rank(), &n.list(3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect()))?;
    let steps = n.list(4, "steps")?.unwrap_or_else(|| vec![1; axes.len()]);
    if [starts.len(), ends.len(), steps.len()] != [axes.len(); 3] || steps.contains(&0) {
        return Err("it needs a start, an end and a step other than 0 for each axis".into());
    }
    for (at, axis) in axes.into_iter().enumerate() {
        let len = x.shape[axis] as i64;
        let step = steps[at];
        let back = i64::from(step < 0);
        let place = |bound: i64| if bound < 0 { bound + len } else { bound };
        let start = place(starts[at]).max(0).min(len - back);
        let end = place(ends[at]).clamp(-back, len - back);
        let count = (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
        x = x.slice(axis, Span::new(start as usize, count as usize, step as isize))?;
    }
    Ok(x)
}

fn compress<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.input(0)?;
    let x = if n.maybe_int("axis")?.is_some() { x } else { x.reshape(&[x.len()])? };
    let kept = n.constant(1, "condition")?.iter().zip(0..).filter(|(bit, _)| **bit != 0.0);
    x.take(n.axis(x, 0)?, n.graph.vector(kept.map(|(_, at)| f64::from(at)))?)
}

fn place(index: f64, len: usize) -> Result<usize> {
    let inside = (-(len as f64)..len as f64).contains(&index).then(|| index.rem_euclid(len as f64) as usize);
    inside.ok_or_else(|| format!("index {index} is outside an axis of length {len}"))
}

/// A shape, and for each of its elements a flat index in the first input.
type Places = (Vec<usize>, Vec<usize>);

fn by_elements(n: &Node) -> Result<Places> {
    let x = n.input(0)?;
    let shape = n.input(1)?.shape();
    let axis = n.axis(x, 0)?;
    let strides = strides(x.shape());
    if shape.len() != x.rank() || (0..x.rank()).any(|at| at != axis && shape[at] > x.shape[at]) {
        return Err(format!("indices of shape {shape:?} do not fit shape {:?}", x.shape));
    }
    let flat = |(at, &index): (usize, &f64)| {
        let mut position = unravel(at, shape);
        position[axis] = place(index, x.shape[axis])?;
        Ok(position.iter().zip(&strides).map(|(at, &stride)| at * stride as usize).sum())
    };
    Ok((shape.into(), n.constant(1, "indices")?.iter().enumerate().map(flat).collect::<Result<_>>()?))
}

fn by_tuples(n: &Node) -> Result<Places> {
    let x = n.input(0)?;
    let indices = n.ranked(1, 1)?;
    let values = n.constant(1, "indices")?;
    let batch = n.int("batch_dims", 0)? as usize;
    let (&width, outer) = indices.shape().split_last().expect("an axis");
    if batch > outer.len() || batch + width > x.rank() || outer[..batch] != x.shape[..batch] {
        return Err(format!("indices of shape {:?} do not fit shape {:?}", indices.shape, x.shape));
    }
    let shape = [outer, &x.shape[batch + width..]].concat();
    let len = checked_len(&shape)?;
    let block = x.shape[batch + width..].iter().product::<usize>();
    n.graph.spend(len)?;
    let flat = |at: usize| {
        let tuple = at / block;
        let in_batch = outer[batch..].iter().product::<usize>();
        let mut parts = values[tuple * width..][..width].iter().zip(&x.shape[batch..]);
        let start =
            parts.try_fold(tuple / in_batch, |flat, (&index, &len)| place(index, len).map(|at| flat * len + at));
        Ok(start? * block + at % block)
    };
    Ok((shape, (0..len).map(flat).collect::<Result<_>>()?))
}

fn gathered<'g>(n: &Node<'g>, (shape, places): &Places) -> Result<Term<'g>> {
    let x = n.input(0)?;
    x.reshape(&[x.len()])?.pick(0, &[places.len()], |at| places[at])?.reshape(shape)
}

fn scattered<'g>(n: &Node<'g>, (shape, places): &Places) -> Result<Term<'g>> {
    let x = n.input(0)?;
    let updates = n.input(2)?.broadcast(shape)?;
    match n.text("reduction", "none")? {
        "none" => n.graph.spend(x.len())?,
        other => return unsupported("reduction", other),
    }
    let mut sources: Vec<_> = (0..x.len()).collect();
    places.iter().enumerate().for_each(|(update, &at)| sources[at] = x.len() + update);
    let both = concat(&[x.reshape(&[x.len()])?, updates.reshape(&[updates.len()])?], 0)?;
    both.pick(0, x.shape(), |at| sources[at])
}

fn triangle<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.ranked(0, 2)?;
    let upper = n.int("upper", 1)? != 0;
    let matrix = &x.shape()[x.rank() - 2..];
    let k = n.given(1).map_or(Ok(0.0), |_| n.number(1, "k"))?;
    let kept = n.graph.generate(matrix, |at| {
        let above = (at % matrix[1]) as f64 - (at / matrix[1]) as f64;
        f64::from(if upper { above >= k } else { above <= k })
    })?;
    kept.choose(x, 0.0)
}
