"""Fit the calibrator's last step: a piecewise linear curve on the log-odds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

# Label smoothing: the number of rows in each class that are assumed to be mislabeled.
MISLABELED_ROW_COUNT = 0.5
# The inner knots lie at these quantiles of the minority rows' scores.
_KNOT_QUANTILES = np.array([0.03, 0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.97])
N_KNOTS = len(_KNOT_QUANTILES) + 4
# The outermost knots lie this far beyond the data, so that the ends are extrapolated.
_EXTRAPOLATION_DISTANCE = 1e4
_N_MINORITY_BINS = 25
_N_MAJORITY_BINS = 12
# Scores are quantized to this many levels, so the fit's cost is independent of n_rows.
_N_SCORE_LEVELS = 100
# Student's t priors on the log of the slope: its mean, and its change at each knot.
# Their heavy tails let the likelihood dominate when there is enough data.
_LOG_SLOPE_SCALE = 2.0
_SLOPE_CHANGE_SCALE = 0.2
_DEGREES_OF_FREEDOM = 3


def fit_curve(
    held_out: NDArray,
    out_of_bag: NDArray,
    is_minority: NDArray,
    weights: NDArray,
    prefer_linear: bool = True,
    allow_decrease: bool = True,
) -> NDArray:
    """Fit the true log-odds `g(s)` of a row that the whole ensemble scores `s`.

    A minority training row has no unbiased `s`, because most members were fitted on it.
    It has only the noisier score `t` of the members that held it out. A majority row
    has both. Given `s`, the members that produce `t` are random, so by Bayes' rule

    ``odds(minority | t) = mean of exp(g(s)) over the majority rows with this t``.

    We bin `t`, and maximize the likelihood of the labels under that equation. It needs
    no model of the noise, and without noise it is a logistic regression on a spline.

    Parameters
    ----------
    held_out, out_of_bag : ndarray of shape (n_rows,)
        Each row's `t` and `s`, as log-odds. A minority row's `s` is not used.
    is_minority, weights : ndarray of shape (n_rows,)
        Each row's binary label, and its frequency weight.
    prefer_linear : bool, default=True
        Whether to shrink toward one line, which extrapolates best.
    allow_decrease : bool, default=True
        Whether the curve may decrease where the evidence for that is strong.

    Returns
    -------
    ndarray of shape (2, N_KNOTS)
        The knots, and the curve's values at them.
    """
    bins = _assign_bins(held_out, is_minority)
    majority_weights = weights * ~is_minority
    minority_counts = np.bincount(bins, weights * is_minority)
    majority_counts = np.bincount(bins, majority_weights)
    reliability = _compute_reliability(bins, majority_weights, minority_counts)
    # The distribution of s given t is poorly estimated in a bin with few majority rows.
    # A fraction of such a bin's rows is fitted directly, substituting t for a minority
    # row's s.
    scores = np.where(is_minority, held_out, out_of_bag)
    table = _tabulate_scores(
        bins,
        scores,
        is_minority,
        weights * reliability[bins],
        direct_fractions=1 / (1 + majority_counts),
    )

    # Misspecified members can give their highest scores to rows of lower risk, as a
    # linear model does beyond a cluster. Such a decrease is identifiable only if the
    # noise in high-scoring majority rows is small relative to the minority's variance.
    minority_scores = held_out[is_minority]
    noise_weights = majority_weights * (minority_counts / (majority_counts + 1))[bins]
    squared_errors = (held_out - scores) ** 2
    noise_variance = np.sum(noise_weights * squared_errors) / (noise_weights.sum() + 1)
    signal_fraction = max(1 - noise_variance / (minority_scores.var() + 1e-12), 0)
    decrease_factor = allow_decrease * signal_fraction**4

    inner_knots = np.quantile(minority_scores, _KNOT_QUANTILES)
    knots = np.r_[scores.min(), inner_knots, scores.max()]
    # Knots must be distinct, even where scores are tied.
    knots += 1e-6 * np.arange(len(knots))
    values, slopes = _Spline(table, knots, decrease_factor).fit(prefer_linear)

    # Beyond the observed scores, the curve is linear and increasing.
    distance = _EXTRAPOLATION_DISTANCE
    lower_change, upper_change = distance * np.maximum(slopes[[0, -1]], 1e-3)
    return np.array(
        [
            np.r_[knots[0] - distance, knots, knots[-1] + distance],
            np.r_[values[0] - lower_change, values, values[-1] + upper_change],
        ]
    )


def _compute_reliability(
    bins: NDArray, majority_weights: NDArray, minority_counts: NDArray
) -> NDArray:
    """Return a factor that discounts bins dominated by a few large majority weights.

    It is the square root of the inverse design effect. Without the root, bins that
    sampled no large weight, and so overestimate the risk, would be overweighted.
    """
    majority_counts = np.bincount(bins, majority_weights)
    squared_weights = np.bincount(bins, majority_weights**2)
    typical_weights = squared_weights / np.maximum(majority_counts, 1e-300)
    inflated_counts = majority_counts + np.maximum(typical_weights, 1) * minority_counts
    return np.sqrt((majority_counts + minority_counts) / (inflated_counts + 1e-300))


def _assign_bins(scores: NDArray, is_minority: NDArray) -> NDArray:
    """Bin the scores at both classes' quantiles. A frequent tie gets its own bin."""
    minority_levels = np.linspace(0, 1, _N_MINORITY_BINS + 1)[:-1]
    majority_levels = np.linspace(0, 1, _N_MAJORITY_BINS + 1)[1:-1]
    quantiles = np.r_[
        np.quantile(scores[is_minority], minority_levels),
        np.quantile(scores[~is_minority], majority_levels),
    ]
    edges, counts = np.unique(quantiles.round(9), return_counts=True)
    return np.searchsorted(np.union1d(edges - 1e-7, edges[counts > 1] + 1e-7), scores)


