//! Stores large plaintexts modulo only the few primes that hold their coefficients, where all their limbs would not fit
//! the machine. The product that takes one then makes the other limbs, for a transform each. No word of a result changes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cer_bundle::plan::PlainRef;
use cer_bundle::{Basis, Form, Parameters, Plaintext};
use rayon::prelude::*;

use super::slots::largest;
use super::{Module, Op, resolve};

/// A plaintext that is this many times shorter than a limb saves too little for a transform.
const MOST_COMPRESSION: usize = 4;
/// So many hold nearly any plaintext, so like calls stay alike.
const LEAST_PRIMES: usize = 2;

fn bytes(plain: &Plaintext) -> u64 {
    (8 * plain.period * plain.basis.len()) as u64
}

/// The last primes of `basis` that leave an exact conversion of so large a coefficient a quarter to spare.
fn holding(parameters: &Parameters, basis: Basis, coefficient: f64) -> Option<Basis> {
    let primes: Vec<_> = basis.iter().map(|prime| Basis::range(prime..prime + 1)).collect();
    let last = |count: usize| primes[primes.len() - count..].iter().copied().collect::<Basis>();
    (LEAST_PRIMES..=primes.len() / 2).map(last).find(|&own| parameters.bits(own) > libm::log2(coefficient) + 2.0)
}

/// Brings the plaintexts of a bound module down to `budget` bytes, as far as those of its program allow.
pub fn run(module: &mut Module, budget: u64) {
    let mut total: u64 = module.plaintexts.iter().map(bytes).sum();
    if total <= budget {
        return;
    }
    let parameters = module.bound().0.clone();
    let values = module.clear.evaluate(None);
    let mut uses = vec![0; module.plaintexts.len()];
    for node in module.functions.iter().flat_map(|function| &function.nodes) {
        for plain in node.op.plaintexts() {
            if let PlainRef::Global(index) = *plain {
                uses[index as usize] += 1;
            }
        }
    }
    // One with several uses would wait in the pool between them. All of one size go together, so that like calls stay alike.
    let mut sizes = BTreeMap::<_, Vec<_>>::new();
    let products = module.main().nodes.iter().filter(|node| matches!(node.op, Op::MulPlain(_)));
    for index in products.flat_map(|node| node.op.plaintexts()).map(|&plain| resolve(plain, &[])) {
        let plain = &module.plaintexts[index];
        if uses[index] == 1 && MOST_COMPRESSION * plain.period >= parameters.slots() {
            sizes.entry(Reverse((plain.period, plain.basis.len()))).or_default().push(index);
        }
    }
    let mut is_compact = vec![false; uses.len()];
    for members in sizes.into_values() {
        if total <= budget {
            break;
        }
        let stored = |&index: &usize| {
            let plain = &module.plaintexts[index];
            // A coefficient is a mean of the slots, each turned by some angle.
            let parts = if plain.form == Form::Complex { 2.0 } else { 1.0 };
            let size = parts * largest(plain.recipe.slots(&values)?.into_iter().map(f64::abs));
            Some((index, holding(&parameters, plain.basis, size * plain.scale.0 + 1.0)?))
        };
        for (index, stored) in members.par_iter().filter_map(stored).collect::<Vec<_>>() {
            let plain = &mut module.plaintexts[index];
            total -= bytes(plain);
            plain.basis = stored;
            total += bytes(plain);
            is_compact[index] = true;
        }
    }
    for node in &mut module.functions.last_mut().expect("a module has its program").nodes {
        let indices = || node.op.plaintexts().iter().map(|&plain| resolve(plain, &[]));
        if indices().any(|index| is_compact[index]) {
            let stored = indices().map(|index| module.plaintexts[index].basis).collect();
            node.op = Op::MulCompact(node.op.plaintexts().into(), stored);
        }
    }
}
