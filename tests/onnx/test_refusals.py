"""What cannot be imported is refused by name, and harms nothing."""

import numpy as np
import onnx
import pytest

DENSE = "(float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, w) }"


def test_every_node_that_cannot_be_encrypted_is_named_at_once(desk):
    desk.load(desk.model(DENSE, w=(4, 3)))
    model = desk.model(
        """(float[1, 4] x) => (float[?, ?] y, int64[?, ?] places) {
            [fine] a = Relu(x) [arc] b = Atan(a) [small] c = Cast <to = 2> (b) [odd] d = own.Mystery(c)
            [also_fine] e = Tanh(d) [dice] y = Bernoulli(e) [where] places = NonZero(b)
        }"""
    )
    said = desk.refuses(model, "model.onnx", "`odd` (own.Mystery)")
    assert " ".join(line.split("`")[1] for line in said.splitlines()[1:]) == "arc small odd dice where"


@pytest.mark.parametrize(
    ("ports", "node", "words"),
    [
        ("float[4] x", "y = NonZero(x)", "depends on a secret"),
        ("int64[4] x", "y = ReduceMean(x)", "secret integers"),
        ("uint8[4] x", "y = Add(x, x)", "wrap round"),
        ("float[4] x, int64[2] s", "y = Reshape(x, s)", "must be constant"),
        ("float[4] x", "y = Relu <leak = 1> (x)", "attribute `leak`"),
        ("float[4] x", "y = LeakyRelu <alpha = 1> (x)", "wrong type"),
        ("float[4] x", "y = Div(x, zero)", "infinite"),
        ("float[5] x", "y = MatMul(x, w)", "[5] and [4, 3]"),
        ("float[4] x", "y = Add(x, nothing)", "`nothing`"),
        ("float[4] x", "a = Add(x, y) y = Relu(a)", "cycle"),
        ("float[0] x", "y = Relu(x)", "empty"),
        ("string[4] x", "y = Identity(x)", "strings"),
        ("float[1, 1, 4] x", "p, y = MaxPool <kernel_shape = [2]> (x)", "output `y`"),
    ],
)
def test_a_refusal_gives_its_cause(desk, ports, node, words):
    numbers = {name: np.array(value, "f4") for value, name in enumerate(["zero", "one", "two"])}
    desk.refuses(desk.model(f"({ports}) => (float[?] y) {{ {node} }}", w=(4, 3), **numbers), "model.onnx", words)


def external(desk, **fields):
    model = desk.model(DENSE, w=(4, 3))
    whole = model.SerializeToString()
    onnx.save(model, desk.folder / "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    model = onnx.load(desk.folder / "model.onnx", load_external_data=False)
    for field in model.graph.initializer[0].external_data:
        field.value = str(fields.get(field.key, field.value))
    desk.save(model)
    return onnx.load_from_string(whole)


def test_external_weights_are_read_from_the_models_folder(desk):
    model = external(desk, location="./parts/w.bin", offset=5)
    (desk.folder / "parts").mkdir()
    (desk.folder / "parts/w.bin").write_bytes(b"12345" + (desk.folder / "w.bin").read_bytes())
    desk.load()
    desk.agrees(model)
    desk.refuses(None, "reads it", line="import model.onnx -o parts/w.bin")
    desk.refuses(None, "reads it", line="import model.onnx -o model.onnx")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "ABSOLUTE"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "gone.bin"}, "`gone.bin` cannot be read"),
        ({"location": "."}, "not an ordinary file"),
        ({"offset": 4}, "cut short"),
        ({"offset": 2**64 - 1}, "cut short"),
        ({"length": 2**40}, "needs 48"),
        ({"offset": "-1"}, "its offset"),
    ],
)
def test_external_weights_that_are_not_there_are_refused(desk, fields, words):
    other = desk.folder.parent / "other.bin"
    other.write_bytes(bytes(48))
    (desk.folder / "link.bin").symlink_to(other)
    external(desk, **{key: other if value == "ABSOLUTE" else value for key, value in fields.items()})
    desk.refuses(None, "model.onnx", "tensor `w`", words)


def test_other_files_are_refused_by_name(desk):
    desk.refuses(None, "model.onnx", "cannot read")
    for contents, words in [(b"", "no graph"), (b"PK\3\4", "export it"), (b"version https://git-lfs", "git lfs pull")]:
        desk.refuses(contents, "model.onnx", words)
    desk.refuses(desk.model(DENSE, w=(4, 3)), "no folder", line="import model.onnx -o gone/model.cer")


def test_a_small_file_cannot_ask_for_much_memory_or_time(desk):
    model = desk.model(DENSE, w=(4, 3))
    model.graph.initializer[0].dims[:] = [2**13, 2**14]
    desk.refuses(model, "tensor `w`", "but it has 48")
    text = "(float[1] x) => (float[?] y) { c = ConstantOfShape(n) y = Add(x, c) }"
    desk.refuses(desk.model(text, n=np.array([2**27])), "ConstantOfShape", "far more")
    head, start = (
        '<domain: "own", opset_import: ["" : 17, "own" : 1]>',
        "(float[1] x) => (float[1] y) { y = own.f0(x) }",
    )
    desk.refuses(desk.model(f"{start} {head} f0 (v) => (r) {{ r = own.f0(v) }}"), "nested too deeply")
    doubling = " ".join(f"{head} f{n} (v) => (r) {{ h = own.f{n + 1}(v) r = own.f{n + 1}(h) }}" for n in range(40))
    desk.refuses(desk.model(f"{start} {doubling} {head} f40 (v) => (r) {{ r = Sin(v) }}"), "far more")


def test_damage_is_refused_or_gives_a_program_that_runs(desk):
    model = desk.model(
        """(float[N, 1, 4, 4] x) => (float[N, 2] y) {
            a = Conv <pads = [1, 0, 1, 0], dilations = [1, 2]> (x, w) b = MaxPool <kernel_shape = [2, 1]> (a)
            c = Slice(b, one, three, three) d = Reshape(c, shape) e = Gather <axis = 1> (d, picks) y = Softmax(e)
        }""",
        w=(1, 1, 2, 2),
        **{"one": np.array([1]), "three": np.array([3]), "shape": np.array([0, -1]), "picks": np.array([2, -1])},
    )
    desk.load(model)
    desk.agrees(model, batch=2)
    whole, refused = model.SerializeToString(), 0
    for cut in range(0, len(model.graph.SerializeToString()), 13):
        desk.refuses(whole[:cut], "model.onnx", "not a whole ONNX model")
    for _ in range(200):
        harmed = bytearray(whole)
        harmed[desk.random.integers(len(whole))] = desk.random.choice([0, 1, 2, 3, 8, 127, 128, 255])
        desk.save(bytes(harmed))
        done = desk.run("import model.onnx -o model.cer --range 0..1", memory=1 << 30)
        assert done.returncode == 0 or (done.returncode == 1 and "error: model.onnx: " in done.stderr), done.stderr
        refused += done.returncode
        if done.returncode == 0:
            # With no input, this stops just after it has read the program.
            assert "is not given" in desk.run("eval model.cer").stderr
    assert 0 < refused < 200


def test_empty_messages_are_counted_before_they_are_decoded(desk):
    model = desk.model(DENSE, w=(4, 3))
    empty_tensors = onnx.ModelProto(graph=onnx.GraphProto(initializer=[onnx.TensorProto()] * 100)).SerializeToString()
    desk.refuses(model.SerializeToString() + empty_tensors * 100_000, "model.onnx", "far more nodes")
