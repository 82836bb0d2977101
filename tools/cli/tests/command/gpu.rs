//! One GPU, under the emulator: its plan, what the user is told, many samples, the profile and `cer tune`.

use serde_json::{Value, json};

use crate::harness::{Desk, Outcome};

const PROGRAM: &str = "\
input x: secret[4] in -1 .. 1
input fixed: secret[4] in -1 .. 1
input p: public in 0 .. 1
output y = x * fixed * p
output z = sum(x)
";
const RING: &str = "--insecure-test-ring";
const TRY: &str = "try program.cer --input x=[1,0,0,1] --input fixed=[1,1,0,0] --input p=1 --insecure-test-ring";
const RUN: &str = "run bundle --keys keys/eval.keys query.ct";

/// With five samples of `x`, and one `fixed` for all of them.
fn prepared(flags: &str) -> Desk {
    let desk = Desk::with_program(PROGRAM);
    desk.write("x.json", json!(Vec::from_iter((0..5).map(|at| [0.125 * f64::from(at), 1.0, -0.5, 0.0]))).to_string());
    desk.ok(&format!("compile program.cer -o bundle --batch 1 {RING} {flags}"));
    desk.ok(&format!("keygen bundle -o keys {RING}"));
    desk.ok(&format!(
        "encrypt bundle --key keys/public.key --input x=x.json --input fixed=[1,0.5,0,-1] -o query.ct {RING}"
    ));
    desk
}

fn report(outcome: Outcome) -> Value {
    outcome.exits(0).json()
}

#[test]
fn what_runs_at_once_is_planned_for_its_device_and_a_bundle_for_its_flags() {
    let desk = Desk::with_program(PROGRAM);
    for (variables, line, machine) in [
        ("", TRY.into(), "h100"),
        ("", format!("{TRY} --device cpu"), "cpu"),
        ("", format!("{TRY} --machine a100"), "a100"),
        ("CER_EMULATE_ARCH=89", TRY.into(), "emulated-gpu"),
        ("", "bench mul-small --repeat 1".into(), "h100"),
        ("", format!("compile program.cer -o bundle {RING}"), "cpu"),
    ] {
        assert_eq!(report(desk.emulated(variables, &format!("{line} --json")))["machine"], machine, "{line}");
    }
}

#[test]
fn a_bundle_for_another_kind_of_machine_is_named() {
    let run = format!("{RUN} --input p=1 --limit 1 -o result.ct");
    let desk = prepared("");
    desk.emulated("", &run).exits(0).says(&["planned for `cpu`, and runs on Emulated GPU", "--machine h100"]);
    assert_eq!(desk.cer(&run).exits(0).stderr.matches("planned for").count(), 0);
    let desk = prepared("--machine h100");
    desk.cer(&format!("{run} --device cpu")).exits(0).says(&["planned for `h100`, and runs on the CPU"]);
    assert_eq!(desk.emulated("", &run).exits(0).stderr.matches("planned for").count(), 0);
}

#[test]
fn auto_says_why_it_leaves_a_gpu_unused_and_what_to_install() {
    let desk = Desk::with_program(PROGRAM);
    let hidden = "CER_EMULATE_NVRTC=0 CER_CUDA_HOME= CUDA_HOME= VIRTUAL_ENV= CONDA_PREFIX=";
    for (variables, words) in [
        (hidden.into(), "pip install 'nvidia-cuda-nvrtc==13"),
        (format!("{hidden} CER_EMULATE_DRIVER=12020"), "pip install nvidia-cuda-nvrtc-cu12"),
        ("CER_EMULATE_DRIVER=11080".into(), "version 525 or later"),
        ("CER_EMULATE_ARCH=70".into(), "too old for NVRTC"),
    ] {
        let outcome = desk.emulated(&variables, &format!("{TRY} --json")).exits(0).says(&["the CPU runs this", words]);
        assert!(outcome.json()["device"] == "cpu" && outcome.json()["machine"] == "cpu");
    }
    // Only a driver of CUDA 13 can load what the wheel in .venv makes.
    let doctor = report(desk.emulated("CER_EMULATE_NVRTC=0 CER_EMULATE_DRIVER=12020", "doctor --json"));
    assert!(doctor["nvrtc"]["found"].as_str().is_none_or(|version| version.starts_with("12.")), "{doctor}");
}

#[test]
fn a_stub_driver_and_a_stranger_s_environment_are_passed_over() {
    let desk = Desk::with_program(PROGRAM);
    desk.write("stub.cpp", "#include <cstdlib>\nstatic int loaded = std::system(\"touch loaded\");");
    let wheel = ".venv/lib/python3.11/site-packages/nvidia/cu13/lib";
    let names = "libnvrtc.so.13 libnvrtc-builtins.so.13.0 libnccl.so.2";
    let script = format!(
        "mkdir -p stubs {wheel}; g++ -shared -fPIC stub.cpp -o stubs/libcuda.so; for name in {names}; do cp stubs/libcuda.so {wheel}/$name; done"
    );
    desk.shell(&script, "").exits(0);
    let variables = format!("LD_LIBRARY_PATH={} CER_CUDA_HOME= CER_EMULATE_NVRTC=0", desk.path("stubs").display());
    let doctor = report(desk.emulated(&format!("{variables} CER_EMULATE_NCCL=0"), "doctor --json"));
    assert_eq!(doctor["cuda_devices"]["found"], "8 x Emulated GPU (sm_90)");
    assert!(!desk.path("loaded").exists());
}

