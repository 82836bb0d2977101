//! Bootstraps keep their promise on the worst input, go where they should, and give the same words on every back end.

use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::{KeyKind, secure_bits};
use cer_compiler::{Ir, Options, Pass, ckks, compile, tensor};
use cer_kernels::simd::Simd;
use cer_runtime::Backend;
use cer_tests::emulator;
use cer_tests::encrypted::{Client, assert_promise, build, distance, one_thread, parse, simulate, test_ring};
use cer_tests::random_program::random_inputs;

const STEPS: &str = "input x: secret[16] in -1 .. 1
let y = x
for i in 0 .. 100 { y = 0.25 * y * rotate(y, 1) + 0.5 * x }
output z = y";

/// Runs on the top of each range, on its bottom and on random values. Gives the bundle, and its bound over its error.
fn keeps_promise(source: &str, options: &Options) -> (Bundle, f64) {
    let program = parse(source);
    let compiled = build(&program, options);
    let mut worst = 0.0f64;
    let ends = |end: fn(&tensor::Input) -> &Tensor| {
        program.inputs.iter().map(|input| end(input).broadcast_to(&input.shape)).collect()
    };
    for (seed, inputs) in (0..).zip([ends(|input| &input.hi), ends(|input| &input.lo), random_inputs(&program, 3)]) {
        let bundle = &compiled.bundle;
        let expected = tensor::interpret(&program, &inputs).outputs;
        let client = Client::new(bundle, &program, &inputs, seed);
        let results = client.decrypt(bundle, &client.run(bundle, one_thread()));
        assert_promise(bundle, &results, &expected);
        assert_promise(bundle, &simulate(&compiled, &program, &inputs, seed), &expected);
        worst = worst.max(distance(&results[0], &expected[0]));
    }
    let waste = compiled.bundle.report.predicted_errors[0] / worst;
    (compiled.bundle, waste)
}

fn design(bundle: &Bundle) -> &Bootstrap {
    bundle.spec.parameters.bootstrap.as_ref().unwrap()
}

#[test]
fn every_period_and_size_keeps_a_bound_that_is_near_its_error() {
    for (length, size) in [(1, 1.0), (2, 1e-3), (3, 2000.0), (37, 1.0), (200, 1e9), (512, 1.0)] {
        let source = format!(
            "input x: secret[{length}] in -{size:e} .. {size:e}\noutput y = bootstrap(x) within {:e}",
            size * 1e-5
        );
        let (bundle, waste) = keeps_promise(&source, &test_ring());
        assert_eq!(bundle.report.bootstraps[0].slots, usize::next_power_of_two(length));
        assert!(waste < 1000.0, "{length} values of {size}: {waste}");
    }
}

#[test]
fn finer_promises_take_a_larger_ratio_then_an_arcsine_then_a_second_pass() {
    let designs = [1e-2, 1e-6, 3e-8, 1e-12].map(|within| {
        let source = format!("input x: secret[512] in -1 .. 1\noutput y = bootstrap(x) within {within:e}");
        design(&keeps_promise(&source, &test_ring()).0).clone()
    });
    assert!(designs[1].ratio > 16.0 * designs[0].ratio);
    let steps = designs.map(|design| (design.sine.arcsine, design.passes));
    assert_eq!((steps[0], steps[2], steps[3].1), ((false, 1), (true, 1), 2));
}

/// From 50 bits at level 0, a step of 45 would need five terminals, which have more bits than both.
#[test]
fn a_base_that_no_chain_can_climb_from_costs_no_larger_ring() {
    let program = parse("input x: secret[512] in -1 .. 1\noutput y = bootstrap(x) within 1e-8");
    assert_eq!(build(&program, &test_ring()).bundle.spec.parameters.log_n, 10);
}

