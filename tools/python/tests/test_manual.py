"""The types and the manual tell the truth."""

import doctest
import re
from pathlib import Path

from conftest import ROOT, python

import cer


def test_the_stubs_match_the_module():
    python("-m", "mypy.stubtest", "cer")


def test_the_docstring_works():
    assert doctest.testmod(cer) == (0, 5)


def test_the_manuals_examples_run_and_are_well_typed():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    Path("models").symlink_to(ROOT / "models")
    Path("manual.py").write_text("\n".join(examples))
    printed = re.findall(r"^print\(.*\)  # (.*)$", "\n".join(examples), re.MULTILINE)
    assert python("manual.py").stdout.splitlines() == printed
    python(
        "-m",
        "mypy",
        "--strict",
        "--disable-error-code=import-untyped",
        "--cache-dir",
        ROOT / ".mypy_cache",
        "manual.py",
    )
