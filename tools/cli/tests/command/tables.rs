//! Grids, comparisons, look-ups and sorting. `tests/tables` holds them against NumPy.

use serde_json::{Value, json};

use crate::harness::{DECRYPT, Desk, Outcome, assert_close, python};

const RING: &str = "--insecure-test-ring";

/// Through the five steps, so that nothing sees `x` in the clear.
fn decrypted(source: &str, flags: &str, x: &str) -> Outcome {
    let desk = Desk::with_program(source);
    desk.ok(&format!("compile program.cer -o bundle {RING} {flags}"));
    desk.ok(&format!("keygen bundle -o keys {RING}"));
    desk.ok(&format!("encrypt bundle --key keys/public.key --input x={x} -o query.ct {RING}"));
    desk.ok("run bundle --keys keys/eval.keys query.ct -o result.ct");
    desk.cer(&format!("{DECRYPT} --json"))
}

fn plan(source: &str) -> Value {
    Desk::with_program(source).json("compile program.cer -o bundle")
}

#[test]
fn random_programs_give_numpys_results() {
    python(&["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/tables"]);
}

#[test]
fn results_on_a_grid_are_exact_and_unguarded() {
    let source = "input x: secret[4] in 0 .. 1 by 0.1\noutput n = sum(x >= 0.3)\noutput y = where(x == 0.7, 0, x)";
    let report = decrypted(source, "", "[0.3,0.2,0.699999988,0.6]").exits(0).json();
    assert_eq!(report["outputs"], json!({"n": 3.0, "y": [0.3, 0.2, 0.0, 0.6]}));
    assert_eq!(plan(source)["guards"], json!([]));
}

#[test]
fn a_value_off_its_grid_is_refused() {
    let desk = Desk::with_keys("input x: secret[2] in [1, 0] .. 9 by [2, 0]\noutput y = x");
    let encrypt = "encrypt bundle --key keys/public.key -o query.ct --input";
    desk.refuses(&format!("{encrypt} x=[4,4]"), &["`x[0]` is 4.0", "from 1.0 in steps of 2.0"]);
    desk.refuses("eval program.cer --input x=[3.001,4]", &["3.001"]);
    desk.ok(&format!("{encrypt} x=[3,0.123]"));
}

#[test]
fn what_the_compiler_chooses_is_shown_and_guarded() {
    for (result, chosen, breach, sound, expected, broken) in [
        ("x[0] > x[1]", "a gap of", "gap", "[0.51,0.5,0,0]", 1.0, "[0.5,0.5,0,0]"),
        ("floor(3 * x[0] + 0.5)", "a gap of", "gap", "[0.49,0,0,0]", 1.0, "[0.5,0,0,0]"),
        ("argmax(x)", "a gap of", "gap", "[0.2,0.2,0.9,0.89]", 2.0, "[0.9,0.2,0.9,0]"),
        ("x[0] / norm(x)", "a divisor whose size", "divisor", "[0.03,0.04,0,0]", 0.6, "[0.001,0,0,0]"),
        ("sum(inv(reshape(x, [2, 2])))", "an inverse whose norm", "singular", "[1,0,0,0.5]", 3.0, "[0.5,0.5,0.5,0.5]"),
    ] {
        let source = format!("input x: secret[4] in 0 .. 1\noutput y = {result} within 0.05");
        let outcome = decrypted(&source, "--batch 1", &format!("[{sound},{broken}]"));
        let report = outcome.exits(3).says(&[breach, "program.cer:2:", "sample 1"]).json();
        assert_close(&report["outputs"]["y"][0], &json!(expected), 0.05);
        assert_eq!(report["outputs"]["y"][1], Value::Null);

        let desk = Desk::with_program(&source);
        desk.ok(&format!("compile program.cer -o bundle {RING}"));
        assert!(desk.ok("inspect bundle").contains(chosen), "{result}");
    }
}

#[test]
fn a_program_can_set_a_gap() {
    let levels = |gap: &str| {
        plan(&format!("input x: secret in 0 .. 1\noutput y = greater(x, 0.5{gap})"))["parameters"]["levels"].as_u64()
    };
    assert!(levels(", gap=0.1").unwrap() + 5 <= levels("").unwrap());
}

#[test]
fn calibration_keeps_to_the_grid() {
    let source =
        "input x: secret[2] in 0 .. 9 by 1\nconst t = arange(10) ** 2\noutput y = t[x[0]] * (x[0] * x[1] > 12)";
    let report = decrypted(source, "--calibrate x=[[0,9],[9,9],[3,4],[5,1]]", "[[4,3],[7,2]]").exits(0).json();
    assert_eq!(report["outputs"]["y"], json!([0.0, 49.0]));
}

#[test]
fn a_whole_gap_that_could_be_an_axis_gets_a_warning() {
    let said = |arguments: &str| {
        let desk = Desk::with_program(&format!("input x: secret[2, 2] in 0 .. 9\noutput y = argmax(x, {arguments})"));
        desk.cer("eval program.cer --input x=[[1,5],[8,2]]").exits(0).stderr
    };
    assert!(said("1").contains("`axis=`"));
    assert_eq!([said("gap=1"), said("2"), said("axis=1")], [""; 3]);
}

