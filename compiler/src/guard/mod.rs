//! Makes a run check what its promise rests on.
//!
//! [`ranges`] widens each assumed range by as much as its guard can miss, and all later passes work with the wider one.
//! [`gaps`] finds the outputs that a comparison inside its gap could spoil. Each of these, and each mask, then gets a
//! [`Hint::Guard`], and the hints of one source line share a ciphertext. [`bootstraps`] adds its guards after placement.

pub mod bootstraps;
mod gaps;
mod ranges;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use cer_bundle::Premise;
use cer_bundle::clear::Op;

use crate::tensor::rewrite::{copy, rewrite};
use crate::tensor::watch::Watch;
use crate::tensor::{Def, Diagnostic, Guard, Hint, Kind, Node, Origin, Program, ValueId};
pub use ranges::Leeway;

/// With more lines to watch than this, neighbours share a ciphertext, so that a result stays small.
const MOST_CIPHERTEXTS: usize = 16;

/// The program with its guards. Under calibration it also gains an output for the argument of each comparison.
pub fn insert(program: &Program, is_calibrated: bool, leeway: Leeway) -> Result<Program, Diagnostic> {
    let is_watched = |node: &Node| {
        node.is_comparison()
            || matches!(node.def, Def::Hint(Hint::Assume(_), _) | Def::Op(Op::Softmax { .. } | Op::Inverse, _))
    };
    let mut program = program.clone();
    if !program.nodes.iter().any(is_watched) && program.outputs.iter().all(|output| output.like.is_none()) {
        return Ok(program);
    }
    ranges::assume_fed_back(&mut program)?;
    let (zones, ranges) = ranges::widen(&program, is_calibrated, leeway)?;
    let reach = Reach::new(&program);
    let exposed = gaps::exposed(&mut program, &ranges, &reach);

    let watched = |(id, node): (ValueId, &Node)| match &node.def {
        Def::Hint(Hint::Assume(premise), _) => zones.contains_key(&id).then(|| (id, *premise, reach.all(id))),
        Def::Op(Op::Softmax { .. }, arguments) => {
            arguments.get(1).filter(|&&mask| program[mask].kind != Kind::Const)?;
            Some((id, Premise::Mask, reach.all(id)))
        }
        Def::Op(Op::Inverse, _) => (node.kind == Kind::Secret).then(|| (id, Premise::Inverse, reach.all(id))),
        _ => Some((id, Premise::Gap, exposed.get(&id)?.clone())),
    };
    let summed = |(id, node): (ValueId, &Node)| {
        let has_sums =
            matches!(node.def, Def::Op(Op::Softmax { .. }, _)) && program.log_sums.contains_key(&node.origin);
        has_sums.then(|| (id, Premise::Calibration, reach.all(id)))
    };
    let all = program.values().flat_map(|value| watched(value).into_iter().chain(summed(value)));
    let (guards, guard_of) = share_ciphertexts(&program, without_repeated_masks(&program, all));
    program.guards = guards;

    rewrite(&mut program, |builder, id, node, replacements| {
        let argument = |at: usize| &replacements[node.def.arguments()[at].index()];
        let watch = guard_of.get(&id).map(|&guard| Watch { guard, origin: node.origin });
        match (&node.def, watch) {
            (Def::Hint(Hint::Assume(premise), _), Some(watch)) => {
                watch.range(builder, *premise, argument(0), &zones[&id])
            }
            (Def::Hint(Hint::Assume(_), _), None) => argument(0).clone(),
            (Def::Op(Op::Softmax { axis }, both), Some(watch)) => {
                watch.mask(builder, argument(1), &ranges[both[1].index()], node.shape.len() - axis);
                copy(builder, node, replacements)
            }
            _ => copy(builder, node, replacements),
        }
    });
    if is_calibrated {
        gaps::output_arguments(&mut program);
    }
    Ok(program)
}

type Outputs = BTreeSet<usize>;

/// For each value, the outputs that rest on it.
pub(crate) struct Reach {
    /// The outputs that only show the value's elements.
    shown: Vec<Outputs>,
    /// The outputs that compute with the value's elements.
    computed: Vec<Outputs>,
}

