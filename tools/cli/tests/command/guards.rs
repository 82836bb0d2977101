//! Flags, through the five steps.

use cer_tests::forge::Container;
use serde_json::{Value, json};

use crate::harness::{DECRYPT, Desk, Outcome, assert_close};

const RATIO: &str = "\
input x: secret in 0.01 .. 100
output y = 1 / assume(x, 1, 100)
output z = x + 1
";
const RING: &str = "--insecure-test-ring";

/// With the result of `x`.
fn run(source: &str, flags: &str, x: &str) -> Desk {
    let desk = Desk::with_program(source);
    desk.ok(&format!("compile program.cer -o bundle {RING} {flags}"));
    desk.ok(&format!("keygen bundle -o keys {RING}"));
    desk.ok(&format!("encrypt bundle --key keys/public.key --input x={x} -o query.ct {RING}"));
    desk.ok("run bundle --keys keys/eval.keys query.ct -o result.ct");
    desk
}

#[track_caller]
fn assert_second_is_flagged(outcome: Outcome) {
    let report = outcome.exits(3).says(&["`assume`", "program.cer:2:16", "sample 1"]).json();
    let [first, second, third] = &report["outputs"]["y"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_close(&json!([first, third]), &json!([0.25, 0.5]), 1e-3);
    assert_eq!(*second, Value::Null);
    assert_close(&report["outputs"]["z"], &json!([5, 1.1, 3]), 1e-3);
    let [flag] = &report["flagged"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        [&flag["output"], &flag["sample"], &flag["places"]],
        [&json!("y"), &json!(1), &json!(["program.cer:2:16"])]
    );
    assert_eq!(report["promise"], "analysed");
}

#[test]
fn the_sound_samples_and_outputs_are_delivered() {
    let desk = run(RATIO, "", "[4,0.1,2]");
    assert_second_is_flagged(desk.cer(&format!("{DECRYPT} --json")));
    for command in ["try", "eval --simulate"] {
        assert_second_is_flagged(desk.cer(&format!("{command} program.cer --input x=[4,0.1,2] {RING} --json")));
    }
    assert!(desk.cer(DECRYPT).exits(3).stdout.contains("y[1] = NaN"));
    assert!(desk.cer(&format!("{DECRYPT} --keep-flagged --json")).exits(3).json()["outputs"]["y"][1].is_number());
    assert!(desk.cer(&format!("{DECRYPT} --flood 0 --json")).exits(3).json()["outputs"]["y"][1].is_null());
    desk.cer(&format!("{DECRYPT} --flood 0 --keep-flagged")).exits(2);

    desk.cer(&format!("{DECRYPT} -o out.json")).exits(3);
    assert!(desk.text("out.json").contains(",null,"));
    desk.cer(&format!("{DECRYPT} -o out.npz")).exits(3);
    desk.refuses("eval program.cer --input x=out.npz:y", &["element [1] is NaN"]);
}

#[test]
fn a_calibration_speaks_of_no_assume() {
    let source = "input x: secret in 0 .. 300\noutput y = step(x - 200, 5) within 1e-2";
    let samples = "--calibrate x=[70,100,140]";
    let desk = run(source, samples, "250");
    assert!(desk.text("bundle/client.json").contains(r#""promise": "calibrated""#));
    for line in [DECRYPT.into(), format!("try program.cer {samples} --input x=250 {RING}")] {
        let outcome = desk.cer(&line).exits(3).says(&["program.cer:2:", "--calibrate"]);
        assert!(
            !outcome.stderr.contains("assume") && (outcome.stderr.clone() + &outcome.stdout).contains("calibrated"),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_step_that_is_an_output_may_be_undecided() {
    let desk = Desk::with_program("input x: secret[2] in -1 .. 1\noutput y = step(x, 0.1)");
    let report = desk.cer(&format!("try program.cer --input x=[0,1] {RING} --json")).exits(0).says(&["gap"]).json();
    assert_close(&report["outputs"]["y"], &json!([0.5, 1]), 1e-2);
    assert_eq!(report["flagged"], json!([]));
}

/// The second run leaves the range of `x`, and the later ones are back in it.
#[test]
fn a_breach_in_a_result_that_is_fed_back_stays_flagged() {
    let source = "input x: secret in -1 .. 1\ninput p: public in -9 .. 9\noutput y = x * x / 64 + p within 1e-2 like x";
    let desk = Desk::with_program(source);
    desk.ok(&format!("compile program.cer -o bundle {RING}"));
    desk.ok(&format!("keygen bundle -o keys {RING}"));
    desk.ok(&format!("encrypt bundle --key keys/public.key --input x=1 -o query.ct {RING}"));
    desk.ok("run bundle --keys keys/eval.keys query.ct --input p=[0.5,0.5] -o 0.ct");
    for (run, p) in ["[0.5,1.9]", "[0,0]", "[0,0]", "[0.25,0.25]"].iter().enumerate() {
        desk.ok(&format!("run bundle --keys keys/eval.keys --input x={run}.ct:y --input p={p} -o {}.ct", run + 1));
    }
    let report =
        desk.cer("decrypt bundle --key keys/secret.key 4.ct --json").exits(3).says(&["fed back", ":3:"]).json();
    assert_close(&report["outputs"]["y"][0], &json!(0.25), 1e-2);
    assert!(report["outputs"]["y"][1].is_null());
    assert_eq!(desk.read("4.ct").len(), desk.read("0.ct").len());
}

/// Only the first pass sees a large value.
#[test]
fn a_breach_in_an_early_pass_is_flagged() {
    let desk = Desk::with_program(
        "input x: secret[2] in -40 .. 40
        let h = x
        for i in 0 .. 3 { h = tanh(assume(h @ mapped(\"w{i}.json\"), -2, 2)) }
        output y = h within 0.05 like x",
    );
    (0..3).for_each(|i| desk.write(&format!("w{i}.json"), format!("[[0.5, 0.{i}], [0.1, -0.5]]")));
    let samples = "--calibrate x=[[1,-1],[-2,1],[0.5,2]]";
    let report = desk.json(&format!("compile program.cer -o bundle {RING} {samples}"));
    assert_eq!(report["counts"]["passes"], 3);
    desk.ok(&format!("keygen bundle -o keys {RING}"));
    desk.ok(&format!("encrypt bundle --key keys/public.key --input x=[[1,1],[4.76,0],[0,1]] -o query.ct {RING}"));
    desk.ok("run bundle --keys keys/eval.keys query.ct -o result.ct");
    let flagged = desk.cer(&format!("{DECRYPT} --json")).exits(3).says(&["program.cer:3:"]).json()["flagged"].clone();
    assert_eq!(flagged.as_array().unwrap().iter().map(|flag| &flag["sample"]).collect::<Vec<_>>(), [1]);
}

#[test]
fn the_first_format_is_called_unguarded() {
    let desk = Desk::empty();
    std::os::unix::fs::symlink(cer_tests::root().join("tests/frozen/1"), desk.path("old")).unwrap();
    assert_eq!(desk.cer("inspect old/bundle --json").exits(0).says(&["unguarded"]).json()["guarded"], false);
    desk.ok("run old/bundle --keys old/keys/eval.keys old/query.ct --input p=[[0.5,1],[0,1]] -o result.ct");
    for result in ["old/result.ct", "result.ct"] {
        let outcome = desk.cer(&format!("decrypt old/bundle --key old/keys/secret.key {result} --json"));
        assert_eq!(outcome.exits(0).says(&["unguarded"]).json()["promise"], "unguarded");
    }
}

#[test]
fn the_frozen_guard_is_raised_as_it_was() {
    let desk = Desk::empty();
    std::os::unix::fs::symlink(cer_tests::root().join("tests/frozen/2/guarded"), desk.path("old")).unwrap();
    desk.ok("run old/bundle --keys old/keys/eval.keys old/query.ct -o result.ct");
    assert!(Container::of(&desk.read("result.ct")).records == Container::of(&desk.read("old/result.ct")).records);
    let report = desk.cer("decrypt old/bundle --key old/keys/secret.key old/result.ct --json").exits(3).json();
    assert_close(&report["outputs"]["y"][0], &json!(0.5), 1e-2);
    assert_eq!(report["flagged"][0]["sample"], 1);
}

#[test]
fn the_frozen_result_under_the_small_secret_still_decrypts() {
    let desk = Desk::empty();
    std::os::unix::fs::symlink(cer_tests::root().join("tests/frozen/2/trimmed"), desk.path("old")).unwrap();
    assert_eq!(Container::of(&desk.read("old/result.ct")).header["trims"][0]["coefficients"], 4096);
    assert_close(
        &desk.json("decrypt old/client.json --key old/secret.key old/result.ct")["outputs"]["y"],
        &json!(25),
        1e-3,
    );
}

#[test]
fn a_client_may_have_no_room_for_guards() {
    let desk = Desk::with_program("input x: secret in -4 .. 4\noutput y = sigmoid(x)");
    desk.write("guarded.cer", "input x: secret in -9 .. 9\noutput y = sigmoid(assume(x, -4, 4))");
    desk.ok("compile program.cer -o bundle");
    desk.refuses("compile guarded.cer -o other --compatible bundle", &["no room for them", "make new keys"]);
}
