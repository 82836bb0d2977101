//! Makes integer matrix products of the sums that weigh the same ciphertexts by numbers (Bae, Cheon, Hanrot, Park and
//! Stehlé, 2024).
//!
//! The secret, the slots and the transform all act on the other side of the words than such a matrix does. So the
//! product is one of the stored words themselves, and a weight is one residue for each prime.

use std::sync::Arc;

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::{Matrix, PlainRef};
use cer_bundle::{Form, Plaintext, Recipe};

use super::{Function, Module, Node, Op, Type, resolve};
use crate::cost::relative::{CIPHERTEXT_PRODUCT, WEIGHT_PRODUCT};
use crate::graph::Id;

/// A smaller product is better fused with what comes before and after it.
const LEAST_SOURCES: usize = 4;
const LEAST_TARGETS: usize = 2;

/// Of a bound module.
pub fn run(module: &mut Module) {
    let mut groups = HashMap::<_, Vec<Id>>::default();
    for (id, node) in module.main().iter().filter(|(_, node)| is_weighted_sum(module, node)) {
        groups.entry((node.args.clone(), node.ty)).or_default().push(id);
    }
    groups.retain(|_, sums| sums.len() >= LEAST_TARGETS);
    if groups.is_empty() {
        return;
    }
    let old = module.functions.pop().expect("a module has its program");
    let users = old.users();
    let mut squares_of = HashMap::default();
    for ((sources, _), sums) in &groups {
        let squares = unrelinearised(&old, &users, sources, sums);
        squares_of.extend(sums.iter().map(|&sum| (sum, squares.clone())));
    }

    let mut new = Function::new(&old.name, old.parameters);
    let mut moved: Vec<Id> = Vec::new();
    let mut known = HashMap::default();
    for (id, node) in old.iter() {
        let move_all = |ids: &[Id]| ids.iter().map(|id| moved[id.index()]).collect::<Vec<_>>();
        let Some(squares) = squares_of.get(&id) else {
            moved.push(new.push(node.op.clone(), &move_all(&node.args), node.ty, node.site));
            continue;
        };
        let sources = squares.as_deref().unwrap_or(&node.args);
        let ty = if squares.is_some() { old[sources[0]].ty } else { node.ty };
        let mut row =
            |weights: &[PlainRef]| *known.entry((weights.to_vec(), ty)).or_insert_with(|| add_row(module, weights, ty));
        let rows = node.op.plaintexts().chunks(Matrix::MAX_SOURCES).map(&mut row).collect();
        let mut sum = new.push(Op::MulWeights(rows), &move_all(sources), ty, node.site);
        if squares.is_some() {
            let linear = Type { quadratic: false, raised: true, ..ty };
            sum = new.push(Op::Relinearise, &[sum], linear, node.site);
            sum = new.push(Op::Rescale, &[sum], node.ty, node.site);
        }
        moved.push(sum);
    }
    new.results = old.results.iter().map(|result| moved[result.index()]).collect();
    new.remove_dead_nodes();
    module.functions.push(new);
    remove_unused_plaintexts(module);
}

/// Whether its plaintexts are single elements of one tensor, all encoded alike.
fn is_weighted_sum(module: &Module, node: &Node) -> bool {
    let Op::MulPlain(weights) = &node.op else { return false };
    let plain = |weight: &PlainRef| &module.plaintexts[resolve(*weight, &[])];
    let kind = |own: &Plaintext| (own.recipe.source, own.recipe.factor, own.scale, own.basis);
    let is_number = |own: &Plaintext| own.period == 1 && own.recipe.period == 1 && own.phases.is_none();
    let is_alike = |own: &Plaintext| is_number(own) && kind(own) == kind(plain(&weights[0]));
    weights.len() >= LEAST_SOURCES && !node.ty.raised && weights.iter().map(plain).all(is_alike)
}

/// The sources as they were before they were relinearised and rescaled, if only the sums read them and it costs less to
/// do that to the sums instead. Their roundings are then gone, so the error is less than was estimated.
fn unrelinearised(main: &Function, users: &[Vec<Option<Id>>], sources: &[Id], sums: &[Id]) -> Option<Arc<[Id]>> {
    let saved = sources.len().saturating_sub(sums.len()) as f64 * CIPHERTEXT_PRODUCT;
    // A third polynomial and another level's limbs about double the product.
    let added = (sources.len() * sums.len()) as f64 * WEIGHT_PRODUCT;
    let square = |&source: &Id| {
        let linear = &main[*main[source].args.first()?];
        let is_own =
            users[source.index()].iter().all(|user| user.is_some_and(|user| sums.binary_search(&user).is_ok()));
        let is_product = main[source].op == Op::Rescale && linear.op == Op::Relinearise;
        (is_own && is_product && main[source].ty.level == main[sums[0]].ty.level).then(|| linear.args[0])
    };
    (saved > added).then(|| sources.iter().map(square).collect()).flatten()
}

/// For sources of this type.
fn add_row(module: &mut Module, weights: &[PlainRef], ty: Type) -> PlainRef {
    let plain = |weight: &PlainRef| &module.plaintexts[resolve(*weight, &[])];
    let elements = |(at, weight)| plain(weight).recipe.map.pairs().map(move |(_, element)| (at, element));
    let map = Arc::new(weights.iter().enumerate().flat_map(elements).collect());
    let first = plain(&weights[0]);
    let recipe = Recipe { map, period: Matrix::row_words(weights.len()), ..first.recipe };
    let basis = module.bound().0.window(ty.level);
    module.add(Plaintext { scale: first.scale, basis, ..Plaintext::new(recipe, Form::Weights, None) })
}

fn remove_unused_plaintexts(module: &mut Module) {
    let old = std::mem::take(&mut module.plaintexts);
    let mut numbers = vec![None; old.len()];
    let nodes = module.functions.iter_mut().flat_map(|function| &mut function.nodes);
    for plain in nodes.flat_map(|node| node.op.plaintexts_mut()) {
        if let PlainRef::Global(index) = plain {
            *index = *numbers[*index as usize].get_or_insert_with(|| {
                module.plaintexts.push(old[*index as usize].clone());
                module.plaintexts.len() as u32 - 1
            });
        }
    }
}
