//! Shapes, strides and NumPy's broadcasting.

/// The most elements in one tensor: 1 GiB of float64.
pub const MAX_ELEMENTS: usize = 1 << 29;
/// The most axes of one tensor.
pub const MAX_RANK: usize = 32;

/// The number of elements, if the shape is within the limits.
pub fn checked_len(shape: &[usize]) -> Result<usize, String> {
    if shape.len() > MAX_RANK {
        return Err(format!("a tensor may have {MAX_RANK} axes, but this has {}", shape.len()));
    }
    // An empty axis counts as 1, so that it cannot hide others whose strides would overflow.
    match shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis.max(1))) {
        Some(len) if len <= MAX_ELEMENTS => Ok(shape.iter().product()),
        _ => Err(format!("a tensor may have {MAX_ELEMENTS} elements, but this has shape {shape:?}")),
    }
}

/// The shape of an element-wise result.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>, String> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return Err(format!("shapes {a:?} and {b:?} do not broadcast together"));
        }
    }
    Ok(shape)
}

/// Whether `from` stretches to exactly `to`.
pub fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    broadcast(from, to).is_ok_and(|shape| shape == to)
}

/// Row-major strides, in elements.
pub fn strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as isize;
    }
    strides
}

/// The index on each axis of the element at `flat`.
pub fn unravel(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, &len) in index.iter_mut().zip(shape).rev() {
        (*at, flat) = (flat % len, flat / len);
    }
    index
}

/// For each element of `to`, the flat index in `from` that broadcasting reads. `from` must broadcast to `to`.
pub fn broadcast_indices(from: &[usize], to: &[usize]) -> Walk {
    let mut steps = vec![0; to.len() - from.len()];
    steps.extend(strides(from).into_iter().zip(from).map(|(stride, &len)| if len == 1 { 0 } else { stride }));
    Walk::new(0, to, &steps)
}

/// The flat indices `start + index · strides`, for every index of a shape in row-major order.
pub struct Walk {
    axes: Vec<WalkAxis>,
    next: isize,
    left: usize,
}

struct WalkAxis {
    len: usize,
    stride: isize,
    at: usize,
}

impl Walk {
    pub fn new(start: usize, shape: &[usize], strides: &[isize]) -> Self {
        let moving = shape.iter().zip(strides).rev().filter(|&(&len, _)| len > 1);
        let axes = moving.map(|(&len, &stride)| WalkAxis { len, stride, at: 0 }).collect();
        Self { axes, next: start as isize, left: shape.iter().product() }
    }
}

impl Iterator for Walk {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let here = self.next as usize;
        for axis in &mut self.axes {
            if axis.at + 1 < axis.len {
                axis.at += 1;
                self.next += axis.stride;
                break;
            }
            self.next -= axis.stride * axis.at as isize;
            axis.at = 0;
        }
        Some(here)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

pub(super) fn check_axis(axis: usize, shape: &[usize]) -> Result<(), String> {
    if axis < shape.len() { Ok(()) } else { Err(format!("shape {shape:?} has no axis {axis}")) }
}
