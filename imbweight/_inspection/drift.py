"""Compare the distribution of new rows with that of the training rows."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc
from sklearn.utils.validation import check_is_fitted

from .._data import (
    convert_to_table,
    count_rows,
    get_named_column,
    is_column_name,
    take_rows,
)
from .._decisions import count_risks
from .._encoding import MISSING, SHARED, UNSEEN, ColumnProfiles, get_fitted_encoding
from .._model import (
    assume_later_rows,
    find_bagger,
    get_layers,
    select_fitted_columns,
)
from .._warnings import warn_at_caller
from .description import get_input_names, get_training_summary
from .drift_reference import predict_reference_risks, profile_reference
from .subgroups import resolve_subgroups

_RISK_ROW_NAME = "(predicted risk)"
# The conventional threshold of the population stability index.
_MIN_PSI = 0.1
# The family-wise false positive rate of one report.
_SIGNIFICANCE_LEVEL = 0.01


class _DriftRecord(NamedTuple):
    """One row of the report."""

    psi: float = np.nan
    gaps: float = np.nan
    gaps_in_training: float = np.nan
    unseen: float = np.nan
    unseen_in_training: float = np.nan
    drifted: bool = False


@dataclass(frozen=True)
class _DriftInputs:
    """The new rows and their risks, with the training histograms of both.

    Attributes
    ----------
    X : array-like, sparse matrix or table
        The new rows, in the form that `profiles` parses.
    column_names : list
    profiles : ColumnProfiles or None
        None if X has no dense columns.
    risks : list of (ndarray, ndarray)
        Pairs of the new rows' risks and the training histogram of that risk. The risk
        has drifted only if every pair differs.
    excluded_names : set
        The names of the columns that are not compared.
    """

    X: Any
    column_names: list[Hashable]
    profiles: ColumnProfiles | None
    risks: list[tuple[NDArray, NDArray]]
    excluded_names: set[Hashable]


def drift_report(model: Any, X: Any, *, by: Any = None, reference: Any = None) -> Any:
    """Compare each column of new rows, and their predicted risk, with training.

    Parameters
    ----------
    model : classifier
        Any fitted classifier or pipeline. Without `reference`, it must contain a bagger
        or a stack, whose `fit` stored histograms of its training rows.
    X : array-like, sparse matrix or table of shape (n_samples, n_features)
        The new rows.
    by : array-like, table or column name, default=None
        Each row's period or subgroup. Each value gets a separate report.
    reference : array-like, sparse matrix or table, default=None
        The training rows, or other rows of that population, in the same form as `X`.
        The report is then on the input columns and the output of the whole model.

    Returns
    -------
    DataFrame
        One row for each input column (without `reference`, of the bagger or the stack),
        and one for "(predicted risk)", with these columns:

        - ``psi``: the population stability index against the training rows. It is NaN
          for an ignored column, and for a feature that a pipeline derives from a date.
        - ``gaps``, ``unseen``: the fractions of missing values and of unseen
          categories.
        - ``gaps_in_training``, ``unseen_in_training``: those of held-out training rows.
        - ``drifted``: whether ``psi`` is both over 0.1 and statistically significant.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from imbweight import SampleWeightedClassifier
    >>> X, y = make_classification(4000, 4, weights=[0.9], random_state=0)
    >>> model = SampleWeightedClassifier().fit(X[::2], y[::2])
    >>> report = drift_report(model, X[1::2] * [1, 1, 1, 100], reference=X[::2])
    >>> report["drifted"].tolist()[:4]
    [False, False, False, True]
    """
    if not hasattr(model, "fit"):
        raise TypeError(
            f"model must be a fitted classifier; got {type(model).__name__}. Call "
            "drift_report(model, X, reference=X_train)."
        )
    table = convert_to_table(X)
    n_rows = count_rows(table)
    if not n_rows:
        raise ValueError("X must have at least one row; got 0.")
    if is_column_name(by):
        by = get_named_column(table, by, "by")
    subgroup_indices = [np.arange(n_rows)]
    if by is not None:
        subgroups, subgroup_indices = resolve_subgroups(by, n_rows)
    check_is_fitted(model)
    # Risks are compared at one period's intercept, since the period is not drift.
    with assume_later_rows(), warnings.catch_warnings():
        # The report itself shows the missing columns.
        warnings.filterwarnings("ignore", "In all .* rows, the columns")
        if reference is None:
            inputs = _prepare_from_summary(model, X)
        else:
            inputs = _prepare_from_reference(model, X, reference, subgroup_indices)

    if inputs.profiles is None:
        warn_at_caller(
            "drift_report compares only the predicted risk, because the model's input "
            "is a sparse matrix, documents or other rows without dense columns."
        )

    names = [*inputs.column_names, _RISK_ROW_NAME]
    index = pd.Index(names, name="column", tupleize_cols=False)
    if by is None:
        return pd.DataFrame(_compute_records(inputs, None), index)
    reports = [
        pd.DataFrame(_compute_records(inputs, row_indices), index)
        for row_indices in subgroup_indices
    ]
    return pd.concat(reports, keys=subgroups)


def _prepare_from_summary(model: Any, X: Any) -> _DriftInputs:
    """Return the inputs for a comparison with a bagger's stored histograms."""
    bagger, X = find_bagger(model, X)
    if bagger is None:
        raise TypeError(
            "drift_report requires reference, the training rows, unless model contains "
            f"a bagger or a stack; got {type(model).__name__} and reference=None."
        )
    summary = get_training_summary(bagger)
    risk = bagger.predict_proba(X)[:, get_layers(bagger)[0].minority_class]
    risks = [] if summary.risk_counts is None else [(risk, summary.risk_counts)]
    names = get_input_names(model, summary.profiles) if summary.profiles else []
    return _DriftInputs(X, names, summary.profiles, risks, _find_date_features(model))


