//! Writes each pass as an instruction at the cycle chosen for it, and says how soon the next may follow with no hazard.
//!
//! Every rule here has the form "so long after an earlier instruction". So all still hold when the hardware waits for HBM.

use cer_bundle::Accelerator;
use cer_hardware::isa::{self, COUNT_BITS, Instruction, Opcode, QUEUE_DEPTH, QUEUES, WORDS};
use cer_runtime::DeviceError;

use super::banks::{self, Readers};
use super::clock::{Clock, HBM, unit};
use super::map::Address;
use super::passes::Pass;
use super::program::{Operand, Operation, Program};

/// What has been done to a slot of the scratchpad, or to a home in HBM.
#[derive(Clone, Default)]
struct Cell {
    /// When its rows begin and cease to be written, and when all its readers have done.
    written: [u64; 2],
    read: u64,
    bank: u8,
    version: u8,
    /// For each queue, the transfers up to the last that writes it, and up to the last that reads it.
    stored_by: [u64; QUEUES],
    read_by: [u64; QUEUES],
}

pub(super) struct Issuer<'a> {
    program: &'a Program,
    addresses: &'a [Address],
    slots: usize,
    lanes: usize,
    hbm_latency: u64,
    pub clock: Clock,
    /// The slots, and then the homes.
    cells: Vec<Cell>,
    readers: Readers,
    /// When the compute units and the network can take their next pass.
    free: [u64; 2],
    /// For each queue, the transfers that some instruction so far has awaited.
    awaited: [u64; QUEUES],
    /// When all that has been issued has ended.
    end: u64,
    pub code: Vec<[u32; WORDS]>,
}

impl<'a> Issuer<'a> {
    pub fn new(
        program: &'a Program,
        addresses: &'a [Address],
        slots: usize,
        machine: &Accelerator,
        log_n: u32,
    ) -> Self {
        Self {
            program,
            addresses,
            slots,
            lanes: machine.lanes(log_n),
            hbm_latency: machine.hbm_latency.into(),
            clock: Clock::new(machine, log_n),
            cells: vec![Cell::default(); slots + program.homes.len()],
            readers: Readers::default(),
            free: [0; 2],
            awaited: [0; QUEUES],
            end: 0,
            code: Vec::new(),
        }
    }

    /// The cell of an operation's home, if it has this opcode.
    pub fn home(&self, operation: &Operation, opcode: Opcode) -> Option<usize> {
        (operation.opcode == opcode).then_some(self.slots + operation.home as usize)
    }

    /// When a pass's operands allow it, once all earlier passes on its slots have been issued.
    pub fn ready(&self, operation: &Operation, pass: &Pass) -> u64 {
        // A pass follows its source's writer row by row. A transfer has a pace of its own, so it waits for the last row.
        let length = if pass.opcode.is_transfer() { 0 } else { self.clock.length(pass.opcode, pass.stages) };
        let readable = pass.reads().chain(self.home(operation, Opcode::Load)).map(|cell| {
            let [first, last] = self.cells[cell].written;
            first.max(last.saturating_sub(length))
        });
        // A pass in place is safe, since it writes a row only after it has read a whole turn of the banks further.
        let writable = pass.writes().chain(self.home(operation, Opcode::Store)).map(|cell| {
            let Cell { written, read, .. } = self.cells[cell];
            if pass.reads().any(|source| source == cell) { read } else { read.max(written[1]) }
        });
        readable.chain(writable).max().unwrap_or(0)
    }

    /// When a unit can take a pass.
    pub fn free(&self, opcode: Opcode) -> u64 {
        if unit(opcode) != HBM {
            return self.free[unit(opcode)];
        }
        let channel = self.channel();
        let queue = Instruction { opcode, channel, ..Instruction::default() }.queue();
        let room =
            (self.clock.begun[queue] + 1).checked_sub(QUEUE_DEPTH).map_or(0, |count| self.clock.end(queue, count));
        // A load asks for its rows while those of the one before still arrive.
        let lead = if opcode == Opcode::Load { self.hbm_latency } else { 0 };
        room.max(self.clock.channels[usize::from(channel)].saturating_sub(lead))
    }

    fn channel(&self) -> u8 {
        (self.clock.channels[1] < self.clock.channels[0]).into()
    }

