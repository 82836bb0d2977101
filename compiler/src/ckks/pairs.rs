//! Spells out the pairs of a levelled program: two real blocks `x` and `y` that travel as one ciphertext `x + iy`.
//!
//! Sums, rotations and products with a real value serve both parts at once. So two blocks of an output that are made alike
//! from the rows of a matrix are made as one, from complex plaintexts or from paired inputs.

use cer_bundle::Layout;
use cer_bundle::hashed::HashMap;

use super::sharing::complex;
use super::{Function, Module, Op};
use crate::graph::Id;

/// `inputs` and `outputs` have the layout of each in turn. The guards' results follow those of the outputs.
pub(super) fn run(module: &mut Module, inputs: &[&Layout], outputs: &[&Layout]) {
    let old = module.functions.pop().expect("a module has its program");
    let results = ciphertexts(outputs, old.results.len());
    let parameters = ciphertexts(inputs, old.parameters);
    let mut new = Function::new(&old.name, parameters.len());
    let mut moved = vec![Id::new(0); old.nodes.len()];
    for (index, &(real, imaginary)) in parameters.iter().enumerate() {
        let parameter = new.push(Op::Parameter(index), &[], old.nodes[real].ty, old.nodes[real].site);
        imaginary.into_iter().chain([real]).for_each(|block| moved[block] = parameter);
    }
    // Two nodes become one at the place of the later.
    let mut merged = HashMap::default();
    for (imaginary, real) in real_parts(&old, &results) {
        merged.insert(real.min(imaginary), None);
        merged.insert(real.max(imaginary), Some([real, imaginary]));
    }
    for (id, node) in old.iter().skip(old.parameters) {
        let Some(both) = merged.get(&id).copied().unwrap_or(Some([id; 2])) else { continue };
        let mut op = node.op.clone();
        if both[0] != both[1] && !matches!(op, Op::MulInteger(_)) {
            let parts = old[both[0]].op.plaintexts().iter().zip(old[both[1]].op.plaintexts());
            op.plaintexts_mut().iter_mut().zip(parts).for_each(|(plain, (&re, &im))| *plain = complex(module, re, im));
        }
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        let value = new.push(op, &args, node.ty, node.site);
        both.iter().for_each(|part| moved[part.index()] = value);
    }
    new.results = results.iter().map(|&(real, _)| moved[old.results[real].index()]).collect();
    module.functions.push(new);
}

/// The number of the real and of the imaginary block of each ciphertext, where there are so many blocks in all.
fn ciphertexts(layouts: &[&Layout], blocks: usize) -> Vec<(usize, Option<usize>)> {
    let mut all = Vec::new();
    let mut first = 0;
    for layout in layouts {
        let end = first + layout.blocks;
        let reals = (first..end).step_by(1 + usize::from(layout.is_paired()));
        all.extend(reals.map(|real| (real, Some(real + 1).filter(|&next| layout.is_paired() && next < end))));
        first = end;
    }
    all.into_iter().chain((first..blocks).map(|alone| (alone, None))).collect()
}

/// For each node that becomes an imaginary part, the one that is the real part. The packer pairs only results that are
/// made alike, and that nothing else reads.
fn real_parts(main: &Function, results: &[(usize, Option<usize>)]) -> HashMap<Id, Id> {
    let pairs = results.iter().filter_map(|&(real, imaginary)| Some((main.results[real], main.results[imaginary?])));
    let mut stack: Vec<_> = pairs.collect();
    let mut real_parts = HashMap::default();
    while let Some((real, imaginary)) = stack.pop() {
        if real != imaginary && real_parts.insert(imaginary, real).is_none() {
            let [a, b] = [&main[real], &main[imaginary]];
            assert!(std::mem::discriminant(&a.op) == std::mem::discriminant(&b.op) && a.ty == b.ty, "a pair differs");
            stack.extend(a.args.iter().copied().zip(b.args.iter().copied()));
        }
    }
    real_parts
}
