//! The program's inputs. Each is one of the model's, or a table that has several as its columns.

mod model;
mod ranges;
pub mod survey;

use cer_bundle::Domain;
use cer_bundle::data::{Data, Wanted, check_columns, sample_count};
pub use model::{Input, read};

use crate::Settings;
use crate::onnx::{Element, Store, quoted};
use crate::term::{Graph, Result, Step, Term, concat};

/// How many times its width the range of some samples grows at each end. On the Wisconsin table, one is too few.
pub const USUAL_MARGIN: f64 = 2.0;

const NARROW: f64 = 65536.0;

pub struct Declared {
    pub name: String,
    pub model_name: String,
    /// `None` is the batch.
    pub axes: Vec<Option<usize>>,
    pub domain: Domain,
    /// Whether it is declared `by float32`, since only trees use it.
    pub is_float32: bool,
    /// The names of its columns, or none.
    pub header: Vec<String>,
    /// The model's inputs that it holds.
    pub parts: Vec<usize>,
}

impl Declared {
    pub fn shape(&self, batch: usize) -> Vec<usize> {
        self.axes.iter().map(|len| len.unwrap_or(batch)).collect()
    }
}

/// Whether the program is for one sample, and so has no axis for the batch.
pub fn is_single(inputs: &[Input], settings: &Settings) -> bool {
    !settings.samples.is_empty() && inputs.iter().all(|input| input.axes.first() == Some(&None))
}

pub fn declare(inputs: &[Input], settings: &Settings) -> Result<Vec<Declared>> {
    let skipped = usize::from(is_single(inputs, settings));
    let mut samples = vec![None; inputs.len()];
    for (name, data) in &settings.samples {
        let are_columns = skipped == 1 && inputs.iter().all(|input| input.shape(1).iter().all(|&len| len == 1));
        let at = match name {
            Some(name) => model::place(inputs, name, "samples are")?,
            None if inputs.len() > 1 && are_columns && settings.samples.len() == 1 => {
                return table(inputs, data, settings).map(|table| vec![table]);
            }
            None => 0,
        };
        if samples.get_mut(at).ok_or("it has no input")?.replace(data).is_some() {
            return Err(format!("two sets of samples are given for {}", quoted(inputs[at].model_name)));
        }
    }
    let declared = |(at, input): (usize, &Input)| {
        let embedded = input.embeddings.iter().map(|table| Some(table.shape()[1]));
        let axes: Vec<_> = input.axes[skipped..].iter().copied().chain(embedded).collect();
        let width = axes.last().copied().flatten().unwrap_or(1);
        let columns: Vec<_> = (0..width).map(|column| (input, column)).collect();
        let (name, model_name) = (input.name.clone(), input.model_name.into());
        let declared = Declared {
            name,
            model_name,
            axes,
            domain: Domain::around(0.0),
            is_float32: false,
            header: Vec::new(),
            parts: vec![at],
        };
        bounded(declared, &columns, samples[at], settings)
    };
    inputs.iter().enumerate().map(declared).collect()
}

/// Inputs of one element each, as the columns of `x`. Those that the model does not use are left out.
fn table(inputs: &[Input], samples: &Data, settings: &Settings) -> Result<Declared> {
    let parts: Vec<_> = (0..inputs.len()).filter(|&at| inputs[at].columns.iter().any(|own| own.is_used)).collect();
    let header: Vec<String> = parts.iter().map(|&at| inputs[at].model_name.into()).collect();
    let columns: Vec<_> = parts.iter().map(|&at| (&inputs[at], 0)).collect();
    if parts.is_empty() {
        return Err("it uses none of its inputs".into());
    }
    let axes = vec![Some(parts.len())];
    let declared = Declared {
        name: "x".into(),
        model_name: "x".into(),
        axes,
        domain: Domain::around(0.0),
        is_float32: false,
        header,
        parts,
    };
    bounded(declared, &columns, Some(samples), settings)
}

