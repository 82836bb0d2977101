//! The functions that every program has.

mod constants;
mod counts;
mod einsum;
mod functions;
mod layers;
mod logic;
mod mapped;
mod matrices;
mod order;
mod reductions;
mod shapes;

use std::ops::Index;

use cer_bundle::clear::{Binary, Op, Unary};
use cer_grammar::ast::Span;

use super::Result;
use super::comparisons::open_gap;
use super::elaborator::Elaborator;
use super::value::{Spanned, Value};
use super::writer::Writer;
use crate::tensor::builder::Operand;

/// The arguments of a call, by the position of their parameters.
pub struct Call {
    pub arguments: Vec<Option<Spanned>>,
    /// So many of the first were given without their names.
    pub unnamed: usize,
    pub span: Span,
}

impl Call {
    /// An optional argument; `none` stands for the default.
    fn given(&self, position: usize) -> Option<&Spanned> {
        self.arguments[position].as_ref().filter(|argument| !matches!(argument.value, Value::None))
    }
}

/// A required argument.
impl Index<usize> for Call {
    type Output = Spanned;

    fn index(&self, position: usize) -> &Spanned {
        self.arguments[position].as_ref().expect("required arguments were checked")
    }
}

type Body = fn(&mut Elaborator, &Call) -> Result<Operand>;

