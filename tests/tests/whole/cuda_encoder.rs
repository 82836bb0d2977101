//! A GPU encodes plaintexts to the host's very words.

use std::sync::Arc;

use cer_bundle::IndexMap;
use cer_bundle::files::Bundle;
use cer_compiler::{Options, Pass};
use cer_runtime::{Backend, Encoded, LoadedModel};
use cer_tests::emulator;
use cer_tests::encrypted::{Client, build, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

/// Every word of a plaintext is a factor or a term of some word of the result, so a wrong one shows there.
fn assert_same_words(source: &str, options: &Options, change: impl Fn(&mut Bundle)) {
    let program = parse(source);
    let mut bundle = build(&program, options).bundle;
    change(&mut bundle);
    bundle.check().unwrap();
    let client = Client::new(&bundle, &program, &random_inputs(&program, 1), 1);
    assert!(client.run(&bundle, Backend::Cuda) == client.run(&bundle, one_thread()), "{source}");
    let Encoded { on_host, on_device } = LoadedModel::new(&bundle, Backend::Cuda, &|_, _| {}).unwrap().encoded();
    assert!(on_host == 0 && on_device > 0);
}

fn each_kind_of_plaintext() {
    let program = |length: usize| {
        format!(
            "input x: secret[{length}] in -1 .. 1\ninput p: public[{length}] in -1 .. 1\n\
             output y = x * sin(arange({length}) ** 2) + p * p - 0.25"
        )
    };
    // A transform of over 4,096 words starts outside shared memory, and a plaintext at full length repeats its words.
    let full_length = Options { log_n: Some(14), disabled: vec![Pass::PeriodicPlaintexts], ..Options::default() };
    assert_same_words(&program(3000), &full_length, |_| {});
    assert_same_words(&program(20), &test_ring(), |_| {});
    // Coefficients far beyond 64 bits, and slots with many terms, whose sum depends on their order.
    assert_same_words(&program(20), &test_ring(), |bundle| {
        for plain in bundle.plaintexts.iter_mut().filter(|plain| plain.period > 1 && plain.recipe.source.is_some()) {
            let tangled = (0..90).map(|at| (if at < 40 { 3 } else { at * at % 7 }, at * 3 % 20));
            plain.recipe.map = Arc::new(plain.recipe.map.pairs().chain(tangled).collect::<IndexMap>());
            plain.recipe.factor *= -1.7e40;
        }
    });
}

#[test]
fn from_the_source() {
    emulator::run(&[("SANITIZE", "1")], each_kind_of_plaintext);
}

/// The compiler fuses a product and a sum of floats unless it is told not to.
#[test]
fn from_the_ptx() {
    emulator::run(&[("PTX", "1")], each_kind_of_plaintext);
}
