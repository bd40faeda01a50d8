"""Metrics of a binary classifier's scores: at each threshold, and with 95% intervals.

The intervals come from influence functions. A row's influence is the first-order change
in a metric that is due to its weight. The squared influences of independent rows, or of
groups, sum to the metric's variance (the infinitesimal jackknife; for ROC AUC, DeLong's
method).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, expit, logit, stdtrit

# The log-odds at which `count_risks` has its bins.
_LOG_ODDS_GRID = np.arange(-16.0, 17.0)
SCORES = ("roc_auc", "average_precision", "relative_log_loss")
# A continuity correction, in false positives. 0.5 makes the intervals too wide.
_FALSE_POSITIVE_CORRECTION = 0.25
_EPSILON = np.finfo(np.float64).eps

# A point estimate, and the lower and upper bounds of its 95% interval.
type Interval = tuple[float, float, float]


class Ranking:
    """Rows sorted by decreasing score, with each distinct score as a threshold.

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        Higher for the rows that are more likely to be positive.
    weights : ndarray of shape (n_samples,), default=None
        Sample weights. Rows with a weight of zero are excluded.

    Attributes
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores, in decreasing order. A row is predicted positive if
        ``score >= threshold``.
    """

    def __init__(self, scores: NDArray, weights: NDArray | None = None) -> None:
        order = np.argsort(scores)[::-1]
        self._order = order if weights is None else order[weights[order] > 0]
        self._weights = None if weights is None else weights[self._order]
        sorted_scores = scores[self._order]
        is_last_tie = sorted_scores[1:] != sorted_scores[:-1]
        self._last_indices = np.r_[np.flatnonzero(is_last_tie), len(sorted_scores) - 1]
        self.thresholds = sorted_scores[self._last_indices]

    def sum_above_thresholds(self, values: NDArray) -> NDArray:
        """Return the weighted sum of `values` over the rows at or above each one."""
        sorted_values = values[self._order]
        if self._weights is not None:
            sorted_values = sorted_values * self._weights
        return np.cumsum(sorted_values, dtype=np.float64)[self._last_indices]

    def get_threshold_indices(self) -> NDArray:
        """Return each row's index in `thresholds`. All weights must be positive."""
        indices = np.empty(len(self._order), dtype=np.intp)
        tie_counts = np.diff(self._last_indices, prepend=-1)
        indices[self._order] = np.repeat(np.arange(len(tie_counts)), tie_counts)
        return indices

    def compute_operating_points(self, is_positive: NDArray) -> OperatingPoints:
        """Return the weighted true and false positives at each threshold."""
        true_positives = self.sum_above_thresholds(is_positive)
        false_positives = self.sum_above_thresholds(~is_positive)
        if not (true_positives[-1] and false_positives[-1]):
            raise ValueError(
                "The scored rows must include both positive and negative rows; got "
                f"total weights of {true_positives[-1]:g} and {false_positives[-1]:g}."
            )
        return OperatingPoints(self.thresholds, true_positives, false_positives)


