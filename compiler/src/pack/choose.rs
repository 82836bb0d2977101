//! Makes each [`Choice`] of a layout, by what it costs in key switches. It emits nothing.

use super::layouts::{Choice, Meeting, Method, Route};
use super::linear::{Halves, is_in_place, replication};
use super::map::{Diagonal, Fold, LinearMap};
use super::steps::cheapest_cut;
use super::table::{MAX_BLOCKS, Numbering, Table};
use super::targets::Anchors;
use super::terms::Term;
use super::value::{Block, Packed};
use super::{MAX_OPERATIONS, Packer, Result};
use crate::cost::relative::{
    CIPHERTEXT, GIANT_STEP, LEVEL, LEVEL_BEFORE_REGION, LONGER_PERIOD, LONGER_PERIOD_BEFORE_REGION, PLAINTEXT_PRODUCT,
};

/// What a result in another layout than the usual one costs, for each ciphertext: if it must later line up with an
/// unrelated secret, a move and its level; and else a little, so that ties go to the usual one.
const DETOUR_TO_A_SECRET: f64 = 2.0 * LEVEL;
const DETOUR: f64 = 0.5;
/// A map whose diagonals have this many times more slots than it has terms is not checked for needing no mask.
const MOSTLY_EMPTY: usize = 64;

/// For each inner index and ciphertext, shifts take about three rotations and a product of ciphertexts, and their share
/// of the two skews.
const SHIFT: f64 = 6.0 * GIANT_STEP;
/// A term of a sum of products of ciphertexts is four products of polynomials.
const UNRELINEARISED_PRODUCT: f64 = 4.0 * PLAINTEXT_PRODUCT;

/// Whether `[rows, length] @ [length, columns]` costs less as a sum of products for each result, than by shifts.
pub(super) fn inner_products_pay([rows, length, columns]: [usize; 3], slots: usize) -> bool {
    let side = rows.max(columns).next_power_of_two();
    let shifts = (side * (length * side).div_ceil(slots)) as f64 * SHIFT;
    // Each result is relinearised once, and meets some masks and a rotation. The sums then share their folds.
    let masks = 2.0 * ((rows * columns) as f64).sqrt() * PLAINTEXT_PRODUCT;
    let each = length.div_ceil(slots) as f64 * UNRELINEARISED_PRODUCT + masks + 2.0 * GIANT_STEP;
    length > slots / 4 && (rows * columns) as f64 * each + f64::from(slots.ilog2()) < shifts
}

/// A route, with its own cost, and that with what its level and its layout will cost others.
#[derive(Clone, Copy)]
struct Priced {
    route: Route,
    work: f64,
    cost: f64,
}

