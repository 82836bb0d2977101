//! Keys and plaintexts that outgrow the machine.

use cer_bundle::KeyKind;
use cer_bundle::files::Bundle;
use cer_compiler::cost::Machine;
use cer_compiler::tensor::{self, Program};
use cer_compiler::{KeySwitch, Options};
use cer_kernels::simd::Simd;
use cer_runtime::{Backend, LoadedModel, StagedDevice};
use cer_tests::emulator;
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

fn within(program: &Program, memory_bytes: u64) -> Bundle {
    let machine = Machine { memory_bytes, ..Machine::default() };
    build(program, &Options { machine, key_switch: KeySwitch::Hybrid, ..test_ring() }).bundle
}

#[test]
fn compact_plaintexts_change_no_word_on_any_back_end() {
    emulator::run(&[], || {
        let program = parse(
            "input x: secret[512] in -1 .. 1
            fn layer(v, k) { return v * sin(arange(512) * k) + rotate(v, 1) * cos(arange(512) * k) * 1000 }
            let v = x
            for k in 1 .. 7 { v = layer(v, k) / 1000 }
            output y = v within 0.1",
        );
        let [whole, compact] = [u64::MAX, 1].map(|bytes| within(&program, bytes));
        let limbs = |bundle: &Bundle| bundle.plaintexts.iter().map(|plain| plain.basis.len()).sum::<usize>();
        assert!(2 * limbs(&compact) < limbs(&whole) && whole.spec == compact.spec);
        let client = Client::new(&whole, &program, &random_inputs(&program, 1), 1);
        let expected = client.run(&whole, one_thread());
        for backend in [one_thread(), Backend::Cuda] {
            assert!(client.run(&compact, backend) == expected, "{backend:?}");
        }
        assert!(client.run_simulated(&compact, &Machine::find("u280").unwrap().accelerator.unwrap()) == expected);
    });
}

#[test]
fn rotations_share_the_keys_of_their_digits() {
    let program = parse(
        "input a: secret[2, 16, 16] in -1 .. 1\ninput b: secret[2, 16, 16] in -1 .. 1\noutput y = bootstrap(a @ b) within 0.1",
    );
    let [many, few] = [u64::MAX, 1].map(|bytes| within(&program, bytes));
    let keys = |bundle: &Bundle| bundle.spec.keys.iter().filter(|key| matches!(key.kind, KeyKind::Galois(_))).count();
    assert!(keys(&few) + 20 <= keys(&many), "{} of {}", keys(&few), keys(&many));
    assert!(few.report.key_switches <= 3 * many.report.key_switches, "{}", few.report.key_switches);

    let inputs = random_inputs(&program, 1);
    let client = Client::new(&few, &program, &inputs, 1);
    let found = client.decrypt(&few, &client.run(&few, one_thread()));
    assert_promise(&few, &found, &tensor::interpret(&program, &inputs).outputs);
}

#[test]
fn a_run_in_stages_changes_no_word() {
    let program = parse(
        "input x: secret[64] in -1 .. 1
        input gain: public[64] in -1 .. 1
        let v = x
        for k in 1 .. 5 { v = sin(reshape(arange(4096) ** 2 * k, [64, 64])) / 64 @ (v * v * gain) }
        output y = bootstrap(v) * gain within 0.1",
    );
    let bundle = within(&program, u64::MAX);
    let client = Client::new(&bundle, &program, &random_inputs(&program, 1), 1);
    let expected = client.run(&bundle, one_thread());
    for (threads, bytes) in [(1, 100_000), (2, 1 << 20), (2, usize::MAX)] {
        let open = |schedule: &_| StagedDevice::new(schedule, Simd::widest(), threads, bytes);
        let model = LoadedModel::on_device((&bundle).into(), open, &|_, _| {}).unwrap();
        assert!(model.streamed_bytes() > 1 << 20, "{}", model.streamed_bytes());
        assert!(client.run_in(&bundle, model) == expected, "{threads} threads, {bytes} bytes");
    }
}
