//! Orders a packed program for placement.
//!
//! A node's height is the most levels that are spent between it and an end: an output, or a bootstrap that the user asked
//! for. Each height is one layer, which a minimum cut splits into an early and a late half. If the program bootstraps
//! at that height, it does so between them, where the fewest ciphertexts are live.

use std::collections::HashSet;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use crate::ckks::notes::NoteKind;
use crate::ckks::{Module, Op, hoisted, resolve, twins};
use crate::cost::relative::{CIPHERTEXT_PRODUCT, HOISTED_ROTATION, PLAINTEXT_PRODUCT, RESCALE, WEIGHT_PRODUCT};
use crate::cost::{Expense, Prices};
use crate::graph::Id;

/// The height of a wide bootstrap's argument. Every floor is at least so high, and the guards may then end below it.
pub(super) const WIDE_HEIGHT: usize = 1;
/// No cut has so many ciphertexts.
const UNCUT: u32 = 1 << 24;
/// A word of each of a ciphertext's two polynomials. A plaintext has as many for each slot of its period.
const BYTES_PER_SLOT: f64 = 8.0;

pub struct Layers {
    /// Twice a node's height, and one more in the early half. So no node has a lower rank than a user.
    /// `None` where it is made from nothing that has a level: an input, or a bootstrap that the user asked for.
    pub ranks: Vec<Option<usize>>,
    /// The nodes of each rank, in order.
    pub members: Vec<Vec<Id>>,
    /// For each rank, the work of its products and of the rest, in key switches.
    work: Vec<[f64; 2]>,
    /// For each rank, the bytes in one limb of the plaintexts and of the keys that it is the last to use.
    stored: Vec<[f64; 2]>,
    /// For each node, the rank of each user with the height at which it takes the node, ascending.
    pub uses: Vec<Vec<(usize, usize)>>,
    pub periods: Vec<usize>,
}

impl Layers {
    /// `inputs` has the period of each parameter.
    pub fn new(module: &Module, inputs: &[usize], slots: usize) -> Self {
        let main = module.main();
        let users = module.main().users();
        let is_source = |id: Id| matches!(main[id].op, Op::Parameter(_) | Op::Trivial(_) | Op::Bootstrap(_));
        let mut heights = vec![0; main.nodes.len()];
        for node in main.nodes.iter().filter(|node| matches!(node.op, Op::Bootstrap(refresh) if refresh.is_wide)) {
            heights[node.args[0].index()] = WIDE_HEIGHT;
        }
        for (id, node) in main.iter().rev().filter(|&(id, _)| !is_source(id)) {
            let height = heights[id.index()] + usize::from(node.op.takes_level());
            node.args.iter().for_each(|arg| heights[arg.index()] = heights[arg.index()].max(height));
        }
        let mut layers = vec![Vec::new(); heights.iter().max().map_or(1, |most| most + 1)];
        main.iter().filter(|&(id, _)| !is_source(id)).for_each(|(id, _)| layers[heights[id.index()]].push(id));

        let mut ranks = vec![None; main.nodes.len()];
        let mut members = vec![Vec::new(); 2 * layers.len()];
        for (height, layer) in layers.iter().enumerate() {
            for (&id, early) in layer.iter().zip(early_half(module, layer, &users)) {
                ranks[id.index()] = Some(2 * height + usize::from(early));
                members[2 * height + usize::from(early)].push(id);
            }
        }
        let mut work = vec![[0.0; 2]; members.len()];
        let mut uses = vec![Vec::new(); main.nodes.len()];
        let mut stored = work.clone();
        let mut is_stored = vec![false; module.plaintexts.len()];
        let mut keys = HashSet::new();
        let hoisted = hoisted(main, true);
        let apart = twins::apart(main);
        let period = |plain| {
            let own = &module.plaintexts[resolve(plain, &[])];
            own.period * module.sharing.lanes_of(&own.recipe, own.period)
        };
        for (rank, id) in members.iter().enumerate().flat_map(|(rank, ids)| ids.iter().map(move |&id| (rank, id))) {
            let product = main[id].op.takes_level();
            let op = &main[id].op;
            // Twins that are apart do all twice, but for a product that they relinearise as one.
            let is_joined = |user: &Option<Id>| user.is_some_and(|user| matches!(main[user].op, Op::Join | Op::Add));
            let is_shared = *op == Op::Part || *op == Op::Mul && users[id.index()].iter().all(is_joined);
            let times = if apart[id.index()] && !is_shared { 2.0 } else { 1.0 };
            work[rank][usize::from(!product)] += times
                * match op {
                    Op::Rotate(_) if hoisted[id.index()] > 1 => HOISTED_ROTATION,
                    Op::Rotate(_) | Op::Conjugate | Op::Part => 1.0,
                    Op::Mul => CIPHERTEXT_PRODUCT,
                    Op::MulPlain(weights) if weights.len() > 1 && weights.iter().all(|&weight| period(weight) == 1) => {
                        weights.len() as f64 * WEIGHT_PRODUCT + RESCALE
                    }
                    Op::MulPlain(plaintexts) => plaintexts.len() as f64 * PLAINTEXT_PRODUCT,
                    _ => 0.0,
                };
            for &plain in op.plaintexts().iter().filter(|_| product) {
                if !std::mem::replace(&mut is_stored[resolve(plain, &[])], true) {
                    stored[rank][0] += BYTES_PER_SLOT * period(plain) as f64;
                }
            }
            if matches!(op, Op::Rotate(steps) if keys.insert(steps)) {
                stored[rank][1] += BYTES_PER_SLOT * slots as f64;
            }
            main[id].args.iter().for_each(|arg| uses[arg.index()].push((rank, rank / 2 + usize::from(product))));
        }
        for uses in &mut uses {
            uses.sort_unstable();
            uses.dedup();
        }
        Self { ranks, members, work, stored, uses, periods: periods(module, inputs) }
    }

