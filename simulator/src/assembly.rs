//! The back end: from a schedule to the accelerator's instructions, and their listing.

use std::fmt;

use cer_bundle::Accelerator;
use cer_bundle::host::{require_memory, size};
use cer_bundle::plan::Schedule;
use cer_hardware::isa::{Instruction, QUEUES, WORDS};
use cer_runtime::DeviceError;
use rayon::prelude::*;

use super::binary::{Binary, Header};
use super::clock::Timing;
use super::cores::Core;
use super::emit::Emitter;
use super::issue::Issuer;
use super::network::{self, Permutation};
use super::program::Home;
use super::{map, order, schedule, scratchpad};

/// As many as an operand can name.
const MOST_SLOTS: u64 = 1 << u16::BITS;

/// A [`Binary`] whose tables are yet to be computed. It prints as the listing.
pub struct Assembly {
    header: Header,
    code: Vec<[u32; WORDS]>,
    cores: Vec<Core>,
    /// In their order in HBM.
    tables: Vec<Home>,
    pub timing: Timing,
}

/// The halves of limbs that the scratchpad holds.
pub(super) fn slots(accelerator: &Accelerator, log_n: u32) -> usize {
    (accelerator.scratchpad_bytes() / (4 << log_n)).min(MOST_SLOTS) as usize
}

impl Assembly {
    pub fn new(schedule: &Schedule, accelerator: &Accelerator) -> Result<Self, DeviceError> {
        let _span = tracing::info_span!("assemble").entered();
        accelerator.check().map_err(DeviceError)?;
        let log_n = schedule.log_n();
        if slots(accelerator, log_n) < scratchpad::LEAST_SLOTS {
            let [has, needs] =
                [accelerator.scratchpad_bytes(), (scratchpad::LEAST_SLOTS as u64 * 4) << log_n].map(size);
            return Err(DeviceError(format!(
                "the scratchpad has {has}, but a ring of 2^{log_n} needs {needs}\n\
                 help: raise `bank_rows` in the machine's file, or compile for a smaller ring"
            )));
        }
        Self::of(order::translate(schedule, accelerator)?, accelerator, log_n)
    }

    pub(super) fn of(operations: Emitter, accelerator: &Accelerator, log_n: u32) -> Result<Self, DeviceError> {
        let slots = slots(accelerator, log_n);
        let program = scratchpad::allocate(operations, slots, log_n);
        let (map, addresses) = map::lay_out(&program.homes, log_n, accelerator.lanes(log_n))?;
        let mut issuer = Issuer::new(&program, &addresses, slots, accelerator, log_n);
        schedule::run(&program, slots, &accelerator.passes(log_n), &mut issuer)?;
        let Issuer { code, clock, .. } = issuer;
        let header = Header { accelerator: *accelerator, log_n, map, instructions: code.len() };
        let timing = clock.finish(header.hbm_bytes());
        let tables = program.homes.into_iter().filter(map::is_table).collect();
        Ok(Self { header, code, cores: program.cores, tables, timing })
    }

    /// Computes the twiddles and the routes.
    pub fn link(self) -> Result<Binary, DeviceError> {
        let log_n = self.header.log_n;
        require_memory((self.tables.len() as u64 * 4) << log_n).map_err(DeviceError)?;
        let table = |home: &Home| match *home {
            Home::Twiddles { core, inverse, half } => {
                let twiddles = self.cores[usize::from(core)].twiddles(log_n, inverse);
                twiddles.into_iter().map(|word| (word >> (32 * half)) as u32).collect()
            }
            Home::Routes(permutation) => network::routes(permutation, log_n, self.header.lanes()),
            _ => unreachable!("it is a table"),
        };
        let tables = self.tables.par_iter().flat_map_iter(table).collect();
        Ok(Binary { header: self.header, code: self.code, tables })
    }

    fn list_hbm(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows = (1 << self.header.log_n) / self.header.lanes();
        for (index, table) in self.tables.iter().enumerate() {
            write!(f, "hbm[{}]: ", index * rows)?;
            match *table {
                Home::Twiddles { core, inverse, half } => {
                    let direction = if inverse { "inverse" } else { "forward" };
                    let prime = self.cores[usize::from(core)].prime();
                    writeln!(f, "{direction} twiddles mod {prime}{}", half_name(half))
                }
                Home::Routes(Permutation::Rotate(bits)) => writeln!(f, "routes that rotate an index by {bits}"),
                Home::Routes(Permutation::Automorphism(element)) => writeln!(f, "routes of X -> X^{element}"),
                _ => unreachable!("it is a table"),
            }?;
        }
        self.header.map.limbs.iter().try_for_each(|(&(region, offset, half), (row, words))| {
            let region = Timing::TRAFFIC[usize::from(region)];
            writeln!(f, "hbm[{row}]: {words} words of {region}+{offset}{}", half_name(half))
        })
    }
}

fn half_name(half: u8) -> &'static str {
    if half == 0 { "" } else { ", high halves" }
}

impl fmt::Display for Assembly {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Header { accelerator, log_n, instructions, .. } = &self.header;
        let [lanes, slots] = [self.header.lanes(), slots(accelerator, *log_n)];
        writeln!(
            f,
            "ring 2^{log_n}, {lanes} lanes, {slots} slots: {instructions} instructions, {} cycles",
            self.timing.cycles
        )?;
        self.list_hbm(f)?;
        let mut cycle = 0;
        let mut awaited = [0; QUEUES];
        for (index, &words) in self.code.iter().enumerate() {
            let instruction = Instruction::decode(words, index).expect("it has just been encoded");
            cycle += u64::from(instruction.delay);
            write!(f, "{cycle:9}  {instruction}")?;
            if instruction.awaits != std::mem::replace(&mut awaited, instruction.awaits) {
                write!(f, " awaits {awaited:?}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
