//! What a program may ask of the compiler. `docs/reference/limits.md` lists these for users.

use cer_bundle::clear::{Op, Unary};
use cer_bundle::host::require_memory;

use super::Diagnostic;
use crate::tensor::thin::{is_query, layer_terms};
use crate::tensor::{Def, Kind, Program};

/// Expressions, list elements and loop passes evaluated while unrolling.
pub const MAX_STEPS: u64 = 10_000_000;
/// Nodes in the unrolled program.
pub const MAX_OPERATIONS: usize = 1_000_000;
/// Arithmetic operations on single numbers while folding constants.
pub const MAX_FOLDING: u64 = 1 << 32;
/// Elements in all the constants that the program keeps: 8 GiB.
pub const MAX_STORED: usize = 1 << 30;
/// Calls and `use`s in progress at once.
pub const MAX_CALLS: usize = 100;
/// Expressions and blocks in progress at once, through all calls.
pub const MAX_DEPTH: usize = 4_000;
/// The degree of `poly` or `chebyshev`, and the largest element of a tensor exponent, on a secret.
pub const MAX_DEGREE: usize = 4_096;
/// Products in one `@` or `conv2d` with a secret. Each is listed while it is compiled.
pub const MAX_TERMS: usize = 1 << 27;
/// Products in all the layers of a program with functions, if its error is to be analysed. That takes a step for each.
pub const MAX_ANALYSED_TERMS: usize = 1 << 29;
/// Bytes in a string.
pub const MAX_STRING: usize = 4_096;

/// What it counts as to make an element of a constant, and to take a function such as `sin` of one.
pub(super) const ELEMENT_WORK: u64 = 4;
const FUNCTION_WORK: u64 = 16;

fn len(shape: &[usize]) -> u64 {
    shape.iter().product::<usize>() as u64
}

/// About how many operations on single numbers `op` takes.
pub(crate) fn work(op: &Op, arguments: &[&[usize]], result: &[usize]) -> u64 {
    match op {
        Op::MatMul => len(result) * len(&arguments[0][arguments[0].len() - 1..]),
        Op::Conv2d { .. } => len(result) * len(&arguments[1][1..]),
        Op::Inverse => 2 * len(result) * len(&result[result.len() - 1..]),
        Op::Ranked { .. } => FUNCTION_WORK * len(arguments[0]),
        Op::Poly | Op::Chebyshev => len(result) * len(arguments[1]),
        Op::Sum { .. } | Op::Max { .. } | Op::Min { .. } => ELEMENT_WORK * len(arguments[0]),
        Op::Unary(Unary::Relu | Unary::Abs) => 0,
        Op::Unary(_) | Op::Pow | Op::Softmax { .. } => FUNCTION_WORK * len(result),
        _ => 0,
    }
}

/// Refuses at once what the analyses would take minutes to reach: too large a product, or secrets whose ranges alone,
/// one for each element, would not fit in memory.
pub(crate) fn admit(program: &Program) -> Result<(), Diagnostic> {
    let secrets = || program.nodes.iter().filter(|node| node.kind == Kind::Secret);
    for node in secrets() {
        let Def::Op(op @ (Op::MatMul | Op::Conv2d { .. }), both) = &node.def else { continue };
        let left = &program[both[0]];
        let right = &program[both[1]];
        let terms = work(op, &[&left.shape, &right.shape], &node.shape);
        // Packing has its own limit for a product of a secret with a clear matrix.
        if terms > MAX_TERMS as u64
            && (right.kind == Kind::Secret || right.shape.len() != 2)
            && !is_query(program, node)
        {
            let message = format!("this has {terms} products, and the limit is {MAX_TERMS}");
            return Err(program.error(node.origin, message).help("split it into several products"));
        }
    }
    let Some(largest) = secrets().max_by_key(|node| len(&node.shape)) else { return Ok(()) };
    let elements: u64 = secrets().map(|node| len(&node.shape)).sum();
    require_memory(16 * elements).map_err(|cause| {
        let message = format!("the secrets of this program have {elements} elements in all, and to compile {cause}");
        program.error(largest.origin, message).help("shorten the loops, or give a large input as several samples")
    })
}

pub(crate) fn admit_to_analysis(program: &Program) -> Result<(), Diagnostic> {
    if program.nodes.iter().map(|node| layer_terms(program, node)).fold(0, usize::saturating_add) <= MAX_ANALYSED_TERMS
    {
        return Ok(());
    }
    Err(Diagnostic::plain("this model is too large for its error to be analysed")
        .help("give samples with `--calibrate`, or plan it with no promise, as with `--nominal-bits 14`"))
}
