//! The `ai.onnx.ml` operators that scikit-learn's scalers and linear models become, and what all its classifiers share.

use cer_bundle::clear::{Op, Unary};

use super::Rule::{One, Typed};
use super::node::unsupported;
use super::norms::unit;
use super::{Node, Operator, Results};
use crate::onnx::Element;
use crate::term::{Fold, Result, Step, Term, concat};

const CLASSIFIER: &str = "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform";

pub const ALL: &[Operator] = &[
    ("Scaler", "offset scale", One(|n| real(n)?.minus(numbers(n, "offset", 0.0)?)?.times(numbers(n, "scale", 1.0)?))),
    ("Normalizer", "norm", One(normalizer)),
    ("ArrayFeatureExtractor", "", One(extractor)),
    ("LinearRegressor", "coefficients intercepts post_transform targets", One(|n| transformed(n, linear(n)?))),
    ("LinearClassifier", CLASSIFIER, Typed(classifier)),
    ("ZipMap", "classlabels_int64s classlabels_strings", One(|n| n.input(0))),
];

/// The input, which may hold integers where the result does not.
pub fn real<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.element.set(Element::F32);
    n.ranked(0, 1)
}

pub fn numbers<'g>(n: &Node<'g>, name: &str, default: f64) -> Result<Term<'g>> {
    Ok(n.floats(name)?.filter(|given| given.len() > 0).unwrap_or(n.graph.scalar(default)))
}

fn normalizer<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = real(n)?;
    let axis = x.rank() - 1;
    match (n.text("norm", "MAX")?, &x.step) {
        ("L1", step) if *step == Step::Op(Op::Softmax { axis }) => Ok(x),
        ("L1", Step::Op(Op::Unary(Unary::Sigmoid))) if are_opposite(x.arguments[0]) => Ok(x),
        ("L1", _) => unit(x, axis, 1),
        ("L2", _) => unit(x, axis, 2),
        ("MAX", _) => x.over(x.reduce(Fold::Max, &[axis])?),
        (other, _) => unsupported("norm", other),
    }
}

/// Whether these are the scores of two classes, each the negative of the other. Their sigmoids then add up to 1.
fn are_opposite(scores: Term) -> bool {
    let opposite = |x: Term| {
        x.shape.last() == Some(&2) && x.known().is_some_and(|x| x.data().chunks(2).all(|pair| pair[0] == -pair[1]))
    };
    let product = scores.of(Op::Add).filter(|&[_, bias]| opposite(bias)).map_or(scores, |[product, _]| product);
    product.of(Op::MatMul).is_some_and(|[_, weights]| opposite(weights))
}

fn extractor<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.ranked(0, 1)?.with_rank(2)?;
    let indices = n.input(1)?;
    x.take(x.rank() - 1, indices.reshape(&[indices.len()])?)
}

/// An attribute that holds rows as long as the input's, with those as its columns.
pub fn columns<'g>(n: &Node<'g>, name: &str, x: Term) -> Result<Term<'g>> {
    let all = n.floats(name)?.ok_or_else(|| format!("it lacks `{name}`"))?;
    let features = x.shape[x.rank() - 1];
    all.reshape(&[all.len() / features.max(1), features])?.swap(0, 1)
}

fn linear<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = real(n)?.with_rank(2)?;
    x.matmul(columns(n, "coefficients", x)?)?.plus(numbers(n, "intercepts", 0.0)?)
}

pub fn transformed<'g>(n: &Node<'g>, scores: Term<'g>) -> Result<Term<'g>> {
    match n.text("post_transform", "NONE")? {
        "NONE" => Ok(scores),
        // Runtimes disagree on these where there is one score.
        "LOGISTIC" if scores.shape.last() != Some(&1) => scores.unary(Unary::Sigmoid),
        "SOFTMAX" if scores.shape.last() != Some(&1) => scores.softmax(&[scores.rank() - 1]),
        other => unsupported("post_transform", other),
    }
}

/// A classifier's two outputs: the class at each index, and the scores.
pub fn labelled<'g>(n: &Node<'g>, index: Term<'g>, scores: Term<'g>) -> Results<'g> {
    let (classes, element) = n.required_values("classlabels")?;
    Ok(vec![(n.graph.vector(classes)?.take(0, index)?, element), (scores, Element::F32)])
}

fn classifier<'g>(n: &Node<'g>) -> Results<'g> {
    let scores = linear(n)?;
    let last = scores.rank() - 1;
    let scores = if scores.shape[last] == 1 { concat(&[scores.negated()?, scores], last)? } else { scores };
    labelled(n, scores.winner(last, false)?, transformed(n, scores)?)
}