@dataclass(frozen=True)
class OperatingPoints:
    """The confusion counts of ``score >= threshold``, for decreasing thresholds.

    Attributes
    ----------
    thresholds, true_positives, false_positives : ndarray of shape (n_thresholds,)
        The last threshold predicts every row positive.
    """

    thresholds: NDArray
    true_positives: NDArray
    false_positives: NDArray

    @property
    def recall(self) -> NDArray:
        """The fraction of positive rows that are predicted positive."""
        return self.true_positives / self.true_positives[-1]

    @property
    def specificity(self) -> NDArray:
        """The fraction of negative rows that are predicted negative."""
        return 1 - self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> NDArray:
        """The fraction of predicted positives that are positive."""
        return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def alert_rate(self) -> NDArray:
        """The fraction of all rows that are predicted positive."""
        predicted_positives = self.true_positives + self.false_positives
        return predicted_positives / predicted_positives[-1]

    def compute_roc_auc(self) -> float:
        """Return the area under the ROC curve, by the trapezoidal rule."""
        recall = np.r_[0, self.recall]
        step_widths = -np.diff(self.specificity, prepend=1)
        return float(step_widths @ (recall[1:] + recall[:-1]) / 2)

    def compute_average_precision(self) -> float:
        """Return the mean precision over the positive rows."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def compute_score_intervals(
    is_positive: NDArray,
    risk: NDArray,
    weights: NDArray | None = None,
    groups: NDArray | None = None,
) -> dict[str, Interval]:
    """Return each of `SCORES` as (value, low, high), with a 95% interval.

    Parameters
    ----------
    is_positive : ndarray of shape (n_samples,)
        Whether each row belongs to the positive class.
    risk : ndarray of shape (n_samples,)
        The predicted probability of that class.
    weights : ndarray of shape (n_samples,), default=None
        Sampling weights, in any unit.
    groups : ndarray of shape (n_samples,), default=None
        Non-negative integer codes. Rows of one group need not be independent.

    Returns
    -------
    dict
        All values are NaN unless both classes occur and every risk is finite. An
        interval is NaN if its variance cannot be estimated: one class occurs in a
        single row or group, or the ranking is perfect.
    """
    is_positive = np.asarray(is_positive, bool)
    risk = np.asarray(risk, np.float64)
    weights = np.ones(len(risk)) if weights is None else np.asarray(weights, np.float64)
    has_weight = weights > 0
    if not has_weight.all():
        groups = None if groups is None else groups[has_weight]
        is_positive = is_positive[has_weight]
        risk = risk[has_weight]
        weights = weights[has_weight]
    if is_positive.all() or not is_positive.any() or not np.isfinite(risk).all():
        return dict.fromkeys(SCORES, (np.nan, np.nan, np.nan))

    intervals = {}
    with np.errstate(all="ignore"):
        weights = weights / weights.sum()
        ranking = Ranking(risk, weights)
        points = ranking.compute_operating_points(is_positive)
        indices = ranking.get_threshold_indices()
        n_groups = count_minority_groups(is_positive, groups)

        def compute_margin(gradient: NDArray) -> np.float64:
            influence = weights * gradient
            return np.float64(compute_margin_of_error(influence, groups, n_groups))

        value, gradient = _differentiate_roc_auc(points, indices, is_positive)
        intervals["roc_auc"] = _compute_logit_interval(
            value, compute_margin(gradient), value
        )

        value, gradient = _differentiate_average_precision(points, indices, is_positive)
        intervals["average_precision"] = _compute_logit_interval(
            value, compute_margin(gradient), _compute_corrected_precision(points)
        )

        value, gradient = _differentiate_relative_log_loss(is_positive, risk, weights)
        factor = np.exp(compute_margin(gradient) / value)
        intervals["relative_log_loss"] = (
            value,
            float(value / factor),
            float(value * factor),
        )
    return intervals


def count_minority_groups(is_positive: NDArray, groups: NDArray | None) -> int:
    """Return the number of groups, or rows, that contain the less frequent class."""
    n_positive = np.count_nonzero(sum_by_group(is_positive, groups))
    n_negative = np.count_nonzero(sum_by_group(~is_positive, groups))
    return int(min(n_positive, n_negative))


def sum_by_group(values: NDArray, groups: NDArray | None) -> NDArray:
    """Return the sum of `values` in each group; `values` itself if `groups` is None."""
    return values if groups is None else np.bincount(groups, values)


def compute_margin_of_error(
    influence: NDArray, groups: NDArray | None, n_groups: int
) -> float:
    """Return the half-width of a 95% interval.

    Parameters
    ----------
    influence : ndarray of shape (n_samples,)
        Each row's influence on the statistic.
    groups : ndarray of shape (n_samples,) or None
        Integer codes of the rows that are dependent.
    n_groups : int
        The number of informative groups, which limits the degrees of freedom.

    Returns
    -------
    float
        NaN if `n_groups` is under 2 or the variance is zero.
    """
    squared_influence = sum_by_group(influence, groups) ** 2
    variance = squared_influence.sum()
    if n_groups < 2 or not variance > 0:
        return np.nan
    # Satterthwaite's approximation: the degrees of freedom are low if a few terms
    # dominate the variance.
    fractions = squared_influence / variance
    concentration = fractions @ fractions - 1 / np.count_nonzero(fractions)
    degrees_of_freedom = min(2 / max(concentration, _EPSILON), n_groups - 1)
    standard_error = np.sqrt(variance * n_groups / (n_groups - 1))
    return float(stdtrit(degrees_of_freedom, 0.975) * standard_error)


def compute_row_log_losses(is_positive: NDArray, risk: NDArray) -> NDArray:
    """Return each row's log loss, clipped to be finite as in scikit-learn."""
    return -np.log(np.maximum(np.where(is_positive, risk, 1 - risk), _EPSILON))


