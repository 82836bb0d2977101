//! Has the client bring an input's elements to one size, where they differ widely, as the columns of a table do.
//!
//! Noise is the same in every slot, and float64 encodes a ciphertext only to 2^-47 of its largest. So a small element would
//! keep few digits. Its gain is undone in the next product with constants, where that costs no level.

use cer_bundle::clear::{Op, Tensor};

use super::builder::Operand;
use super::carry::Carrier;
use super::rewrite::rewrite;
use super::{Def, Program};

/// The least ratio of the largest element's size to the smallest's.
const LEAST_SPREAD: f64 = 64.0;

/// `is_allowed` says of an input's name whether its client can do this.
pub fn run(program: &mut Program, is_allowed: impl Fn(&str) -> bool) {
    for index in 0..program.inputs.len() {
        let input = &program.inputs[index];
        let gains = input.domain().gains();
        let is_fed_back = program.outputs.iter().any(|output| output.like == Some(index));
        if input.secret
            && !is_fed_back
            && gains.max() >= LEAST_SPREAD * gains.min()
            && is_allowed(&input.name)
            && let Some(equalised) = equalised(program, index, &gains)
        {
            *program = equalised;
        }
    }
}

/// `None` where some use of the input would take a level to undo the gains.
fn equalised(old: &Program, input: usize, gains: &Tensor) -> Option<Program> {
    let mut new = old.clone();
    new.inputs[input].is_equalised = true;
    let mut carrier = Carrier::new(old);
    rewrite(&mut new, |builder, id, node, replacements| {
        let mut value = carrier.pass(builder, id, node, replacements);
        if node.def == Def::Input(input) {
            carrier.start(id, gains);
            value = builder.op(Op::Mul, &[&value, &Operand::plain(gains)], node.origin);
        }
        carrier.settled(builder, id, value)
    });
    carrier.is_free.then_some(new)
}
