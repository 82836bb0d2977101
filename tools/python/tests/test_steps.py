"""The five steps, with NumPy in and out."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import cer

COPY = cer.Program.from_source("input x: secret[2, 3] in -9 .. 9\noutput y = x")
GRID = np.arange(6).reshape(2, 3)


def test_digits_are_classified():
    folder = ROOT / "models/lola-mnist"
    digits = np.load(folder / "digits.npz")
    program = cer.Program.from_file(folder / "lola.cer")
    bundle, images = program.compile(), digits["images"][:5]
    keys = bundle.client.keygen()
    result = cer.Server(bundle, keys.eval).run(bundle.client.encrypt(keys.public, image=images))
    scores = bundle.client.decrypt(keys.secret, result)["scores"]
    assert (scores.shape, scores.dtype, scores.flags.writeable) == ((5, 10), np.float64, True)
    assert_allclose(scores, program.eval(image=images)["scores"], atol=bundle.predicted_errors["scores"], rtol=0)


@pytest.mark.parametrize(
    "value",
    [
        GRID.tolist(),
        GRID.astype(np.uint8),
        GRID.astype(np.float16),
        GRID.astype(">f8"),
        GRID.astype(object),
        GRID > 2,
        np.asfortranarray(GRID, dtype=float),
        np.arange(12.0).reshape(2, 6)[::-1, ::-2] - 5,
        np.broadcast_to(1.5, (4, 2, 3)),
    ],
)
def test_any_array_of_numbers_is_taken(value):
    assert_array_equal(COPY.eval(x=value)["y"], np.array(value, dtype=float), strict=True)


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        (GRID * 1j, TypeError, "must be real"),
        ("x.npy", TypeError, "not this str"),
        (None, TypeError, "not this NoneType"),
        (np.ma.masked_equal(GRID, 1), ValueError, "masked"),
        (GRID * np.nan, cer.Error, r"`x\[0, 0\]` is NaN"),
        (GRID.T, cer.Error, r"shape \[3, 2\]"),
        (np.zeros((0, 2, 3)), cer.Error, "empty"),
    ],
)
def test_other_data_is_refused(value, kind, words):
    with pytest.raises(kind, match=words):
        COPY.eval(x=value)


def test_threads_share_a_server(bundle, keys):
    client, server = bundle.client, cer.Server(bundle, keys.eval, threads=2)
    assert (client.secret_inputs, client.public_inputs) == ({"price": (3,), "amount": (3,)}, {"discount": ()})
    seller = client.encrypt(keys.secret, price=[1, 2, 4])

    def total(count):
        result = server.run(seller, client.encrypt(keys.public, amount=[count] * 3), discount=count / 10)
        return client.decrypt(keys.secret, result)["total"]

    with ThreadPoolExecutor(6) as pool:
        assert_allclose(list(pool.map(total, range(6))), [7 * n * (1 - n / 10) for n in range(6)], atol=1e-3)


def test_inputs_may_have_the_names_of_arguments_and_be_fed_back():
    source = "input key: secret in 0 .. 99\ninput self: public in 0 .. 9\noutput next = key + self like key"
    bundle = cer.Program.from_source(source).compile()
    keys = bundle.client.keygen()
    server = cer.Server(bundle, keys.eval)
    result = server.run(key=(server.run(bundle.client.encrypt(keys.public, key=1), self=2), "next"), self=4)
    assert_allclose(bundle.client.decrypt(keys.secret, result)["next"], 7, atol=2e-3)


def test_compile_flags_reach_the_compiler(bundle):
    np.save("w.npy", [2.0, 3.0])
    source = (
        'const on = false\nconst k = 1\nconst file = ""\ninput x: secret in 0 .. 9\noutput y = on * k * load(file) * x'
    )
    program = cer.Program.from_source(source, set={"on": True, "k": np.float32(0.5), "file": Path("w.npy")})
    assert_array_equal(program.eval(x=2)["y"], [2, 3])
    assert "ring 2^15" in repr(program.compile(log_n=15, machine="h100", gpus=2))
    assert "NOT SECURE" in repr(program.compile(insecure_test_ring=True))
    with pytest.raises(cer.Error, match="--calibrate: .*outside its declared range"):
        program.compile(calibrate={"x": [1, 10]})
    with pytest.raises(cer.Error, match="compatible"):
        program.compile(compatible=bundle.client)


def test_eval_warns_of_a_broken_gap():
    with pytest.warns(UserWarning, match="gap"):
        cer.Program.from_source("input x: secret in -1 .. 1\noutput y = step(x, 0.1)").eval(x=0.01)


def test_a_secret_key_shows_nothing(keys):
    assert repr(keys.secret) == "<cer.SecretKey(hidden)>"
    assert "secret: SecretKey(hidden)" in repr(keys)


def test_a_flood_adds_noise_and_says_so():
    bundle = cer.Program.from_source("input x: secret[300] in 0 .. 1\noutput y = x within 1e-6").compile()
    keys = bundle.client.keygen()
    result = cer.Server(bundle, keys.eval).run(bundle.client.encrypt(keys.public, x=np.zeros(300)))
    with pytest.warns(UserWarning, match="deviation 1.9e-3"):
        noise = bundle.client.decrypt(keys.secret, result, flood=10)["y"]
    assert noise.std() == pytest.approx(1.92e-3, rel=0.3)
    with pytest.raises(cer.Error, match="may have 64 bits"):
        bundle.client.decrypt(keys.secret, result, flood=65)


def test_a_flag_raises_with_what_is_sound():
    source = "input x: secret in 0.01 .. 100\noutput y = 1 / assume(x, 1, 100)\noutput z = x"
    bundle = cer.Program.from_source(source).compile(insecure_test_ring=True)
    client, keys = bundle.client, bundle.client.keygen()
    result = cer.Server(bundle, keys.eval).run(client.encrypt(keys.public, x=[4, 0.1]))
    with pytest.raises(cer.BrokenPromiseError, match="`assume` does not hold") as raised:
        client.decrypt(keys.secret, result)
    np.testing.assert_allclose(raised.value.outputs["y"], [0.25, np.nan], atol=1e-3)
    np.testing.assert_allclose(raised.value.outputs["z"], [4, 0.1], atol=1e-3)
    (flag,) = raised.value.flagged
    assert (flag["output"], flag["sample"], flag["places"]) == ("y", 1, ["<source>:2:16"])
    with pytest.raises(cer.BrokenPromiseError) as raised:
        client.decrypt(keys.secret, result, keep_flagged=True)
    assert np.isfinite(raised.value.outputs["y"]).all()


def test_a_batch_shares_ciphertexts():
    program = cer.Program.from_source("input x: secret[4096] in -1 .. 1\noutput y = sum(x[:8] * x[8:16])")
    rows = np.random.default_rng(0).uniform(-1, 1, (5, 4096))
    sizes = []
    for batch in (1, 4):
        bundle = program.compile(batch=batch, log_n=15)
        keys = bundle.client.keygen()
        query = bundle.client.encrypt(keys.secret, x=rows)
        result = cer.Server(bundle, keys.eval).run(query)
        assert_allclose(bundle.client.decrypt(keys.secret, result)["y"], program.eval(x=rows)["y"], atol=1e-3)
        sizes.append(len(query.to_bytes()))
    assert 2 * sizes[1] < sizes[0]
