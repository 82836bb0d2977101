//! Vertical fusion: a chain of element-wise tasks becomes one kernel with its intermediates in registers, an
//! automorphism becomes a gather at its start, and such a kernel joins the transform before or after it.
//!
//! A task moves only to the place of its one reader, or to that of its one source, so no cycle can form.

use cer_bundle::plan::{Body, Op};

use super::fuse::{MAX_OPERANDS, MAX_REGISTERS, fuse, registers};
use super::{BufferId, Function, Module, Task, Work};

/// The most operands of a kernel with a transform, whose registers are full already.
const MAX_TRANSFORM_OPERANDS: usize = 24;
/// Sums of more plaintext products stay apart from transforms, so that both polynomials can share one read of each.
const MAX_TRANSFORM_PLAINTEXTS: usize = 2;
/// A sum of so many values that were just made is worth a store, to be done before a conversion clears the caches.
const FRESH_TERMS: usize = 6;
/// A cap on the operations in one fused kernel.
const MAX_OPS: usize = 384;

pub fn run(module: &mut Module) {
    for function in &mut module.functions {
        element_wise(function);
        prologues(function);
        epilogues(function);
    }
}

/// A matrix product joins nothing, and so counts as no task.
fn task(function: &Function, step: usize) -> Option<&Task> {
    match &function.steps[step].work {
        Work::Tasks(tasks) => tasks.first().filter(|task| task.body.matrix().is_none()),
        _ => None,
    }
}

fn map(function: &Function, step: usize) -> Option<&Task> {
    task(function, step).filter(|task| task.body.transform().is_none())
}

/// For each buffer, the steps that read it, each with whether it is a task that loads the buffer whole.
fn readers(function: &Function) -> Vec<Vec<(usize, bool)>> {
    let mut readers = vec![Vec::new(); function.buffers.len()];
    for (index, step) in function.steps.iter().enumerate() {
        let Some(task) = task(function, index) else {
            step.reads().iter().for_each(|buffer| readers[buffer.index()].push((index, false)));
            continue;
        };
        for (op, operand) in task.reads() {
            let direct = matches!(op, Op::Load(_)) && function.whole(&operand.view).is_some();
            operand.view.buffers().for_each(|buffer| readers[buffer.index()].push((index, direct)));
        }
    }
    readers
}

fn is_result(function: &Function, buffer: BufferId) -> bool {
    function.buffers[buffer.index()].home.is_some()
}

/// Gives each step its new task; a step that is left with none goes.
fn replace(function: &mut Function, changes: impl IntoIterator<Item = (usize, Option<Task>)>) {
    changes.into_iter().for_each(|(step, task)| function.steps[step].work = Work::Tasks(task.into_iter().collect()));
    function.steps.retain(|step| !matches!(&step.work, Work::Tasks(tasks) if tasks.is_empty()));
}

/// For each step, the conversions and calls before it; and for an element-wise one, how many loads that it rests on
/// through steps with no other reader are of values that were made since the last of those.
fn freshness(function: &Function, readers: &[Vec<(usize, bool)>]) -> Vec<(usize, usize)> {
    let mut all = Vec::<(usize, usize)>::new();
    let mut writers = vec![None; function.buffers.len()];
    let mut phase = 0;
    for (index, step) in function.steps.iter().enumerate() {
        phase += usize::from(task(function, index).is_none());
        let fresh = |buffer: &BufferId| match writers[buffer.index()].map(|writer: usize| all[writer]) {
            Some((made, terms)) if made == phase && readers[buffer.index()].len() == 1 => terms,
            Some((made, _)) => usize::from(made == phase),
            None => 0,
        };
        let terms = map(function, index).map_or(1, |_| step.reads().iter().map(fresh).sum());
        all.push((phase, terms));
        step.writes().iter().for_each(|buffer| writers[buffer.index()] = Some(index));
    }
    all
}

