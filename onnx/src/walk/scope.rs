//! What the names in a graph, a function or a branch stand for.

use std::collections::HashMap;
use std::rc::Rc;

use crate::onnx::{Element, proto, quoted, tame};
use crate::term::{Origin, Result, Term};
use crate::write::label;

#[derive(Clone)]
pub enum Value<'g> {
    /// An optional input that was not given.
    Absent,
    Stored(&'g proto::Tensor),
    Tensor(Term<'g>, Element),
    Sequence(Rc<[Term<'g>]>, Element),
    /// What a refused node would have given, and whether that rests on a secret.
    Lost(bool),
}

impl Value<'_> {
    pub fn is_secret(&self) -> bool {
        match self {
            Self::Absent | Self::Stored(_) => false,
            Self::Tensor(x, _) => x.known().is_none(),
            Self::Sequence(..) => true,
            Self::Lost(secret) => *secret,
        }
    }
}

pub struct Scope<'s, 'g> {
    pub values: HashMap<&'g str, Value<'g>>,
    pub outer: Option<&'s Scope<'s, 'g>>,
    pub opset: i64,
    /// Those of the function's caller, then the defaults.
    pub attributes: Vec<(&'g str, &'g proto::Attribute)>,
    pub caller: Option<Rc<Origin>>,
    pub depth: usize,
}

pub fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

pub fn standard_opset(opsets: &[proto::Opset]) -> Option<i64> {
    opsets.iter().filter(|opset| domain(&opset.domain).is_empty()).map(|opset| opset.version).max()
}

impl<'g> Scope<'_, 'g> {
    pub fn new(opset: i64) -> Self {
        Self { values: HashMap::new(), outer: None, opset, attributes: Vec::new(), caller: None, depth: 0 }
    }

    pub fn get(&self, name: &str) -> Result<Value<'g>> {
        let found = std::iter::successors(Some(self), |scope| scope.outer).find_map(|scope| scope.values.get(name));
        let absent = name.is_empty().then_some(Value::Absent);
        absent.or(found.cloned()).ok_or_else(|| format!("nothing in it gives {}", quoted(name)))
    }

    pub fn attributes(&self, node: &'g proto::Node) -> Vec<(&'g str, &'g proto::Attribute)> {
        let resolve = |attribute: &'g proto::Attribute| match attribute.reference.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            wanted => Some((attribute.name.as_str(), self.attributes.iter().find(|(name, _)| *name == wanted)?.1)),
        };
        node.attributes.iter().filter_map(resolve).collect()
    }

    /// `common` begins the names of most nodes, and so says nothing.
    pub fn origin(&self, node: &proto::Node, common: &str) -> Origin {
        let (name, place) = match node.outputs.iter().find(|name| !name.is_empty()) {
            Some(output) if node.name.is_empty() => (output, format!("the node that gives {}", quoted(output))),
            _ => (&node.name, format!("node {}", quoted(&node.name))),
        };
        let operator = match domain(&node.domain) {
            "" => tame(&node.operator),
            domain => tame(&format!("{domain}.{}", node.operator)),
        };
        match &self.caller {
            Some(caller) => Origin {
                label: caller.label.clone(),
                description: format!("{place} ({operator}) in {}", caller.description),
            },
            None => Origin {
                label: label(name.strip_prefix(common).unwrap_or(name), &node.operator),
                description: format!("{place} ({operator})"),
            },
        }
    }
}
