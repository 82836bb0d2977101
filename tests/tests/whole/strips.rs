//! Products with mapped weights, which are packed in closed form where the secret lies in strips.

use cer_bundle::clear::Tensor;
use cer_compiler::{Options, tensor};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

#[test]
fn strips_of_any_shape_give_the_product() {
    for (rows, inner, columns) in [("64,", 70, 45), ("50,", 33, 100), ("3, 20,", 64, 64), ("100,", 90, 3)] {
        let weights = (0..inner * columns).map(|at: usize| ((at * at) as f64).sin());
        let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
        serde_json::to_writer(&file, &Tensor::new(vec![inner, columns], weights.collect()).to_json()).unwrap();
        let shape = format!("{rows} {inner}");
        let path = file.path();
        let program = parse(&format!("input x: secret[{shape}] in -1 .. 1\noutput y = x @ mapped({path:?}) + 1"));
        let bundle = build(&program, &test_ring()).bundle;
        let inputs = random_inputs(&program, 1);
        // Every row meets the same weights.
        let mapped = bundle.plaintexts.iter().zip(bundle.mapped_plaintexts()).filter(|(_, mapped)| *mapped);
        assert!(mapped.map(|(plain, _)| plain.period).max() <= Some(bundle.spec.parameters.slots() / 64), "{shape}");
        let client = Client::new(&bundle, &program, &inputs, 1);
        let found = client.decrypt(&bundle, &client.run(&bundle, one_thread()));
        assert_promise(&bundle, &found, &tensor::interpret(&program, &inputs).outputs);
    }
}

#[test]
fn rows_that_fill_ciphertexts_meet_their_weights_as_an_integer_matrix() {
    let options = Options { log_n: Some(10), ..test_ring() };
    for (rows, inner, columns) in [("1100,", 130, 120), ("3, 300,", 160, 120)] {
        let weights = format!("sin(reshape(arange({inner} * {columns}) ** 2, [{inner}, {columns}]))");
        let program = parse(&format!("input x: secret[{rows} {inner}] in -1 .. 1\noutput y = x @ {weights} + 1"));
        let bundle = build(&program, &options).bundle;
        assert_eq!(bundle.report.key_switches, 0);
        assert!(bundle.plan.to_string().contains("weighted"));
        let inputs = random_inputs(&program, 1);
        let client = Client::new(&bundle, &program, &inputs, 1);
        let found = client.decrypt(&bundle, &client.run(&bundle, one_thread()));
        assert_promise(&bundle, &found, &tensor::interpret(&program, &inputs).outputs);
    }
}

/// The bytes of its plaintexts, from shapes and ranges alone.
fn plaintext_bytes(input: &str, result: &str) -> usize {
    let program = parse(&format!(
        "input x: secret[{input}] in -1 .. 1
        fn w(rows, columns) {{ return mapped(\"w.safetensors\", \"w{{rows}}\", [rows, columns], [-0.01, 0.01]) }}
        output y = {result} within 1"
    ));
    let bundle = build(&program, &Options { log_n: Some(15), ..Options::default() }).bundle;
    bundle.plaintexts.iter().map(|plain| 8 * plain.period * plain.basis.len()).sum()
}

#[test]
fn layers_of_unlike_widths_keep_one_layout() {
    assert!(plaintext_bytes("8, 576", "x + x @ w(576, 1536) @ w(1536, 576)") < 400 << 20);
}

#[test]
fn one_row_of_a_large_matrix_is_condensed_before_its_weights() {
    assert!(plaintext_bytes("64, 768", "(x * x)[:1] @ w(768, 768)") < 200 << 20);

    let inputs = "input x: secret[64, 768] in -1 .. 1\ninput w: public[768, 768] in -0.01 .. 0.01";
    let program = parse(&format!("{inputs}\noutput y = (x * x)[:1] @ w within 0.01"));
    let compiled = build(&program, &Options { log_n: Some(15), ..test_ring() });
    assert!(serde_json::to_string(&compiled.decisions.layouts).unwrap().contains("\"condense\":true"));
    let bundle = compiled.bundle;
    let inputs = random_inputs(&program, 1);
    let client = Client::new(&bundle, &program, &inputs, 1);
    let found = client.decrypt(&bundle, &client.run(&bundle, one_thread()));
    assert_promise(&bundle, &found, &tensor::interpret(&program, &inputs).outputs);
}
