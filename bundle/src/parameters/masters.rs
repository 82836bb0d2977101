//! Chooses the master keys of a [`Derivation`], and the way from them to each other key.
//!
//! The server knows the size of a client's keys from this choice, so it depends on nothing but `client.json`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use cer_kernels::MAX_SOURCES;

use super::derivation::WORK_OF_A_LIMB;
use crate::{Basis, ClientSpec, Derivation, KeySpec, Parameters, Route, secure_bits};

/// The master keys that the choice of their modulus reckons with, and the rotations that it reckons a key to be from the start.
const USUAL_MASTERS: usize = 4;
const USUAL_ROTATIONS: usize = 32;
/// A ring that is only for tests has no limit to keep, so its master keys get so many more bits.
const INSECURE_ROOM: f64 = 128.0;
const UNREACHED: u16 = u16::MAX;

/// What the search needs to know of a key that could be derived or be a source.
struct Node {
    key: usize,
    /// Its rotation.
    step: usize,
    /// The work that sending it is worth, and that one rotation of it takes.
    worth: usize,
    work: usize,
    most_rotations: usize,
    /// The nodes that it can come from. `None` is the key of no rotation.
    sources: Vec<Option<usize>>,
}

impl Derivation {
    /// The empty one, where master keys would be no smaller or would not be secure.
    pub fn choose(spec: &ClientSpec) -> Self {
        let Some(mut derivation) = widest_saving(spec) else { return Self::default() };
        let slots = spec.parameters.slots();
        let nodes = nodes(spec, &derivation);
        let master = WORK_OF_A_LIMB * master_limbs(&derivation);
        let cost = |steps: &[usize]| master * steps.len() + routes(&nodes, &shortest_sums(steps, slots)).0;

        // Programs and bootstraps rotate by small multiples of powers of two, in both directions.
        let powers = (0..slots.ilog2()).flat_map(|bit| [1 << bit, 3 << bit]);
        let candidates: BTreeSet<_> = powers.flat_map(|step| [step % slots, slots - step % slots]).collect();
        let mut best = (cost(&[]), Vec::new());
        // The first few master keys may reach too little to pay, until there are more.
        let mut steps = Vec::new();
        while steps.len() < best.1.len() + USUAL_MASTERS {
            steps.push(0);
            for place in (0..steps.len()).rev() {
                let with = |step: usize| [&steps[..place], &[step], &steps[place + 1..]].concat();
                let cheapest = candidates.iter().map(|&step| with(step)).min_by_key(|steps| cost(steps));
                steps = cheapest.expect("there are candidates");
            }
            best = best.min((cost(&steps), steps.clone()));
        }

        let sums = shortest_sums(&best.1, slots);
        let route = |(node, from): (usize, Option<usize>)| {
            let mut uses = vec![0; best.1.len()];
            let mut left = distance(&nodes, node, from, slots);
            while left > 0 {
                let before = |step: usize| (left + slots - step) % slots;
                let last = best.1.iter().position(|&step| sums[before(step)] < sums[left]).expect("it is reached");
                uses[last] += 1;
                left = before(best.1[last]);
            }
            Route { key: nodes[node].key, from: from.map(|from| nodes[from].key), uses }
        };
        derivation.routes = depth_first(routes(&nodes, &sums).1).into_iter().map(route).collect();
        derivation.steps = best.1;
        if derivation.routes.is_empty() { Self::default() } else { derivation }
    }
}

/// The limbs that are sent of one.
fn master_limbs(derivation: &Derivation) -> usize {
    let primes: usize = derivation.digits.iter().map(|digit| digit.len()).sum();
    derivation.digits.len() * (primes + derivation.primes.len())
}

/// The primes and the digits that promise to save the most. Those that cover larger keys leave less room for their own `P`.
fn widest_saving(spec: &ClientSpec) -> Option<Derivation> {
    let parameters = &spec.parameters;
    let limit = if spec.is_secure() { secure_bits(parameters.log_n) } else { spec.log_pq() + INSECURE_ROOM };
    let mut keys: Vec<_> = spec.keys.iter().filter(|key| key.element().is_some()).collect();
    keys.sort_by_key(|key| key.basis().len());
    let widen = |basis: &mut Basis, key: &&KeySpec| {
        *basis = *basis | key.basis();
        Some(*basis)
    };
    let bases: BTreeSet<_> = keys.iter().scan(Basis::EMPTY, widen).collect();
    let saving = |derivation: &Derivation| {
        let quiet = keys.iter().filter(|key| derivation.most_rotations(parameters, key) >= USUAL_ROTATIONS);
        quiet.map(|key| key.limbs() / 2).sum::<usize>() as isize - (USUAL_MASTERS * master_limbs(derivation)) as isize
    };
    let all = bases.into_iter().filter_map(|basis| over(parameters, basis, limit));
    all.max_by_key(saving).filter(|derivation| saving(derivation) > 0)
}

