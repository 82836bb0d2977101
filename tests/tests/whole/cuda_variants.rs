//! Every variant of the CUDA kernels gives the interpreter's words: from its source, and from the PTX that NVRTC makes.

use cer_bundle::plan::abi::{Routine, Variant, Variants};
use cer_bundle::plan::{Kernel, Matrix, Schedule};
use cer_compiler::Options;
use cer_compiler::cost::Machine;
use cer_compiler::cuda::emit;
use cer_compiler::workloads::WORKLOADS;
use cer_runtime::cuda::{CudaDevice, compile};
use cer_runtime::self_test::{Case, heavy_kernels, random_plan};
use cer_tests::emulator;

fn all() -> Variants {
    Variant::ALL.into()
}

fn assert_agrees(case: &Case) {
    case.assert_agrees(
        &mut CudaDevice::new(&case.schedule, &emit(&case.plan)).unwrap_or_else(|error| panic!("{error}")),
    );
}

/// The routines of each launch.
fn routines(schedule: &Schedule) -> Vec<Vec<Routine>> {
    let calls = schedule.abi().calls(schedule);
    (0..schedule.launches().len()).map(|at| calls.of(at).iter().map(|entry| entry.routine).collect()).collect()
}

/// Both transforms, one with a key product, and a conversion, over enough primes for two groups of targets.
fn small_case(log_n: u32, variants: &Variants) -> Case {
    let heavy = heavy_kernels();
    let kernels = [heavy[0].clone(), heavy[1].clone(), heavy[5].clone(), Kernel::Convert { sources: 1, exact: true }];
    Case::new(0, log_n, 7, &kernels, variants)
}

macro_rules! from_ptx {
    ($($test:ident: $variants:expr),*) => {$(
        #[test]
        fn $test() {
            emulator::run(&[("PTX", "1")], || {
                assert_agrees(&random_plan(1, 12, &$variants));
                assert_agrees(&small_case(cer_tests::effort(15, 16), &$variants));
            });
        }
    )*};
}

from_ptx! {
    the_ptx_of_no_variant: Variants::new(),
    the_ptx_of_clusters: [Variant::Clusters].into(),
    the_ptx_of_dependent_launch: [Variant::DependentLaunch].into(),
    the_ptx_of_fused_conversion: [Variant::FusedConversion].into(),
    the_ptx_of_seeded_keys: [Variant::SeededKeys].into(),
    the_ptx_of_all_variants: all()
}

#[test]
fn all_variants_agree_on_every_ring() {
    emulator::run(&[("SANITIZE", "1")], || {
        for log_n in cer_tests::effort(vec![10, 13, 16, 17], (10..=17).collect()) {
            assert_agrees(&small_case(log_n, &all()));
        }
    });
}

#[test]
fn a_random_plan_gives_each_variant_work() {
    let case = random_plan(1, 12, &all());
    let routines = routines(&case.schedule);
    let has = |pattern: fn(&[Routine]) -> bool| routines.iter().any(|launch| pattern(launch));
    assert!(has(|launch| matches!(launch, [Routine::Cluster(_)])) && has(|launch| launch == [Routine::ConvertColumns]));
    // A transform with only fused rows, and one with some.
    assert!(has(|launch| matches!(launch, [Routine::Lines(_)])));
    assert!(has(|launch| matches!(launch, [Routine::Columns(_), Routine::Lines(_)])));
    assert!(emit(&case.plan).contains("= seeded(0);"));
}

#[test]
fn a_gpu_or_a_driver_that_lacks_a_variant_runs_the_plan_without_it() {
    for setting in [("ARCH", "80"), ("DRIVER", "12020")] {
        assert_eq!(emulator::run(&[setting], || assert_agrees(&small_case(11, &all()))), "");
    }
}

#[test]
fn the_loss_of_any_barrier_is_noticed() {
    emulator::run(&[], || {
        // Only a heavy prologue before a forward transform needs the barrier of the column phase.
        let mut kernels = small_case(10, &all()).plan.kernels;
        let Kernel::Limbs(mut gathering) = kernels[0].clone() else { panic!("the first kernel is a bare transform") };
        gathering.ops[0] = cer_bundle::plan::Op::Gather(0);
        *kernels.last_mut().unwrap() = Kernel::Limbs(gathering);
        // A matrix product needs its first barrier only when it loads weights for the second time.
        kernels.push(Kernel::Limbs(Matrix { sources: 33, targets: 2 }.body()));
        let case = Case::new(0, 11, 7, &kernels, &[Variant::FusedConversion, Variant::SeededKeys].into());
        let source = emit(&case.plan);
        let expected = case.expected();
        let barriers: Vec<_> = source.match_indices("__syncthreads();").collect();
        assert_eq!(barriers.len(), 10);
        for (at, barrier) in barriers {
            let broken = format!("{}{}", &source[..at], &source[at + barrier.len()..]);
            let mut device = CudaDevice::new(&case.schedule, &broken).unwrap();
            assert!(!case.run(&mut device).is_ok_and(|results| results == expected), "barrier at byte {at}");
        }
    });
}

#[test]
fn the_variants_of_the_common_kernels_do_not_spill() {
    let mut kernels = heavy_kernels();
    kernels.retain(|kernel| !matches!(kernel, Kernel::Convert { sources: 21.., .. }));
    let case = Case::new(0, 16, 22, &kernels, &all());
    for architecture in cer_tests::effort(vec![90], vec![90, 120]) {
        let usage = compile(&emit(&case.plan), architecture).unwrap().kernels;
        assert!(usage.iter().all(|kernel| kernel.spill_bytes == 0 && kernel.stack_bytes == 0), "{usage:?}");
        // With 64 registers, two blocks of 512 threads fit a multiprocessor.
        assert!(usage.iter().any(|kernel| kernel.name == "k0_forward_cluster" && kernel.registers <= 64), "{usage:?}");
    }
}

#[test]
fn clusters_and_fused_conversions_save_a_fifth_of_a_bootstraps_nodes() {
    let workload = WORKLOADS.iter().find(|workload| workload.name == "bootstrap").unwrap();
    let [plain, varied] = [[].into(), [Variant::Clusters, Variant::FusedConversion].into()].map(|variants| {
        let options = Options { machine: Machine::find("h100").unwrap(), variants, ..Options::default() };
        routines(&Schedule::new(&workload.compile(&options).plan).unwrap()).concat().len()
    });
    assert!(10 * varied < 8 * plain, "{varied} of {plain}");
}
