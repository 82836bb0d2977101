//! Places bootstraps, by a shortest path over the [`Layers`].
//!
//! A step of the path runs the program from one cut to a lower one, as low as it can, so that it ends on the floor. It
//! pays for that work at those levels, and for a bootstrap of each earlier value that it needs at a level which that
//! value no longer has. So a residual branch that joins low passes a cut for nothing.

use std::collections::HashMap;

use cer_bundle::Level;
use serde::{Deserialize, Serialize};

use super::costs::Costs;
use super::layers::{Layers, WIDE_HEIGHT};
use crate::ckks::levels::Ties;
use crate::ckks::{Function, Node, Op, Refresh, Type, sine};
use crate::cost::{CostTable, Expense};
use crate::graph::Id;

/// One bootstrap of a packed program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    /// The node whose value it takes; or the bootstrap itself, if the source asks for it.
    pub node: Id,
    pub refresh: Refresh,
    /// The nodes and the results that take the fresh value.
    pub users: Vec<Id>,
    pub results: Vec<usize>,
}

/// The program with these bootstraps.
pub fn run(main: &Function, bootstraps: &[Placed]) -> Function {
    let placed: HashMap<_, _> = bootstraps.iter().map(|placed| (placed.node, placed)).collect();
    let mut fresh = HashMap::new();
    let mut moved = Vec::<Id>::new();
    let mut new = Function::new(&main.name, main.parameters);
    let mut take = |new: &mut Function, moved: &[Id], id: Id, takes_fresh: &dyn Fn(&Placed) -> bool| {
        let Some(placed) = placed.get(&id).filter(|placed| takes_fresh(placed)) else { return moved[id.index()] };
        let push = || new.push(Op::Bootstrap(placed.refresh), &[moved[id.index()]], Type::default(), main[id].site);
        *fresh.entry(id).or_insert_with(push)
    };
    for (id, node) in main.iter() {
        let takes_fresh = |placed: &Placed| placed.users.binary_search(&id).is_ok();
        let args: Vec<_> = node.args.iter().map(|&arg| take(&mut new, &moved, arg, &takes_fresh)).collect();
        let op = if matches!(node.op, Op::Bootstrap(_)) { Op::Bootstrap(placed[&id].refresh) } else { node.op.clone() };
        moved.push(new.push(op, &args, node.ty, node.site));
    }
    for (index, &result) in main.results.iter().enumerate() {
        let result = take(&mut new, &moved, result, &|placed| placed.results.contains(&index));
        new.results.push(result);
    }
    new
}

/// A shortest path.
pub struct Path {
    /// Each value that is bootstrapped, with the rank from which on its users take the fresh one.
    refreshed: HashMap<Id, usize>,
    /// With the bootstraps that were asked for.
    pub expense: Expense,
}

impl Path {
    pub fn count(&self) -> usize {
        self.refreshed.len()
    }
}

/// The best way to a cut.
#[derive(Clone)]
struct Way {
    expense: Expense,
    from: usize,
    /// What its last step bootstraps.
    refreshed: Vec<Id>,
}

pub struct Placer<'a> {
    pub main: &'a Function,
    pub layers: &'a Layers,
    pub ties: Ties,
    pub costs: &'a Costs,
    pub cost_table: &'a CostTable<'a>,
}

