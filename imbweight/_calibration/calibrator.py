"""Fit the map from the mean scores of one or more ensembles to probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from .._model import (
    MAX_LOG_ODDS,
    Curves,
    LinearMap,
    LogScores,
    Normalization,
    PriorShift,
    Smoothing,
    Softmax,
    Step,
    apply_steps,
    compute_one_vs_rest_log_odds,
)
from .curve import MISLABELED_ROW_COUNT, N_KNOTS, fit_curve
from .sample import CalibrationSample, OutOfBagScores

# Smoothing below this only keeps logarithms finite, and indicates continuous scores.
_NEGLIGIBLE_SMOOTHING = 1e-9
# The lower bound on the total slope of standardized scores. It preserves the ranking.
_MIN_SLOPE = 0.01
# The precision of the prior that several ensembles have equal weights.
_WEIGHT_PRIOR_PRECISION = 10.0


@dataclass(frozen=True)
class Calibrator:
    """The map from the mean scores `q` of ensembles `j` to probabilities `p`.

    For each class ``k``::

        log_scores[j, k] = log((q[j, k] + smoothing[j, k]) / rates[j, k])
        r = softmax(sum(slopes * log_scores, over j) + intercepts)
        p[k] ∝ expit(interp(logit(r[k]), *curves[k]))

    With one ensemble, slope 1, and no smoothing, intercepts or curves, this is the
    sampling-rate correction. Where members return decision values,
    ``q / margin_scales`` replaces ``log(q + smoothing)``.

    Attributes
    ----------
    rates, smoothing, slopes : ndarray of shape (n_ensembles, n_classes)
    margin_scales : ndarray of shape (n_ensembles,)
        0 for members that return probabilities.
    intercepts : ndarray of shape (n_classes,)
    curves : ndarray of shape (n_classes, 2, n_knots) or None
        The knots of each class's curve, and its values at them.
    class_prior : ndarray of shape (n_classes,) or None
        Set together with `curves`, to normalize `p`.
    """

    rates: NDArray
    smoothing: NDArray
    margin_scales: NDArray
    slopes: NDArray
    intercepts: NDArray
    curves: NDArray | None = None
    class_prior: NDArray | None = None

    @classmethod
    def from_rates(
        cls, rates: NDArray, smoothing: NDArray, margin_scale: float
    ) -> Calibrator:
        """Return the sampling-rate correction for one ensemble."""
        ones = np.ones((1, len(rates)))
        return cls(
            rates=rates * ones,
            smoothing=smoothing * ones,
            margin_scales=np.array([margin_scale]),
            slopes=ones,
            intercepts=np.zeros(len(rates)),
        )

    @classmethod
    def concatenate(cls, calibrators: Sequence[Calibrator]) -> Calibrator:
        """Return an unfitted calibrator that weights these ensembles equally."""
        rates = np.concatenate([part.rates for part in calibrators])
        return cls(
            rates=rates,
            smoothing=np.concatenate([part.smoothing for part in calibrators]),
            margin_scales=np.concatenate([part.margin_scales for part in calibrators]),
            slopes=np.full(rates.shape, 1 / len(rates)),
            intercepts=np.zeros(rates.shape[1]),
        )

    @property
    def ensemble_weights(self) -> NDArray:
        """Each ensemble's fraction of the total slope."""
        return self._make_linear_map().ensemble_weights

    def predict_proba(self, means: Sequence[NDArray]) -> NDArray:
        """Return (n_rows, n_classes) probabilities for (n_classes, n_rows) means."""
        return apply_steps(self.make_steps(), np.concatenate(means))

    def make_steps(self) -> list[Step]:
        """Return the map as a sequence of steps."""
        steps: list[Step] = [
            self._make_log_scores(),
            self._make_linear_map(),
            Softmax() if self.curves is None else Curves(self.curves),
        ]
        if self.class_prior is not None and len(self.class_prior) > 2:
            steps.append(Normalization(self.class_prior))
        return steps

    def make_bagger_steps(self, calibration: str) -> tuple[list[Step], Step | None]:
        """Return the steps for a bagger's `calibration_`, and any per-member step."""
        if calibration == "oob":
            return self.make_steps(), None
        # These steps take no logarithm, so a probability of exactly 0 is preserved.
        correction = PriorShift(self.rates[0])
        identity = PriorShift(np.ones(len(self.intercepts)))
        last_step = correction if calibration == "rate" else identity
        member_step = correction if calibration == "rate_per_member" else None
        return [Smoothing(self.smoothing[0]), last_step], member_step

    def fit(
        self,
        scores: Sequence[OutOfBagScores],
        sample: CalibrationSample,
        prior: NDArray,
        increasing: bool = False,
    ) -> Calibrator:
        """Return a copy with slopes, intercepts and curves fitted out of bag.

        Parameters
        ----------
        scores : sequence of OutOfBagScores
            Each ensemble's scores for `sample`.
        sample : CalibrationSample
            The rows to fit on.
        prior : ndarray of shape (n_classes,)
            The class prior of the training set.
        increasing : bool, default=False
            Whether every curve must be increasing, as monotonic constraints require.

        Returns
        -------
        Calibrator
            The fitted copy.
        """
        linear = self.fit_linear(scores, sample, prior)
        rows, codes, weights = select_scored_rows(scores, sample, prior)
        held_out = linear._predict_log_odds(
            [part.held_out.take(rows, axis=1) for part in scores]
        )
        out_of_bag = linear._predict_log_odds(
            [part.out_of_bag.take(rows, axis=1) for part in scores]
        )
        # Ties are broken by row order, so that renaming the labels changes nothing.
        majority = codes[np.argmax(prior[codes] == prior[codes].max())]
        # A smoothed vote count saturates at both ends, so its curve is never linear.
        has_continuous_scores = bool(self.smoothing.min() < _NEGLIGIBLE_SMOOTHING)
        fit_class_curve = partial(
            fit_curve,
            weights=weights,
            prefer_linear=has_continuous_scores,
            allow_decrease=not increasing,
        )

        curves = np.empty((len(prior), 2, N_KNOTS))
        for code in np.flatnonzero(np.arange(len(prior)) != majority):
            is_in_class = codes == code
            if is_in_class.any():
                curve = fit_class_curve(held_out[code], out_of_bag[code], is_in_class)
            else:
                curve = _make_offset_curve(out_of_bag[code], weights, prior[code])
            curves[code] = curve
        # The majority's curve is the reflection of that of all other classes together.
        if len(prior) == 2:
            complement = curves[1 - majority]
        else:
            complement = fit_class_curve(
                -held_out[majority], -out_of_bag[majority], codes != majority
            )
        curves[majority] = -complement[:, ::-1]
        return replace(linear, curves=curves, class_prior=prior)

    def fit_linear(
        self,
        scores: Sequence[OutOfBagScores],
        sample: CalibrationSample,
        prior: NDArray,
    ) -> Calibrator:
        """Return a copy with only the slopes and intercepts fitted."""
        rows, codes, weights = select_scored_rows(scores, sample, prior)
        scored_classes = np.flatnonzero(np.bincount(codes))
        means = np.concatenate([part.held_out.take(rows, axis=1) for part in scores])
        log_scores = self._make_log_scores().apply(means).reshape(*self.rates.shape, -1)
        slopes, fitted_intercepts = fit_multinomial(
            log_scores[:, scored_classes],
            np.searchsorted(scored_classes, codes),
            weights,
        )
        # A class without held-out rows gets the intercept that its prior implies.
        implied = np.log(prior) - slopes @ np.log(self.rates * prior)
        intercepts = implied + np.mean(fitted_intercepts - implied[scored_classes])
        intercepts[scored_classes] = fitted_intercepts
        intercepts += slopes @ np.log(self.rates)
        return replace(
            self,
            slopes=np.tile(slopes[:, None], len(prior)),
            intercepts=intercepts - intercepts.mean(),
        )

    def _make_log_scores(self) -> LogScores:
        margin_scales = self.margin_scales.repeat(len(self.intercepts))
        return LogScores(self.smoothing.ravel(), margin_scales)

    def _make_linear_map(self) -> LinearMap:
        return LinearMap(self.slopes, self.intercepts, self.rates)

    def _predict_log_odds(self, means: Sequence[NDArray]) -> NDArray:
        """Return the (n_classes, n_rows) log-odds that the curves take as input."""
        steps = [self._make_log_scores(), self._make_linear_map()]
        return compute_one_vs_rest_log_odds(apply_steps(steps, np.concatenate(means)).T)


