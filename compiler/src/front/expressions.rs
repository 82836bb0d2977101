//! Evaluates expressions.

use cer_bundle::clear::shape::MAX_RANK;
use cer_grammar::ast::{Expr, ExprKind, Infix, Span, StringPart};

use super::Result;
use super::elaborator::Elaborator;
use super::limits::MAX_STRING;
use super::value::{Spanned, Value};
use crate::tensor::builder::Operand;

impl Elaborator {
    pub fn evaluate(&mut self, expr: &Expr) -> Result<Spanned> {
        let span = expr.span;
        let value = self.nested(span, |this| match &expr.kind {
            ExprKind::Number(number) => Ok(Value::Tensor(Operand::scalar(*number))),
            ExprKind::None => Ok(Value::None),
            ExprKind::Name(name) => this.lookup(name, span),
            ExprKind::String(parts) => this.interpolate(parts, span),
            ExprKind::List(items) => this.list(items, span),
            ExprKind::Prefix(prefix, inner) => {
                let inner = this.evaluate(inner)?;
                this.prefix(*prefix, &inner, span).map(Value::Tensor)
            }
            ExprKind::Chain(first, links) => this.chain(first, links),
            ExprKind::Call(name, arguments) => this.call(name, arguments, span),
            ExprKind::Index(base, subscripts) => {
                let mut value = this.evaluate(base)?;
                for subscript in subscripts {
                    let span = value.span.to(subscript.span);
                    value = this.index(&value, &subscript.indices, span)?.at(span);
                }
                Ok(value.value)
            }
        })?;
        Ok(value.at(span))
    }

    fn list(&mut self, items: &[Expr], span: Span) -> Result<Value> {
        let list = Value::list(items.iter().map(|item| Ok(self.evaluate(item)?.value)).collect::<Result<_>>()?);
        if list.depth() > MAX_RANK {
            return Err(self.error(span, format!("lists are nested more than {MAX_RANK} deep")));
        }
        Ok(list)
    }

    fn interpolate(&mut self, parts: &[StringPart], span: Span) -> Result<Value> {
        let mut text = String::new();
        for part in parts {
            match part {
                StringPart::Text(literal) => text += literal,
                StringPart::Insert(expr) => match self.evaluate(expr)? {
                    Spanned { value: Value::String(inner), .. } => text += &inner,
                    number => text += &self.integer(&number, "a number in a string")?.to_string(),
                },
            }
            if text.len() > MAX_STRING {
                return Err(self.error(span, format!("a string may have {MAX_STRING} bytes, but this has more")));
            }
        }
        Ok(Value::String(text.into()))
    }

    fn chain(&mut self, first: &Expr, links: &[(Infix, Expr)]) -> Result<Value> {
        let mut result = self.evaluate(first)?;
        // The right side of the last comparison: `a < b < c` is `a < b and b < c`.
        let mut compared: Option<Spanned> = None;
        for (operator, right) in links {
            let right = self.evaluate(right)?;
            let span = first.span.to(right.span);
            let value = match &compared {
                None => self.infix(*operator, &result, &right, span)?,
                Some(middle) => {
                    let next = Value::Tensor(self.infix(*operator, middle, &right, span)?).at(span);
                    self.infix(Infix::And, &result, &next, span)?
                }
            };
            result = Value::Tensor(value).at(span);
            compared = operator.is_comparison().then_some(right);
        }
        Ok(result.value)
    }
}
