//! Finds the nodes of a linear program that make the same noise.
//!
//! What a rounding or a key switch adds depends on the ciphertext's second polynomial, which a clear term leaves as it is.
//! So `(x + 1) * w` and `(x + 2) * w` are rounded alike, and in a long sum such noise adds up in full, not in quadrature.
//! Each node gets a fingerprint of that polynomial: an integer modulo `2^64` that is linear wherever the polynomial is.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::num::Wrapping;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::hashed::HashMap;
use cer_bundle::plan::PlainRef;
use rayon::prelude::*;

use crate::ckks::slots::shortest_period;
use crate::ckks::{Module, Node, Op, resolve};

type Fingerprint = Wrapping<i64>;

/// Nodes that have the same number make the same noise, up to their signs.
#[derive(Clone, Copy)]
pub struct Source {
    pub number: u64,
    /// 1 or -1.
    pub sign: f32,
}

/// For each node of the main function. All its weights must be known.
pub fn find(module: &Module, clear: &[Option<Arc<Tensor>>]) -> Vec<Source> {
    let nodes = &module.main().nodes;
    let of_plain = |&plain: &PlainRef| {
        of_slots(&module.plaintexts[resolve(plain, &[])].recipe.slots(clear).expect("the weights are known"))
    };
    let of_weights = |node: &Node| match node.op {
        Op::MulPlain(_) | Op::MulInteger(_) => node.op.plaintexts().par_iter().map(of_plain).collect(),
        _ => Vec::new(),
    };
    let weights: Vec<Vec<_>> = nodes.par_iter().map(of_weights).collect();

    let mut prints: Vec<Fingerprint> = Vec::new();
    for (node, weights) in nodes.iter().zip(weights) {
        let args: Vec<_> = node.args.iter().map(|arg| prints[arg.index()]).collect();
        prints.push(match node.op {
            Op::Trivial(_) => Wrapping(0),
            Op::Note(_) | Op::AddPlain(_) => args[0],
            Op::Neg => -args[0],
            Op::Add => args[0] + args[1],
            Op::Sub => args[0] - args[1],
            Op::MulPlain(_) | Op::MulInteger(_) => args.iter().zip(weights).map(|(arg, weight)| arg * weight).sum(),
            _ => {
                let argument = args.first().map_or(0, |arg| arg.0);
                scrambled((&node.op, node.ty, argument.unsigned_abs()), argument < 0)
            }
        });
    }

    // The numbers and signs depend only on which fingerprints are equal, and not on the hash function.
    let mut first = HashMap::default();
    let source = |Wrapping(print): Fingerprint| {
        let fresh = first.len() as u64;
        let (number, earlier) = *first.entry(print.unsigned_abs()).or_insert((fresh, print));
        Source { number, sign: if print == earlier { 1.0 } else { -1.0 } }
    };
    prints.into_iter().map(source).collect()
}

/// The same for equal plaintexts, whatever their recipes, and the opposite for opposite ones.
fn of_slots(slots: &[f64]) -> Fingerprint {
    let is_negative = slots.iter().find(|&&slot| slot != 0.0).is_some_and(|&slot| slot < 0.0);
    let sign = if is_negative { -1.0 } else { 1.0 };
    // Adding zero makes the two zeros one.
    let bits: Vec<_> = slots[..shortest_period(slots)].iter().map(|slot| (sign * slot + 0.0).to_bits()).collect();
    scrambled(bits, is_negative)
}

/// It is odd, so that a product with it loses no bits.
fn scrambled(value: impl Hash, is_negated: bool) -> Fingerprint {
    let print = Wrapping(BuildHasherDefault::<DefaultHasher>::new().hash_one(value) as i64 | 1);
    if is_negated { -print } else { print }
}
