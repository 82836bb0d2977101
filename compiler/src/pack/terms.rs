//! A linear map as a list of terms.

use cer_bundle::clear::shape;

/// Result `out` takes element `input` of the secret, times element `weight` of the weights.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub out: u32,
    pub input: u32,
    pub weight: u32,
}

pub(super) fn term(out: usize, input: usize, weight: usize) -> Term {
    Term { out: out as u32, input: input as u32, weight: weight as u32 }
}

pub(super) fn sum_terms(dims: &[usize], axes: &[usize]) -> Vec<Term> {
    let kept: Vec<_> = dims.iter().enumerate().map(|(axis, &dim)| if axes.contains(&axis) { 1 } else { dim }).collect();
    shape::broadcast_indices(&kept, dims).enumerate().map(|(input, out)| term(out, input, 0)).collect()
}
