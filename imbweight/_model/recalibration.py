"""scikit-learn's `CalibratedClassifierCV` around a frozen model, as a step.

Its calibrators are private, so they are measured through the `predict_proba` of a copy
in which the frozen model is replaced by one that returns its input as scores.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin

from .attribution import ZERO_RISK, Attribution
from .steps import MIN_PROBA, Step, interpolate

# The calibrators are evaluated on scores up to this magnitude.
_MAX_SCORE = 1e30
# A sigmoid's slope is measured over a step too short to saturate it.
_SLOPE_STEP = 2.0**-10
# An isotonic curve is measured to this relative precision; it may compute in float32.
_PRECISION = 1e-5
# The relative error of a score from float32 members.
_SCORE_ERROR = 1e-6
# The largest error in a probability that is attributed to that rounding.
_MAX_ROUNDING_ERROR = 1e-3
# scikit-learn clips probabilities to this range before it takes their log-odds.
_PROBA_RANGE = 2.0**-52, 1 - 2.0**-52

type Link = Literal["identity", "log", "logit"]


@dataclass(frozen=True)
class Recalibration(Step):
    """Derives a score for each class from the probabilities, and calibrates each.

    With two classes, only the second has a score.

    Attributes
    ----------
    matrix : ndarray of shape (n_classes, n_scores)
        Maps the transformed probabilities to the scores.
    link : {"identity", "log", "logit"}
        The transformation of each probability.
    sigmoids : ndarray of shape (2, n_scores) or None
        The slopes and the intercepts, if the curves are sigmoids.
    curves : ndarray of shape (n_scores, 2, n_knots) or None
        Otherwise, the knots of each isotonic curve and its values at them.
    """

    matrix: NDArray
    link: Link
    sigmoids: Any = None
    curves: Any = None

    @property
    def rounding_error(self) -> float:
        if self.curves is None:
            return 0.0
        knot_steps, value_steps = np.diff(self.curves).transpose(1, 0, 2)
        max_slope = np.max(value_steps / knot_steps)
        return min(_SCORE_ERROR * max_slope, _MAX_ROUNDING_ERROR)

    def apply(self, values: NDArray) -> NDArray:
        if self.link == "log":
            values = np.log(np.maximum(values, MIN_PROBA))
        elif self.link == "logit":
            values = logit(values.clip(*_PROBA_RANGE))
        scores = values.T @ self.matrix
        if self.curves is None:
            proba = expit(scores * self.sigmoids[0] + self.sigmoids[1]).T
        else:
            proba = interpolate(self.curves, scores).T
        if self._is_binary:
            return np.concatenate([1 - proba, proba])
        # If every curve gives 0, the classes are equally likely.
        proba = np.maximum(proba, MIN_PROBA)
        return proba / proba.sum(axis=0)

    def compute_attribution(self, values: Attribution) -> Attribution:
        # The input is the log-probabilities, up to a shift.
        if self.link == "identity":
            values = values.log_softmax().apply_function(np.exp)
        elif self.link == "logit":
            values = values.compute_one_vs_rest().apply_function(
                lambda log_odds: log_odds.clip(*logit(_PROBA_RANGE))
            )
        scores = values @ self.matrix
        if self.curves is None:
            log_odds = scores * self.sigmoids[0] + self.sigmoids[1]
        else:
            log_odds = scores.apply_step_function(self._interpolate_log_odds)
        if self._is_binary:
            return log_odds @ np.array([[0.0, 1.0]])
        return log_odds.apply_function(log_expit)

    def export(self, graph: Any, values: str) -> str:
        if self.link == "log":
            values = graph.Log(graph.Max(values, MIN_PROBA))
        elif self.link == "logit":
            values = graph.Min(graph.Max(values, _PROBA_RANGE[0]), _PROBA_RANGE[1])
            values = graph.Log(graph.Div(values, graph.Sub(1.0, values)))
        scores = graph.MatMul(values, self.matrix)
        if self.curves is None:
            log_odds = graph.Add(graph.Mul(scores, self.sigmoids[0]), self.sigmoids[1])
            proba = graph.Reciprocal(graph.Add(graph.Exp(graph.Neg(log_odds)), 1.0))
        else:
            proba = graph.interpolate(scores, *self.curves.transpose(1, 0, 2))
        if self._is_binary:
            return graph.Concat(graph.Max(graph.Sub(1.0, proba), 0.0), proba, axis=1)
        return graph.normalize_rows(graph.Max(proba, MIN_PROBA))

    def _interpolate_log_odds(self, scores: NDArray) -> NDArray:
        return logit(interpolate(self.curves, scores).clip(ZERO_RISK, 1 - ZERO_RISK))

    @property
    def _is_binary(self) -> bool:
        return len(self.matrix) == 2


class _IdentityClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are its input."""

    classes_: NDArray

    def decision_function(self, X: NDArray) -> NDArray:
        return X[:, 0] if X.shape[1] == 1 else X


