"""Evaluate a fit on its held-out rows: scores, intervals and column importances."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._calibration import (
    CalibrationSample,
    Calibrator,
    OutOfBagScores,
    select_scored_rows,
)
from .._data import is_array, is_dense_matrix, is_numeric, take_rows
from .._decisions import SCORES, Ranking, compute_score_intervals, count_risks
from .._meta import are_probabilities
from .._model import (
    Ensemble,
    PeriodShift,
    Step,
    TrainingSummary,
    apply_steps,
    get_member_sources,
)
from .._splitting import N_FOLDS
from .context import TrainingContext

Intervals = dict[str, tuple[float, float, float]]

# Each held-out row trains the other folds' members, so the folds' errors are
# correlated, and intervals that assume independent rows are too narrow.
_INTERVAL_INFLATION = 1.2
# Within the bounds on rows, permuting all columns costs this many passes over the
# calibration sample, each with one fold's members.
_PERMUTATION_PASSES = 6
_PERMUTATION_ROW_BOUNDS = 100, 3000
_BLOCK_VALUE_COUNT = 2**21


def summarize_fit(
    context: TrainingContext,
    calibrator: Calibrator,
    shift: PeriodShift | None,
    sample: CalibrationSample | None,
    scores: list[OutOfBagScores],
    importances: NDArray | None,
) -> TrainingSummary:
    """Return the summary of the ensembles that gave `scores` for `sample`.

    `sample` is None, and `scores` is empty, if no rows were held out.
    """
    target = context.training_set.target
    intervals: Intervals = dict.fromkeys(SCORES, (np.nan, np.nan, np.nan))
    risk_counts = None
    if sample is not None:
        intervals, risk_counts = _evaluate_held_out(
            context, calibrator, shift, sample, scores
        )
    direction = 1 if target.minority_class else -1
    holds_out = context.folds.holds_out
    return TrainingSummary(
        held_out_by=context.split_groups.description if holds_out else "nothing",
        n_rows=len(target.codes),
        n_events=int(np.count_nonzero(target.codes == target.minority_class)),
        fingerprint=context.fingerprint,
        profiles=context.profiles,
        scores=intervals,
        risk_counts=risk_counts,
        importances=importances,
        constraints={
            column: sign * direction for column, sign in context.constraints.items()
        },
        inferences=context.inferences,
    )


def _evaluate_held_out(
    context: TrainingContext,
    calibrator: Calibrator,
    shift: PeriodShift | None,
    sample: CalibrationSample,
    scores: list[OutOfBagScores],
) -> tuple[Intervals, NDArray]:
    """Return the minority class's scores with intervals, and a histogram of risks."""
    target = context.training_set.target
    minority = target.minority_class
    rows, codes, weights = select_scored_rows(scores, sample, target.prior)
    held_out = calibrator.predict_proba([part.held_out[:, rows] for part in scores])
    out_of_bag = calibrator.predict_proba([part.out_of_bag[:, rows] for part in scores])
    groups = context.split_groups.largest
    if groups is not None:
        groups = groups[sample.rows[rows]]

    is_positive = codes == minority
    risks = out_of_bag[:, minority]
    intervals = compute_score_intervals(
        is_positive, held_out[:, minority], weights, groups
    )
    intervals = _extend_to_full_ensemble(intervals, risks, weights, is_positive)
    if shift is not None and context.periods is not None:
        training_rows = sample.rows[rows]
        # Only the last fold was encoded and scored without any later label.
        row_folds = context.folds.row_folds[training_rows]
        is_last = row_folds == row_folds[is_positive].max(initial=0)
        entities = context.split_groups.groups
        last_intervals = compute_score_intervals(
            is_positive[is_last],
            held_out[is_last, minority],
            weights[is_last],
            None if entities is None else entities[training_rows[is_last]],
        )
        intervals = _extend_to_include(intervals, last_intervals)
        if not context.training_set.time.is_given:
            # If the date is only an attribute, new rows fall into the same periods.
            bound_shift = replace(shift, periods=context.periods.indices[training_rows])
            shifted_risks = bound_shift.apply(held_out.T)[minority]
            shifted = compute_score_intervals(is_positive, shifted_risks, weights)
            values = {name: (v, v, v) for name, (v, _, _) in shifted.items()}
            intervals = _extend_to_include(intervals, values)
        risks = shift.apply(out_of_bag.T)[minority]
    effective_weights = weights * weights.sum() / (weights @ weights)
    return intervals, count_risks(risks, effective_weights)


