//! Runs instructions on the Verilated design, in a process of its own: `bench/main.cpp`.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::Design;
use crate::isa::{Fault, WORDS};

/// A run that takes so many times the cycles expected of it, and so many more, is taken to hang.
const PATIENCE: [u64; 2] = [50, 1_000_000];

/// The memory behind each channel of the gather-scatter unit.
#[derive(Clone, Copy, Debug)]
pub struct Hbm {
    pub latency: u32,
    pub cycles_per_row: f64,
    /// Unless it is 0, every AXI channel also stalls at random.
    pub stall_seed: u32,
}

/// What the design's own counters say of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub cycles: u64,
    /// Those by which HBM held up the static schedule.
    pub stalls: u64,
}

/// Clones share the counts of the last run.
#[derive(Clone, Debug)]
pub struct Bench {
    pub design: Design,
    pub hbm: Hbm,
    program: PathBuf,
    counts: Arc<Mutex<Option<Counts>>>,
}

impl Bench {
    /// `on_build` is called if the design is not in the user's cache.
    pub fn new(design: Design, hbm: Hbm, on_build: &dyn Fn()) -> Result<Self, String> {
        Ok(Self { design, hbm, program: design.program(on_build)?, counts: Arc::default() })
    }

    /// Of the last run that reached its `halt`.
    pub fn counts(&self) -> Option<Counts> {
        *self.counts.lock().expect("no holder panics")
    }

    /// `image` is all of HBM, in whole rows.
    pub fn run(&self, code: &[[u32; WORDS]], image: &mut [u32], expected_cycles: u64) -> Result<(), String> {
        let Hbm { latency, cycles_per_row, stall_seed } = self.hbm;
        let rows = image.len() / self.design.lanes;
        let most_cycles = expected_cycles.saturating_mul(PATIENCE[0]).saturating_add(PATIENCE[1]);
        let arguments = format!("{} {rows} {latency} {cycles_per_row} {stall_seed} {most_cycles}", code.len());
        let failed = |cause: io::Error| format!("cannot run {}: {cause}", self.program.display());
        let mut command = Command::new(&self.program);
        command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(failed)?;
        let numbers = exchange(&mut child, code, image);
        let output = child.wait_with_output().map_err(failed)?;
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            let cause = errors.lines().next().map_or_else(|| output.status.to_string(), String::from);
            return Err(format!("the RTL stopped: {cause}"));
        }
        let [fault, issued, cycles, stalls] = numbers.map_err(failed)?;
        match Fault::ALL.get(fault as usize).ok_or("the RTL gives an unknown fault")? {
            Fault::None => *self.counts.lock().expect("no holder panics") = Some(Counts { cycles, stalls }),
            fault => return Err(fault.describe(issued as usize)),
        }
        Ok(())
    }
}

/// The bench reads all its input before it writes, and stops at its first error, so no pipe can fill up.
fn exchange(child: &mut Child, code: &[[u32; WORDS]], image: &mut [u32]) -> io::Result<[u64; 4]> {
    let mut input = child.stdin.take().expect("it is piped");
    input.write_all(bytemuck::cast_slice(code))?;
    input.write_all(bytemuck::cast_slice(image))?;
    let mut output = child.stdout.take().expect("it is piped");
    let mut numbers = [0; 4];
    output.read_exact(bytemuck::cast_slice_mut(&mut numbers))?;
    output.read_exact(bytemuck::cast_slice_mut(image))?;
    Ok(numbers)
}
