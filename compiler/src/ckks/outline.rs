//! Folds equal calls back into one function.
//!
//! The front end inlines every call, so that ranges, layouts and levels are found for each. Calls whose nodes then
//! differ only in their plaintexts become one function, which all that follows compiles once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::PlainRef;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Function, Module, Node, Op, Type};
use crate::graph::{Id, Site};

/// One call in the source. Call 0 is the program itself, and a caller comes before its callees.
#[derive(Clone, Debug)]
pub struct Call {
    pub function: String,
    pub caller: usize,
    pub site: Site,
}

/// A call's nodes as a function, with what the caller passes to it and takes from it.
struct Instance {
    body: Function,
    arguments: Vec<Id>,
    plaintexts: Vec<PlainRef>,
    results: Vec<Id>,
}

/// A function without its name and positions.
type Shape = (Vec<(Op, Vec<Id>, Type)>, Vec<Id>);

/// `call_of` gives the call that each site lies in.
pub fn run(module: &mut Module, calls: &[Call], call_of: &[usize]) {
    let mut main = module.functions.pop().expect("a module has its program");
    let mut owners = owners(&main, calls, call_of);
    let mut heights = vec![0; calls.len()];
    for (index, call) in calls.iter().enumerate().skip(1).rev() {
        heights[call.caller] = heights[call.caller].max(heights[index] + 1);
    }
    let mut known: HashMap<Shape, usize> = HashMap::default();
    for height in 0..heights[0] {
        let mut members: BTreeMap<usize, Vec<Id>> = BTreeMap::new();
        for (id, _) in main.iter().filter(|(id, _)| heights[owners[id.index()]] == height) {
            members.entry(owners[id.index()]).or_default().push(id);
        }
        // A call that feeds itself through its caller cannot be one node.
        for cycle in kosaraju_scc(&contract(&main, &members).0).iter().filter(|cycle| cycle.len() > 1) {
            cycle.iter().for_each(|unit| drop(members.remove(&owners[unit.index()])));
        }
        let users = main.users();
        let mut groups: HashMap<Shape, Vec<(usize, Instance)>> = HashMap::default();
        for (&call, nodes) in &members {
            let instance = extract(&main, nodes, &users, &calls[call].function);
            let nodes = instance.body.nodes.iter().map(|node| (node.op.clone(), node.args.clone(), node.ty));
            groups.entry((nodes.collect(), instance.body.results.clone())).or_default().push((call, instance));
        }
        let mut groups: Vec<_> =
            groups.into_iter().filter(|(shape, all)| all.len() > 1 || known.contains_key(shape)).collect();
        groups.sort_by_key(|(_, all)| all[0].0);
        let mut folded = HashMap::default();
        for (shape, all) in groups {
            let function = *known.entry(shape).or_insert_with(|| {
                module.functions.push(all[0].1.body.clone());
                module.functions.len() - 1
            });
            folded.extend(all.into_iter().map(|(call, instance)| (call, (function, instance))));
        }
        members.retain(|call, _| folded.contains_key(call));

        let mut new_owners = Vec::new();
        let mut new = Function::new(&main.name, main.parameters);
        let mut moved = vec![Id::new(0); main.nodes.len()];
        for id in order(&main, &members) {
            let node = &main[id];
            let owner = owners[id.index()];
            let move_all = |ids: &[Id]| ids.iter().map(|id| moved[id.index()]).collect::<Vec<_>>();
            if let Some((function, instance)) = folded.get(&owner) {
                let op = Op::Call(*function, instance.plaintexts.clone());
                let site = calls[owner].site;
                let call = new.push(op, &move_all(&instance.arguments), Type::default(), site);
                for (index, &result) in instance.results.iter().enumerate() {
                    moved[result.index()] = new.push(Op::Result(index), &[call], main[result].ty, site);
                }
            } else {
                moved[id.index()] = new.push(node.op.clone(), &move_all(&node.args), node.ty, node.site);
            }
            new_owners.resize(new.nodes.len(), if heights[owner] == height { calls[owner].caller } else { owner });
        }
        new.results = main.results.iter().map(|result| moved[result.index()]).collect();
        main = new;
        owners = new_owners;
    }
    module.functions.push(main);
}

