//! Parameters, layouts, the encoder, the plan and every file format.

pub mod clear;
pub mod data;
pub mod plan;
