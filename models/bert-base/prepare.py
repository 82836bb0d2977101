#!/usr/bin/env python3
"""Embeds a text for BERT-base, and measures the ranges of its layers' weights and values on it."""

import argparse
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

TOKENS, LAYERS, HEADS = 128, 12, 12
TESTS, SAMPLES = 4, 96
# A value's range passes what the text shows by this share of its spread, on each side.
MARGIN = 0.125
# The standard normal distribution from -8 to 8, in so many steps a unit.
STEPS = 1 << 16
NORMAL = np.array([(1 + math.erf((at / STEPS - 8) / math.sqrt(2))) / 2 for at in range(16 * STEPS + 1)], np.float32)


def gelu(x: Array) -> Array:
    shares: Array = NORMAL[np.rint((x.clip(-8, 8) + 8) * STEPS).astype(np.int32)]
    return x * shares


def read_weights(path: Path) -> dict[str, Array]:
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:start]))
    return {
        name: raw[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in header.items()
        if entry.get("dtype") == "F32"
    }


def word_pieces(text: str, vocabulary: dict[str, int]) -> Iterator[int]:
    """The longest known piece first. Accents are not stripped, so this serves plain English alone."""
    for word in re.findall(r"[^\W_]+|\S", text.lower()):
        mark = ""
        while word:
            end = next((end for end in range(len(word), 0, -1) if mark + word[:end] in vocabulary), 0)
            yield vocabulary[mark + word[:end] if end else "[UNK]"]
            mark, word = "##", word[end or len(word) :]


class Bert:
    """The model in NumPy. `seen` has the ends of each value, over all layers and calls."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self.weights, self.prefix = weights, ""
        self.seen: dict[str, tuple[float, float]] = {}

    def note(self, name: str, x: Array) -> Array:
        lo, hi = self.seen.get(name, (math.inf, -math.inf))
        self.seen[name] = min(lo, float(x.min())), max(hi, float(x.max()))
        return x

    def weight(self, name: str) -> Array:
        return self.note(name, self.weights[self.prefix + name])

    def dense(self, x: Array, name: str) -> Array:
        return self.note(name, x @ self.weight(f"{name}.weight").T + self.weight(f"{name}.bias"))

    def norm(self, x: Array, name: str) -> Array:
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(self.note(f"{name}.variance", x.var(1, keepdims=True)) + 1e-12)
        return self.note(name, x * self.weight(f"{name}.LayerNorm.gamma") + self.weight(f"{name}.LayerNorm.beta"))

    def embed(self, ids: list[int]) -> Array:
        word, place, kind = (
            self.weights[f"bert.embeddings.{of}_embeddings.weight"] for of in ("word", "position", "token_type")
        )
        self.prefix = "bert."
        x = self.norm(word[ids] + place[:TOKENS] + kind[0], "embeddings")
        # Each layer's output is the next one's input, so the two have one range.
        return self.note("output", x)

    def encode(self, x: Array, mask: Array) -> Array:
        for layer in range(LAYERS):
            self.prefix = f"bert.encoder.layer.{layer}."
            parts = (self.dense(x, f"attention.self.{of}") for of in ("query", "key", "value"))
            queries, keys, values = (part.reshape(TOKENS, HEADS, -1).swapaxes(0, 1) for part in parts)
            scores = self.note("scores", queries @ keys.swapaxes(1, 2) / math.sqrt(keys.shape[2]))
            shares = np.exp(scores) * mask
            context = self.note("context", shares / shares.sum(2, keepdims=True) @ values)
            mixed = self.dense(context.swapaxes(0, 1).reshape(x.shape), "attention.output.dense")
            x = self.norm(x + mixed, "attention.output")
            x = self.norm(x + self.dense(gelu(self.dense(x, "intermediate.dense")), "output.dense"), "output")
        return x


def widened(name: str, lo: float, hi: float) -> list[float]:
    if name.endswith("variance"):
        lo, hi = lo / 2, hi * (1 + 2 * MARGIN)
    elif not name.endswith(("weight", "bias", "gamma", "beta")):
        lo, hi = lo - MARGIN * (hi - lo), hi + MARGIN * (hi - lo)
    return [math.floor(100 * lo) / 100, math.ceil(100 * hi) / 100]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="some 6,000 words of English")
    parser.add_argument("folder", type=Path, help="has model.safetensors and vocab.txt; takes ranges.json and two .npz")
    options = parser.parse_args()
    words = (options.folder / "vocab.txt").read_text(encoding="utf-8").splitlines()
    vocabulary = {word: at for at, word in enumerate(words)}
    pieces = list(word_pieces(options.text.read_text(encoding="utf-8"), vocabulary))
    if len(pieces) < 10 * TOKENS:
        parser.error(f"{options.text} has {len(pieces)} tokens, and {10 * TOKENS} are needed")

    bert, random = Bert(read_weights(options.folder / "model.safetensors")), np.random.default_rng(0)
    tests: list[tuple[Array, Array, Array]] = []
    samples: list[tuple[Array, Array]] = []
    for sample in range(TESTS + SAMPLES):
        start, length = random.integers(len(pieces) - TOKENS), random.integers(2, TOKENS - 1)
        ids = [vocabulary["[CLS]"], *pieces[start : start + length], vocabulary["[SEP]"]]
        mask = (np.arange(TOKENS) < len(ids)).astype(np.float32)
        tokens = bert.embed(ids + [vocabulary["[PAD]"]] * (TOKENS - len(ids)))
        hidden = bert.encode(tokens, mask)
        if sample < TESTS:
            # The ranges must hold for these without having seen them.
            tests.append((tokens, mask, hidden))
            bert.seen.clear()
        else:
            samples.append((tokens, mask))
    tokens, mask = (np.stack(part) for part in zip(*samples, strict=True))
    np.savez(options.folder / "calibration.npz", tokens=tokens, mask=mask)
    tokens, mask, hidden = (np.stack(part) for part in zip(*tests, strict=True))
    np.savez(options.folder / "test.npz", tokens=tokens, mask=mask, hidden=hidden)
    ranges = (f'  "{name}": {widened(name, *ends)}' for name, ends in bert.seen.items() if "embeddings" not in name)
    (options.folder / "ranges.json").write_text("{\n" + ",\n".join(ranges) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
