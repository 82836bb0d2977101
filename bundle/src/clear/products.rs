//! The geometry of the two sums of products: matrix products and convolutions.

use super::dense::{self, RUN};
use super::shape::{self, Walk};

/// NumPy's `a @ b`, as batches of `[rows, inner]` times `[inner, columns]`.
pub(super) struct MatMul<'a> {
    a_batch: &'a [usize],
    b_batch: &'a [usize],
    batch: Vec<usize>,
    /// Absent where that side is a vector.
    rows: Option<usize>,
    columns: Option<usize>,
    inner: usize,
}

impl<'a> MatMul<'a> {
    pub fn new(a: &'a [usize], b: &'a [usize]) -> Result<Self, String> {
        let scalar = || format!("`@` cannot take a scalar, but the shapes are {a:?} and {b:?}");
        let (a_batch, rows, inner) = match a {
            [] => return Err(scalar()),
            [inner] => (&[][..], None, *inner),
            [batch @ .., rows, inner] => (batch, Some(*rows), *inner),
        };
        let (b_batch, b_inner, columns) = match b {
            [] => return Err(scalar()),
            [inner] => (&[][..], *inner, None),
            [batch @ .., inner, columns] => (batch, *inner, Some(*columns)),
        };
        if inner != b_inner {
            return Err(format!(
                "`@` cannot multiply shapes {a:?} and {b:?}: the lengths {inner} and {b_inner} differ"
            ));
        }
        let batch = shape::broadcast(a_batch, b_batch)
            .map_err(|_| format!("`@` cannot multiply shapes {a:?} and {b:?}: the batch axes do not broadcast"))?;
        Ok(Self { a_batch, b_batch, batch, rows, columns, inner })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.batch.iter().copied().chain(self.rows).chain(self.columns).collect()
    }

    /// Whether it fills enough lanes for [`MatMul::multiply`].
    pub fn is_dense(&self) -> bool {
        self.columns >= Some(RUN) || self.columns.unwrap_or(1) == 1 && self.rows >= Some(RUN)
    }

    /// Nothing is empty.
    pub fn multiply(&self, a: &[f64], b: &[f64], result: &mut [f64]) {
        let rows = self.rows.unwrap_or(1);
        let columns = self.columns.unwrap_or(1);
        let inner = self.inner;
        let offsets: Vec<_> = (0..inner).map(|k| k * columns).collect();
        let starts: Vec<_> = (0..columns).collect();
        let [a_batches, b_batches] = [self.a_batch, self.b_batch].map(|own| shape::broadcast_indices(own, &self.batch));
        for ((i, j), result) in a_batches.zip(b_batches).zip(result.chunks_mut(rows * columns)) {
            let a = &a[i * rows * inner..][..rows * inner];
            let b = &b[j * inner * columns..];
            match columns {
                1 => dense::times_vector(a, &b[..inner], result),
                _ => dense::multiply(a, b, &offsets, &starts, result),
            }
        }
    }

    pub fn for_each_term(&self, mut term: impl FnMut(usize, usize, usize)) {
        let rows = self.rows.unwrap_or(1);
        let columns = self.columns.unwrap_or(1);
        let inner = self.inner;
        let a_batches = shape::broadcast_indices(self.a_batch, &self.batch);
        let b_batches = shape::broadcast_indices(self.b_batch, &self.batch);
        for (batch, (a, b)) in a_batches.zip(b_batches).enumerate() {
            for row in 0..rows {
                for column in 0..columns {
                    let out = (batch * rows + row) * columns + column;
                    for k in 0..inner {
                        term(out, (a * rows + row) * inner + k, (b * inner + k) * columns + column);
                    }
                }
            }
        }
    }
}

/// PyTorch's `conv2d`: a cross-correlation of `[B, C, H, W]` with `[M, C / groups, KH, KW]`.
pub(super) struct Conv2d {
    batch: Option<usize>,
    channels: usize,
    maps: usize,
    groups: usize,
    image: [usize; 2],
    kernel: [usize; 2],
    result: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
}

