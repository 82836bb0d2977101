//! Matches data to an input's declared shape.

use crate::clear::Tensor;

#[derive(Clone, Debug, PartialEq)]
pub struct Samples {
    /// One or more, each of the declared shape.
    pub tensors: Vec<Tensor>,
    /// Whether the data had a leading axis of samples. Without one, its tensor serves every sample.
    pub has_axis: bool,
}

/// How many samples data of this shape holds, if it has their axis: one more leading axis than declared. Otherwise axes
/// of length 1 need not match.
pub fn sample_count(shape: &[usize], declared: &[usize]) -> Result<Option<usize>, String> {
    let alike = |shape: &[usize]| shape.iter().filter(|&&len| len != 1).eq(declared.iter().filter(|&&len| len != 1));
    if shape.contains(&0) {
        return Err(format!("the data is empty: it has shape {shape:?}"));
    }
    let sample = shape.get(1..);
    if sample != Some(declared) && alike(shape) {
        return Ok(None);
    }
    if !sample.is_some_and(alike) {
        let several = ["N".to_owned()].into_iter().chain(declared.iter().map(usize::to_string)).collect::<Vec<_>>();
        let several = several.join(", ");
        return Err(format!(
            "the data has shape {shape:?}, but the input needs {declared:?}, or [{several}] for N samples"
        ));
    }
    Ok(Some(shape[0]))
}

/// Cuts a tensor as [`sample_count`] says.
pub fn fit(tensor: Tensor, declared: &[usize]) -> Result<Samples, String> {
    let Some(count) = sample_count(tensor.shape(), declared)? else {
        return Ok(Samples { tensors: vec![tensor.reshaped(declared)], has_axis: false });
    };
    let rows = tensor.data().chunks(tensor.len() / count);
    Ok(Samples { tensors: rows.map(|row| Tensor::new(declared.to_vec(), row.to_vec())).collect(), has_axis: true })
}
