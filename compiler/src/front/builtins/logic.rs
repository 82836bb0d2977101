//! Tests, choices and rounding, as functions.

use super::reductions::Reduction;
use super::{Call, Elaborator, Operand, Result, Writer, gap_or_open, open_gap};
use crate::front::comparisons::relative_gap;

/// A product of more bits is no shallower than a comparison of their sum.
const MOST_FACTORS: usize = 64;
/// A finer gap would drown in the roundings of float64.
const MOST_GAP_BITS: i64 = 36;
/// float64 holds no larger power of ten exactly.
const MOST_DECIMALS: i64 = 22;

pub fn compare(
    e: &mut Elaborator,
    call: &Call,
    f: fn(&mut Writer, &Operand, &Operand, &Operand) -> Result<Operand>,
) -> Result<Operand> {
    let a = e.tensor(&call[0])?;
    let b = e.tensor(&call[1])?;
    let gap = match call.given(3) {
        Some(bits) if call.given(2).is_some() => return Err(e.error(bits.span, "give `gap` or `bits`, and not both")),
        Some(bits) => match e.integer(bits, "`bits`")? {
            count @ 1..=MOST_GAP_BITS => relative_gap(count as f64),
            _ => return Err(e.error(bits.span, format!("`bits` must lie in 1 .. {MOST_GAP_BITS}"))),
        },
        None => gap_or_open(e, call, 2)?,
    };
    f(&mut e.writer(call.span), &a, &b, &gap)
}

pub fn choose(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let [condition, yes, no] = [0, 1, 2].map(|at| e.tensor(&call[at]));
    e.writer(call.span).choose(&condition?, &yes?, &no?)
}

/// Whether each bit along the last axis is 1.
fn are_all(w: &mut Writer, bits: &Operand) -> Result<Operand> {
    let shape = w.shape(bits);
    let last = shape.len() - 1;
    if shape[last] <= MOST_FACTORS {
        return w.product(bits, last);
    }
    let count = w.sum(bits, last)?;
    w.at_least(&count, &Operand::scalar(shape[last] as f64), &open_gap())
}

pub fn all(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    let bits = e.writer(call.span).truth(&x)?;
    reduction.by_rows(e, &bits, are_all)
}

pub fn any(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    let w = &mut e.writer(call.span);
    let are_zero = w.truth(&x).and_then(|bits| w.not(&bits))?;
    let none = reduction.by_rows(e, &are_zero, are_all)?;
    e.writer(call.span).not(&none)
}

/// `floor` or `ceil`.
pub fn whole(
    e: &mut Elaborator,
    call: &Call,
    f: fn(&mut Writer, &Operand, &Operand) -> Result<Operand>,
) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let gap = gap_or_open(e, call, 1)?;
    f(&mut e.writer(call.span), &x, &gap)
}

pub fn round(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let decimals = call.given(1).map_or(Ok(0), |given| e.integer(given, "`decimals`"))?;
    if decimals.abs() > MOST_DECIMALS {
        return Err(e.error(call[1].span, format!("`decimals` may be at most {MOST_DECIMALS} in size")));
    }
    let gap = gap_or_open(e, call, 2)?;
    let scale = libm::exp10(decimals as f64);
    let w = &mut e.writer(call.span);
    let [x, gap] = [&x, &gap].map(|own| w.affine(own, scale, 0.0));
    let whole = w.round(&x?, &gap?)?;
    e.divide(&whole, &Operand::scalar(scale), call.span)
}
