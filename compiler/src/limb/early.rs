//! Chooses the sums that vertical fusion must store.
//!
//! - The sum of a giant step, fused into the key switch that it is added to, would read every baby step again, long
//!   after they have left the cache. Made at once, it shares those reads with the other sums, and only its result waits.
//! - A sum of key products that nothing else uses is stored every few terms. Each piece then has room for its products,
//!   and for the same piece of the other polynomial, which has the same digits and plaintexts.

use std::ops::AddAssign;

use cer_bundle::plan::{Op, Space};

use super::{Address, Function, Module, Source, Work};
use crate::cost::Machine;

/// A sum with more loads than this is stored rather than put off, since to store it costs only a write and a read.
const MOST_LATE_LOADS: usize = 2;
/// A CPU finds a few loads still in its cache.
const MOST_LATE_LOADS_ON_CPU: usize = 12;
/// A piece of a sum ends once it reads this many keys and plaintexts. Two such pieces fit one kernel.
const PIECE: usize = 16;

/// Runs `fusion` with the chosen sums marked as results, so that it stores them.
pub fn keeping_sums(module: &mut Module, machine: &Machine, fusion: fn(&mut Module)) {
    let most_late = if machine.gpu.is_some() { MOST_LATE_LOADS } else { MOST_LATE_LOADS_ON_CPU };
    for function in &mut module.functions {
        for buffer in kept_sums(function, most_late) {
            let buffer = &mut function.buffers[buffer];
            buffer.home.get_or_insert(Address { space: Space::Frame, first: 0, layout: buffer.limbs });
        }
    }
    fusion(module);
    for buffer in module.functions.iter_mut().flat_map(|function| &mut function.buffers) {
        buffer.home.take_if(|home| home.space == Space::Frame);
    }
}

/// What a task reads once all that it alone uses is fused into it.
#[derive(Clone, Copy, Default)]
struct Reads {
    loads: usize,
    keys: usize,
    plaintexts: usize,
}

const STORED: Reads = Reads { loads: 1, keys: 0, plaintexts: 0 };

impl AddAssign for Reads {
    fn add_assign(&mut self, other: Self) {
        self.loads += other.loads;
        self.keys += other.keys;
        self.plaintexts += other.plaintexts;
    }
}

fn kept_sums(function: &Function, most_late: usize) -> Vec<usize> {
    let count = function.buffers.len();
    let mut readers = vec![0; count];
    function.steps.iter().flat_map(|step| step.reads()).for_each(|buffer| readers[buffer.index()] += 1);
    let mut stages = vec![0; count];
    let mut reads = vec![STORED; count];
    let mut kept = Vec::new();
    for step in &function.steps {
        let stage = step.reads().iter().map(|buffer| stages[buffer.index()]).max().unwrap_or(0);
        let Work::Tasks(tasks) = &step.work else {
            step.writes().iter().for_each(|buffer| stages[buffer.index()] = stage + 1);
            continue;
        };
        let mut own = Reads::default();
        for (op, operand) in tasks[0].reads() {
            own += match (op, operand.view.0[0].1) {
                (Op::Load(_), Source::Buffer(buffer)) if readers[buffer.index()] == 1 => {
                    let Reads { loads, keys, plaintexts } = reads[buffer.index()];
                    let is_late = stages[buffer.index()] < stage && loads > most_late;
                    if is_late || keys > 0 && plaintexts > 1 && keys + plaintexts >= PIECE {
                        kept.push(buffer.index());
                        STORED
                    } else {
                        reads[buffer.index()]
                    }
                }
                (_, Source::Fixed(Address { space: Space::Key(_), .. })) => Reads { keys: 1, ..Reads::default() },
                (Op::Plain(_), _) => Reads { plaintexts: 1, ..Reads::default() },
                _ => STORED,
            };
        }
        let own = if tasks[0].body.is_map() { own } else { STORED };
        step.writes().iter().for_each(|buffer| {
            stages[buffer.index()] = stage;
            reads[buffer.index()] = own;
        });
    }
    kept
}
