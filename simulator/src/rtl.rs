//! Which machines the RTL builds, and with what parameters.

use cer_bundle::Accelerator;
use cer_hardware::isa::{CORE_LATENCY, HALF_BANKS};
use cer_hardware::{Bench, Design, Hbm};
use cer_runtime::DeviceError;

use super::assembly::slots;
use super::binary::Binary;
use super::clock::cycles_per_row;

/// The scratchpad has the rows of whole slots.
fn design(accelerator: &Accelerator, log_n: u32) -> Result<Design, String> {
    let Accelerator { compute_units, network_words, bank_words, banks, stages_per_pass, core_latency, .. } =
        *accelerator;
    let lanes = accelerator.lanes(log_n);
    let needs = [
        (
            compute_units == network_words && bank_words == network_words,
            "equal `compute_units`, `network_words` and `bank_words`".into(),
        ),
        ((2..=Design::MOST_LANES).contains(&lanes), format!("from 2 to {} lanes", Design::MOST_LANES)),
        (banks == HALF_BANKS / 2, format!("{} `banks`", HALF_BANKS / 2)),
        (stages_per_pass == 1, "a `stages_per_pass` of 1".into()),
        (core_latency == CORE_LATENCY, format!("a `core_latency` of {CORE_LATENCY}")),
    ];
    if let Some((_, need)) = needs.into_iter().find(|(holds, _)| !holds) {
        return Err(format!("the RTL builds only machines with {need}\nhelp: `--device u280-sim` models the others"));
    }
    let rows = (slots(accelerator, log_n) << log_n) / lanes / HALF_BANKS as usize;
    Ok(Design::new(lanes, log_n, rows as u32))
}

impl Binary {
    /// The parameters of the RTL that runs it.
    pub fn design(&self) -> Result<Design, DeviceError> {
        design(self.accelerator(), self.header.log_n).map_err(DeviceError)
    }

    /// The memory that its schedule allows for.
    pub(super) fn hbm(&self) -> Hbm {
        let cycles_per_row = cycles_per_row(self.accelerator(), self.header.log_n);
        Hbm { latency: self.accelerator().hbm_latency, cycles_per_row, stall_seed: 0 }
    }

    /// The Verilated design of its machine. `on_build` is called if that is not in the user's cache.
    pub fn bench(&self, on_build: &dyn Fn()) -> Result<Bench, DeviceError> {
        Bench::new(self.design()?, self.hbm(), on_build).map_err(DeviceError)
    }
}
