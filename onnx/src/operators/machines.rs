//! Support vector machines.

use cer_bundle::clear::Unary;

use super::Rule::{One, Typed};
use super::learned::{columns, labelled, numbers, real, transformed};
use super::node::{size, unsupported};
use super::{Node, Operator, Results};
use crate::term::{Fold, Relation, Result, Term, concat};

const REGRESSOR: &str =
    "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors";
const CLASSIFIER: &str = "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a \
                          prob_b rho support_vectors vectors_per_class";

pub const ALL: &[Operator] =
    &[("SVMRegressor", REGRESSOR, One(regressor)), ("SVMClassifier", CLASSIFIER, Typed(classifier))];

/// The kernel of each row with each support vector, times a matrix.
fn expansion<'g>(n: &Node<'g>, x: Term<'g>, weights: impl FnOnce(Term<'g>) -> Result<Term<'g>>) -> Result<Term<'g>> {
    let vectors = columns(n, "support_vectors", x)?;
    let parameters = n.floats("kernel_params")?.and_then(Term::known);
    let [gamma, shift, degree] =
        [0, 1, 2].map(|at| parameters.and_then(|all| all.data().get(at).copied()).unwrap_or(0.0));
    let products = x.matmul(vectors)?;
    let kernel = match n.text("kernel_type", "LINEAR")? {
        "LINEAR" => return x.matmul(vectors.matmul(weights(products)?)?),
        "POLY" => products.times(gamma)?.plus(shift)?.power(degree)?,
        "SIGMOID" => products.times(gamma)?.plus(shift)?.unary(Unary::Tanh)?,
        // As a sum of squares, a distance has a range that starts at 0.
        "RBF" => {
            let squares = x.standing(1)?.minus(vectors)?.power(2.0)?;
            squares.reduce(Fold::Sum, &[x.rank() - 1])?.reshape(products.shape())?.times(-gamma)?.unary(Unary::Exp)?
        }
        other => return unsupported("kernel_type", other),
    };
    kernel.matmul(weights(kernel)?)
}

fn regressor<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = real(n)?.with_rank(2)?;
    let sums = match n.int("n_supports", 0)? {
        0 => x.matmul(columns(n, "coefficients", x)?)?,
        _ => expansion(n, x, |kernel| columns(n, "coefficients", kernel))?,
    };
    let scores = sums.plus(numbers(n, "rho", 0.0)?)?;
    if n.flag("one_class")? { scores.test(Relation::Greater, 0.0)?.choose(1.0, -1.0) } else { transformed(n, scores) }
}

/// Each pair of classes has a score, which is a vote for the first if it is positive.
fn classifier<'g>(n: &Node<'g>) -> Results<'g> {
    let x = real(n)?.with_rank(2)?;
    let last = x.rank() - 1;
    let counts = n.ints("vectors_per_class")?.unwrap_or_default();
    let counts = counts.iter().map(|&count| size(count, 0, "vectors_per_class")).collect::<Result<Vec<_>>>()?;
    let (coefficients, _) = n.required_values("coefficients")?;
    let vectors: usize = counts.iter().sum();
    if counts.len() < 2 || coefficients.len() != vectors * (counts.len() - 1) {
        return Err("its `coefficients` do not fit its `vectors_per_class`".into());
    }
    n.graph.spend(counts.len() * counts.len())?;
    let class_of: Vec<_> =
        counts.iter().enumerate().flat_map(|(class, &count)| std::iter::repeat_n(class, count)).collect();
    let pairs: Vec<_> = (0..counts.len()).flat_map(|a| (a + 1..counts.len()).map(move |b| [a, b])).collect();
    let weight = |at: usize| match (at / pairs.len(), pairs[at % pairs.len()]) {
        (vector, [a, b]) if class_of[vector] == a => coefficients[(b - 1) * vectors + vector],
        (vector, [a, b]) if class_of[vector] == b => coefficients[a * vectors + vector],
        _ => 0.0,
    };
    let scores =
        expansion(n, x, |_| n.graph.generate(&[vectors, pairs.len()], weight))?.plus(numbers(n, "rho", 0.0)?)?;
    let platt = n.values("prob_a")?.zip(n.values("prob_b")?).map(|(slope, shift)| (slope.0[0], shift.0[0]));
    if pairs.len() == 1 {
        let both = concat(&[scores.negated()?, scores], last)?;
        let shown = match platt {
            Some((slope, shift)) => {
                let second = scores.times(slope)?.plus(shift)?.unary(Unary::Sigmoid)?;
                concat(&[second.complement()?, second], last)?
            }
            None => both,
        };
        return labelled(n, both.winner(last, true)?, transformed(n, shown)?);
    }
    if platt.is_some() {
        return Err(
            "its probabilities of several classes come from a search; train it without `probability=True`".into()
        );
    }
    let gain = |at: usize| {
        let [first, second] = pairs[at / counts.len()].map(|class| f64::from(class == at % counts.len()));
        first - second
    };
    let wins = scores.test(Relation::Greater, 0.0)?;
    // A class is the second of a pair with each one before it.
    let if_all_lose = n.graph.generate(&[counts.len()], |class| class as f64)?;
    let votes = wins.matmul(n.graph.generate(&[pairs.len(), counts.len()], gain)?)?.plus(if_all_lose)?;
    labelled(n, votes.winner(last, false)?, transformed(n, scores)?)
}
