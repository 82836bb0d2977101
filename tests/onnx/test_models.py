"""Whole models: their interface, their files, and their results under encryption."""

import math
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

DENSE = "(float[N, 4] features) => (float[N, 3] scores) { h = Gemm <transB = 1> (features, w, b) scores = Tanh(h) }"
DENSE_WEIGHTS = {"w": (3, 4), "b": (3,)}


def test_the_manuals_program_is_what_is_written(desk):
    model = desk.model(
        """(float[N, 1, 28, 28] image) => (float[N, 10] logits) {
            ["/conv/Conv"] a = Conv <strides = [2, 2]> (image, "conv.weight", "conv.bias")
            ["/relu/Relu"] b = Relu(a)
            n = Shape <end = 1> (b) s = Concat <axis = 0> (n, rest) c = Reshape(b, s)
            logits = Gemm <transB = 1> (c, "fc.weight", "fc.bias")
        }""",
        rest=np.array([-1]),
        **{"conv.weight": (4, 1, 4, 4), "conv.bias": (4,), "fc.weight": (10, 676), "fc.bias": (10,)},
    )
    model.producer_name = "pytorch"
    onnx.save(model, desk.folder / "digits.onnx")
    commands, program = re.findall(
        r"```\w*\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/import.md").read_text(), re.S
    )[:2]
    desk.json(commands.splitlines()[0].removeprefix("cer "))
    assert (desk.folder / "digits.cer").read_text() == program


def test_inputs_and_outputs_keep_their_order_and_their_own_ranges(desk):
    model = desk.model(
        """(float[2] w, float[N, 2] a, float[N, 2] x, float gain) => (float[N, 2] sum, float[N, 2] y) {
            t = Mul(a, w) sum = Add(t, x) y = Mul(x, gain)
        }""",
        w=(2,),
    )
    desk.load(model, "--range -4..4 --range gain=-5..6.5 --within 0.25")
    assert desk.names == {"inputs": {"x": "a", "x_2": "x", "gain": "gain"}, "outputs": {"y": "sum", "y_2": "y"}}
    assert "input gain: secret in -5 .. 6.5" in desk.source
    assert "const tolerance = 0.25" in desk.source
    desk.agrees(model, batch=2)
    desk.refuses(None, "`gain` has no range", flags="--range a=0..1 --range x=0..1")
    desk.refuses(None, "`b`", "`a`, `x`, `gain`", flags="--range b=0..1")
    for flags in ["", "--range 1..0", "--range 0..inf", "--range 0...5", "--range 0..1 --within 0"]:
        desk.refuses(None, flags=flags, status=2)


def test_a_symbolic_axis_other_than_the_batch_needs_a_length(desk):
    model = desk.model("(float[tokens, batch_size, 2] x) => (float[?, ?, 2] y) { y = Softmax <axis = 0> (x) }")
    desk.refuses(model, "--axis tokens=N")
    desk.refuses(model, "`words`", flags="--range 0..1 --axis words=3")
    desk.load(model, "--range -4..4 --axis tokens=3")
    assert "input x: secret[3, batch, 2]" in desk.source
    desk.agrees(model, batch=3)


@pytest.mark.parametrize(
    "body",
    [
        "y = Squeeze(x)",
        "s = Constant <value_ints = [4]> () y = Reshape(x, s)",
        "n = Shape <end = 1> (x) one = Constant <value_int = 1> () alone = Equal(n, one)"
        " t = Tanh(x) y = Where(alone, t, x)",
    ],
)
def test_a_model_that_is_special_in_a_batch_of_one_takes_no_other(desk, body):
    model = desk.model(f"(float[N, 4] x) => (float[?] y) {{ {body} }}")
    desk.load(model)
    desk.agrees(model)
    assert "batch of 1 only" in desk.notes
    desk.refuses(None, "only_one", line="eval model.cer --set batch=2", flags="--input x=[[0,0,0,0],[0,0,0,0]]")


def test_a_constant_that_is_repeated_for_the_batch_follows_it(desk):
    desk.check(
        """(float[N, 2, 3] x) => (float[N, 3, 3] y) {
            n = Shape <end = 1> (x) s = Concat <axis = 0> (n, rest) t = Expand(token, s) y = Concat <axis = 1> (t, x)
        }""",
        token=(1, 1, 3),
        rest=np.array([1, 1]),
    )
    assert "zeros([batch, 1, 3])" in desk.source


