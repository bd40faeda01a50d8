"""Choose the decision threshold that meets a target on new rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from .._warnings import warn_at_caller
from .binary_metrics import OperatingPoints, Ranking
from .trials import ScoredRows, Trials, count_trials

METRICS = ("recall", "precision", "alert_rate", "specificity")
_DENOMINATOR_NAMES = {
    "recall": "events",
    "precision": "alerts",
    "alert_rate": "rows",
    "specificity": "negative rows",
}
# Sums of weights have rounding error, and 8 of 10 must meet a target of 0.8.
_TOLERANCE = 1e-12
# Among a few alerts, sampling noise often gives some threshold a high precision. So
# even with `confidence=None`, it must significantly exceed a fraction of the target.
_PRECISION_CONFIDENCE = 0.95
_PRECISION_TARGET_FRACTION = 0.85
# The typical number of sequences in `_run_fallback_procedure`.
_TYPICAL_N_SEQUENCES = 4


class ThresholdChoice(NamedTuple):
    """A threshold, and the estimate of each of `METRICS` on new rows."""

    threshold: float
    achieved: dict[str, float]


def choose_threshold(
    rows: ScoredRows, metric: str, target: float, confidence: float | None
) -> ThresholdChoice:
    """Return the best threshold that meets a target.

    Parameters
    ----------
    rows : ScoredRows
        The held-out rows.
    metric : str
        One of `METRICS`.
    target : float
        The upper bound of the alert rate, or the lower bound of another metric.
    confidence : float or None
        The probability with which the target must hold. None meets it in expectation.

    Returns
    -------
    ThresholdChoice

    Raises
    ------
    ValueError
        If no threshold reaches the target, or the rows are too few to establish that.
    """
    ranking = Ranking(rows.scores, rows.weights)
    points = ranking.compute_operating_points(rows.is_positive)
    trials = count_trials(rows, ranking, metric, confidence)
    min_rate = _convert_rate(metric, target)
    if trials.rate.max() < min_rate - _TOLERANCE:
        raise ValueError(
            f"No threshold reaches {metric}={target} on the held-out rows. The best "
            f"attainable {metric} is {_convert_rate(metric, trials.rate.max()):.6g}."
        )

    null_rate, alpha = _get_null_hypothesis(metric, min_rate, confidence)
    if confidence is None:
        is_significant: NDArray | bool = True
        if metric == "precision":
            is_significant = trials.compute_p_values(null_rate) <= alpha
        is_valid = _test_expected_rate(metric, trials, min_rate, is_significant)
    elif metric == "precision":
        # With calibrated scores, no higher alert rate can have the target precision.
        max_alert_rate = np.average(rows.scores, weights=rows.weights) / min_rate
        n_feasible = int(np.sum(points.alert_rate <= max_alert_rate))
        is_valid = _run_fallback_procedure(trials, min_rate, 1 - confidence, n_feasible)
    else:
        # These metrics are monotonic in the threshold, so fixed-sequence testing starts
        # at the most conservative threshold and stops at the first failure.
        order = slice(None, None, -1 if metric == "recall" else 1)
        is_significant = trials.compute_p_values(null_rate)[order] <= alpha
        is_valid = np.logical_and.accumulate(is_significant)[order]
    if not is_valid.any():
        raise ValueError(_format_sample_size_error(metric, target, confidence, trials))

    index = _select_best_index(points, metric, np.flatnonzero(is_valid))
    achieved = {name: float(getattr(points, name)[index]) for name in METRICS}
    expected_rate = float(trials.expected_rate[index])
    if metric == "precision":
        p_value = trials.compute_p_values(null_rate).min()
        expected_rate = _correct_selection_bias(expected_rate, min_rate, p_value, alpha)
        # The same bias is in the true positives of the other metrics.
        excess = (achieved["precision"] - expected_rate) * achieved["alert_rate"]
        prevalence = points.precision[-1]
        achieved["recall"] -= float(excess / prevalence)
        achieved["specificity"] -= float(excess / (1 - prevalence))
    if min_rate > 0:  # An alert rate of 1 is met exactly.
        achieved[metric] = _convert_rate(metric, expected_rate)
    return ThresholdChoice(_compute_midpoint(points.thresholds, index), achieved)


def combine_choices(
    populations: list[ScoredRows], choices: list[ThresholdChoice], metric: str
) -> tuple[ThresholdChoice, list[float]]:
    """Return the threshold that meets a target in each of several populations.

    Parameters
    ----------
    populations : list of ScoredRows
        The held-out rows, scored for each population.
    choices : list of ThresholdChoice
        The result of `choose_threshold` for each.
    metric : str
        The metric of the target.

    Returns
    -------
    choice : ThresholdChoice
        The strictest threshold, with the worst value of each metric.
    alert_rates : list of float
        The alert rate of each population at that threshold.
    """
    select_strictest = min if metric == "recall" else max
    threshold = select_strictest(choice.threshold for choice in choices)
    estimates = [
        choice.achieved
        if choice.threshold == threshold
        else _evaluate_threshold(rows, threshold)
        for rows, choice in zip(populations, choices, strict=True)
    ]
    achieved = {}
    for name in METRICS:
        select_worst = np.nanmax if name == "alert_rate" else np.nanmin
        achieved[name] = float(select_worst([metrics[name] for metrics in estimates]))
    alert_rates = [metrics["alert_rate"] for metrics in estimates]
    return ThresholdChoice(threshold, achieved), alert_rates


def _evaluate_threshold(rows: ScoredRows, threshold: float) -> dict[str, float]:
    """Return the observed value of each of `METRICS` at `threshold`."""
    points = Ranking(rows.scores, rows.weights).compute_operating_points(
        rows.is_positive
    )
    index = np.count_nonzero(points.thresholds >= threshold) - 1
    if index < 0:
        return {"recall": 0, "precision": np.nan, "alert_rate": 0, "specificity": 1}
    return {name: float(getattr(points, name)[index]) for name in METRICS}


def _convert_rate(metric: str, value: float) -> float:
    """Convert a value of `metric` to the success rate of its trials, or back."""
    return 1 - value if metric == "alert_rate" else value


def _compute_midpoint(thresholds: NDArray, index: int) -> float:
    """Return the midpoint to the next lower score, which is robust to rounding."""
    if index + 1 == len(thresholds):
        return 0.0
    upper, lower = thresholds[index : index + 2].tolist()
    midpoint = (upper + lower) / 2
    return upper if midpoint == lower else midpoint


def _get_null_hypothesis(
    metric: str, min_rate: float, confidence: float | None
) -> tuple[float, float]:
    """Return the rate under the null hypothesis, and one test's significance level."""
    if confidence is None:
        return _PRECISION_TARGET_FRACTION * min_rate, 1 - _PRECISION_CONFIDENCE
    n_sequences = _TYPICAL_N_SEQUENCES if metric == "precision" else 1
    return min_rate, (1 - confidence) / n_sequences


