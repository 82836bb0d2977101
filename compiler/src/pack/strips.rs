//! A secret times a large clear matrix, in closed form: its terms are far too many to list.
//!
//! Each ciphertext holds a strip of `width` columns of all the rows, row after row. Every row meets the same weights, so
//! each diagonal has period `width`. A rotation carries the end of one row into the next, where a diagonal must be zero; so
//! two strips are joined by `2 * width - 1` diagonals, from `1 - width` to `width - 1`.
//!
//! Rows that fill a ciphertext are cut into *bands*, and a strip is then one column. Its diagonals are numbers, so the
//! product becomes [one of integer matrices](crate::ckks::matrices).

use std::collections::BTreeMap;
use std::sync::Arc;

use cer_bundle::hashed::HashMap;
use cer_bundle::{IndexMap, Recipe, Run};

use super::table::{MAX_BLOCKS, Table, padded_strides};
use super::value::{Block, Packed};
use super::{MAX_OPERATIONS, Order, Packer, Result, padded_size, strip_width};
use crate::ckks::Diagonal;
use crate::cost::relative::{BABY_STEP, GIANT_STEP};

use crate::tensor::thin::layer_terms;
use crate::tensor::{Kind, Node, Program, ValueId};

/// Listing the terms of a layer finds a few more layouts for it, and this many take about a second.
const MOST_LISTED: usize = 1 << 24;
/// Public weights have no zeros to look for, so with several rows fewer are worth listing.
const MOST_LISTED_PUBLIC: usize = 1 << 22;
/// Each baby step needs a key.
const MOST_BABY_STEPS: usize = 64;

/// Whether the node is a layer that is packed in strips, whatever the program's [`Order`].
pub fn needs_strips(program: &Program, node: &Node) -> bool {
    let terms = layer_terms(program, node);
    let is_public = || program[node.def.arguments()[1]].kind == Kind::Public;
    let has_rows = node.shape.iter().rev().skip(1).product::<usize>() > 1;
    terms > MOST_LISTED || terms > MOST_LISTED_PUBLIC && has_rows && is_public()
}

/// By the lengths of all axes but the last.
pub(super) type Widths = HashMap<Vec<usize>, usize>;

/// The layers that need strips and have the same rows all take one width, so that no value moves between two of them.
pub(super) fn widths(program: &Program, slots: usize) -> Widths {
    let mut widths = Widths::default();
    for node in program.nodes.iter().filter(|node| needs_strips(program, node)) {
        let (&inner, rows) = program[node.def.arguments()[0]].shape.split_last().expect("it has an axis");
        let width = widths.entry(rows.into()).or_default();
        *width = own_width(rows, inner.max(node.shape[rows.len()]), slots).max(*width);
    }
    widths
}

fn own_width(rows: &[usize], columns: usize, slots: usize) -> usize {
    (slots / padded_size(rows)).clamp(1, columns.next_power_of_two())
}

/// `rows` has the lengths of all axes but the last. The blocks are the strips of one band, then those of the next.
pub(super) fn table(rows: &[usize], columns: usize, width: usize, slots: usize) -> Table {
    let rows = Table::strided(rows, &padded_strides(rows, false), slots / width);
    let row =
        |band: usize, first: usize| (0..columns).map(move |column| ((band, column / width), first + column % width));
    Table::keyed(rows.cells.iter().flat_map(|cell| row(cell.block(), cell.slot() * width))).0
}

/// The shape of one product.
#[derive(Clone, Copy)]
struct Strips {
    width: usize,
    /// The columns of the argument and of the result.
    inner: usize,
    columns: usize,
    /// The argument's. Where it is `width`, there is one row, and rotations wrap round within it.
    period: usize,
}

impl Strips {
    /// The columns in one strip of so many.
    fn filled(self, strip: usize, columns: usize) -> usize {
        self.width.min(columns - strip * self.width)
    }

    /// Baby steps are shared by all strips of the result, and giant steps by all of the argument.
    fn baby_steps(self) -> usize {
        let diagonals = if self.period == self.width { self.width } else { 2 * self.width };
        let [from, to] = [self.inner, self.columns].map(|columns| columns.div_ceil(self.width) as f64);
        let cost = |babies: &usize| from * *babies as f64 * BABY_STEP + to * (diagonals / babies) as f64 * GIANT_STEP;
        let counts = (0..=self.width.min(MOST_BABY_STEPS).ilog2()).map(|bits| 1 << bits);
        counts.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("1 is a count")
    }

