//! Finds the outputs that are only the `argmax` or the `argmin` of an earlier one. The client can work those out for nothing.

use cer_bundle::LabelSpec;
use cer_bundle::clear::{Move, Op};

use super::elaborator::Elaborator;
use crate::tensor::{Def, ValueId};

/// The index of the best in each row of some scores.
#[derive(Clone, Copy)]
pub struct Leader {
    pub scores: ValueId,
    pub len: usize,
    /// As in [`LabelSpec`].
    pub stride: usize,
    pub is_least: bool,
}

impl Elaborator {
    /// Where the value is such an index, or a constant's element at one. Scores on a grid may tie, and are left to the server.
    pub fn label(&mut self, name: &str, value: ValueId, within: f64) -> Option<LabelSpec> {
        self.grids.catch_up(&self.builder.program);
        let program = &self.builder.program;
        let mut index = value;
        let mut table = None;
        let Leader { scores, len, stride, is_least } = loop {
            if let Some(&leader) = self.leaders.get(&index) {
                break leader;
            }
            let Def::Op(op, arguments) = &program[index].def else { return None };
            let keeps_order = |shape: &[usize]| shape.iter().filter(|&&len| len > 1).count() <= 1;
            match op {
                Op::Move(Move::Reshape { .. }) => {}
                Op::Move(Move::Transpose { .. }) if keeps_order(&program[index].shape) => {}
                Op::Lookup if table.is_none() && program[index].shape[0] == 1 => {
                    table = program[arguments[1]].constant()
                }
                _ => return None,
            }
            index = arguments[0];
        };
        let classes = table.map_or_else(|| (0..len).map(|at| at as f64).collect(), |table| table.data().to_vec());
        (classes.len() == len && !self.grids.of(program, scores).is_whole()).then_some(())?;
        let scores = program.outputs.iter().position(|output| output.value == scores && output.label.is_none())?;
        Some(LabelSpec {
            name: name.into(),
            shape: program[value].shape.clone(),
            within,
            scores,
            stride,
            is_least,
            classes,
        })
    }
}
