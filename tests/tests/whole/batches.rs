//! Samples that share ciphertexts. `CER_RANDOM_PROGRAMS=FIRST..END` picks other seeds.

use std::collections::BTreeSet;

use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::plan::{Kernel, Matrix};
use cer_bundle::{Imaginary, KeyKind};

use cer_compiler::cost::Machine;
use cer_compiler::tensor::{self, Program};
use cer_compiler::{Options, Pass, calibrate, compile};
use cer_kernels::simd::Simd;
use cer_runtime::Backend;
use cer_tests::encrypted::{build, one_thread, parse, test_ring};
use cer_tests::job::{Job, quietly};
use cer_tests::random_program::{Witness, random_inputs, random_program, seeds};
use cer_tests::{effort, emulator};

/// A convolution, and a dense layer whose sizes are no multiple of a kernel's blocks.
const NETWORK: &str = "input image: secret[1, 6, 6] in 0 .. 1
let maps = conv2d(image, sin(reshape(arange(27), [3, 1, 3, 3])) / 4, [0.1, 0, -0.1])
let hidden = cos(reshape(arange(37 * 48) ** 2, [37, 48])) / 16 @ reshape(maps ** 2, [-1])
output scores = sin(reshape(arange(5 * 37) ** 2, [5, 37])) / 8 @ hidden ** 2 + 1 within 1e-3";

fn batch(samples: usize) -> Options {
    Options { batch: Some(samples), ..test_ring() }
}

/// They keep the program's gaps. There are none if a few draws find none that do.
fn samples(program: &Program, count: usize) -> Vec<Vec<Tensor>> {
    let draws = (0..count.min(40) as u64 + 1).map(|seed| random_inputs(program, seed));
    let sound: Vec<_> = draws.filter(|own| tensor::interpret(program, own).broken_gaps.is_empty()).collect();
    sound.iter().cycle().take(count).cloned().collect()
}

fn matrices(bundle: &Bundle) -> Vec<Matrix> {
    let bodies = bundle.plan.kernels.iter().filter_map(|kernel| match kernel {
        Kernel::Limbs(body) => Some(body),
        _ => None,
    });
    bodies.filter_map(|body| body.matrix()).collect()
}

fn has_twins(bundle: &Bundle) -> bool {
    bundle.spec.inputs[0].encoding.layout.imaginary == Some(Imaginary::Twins)
}

/// Runs 1 and 3 samples, a group, and a group and one more. Returns the sizes of the programs' groups.
fn each_random_job(seeds: impl Iterator<Item = u64>, test: impl Fn(&Job, &Bundle)) -> BTreeSet<usize> {
    let mut sizes = BTreeSet::new();
    for seed in seeds {
        let source = random_program(seed);
        let _witness = Witness(seed, &source);
        let program = parse(&source);
        let options = batch([4, 32, 3000][seed as usize % 3]);
        let bundle = match compile(program.clone(), &options, &mut |_, _| {}) {
            Ok(compiled) => compiled.bundle,
            Err(error) => {
                assert!(error.message().contains("for a secure ring"), "{error}");
                println!("{seed} is too deep");
                continue;
            }
        };
        let group = bundle.spec.group_size();
        let mut all = samples(&program, group + 3);
        if all.is_empty() {
            println!("no inputs keep the gaps of {seed}");
            continue;
        }
        // The other inputs then have no sample axis.
        if seed % 4 == 0 {
            let first = all[0].clone();
            all.iter_mut().for_each(|sample| sample[1..].clone_from_slice(&first[1..]));
        }
        sizes.insert(group);
        for count in BTreeSet::from([1, 3, group, group + 1]) {
            test(&Job::new(&bundle, &program, &all[..count]), &bundle);
        }
    }
    sizes
}

#[test]
fn random_programs_keep_their_promise_for_every_sample() {
    let sizes =
        each_random_job(seeds(effort(0..16, 0..200)), |job, _| assert_eq!(job.check(&job.run(one_thread())), [0; 0]));
    assert!(sizes.len() >= 3 && sizes.last() >= Some(&512), "{sizes:?}");
}

