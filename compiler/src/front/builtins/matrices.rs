//! Determinants, inverses and linear systems, over the last two axes.

use cer_bundle::clear::Op;

use super::{Call, Elaborator, Operand, Result};
use crate::tensor::invert;

/// A determinant takes a product for each set of columns.
const MOST_ROWS: usize = 12;

/// By Laplace's expansion, which needs no division. The minors of the first `k` rows come from those of one fewer.
pub fn det(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let a = e.tensor(&call[0])?;
    let shape = Op::Inverse.shape(&[&e.shape(&a), &[]]).map_err(|message| e.error(call[0].span, message))?;
    let (batch, n) = (&shape[..shape.len() - 2], shape[shape.len() - 1]);
    if n > MOST_ROWS {
        return Err(e.error(call.span, format!("`det` takes at most {MOST_ROWS} rows, but this has {n}")));
    }
    let w = &mut e.writer(call.span);
    let count = batch.iter().product();
    // A set of columns is a mask of bits.
    let mut sets = vec![0usize];
    let mut minors = w.generate(&[count, 1], |_| 1.0)?;
    for row in 0..n {
        let larger: Vec<_> = (0..1usize << n).filter(|set| set.count_ones() as usize == row + 1).collect();
        let shape = [row + 1, count, larger.len()];
        // A term's matrix, its set, and the column that it takes from that.
        let term = |at: usize| {
            let set = larger[at % larger.len()];
            let column = (0..n).filter(|column| set >> column & 1 == 1).nth(at / (count * larger.len()));
            (at / larger.len() % count, set, column.expect("the set has a column for each term"))
        };
        let elements = w.gather(&a, &shape, |at| {
            let (matrix, _, column) = term(at);
            (matrix * n + row) * n + column
        })?;
        let smaller = w.gather(&minors, &shape, |at| {
            let (matrix, set, column) = term(at);
            matrix * sets.len() + sets.partition_point(|&own| own < set ^ 1 << column)
        })?;
        let signs = w.generate(&[row + 1, 1, 1], |place| if (row + place) % 2 == 0 { 1.0 } else { -1.0 })?;
        let signed = w.mul(&elements, &signs)?;
        let terms = w.mul(&signed, &smaller)?;
        minors = w.sum(&terms, 0)?;
        sets = larger;
    }
    w.reshape(&minors, batch)
}

/// Of the first argument. An open limit is 0, for [`crate::tensor::settled`] to choose.
fn inverse(e: &mut Elaborator, call: &Call, limit_at: usize) -> Result<Operand> {
    let a = e.tensor(&call[0])?;
    let limit = call.given(limit_at).map(|given| e.number(given, "`limit`")).transpose()?;
    if limit.is_some_and(|limit| limit <= 0.0) {
        return Err(e.error(call[limit_at].span, "`limit` must be positive"));
    }
    let open = e.apply(Op::Inverse, &[&a, &Operand::scalar(0.0)], call.span)?;
    let origin = e.origin(call.span);
    Ok(limit.map_or(open, |limit| invert(&mut e.builder, &a, limit, origin)))
}

pub fn inv(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    inverse(e, call, 1)
}

pub fn solve(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let inverse = inverse(e, call, 2)?;
    let b = e.tensor(&call[1])?;
    e.apply(Op::MatMul, &[&inverse, &b], call.span)
}
