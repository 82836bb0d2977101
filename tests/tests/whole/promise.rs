//! The bounds hold, and are not far above what is measured; what cannot be promised is refused or noticed.

use cer_bundle::clear::Tensor;
use cer_bundle::data;
use cer_client::{Encryptor, Generator, SecretKey};
use cer_compiler::tensor::{self, Program};
use cer_compiler::{Options, calibrate, compile, front};
use cer_runtime::{DeviceError, LoadedModel, Request};
use cer_tests::encrypted::{Client, build, distance, one_thread, parse, test_ring};
use cer_tests::root;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn uniform_samples(program: &Program, count: usize, seed: u64) -> Vec<Vec<Tensor>> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut input = |input: &tensor::Input| {
        let ends = input.lo.stretched(&input.shape).zip(input.hi.stretched(&input.shape));
        Tensor::new(input.shape.clone(), ends.map(|(lo, hi)| rng.random_range(lo..=hi)).collect())
    };
    (0..count).map(|_| program.inputs.iter().map(&mut input).collect()).collect()
}

/// The predicted error of the first output over the largest that is measured, under one key. All inputs are secret.
fn waste(program: &Program, options: &Options, samples: &[Vec<Tensor>]) -> f64 {
    let bundle = build(program, options).bundle;
    let generator = &mut Generator::insecure_from_seed(1);
    let spec = &bundle.spec;
    let mut model = LoadedModel::new(&bundle, one_thread(), &|_, _| {}).unwrap();
    let secret = SecretKey::generate(&spec.parameters, generator);
    let key = |at: usize| Ok(secret.switching_key(&spec.keys[at], generator));
    let keys = model.load_keys::<DeviceError>(spec, secret.owner(), key).unwrap();
    let mut request = Request::new(&mut model, &keys).unwrap();
    let encryptor = Encryptor::with_public_key(&spec.parameters, secret.public_key(spec, generator));
    let error = |inputs: &Vec<Tensor>| {
        for (at, (input, value)) in spec.inputs.iter().zip(inputs).enumerate() {
            request.set_input(at, &encryptor.encrypt(input, value, generator)).unwrap();
        }
        request.run().unwrap();
        let result = secret.decrypt(&spec.outputs[0], &request.output(0).unwrap()).unwrap();
        distance(&result, &tensor::interpret(program, inputs).outputs[0])
    };
    bundle.report.predicted_errors[0] / samples.iter().map(error).fold(0.0, f64::max)
}

#[test]
fn a_linear_programs_bound_is_within_a_hundred_times_the_measured_error() {
    let weights = "fn w(rows, columns) { return reshape(sin(arange(rows * columns) ** 2), [rows, columns]) }";
    let programs = [
        (" in 0 .. 10", "x + 1"),
        (" in 0 .. 1000", "-1.1e-4 * x + 0.1 within 1e-6"),
        ("[4096] in -1 .. 1", "3 * x"),
        ("[20000] in 0 .. 1000", "mean(x + 1)"),
        ("[100] in -1 .. 1", "x @ w(100, 60) @ w(60, 40) @ w(40, 10)"),
        ("[300] in -1000 .. 1000", "w(20, 300) @ x + x[:20]"),
        ("[5] in 0 .. 8", "rotate(x, 2) - 0.3 * x + sum(x)"),
        ("[2, 12, 12] in 0 .. 255", "conv2d(x, reshape(w(3, 18), [3, 2, 3, 3]), stride=2)"),
        ("[57, 3] in 0 .. 2500", "x - mean(x, axis=0)"),
    ];
    let wastes = programs.map(|(declaration, expression)| {
        let program = parse(&format!("{weights}\ninput x: secret{declaration}\noutput y = {expression}"));
        waste(&program, &Options::default(), &uniform_samples(&program, 100, 1))
    });
    eprintln!("{wastes:.0?}");
    assert!(wastes.iter().all(|waste| (1.0..=100.0).contains(waste)));
}

#[test]
fn calibrated_lola_is_promised_within_a_hundred_times_the_measured_error() {
    let folder = root().join("models/lola-mnist");
    let digits = data::fit(data::read_file(&folder.join("digits.npz"), Some("images")).unwrap(), &[28, 28]).unwrap();
    let samples: Vec<_> = digits.tensors.into_iter().map(|digit| vec![digit]).collect();
    let (program, calibration) =
        calibrate(&front::elaborate(&folder.join("lola.cer"), &[]).unwrap(), samples[..50].into()).unwrap();
    let waste = waste(&program, &Options { calibration, ..Options::default() }, &samples);
    assert!((1.0..=100.0).contains(&waste), "{waste}");
}

