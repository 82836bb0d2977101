//! Sorting, and the places of elements in their order.

use cer_bundle::clear::Op;

use super::reductions::Reduction;
use super::{Call, Elaborator, Operand, Result, Writer, axis_or, gap, open_gap};
use crate::front::labels::Leader;

/// Applies `f` to rows along the optional `axis` at `position`, which it gets as the last.
fn along_axis(
    e: &mut Elaborator,
    call: &Call,
    position: usize,
    f: impl FnOnce(&mut Writer, &Operand, usize) -> Result<Operand>,
) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let shape = e.shape(&x);
    let axis = axis_or(e, call, position, -1, shape.len())?;
    let w = &mut e.writer(call.span);
    let rows = w.move_axis(&x, axis, shape.len() - 1)?;
    let result = f(w, &rows, shape[axis])?;
    w.move_axis(&result, shape.len() - 1, axis)
}

pub fn sort(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    along_axis(e, call, 1, |w, rows, len| w.op(Op::Ranked { ranks: (0..len).collect() }, &[rows]))
}

pub fn top_k(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let k = e.size(&call[1], 1, "`k`")?;
    along_axis(e, call, 2, |w, rows, len| {
        if k > len {
            return Err(w.e.error(call[1].span, format!("`k` is {k}, but there are only {len} elements")));
        }
        w.op(Op::Ranked { ranks: (len - k..len).rev().collect() }, &[rows])
    })
}

/// Of each row, along a new first axis. Each lies on the line between its two nearest ranks.
fn quantiles(w: &mut Writer, rows: &Operand, shares: &[f64]) -> Result<Operand> {
    let shape = w.shape(rows);
    let Some(top) = shape[shape.len() - 1].checked_sub(1) else {
        return Err(w.error("this needs at least one element"));
    };
    let places: Vec<_> = shares.iter().map(|share| share * top as f64).collect();
    let mut ranks: Vec<_> = places.iter().flat_map(|place| [place.floor() as usize, place.ceil() as usize]).collect();
    ranks.sort_unstable();
    ranks.dedup();
    let weight = |at: usize| (1.0 - (ranks[at / places.len()] as f64 - places[at % places.len()]).abs()).max(0.0);
    let weights = w.generate(&[ranks.len(), places.len()], weight)?;
    let ranked = w.op(Op::Ranked { ranks }, &[rows])?;
    let found = w.matmul(&ranked, &weights)?;
    w.move_axis(&found, shape.len() - 1, 0)
}

pub fn median(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    reduction.by_rows(e, &x, |w, rows| quantiles(w, rows, &[0.5]).and_then(|one| w.reshape(&one, &w.shape(&one)[1..])))
}

pub fn quantile(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::with_axis_at(e, call, 2)?;
    let shares = e.constant(&call[1], "`q`")?;
    if shares.is_empty() || shares.min() < 0.0 || shares.max() > 1.0 {
        return Err(e.error(call[1].span, "`q` must lie in 0 .. 1"));
    }
    reduction.by_rows(e, &x, |w, rows| {
        let all = quantiles(w, rows, shares.data())?;
        w.reshape(&all, &[shares.shape(), &w.shape(&all)[1..]].concat())
    })
}

/// Equal elements keep their order.
pub fn argsort(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    along_axis(e, call, 1, |w, rows, len| {
        let shape = w.shape(rows);
        if len <= 1 {
            return w.generate(&shape, |_| 0.0);
        }
        // Along a new first axis, each element meets each other in turn, and the earlier of the two is tested against the later.
        let all = shape.iter().product::<usize>();
        let rival = |turn: usize, own: usize| (own + turn + 1) % len;
        let rivals =
            w.gather(rows, &[&[len - 1], &shape[..]].concat(), |at| at % all - at % len + rival(at / all, at % len))?;
        let pairs = [&[len - 1], &vec![1; shape.len() - 1][..], &[len]].concat();
        let signs = w.generate(&pairs, |at| if at % len < rival(at / len, at % len) { 1.0 } else { -1.0 })?;
        let leads = w.sub(rows, &rivals)?;
        let leads = w.mul(&leads, &signs)?;
        let are_swapped = w.greater(&leads, &Operand::scalar(0.0), &open_gap())?;
        let moves = w.mul(&are_swapped, &signs)?;
        let moved = w.sum(&moves, 0)?;
        let places = w.generate(&[len], |at| at as f64)?;
        let ranks = w.add(&places, &moved)?;
        let marks = w.one_hot(&ranks, len)?;
        let sources = place_of_mark(w, &marks)?;
        w.move_axis(&sources, 0, shape.len() - 1)
    })
}

