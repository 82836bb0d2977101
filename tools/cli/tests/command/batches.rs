//! Many samples take no more memory than a few.

use std::process::Command;

use cer_bundle::clear::Tensor;
use cer_bundle::data;

use crate::harness::{CER, Desk, Outcome};

const WIDTH: usize = 512;

/// In KiB. A process inherits its parent's peak, so a small one starts it.
fn peak(desk: &Desk, line: &str) -> f64 {
    let script = "import os, sys\n\
                  _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)\n\
                  print(usage.ru_maxrss)\n\
                  sys.exit(status != 0)";
    let mut python = Command::new("python3");
    python.args(["-ISc", script, CER]);
    Outcome::of(desk.prepare(python, line)).exits(0).json().as_f64().unwrap()
}

/// Each sample has its own number in every element.
fn write_samples(desk: &Desk, count: usize) {
    let rows = Tensor::new(vec![count, WIDTH], (0..count * WIDTH).map(|at| (at / WIDTH) as f64).collect());
    desk.write("x.npy", data::encode(&desk.path("x.npy"), &[("x".into(), rows)]).unwrap());
}

fn desk() -> Desk {
    let inputs = format!("input x: secret[{WIDTH}] in 0 .. 1000\ninput p: public[{WIDTH}] in 0 .. 1000");
    let desk = Desk::with_program(&format!("{inputs}\noutput y = (x + 2 * p)[0] within 0.1\n"));
    desk.ok("compile program.cer -o bundle --insecure-test-ring");
    desk.ok("keygen bundle -o keys --insecure-test-ring");
    desk
}

const STEPS: [&str; 3] = [
    "encrypt bundle --key keys/public.key --input x=x.npy -o query.ct --insecure-test-ring",
    "run bundle --keys keys/eval.keys query.ct --input p=x.npy -o result.ct --device cpu",
    "decrypt bundle --key keys/secret.key result.ct -o y.npy",
];

fn assert_in_order(desk: &Desk, count: usize) {
    let found: Vec<_> = desk.tensor("y.npy").data().iter().map(|y| y.round() as usize).collect();
    assert_eq!(found, (0..count).map(|sample| 3 * sample).collect::<Vec<_>>());
}

#[test]
fn a_thousand_samples_take_the_memory_of_ten() {
    let desk = desk();
    let [few, many] = [10, 1000].map(|count| {
        write_samples(&desk, count);
        let peaks = STEPS.map(|line| peak(&desk, line));
        assert_in_order(&desk, count);
        peaks
    });
    // The allocator takes memory in pieces of 2 MiB, and a thread that happens to get work takes its own.
    assert!(few.iter().zip(many).all(|(few, many)| many <= few + 4096.0), "{few:?} KiB, then {many:?}");
}

#[test]
fn samples_need_no_temporary_folder() {
    let desk = desk();
    write_samples(&desk, 40);
    desk.shell(&format!("export TMPDIR=missing\ncer {}", STEPS.join("\ncer ")), "").exits(0);
    assert_in_order(&desk, 40);
}

#[test]
fn hundreds_of_samples_for_a_bundle_of_one_are_told_of_batch() {
    let desk = Desk::with_program("input x: secret[4] in 0 .. 1\noutput y = sum(x * x)\n");
    desk.write("x.json", serde_json::json!(vec![[0.5; 4]; 200]).to_string());
    for (batch, groups) in [(1, 200), (200, 1)] {
        desk.ok(&format!("compile program.cer -o bundle --batch {batch} --insecure-test-ring"));
        desk.ok("keygen bundle -o keys --force --insecure-test-ring");
        let encrypted =
            desk.cer("encrypt bundle --key keys/secret.key --input x=x.json -o query.ct --insecure-test-ring");
        let run = desk.cer("run bundle --keys keys/eval.keys query.ct -o result.ct --json").exits(0);
        assert_eq!(run.json()["batch"]["groups"], groups);
        assert!([encrypted.exits(0), run].iter().all(|step| step.stderr.contains("`--batch 200`") == (batch == 1)));
    }
}

#[test]
fn try_takes_its_batch_from_its_data_and_keeps_broken_samples_apart() {
    let desk = Desk::with_program("input x: secret in -9 .. 9\noutput y = tanh(assume(x, -1, 1)) within 0.01\n");
    let found = desk.cer("try program.cer --input x=[0,0.5,9,-1,1] --insecure-test-ring --json").exits(3).json();
    assert_eq!(found["batch"], serde_json::json!({"group": 8, "samples": 5, "groups": 2}));
    let flagged = found["outputs"]["y"].as_array().unwrap().iter().map(|y| y.is_null());
    assert_eq!(Vec::from_iter(flagged), [false, false, true, false, false]);
}

#[test]
fn the_jobs_of_bench_are_checked_and_set_beside_numpy() {
    let desk = Desk::empty();
    let path = cer_tests::root().join(".venv/bin");
    for (job, samples) in [("batch-lola", 512), ("search", 1)] {
        let script = format!("PATH={}:$PATH\ncer bench {job}", path.display());
        let line = desk.shell(&script, "--repeat 1 --json").exits(0).json();
        assert_eq!(line["samples"], samples);
        assert!(line["numpy_seconds"].is_f64() && line["max_error"].as_f64().unwrap() < 1e-3, "{line}");
    }
}
