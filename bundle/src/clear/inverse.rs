//! Inverses of matrices, by Gauss and Jordan's elimination with partial pivoting.

use super::Tensor;

/// Over the last two axes. That of a singular matrix is not finite.
pub(super) fn of_each(matrices: &Tensor) -> Vec<f64> {
    let n = matrices.shape()[matrices.shape().len() - 1];
    matrices.data().chunks((n * n).max(1)).flat_map(|matrix| invert(matrix, n)).collect()
}

fn invert(matrix: &[f64], n: usize) -> Vec<f64> {
    let augmented =
        |(at, row): (usize, &[f64])| row.iter().copied().chain((0..n).map(|own| f64::from(own == at))).collect();
    let mut rows: Vec<Vec<f64>> = matrix.chunks(n).enumerate().map(augmented).collect();
    for column in 0..n {
        let largest = (column..n).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
        rows.swap(column, largest.unwrap_or(column));
        let pivot: Vec<_> = rows[column].iter().map(|element| element / rows[column][column]).collect();
        for row in &mut rows {
            let factor = row[column];
            row.iter_mut().zip(&pivot).for_each(|(element, pivot)| *element -= factor * pivot);
        }
        rows[column] = pivot;
    }
    rows.into_iter().flat_map(|row| row.into_iter().skip(n)).collect()
}
