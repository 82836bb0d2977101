//! `@` and `conv2d`.

use cer_bundle::clear::{Op as Tensor, shape};

use super::linear::{Term, term};
use super::table::{Table, padded_strides};
use super::value::Packed;
use super::{Packer, Refusal, Result};
use crate::tensor::ValueId;

/// The most products in one `@` or `conv2d`. Each is listed while it is compiled.
const MAX_TERMS: usize = 1 << 26;

impl Packer<'_> {
    pub(super) fn contraction(&mut self, op: &Tensor, a: ValueId, b: ValueId) -> Result<Packed> {
        let (left, right, dims) = (self.shape(a), self.shape(b), self.shape(self.at));
        let depth = if *op == Tensor::MatMul { left[left.len() - 1] } else { right[1..].iter().product() };
        let count = dims.iter().product::<usize>().saturating_mul(depth);
        if count > MAX_TERMS {
            let message = format!("this has {count} products, and the limit is {MAX_TERMS}");
            let error =
                self.program.error(self.program[self.at].origin, message).help("split it into several products");
            return Err(Refusal::Unsupported(error));
        }
        let (x, y) = (self.secret(a), self.secret(b));
        let is_matrix = |dims: &[usize]| dims.len() >= 2 && dims[dims.len() - 2..].iter().all(|&dim| dim > 1);
        if let (Some(x), Some(y), true) =
            (&x, &y, *op == Tensor::MatMul && is_matrix(left) && is_matrix(right) && count > self.slots)
        {
            return self.shifted_product(x, y, left, right);
        }
        let mut terms = Vec::with_capacity(count);
        op.for_each_term(left, right, |out, i, j| {
            terms.push(if x.is_some() { term(out, i, j) } else { term(out, j, i) })
        });
        match (x, y, op) {
            (Some(x), Some(y), _) => {
                let products = if terms.len() == count { [dims, &[depth]].concat() } else { vec![terms.len()] };
                let (x, y) =
                    (x.view(terms.iter().map(|t| t.input as usize)), y.view(terms.iter().map(|t| t.weight as usize)));
                let (x, y) = self.align(x, y, &products)?;
                let product = self.mul(x, y);
                terms.iter_mut().zip(0..).for_each(|(term, input)| *term = Term { input, weight: 0, ..*term });
                self.reduce(&product, &terms, None)
            }
            (Some(x), None, &Tensor::Conv2d { stride, groups, .. }) => {
                self.apply(&x, &terms, Some(b), window_corners(left, dims, stride, groups))
            }
            (Some(x), None, _) => self.reduce(&x, &terms, Some(b)),
            (None, y, _) => self.reduce(&y.expect("the result is secret"), &terms, Some(a)),
        }
    }

    /// Jiang, Kim, Lauter and Song's product of two secret matrices, in a few rotations for each inner index:
    /// `C[i, j]` is the sum over `k` of `A[i, i + j + k] * B[i + j + k, j]`. Once the rows of `A` and the columns of `B`
    /// are skewed, each `k` shifts all of `A` by the same columns, and all of `B` by the same rows.
    fn shifted_product(&mut self, x: &Packed, y: &Packed, left: &[usize], right: &[usize]) -> Result<Packed> {
        let dims = self.shape(self.at);
        let (batch, rows, columns, inner) =
            (&dims[..dims.len() - 2], dims[dims.len() - 2], dims[dims.len() - 1], left[left.len() - 1]);
        let count: usize = batch.iter().product();
        let strides = padded_strides(&[count, rows.max(inner), columns.max(inner)], false);
        let table = |height, width| Table::strided(&[count, height, width], &strides, self.slots);
        let (x_table, y_table, table) = (table(rows, inner), table(inner, columns), table(rows, columns));
        if x_table.blocks.max(y_table.blocks).max(table.blocks) > super::MAX_BLOCKS {
            return Err(self.too_large());
        }
        let grid = |height: usize, width: usize| {
            (0..count * height * width).map(move |at| (at / (height * width), at / width % height, at % width))
        };
        let [x_batch, y_batch] =
            [left, right].map(|own| shape::broadcast_indices(&own[..own.len() - 2], batch).collect::<Vec<_>>());

        let x = x.view(grid(rows, inner).map(|(b, i, t)| (x_batch[b] * rows + i) * inner + (i + t) % inner));
        let y = y.view(grid(inner, columns).map(|(b, t, j)| (y_batch[b] * inner + (t + j) % inner) * columns + j));
        let (x, y) = (self.move_to(x, &x_table), self.move_to(y, &y_table));
        let mut total: Option<Packed> = None;
        for k in 0..inner {
            let x = x.view(grid(rows, columns).map(|(b, i, j)| (b * rows + i) * inner + (j + k) % inner));
            let y = y.view(grid(rows, columns).map(|(b, i, j)| (b * inner + (i + k) % inner) * columns + j));
            let (x, y) = (self.move_to(x, &table), self.move_to(y, &table));
            let product = self.mul(x, y);
            total = Some(match total {
                Some(total) => self.add(total, product),
                None => product,
            });
        }
        Ok(total.expect("a matrix has columns"))
    }
}

/// For each result of a convolution, the element of its group's first channel at its window's place.
fn window_corners(input: &[usize], output: &[usize], stride: [usize; 2], groups: usize) -> Vec<usize> {
    let last = |dims: &[usize]| <[usize; 3]>::try_from(&dims[dims.len() - 3..]).expect("an image has three axes");
    let ([channels, height, width], [maps, rows, columns]) = (last(input), last(output));
    let corner = |out: usize| {
        let (image, map) = (out / (maps * rows * columns), out / (rows * columns) % maps);
        let channel = image * channels + map / (maps / groups) * (channels / groups);
        let (y, x) = (out / columns % rows * stride[0], out % columns * stride[1]);
        (channel * height + y.min(height.saturating_sub(1))) * width + x.min(width.saturating_sub(1))
    };
    (0..output.iter().product()).map(corner).collect()
}
