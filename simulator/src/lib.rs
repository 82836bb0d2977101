//! The back end of an [`Accelerator`], and the two devices that run its binary: a simulator, and the Verilated RTL.
//!
//! [`Assembly::new`] orders a schedule's work (`order`, `emit`), gives it slots (`scratchpad`) and addresses (`map`), and
//! then cycles and banks (`passes`, `schedule`, `issue`, `banks`). No time depends on the data, so [`time`] needs none.

mod assembly;
mod banks;
mod binary;
mod clock;
mod cores;
mod datapath;
mod device;
mod emit;
mod issue;
mod map;
mod network;
mod order;
mod passes;
mod program;
mod rtl;
mod schedule;
mod scratchpad;
#[cfg(test)]
mod units;
mod widen;

use cer_bundle::files::Bundle;
use cer_bundle::plan::Schedule;
use cer_bundle::{Accelerator, Progress};
use cer_runtime::{DeviceError, LoadedModel};

pub use assembly::Assembly;
pub use binary::Binary;
pub use cer_hardware::{Bench, Counts, Design};
pub use clock::Timing;
pub use device::Simulator;
pub use program::Primitive;

/// A model on a simulated accelerator, and the cycles of each of its runs.
pub fn open<'a>(
    bundle: &'a Bundle,
    accelerator: &Accelerator,
    progress: Progress,
) -> Result<(LoadedModel<'a>, Timing), DeviceError> {
    let mut timing = None;
    let simulator = |schedule: &Schedule| {
        Simulator::new(schedule, accelerator).inspect(|simulator| timing = Some(simulator.timing.clone()))
    };
    let model = LoadedModel::on_device(bundle.into(), simulator, progress)?;
    Ok((model, timing.expect("a model has a device")))
}

/// The cycles of a run, with no data.
pub fn time(schedule: &Schedule, accelerator: &Accelerator) -> Result<Timing, DeviceError> {
    Assembly::new(schedule, accelerator).map(|assembly| assembly.timing)
}
