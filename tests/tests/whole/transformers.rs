//! The layers of `models/layers.cer` at a small size, and the softmax that calibration allows.

use cer_bundle::clear::Tensor;
use cer_compiler::tensor::{self, Program};
use cer_compiler::{Compiled, Options, calibrate};
use cer_tests::encrypted::{Client, assert_promise, build, distance, one_thread, parse, simulate, test_ring};
use cer_tests::random_program::random_inputs;
use cer_tests::root;
use serde_json::{Map, Value};

const WIDTH: usize = 8;

/// A program on the layers, whose `file` has a tensor of each of these names and shapes. It maps that file, which must outlive it.
fn with_layers(source: &str, tensors: &[(String, Vec<usize>)]) -> (Program, tempfile::NamedTempFile) {
    let tensor = |(seed, (name, shape)): (usize, &(String, Vec<usize>))| {
        let values = (0..shape.iter().product()).map(|at: usize| ((at * at + 7 * seed) as f64).sin() / 2.0);
        (name.clone(), Tensor::new(shape.clone(), values.collect()).to_json())
    };
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    serde_json::to_writer(&file, &tensors.iter().enumerate().map(tensor).collect::<Map<String, Value>>()).unwrap();
    (parse(&format!("use {:?}\nconst file = {:?}\n{source}", root().join("models/layers.cer"), file.path())), file)
}

fn calibrated(program: &Program, sample: impl Fn(u64) -> Vec<Tensor>) -> (Program, Compiled) {
    let (program, calibration) = calibrate(program, (0..40).map(sample).collect()).unwrap();
    let compiled = build(&program, &Options { calibration, ..test_ring() });
    (program, compiled)
}

/// The last input becomes a mask that keeps the first few of each row.
fn masked(program: &Program, seed: u64) -> Vec<Tensor> {
    let mut inputs = random_inputs(program, seed);
    let len = inputs[1].len() as u64;
    inputs[1] = Tensor::vector((0..len).map(|at| f64::from(at <= seed % len)).collect());
    inputs
}

#[test]
fn a_bert_layer_ignores_padding_and_runs_encrypted() {
    let square =
        ["self.query", "self.key", "self.value", "output.dense"].map(|name| (format!("attention.{name}"), [WIDTH; 2]));
    let wide = [("intermediate.dense".into(), [2 * WIDTH, WIDTH]), ("output.dense".into(), [WIDTH, 2 * WIDTH])];
    let dense = square.into_iter().chain(wide).map(|(name, shape)| (name, shape.to_vec()));
    let norms = ["attention.output", "output"].map(|name| (format!("{name}.LayerNorm"), vec![WIDTH]));
    let both = |(name, shape): (String, Vec<usize>)| {
        [(format!("l.{name}.bias"), vec![shape[0]]), (format!("l.{name}.weight"), shape)]
    };
    let (program, _file) = with_layers(
        "input x: secret[4, 8] in -2 .. 2\ninput mask: secret[4] in 0 .. 1\noutput y = bert_layer(x, mask, 2, [2, 16, \"weight\", \"bias\"], [file, \"l.\", none]) within 0.1",
        &dense.chain(norms).flat_map(both).collect::<Vec<_>>(),
    );
    let (program, Compiled { bundle, .. }) = calibrated(&program, |seed| masked(&program, seed));
    let inputs = masked(&program, 2);
    let expected = tensor::interpret(&program, &inputs).outputs;
    let other_padding = Tensor::new(vec![4, WIDTH], [&inputs[0].data()[..3 * WIDTH], &[1.0; WIDTH]].concat());
    assert_eq!(tensor::interpret(&program, &[other_padding, inputs[1].clone()]).outputs, expected);
    let client = Client::new(&bundle, &program, &inputs, 1);
    assert_promise(&bundle, &client.decrypt(&bundle, &client.run(&bundle, one_thread())), &expected);
}

