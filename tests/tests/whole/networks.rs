//! Networks that are written naively take one level for each layer, besides their activations'.

use cer_bundle::clear::{Op, Tensor};
use cer_compiler::tensor::{self, Def, Hint, Program};
use cer_compiler::{Compiled, Ir, Options, calibrate, compile};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::job::Job;
use cer_tests::random_program::random_inputs;

const LAYERS: &str = "\
fn weights(dims, count) { return reshape(sin(arange(count) ** 2 + count), dims) }
fn norm(x) {
    let channels = shape(x)[0]
    let g = weights([channels, 1, 1], channels)
    return (x - g) / sqrt(2 + g) * (1.5 - g) + 0.1
}
fn layer(x, maps, stride) {
    let channels = shape(x)[0]
    return norm(conv2d(x, weights([maps, channels, 3, 3], maps * channels * 9) / 6, stride=stride, padding=1))
}
";

/// The levels of the guard on the argument of `relu`.
const KINK_GUARD: usize = 8;

const RESIDUAL: &str = "\
input image: secret[2, 8, 8] in 0 .. 255
let x = relu(layer((image / 255 - 0.5) / reshape([0.2, 0.3], [2, 1, 1]), 4, 1))
x = relu(layer(x, 4, 1) + x)
x = relu(layer(x, 8, 2) + pad(x[:, ::2, ::2], [[2, 2], [0, 0], [0, 0]]))
output y = weights([3, 8], 24) @ mean(x, axis=[1, 2]) within 0.5
";

const PERCEPTRON: &str = "\
input features: secret[20] in -3 .. 3
let x = (features - 1) / (2 + weights([20], 20))
x = relu((x @ weights([20, 12], 240) - 1) * weights([12], 12))
x = relu(weights([12, 12], 144) @ x / 3 + 0.5)
output y = x @ weights([12, 3], 36) within 2
";

/// On so many samples, with the levels that each region takes.
fn calibrated(source: &str, samples: u64) -> (Program, Compiled, Vec<u32>) {
    let program = parse(&format!("{LAYERS}{source}"));
    let (program, calibration) =
        calibrate(&program, (0..samples).map(|seed| random_inputs(&program, seed)).collect()).unwrap();
    let mut regions = Vec::new();
    let mut observer = |pass: &str, ir: Ir| {
        let (Ir::Tensor(program), "simplify") = (ir, pass) else { return };
        let mut depths: Vec<u32> = Vec::new();
        for node in &program.nodes {
            let deepest = node.def.arguments().iter().map(|argument| depths[argument.index()]).max().unwrap_or(0);
            regions.extend(matches!(node.def, Def::Hint(Hint::Leave, _)).then_some(deepest));
            depths.push(match node.def {
                Def::Hint(Hint::Enter, _) => 0,
                Def::Op(Op::Mul, _) => deepest + 1,
                _ => deepest,
            });
        }
    };
    // The mask of a result's unused slots may take a level that is no layer's.
    let options = Options { calibration, keep_unused_slots: true, ..test_ring() };
    let compiled = compile(program.clone(), &options, &mut observer).unwrap();
    (program, compiled, regions)
}

#[test]
fn a_layer_takes_one_level_besides_its_activation() {
    // With the more samples, each channel has a scale of its own.
    for (source, activations, samples) in
        [(RESIDUAL, 3, 40), (PERCEPTRON, 2, 40), (RESIDUAL, 3, 256), (PERCEPTRON, 2, 256)]
    {
        let (program, Compiled { bundle, .. }, regions) = calibrated(source, samples);
        assert_eq!(regions.len(), activations);
        // After the last layer comes its activation and one more, or else its guard.
        let (&last, others) = regions.split_last().unwrap();
        let before: usize = others.iter().map(|&region| 1 + region as usize).sum();
        let levels = bundle.spec.inputs[0].encoding.level.index();
        assert_eq!(levels, before + 1 + KINK_GUARD.max(last as usize + 1));

        let inputs = random_inputs(&program, 1000);
        let client = Client::new(&bundle, &program, &inputs, 1);
        let meaning = tensor::interpret(&program, &inputs);
        assert!(meaning.broken_assumes.is_empty());
        assert_promise(&bundle, &client.decrypt(&bundle, &client.run(&bundle, one_thread())), &meaning.outputs);
    }
}

#[test]
fn a_coarse_output_keeps_its_coarse_approximation() {
    let (_, _, regions) = calibrated(
        "input x: secret[8] in -8 .. 8\noutput rough = sigmoid(x) within 0.3\noutput fine = tanh(x / 2 + 1) within 1e-7",
        40,
    );
    assert!(regions.len() == 2 && regions[0] + 2 <= regions[1], "{regions:?}");
}

