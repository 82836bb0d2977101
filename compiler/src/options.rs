//! What a user may tell the compiler.

use cer_bundle::ClientSpec;
use cer_bundle::plan::abi::Variants;

use crate::Samples;
use crate::cost::{CostTable, Machine};

/// An optimisation that can be switched off, so that its gain can be measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    VerticalFusion,
    HorizontalFusion,
    Hoisting,
    PeriodicPlaintexts,
    PoolReuse,
    CacheBatching,
    CoScheduling,
    Collectives,
    Matrices,
    Merge,
    Chains,
    Folding,
}

impl Pass {
    pub const NAMES: [(&str, Pass); 12] = [
        ("vertical-fusion", Pass::VerticalFusion),
        ("horizontal-fusion", Pass::HorizontalFusion),
        ("hoisting", Pass::Hoisting),
        ("periodic-plaintexts", Pass::PeriodicPlaintexts),
        ("pool-reuse", Pass::PoolReuse),
        ("cache-batching", Pass::CacheBatching),
        ("co-scheduling", Pass::CoScheduling),
        ("collectives", Pass::Collectives),
        ("matrices", Pass::Matrices),
        ("merge", Pass::Merge),
        ("chains", Pass::Chains),
        ("folding", Pass::Folding),
    ];
}

/// The method of the key switches. For one client, none changes a word of the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeySwitch {
    #[default]
    Adaptive,
    Hybrid,
    Klss,
}

impl KeySwitch {
    pub const NAMES: [(&str, KeySwitch); 3] =
        [("adaptive", KeySwitch::Adaptive), ("hybrid", KeySwitch::Hybrid), ("klss", KeySwitch::Klss)];
}

/// A precision in bits, for a program that is too large for its error to be estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nominal(pub u32);

impl Nominal {
    pub const BITS: std::ops::RangeInclusive<u32> = 4..=32;

    /// The share of its size that a function may miss by.
    pub(crate) fn approximation(self) -> f64 {
        libm::exp2(-f64::from(self.0))
    }

    /// Noise arises inside the polynomials too, and they magnify it. So it is kept further down.
    pub(crate) fn bootstrap_bits(self) -> f64 {
        f64::from(self.0 + 6)
    }

    pub(crate) fn rounding(self) -> f64 {
        libm::exp2(-f64::from(self.0 + 9))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub machine: Machine,
    pub key_switch: KeySwitch,
    /// The devices to split the plan over, at most [`cer_bundle::plan::MAX_DEVICES`]. Zero is one.
    pub gpus: usize,
    /// The samples to plan for. With none, a group has as many as cost nothing.
    pub batch: Option<usize>,
    /// The most bytes that the evaluation keys may take in memory.
    pub max_keys: Option<u64>,
    /// The only ring to try.
    pub log_n: Option<u32>,
    pub disabled: Vec<Pass>,
    /// Of the CUDA kernels, besides those that the machine has.
    pub variants: Variants,
    /// From [`crate::calibrate`]. With any, errors come from them.
    pub calibration: Samples,
    /// Plans at this precision, and promises nothing.
    pub nominal: Option<Nominal>,
    /// Leaves intermediate values in the slots of an output that hold no element, which may save a level.
    pub keep_unused_slots: bool,
    /// The client that the bundle must serve, unchanged.
    pub compatible: Option<ClientSpec>,
    /// Whether the bundle gets an [account](crate::account), which is of use only once it is saved.
    pub account: bool,
    /// Takes the smallest ring that holds the tensors, whatever its modulus. That is not secure: it is for tests.
    pub insecure_test_ring: bool,
    /// Lowers the limit on the modulus. A test ring then has short chains and bootstraps, as a real one does.
    pub most_modulus_bits: Option<f64>,
}

impl Options {
    /// What the plan is tuned and modelled for. Several devices are GPUs, whatever the parameters were chosen for.
    pub fn device(&self) -> Machine {
        match self.machine.gpu {
            None if self.gpus > 1 => Machine::find("h100").expect("it is built in"),
            _ => self.machine.clone(),
        }
    }

    pub(crate) fn variants(&self) -> Variants {
        self.machine.gpu.iter().flat_map(|gpu| &gpu.variants).chain(&self.variants).copied().collect()
    }

    /// What the parameters are chosen by. With a given client it is the same for every method, so none moves a bootstrap.
    pub(crate) fn cost_table(&self, log_n: u32) -> CostTable<'_> {
        CostTable::new(&self.machine, log_n, self.key_switch != KeySwitch::Hybrid || self.compatible.is_some())
    }

    /// Several devices share the plaintexts out, and stream what is left.
    pub(crate) fn room_for_plaintexts(&self, spec: &ClientSpec) -> u64 {
        if self.gpus > 1 { u64::MAX } else { (self.machine.memory() / 8 * 7).saturating_sub(spec.key_bytes()) }
    }

    pub(crate) fn general_client(&self) -> Option<&ClientSpec> {
        self.compatible.as_ref().filter(|client| client.general)
    }

    pub fn runs(&self, pass: Pass) -> bool {
        !self.disabled.contains(&pass)
    }
}