def _test_expected_rate(
    metric: str, trials: Trials, min_rate: float, is_significant: NDArray | bool
) -> NDArray:
    """Return a mask of the thresholds whose expected rate is at least `min_rate`."""
    is_valid = trials.expected_rate >= min_rate - _TOLERANCE
    if is_valid.any():
        return is_valid & is_significant
    # Only the observed rate meets the target, so fall back to its maximum.
    is_valid = (trials.rate >= trials.rate.max() - _TOLERANCE) & is_significant
    if is_valid.any():
        n_trials = trials.n_effective[is_valid].max()
        warn_at_caller(
            f"{n_trials:.0f} held-out {_DENOMINATOR_NAMES[metric]} are too few to meet "
            f"{metric}={_convert_rate(metric, min_rate):g} on average. achieved_ has "
            "the expected value."
        )
    return is_valid


def _run_fallback_procedure(
    trials: Trials, min_rate: float, alpha: float, n_feasible: int
) -> NDArray:
    """Test decreasing thresholds at a family-wise error rate of `alpha`.

    A fixed sequence stops at its first failure, and the highest thresholds have too few
    alerts to pass. So `alpha` is divided between several sequences, which start at
    predetermined sample sizes among the first `n_feasible` thresholds. A sequence
    without a failure passes its level to the next (Wiens's fallback procedure).
    """
    p_values = trials.compute_p_values(min_rate)
    # The first sequence starts where a sample without failures is significant, and each
    # further sequence at three times as many trials.
    null_rate = np.minimum(trials.convert_to_unweighted(min_rate), 1 - _TOLERANCE)
    min_trials = np.maximum(np.log(alpha / _TYPICAL_N_SEQUENCES) / np.log(null_rate), 5)
    multiples = np.maximum.accumulate(trials.n_effective / min_trials)
    starts = np.unique(np.searchsorted(multiples, 3.0 ** np.arange(12)))
    starts = starts[: max(np.searchsorted(starts, n_feasible), 1)]
    level = 0.0
    is_valid = np.zeros(len(p_values), dtype=bool)
    for start, stop in zip(starts, [*starts[1:], len(is_valid)], strict=True):
        level += alpha / len(starts)
        is_valid[start:stop] = np.logical_and.accumulate(p_values[start:stop] <= level)
        if not is_valid[start:stop].all():
            level = 0.0
    return is_valid


