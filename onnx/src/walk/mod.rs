//! Runs a graph on terms. A node that is refused does not end the walk, so that one message can name them all.

mod control;
mod scan;
mod scope;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::batch::Trace;
use super::onnx::{Element, Store, proto, quoted, schedule};
use super::operators::{self, Node, Outcome};
use super::term::{Graph, Result};
use super::write::common_scope;
use scope::domain;
pub use scope::{Scope, Value, standard_opset};

/// Functions and branches, one inside another.
const MAX_DEPTH: usize = 48;
/// What a visit counts as against the graph's allowance, since functions can multiply them.
const VISIT_COST: usize = 16;

/// Its place in the walk, and a line of the message.
pub type Refusal = (usize, String);

pub struct Walk<'g> {
    graph: &'g Graph<'g>,
    store: &'g Store,
    functions: HashMap<[&'g str; 3], &'g proto::Function>,
    common_scope: &'g str,
    visits: usize,
    pub refusals: BTreeSet<Refusal>,
    pub trace: Vec<Trace>,
    /// Whether a node gave a secret of 16-bit floats.
    pub has_half_floats: bool,
}

impl<'g> Walk<'g> {
    pub fn new(graph: &'g Graph<'g>, store: &'g Store, model: &'g proto::Model) -> Self {
        let functions = model.functions.iter().map(|f| ([domain(&f.domain), &f.name, &f.overload], f)).collect();
        let names = model.graph.iter().flat_map(|graph| &graph.nodes).map(|node| node.name.as_str());
        let (refusals, trace, has_half_floats) = Default::default();
        Self { graph, store, functions, common_scope: common_scope(names), visits: 0, refusals, trace, has_half_floats }
    }

