//! What a program may ask of the compiler. `docs/language.md` lists these for users.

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
/// Bytes in a string.
pub const MAX_STRING: usize = 4_096;