#[test]
fn two_ciphertexts_share_one_bootstrap() {
    for within in [1e-4, 1e-11] {
        let source = format!("input x: secret[3, 512] in -3 .. 2\noutput y = bootstrap(x * x) within {within:e}");
        let (bundle, _) = keeps_promise(&source, &test_ring());
        assert_eq!(bundle.report.bootstraps.iter().map(|call| call.sites.len()).collect::<Vec<_>>(), [2, 1]);
    }
}

#[test]
fn values_of_very_different_sizes_share_one_bootstrap() {
    let source = "input a: secret[8] in 0 .. 1e5\ninput b: secret[8] in -0.5 .. 0.5
        output y = bootstrap(b * b) within 1e-6\noutput z = bootstrap(a * a) within 1e4";
    let (bundle, _) = keeps_promise(source, &test_ring());
    let names: Vec<_> = bundle.plan.functions.iter().map(|function| &function.name[..]).collect();
    assert_eq!(names, ["eval_mod", "slots_to_coefficients_8", "coefficients_to_slots_8", "bootstrap_8_pair", "main"]);
}

#[test]
fn a_tiny_value_does_no_harm_to_its_large_partner() {
    for within in [1e-4, 1e-9] {
        let source = format!(
            "input a: secret[512] in -1 .. 1\ninput b: secret[512] in -1 .. 1
            output y = bootstrap(a * a) within {within:e}\noutput z = bootstrap((b / 32) ** 2 * b) within {within:e}"
        );
        let (bundle, _) = keeps_promise(&source, &test_ring());
        assert_eq!(bundle.report.bootstraps.iter().map(|call| call.sites.len()).collect::<Vec<_>>(), [2]);
    }
}

#[test]
fn a_pair_may_serve_a_repeated_call_and_its_caller() {
    let source = "fn f(v) { return bootstrap(v * v) }
        input a: secret[8] in -1 .. 1\ninput b: secret[8] in -1 .. 1\nlet x = a\nlet y = b
        for i in 0 .. 4 {\nx = f(x)\ny = bootstrap(y * y)\n}\noutput z = x + y within 1e-2";
    let (bundle, _) = keeps_promise(source, &Options { disabled: vec![Pass::Merge], ..test_ring() });
    assert_eq!(bundle.report.bootstraps.iter().map(|call| call.sites.len()).collect::<Vec<_>>(), [2; 4]);
}

#[test]
fn a_long_loop_is_bootstrapped_and_its_input_never() {
    let (bundle, _) = keeps_promise(STEPS, &test_ring());
    let calls = &bundle.report.bootstraps;
    let levels = design(&bundle).levels_left() as usize;
    assert!((1..=150 / levels).contains(&calls.len()), "{} of {levels} levels", calls.len());
    assert!(calls.iter().all(|call| call.slots == 16 && call.sites[0].starts_with("test.cer:3:")), "{calls:?}");
}

#[test]
fn a_residual_branch_passes_a_cut_without_a_bootstrap_of_its_own() {
    let source = "input x: secret[16] in -1 .. 1
        const w = reshape(sin(arange(256) ** 2), [16, 16]) / 32
        let y = x
        for i in 0 .. 24 { y = assume(0.5 * y + w @ poly(w @ y, ones([16]) / 64), -1, 1) }
        output z = y within 1e-2";
    let (bundle, _) = keeps_promise(source, &test_ring());
    let calls = &bundle.report.bootstraps;
    let blocks = design(&bundle).levels_left() as usize / 6;
    assert!(!calls.is_empty() && calls.iter().map(|call| call.sites.len()).sum::<usize>() <= 24 / blocks, "{calls:?}");
}

#[test]
fn a_function_in_a_long_loop_gets_a_fair_share_of_the_error() {
    let source = "input x: secret[4] in -1 .. 1\nlet y = x
        for i in 0 .. 40 { y = 0.3 * y + 0.4 * tanh(y + rotate(y, 1) / 4) + 0.2 * x }\noutput z = y";
    let (bundle, _) = keeps_promise(source, &test_ring());
    assert!(bundle.report.bootstraps.len() * design(&bundle).levels_left() as usize <= 40 * 8);
}

