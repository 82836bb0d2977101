//! `cer assemble`.

use std::path::PathBuf;

use anyhow::Result;
use cer_bundle::files::{Bundle, Staged, commit, refuse};
use cer_bundle::host::size;
use cer_simulator::Assembly;
use serde_json::json;

use crate::report::Report;
use crate::simulation::{self, Simulation};
use crate::terminal::print;

#[derive(clap::Args)]
#[command(after_help = "Example: cer assemble score.bundle -o score.u280")]
pub struct Arguments {
    /// A bundle's folder
    bundle: PathBuf,
    /// The binary, for `--binary`. With neither this nor `--verilog`, the instructions are listed
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the SystemVerilog of the kernel that runs this binary into a folder
    #[arg(long, value_name = "FOLDER")]
    verilog: Option<PathBuf>,
    /// Give the accelerator so many lanes, with its bandwidth in proportion [default: the machine's]
    #[arg(long, value_name = "N", value_parser = simulation::lanes)]
    lanes: Option<u32>,
}

pub fn list(assembly: &Assembly, json: bool) -> Result<()> {
    let text = assembly.to_string();
    if json { print(json!({"assembly": text})) } else { print(text.trim_end()) }
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let bundle = Bundle::read(&arguments.bundle)?;
    let assembly = simulation::assemble(&bundle, arguments.lanes)?;
    simulation::warn_if_too_large(&assembly.timing, &bundle);
    if arguments.output.is_none() && arguments.verilog.is_none() {
        return list(&assembly, json);
    }
    let mut report = Report::default();
    Simulation { timing: assembly.timing.clone(), bench: None }.report(&mut report);
    let binary = assembly.link()?;
    if let Some(folder) = &arguments.verilog {
        binary.design()?.write_kernel(folder).map_err(|cause| refuse(folder, cause))?;
        report.fact("kernel", folder.display().to_string());
    }
    if let Some(path) = &arguments.output {
        let bytes = binary.to_bytes(&bundle.plan);
        let mut file = Staged::new(path)?;
        file.append(&bytes)?;
        commit(vec![file])?;
        report.fact("file", format!("{}, {}", path.display(), size(bytes.len() as u64)));
    }
    report.print(json)
}
