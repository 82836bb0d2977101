#!/usr/bin/env python3
"""Writes each party's synthetic data: an `update`, and the number of `records` behind it."""

from pathlib import Path

import numpy as np

LENGTH = 500
RECORDS = {"north": 1200, "south": 350, "west": 4100}


def main() -> None:
    rng = np.random.default_rng(0)
    truth = rng.uniform(-0.5, 0.5, LENGTH)
    for party, records in RECORDS.items():
        update = np.clip(truth + rng.normal(0, 2 / records**0.5, LENGTH), -1, 1)
        np.savez(Path(__file__).parent / f"{party}.npz", update=update.astype(np.float32), records=records)


if __name__ == "__main__":
    main()
