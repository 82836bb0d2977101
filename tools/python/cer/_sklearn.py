"""Exports a scikit-learn pipeline to ONNX, for `Program.from_sklearn`. Its packages come with `cer[sklearn]`."""

import copy
from importlib import import_module
from typing import Any

import numpy as np

from cer._native import BrokenPromiseError, Error, Program

# So many samples are compared with the pipeline's own results, of which this share may differ by float32's rounding.
COMPARED = 200
MOST_DIFFERENT = 0.02

# For each package of boosted trees, the module of `onnxmltools` with its converter, and the function there.
BOOSTERS = {"xgboost": ("XGBoost", "convert_xgboost"), "lightgbm": ("LightGbm", "convert_lightgbm")}


def needed(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"`from_sklearn` needs {error.name}; install `cer[sklearn]`") from error


def steps(pipeline: Any) -> list[Any]:
    return [step for _, part in pipeline.steps for step in steps(part)] if hasattr(pipeline, "steps") else [pipeline]


def register(model: Any) -> None:
    """Lets skl2onnx convert a model of XGBoost or LightGBM."""
    package = type(model).__module__.partition(".")[0]
    if package not in BOOSTERS:
        return
    module, function = BOOSTERS[package]
    convert = getattr(needed(f"onnxmltools.convert.{package}.operator_converters.{module}"), function)
    is_classifier = hasattr(model, "predict_proba")
    kind = "classifier" if is_classifier else "regressor"
    shapes = getattr(needed("skl2onnx.common.shape_calculator"), f"calculate_linear_{kind}_output_shapes")
    options = {"nocl": [True, False], "zipmap": [True, False]} if is_classifier else None
    needed("skl2onnx").update_registered_converter(type(model), type(model).__name__, shapes, convert, options=options)
    if package == "xgboost":
        # Its converter knows features only by their places.
        model.get_booster().feature_names = None


def export(pipeline: Any, samples: Any) -> tuple[Any, Any]:
    """The model, and the samples with their columns in its order."""
    types = needed("skl2onnx.common.data_types")
    is_frame = hasattr(samples, "columns")
    if is_frame and hasattr(pipeline, "feature_names_in_"):
        # LightGBM keeps a name with `_` for each space.
        known = {str(name).replace(" ", "_"): name for name in samples.columns} | {
            name: name for name in samples.columns
        }
        if all(name in known for name in pipeline.feature_names_in_):
            samples = samples[[known[name] for name in pipeline.feature_names_in_]]
    samples = samples if is_frame else np.asarray(samples)
    if samples.ndim != 2:
        raise ValueError(f"the samples must be a table of rows, not of shape {samples.shape}")

    pipeline = copy.deepcopy(pipeline)
    parts = steps(pipeline)
    register(parts[-1])
    are_numbers = [dtype.kind in "biuf" for dtype in (samples.dtypes if is_frame else [samples.dtype])]
    kinds = [types.FloatTensorType if is_number else types.StringTensorType for is_number in are_numbers]
    is_by_name = is_frame and (hasattr(parts[0], "transformers_") or not all(are_numbers))
    inputs = [("X", kinds[0]([None, samples.shape[1]]))]
    if is_by_name:
        inputs = [(str(name), kind([None, 1])) for name, kind in zip(samples.columns, kinds)]
    model = needed("skl2onnx").convert_sklearn(pipeline, initial_types=inputs, target_opset={"ai.onnx.ml": 3, "": 18})

    # The exporter makes identifiers of the columns' names, and the table has the names themselves.
    renamed = {port.name: name for port, (name, _) in zip(model.graph.input, inputs, strict=True)}
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for port in model.graph.input:
        port.name = renamed[port.name]
    return model, samples


def check(program: Program, pipeline: Any, samples: Any) -> None:
    """Refuses an export that is not the pipeline, as skl2onnx's of neighbours that are weighted by distance is not."""
    rows = samples[:COMPARED]
    try:
        found = program.eval(x=rows)
    except BrokenPromiseError:
        # Some row has a tie, and a run would flag it.
        return
    scores = found["y"].reshape(len(rows), -1)
    last = steps(pipeline)[-1]
    if hasattr(pipeline, "predict_proba"):
        expected = pipeline.predict_proba(rows)
    elif hasattr(last, "predict") and not hasattr(last, "classes_"):
        expected = pipeline.predict(rows)
    else:
        return
    expected = np.asarray(expected, float).reshape(len(rows), -1)
    if expected.shape == scores.shape:
        are_different = abs(scores - expected).max(axis=1) > 0.01 * abs(expected).max()
        if are_different.mean() > MOST_DIFFERENT:
            raise Error(f"skl2onnx exports this pipeline wrongly: {are_different.sum()} of {len(rows)} samples differ")
