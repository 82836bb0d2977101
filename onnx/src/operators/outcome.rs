//! Applies a rule, and holds its results to their type.

use super::{Node, Operator, Rule, among, indexing, shapes};
use crate::onnx::{Element, quoted};
use crate::term::{Result, Term, joint_shape, tabulate};

pub enum Outcome<'g> {
    Tensors(Vec<(Term<'g>, Element)>),
    Sequence(Vec<Term<'g>>),
    /// Why, and a stand-in where the shape is known, with which the nodes that follow can be checked.
    Refused(String, Option<Term<'g>>),
}

/// Whether the operator only moves or picks elements.
fn moves(name: &str) -> bool {
    shapes::ALL.iter().chain(indexing::ALL).any(|operator| operator.0 == name)
        || among("ArrayFeatureExtractor Where", name)
}

/// Whether the operator gives on integers what it gives on reals. Sums and products wrap round in a narrow type.
fn keeps_integers(name: &str, is_wide: bool) -> bool {
    let always = "Cast CastLike Clip Imputer LabelEncoder Max MaxPool Min Mod OneHot ReduceMax ReduceMin Relu Sign";
    moves(name)
        || among(always, name)
        || is_wide && among("Abs Add CumSum Div Einsum MatMul Mul Neg ReduceProd ReduceSum Sub", name)
}

impl<'g> Node<'g> {
    pub fn run(&self, &(name, known, rule): &Operator) -> Result<Outcome<'g>> {
        if let Some((name, _)) = self.attributes.iter().find(|(name, _)| !among(known, name)) {
            return Err(format!("its attribute {} is not supported", quoted(name)));
        }
        let takes_text = moves(name) || among("Cast Equal LabelEncoder OneHotEncoder Shape Size", name);
        if !takes_text && self.inputs.iter().flatten().any(|&(_, element)| element == Element::Text) {
            return Err("it cannot take strings".into());
        }
        let results = match rule {
            Rule::One(rule) => vec![rule(self)?],
            Rule::Many(rule) => rule(self)?,
            Rule::Sequence(rule) => return rule(self).map(Outcome::Sequence),
            Rule::Typed(rule) => return rule(self).map(Outcome::Tensors),
            Rule::Table(f) => match tabulate(&self.all()?, &|values| f(self, values))? {
                Some(result) => vec![result],
                None => {
                    let stand_in = self.graph.unknown(joint_shape(&self.all()?)?)?;
                    return Ok(Outcome::Refused(
                        "it can take constants and masks, but no other secret".into(),
                        Some(stand_in),
                    ));
                }
            },
        };
        let typed = |result| Ok((self.conform(result)?, self.element.get()));
        results.into_iter().map(typed).collect::<Result<_>>().map(Outcome::Tensors)
    }

    /// What is known is rounded as a runtime would round it. A secret float is not, and a secret integer cannot be.
    fn conform(&self, result: Term<'g>) -> Result<Term<'g>> {
        let element = self.element.get();
        if result.possible().is_some_and(|mut values| values.all(|value| element.round(value) == value)) {
            return Ok(result);
        }
        match (tabulate(&[result], &|values| element.round(values[0]))?, element) {
            (Some(rounded), _) => Ok(rounded),
            (None, Element::Bool) => result.choose(1.0, 0.0),
            (None, Element::Int { .. }) if !keeps_integers(self.operator, element.is_wide_integer()) => {
                Err("on secret integers it rounds, or may wrap round; cast them to floats first".into())
            }
            _ => Ok(result),
        }
    }
}
