//! Shares equal operations within each scope, folds what has become constant, drops what no output needs, and moves
//! constant [`gains`] into weights.

use super::rewrite::{copy, rewrite};
use super::{Program, carry, gains};

pub fn run(program: &mut Program) {
    // Rebuilding does the first three, since the builder shares and folds as it goes.
    rewrite(program, |builder, _, node, replacements| copy(builder, node, replacements));
    carry::out_of_regions(program);
    gains::run(program);
}
