//! The memory pool: liveness gives each buffer, and each call's frame, a place in its function's frame.

use std::collections::BTreeMap;

use super::{Function, Task, Work};

pub(super) struct Placement {
    /// The first limb of each buffer that is not part of a result.
    pub buffers: Vec<usize>,
    /// For each step that is a call, the first limb of its frame.
    pub frames: Vec<usize>,
    pub size: usize,
}

#[derive(Default)]
struct Arena {
    /// The length of each hole, by its start. No two touch.
    holes: BTreeMap<usize, usize>,
    size: usize,
}

impl Arena {
    /// The smallest hole that fits; or else the end, from the hole there if there is one.
    fn take(&mut self, limbs: usize) -> usize {
        let fitting = self.holes.iter().filter(|(_, length)| **length >= limbs).min_by_key(|(_, length)| **length);
        let last = self.holes.last_key_value().filter(|(start, length)| *start + *length == self.size);
        let (start, length) = fitting.or(last).map_or((self.size, 0), |(&start, &length)| (start, length));
        self.holes.remove(&start);
        self.size = self.size.max(start + limbs);
        self.give(start + limbs, length.saturating_sub(limbs));
        start
    }

    fn give(&mut self, start: usize, limbs: usize) {
        if limbs > 0 {
            let length = limbs + self.holes.remove(&(start + limbs)).unwrap_or(0);
            match self.holes.range_mut(..start).next_back().filter(|(before, length)| *before + **length == start) {
                Some((_, before)) => *before += length,
                None => _ = self.holes.insert(start, length),
            }
        }
    }
}

/// `frames` has the frame size of each earlier function. Without `reuse`, nothing ever takes another's place.
pub(super) fn place(function: &Function, frames: &[usize], reuse: bool) -> Placement {
    let pooled = |buffer: &super::BufferId| function.buffers[buffer.index()].home.is_none();
    let limbs = |buffer: super::BufferId| function.buffers[buffer.index()].limbs.len();
    let mut unread = vec![0usize; function.buffers.len()];
    function.steps.iter().flat_map(|step| step.reads()).for_each(|buffer| unread[buffer.index()] += 1);

    let (mut arena, mut starts) = (Arena::default(), vec![None; function.buffers.len()]);
    let (mut buffers, mut calls) = (vec![0; function.buffers.len()], Vec::new());
    for step in &function.steps {
        let tasks: &[Task] = if let Work::Tasks(tasks) = &step.work { tasks } else { &[] };
        for task in tasks.iter().filter(|_| reuse) {
            // In place: the store takes over a buffer whose last read is this task's.
            let dying = |(operand, read): (usize, &super::Operand)| {
                let buffer = function.whole(&read.view).filter(|buffer| pooled(buffer) && unread[buffer.index()] == 1);
                buffer.filter(|_| task.body.may_overwrite(operand))
            };
            if let (Some(old), Some(new)) =
                (task.operands.iter().enumerate().find_map(dying), task.writes().find(pooled))
            {
                starts[new.index()] = starts[old.index()].take();
            }
        }
        for buffer in step.writes().into_iter().filter(pooled) {
            buffers[buffer.index()] = *starts[buffer.index()].get_or_insert_with(|| arena.take(limbs(buffer)));
        }
        let frame = if let Work::Call { function, .. } = step.work { frames[function] } else { 0 };
        let start = if frame > 0 { arena.take(frame) } else { 0 };
        calls.push(start);
        if reuse {
            arena.give(start, frame);
            step.reads().iter().for_each(|buffer| unread[buffer.index()] -= 1);
            for buffer in step.reads().into_iter().chain(step.writes()).filter(|buffer| unread[buffer.index()] == 0) {
                starts[buffer.index()].take().into_iter().for_each(|start| arena.give(start, limbs(buffer)));
            }
        }
    }
    Placement { buffers, frames: calls, size: arena.size }
}