/// From the last step back, a task joins the group that all its readers are in. A gather joins each reader's group.
fn element_wise(function: &mut Function) {
    let readers = readers(function);
    let count = function.steps.len();
    let mut root = (0..count).collect::<Vec<_>>();
    let mut members = (0..count).map(|step| vec![step]).collect::<Vec<_>>();
    let freshness = freshness(function, &readers);
    // Upper bounds on each group's operands, ops and values that are used twice.
    let size = |task: &Task| [task.operands.len() + task.scalars.len(), task.body.ops.len(), 0];
    let mut sizes: Vec<_> = (0..count).map(|step| task(function, step).map_or([0; 3], size)).collect();
    for step in (0..count).rev() {
        let Some(task) = map(function, step) else { continue };
        let buffer = task.writes().next().expect("a task stores");
        let own = &readers[buffer.index()];
        if is_result(function, buffer) || !own.iter().all(|&(reader, direct)| direct && map(function, reader).is_some())
        {
            continue;
        }
        let mut groups: Vec<_> = own.iter().map(|&(reader, _)| root[reader]).collect();
        groups.sort_unstable();
        groups.dedup();
        if matches!(task.body.ops[..], [_, Op::Store(..)]) && !matches!(task.body.ops[0], Op::Load(_)) {
            // It takes the place of one load, so no group grows.
            groups.iter().for_each(|&group| members[group].push(step));
            members[step].clear();
        } else if let [group] = groups[..]
            && (freshness[step].0 == freshness[group].0 || freshness[step].1 < FRESH_TERMS)
        {
            let [operands, ops, shared] = sizes[group];
            let grown =
                [operands + sizes[step][0] - 1 - own.len(), ops + sizes[step][1], shared + usize::from(own.len() > 1)];
            if grown[0] <= MAX_OPERANDS && grown[1] <= MAX_OPS && grown[2] <= MAX_REGISTERS / 2 {
                root[step] = group;
                sizes[group] = grown;
                members[group].push(step);
                members[step].clear();
            }
        }
    }
    let fused = |(step, members): (usize, &Vec<usize>)| {
        let tasks: Vec<_> = members.iter().rev().filter_map(|&member| task(function, member)).collect();
        let kept = task(function, step)?.writes().next();
        (tasks.len() != 1).then(|| (step, (!tasks.is_empty()).then(|| fuse(&tasks, |buffer| Some(buffer) == kept))))
    };
    let changes: Vec<_> = members.iter().enumerate().filter_map(fused).collect();
    replace(function, changes);
}

fn fits_transform(body: &Body) -> bool {
    let plaintexts = body.accesses().filter(|op| matches!(op, Op::Plain(_))).count();
    body.accesses().count() <= MAX_TRANSFORM_OPERANDS
        && plaintexts <= MAX_TRANSFORM_PLAINTEXTS
        && registers(body) <= MAX_REGISTERS / 2
}

/// A transform moves up to the task that makes its input, which still stores that input if others read it.
fn prologues(function: &mut Function) {
    let readers = readers(function);
    let mut changes = Vec::new();
    for (step, first) in (0..function.steps.len()).filter_map(|step| Some((step, map(function, step)?))) {
        let buffer = first.writes().next().expect("a task stores");
        let own = &readers[buffer.index()];
        let transform = own.iter().find(|&&(reader, direct)| direct && map(function, reader).is_none());
        let Some((reader, second)) = transform.and_then(|&(reader, _)| Some((reader, task(function, reader)?))) else {
            continue;
        };
        let fused = fuse(&[first, second], |stored| stored != buffer || own.len() > 1 || is_result(function, buffer));
        if fits_transform(&fused.body) {
            changes.extend([(step, Some(fused)), (reader, None)]);
        }
    }
    replace(function, changes);
}

/// A transform joins the one task that reads its result.
fn epilogues(function: &mut Function) {
    let readers = readers(function);
    let mut changes = Vec::new();
    let mut taken = vec![false; function.steps.len()];
    for (step, first) in (0..function.steps.len()).filter_map(|step| Some((step, task(function, step)?))) {
        let buffer = first.writes().last().expect("a task stores");
        let own = &readers[buffer.index()];
        let Some(&(reader, _)) = own.first().filter(|one| own.iter().all(|other| *other == (one.0, true))) else {
            continue;
        };
        let Some(second) = map(function, reader).filter(|_| first.body.transform().is_some()) else { continue };
        let follows = second.reads().all(|(_, operand)| operand.view.buffers().all(|read| read == buffer));
        if taken[reader] || is_result(function, buffer) || !follows && first.writes().count() > 1 {
            continue;
        }
        let fused = fuse(&[first, second], |stored| stored != buffer);
        if fits_transform(&fused.body) {
            taken[reader] = true;
            changes.extend(if follows {
                [(step, Some(fused)), (reader, None)]
            } else {
                [(step, None), (reader, Some(fused))]
            });
        }
    }
    replace(function, changes);
}
