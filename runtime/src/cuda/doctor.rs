//! What this machine offers for CUDA, and how to get what it lacks.

use std::ffi::c_int;
use std::path::PathBuf;

use cudarc::nccl::sys::{self as nccl, ncclResult_t};
use libloading::Library;

use super::driver::{self, Driver, Gpu};
use super::libraries;
use super::nvrtc::{self, Nvrtc};
use crate::DeviceError;

/// One thing that the CUDA back end uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub name: &'static str,
    /// Its version or description, if it is there and usable.
    pub found: Option<String>,
    /// What to do if it is not.
    pub remedy: String,
}

/// The name of the GPU that [`super::CudaDevice::new`] would use. It opens no context, and with no driver it only
/// asks the loader.
pub fn available() -> Result<String, DeviceError> {
    let driver = Driver::get()?;
    let gpu = driver.gpus()?.swap_remove(0);
    check_compiler(driver, &gpu)?;
    Ok(gpu.name)
}

/// Whether there is an NVRTC whose code this driver and this GPU can run.
pub(super) fn check_compiler(driver: &Driver, gpu: &Gpu) -> Result<(), DeviceError> {
    let nvrtc = Nvrtc::get()?;
    let ((major, minor), (supported, _)) = (nvrtc.version, driver.version);
    if major > supported {
        return Err(DeviceError(format!(
            "NVRTC {major}.{minor} is too new for a driver of CUDA {supported}; \
             update the driver, or replace this NVRTC by that of CUDA {supported}"
        )));
    }
    nvrtc.target(gpu.architecture).map(drop)
}

/// The driver, the devices, NVRTC and NCCL, in that order.
pub fn doctor() -> Vec<Finding> {
    let finding = |name, found: Result<String, DeviceError>, remedy: &str| match found {
        Ok(found) => Finding { name, found: Some(found), remedy: remedy.into() },
        Err(error) => Finding { name, found: None, remedy: error.0 },
    };
    let version = |(major, minor)| format!("{major}.{minor}");
    let gpus = Driver::get().and_then(Driver::gpus);
    let usable = match (Driver::get(), &gpus) {
        (Ok(driver), Ok(gpus)) => check_compiler(driver, &gpus[0]),
        _ => Ok(()),
    };
    vec![
        finding("CUDA driver", Driver::get().map(|driver| format!("CUDA {}", version(driver.version))), driver::REMEDY),
        Finding {
            name: "CUDA devices",
            found: gpus.as_deref().ok().map(describe),
            remedy: "use a machine on which `nvidia-smi` lists a GPU, and check CUDA_VISIBLE_DEVICES".into(),
        },
        finding("NVRTC", usable.and_then(|()| Nvrtc::get()).map(|nvrtc| version(nvrtc.version)), nvrtc::REMEDY),
        Finding {
            name: "NCCL",
            found: nccl_version().map(|code| format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100)),
            remedy: "only several GPUs need it; install it with `pip install nvidia-nccl-cu13`".into(),
        },
    ]
}

fn describe(gpus: &[Gpu]) -> String {
    let kind = |same: &[Gpu]| format!("{} x {} (sm_{})", same.len(), same[0].name, same[0].architecture);
    gpus.chunk_by(|a, b| a.name == b.name).map(kind).collect::<Vec<_>>().join(", ")
}

fn nccl_version() -> Option<c_int> {
    // SAFETY: this only loads NCCL, whose initialisers have no preconditions.
    if let Some(library) = unsafe { nccl::is_culib_present().then(|| nccl::culib()) } {
        return ask_version(library);
    }
    // cudarc never tries this name, which is the only one in the wheel and in run-time packages.
    const SONAME: &str = "libnccl.so.2";
    let paths = [PathBuf::from(SONAME)].into_iter().chain(libraries::folders("nccl").map(|folder| folder.join(SONAME)));
    // SAFETY: as above.
    paths.filter_map(|path| unsafe { Library::new(path) }.ok()).find_map(|library| ask_version(&library))
}

fn ask_version(library: &Library) -> Option<c_int> {
    let mut code = 0;
    // SAFETY: this is the function's signature in nccl.h, and it needs no communicator.
    let status = unsafe {
        library.get::<unsafe extern "C" fn(*mut c_int) -> ncclResult_t>(b"ncclGetVersion".as_slice()).ok()?(&mut code)
    };
    (status == ncclResult_t::ncclSuccess).then_some(code)
}
