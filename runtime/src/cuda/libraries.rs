//! Finds NVIDIA's libraries outside the loader's path: in a toolkit, or in a pip wheel.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::Library;

/// The first of `symbols` that the library lacks. cudarc would panic on calling it.
pub(super) fn missing_symbol<'a>(library: &Library, symbols: &[&'a str]) -> Option<&'a str> {
    // SAFETY: the address is never used, so its type does not matter.
    symbols.iter().copied().find(|symbol| unsafe { library.get::<*const ()>(symbol.as_bytes()) }.is_err())
}

/// The folders that may hold a library, best first. `wheel` is its folder in CUDA 12's wheels; CUDA 13's share one.
///
/// The iterator is lazy, because its last resort starts Python.
pub(super) fn folders(wheel: &str) -> impl Iterator<Item = PathBuf> {
    let toolkits = env::var_os("CUDA_HOME").map(PathBuf::from).into_iter().chain([PathBuf::from("/usr/local/cuda")]);
    let starts = [env::current_dir(), env::current_exe()].into_iter().flatten();
    let nearby = starts.flat_map(|start| start.ancestors().map(|folder| folder.join(".venv")).collect::<Vec<_>>());
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let sites = environments.chain(nearby).flat_map(|environment| entries(&environment.join("lib"), "python3"));
    let sites = sites.map(|python| python.join("site-packages")).chain(std::iter::once_with(python_path).flatten());
    let wheels = sites.flat_map(move |site| ["cu13", wheel].map(|name| site.join("nvidia").join(name).join("lib")));
    toolkits.flat_map(|toolkit| [toolkit.join("lib64"), toolkit.join("lib")]).chain(wheels)
}

/// The entries of a folder whose names start with `prefix`, in order.
pub(super) fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn python_path() -> Vec<PathBuf> {
    let script = "import sys; print(*filter(None, sys.path), sep='\\n')";
    let output = Command::new("python3").args(["-c", script]).stdin(Stdio::null()).output();
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect())
        .unwrap_or_default()
}
