//! `@` and `conv2d`.

use std::rc::Rc;

use cer_bundle::clear::{Op as Tensor, shape};

use super::layouts::Choice;
use super::map::{LinearMap, Weights};
use super::table::Table;
use super::terms::{Term, sum_terms, term};
use super::value::Packed;
use super::{Packer, Refusal, Result};
use crate::front::limits::MAX_TERMS;
use crate::tensor::ValueId;

/// All that decides the map of a product with dense weights, so that like layers are routed once.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Layer<'a> {
    op: Tensor,
    shapes: [&'a [usize]; 2],
    secret: usize,
    input: Table,
    future: [bool; 2],
}

/// The terms of a product whose argument `secret` is their input.
fn listed(op: &Tensor, [left, right]: [&[usize]; 2], secret: usize) -> Vec<Term> {
    let mut terms = Vec::new();
    op.for_each_term(left, right, |out, i, j| terms.push(if secret == 0 { term(out, i, j) } else { term(out, j, i) }));
    terms
}

impl<'a> Packer<'a> {
    pub(super) fn contraction(&mut self, op: &Tensor, a: ValueId, b: ValueId) -> Result<Packed> {
        let left = self.shape(a);
        let right = self.shape(b);
        let dims = self.shape(self.at);
        let depth = if *op == Tensor::MatMul { left[left.len() - 1] } else { right[1..].iter().product() };
        let count = dims.iter().product::<usize>().saturating_mul(depth);
        if self.takes_strips(a, b) {
            return self.strips_product(a, b);
        }
        if count > MAX_TERMS {
            let message = format!("this has {count} products, and the limit is {MAX_TERMS}");
            let error = self
                .program
                .error(self.program[self.at].origin, message)
                .help("split it into several products; only a secret times a clear matrix may have more");
            return Err(Refusal::Unsupported(error));
        }
        let x = self.secret(a);
        let y = self.secret(b);
        let (x, y) = match (x, y) {
            (Some(x), Some(y)) => (x, y),
            (Some(x), None) => return self.weighted(op, [left, right], 0, &x, b),
            (None, y) => return self.weighted(op, [left, right], 1, &y.expect("the result is secret"), a),
        };
        let is_matrix = |dims: &[usize]| dims.len() >= 2 && dims[dims.len() - 2..].iter().all(|&dim| dim > 1);
        if *op == Tensor::MatMul && is_matrix(left) && is_matrix(right) && count > self.slots {
            return self.shifted_product(&x, &y, left, right);
        }
        let mut terms = listed(op, [left, right], 0);
        let products = if terms.len() == count { [dims, &[depth]].concat() } else { vec![terms.len()] };
        let x = x.view(terms.iter().map(|t| t.input as usize));
        let y = y.view(terms.iter().map(|t| t.weight as usize));
        let (x, y) = self.align(x, y, &products)?;
        let product = self.mul(x, y);
        terms.iter_mut().zip(0..).for_each(|(term, input)| *term = Term { input, weight: 0, ..*term });
        self.reduce(&product, &terms)
    }

