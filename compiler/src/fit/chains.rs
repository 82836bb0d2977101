//! Fits a chain of element-wise functions of one value as a whole, as `approx` does where it is asked for.

use cer_bundle::clear::Op;

use super::custom::Function;
use super::is_function;
use super::series::{Samples, USUAL_DEGREE};
use crate::tensor::rewrite::{copy, rewrite};
use crate::tensor::{self, Def, Diagnostic, Hint, Kind, Node, Program, ValueId};

/// A chain is smooth enough if a series of the usual degree comes within this share of its range.
const TYPICAL_TOLERANCE: f64 = 1e-4;

/// What a node is an element-wise function of.
#[derive(Clone, Copy)]
struct Link {
    source: ValueId,
    has_function: bool,
    /// Whether another function or a product of secrets comes on top of its first function, or below it.
    is_chain: bool,
}

/// `None` where the node is no such function of an earlier one.
fn link(program: &Program, node: &Node, links: &[Link]) -> Option<Link> {
    let Def::Op(op, arguments) = &node.def else { return None };
    let is_elementwise =
        matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::Div | Op::Pow | Op::Unary(_) | Op::Binary(_));
    let is_number = |&value: &ValueId| program[value].constant().is_some_and(|tensor| tensor.len() == 1);
    let secrets: Vec<_> =
        arguments.iter().filter(|argument| !is_number(argument)).map(|argument| links[argument.index()]).collect();
    let source = secrets.first()?.source;
    let has_one_source = secrets.iter().all(|link| link.source == source) && program[source].shape == node.shape;
    (is_elementwise && node.kind == Kind::Secret && has_one_source && !node.is_comparison()).then_some(())?;
    let functions = secrets.iter().filter(|link| link.has_function).count();
    let is_own = is_function(program, node);
    let builds_on = is_own || *op == Op::Pow || *op == Op::Mul && secrets.len() == 2;
    let is_chain = secrets.iter().any(|link| link.is_chain) || functions > 1 || functions == 1 && builds_on;
    Some(Link { source, has_function: is_own || functions > 0, is_chain })
}

/// For each node that ends a chain, its source.
fn ends(program: &Program) -> Vec<Option<ValueId>> {
    let mut links: Vec<Link> = Vec::new();
    let mut leaves = vec![false; program.nodes.len()];
    for (id, node) in program.values() {
        let own = link(program, node, &links);
        // What the user has asked for is fitted as a whole already.
        if own.is_none() && !matches!(node.def, Def::Hint(Hint::Approx, _)) {
            node.def.arguments().iter().for_each(|argument| leaves[argument.index()] = true);
        }
        links.push(own.unwrap_or(Link { source: id, has_function: false, is_chain: false }));
    }
    program.outputs.iter().for_each(|output| leaves[output.value.index()] = true);
    links.iter().zip(leaves).map(|(link, leaves)| (leaves && link.is_chain).then_some(link.source)).collect()
}

/// Those of [`ends`] that one series fits.
fn smooth_ends(program: &Program) -> Result<Vec<Option<ValueId>>, Diagnostic> {
    let mut ends = ends(program);
    if ends.iter().all(Option::is_none) {
        return Ok(ends);
    }
    let ranges = tensor::ranges(program)?;
    let is_smooth = |source: ValueId, end: ValueId| {
        let Some(function) = Function::between(program, source, end) else { return false };
        let domain = ranges[source.index()].hull();
        let samples =
            Samples::new(USUAL_DEGREE, |points| function.eval(points.into_iter().map(|t| domain.at(t)).collect()));
        samples.fit(TYPICAL_TOLERANCE * samples.range().radius()).is_some()
    };
    for ((id, _), end) in program.values().zip(&mut ends) {
        end.take_if(|source| !is_smooth(*source, id));
    }
    Ok(ends)
}

pub fn has_work(program: &Program) -> bool {
    smooth_ends(program).is_ok_and(|ends| ends.iter().any(Option::is_some))
}

pub fn run(program: &mut Program) -> Result<(), Diagnostic> {
    let ends = smooth_ends(program)?;
    rewrite(program, |builder, id, node, replacements| {
        let value = copy(builder, node, replacements);
        let Some(source) = ends[id.index()] else { return value };
        builder.hint(Hint::Approx, &[&value, &replacements[source.index()]], node.origin)
    });
    Ok(())
}
