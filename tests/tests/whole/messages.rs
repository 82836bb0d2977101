//! Trimmed results, packed words and derived keys.

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, CiphertextReader, EvalKeys, KeyList, Source, VERSION};
use cer_bundle::{KeyForm, KeyKind};
use cer_compiler::Options;
use cer_compiler::tensor::Program;
use cer_tests::encrypted::{build, one_thread, parse, test_ring};
use cer_tests::forge::Container;
use cer_tests::job::Job;
use serde_json::json;

fn compiled(source: &str, options: &Options) -> (Program, Bundle) {
    let program = parse(source);
    let bundle = build(&program, options).bundle;
    (program, bundle)
}

fn ramp(length: usize, sample: usize) -> Vec<Tensor> {
    vec![Tensor::vector((0..length).map(|at| ((at * 7 + sample * 3) % 17) as f64 / 17.0).collect())]
}

#[test]
fn a_result_keeps_only_what_its_promise_needs() {
    // The length, the promise, and the coefficients that are left of the second polynomial.
    for (length, within, coefficients) in [(3, 1e-2, 4096), (3, 1e-9, 4096), (4000, 1e-3, 8192), (8000, 1e-3, 16384)] {
        let source = format!("input x: secret[{length}] in 0 .. 1\noutput y = 3 * x * x within {within:e}");
        let (program, bundle) = compiled(&source, &Options { log_n: Some(14), batch: Some(1), ..Options::default() });
        let samples = [ramp(length, 0), ramp(length, 1), ramp(length, 2)];
        let job = Job::new(&bundle, &program, &samples);
        let result = job.run(one_thread());
        assert!(job.check(&result).is_empty());
        let parameters = &bundle.spec.parameters;
        for bytes in [&result[..], job.query.bytes().unwrap()] {
            let file = CiphertextReader::open(&Source::memory("file", bytes.to_vec()), &bundle.spec).unwrap();
            assert_eq!(file.header.bytes(VERSION, parameters), bytes.len() as u64);
        }
        let trim = &Container::of(&result).header["trims"][0];
        assert_eq!(trim["coefficients"], coefficients, "{source}");
        assert!(trim["bits"][0].as_u64() < trim["bits"][1].as_u64());
    }
}

#[test]
fn a_result_that_can_be_fed_back_stays_whole() {
    let source = "input x: secret[2] in 0 .. 1\noutput y = bootstrap(x * x) within 1e-2 like x\noutput z = x + 1";
    let (program, bundle) = compiled(source, &test_ring());
    let samples = [ramp(2, 0), ramp(2, 1)];
    let job = Job::new(&bundle, &program, &samples);
    let result = job.run(one_thread());
    assert!(job.check(&result).is_empty());
    let trims = &Container::of(&result).header["trims"];
    assert!(trims[0].is_null() && trims[1].is_object(), "{trims}");
}

/// Its bootstrap has many keys, from both secrets, and primes of one size, which leave room for their error.
fn deep() -> (Program, Bundle) {
    let source = "input x: secret[512] in 0 .. 1\noutput y = bootstrap(x * x) + sum(x) / 512 within 0.1";
    compiled(source, &Options { batch: Some(1), ..test_ring() })
}

#[test]
fn derived_keys_serve_as_the_clients_own() {
    let (program, bundle) = deep();
    let spec = &bundle.spec;
    let [all, few] = [KeyForm::All, KeyForm::Few].map(|form| KeyList::new(spec, form));
    let derived = || few.derivation.routes.iter().map(|route| spec.keys[route.key].kind);
    assert!(derived().any(|kind| matches!(kind, KeyKind::Galois(_))));
    assert!(derived().any(|kind| matches!(kind, KeyKind::FromSparse(_))));
    assert!(few.bytes(&spec.parameters) < all.bytes(&spec.parameters));

    let samples = [ramp(512, 0)];
    let job = Job::with_keys(KeyForm::Few, &bundle, &program, &samples);
    assert_eq!(job.eval.size(), few.bytes(&spec.parameters));
    assert!(job.check(&job.run(one_thread())).is_empty());

    let intact = Container::of(job.eval.bytes().unwrap());
    let last = few.derivation.routes.len() - 1;
    for (place, value) in [
        ("/routes/0/uses/0", json!(60000)),
        ("/routes/0/from", json!(few.derivation.routes[last].key)),
        ("/routes/0/key", json!(9999)),
        ("/steps/0", json!(few.derivation.steps[0] + 1)),
        ("/primes/0", json!(spec.parameters.primes[0])),
        ("/digits/0", json!([[100, 101]])),
    ] {
        let mut forged = intact.clone();
        *forged.header["derivation"].pointer_mut(place).unwrap() = value;
        let refusal = EvalKeys::open(&Source::memory("eval.keys", forged.sealed()), spec).err().expect(place);
        assert!(refusal.0.contains("damaged"), "{place}: {refusal}");
    }
}

#[test]
fn the_size_of_old_keys_is_known() {
    let keys = cer_tests::frozen::bytes("keys/eval.keys");
    assert_eq!(KeyList::bytes_in_format_1(&cer_tests::frozen::BUNDLE.spec), keys.len() as u64);
}
