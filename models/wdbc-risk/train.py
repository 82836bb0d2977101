#!/usr/bin/env python3
"""Fits the logistic regression of risk.cer, and writes weights.json and patients.csv."""

import argparse
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

HELD_OUT_EVERY = 10
PENALTY = 5.0
NEWTON_STEPS = 20
HEADROOM = 1.25


def fit(features: Array, malignant: Array) -> tuple[Array, float]:
    """Newton's method on standardised features, with an L2 penalty. The weights returned are for raw features."""
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    x = np.column_stack([(features - mean) / deviation, np.ones(len(features))])
    ridge = np.diag([PENALTY] * len(mean) + [0.0])
    w = np.zeros(x.shape[1])
    for _ in range(NEWTON_STEPS):
        p = 1 / (1 + np.exp(-x @ w))
        w -= np.linalg.solve((x.T * (p * (1 - p))) @ x + ridge, x.T @ (p - malignant) + ridge @ w)
    weight = w[:-1] / deviation
    return weight, float(w[-1] - weight @ mean)


def rounded(values: Array, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="wdbc.csv: a header, then rows of 30 features and `malignant`")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="where to write the two files")
    args = parser.parse_args()

    header, *rows = args.table.read_text().splitlines()
    table = np.loadtxt(rows, delimiter=",")
    features, malignant = table[:, :-1], table[:, -1]
    held_out = np.arange(len(table)) % HELD_OUT_EVERY == 0
    weight, bias = fit(features[~held_out], malignant[~held_out])
    right = (features @ weight + bias > 0) == malignant
    for name, part in [("training", right[~held_out]), ("held-out", right[held_out])]:
        print(f"{name} rows: {part.sum()} of {len(part)} right")

    # `top` bounds each column of the whole table, so that every row is a valid input.
    fields = {"weight": rounded(weight, 6), "bias": round(bias, 5), "top": rounded(HEADROOM * features.max(axis=0), 2)}
    lines = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items())
    (args.out / "weights.json").write_text(f"{{\n{lines}\n}}\n")
    (args.out / "patients.csv").write_text("\n".join([header, *rows[::HELD_OUT_EVERY], ""]))


if __name__ == "__main__":
    main()
