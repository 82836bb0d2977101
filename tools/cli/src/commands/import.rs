//! `cer import`.

use std::path::PathBuf;

use anyhow::Result;
use cer_bundle::files::{Staged, commit};
use cer_onnx::{Model, Range, Settings, import, weights_file};
use cer_steps::inputs::Data;
use serde_json::json;

use crate::inputs;
use crate::report::Report;
use crate::terminal::{Bar, note};

#[derive(clap::Args)]
#[command(after_help = "Example: cer import digits.onnx -o digits.cer --range 0..1")]
pub struct Arguments {
    /// An ONNX file. Any external weights lie in its folder
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The .cer file to write. The weights go beside it, in NAME.weights.safetensors
    #[arg(short, long, value_name = "PROGRAM")]
    output: PathBuf,
    /// What the elements of every input, or of the named one, lie in; may be repeated
    #[arg(long, value_name = "[NAME=]LO..HI", allow_hyphen_values = true, value_parser = range)]
    #[arg(required_unless_present_any = ["samples", "client_embeds"])]
    range: Vec<Range>,
    /// Data that shows each column's range, name and grid. A model with an input for each column takes one table; may be repeated
    #[arg(long, value_name = "[NAME=]DATA", value_parser = samples)]
    samples: Vec<(Option<String>, String)>,
    /// How many times their width those ranges grow at each end [default: 2]
    #[arg(long, value_name = "WIDTHS", requires = "samples", allow_hyphen_values = true)]
    margin: Option<f64>,
    /// Leave out a classifier's label, and keep its scores
    #[arg(long)]
    no_label: bool,
    /// Start after the look-up of tokens. Its matrix goes beside the program, in NAME.embeddings.safetensors
    #[arg(long)]
    client_embeds: bool,
    /// The error that each output can bear [default: 1e-3]
    #[arg(long, value_name = "EPS", allow_hyphen_values = true, value_parser = within)]
    within: Option<f64>,
    /// The length of a symbolic axis other than the batch; may be repeated
    #[arg(long, value_name = "NAME=N", value_parser = axis)]
    axis: Vec<(String, usize)>,
}

fn range(text: &str) -> Result<Range, String> {
    let (input, ends) = text.rsplit_once('=').map_or((None, text), |(input, ends)| (Some(input.into()), ends));
    let number = |end: &str| end.trim().parse().ok().filter(|end: &f64| end.is_finite());
    // In `0...5` either end could own the third dot.
    match ends.split_once("..").filter(|_| !ends.contains("...")).map(|(lo, hi)| (number(lo), number(hi))) {
        Some((Some(lo), Some(hi))) if lo <= hi => Ok(Range { input, lo, hi }),
        Some((Some(_), Some(_))) => Err("the lower end comes first".into()),
        _ => Err("it needs two finite numbers, as in 0..1 or -2.5..2.5".into()),
    }
}

/// A file's own name may have a `=` in it.
fn samples(text: &str) -> Result<(Option<String>, String), std::convert::Infallible> {
    let named = text.split_once('=').filter(|_| !PathBuf::from(text).exists());
    Ok(named.map_or((None, text.into()), |(name, data)| (Some(name.into()), data.into())))
}

fn within(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|within: &f64| within.is_finite() && *within > 0.0).ok_or("it needs a positive number")
}

fn axis(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, len)| Some((name.into(), len.trim().parse().ok()?)));
    parsed.filter(|(_, len)| *len > 0).ok_or("it needs a name and a length, as in sequence=64")
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let settings = Settings {
        ranges: arguments.range.clone(),
        samples: arguments.samples.iter().map(|(name, data)| (name.clone(), Data::Text(data.clone()))).collect(),
        margin: arguments.margin,
        no_label: arguments.no_label,
        client_embeds: arguments.client_embeds,
        within: arguments.within,
        axes: arguments.axis.clone(),
        weights_file: weights_file(&arguments.output),
    };
    let beside = |name: &str| arguments.output.with_file_name(name);
    let mut places = vec![("program", arguments.output.clone()), ("weights", beside(&settings.weights_file))];
    if let Some(stem) = settings.weights_file.strip_suffix("weights.safetensors").filter(|_| settings.client_embeds) {
        places.push(("embeddings", beside(&format!("{stem}embeddings.safetensors"))));
    }
    let mut files = places.iter().map(|(_, place)| Staged::new(place)).collect::<Result<Vec<_>, _>>()?;
    let bar = Bar::spinner("importing");
    let imported = import(Model::File(&arguments.model), &settings)?;
    drop(bar);
    for (_, place) in &places {
        inputs::spare(place, imported.external_files.iter().chain([&arguments.model]))?;
        inputs::spare(place, arguments.samples.iter().flat_map(|(_, data)| inputs::paths(data)))?;
    }
    let contents = [imported.source.as_bytes(), &imported.weights].into_iter().chain(imported.embeddings.as_deref());
    files.iter_mut().zip(contents).try_for_each(|(file, bytes)| file.append(bytes))?;
    commit(files)?;

    imported.notes.iter().for_each(|text| note(format_args!("note: {text}")));
    let mut report = Report::default();
    for (field, path) in places {
        report.field(field, path.display().to_string());
        report.fact(field, path.display().to_string());
    }
    let mut names = json!({"inputs": {}, "outputs": {}});
    for (field, ports) in [("inputs", &imported.inputs), ("outputs", &imported.outputs)] {
        for port in ports {
            names[field][&port.name] = port.model_name.clone().into();
            report.fact(field, port.to_string());
        }
    }
    report.field("names", names);
    report.print(json)
}
