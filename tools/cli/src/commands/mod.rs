//! One module for each command.

pub mod assemble;
pub mod attempt;
pub mod bench;
pub mod compile;
pub mod completions;
pub mod decrypt;
pub mod doctor;
pub mod encrypt;
pub mod eval;
pub mod import;
pub mod inspect;
mod jobs;
pub mod keygen;
mod ladder;
pub mod query;
pub mod run;
pub mod self_test;
pub mod serve;
mod specimen;
pub mod tune;
