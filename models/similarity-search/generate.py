#!/usr/bin/env python3
"""Writes embeddings.npz: a synthetic `table`, and `queries` that are noisy copies of its rows number `sources`."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROWS, WIDTH, QUERIES = 200, 64, 4
NOISE = 0.4


def unit(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def main() -> None:
    rng = np.random.default_rng(0)
    table = unit(rng.normal(size=(ROWS, WIDTH)))
    sources = rng.choice(ROWS, QUERIES, replace=False)
    queries = unit(table[sources] + NOISE * unit(rng.normal(size=(QUERIES, WIDTH))))
    path = Path(__file__).parent / "embeddings.npz"
    np.savez(path, table=table.astype(np.float32), queries=queries.astype(np.float32), sources=sources)


if __name__ == "__main__":
    main()
