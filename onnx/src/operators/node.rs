//! A node as an operator's rule sees it: its inputs as terms, and its attributes checked.

use std::cell::Cell;

use cer_bundle::clear::shape::MAX_ELEMENTS;

use crate::onnx::{Element, Store, proto, quoted};
use crate::term::{Graph, Result, Term};

pub struct Node<'g> {
    pub graph: &'g Graph<'g>,
    pub store: &'g Store,
    pub operator: &'g str,
    pub opset: i64,
    pub inputs: Vec<Option<(Term<'g>, Element)>>,
    pub attributes: Vec<(&'g str, &'g proto::Attribute)>,
    pub outputs: usize,
    /// The type of its results: that of its first input, unless the rule sets another.
    pub element: Cell<Element>,
}

/// Counted from the end if it is negative.
pub fn axis_in(rank: usize, axis: i64) -> Result<usize> {
    let place = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    place.ok().filter(|&place| place < rank).ok_or_else(|| format!("a tensor of {rank} axes has no axis {axis}"))
}

pub fn axes_in(rank: usize, given: &[i64]) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &axis in given {
        match axis_in(rank, axis)? {
            axis if axes.contains(&axis) => return Err(format!("axis {axis} is named twice")),
            axis => axes.push(axis),
        }
    }
    Ok(axes)
}

/// Small enough that a product of two cannot overflow.
pub fn size(value: i64, least: usize, what: &str) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|size| (least..=MAX_ELEMENTS).contains(size));
    size.ok_or_else(|| format!("`{what}` cannot be {value}"))
}

pub fn unsupported<T>(attribute: &str, value: &str) -> Result<T> {
    Err(format!("its `{attribute}` is {}, which is not supported", quoted(value)))
}

impl<'g> Node<'g> {
    pub fn given(&self, at: usize) -> Option<Term<'g>> {
        Some(self.inputs.get(at).copied()??.0)
    }

    fn typed(&self, at: usize) -> Result<(Term<'g>, Element)> {
        self.inputs.get(at).copied().flatten().ok_or_else(|| format!("it lacks input {at}"))
    }

    pub fn input(&self, at: usize) -> Result<Term<'g>> {
        Ok(self.typed(at)?.0)
    }

    pub fn element_of(&self, at: usize) -> Result<Element> {
        Ok(self.typed(at)?.1)
    }

    /// An input with at least so many axes.
    pub fn ranked(&self, at: usize, least: usize) -> Result<Term<'g>> {
        let x = self.input(at)?;
        if x.rank() >= least { Ok(x) } else { Err(format!("input {at} needs {least} axes, but has {:?}", x.shape)) }
    }

    /// One or more.
    pub fn all(&self) -> Result<Vec<Term<'g>>> {
        (0..self.inputs.len().max(1)).map(|at| self.input(at)).collect()
    }

    pub fn constant(&self, at: usize, what: &str) -> Result<&'g [f64]> {
        let known = self.input(at)?.known().map(|known| known.data());
        known.ok_or_else(|| format!("its `{what}` depends on a secret, and must be constant"))
    }

    pub fn number(&self, at: usize, what: &str) -> Result<f64> {
        match self.constant(at, what)? {
            &[number] => Ok(number),
            numbers => Err(format!("its `{what}` has {} elements, and needs one", numbers.len())),
        }
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub fn list(&self, at: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.given(at) {
            Some(_) => Ok(Some(self.constant(at, name)?.iter().map(|&value| value as i64).collect())),
            None => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }

    pub fn required_list(&self, at: usize, name: &str) -> Result<Vec<i64>> {
        self.list(at, name)?.ok_or_else(|| format!("it lacks `{name}`"))
    }

    pub fn attribute(&self, name: &str, kind: i32) -> Result<Option<&'g proto::Attribute>> {
        match self.attributes.iter().find(|(own, _)| *own == name) {
            Some((_, found)) if found.kind != kind && found.kind != 0 => {
                Err(format!("its `{name}` has the wrong type"))
            }
            found => Ok(found.map(|&(_, attribute)| attribute)),
        }
    }

    pub fn maybe_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, 1)?.map(|attribute| attribute.float.into()))
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.maybe_float(name)?.unwrap_or(default))
    }

    pub fn maybe_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, 2)?.map(|attribute| attribute.int))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.maybe_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.maybe_int(name)?.ok_or_else(|| format!("it lacks `{name}`"))
    }

    /// A positive count, which is required unless it has a default.
    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        size(default.map_or_else(|| self.required_int(name), |default| self.int(name, default))?, 1, name)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    /// The attribute `axis`, in a tensor.
    pub fn axis(&self, x: Term, default: i64) -> Result<usize> {
        axis_in(x.rank(), self.int("axis", default)?)
    }

    pub fn text(&self, name: &str, default: &'g str) -> Result<&'g str> {
        let text = self.attribute(name, 3)?.map_or(Ok(default), |attribute| str::from_utf8(&attribute.text));
        text.map_err(|_| format!("its `{name}` is not text"))
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Term<'g>>> {
        let Some(stored) = self.attribute(name, 4)?.and_then(|found| found.tensor.as_deref()) else { return Ok(None) };
        self.element.set(Element::from_code(stored.element.into())?);
        Ok(Some(self.graph.named(self.store.tensor(stored)?, None)))
    }

    /// As a vector.
    pub fn floats(&self, name: &str) -> Result<Option<Term<'g>>> {
        self.attribute(name, 6)?.map(|found| self.graph.vector(found.floats.iter().map(|&x| x.into()))).transpose()
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'g [i64]>> {
        Ok(self.attribute(name, 7)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn texts(&self, name: &str) -> Result<&'g [Vec<u8>]> {
        Ok(self.attribute(name, 8)?.map_or(&[], |attribute| &attribute.texts))
    }

    /// A vector that may have any type: the first attribute whose name starts so, and that is not empty.
    pub fn values(&self, stem: &str) -> Result<Option<(Vec<f64>, Element)>> {
        for (_, own) in self.attributes.iter().filter(|(name, _)| name.starts_with(stem)) {
            let found = match own.tensor.as_deref() {
                Some(stored) => {
                    (self.store.tensor(stored)?.data().to_vec(), Element::from_code(stored.element.into())?)
                }
                None if !own.texts.is_empty() => (self.store.words(&own.texts), Element::Text),
                None if !own.ints.is_empty() => (own.ints.iter().map(|&x| x as f64).collect(), Element::I64),
                None => (own.floats.iter().map(|&x| x.into()).collect(), Element::F32),
            };
            if !found.0.is_empty() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn required_values(&self, stem: &str) -> Result<(Vec<f64>, Element)> {
        self.values(stem)?.ok_or_else(|| format!("it lacks `{stem}`"))
    }

    /// So many sizes of at least `least`, which is also their default.
    pub fn sizes(&self, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
        match self.ints(name)? {
            None | Some([]) => Ok(vec![least; count]),
            Some(given) if given.len() == count => given.iter().map(|&value| size(value, least, name)).collect(),
            Some(given) => Err(format!("its `{name}` has {} numbers, and needs {count}", given.len())),
        }
    }
}
