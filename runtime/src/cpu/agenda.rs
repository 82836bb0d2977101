//! The order in which the CPU runs a schedule: cache batching.
//!
//! Only a base conversion mixes primes. So between two conversions, all the rows of one prime are one *item*, which a
//! thread runs while their limbs are in its cache. Within an item, element-wise rows that follow each other are one
//! *group*: they take turns, a short stretch of the limb at a time.
//!
//! Invariant: an item reads only what it wrote itself, and what earlier *phases* wrote.

use std::collections::BTreeMap;
use std::ops::Range;

use cer_bundle::plan::{Body, Kernel, Place, Region, Schedule, Work};

use crate::dataflow::Dataflow;

/// A transform costs about as much as reading so many operands.
const TRANSFORM: usize = 10;
/// So many terms of a matrix product cost about as much as reading one.
const PRODUCTS: usize = 4;
/// Batching is worth this much idle time of the threads.
const MOST_IMBALANCE: f64 = 1.25;
/// Memory can deliver about so many limbs while one is transformed.
const FETCHES: usize = 4;

/// Units that take turns. A transform, a matrix product or a conversion is alone in its group.
pub(super) type Group = Vec<usize>;
pub(super) type Item = Vec<Group>;
/// Items that may run at once.
pub(super) type Phase = Vec<Item>;

pub(super) fn phases(schedule: &Schedule, flow: &Dataflow, threads: usize) -> Vec<Phase> {
    let agenda = Agenda { schedule, flow, threads };
    let mut phases = Vec::new();
    let mut first = 0;
    let together = |a: &crate::dataflow::Unit, b: &crate::dataflow::Unit| {
        let is_rows = |launch: usize| matches!(schedule.launches()[launch].work, Work::Rows(_));
        a.launch == b.launch || schedule.is_batched() && is_rows(a.launch) && is_rows(b.launch)
    };
    for stretch in flow.units.chunk_by(together) {
        let units = first..first + stretch.len();
        first = units.end;
        let launches = stretch.chunk_by(|a, b| a.launch == b.launch).scan(units.start, |next, launch| {
            *next += launch.len();
            Some((*next - launch.len()..*next).map(|unit| vec![unit]).collect::<Vec<_>>())
        });
        let apart: Vec<_> = launches.collect();
        let most = MOST_IMBALANCE * apart.iter().map(|items| agenda.span(items)).sum::<usize>() as f64;
        let batches = [true, false]
            .into_iter()
            .filter(|_| apart.len() > 1)
            .map(|by_prime| agenda.batches(units.clone(), by_prime));
        match batches.into_iter().find(|items| agenda.span(items) as f64 <= most) {
            Some(items) => phases.push(items.into_iter().map(|units| agenda.groups(units)).collect()),
            None => phases.extend(apart.into_iter().map(|items| items.into_iter().map(|units| vec![units]).collect())),
        }
    }
    phases
}

/// Co-scheduling: for each unit, the keys and plaintexts that it fetches for later units of its item. A transform is
/// bound by arithmetic and a product with a key by memory, so each transform takes the next ones that it has time for.
pub(super) fn fetches(schedule: &Schedule, flow: &Dataflow, phases: &[Phase]) -> Vec<Vec<Place>> {
    let agenda = Agenda { schedule, flow, threads: 1 };
    let mut fetches = vec![Vec::new(); flow.units.len()];
    for item in phases.iter().flatten().filter(|_| schedule.is_co_scheduled()) {
        // The first to be needed is last.
        let mut wanted: Vec<Place> = Vec::new();
        for &unit in item.iter().flatten().rev() {
            let own = flow.units[unit].accesses.iter().map(|access| access.place);
            let own: Vec<_> = own.filter(|place| place.region != Region::Pool && place.shift == 0).rev().collect();
            let time = if agenda.transforms(unit) { FETCHES } else { 0 };
            fetches[unit] = wanted.split_off(wanted.len().saturating_sub(time.saturating_sub(own.len())));
            wanted.extend(own.into_iter().skip(time));
        }
    }
    fetches
}

struct Agenda<'a> {
    schedule: &'a Schedule,
    flow: &'a Dataflow,
    threads: usize,
}

impl Agenda<'_> {
    fn body(&self, unit: usize) -> Option<&Body> {
        let launch = &self.schedule.launches()[self.flow.units[unit].launch];
        if let Kernel::Limbs(body) = &self.schedule.kernels()[launch.kernel] { Some(body) } else { None }
    }

    fn transforms(&self, unit: usize) -> bool {
        self.body(unit).is_some_and(|body| body.transform().is_some())
    }

    fn is_map(&self, unit: usize) -> bool {
        self.body(unit).is_some_and(Body::is_map)
    }

    fn cost(&self, units: &[usize]) -> usize {
        let own = |&unit: &usize| {
            let products = self.body(unit).and_then(Body::matrix).map_or(0, |own| own.sources * own.targets);
            self.flow.units[unit].accesses.len() + TRANSFORM * usize::from(self.transforms(unit)) + products / PRODUCTS
        };
        units.iter().map(own).sum()
    }

    /// How long the threads take, if each claims the next item when it is free.
    fn span(&self, items: &[Vec<usize>]) -> usize {
        let mut loads = vec![0; self.threads.min(items.len())];
        items.iter().for_each(|units| loads.iter_mut().min().into_iter().for_each(|load| *load += self.cost(units)));
        loads.into_iter().max().unwrap_or(0)
    }

    /// The rows that feed each other, and with `by_prime` all those of one prime too. The longest come first.
    fn batches(&self, units: Range<usize>, by_prime: bool) -> Vec<Vec<usize>> {
        let mut sets = petgraph::unionfind::UnionFind::<usize>::new(units.len());
        let mut firsts = BTreeMap::new();
        for unit in units.clone() {
            let own = &self.flow.units[unit];
            let at = unit - units.start;
            let writers =
                self.flow.reads(unit).filter_map(|(value, _)| self.flow.values[value].writer.checked_sub(units.start));
            writers.for_each(|writer| _ = sets.union(writer, at));
            if let (Work::Rows(rows), true) = (&self.schedule.launches()[own.launch].work, by_prime) {
                sets.union(*firsts.entry(rows[own.index].prime).or_insert(at), at);
            }
        }
        let mut batches: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        units.clone().for_each(|unit| batches.entry(sets.find_mut(unit - units.start)).or_default().push(unit));
        let mut batches: Vec<_> = batches.into_values().collect();
        batches.sort_by_cached_key(|units| std::cmp::Reverse(self.cost(units)));
        batches
    }

    /// A gather needs its whole limb, so it cannot be in the group that writes it.
    fn groups(&self, units: Vec<usize>) -> Item {
        let mut groups: Item = Vec::new();
        for unit in units {
            let is_whole = |group: &Group| {
                self.flow.reads(unit).all(|(value, gathers)| !gathers || self.flow.values[value].writer < group[0])
            };
            match groups.last_mut() {
                Some(group) if self.is_map(unit) && self.is_map(group[0]) && is_whole(group) => group.push(unit),
                _ => groups.push(vec![unit]),
            }
        }
        groups
    }
}
