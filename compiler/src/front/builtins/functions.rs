//! Polynomials, kinks, `sign`, `step` and hints.

use cer_bundle::Premise;
use cer_bundle::clear::{Binary, Move, Op, Unary};

use super::{Call, Elaborator, Operand, Result, Span, Spanned, Value, gap};
use crate::front::limits::MAX_DEGREE;
use crate::tensor::{Hint, Kind, first_outside};

fn series(e: &mut Elaborator, call: &Call, op: Op, x: &Operand) -> Result<Operand> {
    let coeffs = e.tensor(&call[1])?;
    let terms = e.shape(&coeffs).iter().product::<usize>();
    if e.shape(&coeffs) == [1] {
        let constant = e.reshape(&coeffs, &[], call.span)?;
        return e.apply(Op::Move(Move::Broadcast { shape: e.shape(x) }), &[&constant], call.span);
    }
    if e.builder.kind(x).max(e.builder.kind(&coeffs)) == Kind::Secret {
        if terms > MAX_DEGREE + 1 {
            return Err(e.error(call[1].span, format!("a polynomial of a secret may have degree {MAX_DEGREE} at most")));
        }
        // Each term becomes about two operations later, and the limits allow ten steps an operation.
        e.spend(20 * terms as u64, call.span)?;
    }
    e.apply(op, &[x, &coeffs], call.span)
}

pub fn poly(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    series(e, call, Op::Poly, &x)
}

pub fn chebyshev(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let [lo, hi] = e.bounds(&call[2], &call[3], &e.shape(&x))?;
    let middle = lo.zip(&hi, |lo, hi| lo / 2.0 + hi / 2.0);
    let radius = lo.zip(&hi, |lo, hi| hi / 2.0 - lo / 2.0);
    if radius.data().contains(&0.0) {
        return Err(e.error(call[2].span, "`chebyshev` needs `lo` below `hi`"));
    }
    let centred = e.apply(Op::Sub, &[&x, &middle.into()], call.span)?;
    let mapped = e.divide(&centred, &radius.into(), call.span)?;
    series(e, call, Op::Chebyshev, &mapped)
}

pub fn binary(e: &mut Elaborator, call: &Call, f: Binary) -> Result<Operand> {
    let a = e.tensor(&call[0])?;
    let b = e.tensor(&call[1])?;
    e.apply(Op::Binary(f), &[&a, &b], call.span)
}

/// Between constants, both kinks are fitted side by side.
pub fn clip(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let [lo, hi] = [1, 2].map(|at| call.given(at).map(|end| e.tensor(end)).transpose());
    let ends = [(Binary::Maximum, lo?), (Binary::Minimum, hi?)];
    let w = &mut e.writer(call.span);
    if let [(_, Some(lo)), (_, Some(hi))] = &ends
        && w.e.is_secret(&x)
        && w.sub(hi, lo)?.constant().is_some_and(|width| width.min() >= 0.0)
        && lo.constant().is_some()
    {
        let raised = w.op(Op::Binary(Binary::Maximum), &[&x, lo])?;
        let over = w.sub(&x, hi)?;
        let excess = w.op(Op::Unary(Unary::Relu), &[&over])?;
        let clipped = w.sub(&raised, &excess)?;
        return w.bounded(&clipped, lo, hi);
    }
    ends.iter().try_fold(x, |x, (f, end)| end.as_ref().map_or(Ok(x.clone()), |end| w.op(Op::Binary(*f), &[&x, end])))
}

/// The first value, plus a kink at each point for the change of slope there.
pub fn interp(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let points = e.constant(&call[1], "`xs`")?;
    if points.shape().len() != 1 || points.is_empty() || !points.data().is_sorted_by(|a, b| a < b) {
        return Err(e.error(call[1].span, "`xs` must be a list of rising numbers"));
    }
    let values = e.tensor(&call[2])?;
    if e.shape(&values) != points.shape() {
        return Err(
            e.error(call[2].span, format!("`ys` needs shape {:?}, but has {:?}", points.shape(), e.shape(&values)))
        );
    }
    let w = &mut e.writer(call.span);
    let rank = w.shape(&x).len();
    let points = Operand::Const(points);
    let [rises, runs] = [&values, &points].map(|own| w.differences(own, 0));
    let slopes = w.e.divide(&rises?, &runs?, call.span)?;
    let slopes = w.pad(&slopes, 0, [1, 1])?;
    let bends = w.differences(&slopes, 0)?;
    let [bends, points] = [&bends, &points].map(|own| w.upright(own, rank));
    let past = w.sub(&x, &points?)?;
    let past = w.op(Op::Unary(Unary::Relu), &[&past])?;
    let terms = w.mul(&bends?, &past)?;
    let rise = w.sum(&terms, 0)?;
    let first = w.e.row(&values, 0, call.span)?;
    let result = w.add(&first, &rise)?;
    let Some(hull) = w.proved(&values).map(|range| range.hull()) else { return Ok(result) };
    w.bounded(&result, &Operand::scalar(hull.lo), &Operand::scalar(hull.hi))
}

pub fn compare(e: &mut Elaborator, call: &Call, f: Binary) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let gap = gap(e, &call[1])?;
    e.apply(Op::Binary(f), &[&x, &gap], call.span)
}

pub fn approx(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let Value::Function(f) = &call[0].value else {
        return Err(
            e.error(call[0].span, format!("`approx` needs a function, but this is {}", call[0].value.describe()))
        );
    };
    let x = e.tensor(&call[1])?;
    let result = e.invoke(f, vec![(None, Value::Tensor(x.clone()).at(call[1].span))], call.span)?;
    let y = e.tensor(&result.at(call.span))?;
    let from = e.shape(&x);
    let to = e.shape(&y);
    if from != to {
        let message = format!("`{}` must work element by element, but it turns shape {from:?} into {to:?}", f.name());
        return Err(e.error(call.span, message));
    }
    e.hint(Hint::Approx, &[&y, &x], call.span)
}

impl Elaborator {
    pub(super) fn assume(
        &mut self,
        premise: Premise,
        x: &Operand,
        [lo, hi]: [&Spanned; 2],
        span: Span,
    ) -> Result<Operand> {
        let [lo, hi] = self.bounds(lo, hi, &self.shape(x))?;
        if let Some(fault) = x.constant().and_then(|x| first_outside(x, &lo, &hi)) {
            return Err(self.error(span, format!("{}: {fault}", premise.breach())));
        }
        self.hint(Hint::Assume(premise), &[x, &Operand::Const(lo), &Operand::Const(hi)], span)
    }
}

pub fn assume(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    e.assume(Premise::Assume, &x, [&call[1], &call[2]], call.span)
}

pub fn bootstrap(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    e.hint(Hint::Bootstrap, &[&x], call.span)
}
