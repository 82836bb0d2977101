//! `@` and `conv2d`.

use std::rc::Rc;

use cer_bundle::clear::Op as Tensor;

use super::layouts::Choice;
use super::map::{LinearMap, Weights};
use super::table::Table;
use super::terms::{Term, term};
use super::value::Packed;
use super::{Packer, Refusal, Result};
use crate::front::limits::MAX_TERMS;
use crate::tensor::ValueId;

/// Weights with this share of zeros are worth a product that leaves those out.
pub(super) const MOSTLY_ZEROS: f64 = 0.75;
/// A layout with so many slots for each element may be worth leaving before a product with a matrix.
const LEAST_SPARSITY: usize = 4;

/// The share of the weights that are zero.
pub(super) fn zeros(weights: &[f64]) -> f64 {
    weights.iter().filter(|&&weight| weight == 0.0).count() as f64 / weights.len() as f64
}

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
fn listed(op: &Tensor, [left, right]: [&[usize]; 2], secret: usize, most: usize) -> Vec<Term> {
    let mut terms = Vec::with_capacity(most);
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
        if let Some(&tall) = self.tall.get(&self.at) {
            return self.tall_product(tall);
        }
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
            (Some(x), None) => return self.weighted(op, [left, right], 0, &x, b, count),
            (None, y) => return self.weighted(op, [left, right], 1, &y.expect("the result is secret"), a, count),
        };
        let is_matrix = |dims: &[usize]| dims.len() >= 2 && dims[dims.len() - 2..].iter().all(|&dim| dim > 1);
        if *op == Tensor::MatMul && is_matrix(left) && is_matrix(right) && count > self.slots {
            return self.matrix_product(&x, &y, left, right);
        }
        let mut terms = listed(op, [left, right], 0, count);
        let products = if terms.len() == count { [dims, &[depth]].concat() } else { vec![terms.len()] };
        let x = x.view(terms.iter().map(|t| t.input as usize));
        let y = y.view(terms.iter().map(|t| t.weight as usize));
        let (x, y) = self.align(x, y, &products)?;
        let product = self.mul(x, y);
        terms.iter_mut().zip(0..).for_each(|(term, input)| *term = Term { input, weight: 0, ..*term });
        self.reduce(&product, &terms)
    }

    /// `x` with its elements side by side, if that makes a product with these terms cheaper.
    fn condensed(&mut self, x: &Packed, terms: &[Term]) -> Result<Option<Packed>> {
        let dense = Table::cut(0..x.table.cells.len(), self.slots);
        let map = LinearMap { x, terms, weights: Weights::Dense, clean: false };
        match self.choice(|packer| packer.choose_condensing(map, &packer.first_terms(terms), &dense))? {
            Choice::Condense(true) => {
                let in_place: Vec<_> = (0..dense.cells.len()).map(|element| term(element, element, 0)).collect();
                self.shortened(x, &in_place, &dense).map(Some)
            }
            Choice::Condense(false) => Ok(None),
            _ => Err(self.misfit()),
        }
    }

    /// The product of `x`, which is argument `secret`, with clear weights. It has at most `count` terms.
    fn weighted(
        &mut self,
        op: &Tensor,
        shapes: [&'a [usize]; 2],
        secret: usize,
        x: &Packed,
        clear: ValueId,
        count: usize,
    ) -> Result<Packed> {
        // Weights that are all equal are a sum and a scalar.
        let scalar = self.uniform(clear).filter(|&scalar| scalar != 0.0);
        let weights = match self.program[clear].constant() {
            _ if scalar.is_some() => Weights::Ones,
            // With a block for each element, a few zeros are not worth breaking up an integer matrix product.
            Some(values) if x.table.period == 1 && zeros(values.data()) < MOSTLY_ZEROS => Weights::Dense,
            Some(values) if values.data().contains(&0.0) => Weights::Sparse(values.data()),
            _ => Weights::Dense,
        };
        let is_sparse = x.table.blocks * x.table.period >= LEAST_SPARSITY * x.table.cells.len();
        let mut condensed = None;
        if *op == Tensor::MatMul && is_sparse && count >= self.slots && matches!(weights, Weights::Dense) {
            condensed = self.condensed(x, &listed(op, shapes, secret, count))?;
        }
        let x = condensed.as_ref().unwrap_or(x);
        let future = [self.hints.meets_secret(self.at), self.hints.enters_region(self.at)];
        let layer = Layer { op: op.clone(), shapes, secret, input: x.table.clone(), future };
        let layer = matches!(weights, Weights::Dense).then_some(layer);
        let map = match layer.as_ref().and_then(|layer| self.layers.get(layer)) {
            Some(map) => map.clone(),
            None => {
                let terms = listed(op, shapes, secret, count);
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