@pytest.mark.parametrize("element", ["FLOAT16", "BFLOAT16", "DOUBLE", "INT8", "UINT32", "INT64"])
@pytest.mark.parametrize("raw", [False, True])
def test_weights_of_any_type_are_read(desk, element, raw):
    model = desk.model("(float[3] x) => (float[3] y) { f = Cast <to = 1> (w) y = Mul(x, f) }")
    code = getattr(onnx.TensorProto, element)
    values = np.array([1.5, 20 if element == "UINT32" else -20, 100]).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, [3], values.tobytes() if raw else values, raw))
    desk.load(model)
    desk.agrees(model)


def test_the_rounding_of_16_bit_floats_is_left_out_with_a_note(desk):
    model = desk.model("(float[4] x) => (float[4] y) { h = Cast <to = 10> (x) y = Cast <to = 1> (h) }")
    desk.load(model)
    desk.agrees(model, within=1e-3)
    assert "16-bit" in desk.notes


def test_operators_that_exporters_write_outside_the_standard(desk):
    scaler = "ImageScaler <scale = 0.5, bias = [-1.0, 2.0]>"
    desk.load(desk.model(f"(float[1, 2, 1, 1] x) => (float[1, 2, 1, 1] y) {{ s = {scaler} (x) y = Erfc(s) }}", 7))
    found = desk.json("eval model.cer --input x=[2,-3]")["outputs"]["y"]
    np.testing.assert_allclose(np.ravel(found), [1, math.erfc(0.5)])


def test_functions_branches_and_loops_are_written_out(desk):
    desk.check(
        """(float[N, 3] x) => (float[N, 3] y, float[4, N, 3] all) {
            a = own.leak <slope = 0.25> (x) b = own.leak (a) rank = Size(w) tall = Greater(rank, passes)
            c = If <then_branch = t () => (float[N, 3] r) { r = MatMul(b, w) },
                    else_branch = e () => (float[N, 3] r) { r = Floor(b) }> (tall)
            y, all = Loop <body = pass (int64 i, bool on, float[N, 3] h) => (bool go, float[N, 3] n, float[N, 3] m) {
                go = Identity(on) m = MatMul(h, w) n = Tanh(m)
            }> (passes, "", c)
        }
        <domain: "own", opset_import: ["" : 17]>
        leak <slope: float = 0.5> (v) => (r) { r = LeakyRelu <alpha: float = @slope> (v) }""",
        w=(3, 3),
        passes=np.array(4),
    )


LINEAR = "coefficients = [1.0, -2.0, 0.5, -1.0, 2.0, -0.5], intercepts = [0.25, -0.25]"


@pytest.mark.parametrize(("transform", "calls"), [("LOGISTIC", {"sigmoid"}), ("SOFTMAX", {"softmax"})])
def test_a_classifier_gives_its_probabilities_and_then_its_label(desk, transform, calls):
    classes = 'classlabels_strings = ["ill", "well"]'
    desk.check(f"""(float[N, 3] X) => (string[N] label, seq(map(string, float)) chances) {{
        s = ai.onnx.ml.Scaler <offset = [1.0, 2.0, -1.0], scale = [0.5, 0.25, 2.0]> (X)
        l, p = ai.onnx.ml.LinearClassifier <{classes}, {LINEAR}, post_transform = "{transform}"> (s)
        label = Identity(l) n = ai.onnx.ml.Normalizer <norm = "L1"> (p) chances = ai.onnx.ml.ZipMap <{classes}> (n)
    }}""")
    assert (desk.names["outputs"], desk.calls()) == ({"y": "chances", "label": "label"}, calls | {"argmax"})
    assert "`ill`, `well`" in desk.notes
    desk.load(flags="--range -4..4 --no-label")
    assert desk.names["outputs"] == {"y": "chances"}


def test_a_label_takes_no_work_where_its_scores_remain(desk):
    tail = "i = ArgMax <axis = 1> (p) c = ai.onnx.ml.ArrayFeatureExtractor(classes, i) label = Reshape(c, flat)"
    constants = {"classes": np.array([3, 5, 7]), "flat": np.array([-1])}
    desk.check(f"(float[N, 3] x) => (int64[N] label, float[N, 3] p) {{ p = Softmax(x) {tail} }}", **constants)
    with_label = desk.json("compile model.cer -o bundle")["counts"]
    desk.load(flags="--range -4..4 --no-label")
    assert desk.json("compile model.cer -o bundle")["counts"] == with_label
    desk.check(f"(float[N, 3] x) => (int64[N] label) {{ p = Softmax(x) {tail} }}", **constants)
    assert desk.names["outputs"] == {"label": "label"}