#[test]
fn every_back_end_gives_a_random_batch_the_same_bytes() {
    let accelerator = Machine::find("u280").unwrap().accelerator.unwrap();
    let complaints = emulator::run(&[], || {
        let sizes = each_random_job(effort(vec![2, 4, 6], Vec::from_iter(0..30)).into_iter(), |job, bundle| {
            let expected = job.run(one_thread());
            assert_eq!(job.check(&expected), [0; 0]);
            let processors = Simd::available().into_iter().map(|simd| Backend::Cpu { simd, threads: 2 });
            assert!(processors.chain([Backend::Cuda]).all(|backend| job.run(backend) == expected));
            assert!(job.run_in(cer_simulator::open(bundle, &accelerator, &quietly).unwrap().0) == expected);
        });
        assert!(sizes.len() >= 3, "{sizes:?}");
    });
    assert_eq!(complaints, "");
}

#[test]
fn a_sample_in_each_slot_needs_no_rotation_and_multiplies_by_matrices() {
    let program = parse(NETWORK);
    let bundle = build(&program, &batch(100_000)).bundle;
    let spec = &bundle.spec;
    assert_eq!(spec.lanes(), spec.parameters.slots());
    // The one automorphism is the conjugation that parts twins.
    let conjugation = KeyKind::Galois(2 * spec.parameters.n() as u32 - 1);
    assert!(spec.keys.iter().all(|key| key.kind == KeyKind::Relinearise || key.kind == conjugation));
    for [sources, targets] in [[9, 3], [48, 37], [37, 5]] {
        assert!(matrices(&bundle).contains(&Matrix { sources, targets }), "{:?}", matrices(&bundle));
    }

    let all = samples(&program, spec.group_size());
    let job = Job::new(&bundle, &program, &all);
    let expected = job.run(one_thread());
    assert_eq!(job.check(&expected), [0; 0]);
    assert!(Simd::available().into_iter().all(|simd| job.run(Backend::Cpu { simd, threads: 2 }) == expected));
    let accelerator = Machine::find("u280").unwrap().accelerator.unwrap();
    assert!(job.run_in(cer_simulator::open(&bundle, &accelerator, &quietly).unwrap().0) == expected);

    let without = build(&program, &Options { disabled: vec![Pass::Matrices], ..batch(100_000) }).bundle;
    assert!(matrices(&without).is_empty() && without.plaintexts.len() > 10 * bundle.plaintexts.len());
}

#[test]
fn the_tensor_cores_and_their_twin_give_the_cpus_bytes() {
    let source = "input x: secret[43] in -1 .. 1
        output y = cos(reshape(arange(37 * 43) ** 2, [37, 43])) @ x within 1e-3";
    for route in ["0", "1"] {
        let complaints = emulator::run(&[("PTX", route)], || {
            let program = parse(source);
            let bundle = build(&program, &batch(100_000)).bundle;
            assert_eq!(matrices(&bundle), [Matrix { sources: 43, targets: 37 }]);
            let all = samples(&program, 50);
            let job = Job::new(&bundle, &program, &all);
            assert!(job.run(Backend::Cuda) == job.run(one_thread()));
        });
        assert_eq!(complaints, "");
    }
}

#[test]
fn twins_share_a_slot_and_stay_apart_through_products() {
    let program = parse(
        "input x: secret[64] in -1 .. 1
        output y = (sin(reshape(arange(128) ** 2, [2, 64])) / 8 @ x + [1, 0.5]) ** 2 within 1e-4",
    );
    let bundle = build(&program, &batch(100_000)).bundle;
    assert!(has_twins(&bundle) && bundle.spec.group_size() == 2 * bundle.spec.lanes());
    let all = samples(&program, bundle.spec.group_size() + 1);
    let job = Job::new(&bundle, &program, &all);
    assert_eq!(job.check(&job.run(one_thread())), [0; 0]);
}

#[test]
fn samples_share_a_bootstrap() {
    let program = parse("input x: secret[4] in -1 .. 1\noutput y = bootstrap(x * x) * x within 1e-3");
    let [alone, shared] = [1, 64].map(|samples| build(&program, &batch(samples)).bundle);
    assert_eq!([shared.spec.group_size(), shared.report.bootstraps.len()], [64, alone.report.bootstraps.len()]);
    let all = samples(&program, 64);
    let job = Job::new(&shared, &program, &all);
    assert_eq!(job.check(&job.run(one_thread())), [0; 0]);
}

