//! Operations along axes: reductions, `softmax`, `argmax` and sorting.

use super::Tensor;
use super::shape::{self, Walk, check_axis};

/// `from` without `axes`, which must ascend.
pub(super) fn shape(from: &[usize], axes: &[usize]) -> Result<Vec<usize>, String> {
    axes.iter().try_for_each(|&axis| check_axis(axis, from))?;
    if !axes.is_sorted_by(|a, b| a < b) {
        return Err(format!("the axes {axes:?} must differ and ascend"));
    }
    Ok((0..from.len()).filter(|axis| !axes.contains(axis)).map(|axis| from[axis]).collect())
}

/// Folds the elements that differ only on `axes`, in row-major order.
pub(super) fn fold(x: &Tensor, axes: &[usize], start: f64, f: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let mut kept = x.shape().to_vec();
    axes.iter().for_each(|&axis| kept[axis] = 1);
    let mut result = vec![start; kept.iter().product()];
    // The last axes that are all folded make rows, each of which goes to one result.
    let outer = kept.iter().rposition(|&len| len != 1).map_or(0, |axis| axis + 1);
    let rows = x.data().chunks(x.shape()[outer..].iter().product::<usize>().max(1));
    for (to, row) in shape::broadcast_indices(&kept[..outer], &x.shape()[..outer]).zip(rows) {
        result[to] = row.iter().fold(result[to], |folded, &value| f(folded, value));
    }
    result
}

/// Calls `row` with the flat indices of each line along `axis`.
fn for_each_row(shape: &[usize], axis: usize, mut row: impl FnMut(&[usize])) {
    let mut starts = shape.to_vec();
    starts[axis] = 1;
    let strides = shape::strides(shape);
    let mut indices = Vec::new();
    for start in Walk::new(0, &starts, &strides) {
        indices.clear();
        indices.extend((0..shape[axis]).map(|at| start + at * strides[axis] as usize));
        row(&indices);
    }
}

pub(super) fn softmax(x: &Tensor, mask: Option<&Tensor>, axis: usize) -> Vec<f64> {
    let mask = mask.map(|mask| mask.broadcast_to(x.shape()));
    let weight = |at: usize| mask.as_ref().map_or(1.0, |mask| mask.data()[at]);
    let mut result = vec![0.0; x.len()];
    for_each_row(x.shape(), axis, |row| {
        let kept = || row.iter().copied().filter(|&at| weight(at) != 0.0);
        let top = kept().map(|at| x.data()[at]).fold(f64::NEG_INFINITY, f64::max);
        kept().for_each(|at| result[at] = weight(at) * libm::exp(x.data()[at] - top));
        let total: f64 = row.iter().map(|&at| result[at]).sum();
        row.iter().for_each(|&at| result[at] /= total);
    });
    result
}

/// One-hot; the first of equal leaders wins.
pub(super) fn argmax(x: &Tensor, axis: usize) -> Vec<f64> {
    let mut result = vec![0.0; x.len()];
    for_each_row(x.shape(), axis, |row| {
        let leader = row.iter().copied().reduce(|best, at| if x.data()[at] > x.data()[best] { at } else { best });
        leader.into_iter().for_each(|at| result[at] = 1.0);
    });
    result
}

/// The elements of each row with these ranks.
pub(super) fn ranked(x: &Tensor, ranks: &[usize]) -> Vec<f64> {
    let pick = |row: &[f64]| {
        let mut sorted = row.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        ranks.iter().map(move |&rank| sorted[rank])
    };
    x.data().chunks(x.shape()[x.shape().len() - 1].max(1)).flat_map(pick).collect()
}
