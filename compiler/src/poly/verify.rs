//! Invariants: arithmetic is on operands of its own basis and domain, and a product of polynomials in the NTT domain. What
//! an inverse transform gives goes only through restrictions and joins, to a conversion. A conversion's primes are all new,
//! and a join's parts disjoint. Calls agree with their functions. Only a send or a sum changes a value's devices, and each
//! device of a conversion has all its sources. No number outgrows the auxiliary primes that hold it.

use cer_bundle::KlssKey;
use cer_bundle::plan::Matrix;

use super::{Domain, Function, Module, Node, Op, Type, sums_in_nccl};
use crate::split::Spread;

/// A safety margin for float64's rounding in a sum of logarithms.
const BITS_ROUNDING: f64 = 1e-9;

pub fn verify(module: &Module) -> Result<(), String> {
    module.functions.iter().enumerate().try_for_each(|(index, function)| {
        function.verify(|id, node, args| {
            let parameter = (node.op == Op::Parameter(id.index())) == (id.index() < function.parameters);
            parameter && well_typed(module, index, node, args)
        })?;
        fits_auxiliary_primes(module, function)
    })
}

/// Follows a bound on the coefficients of each value in auxiliary primes, in bits.
fn fits_auxiliary_primes(module: &Module, function: &Function) -> Result<(), String> {
    let parameters = &module.parameters;
    let auxiliary = module.auxiliary();
    let mut sizes = Vec::<f64>::new();
    for (id, node) in function.iter() {
        let size = |at: usize| sizes[node.args[at].index()];
        let from = || function[node.args[0]].ty.basis;
        sizes.push(match node.op {
            Op::Convert { exact } if from().meets(auxiliary) => {
                if !exact || size(0) + 2.0 > parameters.bits(from()) + BITS_ROUNDING {
                    return Err(format!("in `{}`, {id} has too few auxiliary primes", function.name));
                }
                f64::INFINITY
            }
            _ if !node.ty.basis.meets(auxiliary) => f64::INFINITY,
            Op::Convert { .. } => parameters.bits(from()) + libm::log2(from().len() as f64) - 1.0,
            Op::KlssKey { key, row } => {
                parameters.bits(module.klss[key].groups[row % module.klss[key].groups.len()]) - 1.0
            }
            Op::Mul if node.args.len() == 2 => size(0) + size(1) + f64::from(parameters.log_n),
            Op::Add => size(0).max(size(1)) + libm::log2(1.0 + libm::exp2(-(size(0) - size(1)).abs())),
            Op::Ntt | Op::InverseNtt | Op::Automorphism(_) | Op::Restrict | Op::Send => size(0),
            _ => f64::INFINITY,
        });
    }
    Ok(())
}

fn well_typed(module: &Module, caller: usize, node: &Node, args: &[&Node]) -> bool {
    let ty = node.ty;
    let basis = node.ty.basis;
    let spread = node.ty.spread;
    let [values, coefficients] = [Domain::Ntt, Domain::Coefficients].map(|domain| Type { domain, ..ty });
    match (&node.op, args) {
        (Op::Call(callee, _), _) => module.functions[..caller].get(*callee).is_some_and(|callee| {
            args.iter().map(|arg| arg.ty).eq(callee.nodes[..callee.parameters].iter().map(|parameter| parameter.ty))
        }),
        _ if basis.is_empty() || spread.devices().end > module.devices => false,
        (Op::Parameter(_) | Op::Plain(_) | Op::Constant(_), []) => ty == values,
        (Op::Key { key, row }, []) => {
            ty == values && module.keys.get(*key).is_some_and(|key| key.basis() == basis && *row < 2 * key.digits.len())
        }
        (Op::KlssKey { key, row }, []) => {
            let holds = |key: &KlssKey| key.auxiliary == basis && row * basis.len() < key.limbs(&module.keys);
            ty == values && module.klss.get(*key).is_some_and(holds)
        }
        (Op::Add | Op::Sub | Op::Neg | Op::Mul | Op::Ntt, [a, ..]) if a.op == Op::InverseNtt => false,
        (Op::Add | Op::Sub, [a, b]) => [a.ty, b.ty] == [ty; 2],
        (Op::Mul, [a, b]) => a.ty == ty && b.ty == values && (ty == values || matches!(b.op, Op::Constant(_))),
        (Op::Mul, [_, ..]) => args.len().is_multiple_of(2) && ty == values && args.iter().all(|arg| arg.ty == ty),
        (Op::Weighted(_), [_, ..]) => {
            args.len() <= Matrix::MAX_SOURCES && ty == values && args.iter().all(|arg| arg.ty == ty)
        }
        (Op::Neg, [a]) => a.ty == ty,
        (Op::Automorphism(_), [a]) => [a.ty, ty] == [values; 2],
        (Op::Ntt, [a]) => [a.ty, ty] == [coefficients, values],
        (Op::InverseNtt, [a]) => [a.ty, ty] == [values, coefficients],
        (Op::Convert { .. }, [a]) => {
            let sources = Type { basis: a.ty.basis, spread: spread.copied(), ..ty };
            ty == coefficients && a.ty == sources && (a.ty.basis & basis).is_empty()
        }
        (Op::Restrict, [a]) => Type { basis, ..a.ty } == ty && a.ty.basis.covers(basis),
        (Op::Join, [a, b]) => {
            let first = a.ty.basis;
            let second = b.ty.basis;
            [a, b].map(|part| Type { basis, ..part.ty }) == [ty; 2]
                && (first & second).is_empty()
                && first | second == basis
        }
        (Op::Send, [a]) => {
            let gathers = !spread.is_copied() || a.ty.spread.copied() == spread;
            Type { spread, ..a.ty } == ty && a.ty.spread != spread && !a.ty.spread.is_copied() && gathers
        }
        (Op::Sum, [_, ..]) => {
            let is_term =
                |term: &&Node| spread.devices().any(|device| term.ty == Type { spread: Spread::on(device), ..values });
            let fits = !spread.is_copied() || sums_in_nccl(args.len(), spread);
            ty == values && fits && args.iter().all(is_term) && args.is_sorted_by(|a, b| a.ty.spread < b.ty.spread)
        }
        (Op::Result(index), [Node { op: Op::Call(callee, _), .. }]) => {
            let callee = &module.functions[*callee];
            callee.results.get(*index).is_some_and(|&result| callee[result].ty == ty)
        }
        _ => false,
    }
}
