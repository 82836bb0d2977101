//! What a sample would cost if every slot were in use, which tells a user what `--batch` is worth without a search.

use cer_bundle::clear::Op as Tensor;

use super::relative::{BABY_STEP, CIPHERTEXT_PRODUCT, PLAINTEXT_PRODUCT, RESCALE};
use crate::ckks::{Module, Op};
use crate::tensor::is_secret_product;
use crate::tensor::{Def, Kind, Node, Program};

/// The work for one sample of a levelled module, over that of its program in full ciphertexts of so many slots.
pub fn gain(program: &Program, module: &Module, slots: usize) -> f64 {
    let now = module.main().nodes.iter().map(|node| match &node.op {
        Op::Relinearise => CIPHERTEXT_PRODUCT - RESCALE,
        Op::Rotate(_) | Op::Conjugate | Op::Part => 2.0 * BABY_STEP,
        Op::Rescale | Op::Parameter(_) => RESCALE,
        Op::MulPlain(terms) => terms.len() as f64 * PLAINTEXT_PRODUCT,
        _ => 0.0,
    });
    let full = |node: &Node| {
        let last = if is_secret_product(program, node) { CIPHERTEXT_PRODUCT } else { RESCALE };
        let shape = |at: usize| &program[node.def.arguments()[at]].shape;
        let each = match node.def {
            Def::Op(Tensor::MatMul, _) => last + shape(0)[shape(0).len() - 1] as f64 * PLAINTEXT_PRODUCT,
            Def::Op(Tensor::Conv2d { .. }, _) => {
                last + shape(1)[1..].iter().product::<usize>() as f64 * PLAINTEXT_PRODUCT
            }
            Def::Op(Tensor::Mul, _) | Def::Input(_) => last,
            _ => 0.0,
        };
        each * node.shape.iter().product::<usize>() as f64
    };
    let full: f64 = program.nodes.iter().filter(|node| node.kind == Kind::Secret).map(full).sum();
    now.sum::<f64>() / module.sharing.group_size() as f64 / (full.max(RESCALE) / slots as f64)
}
