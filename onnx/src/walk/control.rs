//! Functions are inlined, branches chosen and loops unrolled. Each gives no value if it is refused.

use super::scope::standard_opset;
use super::{Scope, Value, Walk};
use crate::onnx::{Element, proto};
use crate::term::{Result, Term, concat};

impl<'g> Walk<'g> {
    fn inner<'s>(&self, scope: &Scope<'_, 'g>) -> Scope<'s, 'g> {
        Scope { caller: Some(self.graph.origin.borrow().clone()), depth: scope.depth + 1, ..Scope::new(scope.opset) }
    }

    pub(super) fn call(
        &mut self,
        function: &'g proto::Function,
        node: &'g proto::Node,
        inputs: &[Value<'g>],
        scope: &Scope<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        self.spend(function.inputs.len() + function.defaults.len() + function.opsets.len())?;
        let mut inner = self.inner(scope);
        let given = inputs.iter().cloned().chain(std::iter::repeat(Value::Absent));
        inner.opset = standard_opset(&function.opsets).unwrap_or(scope.opset);
        inner.values = function.inputs.iter().map(String::as_str).zip(given).collect();
        inner.attributes = scope.attributes(node);
        inner.attributes.extend(function.defaults.iter().map(|attribute| (attribute.name.as_str(), attribute)));
        let outputs: Vec<_> = function.outputs.iter().take(node.outputs.len()).map(String::as_str).collect();
        self.nodes(&function.nodes, &outputs, inner)
    }

    /// The outputs of the graph in one of the node's attributes.
    pub(super) fn subgraph(
        &mut self,
        node: &'g proto::Node,
        name: &str,
        inputs: Vec<Value<'g>>,
        scope: &Scope<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        let attribute = scope.attributes(node).into_iter().find(|(own, _)| *own == name);
        let lacks = || format!("{} lacks `{name}`", self.graph.origin.borrow().description);
        let graph = attribute.and_then(|(_, attribute)| attribute.graph.as_deref()).ok_or_else(lacks)?;
        let values = graph.inputs.iter().map(|port| port.name.as_str()).zip(inputs).collect();
        self.graph(
            graph,
            Scope { values, outer: Some(scope), attributes: scope.attributes.clone(), ..self.inner(scope) },
        )
    }

    /// A number that steers the walk. An absent one is infinite.
    fn steering(&mut self, value: Option<&Value<'g>>) -> Result<Option<f64>> {
        let number = match self.loaded(value.unwrap_or(&Value::Absent))? {
            Value::Absent => Some(f64::INFINITY),
            Value::Tensor(x, _) => x.number(),
            Value::Lost(false) => return Ok(None),
            _ => None,
        };
        if number.is_none() {
            self.refuse("which of its steps are taken depends on a secret");
        }
        Ok(number)
    }

    pub(super) fn branch(
        &mut self,
        node: &'g proto::Node,
        inputs: &[Value<'g>],
        scope: &Scope<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        match self.steering(inputs.first())? {
            Some(0.0) => self.subgraph(node, "else_branch", Vec::new(), scope),
            Some(_) => self.subgraph(node, "then_branch", Vec::new(), scope),
            None => Ok(Vec::new()),
        }
    }

    /// The inputs are the most passes, a condition and the state. A pass gives a condition, the state, and an item for
    /// each of the other outputs.
    pub(super) fn unroll(
        &mut self,
        node: &'g proto::Node,
        inputs: &[Value<'g>],
        scope: &Scope<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        let (Some(most), Some(mut goes_on)) = (self.steering(inputs.first())?, self.steering(inputs.get(1))?) else {
            return Ok(Vec::new());
        };
        let mut state = inputs.get(2..).unwrap_or_default().to_vec();
        let mut items: Vec<Vec<(Term, Element)>> = vec![Vec::new(); node.outputs.len().saturating_sub(state.len())];
        for pass in (0u32..).map(f64::from).take_while(|&pass| pass < most) {
            if goes_on == 0.0 {
                break;
            }
            let given = [(pass, Element::I64), (1.0, Element::Bool)];
            let given = given.map(|(number, element)| Value::Tensor(self.graph.scalar(number), element));
            let results = self.subgraph(node, "body", [&given[..], &state].concat(), scope)?;
            let tensor =
                |result: &Value<'g>| if let &Value::Tensor(x, element) = result { Some((x, element)) } else { None };
            let new = results.get(1 + state.len()..).and_then(|new| new.iter().map(tensor).collect::<Option<Vec<_>>>());
            let Some(new) = new.filter(|_| self.refusals.is_empty()) else {
                if self.refusals.is_empty() {
                    self.refuse("its body gives too few tensors");
                }
                return Ok(Vec::new());
            };
            items.iter_mut().zip(new).for_each(|(items, item)| items.push(item));
            state = results[1..=state.len()].to_vec();
            if !matches!(inputs.get(1), None | Some(Value::Absent)) {
                let Some(condition) = self.steering(results.first())? else { return Ok(Vec::new()) };
                goes_on = condition;
            }
        }
        for items in items {
            let rows = items.iter().map(|(item, _)| item.regroup(0, 0, &[1])).collect::<Result<Vec<_>>>();
            match rows.and_then(|rows| concat(&rows, 0)) {
                Ok(stack) => state.push(Value::Tensor(stack, items[0].1)),
                Err(cause) => {
                    self.refuse(&cause);
                    return Ok(Vec::new());
                }
            }
        }
        Ok(state)
    }
}