def _extend_to_include(intervals: Intervals, others: Intervals) -> Intervals:
    """Return `intervals` with bounds that include those of `others`, unless NaN."""
    extended = {}
    for name, (value, lower, upper) in intervals.items():
        _, other_lower, other_upper = others[name]
        # In this order of arguments, a NaN in `others` is ignored.
        extended[name] = value, min(lower, other_lower), max(upper, other_upper)
    return extended


def _extend_to_full_ensemble(
    intervals: Intervals, risks: NDArray, weights: NDArray, is_positive: NDArray
) -> Intervals:
    """Extend each interval toward the expected score of the full ensemble.

    A held-out risk uses a fifth of the members, so it ranks worse than `predict_proba`.
    Negative rows also have out-of-bag `risks` from nearly all members. If those are
    calibrated, their odds give the expected number of positives at each such row.
    """
    negative_risks = np.minimum(risks[~is_positive], 1 - 1e-6)
    negative_weights = weights[~is_positive]
    positive_weights = negative_weights * negative_risks / (1 - negative_risks)
    positive_weights *= weights[is_positive].sum() / max(positive_weights.sum(), 1e-300)
    implied = compute_score_intervals(
        np.arange(2 * len(negative_risks)) < len(negative_risks),
        np.tile(negative_risks, 2),
        np.r_[positive_weights, negative_weights],
    )
    extended = {}
    for name, (value, lower, upper) in intervals.items():
        difference = np.nan_to_num(implied[name][0] - value)
        lower = value + _INTERVAL_INFLATION * (lower - value)
        upper = value + _INTERVAL_INFLATION * (upper - value)
        if name == "relative_log_loss":
            lower += min(difference, 0)
        else:
            upper = np.minimum(upper + max(difference, 0), 1)
        extended[name] = float(value), float(np.maximum(lower, 0)), float(upper)
    return extended


def predict_out_of_bag(
    steps: list[Step], means: NDArray, context: TrainingContext
) -> tuple[NDArray, float]:
    """Return the probabilities of the user's rows from held-out `means`, and their AUC.

    The probabilities are NaN for a row that no member held out.
    """
    training_set = context.training_set
    rows = np.flatnonzero(~np.isnan(means[0]))
    if context.periods is not None and isinstance(steps[-1], PeriodShift):
        steps = [*steps[:-1], replace(steps[-1], periods=context.periods.indices[rows])]
    proba = apply_steps(steps, means[:, rows])
    target = training_set.target.take(rows)
    # With two classes, both have the same ROC AUC.
    codes = np.flatnonzero(target.totals) if len(target.classes) > 2 else [1]
    areas = [
        Ranking(proba[:, code], target.weights)
        .compute_operating_points(target.codes == code)
        .compute_roc_auc()
        for code in codes
    ]
    # The extra last row stays NaN, for the inverse indices that are -1.
    padded = np.full((means.shape[1] + 1, len(means)), np.nan)
    padded[rows] = proba
    inverse_indices = training_set.inverse_indices
    all_proba = padded[:-1] if inverse_indices is None else padded[inverse_indices]
    return all_proba, float(np.mean(areas))


