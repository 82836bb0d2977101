//! Counts the cycles of instructions as the hardware issues them: each after its delay, and later if HBM is.

use cer_bundle::Accelerator;
use cer_hardware::isa::{CHANNELS, COUNT_BITS, HALF_BANKS, Instruction, OPERAND_LATENCY, Opcode, QUEUES};

/// The words that a unit reads and writes in a cycle, at most: a butterfly's four, and its twiddle.
const UNIT_ACCESSES: f64 = 5.0;
/// The cycles that a transfer spends on finding a bank that no pass uses, on average.
const FALLING_IN: u64 = 2;
/// What is allowed for the registers on a transfer's way, and for meeting a pass in a bank near its end.
const TRANSFER_SLACK: u64 = 12;
/// The registers between the start and the first issue, and between the last issue and the end.
const RUN_LATENCY: u64 = 3;
const COUNTS: u64 = 1 << COUNT_BITS;

pub(super) const COMPUTE: usize = 0;
pub(super) const NETWORK: usize = 1;
pub(super) const HBM: usize = 2;

/// What one run takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timing {
    pub cycles: u64,
    pub seconds: f64,
    pub lanes: usize,
    pub instructions: u64,
    /// The cycles in which each of [`Timing::UNITS`] is at work.
    pub busy: [u64; 3],
    /// For each of [`crate::Primitive::NAMES`], those of the compute units and those of the network.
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

pub(super) fn unit(opcode: Opcode) -> usize {
    match opcode {
        Opcode::Load | Opcode::Store => HBM,
        Opcode::Permute => NETWORK,
        _ => COMPUTE,
    }
}

/// The cycles that a channel of HBM takes for one row.
pub(super) fn cycles_per_row(accelerator: &Accelerator, log_n: u32) -> f64 {
    let bytes = (CHANNELS * size_of::<u32>() * accelerator.lanes(log_n)) as f64;
    bytes * accelerator.hertz / accelerator.hbm_bytes_per_second
}

pub(super) struct Clock {
    accelerator: Accelerator,
    log_n: u32,
    /// Above 1 where the scratchpad has too few ports for all units at once. That is never so in the RTL.
    slowdown: f64,
    /// The cycle of the last issue.
    pub now: u64,
    /// When each channel's data ends.
    pub channels: [u64; CHANNELS],
    /// For each queue, its transfers so far, and when the latest of them end.
    pub begun: [u64; QUEUES],
    ends: [[u64; COUNTS as usize]; QUEUES],
    timing: Timing,
}

impl Clock {
    pub fn new(accelerator: &Accelerator, log_n: u32) -> Self {
        let wanted = UNIT_ACCESSES * f64::from(accelerator.compute_units)
            + 2.0 * accelerator.lanes(log_n) as f64
            + accelerator.hbm_bytes_per_second / accelerator.hertz / 8.0;
        let ports = 2.0 * f64::from(accelerator.banks) * f64::from(accelerator.bank_words);
        Self {
            accelerator: *accelerator,
            log_n,
            slowdown: (wanted / ports).max(1.0),
            now: 0,
            channels: [0; CHANNELS],
            begun: [0; QUEUES],
            ends: [[0; COUNTS as usize]; QUEUES],
            timing: Timing { lanes: accelerator.lanes(log_n), ..Timing::default() },
        }
    }

    /// The cycles in which an instruction's rows pass through its unit.
    pub fn length(&self, opcode: Opcode, stages: u8) -> u64 {
        let Accelerator { compute_units, network_words, bank_words, .. } = self.accelerator;
        let words = [compute_units, network_words, bank_words][unit(opcode)];
        let rows = (f64::from(1 << self.log_n) / f64::from(words)).max(Accelerator::LEAST_ROWS as f64);
        let passes = if opcode.is_butterfly() { f64::from(stages) / 2.0 } else { 1.0 };
        (rows * passes * self.slowdown).ceil() as u64
    }

    /// From the issue of a pass until its first row is written. The reorder buffer first takes in a whole limb.
    pub fn latency(&self, pass: &Instruction) -> u64 {
        let levels = u64::from(self.accelerator.lanes(self.log_n).ilog2());
        let own = match pass.opcode {
            Opcode::Permute => levels + self.length(Opcode::Permute, 0) + 1 + levels,
            _ => self.accelerator.core_latency.into(),
        };
        u64::from(pass.skew) + OPERAND_LATENCY + own
    }

    /// The cycle from which an instruction that awaits so many transfers of a queue can issue. They are among its latest.
    pub fn end(&self, queue: usize, count: u64) -> u64 {
        self.ends[queue][(count % COUNTS) as usize]
    }

    pub fn issue(&mut self, instruction: &Instruction) {
        let due = self.now + u64::from(instruction.delay);
        let awaited = instruction.awaits.iter().enumerate().map(|(queue, &count)| self.end(queue, count.into()));
        let late = awaited.fold(due, u64::max) - due;
        self.now = due + late.next_multiple_of(HALF_BANKS.into());
        self.timing.instructions += 1;
        if instruction.opcode.is_transfer() {
            self.transfer(instruction);
        } else if instruction.opcode != Opcode::Halt {
            let cycles = self.length(instruction.opcode, instruction.stages);
            let unit = unit(instruction.opcode);
            self.timing.busy[unit] += cycles;
            if let Some(primitive) = self.timing.primitives.get_mut(usize::from(instruction.account)) {
                primitive[unit] += cycles;
            }
        }
    }

    /// A channel moves one limb at a time. A load waits for HBM before its data, and a store after.
    fn transfer(&mut self, instruction: &Instruction) {
        let lanes = self.accelerator.lanes(self.log_n) as u64;
        let rows = ((1u64 << self.log_n) >> instruction.shift).div_ceil(lanes);
        let in_hbm = (rows as f64 * cycles_per_row(&self.accelerator, self.log_n) * self.slowdown).ceil() as u64;
        let cycles = in_hbm.max(self.length(instruction.opcode, 0) + FALLING_IN);
        let latency = u64::from(self.accelerator.hbm_latency);
        let [before, after] = if instruction.opcode == Opcode::Load { [latency, 0] } else { [0, latency] };
        let channel = &mut self.channels[usize::from(instruction.channel)];
        *channel = (*channel).max(self.now + before).saturating_add(cycles).min(u64::MAX / 2);
        let queue = instruction.queue();
        self.begun[queue] += 1;
        self.ends[queue][(self.begun[queue] % COUNTS) as usize] = *channel + after + TRANSFER_SLACK;
        self.timing.busy[HBM] = self.timing.busy[HBM].saturating_add(in_hbm / CHANNELS as u64);
        if let Some(bytes) = self.timing.bytes.get_mut(usize::from(instruction.account)) {
            *bytes += rows * lanes * size_of::<u32>() as u64;
        }
    }

    /// Once the last instruction has issued. The first had to be fetched.
    pub fn finish(self, hbm_bytes: u64) -> Timing {
        let cycles = u64::from(self.accelerator.hbm_latency) + RUN_LATENCY + self.now;
        Timing { cycles, seconds: cycles as f64 / self.accelerator.hertz, hbm_bytes, ..self.timing }
    }
}
