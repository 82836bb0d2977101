//! Gives each node a team. A function with enough independent work is spread over all teams; any other runs whole on the
//! team of its call, so that each is still compiled once for a team.

use super::Costs;
use super::partition::{Edge, Graph, Vertex};
use crate::ckks::{self, Function, Node, Op};

/// What each team after the first must add to the speed: of the program, and of a function, whose calls could run side
/// by side instead.
const LEAST_GAIN: f64 = 0.4;
const LEAST_GAIN_OF_A_FUNCTION: f64 = 0.8;
/// About so many primes go in one rescale.
const RESCALED_LIMBS: usize = 2;

struct Assigned {
    teams: Vec<u8>,
    /// In seconds of one team: all its work, and how long it takes where it is spread.
    work: f64,
    span: Option<f64>,
}

/// By function and node; `None` where the program has too little independent work for so many teams.
pub(super) fn assign(costs: &Costs, teams: usize) -> Option<Vec<Vec<u8>>> {
    let mut done: Vec<Assigned> = Vec::new();
    for function in &costs.module.functions {
        let graph = graph(costs, function, &done, 1);
        let assigned = graph.partition(teams);
        let work = graph.vertices.iter().map(|vertex| vertex.work).sum();
        let span = graph.span(&assigned, teams);
        let is_main = done.len() + 1 == costs.module.functions.len();
        let gain = if is_main { LEAST_GAIN } else { LEAST_GAIN_OF_A_FUNCTION };
        let works = |team: u8| graph.vertices.iter().zip(&assigned).any(|(vertex, &own)| vertex.occupies(own, team));
        done.push(if work >= span * (1.0 + gain * (teams - 1) as f64) && (0..teams as u8).all(works) {
            Assigned { teams: assigned, work, span: Some(span) }
        } else {
            Assigned { teams: vec![0; function.nodes.len()], work, span: None }
        });
    }
    done.last()?.span?;
    Some(done.into_iter().map(|function| function.teams).collect())
}

/// How long the work and the transfers of the program take on `count` teams of `size` devices, where it is so assigned.
pub(super) fn seconds(costs: &Costs, assigned: &[Vec<u8>], count: usize, size: usize) -> f64 {
    let mut done: Vec<Assigned> = Vec::new();
    for (index, function) in costs.module.functions.iter().enumerate() {
        let graph = graph(costs, function, &done, size);
        let teams = assigned.get(index).cloned().unwrap_or_else(|| vec![0; function.nodes.len()]);
        let is_spread = teams.iter().any(|&team| team > 0) || graph.vertices.iter().any(|vertex| vertex.span.is_some());
        let span = is_spread.then(|| graph.span(&teams, count));
        done.push(Assigned { teams, work: graph.vertices.iter().map(|vertex| vertex.work).sum(), span });
    }
    done.last().map_or(0.0, |main| main.span.unwrap_or(main.work))
}

/// The most base conversions in a row. Independent ones share their launches and their collectives.
pub(super) fn rounds(module: &ckks::Module) -> usize {
    let mut all: Vec<usize> = Vec::new();
    for function in &module.functions {
        let results = function.evaluate(|node, args: &[&usize]| {
            let own = if let Op::Call(callee, _) = node.op { all[callee] } else { usize::from(converts(&node.op)) };
            own + args.iter().map(|&&rounds| rounds).max().unwrap_or(0)
        });
        all.push(results.into_iter().max().unwrap_or(0));
    }
    all[all.len() - 1]
}

fn converts(op: &Op) -> bool {
    op.switches_key() || matches!(op, Op::ModDown | Op::Rescale | Op::Drop)
}

/// With the seconds of a team of `size` devices.
fn graph(costs: &Costs, function: &Function, callees: &[Assigned], size: usize) -> Graph {
    let parameters = costs.module.bound().0;
    let hoisted = ckks::hoisted(function, costs.hoisting);
    let mut graph = Graph::default();
    let users = function.users();
    let spread = |node: &Node| match node.op {
        Op::Call(callee, _) => callees[callee].span.map(|span| (callee, span)),
        _ => None,
    };
    for (id, node) in function.iter() {
        let ends_phase = node.op.switches_key() || matches!(node.op, Op::Rescale | Op::Call(..));
        let after = node.args.iter().map(|arg| graph.vertices[arg.index()].phase).max().unwrap_or(0);
        let (work, pinned) = match node.op {
            Op::Call(callee, _) => (callees[callee].work, spread(node).map(|_| 0)),
            Op::Result(index) => {
                let team = |(callee, _): (usize, _)| {
                    callees[callee].teams[costs.module.functions[callee].results[index].index()]
                };
                (0.0, spread(&function[node.args[0]]).map(team))
            }
            _ => (node_seconds(costs, function, node, hoisted[id.index()], size), None),
        };
        let span = spread(node).map(|(_, span)| span);
        graph.vertices.push(Vertex { work, phase: after + usize::from(ends_phase), pinned, span });
        for (at, &arg) in node.args.iter().enumerate() {
            let ty = function[arg].ty;
            let limbs = 2 * ty.basis(parameters).len() + usize::from(ty.quadratic) * parameters.window(ty.level).len();
            // A result lies where its call does, and hoisted rotations share what their source's team has lifted.
            let is_result = matches!(node.op, Op::Result(_));
            graph.edges.push(Edge {
                from: arg.index(),
                to: id.index(),
                seconds: if is_result { 0.0 } else { costs.link(limbs as f64 / size as f64) },
                users: users[arg.index()].len(),
                tied: is_result || hoisted[id.index()] > 1,
                arrives: spread(node).map(|(callee, _)| callees[callee].teams[at]),
            });
        }
    }
    graph
}

/// `siblings` rotations share one decomposition.
fn node_seconds(costs: &Costs, function: &Function, node: &Node, siblings: usize, size: usize) -> f64 {
    let Some(from) = node.args.first().map(|&arg| function[arg].ty) else { return 0.0 };
    let prices = costs.prices(if matches!(node.op, Op::Raise(_)) { node.ty } else { from });
    // Before a conversion, each device of the team gathers its sources.
    let (work, gathered) = match node.op {
        Op::ModDown => (prices.lower, 2 * prices.special),
        Op::Rescale if from.raised => (prices.lower, 2 * (prices.special + RESCALED_LIMBS)),
        Op::Rescale | Op::Drop => (prices.rescale, 2 * RESCALED_LIMBS),
        _ if node.op.switches_key() => (prices.raise / siblings as f64 + prices.product, prices.limbs),
        _ => (node.op.operations() as f64 * prices.plaintext, 0),
    };
    let others = (size - 1) as f64 / size as f64;
    work / size as f64 + costs.link(gathered as f64 * others) / siblings as f64
}
