//! The command line: the commands, and the flags that several of them share.

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use crate::commands;

#[derive(Parser)]
#[command(name = "cer", version, about = "Computes on encrypted data: compiles .cer programs to CKKS, and runs them")]
#[command(after_help = "Start with `cer try`. `cer COMMAND --help` shows a command's flags and an example.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Trace each step on standard error; twice for each launch
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compile, make keys, encrypt, run and decrypt in memory, and compare with the float64 meaning
    Try(commands::attempt::Arguments),
    /// Compute a program in the clear
    Eval(commands::eval::Arguments),
    /// Compile a program to a bundle, or print one of its IRs
    Compile(commands::compile::Arguments),
    /// Make secret.key, public.key and eval.keys
    Keygen(commands::keygen::Arguments),
    /// Encrypt some or all of a program's secret inputs
    Encrypt(commands::encrypt::Arguments),
    /// Run a bundle on ciphertexts, without the secret key
    Run(commands::run::Arguments),
    /// Decrypt a result, and check it
    Decrypt(commands::decrypt::Arguments),
    /// Load a bundle once, and run the jobs of many clients over HTTP
    Serve(commands::serve::Arguments),
    /// Ask a server: make and send keys if need be, encrypt, wait and decrypt
    Query(commands::query::Arguments),
    /// Describe a bundle, a key or a ciphertext file
    Inspect(commands::inspect::Arguments),
    /// Make a bundle's binary for the FPGA accelerator, or list its instructions
    Assemble(commands::assemble::Arguments),
    /// Turn an ONNX model into a program and its weights
    Import(commands::import::Arguments),
    /// Time single operations
    Bench(commands::bench::Arguments),
    /// Measure this GPU, find its fastest kernels, and write its machine file
    Tune(commands::tune::Arguments),
    /// Run test plans on the GPU and on the CPU, and compare their bytes
    SelfTest(commands::self_test::Arguments),
    /// Say what this machine offers, and how to get what is missing
    #[command(after_help = "Example: cer doctor --json")]
    Doctor,
    /// Print a script that completes cer's commands and flags in a shell
    Completions(commands::completions::Arguments),
}

pub type Named = (String, String);

pub fn named(text: &str) -> Result<Named, String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it needs the form NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

#[derive(Args)]
pub struct InputFlags {
    /// An input: a .npy, .csv, .tsv, .txt or .json file, FILE.npz:NAME, FILE.safetensors:NAME, or inline JSON
    #[arg(long, value_name = "NAME=DATA", value_parser = named)]
    pub input: Vec<Named>,
    /// Take only the first N samples
    #[arg(long, value_name = "N", value_parser = count(u32::MAX.into()))]
    pub limit: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda,
    U280Sim,
    U280Rtl,
}

impl DeviceChoice {
    pub fn is_accelerator(self) -> bool {
        matches!(self, Self::U280Sim | Self::U280Rtl)
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Run flags")]
pub struct RunFlags {
    /// `auto` takes CUDA where it works; `cuda` never falls back; `u280-sim` simulates an accelerator, and `u280-rtl`
    /// runs its SystemVerilog under Verilator
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// [default: all cores]
    #[arg(long, value_name = "N", value_parser = count(1024))]
    pub threads: Option<usize>,
    /// [default: the widest that the CPU has]
    #[arg(long, value_name = "LEVEL", value_parser = ["avx512", "avx2", "portable"])]
    pub simd: Option<String>,
    /// Run N times, and report the median time
    #[arg(long, value_name = "N", value_parser = count(1_000_000))]
    pub repeat: Option<usize>,
    /// On several GPUs, the longest that one step may take [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = count(1_000_000))]
    pub timeout: Option<usize>,
    #[command(flatten)]
    pub accelerator: crate::simulation::AcceleratorFlags,
}