#[test]
fn a_large_channel_that_hardly_counts_leaves_the_others_their_precision() {
    let levels = |largest: u32| {
        let source = format!(
            "input x: secret[60] in -1 .. 1
let gains = concat([[{largest}], 1 + 0 * arange(7)])
output y = (relu(x @ weights([60, 8], 480) * gains) / gains) @ weights([8, 2], 16) within 0.5"
        );
        calibrated(&source, 256).2[0]
    };
    assert_eq!(levels(4), levels(1));
}

#[test]
fn a_softmax_flags_a_row_whose_sum_no_sample_has_shown() {
    let written = parse("input x: secret[4, 8] in -12 .. 12\noutput y = softmax(x) within 0.01");
    // Each row has one score of about `top`.
    let sample = |seed: u64, top: f64| {
        let own = &random_inputs(&written, seed)[0];
        let score = |(at, x): (usize, &f64)| if at % 9 == 0 { top + x / 12.0 } else { x.min(top) };
        vec![Tensor::new(vec![4, 8], own.data().iter().enumerate().map(score).collect())]
    };
    let compiled = |tops: &[f64]| {
        let samples = (0..40).zip(tops.iter().cycle()).map(|(seed, &top)| sample(seed, top));
        let (program, calibration) = calibrate(&written, samples.collect()).unwrap();
        build(&program, &Options { calibration, batch: Some(1), ..test_ring() }).bundle
    };
    let [narrow, wide] = [compiled(&[9.0]), compiled(&[9.0, -11.0])];
    assert!(narrow.spec.inputs[0].encoding.level < wide.spec.inputs[0].encoding.level);

    let samples: Vec<_> = (0..11).map(|step| sample(100 + step, 9.0 - 2.0 * step as f64)).collect();
    let job = Job::new(&narrow, &written, &samples);
    let flagged = job.check(&job.run(one_thread()));
    assert!(flagged[0] > 0 && flagged.contains(&(samples.len() - 1)), "{flagged:?}");
}

const DEEP: &str = "\
input features: secret[16] in -400 .. 400
let x = features
for layer in 0 .. 4 {
    x = relu(weights([16, 16], 256) @ x / 3 + 0.3)
}
output y = x @ weights([16, 3], 48) within 0.1
";

#[test]
fn a_batch_is_right_where_a_chain_of_polynomials_starts_inside_a_bootstrap() {
    let written = parse(&format!("{LAYERS}{}", DEEP.replace("within 0.1", "within 1e-3")));
    let scaled = |seed: u64| vec![random_inputs(&written, seed)[0].map(|x| x / 400.0)];
    let (program, calibration) = calibrate(&written, (0..60).map(scaled).collect()).unwrap();
    let options = Options { calibration, batch: Some(32), most_modulus_bits: Some(1300.0), ..test_ring() };
    let Compiled { bundle, decisions, .. } = build(&program, &options);
    assert!(decisions.approximations.form.folds && bundle.spec.group_size() == 32);
    let samples: Vec<_> = (0..32).map(scaled).collect();
    let job = Job::new(&bundle, &written, &samples);
    assert_eq!(job.check(&job.run(one_thread())), [0usize; 0]);
}

#[test]
fn an_activation_undoes_the_sine_of_its_bootstrap_and_no_turn_of_that_goes_unflagged() {
    let written = parse(&format!("{LAYERS}{DEEP}"));
    let scaled = |seed: u64, gain: f64| vec![random_inputs(&written, seed)[0].map(|x| gain * x / 400.0)];
    let (program, calibration) = calibrate(&written, (0..60).map(|seed| scaled(seed, 1.0)).collect()).unwrap();
    let options = Options { calibration, batch: Some(1), log_n: Some(15), ..Options::default() };
    let Compiled { bundle, decisions, .. } = build(&program, &options);
    assert!(decisions.approximations.form.folds && bundle.report.bootstraps.len() == 4);

    // One large input takes the first layer over the crest of the sine, and round its whole period, in small steps.
    let spike = |step: i32| vec![Tensor::vector((0..16).map(|at| f64::from(at == 3) * 1.4f64.powi(step)).collect())];
    let samples: Vec<_> = (100..102).map(|seed| scaled(seed, 0.8)).chain((4..14).map(spike)).collect();
    let job = Job::new(&bundle, &written, &samples);
    let flagged = job.check(&job.run(one_thread()));
    assert!(flagged[0] >= 2 && flagged.contains(&(samples.len() - 1)), "{flagged:?}");
}
