//! Where the elements of a tensor lie among the slots.
//!
//! A layout is made for one sample, as some *blocks* of slots. Two things then make them share ciphertexts.
//! - With several *lanes*, each slot becomes so many neighbours, one for each sample of a *group*. Every rotation is by
//!   whole multiples of that, so the samples never meet.
//! - The slots are real, so a ciphertext has room for as many again in its [`Imaginary`] parts.

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::{IndexMap, Run};

/// Where each element lies, in row-major order: position `i` is slot `i % period` of block `i / period`. The slots of a
/// block repeat every `period`, a power of two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(rename = "ciphertexts")]
    pub blocks: usize,
    pub period: usize,
    /// Empty if there are `diagonals`.
    map: IndexMap,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    diagonals: Option<Diagonals>,
    /// A power of two.
    #[serde(default = "one_lane", skip_serializing_if = "is_one_lane")]
    pub lanes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imaginary: Option<Imaginary>,
}

/// What the imaginary parts of the slots hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Imaginary {
    /// The blocks go in *pairs*: ciphertext `k` is block `2k` plus `i` times block `2k + 1`.
    Pairs,
    /// The samples go as *twins*: lane `l` is sample `2l` plus `i` times sample `2l + 1`.
    Twins,
}

pub(super) fn one_lane() -> usize {
    1
}

pub(super) fn is_one_lane(lanes: &usize) -> bool {
    *lanes == 1
}

/// A tall matrix, with a slot for each row. Its columns are cut into pieces of `width`, and each block has one
/// wrapped diagonal of one piece of `period` rows. The blocks of two such bands of rows take turns, so they can be paired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagonals {
    pub rows: usize,
    pub columns: usize,
    /// A power of two, and at most the period.
    pub width: usize,
}

impl Diagonals {
    /// The blocks of one band of rows.
    pub fn per_band(self) -> usize {
        self.columns.next_multiple_of(self.width)
    }

    /// The number of the block whose slot `s` has column `(s + diagonal) % width` of piece `diagonal / width`.
    pub fn block(self, band: usize, diagonal: usize, period: usize) -> usize {
        if self.rows > period { (band / 2 * self.per_band() + diagonal) * 2 + band % 2 } else { diagonal }
    }

    /// An odd band at the end has an empty one for its partner.
    fn blocks(self, period: usize) -> usize {
        self.per_band() * if self.rows > period { self.rows.div_ceil(2 * period) * 2 } else { 1 }
    }

    pub fn position(self, row: usize, column: usize, period: usize) -> usize {
        let inside = self.width - 1;
        let diagonal = column & !inside | column.wrapping_sub(row) & inside;
        self.block(row / period, diagonal, period) * period + row % period
    }
}

impl Layout {
    pub const MAX_BLOCKS: usize = 1 << 16;

    pub fn new(period: usize, positions: impl IntoIterator<Item = usize>) -> Self {
        let map: IndexMap = positions.into_iter().zip(0..).collect();
        let blocks = map.pairs().map(|(position, _)| position / period + 1).max().unwrap_or(0);
        Self { blocks, period, map, diagonals: None, lanes: 1, imaginary: None }
    }

    pub fn by_diagonals(period: usize, diagonals: Diagonals) -> Self {
        Self { blocks: diagonals.blocks(period), diagonals: Some(diagonals), ..Self::new(period, []) }
    }

    /// Of a table: its rows lie side by side, and each column takes a power of two of the slots, or whole ciphertexts.
    pub fn by_columns(shape: &[usize], slots: usize) -> Self {
        let rows = shape.first().copied().unwrap_or(1);
        let columns: usize = shape.iter().skip(1).product();
        let height = rows.next_power_of_two().min(rows.next_multiple_of(slots));
        let period = (height * columns).next_power_of_two().min(slots);
        // Blocks are numbered as they first appear in row-major order.
        let across = (height.min(slots) * columns).div_ceil(slots);
        let position =
            move |row: usize, column: usize| row / slots * across * slots + column * height.min(slots) + row % slots;
        Self::new(period, (0..rows).flat_map(|row| (0..columns).map(move |column| position(row, column))))
    }

    pub fn is_paired(&self) -> bool {
        self.imaginary == Some(Imaginary::Pairs)
    }

    pub fn ciphertexts(&self) -> usize {
        self.blocks.div_ceil(1 + usize::from(self.is_paired()))
    }