def _correct_selection_bias(
    precision: float, target: float, p_value: float, alpha: float
) -> float:
    """Shrink an estimated precision towards `target`, to correct the winner's curse.

    A marginally significant estimate is biased upward, and is replaced by the target.
    One that is three standard errors beyond the critical value is unchanged.
    """
    z_margin = max(ndtri(alpha) - ndtri(p_value), 0)
    shrinkage = np.exp(-(z_margin**2) / 2)
    return float(precision - max(precision - target, 0) * shrinkage)


def _select_best_index(
    points: OperatingPoints, metric: str, valid_indices: NDArray
) -> int:
    """Return the index of the best threshold among those that meet the target."""
    if metric == "recall":
        # Minimize the false positives, then maximize the true positives.
        min_false_positives = points.false_positives[valid_indices[0]]
        return (
            int(points.false_positives.searchsorted(min_false_positives, "right")) - 1
        )
    if metric == "precision":
        return int(valid_indices[points.true_positives[valid_indices].argmax()])
    return int(valid_indices[-1])


def _format_sample_size_error(
    metric: str, target: float, confidence: float | None, trials: Trials
) -> str:
    """Return a message with the actual and the required number of trials."""
    min_rate = _convert_rate(metric, target)
    null_rate, alpha = _get_null_hypothesis(metric, min_rate, confidence)
    index = np.lexsort((-trials.rate, trials.compute_p_values(null_rate)))[0]
    n_actual = trials.n_effective[index]

    # Test the most significant threshold's rate at sample sizes up to about 1e9.
    sample_sizes = np.unique(np.ceil(1.01 ** np.arange(2100)))
    scaled_trials = replace(
        trials,
        rate=trials.rate[index],
        n_effective=sample_sizes,
        failure_weight=np.broadcast_to(trials.failure_weight, len(trials.rate))[index],
    )
    is_significant = scaled_trials.compute_p_values(null_rate) <= alpha
    sufficient_sizes = sample_sizes[is_significant & (sample_sizes > n_actual)]
    requirement = "no sample size is sufficient at the observed rate"
    if len(sufficient_sizes):
        requirement = f"about {sufficient_sizes[0]:.0f} are required"
        if metric == "precision":
            event_fraction = scaled_trials.convert_to_unweighted(scaled_trials.rate)
            n_events = np.ceil(sufficient_sizes[0] * event_fraction)
            requirement += f", including {n_events:.0f} events"
    criterion = "beyond sampling error" if confidence is None else f"with {confidence=}"
    return (
        f"{metric}={target} cannot be established {criterion}: the held-out rows have "
        f"{n_actual:.0f} independent {_DENOMINATOR_NAMES[metric]}, and {requirement}. "
        "Give more rows, or relax the target."
    )