impl Packer<'_> {
    pub(super) fn choose_result(&self, map: LinearMap, anchors: Option<&Anchors>) -> Result<Choice> {
        Ok(self.cheapest_result(map, anchors, f64::INFINITY)?.expect("there is a target").0)
    }

    /// The diagonals of a map from a sparse layout are mostly zeros, and so are many. `anchors` are as [`Packer::route`] takes them.
    pub(super) fn choose_condensing(&self, map: LinearMap, anchors: &[usize], dense: &Table) -> Result<Choice> {
        let anchored = |x: &Packed| Anchors::new(x.view(anchors.iter().copied()).table);
        let blocks = vec![Block { zero: [false].into(), ..map.x.blocks[0] }; dense.blocks];
        let x = &Packed { blocks, table: dense.clone(), ..*map.x };
        let after = self.cheapest_result(LinearMap { x, ..map }, Some(&anchored(x)), f64::INFINITY)?;
        let moving = self.moving_cost(map.x, dense).0 + LEVEL_BEFORE_REGION * dense.blocks as f64;
        let in_two = moving + after.expect("there is a target").1;
        Ok(Choice::Condense(self.cheapest_result(map, Some(&anchored(map.x)), in_two)?.is_none()))
    }

    /// With its cost, if that is less than `least`.
    fn cheapest_result(
        &self,
        map: LinearMap,
        anchors: Option<&Anchors>,
        mut least: f64,
    ) -> Result<Option<(Choice, f64)>> {
        // A sum is masked on entering a region in any case, for its scalar.
        let router = self.router(map, map.is_weighted() && self.hints.enters_region(self.at));
        let detour = if self.hints.meets_secret(self.at) { DETOUR_TO_A_SECRET } else { DETOUR };
        let mut tried: Vec<Table> = Vec::new();
        let mut best = None;
        for target in self.targets(anchors) {
            let table = self.target_table(target, anchors)?;
            if table.blocks > MAX_BLOCKS || tried.contains(&table) {
                continue;
            }
            let detour = tried.first().map_or(0.0, |usual| detour * usual.blocks as f64);
            if let Some(found) = router.best_below(&table, least - detour) {
                least = found.cost + detour;
                best = Some((Choice::Result(target, found.route), least));
            }
            tried.push(table);
        }
        Ok(best)
    }

    pub(super) fn choose_move(&self, map: LinearMap, table: &Table) -> Choice {
        let direct = self.router(map, self.hints.enters_region(self.at)).best(table);
        let in_two = |low_bits: u32| {
            let Halves { between, first, second } = Halves::new(map, table, low_bits)?;
            let first = self.router(LinearMap::moving(map.x, &first, true), false).best(&between);
            let blocks = vec![Block { zero: [false].into(), ..map.x.blocks[0] }; between.blocks];
            let halfway = Packed { blocks, table: between, ..*map.x };
            let second = self.router(LinearMap { x: &halfway, terms: &second, ..map }, false).best(table);
            Some((first.work + second.work, low_bits))
        };
        // The second level may lengthen a deep program, so it must save much.
        let most = (direct.work / 2.0).min(direct.work - LEVEL_BEFORE_REGION * table.blocks as f64);
        let bits = map.x.table.period.ilog2();
        let tried = [bits / 2, bits * 2 / 3].into_iter().filter(|_| most > 0.0);
        let best = tried.filter_map(in_two).filter(|(work, _)| *work < most).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(Choice::Move(direct.route), |(_, low_bits)| Choice::MoveInTwo { low_bits })
    }

    /// For `[rows, length] @ [length, columns]`. Inner products need the rows of the one and the columns of the other to lie alike.
    pub(super) fn choose_product(&self, shape: [usize; 3], lie_alike: bool) -> Choice {
        let pays = lie_alike && inner_products_pay(shape, self.slots);
        Choice::Product(if pays { Method::InnerProducts } else { Method::Shifts })
    }

    pub(super) fn choose_meeting(&self, x: &Packed, y: &Packed, usual: &Table) -> Choice {
        let mut tables = vec![(Meeting::Left, &x.table), (Meeting::Right, &y.table)];
        tables.retain(|(_, table)| table.is_injective());
        if tables.iter().all(|(_, table)| *table != usual) {
            tables.push((Meeting::Usual, usual));
        }
        let cost = |table: &Table| {
            let [(first, x_depth), (second, y_depth)] = [x, y].map(|value| self.moving_cost(value, table));
            first + second + table.blocks as f64 * (1.0 + f64::from(x_depth.max(y_depth)) * LEVEL)
        };
        let priced = tables.iter().map(|&(meeting, table)| (if tables.len() > 1 { cost(table) } else { 0.0 }, meeting));
        Choice::Meet(priced.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a table").1)
    }

    /// One map that both transposes and skews has the square of the diagonals of either, so two may be worth their second
    /// level. `straight` are the terms of the first of the two, and `skewed` is a view of its result.
    pub(super) fn choose_skew(
        &self,
        x: &Packed,
        direct: &[Term],
        straight: &[Term],
        skewed: &Packed,
        table: &Table,
    ) -> Choice {
        let work = |terms| self.router(LinearMap::moving(x, terms, false), false).best(table).work;
        let in_two = work(straight) + self.moving_cost(skewed, table).0 + 2.0 * LEVEL * table.blocks as f64;
        Choice::SkewInTwo(in_two < work(direct))
    }

    /// What [`Packer::move_to`] would cost, its level aside, and the depth that it would leave.
    fn moving_cost(&self, x: &Packed, table: &Table) -> (f64, u32) {
        if is_in_place(&x.table, table) {
            return (0.0, x.depth);
        }
        let (copies, firsts, terms) = replication(&x.table, table);
        let Priced { work, route, .. } = self.router(LinearMap::moving(x, &terms, copies != 0), false).best(&firsts);
        (work + f64::from(copies.count_ones()) * table.blocks as f64, x.depth + u32::from(route.masked))
    }

    fn router<'a>(&self, map: LinearMap<'a>, before_region: bool) -> Router<'a> {
        let read_bits = map.terms.iter().fold(0, |bits, term| bits | map.x.table.cells[term.input as usize].slot());
        Router { map, read_bits, slots: self.slots, before_region }
    }
}

/// Finds the cheapest route of one map to a table.
struct Router<'a> {
    map: LinearMap<'a>,
    /// The bits that are set in any slot that a term reads.
    read_bits: usize,
    slots: usize,
    /// Whether the results go to a region, which takes a level to clear the other slots.
    before_region: bool,
}

