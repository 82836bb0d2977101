//! The tensor IR: real tensors with shapes and ranges, with functions inlined and loops unrolled.

mod ir;

pub use crate::front::{Diagnostic, Origin, ScopeId, Scopes, Sources};
pub use ir::{Def, Hint, Input, Kind, Node, Output, Program, RANGE_SLACK, ValueId};
