//! Cuts a body at its transform. The parts meet in the thread's work limb, which stays in L2.

use cer_bundle::plan::{Body, Direction, Matrix, Op, Value};

/// Ops without a transform, whose values count from its own start.
pub(super) type Stage = Vec<Op>;

pub(super) struct Phases {
    pub before: Option<usize>,
    /// With the operands that it reads and writes.
    pub transform: Option<(Direction, usize, usize)>,
    pub after: Option<usize>,
    /// A matrix product has none of the others.
    pub matrix: Option<Matrix>,
}

impl Phases {
    /// Appends the body's stages to `stages`, and names them by position.
    pub(super) fn split(body: &Body, stages: &mut Vec<Stage>) -> Self {
        let mut add = |stage: Stage| {
            stages.push(stage);
            Some(stages.len() - 1)
        };
        let Some((at, direction)) = body.transform() else {
            let before = if body.is_map() { add(body.ops.clone()) } else { None };
            return Self { before, transform: None, after: None, matrix: body.matrix() };
        };
        let work = body.accesses().count() as u16;
        let head = &body.ops[..at];
        let input = body.ops[at].inputs()[0];
        let tail = &body.ops[at + 1..];
        let stored = head.iter().find_map(|op| match *op {
            Op::Store(operand, value) if value == input => Some(operand),
            _ => None,
        });
        let (before, from) = match (head, stored) {
            (&[Op::Load(operand)], _) => (None, operand),
            (_, Some(operand)) => (add(head.to_vec()), operand),
            (_, None) => (add([head, &[Op::Store(work, input)]].concat()), work),
        };
        let (after, to) = match *tail {
            [Op::Store(operand, _)] => (None, operand),
            _ => {
                let moved = tail.iter().map(|op| op.map_inputs(|value| Value(value.0 - at as u16)));
                (add([Op::Load(work)].into_iter().chain(moved).collect()), work)
            }
        };
        Self { before, transform: Some((direction, from.into(), to.into())), after, matrix: None }
    }
}
