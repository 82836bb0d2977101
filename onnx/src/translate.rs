//! From a decoded model to the whole program.

use std::collections::HashSet;

use cer_grammar::MAX_SOURCE_BYTES;

use super::batch::{self, Trace};
use super::inputs::{self, Declared, Input, survey};
use super::onnx::{Store, proto, quoted};
use super::operators::NEWEST_OPSET;
use super::outputs::{self, Output};
use super::term::{Graph, Result, Term};
use super::walk::{Scope, Value, Walk, standard_opset};
use super::write::{LENGTH, Names, Printer, Weights, declaration, number};
use super::{Imported, Port, Settings};

const DEFAULT_WITHIN: f64 = 1e-3;

pub struct Job<'m> {
    model: &'m proto::Model,
    graph: &'m proto::Graph,
    store: Store,
    settings: &'m Settings,
    inputs: Vec<Input<'m>>,
    /// Those that the inputs have taken.
    names: Names,
    opset: i64,
}

/// The model at one size of its batch.
pub struct Translation {
    /// The helper functions, the layers and the outputs, with each length between two [`LENGTH`]s.
    pub statements: String,
    pub weights: Weights,
    pub trace: Vec<Trace>,
    outputs: Vec<Port>,
    notes: Vec<String>,
}

fn refuse(lines: impl IntoIterator<Item = String>) -> String {
    let mut seen = HashSet::new();
    let lines: Vec<_> = lines.into_iter().filter(|line| seen.insert(line.clone())).collect();
    let count = if lines.len() == 1 { "a node".into() } else { format!("{} nodes", lines.len()) };
    format!("{count} cannot be imported\n  {}", lines.join("\n  "))
}

impl<'m> Job<'m> {
    pub fn new(model: &'m proto::Model, store: Store, settings: &'m Settings) -> Result<Self> {
        if let Some(within) = settings.within.filter(|within| !(within.is_finite() && *within > 0.0)) {
            return Err(format!("`within` must be positive, but this is {within}"));
        }
        if let Some(margin) = settings.margin.filter(|margin| !(0.0..=1e6).contains(margin)) {
            return Err(format!("`margin` must lie in 0 .. 1e6, but this is {margin}"));
        }
        if settings.weights_file.contains(|c: char| c == '"' || c.is_control()) {
            return Err(format!("a program cannot name the file {}", quoted(&settings.weights_file)));
        }
        let graph = model.graph.as_ref().expect("the decoder requires it");
        let mut names = Names::default();
        let opset = match standard_opset(&model.opsets) {
            None if graph.nodes.iter().any(|node| node.domain.is_empty()) => {
                return Err("this is not a whole ONNX model: it names no standard opset".into());
            }
            opset => opset.unwrap_or(NEWEST_OPSET),
        };
        Ok(Self { inputs: inputs::read(graph, settings, &mut names)?, model, graph, store, settings, names, opset })
    }

