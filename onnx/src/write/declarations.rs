//! The `input` statements.

use cer_bundle::clear::Tensor;

use super::number;
use crate::inputs::Declared;
use crate::onnx::{quoted, tame};
use crate::term::Result;

/// A list is broken into lines of about this width.
const WIDTH: usize = 112;

fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut lines = vec![String::new()];
    for item in items {
        match lines.last_mut().filter(|line| line.is_empty() || line.len() + item.len() < WIDTH) {
            Some(line) if line.is_empty() => *line = item,
            Some(line) => *line += &format!(", {item}"),
            None => lines.push(item),
        }
    }
    if lines.len() == 1 { format!("[{}]", lines[0]) } else { format!("[\n    {}\n]", lines.join(",\n    ")) }
}

fn numbers(values: &Tensor) -> String {
    values.uniform().map_or_else(|| list(values.data().iter().map(|&value| number(value))), number)
}

fn strings(texts: &[String]) -> Result<String> {
    if let Some(odd) = texts.iter().find(|text| text.contains(|c: char| c == '"' || c.is_control())) {
        return Err(format!(
            "a program cannot hold the name {}, which has a double quote or a control character",
            quoted(odd)
        ));
    }
    Ok(list(texts.iter().map(|text| format!("\"{}\"", text.replace('{', "{{").replace('}', "}}")))))
}

pub fn declaration(Declared { name, model_name, axes, domain, header, is_float32, .. }: &Declared) -> Result<String> {
    let axes: Vec<_> = axes.iter().map(|len| len.map_or("batch".into(), |len| len.to_string())).collect();
    let shape = if axes.is_empty() { String::new() } else { format!("[{}]", axes.join(", ")) };
    let mut text = format!("input {name}: secret{shape} in {} .. {}", numbers(&domain.lo), numbers(&domain.hi));
    let step = if *is_float32 { Some("float32".into()) } else { domain.step.as_ref().map(numbers) };
    text.extend(step.map(|step| format!(" by {step}")));
    if !header.is_empty() {
        text += &format!(" columns {}", strings(header)?);
    }
    if domain.cells.iter().any(|cells| !cells.names.is_empty()) {
        let names = domain
            .cells
            .iter()
            .map(|cells| if cells.names.is_empty() { Ok("none".into()) } else { strings(&cells.names) });
        text += &format!(" names {}", list(names.collect::<Result<Vec<_>>>()?));
    }
    if domain.cells.iter().any(|cells| cells.missing.is_some()) {
        text +=
            &format!(" missing {}", list(domain.cells.iter().map(|cells| cells.missing.map_or("none".into(), number))));
    }
    Ok(if name == model_name { text + "\n" } else { format!("{text}  # {}\n", tame(model_name)) })
}
