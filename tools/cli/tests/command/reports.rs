//! What scripts and people read: JSON fields, text and exit statuses.

use serde_json::{Value, json};

use crate::harness::{DECRYPT, Desk, ENCRYPT, RUN, SHOP};

const TRY: &str = "try program.cer --input price=[1,2,4] --input amount=[3,0,5] --input discount=0.5";

#[track_caller]
fn assert_numbers(report: &Value, object: &str, names: &str) {
    for name in names.split(' ') {
        assert!(report[object][name].as_f64().is_some_and(|number| number >= 0.0), "{object}.{name} in {report}");
    }
}

#[test]
fn try_reports_every_field() {
    let report = Desk::with_program(SHOP).json(&format!("{TRY} --device cpu --repeat 3"));
    assert_numbers(&report, "parameters", "log_n log_pq word_bits security_bits");
    assert_numbers(&report, "counts", "bootstraps key_switches klss_switches launches collectives");
    assert_numbers(&report, "bytes", "eval_keys plaintexts pool traffic collectives");
    assert_numbers(&report, "seconds", "compile keygen encrypt run decrypt modelled");
    assert_eq!([&report["promise"], &report["device"]], ["analysed", "cpu"]);
    assert_eq!([&report["parameters"]["word_bits"], &report["parameters"]["security_bits"]], [32, 128]);
    for output in ["total", "gross"] {
        let [measured, predicted] =
            ["max_error", "predicted_error"].map(|field| report[field][output].as_f64().unwrap());
        assert!(measured <= predicted && predicted <= 1e-3, "{report}");
    }
}

#[test]
fn the_steps_agree_on_their_figures() {
    let desk = Desk::with_program(SHOP);
    let lines = ["compile program.cer -o bundle", "keygen bundle -o keys", ENCRYPT, RUN, DECRYPT];
    let reports = lines.map(|line| desk.json(line));
    for (report, step) in reports.iter().zip(["compile", "keygen", "encrypt", "run", "decrypt"]) {
        assert_numbers(report, "seconds", step);
        assert_eq!(report["parameters"], reports[0]["parameters"]);
    }
    assert_eq!(reports[1]["bytes"]["eval_keys"], reports[0]["bytes"]["eval_keys"]);
    for other in [&reports[3], &desk.json("inspect bundle"), &desk.json(TRY)] {
        for field in ["/parameters", "/counts", "/bytes", "/seconds/modelled", "/predicted_error"] {
            assert_eq!(other.pointer(field).unwrap(), reports[0].pointer(field).unwrap());
        }
    }
}

#[test]
fn inspect_names_each_file_and_its_fingerprints() {
    let desk = Desk::with_result();
    let bundle = desk.json("inspect bundle");
    let query = desk.json("inspect query.ct");
    assert_eq!(query["tensors"][1]["name"], "amount");
    assert_eq!(query["tensors"][1]["shape"], json!([3]));
    assert_eq!(desk.json("inspect bundle/client.json")["tensors"], bundle["tensors"]);
    let kinds = [
        ("keys/secret.key", "secret key"),
        ("keys/public.key", "public key"),
        ("keys/eval.keys", "evaluation keys"),
        ("result.ct", "ciphertexts"),
    ];
    for (file, kind) in kinds {
        let report = desk.json(&format!("inspect {file}"));
        assert_eq!(report["kind"], kind);
        assert_eq!(report["fingerprint"].as_str().unwrap(), bundle["fingerprint"]);
        assert_eq!(report["key_fingerprint"].as_str().unwrap(), query["key_fingerprint"]);
    }
}

#[test]
fn bench_prints_a_line_for_each_workload() {
    let text = Desk::empty().ok("bench rot-small mul-small --json --device cpu --threads 1 --repeat 1");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["workload"]).collect::<Vec<_>>(), ["rot-small", "mul-small"]);
    for line in &lines {
        assert!(line["seconds"].is_f64() && line["threads"] == 1, "{line}");
        assert_eq!([&line["parameters"]["log_n"], &line["parameters"]["security_bits"]], [14, 128]);
    }
}

#[test]
fn a_dry_run_gives_the_models_parts_for_any_machine() {
    let desk = Desk::empty();
    let h100 = include_str!("../../../../compiler/machines/h100.json");
    let line = desk.json("bench mul-large --dry-run --machine h100");
    assert_numbers(&line, "bytes", "eval_keys plaintexts pool live traffic");
    assert_numbers(&line["model"], "seconds", "arithmetic l2 dram one_stream");
    assert!(
        line["seconds"]["run"].is_null() && line["model"]["graph_nodes"].as_u64() > line["counts"]["launches"].as_u64()
    );
    assert!(desk.json("bench mul-large --dry-run")["model"].is_null());

    desk.write("small.json", h100.replace("26214400", "0"));
    let dram = |line: &Value| line["model"]["bytes"]["dram"].as_u64().unwrap();
    assert!(dram(&desk.json("bench mul-large --dry-run --machine small.json")) > dram(&line));
    desk.write("idle.json", h100.replace("132", "0"));
    desk.refuses("bench mul-large --dry-run --machine idle.json", &["idle.json", "positive"]);
    desk.refuses("bench cheddar", &["--dry-run"]);
}

#[test]
fn auto_takes_the_device_that_the_doctor_names_and_cuda_never_falls_back() {
    let desk = Desk::with_program(SHOP);
    let doctor = desk.json("doctor");
    assert!(doctor["simd"].as_array().unwrap().contains(&json!("portable")));
    assert_eq!(desk.json(TRY)["device"], doctor["device"]);
    if doctor["device"] == "cuda" {
        assert_eq!(desk.json(&format!("{TRY} --device cuda"))["device"], "cuda");
    } else {
        desk.refuses(&format!("{TRY} --device cuda"), &["cer doctor"]);
    }
}

#[test]
fn tracing_stays_out_of_the_results() {
    let desk = Desk::with_program(SHOP);
    let traced = desk.cer(&format!("{TRY} -v --json --device cpu")).exits(0).says(&["compile", "keygen", "run"]);
    assert!(traced.stdout.lines().count() == 1 && traced.json()["outputs"].is_object());
    assert_eq!(desk.cer(&format!("{TRY} --device cpu")).exits(0).stderr, "");
}

#[test]
fn text_shows_one_digit_more_than_is_promised() {
    let desk = Desk::with_program(
        "input x: secret[2] in -9 .. 9\n\
         output plain = x / 3 within 0.01\n\
         output tiny = x * 1e-20 / 3 within 1e-23\n\
         output huge = x * 1e20 / 3 within 1e18\n",
    );
    let expected = "plain = [-0.667, 0.000]\ntiny = [-6.667e-21, 0]\nhuge = [-6.67e19, 0]\n";
    assert_eq!(desk.ok("eval program.cer --input x=[-2,-1e-9]"), expected);
}

#[test]
fn wrong_usage_exits_with_2() {
    let desk = Desk::with_program(SHOP);
    let lines = [
        "",
        "translate program.cer",
        "try",
        "try program.cer --input price",
        "try program.cer --limit 0",
        "try program.cer --threads 0",
        "try program.cer --simd mmx",
        "try program.cer --disable everything",
        "compile program.cer",
        "compile program.cer -o bundle --after pack",
        "compile program.cer --emit netlist",
        "keygen bundle",
        "bench",
        "bench addition",
    ];
    for line in lines {
        let outcome = desk.cer(line).exits(2);
        assert!(outcome.stdout.is_empty() && !outcome.stderr.is_empty(), "{outcome:?}");
    }
}
