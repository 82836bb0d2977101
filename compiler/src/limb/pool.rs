//! The memory pool: liveness gives each buffer, and each call's frame, a place in its function's frame.
//!
//! Reuse makes edges, and the parts of a [`Stage`] rely on them. What lives within one part lies in a lane that the next
//! takes over, so the parts run in turn, and overwrite dead limbs while those are still in the cache.
//!
//! In an overlapped stage, the results of conversions have two more lanes, which the parts use alternately. So one
//! part's conversions and transforms run beside the products of the part before, but no earlier. An overlapped stage of
//! one part frees nothing until it ends, so that its independent launches stay independent.
//!
//! What a collective sends is kept through the tasks after it, which could otherwise not run beside it.

use super::arena::{Span, pack};
use super::{BufferId, Function, Operand, Stage, Step, Task, Work};

/// What a collective sends is kept through at most this many launches, which are enough to outlast it.
const MOST_BESIDE: usize = 16;

pub(super) struct Placement {
    /// The first limb of each buffer that is not part of a result.
    pub buffers: Vec<usize>,
    /// For each step that is a call, the first limb of its frame.
    pub frames: Vec<usize>,
    pub size: usize,
}

/// `frames` has the frame size of each earlier function. Without `reuse`, nothing ever takes another's place.
pub(super) fn place(function: &Function, frames: &[usize], reuse: bool) -> Placement {
    let Lives { mut spans, buffers, calls } = Lives::new(function, frames, reuse);
    // For each span, the span that it lies in, which is itself or a lane, and its offset there.
    let mut hosts: Vec<_> = (0..spans.len()).map(|span| (span, 0)).collect();
    if reuse {
        function.stages.iter().for_each(|stage| make_lanes(function, stage, &mut spans, &mut hosts));
        let mut held: Vec<_> = (0..function.steps.len()).collect();
        for stage in function.stages.iter().filter(|stage| stage.overlapped) {
            if let [whole] = &stage.parts[..] {
                held[whole.clone()].fill(whole.end - 1);
            }
        }
        for (at, _) in function.steps.iter().enumerate().filter(|(_, step)| matches!(step.work, Work::Collective(_))) {
            let beside = |step: &&Step| matches!(step.work, Work::Tasks(_) | Work::Collective(_));
            held[at] += function.steps[at + 1..].iter().take_while(beside).take(MOST_BESIDE).count();
        }
        spans.iter_mut().for_each(|span| span.last = held[span.last]);
    } else {
        spans.iter_mut().for_each(|span| span.last = usize::MAX);
    }
    let (starts, size) = pack(&spans);
    let start = |span: Option<usize>| span.map_or(0, |span| starts[hosts[span].0] + hosts[span].1);
    Placement {
        buffers: buffers.into_iter().map(start).collect(),
        frames: calls.into_iter().map(start).collect(),
        size,
    }
}

struct Lives {
    /// The spans, in the order in which they begin.
    spans: Vec<Span>,
    /// The span of each buffer, and of each step's frame.
    buffers: Vec<Option<usize>>,
    calls: Vec<Option<usize>>,
}

impl Lives {
    fn new(function: &Function, frames: &[usize], in_place: bool) -> Self {
        let pooled = |buffer: &BufferId| function.buffers[buffer.index()].home.is_none();
        let mut unread = vec![0usize; function.buffers.len()];
        let mut last_read = vec![0; function.buffers.len()];
        for (at, step) in function.steps.iter().enumerate() {
            for buffer in step.reads() {
                unread[buffer.index()] += 1;
                last_read[buffer.index()] = at;
            }
        }
        let mut parts = vec![None; function.steps.len()];
        for part in function.stages.iter().filter(|stage| stage.parts.len() > 1).flat_map(|stage| &stage.parts) {
            parts[part.clone()].fill(Some(part));
        }

        let mut lives = Self { spans: Vec::new(), buffers: vec![None; function.buffers.len()], calls: Vec::new() };
        for (at, step) in function.steps.iter().enumerate() {
            // A span that would lie in a lane passes to no buffer that outlives its part.
            let may_pass = |span: Span, new: BufferId| {
                parts[at].is_none_or(|part| !part.contains(&span.first) || last_read[new.index()] < part.end)
            };
            let tasks: &[Task] = if let Work::Tasks(tasks) = &step.work { tasks } else { &[] };
            for (task, new) in tasks.iter().filter_map(|task| Some((task, task.writes().find(pooled)?))) {
                // In place: the store takes over a buffer whose last read is this task's.
                let dying = |(operand, read): (usize, &Operand)| {
                    let old = function.whole(&read.view).filter(|old| unread[old.index()] == 1)?;
                    let span = lives.buffers[old.index()]?;
                    (in_place && task.body.may_overwrite(operand) && may_pass(lives.spans[span], new)).then_some(span)
                };
                lives.buffers[new.index()] = task.operands.iter().enumerate().find_map(dying);
            }
            let mut begin = |limbs| {
                lives.spans.push(Span { limbs, first: at, last: at });
                lives.spans.len() - 1
            };
            let writes = step.writes();
            for buffer in writes.iter().copied().filter(pooled) {
                lives.buffers[buffer.index()]
                    .get_or_insert_with(|| begin(function.buffers[buffer.index()].limbs.len()));
            }
            lives.calls.push(if let Work::Call { function, .. } = step.work {
                Some(begin(frames[function]))
            } else {
                None
            });
            for buffer in writes {
                lives.buffers[buffer.index()]
                    .inspect(|&span| lives.spans[span].last = last_read[buffer.index()].max(at));
            }
            step.reads().iter().for_each(|buffer| unread[buffer.index()] -= 1);
        }
        lives
    }
}

/// Moves each span that lives within one part of the stage into a lane, which is a new span.
fn make_lanes(function: &Function, stage: &Stage, spans: &mut Vec<Span>, hosts: &mut [(usize, usize)]) {
    let [_, .., last] = &stage.parts[..] else { return };
    let lanes = spans.len();
    spans.extend([Span { limbs: 0, first: last.end - 1, last: 0 }; 3]);
    for (at, part) in stage.parts.iter().enumerate() {
        let [from, to] =
            [part.start, part.end].map(|step| spans[..hosts.len()].partition_point(|span| span.first < step));
        let local = (from..to).filter(|&span| spans[span].last < part.end);
        let (converted, others): (Vec<_>, Vec<_>) = local.partition(|&span| {
            stage.overlapped && matches!(function.steps[spans[span].first].work, Work::Convert { .. })
        });
        for (members, lane) in [(converted, lanes + at % 2), (others, lanes + 2)] {
            let (starts, size) = pack(&members.iter().map(|&span| spans[span]).collect::<Vec<_>>());
            spans[lane].limbs = spans[lane].limbs.max(size);
            for (span, start) in members.into_iter().zip(starts) {
                spans[lane].first = spans[lane].first.min(spans[span].first);
                spans[lane].last = spans[lane].last.max(spans[span].last);
                hosts[span] = (lane, start);
                spans[span].limbs = 0;
            }
        }
    }
}
