//! Builds the bench of a design with Verilator, once for each user.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::design::{Design, SOURCES, write_files};

const PROGRAM: &str = "bench";
const INSTALL: &str = "help: install them with `apt-get install verilator g++ make`, or with \
                       `conda install -c conda-forge verilator cxx-compiler make`";

impl Design {
    /// Verilator's version, or how to get it.
    pub fn require_tools() -> Result<String, String> {
        let version = |tool: &str| {
            let output = Command::new(tool).arg("--version").output().ok().filter(|output| output.status.success());
            let missing =
                || format!("the RTL needs Verilator 5, a C++ compiler and make, but `{tool}` is missing\n{INSTALL}");
            output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()).ok_or_else(missing)
        };
        let verilator = version("verilator")?;
        version("make")?;
        match verilator.split([' ', '.']).nth(1).and_then(|major| major.parse::<u32>().ok()) {
            Some(..5) => {
                Err(format!("the RTL needs Verilator 5, a C++ compiler and make, but this is {verilator}\n{INSTALL}"))
            }
            _ => Ok(verilator),
        }
    }

    fn arguments(self) -> Vec<String> {
        let Self { lanes, log_n, bank_rows, stripes } = self;
        let flags = "--cc --exe --build --assert --top-module accelerator -Wno-fatal --unroll-count 1024 -Mdir objects";
        let mut arguments: Vec<_> = flags.split(' ').map(String::from).collect();
        arguments.extend([
            format!("-GLANES={lanes}"),
            format!("-GLOG_N={log_n}"),
            format!("-GBANK_ROWS={bank_rows}"),
            format!("-GSTRIPES={stripes}"),
            "-CFLAGS".into(),
            format!("-std=c++17 -DLANES={lanes} -DSTRIPES={stripes}"),
            "-MAKEFLAGS".into(),
            "OPT_FAST=-O1".into(),
            "-o".into(),
            PROGRAM.into(),
        ]);
        arguments.extend(SOURCES.iter().map(|source| source.0.to_owned()).filter(|path| !path.ends_with(".h")));
        arguments
    }

    /// The bench's program, from the user's cache. `on_build` is called if it must be built first.
    pub(crate) fn program(self, on_build: &dyn Fn()) -> Result<PathBuf, String> {
        let recipe = format!("{} {:?} {SOURCES:?}", Self::require_tools()?, self.arguments());
        let cache =
            dirs::cache_dir().ok_or("there is no cache folder to build the RTL in\nhelp: set XDG_CACHE_HOME")?;
        let folder = cache.join("cer").join("rtl");
        let name = &blake3::hash(recipe.as_bytes()).to_hex()[..32];
        let program = folder.join(name);
        let build = || {
            if program.exists() {
                return Ok(());
            }
            fs::create_dir_all(&folder)?;
            // Whoever has the lock builds, and the others then find the program.
            let lock = File::create(program.with_extension("lock"))?;
            lock.lock()?;
            if program.exists() {
                return Ok(());
            }
            on_build();
            let scratch = program.with_extension("build");
            // An interrupted build may have left it.
            _ = fs::remove_dir_all(&scratch);
            let built = self.verilate(&scratch).and_then(|built| fs::rename(built, &program));
            _ = fs::remove_dir_all(&scratch);
            built
        };
        build().map_err(|cause: io::Error| format!("cannot build the RTL in {}: {cause}", folder.display()))?;
        Ok(program)
    }

    fn verilate(self, folder: &Path) -> io::Result<PathBuf> {
        write_files(folder, SOURCES.iter().copied())?;
        let jobs = std::thread::available_parallelism().map_or(1, usize::from).to_string();
        let output =
            Command::new("verilator").args(["-j", &jobs]).args(self.arguments()).current_dir(folder).output()?;
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            let errors: Vec<_> = errors.lines().take(20).collect();
            return Err(io::Error::other(format!("Verilator says:\n{}\n{INSTALL}", errors.join("\n"))));
        }
        Ok(folder.join("objects").join(PROGRAM))
    }
}
