//! Every later release must open the frozen files, and make the same of them.

use cer_bundle::KeyForm;
use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, CiphertextReader, Source, VERSION, read_client};
use cer_runtime::{Backend, LoadedModel};
use cer_steps::encrypt::{Query, encryptor};
use cer_steps::inputs::{Data, Inputs};
use cer_steps::keygen;
use cer_tests::emulator;
use cer_tests::encrypted::{Client, assert_promise, distance, one_thread, parse};
use cer_tests::frozen::{self, BUNDLE, source};

const FINGERPRINT: &str = "4b702d78aa12ab2a1ece6b70302d8354";

fn run(bundle: &Bundle, keys: &Source, query: &Source) -> Vec<u8> {
    frozen::run(&mut LoadedModel::new(bundle, one_thread(), &|_, _| {}).unwrap(), keys, query).unwrap()
}

fn words(result: Vec<u8>) -> Vec<u32> {
    CiphertextReader::open(&Source::memory("result.ct", result), &BUNDLE.spec)
        .unwrap()
        .read(&BUNDLE.spec, 0, 0)
        .unwrap()
}

fn assert_right(key: &Source, result: Vec<u8>) {
    let [output] = &frozen::decrypt(key, &Source::memory("result.ct", result)).unwrap()[..] else { panic!() };
    let expected = Tensor::vector(vec![0.6673, -0.0430]);
    assert!(output.name == "y" && distance(&output.value, &expected) <= output.within, "{}", output.value);
}

fn encrypt(key: &Source) -> Source {
    let inputs = Inputs { named: vec![("x".into(), Data::Text("[0.25, 1]".into()))], limit: None };
    let query = Query::new(&BUNDLE.spec, inputs).unwrap();
    let mut file = Vec::new();
    query.write(&encryptor(&BUNDLE.spec, key).unwrap(), &mut file, &|_, _| {}).unwrap();
    Source::memory("query.ct", file)
}

#[test]
fn each_version_has_its_files() {
    assert!((1..=VERSION).all(|version| frozen::path(&format!("../{version}/bundle/plan.bin")).is_file()));
}

#[test]
fn the_old_result_decrypts() {
    assert_eq!(BUNDLE.spec.parameters.fingerprint(), FINGERPRINT);
    assert_right(&source("keys/secret.key"), frozen::bytes("result.ct"));
}

#[test]
fn the_old_bundles_make_the_old_words_of_the_old_query() {
    for name in ["bundle", "split", "../2/bundle"] {
        let result = run(&Bundle::read(&frozen::path(name)).unwrap(), &source("keys/eval.keys"), &source("query.ct"));
        assert!(words(result) == words(frozen::bytes("result.ct")), "{name}");
    }
}

/// Each has the CUDA that its own version printed.
#[test]
fn the_old_bundles_make_those_words_on_a_gpu_too() {
    emulator::run(&[], || {
        for (name, architecture) in [("bundle", None), ("split", Some(90)), ("../2/bundle", Some(90))] {
            let bundle = Bundle::read(&frozen::path(name)).unwrap();
            let mut model = LoadedModel::new(&bundle, Backend::Cuda, &|_, _| {}).unwrap();
            let result = frozen::run(&mut model, &source("keys/eval.keys"), &source("query.ct")).unwrap();
            assert!(words(result) == words(frozen::bytes("result.ct")), "{name}");
            assert_eq!(bundle.report.gpu_architecture, architecture);
        }
    });
}

#[test]
fn the_old_keys_serve_new_ciphertexts() {
    for key in ["keys/public.key", "keys/secret.key"] {
        assert_right(&source("keys/secret.key"), run(&BUNDLE, &source("keys/eval.keys"), &encrypt(&source(key))));
    }
}

#[test]
fn the_old_clients_make_new_keys() {
    let spec = read_client(&frozen::path("bundle")).unwrap();
    let mut files = [Vec::new(), Vec::new(), Vec::new()];
    keygen::write(&spec, KeyForm::All, files.each_mut().map(|file| file as _), &|_, _| {}).unwrap();
    let [secret, public, eval] = files.map(|bytes| Source::memory("key", bytes));
    assert_right(&secret, run(&BUNDLE, &eval, &encrypt(&public)));
}

#[test]
fn the_old_bootstrap_keeps_its_promise() {
    let bundle = Bundle::read(&frozen::path("bootstrap")).unwrap();
    assert!(bundle.spec.parameters.bootstrap.is_some());
    let program = parse("input x: secret in 0 .. 1\noutput y = bootstrap(x * x) within 1e-2");
    let client = Client::new(&bundle, &program, &[Tensor::full(&[], 0.75)], 1);
    let results = client.decrypt(&bundle, &client.run(&bundle, one_thread()));
    assert_promise(&bundle, &results, &[Tensor::full(&[], 0.5625)]);
}