#[test]
fn a_llama_block_is_causal_and_compiles() {
    let shapes = [
        ("input_layernorm", vec![WIDTH]),
        ("post_attention_layernorm", vec![WIDTH]),
        ("self_attn.q_proj", vec![WIDTH; 2]),
        ("self_attn.k_proj", vec![WIDTH / 2, WIDTH]),
        ("self_attn.v_proj", vec![WIDTH / 2, WIDTH]),
        ("self_attn.o_proj", vec![WIDTH; 2]),
        ("mlp.gate_proj", vec![12, WIDTH]),
        ("mlp.up_proj", vec![12, WIDTH]),
        ("mlp.down_proj", vec![WIDTH, 12]),
    ];
    let (program, _file) = with_layers(
        "input x: secret[4, 8] in -2 .. 2\noutput y = llama_block(x, 2, 1, 12, 100, [file, \"l.\", none]) within 0.1",
        &shapes.map(|(name, shape)| (format!("l.{name}.weight"), shape)),
    );
    let (program, compiled) = calibrated(&program, |seed| random_inputs(&program, seed));
    let inputs = random_inputs(&program, 2);
    let expected = tensor::interpret(&program, &inputs).outputs;
    let other_end = Tensor::new(vec![4, WIDTH], [&inputs[0].data()[..3 * WIDTH], &[1.0; WIDTH]].concat());
    let other = tensor::interpret(&program, &[other_end]).outputs;
    assert!(other[0].data()[..3 * WIDTH] == expected[0].data()[..3 * WIDTH] && distance(&other[0], &expected[0]) > 0.1);
    assert_promise(&compiled.bundle, &simulate(&compiled, &program, &inputs, 1), &expected);
}

#[test]
fn a_wide_softmax_is_shallow_under_calibration_and_right_at_the_ends_of_its_range() {
    let program = parse(
        "input x: secret[64] in -30 .. 30\ninput mask: secret[64] in 0 .. 1\noutput y = softmax(x, mask=mask) within 0.01",
    );
    let ends = [[-30.0, -30.0], [30.0, 30.0], [30.0, -30.0], [-30.0, 30.0]].map(|ends| Tensor::vector(ends.repeat(32)));
    let (program, calibration) = calibrate(&program, (0..40).map(|seed| masked(&program, seed)).collect()).unwrap();
    let mut depth = 0;
    let mut fitted = None;
    let mut observer = |pass: &str, ir: cer_compiler::Ir| match (pass, ir) {
        ("simplify", cer_compiler::Ir::Tensor(program)) => fitted = Some(program.clone()),
        ("pack", cer_compiler::Ir::Ckks(module)) => {
            let deepest = |args: &[&u32]| args.iter().map(|&&depth| depth).max().unwrap_or(0);
            depth = module.main().evaluate(|node, args| deepest(args) + u32::from(node.op.takes_level()))[0];
        }
        _ => {}
    };
    cer_compiler::compile(program.clone(), &Options { calibration, ..test_ring() }, &mut observer).unwrap();
    assert!(depth <= 50, "{depth}");
    for (x, seed) in ends.into_iter().flat_map(|x| [(x.clone(), 0), (x, 63)]) {
        let inputs = [x, masked(&program, seed).remove(1)];
        let [found, expected] = [fitted.as_ref().unwrap(), &program].map(|own| tensor::interpret(own, &inputs).outputs);
        assert!(distance(&found[0], &expected[0]) < 0.01, "{inputs:?}");
    }
}

#[test]
fn a_huge_first_token_has_a_range_of_its_own_and_the_others_are_guarded() {
    let program = parse("input x: secret[16, 8] in -1000 .. 1000\noutput y = rms_norm(x * 2 + 0.5, 1) within 0.05");
    let with_huge_row = |seed: u64, row: usize| {
        let drawn = random_inputs(&program, seed).remove(0);
        let size = |at: usize| if at / 8 == row { 1.0 } else { 1e-3 };
        let values = drawn.data().iter().enumerate().map(|(at, x)| size(at) * (500.0 + x.abs() / 2.0).copysign(*x));
        vec![Tensor::new(drawn.shape().into(), values.collect())]
    };
    let compiled = |row_of: fn(u64) -> usize| {
        let (program, calibration) =
            calibrate(&program, (0..80).map(|seed| with_huge_row(seed, row_of(seed))).collect()).unwrap();
        (build(&program, &Options { calibration, ..test_ring() }).bundle, program)
    };
    let (bundle, program) = compiled(|_| 0);
    let (anywhere, _) = compiled(|seed| seed as usize % 16);
    let levels = |bundle: &cer_bundle::files::Bundle| bundle.spec.parameters.top().0;
    assert!(levels(&bundle) + 4 <= levels(&anywhere), "{} and {}", levels(&bundle), levels(&anywhere));

    let run = |inputs: &[Tensor]| {
        let client = Client::new(&bundle, &program, inputs, 1);
        client.receive(&bundle, &client.run(&bundle, one_thread()))
    };
    let inputs = with_huge_row(100, 0);
    let (found, flags) = run(&inputs);
    assert_eq!(flags, []);
    assert_promise(&bundle, &found, &tensor::interpret(&program, &inputs).outputs);
    assert_ne!(run(&with_huge_row(100, 5)).1, []);
}
