//! Runs the ckks IR on any kind of slot: numbers for the interpreter, and noisy numbers, intervals or probes for the
//! error estimator. The arithmetic is written here once, and a [`Semantics`] supplies the rest.

use std::collections::HashMap;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use cer_bundle::plan::Matrix;

use super::slots::Periodic;
use super::sums::Terms;
use super::{Function, Node, Op, resolve};
use crate::graph::Id;

/// The plaintexts of a sum of products are made until they have so many slots, and then used while they are in the cache.
const PLAINTEXT_SLOTS: usize = 1 << 14;

/// A sum of products whose arguments have so many slots is bound by memory. So up to so many later sums of the same
/// arguments are made with it, from among so many nodes.
const CACHED_SLOTS: usize = 1 << 17;
const MOST_SIBLINGS: usize = 32;
const SIBLING_REACH: usize = 2048;

/// Makes several sums of products over the same arguments.
pub type Sums<Slot, Plain> = fn(&[Periodic<Slot>], &[Terms<Plain>]) -> Vec<Periodic<Slot>>;

pub trait Semantics {
    /// A slot of a plaintext.
    type Plain: Copy;
    /// A slot of a ciphertext. Its default is zero.
    type Slot: Copy
        + Default
        + Neg<Output = Self::Slot>
        + Add<Output = Self::Slot>
        + Sub<Output = Self::Slot>
        + Mul<Output = Self::Slot>
        + Add<Self::Plain, Output = Self::Slot>
        + Mul<Self::Plain, Output = Self::Slot>;

    /// Only where [`Semantics::plaintext`] may be called in any order, and [`Semantics::factor`] does nothing.
    const SUMS: Option<Sums<Self::Slot, Self::Plain>> = None;

    /// A period of one of the program's parameters.
    fn parameter(&mut self, index: usize) -> Vec<Self::Slot>;

    /// A period of plaintext number `term` of a node, which is number `index` of the module.
    fn plaintext(&mut self, id: Id, term: usize, index: usize) -> Arc<Vec<Self::Plain>>;

    /// What a product with a plaintext of this period reads of the value of node `id`.
    fn factor(&mut self, _id: Id, value: Periodic<Self::Slot>, _period: usize) -> Periodic<Self::Slot> {
        value
    }

    /// The node's value, given that of its arithmetic. A conjugation, a bootstrap, a note, a join, a raising of the modulus and
    /// a change of form have none: they give their argument.
    fn finish(&mut self, id: Id, node: &Node, value: Periodic<Self::Slot>) -> Periodic<Self::Slot>;
}

/// Whole periods of the results of the last function.
pub fn evaluate<S: Semantics>(functions: &[Function], semantics: &mut S) -> Vec<Vec<S::Slot>> {
    call(functions, semantics, None, &[]).iter().map(Periodic::to_vec).collect()
}

/// Runs the last function. A node's value is a list, since a call has several results.
fn call<S: Semantics>(
    functions: &[Function],
    semantics: &mut S,
    arguments: Option<&[Periodic<S::Slot>]>,
    passed: &[usize],
) -> Vec<Periodic<S::Slot>> {
    let function = functions.last().expect("there is a function");
    let mut early = HashMap::new();
    let results = function.consume(|id, node, args: Vec<Vec<Periodic<S::Slot>>>| {
        let mut args: Vec<_> = args.into_iter().flatten().collect();
        let indices: Vec<_> = node.op.plaintexts().iter().map(|&plain| resolve(plain, passed)).collect();
        let value = match node.op {
            Op::Call(callee, _) => return call(&functions[..=callee], semantics, Some(&args), &indices),
            Op::Result(index) => args.swap_remove(index),
            Op::Parameter(index) => {
                arguments.map_or_else(|| semantics.parameter(index).into(), |all| all[index].clone())
            }
            _ if let Some(value) = early.remove(&id) => value,
            Op::MulPlain(_) if let Some(sums) = S::SUMS.filter(|_| is_large(&args)) => {
                let (ids, terms) = siblings(function, semantics, id, passed, &early);
                early.extend(ids.into_iter().zip(sums(&args, &terms)));
                early.remove(&id).expect("it is its own first sibling")
            }
            _ if indices.is_empty() => of_ciphertexts(&node.op, args),
            _ => with_plaintexts(semantics, id, node, args, &indices),
        };
        vec![semantics.finish(id, node, value)]
    });
    results.into_iter().flatten().collect()
}

