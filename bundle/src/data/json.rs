//! A number or nested lists of numbers, perhaps under a name in an object; or a list of records.

use serde_json::{Deserializer, Value};

use super::table::{self, Columns, Read};
use super::{Wanted, choose, place, quoted};
use crate::clear::Tensor;

/// JSON Lines are the list of their values. So are several objects in any file, as pandas writes them.
pub fn read(text: &str, columns: Columns, is_lines: bool) -> Read {
    let values: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
    let mut values = values.map_err(|error| explain(text, &error))?;
    let document = match values.len() {
        0 => return Err("this is not valid JSON: it is empty".into()),
        1 if !is_lines || values[0][0].is_object() => values.remove(0),
        _ if is_lines || values[0].is_object() => Value::Array(values),
        _ => return Err("this is not valid JSON: it has several values; name JSON Lines `.jsonl`".into()),
    };
    let (root, picks) = match &document {
        Value::Object(fields) => {
            let names: Vec<_> = fields.keys().map(String::as_str).collect();
            (&fields[names[choose(&names, columns.picks)?]], None)
        }
        _ => (&document, columns.picks),
    };
    match (root, picks) {
        (Value::Array(records), _) if root[0].is_object() => table::json(records, Columns { picks, ..columns }),
        (_, Some(name)) => Err(format!("this is not a JSON object, so it has no `{name}`")),
        (_, None) => Ok((tensor(root, columns.wanted)?, Vec::new())),
    }
}

/// Of a number or nested lists of numbers.
pub fn numbers(value: &Value) -> Result<Tensor, String> {
    tensor(value, Wanted::default())
}

fn tensor(root: &Value, wanted: Wanted) -> Result<Tensor, String> {
    let firsts = std::iter::successors(root.as_array(), |items| items.first()?.as_array());
    let shape: Vec<_> = firsts.map(Vec::len).collect();
    let mut data = Vec::new();
    flatten(root, &shape, wanted, &mut Vec::new(), &mut data)?;
    Tensor::try_new(shape, data)
}

/// Python writes `NaN` and `Infinity`, which JSON lacks.
fn explain(text: &str, error: &serde_json::Error) -> String {
    let line = error.line();
    let column = error.column();
    let rest = text.lines().nth(line.saturating_sub(1)).and_then(|line| line.get(column.saturating_sub(1)..));
    match ["NaN", "Infinity"].into_iter().find(|word| rest.is_some_and(|rest| rest.starts_with(word))) {
        Some(word) => format!("line {line}, column {column}: `{word}` is not a finite number"),
        None => format!("this is not valid JSON: {error}"),
    }
}

/// `value` stands at `index`, and must have `shape`. `serde_json` bounds the depth.
fn flatten(
    value: &Value,
    shape: &[usize],
    wanted: Wanted,
    index: &mut Vec<usize>,
    data: &mut Vec<f64>,
) -> Result<(), String> {
    match (value, shape.split_first()) {
        (Value::Array(items), Some((&len, inner))) if items.len() == len => {
            for (at, item) in items.iter().enumerate() {
                index.push(at);
                flatten(item, inner, wanted, index, data)?;
                index.pop();
            }
            Ok(())
        }
        (_, Some((len, _))) => Err(format!("the lists are ragged: {} should be a list of {len}", place(index))),
        (Value::String(text), None)
            if let cells = wanted.at(data.len())
                && !cells.names.is_empty() =>
        {
            data.push(cells.place(text).map_err(|cause| format!("{}: {cause}", place(index)))?);
            Ok(())
        }
        (_, None) => {
            let missing = wanted.at(data.len()).missing.filter(|_| value.is_null());
            let number = value.as_f64().or_else(|| value.as_bool().map(f64::from)).or(missing);
            data.push(
                number.ok_or_else(|| format!("{} is {}, not a number", place(index), quoted(&value.to_string())))?,
            );
            Ok(())
        }
    }
}
