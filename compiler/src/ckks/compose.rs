//! Saves rotation keys, by making some rotations out of others.
//!
//! The rotations of one ciphertext then form a tree. Its branches are still hoisted, so a key that is saved costs at the
//! most one more key switch for each use, and often nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use cer_bundle::{KeyKind, KeySpec, Level, Parameters};

use super::{Function, Module, Op};
use crate::cost::CostTable;
use crate::graph::Id;

/// For each rotation that has no key of its own, the steps of those that it is made of, in turn.
pub type Paths = BTreeMap<usize, Vec<usize>>;

/// The cost of doing without a key is taken from at most so many of its uses.
const SAMPLED_USES: usize = 8;

/// When a key is given up.
pub struct Economy {
    /// The seconds that a byte counts as, while the rotation keys take more than `free` bytes.
    pub price: f64,
    pub free: f64,
    /// Whatever it costs, while they take more than this.
    pub most: f64,
}

/// A ciphertext of the program or of a tree, by number, and its level.
type Source = (usize, Level);

/// The rotations of a levelled program, as they are being composed.
struct Forest<'a> {
    parameters: &'a Parameters,
    cost_table: &'a CostTable<'a>,
    /// The slots that one sample has, which steps are counted in.
    slots: usize,
    /// By their steps, the keys that are left: one for each band of levels.
    keys: BTreeMap<usize, Vec<&'a KeySpec>>,
    uses: BTreeMap<usize, BTreeSet<Source>>,
    /// The result of each rotation of each ciphertext.
    results: HashMap<(usize, usize), usize>,
    /// The ciphertexts that are rotated.
    decomposed: HashSet<usize>,
    next: usize,
}

fn rotations(main: &Function) -> impl Iterator<Item = (Id, usize, Source)> {
    main.iter().filter_map(|(id, node)| match node.op {
        Op::Rotate(steps) => Some((id, steps, (node.args[0].index(), node.ty.level))),
        _ => None,
    })
}

impl Forest<'_> {
    fn bytes(&self, steps: usize) -> f64 {
        self.keys[&steps].iter().map(|key| key.limbs()).sum::<usize>() as f64 * self.cost_table.limb_bytes()
    }

    /// The seconds that it adds to go by `first` and the rest, and that `first`. Of equal ways, it is the most even.
    fn cheapest_way(&self, steps: usize) -> Option<(f64, usize)> {
        let serves = |part: usize| {
            let has = |wanted: &&KeySpec| {
                self.keys[&part].iter().any(|key| key.serves(key.kind, wanted.basis(), wanted.special))
            };
            part != steps && self.keys.contains_key(&part) && self.keys[&steps].iter().all(has)
        };
        let uses = &self.uses[&steps];
        let sampled: Vec<_> = uses.iter().step_by(uses.len().div_ceil(SAMPLED_USES)).collect();
        let added = |first: usize| {
            let each = |&&(source, level): &&Source| {
                let prices = self.cost_table.at(&self.parameters.levels[level.index()]);
                match self.results.get(&(source, first)) {
                    Some(middle) if self.decomposed.contains(middle) => 0.0,
                    Some(_) => prices.raise + prices.lower,
                    None => prices.raise + prices.product + prices.lower,
                }
            };
            sampled.iter().map(each).sum::<f64>() * uses.len() as f64 / sampled.len() as f64
        };
        let length = |steps: usize| steps.min(self.slots - steps);
        let ways = self.keys.keys().map(|&first| (first, (steps + self.slots - first) % self.slots));
        let ways = ways.filter(|&(first, second)| serves(second) && serves(first));
        let ways =
            ways.map(|(first, second)| (added(first), (length(first).max(length(second)), length(second)), first));
        ways.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(seconds, _, first)| (seconds, first))
    }

    fn give_up(&mut self, steps: usize, [first, second]: [usize; 2]) {
        self.keys.remove(&steps);
        for (source, level) in self.uses.remove(&steps).unwrap_or_default() {
            self.next += 1;
            let middle = *self.results.entry((source, first)).or_insert(self.next);
            self.results.insert((middle, second), self.results[&(source, steps)]);
            self.decomposed.insert(middle);
            self.uses.entry(first).or_default().insert((source, level));
            self.uses.entry(second).or_default().insert((middle, level));
        }
    }
}

