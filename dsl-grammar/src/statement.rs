//! From parsed pairs to statements.

use crate::ast::{Function, Input, Output, Statement, StatementKind};
use crate::expression::{expression, primary};
use crate::{Pair, Rule, SyntaxError, child, children, name_of, span_of};

pub fn statements<'a>(pairs: impl Iterator<Item = Pair<'a>>, depth: usize) -> Result<Vec<Statement>, SyntaxError> {
    let pairs = pairs.filter(|pair| pair.as_rule() == Rule::statement).flat_map(Pair::into_inner);
    pairs.map(|pair| Ok(Statement { kind: statement(&pair, depth)?, span: span_of(&pair) })).collect()
}

fn statement(pair: &Pair, depth: usize) -> Result<StatementKind, SyntaxError> {
    let name = || name_of(&child(pair, Rule::name));
    let later_names = || children(pair, Rule::name).skip(1).map(|name| name_of(&name));
    let block = |block: Pair| statements(block.into_inner(), depth + 1);
    let mut exprs = children(pair, Rule::expr).map(|expr| expression(expr, depth));
    let mut expr = || exprs.next().expect("the grammar requires this expression");
    Ok(match pair.as_rule() {
        Rule::assign => StatementKind::Assign(name(), expr()?),
        Rule::binding => StatementKind::Let(name(), expr()?),
        Rule::constant => StatementKind::Const(name(), expr()?),
        Rule::result => StatementKind::Return(expr()?),
        Rule::import => StatementKind::Use(primary(child(pair, Rule::string), depth)?),
        Rule::input => StatementKind::Input(Box::new(Input {
            name: name(),
            secret: children(pair, Rule::kw_secret).next().is_some(),
            dims: children(pair, Rule::list).next().map(|dims| primary(dims, depth)).transpose()?,
            lo: expr()?,
            hi: children(pair, Rule::dots).next().map(|_| expr()).transpose()?,
            step: children(pair, Rule::kw_by).next().map(|_| expr()).transpose()?,
            columns: children(pair, Rule::kw_columns).next().map(|_| expr()).transpose()?,
            names: children(pair, Rule::kw_names).next().map(|_| expr()).transpose()?,
            missing: children(pair, Rule::kw_missing).next().map(|_| expr()).transpose()?,
        })),
        Rule::output => StatementKind::Output(Output {
            name: name(),
            value: expr()?,
            within: exprs.next().transpose()?,
            like: later_names().next(),
        }),
        Rule::function => StatementKind::Function(Function {
            name: name(),
            parameters: later_names().collect(),
            body: block(child(pair, Rule::block))?,
        }),
        Rule::for_loop => {
            StatementKind::For { variable: name(), lo: expr()?, hi: expr()?, body: block(child(pair, Rule::block))? }
        }
        Rule::branch => StatementKind::If {
            arms: children(pair, Rule::arm)
                .map(|arm| Ok((expression(child(&arm, Rule::expr), depth)?, block(child(&arm, Rule::block))?)))
                .collect::<Result<_, _>>()?,
            otherwise: children(pair, Rule::block).next().map(block).transpose()?.unwrap_or_default(),
        },
        rule => unreachable!("{rule:?} is not a statement"),
    })
}
