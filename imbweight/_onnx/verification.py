"""Verify that an exported graph reproduces its model's predictions."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._data import (
    Container,
    fill_columns,
    is_missing,
    is_numeric,
    is_sparse,
    take_rows,
)
from .._meta import get_last_step, predict_labels, predict_probabilities
from .._model import FittedModel, compute_rounding_error, unwrap_estimator
from .graph import make_runner
from .inputs import GraphInputs

if TYPE_CHECKING:
    from onnx import ModelProto

RTOL = 1e-3
ATOL = 1e-7
_N_SYNTHETIC_ROWS = 16
# Columns are perturbed one at a time, since a model may reject missing values in only
# some. A wider table is perturbed in this many groups of columns.
_MAX_COLUMN_GROUPS = 50
# The test values for each input dtype. scikit-learn encodes None and NaN separately.
_TEST_VALUES: dict[str, list[Any]] = {
    "object": [None, np.nan, "an unseen level"],
    "int64": [987_654],
    "float32": [np.nan],
    "float64": [np.nan],
}


def is_close(actual: NDArray, expected: NDArray, atol: float = ATOL) -> bool:
    """Return whether a graph's output equals the model's, within the tolerance."""
    if actual.shape != expected.shape or not is_numeric(expected):
        return False
    return np.allclose(actual, expected, RTOL, atol, equal_nan=True)


def convert_labels(labels: NDArray) -> NDArray:
    """Return class labels in a dtype that ONNX supports."""
    if labels.dtype.kind in "OUS":
        return np.array([str(label) for label in labels], dtype=object)
    return labels


def verify_export(
    model: BaseEstimator,
    layers: list[FittedModel],
    exported: ModelProto,
    inputs: GraphInputs,
    X: Container,
) -> None:
    """Raise unless the graph matches the model on X and on perturbed copies of it."""
    classes = np.sort(model.classes_)
    atol = ATOL + compute_rounding_error(layers)
    _, last_step = get_last_step(unwrap_estimator(model))
    error_prefix = f"{type(last_step).__name__} cannot be exported to ONNX"

    def predict_expected(rows: Container) -> tuple[NDArray, NDArray]:
        codes = np.searchsorted(classes, predict_labels(model, rows))
        proba = predict_probabilities(model, rows, classes)
        return convert_labels(classes)[codes], proba

    cases = [("the sample", X, predict_expected(X))]
    for description, rows in _generate_perturbed_rows(X, inputs):
        # Rows that the model rejects have no expected output. It may raise any error.
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            cases.append((description, rows, predict_expected(rows)))

    get_runner = cache(lambda: make_runner(exported))
    for description, rows, (expected_labels, expected_proba) in cases:
        feeds = inputs.make_feeds(rows)
        try:
            labels, proba = get_runner()(feeds)
        except Exception as error:  # onnx and onnxruntime share no exception class.
            raise ValueError(
                f"{error_prefix}: its graph fails on {description}."
            ) from error
        # Rounding may break a near tie differently in a few rows.
        n_mismatches = np.count_nonzero(labels != expected_labels)
        labels_match = n_mismatches <= max(RTOL * len(labels), 1)
        if not (labels_match and is_close(proba, expected_proba, atol)):
            raise ValueError(
                f"{error_prefix}: its graph gives different outputs on {description}."
            )


def _generate_perturbed_rows(
    X: Container, inputs: GraphInputs
) -> Iterator[tuple[str, Container]]:
    """Yield descriptions and rows of X with missing or unseen values in columns."""
    if is_sparse(X):
        return
    rows = take_rows(X, slice(_N_SYNTHETIC_ROWS))
    specs = [inputs.specs[name] for name in inputs.column_inputs]
    if specs[0].kind == "matrix":
        rows = rows.astype(specs[0].dtype)
        specs = [specs[0]._replace(column=index) for index in range(X.shape[1])]
    for dtype, values in _TEST_VALUES.items():
        indices = [index for index, spec in enumerate(specs) if spec.dtype == dtype]
        n_groups = min(len(indices), _MAX_COLUMN_GROUPS)
        for start, value in product(range(n_groups), values):
            group = indices[start::_MAX_COLUMN_GROUPS]
            names = [specs[index].column for index in group]
            if is_missing(value):
                description = f"missing values in the columns {names}. Impute them"
            else:
                description = f"unseen values in the columns {names}. Reject them"
            yield description, fill_columns(rows, group, value, dtype)
