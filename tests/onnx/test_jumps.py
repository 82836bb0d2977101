"""Comparisons, rounding, ranks and look-ups, of secrets and of constants."""

import numpy as np
import pytest

NUMBERS = {name: np.array(value, "f4") for name, value in {"half": 0.5, "three": 3}.items()}
WHOLE = {"k": np.array([2]), "two": np.array(2), "depth": np.array(5), "ends": np.array([-1, 3], "f4")}

NODES = [
    "t = Greater(x, half) y = Where(t, three, x)",
    "t = LessOrEqual(x, half) y = Cast <to = 1> (t)",
    "y = Floor(x)",
    "a = Ceil(x) b = Round(x) s = Sign(x) y = Sum(a, b, s)",
    "y = Mod <fmod = 1> (x, three)",
    "y = Shrink <bias = 0.25> (x)",
    "y = ThresholdedRelu(x)",
    "y = Hardmax(x)",
    "y, at = TopK(x, k)",
    "v, at = TopK <largest = 0> (x, k) y = Cast <to = 1> (at)",
    "at = ArgMin <axis = 1, select_last_index = 1> (x) y = Cast <to = 1> (at)",
    "i = Cast <to = 7> (x) q = Div(i, two) r = Mod(i, two) s = Add(q, r) y = Cast <to = 1> (s)",
    "i = Cast <to = 7> (x) h = OneHot(i, depth, ends) y = Flatten(h)",
]


@pytest.mark.parametrize("nodes", NODES)
def test_an_operator_on_secrets_agrees(desk, nodes):
    desk.check(f"(float[N, 4] x) => (float[N, ?] y) {{ {nodes} }}", **NUMBERS, **WHOLE)


@pytest.mark.parametrize(
    "nodes",
    [
        *NODES,
        "y = Softmax(x)",
        "y = LogSoftmax(x)",
        "y = Softplus(x)",
        "t = Transpose(x) y = MatMul(x, t)",
        "y = Atan(x)",
        "y = LayerNormalization(x, half)",
    ],
)
def test_an_operator_folds_on_constants(desk, nodes):
    tail = (
        "up = Greater(y, half) places = NonZero(up) n = Cast <to = 1> (places) total = ReduceSum(n) z = Add(s0, total)"
    )
    desk.check(f"(float[1, 1] s0) => (float[1, 1] z) {{ {nodes} {tail} }}", x=(3, 4), **NUMBERS, **WHOLE)
    assert desk.calls() == set()


def test_tokens_are_looked_up_under_encryption_or_by_the_client(desk):
    model = desk.model("(int64[N, 3] ids) => (float[N, 3, 2] y) { e = Gather(table, ids) y = Tanh(e) }", table=(7, 2))
    ids = np.array([[6, 0, 3]])
    desk.load(model, "--range 0..6")
    desk.agrees(model, feed={"ids": ids})
    desk.load(model, "--client-embeds")
    (desk.folder / "table.cer").write_text('output y = load("model.embeddings.safetensors", "x")')
    np.save(desk.folder / "e.npy", np.array(desk.json("eval table.cer")["outputs"]["y"])[ids])
    found = desk.json("eval model.cer --input x=e.npy")["outputs"]["y"]
    np.testing.assert_allclose(found, desk.reference(model, {"ids": ids})["y"], atol=1e-6)

    also = "(int64[3] ids) => (float[3, 2] y, int64[3] z) { y = Gather(table, ids) z = Add(ids, ids) }"
    desk.refuses(desk.model(also, table=(7, 2)), "cannot embed", flags="--client-embeds")
