//! Compiles CUDA source with NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use libloading::Library;

use super::libraries;
use crate::DeviceError;

pub(super) const REMEDY: &str =
    "install it with `pip install 'nvidia-cuda-nvrtc==13.0.*'`, or set CUDA_HOME to a CUDA toolkit";

/// The options besides the target.
pub(super) const OPTIONS: [&CStr; 2] = [c"--std=c++17", c"--ptxas-options=-v"];

const SYMBOLS: [&str; 13] = [
    "nvrtcVersion",
    "nvrtcGetErrorString",
    "nvrtcGetNumSupportedArchs",
    "nvrtcGetSupportedArchs",
    "nvrtcCreateProgram",
    "nvrtcDestroyProgram",
    "nvrtcCompileProgram",
    "nvrtcGetProgramLogSize",
    "nvrtcGetProgramLog",
    "nvrtcGetCUBINSize",
    "nvrtcGetCUBIN",
    "nvrtcGetPTXSize",
    "nvrtcGetPTX",
];

/// Machine code, with what the assembler says of it.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub cubin: Vec<u8>,
    pub kernels: Vec<KernelUsage>,
}

/// What each thread of one `__global__` function needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelUsage {
    pub name: String,
    pub registers: u32,
    /// Spill stores and spill loads together.
    pub spill_bytes: u32,
    pub stack_bytes: u32,
}

/// Compiles for an architecture such as 90, which is `sm_90`. It needs no driver, and uses no cache.
pub fn compile(source: &str, arch: u32) -> Result<Compiled, DeviceError> {
    let (cubin, log) = Nvrtc::get()?.compile(source, Target::Cubin(arch))?;
    Ok(Compiled { cubin, kernels: parse_usage(&log) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Cubin(u32),
    /// PTX, which the driver compiles for a later architecture.
    Ptx(u32),
}

impl Target {
    fn choose(device: u32, supported: &[u32]) -> Option<Self> {
        let nearest = supported.iter().copied().filter(|&arch| arch <= device).max()?;
        Some(if nearest == device { Self::Cubin(device) } else { Self::Ptx(nearest) })
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Cubin(arch) => write!(f, "sm_{arch}"),
            Self::Ptx(arch) => write!(f, "compute_{arch}"),
        }
    }
}

/// Proof that the library is loaded and has all of [`SYMBOLS`].
pub(super) struct Nvrtc {
    pub(super) version: (i32, i32),
    architectures: Vec<u32>,
}

impl Nvrtc {
    pub(super) fn get() -> Result<&'static Self, DeviceError> {
        static LOADED: OnceLock<Result<Nvrtc, DeviceError>> = OnceLock::new();
        LOADED.get_or_init(Self::load).as_ref().map_err(|error| DeviceError(error.0.clone()))
    }

    fn load() -> Result<Self, DeviceError> {
        // SAFETY: this only loads NVRTC, whose initialisers have no preconditions.
        let present = || unsafe { sys::is_culib_present() };
        if !present() && !libraries::folders("cuda_nvrtc").any(|folder| preload(&folder) && present()) {
            return Err(DeviceError(format!("NVRTC, the CUDA compiler library, is not installed; {REMEDY}")));
        }
        // SAFETY: the library is present.
        if let Some(symbol) = libraries::missing_symbol(unsafe { sys::culib() }, &SYMBOLS) {
            return Err(DeviceError(format!("this NVRTC is too old: it lacks {symbol}; {REMEDY}")));
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the symbols exist, and each pointer is to as many integers as the call writes.
        unsafe {
            check(sys::nvrtcVersion(&mut major, &mut minor))?;
            check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut architectures = vec![0u32; count as usize];
            check(sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr().cast()))?;
            Ok(Self { version: (major, minor), architectures })
        }
    }

    /// What to compile for a device of this architecture.
    pub(super) fn target(&self, device: u32) -> Result<Target, DeviceError> {
        let (major, minor) = self.version;
        Target::choose(device, &self.architectures).ok_or_else(|| {
            DeviceError(format!("this GPU (sm_{device}) is too old for NVRTC {major}.{minor}; install an older NVRTC"))
        })
    }

    /// The cubin, or the PTX with its final zero, and the log.
    pub(super) fn compile(&self, source: &str, target: Target) -> Result<(Vec<u8>, String), DeviceError> {
        let _span = tracing::info_span!("nvrtc", %target).entered();
        let source = CString::new(source).map_err(|_| DeviceError("the CUDA source holds a zero byte".into()))?;
        let architecture = format!("--gpu-architecture={target}\0");
        let options: Vec<_> = OPTIONS.map(CStr::as_ptr).into_iter().chain([architecture.as_ptr().cast()]).collect();
        let (mut handle, name) = (ptr::null_mut(), c"kernels.cu".as_ptr());
        // SAFETY: the strings end in zeros, and there are no headers.
        check(unsafe { sys::nvrtcCreateProgram(&mut handle, source.as_ptr(), name, 0, ptr::null(), ptr::null()) })?;
        let program = Program(handle);
        // SAFETY: the program is live, and each option ends in a zero.
        let status = check(unsafe { sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()) });
        let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
        let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
        status.map_err(|error| DeviceError(format!("the kernels do not compile for {target}: {error}\n{log}")))?;
        let image = match target {
            Target::Cubin(_) => program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
            Target::Ptx(_) => program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
        };
        Ok((image?, log))
    }
}