    /// Its outputs. An error is a fault of the whole file.
    pub fn graph(&mut self, graph: &'g proto::Graph, mut scope: Scope<'_, 'g>) -> Result<Vec<Value<'g>>> {
        if !graph.sparse_initializers.is_empty() {
            return Err("sparse weights are not supported".into());
        }
        self.spend(graph.initializers.len())?;
        scope.values.extend(graph.initializers.iter().map(|tensor| (tensor.name.as_str(), Value::Stored(tensor))));
        self.nodes(&graph.nodes, &graph.outputs.iter().map(|port| port.name.as_str()).collect::<Vec<_>>(), scope)
    }

    /// The allowance grows with the files that have been read.
    fn spend(&self, visits: usize) -> Result<()> {
        self.graph.allow(self.store.bytes());
        self.graph.spend(VISIT_COST * visits)
    }

    fn nodes(
        &mut self,
        nodes: &'g [proto::Node],
        outputs: &[&'g str],
        mut scope: Scope<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        if scope.depth > MAX_DEPTH {
            return Err("its functions or branches are nested too deeply".into());
        }
        let text = |node: &proto::Node| {
            let names = node.inputs.iter().chain(&node.outputs).chain([&node.name, &node.operator, &node.domain]);
            node.attributes.len() + names.map(|name| 1 + name.len() / 256).sum::<usize>()
        };
        self.spend(1 + outputs.len() + scope.attributes.len() + nodes.iter().map(text).sum::<usize>())?;
        let (order, needed) = schedule(nodes, outputs)?;
        for node in order {
            let origin = Rc::new(scope.origin(node, self.common_scope));
            let outer = self.graph.origin.replace(origin.clone());
            self.visits += 1;
            let inputs = node.inputs.iter().map(|name| scope.get(name)).collect::<Result<Vec<_>>>()?;
            let results = self.node(node, &inputs, &scope, &needed)?;
            self.spend(origin.description.len() / 64).map_err(|cause| format!("{}: {cause}", origin.description))?;
            scope.values.extend(node.outputs.iter().map(String::as_str).zip(results));
            self.graph.origin.replace(outer);
        }
        outputs.iter().map(|name| self.loaded(&scope.get(name)?)).collect()
    }

    /// A tensor of a type that has no numbers stays stored.
    fn loaded(&self, value: &Value<'g>) -> Result<Value<'g>> {
        let Value::Stored(stored) = *value else { return Ok(value.clone()) };
        let Ok(element) = Element::from_code(stored.element.into()) else { return Ok(value.clone()) };
        let tensor = self.store.tensor(stored)?;
        self.spend(0).map(|()| Value::Tensor(self.graph.named(tensor, Some(&stored.name)), element))
    }

    fn refuse(&mut self, cause: &str) {
        self.refusals.insert((self.visits, format!("{}: {cause}", self.graph.origin.borrow().description)));
    }

    /// A value for each of its outputs.
    fn node(
        &mut self,
        node: &'g proto::Node,
        inputs: &[Value<'g>],
        scope: &Scope<'_, 'g>,
        needed: &HashSet<&str>,
    ) -> Result<Vec<Value<'g>>> {
        let domain = domain(&node.domain);
        let name = node.operator.as_str();
        let operator = operators::find(domain, name);
        let function = self.functions.get(&[domain, name, &node.overload]);
        let secrets = inputs.iter().filter(|input| input.is_secret()).count();
        let mut results = match function.copied() {
            Some(function) if operator.is_none() => self.call(function, node, inputs, scope)?,
            _ if (domain, name) == ("", "Scan") => self.scan(node, inputs, scope)?,
            _ if (domain, name) == ("", "If") => self.branch(node, inputs, scope)?,
            _ if (domain, name) == ("", "Loop") => self.unroll(node, inputs, scope)?,
            _ => {
                let inputs = inputs.iter().map(|input| self.loaded(input)).collect::<Result<Vec<_>>>()?;
                self.operator(node, &inputs, scope, secrets > 0)
            }
        };
        let missing = node.outputs.iter().skip(results.len()).find(|name| needed.contains(name.as_str()));
        if let Some(missing) = missing.filter(|_| !results.is_empty()) {
            self.refuse(&format!("its output {} is not supported", quoted(missing)));
        }
        results.resize(node.outputs.len(), Value::Lost(secrets > 0 && name != "Shape" && name != "Size"));
        Ok(results)
    }

    /// The first few outputs, or none if the node or one before it is refused.
    fn operator(
        &mut self,
        node: &'g proto::Node,
        inputs: &[Value<'g>],
        scope: &Scope<'_, 'g>,
        secret: bool,
    ) -> Vec<Value<'g>> {
        let name = node.operator.as_str();
        let mut tensors = Vec::new();
        let mut fault = None;
        let mut lost = false;
        for input in inputs {
            match input {
                Value::Absent => tensors.push(None),
                &Value::Tensor(x, element) => tensors.push(Some((x, element))),
                Value::Sequence(items, element) if operators::takes_sequence(name) => {
                    tensors.extend(items.iter().map(|&item| Some((item, *element))));
                }
                Value::Sequence(..) => fault = Some("it cannot take a sequence".into()),
                Value::Stored(stored) => fault = Element::from_code(stored.element.into()).err(),
                Value::Lost(_) => lost = true,
            }
        }
        let element = tensors.first().copied().flatten().map_or(Element::F32, |(_, element)| element).into();
        let outputs = node.outputs.len() - node.outputs.iter().rev().take_while(|name| name.is_empty()).count();
        let graph = self.graph;
        let store = self.store;
        let opset = scope.opset;
        let n = Node {
            graph,
            store,
            operator: name,
            opset,
            inputs: tensors,
            attributes: scope.attributes(node),
            outputs,
            element,
        };
        let outcome = match operators::find(domain(&node.domain), name) {
            None => Err(operators::refusal(name).into()),
            Some(_) if lost => return Vec::new(),
            Some(operator) => fault.map_or_else(|| n.run(operator), Err),
        };
        match outcome.unwrap_or_else(|cause| Outcome::Refused(cause, None)) {
            Outcome::Tensors(results) => {
                self.trace.extend(results.iter().map(|&(result, _)| Trace::of(result)));
                self.has_half_floats |= secret && matches!(n.element.get(), Element::F16 | Element::Bf16);
                results.into_iter().map(|(x, element)| Value::Tensor(x, element)).collect()
            }
            Outcome::Sequence(items) => vec![Value::Sequence(items.into(), n.element.get())],
            Outcome::Refused(cause, stand_in) => {
                self.refuse(&cause);
                stand_in.map(|x| Value::Tensor(x, n.element.get())).into_iter().collect()
            }
        }
    }
}
