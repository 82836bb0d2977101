//! Bounds the slots of each node by ranges alone, quickly enough for a program with a million products.

use std::sync::Arc;

use cer_bundle::hashed::HashMap;

use super::analysis::{Given, is_square};
use super::slot::{Regions, Slot, shortened};
use crate::ckks::evaluate::{Semantics, evaluate};
use crate::ckks::slots::{Periodic, largest, zip};
use crate::ckks::{Module, Node, Op, resolve};
use crate::graph::Id;

/// A baby step has more users than this.
const SHARED: usize = 4;

/// The largest that a slot of each node of a packed program can be, if nothing errs.
pub fn bound(module: &Module, given: &Given) -> Vec<f64> {
    let main = module.main();
    let users = main.users().iter().map(Vec::len).collect();
    let mut ranges =
        Ranges { module, given, users, regions: Regions::default(), hulls: HashMap::default(), sizes: Vec::new() };
    evaluate(&module.functions, &mut ranges);
    let mut sizes = ranges.sizes;
    // What a note says of a value holds before the note too, and bounds the terms of its sum.
    for (id, node) in main.iter().rev() {
        let term = match node.op {
            Op::Note(_) => Vec::new(),
            Op::AddPlain(term) => given.plaintext(&module.plaintexts[resolve(term, &[])].recipe),
            _ => continue,
        };
        let most = sizes[id.index()] + largest(term.into_iter().map(Slot::magnitude));
        sizes[node.args[0].index()] = sizes[node.args[0].index()].min(most);
    }
    sizes
}

struct Ranges<'a> {
    module: &'a Module,
    given: &'a Given<'a>,
    /// How many each node has.
    users: Vec<usize>,
    regions: Regions,
    /// By node and period.
    hulls: HashMap<(Id, usize), Periodic<Slot>>,
    sizes: Vec<f64>,
}

impl Semantics for Ranges<'_> {
    type Plain = Slot;
    type Slot = Slot;

    fn parameter(&mut self, index: usize) -> Vec<Slot> {
        shortened(self.given.parameters[index].clone())
    }

    fn plaintext(&mut self, _: Id, _: usize, index: usize) -> Arc<Vec<Slot>> {
        self.given.plaintext(&self.module.plaintexts[index].recipe).into()
    }

    /// The rows of a layer meet the same weights, so the hull of all its rows can stand for each.
    fn factor(&mut self, id: Id, value: Periodic<Slot>, period: usize) -> Periodic<Slot> {
        if period == 1 || period >= value.period() || self.users[id.index()] <= SHARED {
            return value;
        }
        let hull = |a: Slot, b: Slot| Slot::between(a.lo.min(b.lo), a.hi.max(b.hi));
        let hulls = || {
            let slots = value.to_vec();
            slots.chunks(period).fold(slots[..period].to_vec(), |hulls, row| zip(&hulls, row, hull)).into()
        };
        self.hulls.entry((id, period)).or_insert_with(hulls).clone()
    }

    fn finish(&mut self, _: Id, node: &Node, value: Periodic<Slot>) -> Periodic<Slot> {
        let value = match node.op {
            Op::Mul if is_square(node) => value.map(|slot| Slot { lo: slot.lo.max(0.0), ..slot }),
            Op::Note(note) => self.regions.apply(&self.module.notes[note], value),
            _ => value,
        };
        let is_moved = matches!(node.op, Op::Rotate(_));
        self.sizes.push(if is_moved { self.sizes[node.args[0].index()] } else { value.largest(Slot::magnitude) });
        value
    }
}