    /// Adds what some ranks take, given the prices at each height.
    pub fn add(
        &self,
        before: Expense,
        ranks: impl Iterator<Item = usize>,
        prices: impl Fn(usize) -> Prices,
    ) -> Expense {
        ranks.take_while(|&rank| rank < self.work.len()).fold(before, |sum, rank| {
            let [products, others] = self.work[rank];
            let [plaintexts, keys] = self.stored[rank];
            let [own, above] = [rank / 2, rank / 2 + 1].map(&prices);
            Expense {
                seconds: sum.seconds + products * above.switch() + others * own.switch(),
                plaintexts: sum.plaintexts + plaintexts * (above.limbs + above.special) as f64,
                keys: sum.keys + keys * above.key_limbs as f64,
                ..sum
            }
        })
    }

    pub fn depth(&self) -> usize {
        self.members.len() / 2 - 1
    }
}

/// A period of each node, with its lanes: the longest of what it is made from, but half of that after a sum of its two halves.
fn periods(module: &Module, inputs: &[usize]) -> Vec<usize> {
    let main = module.main();
    let mut periods = Vec::<usize>::new();
    for node in &main.nodes {
        let plaintexts = node.op.plaintexts().iter().map(|&plain| module.plaintexts[resolve(plain, &[])].period);
        let own = if let Op::Parameter(index) = node.op { inputs[index] } else { plaintexts.max().unwrap_or(1) };
        let period = node.args.iter().map(|arg| periods[arg.index()]).fold(own, usize::max);
        let turns = |a: Id, b: Id| matches!(main[b].op, Op::Rotate(steps) if 2 * (steps % period) == period && main[b].args == [a]);
        let folds = node.op == Op::Add && (turns(node.args[0], node.args[1]) || turns(node.args[1], node.args[0]));
        periods.push(period >> u32::from(folds));
    }
    periods.into_iter().map(|period| period * module.sharing.lanes).collect()
}

/// Of the cuts between the layer's products and its later users that have the fewest nodes, the latest: work is cheap
/// before a bootstrap, and ranges are noted last. But a region takes its argument as exact, so noise must come before it.
fn early_half(module: &Module, layer: &[Id], users: &[Vec<Option<Id>>]) -> Vec<bool> {
    let main = module.main();
    let mut graph = DiGraph::<(), u32>::new();
    let ends: Vec<_> = (0..=layer.len()).map(|_| [graph.add_node(()), graph.add_node(())]).collect();
    let [source, sink] = ends[layer.len()];
    for (&id, &[entry, exit]) in layer.iter().zip(&ends) {
        let enters = matches!(main[id].op, Op::Note(note) if matches!(module.notes[note].kind, NoteKind::Enter { .. }));
        graph.add_edge(entry, exit, if enters { UNCUT } else { 1 });
        if main[id].op.takes_level() {
            graph.add_edge(source, entry, UNCUT);
        }
        let target =
            |user: &Option<Id>| user.and_then(|user| layer.binary_search(&user).ok()).map_or(sink, |at| ends[at][0]);
        let mut targets: Vec<_> = users[id.index()].iter().map(target).collect();
        targets.sort_unstable();
        targets.dedup();
        targets.into_iter().for_each(|target| _ = graph.add_edge(exit, target, UNCUT));
    }
    let flows = dinics(&graph, source, sink).1;
    let mut late = vec![false; graph.node_count()];
    let mut stack: Vec<NodeIndex> = vec![sink];
    while let Some(node) = stack.pop() {
        if !std::mem::replace(&mut late[node.index()], true) {
            let open = graph.edges_directed(node, Incoming).filter(|edge| flows[edge.id().index()] < *edge.weight());
            let used = graph.edges_directed(node, Outgoing).filter(|edge| flows[edge.id().index()] > 0);
            stack.extend(open.map(|edge| edge.source()).chain(used.map(|edge| edge.target())));
        }
    }
    let mut early: Vec<_> = ends[..layer.len()].iter().map(|[entry, _]| !late[entry.index()]).collect();
    for at in (0..layer.len()).rev() {
        for arg in main[layer[at]].args.iter().filter_map(|arg| layer.binary_search(arg).ok()) {
            early[arg] |= early[at];
        }
    }
    early
}
