//! From source text to the tensor IR.

mod diagnostic;
mod origin;
mod source;

pub use diagnostic::Diagnostic;
pub use origin::{LoopId, Origin, ScopeId, Scopes};
pub use source::{FileId, Sources, Span};
