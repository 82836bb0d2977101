//! The state of elaboration, and its checked way of adding an operation.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cer_bundle::clear::shape::unravel;
use cer_bundle::clear::{Op, Tensor};
use cer_bundle::host::require_memory;
use cer_bundle::interrupt::checkpoint;
use cer_grammar::ast;

use super::float32::Numbers;
use super::labels::Leader;
use super::limits::{ELEMENT_WORK, MAX_DEPTH, MAX_FOLDING, MAX_OPERATIONS, MAX_STEPS, MAX_STORED, work};
use super::modules::Module;
use super::names::Frame;
use super::{Diagnostic, Origin, Result, Span};
use crate::tensor::builder::{Builder, Operand};
use crate::tensor::grids::Grids;
use crate::tensor::proved::Proved;
use crate::tensor::{Hint, Program, ValueId};

#[derive(Default)]
pub struct Elaborator {
    pub builder: Builder,
    /// The main file is the first.
    pub modules: Vec<Module>,
    /// The files and calls in progress, innermost last.
    pub frames: Vec<Frame>,
    pub settings: HashMap<String, String>,
    pub loaded: HashMap<(PathBuf, Option<String>), Arc<Tensor>>,
    pub grids: Grids,
    pub proved: Proved,
    /// What each result of an `argmax` or an `argmin` is the index in.
    pub leaders: HashMap<ValueId, Leader>,
    /// The values that hold an input `by float32`, among the first `followed`.
    pub numbers: HashMap<ValueId, Numbers>,
    pub followed: usize,
    steps: u64,
    folded: u64,
    depth: usize,
}

impl Elaborator {
    pub fn run(path: &Path, text: &str, set: &[(String, String)]) -> Result<Program> {
        let mut elaborator = Self { settings: set.iter().cloned().collect(), ..Self::default() };
        let (module, statements) = elaborator.parse_module(path, text)?;
        super::interface::check_settings(path, &statements, set)?;
        elaborator.run_module(module, &statements)?;
        elaborator.check_numbers()?;
        Ok(elaborator.builder.program)
    }

    pub fn frame(&self) -> &Frame {
        self.frames.last().expect("a file is in progress")
    }

    pub fn frame_mut(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a file is in progress")
    }

    pub fn module(&self) -> &Module {
        &self.modules[self.frame().module]
    }

    pub fn origin(&self, span: ast::Span) -> Origin {
        let span = Span { file: self.module().file, start: span.start, end: span.end };
        Origin { span, scope: self.frame().scope, loops: self.frame().loops }
    }

    pub fn error(&self, span: ast::Span, message: impl Into<String>) -> Diagnostic {
        self.builder.program.error(self.origin(span), message)
    }

    /// Counts `steps` against the limit on unrolling.
    pub fn spend(&mut self, steps: u64, span: ast::Span) -> Result<()> {
        checkpoint();
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS { Err(self.too_long(span, format!("{MAX_STEPS} steps"))) } else { Ok(()) }
    }

    fn too_long(&self, span: ast::Span, limit: String) -> Diagnostic {
        self.error(span, format!("this program unrolls to more than {limit}"))
            .help("shorten the loops, or work on whole tensors rather than on their elements")
    }

    /// Runs `body` one level deeper, as one step.
    pub fn nested<T>(&mut self, span: ast::Span, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(span, format!("expressions and blocks are nested more than {MAX_DEPTH} deep")));
        }
        self.spend(1, span)?;
        self.depth += 1;
        let result = body(self);
        self.depth -= 1;
        result
    }

    /// Counts the elements of a constant, before it is made.
    pub fn spend_folding(&mut self, elements: u64, span: ast::Span) -> Result<()> {
        self.spend_work(elements.saturating_mul(ELEMENT_WORK), span)?;
        require_memory(8 * elements).map_err(|cause| self.error(span, cause))
    }

    fn spend_work(&mut self, operations: u64, span: ast::Span) -> Result<()> {
        self.folded = self.folded.saturating_add(operations);
        if self.folded > MAX_FOLDING {
            let message = format!("the constants of this program take more than {MAX_FOLDING} operations to compute");
            return Err(self.error(span, message).help("compute them beforehand, and `load` the result"));
        }
        Ok(())
    }

    pub fn shape(&self, operand: &Operand) -> Vec<usize> {
        self.builder.shape(operand).to_vec()
    }

    pub fn apply(&mut self, op: Op, arguments: &[&Operand], span: ast::Span) -> Result<Operand> {
        let shape = self.builder.result_shape(&op, arguments).map_err(|message| self.error(span, message))?;
        let folds = arguments.iter().all(|argument| argument.constant().is_some());
        let nodes = self.builder.program.nodes.len();
        let elements = shape.iter().product::<usize>() as u64;
        if folds {
            let shapes: Vec<_> = arguments.iter().map(|argument| self.builder.shape(argument)).collect();
            self.spend_work(work(&op, &shapes, &shape), span)?;
            self.spend_folding(elements, span)?;
        }
        let result = self.builder.op(op, arguments, self.origin(span));
        // With no new node, algebra has given the result, and may have gone through whole constants for that.
        if !folds && self.builder.program.nodes.len() == nodes {
            self.spend_work(elements.saturating_mul(if result.constant().is_some() { ELEMENT_WORK } else { 1 }), span)?;
        }
        self.checked(result, span)
    }

    pub fn hint(&mut self, hint: Hint, arguments: &[&Operand], span: ast::Span) -> Result<Operand> {
        let result = self.builder.hint(hint, arguments, self.origin(span));
        self.checked(result, span)
    }

    /// Refuses a constant that is not finite, and a program that has outgrown its limits.
    pub fn checked(&self, result: Operand, span: ast::Span) -> Result<Operand> {
        if self.builder.program.nodes.len() > MAX_OPERATIONS {
            return Err(self.too_long(span, format!("{MAX_OPERATIONS} operations")));
        }
        if self.builder.stored > MAX_STORED {
            return Err(self.error(span, format!("the constants of this program have more than {MAX_STORED} elements")));
        }
        if let Some(tensor) = result.constant()
            && let Some(at) = tensor.data().iter().position(|x| !x.is_finite())
        {
            let place = if tensor.len() > 1 { format!(" at {:?}", unravel(at, tensor.shape())) } else { String::new() };
            let error =
                self.error(span, format!("this gives {}{place}, which is not a finite number", tensor.data()[at]));
            return Err(error.help("look for a division by zero, an overflow, or a root or `log` of a negative number"));
        }
        Ok(result)
    }
}
