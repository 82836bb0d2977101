//! libFuzzer's entry point, for the target that `tools/fuzz` names.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use cer_tests::fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| Target::named(&env::var("CER_FUZZ_TARGET").unwrap()));

fn sow() {
    let corpus = env::var("CER_FUZZ_CORPUS").unwrap();
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
