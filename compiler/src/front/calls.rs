//! Calls: arguments are matched to parameters, and a user's function is inlined in a scope of its own.

use std::rc::Rc;

use cer_grammar::ast::{self, Argument, ExprKind, Name, Span};

use super::Result;
use super::builtins::{Builtin, Call};
use super::elaborator::Elaborator;
use super::limits::MAX_CALLS;
use super::names::{Frame, Role, suggest};
use super::value::{Spanned, Value};

pub struct Function {
    pub syntax: ast::Function,
    pub module: usize,
    /// How many of the module's definitions stand above it.
    pub horizon: usize,
}

#[derive(Clone)]
pub enum Callee {
    Defined(Rc<Function>),
    Builtin(Builtin),
}

impl Callee {
    pub fn name(&self) -> &str {
        match self {
            Self::Defined(function) => &function.syntax.name.text,
            Self::Builtin(builtin) => builtin.name(),
        }
    }

    /// The parameters' names, and how many of the first ones are required.
    fn parameters(&self) -> (Vec<&str>, usize) {
        match self {
            Self::Defined(function) => {
                let names: Vec<_> = function.syntax.parameters.iter().map(|name| name.text.as_str()).collect();
                (names, function.syntax.parameters.len())
            }
            Self::Builtin(builtin) => builtin.parameters(),
        }
    }
}

impl Elaborator {
    pub fn call(&mut self, name: &Name, arguments: &[Argument], span: Span) -> Result<Value> {
        let callee = self.function(&name.text).ok_or_else(|| self.unknown_function(name))?;
        let mut values = Vec::new();
        for (position, Argument { name, value }) in arguments.iter().enumerate() {
            // The `f` of `approx(f, x)` names a function, even where a variable has that name too.
            let wants_function =
                callee.name() == "approx" && name.as_ref().map_or(position == 0, |name| name.text == "f");
            let function = match &value.kind {
                ExprKind::Name(name) if wants_function => self.function(name),
                _ => None,
            };
            let value = function.map_or_else(|| self.evaluate(value), |f| Ok(Value::Function(f).at(value.span)))?;
            values.push((name.as_ref(), value));
        }
        self.invoke(&callee, values, span)
    }

    pub fn invoke(&mut self, callee: &Callee, arguments: Vec<(Option<&Name>, Spanned)>, span: Span) -> Result<Value> {
        let unnamed = arguments.iter().filter(|(name, _)| name.is_none()).count();
        let arguments = self.match_arguments(callee, arguments, span)?;
        match callee {
            Callee::Builtin(builtin) => builtin.run(self, &Call { arguments, unnamed, span }).map(Value::Tensor),
            Callee::Defined(function) => self.inline(function, arguments.into_iter().flatten(), span),
        }
    }

    /// One slot for each parameter. Those that are required are filled.
    fn match_arguments(
        &self,
        callee: &Callee,
        arguments: Vec<(Option<&Name>, Spanned)>,
        span: Span,
    ) -> Result<Vec<Option<Spanned>>> {
        let (parameters, required) = callee.parameters();
        let refuse = |span, fault: String| {
            self.error(span, fault).note(format!("the parameters are `{}({})`", callee.name(), parameters.join(", ")))
        };
        let mut slots = vec![None; parameters.len()];
        let mut named = false;
        for (position, (name, value)) in arguments.into_iter().enumerate() {
            let slot = match name {
                Some(Name { text, span }) => {
                    parameters.iter().position(|parameter| parameter == text).ok_or_else(|| {
                        let error = refuse(*span, format!("`{}` has no parameter `{text}`", callee.name()));
                        suggest(error, text, parameters.iter().copied())
                    })?
                }
                None if named => return Err(refuse(value.span, "after a named argument, all need names".into())),
                None if position < slots.len() => position,
                None => return Err(refuse(value.span, format!("too many arguments for `{}`", callee.name()))),
            };
            named = name.is_some();
            if slots[slot].is_some() {
                return Err(refuse(value.span, format!("`{}` is given twice", parameters[slot])));
            }
            slots[slot] = Some(value);
        }
        match slots[..required].iter().position(Option::is_none) {
            Some(slot) => Err(refuse(span, format!("this call lacks the argument `{}`", parameters[slot]))),
            None => Ok(slots),
        }
    }

    pub fn check_call_depth(&self, span: Span) -> Result<()> {
        if self.frames.len() > MAX_CALLS {
            return Err(self.error(span, format!("calls and `use`s are nested more than {MAX_CALLS} deep")));
        }
        Ok(())
    }

    fn inline(&mut self, function: &Function, arguments: impl Iterator<Item = Spanned>, span: Span) -> Result<Value> {
        self.check_call_depth(span)?;
        let ast::Function { name, parameters, body } = &function.syntax;
        let site = self.origin(span);
        let scope = self.builder.program.scopes.enter_call(&name.text, site);
        let bound = parameters.iter().zip(arguments).map(|(name, x)| (name.text.clone(), (Role::Variable, x.value)));
        self.frames.push(Frame::new(function.module, function.horizon, scope, bound.collect()));
        let returned = self.statements(body)?;
        let value = returned.ok_or_else(|| self.error(name.span, format!("`{}` ends without `return`", name.text)))?;
        self.frames.pop();
        Ok(value)
    }
}