#[test]
fn overlapped_samples_give_the_cpus_bytes_however_the_streams_advance() {
    let desk = prepared("--machine h100 --variant dependent-launch --variant seeded-keys");
    for public in ["p=0.5", "p=[0,0.25,0.5,0.75,1]"] {
        desk.ok(&format!("{RUN} --input {public} --device cpu -o cpu.ct"));
        for seed in 1..=3 {
            let line = format!("{RUN} --input {public} --device cuda -o gpu.ct --json");
            let encoded = &report(desk.emulated(&format!("CER_EMULATE_SEED={seed}"), &line))["encoded"];
            assert!(desk.read("gpu.ct") == desk.read("cpu.ct"), "{public} with seed {seed}");
            assert!(encoded["on_host"] == 0 && encoded["on_device"] != 0, "{encoded}");
        }
    }
    assert_eq!(desk.json("inspect bundle")["encoded"]["on_host"], 0);

    // The second sample goes up before the first comes down.
    desk.emulated("CER_EMULATE_NVTX=ranges", &format!("{RUN} --input p=1 -o gpu.ct")).exits(0);
    let ranges = desk.text("ranges");
    assert_eq!(ranges[..ranges.find("push download").unwrap()].matches("push upload").count(), 3);
}

#[test]
fn a_profile_has_each_kind_and_line_and_nsight_each_launch() {
    let desk = prepared("--machine h100");
    let run = format!("{RUN} --input p=1 --limit 1");
    desk.ok(&format!("{run} --device cpu -o cpu.ct"));
    let outcome = desk.emulated("CER_EMULATE_NVTX=ranges", &format!("{run} -v --json -o gpu.ct")).exits(0);
    let found = outcome.says(&["by kernel kind", "by source line"]).json();
    assert!(desk.read("gpu.ct") == desk.read("cpu.ct"));
    for (part, name) in [("kinds", "ntt"), ("kinds", "convert"), ("lines", "program.cer:4"), ("lines", "program.cer:5")]
    {
        assert!(found["profile"][part][name].is_f64(), "{}", found["profile"]);
    }
    let ranges = desk.text("ranges");
    assert_eq!(found["counts"]["launches"], ranges.matches("push k").count());
    assert!(
        ranges.contains(" ntt at program.cer:") && ranges.matches("push ").count() == ranges.matches("pop\n").count()
    );
}

#[test]
fn tune_writes_a_machine_that_later_commands_plan_for() {
    let desk = Desk::with_program(PROGRAM);
    let tuned = report(desk.emulated("", "tune --quick --skip seeded-keys -o mine.json --json"));
    let changes: Vec<_> = tuned["trials"].as_array().unwrap().iter().map(|trial| trial["change"].clone()).collect();
    assert_eq!(changes, ["none", "clusters", "dependent-launch", "fused-conversion", "cache-batching"]);
    let mut machine: Value = serde_json::from_str(&desk.text("mine.json")).unwrap();
    assert!(
        machine["gpu"]["variants"] == tuned["variants"]
            && machine["bytes_per_second"] == tuned["rates"]["bytes_per_second"]
    );

    machine["gpu"]["variants"] = json!(["clusters"]);
    desk.shell("mkdir -p config/cer/machines", "").exits(0);
    desk.write("config/cer/machines/emulated-gpu.json", machine.to_string());
    let home = format!("XDG_CONFIG_HOME={}", desk.path("config").display());
    let tried = report(desk.emulated(&home, &format!("{TRY} --json")));
    assert!(tried["machine"] == "emulated-gpu" && tried["variants"] == json!(["clusters"]), "{tried}");
    desk.write("config/cer/machines/emulated-gpu.json", "{");
    desk.emulated(&home, TRY).exits(1).says(&["emulated-gpu.json", "run `cer tune` again"]);

    desk.write("notes.json", "[1]");
    desk.emulated("", "tune --quick -o notes.json").exits(1).says(&["not a machine file"]);
    assert_eq!(desk.text("notes.json"), "[1]");
}

#[test]
fn the_self_test_fails_on_a_gpu_that_is_wrong() {
    let desk = Desk::empty();
    assert_eq!(report(desk.emulated("", "self-test random --plans 1 --json"))["same"], true);
    let outcome = desk.emulated("CER_EMULATE_FAULT=wrong", "self-test random --plans 1 --json").exits(1);
    assert_eq!(outcome.says(&["other bytes"]).json()["same"], false);
}
