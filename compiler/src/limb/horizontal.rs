//! Horizontal fusion: independent tasks with one body become one launch, and those that share reads become one body.
//!
//! Steps are grouped by their longest path from the start of a batch. No path leads between two steps of one group, so
//! any of them may merge. A batch is a stretch of the program that writes a bounded number of bytes, since running a
//! wide program breadth first would keep all of it in memory at once.
//!
//! For a GPU, steps are first grouped into [`Stage`]s, by the most conversions and calls on a path to them. The bound
//! is then on what each stage of a batch writes. A collective ends a batch, so nothing moves across one.

use std::collections::BTreeMap;

use cer_bundle::Basis;
use cer_bundle::hashed::{HashMap, HashSet};
use cer_bundle::plan::{Body, PlainRef, Space};

use super::fuse::{MAX_OPERANDS, MAX_REGISTERS, fuse, registers};
use super::{Address, Function, Module, Operand, Source, Stage, Step, Task, Work};
use crate::cost::Machine;
use crate::graph::Site;

/// How many earlier tasks a task looks at for one that shares its reads.
const LOOK_BACK: usize = 8;

/// Whether a read is a reason for two tasks to join.
type Counted<'a> = &'a dyn Fn(&Operand) -> bool;

/// `plaintexts` has the primes and the shift of each plaintext. Without `share_reads`, bodies stay as they are.
pub fn run(module: &mut Module, machine: &Machine, plaintexts: &[(Basis, u32)], share_reads: bool) {
    let batch_limbs = module.batch_limbs(machine);
    let staged = machine.gpu.is_some();
    // A GPU's registers go first to what is worth sharing, which a periodic plaintext is not.
    let is_long = |operand: &Operand| match operand.view.0[0].1 {
        Source::Fixed(Address { space: Space::Plain(PlainRef::Global(index)), .. }) => {
            plaintexts[index as usize].1 == 0
        }
        _ => true,
    };
    let rounds: &[Counted] = match (share_reads, staged) {
        (false, _) => &[],
        (true, false) => &[&|_| true],
        (true, true) => &[&is_long, &|_| true],
    };
    for function in &mut module.functions {
        for fronts in stages(function, batch_limbs, staged) {
            let mut steps: Vec<_> = fronts.into_values().flat_map(|front| merge(front, rounds)).collect();
            if staged {
                function.steps.extend(steps.extract_if(.., |step| !step.computes()));
                let part = function.steps.len()..function.steps.len() + steps.len();
                function.stages.extend((!part.is_empty()).then(|| Stage { parts: vec![part], overlapped: false }));
            }
            function.steps.extend(steps);
        }
    }
}

/// The steps of each stage, by their longest path within it. Unless `staged`, each batch is one stage.
fn stages(function: &mut Function, batch_limbs: usize, staged: bool) -> Vec<BTreeMap<usize, Vec<Step>>> {
    let mut stages = Vec::<BTreeMap<_, Vec<_>>>::new();
    let mut written = Vec::new();
    let mut first = 0;
    let mut ready = vec![(0, 0); function.buffers.len()];
    for step in std::mem::take(&mut function.steps) {
        let (mut stage, mut front) = step.reads().iter().map(|buffer| ready[buffer.index()]).fold((first, 0), Ord::max);
        let communicates = matches!(step.work, Work::Collective(_));
        if communicates {
            stage = stages.len();
            front = 0;
        } else if staged && !matches!(step.work, Work::Tasks(_)) {
            stage += 1;
            front = 0;
        }
        stages.resize_with(stages.len().max(stage + 1), BTreeMap::new);
        written.resize(stages.len(), 0);
        for buffer in step.writes() {
            ready[buffer.index()] = (stage, front + 1);
            written[stage] += function.buffers[buffer.index()].limbs.len();
        }
        stages[stage].entry(front).or_default().push(step);
        if communicates || written[stage] > batch_limbs {
            first = stages.len();
        }
    }
    stages
}

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Body(Body),
    Convert { exact: bool },
}

fn merge(front: Vec<Step>, rounds: &[Counted]) -> Vec<Step> {
    let mut tasks = Vec::new();
    let mut others = Vec::new();
    for step in front {
        match step.work {
            Work::Tasks(own) => tasks.extend(own.into_iter().map(|task| (task, step.site))),
            _ => others.push(step),
        }
    }
    let tasks = rounds.iter().copied().fold(tasks, join);

    let mut steps: Vec<Step> = Vec::new();
    let mut launches: HashMap<Kind, usize> = HashMap::default();
    for step in tasks.into_iter().map(|(task, site)| Step { work: Work::Tasks(vec![task]), site }).chain(others) {
        let launch = match &step.work {
            Work::Tasks(tasks) => *launches.entry(Kind::Body(tasks[0].body.clone())).or_insert(steps.len()),
            Work::Convert { exact, .. } => *launches.entry(Kind::Convert { exact: *exact }).or_insert(steps.len()),
            Work::Collective(_) | Work::Call { .. } => steps.len(),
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

fn join(old: Vec<(Task, Site)>, counted: Counted) -> Vec<(Task, Site)> {
    let mut tasks = Vec::new();
    let mut maps = HashMap::<_, Vec<usize>>::default();
    for (task, site) in old {
        if task.body.is_map() {
            let peers = maps.entry((task.limbs, task.spread)).or_default();
            if join_a_peer(&mut tasks, &peers[peers.len().saturating_sub(LOOK_BACK)..], &task, counted) {
                continue;
            }
            peers.push(tasks.len());
        }
        tasks.push((task, site));
    }
    tasks
}

/// Fuses `task` into the peer that shares most of its reads, if that is a third of them and the two fit one kernel.
fn join_a_peer(tasks: &mut [(Task, Site)], peers: &[usize], task: &Task, counted: Counted) -> bool {
    let reads: HashSet<_> = task.reads().map(|(_, operand)| operand).filter(|operand| counted(operand)).collect();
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
