//! Programs against values that follow from NumPy's and PyTorch's definitions.

use std::fs;

use cer_bundle::clear::Tensor;
use cer_bundle::data;
use cer_compiler::front::{elaborate, elaborate_text};
use cer_compiler::tensor::{Program, ScopeId, interpret, ranges, verify};

fn assert_close(got: &Tensor, expected: &str, context: &str) {
    let expected = data::read(expected).unwrap();
    assert_eq!(got.shape(), expected.shape(), "{context}");
    assert!(got.zip(&expected, |a, b| (a - b).abs()).max() < 1e-6, "{context} gave {:?}", got.data());
}

fn first_output(program: &Program, inputs: &[Tensor]) -> Tensor {
    verify(program).unwrap();
    interpret(program, inputs).outputs.remove(0)
}

/// `x` is `[[0, 1, 2], [3, 4, 5]]`, in turn as a constant, a public input and a secret one.
fn check(cases: &[(&str, &str)]) {
    let x = Tensor::new(vec![2, 3], (0..6).map(f64::from).collect());
    for (expr, expected) in cases {
        for x_is in [
            "const x = reshape(arange(6), [2, -1])",
            "input x: public[2, 3] in 0 .. 5",
            "input x: secret[2, 3] in 0 .. 5",
        ] {
            let program =
                elaborate_text("t.cer", &format!("{x_is}\noutput y = {expr}"), &[]).unwrap_or_else(|e| panic!("{e}"));
            let y = first_output(&program, &vec![x.clone(); program.inputs.len()]);
            assert_close(&y, expected, expr);
            let range = &ranges(&program).unwrap_or_else(|e| panic!("{e}"))[program.outputs[0].value.index()];
            assert!(
                y.zip(&range.lo, |y, lo| y - lo).min() >= 0.0 && y.zip(&range.hi, |y, hi| hi - y).min() >= 0.0,
                "{expr}"
            );
        }
    }
}

#[test]
fn operators() {
    check(&[
        ("-x ** 2 + 2 ** -1", "[[0.5, -0.5, -3.5], [-8.5, -15.5, -24.5]]"),
        ("x / [1, 2, 4] - [[1], [2]]", "[[-1, -0.5, -0.5], [1, 0, -0.75]]"),
        ("12 / (x[1] + 1)", "[3, 2.4, 2]"),
        ("x[1] ** [0, 0.5, 2]", "[1, 2, 25]"),
        ("[x[0] @ x[1], (x @ [1, 0, 1])[1], ([1, 2] @ x)[2]]", "[14, 8, 12]"),
        ("x @ transpose(x)", "[[5, 14], [14, 50]]"),
        ("x[:, none, none] @ stack([ones([3, 1]), 2 * ones([3, 1])])", "[[[[3]], [[6]]], [[[12]], [[24]]]]"),
        ("[-7 // 2, -7 % 2, 7 % -2, 1 // 0.1, 3 > 2 > 1, 1 < 2 < 2]", "[-4, 1, -1, 9, 1, 0]"),
        ("not arange(3) == 1 and [1, 1, 0] or false", "[1, 0, 0]"),
        ("[\"a{1 + 1}{\"b\"}\" == \"a2b\", x != none, shape(x)[1]]", "[1, 1, 3]"),
    ]);
}

#[test]
fn indices() {
    check(&[
        ("x[-1, 1]", "4"),
        ("x[::-1, 1:]", "[[4, 5], [1, 2]]"),
        ("x[..., -100:100:2][none]", "[[[0, 2], [3, 5]]]"),
        ("x[0, 5:0:-1]", "[2, 1]"),
        ("x[[1, 0, 1], 2]", "[5, 2, 5]"),
        ("x[[[0], [1]], [2, 0]]", "[[2, 0], [5, 3]]"),
        ("x[:, [2, 0]]", "[[2, 0], [5, 3]]"),
        ("stack([x, x + 10])[1, :, [0, 2]]", "[[10, 13], [12, 15]]"),
        ("concat([x[0, 2:1], x[1], []])", "[3, 4, 5]"),
        ("[x, \"a\", 7][1:][-1]", "7"),
    ]);
}

#[test]
fn shapes_and_reductions() {
    check(&[
        ("rotate(x, 4)", "[[1, 2, 0], [4, 5, 3]]"),
        ("rotate(x, -1, axis=0)", "[[3, 4, 5], [0, 1, 2]]"),
        ("concat([x, eye(2)], axis=-1)", "[[0, 1, 2, 1, 0], [3, 4, 5, 0, 1]]"),
        ("stack(x, axis=-1)", "[[0, 3], [1, 4], [2, 5]]"),
        ("transpose(x[none], [2, 0, 1])", "[[[0, 3]], [[1, 4]], [[2, 5]]]"),
        ("pad(x[:1], [[1, 0], [0, 1]])", "[[0, 0, 0, 0], [0, 1, 2, 0]]"),
        ("[sum(x), mean(x), max(x), min(x + 1, axis=[1, 0])]", "[15, 2.5, 5, 1]"),
        ("sum(x, axis=-1, keepdims=true)", "[[3], [12]]"),
        ("var(x, 0)", "[2.25, 2.25, 2.25]"),
    ]);
}

