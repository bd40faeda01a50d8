"""Model a metric at each threshold as the success rate of independent Bernoulli trials.

Weights, groups and dependence within periods reduce the effective number of trials.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, ndtri, stdtrit

from .binary_metrics import Ranking, sum_by_group

_EPSILON = 1e-12
# The minimum number of non-overlapping blocks in the block jackknife.
_MIN_JACKKNIFE_BLOCKS = 5


@dataclass(frozen=True)
class ScoredRows:
    """Held-out rows, with the model's probability of the positive class.

    Attributes
    ----------
    scores, is_positive : ndarray of shape (n_samples,)
    weights : ndarray of shape (n_samples,) or None
    groups : ndarray of shape (n_samples,) or None
        The integer code of each row's entity.
    periods : ndarray of shape (n_samples,) or None
        The integer code of each row's period, in chronological order.
    """

    scores: NDArray
    is_positive: NDArray
    weights: NDArray | None
    groups: NDArray | None
    periods: NDArray | None = None


@dataclass(frozen=True)
class Trials:
    """The binomial model of a metric. Each array has one entry per threshold.

    Attributes
    ----------
    rate : ndarray
        The weighted fraction of successes. For the alert rate, a success is a row that
        is predicted negative.
    expected_rate : ndarray
        The expected rate on new rows. The true rate of a threshold at the `k`-th of `n`
        order statistics is Beta(k, n - k + 1), with mean ``k / (n + 1)``.
    n_effective : ndarray
        The effective sample size.
    failure_weight : ndarray or float
        The mean weight of a failure, relative to that of a success.
    """

    rate: NDArray
    expected_rate: NDArray
    n_effective: NDArray
    failure_weight: NDArray | float = 1.0

    def convert_to_unweighted(self, weighted_rate: NDArray | float) -> NDArray:
        """Return the fraction of successful trials that gives `weighted_rate`."""
        successes = np.multiply(weighted_rate, self.failure_weight)
        return successes / (successes + (1 - weighted_rate))

    def compute_p_values(self, null_rate: float) -> NDArray:
        """Return the one-sided binomial p-values against a rate of `null_rate`."""
        successes = self.convert_to_unweighted(self.rate) * self.n_effective
        successes = np.maximum(successes, _EPSILON)
        failures = np.maximum(self.n_effective - successes, 0)
        return betainc(successes, failures + 1, self.convert_to_unweighted(null_rate))


def count_trials(
    rows: ScoredRows, ranking: Ranking, metric: str, confidence: float | None
) -> Trials:
    """Return the trials of `metric`; with `confidence`, for a later period too."""
    n_rows = len(rows.scores)
    weights = np.ones(n_rows) if rows.weights is None else rows.weights
    successes, totals = _count_successes(rows, ranking, metric, np.ones(n_rows, bool))
    if metric == "precision":
        trials = _count_precision_trials(rows, ranking, weights, successes, totals)
    else:
        rate = successes / totals
        weights = weights * _get_denominator_mask(rows, metric)
        n_trials = np.count_nonzero(weights)
        # Kish's formula. Groups and weights add variance, but do not change the mean.
        group_weights = sum_by_group(weights, rows.groups)
        n_effective = group_weights.sum() ** 2 / (group_weights @ group_weights)
        expected_rate = rate * n_trials / (n_trials + 1)
        trials = Trials(rate, expected_rate, np.full(len(rate), n_effective))
    if confidence is None:
        return trials
    return _adjust_for_periods(trials, rows, ranking, metric, confidence)


def _get_denominator_mask(rows: ScoredRows, metric: str) -> NDArray | bool:
    """Return a mask of the rows that can be in the denominator of `metric`."""
    masks = {"recall": rows.is_positive, "specificity": ~rows.is_positive}
    return masks.get(metric, True)


def _count_successes(
    rows: ScoredRows, ranking: Ranking, metric: str, mask: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the weights of the successes and of all trials, for the rows in `mask`."""
    alerts = ranking.sum_above_thresholds(mask & _get_denominator_mask(rows, metric))
    if metric == "precision":
        return ranking.sum_above_thresholds(mask & rows.is_positive), alerts
    total = alerts[-1]
    successes = alerts if metric == "recall" else total - alerts
    return successes, total


