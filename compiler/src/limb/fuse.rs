//! Joins tasks over the same limbs into one.

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::{Body, Direction, Op, Value};
use cer_kernels::MAX_TERMS;

use super::{BufferId, Operand, Task};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Expression<'a> {
    /// A load, a gather or a plaintext; the op's own number means nothing.
    Read(Op, &'a Operand),
    Scalar(&'a [u32]),
    Add(usize, usize),
    Sub(usize, usize),
    Neg(usize),
    Dot(Vec<(usize, usize)>),
    Transform(Direction, usize),
}

/// One task that does what `tasks` do in turn, and stores only the buffers that `keep` names.
///
/// What one task stores and a later one loads stays in a register. Equal reads are made once, and sums of products
/// become lazy sums. At most one task has a transform, and only its own result is used across it.
pub(super) fn fuse(tasks: &[&Task], keep: impl Fn(BufferId) -> bool) -> Task {
    let mut expressions = Vec::new();
    let mut stores = Vec::new();
    let mut known: HashMap<Expression, usize> = HashMap::default();
    for task in tasks {
        let mut values: Vec<usize> = Vec::new();
        for op in &task.body.ops {
            let of = |value: &Value| values[value.index()];
            let operand = |index: &u16| &task.operands[usize::from(*index)];
            let expression = match op {
                Op::Load(index) => Expression::Read(Op::Load(0), operand(index)),
                Op::Gather(index) => Expression::Read(Op::Gather(0), operand(index)),
                Op::Plain(index) => Expression::Read(Op::Plain(0), operand(index)),
                Op::Weighted(_) => unreachable!("a matrix product is never fused"),
                Op::Scalar(index) => Expression::Scalar(&task.scalars[usize::from(*index)]),
                Op::Add(a, b) => Expression::Add(of(a), of(b)),
                Op::Sub(a, b) => Expression::Sub(of(a), of(b)),
                Op::Neg(a) => Expression::Neg(of(a)),
                Op::Dot(terms) => Expression::Dot(terms.iter().map(|(a, b)| (of(a), of(b))).collect()),
                Op::Transform(direction, a) => {
                    known.clear();
                    Expression::Transform(*direction, of(a))
                }
                Op::Store(index, a) => {
                    known.insert(Expression::Read(Op::Load(0), operand(index)), of(a));
                    stores.extend(operand(index).view.buffers().all(&keep).then(|| (operand(index), of(a))));
                    values.push(of(a));
                    continue;
                }
            };
            values.push(*known.entry(expression).or_insert_with_key(|expression| {
                expressions.push(expression.clone());
                expressions.len() - 1
            }));
        }
    }

    let mut uses = vec![0; expressions.len()];
    for expression in &expressions {
        let inputs = match *expression {
            Expression::Read(..) | Expression::Scalar(_) => Vec::new(),
            Expression::Add(a, b) | Expression::Sub(a, b) => vec![a, b],
            Expression::Neg(a) | Expression::Transform(_, a) => vec![a],
            Expression::Dot(ref terms) => terms.iter().flat_map(|&(a, b)| [a, b]).collect(),
        };
        inputs.into_iter().for_each(|input| uses[input] += 1);
    }
    stores.iter().for_each(|&(_, value)| uses[value] += 1);
    let Task { limbs, spread, .. } = *tasks[0];
    let task = Task { limbs, spread, body: Body::default(), operands: Vec::new(), scalars: Vec::new() };
    let mut writer = Writer { expressions: &expressions, uses, written: HashMap::default(), task };
    let transform = expressions.iter().position(|expression| matches!(expression, Expression::Transform(..)));
    let (before, after): (Vec<_>, Vec<_>) =
        stores.into_iter().partition(|&(_, value)| transform.is_none_or(|at| value < at));
    before.into_iter().for_each(|(operand, value)| writer.store(operand, value));
    transform.into_iter().for_each(|at| _ = writer.value(at));
    after.into_iter().for_each(|(operand, value)| writer.store(operand, value));
    writer.task
}

/// Writes each expression just before its first use, which keeps few values live.
struct Writer<'a> {
    expressions: &'a [Expression<'a>],
    uses: Vec<usize>,
    written: HashMap<usize, Value>,
    task: Task,
}

