//! A number or nested lists of numbers, perhaps under a name in an object.

use serde_json::Value;

use super::{choose, place, quoted};
use crate::clear::Tensor;

pub fn read(text: &str, name: Option<&str>) -> Result<Tensor, String> {
    let document: Value = serde_json::from_str(text).map_err(|error| explain(text, &error))?;
    let root = match (&document, name) {
        (Value::Object(fields), _) => {
            let names: Vec<_> = fields.keys().map(String::as_str).collect();
            &fields[names[choose(&names, name)?]]
        }
        (_, Some(name)) => return Err(format!("this is not a JSON object, so it has no `{name}`")),
        (_, None) => &document,
    };
    let firsts = std::iter::successors(root.as_array(), |items| items.first()?.as_array());
    let (shape, mut data): (Vec<_>, _) = (firsts.map(Vec::len).collect(), Vec::new());
    flatten(root, &shape, &mut Vec::new(), &mut data)?;
    Tensor::try_new(shape, data)
}

/// Python writes `NaN` and `Infinity`, which JSON lacks.
fn explain(text: &str, error: &serde_json::Error) -> String {
    let (line, column) = (error.line(), error.column());
    let rest = text.lines().nth(line.saturating_sub(1)).and_then(|line| line.get(column.saturating_sub(1)..));
    match ["NaN", "Infinity"].into_iter().find(|word| rest.is_some_and(|rest| rest.starts_with(word))) {
        Some(word) => format!("line {line}, column {column}: `{word}` is not a finite number"),
        None => format!("this is not valid JSON: {error}"),
    }
}

/// `value` stands at `index`, and must have `shape`. `serde_json` bounds the depth.
fn flatten(value: &Value, shape: &[usize], index: &mut Vec<usize>, data: &mut Vec<f64>) -> Result<(), String> {
    match (value, shape.split_first()) {
        (Value::Array(items), Some((&len, inner))) if items.len() == len => {
            for (at, item) in items.iter().enumerate() {
                index.push(at);
                flatten(item, inner, index, data)?;
                index.pop();
            }
            Ok(())
        }
        (_, Some((len, _))) => Err(format!("the lists are ragged: {} should be a list of {len}", place(index))),
        (_, None) => {
            let number = value.as_f64().or_else(|| value.as_bool().map(f64::from));
            data.push(
                number.ok_or_else(|| format!("{} is {}, not a number", place(index), quoted(&value.to_string())))?,
            );
            Ok(())
        }
    }
}