def _count_precision_trials(
    rows: ScoredRows,
    ranking: Ranking,
    weights: NDArray,
    true_positives: NDArray,
    alerts: NDArray,
) -> Trials:
    """Count true and false positives separately, each in units of its mean weight.

    If the majority class was subsampled, one false positive outweighs many true
    positives, and a sample without any has a high variance.
    """

    def compute_mean_weights(mask: NDArray) -> NDArray:
        sums = ranking.sum_above_thresholds(mask)
        squared_sums = ranking.sum_above_thresholds(mask * weights)
        # One pseudo-row with the mean weight of the class defines empty selections.
        pseudo_weight = squared_sums[-1] / sums[-1]
        return (squared_sums + pseudo_weight**2) / (sums + pseudo_weight)

    positive_weights = compute_mean_weights(rows.is_positive)
    negative_weights = compute_mean_weights(~rows.is_positive)
    false_positives = alerts - true_positives
    n_effective = true_positives / positive_weights + false_positives / negative_weights
    if rows.groups is not None:
        # Kish's design effect: the groups' sum of squared weights over the rows'. A row
        # of weight w increases its group's square by w * (w + 2 * preceding weight).
        order = np.lexsort((-rows.scores, rows.groups))
        preceding = np.cumsum(weights[order]) - weights[order]
        group_starts = np.searchsorted(rows.groups[order], rows.groups[order])
        increments = weights.copy()
        increments[order] += 2 * (preceding - preceding[group_starts])
        row_squares = ranking.sum_above_thresholds(weights)
        n_effective *= row_squares / ranking.sum_above_thresholds(increments)
    return Trials(
        rate=true_positives / alerts,
        expected_rate=true_positives / (alerts + negative_weights),
        n_effective=n_effective,
        failure_weight=negative_weights / positive_weights,
    )


def _adjust_for_periods(
    trials: Trials, rows: ScoredRows, ranking: Ranking, metric: str, confidence: float
) -> Trials:
    """Divide `n_effective` by a design effect, from the variance between periods."""
    if rows.periods is None or not np.ptp(rows.periods):
        return trials
    period_codes, periods = np.unique(rows.periods, return_inverse=True)
    n_periods = len(period_codes)
    # The circular block jackknife. A block spans several short periods, because
    # adjacent periods are correlated.
    block_length = max(n_periods // _MIN_JACKKNIFE_BLOCKS, 1)
    degrees_of_freedom = n_periods / block_length - 1
    variance = np.zeros(len(trials.rate))
    for block_start in range(n_periods):
        is_retained = (periods - block_start) % n_periods >= block_length
        successes, totals = _count_successes(rows, ranking, metric, is_retained)
        # If the deleted block contains every trial, the rate is defined as zero.
        rate = successes / np.where(totals > 0, totals, 1)
        variance += (rate - trials.rate) ** 2 * degrees_of_freedom / n_periods

    # Compare with the binomial variance in logit scale, which class weights only shift.
    logit_slope = np.maximum(trials.rate * (1 - trials.rate), _EPSILON)
    unweighted_rate = trials.convert_to_unweighted(trials.rate)
    information = trials.n_effective * unweighted_rate * (1 - unweighted_rate)
    excess_variance = np.maximum(variance / logit_slope**2 * information - 1, 0)
    # The excess counts twice, because the later period varies too. It is estimated from
    # few periods, hence Student's t.
    level = max(confidence, 0.6)  # Both quantiles are 0 at 0.5.
    inflation = 2 * (stdtrit(degrees_of_freedom, level) / ndtri(level)) ** 2
    design_effect = 1 + inflation * excess_variance
    return replace(trials, n_effective=trials.n_effective / design_effect)
