//! What each ONNX operator means. `docs/reference/import.md` lists them.

mod attention;
mod constants;
mod convolutions;
mod einsum;
mod elementwise;
mod encoders;
mod indexing;
mod jumps;
mod learned;
mod machines;
mod node;
mod norms;
mod outcome;
mod pools;
mod ranks;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod trees;
mod window;

pub use node::Node;
pub use outcome::Outcome;

use super::onnx::Element;
use super::term::{Result, Term};

/// The first few outputs, each with its type.
pub type Results<'g> = Result<Vec<(Term<'g>, Element)>>;

#[derive(Clone, Copy)]
pub enum Rule {
    One(for<'g> fn(&Node<'g>) -> Result<Term<'g>>),
    /// The first few outputs.
    Many(for<'g> fn(&Node<'g>) -> Result<Vec<Term<'g>>>),
    /// One output, a sequence.
    Sequence(for<'g> fn(&Node<'g>) -> Result<Vec<Term<'g>>>),
    /// Outputs of several types.
    Typed(for<'g> fn(&Node<'g>) -> Results<'g>),
    /// A function of single numbers that has no form in the language. It takes constants, masks and look-ups only.
    Table(fn(&Node, &[f64]) -> f64),
}

/// A name, the attributes that the rule understands or may ignore, and the rule.
pub type Operator = (&'static str, &'static str, Rule);

const LEARNED: &str = "ai.onnx.ml";

/// The last opset whose changes the rules follow.
pub const NEWEST_OPSET: i64 = 29;

const OF_LEARNED: [&[Operator]; 4] = [encoders::ALL, learned::ALL, machines::ALL, trees::ALL];

const STANDARD: [&[Operator]; 14] = [
    attention::ALL,
    constants::ALL,
    convolutions::ALL,
    einsum::ALL,
    elementwise::ALL,
    indexing::ALL,
    jumps::ALL,
    norms::ALL,
    pools::ALL,
    ranks::ALL,
    recurrent::ALL,
    reductions::ALL,
    resize::ALL,
    shapes::ALL,
];

pub fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    let families: &[&[Operator]] = match domain {
        "" => &STANDARD,
        LEARNED => &OF_LEARNED,
        _ => &[],
    };
    families.iter().copied().flatten().find(|operator| operator.0 == name)
}

fn among(names: &str, name: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

/// Such an operator gets the items of a sequence as so many inputs.
pub fn takes_sequence(name: &str) -> bool {
    among("ConcatFromSequence SequenceAt SequenceLength", name)
}

/// Why an operator with no rule cannot be imported.
pub fn refusal(name: &str) -> &'static str {
    match name.starts_with("Random") || among("Bernoulli Multinomial", name) {
        true => "it draws random numbers",
        false => "this operator is not supported",
    }
}

#[test]
fn the_manual_lists_the_operators_that_have_rules() {
    let manual = include_str!("../../../docs/reference/import.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Operators")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|'));
    let mut listed: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    let ruled = STANDARD.into_iter().chain(OF_LEARNED).flatten().map(|operator| operator.0);
    let mut known: Vec<_> = ruled.chain(["If", "Loop", "Scan"]).collect();
    listed.sort_unstable();
    known.sort_unstable();
    assert_eq!(listed, known);
}
