//! Counts by group.

use super::{Call, Elaborator, Operand, Result, gap_or_open};

pub fn one_hot(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let index = e.tensor(&call[0])?;
    let len = e.size(&call[1], 1, "`n`")?;
    let w = &mut e.writer(call.span);
    let marks = w.one_hot(&index, len)?;
    w.move_axis(&marks, 0, w.shape(&index).len())
}

pub fn bincount(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let index = e.tensor(&call[0])?;
    let len = e.size(&call[1], 1, "`n`")?;
    let weights = call.given(2).map(|given| e.tensor(given)).transpose()?;
    let shape = e.shape(&index);
    if let Some(own) = weights.as_ref().map(|weights| e.shape(weights)).filter(|own| *own != shape) {
        return Err(e.error(call[2].span, format!("the weights need shape {shape:?}, but have {own:?}")));
    }
    let w = &mut e.writer(call.span);
    let index = w.flatten(&index)?;
    let marks = w.one_hot(&index, len)?;
    let weights = weights.map_or(Ok(Operand::scalar(1.0)), |weights| w.flatten(&weights))?;
    let terms = w.mul(&marks, &weights)?;
    w.sum(&terms, 1)
}

/// From the counts below each edge. The last bin holds its upper edge too, so there the comparison is turned round.
pub fn histogram(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let edges = e.constant(&call[1], "`edges`")?;
    if edges.shape().len() != 1 || edges.len() < 2 || !edges.data().is_sorted_by(|a, b| a < b) {
        return Err(e.error(call[1].span, "`edges` must be a list of two or more rising numbers"));
    }
    let gap = gap_or_open(e, call, 2)?;
    let w = &mut e.writer(call.span);
    let x = w.flatten(&x)?;
    let count = w.shape(&x)[0] as f64;
    let len = edges.len();
    let signs = w.generate(&[len], |at| if at + 1 < len { 1.0 } else { -1.0 })?;
    let [edges, upright] = [&Operand::Const(edges), &signs].map(|own| w.upright(own, 1));
    let room = w.sub(&edges?, &x)?;
    let room = w.mul(&room, &upright?)?;
    let marks = w.greater(&room, &Operand::scalar(0.0), &gap)?;
    let marked = w.sum(&marks, 1)?;
    let signed = w.mul(&marked, &signs)?;
    let all_in_last = w.generate(&[len], |at| if at + 1 < len { 0.0 } else { count })?;
    let below = w.add(&signed, &all_in_last)?;
    let counts = w.differences(&below, 0)?;
    w.bounded(&counts, &Operand::scalar(0.0), &Operand::scalar(count))
}
