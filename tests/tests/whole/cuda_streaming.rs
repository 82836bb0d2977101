//! Plaintexts that outgrow an emulated device.

use cer_compiler::cuda::emit;
use cer_runtime::Device;
use cer_runtime::cuda::CudaDevice;
use cer_runtime::self_test::random_plan;
use cer_tests::emulator;
use cudarc::driver::result;

/// The device's memory shrinks in small steps, from enough for everything to too little for one row's plaintexts.
#[test]
fn any_memory_gives_the_same_words_or_a_refusal() {
    emulator::run(&[("MEMORY_MIB", "16")], || {
        let case = random_plan(1, 10, &[].into());
        let source = emit(&case.plan);
        let plaintexts = case.schedule.plaintexts();
        let bytes: usize = plaintexts.iter().map(|block| 4 * block.limbs * block.words).sum();
        result::init().unwrap();
        // SAFETY: the driver has started. The context is never released.
        let context = unsafe { result::primary_ctx::retain(0) }.unwrap();
        // SAFETY: the context is live, and the memory is never used.
        let take = |bytes| unsafe { result::ctx::set_current(context).and(result::malloc_sync(bytes)) }.unwrap();

        let whole = CudaDevice::new(&case.schedule, &source).unwrap();
        assert_eq!(whole.streamed_bytes(), 0);
        take(result::mem_get_info().unwrap().0 - bytes);
        drop(whole);
        let mut streamed = Vec::new();
        let refusal = loop {
            match CudaDevice::new(&case.schedule, &source) {
                Err(error) => break error.0,
                Ok(mut device) => {
                    // The second run finds the ring as the first left it.
                    (0..2).for_each(|_| case.assert_agrees(&mut device));
                    case.inputs.iter().for_each(|(block, words)| assert_eq!(&device.read(*block).unwrap(), words));
                    streamed.push(device.streamed_bytes() as usize);
                }
            }
            take(bytes / 12);
        };
        assert!(refusal.starts_with("too little device memory"), "{refusal}");
        assert!(streamed.iter().any(|&part| 0 < part && part < bytes), "{streamed:?}");
        assert!(streamed.last().is_some_and(|&part| part >= bytes), "{streamed:?}");
    });
}
