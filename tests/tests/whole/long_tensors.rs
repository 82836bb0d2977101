//! Tensors of many ciphertexts, where a plan must not grow with the square of their length.

use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_compiler::{Options, tensor};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, simulate, test_ring};
use cer_tests::random_program::random_inputs;

/// Runs it encrypted, and gives the bundle and its layouts as JSON.
fn run(source: &str, log_n: u32) -> (Bundle, String) {
    let program = parse(source);
    let compiled = build(&program, &Options { log_n: Some(log_n), ..test_ring() });
    let bundle = compiled.bundle;
    let inputs = random_inputs(&program, 1);
    let client = Client::new(&bundle, &program, &inputs, 1);
    let found = client.decrypt(&bundle, &client.run(&bundle, one_thread()));
    assert_promise(&bundle, &found, &tensor::interpret(&program, &inputs).outputs);
    (bundle, serde_json::to_string(&compiled.decisions.layouts).unwrap())
}

#[test]
fn a_reversal_takes_two_moves_and_few_plaintexts() {
    for (shape, most) in [("2048", 100), ("5003", 400), ("1501, 3", 400)] {
        let (bundle, layouts) = run(&format!("input x: secret[{shape}] in -1 .. 1\noutput y = x + x[::-1]"), 12);
        assert!(layouts.contains("move_in_two"), "{shape}: {layouts}");
        assert!(bundle.plaintexts.len() <= most, "{shape}: {} plaintexts", bundle.plaintexts.len());
    }
}

#[test]
fn a_long_inner_axis_lies_along_the_slots() {
    let cases = [
        ("[30000, 3]", "transpose(x) @ x"),
        ("[3, 30001]", "x @ transpose(x)"),
        // Between the elements of both factors there are means, and each has a factor that waits.
        ("[30000, 3]", "transpose((x - mean(x, axis=0)) / 3) @ ((x - mean(x, axis=0)) / 7)"),
        ("[30000, 3]", "transpose(x[:, :2] + 1) @ (x * x)"),
    ];
    for (shape, product) in cases {
        let (bundle, layouts) = run(&format!("input x: secret{shape} in -1 .. 1\noutput y = {product} within 0.1"), 12);
        assert!(layouts.contains("inner_products"), "{product}: {layouts}");
        assert!(bundle.report.key_switches < 150, "{product}: {} key switches", bundle.report.key_switches);
    }
}

#[test]
fn a_tall_layer_keeps_each_column_in_ciphertexts_of_its_own() {
    let source = "input x: secret[66000, 16] in -1 .. 1\noutput y = x @ (reshape(arange(272), [16, 17]) / 272 + 1)";
    let compiled = build(&parse(source), &Options { log_n: Some(13), ..test_ring() });
    assert_eq!(compiled.bundle.report.key_switches, 0);
}

#[test]
fn a_large_constant_matrix_is_packed_in_strips_without_its_zero_diagonals() {
    let side = 520;
    let plaintexts = |band: usize| {
        let weight = |at: usize| if (at / side).abs_diff(at % side) <= band { ((at * at) as f64).sin() } else { 0.0 };
        let weights = Tensor::new(vec![side, side], (0..side * side).map(weight).collect());
        let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
        std::fs::write(&file, weights.to_json().to_string()).unwrap();
        let program = parse(&format!(
            "input x: secret[63, {side}] in -1 .. 1\noutput y = x @ load({:?}) within 0.01",
            file.path()
        ));
        let compiled = build(&program, &Options { log_n: Some(13), ..test_ring() });
        let inputs = random_inputs(&program, 1);
        let found = simulate(&compiled, &program, &inputs, 1);
        assert_promise(&compiled.bundle, &found, &tensor::interpret(&program, &inputs).outputs);
        // Every row meets the same weights.
        assert!(compiled.bundle.plaintexts.iter().all(|plain| plain.period <= 64));
        compiled.bundle.plaintexts.len()
    };
    assert!(plaintexts(2) < 100 && plaintexts(side) > 5000);
}
