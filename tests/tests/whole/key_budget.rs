//! Keys count as a cost, and a budget for them is kept.

use cer_bundle::files::Bundle;
use cer_compiler::{Options, compile, tensor};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

const PRODUCT: &str = "input x: secret[64] in -1 .. 1
output y = (sin(reshape(arange(64 * 64) ** 2, [64, 64])) / 8 @ x) ** 2 within 1e-3";

fn memory(bundle: &Bundle) -> u64 {
    bundle.plan.keys.iter().map(|&limbs| u64::from(limbs) << (bundle.plan.log_n + 2)).sum()
}

/// Compiles within a share of the usual keys, and runs that.
fn within_a_share(source: &str, share: f64) -> Bundle {
    let program = parse(source);
    let most = (memory(&build(&program, &test_ring()).bundle) as f64 * share) as u64;
    let bundle = build(&program, &Options { max_keys: Some(most), ..test_ring() }).bundle;
    assert!(memory(&bundle) <= most);
    let inputs = random_inputs(&program, 1);
    let client = Client::new(&bundle, &program, &inputs, 1);
    let found = client.decrypt(&bundle, &client.run(&bundle, one_thread()));
    assert_promise(&bundle, &found, &tensor::interpret(&program, &inputs).outputs);
    bundle
}

#[test]
fn rotations_are_composed_to_meet_a_budget_and_new_weights_keep_those_keys() {
    let bundle = within_a_share(PRODUCT, 0.5);
    let options = Options { compatible: Some(bundle.spec.clone()), ..test_ring() };
    assert!(build(&parse(&PRODUCT.replace("/ 8", "/ 9")), &options).bundle.spec == bundle.spec);
}

#[test]
fn a_bootstrap_of_any_period_chains_its_rotations_to_meet_a_budget() {
    for length in [1, 8, 100, 512] {
        let bundle =
            within_a_share(&format!("input x: secret[{length}] in -1 .. 1\noutput y = bootstrap(x) within 1e-5"), 0.55);
        assert!(bundle.spec.parameters.bootstrap.unwrap().chained, "{length}");
    }
}

/// The fewest keys are those of giant steps alone. Here they come straight after the raising of the modulus.
#[test]
fn a_bootstrap_with_no_baby_steps_is_right() {
    let bundle = within_a_share("input x: secret[64] in -1 .. 1\noutput y = bootstrap(x) within 1e-3", 0.4);
    assert!(bundle.spec.parameters.bootstrap.unwrap().up.iter().any(|matrix| matrix.baby_steps == 1));
}

#[test]
fn a_budget_that_cannot_be_met_is_refused_with_what_can() {
    let refusal =
        compile(parse(PRODUCT), &Options { max_keys: Some(1000), ..test_ring() }, &mut |_, _| {}).err().unwrap();
    assert!(refusal.message().starts_with("the keys cannot fit 1000 B: the least"), "{refusal}");
}

#[test]
fn a_little_speed_is_not_bought_with_gigabytes() {
    let bundle = build(&parse("input x: secret[16] in -1 .. 1\noutput y = sqrt(relu(x))"), &Options::default()).bundle;
    assert!(!bundle.report.bootstraps.is_empty() && memory(&bundle) < 2_500_000_000);
}
