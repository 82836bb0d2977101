//! `--calibrate`.

use serde_json::json;

use crate::harness::{DECRYPT, Desk, assert_close};

/// Every value stays in 0 .. 1, but the intervals grow beyond float64.
const LOGISTIC: &str = "\
input start: secret in 0.1 .. 0.9
input rate: public in 2 .. 3
let p = start
for year in 0 .. 10 { p = rate * (p - p * p) }
output population = p
";
const SAMPLES: &str = "--calibrate start=[0.3,0.4,0.5,0.6] --calibrate rate=2.5";

#[test]
fn a_calibrated_bundle_runs_and_names_its_ground() {
    let desk = Desk::with_program(LOGISTIC);
    desk.refuses("compile program.cer -o bundle", &["program.cer:4:"]);
    assert_eq!(desk.json(&format!("compile program.cer -o bundle {SAMPLES}"))["promise"], "calibrated");
    assert_eq!(desk.json("inspect bundle")["promise"], "calibrated");
    desk.ok("keygen bundle -o keys");
    desk.ok("encrypt bundle --key keys/public.key --input start=0.45 -o query.ct");
    desk.ok("run bundle --keys keys/eval.keys query.ct --input rate=2.5 -o result.ct");
    let expected = (0..10).fold(0.45, |p, _| 2.5 * (p - p * p));
    assert_close(&desk.json(DECRYPT)["outputs"], &json!({"population": expected}), 1e-3);
}

#[test]
fn an_input_unlike_the_samples_exits_with_3() {
    let desk = Desk::with_program(LOGISTIC);
    for command in ["eval", "eval --simulate", "try"] {
        let line = format!("{command} program.cer {SAMPLES} --input rate=2.5 --input start=[0.45,0.1]");
        desk.cer(&line).exits(3).says(&["program.cer:4:", "sample 1", "--calibrate"]);
    }
}

#[test]
fn the_samples_are_checked_like_inputs() {
    let desk = Desk::with_program(LOGISTIC);
    let compile = |samples: &str| format!("compile program.cer -o bundle {samples}");
    desk.refuses(&compile("--calibrate start=0.5"), &["--calibrate rate=DATA"]);
    desk.refuses(&compile(&SAMPLES.replace("start", "strat")), &["--calibrate", "`strat`"]);
    desk.refuses(&compile(&SAMPLES.replace("0.6", "1")), &["--calibrate", "`start` of sample 3"]);
    desk.refuses(&compile(&SAMPLES.replace("2.5", "[2,3]")), &["4 samples", "`rate` has 2"]);
}
