//! The sources of the RTL, and its parameters.

use std::path::Path;
use std::{fs, io};

macro_rules! sources {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../", $path)))),*] };
}

/// The packages come before the modules that use them.
pub(crate) const SOURCES: &[(&str, &str)] = sources![
    "rtl/isa.sv",
    "rtl/wires.sv",
    "rtl/accelerator.sv",
    "rtl/address_generator.sv",
    "rtl/bank.sv",
    "rtl/bank_arbiter.sv",
    "rtl/burst_generator.sv",
    "rtl/butterfly_network.sv",
    "rtl/compute_array.sv",
    "rtl/compute_unit.sv",
    "rtl/control_registers.sv",
    "rtl/core.sv",
    "rtl/delay_line.sv",
    "rtl/fifo.sv",
    "rtl/gather.sv",
    "rtl/gather_scatter.sv",
    "rtl/instruction_fetch.sv",
    "rtl/montgomery_multiplier.sv",
    "rtl/operand_fetch.sv",
    "rtl/permutation_network.sv",
    "rtl/ram.sv",
    "rtl/reorder_buffer.sv",
    "rtl/row_locator.sv",
    "rtl/row_reader.sv",
    "rtl/row_writer.sv",
    "rtl/scatter.sv",
    "rtl/scheduler.sv",
    "rtl/scratchpad.sv",
    "rtl/solinas_multiplier.sv",
    "rtl/solinas_step.sv",
    "rtl/stream_fork.sv",
    "rtl/tapped_line.sv",
    "rtl/word_repeater.sv",
    "bench/main.cpp",
    "bench/memory.h",
];

/// The lanes that one AXI master serves, at 512 bits.
const STRIPE_LANES: usize = 16;

/// The parameters of `rtl/accelerator.sv`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Design {
    pub lanes: usize,
    pub log_n: u32,
    pub bank_rows: u32,
    pub stripes: usize,
}

impl Design {
    /// The bench has 64 bits for the responses of all masters.
    pub const MOST_LANES: usize = 256;

    pub fn new(lanes: usize, log_n: u32, bank_rows: u32) -> Self {
        Self { lanes, log_n, bank_rows, stripes: lanes.div_ceil(STRIPE_LANES) }
    }
}

/// Each at its path under `folder`.
pub(crate) fn write_files<'a>(folder: &Path, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> io::Result<()> {
    files.into_iter().try_for_each(|(path, text)| {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        fs::write(path, text)
    })
}