impl Conv2d {
    pub fn new(
        x: &[usize],
        w: &[usize],
        stride: [usize; 2],
        padding: [usize; 2],
        groups: usize,
    ) -> Result<Self, String> {
        let (batch, channels, image) = match *x {
            [c, h, w] => (None, c, [h, w]),
            [b, c, h, w] => (Some(b), c, [h, w]),
            _ => return Err(format!("`conv2d` needs an input of shape [C, H, W] or [B, C, H, W], not {x:?}")),
        };
        let [maps, group_channels, kh, kw] = *w else {
            return Err(format!("`conv2d` needs weights of shape [maps, C / groups, height, width], not {w:?}"));
        };
        if groups == 0 || !maps.is_multiple_of(groups) || group_channels.checked_mul(groups) != Some(channels) {
            return Err(format!("weights of shape {w:?} do not fit {channels} channel(s) in {groups} group(s)"));
        }
        if stride.contains(&0) || padding.iter().any(|&width| width > shape::MAX_ELEMENTS) {
            return Err(format!("`conv2d` cannot take stride {stride:?} and padding {padding:?}"));
        }
        let kernel = [kh, kw];
        let padded = [0, 1].map(|axis| image[axis] + 2 * padding[axis]);
        if kernel.contains(&0) || kh > padded[0] || kw > padded[1] {
            return Err(format!("a window of {kernel:?} does not fit in an image of {padded:?}"));
        }
        let result = [0, 1].map(|axis| (padded[axis] - kernel[axis]) / stride[axis] + 1);
        Ok(Self { batch, channels, maps, groups, image, kernel, result, stride, padding })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.batch.into_iter().chain([self.maps]).chain(self.result).collect()
    }

    /// Whether it fills enough lanes for [`Conv2d::multiply`], and its padding is small enough to be written out.
    pub fn is_dense(&self) -> bool {
        self.result[0] * self.result[1] >= RUN && (0..2).all(|axis| self.padding[axis] <= self.image[axis])
    }

    /// Nothing is empty.
    pub fn multiply(&self, x: &[f64], w: &[f64], result: &mut [f64]) {
        let [height, width] = [0, 1].map(|axis| self.image[axis] + 2 * self.padding[axis]);
        let channels = self.channels / self.groups;
        let maps = self.maps / self.groups;
        let strides = shape::strides(&[channels, height, width]);
        let offsets: Vec<_> = Walk::new(0, &[channels, self.kernel[0], self.kernel[1]], &strides).collect();
        let start = |pixel| pixel / self.result[1] * self.stride[0] * width + pixel % self.result[1] * self.stride[1];
        let starts: Vec<_> = (0..self.result[0] * self.result[1]).map(start).collect();
        let mut padded = vec![0.0; channels * height * width];
        let groups = x.chunks(channels * self.image[0] * self.image[1]).zip(w.chunks(maps * offsets.len()).cycle());
        for ((x, w), result) in groups.zip(result.chunks_mut(maps * starts.len())) {
            let rows = Walk::new(self.padding[0] * width + self.padding[1], &[channels, self.image[0]], &strides);
            rows.zip(x.chunks(self.image[1])).for_each(|(at, row)| padded[at..][..row.len()].copy_from_slice(row));
            dense::multiply(w, &padded, &offsets, &starts, result);
        }
    }

    /// The kernel taps along `axis` that fall inside the image, each with its place there.
    fn taps(&self, axis: usize, out: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let start = out * self.stride[axis];
        let padding = self.padding[axis];
        let end = (self.image[axis] + padding).saturating_sub(start).min(self.kernel[axis]);
        (padding.saturating_sub(start)..end).map(move |tap| (tap, start + tap - padding))
    }

    pub fn for_each_term(&self, mut term: impl FnMut(usize, usize, usize)) {
        let group_channels = self.channels / self.groups;
        let pixels = self.result[0] * self.result[1];
        for plane in 0..self.batch.unwrap_or(1) * self.maps {
            let batch = plane / self.maps;
            let map = plane % self.maps;
            let first_channel = batch * self.channels + map / (self.maps / self.groups) * group_channels;
            for pixel in 0..pixels {
                for channel in 0..group_channels {
                    for (ky, y) in self.taps(0, pixel / self.result[1]) {
                        let x_row = ((first_channel + channel) * self.image[0] + y) * self.image[1];
                        let w_row = ((map * group_channels + channel) * self.kernel[0] + ky) * self.kernel[1];
                        for (kx, x) in self.taps(1, pixel % self.result[1]) {
                            term(plane * pixels + pixel, x_row + x, w_row + kx);
                        }
                    }
                }
            }
        }
    }
}
