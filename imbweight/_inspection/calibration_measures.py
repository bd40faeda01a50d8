"""Calibration metrics of one class's probabilities, with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

from .._decisions import (
    compute_finite_log_odds,
    compute_margin_of_error,
    compute_row_log_losses,
    compute_score_intervals,
    count_minority_groups,
    sum_by_group,
)

_UPPER_QUANTILE = 0.975
# Keeps the slope finite if the scores separate the classes.
_RIDGE_PENALTY = 1e-8
_RANKING_SCORES = ("roc_auc", "average_precision")

METRIC_NAMES = [
    "events",
    "observed",
    "predicted",
    *(
        name + suffix
        for name in ("predicted_over_observed", "slope", "intercept", *_RANKING_SCORES)
        for suffix in ("", "_low", "_high")
    ),
    "log_loss",
    "relative_log_loss",
    "brier",
    "relative_brier",
    "brier_own_rows",
]


@dataclass(frozen=True)
class BinaryPredictions:
    """The labels and predicted probabilities of one class against the rest.

    Attributes
    ----------
    is_positive, risk : ndarray of shape (n_samples,)
    weights : ndarray of shape (n_samples,)
        Positive, with mean 1.
    groups : ndarray of shape (n_samples,) or None
        Consecutive integer codes of the rows that are dependent.
    """

    is_positive: NDArray
    risk: NDArray
    weights: NDArray
    groups: NDArray | None

    def compute_metrics(self) -> dict[str, float]:
        """Return the `METRIC_NAMES` that are defined for these rows."""
        is_positive = self.is_positive
        risk = self.risk
        observed = self._compute_mean(is_positive)
        predicted = self._compute_mean(risk)
        squared_errors = (is_positive - risk) ** 2
        metrics = {
            "events": float(np.count_nonzero(is_positive)),
            "observed": observed,
            "predicted": predicted,
            "log_loss": self._compute_mean(compute_row_log_losses(is_positive, risk)),
            "brier": self._compute_mean(squared_errors),
        }
        if not is_positive.any():
            # The exact Poisson upper bound on the rate, given zero events.
            max_rate = -np.log(1 - _UPPER_QUANTILE) / self._compute_effective_size()
            return metrics | _make_interval_columns(
                "predicted_over_observed", np.nan, predicted / max_rate, np.inf
            )
        positive_errors = squared_errors * is_positive
        metrics["brier_own_rows"] = self._compute_mean(positive_errors) / observed
        metrics |= self._compute_ratio_interval(predicted, observed)
        if is_positive.all():
            return metrics

        scores = compute_score_intervals(is_positive, risk, self.weights, self.groups)
        for name in _RANKING_SCORES:
            metrics |= _make_interval_columns(name, *scores[name])
        metrics["relative_log_loss"] = scores["relative_log_loss"][0]
        metrics["relative_brier"] = metrics["brier"] / (observed * (1 - observed))

        log_odds = compute_finite_log_odds(risk)
        ones = np.ones(len(risk))
        intercept_interval = self._fit_logistic_regression(log_odds, ones[None])
        metrics |= _make_interval_columns("intercept", *intercept_interval)
        if np.ptp(log_odds):
            # With `log_odds` as the offset, their coefficient is the slope minus 1.
            features = np.array([log_odds - self._compute_mean(log_odds), ones])
            slope_interval = 1 + self._fit_logistic_regression(log_odds, features)
            metrics |= _make_interval_columns("slope", *slope_interval)
        return metrics

    def _compute_ratio_interval(
        self, predicted: float, observed: float
    ) -> dict[str, float]:
        """Bound the ratio as for a Poisson count with the same relative variance."""
        ratio = predicted / observed
        residuals = self.is_positive - (self.risk / ratio if ratio else 0)
        influence = self.weights * residuals / (observed * len(residuals))
        variance = influence @ influence
        if self.groups is not None:
            group_influence = sum_by_group(influence, self.groups)
            correction = compute_small_sample_factor(len(group_influence))
            variance = max(variance, group_influence @ group_influence * correction)
        # The effective number of events is at least 1, for any clustering.
        n_events = 1 / np.clip(variance, 1e-12, 1)
        low = ratio * n_events / stats.gamma.ppf(_UPPER_QUANTILE, n_events + 1)
        high = ratio * n_events / stats.gamma.ppf(1 - _UPPER_QUANTILE, n_events)
        return _make_interval_columns("predicted_over_observed", ratio, low, high)

    def _fit_logistic_regression(self, offset: NDArray, features: NDArray) -> NDArray:
        """Return the coefficient of ``features[0]`` and the bounds of its interval."""
        y = self.is_positive
        weights = self.weights

        def compute_loss(coef: NDArray) -> tuple[float, NDArray]:
            log_odds = offset + coef @ features
            loss = weights @ (np.logaddexp(0, log_odds) - y * log_odds)
            gradient = features @ (weights * (expit(log_odds) - y))
            penalty_gradient = _RIDGE_PENALTY * coef
            return loss + penalty_gradient @ coef / 2, gradient + penalty_gradient

        def compute_hessian(coef: NDArray) -> NDArray:
            proba = expit(offset + coef @ features)
            variances = weights * proba * (1 - proba)
            penalty = _RIDGE_PENALTY * np.eye(len(features))
            return features * variances @ features.T + penalty

        coef = minimize(
            compute_loss,
            np.zeros(len(features)),
            method="trust-exact",
            jac=True,
            hess=compute_hessian,
        ).x
        covariances = np.linalg.pinv(compute_hessian(coef))[0]
        residuals = y - expit(offset + coef @ features)
        influence = covariances @ features * weights * residuals
        n_groups = count_minority_groups(y, self.groups)
        sandwich_margin = compute_margin_of_error(influence, self.groups, n_groups)
        # With few events the sandwich estimate can be far too small. Its lower bound is
        # Wald's, as if both classes had the higher of their two sampling rates.
        row_weight = min(
            np.average(weights[mask], weights=weights[mask]) for mask in (y, ~y)
        )
        wald_error = np.sqrt(row_weight * covariances[0])
        margin = np.fmax(sandwich_margin, stats.norm.ppf(_UPPER_QUANTILE) * wald_error)
        return coef[0] + np.array([0, -margin, margin])

    def _compute_mean(self, values: NDArray) -> float:
        return float(self.weights @ values) / len(values)

    def _compute_effective_size(self) -> float:
        """Return the effective number of independent rows, by Kish's formula."""
        group_weights = sum_by_group(self.weights, self.groups)
        return group_weights.sum() ** 2 / (group_weights @ group_weights)


def compute_small_sample_factor(n_groups: int) -> float:
    """Return the factor on a variance from few groups (Korn and Graubard, 1998)."""
    t_quantile = stats.t.ppf(_UPPER_QUANTILE, max(n_groups - 1, 1))
    return (t_quantile / stats.norm.ppf(_UPPER_QUANTILE)) ** 2


def _make_interval_columns(
    name: str, value: float, low: float, high: float
) -> dict[str, float]:
    return {name: value, f"{name}_low": low, f"{name}_high": high}