def _prepare_from_reference(
    model: Any, X: Any, reference: Any, subgroup_indices: list[NDArray]
) -> _DriftInputs:
    """Return the inputs for a comparison with the rows of `reference`."""
    X = select_fitted_columns(model, X)
    reference = select_fitted_columns(model, reference)
    if not count_rows(reference):
        raise ValueError("reference must have at least one row; got 0.")
    risk_pairs = predict_reference_risks(model, X, reference, subgroup_indices)
    risks = [(risk, count_risks(reference_risk)) for risk, reference_risk in risk_pairs]
    profiles = profile_reference(model, X, reference)
    names = [parser.name for parser in profiles.encoding.parsers] if profiles else []
    return _DriftInputs(X, names, profiles, risks, set())


def _find_date_features(model: Any) -> set[Hashable]:
    """Return the names of the features that a `TableEncoder` derives from one date.

    They advance or cycle with the time, so a later batch always differs from training.
    The difference of two dates is stationary, and is not included.
    """
    date_features = set()
    steps = [step for layer in get_layers(model) for step in layer.transformers]
    for step in steps:
        encoding = get_fitted_encoding(step)
        if encoding is None:
            continue
        is_date = np.equal(encoding.kinds, "date")
        sources = encoding.sources
        if step._scaling is not None:
            sources = [sources[feature] for feature in step._scaling.sources]
        for name, columns in zip(step.get_feature_names_out(), sources, strict=True):
            if is_date[list(set(columns))].sum() == 1:
                date_features.add(name)
    return date_features


def _compute_records(
    inputs: _DriftInputs, row_indices: NDArray | None
) -> list[_DriftRecord]:
    """Return the report on the rows at `row_indices`; None selects all rows."""
    alpha = _SIGNIFICANCE_LEVEL / (1 + len(inputs.column_names))  # Bonferroni
    records = []
    profiles = inputs.profiles
    if profiles is not None:
        X = inputs.X if row_indices is None else take_rows(inputs.X, row_indices)
        histograms = profiles.compute_histograms(profiles.encoding.parse_rows(X))
        for column, counts in enumerate(histograms):
            if inputs.column_names[column] in inputs.excluded_names:
                records.append(_DriftRecord())
            else:
                records.append(_compare_column(profiles, column, counts, alpha))

    risk_tests = []
    for risk, training_counts in inputs.risks:
        counts = count_risks(risk if row_indices is None else risk[row_indices])
        risk_tests.append(_test_histograms(counts, training_counts, alpha))
    psi, drifted = min(risk_tests, default=(np.nan, False))
    return [*records, _DriftRecord(psi, drifted=drifted)]