/// Of a levelled module, which has these keys so far. Those that cost least for their bytes go first.
pub fn choose(
    module: &Module,
    parameters: &Parameters,
    keys: &[KeySpec],
    cost_table: &CostTable,
    economy: Economy,
) -> Paths {
    let main = module.main();
    let mut forest = Forest {
        parameters,
        cost_table,
        slots: parameters.slots() / module.sharing.lanes,
        keys: BTreeMap::new(),
        uses: BTreeMap::new(),
        results: HashMap::new(),
        decomposed: HashSet::new(),
        next: main.nodes.len(),
    };
    for (id, steps, source) in rotations(main) {
        let of_kind = || keys.iter().filter(|key| Some(key.kind) == main[id].op.key(parameters)).collect();
        forest.keys.entry(steps).or_insert_with(of_kind);
        forest.uses.entry(steps).or_default().insert(source);
        forest.results.insert((source.0, steps), id.index());
        forest.decomposed.insert(source.0);
    }
    let mut total: f64 = forest.keys.keys().map(|&steps| forest.bytes(steps)).sum();
    let mut paths = Paths::new();
    // By their last known seconds for a byte, whose bits are in order, and the longest rotations first.
    let slots = forest.slots;
    let mut queue: BTreeSet<_> =
        forest.keys.keys().map(|&steps| (0, slots - steps.min(slots - steps), steps)).collect();
    while let Some((known, order, steps)) = queue.pop_first().filter(|_| total > economy.free.min(economy.most)) {
        let Some((seconds, first)) = forest.cheapest_way(steps) else { continue };
        let ratio = seconds / forest.bytes(steps);
        if ratio.to_bits() > known {
            queue.insert((ratio.to_bits(), order, steps));
        } else if ratio < economy.price || total > economy.most {
            let parts = [first, (steps + slots - first) % slots];
            total -= forest.bytes(steps);
            forest.give_up(steps, parts);
            let replace = |&part: &usize| if part == steps { parts.to_vec() } else { vec![part] };
            paths.values_mut().for_each(|path| *path = path.iter().flat_map(replace).collect());
            paths.insert(steps, parts.into());
        }
    }
    paths
}

/// The shortest paths through a client's keys, for the rotations of a levelled module that they lack and can reach.
pub fn within(module: &Module, parameters: &Parameters, keys: &[KeySpec]) -> Paths {
    let lanes = module.sharing.lanes;
    let slots = parameters.slots() / lanes;
    let steps_of: HashMap<_, _> =
        (1..slots).map(|steps| (KeyKind::Galois(parameters.rotation(steps * lanes)), steps)).collect();
    let mut levels = BTreeMap::<usize, BTreeSet<Level>>::new();
    rotations(module.main()).for_each(|(_, steps, (_, level))| _ = levels.entry(steps).or_default().insert(level));
    let mut trees = HashMap::new();
    let path = |(steps, levels): (usize, BTreeSet<Level>)| {
        let serves = |kind: KeyKind, level: &Level| {
            let level = &parameters.levels[level.index()];
            keys.iter().any(|key| key.serves(kind, level.window, level.special))
        };
        let kinds = keys.iter().map(|key| key.kind).filter(|&kind| levels.iter().all(|level| serves(kind, level)));
        let given: BTreeSet<_> = kinds.filter_map(|kind| steps_of.get(&kind).copied()).collect();
        (!given.contains(&steps)).then_some(())?;
        let last_steps = trees.entry(given).or_insert_with_key(|given| last_steps(given, slots));
        let mut path = Vec::new();
        let mut left = steps;
        while left != 0 {
            path.push(last_steps[left]?);
            left = (left + slots - last_steps[left]?) % slots;
        }
        // With the long steps first, neighbours share their branches.
        path.sort_by_key(|&part| std::cmp::Reverse(part.min(slots - part)));
        Some((steps, path))
    };
    levels.into_iter().filter_map(path).collect()
}

/// For each rotation, the last of the fewest given ones that add up to it.
fn last_steps(given: &BTreeSet<usize>, slots: usize) -> Vec<Option<usize>> {
    let mut last = vec![None; slots];
    let mut queue = VecDeque::from([0]);
    while let Some(reached) = queue.pop_front() {
        for &steps in given {
            let next = (reached + steps) % slots;
            if next != 0 && last[next].is_none() {
                last[next] = Some(steps);
                queue.push_back(next);
            }
        }
    }
    last
}

pub fn run(main: &Function, paths: &Paths) -> Function {
    let mut moved = Vec::<Id>::new();
    let mut known = HashMap::new();
    let mut new = Function::new(&main.name, main.parameters);
    for node in &main.nodes {
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        moved.push(match &node.op {
            Op::Rotate(steps) => {
                let turn = |value: Id, &part: &usize| {
                    let push = || new.push(Op::Rotate(part), &[value], node.ty, node.site);
                    *known.entry((value, part, node.site)).or_insert_with(push)
                };
                paths.get(steps).map_or(std::slice::from_ref(steps), Vec::as_slice).iter().fold(args[0], turn)
            }
            _ => new.push(node.op.clone(), &args, node.ty, node.site),
        });
    }
    new.results = main.results.iter().map(|result| moved[result.index()]).collect();
    new
}
