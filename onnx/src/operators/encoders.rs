//! Imputers and encoders. An input of strings is a look-up of its names by a secret index, so an encoder of it is too.

use std::collections::HashMap;

use super::Rule::One;
use super::learned::real;
use super::{Node, Operator};
use crate::onnx::Element;
use crate::term::{Call, Fold, Relation, Remark, Result, Step, Term, concat, tabulate};

const IMPUTER: &str = "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64";
const LABEL_ENCODER: &str = "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings \
                             keys_tensor values_floats values_int64s values_strings values_tensor";

pub const ALL: &[Operator] = &[
    ("Imputer", IMPUTER, One(imputer)),
    ("Binarizer", "threshold", One(|n| n.input(0)?.test(Relation::Greater, n.float("threshold", 0.0)?))),
    ("OneHotEncoder", "cats_int64s cats_strings zeros", One(one_hot)),
    ("LabelEncoder", LABEL_ENCODER, One(relabelled)),
    ("FeatureVectorizer", "inputdimensions", One(vectorizer)),
];

fn imputer<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let x = n.ranked(0, 1)?;
    let (values, element) = n.required_values("imputed_value")?;
    let replaced = if element.is_float() {
        n.float("replaced_value_float", 0.0)?
    } else {
        n.int("replaced_value_int64", 0)? as f64
    };
    match tabulate(&[x, n.graph.vector(values.clone())?], &|v| if v[0].is_nan() { v[1] } else { v[0] })? {
        _ if !replaced.is_nan() => x.test(Relation::Equal, replaced)?.choose(n.graph.vector(values)?, x),
        Some(known) => Ok(known),
        None => x.filled(values),
    }
}

fn vectorizer<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let parts = n.all()?.into_iter().map(|x| x.with_rank(2)).collect::<Result<Vec<_>>>()?;
    if !parts.iter().map(|x| x.shape[1] as i64).eq(n.ints("inputdimensions")?.unwrap_or_default().iter().copied()) {
        return Err("its `inputdimensions` are not those of its inputs".into());
    }
    real(n).and_then(|_| concat(&parts, 1))
}

/// For each element of the input, the row of its key. The rows have one more, for any other value.
fn encoded<'g>(n: &Node<'g>, x: Term<'g>, keys: &[f64], rows: Term<'g>) -> Result<Term<'g>> {
    let places: HashMap<_, _> = keys.iter().enumerate().map(|(at, key)| ((key + 0.0).to_bits(), at)).collect();
    let place = |v: &[f64]| places.get(&(v[0] + 0.0).to_bits()).copied().unwrap_or(keys.len()) as f64;
    let is_text = n.element_of(0)? == Element::Text;
    if let Some([_, index]) = x.lookup().filter(|_| is_text) {
        index.remark(Remark::Names(keys.iter().map(|&key| n.store.text(key)).collect()));
    }
    if let Some(places) = tabulate(&[x], &place)? {
        return rows.take(0, places);
    }
    if !is_text {
        let other = rows.range(0, keys.len(), 1)?;
        let changes = rows.range(0, 0, keys.len())?.minus(other)?;
        let marks = x.standing(1)?.test(Relation::Equal, n.graph.vector(keys.iter().copied())?)?;
        return if rows.rank() > 1 { Ok(marks) } else { marks.matmul(changes)?.plus(other.reshape(&[])?) };
    }
    // Each column of strings has names of its own.
    match x.shape.last() {
        Some(&width @ 2..) => {
            let column = |at| encoded(n, x.range(x.rank() - 1, at, 1)?, keys, rows);
            concat(&(0..width).map(column).collect::<Result<Vec<_>>>()?, x.rank() - 1)
        }
        _ => Err("which strings it takes depends on a secret".into()),
    }
}

fn one_hot<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let mut x = n.input(0)?;
    let (keys, element) = n.required_values("cats")?;
    let mut may_be_unknown = false;
    if element != Element::Text {
        // An exporter casts a column of floats that holds whole numbers.
        if x.step == Step::Call(Call::Truncate) && x.arguments[0].is_given() {
            x = x.arguments[0];
        } else if n.element.get().is_float() && !x.is_given() {
            x = Call::Truncate.apply(&[x])?;
        }
        let ends = keys.iter().fold([f64::MAX, f64::MIN], |[lo, hi], &key| [lo.min(key), hi.max(key)]);
        x.remark(Remark::Categories(ends));
        // The client refuses what lies beyond the ends, and no more.
        may_be_unknown = !x.is_given() || ends[1] - ends[0] >= keys.len() as f64;
    }
    let rows = n.graph.generate(&[keys.len() + 1, keys.len()], |at| f64::from(at / keys.len() == at % keys.len()))?;
    n.element.set(Element::F32);
    let marks = encoded(n, x, &keys, rows)?;
    match may_be_unknown && n.int("zeros", 1)? == 0 {
        true => Call::Known.apply(&[marks, marks.reduce(Fold::Sum, &[marks.rank() - 1])?]),
        false => Ok(marks),
    }
}

fn relabelled<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let (keys, _) = n.required_values("keys")?;
    let (mut values, element) = n.required_values("values")?;
    if keys.len() != values.len() {
        return Err("it needs a value for each key".into());
    }
    values.push(match (n.values("default_tensor")?, element) {
        (Some((default, _)), _) => default[0],
        (_, Element::Text) => n.store.word(n.text("default_string", "_Unused")?),
        _ if element.is_float() => n.float("default_float", 0.0)?,
        _ => n.int("default_int64", -1)? as f64,
    });
    // No secret is NaN.
    let is_number = |at: &usize| keys.get(*at).is_none_or(|key| !key.is_nan());
    if !(0..keys.len()).all(|at| is_number(&at)) {
        n.input(0)?.remark(Remark::Tested);
    }
    let rows = n.graph.vector((0..values.len()).filter(is_number).map(|at| values[at]))?;
    n.element.set(element);
    encoded(n, n.input(0)?, &keys.iter().copied().filter(|key| !key.is_nan()).collect::<Vec<_>>(), rows)
}