def select_scored_rows(
    scores: Sequence[OutOfBagScores], sample: CalibrationSample, prior: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the sample's rows that every ensemble held out, their codes and weights.

    The class totals of the weights are proportional to `prior`. The minority class's
    total is its effective sample size, which sets the scale of the likelihood.
    """
    rows = np.flatnonzero(~np.isnan(sum(part.held_out[0] for part in scores)))
    codes = sample.codes[rows]
    weights = sample.weights[rows]
    weight_sums = np.bincount(codes, weights, minlength=len(prior))
    scored_classes = np.flatnonzero(weight_sums)
    # Kish's effective sample size.
    squared_sums = np.bincount(codes, weights**2)[scored_classes]
    effective_sizes = weight_sums[scored_classes] ** 2 / squared_sums
    scored_prior = prior[scored_classes]
    totals = prior * effective_sizes[scored_prior.argmin()] / scored_prior.min()
    return rows, codes, weights * totals[codes] / weight_sums[codes]


def _make_offset_curve(log_odds: NDArray, weights: NDArray, prior: float) -> NDArray:
    """Return the line of slope 1 under which these rows' mean odds equal `prior`."""
    maximum = log_odds.max()
    mean_odds = np.average(np.exp(log_odds - maximum), weights=weights)
    log_mean_odds = maximum + np.log(mean_odds)
    knots = np.linspace(-MAX_LOG_ODDS, MAX_LOG_ODDS, N_KNOTS)
    return np.array([knots, knots + np.log(prior) - log_mean_odds])


def fit_multinomial(
    log_scores: NDArray, codes: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray]:
    """Fit ``softmax(slopes @ log_scores + intercepts)`` with positive slopes.

    The size of the slopes is not penalized, so the fit is invariant to the scale of
    `log_scores`. Label smoothing, as in Platt (1999), keeps the slopes finite when the
    classes are separable.

    Parameters
    ----------
    log_scores : ndarray of shape (n_ensembles, n_classes, n_rows)
        The predictors.
    codes, weights : ndarray of shape (n_rows,)
        Each row's class index and frequency weight. Every class must occur.

    Returns
    -------
    slopes : ndarray of shape (n_ensembles,)
    intercepts : ndarray of shape (n_classes,)
    """
    n_ensembles, n_classes, n_rows = log_scores.shape
    class_totals = np.bincount(codes, weights)
    # Standardizing with balanced class weights makes the problem well conditioned.
    balanced_weights = weights / class_totals[codes] / n_classes
    scores = log_scores - log_scores.mean(axis=1, keepdims=True)
    # einsum avoids BLAS, whose thread start-up costs more than these small sums.
    means = np.einsum("jkn,n->jk", scores, balanced_weights)
    scores -= means[..., None]
    variances = np.einsum("jkn,jkn,n->j", scores, scores, balanced_weights) / n_classes
    scales = np.maximum(2 * np.sqrt(variances), 1e-12)
    scores /= scales[:, None, None]

    # The sufficient statistics of the smoothed labels.
    flip_rates = MISLABELED_ROW_COUNT / (class_totals + 2 * MISLABELED_ROW_COUNT)
    flipped_weights = weights * flip_rates[codes] / (n_classes - 1)
    label_weights = weights - flipped_weights * n_classes
    label_scores = scores[:, codes, np.arange(n_rows)]
    observed_scores = np.einsum("jn,n->j", label_scores, label_weights)
    observed_totals = np.bincount(codes, label_weights) + flipped_weights.sum()

    # A diagonal preconditioner gives all parameters about the same curvature.
    minority_total = class_totals.sum() - class_totals.max()
    curvatures = np.r_[np.full(n_ensembles, minority_total), class_totals]
    preconditioner = np.sqrt(np.minimum(curvatures, minority_total))

    def compute_loss(theta: NDArray) -> tuple[float, NDArray]:
        slopes, intercepts = np.split(theta / preconditioner, [n_ensembles])
        logits = np.einsum("j,jkn->kn", slopes, scores)
        logits += intercepts[:, None]
        maxima = logits.max(axis=0)
        logits -= maxima
        expected = np.exp(logits, out=logits)
        partition = expected.sum(axis=0)
        loss = np.einsum("n,n", np.log(partition) + maxima, weights)
        loss -= slopes @ observed_scores + intercepts @ observed_totals
        expected *= weights / partition

        total_slope = slopes.sum()
        deviations = slopes / total_slope - 1 / n_ensembles
        centered = deviations - deviations @ slopes / total_slope
        penalty = _WEIGHT_PRIOR_PRECISION * deviations @ deviations / 2
        penalty_gradient = _WEIGHT_PRIOR_PRECISION * centered / total_slope
        expected_scores = np.einsum("jkn,kn->j", scores, expected)
        gradient = np.r_[
            expected_scores - observed_scores + penalty_gradient,
            expected.sum(axis=1) - observed_totals,
        ]
        return loss + penalty, gradient / preconditioner

    initial = np.r_[np.full(n_ensembles, 2 / n_ensembles), np.log(class_totals)]
    min_slope = _MIN_SLOPE / n_ensembles * preconditioner[0]
    result = minimize(
        compute_loss,
        initial * preconditioner,
        jac=True,
        method="L-BFGS-B",
        bounds=[(min_slope, None)] * n_ensembles + [(None, None)] * n_classes,
        options={"gtol": 5e-3, "ftol": 1e-12},
    )
    slopes, intercepts = np.split(result.x / preconditioner, [n_ensembles])
    slopes = slopes / scales
    return slopes, intercepts - slopes @ means