class _ScoreTable(NamedTuple):
    """Binomial counts for each bin of `t`, and its distribution of `s`, in cells."""

    row_counts: NDArray
    event_counts: NDArray
    cell_bins: NDArray
    cell_scores: NDArray
    cell_fractions: NDArray


def _tabulate_scores(
    bins: NDArray,
    scores: NDArray,
    is_minority: NDArray,
    weights: NDArray,
    direct_fractions: NDArray,
) -> _ScoreTable:
    """Count the rows by bin. `direct_fractions` of each bin are binned by `s`."""
    level_width = np.ptp(scores) / (_N_SCORE_LEVELS - 1) or 1
    levels = ((scores - scores.min()) / level_width).astype(np.intp)
    class_totals = np.bincount(is_minority, weights)
    flip_rates = MISLABELED_ROW_COUNT / (class_totals + 2 * MISLABELED_ROW_COUNT)
    soft_labels = np.abs(is_minority - flip_rates[is_minority.astype(int)])

    # Each row has two entries: one in its bin of t, and one in its level of s.
    direct = direct_fractions[bins]
    entry_bins = np.r_[bins, len(direct_fractions) + levels]
    entry_weights = np.r_[weights * (1 - direct), weights * direct]
    row_counts = np.bincount(entry_bins, entry_weights)
    event_counts = np.bincount(entry_bins, entry_weights * np.tile(soft_labels, 2))

    # Label smoothing counts a fraction of each minority row as majority. Otherwise one
    # majority row with an outlying score would define s for a whole minority bin.
    entry_weights[: len(is_minority)] *= 1 - soft_labels
    entry_cells = entry_bins * _N_SCORE_LEVELS + np.tile(levels, 2)
    totals = np.bincount(entry_cells, entry_weights)
    score_sums = np.bincount(entry_cells, entry_weights * np.tile(scores, 2))
    cells = np.flatnonzero(totals)
    cell_totals = totals[cells]
    nonempty_bins, cell_bins = np.unique(cells // _N_SCORE_LEVELS, return_inverse=True)
    return _ScoreTable(
        row_counts=row_counts[nonempty_bins],
        event_counts=event_counts[nonempty_bins],
        cell_bins=cell_bins,
        cell_scores=score_sums[cells] / cell_totals,
        cell_fractions=cell_totals / np.bincount(cell_bins, cell_totals)[cell_bins],
    )


class _Spline:
    """The model ``odds(bin) = sum(cell_fractions * exp(g(cell_scores)))``.

    Its parameters `theta` are the offset of `g` at the median knot, the mean log-slope,
    and the change in the log-slope at each inner knot.

    Parameters
    ----------
    table : _ScoreTable
        The binned labels.
    knots : ndarray
        Increasing scores that span those of `table`.
    decrease_factor : float
        In [0, 1]. At 0 every slope is positive. Otherwise a slope becomes negative once
        it is far below the others.
    """

    def __init__(
        self, table: _ScoreTable, knots: NDArray, decrease_factor: float
    ) -> None:
        self._table = table
        self._knots = knots
        self._decrease_factor = decrease_factor
        self._center = np.median(knots)
        self._design = self._make_design_matrix(table.cell_scores)
        self._log_fractions = np.log(table.cell_fractions)
        bins = np.arange(len(table.row_counts))
        self._bin_starts = np.searchsorted(table.cell_bins, bins)
        n_inner_knots = len(knots) - 2
        self._prior_scales = np.r_[
            _LOG_SLOPE_SCALE, np.full(n_inner_knots, _SLOPE_CHANGE_SCALE)
        ]
        # Maps the changes at the inner knots to centered log-slopes.
        self._cumulation = np.tri(n_inner_knots + 1, n_inner_knots, -1)
        self._cumulation -= self._cumulation.mean(axis=0)

    def fit(self, prefer_linear: bool) -> tuple[NDArray, NDArray]:
        """Return the curve's values at the knots, and its slopes between them."""
        # The loss is not convex. A small trust region finds the minimum nearest to the
        # identity line.
        result = minimize(
            self._compute_loss,
            np.zeros(1 + len(self._prior_scales)),
            jac=True,
            hess=self._compute_hessian,
            method="dogleg",
            options={
                "initial_trust_radius": 0.5,
                "max_trust_radius": 1,
                "gtol": 0.02,
                "maxiter": 100,
            },
        )
        theta = self._shrink_to_line(result.x) if prefer_linear else result.x
        slopes, _ = self._compute_slopes(theta)
        design = self._make_design_matrix(self._knots)
        return self._center + theta[0] + design @ slopes, slopes

    def _shrink_to_line(self, theta: NDArray) -> NDArray:
        """Move toward the best line, by the posterior probability that `g` is linear.

        The prior odds are 1. The Bayes factor is the posterior density of zero slope
        changes over their prior density (the Savage-Dickey ratio).
        """
        covariance = np.linalg.inv(self._compute_hessian(theta))
        changes = theta[2:]
        change_covariance = covariance[2:, 2:]
        direction = np.linalg.solve(change_covariance, changes)
        prior_precision = self._compute_prior_precisions(0 * theta)[-1]
        _, log_determinant = np.linalg.slogdet(change_covariance * prior_precision)
        linear_probability = expit(-(log_determinant + changes @ direction) / 2)
        return theta - linear_probability * covariance[:, 2:] @ direction

    def _make_design_matrix(self, scores: NDArray) -> NDArray:
        """Return each score's signed distance from the center, within each segment."""
        bounds = self._knots[:-1], self._knots[1:]
        return np.clip(scores[:, None], *bounds) - np.clip(self._center, *bounds)

    def _compute_slopes(self, theta: NDArray) -> tuple[NDArray, NDArray]:
        """Return the slopes, and their Jacobian with respect to ``theta[1:]``."""
        scale = np.exp(min(theta[1], 10))
        log_relative = np.minimum(np.maximum(self._cumulation @ theta[2:], -10), 10)
        relative = np.exp(log_relative)
        positive_part = scale * (1 + self._decrease_factor) * relative
        negative_part = scale * self._decrease_factor / relative
        slopes = positive_part - negative_part
        by_change = (positive_part + negative_part)[:, None] * self._cumulation
        return slopes, np.column_stack([slopes, by_change])

    def _compute_log_odds(self, theta: NDArray) -> tuple[NDArray, NDArray]:
        """Return each bin's log-odds, and their Jacobian with respect to `theta`."""
        slopes, slope_jacobian = self._compute_slopes(theta)
        log_terms = self._log_fractions + self._design @ slopes
        maxima = np.maximum.reduceat(log_terms, self._bin_starts)
        terms = np.exp(log_terms - maxima[self._table.cell_bins])
        totals = np.add.reduceat(terms, self._bin_starts)
        design = np.add.reduceat(terms[:, None] * self._design, self._bin_starts)
        jacobian = np.column_stack([totals, design @ slope_jacobian]) / totals[:, None]
        return self._center + theta[0] + maxima + np.log(totals), jacobian

    def _compute_prior_precisions(self, theta: NDArray) -> NDArray:
        """Return the local precision of the Student's t prior on ``theta[1:]``."""
        variances = _DEGREES_OF_FREEDOM * self._prior_scales**2 + theta[1:] ** 2
        return (_DEGREES_OF_FREEDOM + 1) / variances

    def _compute_loss(self, theta: NDArray) -> tuple[float, NDArray]:
        """Return the negative log-posterior and its gradient."""
        row_counts = self._table.row_counts
        event_counts = self._table.event_counts
        log_odds, jacobian = self._compute_log_odds(theta)
        precisions = self._compute_prior_precisions(theta)
        loss = row_counts @ np.logaddexp(0, log_odds) - event_counts @ log_odds
        gradient = (row_counts * expit(log_odds) - event_counts) @ jacobian
        gradient[1:] += precisions * theta[1:]
        penalty = -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log(precisions).sum()
        return loss + penalty, gradient

    def _compute_hessian(self, theta: NDArray) -> NDArray:
        """Return the Fisher information plus the prior precision."""
        log_odds, jacobian = self._compute_log_odds(theta)
        variances = self._table.row_counts * expit(log_odds) * expit(-log_odds)
        precisions = np.r_[0.01, self._compute_prior_precisions(theta)]
        return jacobian.T * variances @ jacobian + np.diag(precisions)
