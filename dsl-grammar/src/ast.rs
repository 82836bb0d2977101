//! The syntax tree. Sequences are flat, so its depth grows only with nesting.

/// A byte range in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Self {
        Self { start: self.start, end: last.end }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StatementKind {
    Input(Box<Input>),
    Output(Output),
    Const(Name, Expr),
    Let(Name, Expr),
    Assign(Name, Expr),
    Function(Function),
    For { variable: Name, lo: Expr, hi: Expr, body: Vec<Statement> },
    If { arms: Vec<(Expr, Vec<Statement>)>, otherwise: Vec<Statement> },
    Use(Expr),
    Return(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: Name,
    pub secret: bool,
    /// A list; absent for a scalar.
    pub dims: Option<Expr>,
    /// With no `hi`, it is a list of names.
    pub lo: Expr,
    pub hi: Option<Expr>,
    pub step: Option<Expr>,
    pub columns: Option<Expr>,
    pub names: Option<Expr>,
    pub missing: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub name: Name,
    pub value: Expr,
    pub within: Option<Expr>,
    pub like: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Vec<Statement>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// Finite. `true` is 1 and `false` is 0.
    Number(f64),
    None,
    String(Vec<StringPart>),
    List(Vec<Expr>),
    Name(String),
    Prefix(Prefix, Box<Expr>),
    /// Operators of one precedence, applied from the left. `**` groups to the right, so its chain has one link.
    Chain(Box<Expr>, Vec<(Infix, Expr)>),
    Call(Name, Vec<Argument>),
    Index(Box<Expr>, Vec<Subscript>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum StringPart {
    Text(String),
    Insert(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

/// One pair of square brackets after a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscript {
    pub indices: Vec<Index>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Index {
    Ellipsis,
    /// An integer, a list of integers or `none`.
    Value(Expr),
    /// Start, stop and step.
    Slice(Box<[Option<Expr>; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Plus,
    Minus,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Infix {
    Or,
    And,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    MatMul,
    Pow,
}

impl Infix {
    pub(crate) const ALL: [Infix; 16] = {
        use Infix::*;
        [Or, And, Eq, Ne, Lt, Le, Gt, Ge, Add, Sub, Mul, Div, FloorDiv, Mod, MatMul, Pow]
    };

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Or => "or",
            Self::And => "and",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::FloorDiv => "//",
            Self::Mod => "%",
            Self::MatMul => "@",
            Self::Pow => "**",
        }
    }

    /// In a chain of these, `a < b < c` means `a < b and b < c`.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}
