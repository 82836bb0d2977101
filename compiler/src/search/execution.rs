//! Chooses how a bound module is run: its split over the devices, its key-switch methods, and its kernel variants.

use crate::ckks::Module;
use crate::decisions::Execution;
use crate::{KeySwitch, Options, Pass, split, switching};

/// A tensor of a group has many ciphertexts, which wait in memory in any order, and which share keys and plaintexts. So a
/// CPU takes this many times more of them together, and reads those once.
const WIDER_BATCHES: u64 = 32;

/// A byte of keys counts as `key_seconds`.
pub fn choose(module: &Module, plaintext_bytes: u64, key_seconds: f64, options: &Options) -> Execution {
    let machine = options.device();
    let limbs = module.plaintext_limbs(options.runs(Pass::PeriodicPlaintexts));
    let log_n = module.bound().0.log_n;
    let stored = limbs.iter().map(|(basis, shift)| (4 * basis.len() as u64) << (log_n - shift)).sum();
    let split = split::choose(module, &machine, options, stored);
    // In a team, KLSS would send several times what the hybrid method does.
    let is_hybrid =
        options.key_switch == KeySwitch::Hybrid || options.key_switch == KeySwitch::Adaptive && split.team > 1;
    let klss =
        if is_hybrid { Default::default() } else { switching::choose(module, &machine, options, stored, key_seconds) };
    let is_wide = module.sharing.group_size() > 1 && machine.gpu.is_none() && machine.accelerator.is_none();
    let batch_bytes = machine.batch_bytes.saturating_mul(if is_wide { WIDER_BATCHES } else { 1 });
    Execution { plaintext_bytes, batch_bytes, split, klss, variants: options.variants() }
}