/// With as many special primes as `limit` bits have room for, and digits that are no longer.
fn over(parameters: &Parameters, basis: Basis, limit: f64) -> Option<Derivation> {
    let room = (limit - parameters.bits(basis)) / f64::from(cer_kernels::MAX_PRIME.ilog2());
    let most = (room as usize).min(MAX_SOURCES).min(Basis::CAPACITY - parameters.primes.len());
    let length = basis.len().div_ceil(basis.len().div_ceil(Some(most).filter(|&most| most > 0)?));
    let fresh = Parameters::largest_primes(parameters.log_n).filter(|prime| !parameters.primes.contains(prime));
    let singles: Vec<_> = basis.iter().map(|prime| Basis::range(prime..prime + 1)).collect();
    let digits = singles.chunks(length).map(|digit| digit.iter().copied().collect()).collect();
    Some(Derivation { primes: fresh.take(length).collect(), digits, ..Derivation::default() })
}

/// The largest first, since they can be the sources of smaller ones.
fn nodes(spec: &ClientSpec, derivation: &Derivation) -> Vec<Node> {
    let parameters = &spec.parameters;
    // A conjugation is no rotation, so it is sent.
    let step = |key: &KeySpec| (0..parameters.slots()).find(|&step| Some(parameters.rotation(step)) == key.element());
    let mut keys: Vec<_> = spec.keys.iter().enumerate().filter_map(|(at, key)| Some((at, key, step(key)?))).collect();
    keys.sort_by_key(|(_, key, _)| Reverse(key.limbs()));
    let node = |&(at, key, step): &(usize, &KeySpec, usize)| Node {
        key: at,
        step,
        worth: WORK_OF_A_LIMB * key.limbs() / 2,
        work: derivation.work(key),
        most_rotations: derivation.most_rotations(parameters, key),
        sources: (0..keys.len())
            .map(Some)
            .chain([None])
            .filter(|source| key.can_come_from(source.map(|source| keys[source].1)))
            .collect(),
    };
    keys.iter().map(node).collect()
}

/// For each rotation, the fewest of `steps` that add up to it.
fn shortest_sums(steps: &[usize], slots: usize) -> Vec<u16> {
    let mut sums = vec![UNREACHED; slots];
    let mut queue = VecDeque::from([0]);
    sums[0] = 0;
    while let Some(from) = queue.pop_front() {
        for to in steps.iter().map(|step| (from + step) & (slots - 1)) {
            if sums[to] == UNREACHED {
                sums[to] = sums[from].saturating_add(1).min(UNREACHED - 1);
                queue.push_back(to);
            }
        }
    }
    sums
}

fn distance(nodes: &[Node], node: usize, from: Option<usize>, slots: usize) -> usize {
    (nodes[node].step + slots - from.map_or(0, |from| nodes[from].step)) & (slots - 1)
}

/// Prim's spanning tree, among the keys of each size in turn. It gives the cost of all the keys, and each node that is
/// derived with its source. The others are sent.
fn routes(nodes: &[Node], sums: &[u16]) -> (usize, Vec<(usize, Option<usize>)>) {
    let mut depths: Vec<Option<usize>> = vec![None; nodes.len()];
    let mut edges = Vec::new();
    let mut cost = 0;
    while let Some(first) = depths.iter().position(Option::is_none) {
        let edge = |node: usize, from: Option<usize>| {
            let before = from.map_or(Some(0), |from| depths[from])?;
            let rotations = usize::from(sums[distance(nodes, node, from, sums.len())]);
            let Node { worth, work, most_rotations, .. } = nodes[node];
            let pays = rotations * work < worth && before + rotations <= most_rotations;
            pays.then_some((rotations, before + rotations, node, from))
        };
        let open =
            (first..nodes.len()).filter(|&node| depths[node].is_none() && nodes[node].worth == nodes[first].worth);
        let nearest = open.flat_map(|node| nodes[node].sources.iter().filter_map(move |&from| edge(node, from))).min();
        if let Some((rotations, depth, node, from)) = nearest {
            cost += rotations * nodes[node].work;
            edges.push((node, from));
            depths[node] = Some(depth);
        } else {
            cost += nodes[first].worth;
            depths[first] = Some(0);
        }
    }
    (cost, edges)
}

/// In an order in which few sources must be held at a time.
fn depth_first(edges: Vec<(usize, Option<usize>)>) -> Vec<(usize, Option<usize>)> {
    let is_root = |from: Option<usize>| edges.iter().all(|&(node, _)| Some(node) != from);
    let mut stack: Vec<_> = edges.iter().copied().filter(|&(_, from)| is_root(from)).collect();
    let mut ordered = Vec::new();
    while let Some(edge) = stack.pop() {
        stack.extend(edges.iter().filter(|&&(_, from)| from == Some(edge.0)));
        ordered.push(edge);
    }
    ordered
}
