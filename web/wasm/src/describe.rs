//! A model and its results in JSON, in the shapes that `web/src/lib/types.ts` declares.

use cer_bundle::clear::Tensor;
use cer_bundle::data::Wanted;
use cer_bundle::{ClientSpec, Domain};
use cer_steps::flags::Flag;
use cer_steps::{Output, caveat};
use serde_json::{Value, json};

/// Nobody types more values than these into a form.
const MOST_FIELDS: usize = 64;

pub fn model(spec: &ClientSpec, checksum: &str) -> Value {
    // The rows of a general client's table are given as samples are.
    let rows = usize::from(spec.general);
    let secret = spec
        .inputs
        .iter()
        .map(|own| input(spec, &own.name, own.shape.get(rows..).unwrap_or_default(), &own.range, true));
    let public = spec.public_inputs.iter().map(|own| input(spec, &own.name, &own.shape, &own.range, false));
    let withins = spec.outputs.iter().map(|output| output.within).chain(spec.labels.iter().map(|label| label.within));
    let output = |((name, shape), within)| json!({"name": name, "shape": shape, "within": within});
    json!({
        "checksum": checksum,
        "inputs": Vec::from_iter(secret.chain(public)),
        "outputs": Vec::from_iter(spec.output_shapes().zip(withins).map(output)),
        "secure": spec.is_secure(),
        "logN": spec.parameters.log_n,
        "promise": spec.promise.name(),
        "warnings": Vec::from_iter(caveat(spec.promise)),
    })
}

fn input(spec: &ClientSpec, name: &str, shape: &[usize], range: &Domain, is_secret: bool) -> Value {
    let (range, shape) = range.of_data(shape);
    let is_small = shape.len() <= 1 && shape.iter().product::<usize>() <= MOST_FIELDS;
    json!({
        "name": name,
        "secret": is_secret,
        "shape": shape,
        "columns": spec.columns.get(name).map_or(&[][..], Vec::as_slice),
        "lo": range.lo.data().iter().copied().reduce(f64::min),
        "hi": range.hi.data().iter().copied().reduce(f64::max),
        "fields": if is_small { fields(shape, range) } else { Vec::new() },
    })
}

fn fields(shape: &[usize], range: &Domain) -> Vec<Value> {
    let no_grid = Tensor::scalar(0.0);
    let steps = range.step.as_ref().unwrap_or(&no_grid).stretched(shape);
    let wanted = Wanted { cells: &range.cells, ..Wanted::default() };
    let field = |(at, ((lo, hi), step))| {
        let cells = wanted.at(at);
        json!({"lo": lo, "hi": hi, "step": step, "names": cells.names, "optional": cells.missing.is_some()})
    };
    range.lo.stretched(shape).zip(range.hi.stretched(shape)).zip(steps).enumerate().map(field).collect()
}

pub fn output(Output { name, value, stacked, within }: &Output) -> Value {
    json!({"name": name, "shape": value.shape(), "stacked": stacked, "within": within})
}

pub fn flag(Flag { output, sample, places, reason, remedy }: &Flag) -> Value {
    json!({"output": output, "sample": sample, "places": places, "reason": reason, "remedy": remedy})
}