#[test]
fn questions_of_ten_thousand_rows_need_no_bootstrap() {
    let inputs = "input age: secret[10000] in 0 .. 120 by 1
        input pay: secret[10000] in 0 .. 200000 by 1
        input team: secret[10000] in 0 .. 7 by 1";
    for result in ["sum(age > 40 and pay < 50000)", "bincount(team, 8, pay) / bincount(team, 8) within 1"] {
        assert_eq!(plan(&format!("{inputs}\noutput y = {result}"))["counts"]["bootstraps"], 0, "{result}");
    }
}

#[test]
fn sorting_128_values_needs_no_bootstrap() {
    assert_eq!(plan("input x: secret[128] in 0 .. 1\noutput y = sort(x) within 1e-2")["counts"]["bootstraps"], 0);
}

#[test]
fn both_ways_of_sorting_bear_ties_and_near_ties() {
    let x = [7.5, 0.25, 7.5, 3.0, 10.0, 0.0, 7.4999, 3.0];
    let mut sorted = x;
    sorted.sort_by(f64::total_cmp);
    // Thresholds serve the first, and are too many for the second.
    for within in [0.1, 1e-4] {
        let source = format!("input x: secret[8] in 0 .. 10\noutput y = sort(x) within {within}");
        let report = decrypted(&source, "", &json!(x).to_string()).exits(0).json();
        assert_close(&report["outputs"]["y"], &json!(sorted), within);
    }
}

#[test]
fn float32_inputs_are_compared_exactly() {
    let source = "input x: secret[2] in -9 .. 9 by float32\noutput y = stack([x > 0.1, x[::-1] <= -2, x == 0])";
    let report = decrypted(source, "", "[[0.1,-2],[0.10000001,-1.9999999],[-0.0,1e-40]]").exits(0).json();
    let expected = json!([[[0, 0], [1, 0], [0, 0]], [[1, 0], [0, 0], [0, 0]], [[0, 0], [0, 0], [1, 0]]]);
    assert_close(&report["outputs"]["y"], &expected, 0.0);
    Desk::with_program(source).refuses("eval program.cer --input x=[0,10]", &["`x[1]` is 10"]);
    for result in ["x", "x[0] + 1 > 2", "x[0] > x[1]", "floor(x) > 2"] {
        let desk = Desk::with_program(&format!("input x: secret[2] in 0 .. 9 by float32\noutput y = {result}"));
        desk.refuses("eval program.cer --input x=[0,1]", &["program.cer:2:", "compared with constants"]);
    }
}

#[test]
fn a_gap_in_bits_decides_nothing_early() {
    let source = "input x: secret in 0 .. 100\noutput y = greater(x, 10, bits=12) > 0.5";
    let report = decrypted(source, "", "[9.9,10.1]").exits(0).json();
    assert_eq!(report["outputs"]["y"], json!([0.0, 1.0]));
}

#[test]
fn a_tie_flags_only_its_own_sample() {
    let source = "input x: secret[2] in 0 .. 1\noutput y = 5 * (x[0] > x[1]) within 0.1";
    let report =
        decrypted(source, "--batch 8", "[[1,0],[0,1],[0.5,0.5],[0,1],[1,0],[1,0],[0,1],[1,0]]").exits(3).json();
    let found = report["outputs"]["y"].as_array().unwrap();
    assert!(found[2].is_null() && found.iter().filter(|own| own.is_null()).count() <= 2, "{found:?}");
}

#[test]
fn the_client_finds_a_label_and_flags_a_tie() {
    let source = "input x: secret[3] in 0 .. 1\noutput y = x\noutput label = [7, 8, 9][argmax(y)]";
    assert_eq!(plan(source)["counts"]["key_switches"], 0);
    let report = decrypted(source, "", "[[0,1,0.5],[0.4,0.4,0]]").exits(3).says(&["too close"]).json();
    assert_eq!(report["outputs"]["label"], json!([8.0, null]));
    assert_close(&report["outputs"]["y"][1], &json!([0.4, 0.4, 0]), 1e-3);
}

#[test]
fn columns_of_unlike_size_keep_their_digits() {
    let source = "input x: secret[2] in 0 .. [1e-4, 1e6]\noutput y = (x * [1e4, 1e-6]) ** 2 within 1e-5";
    assert!(plan(source)["parameters"]["log_scale"].as_f64().unwrap() < 41.0);
    assert_close(&decrypted(source, "", "[5e-5,3e5]").exits(0).json()["outputs"]["y"], &json!([0.25, 0.09]), 1e-5);
}

#[test]
fn a_gram_matrix_takes_few_key_switches() {
    let source = "input x: secret[10000, 10] in -1 .. 1\noutput y = transpose(x) @ x within 0.01";
    assert!(plan(source)["counts"]["key_switches"].as_u64().unwrap() <= 200);
}
