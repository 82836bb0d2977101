//! The static schedule. The compute units, the network and HBM each take their next pass from any operation of a window
//! whose slots are ready. So one limb is permuted while the next is computed on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cer_hardware::isa::Opcode;
use cer_runtime::DeviceError;

use super::clock::unit;
use super::issue::Issuer;
use super::passes::Pass;
use super::program::Program;

/// How far ahead of the oldest unfinished operation the schedule looks.
const WINDOW: usize = 512;

/// An operation in the window.
#[derive(Clone, Default)]
struct Flight {
    waits: usize,
    followers: Vec<usize>,
    /// Those that have been issued.
    passes: usize,
    done: bool,
}

/// The operations that touched a slot or a home last.
#[derive(Clone, Default)]
struct Users {
    writer: Option<usize>,
    readers: Vec<usize>,
}

struct Window<'a, 'b> {
    program: &'a Program,
    stages: &'a [u32],
    issuer: &'a mut Issuer<'b>,
    flights: Vec<Flight>,
    users: Vec<Users>,
    oldest: usize,
    next: usize,
    /// Each operation that waits only for its operands, by the cycle in which they are ready.
    pending: BinaryHeap<Reverse<(u64, usize)>>,
    /// For each unit, those that wait only for it: the transforms first, and then the oldest.
    queues: [BinaryHeap<Reverse<(bool, usize)>>; 3],
}

/// Issues every pass of a program on so many slots, and then halts.
pub(super) fn run(program: &Program, slots: usize, stages: &[u32], issuer: &mut Issuer) -> Result<(), DeviceError> {
    let mut window = Window {
        program,
        stages,
        issuer,
        flights: vec![Flight::default(); WINDOW],
        users: vec![Users::default(); slots + program.homes.len()],
        oldest: 0,
        next: 0,
        pending: BinaryHeap::new(),
        queues: Default::default(),
    };
    let mut now = 1;
    while window.oldest < program.operations.len() {
        while window.next < program.operations.len().min(window.oldest + WINDOW) {
            window.admit();
        }
        window.wake(now);
        // One instruction issues in a cycle.
        let soonest = (0..window.queues.len()).filter_map(|unit| Some((window.free(unit)?, unit))).min();
        now = match soonest {
            Some((free, unit)) if free <= now => window.issue(unit, now).map(|()| now + 1)?,
            _ => {
                let ready = window.pending.peek().map(|next| next.0.0);
                soonest.map(|(free, _)| free).into_iter().chain(ready).min().expect("the oldest operation can go on")
            }
        };
    }
    issuer.halt()
}

impl Window<'_, '_> {
    fn pass(&self, index: usize) -> Option<Pass> {
        Pass::of(self.program, &self.program.operations[index], self.stages, self.flights[index % WINDOW].passes)
    }

    fn admit(&mut self) {
        let index = self.next;
        let operation = &self.program.operations[index];
        let mut earlier = Vec::new();
        for cell in self.program.reads(operation).chain(self.issuer.home(operation, Opcode::Load)) {
            earlier.extend(self.users[cell].writer);
            self.users[cell].readers.push(index);
        }
        for cell in self.program.writes(operation).chain(self.issuer.home(operation, Opcode::Store)) {
            earlier.extend(self.users[cell].writer.replace(index));
            earlier.append(&mut self.users[cell].readers);
        }
        earlier.retain(|&other| other >= self.oldest && other != index && !self.flights[other % WINDOW].done);
        earlier.iter().for_each(|other| self.flights[other % WINDOW].followers.push(index));
        self.flights[index % WINDOW] = Flight { waits: earlier.len(), ..Flight::default() };
        self.next += 1;
        if earlier.is_empty() {
            self.advance(index);
        }
    }

    /// Lets an operation wait for the operands of its next pass. If it has none left, its followers may go on.
    fn advance(&mut self, index: usize) {
        if let Some(pass) = self.pass(index) {
            return self.pending.push(Reverse((self.issuer.ready(&self.program.operations[index], &pass), index)));
        }
        self.flights[index % WINDOW].done = true;
        for follower in std::mem::take(&mut self.flights[index % WINDOW].followers) {
            self.flights[follower % WINDOW].waits -= 1;
            if self.flights[follower % WINDOW].waits == 0 {
                self.advance(follower);
            }
        }
        self.oldest += (self.oldest..self.next).take_while(|index| self.flights[index % WINDOW].done).count();
    }

    fn wake(&mut self, now: u64) {
        while let Some(&Reverse((_, index))) = self.pending.peek().filter(|next| next.0.0 <= now) {
            self.pending.pop();
            let opcode = self.pass(index).expect("it is pending").opcode;
            let is_transform = self.program.operations[index].opcode.is_butterfly();
            self.queues[unit(opcode)].push(Reverse((!is_transform, index)));
        }
    }

    /// When a unit can take the first pass that waits for it.
    fn free(&self, unit: usize) -> Option<u64> {
        let &Reverse((_, index)) = self.queues[unit].peek()?;
        Some(self.issuer.free(self.pass(index)?.opcode))
    }

    fn issue(&mut self, unit: usize, now: u64) -> Result<(), DeviceError> {
        let Reverse((_, index)) = self.queues[unit].pop().expect("a pass waits");
        let pass = self.pass(index).expect("it is queued");
        self.issuer.issue(&self.program.operations[index], &pass, now)?;
        self.flights[index % WINDOW].passes += 1;
        self.advance(index);
        Ok(())
    }
}
