//! The top of a design as a Vitis RTL kernel wants it: every AXI master with a name, and all the signals of one.

use std::io;
use std::path::Path;

use crate::design::{Design, SOURCES, write_files};
use crate::isa::{CHANNELS, WORDS};

const CODE: &str = "m_axi_code";
const CONTROL: &str = "s_axi_control";

/// Where a master's signal comes from or goes.
enum Use {
    Input,
    Output,
    Constant(String),
    Ignored,
}

/// Each signal of a master with so many bits of data, and its width. Those that only write come last.
fn master(data: usize) -> Vec<(&'static str, usize, Use)> {
    let size = || Use::Constant(format!("3'd{}", (data / 8).ilog2()));
    let incrementing = || Use::Constant("2'd1".into());
    vec![
        ("arvalid", 1, Use::Output),
        ("arready", 1, Use::Input),
        ("araddr", 64, Use::Output),
        ("arlen", 8, Use::Output),
        ("arsize", 3, size()),
        ("arburst", 2, incrementing()),
        ("rvalid", 1, Use::Input),
        ("rready", 1, Use::Output),
        ("rdata", data, Use::Input),
        ("rresp", 2, Use::Input),
        ("rlast", 1, Use::Ignored),
        ("awvalid", 1, Use::Output),
        ("awready", 1, Use::Input),
        ("awaddr", 64, Use::Output),
        ("awlen", 8, Use::Output),
        ("awsize", 3, size()),
        ("awburst", 2, incrementing()),
        ("wvalid", 1, Use::Output),
        ("wready", 1, Use::Input),
        ("wdata", data, Use::Output),
        ("wstrb", data / 8, Use::Constant("'1".into())),
        ("wlast", 1, Use::Output),
        ("bvalid", 1, Use::Input),
        ("bready", 1, Use::Output),
        ("bresp", 2, Use::Input),
    ]
}

const CONTROL_INPUTS: [(&str, usize); 9] = [
    ("awvalid", 1),
    ("awaddr", 12),
    ("wvalid", 1),
    ("wdata", 32),
    ("wstrb", 4),
    ("bready", 1),
    ("arvalid", 1),
    ("araddr", 12),
    ("rready", 1),
];
const CONTROL_OUTPUTS: [(&str, usize); 8] = [
    ("awready", 1),
    ("wready", 1),
    ("bvalid", 1),
    ("bresp", 2),
    ("arready", 1),
    ("rvalid", 1),
    ("rdata", 32),
    ("rresp", 2),
];

#[derive(Default)]
struct Wrapper {
    ports: Vec<String>,
    assignments: String,
    connections: Vec<String>,
}

impl Wrapper {
    /// One signal of the accelerator, which has those of some interfaces side by side.
    fn add(&mut self, inner: &str, interfaces: &[String], (signal, bits, usage): (&str, usize, Use)) {
        let names: Vec<_> = interfaces.iter().map(|interface| format!("{interface}_{signal}")).collect();
        let direction = if matches!(usage, Use::Input | Use::Ignored) { "input" } else { "output" };
        let range = if bits > 1 { format!("[{}:0] ", bits - 1) } else { String::new() };
        self.ports.extend(names.iter().map(|name| format!("{direction} wire {range}{name}")));
        match usage {
            Use::Input | Use::Output => {
                let highest_first: Vec<_> = names.into_iter().rev().collect();
                self.connections.push(format!(".{inner}_{signal}({{{}}})", highest_first.join(", ")));
            }
            Use::Constant(value) => {
                self.assignments.extend(names.iter().map(|name| format!("  assign {name} = {value};\n")))
            }
            Use::Ignored => {
                self.assignments.extend(names.iter().map(|name| format!("  wire unused_{name} = {name};\n")))
            }
        }
    }
}

impl Design {
    /// Writes the RTL, its top `cer_kernel.sv` with these parameters, and `files.f`, which lists them in order.
    pub fn write_kernel(self, folder: &Path) -> io::Result<()> {
        let top = self.kernel();
        let rtl = SOURCES.iter().filter_map(|&(path, text)| Some((path.strip_prefix("rtl/")?, text)));
        let files: Vec<_> = rtl.chain([("cer_kernel.sv", top.as_str())]).collect();
        let list: String = files.iter().flat_map(|file| [file.0, "\n"]).collect();
        write_files(folder, files.into_iter().chain([("files.f", list.as_str())]))
    }

    fn kernel(self) -> String {
        let Self { lanes, log_n, bank_rows, stripes } = self;
        let mut wrapper = Wrapper::default();
        let inputs = CONTROL_INPUTS.map(|(signal, bits)| (signal, bits, Use::Input));
        let outputs = CONTROL_OUTPUTS.map(|(signal, bits)| (signal, bits, Use::Output));
        inputs.into_iter().chain(outputs).for_each(|signal| wrapper.add(CONTROL, &[CONTROL.into()], signal));
        let reading = master(32 * WORDS).into_iter().take_while(|signal| signal.0 != "awvalid");
        reading.for_each(|signal| wrapper.add(CODE, &[CODE.into()], signal));
        let names: Vec<_> =
            (0..CHANNELS * stripes).map(|at| format!("m_axi_c{}s{}", at / stripes, at % stripes)).collect();
        master(32 * lanes / stripes).into_iter().for_each(|signal| wrapper.add("m_axi_data", &names, signal));
        let Wrapper { ports, assignments, connections } = wrapper;
        let [ports, connections] = [ports.join(",\n    "), connections.join(",\n      ")];
        format!(
            include_str!("vitis.template"),
            ports = ports,
            assignments = assignments,
            connections = connections,
            lanes = lanes,
            log_n = log_n,
            bank_rows = bank_rows,
            stripes = stripes
        )
    }
}
