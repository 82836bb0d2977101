//! Orders the steps around their collectives, so that few are left and they overlap with compute.
//!
//! A step's *round* is the most collectives and calls on a path to it. The collectives of a round are independent, so
//! those among the same devices merge, and pay one latency. The primes that the next round's collectives need are
//! computed first, and the others while those run: in a key switch, the limbs modulo `Q` while those modulo `P` travel.

use cer_bundle::Basis;

use super::cut::Cutter;
use super::{Function, Module, Source, Step, Work};
use crate::cost::Machine;

/// Bounds the calls in one of NCCL's groups.
const MOST_TRANSFERS: usize = 64;
/// A step is cut in two only if the part that can wait takes as long as starting so many launches.
const WORTH_A_CUT: f64 = 2.0;

pub fn run(module: &mut Module, machine: &Machine) {
    let batch_limbs = module.batch_limbs(machine);
    let team = module.team;
    let limb_seconds = 4.0 * module.parameters.n() as f64 / machine.bytes_per_second / team as f64;
    let least = WORTH_A_CUT * machine.seconds_per_launch / limb_seconds;
    for function in module.functions.iter_mut().filter(|function| function.steps.iter().any(communicates)) {
        let rounds = rounds(function, batch_limbs);
        let (mut cutter, steps) = Cutter::new(function);
        let urgent = urgent(&cutter, &steps, &rounds, least);
        let count = rounds.iter().max().map_or(0, |last| last + 2);
        let mut collectives = vec![Vec::new(); count];
        let mut others = vec![Vec::new(); count];
        for ((step, round), urgent) in steps.iter().zip(rounds).zip(urgent) {
            if communicates(step) {
                merge(cutter.function, &mut collectives[round], step.clone(), team);
            } else {
                let written = cutter.written(step);
                others[round + 1].push((step, written.clone(), written.iter().copied().collect::<Basis>() - urgent));
                others[round].push((step, written, urgent));
            }
        }
        for (collectives, others) in collectives.iter().zip(others) {
            collectives.iter().for_each(|step| cutter.whole(step));
            others.iter().for_each(|(step, written, primes)| cutter.part(step, written, *primes));
        }
    }
}

fn communicates(step: &Step) -> bool {
    matches!(step.work, Work::Collective(_))
}

/// For each step, the primes that cannot wait until the next round's collectives have started. A cut must put off
/// the reading of `least` limbs.
fn urgent(cutter: &Cutter, steps: &[Step], rounds: &[usize], least: f64) -> Vec<Basis> {
    let buffers = cutter.function.buffers.len();
    let all = Basis::range(0..Basis::CAPACITY);
    let mut made = vec![0; buffers];
    let mut sends = vec![false; rounds.iter().max().unwrap_or(&0) + 2];
    for (step, &round) in steps.iter().zip(rounds) {
        step.writes().iter().for_each(|buffer| made[buffer.index()] = round);
        sends[round] |= communicates(step);
    }
    let mut needed = vec![Basis::EMPTY; buffers];
    let mut urgent = vec![all; steps.len()];
    for (at, step) in steps.iter().enumerate().rev() {
        let wanted: Basis = step.writes().iter().map(|buffer| needed[buffer.index()]).collect();
        let put_off: usize = step.views().iter().map(|view| (view.limbs() - wanted).len()).sum();
        let is_cut = cutter.may_cut(step) && put_off as f64 >= least;
        if step.computes() && sends[rounds[at] + 1] && (wanted.is_empty() || is_cut) {
            urgent[at] = wanted;
        }
        let (read, round) = match step.work {
            Work::Tasks(_) => (urgent[at], rounds[at]),
            Work::Convert { .. } => (if urgent[at].is_empty() { Basis::EMPTY } else { all }, rounds[at]),
            _ => (all, rounds[at] - 1),
        };
        for &(limbs, source) in step.views().into_iter().flat_map(|view| &view.0) {
            if let Source::Buffer(buffer) = source
                && made[buffer.index()] == round
            {
                needed[buffer.index()] = needed[buffer.index()] | limbs & read;
            }
        }
    }
    urgent
}

/// The round of each step. As in horizontal fusion, a round that has written a batch closes, with all before it.
fn rounds(function: &Function, batch_limbs: usize) -> Vec<usize> {
    let mut ready = vec![0; function.buffers.len()];
    let mut written = Vec::new();
    let mut first = 0;
    let round = |step: &Step| {
        let after = step.reads().iter().map(|buffer| ready[buffer.index()]).fold(first, usize::max);
        let round = after + usize::from(!step.computes());
        written.resize(written.len().max(round + 1), 0);
        for buffer in step.writes() {
            ready[buffer.index()] = round;
            written[round] += function.buffers[buffer.index()].limbs.len();
        }
        if written[round] > batch_limbs {
            first = written.len();
        }
        round
    };
    function.steps.iter().map(round).collect()
}

/// Merges `step` into the first of `merged` with the same communicator and a device in common, or appends it.
fn merge(function: &Function, merged: &mut Vec<Step>, step: Step, team: usize) {
    let Work::Collective(own) = step.work else { unreachable!("it communicates") };
    let devices = function.devices_of(&own);
    for earlier in merged.iter_mut() {
        let Work::Collective(all) = &mut earlier.work else { continue };
        let theirs = function.devices_of(all);
        let [ours, others] = [devices, theirs].map(|mask| super::team_of(mask, team));
        if ours == others && (ours.is_some() || devices & theirs != 0) && all.len() + own.len() <= MOST_TRANSFERS {
            return all.extend(own);
        }
    }
    merged.push(Step { work: Work::Collective(own), site: step.site });
}
