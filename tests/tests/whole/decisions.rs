//! The search's decisions are all that lowering needs.

use cer_compiler::tensor::Program;
use cer_compiler::{Decisions, Options, calibrate, lower};
use cer_tests::encrypted::{build, parse, test_ring};
use cer_tests::random_program::random_inputs;
use serde_json::{Value, json};

const DEEP: &str = "input x: secret[8, 8] in -1 .. 1
fn squash(v) { return tanh(v) * 0.5 }
let y = bootstrap(squash(transpose(x) @ x / 8))
output z = approx(squash, y) + relu(assume(sum(y, axis=0), -3.5, 3.5)) within 1e-2";

fn decisions(program: &Program, options: &Options) -> Value {
    serde_json::to_value(build(program, options).decisions).unwrap()
}

#[test]
fn decisions_that_went_through_json_give_the_same_bundle() {
    let deep = parse(DEEP);
    let samples = (0..8).map(|seed| random_inputs(&deep, seed)).collect();
    let (calibrated, calibration) = calibrate(&deep, samples).unwrap();
    let reversed = parse("input x: secret[4000] in -1 .. 1\noutput y = x + x[::-1]");
    let cases = [
        (&deep, test_ring()),
        (&deep, Options { gpus: 4, ..test_ring() }),
        (&calibrated, Options { calibration, ..test_ring() }),
        (&reversed, Options::default()),
    ];
    for (program, options) in cases {
        let compiled = build(program, &options);
        let read: Decisions = serde_json::from_str(&compiled.decisions.to_string()).unwrap();
        let again = lower(program, &read, &options, &mut |_, _| {}).unwrap().bundle;
        assert!(again.plan == compiled.bundle.plan && again.plaintexts == compiled.bundle.plaintexts);
        assert_eq!(again.spec, compiled.bundle.spec);
    }
}

#[test]
fn lowering_follows_a_decision_that_was_changed() {
    let program = parse("input x: secret[16] in -1 .. 1\noutput y = sigmoid(x) within 1e-3");
    let lowered = |decisions: &Value| {
        let decisions = serde_json::from_value(decisions.clone()).unwrap();
        lower(&program, &decisions, &test_ring(), &mut |_, _| {}).unwrap().bundle
    };
    let mut all = decisions(&program, &test_ring());
    let before = lowered(&all);
    for circuit in all["approximations"]["polynomials"].as_object_mut().unwrap().values_mut() {
        circuit["stages"][0]["step"]["Series"][0] = json!(0.375);
    }
    let has_constant =
        |bundle: &cer_bundle::files::Bundle| bundle.plaintexts.iter().any(|plain| plain.recipe.factor == 0.375);
    assert!(has_constant(&lowered(&all)) && !has_constant(&before));
}

#[test]
fn layouts_of_another_program_are_refused() {
    let [sum, product] =
        ["sum(x)", "x + transpose(x)"].map(|y| parse(&format!("input x: secret[4, 4] in 0 .. 1\noutput y = {y}")));
    let decisions = build(&sum, &test_ring()).decisions;
    let error = lower(&product, &decisions, &test_ring(), &mut |_, _| {}).err().unwrap();
    assert!(error.to_string().contains("another program"), "{error}");
}

#[test]
fn the_decisions_of_a_small_program_are_pinned() {
    let program = parse("input x: secret[2] in -1 .. 1\noutput y = sum(x * x) within 1e-3");
    let all = decisions(&program, &Options::default());
    let form = json!({"is_wide": false, "fuses": false, "merges": false, "folds": false});
    assert_eq!(
        all["approximations"],
        json!({"leeway": "usual", "form": form, "budget": {"analysed": 0.5}, "polynomials": {}})
    );
    assert_eq!(all["layouts"]["order"], "rows");
    let [target, route] = [0, 1].map(|at| &all["layouts"]["choices"][0][1]["result"][at]);
    assert_eq!((target, &route["folded"], &route["masked"]), (&json!("usual"), &json!(1), &json!(false)));
    let parameters = &all["chain"]["parameters"];
    assert_eq!((&parameters["log_n"], parameters["primes"].as_array().unwrap().len()), (&json!(13), 6));
    assert_eq!(all["placement"]["bootstraps"], json!([]));
    assert_eq!((&all["execution"]["klss"], &all["execution"]["split"]["devices"]), (&json!([]), &json!(1)));
}
