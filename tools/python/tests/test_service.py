"""`connect`, against a real server."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import cer

TOKEN = "0123456789abcdef"


@contextmanager
def served(bundle, *flags):
    bundle.save("bundle")
    line = [sys.executable, "-m", "cer", "serve", "bundle", "--listen", "0", "--state", "state", *flags]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


def test_threads_share_a_connection_and_its_keys(bundle):
    Path("tokens").write_text(TOKEN)
    with served(bundle, "--tokens", "tokens") as url:
        with pytest.raises(cer.Error, match="needs a token"):
            cer.connect(url, keys="keys")
        remote = cer.connect(url, keys="keys", token=TOKEN)
        assert remote.client.outputs == {"total": (), "gross": (3,)}

        def total(discount):
            return remote.query(price=[1, 2, 4], amount=[3, 0, 5], discount=discount)["total"]

        with ThreadPoolExecutor(3) as pool:
            assert_allclose(list(pool.map(total, [0, 0.5, 1])), [23, 11.5, 0], atol=1e-3)
        result = remote.run(price=[[1, 1, 1], [2, 2, 2]], amount=[1, 1, 1], discount=0)
        assert_allclose(remote.client.decrypt(remote.secret_key, result)["total"], [3, 6], atol=1e-3)
        with pytest.raises(cer.Error, match="outside its declared range"):
            total(2)


def test_a_flag_is_raised_and_a_changed_client_is_refused():
    source = "input x: secret in 0 .. 100\noutput y = assume(x, 0, 1) ** 2"
    with served(cer.Program.from_source(source).compile()) as url, pytest.raises(cer.BrokenPromiseError):
        cer.connect(url, keys="keys").query(x=3)
    changed = cer.Program.from_source(source.replace("100", "99")).compile()
    with served(changed) as url, pytest.raises(cer.Error, match="has changed"):
        cer.connect(url, keys="keys")
