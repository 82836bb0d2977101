//! Checks emitted CUDA with the real NVRTC.

use cer_runtime::cuda::{Compiled, KernelUsage, compile};

/// The A100, the H100 and the RTX 5090.
pub const ARCHITECTURES: [u32; 3] = [80, 90, 120];

/// Compiles the source for the one of [`ARCHITECTURES`] whose `turn` it is, or in a thorough run for each. Returns what the
/// kernels use there.
///
/// # Panics
/// If NVRTC is missing, the source does not compile, or a kernel spills or has a stack.
pub fn assert_no_spills(source: &str, turn: usize) -> Vec<Vec<KernelUsage>> {
    let chosen = ARCHITECTURES.into_iter().cycle().skip(turn).take(crate::effort(1, ARCHITECTURES.len()));
    chosen.map(|arch| assert_no_spills_on(source, arch).kernels).collect()
}

/// As [`assert_no_spills`], for one architecture.
pub fn assert_no_spills_on(source: &str, arch: u32) -> Compiled {
    let compiled = match compile(source, arch) {
        Ok(compiled) => compiled,
        Err(error) => panic!("{error}\n(`tools/install-deps` installs the NVRTC that the tests need)"),
    };
    assert_eq!(compiled.kernels.len(), source.matches("__global__ void").count(), "NVRTC reports on every kernel");
    for kernel in &compiled.kernels {
        assert!(kernel.spill_bytes == 0 && kernel.stack_bytes == 0, "on sm_{arch}, {kernel:?}");
    }
    compiled
}
