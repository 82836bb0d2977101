//! Appends nodes to a program, folding constants and sharing equal operations within a scope.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::clear::{Move, Op, Tensor};
use cer_bundle::interrupt::checkpoint;

use super::{Def, Hint, Kind, Node, Origin, Program, ScopeId, ValueId};

/// A constant becomes a node only when an operation that cannot be folded takes it.
#[derive(Clone, Debug)]
pub enum Operand {
    Const(Arc<Tensor>),
    /// A node whose value is public or secret.
    Value(ValueId),
}

impl Operand {
    pub fn scalar(value: f64) -> Self {
        Tensor::scalar(value).into()
    }

    /// A tensor whose elements are equal becomes a scalar, which is cheaper to keep and to multiply by.
    pub fn plain(tensor: &Tensor) -> Self {
        tensor.uniform().map_or_else(|| tensor.clone().into(), Self::scalar)
    }

    pub fn constant(&self) -> Option<&Arc<Tensor>> {
        match self {
            Self::Const(tensor) => Some(tensor),
            Self::Value(_) => None,
        }
    }

    pub fn value(&self) -> Option<ValueId> {
        match self {
            Self::Const(_) => None,
            Self::Value(value) => Some(*value),
        }
    }

    /// Whether this is a constant whose elements all equal `value`.
    pub fn is_all(&self, value: f64) -> bool {
        self.constant().is_some_and(|tensor| tensor.data().iter().all(|&element| element == value))
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self::Const(Arc::new(tensor))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Operator {
    Op(Op),
    Hint(Hint),
}

#[derive(Default)]
pub struct Builder {
    pub program: Program,
    /// The number of elements in all constant nodes.
    pub stored: usize,
    operations: HashMap<(ScopeId, Operator, Vec<ValueId>), ValueId>,
    constants_by_hash: HashMap<u64, ValueId>,
    /// Constant nodes by their tensor's address. A node keeps each of these tensors alive, so no address is reused.
    constants_by_address: HashMap<*const Tensor, ValueId>,
}

impl Builder {
    pub fn shape<'a>(&'a self, operand: &'a Operand) -> &'a [usize] {
        match operand {
            Operand::Const(tensor) => tensor.shape(),
            Operand::Value(value) => &self.program[*value].shape,
        }
    }

    pub fn kind(&self, operand: &Operand) -> Kind {
        operand.value().map_or(Kind::Const, |value| self.program[value].kind)
    }

    /// The shape of `op`'s result, or why it does not apply.
    pub fn result_shape(&self, op: &Op, arguments: &[&Operand]) -> Result<Vec<usize>, String> {
        op.shape(&arguments.iter().map(|argument| self.shape(argument)).collect::<Vec<_>>())
    }

    /// The node of an input that `program.inputs` already holds.
    pub fn input(&mut self, index: usize) -> Operand {
        let input = &self.program.inputs[index];
        let kind = if input.secret { Kind::Secret } else { Kind::Public };
        Operand::Value(self.push(Node {
            def: Def::Input(index),
            shape: input.shape.clone(),
            kind,
            origin: input.origin,
        }))
    }

    /// The node of weights that `program.mapped` already holds.
    pub fn mapped(&mut self, index: usize, origin: Origin) -> Operand {
        let shape = self.program.mapped[index].shape.clone();
        Operand::Value(self.push(Node { def: Def::Mapped(index), shape, kind: Kind::Public, origin }))
    }

    /// Panics on arguments that [`Builder::result_shape`] refuses.
    pub fn op(&mut self, op: Op, arguments: &[&Operand], origin: Origin) -> Operand {
        let constants: Option<Vec<&Tensor>> = arguments.iter().map(|a| a.constant().map(Arc::as_ref)).collect();
        if let Some(constants) = constants {
            return op.eval(&constants).into();
        }
        let shape = self.result_shape(&op, arguments).expect("the operation was validated");
        if let Some(simpler) = self.identity(&op, arguments, &shape) {
            return simpler;
        }
        self.share(Operator::Op(op), arguments, shape, origin)
    }

    /// The result, where algebra gives it with no work.
    fn identity(&self, op: &Op, arguments: &[&Operand], shape: &[usize]) -> Option<Operand> {
        let zeros = || Some(Tensor::full(shape, 0.0).into());
        let same = |x: &Operand| (self.shape(x) == shape).then(|| x.clone());
        match (op, arguments) {
            _ if shape.contains(&0) => zeros(),
            // x - x = 0 and 0 * x = 0
            (Op::Sub, [a, b]) if a.value() == b.value() => zeros(),
            (Op::Mul | Op::MatMul | Op::Conv2d { .. }, [a, b]) if a.is_all(0.0) || b.is_all(0.0) => zeros(),
            // Polynomials of degree 0.
            (Op::Pow, [_, exponent]) if exponent.is_all(0.0) => Some(Tensor::full(shape, 1.0).into()),
            (Op::Poly | Op::Chebyshev, [_, coeffs]) => {
                let (first, rest) = coeffs.constant()?.data().split_first()?;
                rest.iter().all(|&coeff| coeff == 0.0).then(|| Tensor::full(shape, *first).into())
            }
            // x + 0 = x - 0 = x * 1 = x ** 1 = x
            (Op::Add | Op::Sub, [x, b]) if b.is_all(0.0) => same(x),
            (Op::Add, [a, x]) if a.is_all(0.0) => same(x),
            (Op::Mul | Op::Pow, [x, b]) if b.is_all(1.0) => same(x),
            (Op::Mul, [a, x]) if a.is_all(1.0) => same(x),
            // Moves and sums that leave every element in its place.
            (Op::Move(Move::Reshape { .. } | Move::Broadcast { .. } | Move::Pad { .. } | Move::Concat { .. }), [x])
            | (Op::Move(Move::Rotate { by: 0, .. }) | Op::Sum { .. }, [x]) => same(x),
            (Op::Move(Move::Transpose { axes }), [x]) if axes.is_sorted() => same(x),
            _ => None,
        }
    }

    /// A hint on a constant says nothing, and only a secret can be bootstrapped or approximated.
    pub fn hint(&mut self, hint: Hint, arguments: &[&Operand], origin: Origin) -> Operand {
        let x = arguments[0];
        let least =
            if matches!(hint, Hint::Assume(_) | Hint::Guard(..) | Hint::Bound) { Kind::Public } else { Kind::Secret };
        if self.kind(x) < least {
            return x.clone();
        }
        self.share(Operator::Hint(hint), arguments, self.shape(x).to_vec(), origin)
    }

    fn share(&mut self, operator: Operator, arguments: &[&Operand], shape: Vec<usize>, origin: Origin) -> Operand {
        let kind = arguments.iter().map(|argument| self.kind(argument)).max().unwrap_or(Kind::Const);
        let values: Vec<_> = arguments.iter().map(|argument| self.materialize(argument, origin)).collect();
        let mut key = (origin.scope, operator, values.clone());
        if matches!(key.1, Operator::Op(Op::Add | Op::Mul)) {
            key.2.sort();
        }
        if let Some(&value) = self.operations.get(&key) {
            return Operand::Value(value);
        }
        let def = match &key.1 {
            Operator::Op(op) => Def::Op(op.clone(), values),
            Operator::Hint(hint) => Def::Hint(*hint, values),
        };
        let value = self.push(Node { def, shape, kind, origin });
        self.operations.insert(key, value);
        Operand::Value(value)
    }

    /// The operand's node. Equal constants share one, in whatever scope.
    pub fn materialize(&mut self, operand: &Operand, origin: Origin) -> ValueId {
        let tensor = match operand {
            Operand::Value(value) => return *value,
            Operand::Const(tensor) => tensor,
        };
        if let Some(&value) = self.constants_by_address.get(&Arc::as_ptr(tensor)) {
            return value;
        }
        let words = tensor.shape().iter().map(|&len| len as u64).chain(tensor.data().iter().map(|x| x.to_bits()));
        let hash = words.fold(1u64, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
        let known = self.constants_by_hash.get(&hash).copied();
        if let Some(value) = known.filter(|&value| self.program[value].constant() == Some(tensor)) {
            return value;
        }
        let shape = tensor.shape().to_vec();
        let value = self.push(Node { def: Def::Const(tensor.clone()), shape, kind: Kind::Const, origin });
        self.constants_by_hash.insert(hash, value);
        self.constants_by_address.insert(Arc::as_ptr(tensor), value);
        self.stored += tensor.len();
        value
    }

    fn push(&mut self, node: Node) -> ValueId {
        checkpoint();
        self.program.nodes.push(node);
        ValueId::new(self.program.nodes.len() - 1)
    }
}
