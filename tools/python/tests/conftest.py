import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cer

ROOT = Path(__file__).parents[3]
SHOP = """\
const tax = 0.25
input price: secret[3] in 0 .. 10
input amount: secret[3] in 0 .. 5
input discount: public in 0 .. 1
output total = (price @ amount) * (1 - discount)
output gross = price * (1 + tax)
"""

# A job in the background ignores SIGINT. Its children would inherit that, but not a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def command(line, status=0):
    return python("-m", "cer", *line.split(), status=status)


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """Every test works in a folder of its own, which has `shop.cer`."""
    monkeypatch.chdir(tmp_path)
    Path("shop.cer").write_text(SHOP)
    return tmp_path


@pytest.fixture(scope="session")
def bundle():
    return cer.Program.from_source(SHOP).compile()


@pytest.fixture(scope="session")
def keys(bundle):
    return bundle.client.keygen()
