//! Operators whose results are known on import: literals, shapes and dequantised weights.

use cer_bundle::clear::shape::{MAX_ELEMENTS, checked_len, unravel};

use super::Rule::One;
use super::node::size;
use super::{Node, Operator};
use crate::onnx::Element;
use crate::term::{Result, Term};

pub const ALL: &[Operator] = &[
    ("Constant", "value value_float value_floats value_int value_ints", One(constant)),
    ("ConstantOfShape", "value", One(filled)),
    ("Shape", "start end", One(shape)),
    ("Size", "", One(|n| integers(n, &[n.input(0)?.len()])?.reshape(&[]))),
    ("SequenceLength", "", One(|n| integers(n, &[n.inputs.len()])?.reshape(&[]))),
    ("Range", "stash_type", One(range)),
    ("EyeLike", "dtype k", One(eye)),
    ("NonZero", "", One(non_zero)),
    ("DequantizeLinear", "axis block_size output_dtype", One(dequantize)),
];

pub fn lengths(given: &[i64]) -> Result<Vec<usize>> {
    let shape = given.iter().map(|&len| size(len, 0, "shape")).collect::<Result<Vec<_>>>()?;
    checked_len(&shape).map(|_| shape)
}

fn integers<'g>(n: &Node<'g>, values: &[usize]) -> Result<Term<'g>> {
    n.element.set(Element::I64);
    n.graph.vector(values.iter().map(|&value| value as f64))
}

fn constant<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    if let Some(value) = n.tensor("value")?.or(n.floats("value_floats")?) {
        return Ok(value);
    }
    if let Some(value) = n.maybe_float("value_float")? {
        return Ok(n.graph.scalar(value));
    }
    n.element.set(Element::I64);
    match n.ints("value_ints")? {
        Some(values) => n.graph.vector(values.iter().map(|&value| value as f64)),
        None => Ok(n.graph.scalar(n.required_int("value_int")? as f64)),
    }
}

fn filled<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.element.set(Element::F32);
    let value = n.tensor("value")?.unwrap_or(n.graph.scalar(0.0));
    value.reshape(&[])?.broadcast(&lengths(&n.required_list(0, "shape")?)?)
}

fn shape<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let shape = n.input(0)?.shape();
    let rank = n.input(0)?.rank() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let start = place(n.int("start", 0)?);
    let end = place(n.int("end", rank)?);
    integers(n, &shape[start..end.max(start)])
}

fn range<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let start = n.number(0, "start")?;
    let limit = n.number(1, "limit")?;
    let delta = n.number(2, "delta")?;
    match ((limit - start) / delta).ceil() {
        count if count <= MAX_ELEMENTS as f64 => n.graph.generate(&[count as usize], |at| start + at as f64 * delta),
        _ => Err(format!("there are too many steps of {delta} from {start} to {limit}")),
    }
}

fn eye<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.ranked(0, 2)?;
    let k = n.int("k", 0)?;
    if let Some(code) = n.maybe_int("dtype")? {
        n.element.set(Element::from_code(code)?);
    }
    let columns = x.shape[1];
    n.graph.generate(x.shape(), |at| f64::from((at % columns) as i64 - (at / columns) as i64 == k))
}

fn non_zero<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.input(0)?.with_rank(1)?;
    let values = x.known().ok_or("the shape of its result depends on a secret")?.data();
    let places: Vec<_> = (0..values.len()).filter(|&at| values[at] != 0.0).collect();
    n.element.set(Element::I64);
    n.graph.generate(&[x.rank(), places.len()], |at| {
        unravel(places[at % places.len()], x.shape())[at / places.len()] as f64
    })
}

fn dequantize<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.input(0)?;
    let block = size(n.int("block_size", 0)?, 0, "block_size")?;
    n.element.set(match n.int("output_dtype", 0)? {
        0 => n.element_of(1)?,
        code => Element::from_code(code)?,
    });
    let stretched = |parameter: Term<'g>| match block {
        _ if parameter.len() == 1 => parameter.reshape(&[]),
        0 => parameter.standing(x.rank() - n.axis(x, 1)? - 1),
        _ if parameter.rank() != x.rank() => Err("its blocks need a scale with as many axes as the tensor".into()),
        _ => parameter.pick(n.axis(x, 1)?, &[x.shape[n.axis(x, 1)?]], |at| at / block),
    };
    x.minus(stretched(n.given(2).unwrap_or(n.graph.scalar(0.0)))?)?.times(stretched(n.input(1)?)?)
}
