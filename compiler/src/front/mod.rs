//! From source text to the tensor IR: names are resolved, constants folded, functions inlined and loops unrolled.

mod arithmetic;
mod builtins;
mod calls;
mod cells;
mod comparisons;
mod elaborator;
mod expressions;
mod float32;
mod indexing;
mod interface;
mod labels;
pub mod limits;
mod lookups;
mod modules;
mod names;
mod statements;
mod value;
mod writer;

use std::path::Path;
use std::{panic, thread};

use cer_bundle::interrupt::Interrupt;

use crate::source::{Diagnostic, FileId, LoopId, Origin, ScopeId, Span};
use crate::tensor::Program;
use elaborator::Elaborator;

type Result<T> = std::result::Result<T, Diagnostic>;

/// Enough for [`limits::MAX_DEPTH`] levels in an unoptimised build. Only the part in use is backed by memory.
const STACK_BYTES: usize = 256 << 20;

/// Reads and elaborates a program. `set` holds the `NAME=VALUE` pairs that replace its top-level constants.
pub fn elaborate(path: &Path, set: &[(String, String)]) -> Result<Program> {
    with_outputs(path, declarations(path, None, set)?)
}

/// As [`elaborate`], for text in memory. Paths in it are relative to the folder in `name`.
pub fn elaborate_text(name: &str, text: &str, set: &[(String, String)]) -> Result<Program> {
    with_outputs(Path::new(name), declarations(Path::new(name), Some(text), set)?)
}

fn with_outputs(path: &Path, program: Program) -> Result<Program> {
    if program.outputs.is_empty() {
        let error = Diagnostic::plain(format!("{}:1:1: this program has no output", path.display()));
        return Err(error.help("add a line such as `output y = x * x`"));
    }
    Ok(program)
}

/// A program that need have no output. With no `text`, its file is read.
pub fn declarations(path: &Path, text: Option<&str>, set: &[(String, String)]) -> Result<Program> {
    let text = &text.map_or_else(|| modules::read_source(path), |text| Ok(text.into())).map_err(Diagnostic::plain)?;
    let interrupt = Interrupt::current();
    let elaborate = || {
        interrupt.heed();
        Elaborator::run(path, text, set)
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, elaborate)
            .map_err(|error| Diagnostic::plain(format!("cannot start the compiler's thread: {error}")))?;
        worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