impl Writer<'_> {
    fn push(&mut self, op: Op) -> Value {
        self.task.body.ops.push(op);
        Value(self.task.body.ops.len() as u16 - 1)
    }

    fn operand(&mut self, operand: &Operand) -> u16 {
        self.task.operands.push(operand.clone());
        self.task.operands.len() as u16 - 1
    }

    fn store(&mut self, operand: &Operand, expression: usize) {
        let value = self.value(expression);
        let op = Op::Store(self.operand(operand), value);
        self.push(op);
    }

    fn value(&mut self, expression: usize) -> Value {
        if let Some(&value) = self.written.get(&expression) {
            return value;
        }
        let op = match self.expressions[expression] {
            Expression::Read(Op::Gather(_), operand) => Op::Gather(self.operand(operand)),
            Expression::Read(Op::Plain(_), operand) => Op::Plain(self.operand(operand)),
            Expression::Read(_, operand) => Op::Load(self.operand(operand)),
            Expression::Scalar(words) => {
                self.task.scalars.push(words.into());
                Op::Scalar(self.task.scalars.len() as u16 - 1)
            }
            Expression::Sub(a, b) => Op::Sub(self.value(a), self.value(b)),
            Expression::Neg(a) => Op::Neg(self.value(a)),
            Expression::Transform(direction, a) => Op::Transform(direction, self.value(a)),
            Expression::Add(..) | Expression::Dot(_) => return self.sum(expression),
        };
        let value = self.push(op);
        *self.written.entry(expression).or_insert(value)
    }

    /// A sum, with the sums and products that only it uses, reduced as seldom as can be.
    fn sum(&mut self, root: usize) -> Value {
        let mut products = Vec::new();
        let mut others = Vec::new();
        let mut stack = vec![root];
        while let Some(at) = stack.pop() {
            match &self.expressions[at] {
                _ if at != root && self.uses[at] > 1 => others.push(at),
                &Expression::Add(a, b) => stack.extend([b, a]),
                Expression::Dot(terms) => products.extend(terms),
                _ => others.push(at),
            }
        }
        let mut total = None;
        let mut add =
            |writer: &mut Self, part| total = Some(total.map_or(part, |total| writer.push(Op::Add(total, part))));
        for terms in products.chunks(MAX_TERMS) {
            let terms = terms.iter().map(|&(a, b)| (self.value(a), self.value(b))).collect();
            let part = self.push(Op::Dot(terms));
            add(self, part);
        }
        for other in others {
            let part = self.value(other);
            add(self, part);
        }
        *self.written.entry(root).or_insert(total.expect("a sum has a term"))
    }
}

/// An estimate of the registers that a body needs for each word: the most values that outlive an op. A read that is
/// used once is made where it is used, and needs none.
pub(super) fn registers(body: &Body) -> usize {
    let mut uses = vec![Vec::new(); body.ops.len()];
    for (at, op) in body.ops.iter().enumerate() {
        op.inputs().iter().for_each(|value| uses[value.index()].push(at));
    }
    let mut live = vec![0; body.ops.len()];
    for (at, (op, uses)) in body.ops.iter().zip(&uses).enumerate() {
        if let (Some(&first), Some(&last)) = (uses.first(), uses.last()) {
            live[if op.inputs().is_empty() { first } else { at }..last].iter_mut().for_each(|count| *count += 1);
        }
    }
    live.into_iter().max().unwrap_or(0)
}

/// The values that a kernel may hold without spilling on a GPU or leaving L1 on a CPU.
pub(super) const MAX_REGISTERS: usize = 24;
pub(super) const MAX_OPERANDS: usize = 64;
