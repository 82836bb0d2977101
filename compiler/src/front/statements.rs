//! Runs statements: loops unroll, and branches are chosen.

use cer_grammar::ast::{Expr, Name, Span, Statement, StatementKind};

use super::elaborator::Elaborator;
use super::names::{Block, Role};
use super::value::Value;
use super::{Result, ScopeId};
use crate::tensor::builder::Operand;

impl Elaborator {
    /// The value of the `return` that ended them, if one did.
    pub fn statements(&mut self, statements: &[Statement]) -> Result<Option<Value>> {
        for statement in statements {
            if let Some(returned) = self.statement(statement)? {
                return Ok(Some(returned));
            }
        }
        Ok(None)
    }

    fn block(&mut self, names: Block, statements: &[Statement], span: Span) -> Result<Option<Value>> {
        self.frame_mut().blocks.push(names);
        let returned = self.nested(span, |this| this.statements(statements))?;
        self.frame_mut().blocks.pop();
        Ok(returned)
    }

    fn statement(&mut self, statement: &Statement) -> Result<Option<Value>> {
        self.check_place(statement)?;
        match &statement.kind {
            StatementKind::Input(input) => self.input(input, statement.span)?,
            StatementKind::Output(output) => self.output(output)?,
            StatementKind::Function(function) => self.define_function(function)?,
            StatementKind::Use(file) => {
                let file = self.evaluate(file)?;
                self.use_file(&file)?;
            }
            StatementKind::Const(name, value) => self.bind_constant(name, value)?,
            StatementKind::Let(name, value) => {
                let value = self.evaluate(value)?.value;
                self.bind(name, Role::Variable, value);
            }
            StatementKind::Assign(name, value) => {
                let value = self.evaluate(value)?.value;
                self.assign(name, value)?;
            }
            StatementKind::For { variable, lo, hi, body } => return self.unroll(variable, lo, hi, body),
            StatementKind::If { arms, otherwise } => {
                for (condition, body) in arms {
                    if self.condition(condition)? {
                        return self.block(Block::new(), body, condition.span);
                    }
                }
                return self.block(Block::new(), otherwise, statement.span);
            }
            StatementKind::Return(value) => return Ok(Some(self.evaluate(value)?.value)),
        }
        Ok(None)
    }

    fn check_place(&self, statement: &Statement) -> Result<()> {
        let frame = self.frame();
        let (keyword, place) = match statement.kind {
            StatementKind::Input(_) if !frame.is_top_level() || frame.module != 0 => {
                ("input", "at the main file's top level")
            }
            StatementKind::Output(_) if !frame.is_top_level() || frame.module != 0 => {
                ("output", "at the main file's top level")
            }
            StatementKind::Function(_) if !frame.is_top_level() => ("fn", "at the top level"),
            StatementKind::Use(_) if !frame.is_top_level() => ("use", "at the top level"),
            StatementKind::Return(_) if frame.scope == ScopeId::ROOT => ("return", "in a function"),
            _ => return Ok(()),
        };
        let span = Span { end: statement.span.start + keyword.len() as u32, ..statement.span };
        Err(self.error(span, format!("`{keyword}` can stand only {place}")))
    }

    fn bind_constant(&mut self, name: &Name, expr: &Expr) -> Result<()> {
        let value = self.evaluate(expr)?.value;
        if !value.is_constant() {
            let error = self.error(expr.span, "a `const` must be known at compile time, but this depends on an input");
            return Err(error.help(format!("write `let {} = ...`", name.text)));
        }
        if self.frame().is_top_level() {
            let value = self.setting(name, value)?;
            return self.define_constant(name, value);
        }
        self.bind(name, Role::Const, value);
        Ok(())
    }

    fn condition(&mut self, expr: &Expr) -> Result<bool> {
        let condition = self.evaluate(expr)?;
        let operand = self.tensor(&condition)?;
        if operand.constant().is_none() {
            let error =
                self.error(expr.span, format!("`if` works on constants only, but this is {}", self.secrecy(&operand)));
            return Err(error
                .help("`where(condition, x, y)` chooses element by element, and `step` gives a share to blend with"));
        }
        Ok(self.number(&condition, "a condition")? != 0.0)
    }

    fn unroll(&mut self, variable: &Name, lo: &Expr, hi: &Expr, body: &[Statement]) -> Result<Option<Value>> {
        let span = lo.span.to(hi.span);
        let lo = self.evaluate(lo)?;
        let hi = self.evaluate(hi)?;
        let lo = self.integer(&lo, "a loop's bound")?;
        let hi = self.integer(&hi, "a loop's bound")?;
        // Paid in advance, so that a huge loop is refused before its first pass.
        self.spend((hi - lo).max(0) as u64, span)?;
        let outer = self.frame().loops;
        let name = self.origin(variable.span).span;
        let mut returned = None;
        for index in lo..hi {
            self.frame_mut().loops = self.builder.program.scopes.enter_loop(outer, name, index);
            let binding = (Role::LoopIndex, Value::Tensor(Operand::scalar(index as f64)));
            returned = self.block(Block::from([(variable.text.clone(), binding)]), body, span)?;
            if returned.is_some() {
                break;
            }
        }
        self.frame_mut().loops = outer;
        Ok(returned)
    }
}
