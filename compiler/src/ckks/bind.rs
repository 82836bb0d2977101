//! Ties a levelled program to its chain: lists the keys, and gives each plaintext the scale and basis of its use.

use std::collections::BTreeMap;

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::PlainRef;
use cer_bundle::{Basis, Form, KeyKind, KeySpec, Level, Parameters, Plaintext, Scale};
use rayon::prelude::*;

use super::chain::Chain;
use super::slots::shortest_period;
use super::{Function, Module, Node, Op, Stage, Type};
use crate::graph::Id;

/// The ciphertext that a term of a product with plaintexts reads. It needs no drop where it can just forget some limbs,
/// since the plaintext's scale can make up for its own.
pub fn factor(function: &Function, node: &Node, term: usize, parameters: &Parameters) -> Id {
    let argument = &function[node.args[term]];
    let reaches = |source: &Id| parameters.window(function[*source].ty.level).covers(parameters.window(node.ty.level));
    let source = argument.args.first().filter(|source| argument.op == Op::Drop && reaches(source));
    *source.unwrap_or(&node.args[term])
}

/// How one of the node's own plaintexts is encoded. It meets a ciphertext of type `from`.
pub fn encoding(node: &Node, term: usize, from: Type, parameters: &Parameters) -> Option<(Scale, Basis)> {
    let scale = |level| parameters.scale(level).0;
    let of_factor = || Scale(scale(node.ty.level) * (scale(node.ty.level) / scale(from.level)));
    match &node.op {
        Op::Trivial(_) | Op::AddPlain(_) => Some((node.ty.scale(parameters), parameters.window(node.ty.level))),
        Op::MulPlain(_) => Some((of_factor(), Type { level: node.ty.level, ..from }.basis(parameters))),
        Op::MulCompact(_, stored) => Some((of_factor(), stored[term])),
        Op::MulInteger(_) => Some((Scale(1.0), node.ty.basis(parameters))),
        _ => None,
    }
}

/// Each key that the program uses, cut to the primes of the levels that use it.
pub fn keys(module: &Module, chain: &Chain) -> Vec<KeySpec> {
    let parameters = &chain.parameters;
    let mut uses = BTreeMap::new();
    for node in module.functions.iter().flat_map(|function| &function.nodes) {
        let own = node.op.key(parameters).map(|kind| (kind, node.ty.level));
        for (kind, level) in
            own.into_iter().chain(matches!(node.op, Op::Raise(_)).then_some((KeyKind::ToSparse, Level(0))))
        {
            let (window, _) = uses.entry((kind, node.ty.special(parameters))).or_insert((Basis::EMPTY, level));
            *window = *window | parameters.window(level);
        }
    }
    let key = |((kind, special), (window, level)): ((_, _), (Basis, Level))| {
        let digits = match kind {
            KeyKind::ToSparse | KeyKind::FromSparse(_) => &vec![window],
            KeyKind::Relinearise => &chain.digits[level.index()].products,
            KeyKind::Galois(_) => &chain.digits[level.index()].rotations,
        };
        let digits = digits.iter().map(|&digit| digit & window).filter(|digit| !digit.is_empty()).collect();
        KeySpec { kind, digits, special }
    };
    uses.into_iter().map(key).collect()
}

pub fn run(module: &mut Module, parameters: Parameters, keys: Vec<KeySpec>) {
    let unbound = std::mem::take(&mut module.plaintexts);
    let mut known = HashMap::default();
    // For each function, the encoding of each plaintext that it takes.
    let mut taken: Vec<BTreeMap<u32, (Scale, Basis)>> = Vec::new();
    for function in &mut module.functions {
        skip_drops(function, &parameters);
        let mut own: BTreeMap<_, _> = BTreeMap::new();
        let types: Vec<_> = function.nodes.iter().map(|node| node.ty).collect();
        for node in &mut function.nodes {
            let from = |term: usize| node.args.get(term).map_or(node.ty, |arg| types[arg.index()]);
            let terms = 0..node.op.plaintexts().len();
            let encodings: Vec<_> = match node.op {
                Op::Call(callee, _) => taken[callee].values().copied().collect(),
                _ => terms.filter_map(|term| encoding(node, term, from(term), &parameters)).collect(),
            };
            for (plain, (scale, basis)) in node.op.plaintexts_mut().iter_mut().zip(encodings) {
                match *plain {
                    PlainRef::Parameter(index) => _ = own.insert(index, (scale, basis)),
                    PlainRef::Global(index) => {
                        *plain = *known.entry((index, scale.0.to_bits(), basis)).or_insert_with(|| {
                            module.plaintexts.push(Plaintext { scale, basis, ..unbound[index as usize].clone() });
                            PlainRef::Global(module.plaintexts.len() as u32 - 1)
                        });
                    }
                }
            }
        }
        taken.push(own);
    }
    let values = module.clear.evaluate(None);
    module.plaintexts.par_iter_mut().filter(|plain| plain.phases.is_none()).for_each(|plain| {
        if plain.form == Form::Real && !plain.recipe.has_unlike_halves(&values) {
            plain.period = plain.recipe.slots(&values).map_or(plain.period, |slots| shortest_period(&slots));
        }
        plain.lanes = module.sharing.lanes_of(&plain.recipe, plain.period);
        plain.period *= plain.lanes;
    });
    module.stage = Stage::Bound(parameters, keys);
}

fn skip_drops(function: &mut Function, parameters: &Parameters) {
    for at in 0..function.nodes.len() {
        let node = &function.nodes[at];
        if matches!(node.op, Op::MulPlain(_)) {
            let factors = (0..node.args.len()).map(|term| factor(function, node, term, parameters));
            function.nodes[at].args = factors.collect();
        }
    }
    function.remove_dead_nodes();
}
