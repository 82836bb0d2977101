//! A `Scan` whose state never changes, as in scikit-learn's distances. Its passes are independent, so they become one more axis.

use std::collections::HashMap;

use cer_bundle::clear::{Move, Op};

use super::{Scope, Value, Walk};
use crate::onnx::proto;
use crate::term::{Result, Step, Term, needed, pointwise};

impl<'g> Walk<'g> {
    /// The inputs are the state, and then the stacks of items. It gives no value if it is refused.
    pub(super) fn scan(
        &mut self,
        node: &'g proto::Node,
        inputs: &[Value<'g>],
        scope: &Scope<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        let attributes = scope.attributes(node);
        let stacks =
            attributes.iter().find(|(name, _)| *name == "num_scan_inputs").map_or(0, |(_, own)| own.int as usize);
        let is_plain = scope.opset > 8 && attributes.iter().all(|(_, own)| own.ints.iter().all(|&number| number == 0));
        let mut given = inputs.iter().map(|input| self.loaded(input)).collect::<Result<Vec<_>>>()?;
        let state = given.len().saturating_sub(stacks);
        let mut stacked = HashMap::new();
        for value in &mut given[state..] {
            if let Value::Tensor(stack, _) = value
                && stack.rank() > 0
            {
                let item = self.graph.unknown(stack.shape[1..].into())?;
                stacked.insert(item.index, std::mem::replace(stack, item));
            }
        }
        let passes = stacked.values().map(|stack| stack.shape[0]).max();
        let is_even = stacked.len() == stacks && stacked.values().all(|stack| Some(stack.shape[0]) == passes);
        let results = match passes.filter(|_| is_plain && is_even) {
            _ if given.iter().any(|value| matches!(value, Value::Lost(_))) => return Ok(Vec::new()),
            Some(passes) => {
                let results = self.subgraph(node, "body", given.clone(), scope)?;
                let lifted = |(at, result): (usize, &Value<'g>)| match (result, given.get(at).filter(|_| at < state)) {
                    (Value::Tensor(new, _), Some(Value::Tensor(old, _))) if new.matches(*old) => Ok(result.clone()),
                    (&Value::Tensor(item, element), None) => {
                        Ok(Value::Tensor(lift(item, passes, &mut stacked)?, element))
                    }
                    (Value::Lost(_), _) => Ok(result.clone()),
                    _ => Err("its state changes from pass to pass".to_owned()),
                };
                results.iter().enumerate().map(lifted).collect()
            }
            None => Err("it must go forwards along the first axes of some tensors".into()),
        };
        Ok(results.inspect_err(|cause| self.refuse(cause)).unwrap_or_default())
    }
}

/// The item of every pass, along a new first axis. `stacked` has that of each term that differs between passes.
fn lift<'g>(item: Term<'g>, passes: usize, stacked: &mut HashMap<usize, Term<'g>>) -> Result<Term<'g>> {
    let wide = |shape: &[usize]| [&[passes], shape].concat();
    for (term, _) in needed([item], |term| term).into_values() {
        if term.arguments.iter().all(|argument| !stacked.contains_key(&argument.index)) {
            continue;
        }
        let aligned = |argument: &Term<'g>| match stacked.get(&argument.index) {
            Some(stack) => stack.regroup(1, 1, &vec![1; term.rank().saturating_sub(argument.rank())]),
            None => Ok(*argument),
        };
        let arguments = term.arguments.iter().map(aligned).collect::<Result<Vec<_>>>()?;
        let stack = match &term.step {
            Step::Op(Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Pow | Op::Neg | Op::Unary(_) | Op::Binary(_)) => {
                pointwise(term.step.clone(), &arguments)
            }
            Step::Reduce(fold, axes) => {
                arguments[0].reduce(*fold, &axes.iter().map(|axis| axis + 1).collect::<Vec<_>>())
            }
            Step::Op(Op::Move(Move::Reshape { shape })) => arguments[0].reshape(&wide(shape)),
            Step::Op(Op::Move(Move::Broadcast { shape })) => arguments[0].broadcast(&wide(shape)),
            _ => Err("its body may have only arithmetic, reductions and reshapes".into()),
        };
        stacked.insert(term.index, stack?);
    }
    stacked.get(&item.index).map_or_else(|| item.broadcast(&wide(item.shape())), |&stack| Ok(stack))
}