impl Reach {
    pub fn new(program: &Program) -> Self {
        let none = vec![Outputs::new(); program.nodes.len()];
        let mut reach = Self { shown: none.clone(), computed: none };
        for (index, output) in program.outputs.iter().enumerate() {
            reach.shown[output.value.index()].insert(index);
        }
        for (id, node) in program.values().rev() {
            let (shown, computed) = match node.def {
                Def::Hint(..) | Def::Op(Op::Move(_), _) => {
                    (reach.shown[id.index()].clone(), reach.computed[id.index()].clone())
                }
                _ => (Outputs::new(), reach.all(id)),
            };
            for argument in node.def.arguments() {
                reach.shown[argument.index()].extend(&shown);
                reach.computed[argument.index()].extend(&computed);
            }
        }
        reach
    }

    pub fn all(&self, value: ValueId) -> Outputs {
        &self.shown[value.index()] | &self.computed[value.index()]
    }
}

/// The layers of a transformer share one mask, whose guard is deep. It needs none where an earlier one flags the same outputs.
fn without_repeated_masks(
    program: &Program,
    watched: impl Iterator<Item = (ValueId, Premise, Outputs)>,
) -> impl Iterator<Item = (ValueId, Premise, Outputs)> {
    let mut flagged: HashMap<_, Outputs> = HashMap::new();
    watched.filter(move |(id, premise, outputs)| {
        let (Def::Op(Op::Softmax { axis }, both), Premise::Mask) = (&program[*id].def, premise) else { return true };
        let earlier = flagged.entry((both[1], program[*id].shape.len() - axis)).or_default();
        let is_new = !outputs.is_subset(earlier);
        earlier.extend(outputs);
        is_new
    })
}

/// The guards, in the order of their first values, and the one that watches each value which is not fitted.
fn share_ciphertexts(
    program: &Program,
    watched: impl Iterator<Item = (ValueId, Premise, Outputs)>,
) -> (Vec<Guard>, HashMap<ValueId, u32>) {
    let watched: Vec<_> = watched.collect();
    let line = |id: ValueId| {
        let span = program[id].origin.span;
        (span.file.index(), program.sources.line_and_column(span).0)
    };
    let lines: BTreeSet<_> = watched.iter().map(|watched| line(watched.0)).collect();
    let most_lines = lines.len().div_ceil(MOST_CIPHERTEXTS);

    let needs_grid = gaps::leads_to_grid(program);
    let mut guards: Vec<Guard> = Vec::new();
    let mut by_line = HashMap::new();
    let mut guard_of = HashMap::new();
    for (id, premise, outputs) in watched {
        let origin = program[id].origin;
        let outputs = Vec::from_iter(outputs);
        let index = *by_line.entry((line(id), premise, outputs.clone())).or_insert_with(|| {
            let has_room =
                |own: &Guard| (own.premise, &own.outputs) == (premise, &outputs) && own.places.len() < most_lines;
            let index = guards.iter().position(has_room).unwrap_or(guards.len());
            if index == guards.len() {
                guards.push(Guard {
                    premise,
                    places: Vec::new(),
                    outputs,
                    fitted: Vec::new(),
                    is_local: premise == Premise::Gap,
                });
            }
            guards[index].places.push(place(program, origin));
            index
        });
        guards[index].is_local &= !needs_grid[id.index()];
        match program[id].def {
            Def::Op(..) if premise != Premise::Mask => guards[index].fitted.push(origin),
            _ => _ = guard_of.insert(id, index as u32),
        }
    }
    (guards, guard_of)
}

/// The source position of `origin`, in the form of [`Guard::places`].
fn place(program: &Program, origin: Origin) -> String {
    let file = Path::new(program.sources.name(origin.span.file)).file_name().unwrap_or_default();
    let (line, column) = program.sources.line_and_column(origin.span);
    format!("{}:{line}:{column}", file.to_string_lossy().replace(char::is_control, " "))
}
