//! Data that a program holds in memory.

use std::collections::BTreeMap;

use super::{Wanted, place, table};
use crate::clear::Tensor;
use crate::clear::shape::unravel;

#[derive(Clone)]
pub struct Frame {
    pub values: Tensor,
    /// A name for each place on the last axis, or none.
    pub columns: Vec<String>,
    /// The elements that are text, by their places in row-major order. Their values mean nothing.
    pub texts: BTreeMap<usize, String>,
}

impl From<Tensor> for Frame {
    fn from(values: Tensor) -> Self {
        Self { values, columns: Vec::new(), texts: BTreeMap::new() }
    }
}

impl Frame {
    /// The numbers of the wanted columns, and the names of those.
    pub(super) fn read(&self, wanted: Wanted) -> table::Read {
        let Self { values, columns, texts } = self;
        let mut shape = values.shape().to_vec();
        let width = shape.last().copied().unwrap_or(1).max(1);
        let is_by_name = !columns.is_empty() && !wanted.columns.is_empty();
        let picked = if is_by_name { table::positions(columns, wanted.columns)? } else { (0..width).collect() };
        if let Some(last) = shape.last_mut().filter(|_| is_by_name) {
            *last = picked.len();
        }
        let sources = (0..values.len()).step_by(width).flat_map(|row| picked.iter().map(move |column| row + column));
        let number = |(element, source): (usize, usize)| {
            let cells = wanted.at(element);
            let value = values.data()[source];
            let Some(text) = texts.get(&source) else {
                return Ok(cells.missing.filter(|_| value.is_nan()).unwrap_or(value));
            };
            let column =
                columns.get(source % width).map_or(String::new(), |name| format!(" ({})", super::quoted(name)));
            cells.place(text).map_err(|cause| format!("{}{column}: {cause}", place(&unravel(source, values.shape()))))
        };
        let data = sources.enumerate().map(number).collect::<Result<_, _>>()?;
        Ok((Tensor::new(shape, data), if is_by_name { wanted.columns.into() } else { columns.clone() }))
    }
}
