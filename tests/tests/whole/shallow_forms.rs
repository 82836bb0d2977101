//! Functions at their least depth, and chains with a scale for each level.

use cer_bundle::clear::Tensor;
use cer_compiler::tensor::{self, Program};
use cer_compiler::{Compiled, Options, Pass, advice, calibrate};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, simulate, test_ring};
use cer_tests::random_program::random_inputs;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Simulates each sample, and encrypts the first few.
fn assert_right(compiled: &Compiled, program: &Program, samples: &[Vec<Tensor>], encrypted: usize) {
    let bundle = &compiled.bundle;
    for (number, inputs) in samples.iter().enumerate() {
        let expected = tensor::interpret(program, inputs).outputs;
        assert_promise(bundle, &simulate(compiled, program, inputs, number as u64), &expected);
        if number < encrypted {
            let client = Client::new(bundle, program, inputs, number as u64);
            assert_promise(bundle, &client.decrypt(bundle, &client.run(bundle, one_thread())), &expected);
        }
    }
}

/// Rows whose leaders are tied, or are apart by anything from far below the tolerance to far above.
fn close_races(program: &Program) -> Vec<Vec<Tensor>> {
    let shape = &program.inputs[0].shape;
    let random = &mut StdRng::seed_from_u64(1);
    let race = |apart: f64, top: f64, random: &mut StdRng| {
        let element = |at: usize| if at % 7 == 3 { top } else { top - apart * random.random_range(0.5..1.0) };
        vec![Tensor::new(shape.clone(), (0..shape.iter().product()).map(element).map(|x| x.clamp(-1.0, 1.0)).collect())]
    };
    let gaps = (0..40).map(|step| 2f64.powf(f64::from(step) / 2.5 - 15.0)).chain([0.0]);
    let mut all: Vec<_> = gaps.rev().flat_map(|apart| [1.0, -0.3].map(|top| race(apart, top, random))).collect();
    all.extend((0..10).map(|seed| random_inputs(program, seed)));
    all
}

#[test]
fn extremes_by_all_pairs_are_right_at_ties_and_near_them() {
    for (shape, result) in
        [("16", "max(x)"), ("3, 11", "min(x, 1)"), ("9, 2", "max(x, 0)"), ("300", "max(x)"), ("4, 5", "min(x)")]
    {
        let program = parse(&format!("input x: secret[{shape}] in -1 .. 1\noutput y = {result} within 1e-2"));
        let compiled = build(&program, &test_ring());
        // The pairs of 300 are worth their ciphertexts only in a larger ring.
        assert!(compiled.decisions.approximations.form.is_wide || shape == "300", "{result} of {shape}");
        assert_right(&compiled, &program, &close_races(&program), 1);
    }
}

#[test]
fn a_root_of_a_size_is_right_near_zero_with_no_bootstrap() {
    let program = parse("input x: secret[8] in -1 .. 1\noutput y = sqrt(abs(x))");
    let bundle = build(&program, &Options::default()).bundle;
    assert!(bundle.report.bootstraps.is_empty() && bundle.spec.key_bytes() < 500_000_000);
    let sample = vec![Tensor::vector(vec![0.0, 1e-8, -1e-6, 4e-6, -1e-4, 0.01, -1.0, 1.0])];
    for result in
        ["sqrt(abs(x))", "abs(x) ** 0.3 within 0.02", "abs(9 * x) ** 1.5", "sqrt(abs(tanh(x) * arange(8))) within 0.01"]
    {
        let program = parse(&format!("input x: secret[8] in -1 .. 1\noutput y = {result}"));
        assert_right(&build(&program, &test_ring()), &program, std::slice::from_ref(&sample), 1);
    }
}

#[test]
fn calibration_leaves_a_root_of_a_size_in_one_piece() {
    let written = parse("input x: secret[8] in -1 .. 1\noutput y = sqrt(abs(x * x * x - x)) within 0.01");
    let (program, calibration) =
        calibrate(&written, (0..64).map(|seed| random_inputs(&written, seed)).collect()).unwrap();
    let calibrated = build(&program, &Options { calibration, ..test_ring() });
    let zeros = vec![Tensor::vector(vec![0.0, 1e-8, -1e-6, 1.0, -1.0, 0.01, -0.5, 0.5])];
    assert_right(&calibrated, &program, &[zeros], 1);
    let [calibrated, analysed] =
        [calibrated, build(&written, &test_ring())].map(|own| own.bundle.spec.parameters.top().0);
    // Its range has a margin, and a guard.
    assert!(calibrated <= analysed + 2, "{calibrated} and {analysed}");
}

#[test]
fn under_calibration_a_use_that_matters_little_takes_fewer_levels() {
    let levels = |weight: f64| {
        let written = parse(&format!(
            "input x: secret[16] in -1 .. 1\nlet h = relu(x)\noutput y = h + {weight} * relu(h - 0.4) within 0.02"
        ));
        let samples = |seeds: std::ops::Range<u64>| Vec::from_iter(seeds.map(|seed| random_inputs(&written, seed)));
        let (program, calibration) = calibrate(&written, samples(0..64)).unwrap();
        let compiled = build(&program, &Options { calibration, ..test_ring() });
        assert_right(&compiled, &program, &samples(100..130), 1);
        compiled.bundle.spec.parameters.top().0
    };
    let [slight, heavy] = [0.02, 1.0].map(levels);
    assert!(slight + 3 <= heavy, "{slight} and {heavy}");
}

