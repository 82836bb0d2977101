//! Lists a module's key switches, in classes that cost the same and so take the same method.

use std::collections::BTreeMap;

use cer_bundle::{KeyKind, Level};

use crate::ckks::{self, Function, Module, Op};
use crate::graph::Id;

/// One switch, or the hoisted rotations of one ciphertext, and every place that has the like.
pub(super) struct Class {
    pub level: Level,
    /// For each switch, its key and its [`super::Klss::divided`].
    pub switches: Vec<(usize, bool)>,
    /// Each place where the class occurs: a function, and a node for each of the switches.
    pub places: Vec<(usize, Vec<Id>)>,
    /// How often one run of the program meets the class.
    pub runs: usize,
}

/// The classes, from the lowest level up; and whether each key serves a bootstrap's switches of one digit, which are hybrid.
pub(super) fn census(module: &Module, hoisting: bool) -> (Vec<Class>, Vec<bool>) {
    let (parameters, keys) = module.bound();
    let mut runs = vec![0; module.functions.len()];
    let mut classes = BTreeMap::new();
    runs[module.functions.len() - 1] = 1;
    for (index, function) in module.functions.iter().enumerate().rev() {
        let hoisted = ckks::hoisted(function, hoisting);
        let divided = divided(function);
        let mut together = BTreeMap::new();
        for (id, node) in function.iter() {
            if let Op::Call(callee, _) = node.op {
                runs[callee] += runs[index];
            }
            let Some(kind @ (KeyKind::Relinearise | KeyKind::Galois(_))) = node.op.key(parameters) else { continue };
            let window = parameters.window(node.ty.level);
            let special = parameters.special_at(node.ty.level);
            let key = keys.iter().position(|key| key.serves(kind, window, special)).expect("the key was listed");
            let source = if hoisted[id.index()] > 1 { Ok(node.args[0]) } else { Err(id) };
            together.entry((node.ty.level, source)).or_insert_with(Vec::new).push(((key, divided[id.index()]), id));
        }
        for ((level, _), mut members) in together {
            members.sort_unstable();
            let (switches, nodes): (Vec<_>, _) = members.into_iter().unzip();
            let new = || Class { level, switches: switches.clone(), places: Vec::new(), runs: 0 };
            let class = classes.entry((level, switches.clone())).or_insert_with(new);
            class.places.push((index, nodes));
            class.runs += runs[index];
        }
    }
    let fixed = keys.iter().map(|key| matches!(key.kind, KeyKind::ToSparse | KeyKind::FromSparse(_)));
    (classes.into_values().collect(), fixed.collect())
}

/// Whether each node's value meets nothing but sums before it is divided.
fn divided(function: &Function) -> Vec<bool> {
    let users = function.users();
    let mut divided = vec![false; function.nodes.len()];
    for (id, _) in function.iter().rev() {
        let divides = |user: Id| match function[user].op {
            Op::ModDown | Op::Rescale => true,
            Op::Add | Op::Sub | Op::Neg | Op::AddPlain(_) => divided[user.index()],
            _ => false,
        };
        divided[id.index()] = users[id.index()].iter().all(|user| user.is_some_and(divides));
    }
    divided
}
