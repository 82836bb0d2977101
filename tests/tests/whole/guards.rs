//! What each kind of guard flags, and what a guard shows the key holder.

use cer_bundle::Premise;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_compiler::tensor::{self, Program};
use cer_compiler::{Options, calibrate};
use cer_tests::encrypted::{Client, build, distance, one_thread, parse, test_ring};

struct Guarded {
    program: Program,
    bundle: Bundle,
}

impl Guarded {
    fn new(source: &str) -> Self {
        let program = parse(source);
        Self { bundle: build(&program, &test_ring()).bundle, program }
    }

    /// On samples of its one input.
    fn calibrated(source: &str, samples: &[&[f64]]) -> Self {
        let written = parse(source);
        let samples = samples.iter().map(|sample| vec![Tensor::new(written.inputs[0].shape.clone(), sample.to_vec())]);
        let (program, calibration) = calibrate(&written, samples.collect()).unwrap();
        Self { bundle: build(&program, &Options { calibration, ..test_ring() }).bundle, program }
    }

    fn inputs(&self, values: &[&[f64]]) -> Vec<Tensor> {
        let inputs = self.program.inputs.iter().zip(values);
        inputs.map(|(input, values)| Tensor::new(input.shape.clone(), values.to_vec())).collect()
    }

    /// The outputs that are flagged, each with the line of its first cause. Asserts that all others are right.
    fn flagged(&self, values: &[&[f64]]) -> Vec<String> {
        let inputs = self.inputs(values);
        let client = Client::new(&self.bundle, &self.program, &inputs, 1);
        let (outputs, flags) = client.receive(&self.bundle, &client.run(&self.bundle, one_thread()));
        let expected = tensor::interpret(&self.program, &inputs);
        for (index, output) in self.program.outputs.iter().enumerate() {
            if expected.undecided[index].is_none() && flags.iter().all(|flag| flag.output != output.name) {
                let error = distance(&outputs[index], &expected.outputs[index]);
                assert!(error <= output.within, "`{}` is off by {error:e} for {values:?}", output.name);
            }
        }
        let line = |places: &[String]| places.first().map_or("-", |place| place.split(':').nth(1).unwrap()).to_owned();
        flags.iter().map(|flag| format!("{}:{}", flag.output, line(&flag.places))).collect()
    }

    fn is_sound(&self, values: &[&[f64]]) -> bool {
        self.flagged(values).is_empty()
    }

    fn premises(&self) -> Vec<Premise> {
        self.bundle.report.guards.iter().map(|guard| guard.premise).collect()
    }
}

#[test]
fn a_divisor_is_right_or_flagged_on_both_sides_of_its_assume() {
    let guarded = Guarded::new("input x: secret in -1000 .. 1000\noutput y = 1 / assume(x, 1, 100)");
    assert!(guarded.is_sound(&[&[1.0]]) && guarded.is_sound(&[&[100.0]]));
    for near in [0.99, 0.9, 0.7, 0.5, 0.4, 100.1, 100.5] {
        guarded.flagged(&[&[near]]);
    }
    for far in [0.1, -3.0, 102.0, 1000.0] {
        assert_eq!(guarded.flagged(&[&[far]]), ["y:2"]);
    }
}

#[test]
fn a_branch_that_calibration_folded_away_is_guarded() {
    let source = "input x: secret in 0 .. 300\noutput y = step(x - 200, 5) within 1e-2";
    let guarded = Guarded::calibrated(source, &[&[70.0], &[100.0], &[140.0]]);
    assert!(guarded.is_sound(&[&[150.0]]));
    assert_eq!(guarded.flagged(&[&[250.0]]), ["y:2"]);
}

#[test]
fn a_kink_between_the_samples_counts() {
    let samples: [&[f64]; 4] = [&[-1.0], &[-0.5], &[0.5], &[1.0]];
    assert!(
        Guarded::calibrated("input x: secret in -1 .. 1\noutput y = relu(x) within 1e-3", &samples).is_sound(&[&[0.0]])
    );

    let samples = samples.map(|sample| [sample[0]; 200]);
    let source = "input x: secret[200] in -1 .. 1\noutput y = sum(abs(x[:100] - 0.2)) - sum(abs(x[100:])) within 0.1";
    let guarded = Guarded::calibrated(source, &samples.each_ref().map(|sample| &sample[..]));
    assert!(guarded.is_sound(&[&[0.0; 200]]) && guarded.is_sound(&[&[0.2; 200]]));
}

