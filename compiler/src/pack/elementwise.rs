//! Sums and products, element by element.

use cer_bundle::Recipe;
use cer_bundle::clear::Op as Tensor;

use super::layouts::{Choice, Meeting};
use super::table::Table;
use super::terms::term;
use super::value::{Block, Packed};
use super::{Packer, Result};
use crate::ckks::Op;
use crate::ckks::slots::zip;
use crate::tensor::ValueId;

/// A factor is applied once it is this much smaller than 1 and than the tensor: its plaintext would soon need a larger
/// scale than the noise does.
const SMALLEST_FACTOR: f64 = 1.0 / (1 << 20) as f64;

/// For [`Packer::beside_deeper`]: the ratio of the periods, and the difference in levels.
const LONGER: usize = 8;
const DEEPER: u32 = 16;

/// The whole number that `x` is, but for rounding.
fn whole(x: f64) -> Option<f64> {
    Some(x.round()).filter(|whole| (x - whole).abs() <= 2.0 * f64::EPSILON * x.abs())
}

/// The table of a result of two tensors whose slots line up, and the two blocks that each of its blocks is made from.
fn joint(x: &Packed, y: &Packed) -> (Table, Vec<(usize, usize)>) {
    let cells = x.table.cells.iter().zip(y.table.cells.iter());
    let (table, pairs) = Table::keyed(cells.map(|(a, b)| ((a.block(), b.block()), a.slot().max(b.slot()))));
    (table.with_period(x.table.period.max(y.table.period)), pairs)
}

