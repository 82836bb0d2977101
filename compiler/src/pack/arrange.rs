//! Chooses how a linear map is computed: `fold(sum over d of diagonal[d] * rotate(x, d))`.
//!
//! A *fold* over a bit of the slot's number adds to each slot the one that has this bit set too. Where no result's slot
//! has that bit, a term may be left at either, so terms that differ only there share a diagonal. Folding every bit from
//! some point to the top of the period shortens the period, and then diagonals matter only modulo the shorter one.
//! Each rotation `d` is a baby step on the input, which all share one decomposition, plus a giant step on a partial sum.
//!
//! Costs are in key switches.

use super::linear::Term;
use super::value::{Packed, Table};

/// A level's share of all the work before it.
pub(super) const LEVEL: f64 = 4.0;
const BABY_STEP: f64 = 0.35;
const GIANT_STEP: f64 = 0.85;
const DIAGONAL: f64 = 0.04;
/// Each doubling of the result's period may cost its user a fold.
const LONGER_PERIOD: f64 = 0.5;

pub(super) struct Problem<'a> {
    pub x: &'a Packed,
    pub terms: &'a [Term],
    /// The weights, where they are known. A diagonal of zeros is left out.
    pub values: Option<&'a [f64]>,
    /// Whether there are weights other than 1.
    pub weighted: bool,
    /// The slots of a ciphertext.
    pub room: usize,
    /// Whether all slots but the results' must be zero.
    pub clean: bool,
}

#[derive(Clone)]
pub(super) struct Arrangement {
    pub table: Table,
    pub fold: Fold,
    /// The baby and the giant step of each diagonal that is not all zeros.
    pub steps: Vec<Option<(i64, i64)>>,
    /// Without a mask, the map is one rotation and the folds: it takes no level.
    pub masked: bool,
    pub cost: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub bits: usize,
    /// The input's period.
    period: usize,
    /// Diagonals count modulo this: the period, less the folded bits at its top.
    modulus: usize,
    /// The period before the folds.
    pub span: usize,
}

impl Fold {
    fn new(bits: usize, period: usize, table: &Table) -> Self {
        let modulus = (((period - 1) & !bits) + 1).next_power_of_two();
        Self { bits, period, modulus, span: period.max(table.period) }
    }

    /// Where a term from slot `from` to slot `to` is left, the top folds aside.
    fn near(self, from: u32, to: u32) -> i64 {
        i64::from(to) + (from as usize & self.bits & (self.modulus - 1)) as i64
    }

    pub fn diagonal(self, from: u32, to: u32) -> usize {
        (i64::from(from) - self.near(from, to)) as usize & (self.modulus - 1)
    }

    /// Where the term is left by a rotation of `steps`, which is its diagonal modulo the modulus.
    pub fn position(self, from: u32, to: u32, steps: i64) -> usize {
        let near = self.near(from, to);
        near as usize + ((i64::from(from) - near - steps) as usize & (self.period - 1))
    }

    /// The period of the result, where the folds begin on a period of `span`.
    pub fn result_period(self, span: usize) -> usize {
        if span == self.period { self.modulus } else { span }
    }
}

/// Every subset of `bits`.
fn subsets(bits: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(bits), move |&subset| (subset != 0).then(|| (subset - 1) & bits))
}

impl Problem<'_> {
    /// The cheapest way to put the results in an injective table.
    pub fn best(&self, table: &Table) -> Arrangement {
        let (own, period) = (&self.x.table.slots, self.x.table.period);
        let free = (period - 1) & !table.slots.iter().fold(0, |used, &slot| used | slot as usize);
        let top = period - (((period - 1) & !free) + 1).next_power_of_two();
        let moved = self.terms.iter().fold(0, |bits, term| bits | own[term.input as usize] as usize) & free;
        // Other folds leave partial sums between the results.
        let mut folds = if self.clean { vec![0, top] } else { vec![0, top, moved, moved | top] };
        folds.sort_unstable();
        folds.dedup();
        let arrangements = folds.into_iter().map(|bits| self.arrange(table, Fold::new(bits, period, table)));
        let allowed = |each: &Arrangement| !self.clean || each.fold.bits == 0 || table.period <= period;
        arrangements.filter(allowed).min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("no fold is always allowed")
    }

    fn arrange(&self, table: &Table, fold: Fold) -> Arrangement {
        let mut live = vec![false; fold.modulus];
        for term in
            self.terms.iter().filter(|term| self.values.is_none_or(|values| values[term.weight as usize] != 0.0))
        {
            live[fold.diagonal(self.x.table.slots[term.input as usize], table.slots[term.out as usize])] = true;
        }
        let modulus = fold.modulus as i64;
        let centred = |d: usize| if 2 * d > fold.modulus { d as i64 - modulus } else { d as i64 };
        let diagonals: Vec<_> = (0..fold.modulus).filter(|&d| live[d]).map(centred).collect();
        let masked = self.weighted || !matches!(diagonals[..], [only] if self.needs_no_mask(table, fold, only));
        let (rotations, split) = split(&diagonals, modulus);
        let mut steps = vec![None; fold.modulus];
        diagonals.iter().zip(split).for_each(|(&d, pair)| steps[d.rem_euclid(modulus) as usize] = Some(pair));

        let plaintexts = diagonals.len() as f64 * DIAGONAL * (1.0 + fold.span as f64 / self.room as f64);
        let period = fold.result_period(if masked { fold.span } else { fold.period });
        let cost = rotations + f64::from(fold.bits.count_ones()) + f64::from(period.ilog2()) * LONGER_PERIOD;
        Arrangement {
            table: table.clone(),
            fold,
            steps,
            masked,
            cost: cost + if masked { LEVEL + plaintexts } else { 0.0 },
        }
    }

    /// Whether all that one rotation brings into the results' folds, besides each term once, is known to be zero.
    fn needs_no_mask(&self, table: &Table, fold: Fold, steps: i64) -> bool {
        let mut wanted = vec![false; fold.span];
        let position =
            |term: &Term| fold.position(self.x.table.slots[term.input as usize], table.slots[term.out as usize], steps);
        let once = self.terms.iter().all(|term| !std::mem::replace(&mut wanted[position(term)], true));
        let harmless = |slot: usize| wanted[slot] || self.x.zero[(slot as i64 + steps) as usize & (fold.period - 1)];
        if self.clean {
            return once && fold.span == fold.period && (0..fold.span).all(harmless);
        }
        once && table.slots.iter().all(|&slot| subsets(fold.bits).all(|offset| harmless(slot as usize + offset)))
    }
}