#[test]
fn a_close_winner_is_flagged_but_close_losers_are_not() {
    let guarded = Guarded::new("input x: secret[4] in 0 .. 1\noutput y = argmax(x, 0.1) @ [0, 1, 2, 3] within 1e-2");
    assert_eq!(guarded.flagged(&[&[0.5, 0.0, 0.0, 0.499]]), ["y:2"]);
    assert_eq!(guarded.flagged(&[&[0.3; 4]]), ["y:2"]);
    assert!(guarded.is_sound(&[&[0.4, 0.4, 0.5, 0.4]]));
    for runner_up in [0.41, 0.44, 0.47, 0.49] {
        guarded.flagged(&[&[0.0, runner_up, 0.0, 0.5]]);
    }
}

#[test]
fn a_broken_gap_flags_only_what_it_could_move() {
    let guarded = Guarded::new(
        "input x: secret[2] in -1 .. 1
        let s = step(x, 0.1)
        output itself = s[::-1]
        output moved = 3 * s[0] within 0.1
        output hardly = x[1] + s[0] / 20 within 0.1
        output apart = x * x",
    );
    assert_eq!(guarded.flagged(&[&[0.001, 0.5]]), ["moved:2"]);
    assert!(guarded.is_sound(&[&[0.1, -0.1]]));
    assert_eq!(Guarded::new("input x: secret in -1 .. 1\noutput y = sign(x, 0.1)").premises(), []);
}

#[test]
fn a_mean_bears_a_few_undecided_comparisons() {
    let guarded = Guarded::new("input x: secret[500] in -1 .. 1\noutput y = mean(step(x, 0.1)) within 0.02");
    let with_zeros = |count: usize| Vec::from_iter((0..500).map(|at| if at < count { 0.0 } else { 0.5 }));
    assert!(guarded.is_sound(&[&with_zeros(3)]));
    assert_eq!(guarded.flagged(&[&with_zeros(30)]), ["y:2"]);
}

#[test]
fn an_overflow_flags_only_the_outputs_of_its_line() {
    let guarded = Guarded::new(
        "input x: secret[2] in -1e4 .. 1e4
        output first = tanh(assume(x[0], -2, 2))
        output second = exp(assume(x[1], -2, 2))",
    );
    assert_eq!(guarded.flagged(&[&[1.0, 1e4]]), ["second:3"]);
    assert_eq!(guarded.flagged(&[&[-1e4, 2.0]]), ["first:2"]);
}

#[test]
fn an_assume_that_the_plan_can_do_without_takes_no_guard() {
    let guarded = Guarded::new("input x: secret[8] in -1 .. 1\noutput y = assume(x @ x, 0, 1)");
    assert_eq!(guarded.premises(), []);
    assert!(guarded.is_sound(&[&[1.0; 8]]));
}

#[test]
fn a_value_that_wraps_round_in_a_bootstrap_is_flagged() {
    let source = "input x: secret in -1e5 .. 1e5\nlet b = bootstrap(x) + 0.1\noutput y = sigmoid(b) within 1e-2";
    let guarded = Guarded::calibrated(source, &[&[-1.0], &[1.0]]);
    assert_eq!(guarded.premises(), [Premise::Calibration, Premise::Bootstrap]);
    assert!(guarded.is_sound(&[&[1.2]]));
    // One of these is the bootstrap's modulus, which comes back as zero.
    let ratio = guarded.bundle.spec.parameters.bootstrap.as_ref().unwrap().ratio;
    for size in [1.0, 2.0, 4.0, 8.0] {
        assert_eq!(guarded.flagged(&[&[ratio * size]]), ["y:2"]);
    }
}

#[test]
fn a_public_assume_is_tested_exactly() {
    let guarded = Guarded::new("input x: secret in 0 .. 1\ninput p: public in -9 .. 9\noutput y = x / assume(p, 1, 5)");
    assert!(guarded.is_sound(&[&[1.0], &[1.0]]) && guarded.is_sound(&[&[1.0], &[5.0]]));
    assert_eq!(guarded.flagged(&[&[1.0], &[0.999]]), ["y:3"]);
    assert!(guarded.bundle.spec.keys.is_empty());
}

#[test]
fn a_mask_and_a_variance_are_guarded() {
    let guarded = Guarded::new(
        "input x: secret[3] in -1 .. 1\ninput m: secret[3] in 0 .. 1\noutput y = softmax(x, mask=m) within 1e-2",
    );
    assert!(guarded.is_sound(&[&[1.0, 0.0, -1.0], &[0.0, 0.0, 1.0]]) && guarded.is_sound(&[&[0.0; 3], &[1.0; 3]]));
    assert_eq!(guarded.flagged(&[&[1.0, 0.0, -1.0], &[1.0, 0.5, 0.0]]), ["y:3"]);
    assert_eq!(guarded.flagged(&[&[1.0, 0.0, -1.0], &[0.0; 3]]), ["y:3"]);

    let guarded = Guarded::new("input x: secret[4] in -1 .. 1\noutput y = layer_norm(x, 1, 0, variance=[0.1, 1])");
    assert_eq!(guarded.premises(), [Premise::Variance]);
    assert_eq!(guarded.flagged(&[&[0.1, 0.11, 0.1, 0.1]]), ["y:2"]);
}

