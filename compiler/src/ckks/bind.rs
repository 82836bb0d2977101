//! Ties a levelled program to its chain: lists the keys, and gives each plaintext the scale and basis of its use.

use std::collections::{BTreeMap, HashMap};

use cer_bundle::{Basis, KeySpec, Parameters, Plaintext, Scale};

use super::chain::Chain;
use super::slots::shortest_period;
use super::{Module, Node, Op, Stage, resolve};

/// How the node's plaintext is encoded, if it has one.
pub fn encoding(node: &Node, parameters: &Parameters) -> Option<(Scale, Basis)> {
    match node.op {
        Op::Trivial(_) | Op::AddPlain(_) => Some((node.ty.scale(parameters), parameters.window(node.ty.level))),
        Op::MulPlain(_) => Some((parameters.scale(node.ty.level), node.ty.basis(parameters))),
        Op::MulInteger(_) => Some((Scale(1.0), node.ty.basis(parameters))),
        _ => None,
    }
}

/// Each key that the program uses, cut to the primes of the levels that use it.
pub fn keys(module: &Module, chain: &Chain) -> Vec<KeySpec> {
    let mut windows = BTreeMap::new();
    for node in &module.main().nodes {
        if let Some(kind) = node.op.key(&chain.parameters) {
            let window = windows.entry(kind).or_insert(Basis::EMPTY);
            *window = *window | chain.parameters.window(node.ty.level);
        }
    }
    let key = |(kind, window): (_, Basis)| {
        let digits = chain.digits.iter().map(|&digit| digit & window).filter(|digit| !digit.is_empty()).collect();
        KeySpec { kind, digits, special: chain.parameters.special }
    };
    windows.into_iter().map(key).collect()
}

pub fn run(module: &mut Module, parameters: Parameters, keys: Vec<KeySpec>) {
    super::notes::remove(module);
    let (recipes, values) = (std::mem::take(&mut module.plaintexts), module.clear.evaluate(None));
    let (mut plaintexts, mut known) = (Vec::new(), HashMap::new());
    for node in &mut module.main_mut().nodes {
        let Some((scale, basis)) = encoding(node, &parameters) else { continue };
        let plain = &mut node.op.plaintexts_mut()[0];
        let index = resolve(*plain, &[]);
        *plain = *known.entry((index, scale.0.to_bits(), basis)).or_insert_with(|| {
            let recipe = recipes[index].recipe.clone();
            let period = recipe.slots(&values).map_or(recipe.period, |slots| shortest_period(&slots));
            plaintexts.push(Plaintext { recipe, period, scale, basis });
            cer_bundle::plan::PlainRef::Global(plaintexts.len() as u32 - 1)
        });
    }
    module.plaintexts = plaintexts;
    module.stage = Stage::Bound(parameters, keys);
}
