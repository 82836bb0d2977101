//! Regroups chains of products into trees of least depth.
//!
//! A chain is a secret product together with the secret products of its scope that only it uses. Its clear factors are
//! multiplied in the clear, equal factors become shared squares, and the two shallowest parts are joined until one is
//! left. A chain keeps its written form unless that saves a level or a product: its author may have chosen the order
//! to keep values small.

use std::collections::BTreeMap;

use cer_bundle::clear::Op;

use super::builder::{Builder, Operand};
use super::rewrite::{copy, rewrite};
use super::{Def, Kind, Node, Origin, Program, ValueId};

/// The least size of a clear factor that is regrouped, so that a product of two does not vanish in float64.
const LEAST_FACTOR: f64 = 1e-150;
/// The largest size of a clear factor that is regrouped, so that a product of two does not overflow.
const MOST_FACTOR: f64 = 1e150;

pub fn run(program: &mut Program) {
    let chains = chains(program);
    let mut depths = Depths::default();
    rewrite(program, |builder, value, node, replacements| {
        let written = copy(builder, node, replacements);
        let Some(factors) = chains.get(&value) else { return written };
        let factors: Vec<_> = factors.iter().map(|factor| &replacements[factor.index()]).collect();
        let mut tree = Tree { builder, depths: &mut depths, origin: node.origin, products: 0 };
        let written_cost = (tree.depth(&written), factors.len() - 1);
        let balanced = tree.product(&factors);
        balanced.filter(|balanced| (tree.depth(balanced), tree.products) < written_cost).unwrap_or(written)
    });
}

/// The factors of each chain of three or more, by its last product.
fn chains(program: &Program) -> BTreeMap<ValueId, Vec<ValueId>> {
    let is_product = |node: &Node| node.kind == Kind::Secret && matches!(node.def, Def::Op(Op::Mul, _));
    let uses = program.use_counts();
    let mut absorbed = vec![false; uses.len()];
    let mut chains = BTreeMap::new();
    for (root, node) in program.values().rev().filter(|(_, node)| is_product(node)) {
        if absorbed[root.index()] {
            continue;
        }
        let mut factors = Vec::new();
        let mut pending = node.def.arguments().to_vec();
        while let Some(value) = pending.pop() {
            let part = &program[value];
            if is_product(part) && uses[value.index()] == 1 && part.origin.scope == node.origin.scope {
                absorbed[value.index()] = true;
                pending.extend(part.def.arguments());
            } else {
                factors.push(value);
            }
        }
        if factors.len() > 2 {
            chains.insert(root, factors);
        }
    }
    chains
}

/// An estimate of the levels under each node of a growing program.
#[derive(Default)]
pub(super) struct Depths(Vec<usize>);

impl Depths {
    pub fn of(&mut self, program: &Program, value: ValueId) -> usize {
        for node in &program.nodes[self.0.len()..] {
            let is_scalar = |factor: &ValueId| program[*factor].constant().is_some_and(|c| c.uniform().is_some());
            let levels = match &node.def {
                _ if node.kind != Kind::Secret => 0,
                Def::Op(Op::Mul, factors) => usize::from(!factors.iter().any(is_scalar)),
                Def::Op(Op::Add | Op::Sub | Op::Neg | Op::Sum { .. } | Op::Move(_), _) => 0,
                Def::Op(..) => 1,
                Def::Input(_) | Def::Mapped(_) | Def::Const(_) | Def::Hint(..) => 0,
            };
            self.0
                .push(levels + node.def.arguments().iter().map(|argument| self.0[argument.index()]).max().unwrap_or(0));
        }
        self.0[value.index()]
    }
}

struct Tree<'a> {
    builder: &'a mut Builder,
    depths: &'a mut Depths,
    origin: Origin,
    /// The number of products so far that involve a secret.
    products: usize,
}

impl Tree<'_> {
    fn depth(&mut self, operand: &Operand) -> usize {
        operand.value().map_or(0, |value| self.depths.of(&self.builder.program, value))
    }

    fn multiply(&mut self, a: &Operand, b: &Operand) -> Operand {
        let product = self.builder.op(Op::Mul, &[a, b], self.origin);
        self.products += usize::from(self.builder.kind(&product) == Kind::Secret);
        product
    }

    /// `None` where the constants' product leaves the range of float64, or no secret is left.
    fn product(&mut self, factors: &[&Operand]) -> Option<Operand> {
        let mut clear: Option<Operand> = None;
        let mut counts = BTreeMap::<ValueId, usize>::new();
        for &factor in factors {
            if let Some(secret) = factor.value().filter(|_| self.builder.kind(factor) == Kind::Secret) {
                *counts.entry(secret).or_default() += 1;
                continue;
            }
            let product = clear.map_or_else(|| factor.clone(), |clear| self.multiply(&clear, factor));
            let moderate = |&c: &f64| c == 0.0 || (LEAST_FACTOR..MOST_FACTOR).contains(&c.abs());
            if [factor, &product].iter().filter_map(|part| part.constant()).any(|c| !c.data().iter().all(moderate)) {
                return None;
            }
            clear = Some(product);
        }

        // The parts are ordered by depth, and then by age.
        let mut parts = BTreeMap::new();
        for (secret, count) in counts {
            let mut power = Operand::Value(secret);
            for bit in 0..=count.ilog2() {
                if bit > 0 {
                    power = self.multiply(&power, &power);
                }
                if count >> bit & 1 == 1 {
                    parts.insert((self.depth(&power), parts.len()), power.clone());
                }
            }
        }
        let mut age = parts.len();
        let mut partner = clear;
        loop {
            let (_, shallowest) = parts.pop_first()?;
            let Some(other) = partner.take().or_else(|| parts.pop_first().map(|(_, part)| part)) else {
                return Some(shallowest);
            };
            let product = self.multiply(&shallowest, &other);
            parts.insert((self.depth(&product), age), product);
            age += 1;
        }
    }
}
