//! Random calibrated networks, in batches and on short chains. `CER_RANDOM_PROGRAMS=FIRST..END` picks other seeds.

use cer_bundle::clear::Tensor;
use cer_compiler::{Options, calibrate, tensor};
use cer_tests::encrypted::{build, one_thread, parse, test_ring};
use cer_tests::job::Job;
use cer_tests::random_program::{Witness, seeds};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Each makes the next `h` from the last, and from its image `z` under a dense layer.
const ACTIVATIONS: [&str; 6] =
    ["relu(z)", "h + gelu(z) / 2", "tanh(z)", "2 * sigmoid(z) - 1", "silu(z) * h", "abs(z) - mean(h)"];
/// A network with one of these takes no activation into its bootstraps.
const OTHERS: [&str; 6] = [
    "layer_norm(z, 1, 0, eps=0.01)",
    "softmax(z @ transpose(h) / 3) @ h + h / 2",
    "maximum(z, h)",
    "abs(z) ** 0.75",
    "bootstrap(h) / (1 + z ** 2)",
    "softmax(z) * 3",
];

fn random_network(rng: &mut StdRng) -> String {
    let rows = *[1, 1, 3, 4].choose(rng).unwrap();
    let width = *[3, 8, 10].choose(rng).unwrap();
    let layers = if rng.random() { ACTIVATIONS.to_vec() } else { [ACTIVATIONS, OTHERS].concat() };
    let mut source = format!("input x: secret[{rows}, {width}] in -50 .. 50\nlet h = x\n");
    for layer in 0..rng.random_range(2..7) {
        let weights = format!("reshape(sin(arange({width} ** 2) ** 2 + {layer}), [{width}, {width}])");
        source += &format!("let z = h @ {weights} * 1.4 / sqrt({width}) + 0.1\n");
        source += &format!("let h = {}\n", layers.choose(rng).unwrap());
    }
    source + &format!("output y = h within {}\n", [0.2, 0.05, 0.01, 1e-3].choose(rng).unwrap())
}

#[test]
fn samples_like_the_calibration_are_right_and_larger_ones_are_right_or_flagged() {
    let mut bootstrapped = 0;
    for seed in seeds(cer_tests::effort(0..6, 0..24)) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let source = random_network(rng);
        let _witness = Witness(seed, &source);
        let batch = *[1, 6, 40, 300].choose(rng).unwrap();
        let most_modulus_bits = [870.0, 1300.0, 1750.0].choose(rng).copied();
        let large = 10f64.powf(rng.random_range(0.2..1.69));

        let written = parse(&source);
        let shape = &written.inputs[0].shape;
        let len = shape.iter().product();
        let mut draw =
            |size: f64| vec![Tensor::new(shape.clone(), (0..len).map(|_| rng.random_range(-size..size)).collect())];
        let (program, calibration) = calibrate(&written, (0..48).map(|_| draw(1.0)).collect()).unwrap();
        let options = Options { calibration, batch: Some(batch), most_modulus_bits, ..test_ring() };
        let bundle = build(&program, &options).bundle;
        bootstrapped += bundle.report.bootstraps.len();

        let is_in_range = |inputs: &Vec<Tensor>| tensor::interpret(&program, inputs).broken_assumes.is_empty();
        let count = bundle.spec.group_size().clamp(2, batch.max(2));
        let mut samples: Vec<_> = std::iter::repeat_with(|| draw(1.0)).filter(is_in_range).take(count).collect();
        let is_any_flagged = |samples: &[Vec<Tensor>]| {
            let job = Job::new(&bundle, &written, samples);
            let found = job.decrypt(&job.run(one_thread()));
            let results = found.outputs[0].value.data().chunks(samples[0][0].len());
            for (at, (inputs, result)) in samples.iter().zip(results).enumerate() {
                let exact = tensor::interpret(&written, inputs).outputs.remove(0);
                let is_right = result.iter().zip(exact.data()).all(|(a, b)| (a - b).abs() <= written.outputs[0].within);
                assert!(is_right || found.flags.iter().any(|flag| flag.sample == Some(at)), "sample {at}");
            }
            !found.flags.is_empty()
        };
        assert!(!is_any_flagged(&samples));
        samples[0] = draw(large);
        is_any_flagged(&samples);
    }
    assert!(bootstrapped > 0);
}
