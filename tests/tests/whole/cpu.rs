//! The CPU back end gives the interpreter's words, at every SIMD level and on any number of threads.

use cer_kernels::simd::Simd;
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};
use cer_runtime::self_test::{Case, heavy_kernels, random_plan};
use cer_runtime::{CpuDevice, Device, StagedDevice};

fn check(case: &Case) {
    let expected = case.expected();
    for (simd, threads) in Simd::available().into_iter().flat_map(|simd| [(simd, 1), (simd, 3)]) {
        let mut device = CpuDevice::new(&case.schedule, simd, threads, 1).unwrap();
        assert!(case.run(&mut device).unwrap() == expected, "{} on {threads} threads:\n{}", simd.name(), case.plan);
    }
}

#[test]
fn random_plans_in_a_small_ring() {
    (0..60).for_each(|seed| check(&random_plan(seed, MIN_LOG_N, &[].into())));
}

#[test]
fn a_random_plan_in_every_ring() {
    (MIN_LOG_N..=MAX_LOG_N).for_each(|log_n| check(&random_plan(log_n.into(), log_n, &[].into())));
}

#[test]
fn random_plans_in_stages_of_any_size() {
    for seed in 0..40 {
        let case = random_plan(seed, MIN_LOG_N, &[].into());
        let mut device = StagedDevice::new(&case.schedule, Simd::widest(), 2, 4000 * (seed * seed) as usize).unwrap();
        // The second run finds the pool as the first left it.
        (0..2).for_each(|_| case.assert_agrees(&mut device));
    }
}

#[test]
fn the_heaviest_kernels() {
    check(&Case::new(1, MIN_LOG_N, 70, &heavy_kernels(), &[].into()));
}

#[test]
fn samples_that_share_a_run_keep_their_own_words() {
    for case in (0..12).map(|seed| random_plan(seed, 12, &[].into())) {
        let mut device = CpuDevice::new(&case.schedule, Simd::widest(), 2, 3).unwrap();
        assert_eq!(device.max_batch(), 3);
        // The middle sample's inputs stay zero.
        for position in [0, 2] {
            device.select_position(position);
            case.inputs.iter().for_each(|(block, words)| device.write(*block, words).unwrap());
        }
        device.run().unwrap();
        for position in [0, 2] {
            device.select_position(position);
            assert!(case.schedule.results().iter().map(|&block| device.read(block).unwrap()).eq(case.expected()));
        }
    }
}
