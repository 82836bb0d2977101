"""Random programs of comparisons, look-ups, counts and sorting, against NumPy.

`CER_RANDOM_PROGRAMS=FIRST..END` picks other seeds.
"""

import json
import os
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

SEEDS = range(*map(int, os.environ.get("CER_RANDOM_PROGRAMS", "0..48").split("..")))
WITHIN = 0.02
TABLE = np.round(7 * np.sin(np.arange(9) ** 2), 2)


@dataclass
class Value:
    """A matrix, with the text that makes it. It is `whole` if it is on the grid of whole numbers."""

    text: str
    array: np.ndarray
    whole: bool


def bit(text, array):
    return Value(text, array.astype(float), True)


def histogram(x):
    edges = [-2, 0.25, 1, 4] if x.whole else [-2.1, 0.23, 1.07, 4.3]
    return bit(f"histogram({x.text}, {edges})[none]", np.histogram(x.array, edges)[0][None])


def operations(x, y, axis):
    """Each is made only if it is drawn. `y` broadcasts with `x`."""
    a, b, p, q = x.text, y.text, x.array, y.array
    both = x.whole and y.whole
    kept = {"axis": axis, "keepdims": True}
    over = f"axis={axis}, keepdims=true"
    level = 1 if x.whole else 0.37
    yield lambda: bit(f"{a} > {level}", p > level)
    yield lambda: bit(f"{a} <= {level} or not {b} < -0.41", (p <= level) | ~(q < -0.41))
    yield lambda: Value(f"where({a} >= {level}, {b}, -{a})", np.where(p >= level, q, -p), both)
    yield lambda: bit(f"any({a} > {level}, {over})", np.any(p > level, **kept))
    yield lambda: Value(f"clip({a}, -1, 2)", np.clip(p, -1, 2), x.whole)
    yield lambda: Value(f"sort({a}, axis={axis})", np.sort(p, axis), x.whole)
    yield lambda: Value(f"top_k({a}, 1, axis={axis})", np.max(p, **kept), x.whole)
    yield lambda: Value(f"median({a}, {over})", np.median(p, **kept), False)
    yield lambda: Value(f"quantile({a}, 0.3, {over})", np.quantile(p, 0.3, **kept), False)
    yield lambda: Value(f"cumsum({a}, axis={axis})", np.cumsum(p, axis), x.whole)
    yield lambda: Value(f"prod({a} / 4, {over})", np.prod(p / 4, **kept), False)
    yield lambda: Value(f"std({a}, {over})", np.std(p, **kept), False)
    yield lambda: Value(f"norm({a}, {over})", np.linalg.norm(p, **kept), False)
    yield lambda: Value(f"interp({a}, [-1, 0.5, 3], [2, -1, 1])", np.interp(p, [-1, 0.5, 3], [2, -1, 1]), False)
    yield lambda: Value(f'einsum("ij,ik->kj", {a}, {a}) / 4', p.T @ p / 4, False)
    yield lambda: bit(f"floor({a} * 0.7 + 0.13)", np.floor(p * 0.7 + 0.13))
    yield lambda: histogram(x)
    if x.whole:
        index = np.clip(p, 0, 8).astype(int)
        yield lambda: bit(f"argmax({a}, {over})", np.argmax(p, **kept))
        yield lambda: bit(f"argmin({a}, {over})", np.argmin(p, **kept))
        yield lambda: bit(f"argsort({a}, axis={axis})", np.argsort(p, axis, kind="stable"))
        yield lambda: bit(f"round({a} / 2)", np.round(p / 2))
        yield lambda: bit(f"ceil({a} / 3)", np.ceil(p / 3))
        yield lambda: bit(f"{a} // 2 - {a} % 3", p // 2 - p % 3)
        yield lambda: bit(f"all({a}, {over})", np.all(p, **kept))
        yield lambda: Value(f"table[{a} % 9]", TABLE[p.astype(int) % 9], False)
        yield lambda: bit(f"one_hot(clip({a}, 0, 8), 9)[..., 1]", index == 1)
        yield lambda: bit(f"bincount(clip({a}, 0, 8), 4)[none]", np.bincount(index.ravel(), minlength=9)[None, :4])
    if both:
        yield lambda: bit(f"{a} == {b}", p == q)
        yield lambda: bit(f"{a} != {b} and {a} < 2", (p != q) & (p < 2))
        yield lambda: bit(f"{a} >= {b}", p >= q)


def program(seed):
    """Its source, its inputs, and its result."""
    random = np.random.default_rng(seed)
    shape = [int(random.integers(1, 4)), int(random.integers(2, 6))]
    lines = [f"const table = {TABLE.tolist()}"]
    values = []
    for name in "uv":
        lo = int(random.integers(-4, 1))
        hi = lo + int(random.choice([1, 5, 9, 24]))
        whole = bool(random.random() < 0.7)
        kind = "public" if name == "v" and random.random() < 0.3 else "secret"
        lines.append(f"input {name}: {kind}{shape} in {lo} .. {hi}" + " by 1" * whole)
        array = random.integers(lo, hi + 1, shape).astype(float) if whole else random.uniform(lo, hi, shape)
        values.append(Value(name, array, whole))
    inputs = {value.text: value.array for value in values}
    x = values[0]
    for step in range(random.integers(1, 3)):
        y = values[1] if x.array.shape == tuple(shape) else Value("1", np.array(1.0), True)
        choices = list(operations(x, y, int(random.integers(2))))
        made = choices[random.integers(len(choices))]()
        lines.append(f"let x{step} = {made.text}")
        x = Value(f"x{step}", made.array, made.whole)
    return "\n".join([*lines, f"output y = {x.text} within {WITHIN}\n"]), inputs, x


def cer(folder, source, inputs, *command):
    (folder / "p.cer").write_text(source)
    given = [word for name, array in inputs.items() for word in ("--input", f"{name}={json.dumps(array.tolist())}")]
    done = subprocess.run(
        [os.environ["CER"], *command, folder / "p.cer", "--json", *given], capture_output=True, text=True
    )
    assert done.returncode == 0, source + done.stderr
    return np.array(json.loads(done.stdout)["outputs"]["y"])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_numpys_result(seed, tmp_path):
    source, inputs, expected = program(seed)
    np.testing.assert_allclose(
        cer(tmp_path, source, inputs, "eval"), expected.array, atol=1e-9, err_msg=source, strict=True
    )
    encrypted = cer(tmp_path, source, inputs, "try", "--insecure-test-ring")
    np.testing.assert_allclose(encrypted, expected.array, rtol=0, atol=0 if expected.whole else WITHIN, err_msg=source)


RANDOM = np.random.default_rng(0)
A = RANDOM.uniform(-1, 1, (2, 5, 5))
B = RANDOM.uniform(-1, 1, (5, 3))
K = np.array([[4.0, -2.0], [0.0, -5.0]])
LONG = RANDOM.uniform(-1, 1, 300)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("det(a)", np.linalg.det(A)),
        ("inv(a)", np.linalg.inv(A)),
        ("solve(a[0], b)", np.linalg.solve(A[0], B)),
        ("solve(a[1], b[:, 0])", np.linalg.solve(A[1], B[:, 0])),
        ('einsum("...ii", a)', np.einsum("...ii", A)),
        ('einsum("nji,jk", a, b)', np.einsum("nji,jk", A, B)),
        ('einsum("ij, nik, kj -> n", b, a, b)', np.einsum("ij,nik,kj->n", B, A, B)),
        ('einsum("i,j", b[0], b[:, 1])', np.outer(B[0], B[:, 1])),
        ("cumsum(long)", np.cumsum(LONG)),
        ("quantile(a, [0, 0.4, 1], axis=[0, 2])", np.quantile(A, [0, 0.4, 1], axis=(0, 2))),
        ("var(b, axis=0, ddof=1)", np.var(B, axis=0, ddof=1)),
        ("norm(b, 1, axis=1)", np.linalg.norm(B, 1, axis=1)),
        ("argmin(a)", np.argmin(A)),
        ("argsort(b, axis=0)", np.argsort(B, axis=0)),
        ("round(b, 1)", np.round(B, 1)),
        ("b[where(k > 0, k, 0)]", B[np.where(K > 0, K, 0).astype(int)]),
        ("b[k]", B[K.astype(int)]),
        ("a[:, k, 1]", A[:, K.astype(int), 1]),
        ("a[:, k[0], k[1]]", A[:, K[0].astype(int), K[1].astype(int)]),
        ("k // (k * k + 2) + k % -3", K // (K * K + 2) + K % -3),
    ],
)
def test_the_meaning_is_numpys(text, expected, tmp_path):
    inputs = {"a": A, "b": B, "k": K, "long": LONG}
    ranges = {"k": "-5 .. 4 by 1"}
    lines = [f"input {name}: secret{list(x.shape)} in {ranges.get(name, '-1 .. 1')}\n" for name, x in inputs.items()]
    found = cer(tmp_path, "".join(lines) + f"output y = {text}\n", inputs, "eval")
    np.testing.assert_allclose(found, np.asarray(expected, float), atol=1e-9, strict=True)