    /// `now` is after the last issue, and no sooner than [`Issuer::ready`] and [`Issuer::free`].
    pub fn issue(&mut self, operation: &Operation, pass: &Pass, now: u64) -> Result<(), DeviceError> {
        let reads = || pass.reads().chain(self.home(operation, Opcode::Load));
        let writes = || pass.writes().chain(self.home(operation, Opcode::Store));
        let needs = reads().chain(writes()).map(|cell| self.cells[cell].stored_by);
        self.awaited = needs.chain(writes().map(|cell| self.cells[cell].read_by)).fold(self.awaited, latest);
        if pass.opcode.is_transfer() { self.transfer(operation, pass, now) } else { self.stream(operation, pass, now) }
    }

    fn operand(&self, operand: Operand) -> isa::Operand {
        match operand {
            Operand::Scalar(word) => isa::Operand::scalar(word),
            Operand::Limb(slot) => {
                let Cell { bank, version, .. } = self.cells[slot as usize];
                isa::Operand { slot: slot as u16, bank, lag: 0, version, is_limb: true }
            }
        }
    }

    /// Starts a cell's next version.
    fn write(&mut self, cell: usize, bank: u8, written: [u64; 2]) {
        let version = self.cells[cell].version.wrapping_add(1);
        self.cells[cell] = Cell { written, bank, version, ..Cell::default() };
        self.end = self.end.max(written[1]);
    }

    /// A pass of the compute units or of the network.
    fn stream(&mut self, operation: &Operation, pass: &Pass, now: u64) -> Result<(), DeviceError> {
        let mut instruction = pass.arithmetic(self.program, operation);
        let length = self.clock.length(pass.opcode, pass.stages);
        for (at, &source) in pass.sources.as_flattened().iter().enumerate() {
            let mut own = self.operand(source);
            if let Some(slot) = source.limb() {
                own.lag = self.readers.lag(own.bank, pass.first_row(at / 2, self.lanes), now + 1, length);
                instruction.skew = instruction.skew.max(own.lag);
                self.cells[slot].read = self.cells[slot].read.max(now + u64::from(own.lag) + length);
            }
            instruction.sources[at] = own;
        }
        self.free[unit(pass.opcode)] = now + u64::from(instruction.skew) + length;
        let start = now + self.clock.latency(&instruction);
        let end = start + length + u64::from(pass.opcode.is_butterfly());
        for (half, slot) in pass.writes().enumerate() {
            self.write(slot, banks::of_result(pass.opcode, half, start), [start, end]);
        }
        instruction.results = pass.results.map(|result| self.operand(result));
        self.push(instruction, now)
    }

    fn transfer(&mut self, operation: &Operation, pass: &Pass, now: u64) -> Result<(), DeviceError> {
        let Address { row, word, shift, account } = self.addresses[operation.home as usize];
        let mut instruction = Instruction {
            opcode: pass.opcode,
            account,
            channel: self.channel(),
            address: row,
            word,
            shift,
            ..Instruction::default()
        };
        let from = pass.reads().chain(self.home(operation, Opcode::Load)).next();
        let to = pass.writes().chain(self.home(operation, Opcode::Store)).next().expect("a transfer has a target");
        self.write(to, banks::of_load(to), [0; 2]);
        instruction.sources[0] = self.operand(pass.sources[0][0]);
        instruction.results[0] = self.operand(pass.results[0]);
        let queue = instruction.queue();
        let count = self.clock.begun[queue] + 1;
        self.awaited[queue] = self.awaited[queue].max(count.saturating_sub(QUEUE_DEPTH));
        self.push(instruction, now)?;

        let end = self.clock.end(queue, count);
        self.end = self.end.max(end);
        self.cells[to].written = [end; 2];
        self.cells[to].stored_by[queue] = count;
        if let Some(from) = from {
            self.cells[from].read = self.cells[from].read.max(end);
            self.cells[from].read_by[queue] = count;
        }
        Ok(())
    }

    fn push(&mut self, mut instruction: Instruction, now: u64) -> Result<(), DeviceError> {
        let too_slow = |_| DeviceError("the machine is too slow: an instruction would wait for 2^32 cycles".into());
        instruction.delay = (now - self.clock.now).try_into().map_err(too_slow)?;
        instruction.awaits = self.awaited.map(|count| (count % (1 << COUNT_BITS)) as u8);
        self.clock.issue(&instruction);
        debug_assert_eq!(self.clock.now, now, "the schedule allows for every transfer");
        self.code.push(instruction.encode(self.code.len()));
        Ok(())
    }

    pub fn halt(&mut self) -> Result<(), DeviceError> {
        self.awaited = self.clock.begun;
        self.push(Instruction::default(), self.end.max(self.clock.now + 1))
    }
}

fn latest(counts: [u64; QUEUES], others: [u64; QUEUES]) -> [u64; QUEUES] {
    std::array::from_fn(|queue| counts[queue].max(others[queue]))
}
