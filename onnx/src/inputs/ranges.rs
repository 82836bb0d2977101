//! What each column of an input may hold: from the model, from a given range, or from samples.

use cer_bundle::Domain;
use cer_bundle::clear::Tensor;
use cer_bundle::data::Cells;

use super::Input;
use super::survey::Column;
use crate::onnx::quoted;
use crate::term::Result;

/// A wider input is an image or the like. Few samples show what each of its elements can be, so all get one range.
const MOST_COLUMNS: usize = 256;

#[derive(Clone, Copy)]
pub struct Bounds {
    lo: f64,
    hi: f64,
    is_whole: bool,
}

impl Bounds {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let empty = Self { lo: f64::INFINITY, hi: f64::NEG_INFINITY, is_whole: true };
        values.fold(empty, |Self { lo, hi, is_whole }, x| Self {
            lo: lo.min(x),
            hi: hi.max(x),
            is_whole: is_whole && x.fract() == 0.0,
        })
    }

    /// By `margin` times its width at each end, and then to three digits. What has one sign keeps it, and bits stay bits.
    fn widened(self, margin: f64) -> Self {
        let Self { lo, hi, is_whole } = self;
        if is_whole && lo >= 0.0 && hi <= 1.0 {
            return Self { lo: 0.0, hi: 1.0, is_whole };
        }
        let width = if hi > lo { hi - lo } else { hi.abs() };
        let exponent = (libm::log10(width).floor() as i32 - 2).max(if is_whole { 0 } else { -300 });
        let outwards = |end: f64, round: fn(f64) -> f64| {
            format!("{}e{exponent}", round(end / libm::exp10(exponent.into()))).parse().unwrap_or(end)
        };
        let below = outwards(lo - margin * width, f64::floor).min(lo);
        let above = outwards(hi + margin * width, f64::ceil).max(hi);
        Self {
            lo: if lo >= 0.0 { below.max(0.0) } else { below },
            hi: if hi <= 0.0 { above.min(0.0) } else { above },
            is_whole,
        }
    }
}

/// Of each column of some rows, or of all of them together.
pub fn of_samples(rows: &Tensor, cells: &[Cells], width: usize, is_table: bool, margin: f64) -> Vec<Bounds> {
    let all = Bounds::of(rows.data().iter().copied());
    let column = |at: usize| {
        let values = rows.data()[at..].iter().step_by(width).copied();
        let own = Bounds::of(values.chain(cells.get(at).and_then(|own| own.missing)));
        // Nothing shows the size of a column that is all zeros.
        if is_table && width <= MOST_COLUMNS && (own.lo, own.hi) != (0.0, 0.0) { own } else { all }
    };
    (0..width).map(|at| column(at).widened(margin)).collect()
}

/// The bounds and the cells of one column. `seen` is what its samples show.
pub fn of_column(input: &Input, at: usize, seen: Option<Bounds>) -> Result<(Bounds, Cells)> {
    if let Some(table) = &input.embeddings {
        let bounds = Bounds::of(table.data()[at..].iter().step_by(table.shape()[1]).copied());
        return Ok((Bounds { is_whole: false, ..bounds }, Cells::default()));
    }
    let Column { mut cells, categories, .. } = input.columns.get(at).cloned().unwrap_or_default();
    let is_integer = !input.element.is_float();
    let given = input.range.filter(|_| input.has_own_range || seen.is_none() && categories.is_none());
    let bounds = match (given, categories, seen) {
        _ if !cells.names.is_empty() => Bounds { lo: 0.0, hi: (cells.names.len() - 1) as f64, is_whole: true },
        _ if input.element == crate::onnx::Element::Text => {
            return Err(format!("input {} has strings, and no encoder lists them", quoted(input.model_name)));
        }
        (Some([lo, hi]), ..) if is_integer || categories.is_some() => {
            Bounds { lo: lo.ceil(), hi: hi.floor(), is_whole: true }
        }
        (Some([lo, hi]), ..) => Bounds { lo, hi, is_whole: false },
        (_, Some([lo, hi]), _) => Bounds { lo, hi, is_whole: true },
        (.., Some(seen)) if is_integer && !seen.is_whole => {
            return Err(format!("input {} takes whole numbers, and its samples are not", quoted(input.model_name)));
        }
        (.., Some(seen)) => seen,
        _ => return Err(format!("input {} has no range\nhelp: give it one, or samples", quoted(input.model_name))),
    };
    if bounds.lo > bounds.hi {
        return Err(format!("input {} takes whole numbers, and its range has none", quoted(input.model_name)));
    }
    let fits = |value: &f64| (bounds.lo..=bounds.hi).contains(value) && (!bounds.is_whole || value.fract() == 0.0);
    cells.missing = cells.missing.filter(fits);
    Ok((bounds, cells))
}

pub fn domain(columns: Vec<(Bounds, Cells)>) -> Domain {
    let each = |f: fn(&Bounds) -> f64| Tensor::vector(columns.iter().map(|(bounds, _)| f(bounds)).collect());
    let [lo, hi] = [each(|own| own.lo), each(|own| own.hi)];
    let step = Some(each(|own| own.is_whole.into())).filter(|steps| steps.max() > 0.0);
    Domain { lo, hi, step, cells: columns.into_iter().map(|(_, cells)| cells).collect(), float32: None }
}
