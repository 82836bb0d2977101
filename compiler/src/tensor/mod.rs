//! The tensor IR: real tensors with shapes and ranges, with functions inlined and loops unrolled.
//!
//! Each dynamic call has a scope of its own. No pass shares or regroups operations across scopes, so that a later stage
//! can fold equal calls back into one function.

mod affine;
mod balance;
pub(crate) mod builder;
pub(crate) mod carry;
pub(crate) mod chebyshev;
pub(crate) mod equalise;
pub(crate) mod expand;
pub(crate) mod gains;
pub(crate) mod grids;
mod guard;
mod interpret;
pub(crate) mod interval;
mod ir;
pub(crate) mod polynomial;
mod print;
pub(crate) mod proved;
mod ranges;
mod relations;
pub(crate) mod rewrite;
mod roll;
mod settle;
mod simplify;
pub(crate) mod thin;
mod verify;
pub(crate) mod watch;
mod weights;

pub use crate::source::{Diagnostic, Origin, ScopeId, Scopes, Sources};
pub use affine::tight_ranges;
pub use guard::{Guard, Sharpness};
pub(crate) use interpret::first_outside;
pub use interpret::{Breach, Evaluation, Interpreter, interpret};
pub use ir::{Def, Hint, Input, Kind, Node, Output, Program, RANGE_SLACK, ValueId};
pub(crate) use ir::{is_secret_product, product_depths};
pub(crate) use ranges::ranges_with;
pub use ranges::{Range, ranges};
pub(crate) use roll::roll;
pub(crate) use settle::invert;
pub use settle::settled;
pub use verify::verify;

pub type Rewrite = fn(&mut Program);

/// The passes by name, in the order that they run.
pub const PASSES: &[(&str, Rewrite)] =
    &[("expand", expand::run), ("balance", balance::run), ("simplify", simplify::run)];
