//! Horizontal fusion: independent tasks with one body become one launch, and those that share reads become one body.
//!
//! Steps are grouped by their longest path from the start of a batch. No path leads between two steps of one group, so
//! any of them may merge. A batch is a stretch of the program that writes a bounded number of bytes, since running a
//! wide program breadth first would keep all of it in memory at once.

use std::collections::{HashMap, HashSet};

use cer_bundle::Basis;
use cer_bundle::plan::Body;

use super::fuse::{MAX_OPERANDS, MAX_REGISTERS, fuse, registers};
use super::{Function, Module, Step, Task, Work};
use crate::graph::Site;

/// How many earlier tasks a task looks at for one that shares its reads.
const LOOK_BACK: usize = 8;

/// Without `share_reads`, bodies stay as they are.
pub fn run(module: &mut Module, batch_bytes: u64, share_reads: bool) {
    let batch_limbs = (batch_bytes / (4 * module.parameters.n() as u64)) as usize;
    for function in &mut module.functions {
        function.steps =
            fronts(function, batch_limbs).into_iter().flat_map(|front| merge(front, share_reads)).collect();
    }
}

fn fronts(function: &mut Function, batch_limbs: usize) -> Vec<Vec<Step>> {
    let (mut fronts, mut first, mut written): (Vec<Vec<Step>>, _, _) = (Vec::new(), 0, 0);
    let mut ready = vec![0; function.buffers.len()];
    for step in std::mem::take(&mut function.steps) {
        if written > batch_limbs {
            (first, written) = (fronts.len(), 0);
        }
        let front = step.reads().iter().map(|buffer| ready[buffer.index()]).fold(first, usize::max);
        for buffer in step.writes() {
            ready[buffer.index()] = front + 1;
            written += function.buffers[buffer.index()].limbs.len();
        }
        fronts.resize_with(fronts.len().max(front + 1), Vec::new);
        fronts[front].push(step);
    }
    fronts
}

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Body(Body),
    Convert { exact: bool },
}

fn merge(front: Vec<Step>, share_reads: bool) -> Vec<Step> {
    let (mut tasks, mut others) = (Vec::new(), Vec::new());
    let mut maps: HashMap<Basis, Vec<usize>> = HashMap::new();
    for step in front {
        let Work::Tasks(own) = step.work else {
            others.push(step);
            continue;
        };
        for task in own {
            if share_reads && task.body.transform().is_none() {
                let peers = maps.entry(task.limbs).or_default();
                if join_a_peer(&mut tasks, &peers[peers.len().saturating_sub(LOOK_BACK)..], &task) {
                    continue;
                }
                peers.push(tasks.len());
            }
            tasks.push((task, step.site));
        }
    }

    let (mut steps, mut launches): (Vec<Step>, HashMap<Kind, usize>) = Default::default();
    for step in tasks.into_iter().map(|(task, site)| Step { work: Work::Tasks(vec![task]), site }).chain(others) {
        let launch = match &step.work {
            Work::Tasks(tasks) => *launches.entry(Kind::Body(tasks[0].body.clone())).or_insert(steps.len()),
            Work::Convert { exact, .. } => *launches.entry(Kind::Convert { exact: *exact }).or_insert(steps.len()),
            Work::Call { .. } => steps.len(),
        };
        match (steps.get_mut(launch).map(|step| &mut step.work), step.work) {
            (Some(Work::Tasks(all)), Work::Tasks(more)) => all.extend(more),
            (Some(Work::Convert { conversions: all, .. }), Work::Convert { conversions, .. }) => {
                all.extend(conversions)
            }
            (_, work) => steps.push(Step { work, site: step.site }),
        }
    }
    steps
}

/// Fuses `task` into the peer that shares most of its reads, if that is a third of them and the two fit one kernel.
fn join_a_peer(tasks: &mut [(Task, Site)], peers: &[usize], task: &Task) -> bool {
    let reads: HashSet<_> = task.reads().map(|(_, operand)| operand).collect();
    let shared = |&peer: &usize| (tasks[peer].0.reads().filter(|(_, operand)| reads.contains(operand)).count(), peer);
    let mut peers: Vec<_> =
        peers.iter().map(shared).filter(|&(count, _)| count > 0 && 3 * count >= reads.len()).collect();
    peers.sort_unstable();
    for (count, peer) in peers.into_iter().rev() {
        if tasks[peer].0.operands.len() + task.operands.len() - count > MAX_OPERANDS {
            continue;
        }
        let fused = fuse(&[&tasks[peer].0, task], |_| true);
        if registers(&fused.body) <= MAX_REGISTERS && fused.body.check().is_ok() {
            tasks[peer].0 = fused;
            return true;
        }
    }
    false
}