#[test]
fn layers() {
    check(&[
        ("conv2d(x[none], [[[[1, 2], [3, 4]]]], [10], stride=2, padding=1)", "[[[10, 21], [16, 24]]]"),
        ("conv2d(x[none, :, none], [[[[1, 1]]], [[[1, -1]]]], groups=2)", "[[[[1, 3]], [[-1, -1]]]]"),
        ("avg_pool2d(x[none], 2, stride=1)", "[[[2, 3]]]"),
        ("max_pool2d(x[none], [1, 2])", "[[[1], [4]]]"),
        ("softmax(x, axis=0)[:, 0]", "[0.04742587, 0.95257413]"),
        ("softmax(x, mask=[1, 0, 1])[0]", "[0.11920292, 0, 0.88079708]"),
        ("layer_norm(x, 2, [0, 0, 1], eps=1 / 3, variance=[0.5, 2])[1]", "[-2, 0, 3]"),
        ("rms_norm(x[1, :2], [1, 2], eps=12.5)", "[0.6, 1.6]"),
    ]);
}

#[test]
fn functions() {
    check(&[
        ("poly(x[0], [1, 0, 2])", "[1, 3, 9]"),
        ("chebyshev(x[0], [1, 0, 0, 1], 0, 4)", "[0, 2, 1]"),
        ("[relu(x[0] - 1), abs(x[0] - 1), maximum(x[0], 1), minimum(x[0], 1)]", "[[0,0,1], [1,0,1], [1,1,2], [0,1,1]]"),
        ("[sigmoid(x[0, 1]), tanh(x[0, 1]), erf(x[0, 1])]", "[0.73105858, 0.76159416, 0.84270079]"),
        (
            "[gelu(-x[0, 1]), silu(-x[0, 1]), sin(x[0, 2]), cos(x[1, 0])]",
            "[-0.15865525, -0.26894142, 0.90929743, -0.9899925]",
        ),
        ("[log(exp(x[1, 1])), sqrt(x[1, 1]), rsqrt(assume(x[1, 1], 1, 4)), approx(sqrt, x[1, 1])]", "[4, 2, 0.5, 2]"),
        (
            "[sign(x[0] - 0.5, 0.1), step(bootstrap(x[0]) - 1.5, 0.1), argmax(-x, 0.5)[1]]",
            "[[-1,1,1], [0,0,1], [1,0,0]]",
        ),
    ]);
}

#[test]
fn statements_and_scopes() {
    let text = "const n = 3\nconst mode = \"plain\"\n\
                fn scale(v, by) {\n if by == 0 { return v } else if mode == \"plain\" { v = v * by } else { v = -v }\n return v\n}\n\
                input x: secret in 0 .. 9\nlet sum = 0\n\
                for i in 0 .. n {\n let x = x + 1\n sum = sum + scale(by=i, v=x)\n}\n\
                output y = sum([sum, x])\noutput z = y within 0.5 like x";
    let run = |set: &[(&str, &str)]| {
        let set: Vec<_> = set.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        elaborate_text("t.cer", text, &set)
    };
    let program = run(&[]).unwrap();
    assert_close(&first_output(&program, &[Tensor::scalar(1.0)]), "9", "as written");
    assert_eq!((program.outputs[1].within, program.outputs[1].like), (0.5, Some(0)));
    let parents: Vec<_> = program.scopes.ids().map(|scope| program.scopes.parent(scope)).collect();
    assert_eq!(parents, [None, Some(ScopeId::ROOT), Some(ScopeId::ROOT), Some(ScopeId::ROOT)]);

    let replaced = run(&[("n", "4"), ("mode", "other")]).unwrap();
    assert_close(&first_output(&replaced, &[Tensor::scalar(1.0)]), "-3", "with --set");
    assert!(run(&[("mod", "a")]).unwrap_err().to_string().contains("did you mean `mode`"));
    assert!(run(&[("n", "nan")]).unwrap_err().message().contains("needs a number"));
}

#[test]
fn paths_are_relative_to_the_file_that_names_them() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lib")).unwrap();
    for (name, text) in [
        ("main.cer", "use \"lib/a.cer\"\r\nuse \"lib/b.cer\"\r\nconst k = 100\r\noutput y = weights() + k"),
        ("lib/a.cer", "\u{feff}use \"b.cer\"\nfn weights() { return k * load(\"w.csv\") }"),
        ("lib/b.cer", "const k = 2"),
        ("lib/w.csv", "w\n1\n2\n"),
        ("loop.cer", "use \"lib/../loop.cer\""),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_close(&first_output(&elaborate(&folder.path().join("main.cer"), &[]).unwrap(), &[]), "[102, 104]", "use");
    assert!(elaborate(&folder.path().join("loop.cer"), &[]).unwrap_err().message().contains("uses itself"));
}

#[test]
fn broken_conditions_are_reported_with_their_place() {
    let text = "input x: secret[2] in -1 .. 1\noutput a = assume(x, 0, 1)\noutput b = step(x, 0.1)\n\
                output c = argmax(x, 0.6)\noutput d = 3 * x like x";
    let program = elaborate_text("t.cer", text, &[]).unwrap();
    let broken = interpret(&program, &[Tensor::vector(vec![0.05, -0.5])]);
    let reports: Vec<_> = broken.broken_assumes.iter().chain(&broken.broken_gaps).map(ToString::to_string).collect();
    insta::assert_snapshot!(reports.join("\n"));
    assert!(interpret(&program, &[Tensor::vector(vec![0.1, 0.3])]).broken_assumes.is_empty());
}