#[test]
fn calibration_compiles_what_intervals_cannot_and_is_checked() {
    let source =
        "input x: secret[8] in 0 .. 1\nlet y = x\nfor i in 0 .. 12 { y = 2.5 * y * (1 - y) }\noutput z = y within 1e-4";
    let program = parse(source);
    assert!(compile(program.clone(), &test_ring(), &mut |_, _| {}).is_err());
    let narrow = parse("input x: secret[8] in 0.5 .. 0.6\noutput z = x");
    let (program, calibration) = calibrate(&program, uniform_samples(&narrow, 20, 2)).unwrap();
    let waste = waste(&program, &Options { calibration, ..test_ring() }, &uniform_samples(&narrow, 100, 3));
    assert!((1.0..=100.0).contains(&waste), "{waste}");
    assert!(!tensor::interpret(&program, &[Tensor::full(&[8], 0.01)]).broken_assumes.is_empty());
}

/// Decryption averages the copies of a short vector, but a bootstrap's transforms put the same noise in them all.
#[test]
fn a_calibrated_bootstrap_keeps_its_margin() {
    for length in [1, 2, 64, 512] {
        let program = parse(&format!("input x: secret[{length}] in -1 .. 1\noutput y = bootstrap(x * x) within 1e-4"));
        let (program, calibration) = calibrate(&program, uniform_samples(&program, 20, 2)).unwrap();
        let waste = waste(&program, &Options { calibration, ..test_ring() }, &uniform_samples(&program, 12, 3));
        assert!((3.0..=100.0).contains(&waste), "{length}: {waste}");
    }
}

#[test]
fn refusals_name_the_expression_and_the_remedy() {
    let refusals = [
        ("input x: secret in -1e6 .. 1e6\noutput y = x ** 8 within 1e-30", "test.cer:2:12", "write `within"),
        ("input x: secret in 0 .. 1e60\noutput y = 1 + bootstrap(x) within 1e50", "test.cer:2:16", "bootstrap"),
    ];
    for (source, place, words) in refusals {
        let error = compile(parse(source), &Options::default(), &mut |_, _| {}).err().unwrap().to_string();
        assert!([place, words, "help: "].iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn decryption_notices_a_broken_assume_and_dirty_padding() {
    let program = parse("input x: secret[3] in -100 .. 100\noutput y = assume(x, -1, 1) ** 4");
    let bundle = build(&program, &test_ring()).bundle;
    let inputs = [Tensor::vector(vec![0.5, 90.0, 0.0])];
    let client = Client::new(&bundle, &program, &inputs, 1);
    assert!(client.try_decrypt(&bundle, &client.run(&bundle, one_thread())).is_err());

    let [longer, shorter] = [4, 3].map(|length| parse(&format!("input x: secret[{length}] in 0 .. 1\noutput y = x")));
    let [bundle, reader] = [&longer, &shorter].map(|program| build(program, &test_ring()).bundle);
    let client = Client::new(&bundle, &longer, &[Tensor::full(&[4], 0.5)], 1);
    let refusal = client.try_decrypt(&reader, &client.run(&bundle, one_thread())).unwrap_err();
    assert!(refusal.to_string().contains("padding"), "{refusal}");
}

/// A series of high degree magnifies the noise between the elements, and decoding in float64 spreads that to them all.
#[test]
fn noise_that_grows_in_the_padding_counts_against_the_promise() {
    let program = parse(
        "input x: secret[9, 6] in 5e-4 .. 1e-3
        let y = chebyshev(max_pool2d(x[none], 2), sin(arange(28) ** 2), 4.999995e-4, 1.000001e-3)
        output z = y * reshape(arange(12) / 8, [4, 3]) within 4e-3",
    );
    assert!(waste(&program, &test_ring(), &uniform_samples(&program, 2, 1)) >= 1.0);
}

/// Ciphertexts that differ only by a clear term are rounded alike, so their noise does not add in quadrature.
#[test]
fn noise_that_many_terms_share_counts_in_full() {
    let program = parse(
        "input x: secret[512] in -1 .. 1
        let w = 1 + arange(512) / 512
        let rows = (x + arange(4096)[:, none] / 4096) * (w / 1000)
        output y = sum(rotate(rows, 1) * w, axis=0) within 2e-4",
    );
    let options = Options { log_n: Some(10), ..test_ring() };
    let waste = waste(&program, &options, &uniform_samples(&program, 1, 1));
    assert!(waste >= 4.0, "{waste}");
}
