//! Whole-program tests, run on every back end.

pub mod random_plan;
