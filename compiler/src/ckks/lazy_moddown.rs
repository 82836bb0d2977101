//! Puts off the division by `P` that ends a key switch, so that a sum of key switches divides once, and a rescale does
//! it for nothing. With `hoisting`, rotations also meet their plaintexts modulo `PQ`: double hoisting.

use super::{Function, Module, Op, Type};
use crate::graph::Id;

/// With more products than this, their limbs modulo `P` cost more to store and to read than one division.
const MOST_RAISED_PRODUCTS: usize = 32;

pub fn run(module: &mut Module, hoisting: bool) {
    *module.main_mut() = apply(module.main(), hoisting);
}

pub fn apply(old: &Function, hoisting: bool) -> Function {
    let users = old.users();
    let stays_raised = |id: Id, sparse: bool| {
        let ops: Option<Vec<_>> = users[id.index()].iter().map(|user| user.map(|user| &old[user].op)).collect();
        match ops.as_deref() {
            // Several products of one value are for giant steps, whose key switches have another `P` than a sparse one.
            Some(ops) if ops.iter().all(|op| matches!(op, Op::MulPlain(_))) => {
                hoisting && ops.len() <= if sparse { 1 } else { MOST_RAISED_PRODUCTS }
            }
            // A key switch would add a value with another `P`.
            Some([op]) if sparse && op.switches_key() => false,
            // Where a value has several users, one division serves them all.
            Some([op]) => !matches!(op, Op::Mul | Op::Part | Op::Drop | Op::Note(_) | Op::Bootstrap(_)),
            _ => false,
        }
    };
    let mut new = Function::new(&old.name, old.parameters);
    let mut moved: Vec<Id> = Vec::new();
    for (id, node) in old.iter() {
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        let raised = match node.op {
            Op::Rescale => false,
            _ => node.ty.raised || args.iter().any(|&arg| new[arg].ty.raised),
        };
        let sparse = raised && (node.ty.sparse || args.iter().any(|&arg| new[arg].ty.sparse));
        let value = match node.op {
            Op::ModDown => args[0],
            _ => new.push(node.op.clone(), &args, Type { raised, sparse, ..node.ty }, node.site),
        };
        moved.push(if raised && !stays_raised(id, sparse) {
            new.push(Op::ModDown, &[value], node.ty, node.site)
        } else {
            value
        });
    }
    new.results = old.results.iter().map(|result| moved[result.index()]).collect();
    new
}