/// Loads the NVRTC of a folder for good. The loader then knows it by its soname, which cudarc tries.
fn preload(folder: &Path) -> bool {
    // NVRTC opens its builtins by name alone, so they must be loaded too.
    ["libnvrtc-builtins.so.", "libnvrtc.so."].into_iter().all(|prefix| {
        // SAFETY: NVRTC's initialisers have no preconditions.
        let library = libraries::entries(folder, prefix).pop().and_then(|path| unsafe { Library::new(path) }.ok());
        library.map(std::mem::forget).is_some()
    })
}

fn check(status: nvrtcResult) -> Result<(), DeviceError> {
    // SAFETY: a status comes from the loaded library, which has a static string for each.
    let name = |_| unsafe { CStr::from_ptr(sys::nvrtcGetErrorString(status)) };
    status.result().map_err(name).map_err(|name| DeviceError(name.to_string_lossy().into_owned()))
}

struct Program(nvrtcProgram);

impl Program {
    fn output(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, DeviceError> {
        let mut length = 0;
        // SAFETY: the program is live, and `copy` writes as many bytes as `size` says.
        unsafe {
            check(size(self.0, &mut length))?;
            let mut bytes = vec![0u8; length];
            check(copy(self.0, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// Reads the report of `ptxas -v`.
fn parse_usage(log: &str) -> Vec<KernelUsage> {
    let usage = |report: &str| {
        let before = |label| report.split_once(label)?.0.split_whitespace().next_back()?.parse::<u32>().ok();
        Some(KernelUsage {
            name: report.split_once('\'')?.0.into(),
            registers: before(" registers")?,
            spill_bytes: before(" bytes spill stores")? + before(" bytes spill loads")?,
            stack_bytes: before(" bytes stack frame")?,
        })
    };
    let mut kernels: Vec<_> = log.split("Compiling entry function '").skip(1).filter_map(usage).collect();
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_architecture_gets_the_nearest_earlier_ptx() {
        let supported = [75, 80, 90, 120];
        assert_eq!(Target::choose(90, &supported), Some(Target::Cubin(90)));
        assert_eq!(Target::choose(130, &supported), Some(Target::Ptx(120)));
        assert_eq!(Target::choose(70, &supported), None);
    }

    #[test]
    fn the_assembler_s_report_is_read() {
        let log = "ptxas info    : 0 bytes gmem\n\
                   ptxas info    : Compiling entry function 'k0_map' for 'sm_90'\n\
                   ptxas info    : Function properties for k0_map\n\
                   ptxas         .     16 bytes stack frame, 8 bytes spill stores, 4 bytes spill loads\n\
                   ptxas info    : Used 255 registers, used 0 barriers";
        let expected = KernelUsage { name: "k0_map".into(), registers: 255, spill_bytes: 12, stack_bytes: 16 };
        assert_eq!(parse_usage(log), [expected]);
    }
}
