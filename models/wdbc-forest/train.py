#!/usr/bin/env python3
"""Fits the forest to the even rows of wdbc.csv, and writes forest.npz beside this script."""

import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

DEPTH = 5
# A test's number, and 1 for the right or -1 for the left.
Step = tuple[int, int]


def leaves(
    tree: Any, node: int, path: list[Step], tests: dict[tuple[int, float], int]
) -> Iterator[tuple[list[Step], float]]:
    """Each leaf's path, and its share of malignant rows. Trees share their equal tests."""
    if tree.children_left[node] < 0:
        yield path, tree.value[node, 0, 1]
        return
    # The largest float32 that goes left.
    threshold = np.float32(tree.threshold[node])
    if float(threshold) > tree.threshold[node]:
        threshold = np.nextafter(threshold, np.float32(-np.inf))
    test = tests.setdefault((tree.feature[node], float(threshold)), len(tests))
    yield from leaves(tree, tree.children_left[node], [*path, (test, -1)], tests)
    yield from leaves(tree, tree.children_right[node], [*path, (test, 1)], tests)


def main() -> None:
    table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)[::2]
    forest = import_module("sklearn.ensemble").RandomForestClassifier(50, max_depth=DEPTH, random_state=0)
    trees = [tree.tree_ for tree in forest.fit(table[:, :30], table[:, 30]).estimators_]
    tests: dict[tuple[int, float], int] = {}
    voting = [(path, share) for tree in trees for path, share in leaves(tree, 0, [], tests) if share > 0]
    steps = np.array([path + [(path[0][0], 0)] * (DEPTH - len(path)) for path, _ in voting], np.int16)
    np.savez_compressed(
        Path(__file__).with_name("forest.npz"),
        feature=np.array([feature for feature, _ in tests], np.int8),
        threshold=np.array([threshold for _, threshold in tests], np.float32),
        test=steps[..., 0].T,
        side=steps[..., 1].T,
        vote=[share / len(trees) for _, share in voting],
    )


if __name__ == "__main__":
    main()
