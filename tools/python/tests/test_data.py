"""The command reads every kind of numeric array that NumPy writes."""

import itertools
import json
from pathlib import Path

import numpy as np
from conftest import command

TYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]


def test_every_type_order_and_version():
    values = np.array([[[0, 1, -2.5], [3.25, -100, 127]], [[7, 0, 1], [-1, 2, 64]]])
    arrays, sources = {}, {}
    for at, (code, end, order) in enumerate(itertools.product(TYPES, "<>", "CF")):
        dtype = np.dtype(code).newbyteorder(end)
        arrays[f"a{at}"] = (abs(values) if dtype.kind == "u" else values).astype(dtype, order=order)
    np.savez("plain.npz", **arrays)
    np.savez_compressed("small.npz", **arrays)
    for name, array in arrays.items():
        sources |= {f"{name}_{file}": f"{file}.npz:{name}" for file in ["plain", "small"]}
        for version in [1, 2, 3]:
            sources[f"{name}_{version}"] = f"{name}_{version}.npy"
            with Path(sources[f"{name}_{version}"]).open("wb") as file:
                np.lib.format.write_array(file, array, version=(version, 0))
    lines = (f"input {name}: public[2, 2, 3] in -200 .. 200\noutput y_{name} = {name}\n" for name in sources)
    Path("all.cer").write_text("".join(lines))
    inputs = " ".join(f"--input {name}={source}" for name, source in sources.items())
    outputs = json.loads(command(f"eval all.cer --json {inputs}").stdout)["outputs"]
    assert outputs == {f"y_{name}": arrays[name.split("_")[0]].real.astype(float).tolist() for name in sources}
