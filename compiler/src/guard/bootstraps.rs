//! Guards the bootstraps of a program whose sizes rest on an assumption.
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

/// Adds a guard for each set of outputs that rests on a bootstrap. The packing has its bootstraps, and no levels yet.
/// The sums are made at `site`.
pub fn add(packing: &mut Packing, ratio: f64, site: Site) {
    let reached = reached(packing, packing.module.main());
    let old = packing.module.main().clone();
    let mut new = Function::new(&old.name, old.parameters);
    let mut moved: Vec<Id> = Vec::new();
    let mut sums: BTreeMap<Outputs, (Option<Id>, Vec<_>)> = BTreeMap::new();
    for (id, node) in old.iter() {
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        moved.push(new.push(node.op.clone(), &args, node.ty, node.site));
        let Op::Bootstrap(refresh) = node.op else { continue };
        let (sum, weights) = sums.entry(reached[id.index()]).or_default();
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
    for (set, (sum, weights)) in sums {
        let outputs = (0..packing.outputs.len()).filter(|&output| set & bit(output) != 0).collect();
        let guard =
            Guard { premise: Premise::Bootstrap, places: places.clone(), outputs, fitted: Vec::new(), is_local: false };
        packing.guards.push(GuardPort { guard, weights, least_scale: 0.0 });
        new.results.extend(sum);
    }
    *packing.module.main_mut() = new;
}

/// A value far beyond its size harms the one that shares its bootstrap, by less than a guard would see. So the two must be
/// flagged together. This gives such a class for each node of `main`, which has the packing's results, or none if nothing is guarded.
pub fn classes(packing: &Packing, main: &Function) -> Vec<Outputs> {
    let is_guarded = packing.guards.iter().any(|port| port.guard.premise == Premise::Bootstrap);
    if is_guarded { reached(packing, main) } else { Vec::new() }
}

/// For each node, the outputs that rest on it, or on a guard that does.
fn reached(packing: &Packing, main: &Function) -> Vec<Outputs> {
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
