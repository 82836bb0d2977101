//! Shares equal operations within each scope, folds what has become constant, and drops what no output needs.

use super::Program;
use super::rewrite::{copy, rewrite};

/// Rebuilding does all three, since the builder shares and folds as it goes.
pub fn run(program: &mut Program) {
    rewrite(program, |builder, _, node, replacements| copy(builder, node, replacements));
}
