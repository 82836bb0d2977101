"""A scratch folder in which to import models. `CER` names the command; the models are made here, from text."""

import json
import os
import re
import resource
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

onnxruntime.set_default_logger_severity(4)


class Desk:
    def __init__(self, folder):
        self.folder = folder
        self.random = np.random.default_rng(0)

    def model(self, text, opset=17, **weights):
        """A weight is an array, or the shape of a random one."""
        opsets = f'"" : {opset}, "ai.onnx.ml" : 1, "own" : 1'
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {text}")
        for name, value in weights.items():
            value = self.random.normal(0, 0.5, value).astype("f4") if isinstance(value, tuple) else value
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model

    def save(self, model):
        (self.folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())

    def run(self, line, memory=None):
        limit = memory and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (memory, memory)))
        words = [os.environ["CER"], *line.split()]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, preexec_fn=limit)

    def json(self, line):
        done = self.run(f"{line} --json")
        assert done.returncode == 0, done.stderr
        self.said = done.stderr
        return json.loads(done.stdout)

    def load(self, model=None, flags="--range -4..4"):
        if model is not None:
            self.save(model)
        self.names = self.json(f"import model.onnx -o model.cer {flags}")["names"]
        self.notes = self.said
        self.source = (self.folder / "model.cer").read_text()

    def calls(self):
        """The functions that the program's layers call."""
        lines = [line.split("#")[0] for line in self.source.splitlines() if line.startswith(("let ", "output "))]
        return set(re.findall(r"(\w+)\(", " ".join(lines))) - {"weight"}

    def inputs(self, feed, flag="--input"):
        for name, theirs in self.names["inputs"].items():
            np.save(self.folder / f"{name}{flag}.npy", feed[theirs])
        return " ".join(f"{flag} {name}={name}{flag}.npy" for name in self.names["inputs"])

    def sample(self, model, batch=1):
        """A mask hides the last two of its elements."""
        filled, feed = {tensor.name for tensor in model.graph.initializer}, {}
        for port in (port for port in model.graph.input if port.name not in filled):
            shape = [axis.dim_value or batch for axis in port.type.tensor_type.shape.dim]
            value = np.array(self.random.normal(size=shape).clip(-4, 4))
            if "mask" in port.name:
                value[..., :-2], value[..., -2:] = 1, 0
            feed[port.name] = value.astype(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
        return feed

    def reference(self, model, feed):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
        return dict(zip((port.name for port in model.graph.output), results))

    def agrees(self, model, batch=1, within=1e-5, feed=None):
        """The program that was loaded last gives what onnxruntime gives for the model."""
        feed = feed or self.sample(model, batch)
        expected, setting = self.reference(model, feed), f"--set batch={batch}" * (batch > 1)
        outputs = self.json(f"eval model.cer {self.inputs(feed)} {setting}")["outputs"]
        assert list(outputs) == list(self.names["outputs"])
        for name, found in outputs.items():
            wanted = expected[self.names["outputs"][name]]
            if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "O":
                wanted = np.array([re.findall(r"`(\w+)`", self.notes)[1:].index(name) for name in wanted])
            wanted = np.array([list(row.values()) for row in wanted] if isinstance(wanted, list) else wanted, "f8")
            np.testing.assert_allclose(found, wanted, 0, within * max(1, abs(wanted).max()), strict=True)

    def check(self, text, opset=17, **weights):
        """Imports a model, and compares it in a batch of 1, and of 3 if it can have one."""
        model = self.model(text, opset, **weights)
        self.load(model)
        for batch in (1, 3) if "const batch" in self.source else (1,):
            self.agrees(model, batch)
        return model

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def refuses(self, model, *words, flags="--range -4..4", line="import model.onnx -o model.cer", status=1):
        """It says all the words, changes no file, and stays within a gigabyte."""
        if model is not None:
            self.save(model)
        before, done = self.files(), self.run(f"{line} {flags}", memory=1 << 30)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        assert all(word in done.stderr for word in words), done.stderr
        assert self.files() == before
        return done.stderr


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "desk").mkdir()
    return Desk(tmp_path / "desk")
