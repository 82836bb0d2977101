//! Invariants: each buffer is written once, whole, by a step before any that reads it. A view's pieces are disjoint and
//! lie in their sources. The tasks of a launch share one valid body, and each has operands and scalars for exactly its
//! limbs. Calls agree with their functions, and every limb of every result is written.

use cer_bundle::Basis;
use cer_bundle::plan::{Op, Space};

use super::{Function, Module, Source, Step, Task, View, Work};

pub fn verify(module: &Module) -> Result<(), String> {
    for (index, function) in module.functions.iter().enumerate() {
        let mut written = vec![false; function.buffers.len()];
        for (at, step) in function.steps.iter().enumerate() {
            let ready = step.reads().iter().all(|buffer| written[buffer.index()]);
            let fresh = step.writes().iter().all(|buffer| !std::mem::replace(&mut written[buffer.index()], true));
            let views = step.views().into_iter().all(|view| is_sound(function, view));
            if !(ready && fresh && views && is_well_formed(&module.functions[..index], function, step)) {
                return Err(format!("in `{}`, step {at} breaks its rule", function.name));
            }
        }
        for (result, &limbs) in function.results.iter().enumerate() {
            let parts = function.buffers.iter().zip(&written).filter(|(buffer, written)| {
                **written && buffer.home.is_some_and(|home| home.space == Space::Result(result as u32))
            });
            if parts.map(|(buffer, _)| buffer.limbs).collect::<Basis>() != limbs {
                return Err(format!("`{}` does not write all of result {result}", function.name));
            }
        }
    }
    Ok(())
}

fn is_sound(function: &Function, view: &View) -> bool {
    let inside = |&(limbs, source): &(Basis, Source)| match source {
        Source::Buffer(buffer) => function.buffers[buffer.index()].limbs.covers(limbs),
        Source::Fixed(address) => address.layout.covers(limbs),
    };
    view.0.iter().all(inside) && view.0.iter().map(|piece| piece.0.len()).sum::<usize>() == view.limbs().len()
}

fn is_well_formed(callees: &[Function], function: &Function, step: &Step) -> bool {
    let limbs = |buffer: &super::BufferId| function.buffers[buffer.index()].limbs;
    let complete = |task: &Task| {
        let stores = task
            .accesses()
            .all(|(op, operand)| !matches!(op, Op::Store(..)) || function.whole(&operand.view).is_some());
        let counts = task.operands.len() == task.body.accesses().count() && task.scalars.len() == task.body.scalars();
        let operands = task.operands.iter().all(|operand| operand.view.limbs() == task.limbs);
        stores && counts && operands && task.scalars.iter().all(|words| words.len() == task.limbs.len())
    };
    match &step.work {
        Work::Tasks(tasks) => {
            tasks.first().is_some_and(|first| first.body.check().is_ok())
                && tasks.iter().all(|task| task.body == tasks[0].body && complete(task))
        }
        Work::Convert { conversions, .. } => conversions.iter().all(|(from, to)| (from.limbs() & limbs(to)).is_empty()),
        Work::Call { function, arguments, results, .. } => callees.get(*function).is_some_and(|callee| {
            arguments.iter().all(|view| view.0.len() == 1)
                && arguments.iter().map(View::limbs).eq(callee.arguments.iter().copied())
                && results.iter().map(limbs).eq(callee.results.iter().copied())
        }),
    }
}
