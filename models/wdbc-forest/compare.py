#!/usr/bin/env python3
"""Fits classic models to the even rows of wdbc.csv, and holds their encrypted labels against scikit-learn's."""

import argparse
import time
import warnings
from importlib import import_module
from typing import Any

import numpy as np


def models() -> dict[str, Any]:
    def make(path: str, *arguments: Any, **settings: Any) -> Any:
        module, _, name = f"sklearn.{path}".rpartition(".")
        return getattr(import_module(module), name)(*arguments, **settings)

    def scaled(model: Any) -> Any:
        return make("pipeline.make_pipeline", make("preprocessing.StandardScaler"), model)

    return {
        "logistic": scaled(make("linear_model.LogisticRegression")),
        "mlp": scaled(make("neural_network.MLPClassifier", random_state=0, max_iter=500)),
        "svm": scaled(make("svm.SVC")),
        "forest": make("ensemble.RandomForestClassifier", 50, max_depth=5, random_state=0),
        "boosted": make("ensemble.GradientBoostingClassifier", random_state=0),
        "neighbours": scaled(make("neighbors.KNeighborsClassifier", 5)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="wdbc.csv")
    parser.add_argument("names", nargs="+", choices=list(models()))
    parser.add_argument("--rows", type=int, default=569, help="how many to encrypt")
    arguments = parser.parse_args()
    cer = import_module("cer")
    table = np.loadtxt(arguments.table, delimiter=",", skiprows=1)
    samples = table[::2, :30]
    rows = table[: arguments.rows, :30]
    for name in arguments.names:
        model = models()[name].fit(samples, table[::2, 30].astype(int))
        with warnings.catch_warnings(action="ignore"):
            bundle = cer.Program.from_sklearn(model, samples).compile(batch=len(rows), calibrate={"x": samples})
        keys = bundle.client.keygen()
        server = cer.Server(bundle, keys.eval)
        query = bundle.client.encrypt(keys.public, rows)
        start = time.perf_counter()
        result = server.run(query)
        seconds = (time.perf_counter() - start) / len(rows)
        try:
            labels = bundle.client.decrypt(keys.secret, result)["label"]
        except cer.BrokenPromiseError as error:
            labels = error.outputs["label"]
        flagged = np.isnan(labels)
        wrong = (labels != model.predict(rows)) & ~flagged
        print(f"{name}: {flagged.sum()} flagged, {wrong.sum()} wrong, {1000 * seconds:.3g} ms a row", flush=True)
        del server, keys, bundle


if __name__ == "__main__":
    main()
