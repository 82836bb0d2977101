//! Saves rotation keys, by making a rotation out of one for each octal digit of its steps.
//!
//! The highest digit comes first, so the rotations of one ciphertext form a tree whose branches are still hoisted: 64
//! neighbours take 15 keys, and no more key switches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Function, Op};
use crate::graph::Id;

const DIGIT_BITS: usize = 3;
/// The rest of the budget is left for the keys of the digits.
const KEPT_SHARE: f64 = 0.75;

/// The steps so far, after each digit that is not zero.
fn prefixes(steps: usize) -> Vec<usize> {
    let shifts = (0..usize::BITS as usize).step_by(DIGIT_BITS).rev();
    let mut all: Vec<_> = shifts.map(|shift| steps >> shift << shift).filter(|&prefix| prefix > 0).collect();
    all.dedup();
    all
}

/// The rotations to compose, so that the keys take about `budget` bytes. `bytes` gives those of a rotation.
pub fn choose(main: &Function, bytes: impl Fn(usize) -> u64, budget: u64) -> BTreeSet<usize> {
    let rotations = || {
        main.nodes
            .iter()
            .filter_map(|node| if let Op::Rotate(steps) = node.op { Some((node.args[0], steps)) } else { None })
    };
    let mut sharers = HashMap::new();
    for (source, steps) in rotations() {
        prefixes(steps).into_iter().for_each(|prefix| *sharers.entry((source, prefix)).or_insert(0.0) += 1.0);
    }
    // The decompositions that doing without each key would add.
    let mut added = BTreeMap::new();
    for (source, steps) in rotations() {
        let inner = prefixes(steps).into_iter().filter(|&prefix| prefix != steps);
        *added.entry(steps).or_insert(0.0) += inner.map(|prefix| 1.0 / sharers[&(source, prefix)]).sum::<f64>();
    }
    let mut keys: Vec<_> = added.into_iter().map(|(steps, added)| (steps, added, bytes(steps) as f64)).collect();
    let mut total: f64 = keys.iter().map(|key| key.2).sum();
    if total <= budget as f64 {
        return BTreeSet::new();
    }
    keys.retain(|&(_, added, _)| added > 0.0);
    keys.sort_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)));
    let mut composed = BTreeSet::new();
    for (steps, _, bytes) in keys {
        if total > KEPT_SHARE * budget as f64 {
            composed.insert(steps);
            total -= bytes;
        }
    }
    composed
}

pub fn run(main: &Function, composed: &BTreeSet<usize>) -> Function {
    let mut moved = Vec::<Id>::new();
    let mut known = HashMap::new();
    let mut new = Function::new(&main.name, main.parameters);
    for node in &main.nodes {
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        moved.push(match node.op {
            Op::Rotate(steps) => {
                let path = if composed.contains(&steps) { prefixes(steps) } else { vec![steps] };
                let turn = |(value, done), prefix| {
                    let push = || new.push(Op::Rotate(prefix - done), &[value], node.ty, node.site);
                    (*known.entry((args[0], prefix, node.site)).or_insert_with(push), prefix)
                };
                path.into_iter().fold((args[0], 0), turn).0
            }
            _ => new.push(node.op.clone(), &args, node.ty, node.site),
        });
    }
    new.results = main.results.iter().map(|result| moved[result.index()]).collect();
    new
}
