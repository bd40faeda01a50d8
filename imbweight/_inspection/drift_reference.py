"""Build the training side of a drift report from the user's reference rows."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import (
    CATEGORY,
    IGNORED,
    Column,
    Table,
    count_rows,
    replace_columns,
    sample_rows,
    take_rows,
)
from .._encoding import ColumnProfiles, Encoding, get_fitted_encoding
from .._meta import predict_probabilities
from .._model import get_layers
from .._parsing import ColumnParser, infer_parser

# More reference rows would change a histogram's fractions by under 0.002.
_MAX_REFERENCE_ROWS = 100_000
# The columns are permuted in at most this many groups, which bounds the copies of X.
_MAX_PERMUTATIONS = 8


def profile_reference(model: Any, X: Any, reference: Any) -> ColumnProfiles | None:
    """Return the histograms of the reference's columns; None without dense columns."""
    table = Table(reference)
    if table.is_sparse or not table.has_columns:
        return None
    encoding = _find_input_encoding(model) or _infer_encoding(table)
    rows = encoding.parse_rows(sample_rows(reference, _MAX_REFERENCE_ROWS))
    time_column = _find_time_column(encoding, X, rows.numbers)
    weights = np.ones(len(rows.numbers))
    return ColumnProfiles.fit(encoding, rows, weights, time_column, [])


def predict_reference_risks(
    model: Any, X: Any, reference: Any, subgroup_indices: list[NDArray]
) -> list[tuple[NDArray, NDArray]]:
    """Return pairs of the minority class's probabilities for `X` and for `reference`.

    A flexible model gives its training rows more extreme probabilities than new rows
    of the same distribution. The second pair is free of that bias: each sample's
    columns are permuted separately, so that no row is a training row. The rows of `X`
    are permuted within each array of `subgroup_indices`.

    Returns
    -------
    list of (ndarray, ndarray)
        Empty if `model` has no `predict_proba`.
    """
    if not hasattr(model, "predict_proba"):
        return []
    classes = np.sort(model.classes_)
    reference = sample_rows(reference, _MAX_REFERENCE_ROWS)
    reference_proba = predict_probabilities(model, reference, classes)
    known_classes = (layer.minority_class for layer in get_layers(model))
    class_index = next(
        (index for index in known_classes if index is not None),
        reference_proba.mean(axis=0).argmin(),
    )

    def predict_risk(rows: Any) -> NDArray:
        proba = predict_probabilities(model, rows, classes)
        return proba[:, class_index].astype(np.float64)

    pairs = [(predict_risk(X), reference_proba[:, class_index].astype(np.float64))]
    table = Table(reference)
    if table.has_columns and not table.is_sparse:
        # A pipeline may reject permuted rows, such as an end date before its start.
        with suppress(ValueError), np.errstate(all="ignore"):
            permuted_risk = predict_risk(_permute_columns(X, subgroup_indices))
            all_indices = [np.arange(table.n_rows)]
            permuted_reference = _permute_columns(reference, all_indices)
            pairs.append((permuted_risk, predict_risk(permuted_reference)))
    return pairs


def _find_input_encoding(model: Any) -> Encoding | None:
    """Return the encoding with which `model` parses its input columns, if any."""
    for layer in get_layers(model):
        if layer.transformers:
            return get_fitted_encoding(layer.transformers[0])
    return layer.encoding


def _infer_encoding(table: Table) -> Encoding:
    """Return an encoding that parses each column and has no features."""
    parsers = []
    missing_fractions = np.zeros((2, len(table.columns)))
    for index, column in enumerate(table.columns):
        parser, missing_fractions[1, index] = _profile_column(column)
        parsers.append(parser)
    return Encoding(parsers, [], np.empty(0), missing_fractions, {})


def _profile_column(column: Column) -> tuple[ColumnParser, float]:
    """Return a column's parser, and the expected fraction of unseen categories."""
    try:
        parser, values = infer_parser(column)
    except TypeError, ValueError:  # The model may support values that have no parser.
        return ColumnParser(column.name, IGNORED, {}), 0.0
    if parser.kind != CATEGORY:
        return parser, 0.0
    # The Good-Turing estimate: the fraction of rows whose category occurs once.
    counts = np.bincount(values.astype(np.intp))
    return parser, np.count_nonzero(counts == 1) / len(values)


def _find_time_column(
    encoding: Encoding, X: Any, reference_values: NDArray
) -> int | None:
    """Return the index of the date column in which `X` most often follows training.

    An event date is later in all new rows, but an expiry or a date of birth in few.
    """
    dates = np.flatnonzero(np.equal(encoding.kinds, "date"))
    dates = dates[~np.isnan(reference_values[:, dates]).all(axis=0)]
    if not len(dates):
        return None
    values = encoding.parse_rows(sample_rows(X, _MAX_REFERENCE_ROWS)).numbers[:, dates]
    last_deciles = np.nanquantile(reference_values[:, dates], 0.9, axis=0)
    return int(dates[np.mean(values > last_deciles, axis=0).argmax()])


def _permute_columns(X: Any, subgroup_indices: list[NDArray]) -> Any:
    """Return X with each column, or group of columns, permuted within subgroups."""
    rng = np.random.default_rng(0)
    n_columns = len(Table(take_rows(X, slice(1))).columns)
    n_groups = min(n_columns, _MAX_PERMUTATIONS)
    permuted = X
    for group in range(1, n_groups):
        permutation = np.empty(count_rows(X), dtype=np.intp)
        for row_indices in subgroup_indices:
            permutation[row_indices] = rng.permutation(row_indices)
        donors = take_rows(X, permutation)
        columns = list(range(group, n_columns, n_groups))
        permuted = replace_columns(permuted, donors, columns)
    return permuted