def _compute_logit_interval(
    value: float, margin: np.float64, corrected_value: float
) -> Interval:
    """Return an interval in logit scale, with the lower bound at `corrected_value`."""
    logit_margin = margin / (value * (1 - value)) if value < 1 - 1e-12 else np.nan
    low = float(expit(logit(corrected_value) - logit_margin))
    high = float(expit(logit(value) + logit_margin))
    return value, low, high


def _compute_corrected_precision(points: OperatingPoints) -> float:
    """Return the average precision with a fractional false positive ranked first.

    A sample often lacks the few negatives that outrank the top positives, especially if
    the negatives were subsampled. The influence function does not reflect that bias.
    """
    first_index = np.argmax(points.false_positives > 0)
    correction = _FALSE_POSITIVE_CORRECTION * points.false_positives[first_index]
    corrected = replace(points, false_positives=points.false_positives + correction)
    return corrected.compute_average_precision()


def _differentiate_roc_auc(
    points: OperatingPoints, threshold_indices: NDArray, is_positive: NDArray
) -> tuple[float, NDArray]:
    """Return the ROC AUC, and its derivative with respect to each row's weight."""
    value = points.compute_roc_auc()
    # DeLong's placement values: the fraction of the other class against which a row is
    # ranked correctly, with ties counted as one half.
    recall = np.r_[0, points.recall]
    specificity = np.r_[1, points.specificity]
    positive_placements = (specificity[1:] + specificity[:-1]) / 2
    negative_placements = (recall[1:] + recall[:-1]) / 2
    positive_gradient = (positive_placements - value) / points.true_positives[-1]
    negative_gradient = (negative_placements - value) / points.false_positives[-1]
    return value, np.where(
        is_positive,
        positive_gradient[threshold_indices],
        negative_gradient[threshold_indices],
    )


def _differentiate_average_precision(
    points: OperatingPoints, threshold_indices: NDArray, is_positive: NDArray
) -> tuple[float, NDArray]:
    """Return the average precision, and its derivative for each row's weight."""
    value = points.compute_average_precision()
    precision = points.precision
    # A row changes the precision at every positive with an equal or lower score.
    predicted_positives = points.true_positives + points.false_positives
    sensitivity = np.diff(points.recall, prepend=0) / predicted_positives
    negative_gradient = -np.cumsum((sensitivity * precision)[::-1])[::-1]
    positive_gradient = np.cumsum((sensitivity * (1 - precision))[::-1])[::-1]
    # A positive row also adds the precision at its threshold to the mean.
    positive_gradient += (precision - value) / points.true_positives[-1]
    return value, np.where(
        is_positive,
        positive_gradient[threshold_indices],
        negative_gradient[threshold_indices],
    )


def _differentiate_relative_log_loss(
    is_positive: NDArray, risk: NDArray, weights: NDArray
) -> tuple[float, NDArray]:
    """Return the log loss over the base rate's, and its derivative for each weight."""
    prevalence = weights @ is_positive
    losses = compute_row_log_losses(is_positive, risk)
    baseline_losses = -np.where(is_positive, np.log(prevalence), np.log1p(-prevalence))
    baseline_loss = entr(prevalence) + entr(1 - prevalence)
    value = float(weights @ losses / baseline_loss)
    return value, (losses - value * baseline_losses) / baseline_loss


def count_risks(risks: NDArray, weights: NDArray | float = 1.0) -> NDArray:
    """Return a histogram of risks, with linear binning on the log-odds.

    With hard bin edges, a little noise would move all tied risks to another bin.
    """
    clipped = np.clip(logit(risks), _LOG_ODDS_GRID[0], _LOG_ODDS_GRID[-1] - 1e-9)
    coordinates = clipped - _LOG_ODDS_GRID[0]
    lower_bins = coordinates.astype(np.intp)
    upper_fractions = coordinates - lower_bins
    n_bins = len(_LOG_ODDS_GRID)
    counts = np.bincount(lower_bins, weights * (1 - upper_fractions), n_bins)
    return counts + np.bincount(lower_bins + 1, weights * upper_fractions, n_bins)