#[test]
fn small_functions_need_no_bootstrap_and_few_keys() {
    for result in ["max(x)", "softmax(8 * x)", "argmax(x, 0.01)", "sqrt(sum((10 * x) ** 2))"] {
        let bundle =
            build(&parse(&format!("input x: secret[16] in -1 .. 1\noutput y = {result}")), &Options::default()).bundle;
        assert!(bundle.report.bootstraps.is_empty() && bundle.spec.key_bytes() < 900_000_000, "{result}");
    }
}

#[test]
fn a_softmax_by_squares_is_right_in_the_worst_case() {
    for result in ["softmax(8 * x)", "softmax(8 * x, mask=[1, 0, 1, 1, 1, 0, 1, 1])"] {
        let program = parse(&format!("input x: secret[2, 8] in -1 .. 1\noutput y = {result}"));
        let compiled = build(&program, &test_ring());
        assert!(compiled.decisions.approximations.form.is_wide, "{result}");
        let mut samples = vec![vec![Tensor::full(&[2, 8], -1.0)]];
        samples.extend(close_races(&program));
        assert_right(&compiled, &program, &samples, 2);
    }
}

#[test]
fn a_reciprocal_narrows_its_range_four_times_a_level() {
    let program = parse("input x: secret[512] in 1 .. 1e6\noutput y = 1 / x within 1e-3");
    let compiled = build(&program, &test_ring());
    assert!(compiled.bundle.spec.parameters.top().0 <= 13);
    let spread =
        |base: f64| vec![Tensor::vector((0..512).map(|at| 1e6f64.powf((f64::from(at) / 511.0).powf(base))).collect())];
    assert_right(&compiled, &program, &[1.0, 0.05, 4.0].map(spread), 3);
}

#[test]
fn a_chain_of_functions_is_fitted_as_a_whole() {
    let program = parse("input x: secret[64] in -1 .. 1\noutput y = log(1 + exp(4 * x)) * tanh(x)");
    let whole = build(&program, &test_ring());
    let parts = build(&program, &Options { disabled: vec![Pass::Chains], ..test_ring() });
    assert!(2 * whole.bundle.spec.parameters.top().0 < parts.bundle.spec.parameters.top().0);
    assert_right(&whole, &program, &Vec::from_iter((0..5).map(|seed| random_inputs(&program, seed))), 2);
}

#[test]
fn each_level_of_a_comparison_gets_its_own_scale() {
    let program = parse("input x: secret[64] in -1 .. 1\noutput y = relu(x) within 2e-5");
    let compiled = build(&program, &test_ring());
    let scales: Vec<_> = compiled.bundle.spec.parameters.levels.iter().map(|level| level.scale.bits()).collect();
    let [least, most] = [f64::min, f64::max].map(|pick| scales.iter().copied().reduce(pick).unwrap());
    assert!(most - least > 5.0, "{scales:?}");
    let near_zero = Tensor::vector((0..64).map(|at| (-0.8f64).powi(at)).collect());
    assert_right(&compiled, &program, &[vec![near_zero], random_inputs(&program, 2)], 2);
}

fn network(inputs: usize, layers: usize, activation: &str) -> Program {
    parse(&format!(
        "input x: secret[{inputs}] in -1 .. 1
let h = {activation}(sin(reshape(arange(20 * {inputs}) ** 2, [20, {inputs}])) @ x + 0.1)
for i in 0 .. {layers} {{ h = {activation}(sin(reshape(arange(400) ** 2 + i, [20, 20])) / 3 @ h - mean(h) + 0.2) }}
output y = sum(h[::2]) within 1e-2"
    ))
}

#[test]
fn affine_ranges_hold_every_value_and_are_tighter_than_intervals() {
    for (inputs, activation) in [(2, "relu"), (3, "abs"), (40, "relu"), (2, "tanh"), (4, "sigmoid")] {
        let mut program = network(inputs, 3, activation);
        let [loose, tight] = [tensor::ranges, tensor::tight_ranges].map(|ranges| ranges(&program).unwrap());
        let secrets: Vec<_> =
            program.values().filter(|(_, node)| node.kind == tensor::Kind::Secret).map(|both| both.0).collect();
        let last = program.outputs[0].clone();
        let width = |range: &tensor::Range| range.hi.max() - range.lo.min();
        assert!(1.5 * width(&tight[last.value.index()]) < width(&loose[last.value.index()]), "{inputs} {activation}");
        program.outputs = secrets.iter().map(|&value| tensor::Output { value, ..last.clone() }).collect();
        for seed in 0..200 {
            for (value, found) in
                secrets.iter().zip(tensor::interpret(&program, &random_inputs(&program, seed)).outputs)
            {
                let range = &tight[value.index()];
                let slack = found.zip(&range.lo, |x, lo| x - lo).min().min(range.hi.zip(&found, |hi, x| hi - x).min());
                assert!(slack > -1e-12, "{value} of {inputs} {activation}");
            }
        }
    }
}

#[test]
fn a_deep_analysed_network_is_told_of_calibration() {
    let [deep, shallow] = [4, 0].map(|layers| {
        let program = network(5, layers, "relu");
        advice(&program, &Options::default(), &build(&program, &Options::default()))
    });
    assert!(deep.unwrap().contains("--calibrate") && shallow.is_none());
}
