//! Decides where the [twins](crate::ckks::twins) of a lane are apart: from a product of secrets until the next rotation,
//! linear map or output, or a sum with twins that are joint.

use super::Packer;
use super::value::Packed;
use crate::ckks::Op;
use crate::graph::Id;

impl Packer<'_> {
    /// The tensor, ready for a product with a secret.
    pub(super) fn apart(&mut self, x: Packed) -> Packed {
        if self.has_joint_twins(&x) { Packed { factor: x.factor / 2.0, ..self.twice_real_part(x) } } else { x }
    }

    pub(super) fn has_joint_twins(&self, x: &Packed) -> bool {
        self.layouts.twins && x.blocks.iter().any(|block| !self.is_apart[block.node.index()])
    }

    /// Its twins are then apart, and it has no imaginary noise.
    pub(super) fn twice_real_part(&mut self, mut x: Packed) -> Packed {
        for block in &mut x.blocks {
            block.node = if self.layouts.twins && !self.is_apart[block.node.index()] {
                self.emit(Op::Part, &[block.node])
            } else {
                let conjugate = self.emit(Op::Conjugate, &[block.node]);
                self.emit(Op::Add, &[block.node, conjugate])
            };
        }
        x
    }

    pub(super) fn joint(&mut self, node: Id) -> Id {
        if self.is_apart[node.index()] { self.emit(Op::Join, &[node]) } else { node }
    }

    /// The arguments of an operation, joint where it then serves both twins at once, or where one of them is.
    pub(super) fn agreeing(&mut self, op: &Op, args: &[Id]) -> Vec<Id> {
        let has_joint = args.iter().any(|arg| !self.is_apart[arg.index()]);
        debug_assert!(!(self.layouts.twins && has_joint && matches!(op, Op::Mul | Op::Conjugate)));
        match has_joint || matches!(op, Op::Rotate(_) | Op::Linear(..)) {
            true => args.iter().map(|&arg| self.joint(arg)).collect(),
            false => args.into(),
        }
    }
}