/// The call that each node belongs to. A change of form belongs outside any call that its value enters or leaves, so
/// that a call is the same whoever shares its arguments or takes its results.
fn owners(main: &Function, calls: &[Call], call_of: &[usize]) -> Vec<usize> {
    let common = |mut a: usize, mut b: usize| {
        while a != b {
            (a, b) = (a.min(b), calls[a.max(b)].caller);
        }
        a
    };
    let users = main.users();
    // A pair of bootstraps may serve two calls, but its results cannot be parted from it.
    let site = |node: &Node| if matches!(node.op, Op::Result(_)) { main[node.args[0]].site } else { node.site };
    let mut owners = main.nodes.iter().map(|node| call_of[site(node).index()]).collect::<Vec<_>>();
    for (id, node) in main.iter().rev() {
        if matches!(node.op, Op::Relinearise | Op::ModDown | Op::Rescale | Op::Drop) {
            let others = users[id.index()].iter().map(|user| user.map_or(0, |user| owners[user.index()]));
            owners[id.index()] = others.fold(owners[id.index()], common);
        }
    }
    owners
}

/// The graph in which each call's first node stands for all of them, and what stands for each node.
fn contract(main: &Function, members: &BTreeMap<usize, Vec<Id>>) -> (DiGraph<(), ()>, Vec<usize>) {
    let mut units: Vec<_> = (0..main.nodes.len()).collect();
    members.values().for_each(|nodes| nodes.iter().for_each(|node| units[node.index()] = nodes[0].index()));
    let mut graph = DiGraph::new();
    let indices: Vec<_> = units.iter().map(|_| graph.add_node(())).collect();
    for (id, node) in main.iter() {
        for arg in node.args.iter().filter(|arg| units[arg.index()] != units[id.index()]) {
            graph.add_edge(indices[units[arg.index()]], indices[units[id.index()]], ());
        }
    }
    (graph, units)
}

/// The contracted graph's nodes, each after its arguments and otherwise in program order.
fn order(main: &Function, members: &BTreeMap<usize, Vec<Id>>) -> Vec<Id> {
    let (graph, units) = contract(main, members);
    let mut waiting: Vec<_> = graph.node_indices().map(|unit| graph.edges_directed(unit, Incoming).count()).collect();
    let mut ready: BinaryHeap<_> =
        (0..units.len()).filter(|&at| units[at] == at && waiting[at] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(unit)) = ready.pop() {
        order.push(Id::new(unit));
        for user in graph.neighbors_directed(NodeIndex::new(unit), Outgoing) {
            waiting[user.index()] -= 1;
            if waiting[user.index()] == 0 {
                ready.push(Reverse(user.index()));
            }
        }
    }
    order
}

/// The call that consists of `nodes`, which must ascend, as a function.
fn extract(main: &Function, nodes: &[Id], users: &[Vec<Option<Id>>], name: &str) -> Instance {
    let inside = |id: &Id| nodes.binary_search(id).is_ok();
    let mut body = Function::new(name, 0);
    let mut moved = HashMap::default();
    let mut arguments = Vec::new();
    for (node, &arg) in nodes.iter().flat_map(|&id| main[id].args.iter().map(move |arg| (&main[id], arg))) {
        if !inside(&arg) && !moved.contains_key(&arg) {
            moved.insert(arg, body.push(Op::Parameter(arguments.len()), &[], main[arg].ty, node.site));
            arguments.push(arg);
        }
    }
    let mut plaintexts = Vec::new();
    for &id in nodes {
        let mut op = main[id].op.clone();
        let args = main[id].args.iter().map(|arg| moved[arg]).collect::<Vec<_>>();
        for plain in op.plaintexts_mut() {
            plaintexts.push(std::mem::replace(plain, PlainRef::Parameter(plaintexts.len() as u32)));
        }
        moved.insert(id, body.push(op, &args, main[id].ty, main[id].site));
    }
    let escapes = |id: &Id| users[id.index()].iter().any(|user| user.is_none_or(|user| !inside(&user)));
    let results: Vec<_> = nodes.iter().copied().filter(escapes).collect();
    body.parameters = arguments.len();
    body.results = results.iter().map(|result| moved[result]).collect();
    Instance { body, arguments, plaintexts, results }
}
