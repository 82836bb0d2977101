//! Products of two secret matrices.

use cer_bundle::clear::{Op as Tensor, shape};
use cer_bundle::hashed::HashMap;

use super::choose::inner_products_pay;
use super::layouts::{Choice, Method};
use super::table::{Cell, Table};
use super::terms::{Term, sum_terms, term};
use super::value::{Block, Packed};
use super::{Packer, Result};
use crate::ckks::Op;
use crate::graph::Id;
use crate::tensor::{Def, Node, Program, is_secret_product};

/// The length of the inner axis, if the node is a product of secret matrices that is best made of inner products.
pub(super) fn long_inner_axis(program: &Program, node: &Node, slots: usize) -> Option<usize> {
    let (Def::Op(Tensor::MatMul, both), &[rows, columns]) = (&node.def, &node.shape[..]) else { return None };
    let &[_, length] = &program[both[0]].shape[..] else { return None };
    let is_matrix = rows > 1 && columns > 1 && is_secret_product(program, node);
    (is_matrix && inner_products_pay([rows, length, columns], slots)).then_some(length)
}

/// More sums than this are brought together in two stages, for fewer products with masks.
const ONE_STAGE: usize = 16;

/// Whether one rotation of each ciphertext takes the elements from the one table to the other.
fn is_shifted(own: &Table, other: &Table) -> bool {
    let shift = |(a, b): (&Cell, &Cell)| (a.block() == b.block()).then(|| a.slot().wrapping_sub(b.slot()));
    let mut shifts = own.cells.iter().zip(other.cells.iter()).map(shift);
    shifts.next().flatten().is_some_and(|first| shifts.all(|own| own == Some(first)))
}

impl Packer<'_> {
    /// Of two secret matrices, or batches of them.
    pub(super) fn matrix_product(&mut self, x: &Packed, y: &Packed, left: &[usize], right: &[usize]) -> Result<Packed> {
        let (&[rows, length], &[_, columns]) = (left, right) else { return self.shifted_product(x, y, left, right) };
        let row = |row: usize| x.view(row * length..(row + 1) * length);
        let column = |column: usize| y.view((column..).step_by(columns).take(length));
        let vectors: Vec<_> = (0..rows).map(row).chain((0..columns).map(column)).collect();
        let lie_alike =
            vectors[0].table.is_injective() && vectors.iter().all(|own| is_shifted(&own.table, &vectors[0].table));
        match self.choice(|packer| Ok(packer.choose_product([rows, length, columns], lie_alike)))? {
            Choice::Product(Method::Shifts) => self.shifted_product(x, y, left, right),
            Choice::Product(Method::InnerProducts) if lie_alike => self.inner_products(vectors, rows),
            _ => Err(self.misfit()),
        }
    }

    /// Each of the first `rows` vectors times each of the others. They lie alike, so one rotation lines each up.
    fn inner_products(&mut self, vectors: Vec<Packed>, rows: usize) -> Result<Packed> {
        let first = vectors[0].table.clone();
        let vectors = vectors.into_iter().map(|own| self.move_to(own, &first)).collect::<Result<Vec<_>>>()?;
        // A sum takes in all the slots, so one factor of each product must have zeros between its elements.
        let is_clean = [&vectors[..rows], &vectors[rows..]].map(|side| side.iter().all(Packed::is_clean));
        let must_mask = is_clean == [false; 2] || self.layouts.mask_operands;
        let masks = (0..vectors.len()).map(|at| must_mask && !is_clean[usize::from(at >= rows)]);
        let prepare = |(own, mask): (Packed, bool)| {
            let own = self.apart(own);
            if mask { self.mask(own) } else { self.settle(own) }
        };
        let vectors: Vec<_> = vectors.into_iter().zip(masks).map(prepare).collect();
        // A move with a mask may have taken in the factor of only some.
        let is_even =
            [&vectors[..rows], &vectors[rows..]].iter().all(|side| side.iter().all(|own| own.factor == side[0].factor));
        let even = |own: Packed| match own.factor {
            factor if is_even || factor == 1.0 => own,
            factor => Packed { factor: 1.0, ..self.mul_scalar(own, factor) },
        };
        let vectors: Vec<_> = vectors.into_iter().map(even).collect();
        let (left, right) = vectors.split_at(rows);
        // The two halves of a symmetric result are the same sums.
        let mut sums = Vec::new();
        let mut known = HashMap::default();
        let mut places = Vec::new();
        for (x, y) in left.iter().flat_map(|x| right.iter().map(move |y| (x, y))) {
            let pairs = x.blocks.iter().zip(&y.blocks).map(|(a, b)| [a.node.min(b.node), a.node.max(b.node)]);
            let products: Vec<_> = pairs.map(|pair| self.emit(Op::Mul, &pair)).collect();
            let sum = products.into_iter().reduce(|sum, product| self.emit(Op::Add, &[sum, product]));
            places.push(*known.entry(sum).or_insert_with(|| {
                sums.extend(sum);
                sums.len() - 1
            }));
        }
        let count = sums.len();
        let long = vectors.iter().map(|own| own.table.period).max().unwrap_or(1);
        let period = count.next_power_of_two().min(long);
        let mut depth = vectors.iter().map(|own| own.depth).max().unwrap_or(0) + 1;
        let mut stride = 1;
        while stride < period {
            let radix =
                if stride == 1 && period > ONE_STAGE { 1 << period.ilog2().div_ceil(2) } else { period / stride };
            sums = sums.chunks(radix).map(|group| self.interleaved_sums(group, radix, stride)).collect();
            stride *= radix;
            depth += 1;
        }
        let block = |(at, mut node): (usize, Id)| {
            for bit in (period.ilog2()..long.ilog2()).rev() {
                let rotated = self.emit(Op::Rotate(1 << bit), &[node]);
                node = self.emit(Op::Add, &[node, rotated]);
            }
            Block { node, zero: (0..period).map(|slot| at * period + slot >= count).collect() }
        };
        let blocks = sums.into_iter().enumerate().map(block).collect();
        let table = Table::keyed((0..count).map(|sum| (sum / period, sum % period))).0.with_period(period);
        let size = self.ranges[self.at.index()].magnitude();
        Ok(Packed { blocks, table, factor: left[0].factor * right[0].factor, depth, size }.view(places))
    }

    /// Up to `radix` ciphertexts as one, in a rotation for each. A slot whose number has the digit `j` at this stride takes,
    /// from ciphertext `j`, the sum of `radix` slots from its own on, a stride apart.
    fn interleaved_sums(&mut self, group: &[Id], radix: usize, stride: usize) -> Id {
        let with_digit = |digit: usize| (digit * stride..(digit + 1) * stride).map(|slot| (slot as u32, 0)).collect();
        let masks = self.plaintexts(None, (0..radix).map(with_digit).collect(), radix * stride, 1.0);
        let mut total = None;
        for turn in (0..radix).rev() {
            let plains = (0..group.len()).map(|own| masks[(own + turn) % radix].0).collect();
            let part = self.emit(Op::MulPlain(plains), group);
            let rotated = total.map(|total| self.emit(Op::Rotate(stride), &[total]));
            total = Some(rotated.map_or(part, |rotated| self.emit(Op::Add, &[rotated, part])));
        }
        total.expect("a radix is at least 2")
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
    pub(super) fn shortened(&mut self, x: &Packed, terms: &[Term], table: &Table) -> Result<Packed> {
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