    /// The weights that go to one strip of the result. A diagonal's argument is the number of its strip.
    fn diagonals(self, to: usize) -> BTreeMap<Diagonal, IndexMap> {
        let Self { width, inner, columns, period } = self;
        let babies = self.baby_steps();
        let mut diagonals = BTreeMap::<_, IndexMap>::new();
        for from in 0..inner.div_ceil(width) {
            let [taken, made] = [self.filled(from, inner), self.filled(to, columns)].map(|count| count as isize);
            for offset in 1 - made..taken {
                let steps = offset.rem_euclid(period as isize) as usize;
                let giant = steps - steps % babies;
                let diagonal = Diagonal { giant: giant as u32, argument: from as u32, baby: (steps % babies) as u32 };
                let map = diagonals.entry(diagonal).or_default();
                let column = (-offset).max(0);
                let count = (made.min(taken - offset) - column) as usize;
                let weight = (from * width + (column + offset) as usize) * columns + to * width + column as usize;
                // The giant step comes after the product, so the plaintext is rotated back by as much, and may wrap round.
                let slot = (column as usize + giant) & (width - 1);
                let before = count.min(width - slot);
                let run = |slot: usize, done: usize, count: usize| {
                    Run(slot as u32, 1, (weight + done * (columns + 1)) as u32, columns as i32 + 1, count as u32)
                };
                map.push_run(run(slot, 0, before));
                map.push_run(run(0, before, count - before));
            }
        }
        diagonals
    }
}

impl Packer<'_> {
    /// Whether the value being packed is one for [`Packer::strips_product`].
    pub(super) fn takes_strips(&self, a: ValueId, b: ValueId) -> bool {
        let node = &self.program[self.at];
        let in_strips = self.layouts.order == Order::Strips && self.width_of_strips(self.shape(a)).is_some();
        let is_public_layer = layer_terms(self.program, node) > 0 && self.program[b].kind == Kind::Public;
        needs_strips(self.program, node) || is_public_layer && in_strips
    }

    /// Under [`Order::Strips`], unless the tensor lies row after row.
    pub(super) fn width_of_strips(&self, dims: &[usize]) -> Option<usize> {
        self.widths.get(dims.split_last()?.1).copied().or_else(|| strip_width(dims, self.slots))
    }

    pub(super) fn strips_product(&mut self, a: ValueId, b: ValueId) -> Result<Packed> {
        let (&inner, rows) = self.shape(a).split_last().expect("it has an axis");
        let columns = self.shape(b)[1];
        let width = self.widths.get(rows).copied().unwrap_or_else(|| own_width(rows, inner.max(columns), self.slots));
        let strips = |columns: usize| columns.div_ceil(width);
        let bands = Table::strided(rows, &padded_strides(rows, false), self.slots).blocks;
        // Each diagonal is a product and a sum.
        if bands * strips(inner.max(columns)) > MAX_BLOCKS || 2 * bands * strips(inner) * columns > MAX_OPERATIONS {
            return Err(self.too_large());
        }
        let wanted = table(rows, inner, width, self.slots);
        let table = table(rows, columns, width, self.slots);
        let x = self.secret(a).expect("it is a layer");
        let x = self.move_to(x, &wanted)?;
        let period = x.table.period.max(self.slots.min(padded_size(rows) * width));
        let shape = Strips { width, inner, columns, period };
        let weights = self.export(b);
        let known = self.program[b].constant();
        let is_zero = |map: &IndexMap| known.is_some_and(|known| map.pairs().all(|(_, at)| known.data()[at] == 0.0));
        let mut weigh = |to: usize| {
            let plain = |(diagonal, map)| {
                let recipe = Recipe { source: Some(weights), map: Arc::new(map), period: width, factor: x.factor };
                (diagonal, self.plaintext(recipe))
            };
            shape.diagonals(to).into_iter().filter(|(_, map)| !is_zero(map)).map(plain).collect()
        };
        let diagonals: Vec<Vec<_>> = (0..strips(columns)).map(&mut weigh).collect();

        // The argument's own number for each block of `wanted`.
        let mut moved = vec![0; wanted.blocks];
        wanted.cells.iter().zip(x.table.cells.iter()).for_each(|(cell, own)| moved[cell.block()] = own.block());
        let mut blocks = Vec::new();
        for band in moved.chunks(strips(inner)) {
            let sources: Vec<_> = band.iter().map(|&block| &x.blocks[block]).collect();
            // A row that holds no elements gives zeros if it has zeros.
            let is_empty = |first: usize| sources.iter().all(|x| (first..first + width).all(|slot| x.is_zero_at(slot)));
            let empty: Vec<_> = (0..period).step_by(width).map(is_empty).collect();
            let nodes: Vec<_> = sources.iter().map(|source| source.node).collect();
            for (to, diagonals) in diagonals.iter().enumerate() {
                let zero = (0..period).map(|slot| slot % width >= shape.filled(to, columns) || empty[slot / width]);
                let node = self.linear(&nodes, diagonals.clone());
                blocks.push(node.map_or_else(|| self.zero_block(), |node| Block { node, zero: zero.collect() }));
            }
        }
        Ok(Packed { blocks, table: table.with_period(period), factor: 1.0, depth: x.depth + 1, size: x.size })
    }
}
