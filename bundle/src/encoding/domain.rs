//! The values that a tensor may take.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::clear::{Tensor, shape};
use crate::data::Cells;

/// A value may miss its grid by [`Domain::SLACK`] of its size, but by no more than this share of a step.
const MOST_OFF_GRID: f64 = 1.0 / 64.0;

/// The range of each element. All three tensors broadcast to the tensor's shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub lo: Tensor,
    pub hi: Tensor,
    /// An element is `lo` plus a multiple of its step, unless that is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Tensor>,
    /// None, one for all, or one for each place on the last axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cells: Vec<Cells>,
    /// Where the elements are the [digits](super::float32) of numbers, what those lie in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub float32: Option<Box<Domain>>,
}

/// The multiple of a positive step that is nearest to `x`. Three tenths are 0.3, and not 3 times 0.1.
pub fn nearest_multiple(x: f64, step: f64) -> f64 {
    let count = (x / step).round() + 0.0;
    let in_one = (1.0 / step).round();
    if (in_one * step - 1.0).abs() <= 4.0 * f64::EPSILON { count / in_one } else { count * step }
}

impl Domain {
    /// A value may pass an end by this share of that end's size, since float32 files round.
    pub const SLACK: f64 = 1e-6;

    pub fn around(bound: f64) -> Self {
        Self { lo: Tensor::scalar(-bound), hi: Tensor::scalar(bound), step: None, cells: Vec::new(), float32: None }
    }

    /// The value, exactly on its grid. Refuses the first element that is out of range or off that. `sample` is the value's
    /// number, where there are several.
    pub fn admit(&self, name: &str, value: Tensor, sample: Option<usize>) -> Result<Tensor, Error> {
        let dims = value.shape();
        let refuse = |at: usize, fault: String| {
            let index = shape::unravel(at, dims);
            let index = if index.is_empty() { String::new() } else { format!("{index:?}") };
            let sample = sample.map_or(String::new(), |sample| format!(" of sample {sample}"));
            Err(Error(format!("input `{name}{index}`{sample} is {:?}, {fault}", value.data()[at])))
        };
        let ranges = self.lo.stretched(dims).zip(self.hi.stretched(dims));
        for (at, (&element, (lo, hi))) in value.data().iter().zip(ranges).enumerate() {
            if !(lo - Self::SLACK * lo.abs()..=hi + Self::SLACK * hi.abs()).contains(&element) {
                return refuse(at, format!("outside its declared range {lo:?} .. {hi:?}"));
            }
        }
        let Some(steps) = &self.step else { return Ok(value) };
        let snapped = self.snap(&value);
        let grids = self.lo.stretched(dims).zip(steps.stretched(dims));
        for (at, ((element, point), (lo, step))) in value.data().iter().zip(snapped.data()).zip(grids).enumerate() {
            let slack = (Self::SLACK * element.abs().max(lo.abs()).max(step)).min(MOST_OFF_GRID * step);
            if (element - point).abs() > slack {
                return refuse(at, format!("but it is declared to go from {lo:?} in steps of {step:?}"));
            }
        }
        Ok(snapped)
    }

    /// With each element at the nearest point of its grid that is in range.
    pub fn snap(&self, value: &Tensor) -> Tensor {
        let Some(steps) = &self.step else { return value.clone() };
        let dims = value.shape();
        let grids = self.lo.stretched(dims).zip(self.hi.stretched(dims)).zip(steps.stretched(dims));
        let nearest = |(&element, ((lo, hi), step)): (&f64, ((f64, f64), f64))| {
            let last = ((hi - lo) / step + Self::SLACK).floor() * step;
            if step > 0.0 { lo + nearest_multiple((element - lo).min(last).max(0.0), step) } else { element }
        };
        Tensor::new(dims.into(), value.data().iter().zip(grids).map(nearest).collect())
    }

    /// For each element, the power of two that brings its range to about -1 .. 1. It broadcasts to the tensor.
    pub fn gains(&self) -> Tensor {
        let sizes = self.lo.zip(&self.hi, |lo, hi| lo.abs().max(hi.abs()));
        sizes.map(|size| if size.is_normal() { libm::exp2(-libm::log2(size).ceil()) } else { 1.0 })
    }

    pub(crate) fn fits(&self, dims: &[usize]) -> bool {
        if let Some(numbers) = &self.float32 {
            let is_plain = numbers.float32.is_none() && dims.len() > 1 && numbers.fits(&dims[1..]);
            return is_plain && dims[0] == super::float32::DIGITS && *self == numbers.clone().in_digits(&dims[1..]);
        }
        let has_cells = self.cells.len() <= 1 || dims.last() == Some(&self.cells.len());
        [&self.lo, &self.hi].into_iter().chain(&self.step).all(|own| shape::broadcasts_to(own.shape(), dims))
            && has_cells
            && self.cells.iter().all(|cells| cells.check().is_ok())
    }
}