#[test]
fn a_mask_that_layers_share_is_guarded_once() {
    let guarded = Guarded::new(
        "input x: secret[3] in -1 .. 1\ninput m: secret[3] in 0 .. 1\nlet first = softmax(x, mask=m)
        output y = softmax(first, mask=m) within 1e-2\noutput z = softmax(x / 2, mask=m) within 1e-2",
    );
    assert_eq!(guarded.premises().iter().filter(|&&premise| premise == Premise::Mask).count(), 2);
    assert_eq!(guarded.flagged(&[&[1.0, 0.0, -1.0], &[1.0, 0.5, 0.0]]), ["y:3", "z:5"]);
}

/// In one bootstrap, the rounded transforms would spill a share of `a` into `b`, which no guard of `z` would see.
#[test]
fn a_value_that_is_far_too_large_shares_no_bootstrap_with_another_output() {
    let guarded = Guarded::new(
        "input a: secret[512] in -1e9 .. 1e9\ninput b: secret[512] in -1e9 .. 1e9
        output y = sigmoid(bootstrap(assume(a, -1, 1)))\noutput z = sigmoid(bootstrap(assume(b, -1, 1)))",
    );
    assert!(guarded.bundle.report.bootstraps.iter().all(|call| call.sites.len() == 1));
    let wave = |size: f64| Vec::from_iter((0..512).map(|at| size * f64::from(at * at).sin()));
    for size in [30.0, 1e5, 1e9] {
        assert_eq!(guarded.flagged(&[&wave(size), &wave(1.0)]), ["y:3"]);
    }
}

/// This ring leaves fewer levels between two bootstraps than the guard takes.
#[test]
fn a_tie_is_flagged_where_its_guard_is_bootstrapped() {
    let program = parse(
        "input x: secret[16] in -1 .. 1\nlet y = x\nfor i in 0 .. 2 { y = 0.25 * y * y + 0.5 * x }
        let s = step(y - 0.2, 0.02) * x\nfor i in 0 .. 14 { s = 0.25 * s * s + 0.5 * s }
        output z = s + 9 * step(y - 0.2, 0.02) * x within 1e-2",
    );
    let bundle = build(&program, &Options { log_n: Some(15), ..Options::default() }).bundle;
    let guarded = Guarded { program, bundle };
    let with_first = |first: f64| Vec::from_iter((0..16).map(|at| if at == 0 { first } else { 0.7 }));
    assert!(guarded.is_sound(&[&with_first(0.1)]));
    assert_eq!(guarded.flagged(&[&with_first(0.377)]), ["z:4"]);
}

/// The raw guard is 1 at the ends of the range and in its middle, and -1 and 0 in between. Here it shows nothing: over
/// all its slots, and several keys, the mean is zero and the deviation that of one rounding.
#[test]
fn sound_runs_look_alike_to_the_key_holder() {
    let guarded = Guarded::new("input x: secret[512] in -50 .. 50\noutput y = sigmoid(assume(x, -4, 4))");
    let Guarded { program, bundle } = &guarded;
    let guard = &bundle.report.guards[0];
    let rounding = bundle.spec.parameters.n() as f64 / 6.0 / guard.scale.0;
    for x in [-4.0, -1.3, 0.0, 0.2, 0.4, 3.99, 4.0] {
        let mut slots = Vec::new();
        for seed in 0..8 {
            let client = Client::new(bundle, program, &guarded.inputs(&[&[x; 512]]), seed);
            let words = client.run(bundle, one_thread()).remove(1);
            slots.extend(
                client.secret.slots(&guard.encoding(&bundle.spec.parameters), &words).iter().map(|slot| slot.re),
            );
        }
        let count = slots.len() as f64;
        let mean = slots.iter().sum::<f64>() / count;
        let deviation = (slots.iter().map(|slot| slot * slot).sum::<f64>() / count).sqrt();
        assert!(mean.abs() < 4.0 * rounding / count.sqrt(), "at {x} the mean is {mean:e}, of {rounding:e}");
        assert!((deviation / rounding - 1.0).abs() < 0.1, "at {x} the deviation is {deviation:e}, not {rounding:e}");
    }
}
