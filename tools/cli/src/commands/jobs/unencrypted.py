"""Prints NumPy's median seconds for one sample of a benchmark, in float32. The weights are in the current folder."""

import sys
import timeit
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
RUNS = 21


def load(name: str) -> Array:
    return np.asarray(np.load(f"{name}.npy"), np.float32)


def lola(samples: int) -> Callable[[], object]:
    conv, hidden, out = map(load, ["conv", "hidden", "out"])
    images = np.random.default_rng(0).random((samples, 28, 28), np.float32)

    def run() -> object:
        windows = np.lib.stride_tricks.sliding_window_view(images, (5, 5), axis=(1, 2))[:, ::2, ::2]
        maps = conv.reshape(5, 25) @ windows.reshape(samples, -1, 25).transpose(0, 2, 1)
        return np.square(np.square(maps).reshape(samples, -1) @ hidden.T) @ out.T

    return run


def search(samples: int) -> Callable[[], object]:
    table = load("table")
    queries = np.random.default_rng(0).random((table.shape[1], samples), np.float32)
    return lambda: table @ queries


if __name__ == "__main__":
    samples = int(sys.argv[2])
    job = {"batch-lola": lola, "search": search}[sys.argv[1]](samples)
    print(np.median(timeit.repeat(job, repeat=RUNS, number=1)) / samples)
