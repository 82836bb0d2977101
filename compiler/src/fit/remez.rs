//! Minimax polynomials on a finite set of points, by the exchange algorithm.

use crate::tensor::chebyshev::Series;

/// A cap on the exchanges, for when rounding keeps them from converging.
const MOST_EXCHANGES: usize = 12;
/// The exchange stops once its worst error is within this factor of the levelled error, a lower bound on the best.
const CONVERGED: f64 = 1.002;

/// The series with terms of these ascending `degrees` that is nearest to `targets` at `points`, which are in order
/// and spaced like Chebyshev's. Rounding may stop the exchange early, so the caller measures the error itself.
pub fn minimax(points: &[f64], targets: &[f64], degrees: &[usize]) -> Option<Series> {
    in_units(points, targets, &vec![1.0; points.len()], degrees)
}

/// As [`minimax`], with the error at each point counted in its own unit, which is positive.
pub fn in_units(points: &[f64], targets: &[f64], units: &[f64], degrees: &[usize]) -> Option<Series> {
    let count = degrees.len() + 1;
    let mut reference: Vec<_> = (0..count).map(|i| i * (points.len() - 1) / (count - 1)).collect();
    let mut best: Option<(f64, Series)> = None;
    for _ in 0..MOST_EXCHANGES {
        let row = |(i, &at): (usize, &usize)| {
            let angle = libm::acos(points[at]);
            let basis = degrees.iter().map(|&k| libm::cos(k as f64 * angle));
            basis.chain([if i % 2 == 0 { units[at] } else { -units[at] }, targets[at]]).collect()
        };
        let Some(solution) = solve(reference.iter().enumerate().map(row).collect()) else { break };
        let mut series = Series(vec![0.0; degrees[count - 2] + 1]);
        degrees.iter().zip(&solution).for_each(|(&k, &coefficient)| series.0[k] = coefficient);
        let errors: Vec<_> = (0..points.len()).map(|at| (series.eval(points[at]) - targets[at]) / units[at]).collect();
        let worst = errors.iter().fold(0.0, |worst, error| error.abs().max(worst));
        if best.as_ref().is_none_or(|(least, _)| worst < *least) {
            best = Some((worst, series));
        }
        reference = extremes(&errors, count);
        if worst <= CONVERGED * solution[count - 1].abs() || reference.len() < count {
            break;
        }
    }
    best.map(|(_, series)| series)
}

/// At most `count` peaks of alternating sign, the largest among them.
fn extremes(errors: &[f64], count: usize) -> Vec<usize> {
    let size = |at: usize| errors[at].abs();
    let mut peaks: Vec<usize> = Vec::new();
    for at in 0..errors.len() {
        match peaks.last_mut() {
            Some(last) if (errors[*last] < 0.0) == (errors[at] < 0.0) => {
                if size(at) > size(*last) {
                    *last = at;
                }
            }
            _ => peaks.push(at),
        }
    }
    while peaks.len() > count {
        let last = peaks.len() - 1;
        let least = (0..=last).min_by(|&a, &b| size(peaks[a]).total_cmp(&size(peaks[b]))).unwrap_or(0);
        if least == 0 || least == last || last == count {
            peaks.remove(if size(peaks[0]) < size(peaks[last]) { 0 } else { last });
        } else {
            // An inner peak goes with a neighbour, so that the signs still alternate.
            let first = if size(peaks[least - 1]) < size(peaks[least + 1]) { least - 1 } else { least };
            peaks.drain(first..first + 2);
        }
    }
    peaks
}

/// Gaussian elimination. Each row ends with its right-hand side.
fn solve(mut rows: Vec<Vec<f64>>) -> Option<Vec<f64>> {
    let n = rows.len();
    for column in 0..n {
        let pivot = (column..n).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()))?;
        rows.swap(column, pivot);
        let (done, rest) = rows.split_at_mut(column + 1);
        let pivot = &done[column][column..];
        for row in rest {
            let factor = row[column] / pivot[0];
            row[column..].iter_mut().zip(pivot).for_each(|(entry, above)| *entry -= factor * above);
        }
    }
    let mut solution = vec![0.0; n];
    for (at, row) in rows.iter().enumerate().rev() {
        let known: f64 = (at + 1..n).map(|column| row[column] * solution[column]).sum();
        solution[at] = (row[n] - known) / row[at];
    }
    solution.iter().all(|x| x.is_finite()).then_some(solution)
}
