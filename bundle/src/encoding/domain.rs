//! The values that a tensor may take.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::clear::{Tensor, shape};

/// The range of each element. `lo` and `hi` broadcast to the tensor's shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub lo: Tensor,
    pub hi: Tensor,
}

impl Domain {
    /// A value may pass an end by this share of that end's size, since float32 files round.
    pub const SLACK: f64 = 1e-6;

    /// Refuses the first element that is out of range. `sample` is the value's number, where there are several.
    pub fn admit(&self, name: &str, value: &Tensor, sample: Option<usize>) -> Result<(), Error> {
        let ranges = self.lo.stretched(value.shape()).zip(self.hi.stretched(value.shape()));
        for (at, (&element, (lo, hi))) in value.data().iter().zip(ranges).enumerate() {
            if !(lo - Self::SLACK * lo.abs()..=hi + Self::SLACK * hi.abs()).contains(&element) {
                let index = shape::unravel(at, value.shape());
                let index = if index.is_empty() { String::new() } else { format!("{index:?}") };
                let sample = sample.map_or(String::new(), |sample| format!(" of sample {sample}"));
                return Err(Error(format!(
                    "input `{name}{index}`{sample} is {element:?}, outside its declared range {lo:?} .. {hi:?}"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn fits(&self, dims: &[usize]) -> bool {
        [&self.lo, &self.hi].iter().all(|end| shape::broadcasts_to(end.shape(), dims))
    }
}