impl Placer<'_> {
    /// An input that is fed back arrives on the floor or at the top, whichever costs less.
    pub fn cheapest(&self) -> Path {
        let arrivals = &self.ties.bootstrap[usize::from(self.ties.fed_back.is_empty())..];
        let placements = arrivals.iter().map(|level| self.shortest_path(level.index()));
        placements
            .min_by(|a, b| self.cost_table.score(a.expense).total_cmp(&self.cost_table.score(b.expense)))
            .expect("there is a level")
    }

    fn shortest_path(&self, arrival: usize) -> Path {
        let Self { main, layers, ties, .. } = self;
        let [floor, top] = self.ties.bootstrap.map(Level::index);
        let fed_back: Vec<_> = ties.fed_back.iter().map(|&(result, _)| main.results[result]).collect();
        // A value that may yet be bootstrapped cannot go below the floor.
        let least = |node: &Node| match node.op {
            Op::Bootstrap(refresh) if refresh.is_wide => floor - WIDE_HEIGHT,
            Op::Bootstrap(_) => floor,
            _ => 0,
        };
        let lasts = match fed_back.is_empty() {
            true => vec![main.nodes.iter().map(least).fold(ties.last.index(), usize::max)],
            false => vec![floor, arrival],
        };

        // The highest level that each value can have. A cut keeps those of the values that are live across it.
        let mut levels = vec![top; main.nodes.len()];
        let mut rest = &mut levels[..];
        for group in ties.inputs.iter().scan(0, |end, &count| Some(std::mem::replace(end, *end + count)..*end)) {
            let is_fed_back = ties.fed_back.iter().any(|(_, parameter)| group.contains(parameter));
            rest.split_off_mut(..group.len()).into_iter().filter(|_| is_fed_back).for_each(|group| group.fill(arrival));
        }
        let start = layers.depth() + 1;
        let mut ways = vec![None::<Way>; start + 1];
        let mut live = vec![Vec::new(); start + 1];
        ways[start] = Some(Way {
            expense: Expense { seconds: self.asked(), ..Expense::default() },
            from: start,
            refreshed: Vec::new(),
        });
        live[start] = main
            .iter()
            .filter(|(id, _)| layers.ranks[id.index()].is_none())
            .map(|(id, _)| (id, levels[id.index()]))
            .collect();
        let mut best: Option<Way> = None;
        let consider = |known: &mut Option<Way>, way: Way| {
            if known
                .as_ref()
                .is_none_or(|known| self.cost_table.score(way.expense) < self.cost_table.score(known.expense))
            {
                *known = Some(way);
            }
        };
        for cut in (0..=start).rev() {
            let Some(way) = ways[cut].clone() else { continue };
            if cut < start {
                let ranks = 2 * cut + 1..(2 * way.from + 1).min(layers.members.len());
                let all = self.advance(&live[way.from], &way.refreshed, ranks, &mut levels);
                let is_live = |id: &Id| {
                    layers.uses[id.index()].first().is_some_and(|first| first.0 <= 2 * cut) || fed_back.contains(id)
                };
                live[cut] = all.into_iter().filter(is_live).map(|id| (id, levels[id.index()])).collect();
                live.truncate(cut + top + 2);
            }
            // Each live value's first use from here on, which is also its highest.
            let first_use = |&(id, level): &(Id, usize)| {
                let uses = &layers.uses[id.index()];
                uses[..uses.partition_point(|&(rank, _)| rank <= 2 * cut)]
                    .last()
                    .map(|&(rank, height)| (id, level, rank, height))
            };
            let needs: Vec<_> = live[cut].iter().filter_map(first_use).collect();
            // The step that runs all from rank `end` on, with that height at level `base`.
            let step = |end: usize, base: usize| {
                let level = |height: usize| base + height - end / 2;
                let mut refreshed = Vec::new();
                for &(id, own, _, height) in needs.iter().filter(|need| need.2 >= end) {
                    (level(height) <= top).then_some(())?;
                    refreshed.extend((level(height) > own).then_some(id));
                }
                let mut expense =
                    layers.add(way.expense, end..=2 * cut, |height| self.costs.levels[level(height).min(top)]);
                expense.seconds += self.price(&refreshed);
                Some(Way { expense, from: cut, refreshed })
            };
            for next in (cut.saturating_sub(top - floor + 1)..cut).rev() {
                step(2 * next + 1, floor).into_iter().for_each(|way| consider(&mut ways[next], way));
            }
            for mut way in lasts.iter().filter(|_| cut <= top + 1).filter_map(|&last| step(0, last)) {
                if !fed_back.is_empty() {
                    self.advance(&live[cut], &way.refreshed, 0..(2 * cut + 1).min(layers.members.len()), &mut levels);
                    let low: Vec<_> = fed_back.iter().copied().filter(|id| levels[id.index()] < arrival).collect();
                    way.expense.seconds += self.price(&low);
                    // Their users have all run.
                    way.refreshed.extend(low);
                }
                consider(&mut best, way);
            }
        }

        let best = best.expect("a step of one level always fits");
        let earlier = |way: &&Way| ways[way.from].as_ref().filter(|_| way.from < start);
        let steps = std::iter::successors(Some(&best), earlier);
        let refreshed = steps.flat_map(|way| {
            // A result that is made in the last step serves its users there as it is.
            let from = move |id: Id| {
                if layers.ranks[id.index()].is_some_and(|rank| rank <= 2 * way.from) { 0 } else { 2 * way.from + 1 }
            };
            way.refreshed.iter().map(move |&id| (id, from(id)))
        });
        Path { refreshed: refreshed.collect(), expense: best.expense }
    }

    /// Sets the levels of the values before a step, and of those that it makes. Gives them all.
    fn advance(
        &self,
        before: &[(Id, usize)],
        refreshed: &[Id],
        ranks: std::ops::Range<usize>,
        levels: &mut [usize],
    ) -> Vec<Id> {
        before.iter().for_each(|&(id, level)| levels[id.index()] = level);
        refreshed.iter().for_each(|id| levels[id.index()] = self.ties.bootstrap[1].index());
        let made = self.layers.members[ranks].iter().rev().flatten().copied();
        for id in made.clone() {
            let lowest = self.main[id].args.iter().map(|arg| levels[arg.index()]).min().expect("it has an argument");
            levels[id.index()] = lowest - usize::from(self.main[id].op.takes_level());
        }
        before.iter().map(|&(id, _)| id).chain(made).collect()
    }

    fn price(&self, refreshed: &[Id]) -> f64 {
        let mut counts = [0; usize::BITS as usize];
        refreshed.iter().for_each(|id| counts[self.layers.periods[id.index()].ilog2() as usize] += 1);
        let kinds = counts.iter().enumerate().filter(|(_, count)| **count > 0);
        kinds.map(|(bits, &count)| self.costs.bootstraps(1 << bits, count)).sum()
    }

    /// Those of a path, and those that were asked for. `exponent` gives the size of a node's slots.
    pub fn bootstraps(&self, path: &Path, exponent: impl Fn(Id) -> i32) -> Vec<Placed> {
        let Self { main, layers, ties, .. } = self;
        let users = main.users();
        let is_wide = |node: &Node| matches!(node.op, Op::Bootstrap(refresh) if refresh.is_wide);
        let spare_bits = if main.nodes.iter().any(is_wide) { sine::ORDINARY_BITS } else { 0 };
        let place = |(id, node): (Id, &Node)| {
            let value = if matches!(node.op, Op::Bootstrap(_)) { node.args[0] } else { id };
            let period = layers.periods[value.index()].max(self.costs.least_period);
            let is_wide = is_wide(node);
            let exponent = if is_wide { sine::EXPONENT } else { exponent(value) + spare_bits };
            let refresh = Refresh { period, exponent, is_wide };
            let mut placed = Placed { node: id, refresh, users: Vec::new(), results: Vec::new() };
            if let Some(&from) = path.refreshed.get(&id) {
                let is_later = |user: &Id| layers.ranks[user.index()].is_some_and(|rank| rank < from);
                placed.users = users[id.index()].iter().flatten().copied().filter(is_later).collect();
                placed.users.dedup();
                placed.results = ties.fed_back.iter().map(|tie| tie.0).filter(|&at| main.results[at] == id).collect();
            }
            (value != id || !placed.users.is_empty() || !placed.results.is_empty()).then_some(placed)
        };
        main.iter().filter_map(place).collect()
    }

    /// What the bootstraps that were asked for cost.
    fn asked(&self) -> f64 {
        let asked = self.main.nodes.iter().filter(|node| matches!(node.op, Op::Bootstrap(_)));
        self.price(&asked.map(|node| node.args[0]).collect::<Vec<_>>())
    }
}