def _compare_column(
    profiles: ColumnProfiles, column: int, counts: NDArray, alpha: float
) -> _DriftRecord:
    """Compare the histogram `counts` of one column with its training histogram."""
    kind = profiles.encoding.kinds[column]
    if kind == "ignored":
        return _DriftRecord()
    training_counts = profiles.counts[column]
    record = _DriftRecord(
        gaps=counts[MISSING] / counts.sum(),
        gaps_in_training=training_counts[MISSING] / training_counts.sum(),
    )
    if kind == "category":
        unseen = counts[UNSEEN] / counts.sum()
        expected_unseen = max(
            profiles.encoding.missing_fractions[1, column],
            training_counts[UNSEEN] / training_counts.sum(),
        )
        record = record._replace(unseen=unseen, unseen_in_training=expected_unseen)
        training_counts = _move_to_unseen(training_counts, min(unseen, expected_unseen))
    if column == profiles.time_column:
        # The time always advances, so only its missing fraction is compared.
        counts = _merge_present_bins(counts)
        training_counts = _merge_present_bins(training_counts)
    elif kind == "date" and column not in profiles.lagged_columns:
        counts = _remove_forward_shift(counts, training_counts)
    psi, drifted = _test_histograms(counts, training_counts, alpha)
    return record._replace(psi=psi, drifted=drifted)


def _merge_present_bins(counts: NDArray) -> NDArray:
    """Return the counts of present and of missing values."""
    return np.array([counts[:MISSING].sum(), counts[MISSING]])


def _remove_forward_shift(counts: NDArray, training_counts: NDArray) -> NDArray:
    """Return `counts` with no quantile later than in training.

    Every date, such as that of a sign-up, advances with the time. Only a shift to
    earlier dates, such as a default of 1900-01-01, is drift.
    """
    cdf = np.cumsum(counts[:UNSEEN])
    training_cdf = np.cumsum(training_counts[:UNSEEN])
    scale = cdf[-1] / training_cdf[-1] if training_cdf[-1] else 0
    upper_cdf = np.maximum(cdf, scale * training_cdf)
    return np.r_[np.diff(upper_cdf, prepend=0), counts[UNSEEN:]]


def _move_to_unseen(counts: NDArray, unseen_fraction: float) -> NDArray:
    """Move counts from the infrequent categories until `unseen_fraction` is unseen."""
    counts = counts.copy()
    n_infrequent = counts[SHARED].sum()
    n_moved = np.clip(unseen_fraction * counts.sum() - counts[UNSEEN], 0, n_infrequent)
    counts[SHARED] *= 1 - n_moved / (n_infrequent or 1)
    counts[UNSEEN] += n_moved
    return counts


def _test_histograms(
    counts: NDArray, training_counts: NDArray, alpha: float
) -> tuple[float, bool]:
    """Return the population stability index, and whether it indicates drift."""
    n_new = counts.sum()
    n_training = training_counts.sum()
    is_nonempty = counts + training_counts > 0
    observed = counts[is_nonempty] / n_new
    expected = training_counts[is_nonempty] / n_training
    # An empty bin counts as half a row of the smaller sample, in both histograms.
    min_fraction = 0.5 / min(n_new, n_training)
    clipped_observed = np.maximum(observed, min_fraction)
    clipped_expected = np.maximum(expected, min_fraction)
    log_ratios = np.log(clipped_observed / clipped_expected)
    psi = float((clipped_observed - clipped_expected) @ log_ratios)

    pooled = (counts + training_counts)[is_nonempty] / (n_new + n_training)
    variances = np.maximum(pooled, 2 * min_fraction) * (1 / n_new + 1 / n_training)
    chi_square = np.sum((observed - expected) ** 2 / variances)
    p_value = chdtrc(max(len(observed) - 1, 1), chi_square)
    return psi, bool(psi > _MIN_PSI and p_value < alpha)