/// With its domain, and the header of its samples. Each of `columns` is a model's input, and a place on its last axis.
fn bounded(
    mut declared: Declared,
    columns: &[(&Input, usize)],
    samples: Option<&Data>,
    settings: &Settings,
) -> Result<Declared> {
    let shape = declared.shape(1);
    let mut seen = Vec::new();
    if let Some(samples) = samples {
        let cells =
            columns.iter().map(|(input, at)| input.columns.get(*at).map(|own| own.cells.clone()).unwrap_or_default());
        let cells: Vec<_> = cells.collect();
        let of_samples = |cause| format!("the samples of `{}`: {cause}", declared.name);
        let wanted = Wanted { input: &declared.name, columns: &declared.header, cells: &cells };
        let (rows, header) = samples.read(wanted).map_err(of_samples)?;
        sample_count(rows.shape(), &shape).map_err(of_samples)?;
        let is_table = shape.iter().product::<usize>() == columns.len();
        seen = ranges::of_samples(&rows, &cells, columns.len(), is_table, settings.margin.unwrap_or(USUAL_MARGIN));
        if declared.header.is_empty() && is_table && !shape.is_empty() && check_columns(&header, &shape).is_ok() {
            declared.header = header;
        }
    }
    let column = |(at, &(input, own)): (usize, &(&Input, usize))| ranges::of_column(input, own, seen.get(at).copied());
    declared.domain = ranges::domain(columns.iter().enumerate().map(column).collect::<Result<_>>()?);
    let known = columns.iter().map(|(input, at)| input.columns.get(*at));
    let is_only_tested = known.clone().all(|own| own.is_some_and(|own| !own.is_computed_on));
    // Whole numbers in a narrow range are compared more cheaply as they are.
    let Domain { lo, hi, step, .. } = &declared.domain;
    let is_narrow = step.as_ref().is_some_and(|step| step.min() > 0.0) && hi.max() - lo.min() < NARROW;
    declared.is_float32 = is_only_tested && known.flatten().any(|own| own.is_used) && !is_narrow && !shape.is_empty();
    Ok(declared)
}

/// The secret of each declared input, and the one that each of the model's is made from. Any that is left out has its own.
pub fn secrets<'g>(
    graph: &'g Graph<'g>,
    inputs: &[Input],
    declared: &[Declared],
    batch: usize,
) -> Result<[Vec<Term<'g>>; 2]> {
    let mut fed = inputs.iter().map(|input| graph.unknown(input.shape(batch))).collect::<Result<Vec<_>>>()?;
    let mut terms = Vec::new();
    for own in declared {
        let term = graph.unknown(own.shape(batch))?;
        for (column, &at) in own.parts.iter().enumerate() {
            let part = if own.parts.len() > 1 { term.range(0, column, 1)? } else { term };
            let shape = inputs[at].shape(batch);
            fed[at] = match &inputs[at].embeddings {
                Some(table) => graph.make(Step::Tokens, &[graph.named(table.clone(), None), part], shape)?,
                None => part.reshape(&shape)?,
            };
        }
        terms.push(term);
    }
    Ok([terms, fed])
}

/// What the model sees of a secret: a mask's bits, or the strings that it is the indices of.
pub fn as_seen<'g>(input: &Input, secret: Term<'g>, store: &Store) -> Result<Term<'g>> {
    if input.element != Element::Text {
        return if input.is_mask() { secret.choose(1.0, 0.0) } else { Ok(secret) };
    }
    let strings = |at: usize, index: Term<'g>| {
        let names = input.columns.get(at).map_or(&[][..], |own| &own.cells.names);
        // Until the names are known, any one will do.
        let words = names.iter().map(|name| store.word(name)).chain(names.is_empty().then_some(0.0));
        secret.graph.vector(words)?.take(0, index)
    };
    if input.width() == 1 {
        return strings(0, secret);
    }
    let last = secret.rank() - 1;
    concat(&(0..input.width()).map(|at| strings(at, secret.range(last, at, 1)?)).collect::<Result<Vec<_>>>()?, last)
}
