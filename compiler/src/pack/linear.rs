//! Linear maps: products with clear tensors, sums, and moves between layouts.

use super::diagonals::Routed;
use super::layouts::Choice;
use super::map::{LinearMap, Weights};
use super::table::{Cell, Table};
use super::targets::Anchors;
use super::terms::{Term, term};
use super::value::Packed;
use super::{MAX_OPERATIONS, Packer, Result};
use crate::tensor::ValueId;

impl Packer<'_> {
    /// A sum whose results may each stay where its first term is.
    pub(super) fn reduce(&mut self, x: &Packed, terms: &[Term]) -> Result<Packed> {
        let routed = self.route(LinearMap::moving(x, terms, false), self.first_terms(terms))?;
        Ok(self.diagonals(x, None, &routed))
    }

    /// For each result, the element in its first term.
    pub(super) fn first_terms(&self, terms: &[Term]) -> Vec<usize> {
        let mut firsts = vec![0; self.shape(self.at).iter().product()];
        terms.iter().rev().for_each(|term| firsts[term.out as usize] = term.input as usize);
        firsts
    }

    /// The map, to the layout that is chosen for it. `anchors` has, for each result, the element that it could replace.
    pub(super) fn route(&mut self, map: LinearMap, anchors: Vec<usize>) -> Result<Routed> {
        let anchors = (!map.terms.is_empty()).then(|| Anchors::new(map.x.view(anchors).table));
        let choice = self.choice(|packer| packer.choose_result(map, anchors.as_ref()))?;
        let Choice::Result(target, route) = choice else { return Err(self.misfit()) };
        let table = self.target_table(target, anchors.as_ref())?;
        Routed::new(map, table, route, MAX_OPERATIONS).ok_or_else(|| self.too_large())
    }

    /// Puts each term's element of `x` in its result's cell, and zero in the cells of results with no term; with
    /// `clean`, zero in all other slots too.
    pub(super) fn gather(&mut self, x: &Packed, terms: &[Term], table: &Table, clean: bool) -> Result<Packed> {
        self.gather_weighted(x, terms, None, table, clean)
    }

    /// As [`Packer::gather`], with each term times its element of some clear `weights`.
    pub(super) fn gather_weighted(
        &mut self,
        x: &Packed,
        terms: &[Term],
        weights: Option<ValueId>,
        table: &Table,
        clean: bool,
    ) -> Result<Packed> {
        let map = LinearMap { x, terms, weights: weights.map_or(Weights::Ones, |_| Weights::Dense), clean };
        let route = match self.choice(|packer| Ok(packer.choose_move(map, table)))? {
            Choice::Move(route) => route,
            Choice::MoveInTwo { low_bits } => {
                let Halves { between, first, second } =
                    Halves::new(map, table, low_bits).ok_or_else(|| self.misfit())?;
                let halfway = self.gather(x, &first, &between, true)?;
                return self.gather_weighted(&halfway, &second, weights, table, clean);
            }
            _ => return Err(self.misfit()),
        };
        let routed = Routed::new(map, table.clone(), route, MAX_OPERATIONS).ok_or_else(|| self.too_large())?;
        let weights = weights.map(|weights| self.export(weights));
        Ok(self.diagonals(x, weights, &routed))
    }

    /// The tensor with each element in its slot of an injective table, and in one block for each of the table's.
    pub(super) fn move_to(&mut self, x: Packed, table: &Table) -> Result<Packed> {
        if is_in_place(&x.table, table) {
            return Ok(x);
        }
        let (copies, firsts, terms) = replication(&x.table, table);
        let mut moved = self.gather(&x, &terms, &firsts, copies != 0)?;
        // Copies a period or more apart are there already.
        let period = moved.table.period;
        for distance in (0..period.ilog2()).map(|bit| 1 << bit).filter(|distance| copies & distance != 0) {
            moved.blocks.iter_mut().for_each(|block| *block = self.fold(block, period - distance));
        }
        Ok(Packed { table: table.with_period(period), ..moved })
    }
}

pub(super) fn is_in_place(own: &Table, wanted: &Table) -> bool {
    let mut sources = vec![None; wanted.blocks];
    let mut cells = own.cells.iter().zip(wanted.cells.iter());
    own.serves(wanted) && cells.all(|(from, to)| *sources[to.block()].get_or_insert(from.block()) == from.block())
}

/// The bits of the wanted slots along which elements only repeat; the cells without those bits, each once; and a term
/// for each.
pub(super) fn replication(own: &Table, wanted: &Table) -> (usize, Table, Vec<Term>) {
    let used = if own.is_injective() { 0 } else { wanted.used_bits() };
    let mut copies = 0;
    let mut sources = Vec::new();
    for bit in (0..wanted.period.ilog2()).map(|bit| 1 << bit).filter(|bit| used & bit != 0) {
        sources.resize(wanted.blocks * wanted.period, None);
        let place = |cell: &Cell| wanted.index(*cell) & !(copies | bit);
        let disagrees = |(cell, &own): (&Cell, &Cell)| *sources[place(cell)].get_or_insert(own) != own;
        let first = wanted.cells.iter().zip(own.cells.iter()).position(disagrees);
        wanted.cells[..first.unwrap_or(wanted.cells.len())].iter().for_each(|cell| sources[place(cell)] = None);
        copies |= if first.is_none() { bit } else { 0 };
    }
    if copies == 0 {
        let firsts = wanted.with_period(wanted.used_bits().saturating_add(1).next_power_of_two());
        return (0, firsts, (0..wanted.cells.len()).map(|element| term(element, element, 0)).collect());
    }
    let mut is_seen = vec![false; wanted.blocks * wanted.period];
    let is_first = |(_, cell): &(usize, &Cell)| !std::mem::replace(&mut is_seen[wanted.index(**cell) & !copies], true);
    let (elements, cells): (Vec<_>, Vec<Cell>) = wanted.cells.iter().enumerate().filter(is_first).unzip();
    let firsts = Table::keyed(cells.into_iter().map(|cell| (cell.block(), cell.slot() & !copies))).0;
    (copies, firsts, elements.into_iter().enumerate().map(|(out, input)| term(out, input, 0)).collect())
}

/// A move as two. One that sends each element its own distance, as a reversal does, then has about twice the root of its
/// diagonals.
pub(super) struct Halves {
    /// Each term keeps its block and the high bits of its slot, and takes the low bits of its result's.
    pub between: Table,
    pub first: Vec<Term>,
    pub second: Vec<Term>,
}

impl Halves {
    /// `None` where two terms would meet on the way.
    pub fn new(LinearMap { x, terms, .. }: LinearMap, table: &Table, low_bits: u32) -> Option<Self> {
        let low = (1 << low_bits) - 1;
        let halfway = |term: &Term| {
            let from = x.table.cells[term.input as usize];
            (from.block(), from.slot() & !low | table.cells[term.out as usize].slot() & low)
        };
        let between = Some(Table::keyed(terms.iter().map(halfway)).0).filter(Table::is_injective)?;
        let first = terms.iter().enumerate().map(|(at, own)| term(at, own.input as usize, 0)).collect();
        let second =
            terms.iter().enumerate().map(|(at, own)| term(own.out as usize, at, own.weight as usize)).collect();
        Some(Self { between, first, second })
    }
}