    /// The most samples in a group.
    pub fn group_size(&self) -> usize {
        self.lanes.saturating_mul(1 + usize::from(self.imaginary == Some(Imaginary::Twins)))
    }

    /// Of a ciphertext, with all its lanes.
    pub fn full_period(&self) -> usize {
        self.period * self.lanes
    }

    /// Of each element.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        let of_matrix = move |matrix: Diagonals| {
            let row = move |row| (0..matrix.columns).map(move |column| matrix.position(row, column, self.period));
            (0..matrix.rows).flat_map(row)
        };
        self.map.pairs().map(|(position, _)| position).chain(self.diagonals.into_iter().flat_map(of_matrix))
    }

    /// One period of each block, with zeros where no element lies.
    pub fn scatter(&self, elements: &[f64]) -> Vec<f64> {
        let mut slots = vec![0.0; self.blocks * self.period];
        self.positions().zip(elements).for_each(|(position, &element)| slots[position] = element);
        slots
    }

    /// The elements, from one period of each block.
    pub fn gather<T: Copy>(&self, slots: &[T]) -> Vec<T> {
        self.positions().map(|position| slots[position]).collect()
    }

    /// The positions that hold no element.
    pub fn gaps(&self) -> impl Iterator<Item = usize> + use<> {
        let mut free = vec![true; self.blocks * self.period];
        self.positions().for_each(|position| free[position] = false);
        (0..free.len()).filter(move |&position| free[position])
    }

    /// One full period of a ciphertext, from what [`Layout::scatter`] gave for some samples. The first of them also
    /// stands for those that the group lacks, since zeros might break an assumption.
    pub fn interleave(&self, ciphertext: usize, samples: &[&[f64]]) -> Vec<Complex64> {
        let value = |sample: usize, block: usize, slot: usize| {
            samples.get(sample).unwrap_or(&samples[0]).get(block * self.period + slot).copied().unwrap_or(0.0)
        };
        let both = |at: usize| {
            let (slot, lane) = (at / self.lanes, at % self.lanes);
            match self.imaginary {
                None => [value(lane, ciphertext, slot), 0.0],
                Some(Imaginary::Pairs) => [0, 1].map(|part| value(lane, 2 * ciphertext + part, slot)),
                Some(Imaginary::Twins) => [0, 1].map(|part| value(2 * lane + part, ciphertext, slot)),
            }
        };
        (0..self.full_period()).map(both).map(|[re, im]| Complex64::new(re, im)).collect()
    }

    /// One period of each block of one sample, from one full period of each ciphertext. Where the imaginary parts are
    /// in use, the blocks come out real.
    pub fn sample(&self, sample: usize, slots: &[Complex64]) -> Vec<Complex64> {
        let block = |block: usize| {
            let (ciphertext, lane, part) = match self.imaginary {
                None => (block, sample, None),
                Some(Imaginary::Pairs) => (block / 2, sample, Some(block % 2)),
                Some(Imaginary::Twins) => (block, sample / 2, Some(sample % 2)),
            };
            let own = slots[ciphertext * self.full_period() + lane..].iter().step_by(self.lanes).take(self.period);
            own.map(move |&slot| part.map_or(slot, |part| [slot.re, slot.im][part].into()))
        };
        (0..self.blocks).flat_map(block).collect()
    }

    /// It takes a step for each run, and none for each element.
    pub(crate) fn is_valid(&self, slots: usize, elements: usize) -> bool {
        let follow = |next: u64, &Run(_, _, first, step, count): &Run| {
            (u64::from(first) == next && (step == 1 || count == 1)).then_some(next + u64::from(count))
        };
        let is_listed = || {
            self.blocks <= elements
                && self.map.fits(self.blocks * self.period, elements)
                && self.map.runs().iter().try_fold(0, follow) == Some(elements as u64)
        };
        let is_matrix = |matrix: Diagonals| {
            matrix.rows.checked_mul(matrix.columns) == Some(elements)
                && (matrix.width.is_power_of_two() && matrix.width <= self.period)
                && self.map.runs().is_empty()
                && self.blocks == matrix.blocks(self.period)
        };
        (self.period.is_power_of_two() && self.lanes.is_power_of_two() && self.period <= slots / self.lanes)
            && (1..=Self::MAX_BLOCKS).contains(&self.blocks)
            && self.diagonals.map_or_else(is_listed, is_matrix)
    }
}