def measure_recalibration(model: Any, matrix: NDArray, link: Link) -> Step:
    """Return the step that a fitted `CalibratedClassifierCV` applies.

    `matrix` and `link` define its input scores, as in `Recalibration`.
    """
    n_scores = matrix.shape[1]
    identity = _IdentityClassifier()
    identity.classes_ = model.classes_
    calibrate = deepcopy(model, {id(model.estimator): identity}).predict_proba
    # No curve gives 0 at these scores.
    reference_scores = np.full(
        n_scores, 0.0 if model.method == "sigmoid" else _MAX_SCORE
    )
    reference_proba = calibrate(reference_scores[None])[0]

    def evaluate_curve(class_index: int, scores: NDArray) -> NDArray:
        """Return a class's curve; with over two classes, up to a common factor."""
        rows = np.tile(reference_scores, (len(scores), 1))
        rows[:, class_index] = scores
        proba = calibrate(rows)
        if n_scores == 1:
            return proba[:, 1]
        odds = proba[:, class_index] / np.delete(proba, class_index, axis=1).sum(axis=1)
        return odds * np.delete(reference_proba, class_index).sum()

    functions = [partial(evaluate_curve, index) for index in range(n_scores)]
    if model.method == "sigmoid":
        sigmoids = np.transpose([_measure_sigmoid(function) for function in functions])
        return Recalibration(matrix, link, sigmoids=sigmoids)
    knots_by_class = [_find_knots(function) for function in functions]
    # Pad the curves to one length with knots in the range where they are constant.
    n_knots = max(map(len, knots_by_class))
    padding = _MAX_SCORE * np.arange(2, n_knots + 2)
    curves = []
    for function, knots in zip(functions, knots_by_class, strict=True):
        padded_knots = np.r_[knots, padding][:n_knots]
        curves.append((padded_knots, function(padded_knots)))
    return Recalibration(matrix, link, curves=np.array(curves))


def _measure_sigmoid(curve: Callable[[NDArray], NDArray]) -> tuple[float, float]:
    """Return the slope and the intercept of a multiple of a sigmoid."""
    proba = curve(np.array([0, _SLOPE_STEP, -_MAX_SCORE, _MAX_SCORE]))
    if not np.ptp(proba):  # The calibrator is constant.
        return 0.0, logit(proba[0])
    intercept, log_odds_after_step = logit(proba[:2] / proba.max())
    return (log_odds_after_step - intercept) / _SLOPE_STEP, intercept


def _find_knots(curve: Callable[[NDArray], NDArray]) -> NDArray:
    """Return the knots of a nondecreasing, piecewise linear curve."""
    # Split each interval in four until it is linear, or as narrow as float32 allows.
    magnitudes = np.geomspace(1 / _MAX_SCORE, _MAX_SCORE, 61, dtype=np.float32)
    edges = np.r_[-magnitudes[::-1], magnitudes].astype(np.float64)
    points = [edges]
    starts = edges[:-1]
    ends = edges[1:]
    while len(starts):
        x = np.linspace(starts, ends, 5, axis=1).astype(np.float32).astype(np.float64)
        y = curve(x.ravel()).reshape(x.shape)
        fractions = (x - x[:, :1]) / (ends - starts)[:, None]
        errors = np.abs(y[:, :1] + fractions * (y[:, -1:] - y[:, :1]) - y)
        x = x[errors.max(axis=1) > _PRECISION * y[:, -1]]
        points.append(x.ravel())
        is_nonempty = x[:, :-1] < x[:, 1:]
        starts = x[:, :-1][is_nonempty]
        ends = x[:, 1:][is_nonempty]

    # Add the point with the largest error until all are within tolerance
    # (Douglas-Peucker).
    x = np.unique(np.concatenate(points))
    y = curve(x)
    is_knot = np.isin(x, x[[0, -1]])
    while True:
        errors = np.abs(np.interp(x, x[is_knot], y[is_knot]) - y)
        errors[errors <= _PRECISION * y] = 0
        if not errors.any():
            return x[is_knot]
        is_knot[errors.argmax()] = True