impl Packer<'_> {
    pub(super) fn binary(&mut self, op: &Tensor, a: ValueId, b: ValueId) -> Result<Packed> {
        let dims = self.shape(self.at);
        let stretch =
            |value, secret: Packed| if self.shape(value) == dims { secret } else { secret.view(self.stretched(value)) };
        let [x, y] = [a, b].map(|value| self.secret(value).map(|secret| stretch(value, secret)));
        let sign = if *op == Tensor::Sub { -1.0 } else { 1.0 };
        let (x, clear, sign) = match (x, y.map(|y| Packed { factor: sign * y.factor, ..y })) {
            (Some(x), Some(y)) => {
                let x = if self.hints.waits_for_sum(a) { self.padded(a, &x, &y)? } else { x };
                let y = if self.hints.waits_for_sum(b) { self.padded(b, &y, &x)? } else { y };
                let (x, y) = match [self.at, a, b].map(|value| self.hints.is_fed_back(value)) {
                    [true, true, false] => (x, self.like_an_input(y)?),
                    [true, false, true] => (self.like_an_input(x)?, y),
                    _ => (x, y),
                };
                let x = self.beside_deeper(x, &y)?;
                let y = self.beside_deeper(y, &x)?;
                let (x, y) = self.align(x, y, dims)?;
                if *op == Tensor::Mul {
                    return Ok(self.mul(x, y));
                }
                // The shallower term has a level to spare for the mask that a region would else put on the sum.
                let [x, y] = match self.hints.enters_region(self.at) {
                    true if x.depth < y.depth && !x.is_clean() && y.is_clean() => [self.mask(x), y],
                    true if y.depth < x.depth && !y.is_clean() && x.is_clean() => [x, self.mask(y)],
                    _ => [x, y],
                };
                return Ok(self.add(x, y));
            }
            (Some(x), None) => (x, b, sign),
            (None, y) => (y.expect("the result is secret"), a, 1.0),
        };
        let uniform = self.uniform(clear);
        if let Some(scalar) =
            uniform.filter(|&scalar| *op == Tensor::Mul && scalar != 0.0 && !self.hints.varies(self.at))
        {
            return Ok(if self.hints.in_region(self.at) { self.scale_now(x, scalar) } else { self.scale(x, scalar) });
        }

        // Elements that share a cell must meet the same clear element.
        let mut met = vec![None; if uniform.is_some() { 0 } else { x.table.blocks * x.table.period }];
        let agrees = |(&cell, at): (_, usize)| *met[x.table.index(cell)].get_or_insert(at as u32) == at as u32;
        let agree = uniform.is_some() || x.table.cells.iter().zip(self.stretched(clear)).all(agrees);
        let x = if agree { x } else { self.spread(x, dims)? };
        let places = x.table.by_block(self.stretched(clear));
        Ok(if *op == Tensor::Mul {
            self.mul_clear(x, Some(clear), places)
        } else {
            self.add_clear(x, clear, places, sign)
        })
    }

    /// A few elements of a long vector would give their period to all that they meet, and to its bootstraps. So if they have
    /// waited for a far deeper value with a short one, they take its layout.
    fn beside_deeper(&mut self, x: Packed, other: &Packed) -> Result<Packed> {
        let is_long = x.table.period >= LONGER * other.table.period && other.table.is_injective();
        if !is_long || x.depth + DEEPER > other.depth || other.table.blocks > 1 || self.hints.is_fed_back(self.at) {
            return Ok(x);
        }
        let in_place: Vec<_> = (0..x.table.cells.len()).map(|element| term(element, element, 0)).collect();
        self.shortened(&x, &in_place, &other.table)
    }

    /// The tensor with a cell of its own for each element.
    pub(super) fn spread(&mut self, x: Packed, dims: &[usize]) -> Result<Packed> {
        let table = self.usual(dims)?;
        let x = self.move_to(x, &table)?;
        let cells = x.table.cells.iter().zip(table.cells.iter());
        let (own, pairs) = Table::keyed(cells.map(|(from, to)| ((from.block(), to.block()), to.slot())));
        let blocks = pairs.iter().map(|&(from, _)| x.blocks[from].clone()).collect();
        Ok(Packed { blocks, table: own.with_period(own.period.max(x.table.period)), ..x })
    }

    /// Brings two tensors of one shape to slots that line up.
    pub(super) fn align(&mut self, x: Packed, y: Packed, dims: &[usize]) -> Result<(Packed, Packed)> {
        let enough =
            (x.table.blocks + y.table.blocks).max(super::MOST_PADDING * x.table.cells.len().div_ceil(self.slots));
        if (x.table.serves(&y.table) || y.table.serves(&x.table))
            && (x.table == y.table || joint(&x, &y).0.blocks <= enough)
        {
            return Ok((x, y));
        }
        let usual = self.usual(dims)?;
        let table = match self.choice(|packer| Ok(packer.choose_meeting(&x, &y, &usual)))? {
            Choice::Meet(Meeting::Left) => x.table.clone(),
            Choice::Meet(Meeting::Right) => y.table.clone(),
            Choice::Meet(Meeting::Usual) => usual,
            _ => return Err(self.misfit()),
        };
        Ok((self.move_to(x, &table)?, self.move_to(y, &table)?))
    }

    /// The tensor with zeros between its elements.
    pub(super) fn mask(&mut self, x: Packed) -> Packed {
        let places = x.table.by_block(0..);
        self.mul_clear(x, None, places)
    }

    pub(super) fn mul(&mut self, x: Packed, y: Packed) -> Packed {
        let [x, y] = [x, y].map(|value| self.apart(value));
        let least = if x.waste() * y.waste() < SMALLEST_FACTOR { SMALLEST_FACTOR.sqrt() } else { 0.0 };
        let [x, y] = [x, y].map(|value| {
            if self.layouts.mask_operands && !value.is_clean() {
                self.mask(value)
            } else {
                self.settle_below(value, least)
            }
        });
        let (table, pairs) = joint(&x, &y);
        let product = |(a, b): (usize, usize)| {
            let a = &x.blocks[a];
            let b = &y.blocks[b];
            Block {
                node: self.emit(Op::Mul, &[a.node.min(b.node), a.node.max(b.node)]),
                zero: zip(&a.zero, &b.zero, |a, b| a || b).into(),
            }
        };
        Packed {
            blocks: pairs.into_iter().map(product).collect(),
            table,
            factor: x.factor * y.factor,
            depth: x.depth.max(y.depth) + 1,
            size: x.size * y.size,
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
        let (table, pairs) = joint(&x, &y);
        let op = if ratio < 0.0 { Op::Sub } else { Op::Add };
        let blocks = pairs.into_iter().map(|(a, b)| self.sum_blocks(op.clone(), &x.blocks[a], &y.blocks[b])).collect();
        Packed { blocks, table, factor: x.factor, depth: x.depth.max(y.depth), size: x.size + y.size }
    }

    pub(super) fn sum_blocks(&mut self, op: Op, a: &Block, b: &Block) -> Block {
        match (a.is_zero(), b.is_zero()) {
            (_, true) => a.clone(),
            (true, _) if op == Op::Add => b.clone(),
            _ => Block { node: self.emit(op, &[a.node, b.node]), zero: zip(&a.zero, &b.zero, |a, b| a && b).into() },
        }
    }

    /// Adds `sign` times these elements of a clear value at these slots of each block.
    pub(super) fn add_clear(&mut self, x: Packed, clear: ValueId, places: Vec<Vec<(u32, u32)>>, sign: f64) -> Packed {
        let x = self.settle(x);
        let plaintexts = self.plaintexts(Some(clear), places, x.table.period, sign / x.factor);
        let sum = |(block, (plain, zero)): (&Block, (_, std::rc::Rc<[bool]>))| match zero.iter().all(|&zero| zero) {
            true => block.clone(),
            false => Block {
                node: self.emit(Op::AddPlain(plain), &[block.node]),
                zero: zip(&block.zero, &zero, |a, b| a && b).into(),
            },
        };
        Packed { blocks: x.blocks.iter().zip(plaintexts).map(sum).collect(), ..x }
    }

    /// A plaintext is rounded to about the root of its period, so tiny gains for huge slots would keep few digits. A scalar
    /// is rounded to a half. For a level, one then takes so much of the gain that both keep as many. Gains are tiny below `tiny`.
    pub(super) fn eased(&mut self, x: Packed, clear: Option<ValueId>, tiny: f64) -> Packed {
        let are_huge = x.size * tiny > x.factor.abs();
        if !are_huge {
            return x;
        }
        let least = |clear: ValueId| {
            self.ranges[clear.index()].magnitudes().map(|size| if size > 0.0 { size } else { f64::MAX }).min()
        };
        let gain = x.factor.abs() * clear.map_or(1.0, least);
        if !(f64::MIN_POSITIVE..tiny).contains(&gain) {
            return x;
        }
        let scalar = (gain / (x.table.period as f64).sqrt()).sqrt();
        Packed { factor: x.factor / scalar, ..self.mul_scalar(x, scalar) }
    }

    pub(super) fn mul_clear(&mut self, x: Packed, clear: Option<ValueId>, places: Vec<Vec<(u32, u32)>>) -> Packed {
        let x = self.eased(x, clear, SMALLEST_FACTOR);
        let plaintexts = self.plaintexts(clear, places, x.table.period, x.factor);
        let product = |(block, (plain, zero)): (&Block, (_, std::rc::Rc<[bool]>))| Block {
            node: self.emit(Op::mul_plain(plain), &[block.node]),
            zero: zip(&block.zero, &zero, |a, b| a || b).into(),
        };
        Packed {
            blocks: x.blocks.iter().zip(plaintexts).map(product).collect(),
            table: x.table,
            factor: 1.0,
            depth: x.depth + 1,
            size: x.size,
        }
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

    /// The tensor times a scalar, with no factor left but a sign. It takes a level unless the factor is whole.
    pub(super) fn scale_now(&mut self, x: Packed, scalar: f64) -> Packed {
        let factor = x.factor * scalar;
        match whole(factor) {
            Some(count) if count != 0.0 => Packed { factor: count.signum(), ..self.mul_integer(x, count.abs()) },
            _ => Packed { factor: 1.0, ..self.mul_scalar(x, factor) },
        }
    }

    pub(super) fn settle(&mut self, x: Packed) -> Packed {
        self.settle_below(x, SMALLEST_FACTOR)
    }

    /// Applies the factor, for a level, if its share of 1 and of the tensor's size is below `least`.
    fn settle_below(&mut self, x: Packed, least: f64) -> Packed {
        let factor = x.factor;
        if x.waste() >= least { x } else { Packed { factor: 1.0, ..self.mul_scalar(x, factor) } }
    }

    /// Multiplies the slots, and leaves the factor to the caller.
    fn mul_integer(&mut self, x: Packed, count: f64) -> Packed {
        if count == 1.0 {
            return x;
        }
        let plain = self.plaintext(Recipe::constant(count));
        self.each_block(x, &Op::MulInteger(plain))
    }

    /// Multiplies the slots, and leaves the factor to the caller.
    pub(super) fn mul_scalar(&mut self, x: Packed, scalar: f64) -> Packed {
        let plain = self.plaintext(Recipe::constant(scalar));
        Packed { depth: x.depth + 1, ..self.each_block(x, &Op::mul_plain(plain)) }
    }

    fn each_block(&mut self, mut x: Packed, op: &Op) -> Packed {
        x.blocks.iter_mut().for_each(|block| block.node = self.emit(op.clone(), &[block.node]));
        x
    }
}
