//! A model's inputs as it gives them: their names and shapes, and the ranges that the user has given.

use std::collections::HashSet;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::clear::shape::checked_len;

use super::survey::Column;
use crate::onnx::{Element, proto, quoted};
use crate::term::Result;
use crate::write::Names;
use crate::{Range, Settings};

pub struct Input<'m> {
    pub name: String,
    pub model_name: &'m str,
    pub element: Element,
    /// `None` is the batch.
    pub axes: Vec<Option<usize>>,
    pub range: Option<[f64; 2]>,
    /// Whether that is not only the range of every input.
    pub has_own_range: bool,
    /// One for each place on its last axis, or none if the model has shown nothing of them.
    pub columns: Vec<Column>,
    /// The matrix in which the client looks it up.
    pub embeddings: Option<Arc<Tensor>>,
}

impl Input<'_> {
    pub fn shape(&self, batch: usize) -> Vec<usize> {
        self.axes.iter().map(|len| len.unwrap_or(batch)).collect()
    }

    /// The length of its last axis, unless that is the batch.
    pub fn width(&self) -> usize {
        self.axes.last().copied().flatten().unwrap_or(1)
    }

    /// Whether every element is 0 or 1.
    pub fn is_mask(&self) -> bool {
        !self.element.is_float() && self.range.is_some_and(|[lo, hi]| lo > -1.0 && hi < 2.0)
    }
}

/// Each axis's length, or its symbol. One with neither is called after its input and its place.
fn axes(port: &proto::Port) -> Result<(Element, Vec<std::result::Result<usize, String>>)> {
    let kind = port.kind.as_ref().and_then(|kind| kind.tensor.as_ref()).ok_or("it is not a tensor")?;
    let axis = |(at, axis): (usize, &proto::Axis)| match axis.len.map(usize::try_from) {
        Some(Ok(len)) => Ok(len),
        _ if axis.symbol.is_empty() || axis.symbol == "?" => Err(format!("{}.{at}", port.name)),
        _ => Err(axis.symbol.clone()),
    };
    let shape = kind.shape.as_ref().ok_or("the model does not give its shape")?;
    checked_len(&vec![1; shape.axes.len()])?;
    Ok((Element::from_code(kind.element.into())?, shape.axes.iter().enumerate().map(axis).collect()))
}

/// The inputs that no initializer fills, in order.
pub fn read<'m>(graph: &'m proto::Graph, settings: &Settings, names: &mut Names) -> Result<Vec<Input<'m>>> {
    let filled: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    let ports: Vec<_> = graph.inputs.iter().filter(|port| !filled.contains(&port.name)).collect();
    let of_input = |port: &proto::Port, cause: String| format!("input {}: {cause}", quoted(&port.name));
    let kinds = ports.iter().map(|port| axes(port).map_err(|cause| of_input(port, cause)));
    let kinds = kinds.collect::<Result<Vec<_>>>()?;

    let given = |symbol: &str| settings.axes.iter().rfind(|(name, _)| name == symbol).map(|&(_, len)| len);
    let mut symbols = HashSet::new();
    let mut batches = HashSet::new();
    for (_, axes) in &kinds {
        let mut own = axes.iter().filter_map(|axis| axis.as_ref().err());
        symbols.extend(own.clone());
        let named = own.find(|symbol| symbol.to_ascii_lowercase().contains("batch"));
        batches.extend(named.or(axes.first().and_then(|axis| axis.as_ref().err())));
    }
    if let Some((name, _)) = settings.axes.iter().find(|(name, _)| !symbols.contains(name)) {
        return Err(format!("no input has a symbolic axis {}", quoted(name)));
    }
    let mut open: Vec<_> = symbols.difference(&batches).filter(|symbol| given(symbol).is_none()).collect();
    if !open.is_empty() {
        open.sort();
        let flags: Vec<_> = open.iter().map(|symbol| quoted(&format!("--axis {symbol}=N"))).collect();
        return Err(format!("an axis other than the batch has no fixed length\nhelp: give {}", flags.join(" and ")));
    }

    let mut inputs = Vec::new();
    for (at, (port, (element, axes))) in ports.into_iter().zip(&kinds).enumerate() {
        let name = if at == 0 { "x".into() } else { names.port(&port.name, "x") };
        let axes =
            axes.iter().map(|axis| axis.as_ref().map_or_else(|symbol| given(symbol), |&len| Some(len))).collect();
        let (range, has_own_range, columns, embeddings) = Default::default();
        let input =
            Input { name, model_name: &port.name, element: *element, axes, range, has_own_range, columns, embeddings };
        if checked_len(&input.shape(1)).map_err(|cause| of_input(port, cause))? == 0 {
            return Err(of_input(port, format!("it is empty: its shape is {:?}", input.shape(1))));
        }
        inputs.push(input);
    }
    bound(&mut inputs, settings).map(|()| inputs)
}

/// The input that has this name in the model, or else in the program. `what` is given for it.
pub fn place(inputs: &[Input], name: &str, what: &str) -> Result<usize> {
    let by_model = inputs.iter().position(|input| input.model_name == name);
    by_model.or(inputs.iter().position(|input| input.name == name)).ok_or_else(|| {
        let known: Vec<_> = inputs.iter().map(|input| quoted(input.model_name)).collect();
        format!("{what} given for {}, but the inputs are: {}", quoted(name), known.join(", "))
    })
}

fn bound(inputs: &mut [Input], settings: &Settings) -> Result<()> {
    let mut own = vec![None; inputs.len()];
    let mut common = None;
    for Range { input, lo, hi } in &settings.ranges {
        if !(lo.is_finite() && hi.is_finite() && lo <= hi) {
            return Err(format!("the range {lo}..{hi} needs two finite ends, the lower first"));
        }
        let slot = input
            .as_ref()
            .map(|name| place(inputs, name, "a range is"))
            .transpose()?
            .map_or(&mut common, |at| &mut own[at]);
        if slot.replace([*lo, *hi]).is_some() {
            return Err(format!("two ranges are given for {}", input.as_deref().map_or("every input".into(), quoted)));
        }
    }
    for (at, (input, own)) in inputs.iter_mut().zip(own).enumerate() {
        let called_mask = at > 0 && !input.element.is_float() && input.model_name.to_ascii_lowercase().contains("mask");
        let own = match own {
            _ if input.element == Element::Bool => Some([0.0, 1.0]),
            None if called_mask => Some([0.0, 1.0]),
            _ => own,
        };
        input.has_own_range = own.is_some();
        input.range = own.or(common).filter(|_| input.element != Element::Text);
    }
    Ok(())
}