#[test]
fn a_broken_assumption_flags_its_group_and_no_other() {
    let program = parse("input x: secret[2] in -8 .. 8\noutput y = tanh(assume(x, -1, 1)) within 1e-2");
    assert_eq!(build(&program, &test_ring()).bundle.spec.group_size(), 1, "no neighbours unless they are asked for");
    let bundle = build(&program, &batch(4)).bundle;
    assert_eq!(bundle.spec.group_size(), 4);
    for (broken, value, group) in [(5, 8.0, 4..8), (0, -1.5, 0..4), (8, 3.0, 8..10)] {
        let mut all: Vec<_> = (0..10).map(|at| vec![Tensor::vector(vec![f64::from(at) / 10.0, -1.0])]).collect();
        all[broken][0] = Tensor::vector(vec![0.0, value]);
        let job = Job::new(&bundle, &program, &all);
        assert_eq!(job.check(&job.run(one_thread())), Vec::from_iter(group));
    }
}

#[test]
fn a_calibrated_batch_is_right_at_a_kink_that_no_sample_shows() {
    for kink in [0.0, 0.3, -0.77] {
        let written = parse(&format!("input x: secret in -1 .. 1\noutput y = relu(x - {kink}) within 1e-3"));
        let given = [-1.0, -0.5, 0.5, 1.0].map(|x| vec![Tensor::scalar(x)]);
        let (program, calibration) = calibrate(&written, given.into()).unwrap();
        let bundle = build(&program, &Options { calibration, batch: Some(2000), ..Options::default() }).bundle;
        let all: Vec<_> = (-1000..1000).map(|at| vec![Tensor::scalar(kink + f64::from(at) * 1e-5)]).collect();
        let job = Job::new(&bundle, &program, &all);
        let found = job.decrypt(&job.run(one_thread()));
        let errors = found.outputs[0].value.data().iter().zip(&all).map(|(y, x)| y - (x[0].data()[0] - kink).max(0.0));
        assert!(found.flags.is_empty() && errors.into_iter().all(|error| error.abs() <= 1e-3), "{kink}");
    }
}

#[test]
fn a_calibrated_batch_may_ask_for_a_bootstrap() {
    let written = parse("input x: secret[4] in -1 .. 1\noutput y = bootstrap(x * x) * x");
    let all = samples(&written, 40);
    let (program, calibration) = calibrate(&written, all.clone()).unwrap();
    let bundle = build(&program, &Options { calibration, ..batch(40) }).bundle;
    assert!(bundle.spec.group_size() >= 40);
    let job = Job::new(&bundle, &written, &all);
    assert_eq!(job.check(&job.run(one_thread())), [0usize; 0]);
}

#[test]
fn a_small_program_fills_its_empty_slots_at_no_cost() {
    let program = parse("input x: secret[30] in -1 .. 1\noutput y = sin(arange(30)) @ x within 1e-3");
    let [filled, alone] = [test_ring(), batch(1)].map(|options| build(&program, &options).bundle);
    assert!(filled.spec.group_size() >= 8 && alone.spec.group_size() == 1);
    assert!(filled.spec.parameters == alone.spec.parameters && filled.spec.key_bytes() == alone.spec.key_bytes());
}

#[test]
fn new_weights_keep_the_client_of_any_tiling() {
    for samples in [1, 16, 100_000] {
        let old = build(&parse(NETWORK), &batch(samples)).bundle;
        let program = parse(&NETWORK.replace("/ 16", "/ 17"));
        let new = build(&program, &Options { compatible: Some(old.spec.clone()), ..test_ring() }).bundle;
        assert!(new.spec == old.spec);
        let all = self::samples(&program, 20);
        let job = Job::new(&new, &program, &all);
        assert_eq!(job.check(&job.run(one_thread())), [0; 0]);
    }
}

#[test]
fn the_secret_key_halves_a_query() {
    let program = parse("input x: secret[4096] in -1 .. 1\noutput y = x * x");
    let bundle = build(&program, &batch(1)).bundle;
    let all = samples(&program, 4);
    let [seeded, whole] = [3, 4].map(|count| Job::new(&bundle, &program, &all[..count]).query.size() / count as u64);
    assert!(2 * seeded < whole + whole / 50, "{seeded} and {whole}");
}
