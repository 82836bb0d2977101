//! What the key holder finds between the elements of a result.

use cer_compiler::{Options, tensor};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::random_premise::{Case, random_case};
use cer_tests::random_program::{random_inputs, random_program};

/// The largest slot of the results that holds no element, as a multiple of its output's `within`.
fn largest_unused(source: &str, keep_unused_slots: bool) -> f64 {
    let program = parse(source);
    let bundle = build(&program, &Options { keep_unused_slots, ..test_ring() }).bundle;
    let inputs = random_inputs(&program, 1);
    let client = Client::new(&bundle, &program, &inputs, 1);
    let results = client.run(&bundle, one_thread());
    assert_promise(&bundle, &client.decrypt(&bundle, &results), &tensor::interpret(&program, &inputs).outputs);
    let mut largest = 0.0;
    for (output, result) in bundle.spec.outputs.iter().zip(&results) {
        let encoding = &output.tensor.encoding;
        let slots = encoding.layout.sample(0, &client.secret.slots(encoding, result));
        largest = encoding.layout.gaps().map(|slot| slots[slot].norm() / output.within).fold(largest, f64::max);
    }
    largest
}

#[test]
fn intermediate_values_show_between_the_elements_only_if_they_are_kept() {
    for result in ["sum(x * x, 1)", "(x * x)[1:3, 2:]"] {
        let source = format!("input x: secret[4, 8] in 1 .. 2\noutput y = {result} within 1e-3");
        assert!(largest_unused(&source, true) > 900.0, "{result}");
        assert!(largest_unused(&source, false) < 1.0, "{result}");
    }
}

#[test]
fn a_product_with_weights_shows_none_of_them() {
    let weights: Vec<_> = (0..30).map(|at| 1.0 + f64::from(at) / 30.0).collect();
    let source = format!("input x: secret[57, 30] in 1 .. 2\noutput y = x @ {weights:?} within 1e-3");
    assert!(largest_unused(&source, false) < 1.0);
}

#[test]
fn random_programs_leave_only_noise_between_their_elements() {
    for source in (0..40).map(random_program) {
        assert!(largest_unused(&source, false) < 1.0, "{source}");
    }
}

#[test]
fn the_guards_of_random_programs_hold_only_a_rounding() {
    let mut guards = 0;
    // The program of seed 35 has gigabytes of keys.
    for seed in (1..52).step_by(2).filter(|&seed| seed != 35) {
        let Case { source, program, options, inputs, .. } = random_case(seed, true);
        let bundle = build(&program, &options).bundle;
        let client = Client::new(&bundle, &program, &inputs, seed);
        let results = client.run(&bundle, one_thread());
        let parameters = &bundle.spec.parameters;
        for (guard, words) in bundle.report.guards.iter().zip(&results[program.outputs.len()..]) {
            let slots = client.secret.slots(&guard.encoding(parameters), words);
            let deviation = (slots.iter().map(|slot| slot.re * slot.re).sum::<f64>() / slots.len() as f64).sqrt();
            let roundings = deviation * guard.scale.0 / (parameters.n() as f64 / 6.0);
            assert!(roundings < 1.5, "{guard:?} holds {roundings} roundings in\n{source}");
            guards += 1;
        }
    }
    assert!(guards >= 4, "only {guards} guards");
}
