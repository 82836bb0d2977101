//! Counts the cycles of a program. The compute units, the network and HBM each take one pass over a limb at a time, from
//! any instruction of a window whose slots are ready. So one limb is permuted while the next is computed on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cer_bundle::Accelerator;
use cer_bundle::plan::Region;

use super::network::Routes;
use super::program::{Home, Instruction, Opcode, Primitive, Program};

/// How far ahead of the oldest unfinished instruction the scheduler looks.
const WINDOW: usize = 512;
/// The words that a unit reads and writes in a cycle, at most: a butterfly's four, and its twiddle.
const UNIT_ACCESSES: f64 = 5.0;

const COMPUTE: usize = 0;
const NETWORK: usize = 1;
const HBM: usize = 2;

/// What one run takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timing {
    pub cycles: u64,
    pub seconds: f64,
    /// The cycles in which each of [`Timing::UNITS`] is at work.
    pub busy: [u64; 3],
    /// For each of [`Primitive::NAMES`], those of the compute units and those of the network.
    pub primitives: [[u64; 2]; 6],
    /// What HBM moves, for each of [`Timing::TRAFFIC`].
    pub bytes: [u64; 5],
    /// The most that HBM holds.
    pub hbm_bytes: u64,
}

impl Timing {
    pub const UNITS: [&str; 3] = ["compute", "network", "hbm"];
    pub const TRAFFIC: [&str; 5] = ["ciphertexts", "keys", "plaintexts", "tables", "spills"];
}

struct Occupancy {
    unit: usize,
    cycles: u64,
    /// From its end until its result can be read.
    latency: u64,
}

struct Hardware<'a> {
    accelerator: &'a Accelerator,
    log_n: u32,
    stages: Vec<u32>,
    /// Above 1 where the scratchpad has too few ports for all units at once.
    slowdown: f64,
}

impl Hardware<'_> {
    fn cycles(&self, work: f64, per_cycle: f64) -> u64 {
        (work / per_cycle * self.slowdown).ceil() as u64
    }

    fn compute(&self, operations: u64, is_last: bool) -> Occupancy {
        let cycles = self.cycles(operations as f64, self.accelerator.compute_units.into());
        Occupancy { unit: COMPUTE, cycles, latency: if is_last { self.accelerator.core_latency.into() } else { 0 } }
    }

    /// The reorder buffer gives out a limb once it has all of it, while it takes in the next.
    fn permute(&self) -> Occupancy {
        let lanes = self.accelerator.lanes(self.log_n);
        let cycles = self.cycles(f64::from(1 << self.log_n), lanes as f64);
        Occupancy { unit: NETWORK, cycles, latency: cycles + 2 * u64::from(lanes.ilog2()) }
    }

    /// The kind and the bytes of a move. The gather-scatter unit repeats the words of a periodic plaintext.
    fn traffic(&self, program: &Program, opcode: Opcode) -> Option<(usize, u64)> {
        let limb = 4 << self.log_n;
        match opcode {
            Opcode::Load(home) | Opcode::Store(home) => Some(match program.homes[home as usize] {
                Home::Limb { place, .. } => (place.region as usize, limb >> place.shift),
                Home::Weight { place, .. } => (place.region as usize, limb >> self.log_n),
                Home::Twiddles { .. } => (Region::ALL.len(), limb),
                Home::Routes(_) => (Region::ALL.len(), Routes::bytes(self.log_n, self.accelerator.lanes(self.log_n))),
            }),
            Opcode::Spill => Some((Region::ALL.len() + 1, limb)),
            _ => None,
        }
    }

    /// An instruction's pass number `at`, if it has so many.
    fn occupancy(&self, program: &Program, instruction: &Instruction, at: usize) -> Option<Occupancy> {
        let n = 1 << self.log_n;
        let Accelerator { hertz, hbm_bytes_per_second, hbm_latency, .. } = *self.accelerator;
        match instruction.opcode {
            Opcode::Transform { inverse } => {
                let count = 2 * self.stages.len();
                let at = if inverse { count.checked_sub(at + 1)? } else { at };
                let stages = u64::from(*self.stages.get(at / 2)?);
                Some(if at % 2 == 0 { self.compute(stages * n / 2, true) } else { self.permute() })
            }
            Opcode::Automorphism(_) => (at == 0).then(|| self.permute()),
            Opcode::Load(_) | Opcode::Store(_) | Opcode::Spill => {
                let (_, bytes) = self.traffic(program, instruction.opcode).filter(|_| at == 0)?;
                let cycles = self.cycles(bytes as f64, hbm_bytes_per_second / hertz);
                Some(Occupancy { unit: HBM, cycles, latency: hbm_latency.into() })
            }
            _ => {
                let count = usize::from(instruction.inputs / 2);
                (at < count).then(|| self.compute(n, at + 1 == count))
            }
        }
    }
}