def compute_permutation_importances(
    ensemble: Ensemble,
    X: Any,
    context: TrainingContext,
    sample: CalibrationSample,
    shift: PeriodShift | None,
) -> NDArray | None:
    """Return how much permuting each column lowers held-out rows' true-class scores.

    The classes are weighted equally, and the importances sum to 1. The result is None
    if the members' input `X` is not a dense numeric matrix.
    """
    predictor = ensemble.predictor
    folds = context.folds
    first_row = predictor.prepare_input(take_rows(X, sample.rows[:1]))
    if not (
        is_array(first_row) and is_dense_matrix(first_row) and is_numeric(first_row)
    ):
        return None
    column_features = _group_features_by_column(ensemble, first_row.shape[1])
    n_columns = len(column_features)

    n_rows = np.clip(
        _PERMUTATION_PASSES * len(sample.rows) // n_columns, *_PERMUTATION_ROW_BOUNDS
    )
    is_held_out = folds.row_folds[sample.rows] < min(N_FOLDS, predictor.n_members)
    indices = _draw_balanced_indices(sample.codes, sample.weights * is_held_out, n_rows)
    rows = sample.rows[indices]
    codes = sample.codes[indices]
    features = predictor.prepare_input(take_rows(X, rows))
    # The rows are sorted by class. Values from another class double the signal of a
    # random permutation, for the same variance.
    replacements = np.roll(features, n_rows // 2, axis=0)

    # Hard members are excluded, since their scores for easy rows can be inverted.
    uniform_members = range(ensemble.n_uniform or predictor.n_members)
    losses = np.empty((n_columns, n_rows))
    means = np.empty((n_rows, predictor.n_classes))
    for fold in np.unique(folds.row_folds[rows]).tolist():
        in_fold = np.flatnonzero(folds.row_folds[rows] == fold)
        members = folds.select_members(fold, uniform_members)
        original = features[in_fold]
        replacement = replacements[in_fold]
        label_index = np.arange(len(in_fold)), codes[in_fold]
        means[in_fold] = predictor.predict_mean(original, members)
        baseline = means[in_fold][label_index]
        # Several columns are scored in one call, each in its own copy of the rows.
        n_copies = min(_BLOCK_VALUE_COUNT // original.size + 1, n_columns)
        copies = np.tile(original, (n_copies, 1, 1))
        for columns in gen_batches(n_columns, n_copies):
            pairs = list(zip(copies, column_features[columns], strict=False))
            for copy, feature_indices in pairs:
                copy[:, feature_indices] = replacement[:, feature_indices]
            stacked = copies[: len(pairs)].reshape(-1, original.shape[1])
            scores = predictor.predict_mean(stacked, members)
            scores = scores.reshape(len(pairs), len(in_fold), -1)
            losses[columns, in_fold] = baseline - scores[:, *label_index]
            for copy, feature_indices in pairs:
                copy[:, feature_indices] = original[:, feature_indices]

    has_proba = predictor.has_proba and are_probabilities(means)
    if has_proba and shift and shift.column is not None and context.periods:
        periods = context.periods.indices[rows]
        losses[shift.column] += _compute_period_losses(shift, means, codes, periods)

    # Subtracting one standard error puts an uninformative column at or near 0.
    standard_errors = losses.std(axis=1) / np.sqrt(n_rows)
    lower_bounds = np.maximum(losses.mean(axis=1) - standard_errors, 0)
    return lower_bounds / (lower_bounds.sum() or 1)


def _compute_period_losses(
    shift: PeriodShift, means: NDArray, codes: NDArray, periods: NDArray
) -> NDArray:
    """Return how much permuting the periods lowers the shifted true-class scores."""
    label_index = codes, np.arange(len(codes))
    permuted_periods = np.roll(periods, len(periods) // 2)
    original = replace(shift, periods=periods).apply(means.T)
    permuted = replace(shift, periods=permuted_periods).apply(means.T)
    return original[label_index] - permuted[label_index]


def _group_features_by_column(ensemble: Ensemble, n_features: int) -> list[list[int]]:
    """Return the indices of the members' features that depend on each column of X."""
    sources = get_member_sources(ensemble.encoding, ensemble.scaling)
    if ensemble.encoding is None or sources is None:
        return [[index] for index in range(n_features)]
    column_features: list[list[int]] = [[] for _ in ensemble.encoding.parsers]
    for feature_index, columns in enumerate(sources):
        for column in columns:
            column_features[column].append(feature_index)
    return column_features


def _draw_balanced_indices(codes: NDArray, weights: NDArray, size: int) -> NDArray:
    """Draw indices with replacement, equally from each class, sorted by class."""
    probabilities = weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes]
    rng = np.random.default_rng(0)
    indices = rng.choice(len(codes), size, p=probabilities / probabilities.sum())
    return indices[codes[indices].argsort(kind="stable")]