/// Name, required parameters, optional parameters, body.
type Entry = (&'static str, &'static [&'static str], &'static [&'static str], Body);

const TABLE: &[Entry] = &[
    ("load", &["file"], &["name"], constants::load),
    ("mapped", &["file"], &["name", "shape", "range", "rows"], mapped::mapped),
    ("zeros", &["dims"], &[], |e, call| constants::full(e, call, 0.0)),
    ("ones", &["dims"], &[], |e, call| constants::full(e, call, 1.0)),
    ("eye", &["n"], &[], constants::eye),
    ("arange", &["n"], &[], constants::arange),
    ("shape", &["x"], &[], constants::shape),
    ("reshape", &["x", "dims"], &[], shapes::reshape),
    ("transpose", &["x"], &["axes"], shapes::transpose),
    ("concat", &["list"], &["axis"], shapes::concat),
    ("stack", &["list"], &["axis"], shapes::stack),
    ("pad", &["x", "widths"], &[], shapes::pad),
    ("rotate", &["x", "k"], &["axis"], shapes::rotate),
    ("sum", &["x"], &["axis", "keepdims"], |e, call| reductions::fold(e, call, |axes| Op::Sum { axes })),
    ("max", &["x"], &["axis", "keepdims"], |e, call| reductions::fold(e, call, |axes| Op::Max { axes })),
    ("min", &["x"], &["axis", "keepdims"], |e, call| reductions::fold(e, call, |axes| Op::Min { axes })),
    ("mean", &["x"], &["axis", "keepdims"], reductions::mean),
    ("var", &["x"], &["axis", "keepdims", "ddof"], reductions::var),
    ("std", &["x"], &["axis", "keepdims", "ddof"], reductions::std),
    ("prod", &["x"], &["axis", "keepdims"], reductions::prod),
    ("norm", &["x"], &["ord", "axis", "keepdims"], reductions::norm),
    ("cumsum", &["x"], &["axis"], reductions::cumsum),
    ("any", &["x"], &["axis", "keepdims"], logic::any),
    ("all", &["x"], &["axis", "keepdims"], logic::all),
    ("where", &["condition", "x", "y"], &[], logic::choose),
    ("greater", &["a", "b"], &["gap", "bits"], |e, call| logic::compare(e, call, |w, a, b, gap| w.greater(a, b, gap))),
    ("less", &["a", "b"], &["gap", "bits"], |e, call| logic::compare(e, call, |w, a, b, gap| w.greater(b, a, gap))),
    ("floor", &["x"], &["gap"], |e, call| logic::whole(e, call, |w, x, gap| w.floor(x, gap))),
    ("ceil", &["x"], &["gap"], |e, call| logic::whole(e, call, |w, x, gap| w.ceil(x, gap))),
    ("round", &["x"], &["decimals", "gap"], logic::round),
    ("clip", &["x", "lo", "hi"], &[], functions::clip),
    ("interp", &["x", "xs", "ys"], &[], functions::interp),
    ("sort", &["x"], &["axis"], order::sort),
    ("top_k", &["x", "k"], &["axis"], order::top_k),
    ("median", &["x"], &["axis", "keepdims"], order::median),
    ("quantile", &["x", "q"], &["axis", "keepdims"], order::quantile),
    ("argsort", &["x"], &["axis"], order::argsort),
    ("argmax", &["x"], &["gap", "axis", "keepdims"], |e, call| order::arg_extreme(e, call, 1.0)),
    ("argmin", &["x"], &["gap", "axis", "keepdims"], |e, call| order::arg_extreme(e, call, -1.0)),
    ("one_hot", &["i", "n"], &[], counts::one_hot),
    ("bincount", &["i", "n"], &["weights"], counts::bincount),
    ("histogram", &["x", "edges"], &["gap"], counts::histogram),
    ("einsum", &["subscripts", "a"], &["b", "c", "d", "e", "f"], einsum::einsum),
    ("det", &["a"], &[], matrices::det),
    ("inv", &["a"], &["limit"], matrices::inv),
    ("solve", &["a", "b"], &["limit"], matrices::solve),
    ("conv2d", &["x", "w"], &["bias", "stride", "padding", "groups"], layers::conv2d),
    ("avg_pool2d", &["x", "size"], &["stride"], layers::avg_pool2d),
    ("max_pool2d", &["x", "size"], &["stride"], layers::max_pool2d),
    ("softmax", &["x"], &["axis", "mask"], layers::softmax),
    ("layer_norm", &["x", "gain", "bias"], &["eps", "variance"], layers::layer_norm),
    ("rms_norm", &["x", "gain"], &["eps", "variance"], layers::rms_norm),
    ("poly", &["x", "coeffs"], &[], functions::poly),
    ("chebyshev", &["x", "coeffs", "lo", "hi"], &[], functions::chebyshev),
    ("maximum", &["a", "b"], &[], |e, call| functions::binary(e, call, Binary::Maximum)),
    ("minimum", &["a", "b"], &[], |e, call| functions::binary(e, call, Binary::Minimum)),
    ("approx", &["f", "x"], &[], functions::approx),
    ("sign", &["x", "gap"], &[], |e, call| functions::compare(e, call, Binary::Sign)),
    ("step", &["x", "gap"], &[], |e, call| functions::compare(e, call, Binary::Step)),
    ("assume", &["x", "lo", "hi"], &[], functions::assume),
    ("bootstrap", &["x"], &[], functions::bootstrap),
];

#[derive(Clone, Copy)]
pub enum Builtin {
    Listed(&'static Entry),
    Unary(Unary),
}

pub fn all() -> impl Iterator<Item = Builtin> {
    TABLE.iter().map(Builtin::Listed).chain(Unary::ALL.map(Builtin::Unary))
}

pub fn find(name: &str) -> Option<Builtin> {
    all().find(|builtin| builtin.name() == name)
}

impl Builtin {
    pub fn name<'a>(self) -> &'a str {
        match self {
            Self::Listed((name, ..)) => name,
            Self::Unary(f) => f.name(),
        }
    }

    /// The parameters' names, and how many of the first ones are required.
    pub fn parameters(self) -> (Vec<&'static str>, usize) {
        match self {
            Self::Listed((_, required, optional, _)) => ([*required, *optional].concat(), required.len()),
            Self::Unary(_) => (vec!["x"], 1),
        }
    }

    pub fn run(self, e: &mut Elaborator, call: &Call) -> Result<Operand> {
        match self {
            Self::Listed((.., body)) => body(e, call),
            Self::Unary(f) => {
                let x = e.tensor(&call[0])?;
                e.apply(Op::Unary(f), &[&x], call.span)
            }
        }
    }
}

/// The optional `axis` argument at `position`, for a tensor of that rank.
fn axis_or(e: &mut Elaborator, call: &Call, position: usize, default: i64, rank: usize) -> Result<usize> {
    let Some(given) = call.given(position) else { return e.axis(default, rank, call.span) };
    let axis = e.integer(given, "an axis")?;
    e.axis(axis, rank, given.span)
}

fn gap(e: &mut Elaborator, given: &Spanned) -> Result<Operand> {
    let gap = e.constant(given, "a gap")?;
    if gap.min() <= 0.0 {
        return Err(e.error(given.span, format!("a gap must be positive, but this is {}", gap.min())));
    }
    Ok(Operand::Const(gap))
}

/// The optional `gap` argument at `position`.
fn gap_or_open(e: &mut Elaborator, call: &Call, position: usize) -> Result<Operand> {
    let Some(given) = call.given(position) else { return Ok(open_gap()) };
    gap(e, given)?;
    Ok(Operand::scalar(e.number(given, "a gap")?))
}