/// An instruction in the window.
#[derive(Clone, Default)]
struct Flight {
    waits: usize,
    followers: Vec<usize>,
    passes: usize,
    done: bool,
}

/// The instructions that touched a slot last.
#[derive(Clone, Default)]
struct Slot {
    writer: Option<usize>,
    readers: Vec<usize>,
}

/// All but [`Timing::hbm_bytes`].
pub(super) fn run(program: &Program, slots: usize, accelerator: &Accelerator, log_n: u32) -> Timing {
    let wanted = UNIT_ACCESSES * f64::from(accelerator.compute_units)
        + 2.0 * accelerator.lanes(log_n) as f64
        + accelerator.hbm_bytes_per_second / accelerator.hertz / 8.0;
    let slowdown = (wanted / (2.0 * f64::from(accelerator.banks) * f64::from(accelerator.bank_words))).max(1.0);
    let hardware = Hardware { accelerator, log_n, stages: accelerator.passes(log_n), slowdown };
    let instructions = &program.instructions;
    let mut timing = Timing::default();
    let mut flights = vec![Flight::default(); WINDOW];
    let mut slots = vec![Slot::default(); slots];
    // Each instruction that may go on, by the cycle; and for each unit, those that wait for it, the transforms first.
    let mut events = BinaryHeap::new();
    let mut queues = [(); 3].map(|()| BinaryHeap::new());
    let mut oldest = 0;
    let mut next = 0;
    let mut now = 0;
    let mut free_at = [0; 3];
    while oldest < instructions.len() {
        while next < instructions.len().min(oldest + WINDOW) {
            let mut earlier: Vec<_> =
                program.reads(&instructions[next]).filter_map(|slot| slots[slot].writer).collect();
            program.reads(&instructions[next]).for_each(|slot| slots[slot].readers.push(next));
            for slot in program.writes(&instructions[next]) {
                earlier.extend(slots[slot].writer.replace(next).into_iter().chain(slots[slot].readers.drain(..)));
            }
            earlier.retain(|&other| other >= oldest && other != next && !flights[other % WINDOW].done);
            earlier.iter().for_each(|other| flights[other % WINDOW].followers.push(next));
            flights[next % WINDOW] = Flight { waits: earlier.len(), ..Flight::default() };
            events.extend(earlier.is_empty().then_some(Reverse((now, next))));
            next += 1;
        }
        if let Some(&Reverse((_, index))) = events.peek().filter(|event| event.0.0 <= now) {
            events.pop();
            let instruction = &instructions[index];
            let flight = &mut flights[index % WINDOW];
            if let Some(occupancy) = hardware.occupancy(program, instruction, flight.passes) {
                let is_transform = matches!(instruction.primitive, Primitive::Ntt | Primitive::InverseNtt);
                queues[occupancy.unit].push(Reverse((!is_transform, index, occupancy.cycles, occupancy.latency)));
                flight.passes += 1;
                continue;
            }
            flight.done = true;
            hardware
                .traffic(program, instruction.opcode)
                .into_iter()
                .for_each(|(kind, bytes)| timing.bytes[kind] += bytes);
            for follower in std::mem::take(&mut flight.followers) {
                flights[follower % WINDOW].waits -= 1;
                events.extend((flights[follower % WINDOW].waits == 0).then_some(Reverse((now, follower))));
            }
            oldest += (oldest..next).take_while(|index| flights[index % WINDOW].done).count();
            continue;
        }
        for unit in 0..3 {
            if free_at[unit] <= now
                && let Some(Reverse((_, index, cycles, latency))) = queues[unit].pop()
            {
                (free_at[unit], timing.busy[unit]) = (now + cycles, timing.busy[unit] + cycles);
                events.push(Reverse((now + cycles + latency, index)));
                let own = timing.primitives[instructions[index].primitive as usize].get_mut(unit);
                own.into_iter().for_each(|own| *own += cycles);
            }
        }
        let starts = (0..3).filter(|&unit| !queues[unit].is_empty()).map(|unit| free_at[unit]);
        now = starts.chain(events.peek().map(|event| event.0.0)).min().expect("the oldest instruction can go on");
    }
    Timing { cycles: now, seconds: now as f64 / accelerator.hertz, ..timing }
}
