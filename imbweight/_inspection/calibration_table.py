"""Tabulate the calibration of predicted probabilities, by class and subgroup."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .._data import Target, encode_groups, factorize, get_column_names, make_target
from .._decisions import check_proba
from .calibration_measures import METRIC_NAMES, BinaryPredictions
from .scores import check_default_positive_class
from .subgroups import resolve_subgroups


def calibration_report(
    y_true: ArrayLike,
    proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    by: Any = None,
) -> Any:
    """Measure the calibration and ranking of each class, one against the rest.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels of rows that the model was not trained on.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Predicted probabilities. One column is taken as the second of two classes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column; None is a table's column names, if they are the
        labels, or else the sorted labels of `y_true`.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights, in any unit.
    groups : array-like of shape (n_samples,), default=None
        The entity that each row belongs to. The intervals then account for the
        dependence between the rows of an entity.
    by : array-like of shape (n_samples,), table or list of columns, default=None
        Each row's subgroup or period. Each value, or combination of values, gets a
        separate report, as do missing values.

    Returns
    -------
    DataFrame
        One row for each class, or for each subgroup and class, with these columns:

        - ``events``: the number of rows of the class.
        - ``observed``, ``predicted``, ``predicted_over_observed``: mean risks.
        - ``slope``: of a logistic regression of the outcome on the predicted
          log-odds. It is 1 for calibrated probabilities, and under 1 if too extreme.
        - ``intercept``: of that regression with the slope fixed at 1 (calibration in
          the large). It is 0 for calibrated probabilities, and under 0 if too high.
        - ``roc_auc``, ``average_precision``: the quality of the ranking.
        - ``_low`` and ``_high`` after the last five names: their 95% intervals.
        - ``log_loss``, ``brier``, and ``relative_log_loss``, ``relative_brier``: the
          same, divided by that of predicting the base rate.
        - ``brier_own_rows``: the Brier score among rows of that class.

    Examples
    --------
    >>> report = calibration_report([0, 0, 0, 1, 0, 1], [0.5, 0.5, 0.5, 0.5, 0.9, 0.9])
    >>> float(report.loc[1, "predicted_over_observed"].round(2))
    1.9
    """
    target = make_target(y_true, sample_weight, complete=False)
    if labels is None:
        labels = _get_column_labels(proba, target.classes)
    if labels is not None:
        unique_labels, label_codes = factorize(labels, "labels")
        if len(unique_labels) < len(label_codes):
            raise ValueError(f"labels must name each class once; got {labels!r}.")
        target = target.align_classes(unique_labels[label_codes])

    proba = np.asarray(proba, dtype=np.float64)
    if proba.ndim == 1:
        if labels is None:
            check_default_positive_class(target, "labels=[negative, positive]")
        proba = np.c_[1 - proba, proba]
    proba = check_proba(proba)
    expected_shape = len(target.codes), len(target.classes)
    if proba.shape != expected_shape:
        raise ValueError(
            f"proba must have shape {expected_shape}, the numbers of rows and classes; "
            f"got {proba.shape}. If y_true lacks a class, give labels."
        )

    group_codes = encode_groups(groups, len(proba))
    index = pd.Index(target.classes, name="class")
    subgroup_indices = [np.arange(len(proba))]
    if by is not None:
        subgroups, subgroup_indices = resolve_subgroups(by, len(proba))
        repeated = subgroups.repeat(len(index))
        levels = [repeated.get_level_values(level) for level in range(repeated.nlevels)]
        class_level = index[np.tile(np.arange(len(index)), len(subgroups))]
        index = pd.MultiIndex.from_arrays([*levels, class_level])
    records = [
        record
        for row_indices in subgroup_indices
        for record in _compute_class_metrics(target, proba, group_codes, row_indices)
    ]
    report = pd.DataFrame(records, index=index, columns=METRIC_NAMES, dtype=float)
    return report.astype({"events": int})


def _get_column_labels(proba: ArrayLike, classes: NDArray) -> list[Any] | None:
    """Return the column names of `proba`, if they are strings that name all classes."""
    names = list(get_column_names(proba, ()))
    has_strings = any(isinstance(name, str) for name in names)
    return names if has_strings and set(names) >= set(classes.tolist()) else None


def _compute_class_metrics(
    target: Target, proba: NDArray, groups: NDArray | None, row_indices: NDArray
) -> list[dict[str, float]]:
    """Return the metrics of each class, on the rows at `row_indices`."""
    weights = np.ones(len(row_indices))
    if target.weights is not None:
        row_indices = row_indices[target.weights[row_indices] > 0]
        if not len(row_indices):
            return [{"events": 0}] * len(target.classes)
        weights = target.weights[row_indices] / target.weights[row_indices].mean()
    if groups is not None:
        groups = factorize(groups[row_indices], "groups")[1]
    codes = target.codes[row_indices]
    return [
        BinaryPredictions(
            codes == class_index, np.minimum(risk[row_indices], 1), weights, groups
        ).compute_metrics()
        for class_index, risk in enumerate(proba.T)
    ]
