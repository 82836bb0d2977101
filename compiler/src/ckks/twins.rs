//! Spells out twins: two samples `a` and `b` in one lane, as `z = a + ib`.
//!
//! All that is linear with real weights serves both at once. A product of secrets would mix them, so there they are
//! *apart*, in a ciphertext each: [`Op::Part`] gives `2a = z + conj(z)` and `2b = -i (z - conj(z))` for one key switch, and
//! [`Op::Join`] puts them together again for nothing, since `i` is a monomial.

use cer_bundle::{Phases, Recipe};

use super::sharing::complex;
use super::{Function, Module, Op, Type};
use crate::graph::Id;

/// Whether the twins of a node are apart, given whether those of its first argument are. Its arguments agree in that.
pub fn is_apart(op: &Op, first: Option<bool>) -> bool {
    *op == Op::Part || *op != Op::Join && first == Some(true)
}

/// [`is_apart`] for each node.
pub fn apart(function: &Function) -> Vec<bool> {
    let mut apart = Vec::new();
    for node in &function.nodes {
        apart.push(is_apart(&node.op, node.args.first().map(|arg| apart[arg.index()])));
    }
    apart
}

pub(super) fn run(module: &mut Module) {
    let old = module.functions.pop().expect("a module has its program");
    let [i, minus_i] = [1.0, -1.0].map(|sign| module.add_phased(Recipe::constant(sign), Some(Phases::Imaginary)));
    let mut new = Function::new(&old.name, old.parameters);
    // For each old node, the new one of each twin. Where they are joint, that is the same.
    let mut moved: Vec<[Id; 2]> = Vec::new();
    for (node, is_apart) in old.nodes.iter().zip(apart(&old)) {
        let [first, second] = [0, 1].map(|twin| Vec::from_iter(node.args.iter().map(|arg| moved[arg.index()][twin])));
        let mut push = |op: Op, args: &[Id], ty: Type| new.push(op, args, ty, node.site);
        let ty = node.ty;
        moved.push(match node.op {
            Op::Part => {
                let raised = push(Op::Conjugate, &first, Type { raised: true, ..ty });
                let conjugate = push(Op::ModDown, &[raised], ty);
                let [sum, difference] = [Op::Add, Op::Sub].map(|op| push(op, &[first[0], conjugate], ty));
                [sum, push(Op::MulInteger(minus_i), &[difference], ty)]
            }
            Op::Join => {
                let imaginary = push(Op::MulInteger(i), &second, ty);
                [push(Op::Add, &[first[0], imaginary], ty); 2]
            }
            _ if is_apart => [first, second].map(|args| push(node.op.clone(), &args, ty)),
            Op::AddPlain(term) => [push(Op::AddPlain(complex(module, term, term)), &first, ty); 2],
            Op::Trivial(term) => [push(Op::Trivial(complex(module, term, term)), &[], ty); 2],
            _ => [push(node.op.clone(), &first, ty); 2],
        });
    }
    new.results = old.results.iter().map(|result| moved[result.index()][0]).collect();
    module.functions.push(new);
}