/// The place of the one mark in each row.
fn place_of_mark(w: &mut Writer, marks: &Operand) -> Result<Operand> {
    let shape = w.shape(marks);
    let len = shape[shape.len() - 1];
    let places = w.generate(&[len], |at| at as f64)?;
    let place = w.matmul(marks, &places)?;
    w.bounded(&place, &Operand::scalar(0.0), &Operand::scalar((len - 1) as f64))
}

/// `argmax` for a direction of 1, and `argmin` for -1: one-hot with a gap, and else NumPy's index.
pub fn arg_extreme(e: &mut Elaborator, call: &Call, direction: f64) -> Result<Operand> {
    const BY_NAME: &str = "for NumPy's index along an axis, write `axis=` before it";
    let Some(given) = call.given(1) else {
        let (x, reduction) = Reduction::with_axis_at(e, call, 2)?;
        let index = reduction.by_rows(e, &x, |w, rows| first_leader(w, rows, direction))?;
        note_leader(e, &x, &reduction.axes, direction, &index);
        return Ok(index);
    };
    if let Some(flag) = call.given(3) {
        return Err(e.error(flag.span, "with a gap the result is one-hot, and keeps its shape in any case"));
    }
    let x = e.tensor(&call[0])?;
    let rank = e.shape(&x).len();
    let gap = gap(e, given).map_err(|error| error.help(BY_NAME))?;
    let is_axis = |number: f64| number.fract() == 0.0 && number < rank as f64;
    if call.unnamed == 2 && call.given(2).is_none() && gap.constant().and_then(|own| own.uniform()).is_some_and(is_axis)
    {
        let warning = e.error(given.span, "this number is taken as a gap, so the result is one-hot");
        let warning = warning.help(format!("{BY_NAME}; or write `gap=`")).into_warning();
        let warnings = &mut e.builder.program.warnings;
        if warnings.iter().all(|earlier| earlier.message() != warning.message()) {
            warnings.push(warning);
        }
    }
    let axis = axis_or(e, call, 2, -1, rank)?;
    let x = e.writer(call.span).affine(&x, direction, 0.0)?;
    e.apply(Op::Argmax { axis }, &[&x, &gap], call.span)
}

/// For [`Elaborator::label`], where the axes are neighbours.
fn note_leader(e: &mut Elaborator, x: &Operand, axes: &[usize], direction: f64, index: &Operand) {
    let shape = e.shape(x);
    if let (Some(scores), Some(index), Some(&last)) = (x.value(), index.value(), axes.last())
        && last + 1 - axes[0] == axes.len()
    {
        let len = shape[axes[0]..=last].iter().product();
        let stride = shape[last + 1..].iter().product();
        e.leaders.insert(index, Leader { scores, len, stride, is_least: direction < 0.0 });
    }
}

/// On a grid, each element loses a sliver of a step for each place, so that the first of equals is ahead.
fn first_leader(w: &mut Writer, rows: &Operand, direction: f64) -> Result<Operand> {
    let shape = w.shape(rows);
    let axis = shape.len() - 1;
    let len = shape[axis];
    if len == 0 {
        return Err(w.error("this needs at least one element"));
    }
    let mut x = w.affine(rows, direction, 0.0)?;
    if len == 2 {
        let lead = w.differences(&x, axis)?;
        let second = w.greater(&lead, &Operand::scalar(0.0), &open_gap())?;
        return w.sum(&second, axis);
    }
    let step = w.grid(&x).common().step;
    if step > 0.0 && x.constant().is_none() {
        let slivers = w.generate(&[len], |at| at as f64 * step / len as f64)?;
        x = w.sub(&x, &slivers)?;
    }
    let marks = w.op(Op::Argmax { axis }, &[&x, &open_gap()])?;
    place_of_mark(w, &marks)
}