/// Every subset of `bits`.
fn subsets(bits: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(bits), move |&subset| (subset != 0).then(|| (subset - 1) & bits))
}

impl Router<'_> {
    fn best(&self, table: &Table) -> Priced {
        self.best_below(table, f64::INFINITY).expect("there is a fold")
    }

    /// As [`Router::best`], if it costs less than `limit`.
    fn best_below(&self, table: &Table, mut limit: f64) -> Option<Priced> {
        let period = self.map.x.table.period;
        let free = (period - 1) & !table.used_bits();
        // The free bits above all that the result uses. A fold over them leaves whole copies.
        let top = period - (((period - 1) & !free) + 1).next_power_of_two();
        // The free bits in which the terms that are read differ. A fold over them brings those terms together.
        let moved = self.read_bits & free;
        // Other folds leave partial sums between the results.
        let is_clean = |bits: usize| bits == 0 || bits == top && table.period <= period;
        let mut folds = vec![0, top, moved, moved | top];
        folds.retain(|&bits| !self.map.clean || is_clean(bits));
        folds.sort_unstable();
        folds.dedup();
        let mut best = None;
        for bits in folds {
            let fold = Fold::new(bits, period, table);
            let room = (table.blocks * fold.result_period(true)) as f64 / table.cells.len() as f64;
            let later = f64::from(!is_clean(bits)) * LEVEL_BEFORE_REGION
                + libm::log2(room.max(1.0)) * LONGER_PERIOD_BEFORE_REGION;
            let later = if self.before_region { later * table.blocks as f64 } else { 0.0 };
            if let Some(found) = self.price(table, fold, limit - later) {
                limit = found.cost + later;
                best = Some(Priced { cost: limit, ..found });
            }
        }
        best
    }

    fn price(&self, table: &Table, fold: Fold, limit: f64) -> Option<Priced> {
        let each = PLAINTEXT_PRODUCT * (1.0 + fold.span as f64 / self.slots as f64);
        // No route with more will be chosen, or else emitted, so the rest need not be found.
        let most = if self.map.is_weighted() { ((limit / each) as usize).min(MAX_OPERATIONS) } else { usize::MAX };
        let diagonals = self.map.diagonals(table, fold, most);
        let blocks = table.blocks as f64;
        let masked = self.map.is_weighted() || !self.needs_no_mask(table, fold, &diagonals);
        let plaintexts = f64::from(masked) * diagonals.len() as f64 * each;
        if plaintexts >= limit {
            return None;
        }
        let (rotations, cut) = cheapest_cut(&diagonals, fold.modulus, [self.map.x.table.blocks, table.blocks]);
        let work = rotations + plaintexts + blocks * f64::from(fold.bits.count_ones());
        let period = f64::from(fold.result_period(masked).ilog2()) * LONGER_PERIOD;
        let cost = work + blocks * (f64::from(masked) * LEVEL + period + CIPHERTEXT);
        (cost < limit).then_some(Priced { route: Route { folded: fold.bits, masked, cut }, work, cost })
    }

    /// Whether each block reaches each result's by one rotation, and all that this brings into the results' folds,
    /// besides each term once, is known to be zero.
    fn needs_no_mask(&self, table: &Table, fold: Fold, diagonals: &[Diagonal]) -> bool {
        let LinearMap { x, terms, clean, .. } = self.map;
        let mut pairs = Numbering::new();
        let single =
            diagonals.iter().enumerate().all(|(at, diagonal)| pairs.number((diagonal.from, diagonal.to)) == at);
        if !single
            || diagonals.len() * fold.span > MOSTLY_EMPTY * terms.len().max(self.slots)
            || clean && fold.span > fold.period
        {
            return false;
        }
        let mut wanted = vec![false; diagonals.len() * fold.span];
        let once = terms.iter().all(|term| {
            let from = x.table.cells[term.input as usize];
            let to = table.cells[term.out as usize];
            let pair = pairs.number((from.block(), to.block()));
            !std::mem::replace(
                &mut wanted[pair * fold.span + fold.position(from.slot(), to.slot(), diagonals[pair].steps)],
                true,
            )
        });
        let results = table.by_block(0..);
        once && diagonals.iter().zip(wanted.chunks(fold.span)).all(|(diagonal, wanted)| {
            let harmless = |slot: usize| wanted[slot] || x.blocks[diagonal.from].is_zero_at(slot + diagonal.steps);
            match clean {
                true => (0..fold.span).all(harmless),
                false => results[diagonal.to]
                    .iter()
                    .all(|&(slot, _)| subsets(fold.bits).all(|offset| harmless(slot as usize + offset))),
            }
        })
    }
}
