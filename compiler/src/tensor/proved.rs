//! Ranges that rest on no assumption and have no slack, for a program that is still being written.
//!
//! A guard lets an assumed value stray some way, so only these ranges may decide what a program is made of.

use cer_bundle::clear::{Binary, Op};

use super::interval::Interval;
use super::ranges::{clamped, range_of};
use super::{Def, Hint, Program, Range, ValueId};

#[derive(Default)]
pub struct Proved {
    ranges: Vec<Range>,
    /// For each node so far, whether it has no range, so that its entry means nothing.
    is_open: Vec<bool>,
}

impl Proved {
    /// It looks only at the nodes that are new since the last call.
    pub fn of(&mut self, program: &Program, value: ValueId) -> Option<&Range> {
        for id in (self.ranges.len()..=value.index()).map(ValueId::new) {
            self.is_open.push(false);
            let range = self.find(program, id);
            self.is_open[id.index()] = range.is_none();
            self.ranges.push(range.unwrap_or_else(|| Range::full(&[], Interval::point(0.0))));
        }
        self.known(value)
    }

    fn known(&self, value: ValueId) -> Option<&Range> {
        Some(&self.ranges[value.index()]).filter(|_| !self.is_open[value.index()])
    }

    fn find(&self, program: &Program, id: ValueId) -> Option<Range> {
        let node = &program[id];
        let between = |lo: &Range, hi: &Range| {
            let ends = lo.stretched(&node.shape).zip(hi.stretched(&node.shape));
            Range::collect(&node.shape, ends.map(|(lo, hi)| lo.hull(hi)))
        };
        let arguments: Vec<_> = node.def.arguments().iter().map(|&argument| self.known(argument)).collect();
        match &node.def {
            Def::Input(index) => {
                let input = &program.inputs[*index];
                Some(Range {
                    lo: input.lo.broadcast_to(&node.shape).into(),
                    hi: input.hi.broadcast_to(&node.shape).into(),
                })
            }
            Def::Mapped(_) | Def::Op(Op::Inverse, _) => None,
            Def::Hint(Hint::Bound, _) => {
                let bounds = between(arguments[1]?, arguments[2]?);
                Some(arguments[0].map_or(bounds.clone(), |own| clamped(own, &bounds, &bounds)))
            }
            Def::Hint(..) => arguments[0].cloned(),
            // No argument is open, so none is taken for thin.
            _ if arguments.iter().all(Option::is_some) => range_of(program, id, &self.ranges, &self.is_open).ok(),
            Def::Op(Op::Binary(Binary::Greater | Binary::Equal | Binary::Step) | Op::Argmax { .. }, _) => {
                Some(Range::full(&node.shape, Interval { lo: 0.0, hi: 1.0 }))
            }
            _ => None,
        }
    }
}
