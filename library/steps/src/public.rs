//! Public inputs on their way to a server, as a JSON object with a number or nested lists of numbers for each.

use anyhow::{Context, Result, anyhow, bail};
use cer_bundle::ClientSpec;
use cer_bundle::clear::Tensor;
use cer_bundle::data::{self, Wanted};
use cer_bundle::host::require_memory;
use serde_json::{Map, Value};

use crate::inputs::{self, Data, Inputs};

/// The most memory that a byte of JSON takes, where each `0,` becomes a sample of its own.
const BYTES_PER_BYTE: u64 = 96;

/// Reads and checks the public inputs that a server asks for by these `names`. With none, there are no bytes.
pub fn to_json(spec: &ClientSpec, names: &[String], inputs: Inputs) -> Result<Vec<u8>> {
    let declared: Vec<_> = spec.public_inputs.iter().filter(|input| names.contains(&input.name)).cloned().collect();
    if let Some(name) = inputs.names().find(|name| !names.contains(name)) {
        let secret = inputs::names(spec.inputs.iter().map(|input| &input.name));
        bail!(
            "this server takes no `{name}`; its secret inputs are: {secret}, and its public ones: {}",
            inputs::names(names)
        );
    }
    inputs::all(inputs.clone().spool_some(&declared, &spec.columns, "public inputs")?, &declared)?;
    let mut object = Map::new();
    for (name, data) in &inputs.named {
        let input = declared.iter().find(|input| input.name == *name).expect("it was checked");
        let (range, shape) = input.range.of_data(&input.shape);
        let columns = spec.columns.get(name).map_or(&[][..], Vec::as_slice);
        let (all, _) =
            data.read(Wanted { input: name, columns, cells: &range.cells }).map_err(|cause| anyhow!(cause))?;
        let count = data::sample_count(all.shape(), shape).map_err(|cause| anyhow!(cause))?;
        let kept = count.map(|count| count.min(inputs.limit.unwrap_or(count)));
        object.insert(name.clone(), nested(&Vec::from_iter(kept.iter().chain(shape).copied()), all.data()));
    }
    Ok(if object.is_empty() { Vec::new() } else { serde_json::to_vec(&object)? })
}

/// Of the first elements of `data`.
fn nested(shape: &[usize], data: &[f64]) -> Value {
    let Some((&length, inner)) = shape.split_first() else { return data[0].into() };
    data.chunks(inner.iter().product()).take(length).map(|row| nested(inner, row)).collect()
}

/// What [`to_json`] wrote. Each value is taken as numbers, so none can name a file of the server's.
pub fn from_json(bytes: &[u8]) -> Result<Vec<(String, Data)>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    require_memory(BYTES_PER_BYTE * bytes.len() as u64).map_err(|cause| anyhow!(cause))?;
    let object: Map<_, _> = serde_json::from_slice(bytes).context("the public inputs are not a JSON object")?;
    let input = |(name, value): (String, Value)| {
        let tensor: Tensor = data::from_json(&value).map_err(|cause| anyhow!("input `{name}`: {cause}"))?;
        Ok((name, Data::Frame(tensor.into())))
    };
    object.into_iter().map(input).collect()
}
