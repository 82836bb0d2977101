//! A dense real tensor.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::shape;
use crate::vectors::widest;

/// Row-major float64 values. `data.len()` is the product of `shape`, also after loading.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Tensor {
    shape: Vec<usize>,
    data: Vec<f64>,
}

#[derive(Deserialize)]
struct Unchecked {
    shape: Vec<usize>,
    data: Vec<f64>,
}

impl TryFrom<Unchecked> for Tensor {
    type Error = String;

    fn try_from(Unchecked { shape, data }: Unchecked) -> Result<Self, String> {
        Self::try_new(shape, data)
    }
}

impl Tensor {
    /// Panics unless `data` fills `shape`.
    pub fn new(shape: Vec<usize>, data: Vec<f64>) -> Self {
        assert_eq!(shape.iter().product::<usize>(), data.len(), "data does not fill shape {shape:?}");
        Self { shape, data }
    }

    /// As [`Tensor::new`], for a shape that came from a file.
    pub fn try_new(shape: Vec<usize>, data: Vec<f64>) -> Result<Self, String> {
        if shape::checked_len(&shape)? != data.len() {
            return Err(format!("{} values do not fill shape {shape:?}", data.len()));
        }
        Ok(Self { shape, data })
    }

    pub fn scalar(value: f64) -> Self {
        Self { shape: Vec::new(), data: vec![value] }
    }

    pub fn vector(data: Vec<f64>) -> Self {
        Self { shape: vec![data.len()], data }
    }

    pub fn full(shape: &[usize], value: f64) -> Self {
        Self { shape: shape.to_vec(), data: vec![value; shape.iter().product()] }
    }

    /// Joins tensors along a new first axis. Panics unless they have one shape.
    pub fn stack(parts: &[Tensor]) -> Self {
        let inner = parts.first().map_or(&[][..], Tensor::shape);
        assert!(parts.iter().all(|part| part.shape == inner), "stacked tensors differ in shape");
        let data = parts.iter().flat_map(|part| part.data.iter().copied()).collect();
        Self { shape: [&[parts.len()], inner].concat(), data }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn data(&self) -> &[f64] {
        &self.data
    }

    pub fn into_data(self) -> Vec<f64> {
        self.data
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// The one value that every element has, if there is one.
    pub fn uniform(&self) -> Option<f64> {
        self.data.first().copied().filter(|first| self.data.iter().all(|value| value == first))
    }

    /// The smallest element; infinite for an empty tensor.
    pub fn min(&self) -> f64 {
        self.extreme(f64::INFINITY, |a, b| b < a)
    }

    /// The largest element; infinite for an empty tensor.
    pub fn max(&self) -> f64 {
        self.extreme(f64::NEG_INFINITY, |a, b| b > a)
    }

    /// Passes over NaN. Several running extremes let it use vectors.
    fn extreme(&self, start: f64, loses: impl Fn(f64, f64) -> bool) -> f64 {
        let pick = |a, b| if loses(a, b) { b } else { a };
        let (chunks, rest) = self.data.as_chunks::<32>();
        let mut lanes = [start; 32];
        widest(|| chunks.iter().for_each(|chunk| lanes = std::array::from_fn(|at| pick(lanes[at], chunk[at]))));
        lanes.iter().chain(rest).copied().fold(start, pick)
    }

    pub fn is_finite(&self) -> bool {
        // Only an exponent of all ones carries into the sign. With no branch, this uses vectors.
        widest(|| self.data.iter().fold(0, |carries, value| carries | (value.abs().to_bits() + (1 << 52)))) >> 63 == 0
    }

    /// The same elements in another shape, which they must fill.
    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self::new(shape.to_vec(), self.data)
    }

    /// Panics unless this tensor broadcasts to `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        assert!(shape::broadcasts_to(&self.shape, shape), "{:?} does not broadcast to {shape:?}", self.shape);
        Self { shape: shape.to_vec(), data: self.stretched(shape).collect() }
    }

    /// The elements of `self.broadcast_to(shape)`, without a copy.
    pub fn stretched(&self, shape: &[usize]) -> impl Iterator<Item = f64> + use<'_> {
        shape::broadcast_indices(&self.shape, shape).map(|at| self.data[at])
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        let mut data = vec![0.0; self.len()];
        widest(|| data.iter_mut().zip(&self.data).for_each(|(result, &value)| *result = f(value)));
        Self { shape: self.shape.clone(), data }
    }

    /// Applies `f` element by element. Panics unless the shapes broadcast together.
    pub fn zip(&self, other: &Tensor, f: impl Fn(f64, f64) -> f64) -> Self {
        let shape = shape::broadcast(&self.shape, &other.shape).expect("shapes broadcast together");
        let [a, b] = [self, other].map(|x| [&vec![1; shape.len() - x.shape.len()], &x.shape[..]].concat());
        // On the last axes, each side either runs through its elements or repeats one.
        let runs = |axis: usize| (a[axis] != 1, b[axis] != 1);
        let mut long = (0..shape.len()).rev().filter(|&axis| shape[axis] != 1);
        let pattern = long.next().map_or((true, true), runs);
        let outer = long.find(|&axis| runs(axis) != pattern).map_or(0, |axis| axis + 1);
        let run = shape[outer..].iter().product::<usize>();
        let mut data = vec![0.0; shape.iter().product()];
        let [rows, other_rows] = [&a, &b].map(|own| shape::broadcast_indices(&own[..outer], &shape[..outer]));
        for ((i, j), result) in rows.zip(other_rows).zip(data.chunks_mut(run.max(1))) {
            let a = || &self.data[i * run..];
            let b = || &other.data[j * run..];
            let results = result.iter_mut();
            match pattern {
                (true, true) => widest(|| results.zip(a()).zip(b()).for_each(|((result, &a), &b)| *result = f(a, b))),
                (true, false) => {
                    let b = other.data[j];
                    widest(|| results.zip(a()).for_each(|(result, &a)| *result = f(a, b)))
                }
                (false, _) => {
                    let a = self.data[i];
                    widest(|| results.zip(b()).for_each(|(result, &b)| *result = f(a, b)))
                }
            }
        }
        Self { shape, data }
    }

    /// A number, or nested lists of numbers.
    pub fn to_json(&self) -> serde_json::Value {
        fn nest(shape: &[usize], data: &[f64]) -> serde_json::Value {
            let Some((&len, inner)) = shape.split_first() else { return data[0].into() };
            let step: usize = inner.iter().product();
            (0..len).map(|row| nest(inner, &data[row * step..][..step])).collect()
        }
        nest(&self.shape, &self.data)
    }
}

/// Small tensors in full, and large ones by their extremes.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.uniform() {
            Some(value) => write!(f, "{value:?}"),
            None if self.len() <= 8 => write!(f, "{:?}", self.data),
            None => write!(f, "<{} values, {:?} .. {:?}>", self.len(), self.min(), self.max()),
        }
    }
}
