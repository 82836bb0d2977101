//! Syntax errors in a user's words.

use std::fmt;

use pest::error::{Error, ErrorVariant, InputLocation};

use crate::ast::Span;
use crate::{MAX_NESTING, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub span: Span,
    pub message: String,
    pub help: Option<&'static str>,
}

impl SyntaxError {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub(crate) fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    pub(crate) fn too_deep(span: Span) -> Self {
        Self::new(span, format!("this is nested more than {MAX_NESTING} deep")).help("name a part of it with `let`")
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SyntaxError {}

pub(crate) fn explain(error: &Error<Rule>, text: &str) -> SyntaxError {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let rules = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { message } => return SyntaxError::new(Span::new(at, at), message),
    };
    let (before, rest) = text.split_at(at);
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let token = match rest.chars().next() {
        None | Some('\n') => "",
        Some(first) if is_letter(first) => &rest[..rest.find(|c| !is_letter(c)).unwrap_or(rest.len())],
        Some(first) => &rest[..first.len_utf8()],
    };
    let found = match token.chars().next() {
        None => "the end of the line".to_owned(),
        Some(first) if first.is_control() => format!("`{}`", token.escape_debug()),
        Some(_) => format!("`{token}`"),
    };
    let message = format!("expected {}, but found {found}", expectation(rules));
    let line = before.rsplit('\n').next().unwrap_or_default().trim();
    SyntaxError { span: Span::new(at, at + token.len()), message, help: advice(line, token, rules) }
}

fn expectation(rules: &[Rule]) -> String {
    // In the order that a message lists them.
    const WORDS: &[(&[Rule], &str)] = &[
        (&[Rule::name], "a name"),
        (&[Rule::string], "a file name in double quotes"),
        (&[Rule::kw_secret], "`secret`"),
        (&[Rule::kw_public], "`public`"),
        (&[Rule::list], "a shape in `[ ]`"),
        (&[Rule::infix], "an operator"),
        (&[Rule::dots], "`..`"),
        (&[Rule::kw_in], "`in`"),
        (&[Rule::kw_within], "`within`"),
        (&[Rule::kw_like], "`like`"),
        (&[Rule::kw_by], "`by`"),
        (&[Rule::kw_columns], "`columns`"),
        (&[Rule::kw_names], "`names`"),
        (&[Rule::kw_missing], "`missing`"),
        (&[Rule::arm, Rule::kw_if], "`if`"),
        (&[Rule::equals], "`=`"),
        (&[Rule::colon], "`:`"),
        (&[Rule::comma], "`,`"),
        (&[Rule::open_paren], "`(`"),
        (&[Rule::open_brace, Rule::block], "`{`"),
        (&[Rule::close_paren], "`)`"),
        (&[Rule::close_bracket], "`]`"),
        (&[Rule::line_end], "the end of the line"),
    ];
    let any = |wanted: &[Rule]| wanted.iter().any(|rule| rules.contains(rule));
    if any(&[Rule::statement]) {
        return "a statement".into();
    }
    if any(&[Rule::expr, Rule::operand, Rule::argument, Rule::index]) {
        return "a value".into();
    }
    let words: Vec<_> = WORDS.iter().filter(|(wanted, _)| any(wanted)).map(|&(_, words)| words).collect();
    match words.as_slice() {
        [] => "something else".into(),
        [only] => (*only).into(),
        [first @ .., last] => format!("{} or {last}", first.join(", ")),
    }
}

/// Habits from other languages. `line` is what stands before `token` on its line.
fn advice(line: &str, token: &str, rules: &[Rule]) -> Option<&'static str> {
    let expects = |rule| rules.contains(&rule);
    let first_word = line.split_whitespace().next().unwrap_or_default();
    Some(match token {
        "^" => "write a power as `x ** 2`",
        ";" => "write one statement a line, with no `;`",
        "'" | "“" | "”" => "strings take straight double quotes",
        "&" | "|" | "!" => "the logical operators are `and`, `or` and `not`",
        "/" if expects(Rule::statement) => "a comment starts with `#`",
        "." => "a point needs a digit on both sides, as in `0.5`; and there are no methods, so write `sum(x)`",
        "+" | "-" | "*" | "/" if expects(Rule::equals) => "write the name on both sides, as in `x = x + 1`",
        "[" if expects(Rule::equals) => "elements cannot be assigned; build the tensor with `concat` or `stack`",
        "=" if expects(Rule::infix) => "compare with `==`",
        _ if first_word == "input" => "an input reads `input x: secret[3] in -1 .. 1`",
        _ if first_word == "for" => "a loop reads `for i in 0 .. 10 { ... }`",
        _ if first_word == "def" => "a function reads `fn name(a, b) { return a + b }`",
        _ if expects(Rule::statement) || (expects(Rule::equals) && line == first_word) => {
            "a statement starts with `input`, `output`, `const`, `let`, `fn`, `for`, `if`, `use`, `return` or `NAME =`"
        }
        "" if expects(Rule::operand) => "to continue on the next line, put the expression in parentheses",
        _ => return None,
    })
}