    /// The product of `x`, which is argument `secret`, with clear weights.
    fn weighted(
        &mut self,
        op: &Tensor,
        shapes: [&'a [usize]; 2],
        secret: usize,
        x: &Packed,
        clear: ValueId,
    ) -> Result<Packed> {
        // Weights that are all equal are a sum and a scalar.
        let scalar = self.uniform(clear).filter(|&scalar| scalar != 0.0);
        let weights = match self.program[clear].constant() {
            _ if scalar.is_some() => Weights::Ones,
            Some(values) if values.data().contains(&0.0) => Weights::Sparse(values.data()),
            _ => Weights::Dense,
        };
        let future = [self.hints.meets_secret(self.at), self.hints.enters_region(self.at)];
        let layer = Layer { op: op.clone(), shapes, secret, input: x.table.clone(), future };
        let layer = matches!(weights, Weights::Dense).then_some(layer);
        let map = match layer.as_ref().and_then(|layer| self.layers.get(layer)) {
            Some(map) => map.clone(),
            None => {
                let terms = listed(op, shapes, secret);
                let anchors = match (op, secret) {
                    (&Tensor::Conv2d { stride, groups, .. }, 0) => {
                        window_corners(shapes[0], self.shape(self.at), stride, groups)
                    }
                    _ => self.first_terms(&terms),
                };
                Rc::new(self.route(LinearMap { x, terms: &terms, weights, clean: false }, anchors)?)
            }
        };
        self.layers.extend(layer.map(|layer| (layer, map.clone())));
        let weights = scalar.is_none().then(|| self.export(clear));
        let result = self.diagonals(x, weights, &map);
        Ok(self.scale(result, scalar.unwrap_or(1.0)))
    }

    /// Jiang, Kim, Lauter and Song's product of two secret matrices, in a few rotations for each inner index:
    /// `C[i, j]` is the sum over `k` of `A[i, i + j + k] * B[i + j + k, j]`. Once the rows of `A` and the columns of `B`
    /// are skewed, each `k` shifts all of `A` by the same columns, and all of `B` by the same rows.
    ///
    /// An inner axis that is longer than the others is cut into pieces, which are multiplied side by side and then added.
    fn shifted_product(&mut self, x: &Packed, y: &Packed, left: &[usize], right: &[usize]) -> Result<Packed> {
        let dims = self.shape(self.at);
        let batch = &dims[..dims.len() - 2];
        let rows = dims[dims.len() - 2];
        let columns = dims[dims.len() - 1];
        let length = left[left.len() - 1];
        let side = rows.max(columns).next_power_of_two();
        let inner = length.min(side);
        let pieces = length.div_ceil(side);
        let count = batch.iter().product::<usize>() * pieces;
        let grid = |height: usize, width: usize| {
            (0..count * height * width).map(move |at| (at / (height * width), at / width % height, at % width))
        };
        // The matrices of a ciphertext lie side by side, so that one rotation shifts the rows of all, and wraps them round.
        let [tall, wide] = [rows.max(inner), columns.max(inner)].map(usize::next_power_of_two);
        let abreast = (self.slots / (tall * wide)).clamp(1, count.next_power_of_two());
        let slots = self.slots;
        let position = |(b, i, j): (usize, usize, usize)| ((b / abreast * tall + i) * abreast + b % abreast) * wide + j;
        let table = |height, width| Table::cut(grid(height, width).map(position), slots);
        let x_table = table(rows, inner);
        let y_table = table(inner, columns);
        let table = table(rows, columns);
        if x_table.blocks.max(y_table.blocks).max(table.blocks) > super::MAX_BLOCKS {
            return Err(self.too_large());
        }
        let [x_batch, y_batch] =
            [left, right].map(|own| shape::broadcast_indices(&own[..own.len() - 2], batch).collect::<Vec<_>>());
        let along = |b: usize, t: usize| Some(b % pieces * inner + t).filter(|&at| at < length);

        let elements =
            grid(rows, inner).map(|(b, i, t)| Some((x_batch[b / pieces] * rows + i) * length + along(b, t)?));
        let skew = grid(rows, inner).map(|(b, i, t)| (b * rows + i) * inner + (i + t) % inner);
        let x = self.skewed(x, &elements.collect::<Vec<_>>(), &skew.collect::<Vec<_>>(), &x_table)?;
        let elements =
            grid(inner, columns).map(|(b, t, j)| Some((y_batch[b / pieces] * length + along(b, t)?) * columns + j));
        let skew = grid(inner, columns).map(|(b, t, j)| (b * inner + (t + j) % inner) * columns + j);
        let y = self.skewed(y, &elements.collect::<Vec<_>>(), &skew.collect::<Vec<_>>(), &y_table)?;

        let mut total: Option<Packed> = None;
        for k in 0..inner {
            let x = x.view(grid(rows, columns).map(|(b, i, j)| (b * rows + i) * inner + (j + k) % inner));
            let y = y.view(grid(rows, columns).map(|(b, i, j)| (b * inner + (i + k) % inner) * columns + j));
            let x = self.move_to(x, &table)?;
            let y = self.move_to(y, &table)?;
            let product = self.mul(x, y);
            total = Some(match total {
                Some(total) => self.add(total, product),
                None => product,
            });
        }
        let total = total.expect("a matrix has columns");
        if pieces == 1 {
            Ok(total)
        } else {
            self.reduce(&total, &sum_terms(&[count / pieces, pieces, rows * columns], &[1]))
        }
    }

    /// Puts element `elements[skew[i]]` of `x`, or zero, in cell `i` of the table.
    fn skewed(&mut self, x: &Packed, elements: &[Option<usize>], skew: &[usize], table: &Table) -> Result<Packed> {
        let terms = |order: &mut dyn Iterator<Item = usize>| {
            order.enumerate().filter_map(|(out, at)| Some(term(out, elements[at]?, 0))).collect::<Vec<_>>()
        };
        let direct = terms(&mut skew.iter().copied());
        let straight = terms(&mut (0..elements.len()));
        let first = self.shortened(x, &straight, table)?.view(skew.iter().copied());
        match self.choice(|packer| Ok(packer.choose_skew(x, &direct, &straight, &first, table)))? {
            Choice::SkewInTwo(true) => self.move_to(first, table),
            Choice::SkewInTwo(false) => self.shortened(x, &direct, table),
            _ => Err(self.misfit()),
        }
    }

    /// [`Packer::gather`], in no more than the table's period. All that follows is then stored and bootstrapped at that.
    fn shortened(&mut self, x: &Packed, terms: &[Term], table: &Table) -> Result<Packed> {
        let mut moved = self.gather(x, terms, table, x.table.period > table.period)?;
        for block in &mut moved.blocks {
            for bit in (table.period.ilog2()..moved.table.period.ilog2()).rev() {
                *block = self.fold(block, 1 << bit);
            }
            block.zero = block.zero[..table.period.min(block.zero.len())].into();
        }
        Ok(Packed { table: moved.table.with_period(table.period.min(moved.table.period)), ..moved })
    }
}

/// For each result of a convolution, the element of its group's first channel at its window's place.
fn window_corners(input: &[usize], output: &[usize], stride: [usize; 2], groups: usize) -> Vec<usize> {
    let last = |dims: &[usize]| <[usize; 3]>::try_from(&dims[dims.len() - 3..]).expect("an image has three axes");
    let [channels, height, width] = last(input);
    let [maps, rows, columns] = last(output);
    let corner = |out: usize| {
        let image = out / (maps * rows * columns);
        let map = out / (rows * columns) % maps;
        let channel = image * channels + map / (maps / groups) * (channels / groups);
        let y = out / columns % rows * stride[0];
        let x = out % columns * stride[1];
        (channel * height + y.min(height.saturating_sub(1))) * width + x.min(width.saturating_sub(1))
    };
    (0..output.iter().product()).map(corner).collect()
}
