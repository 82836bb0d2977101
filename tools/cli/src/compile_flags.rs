//! The flags that say how a program is compiled.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use cer_bundle::ClientSpec;
use cer_bundle::files::read_client;
use cer_bundle::plan::MAX_DEVICES;
use cer_bundle::plan::abi::Variant;
use cer_compiler::cost::Machine;
use cer_compiler::tensor::Program;
use cer_compiler::{General, KeySwitch, Nominal, Options, Pass, front};
use cer_steps::{keygen, meaning};
use clap::Args;
use clap::builder::{PossibleValuesParser, RangedI64ValueParser, TypedValueParser};

use crate::arguments::{Named, count, named};
use crate::inputs;
use crate::terminal::note;

#[derive(Args)]
#[command(next_help_heading = "Compile flags")]
pub struct CompileFlags {
    /// Replace a constant of the main file
    #[arg(long, value_name = "NAME=VALUE", value_parser = named)]
    set: Vec<Named>,
    /// Plan for N samples at once, which then share ciphertexts and runs [default: for `try` its samples, and otherwise
    /// as many as cost nothing]
    #[arg(long, value_name = "N", value_parser = count(u32::MAX.into()))]
    batch: Option<usize>,
    /// Keep the evaluation keys within this much memory, such as 500MB or 2GiB, or refuse. Their file is half as large
    #[arg(long, value_name = "SIZE")]
    max_keys: Option<ByteSize>,
    /// Give this very client.json, so that its keys and ciphertexts still serve, or refuse
    #[arg(long, value_name = "CLIENT")]
    compatible: Option<PathBuf>,
    /// Sample inputs, from which ranges and errors are taken; once for each input
    #[arg(long, value_name = "NAME=DATA", value_parser = named)]
    calibrate: Vec<Named>,
    /// Plan at about this precision and promise nothing, for a model that is too large to be analysed or calibrated
    #[arg(long, value_name = "BITS", value_parser = nominal_bits())]
    nominal_bits: Option<u32>,
    /// With =false, a result's spare slots may show weights to the key holder. That may save a level
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true", hide_possible_values = true)]
    clear_unused_slots: bool,
    /// Fix the ring size at 2^N, or refuse; never needed
    #[arg(long, value_name = "N")]
    log_n: Option<u32>,
    #[command(flatten)]
    tuning: TuningFlags,
    #[command(flatten)]
    security: SecurityFlag,
}

fn nominal_bits() -> RangedI64ValueParser<u32> {
    RangedI64ValueParser::new().range(i64::from(*Nominal::BITS.start())..=i64::from(*Nominal::BITS.end()))
}

#[derive(Args)]
pub struct TuningFlags {
    /// The machine to plan for: cpu, a100, h100, h100-pcie, h200, rtx5090, u280, or a .json file [default: for `try` and
    /// `bench` the device that runs them, and otherwise cpu]
    #[arg(long)]
    machine: Option<String>,
    /// Split the plan over N devices, at most 8
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(MAX_DEVICES as u64))]
    gpus: usize,
    /// The method of the key switches; `adaptive` takes the faster for each
    #[arg(long, value_name = "METHOD", default_value = "adaptive", value_parser = KeySwitch::NAMES.map(|(name, _)| name))]
    key_switch: String,
    /// Switch a pass off; may be repeated
    #[arg(long, value_name = "PASS", value_parser = PossibleValuesParser::new(Pass::NAMES.map(|(name, _)| name)))]
    disable: Vec<String>,
    /// Give the CUDA kernels this form, whether the machine has it or not; may be repeated
    #[arg(long, value_name = "NAME", value_parser = variant())]
    variant: Vec<Variant>,
}

pub fn variant() -> impl TypedValueParser<Value = Variant> {
    PossibleValuesParser::new(Variant::ALL.map(Variant::name)).map(|name| Variant::named(&name).expect("it is listed"))
}

/// For a command that runs nothing, and so must give the same plan on any host.
pub fn cpu() -> Result<Machine> {
    Ok(Machine::default())
}

impl TuningFlags {
    /// `unnamed` gives the machine if no flag does.
    pub fn options(&self, unnamed: impl FnOnce() -> Result<Machine>) -> Result<Options> {
        let named = |name: &String| Machine::find(name).map_err(|cause| anyhow!(cause));
        let disabled = Pass::NAMES.into_iter().filter(|(name, _)| self.disable.iter().any(|given| given == name));
        let method = KeySwitch::NAMES.into_iter().find(|(name, _)| *name == self.key_switch);
        Ok(Options {
            key_switch: method.expect("clap has checked it").1,
            machine: self.machine.as_ref().map_or_else(unnamed, named)?,
            variants: self.variant.iter().copied().collect(),
            gpus: self.gpus,
            disabled: disabled.map(|(_, pass)| pass).collect(),
            ..Options::default()
        })
    }
}

#[derive(Args)]
pub struct SecurityFlag {
    /// Allow a ring that is too small to be secure. For tests only
    #[arg(long)]
    pub insecure_test_ring: bool,
}

impl SecurityFlag {
    pub fn client(&self, path: &Path) -> Result<ClientSpec> {
        let spec = read_client(path)?;
        if !self.insecure_test_ring {
            keygen::require_secure(&spec, path)?;
        }
        Ok(spec)
    }
}

impl CompileFlags {
    /// The program, with the ranges that calibration gives it, and the options to compile it with.
    pub fn load(&self, path: &Path) -> Result<(Program, Options)> {
        self.load_for(path, cpu)
    }

    /// `unnamed` gives the machine if no flag does.
    pub fn load_for(&self, path: &Path, unnamed: impl FnOnce() -> Result<Machine>) -> Result<(Program, Options)> {
        let options = self.options(unnamed)?;
        let program = front::elaborate(path, &self.set)?;
        program.warnings.iter().for_each(note);
        meaning::calibrate(program, options, inputs::given(&self.calibrate, None))
    }

    /// The general client of a table.
    pub fn general(&self, path: &Path, depth: Option<usize>, bootstrap: bool) -> Result<ClientSpec> {
        let general = General { depth, bootstrap, insecure_test_ring: self.security.insecure_test_ring };
        Ok(general.client(&front::declarations(path, None, &self.set)?)?)
    }

    fn options(&self, unnamed: impl FnOnce() -> Result<Machine>) -> Result<Options> {
        Ok(Options {
            batch: self.batch,
            max_keys: self.max_keys.map(|size| size.as_u64()),
            log_n: self.log_n,
            nominal: self.nominal_bits.map(Nominal),
            keep_unused_slots: !self.clear_unused_slots,
            compatible: self.compatible.as_deref().map(|path| self.security.client(path)).transpose()?,
            insecure_test_ring: self.security.insecure_test_ring,
            ..self.tuning.options(unnamed)?
        })
    }
}
