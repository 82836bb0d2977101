//! Random programs keep their promise under encryption. `CER_RANDOM_PROGRAMS=FIRST..END` picks other seeds.

use cer_compiler::tensor;
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, only, parse, test_ring};
use cer_tests::random_program::{random_inputs, random_program};

/// Prints the program if its test fails.
struct Witness<'a>(u64, &'a str);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}:\n{}", self.0, self.1);
        }
    }
}

#[test]
fn random_programs_keep_their_promise() {
    let seeds = std::env::var("CER_RANDOM_PROGRAMS").unwrap_or("0..400".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let source = random_program(seed);
        let _witness = Witness(seed, &source);
        let program = parse(&source);
        let (compiled, inputs) = (build(&program, &test_ring()), random_inputs(&program, seed));
        let (bundle, expected) = (&compiled.bundle, tensor::interpret(&program, &inputs).outputs);
        let simulated = compiled.simulate(&only(true, &program, &inputs), &only(false, &program, &inputs), seed);
        assert_promise(bundle, &simulated, &expected);
        let client = Client::new(bundle, &program, &inputs, seed);
        assert_promise(bundle, &client.decrypt(bundle, &client.run(bundle, one_thread())), &expected);
    }
}
