//! A linear map between slots: each block of the result is `fold(sum of diagonal * rotate(block of x, d))`.
//!
//! A *fold* over a bit of the slot's number adds to each slot the one that has this bit set too. Where no result's slot
//! has that bit, a term may be left at either, so terms that differ only there share a diagonal. Folding every bit from
//! some point to the top of the period shortens the period, and then diagonals matter only modulo the shorter one.

use cer_bundle::hashed::HashMap;

use super::table::{Cell, Numbering, Table};
use super::terms::Term;
use super::value::Packed;

/// What a linear map's route must know of its weights.
#[derive(Clone, Copy)]
pub(super) enum Weights<'a> {
    Ones,
    Dense,
    /// Known, and some are zero. A diagonal of zeros is left out.
    Sparse(&'a [f64]),
}

#[derive(Clone, Copy)]
pub(super) struct LinearMap<'a> {
    pub x: &'a Packed,
    pub terms: &'a [Term],
    pub weights: Weights<'a>,
    /// Whether all slots but the results' must be zero.
    pub clean: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Diagonal {
    pub from: usize,
    pub to: usize,
    /// Below the fold's modulus.
    pub steps: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub bits: usize,
    /// The input's period.
    pub period: usize,
    /// Diagonals count modulo this: the period, less the folded bits at its top.
    pub modulus: usize,
    /// The period before the folds.
    pub span: usize,
}

impl Fold {
    pub fn new(bits: usize, period: usize, table: &Table) -> Self {
        let modulus = (((period - 1) & !bits) + 1).next_power_of_two();
        Self { bits, period, modulus, span: period.max(table.period) }
    }

    /// Where a term from slot `from` to slot `to` is left, the top folds aside.
    fn near(self, from: usize, to: usize) -> usize {
        to + (from & self.bits & (self.modulus - 1))
    }

    pub fn diagonal(self, from: usize, to: usize) -> usize {
        from.wrapping_sub(self.near(from, to)) & (self.modulus - 1)
    }

    /// Where the term is left by a rotation of `steps`, which is its diagonal modulo the modulus.
    pub fn position(self, from: usize, to: usize, steps: usize) -> usize {
        let near = self.near(from, to);
        near + (from.wrapping_sub(near + steps) & (self.period - 1))
    }

    /// The period of the result. Without masks, the folds begin on the input's.
    pub fn result_period(self, masked: bool) -> usize {
        if masked && self.span > self.period { self.span } else { self.modulus }
    }
}

impl<'a> LinearMap<'a> {
    /// With no weights.
    pub fn moving(x: &'a Packed, terms: &'a [Term], clean: bool) -> Self {
        Self { x, terms, weights: Weights::Ones, clean }
    }

    pub fn is_weighted(&self) -> bool {
        !matches!(self.weights, Weights::Ones)
    }

    /// Gives up once it has found more than `most`.
    pub fn diagonals(&self, table: &Table, fold: Fold, most: usize) -> Vec<Diagonal> {
        let mut pairs = Numbering::new();
        // A bit for each diagonal between each pair of blocks.
        let mut seen = Vec::<u64>::new();
        let mut diagonals = Vec::new();
        let sources = &self.x.table.cells[..];
        let targets = &table.cells[..];
        let values = if let Weights::Sparse(values) = self.weights { values } else { &[] };
        for term in self.terms.iter().filter(|term| values.get(term.weight as usize) != Some(&0.0)) {
            let from = sources[term.input as usize];
            let to = targets[term.out as usize];
            let steps = fold.diagonal(from.slot(), to.slot());
            let bit = pairs.number((from.block() << u16::BITS | to.block()) as u32) * fold.modulus + steps;
            if seen.get(bit / 64).is_none_or(|word| word >> (bit % 64) & 1 == 0) {
                seen.resize((pairs.keys.len() * fold.modulus).div_ceil(64), 0);
                seen[bit / 64] |= 1 << (bit % 64);
                diagonals.push(Diagonal { from: from.block(), to: to.block(), steps });
                if diagonals.len() > most {
                    break;
                }
            }
        }
        diagonals
    }
}

/// Numbers the diagonals of a map as its terms first meet them.
pub(super) struct DiagonalNumbers {
    fold: Fold,
    pub diagonals: Vec<Diagonal>,
    known: HashMap<Diagonal, u32>,
    /// Some of those, by a cheap hash. Nearly every term finds its diagonal here.
    recent: Vec<(u64, u32)>,
}

impl DiagonalNumbers {
    const RECENT: usize = 1 << 13;
    /// Odd, so that the diagonals of neighbouring blocks fall far apart.
    const STRIDE: usize = 1237;

    pub fn new(fold: Fold) -> Self {
        Self { fold, diagonals: Vec::new(), known: HashMap::default(), recent: vec![(u64::MAX, 0); Self::RECENT] }
    }

    /// Of a term between these cells.
    #[inline(always)]
    pub fn number(&mut self, from: Cell, to: Cell) -> usize {
        let steps = self.fold.diagonal(from.slot(), to.slot());
        let key = (from.block() as u64) << 32 | (to.block() as u64) << 16 | steps as u64;
        let place = (steps + from.block() * Self::STRIDE) % Self::RECENT;
        if self.recent[place].0 != key {
            self.recent[place] = (key, self.look_up(Diagonal { from: from.block(), to: to.block(), steps }));
        }
        self.recent[place].1 as usize
    }

    #[inline(never)]
    fn look_up(&mut self, diagonal: Diagonal) -> u32 {
        *self.known.entry(diagonal).or_insert_with(|| {
            self.diagonals.push(diagonal);
            self.diagonals.len() as u32 - 1
        })
    }
}
