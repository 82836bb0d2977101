//! Thin values of independent branches share their functions.

use cer_bundle::clear::Tensor;
use cer_compiler::fit::merge;
use cer_compiler::{Options, Pass, tensor};
use cer_tests::encrypted::{Client, assert_promise, build, distance, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

const INPUTS: &str = "input a: secret[2, 3] in 1 .. 2
input b: secret[2, 3] in 1 .. 3
input c: secret[5] in 1 .. 2
input s: secret in 1 .. 2
";

#[test]
fn each_kind_of_function_keeps_its_meaning_when_merged() {
    let branches = [
        ["log(a)", "log(c)", "log(s)"],
        ["1 / a", "1 / c", "1 / b"],
        ["a / b[0]", "b / a[1]", "(a + b) / a[0]"],
        ["a ** 0.3", "c ** 0.3", "s ** 0.3"],
        ["maximum(a, b)", "maximum(b, 2 * a)", "maximum(a + 1, b)"],
        ["maximum(a, [1, 1.5, 2])", "maximum(b, [1, 1.5, 2])", "maximum(3 - a, [1, 1.5, 2])"],
        ["max(a, 0)", "max(b, 0)", "max(a - b, 0)"],
        ["softmax(a)", "softmax(b)", "softmax(a - b)"],
        ["softmax(a, mask=[1, 0, 1])", "softmax(b, mask=[1, 0, 1])", "softmax(-a, mask=[1, 0, 1])"],
        ["rms_norm(a, 1)", "rms_norm(b, 1)", "rms_norm(a + b, 1)"],
        ["poly(a, [1, 2, 3, 4])", "poly(c, [1, 2, 3, 4])", "poly(s, [1, 2, 3, 4])"],
    ];
    for [x, y, z] in branches {
        let source = format!("{INPUTS}output x = {x} within 0.1\noutput y = {y} within 0.1\noutput z = {z} within 0.1");
        let program = parse(&source);
        let inputs = random_inputs(&program, 3);
        let expected = tensor::interpret(&program, &inputs).outputs;
        let mut merged = program.clone();
        merge::run(&mut merged).unwrap();
        tensor::verify(&merged).unwrap();
        assert!(merged.to_string().contains("concat"), "{source}");
        let found = tensor::interpret(&merged, &inputs).outputs;
        assert!(found.iter().zip(&expected).all(|(found, expected)| distance(found, expected) < 1e-12), "{source}");
    }
}

#[test]
fn heads_share_their_polynomials_and_keep_the_promise() {
    let program = parse(
        "input x: secret[6, 4] in -1 .. 1
        fn head(v) { return softmax(2 * v) * v }
        let total = 0
        for h in 0 .. 6 { total = total + head(x[h]) }
        output y = total within 1e-2",
    );
    let merged = build(&program, &test_ring()).bundle;
    let apart = build(&program, &Options { disabled: vec![Pass::Merge], ..test_ring() }).bundle;
    assert!(2 * merged.report.key_switches < apart.report.key_switches);
    let inputs = random_inputs(&program, 3);
    let client = Client::new(&merged, &program, &inputs, 1);
    let found = client.decrypt(&merged, &client.run(&merged, one_thread()));
    assert_promise(&merged, &found, &tensor::interpret(&program, &inputs).outputs);

    let again = build(&program, &Options { compatible: Some(merged.spec.clone()), ..test_ring() }).bundle;
    assert!(again.spec == merged.spec);
}

#[test]
fn four_thin_values_take_one_bootstrap() {
    let outputs = ["a", "b", "c", "s"].map(|name| format!("output {name}2 = bootstrap({name}) within 1e-3\n"));
    let program = parse(&format!("{INPUTS}{}", outputs.concat()));
    assert_eq!(build(&program, &test_ring()).bundle.report.bootstraps.len(), 1);
}

#[test]
fn a_broken_premise_spoils_no_output_of_another_branch() {
    let program = parse(
        "input x: secret[4] in -100 .. 100
        input v: secret[3, 4] in -1 .. 1
        output y = relu(assume(x, -1, 1)) within 1e-3
        output z = relu(v[0]) + relu(v[1]) + relu(v[2]) within 1e-3",
    );
    let compiled = build(&program, &test_ring());
    assert!(compiled.decisions.approximations.form.merges);
    let bundle = &compiled.bundle;
    let client = Client::new(bundle, &program, &[Tensor::full(&[4], 100.0), Tensor::full(&[3, 4], 0.5)], 1);
    let (found, flags) = client.receive(bundle, &client.run(bundle, one_thread()));
    assert_eq!(Vec::from_iter(flags.iter().map(|flag| &flag.output)), ["y"]);
    assert!(distance(&found[1], &Tensor::full(&[4], 1.5)) < 1e-3);
}
