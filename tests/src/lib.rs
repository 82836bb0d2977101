//! Whole-program tests, run on every back end.