/// The cheapest cut of each diagonal into a baby and a giant step: one is its remainder by some number.
fn split(diagonals: &[i64], modulus: i64) -> (f64, Vec<(i64, i64)>) {
    fn gcd(a: i64, b: i64) -> i64 {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    let unit = diagonals.iter().fold(0, |unit, &d| gcd(unit, d - diagonals[0])).max(1);
    let divisors = std::iter::successors(Some(1), |size| Some(2 * size)).take_while(|size| size * unit <= 2 * modulus);
    let cuts = divisors.flat_map(|size| [(size * unit, 0), (size * unit, size / 2 * unit)]);
    let mut best: Option<(f64, Vec<(i64, i64)>)> = None;
    for ((divisor, offset), swapped) in cuts.flat_map(|cut| [(cut, false), (cut, true)]) {
        let cut = |&d: &i64| {
            let remainder = (d + offset).rem_euclid(divisor) - offset;
            let baby = if swapped { d - remainder } else { remainder };
            (baby.rem_euclid(modulus), (d - baby).rem_euclid(modulus))
        };
        let pairs: Vec<_> = diagonals.iter().map(cut).collect();
        let count = |step: fn(&(i64, i64)) -> i64| {
            let mut seen = vec![false; modulus as usize];
            pairs
                .iter()
                .map(step)
                .filter(|&step| step != 0 && !std::mem::replace(&mut seen[step as usize], true))
                .count() as f64
        };
        let babies = count(|pair| pair.0);
        let cost = babies * BABY_STEP + babies.min(1.0) * (GIANT_STEP - BABY_STEP) + count(|pair| pair.1) * GIANT_STEP;
        if best.as_ref().is_none_or(|(least, _)| cost < *least) {
            best = Some((cost, pairs));
        }
    }
    best.expect("there is a divisor")
}

/// Tables that leave each result at its anchor's slot. Results with one anchor are told apart by bits that no anchor
/// has, and by bits above the period, which pick one of the input's copies.
pub(super) fn anchored(anchors: &Table, room: usize) -> Vec<Table> {
    let mut counts = vec![0usize; anchors.period];
    let rank = |&slot: &u32| {
        counts[slot as usize] += 1;
        counts[slot as usize] - 1
    };
    let ranks: Vec<_> = anchors.slots.iter().map(rank).collect();
    let needed = counts.iter().max().map_or(0, |most| most.next_power_of_two().ilog2()) as usize;
    let used = anchors.slots.iter().fold(0, |used, slot| used | slot);
    let free: Vec<_> = (0..anchors.period.ilog2()).filter(|bit| used >> bit & 1 == 0).collect();
    let (fewest, most) = (needed.saturating_sub(free.len()), needed.min((room / anchors.period).ilog2() as usize));
    let mut tables = Vec::new();
    for above in [fewest, fewest.midpoint(most), most].into_iter().filter(|_| fewest <= most) {
        let within = needed - above;
        for inner in [&free[..within], &free[free.len() - within..]] {
            let bits: Vec<_> = inner.iter().copied().chain((anchors.period.ilog2()..).take(above)).collect();
            let spread =
                |rank: usize| bits.iter().enumerate().map(|(at, bit)| (rank as u32 >> at & 1) << bit).sum::<u32>();
            tables.push(Table::new(anchors.slots.iter().zip(&ranks).map(|(slot, &rank)| slot + spread(rank))));
        }
    }
    tables
}
