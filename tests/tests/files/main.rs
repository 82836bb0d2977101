//! The files that travel, when they are old, damaged or hostile. They are a binary of their own, for its allocator.

mod accidents;
mod frozen;
mod fuzz;
mod meter;
mod plans;
