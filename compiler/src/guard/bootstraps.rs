//! Guards the bootstraps whose sizes rest on a premise: all, where a range is assumed, and those inside a gap's guard.
//!
//! A bootstrap takes its slots modulo `ratio` times their planned size. A value near that modulus comes back small, and
//! would pass every later guard. But it then differs from what went in, and that difference takes no product to see.
//! So does a slot that a wide bootstrap has taken over the crest of its sine.

use std::collections::BTreeMap;

use cer_bundle::{Premise, Recipe};

use crate::ckks::{Function, Op, Type, sine};
use crate::graph::{Id, Site};
use crate::pack::{GuardPort, Packing};
use crate::tensor::Guard;

/// The golden ratio's fraction. Its multiples give the bootstraps unlike weights, so that two wraps do not cancel.
const SPREAD: f64 = 0.618_033_988_749_895;

/// A set of outputs, with one bit for each. Outputs past the last bit share that bit.
type Outputs = u64;

fn bit(output: usize) -> Outputs {
    1 << output.min(Outputs::BITS as usize - 1)
}

/// The guard that watches a bootstrap.
///
/// A value far beyond its size harms the one that shares its bootstrap, by less than a guard would see. So the two must have
/// one watcher, or none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watcher {
    /// The guard of a gap, which has the bootstrap among its own squarings. A tie makes those far larger than their size.
    Gap(usize),
    /// One that is only for the bootstraps which these outputs rest on.
    Own(Outputs),
}

/// For each node of the program.
fn watchers(packing: &Packing, has_own: bool) -> Vec<Option<Watcher>> {
    let watcher = |(inside, outputs): (Option<usize>, Outputs)| {
        let gap = inside.filter(|&guard| packing.guards[guard].guard.premise == Premise::Gap);
        gap.map(Watcher::Gap).or(has_own.then_some(Watcher::Own(outputs)))
    };
    packing.inside_guards().into_iter().zip(reached(packing)).map(watcher).collect()
}

/// Of each bootstrap in turn, in a program that has its guards.
pub fn watched_by(packing: &Packing) -> Vec<Option<Watcher>> {
    let has_own = packing.guards.iter().any(|port| port.guard.premise == Premise::Bootstrap);
    let all = packing.module.main().nodes.iter().zip(watchers(packing, has_own));
    all.filter_map(|(node, watcher)| node.op.refresh().map(|_| watcher)).collect()
}

/// Gives each bootstrap's loss to its [`Watcher`]. With `has_own`, all have one. The packing has its bootstraps, and no levels
/// yet. The sums are made at `site`.
pub fn add(packing: &mut Packing, ratio: f64, has_own: bool, site: Site) {
    let watchers = watchers(packing, has_own);
    let old = packing.module.main().clone();
    let mut new = Function::new(&old.name, old.parameters);
    let mut moved: Vec<Id> = Vec::new();
    let mut sums: BTreeMap<Watcher, (Option<Id>, Vec<_>)> = BTreeMap::new();
    for (id, node) in old.iter() {
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        moved.push(new.push(node.op.clone(), &args, node.ty, node.site));
        let (Op::Bootstrap(refresh), Some(watcher)) = (&node.op, watchers[id.index()]) else { continue };
        let (sum, weights) = sums.entry(watcher).or_default();
        // A value comes back small once it is half the modulus. The weight makes a loss of that size at least 1.
        let modulus = libm::ldexp(ratio, refresh.exponent);
        let least_loss = if refresh.is_wide { sine::least_loss() } else { modulus / 2.0 };
        let weight = (1.0 + (SPREAD * weights.len() as f64).fract()) / least_loss;
        let mut weighed = |new: &mut Function, value: Id, weight: f64| {
            weights.push(packing.module.add_plaintext(Recipe::constant(weight)));
            new.push(Op::mul_plain(weights[weights.len() - 1]), &[value], Type::default(), node.site)
        };
        let term = if refresh.is_wide {
            let both = [
                weighed(&mut new, args[0], weight * sine::NEAREST_SLOPE / sine::SIZE),
                weighed(&mut new, moved[id.index()], weight),
            ];
            new.push(Op::Sub, &both, Type::default(), node.site)
        } else {
            let lost = new.push(Op::Sub, &[args[0], moved[id.index()]], Type::default(), node.site);
            weighed(&mut new, lost, weight)
        };
        *sum = Some(sum.map_or(term, |sum| new.push(Op::Add, &[sum, term], Type::default(), site)));
    }
    new.results = old.results.iter().map(|result| moved[result.index()]).collect();

    let ranges = packing.guards.iter().filter(|port| port.guard.premise != Premise::Gap);
    let mut places: Vec<_> = ranges.flat_map(|port| port.guard.places.clone()).collect();
    places.dedup();
    let first_guard = new.results.len() - packing.guards.len();
    for (watcher, (sum, weights)) in sums {
        let sum = sum.expect("it has a bootstrap");
        match watcher {
            // A square that wraps round comes back smaller, so its loss has the sign of a breach.
            Watcher::Gap(guard) => {
                let both = [new.results[first_guard + guard], sum];
                new.results[first_guard + guard] = new.push(Op::Add, &both, Type::default(), site);
                packing.guards[guard].weights.extend(weights);
            }
            Watcher::Own(set) => {
                let outputs = (0..packing.outputs.len()).filter(|&output| set & bit(output) != 0).collect();
                let places = places.clone();
                let guard = Guard { premise: Premise::Bootstrap, places, outputs, fitted: Vec::new(), is_local: false };
                packing.guards.push(GuardPort { guard, weights, least_scale: 0.0 });
                new.results.push(sum);
            }
        }
    }
    *packing.module.main_mut() = new;
}

/// For each node, the outputs that rest on it, or on a guard that does.
fn reached(packing: &Packing) -> Vec<Outputs> {
    let main = packing.module.main();
    let ports = packing.outputs.iter().enumerate();
    let outputs = ports.flat_map(|(output, port)| std::iter::repeat_n(bit(output), port.layout.blocks));
    let guards = packing.guards.iter().map(|port| port.guard.outputs.iter().fold(0, |set, &output| set | bit(output)));
    let mut reached = vec![0; main.nodes.len()];
    main.results.iter().zip(outputs.chain(guards)).for_each(|(result, set)| reached[result.index()] |= set);
    for (id, node) in main.iter().rev() {
        node.args.iter().for_each(|arg| reached[arg.index()] |= reached[id.index()]);
    }
    reached
}
