//! Sums and products, element by element.

use std::rc::Rc;

use cer_bundle::Recipe;
use cer_bundle::clear::Op as Tensor;

use super::value::{Packed, Table};
use super::{Packer, Result};
use crate::ckks::Op;
use crate::ckks::interpret::zip;
use crate::tensor::ValueId;

/// A factor below this is applied before the next sum or product: the bits that it wastes would cost more than a level.
const SMALLEST_FACTOR: f64 = 1.0 / (1 << 24) as f64;

/// The whole number that `x` is, but for rounding.
fn whole(x: f64) -> Option<f64> {
    Some(x.round()).filter(|whole| (x - whole).abs() <= f64::EPSILON * x.abs())
}

impl Packer<'_> {
    pub(super) fn binary(&mut self, op: &Tensor, a: ValueId, b: ValueId) -> Result<Packed> {
        let [x, y] = [a, b].map(|value| self.secret(value).map(|secret| secret.view(self.stretched(value))));
        let sign = if *op == Tensor::Sub { -1.0 } else { 1.0 };
        let y = y.map(|y| Packed { factor: sign * y.factor, ..y });
        let dims = self.shape(self.at).to_vec();
        let (x, clear, sign) = match (x, y) {
            (Some(x), Some(y)) => {
                let (x, y) = self.align(x, y, &dims)?;
                return Ok(if *op == Tensor::Mul { self.mul(x, y) } else { self.add(x, y) });
            }
            (Some(x), None) => (x, b, sign),
            (None, y) => (y.expect("the result is secret"), a, 1.0),
        };
        let uniform = self.uniform(clear);
        if let Some(scalar) =
            uniform.filter(|&scalar| *op == Tensor::Mul && scalar != 0.0 && !self.hints.varies(self.at))
        {
            return Ok(self.scale(x, scalar));
        }

        // Elements that share a slot must meet the same clear element.
        let elements = if uniform.is_some() { vec![0; x.table.slots.len()] } else { self.stretched(clear) };
        let mut met = vec![None; x.table.period];
        let agree = x.table.slots.iter().zip(&elements).all(|(&slot, at)| *met[slot as usize].get_or_insert(at) == at);
        let table = if agree { x.table.clone() } else { self.canonical(&dims)? };
        let x = self.move_to(x, &table);
        let table = Table { period: table.period.max(x.table.period), ..table };
        if *op != Tensor::Mul {
            return Ok(self.add_clear(x, clear, &table, elements, sign));
        }
        let (recipe, zero) = self.clear_recipe(clear, &table, elements, x.factor);
        Ok(self.mul_plain(&x, table, recipe, &zero))
    }

    /// Brings two tensors of one shape to slots that line up.
    pub(super) fn align(&mut self, x: Packed, y: Packed, dims: &[usize]) -> Result<(Packed, Packed)> {
        if x.table.serves(&y.table) || y.table.serves(&x.table) {
            return Ok((x, y));
        }
        let own = [&x, &y].map(|value| value.table.is_injective().then(|| value.table.clone()));
        let canonical = self.canonical(dims);
        let cost = |table: &Table| {
            let [(first, x_depth), (second, y_depth)] = [&x, &y].map(|value| self.moving_cost(value, table));
            first + second + f64::from(x_depth.max(y_depth)) * super::arrange::LEVEL
        };
        let candidates = own.into_iter().flatten().chain(canonical.as_ref().ok().cloned());
        let cheapest = candidates.map(|table| (cost(&table), table)).min_by(|a, b| a.0.total_cmp(&b.0));
        let table = cheapest.map_or(canonical, |(_, table)| Ok(table))?;
        Ok((self.move_to(x, &table), self.move_to(y, &table)))
    }

    /// The table of a result of two tensors that line up.
    fn joint(x: &Packed, y: &Packed) -> Table {
        if x.table.period >= y.table.period { x.table.clone() } else { y.table.clone() }
    }

    pub(super) fn mul(&mut self, x: Packed, y: Packed) -> Packed {
        let [x, y] = [x, y].map(|value| {
            if !self.tidy || value.is_clean() {
                return self.settle(value);
            }
            let (table, gaps) = (value.table.clone(), value.table.gaps());
            let map =
                (0..table.period).filter(|&slot| !gaps[slot]).map(|slot| (slot, 0)).collect::<cer_bundle::IndexMap>();
            let mask = Recipe { source: None, map: map.into(), period: table.period, factor: value.factor };
            self.mul_plain(&value, table, mask, &gaps)
        });
        Packed {
            node: self.emit(Op::Mul, &[x.node.min(y.node), x.node.max(y.node)]),
            table: Self::joint(&x, &y),
            zero: Rc::new(zip(&x.zero, &y.zero, |a, b| a || b)),
            factor: x.factor * y.factor,
            depth: x.depth.max(y.depth) + 1,
        }
    }

    /// The factors must be made equal: by a whole number for nothing, or else by a level of the shallower term.
    pub(super) fn add(&mut self, x: Packed, y: Packed) -> Packed {
        let [mut x, mut y] = [x, y].map(|value| self.settle(value));
        let ratio = (y.factor / x.factor).abs();
        let keep_x = match (whole(ratio), whole(1.0 / ratio)) {
            (Some(_), _) => true,
            (_, Some(_)) => false,
            _ => x.depth > y.depth || x.depth == y.depth && ratio < 1.0,
        };
        if !keep_x {
            std::mem::swap(&mut x, &mut y);
        }
        let ratio = y.factor / x.factor;
        let y = match whole(ratio.abs()) {
            Some(count) => self.mul_integer(y, count),
            None => self.mul_scalar(y, ratio.abs()),
        };
        Packed {
            node: self.emit(if ratio < 0.0 { Op::Sub } else { Op::Add }, &[x.node, y.node]),
            table: Self::joint(&x, &y),
            zero: Rc::new(zip(&x.zero, &y.zero, |a, b| a && b)),
            factor: x.factor,
            depth: x.depth.max(y.depth),
        }
    }

    /// Adds `sign` times these elements of a clear value at the table's slots, which become the result's.
    pub(super) fn add_clear(
        &mut self,
        x: Packed,
        clear: ValueId,
        table: &Table,
        elements: Vec<usize>,
        sign: f64,
    ) -> Packed {
        let x = self.settle(x);
        let (recipe, zero) = self.clear_recipe(clear, table, elements, sign / x.factor);
        let (plain, zero) = (self.plaintext(recipe), zip(&x.zero, &zero, |a, b| a && b));
        let table = Table { slots: table.slots.clone(), period: zero.len() };
        Packed { node: self.emit(Op::AddPlain(plain), &[x.node]), table, zero: Rc::new(zero), ..x }
    }

    /// The recipe has taken the tensor's factor.
    fn mul_plain(&mut self, x: &Packed, table: Table, recipe: Recipe, zero: &[bool]) -> Packed {
        let (plain, zero) = (self.plaintext(recipe), Rc::new(zip(&x.zero, zero, |a, b| a || b)));
        Packed { node: self.emit(Op::MulPlain(plain), &[x.node]), table, zero, factor: 1.0, depth: x.depth + 1 }
    }

    /// The tensor times a scalar, at no level: a whole number is applied now, and what is left waits.
    pub(super) fn scale(&mut self, x: Packed, scalar: f64) -> Packed {
        let x = if (x.factor * scalar).is_normal() { x } else { self.settle(x) };
        let factor = x.factor * scalar;
        match whole(factor) {
            Some(count) if count != 0.0 => Packed { factor: count.signum(), ..self.mul_integer(x, count.abs()) },
            _ if factor.is_normal() => {
                Packed { factor: factor / factor.abs().ceil(), ..self.mul_integer(x, factor.abs().ceil()) }
            }
            _ => Packed { factor: 1.0, ..self.mul_scalar(x, factor) },
        }
    }

    fn settle(&mut self, x: Packed) -> Packed {
        let factor = x.factor;
        if factor.abs() >= SMALLEST_FACTOR { x } else { Packed { factor: 1.0, ..self.mul_scalar(x, factor) } }
    }

    /// Multiplies the slots, and leaves the factor to the caller.
    fn mul_integer(&mut self, x: Packed, count: f64) -> Packed {
        if count == 1.0 {
            return x;
        }
        let plain = self.plaintext(Recipe::constant(count));
        Packed { node: self.emit(Op::MulInteger(plain), &[x.node]), ..x }
    }

    /// Multiplies the slots, and leaves the factor to the caller.
    fn mul_scalar(&mut self, x: Packed, scalar: f64) -> Packed {
        let plain = self.plaintext(Recipe::constant(scalar));
        Packed { node: self.emit(Op::MulPlain(plain), &[x.node]), depth: x.depth + 1, ..x }
    }
}