fn is_large<T: Copy>(args: &[Periodic<T>]) -> bool {
    args.len() > 1 && args.iter().map(Periodic::period).sum::<usize>() >= CACHED_SLOTS
}

/// The terms of the sum of products at `id`, and of later ones that take some of its arguments alone and are not `made` yet.
fn siblings<S: Semantics>(
    function: &Function,
    semantics: &mut S,
    id: Id,
    passed: &[usize],
    made: &HashMap<Id, Periodic<S::Slot>>,
) -> (Vec<Id>, Vec<Terms<S::Plain>>) {
    let places: HashMap<Id, usize> = function[id].args.iter().copied().zip(0..).collect();
    let is_sibling = |(own, node): &(Id, &Node)| {
        matches!(node.op, Op::MulPlain(_))
            && !made.contains_key(own)
            && node.args.iter().all(|arg| places.contains_key(arg))
    };
    let later = (id.index()..function.nodes.len()).take(SIBLING_REACH).map(Id::new).map(|own| (own, &function[own]));
    let terms = |(own, node): (Id, &Node)| {
        let each = node.args.iter().zip(node.op.plaintexts()).enumerate();
        let terms =
            each.map(|(term, (arg, &plain))| (places[arg], semantics.plaintext(own, term, resolve(plain, passed))));
        (own, terms.collect())
    };
    later.filter(is_sibling).take(MOST_SIBLINGS).map(terms).unzip()
}

fn of_ciphertexts<T>(op: &Op, mut args: Vec<Periodic<T>>) -> Periodic<T>
where
    T: Copy + Neg<Output = T> + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    let x = args.swap_remove(0);
    match *op {
        Op::Add => x.zip(&args[0], |a, b| a + b),
        Op::Sub => x.zip(&args[0], |a, b| a - b),
        Op::Mul => x.zip(&args[0], |a, b| a * b),
        Op::Neg => x.map(|a| -a),
        Op::Part => x.map(|a| a + a),
        Op::Rotate(steps) => x.rotated(steps),
        _ => x,
    }
}

fn with_plaintexts<S: Semantics>(
    semantics: &mut S,
    id: Id,
    node: &Node,
    mut args: Vec<Periodic<S::Slot>>,
    indices: &[usize],
) -> Periodic<S::Slot> {
    let mut sum = Periodic::from(vec![S::Slot::default()]);
    let times = |x: Periodic<S::Slot>, plain: &[S::Plain]| x.zip_from(plain, 0, |a, b| a * b);
    match (&node.op, indices) {
        (Op::Trivial(_) | Op::AddPlain(_), &[index]) => {
            args.pop().unwrap_or(sum).zip_from(&semantics.plaintext(id, 0, index), 0, |a, b| a + b)
        }
        (Op::Linear(_, diagonals), _) => diagonals.iter().enumerate().fold(sum, |sum, (term, own)| {
            let baby = args[own.argument as usize].clone().rotated(own.baby as usize);
            let product = times(baby, &semantics.plaintext(id, term, indices[term]));
            sum.zip(&product.rotated(own.giant as usize), |a, b| a + b)
        }),
        (Op::MulWeights(_), _) => {
            let rows: Vec<_> =
                indices.iter().enumerate().map(|(term, &row)| semantics.plaintext(id, term, row)).collect();
            let weight = |at: usize| &rows[at / Matrix::MAX_SOURCES][at % Matrix::MAX_SOURCES..][..1];
            args.into_iter().enumerate().fold(sum, |sum, (at, x)| sum.zip(&times(x, weight(at)), |a, b| a + b))
        }
        (_, &[index]) => {
            let plain = semantics.plaintext(id, 0, index);
            times(semantics.factor(node.args[0], args.swap_remove(0), plain.len()), &plain)
        }
        _ => {
            let mut terms = Vec::new();
            for (term, x) in args.into_iter().enumerate() {
                let plain = semantics.plaintext(id, term, indices[term]);
                let is_enough = (terms.len() + 1) * plain.len() >= PLAINTEXT_SLOTS;
                terms.push((semantics.factor(node.args[term], x, plain.len()), plain));
                if is_enough || term + 1 == indices.len() {
                    sum = sum.add_products(
                        &std::mem::take(&mut terms),
                        #[inline(always)]
                        |sum, a, b| sum + a * b,
                    );
                }
            }
            sum
        }
    }
}
