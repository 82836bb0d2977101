//! What the key holder finds between the elements of a result.

use cer_compiler::{Options, tensor};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

/// The largest slot of the result that holds no element.
fn largest_unused(source: &str, clear_unused_slots: bool) -> f64 {
    let program = parse(source);
    let (bundle, inputs) =
        (build(&program, &Options { clear_unused_slots, ..test_ring() }).bundle, random_inputs(&program, 1));
    let client = Client::new(&bundle, &program, &inputs, 1);
    let results = client.run(&bundle, one_thread());
    assert_promise(&bundle, &client.decrypt(&bundle, &results), &tensor::interpret(&program, &inputs).outputs);
    let encoding = &bundle.spec.outputs[0].tensor.encoding;
    let slots = client.secret.slots(encoding, &results[0]);
    encoding.layout.gaps().map(|slot| slots[slot].norm()).fold(0.0, f64::max)
}

#[test]
fn intermediate_values_show_between_the_elements_unless_they_are_cleared() {
    for result in ["sum(x * x, 1)", "(x * x)[1:3, 2:]"] {
        let source = format!("input x: secret[4, 8] in 1 .. 2\noutput y = {result} within 1e-3");
        assert!(largest_unused(&source, false) > 0.9, "{result}");
        assert!(largest_unused(&source, true) < 1e-3, "{result}");
    }
}
