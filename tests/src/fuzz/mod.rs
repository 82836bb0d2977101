//! The bodies of the fuzz targets. `tools/fuzz` runs them under libFuzzer, and the tests run them on seeded inputs.

mod account;
mod bundle;
mod data;
mod edits;
mod keys;
mod programs;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub struct Target {
    pub name: &'static str,
    /// Whether the input was accepted. A panic is a finding.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from, which it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 6] = [
    Target { name: "source", run: programs::source, seeds: programs::sources },
    Target { name: "onnx", run: programs::onnx, seeds: programs::models },
    Target { name: "data", run: data::run, seeds: data::seeds },
    Target { name: "bundle", run: bundle::run, seeds: bundle::seeds },
    Target { name: "account", run: account::run, seeds: account::seeds },
    Target { name: "keys", run: keys::run, seeds: keys::seeds },
];

impl Target {
    pub fn named(name: &str) -> &'static Self {
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target `{name}`"))
    }

    /// The inputs that once made it fail.
    pub fn findings(&self) -> Vec<Vec<u8>> {
        let is_own = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(self.name));
        files("tests/fuzz/found").into_iter().filter(|(path, _)| is_own(path)).map(|(_, bytes)| bytes).collect()
    }
}

/// Those in a folder of the repository, in order.
fn files(folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> =
        fs::read_dir(crate::root().join(folder)).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// A place in a folder of this thread's own.
fn scratch(name: &str) -> PathBuf {
    thread_local!(static FOLDER: TempDir = TempDir::new().unwrap());
    FOLDER.with(|folder| folder.path().join(name))
}
