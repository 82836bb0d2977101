//! Cache batching: a stage runs on a few primes at a time, as many as fit a GPU's L2.
//!
//! So the limbs that a conversion makes are transformed, multiplied by keys and summed with plaintexts while they are
//! still there. Keys and plaintexts are streamed, and take no room. Each part reads the conversions' sources again.

use cer_bundle::Basis;
use cer_bundle::hashed::HashSet;
use cer_bundle::plan::Space;

use super::cut::Cutter;
use super::{Address, Function, Module, Source, Stage, Step, Work};
use crate::cost::Machine;

/// The limits of one device. Sizes are in limbs.
struct Limits {
    cache: usize,
    /// The limbs that L2 could move while a launch starts.
    latency: f64,
    parts_at_once: usize,
}

/// With `overlapped`, there is room for two parts at once. Only a GPU's functions have stages.
pub fn run(module: &mut Module, machine: &Machine, overlapped: bool) {
    let Some(gpu) = &machine.gpu else { return };
    let limb_bytes = 4 * module.parameters.n() as u64;
    let limits = Limits {
        cache: (gpu.l2_bytes / limb_bytes) as usize,
        latency: machine.seconds_per_launch * gpu.l2_bytes_per_second / limb_bytes as f64,
        parts_at_once: 1 + usize::from(overlapped),
    };
    for function in &mut module.functions {
        let stages = std::mem::take(&mut function.stages);
        let (mut cutter, steps) = Cutter::new(function);
        let mut next = 0;
        for Stage { parts, .. } in stages {
            let stage = parts[0].clone();
            steps[next..stage.start].iter().for_each(|step| cutter.whole(step));
            next = stage.end;
            let parts = primes_of_parts(cutter.function, &steps[stage.clone()], &limits);
            cut(&mut cutter, &steps[stage], &parts);
        }
        steps[next..].iter().for_each(|step| cutter.whole(step));
    }
}

/// The primes of each part, in equal shares of the limbs touched. The last go first: the next conversion needs them.
fn primes_of_parts(function: &Function, steps: &[Step], limits: &Limits) -> Vec<Basis> {
    let mut touched = HashSet::default();
    let mut sources = 0;
    let mut traffic = 0;
    for step in steps {
        match &step.work {
            Work::Tasks(tasks) => {
                let pieces = tasks.iter().flat_map(|task| &task.operands).flat_map(|operand| &operand.view.0);
                for &(limbs, source) in pieces {
                    traffic += limbs.len();
                    if !matches!(source, Source::Fixed(Address { space: Space::Key(_) | Space::Plain(_), .. })) {
                        touched.extend(limbs.iter().map(|prime| (prime, source)));
                    }
                }
            }
            // Each device of a conversion reads all its sources.
            _ => {
                let copies = step.writes().into_iter().map(|to| function.buffers[to.index()].spread.devices().len());
                sources +=
                    step.views().iter().zip(copies).map(|(view, copies)| copies * view.limbs().len()).sum::<usize>()
            }
        }
    }
    let devices = function.devices_at(steps);
    let cache = limits.cache * devices;
    let latency = limits.latency * devices as f64;
    let room = cache.saturating_sub(sources).max(cache / 2) / limits.parts_at_once;
    // The average launch must outlast its latency, and reading the sources again may add half to the traffic.
    let most = ((traffic as f64 / (steps.len() as f64 * latency)) as usize).min(1 + traffic / (2 * sources).max(1));
    let count = touched.len().div_ceil(room.max(1)).min(most).clamp(1, Basis::CAPACITY);
    let mut weights = [0; Basis::CAPACITY];
    touched.iter().for_each(|&(prime, _)| weights[prime] += 1);
    let written = steps.iter().flat_map(Step::writes).map(|buffer| function.buffers[buffer.index()].limbs);
    let mut parts = vec![Basis::EMPTY; count];
    let mut above = 0;
    for prime in written.collect::<Basis>().iter().collect::<Vec<_>>().into_iter().rev() {
        let part = &mut parts[((above + weights[prime] / 2) * count / touched.len().max(1)).min(count - 1)];
        *part = *part | Basis::range(prime..prime + 1);
        above += weights[prime];
    }
    parts
}

fn cut(cutter: &mut Cutter, steps: &[Step], parts: &[Basis]) {
    let mut late = HashSet::default();
    let mut uncut = Vec::new();
    let mut cut = Vec::new();
    for step in steps {
        if !cutter.may_cut(step) || step.reads().iter().any(|read| late.contains(read)) {
            late.extend(step.writes());
            uncut.push(step);
        } else {
            cut.push((step, cutter.written(step)));
        }
    }
    let mut stage = Stage { parts: Vec::new(), overlapped: false };
    for &primes in parts {
        let first = cutter.function.steps.len();
        cut.iter().for_each(|(step, written)| cutter.part(step, written, primes));
        stage.parts.extend(Some(first..cutter.function.steps.len()).filter(|part| !part.is_empty()));
    }
    cutter.function.stages.extend(Some(stage).filter(|stage| !stage.parts.is_empty()));
    uncut.into_iter().for_each(|step| cutter.whole(step));
}
