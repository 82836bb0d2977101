//! Follows the secret values through the source, for the levels and the error of each line and of each step.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use super::places::{Places, frames};
use super::{Line, Precision, Step, clipped};
use crate::ckks::Op;
use crate::decisions::OutputBound;
use crate::estimate::readings::leaving;
use crate::graph::Id;
use crate::pack::Packing;
use crate::source::LoopId;
use crate::tensor::{Origin, Program, ScopeId, ValueId};

const MOST_STEPS: usize = 2000;
const MOST_TEXT_BYTES: usize = 160;
const MOST_CHAIN: usize = 8;

/// By file and line.
pub(super) type Lines = BTreeMap<(usize, usize), Line>;

/// One time that a line runs.
type Run = (ScopeId, LoopId, (usize, usize));

#[derive(Clone, Copy)]
struct Value {
    depth: u32,
    level: u32,
    precision: Option<Precision>,
}

pub(super) struct Values<'a> {
    program: &'a Program,
    places: &'a Places,
    /// The held values that the compiled program has.
    values: BTreeMap<ValueId, Value>,
    /// For each operation that has any nodes, the lowest level of an operand, and the lowest within it. An input has
    /// `u32::MAX` for both.
    starts: HashMap<Origin, [u32; 2]>,
    /// The origin of each bootstrap's first ciphertext.
    bootstraps: Vec<Origin>,
    bounds: Vec<Precision>,
}

/// The one with the larger error.
fn worse(a: Option<Precision>, b: Option<Precision>) -> Option<Precision> {
    a.into_iter().chain(b).max_by(|a, b| a.error.total_cmp(&b.error))
}

impl<'a> Values<'a> {
    pub fn new(
        program: &'a Program,
        places: &'a Places,
        packing: &Packing,
        bounds: &[OutputBound],
        precisions: &[Option<Precision>],
        bootstraps: Vec<Origin>,
    ) -> Self {
        let main = packing.module.main();
        let mut levels = HashMap::new();
        let mut starts = HashMap::new();
        // A drop serves the user, and a product that awaits its rescale has spent its level.
        let level_of = |id: Id| {
            let ty = if main[id].op == Op::Drop { main[main[id].args[0]].ty } else { main[id].ty };
            ty.level.0.saturating_sub(ty.wide.into())
        };
        for ((id, node), leaves) in main.iter().zip(leaving(main)) {
            if let Some(origin) = places.origin(node.site).filter(|_| !matches!(node.op, Op::Note(_))) {
                let [entering, lowest] = starts.entry(origin).or_insert([u32::MAX; 2]);
                for &arg in &node.args {
                    *lowest = main[arg].ty.level.0.min(*lowest);
                    if places.origin(main[arg].site) != Some(origin) {
                        *entering = level_of(arg).min(*entering);
                    }
                }
            }
            if leaves {
                let level = levels.entry(node.site).or_insert(0);
                *level = level_of(id).max(*level);
            }
        }
        let values = packing.held.iter().zip(precisions).filter_map(|(held, &precision)| {
            let level = *held.sites.iter().filter_map(|site| levels.get(site)).min()?;
            Some((held.value, Value { depth: held.depth, level, precision }))
        });
        let bounds = bounds.iter().map(|bound| Precision { size: bound.magnitude, error: bound.error });
        Self { program, places, values: values.collect(), starts, bootstraps, bounds: bounds.collect() }
    }

    fn runs(&self, origin: Origin) -> Vec<Run> {
        let origins = successors(Some(origin), |origin| self.program.scopes.call_site(origin.scope));
        origins.map(|origin| (origin.scope, origin.loops, self.places.line(self.places.of(origin)))).collect()
    }

    /// Fills in all but their times.
    pub fn describe(&self, lines: &mut Lines) {
        // For each run, the depth of the deepest value that enters it, and of the deepest that leaves.
        let mut depths: BTreeMap<Run, [u32; 2]> = BTreeMap::new();
        let uses = self
            .program
            .nodes
            .iter()
            .flat_map(|node| node.def.arguments().iter().map(|&used| (used, Some(node.origin))));
        for (used, user) in uses.chain(self.program.outputs.iter().map(|output| (output.value, None))) {
            let maker = self.program[used].origin;
            let Some(value) = (Some(maker) != user).then(|| self.values.get(&used)).flatten() else { continue };
            let from = self.runs(maker);
            let to = user.map_or(Vec::new(), |user| self.runs(user));
            for &run in to.iter().filter(|run| !from.contains(run)) {
                let [entered, _] = depths.entry(run).or_default();
                *entered = value.depth.max(*entered);
            }
            for &run in from.iter().filter(|run| !to.contains(run)) {
                let [_, left] = depths.entry(run).or_default();
                let line = lines.entry(run.2).or_default();
                let [lowest, highest] = line.levels.unwrap_or([value.level; 2]);
                *left = value.depth.max(*left);
                line.levels = Some([lowest.min(value.level), highest.max(value.level)]);
                line.precision = worse(line.precision, value.precision);
            }
        }
        for (run, [entered, left]) in depths {
            let line = lines.entry(run.2).or_default();
            (line.runs, line.takes) = (line.runs + 1, line.takes.max(left.saturating_sub(entered)));
        }
        for &origin in &self.bootstraps {
            let mut own: Vec<_> =
                frames(&self.places.all, self.places.of(origin), None).map(|at| self.places.line(at)).collect();
            own.sort_unstable();
            own.dedup();
            own.into_iter().for_each(|line| lines.entry(line).or_default().bootstraps += 1);
        }
        // An output's line has the bound that the promise rests on.
        for (output, &bound) in self.program.outputs.iter().zip(&self.bounds) {
            let line = lines.entry(self.places.line(self.places.of(output.origin))).or_default();
            line.levels = line.levels.or(self.values.get(&output.value).map(|value| [value.level; 2]));
            line.precision = Some(bound).filter(|bound| (bound.size + bound.error).is_finite());
        }
    }

    /// In the program's order, but for the operations that only move or scale elements.
    pub fn steps(&self) -> Vec<Step> {
        let origin = |value: ValueId| self.program[value].origin;
        let last: HashMap<_, _> = self.values.keys().map(|&value| (origin(value), value)).collect();
        let mut refreshes: HashMap<Origin, usize> = HashMap::new();
        self.bootstraps.iter().for_each(|&origin| *refreshes.entry(origin).or_default() += 1);
        let works = |value: &ValueId| last[&origin(*value)] == *value && self.starts.contains_key(&origin(*value));
        let all: Vec<_> = self.values.keys().copied().filter(works).collect();
        let step = |values: &[ValueId]| {
            let first = values[0];
            let last = values[values.len() - 1];
            let from = self.starts[&origin(first)][0];
            let to = self.values[&last].level;
            let chain = self.program.call_chain(origin(last));
            Step {
                place: self.places.of(origin(last)),
                text: clipped(self.program.sources.snippet(origin(last).span), MOST_TEXT_BYTES),
                chain: chain.iter().take(MOST_CHAIN).map(|link| clipped(link, MOST_TEXT_BYTES)).collect(),
                operations: values.len(),
                from: if from == u32::MAX { self.values[&first].level } else { from },
                lowest: values.iter().map(|&value| self.starts[&origin(value)][1]).fold(to, u32::min),
                to,
                bootstraps: values.iter().filter_map(|&value| refreshes.get(&origin(value))).sum(),
                precision: values.iter().map(|value| self.values[value].precision).fold(None, worse),
            }
        };
        all.chunks(all.len().div_ceil(MOST_STEPS).max(1)).map(step).collect()
    }
}
