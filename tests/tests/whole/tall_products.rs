//! A secret query against a table with more rows than a ciphertext has slots.

use std::fs;
use std::path::Path;

use cer_bundle::clear::Tensor;
use cer_bundle::data;
use cer_bundle::files::Bundle;
use cer_compiler::{Options, front};
use cer_runtime::{Backend, LoadedModel};
use cer_tests::emulator;
use cer_tests::encrypted::{build, one_thread, parse, test_ring};
use cer_tests::job::{Job, quietly};
use cer_tests::random_program::random_inputs;

fn small_ring() -> Options {
    Options { log_n: Some(10), ..test_ring() }
}

fn keeps_promise(source: &str, options: &Options, backends: &[Backend]) -> Bundle {
    let program = parse(source);
    let bundle = build(&program, options).bundle;
    let samples: Vec<_> = (0..3).map(|seed| random_inputs(&program, seed)).collect();
    let job = Job::new(&bundle, &program, &samples);
    let result = job.run(one_thread());
    assert_eq!(job.check(&result), [0; 0], "{source}");
    assert!(backends.iter().all(|&backend| job.run(backend) == result), "{source}");
    bundle
}

#[test]
fn any_shape_and_any_kind_of_table_keeps_the_promise() {
    for [rows, columns] in [[512, 16], [1300, 48], [1024, 37], [600, 600]] {
        let known = format!("let t = sin(reshape(arange({rows} * {columns}) ** 2, [{rows}, {columns}]))");
        let given = |kind| format!("input t: {kind}[{rows}, {columns}] in -1 .. 1");
        for table in [known, given("public"), given("secret")].iter().take(if columns < 100 { 3 } else { 1 }) {
            for output in ["t @ q", "2 - q @ transpose(t)", "(t @ (q * q) / 64) ** 2", "t @ q + q[0]"] {
                let source = format!("input q: secret[{columns}] in -1 .. 1\n{table}\noutput y = {output} within 1e-3");
                keeps_promise(&source, &small_ring(), &[]);
            }
        }
    }
}

#[test]
fn a_gpu_gives_the_same_bytes() {
    emulator::run(&[], || {
        for kind in ["public", "secret"] {
            let source =
                format!("input q: secret[16] in -1 .. 1\ninput t: {kind}[1100, 16] in -1 .. 1\noutput y = t @ q");
            keeps_promise(&source, &small_ring(), &[Backend::Cuda]);
        }
    });
}

#[test]
fn more_rows_take_few_more_key_switches_and_two_of_them_share_a_slot() {
    let plan = |kind: &str, rows: usize| {
        let source =
            format!("input q: secret[64] in -1 .. 1\ninput t: {kind}[{rows}, 64] in -1 .. 1\noutput y = t @ q");
        build(&parse(&source), &small_ring()).bundle
    };
    for kind in ["public", "secret"] {
        let [short, long] = [1024, 16384].map(|rows| plan(kind, rows));
        assert_eq!(long.spec.outputs[0].tensor.encoding.layout.ciphertexts(), 16);
        assert!(long.report.key_switches < 6 * short.report.key_switches, "{kind}");
    }
    assert_eq!(plan("secret", 16384).spec.inputs[1].encoding.layout.ciphertexts(), 16 * 64);
}

fn write_table(path: &Path, rows: usize, phase: f64) {
    let table = Tensor::new(vec![rows, 20], (0..rows * 20).map(|at| (phase + (at * at) as f64).sin()).collect());
    fs::write(path, data::encode(path, &[("table".into(), table)]).unwrap()).unwrap();
}

#[test]
fn a_table_may_come_later_be_replaced_and_grow_to_its_most() {
    let folder = tempfile::tempdir().unwrap();
    let [source, table] = ["search.cer", "table.npy"].map(|name| folder.path().join(name));
    let text = r#"input q: secret[20] in -1 .. 1
        output y = mapped("table.npy", shape=[1500, 20], range=[-1, 1], rows="at most") @ q within 1e-3"#;
    fs::write(&source, text).unwrap();
    let program = front::elaborate(&source, &[]).unwrap();
    let bundle = build(&program, &small_ring()).bundle;
    let samples = [vec![Tensor::full(&[20], 1.0)]];
    let job = Job::new(&bundle, &program, &samples);
    for (rows, phase) in [(3, 0.0), (700, 1.0), (1500, 2.0)] {
        write_table(&table, rows, phase);
        let scores = job.decrypt(&job.run(one_thread())).outputs.remove(0).value;
        let sums = data::read_file(&table, None).unwrap().into_data();
        let sums = sums.chunks(20).map(|row| row.iter().sum()).chain(std::iter::repeat(0.0));
        assert!(scores.len() == 1500 && scores.data().iter().zip(sums).all(|(a, b): (_, f64)| (a - b).abs() < 1e-3));
    }
    write_table(&table, 1501, 0.0);
    let refusal = LoadedModel::new(&bundle, one_thread(), &quietly).err().unwrap().0;
    assert!(refusal.contains("1501") && refusal.contains("1500"), "{refusal}");
}
