//! Gives each value a slot of the scratchpad, and adds the loads and the spills. A slot holds half a word of each of a
//! limb's coefficients. What is needed last is evicted first, and the slot that has been idle longest is taken first, so that
//! loads can run ahead.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use cer_hardware::isa::Opcode;

use super::emit::{Emitter, MOST_TERMS};
use super::program::{Home, Operand, Operation, Program};

/// What the largest operation reads and writes.
pub(super) const LEAST_SLOTS: usize = 2 * (2 * MOST_TERMS + 2);
/// One in so many of the other slots is kept free.
const RESERVE: usize = 3;
/// So many transforms keep the network busy, so each lasts as long as they all take.
const IN_FLIGHT: u64 = 3;
const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Value {
    slot: Option<u32>,
    /// The home that has a copy.
    spilled: Option<u32>,
    next_use: u32,
    /// About when it has been written, and when its last reader so far has finished, in passes over a limb.
    ready: u64,
    idle: u64,
}

struct Allocator<'a> {
    homes: &'a [Option<u32>],
    values: Vec<Value>,
    /// By next use.
    resident: BTreeSet<(u32, usize)>,
    /// By when they are idle.
    free: BinaryHeap<Reverse<(u64, u32)>>,
    free_in_hbm: VecDeque<u32>,
    out: Program,
}

/// The same program, on so many slots.
pub(super) fn allocate(Emitter { mut program, values: homes, .. }: Emitter, slots: usize, log_n: u32) -> Program {
    // For each operand, the next operation after its own that reads its value.
    let mut next_uses = vec![NEVER; program.operands.len()];
    let mut firsts = vec![NEVER; homes.len()];
    for (index, operation) in program.operations.iter().enumerate().rev() {
        for at in operation.span() {
            next_uses[at] = program.operands[at].limb().map_or(NEVER, |value| firsts[value]);
        }
        program.reads(operation).for_each(|value| firsts[value] = index as u32);
    }
    let out = Program {
        cores: std::mem::take(&mut program.cores),
        homes: std::mem::take(&mut program.homes),
        ..Program::default()
    };
    let mut own = Allocator {
        homes: &homes,
        values: vec![Value::default(); homes.len()],
        resident: BTreeSet::new(),
        free: (0..slots as u32).map(|slot| Reverse((0, slot))).collect(),
        free_in_hbm: VecDeque::new(),
        out,
    };
    let mut clock = 0;
    for operation in &program.operations {
        let operands = &program.operands[operation.span()];
        let limbs =
            || operands.iter().zip(&next_uses[operation.span()]).filter_map(|(own, &next)| Some((own.limb()?, next)));
        limbs().for_each(|(value, _)| _ = own.resident.remove(&(own.values[value].next_use, value)));
        let needed = limbs().filter(|&(value, _)| own.values[value].slot.is_none()).count();
        while own.free.len() < needed + (slots - LEAST_SLOTS) / RESERVE && own.evict() {}
        limbs().for_each(|(value, _)| own.place(value));

        let slot =
            |&operand: &Operand| operand.limb().and_then(|value| own.values[value].slot).map_or(operand, Operand::Limb);
        own.out.operations.push(Operation { first: own.out.operands.len() as u32, ..*operation });
        own.out.operands.extend(operands.iter().map(slot));
        let (passes, stretch) = match operation.opcode {
            Opcode::Forward | Opcode::Inverse => (log_n.into(), IN_FLIGHT),
            _ => (u64::from(operation.inputs / 2), 1),
        };
        let end =
            program.reads(operation).map(|value| own.values[value].ready).fold(clock, u64::max) + passes * stretch;
        clock += passes;
        program.writes(operation).for_each(|value| own.values[value].ready = end);
        limbs().for_each(|(value, _)| own.values[value].idle = own.values[value].idle.max(end));
        limbs().for_each(|(value, next_use)| own.release(value, next_use));
    }
    own.out
}

impl Allocator<'_> {
    fn evict(&mut self) -> bool {
        let Some((_, index)) = self.resident.pop_last() else { return false };
        let value = &mut self.values[index];
        let slot = value.slot.take().expect("it is resident");
        if self.homes[index].is_none() && value.spilled.is_none() {
            let copy = self.free_in_hbm.pop_front().unwrap_or_else(|| {
                self.out.homes.push(Home::Spill);
                self.out.homes.len() as u32 - 1
            });
            value.spilled = Some(copy);
            self.out.push_transfer(Opcode::Store, Operand::Limb(slot), copy);
        }
        self.free.push(Reverse((value.idle, slot)));
        true
    }

    /// Gives a value a slot, and fetches it unless it is yet to be written.
    fn place(&mut self, index: usize) {
        let value = &mut self.values[index];
        if value.slot.is_none() {
            let slot = Operand::Limb(*value.slot.insert(self.free.pop().expect("room was made").0.1));
            if let Some(home) = self.homes[index].or(value.spilled) {
                self.out.push_transfer(Opcode::Load, slot, home);
            }
        }
    }

    fn release(&mut self, index: usize, next_use: u32) {
        let value = &mut self.values[index];
        value.next_use = next_use;
        if next_use == NEVER {
            self.free.extend(value.slot.take().map(|slot| Reverse((value.idle, slot))));
            self.free_in_hbm.extend(value.spilled.take());
        } else {
            self.resident.insert((next_use, index));
        }
    }
}