    pub fn finish(mut self) -> Result<Imported> {
        self.survey()?;
        let declared = &inputs::declare(&self.inputs, self.settings)?;
        let Translation { mut statements, mut weights, trace, outputs, mut notes } = self.translate(declared, 1)?;
        let mut batch = String::new();
        if declared.iter().any(|input| input.axes.contains(&None)) {
            batch = "const batch = 1\n".into();
            let probe = |at: usize| self.translate(declared, batch::PROBES[at]).ok();
            let probes = probe(0).and_then(|first| Some([first, probe(1)?]));
            match probes.and_then(|probes| Some((batch::generalize(&trace, &probes)?, probes))) {
                Some((general, [first, _])) => (statements, weights) = (general, first.weights),
                None => {
                    batch += "const only_one = assume(batch, 1, 1)\n";
                    notes.push("the program takes a batch of 1 only; `--axis` imports the model for another".into());
                }
            }
        }
        if self.opset > NEWEST_OPSET {
            notes.push(format!("opset {} is read as {NEWEST_OPSET}, the newest that this cer knows", self.opset));
        }
        if !self.settings.samples.is_empty() {
            let margin = self.settings.margin.unwrap_or(inputs::USUAL_MARGIN);
            notes.push(format!("each range is that of the samples, and {margin} times its width more at each end"));
        }
        let port =
            |own: &Declared| Port { name: own.name.clone(), model_name: own.model_name.clone(), shape: own.shape(1) };
        let declarations = declared.iter().map(declaration).collect::<Result<String>>()?;
        let source =
            format!("{}\n{declarations}\n{}", self.heading(&batch, &weights, &notes), statements.replace(LENGTH, ""));
        let tables = self.inputs.iter().filter_map(|input| Some((input.name.clone(), input.embeddings.clone()?)));
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("its program would have {} bytes, and one may have {MAX_SOURCE_BYTES}", source.len()));
        }
        Ok(Imported {
            source,
            weights: weights.into_bytes()?,
            embeddings: self.settings.client_embeds.then(|| Weights::file(tables)).transpose()?,
            inputs: declared.iter().map(port).collect(),
            outputs,
            notes,
            external_files: self.store.into_files(),
        })
    }

    fn heading(&self, batch: &str, weights: &Weights, notes: &[String]) -> String {
        let producer = if self.model.producer.is_empty() {
            String::new()
        } else {
            format!(" by {}", quoted(&self.model.producer))
        };
        let mut text = format!("# Imported from an ONNX model{producer}, of opset {}.\n", self.opset);
        text.extend(notes.iter().map(|note| format!("# Note: {note}.\n")));
        text += &format!("{batch}const tolerance = {}\n", number(self.settings.within.unwrap_or(DEFAULT_WITHIN)));
        if !weights.is_empty() {
            let file = self.settings.weights_file.replace('{', "{{").replace('}', "}}");
            text += &format!("const weights = \"{file}\"\n\nfn weight(name) {{ return load(weights, name) }}\n");
        }
        text
    }

    /// Runs the model once on inputs as it declares them, where the program's depend on what it does with those.
    fn survey(&mut self) -> Result<()> {
        let is_learned = self.graph.nodes.iter().any(|node| node.domain.ends_with(".ml"));
        let is_of_columns = is_learned || self.inputs.len() > 1 && !self.settings.samples.is_empty();
        if !is_of_columns && !self.settings.client_embeds {
            return Ok(());
        }
        let graph = &Graph::default();
        graph.allow(self.store.bytes());
        let [_, fed] = inputs::secrets(graph, &self.inputs, &[], 1)?;
        let (outputs, _) = Self::walk(self.model, &self.store, self.opset, &self.inputs, &fed, graph)?;
        let outputs: Vec<_> = outputs.iter().map(|output| output.term).collect();
        if self.settings.client_embeds {
            survey::embeddings(&mut self.inputs, &fed, &outputs)?;
        }
        if is_of_columns { survey::columns(&mut self.inputs, &fed, &outputs) } else { Ok(()) }
    }

    /// `fed` has the secret of each input.
    fn walk<'g>(
        model: &'g proto::Model,
        store: &'g Store,
        opset: i64,
        inputs: &[Input<'g>],
        fed: &[Term<'g>],
        graph: &'g Graph<'g>,
    ) -> Result<(Vec<Output<'g>>, Walk<'g>)> {
        let main = model.graph.as_ref().expect("the decoder requires it");
        let mut scope = Scope::new(opset);
        for (input, &secret) in inputs.iter().zip(fed) {
            let value = Value::Tensor(inputs::as_seen(input, secret, store)?, input.element);
            if scope.values.insert(input.model_name, value).is_some() {
                return Err(format!("two inputs are called {}", quoted(input.model_name)));
            }
        }
        let mut walk = Walk::new(graph, store, model);
        let values = walk.graph(main, scope)?;
        if !walk.refusals.is_empty() {
            return Err(refuse(walk.refusals.into_iter().map(|(_, line)| line)));
        }
        let output = |(port, value): (&'g proto::Port, Value<'g>)| match value {
            Value::Tensor(term, element) if term.len() > 0 => Ok(Output { model_name: &port.name, term, element }),
            _ => Err(format!("output {} is empty, or is not a tensor of numbers", quoted(&port.name))),
        };
        Ok((main.outputs.iter().zip(values).map(output).collect::<Result<_>>()?, walk))
    }

    fn translate(&self, declared: &[Declared], batch: usize) -> Result<Translation> {
        let graph = &Graph::default();
        graph.allow(self.store.bytes());
        let [secrets, fed] = inputs::secrets(graph, &self.inputs, declared, batch)?;
        let (outputs, walk) = Self::walk(self.model, &self.store, self.opset, &self.inputs, &fed, graph)?;
        let mut names = self.names.clone();
        let mut notes = Vec::new();
        let is_single = inputs::is_single(&self.inputs, self.settings);
        let outputs =
            outputs::arrange(&outputs, is_single, !self.settings.no_label, &self.store, &mut names, &mut notes)?;
        if walk.has_half_floats {
            notes.push("the model rounds to 16-bit floats as it computes, and the program does not".into());
        }
        let secrets: Vec<_> = secrets.into_iter().zip(declared.iter().map(|own| own.name.as_str())).collect();
        let (statements, weights) = Printer::new(names, &secrets).program(&outputs).map_err(refuse)?;
        let outputs = outputs.into_iter().map(|(_, port)| port).collect();
        Ok(Translation { statements, weights, trace: walk.trace, outputs, notes })
    }
}
