//! The benchmarks that are whole programs, each with a twin in NumPy.

use std::fs;
use std::process::Command;

use anyhow::Result;
use cer_bundle::clear::Tensor;
use cer_bundle::data;
use cer_bundle::files::Bundle;
use cer_compiler::tensor::{self, Program};
use cer_compiler::{Options, front};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::compile::compile;

pub struct Job {
    pub name: &'static str,
    source: &'static str,
    /// The name and the shape of each tensor that the source reads, and the size of its elements.
    weights: &'static [(&'static str, &'static [usize], f64)],
    batch: usize,
    /// How many times it is run, unless the user says.
    pub runs: usize,
}

pub const JOBS: [Job; 2] = [
    Job {
        name: "batch-lola",
        source: include_str!("lola.cer"),
        // These lead to the parameters of the trained network.
        weights: &[("conv", &[5, 1, 5, 5], 0.2), ("hidden", &[32, 720], 0.003), ("out", &[10, 32], 20.0)],
        batch: 1024,
        runs: 11,
    },
    Job {
        name: "search",
        source: include_str!("search.cer"),
        weights: &[("table", &[50_000, 384], 1.0)],
        batch: 1,
        runs: 11,
    },
];

/// A job's program, whose weights lie in a temporary folder.
pub struct Prepared {
    job: &'static Job,
    folder: TempDir,
    program: Program,
}

impl Job {
    pub fn prepare(&'static self, seed: u64) -> Result<Prepared> {
        let folder = tempfile::tempdir()?;
        let mut generator = StdRng::seed_from_u64(seed);
        for &(name, shape, size) in self.weights {
            let elements = (0..shape.iter().product()).map(|_| generator.random_range(-size..size)).collect();
            let path = folder.path().join(name).with_extension("npy");
            fs::write(&path, data::encode(&path, &[(name.into(), Tensor::new(shape.to_vec(), elements))])?)?;
        }
        let path = folder.path().join(self.name).with_extension("cer");
        fs::write(&path, self.source)?;
        Ok(Prepared { job: self, program: front::elaborate(&path, &[])?, folder })
    }
}

impl Prepared {
    pub fn compile(&self, options: &Options) -> Result<Bundle> {
        Ok(compile(self.program.clone(), &Options { batch: Some(self.job.batch), ..options.clone() })?.bundle)
    }

    /// The elements of each output in turn, for one sample.
    pub fn expected(&self, inputs: &[Tensor]) -> Vec<f64> {
        tensor::interpret(&self.program, inputs).outputs.into_iter().flat_map(Tensor::into_data).collect()
    }

    /// For one of so many samples, if the `python3` on the path has NumPy.
    pub fn numpy_seconds(&self, samples: usize, threads: usize) -> Option<f64> {
        let mut python = Command::new("python3");
        python.args(["-c", include_str!("unencrypted.py"), self.job.name, &samples.to_string()]);
        python.env("OMP_NUM_THREADS", threads.to_string()).current_dir(self.folder.path());
        String::from_utf8_lossy(&python.output().ok()?.stdout).trim().parse().ok()
    }
}