@pytest.mark.parametrize(
    "node",
    [
        f"LinearRegressor <{LINEAR}, targets = 2>",
        *(f'Normalizer <norm = "{norm}">' for norm in ["L1", "L2", "MAX"]),
        *(
            f'SVMRegressor <kernel_type = "{kernel}", kernel_params = [0.5, 1.0, 2.0], n_supports = 2, rho = [0.5],'
            " coefficients = [2.0, -1.0], support_vectors = [1.0, 0.0, -1.0, 0.5, 0.5, 2.0]>"
            for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]
        ),
    ],
)
def test_regressors_and_normalizers_agree(desk, node):
    desk.check(f"(float[N, 3] x) => (float[N, ?] y) {{ y = ai.onnx.ml.{node} (x) }}")


@pytest.mark.parametrize(
    "name", ["let", "9 lives", "größe", 'a"\noutput z = x # {y}', "\x1b[2J\x01", "batch", "w" * 5000]
)
def test_any_name_stays_text(desk, name):
    model = desk.model(
        "(float[N, 4] x, float[N, 4] a) => (float[N, 4] y, float[N, 4] z) { h = Mul(a, w) t = Tanh(h) y = Add(t, x)"
        " z = Mul(t, t) }",
        w=(4,),
    )
    model.producer_name = name
    for node in model.graph.node:
        node.name = f"{name}/{node.op_type}_{node.output[0]}"
    model.graph.node[0].input[:] = model.graph.input[1].name, model.graph.initializer[0].name = name, f"{name}."
    model.graph.node[3].output[0] = model.graph.output[1].name = f"{name}:"
    desk.load(model)
    desk.agrees(model, batch=2)
    assert len(desk.names["outputs"]) == 2
    assert all(line.isprintable() and len(line) < 400 for line in desk.source.split("\n"))


def test_nodes_may_come_in_any_order_and_dead_ones_do_not_matter(desk):
    model = desk.model(DENSE.replace("{", "{ dead = Floor(features)"), **DENSE_WEIGHTS)
    model.graph.node.reverse()
    desk.load(model)
    desk.agrees(model)


def test_a_program_finds_its_weights_from_any_folder(desk):
    desk.save(desk.model(DENSE, **DENSE_WEIGHTS))
    (desk.folder / "out").mkdir()
    report = desk.json('import model.onnx -o out/a{"b}.cer --range 0..1')
    assert (desk.folder / report["weights"]).parent.name == "out"
    assert np.shape(desk.json('eval out/a{"b}.cer --input x=[0,0,1,1]')["outputs"]["y"]) == (1, 3)


ENCRYPTED = {
    "channels last": (
        """(float[N, 5, 5, 1] x) => (float[N, 3] y) {
            a = Transpose <perm = [0, 3, 1, 2]> (x) b = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (a, w)
            c = BatchNormalization(b, g, g, g, v) d = Elu(c)
            e = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (d) f = Flatten(e) y = MatMul(f, m)
        }""",
        {"w": (2, 1, 2, 2), "g": (2,), "v": np.ones(2, "f4"), "m": (8, 3)},
    ),
    "masked attention": (
        """(float[N, 4, 2] x, int64[N, 4] mask) => (float[N, 4, 2] y) {
            q = MatMul(x, w) s = Einsum <equation = "bqd,bkd->bqk"> (q, x) k = Cast <to = 9> (mask)
            wide = Unsqueeze(k, second) m = Where(wide, s, never) p = Softmax(m) y = MatMul(p, x)
        }""",
        {"w": np.eye(2, dtype="f4") / 8, "second": np.array([1]), "never": np.array(-np.inf, "f4")},
    ),
    "log softmax": ("(float[N, 4] x) => (float[N, 2] y) { h = MatMul(x, w) y = LogSoftmax(h) }", {"w": (4, 2)}),
}


@pytest.mark.parametrize("name", ENCRYPTED)
def test_it_gives_the_models_results_under_encryption(desk, name):
    model = desk.model(ENCRYPTED[name][0], **ENCRYPTED[name][1])
    desk.load(model, "--range -4..4 --within 0.05")
    samples = desk.sample(model, 50)
    feed = {name: values[:1] for name, values in samples.items()}
    report = desk.json(f"try model.cer {desk.inputs(feed)} {desk.inputs(samples, '--calibrate')} --insecure-test-ring")
    np.testing.assert_allclose(report["outputs"]["y"], desk.reference(model, feed)["y"], 0, 0.05)