#[test]
fn a_secure_ring_keeps_both_limits_and_cuts_each_key_to_its_levels() {
    let spec = build(&parse(STEPS), &Options::default()).bundle.spec;
    let parameters = &spec.parameters;
    let bits = |kind| spec.keys.iter().filter(move |key| key.kind == kind).map(|key| key.basis());
    assert!(spec.is_secure() && spec.log_pq() <= secure_bits(parameters.log_n));
    assert!(bits(KeyKind::ToSparse).map(|basis| parameters.bits(basis) <= 164.0).eq([true]));
    let sizes: Vec<_> = spec.keys.iter().map(|key| key.limbs()).collect();
    assert!(sizes.iter().min().unwrap() * 10 < *sizes.iter().max().unwrap() && spec.key_bytes() < 4 << 30);

    let mut careless = spec.clone();
    careless
        .keys
        .iter_mut()
        .filter(|key| key.kind == KeyKind::ToSparse)
        .for_each(|key| key.special = parameters.special);
    assert!(!careless.is_secure());
}

#[test]
fn a_ring_that_is_too_small_is_refused_at_the_bootstrap() {
    let program = parse("input x: secret in 0 .. 1\noutput y = 1 + bootstrap(x)");
    let error = compile(program, &Options { log_n: Some(14), ..Options::default() }, &mut |_, _| {}).err().unwrap();
    assert!(["test.cer:2:16", "2^14", "--log-n"].iter().all(|part| error.to_string().contains(part)), "{error}");
}

#[test]
fn the_written_out_bootstrap_gives_the_slots_back_in_the_clear() {
    let program = parse("input x: secret[4] in -8 .. 8\noutput y = bootstrap(x) within 1e-4");
    let x = [8.0, -3.5, 0.0, 1.25];
    let mut results = Vec::new();
    let mut observer = |_: &str, ir: Ir| {
        if let Ir::Ckks(module) = ir {
            results.push((module.functions.len(), ckks::interpret::interpret(module, &[&x], &[]).remove(0)));
        }
    };
    compile(program, &test_ring(), &mut observer).unwrap();
    assert_eq!(results.iter().map(|result| result.0).collect::<Vec<_>>(), [1, 1, 1, 1, 1, 5, 5, 5, 5]);
    assert!(results.iter().all(|(_, slots)| slots.iter().zip(x.iter().cycle()).all(|(a, b)| (a - b).norm() < 1e-4)));
}

#[test]
fn new_weights_keep_a_client_that_bootstraps() {
    let source = |weight: f64| {
        format!(
            "input x: secret[2] in 0 .. 1\nlet y = x\nfor i in 0 .. 70 {{ y = y * y * [{weight}, 0.2] + x / 2 }}\noutput z = y"
        )
    };
    let (old, _) = keeps_promise(&source(0.25), &test_ring());
    let (new, _) = keeps_promise(&source(0.22), &Options { compatible: Some(old.spec.clone()), ..test_ring() });
    assert!(new.spec == old.spec && !new.report.bootstraps.is_empty());
}

#[test]
fn every_back_end_and_every_fusion_gives_the_same_words() {
    emulator::run(&[], || {
        let program = parse("input x: secret[2, 512] in -1 .. 1\noutput y = bootstrap(x) within 1e-4");
        let bundle = build(&program, &test_ring()).bundle;
        let client = Client::new(&bundle, &program, &random_inputs(&program, 3), 1);
        let expected = client.run(&bundle, one_thread());
        let others = Simd::available().into_iter().map(|simd| Backend::Cpu { simd, threads: 2 });
        assert!(others.chain([Backend::Cuda]).all(|backend| client.run(&bundle, backend) == expected));
        let disabled = vec![Pass::VerticalFusion, Pass::HorizontalFusion, Pass::PoolReuse, Pass::PeriodicPlaintexts];
        assert!(client.run(&build(&program, &Options { disabled, ..test_ring() }).bundle, one_thread()) == expected);
    });
}
