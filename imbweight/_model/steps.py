"""The steps that map the members' mean scores to the predicted probabilities."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, softmax

from .._decisions import correct_for_sampling
from .._parsing import ColumnParser
from .._serialization import Serializable
from .attribution import Attribution

# Beyond these log-odds, exp overflows.
MAX_LOG_ODDS = 700.0
# A probability of exactly 0 has no logarithm, so it is raised to this.
MIN_PROBA = 1e-300
# The lower bound on the factor by which `Normalization` first scales a probability.
_MIN_FACTOR = 0.5

_ARE_ROWS_LATER = ContextVar("are_rows_later", default=False)


class Step(Serializable):
    """One formula, with implementations for prediction, explanation and export.

    A step is a frozen dataclass. A model has a list of steps, of which the last
    returns probabilities.
    """

    @property
    def rounding_error(self) -> float:
        """The largest effect of float32 rounding on a probability, at a jump."""
        return 0.0

    def apply(self, values: NDArray) -> NDArray:
        """Map an (n_inputs, n_rows) array to an (n_outputs, n_rows) one."""
        raise NotImplementedError

    def compute_attribution(self, values: Attribution) -> Attribution:
        """Propagate feature attributions through the formula.

        After the first step, probabilities are represented by their logarithms, up to a
        constant for each row, which preserves the precision of a small risk.
        """
        raise NotImplementedError

    def export(self, graph: Any, values: str) -> str:
        """Add the formula to an ONNX graph, for an (n_rows, n_inputs) tensor."""
        raise NotImplementedError


def apply_steps(steps: list[Step], values: NDArray) -> NDArray:
    """Return the (n_rows, n_outputs) result of these steps on (n_inputs, n_rows)."""
    for step in steps:
        values = step.apply(values)
    return values.T


@dataclass(frozen=True)
class Smoothing(Step, saved_name="smoothing"):
    """Add a small constant to each of the members' mean probabilities."""

    amounts: NDArray

    def apply(self, values: NDArray) -> NDArray:
        return values + self.amounts[:, None]

    def compute_attribution(self, values: Attribution) -> Attribution:
        return (values + self.amounts).log()

    def export(self, graph: Any, values: str) -> str:
        return graph.Add(values, self.amounts)


@dataclass(frozen=True)
class LogScores(Step, saved_name="log_scores"):
    """Transform the means `q` of all ensembles to ``log(q + smoothing)``.

    For members with decision values, it is ``q / margin_scale`` instead. Both arrays
    have an entry for each ensemble and class; a scale of 0 indicates probabilities.
    """

    smoothing: NDArray
    margin_scales: NDArray

    def apply(self, values: NDArray) -> NDArray:
        return self._compute_log_scores(values + self.smoothing[:, None])

    def compute_attribution(self, values: Attribution) -> Attribution:
        # Members that return decision values use the permutation explainer instead.
        return (values + self.smoothing).log()

    def export(self, graph: Any, values: str) -> str:
        logs = graph.Log(graph.Max(graph.Add(values, self.smoothing), MIN_PROBA))
        is_margin = self.margin_scales > 0
        margins = graph.Div(values, np.where(is_margin, self.margin_scales, 1.0))
        return graph.Where(is_margin, margins, logs)

    def _compute_log_scores(self, values: NDArray) -> NDArray:
        # Rounding can leave a mean of zeros slightly below 0.
        logs = np.log(np.maximum(values, MIN_PROBA))
        is_margin = self.margin_scales > 0
        if is_margin.any():
            logs[is_margin] = values[is_margin] / self.margin_scales[is_margin, None]
        return logs


@dataclass(frozen=True)
class LinearMap(Step, saved_name="linear_map"):
    """Combine the ensembles' log scores into a logit for each class.

    The result is ``sum(slopes * (log_scores - log(sampling_rates))) + intercepts``,
    summed over the ensembles.

    Attributes
    ----------
    slopes, sampling_rates : ndarray of shape (n_ensembles, n_classes)
    intercepts : ndarray of shape (n_classes,)
    """

    slopes: NDArray
    intercepts: NDArray
    sampling_rates: NDArray

    @cached_property
    def offsets(self) -> NDArray:
        """The constant term of each logit."""
        return self.intercepts - (self.slopes * np.log(self.sampling_rates)).sum(axis=0)

    @property
    def ensemble_weights(self) -> NDArray:
        """Each ensemble's fraction of the total slope."""
        return self.slopes[:, 0] / self.slopes[:, 0].sum()

    def apply(self, values: NDArray) -> NDArray:
        terms = values.reshape(*self.slopes.shape, -1) * self.slopes[..., None]
        return sum(terms, self.offsets[:, None])

    def compute_attribution(self, values: Attribution) -> Attribution:
        return values @ np.vstack(list(map(np.diag, self.slopes))) + self.offsets

    def export(self, graph: Any, values: str) -> str:
        terms = graph.Mul(graph.Reshape(values, [-1, *self.slopes.shape]), self.slopes)
        return graph.Add(graph.ReduceSum(terms, [1], keepdims=0), self.offsets)


@dataclass(frozen=True)
class Softmax(Step, saved_name="softmax"):
    """Convert logits to probabilities."""

    def apply(self, values: NDArray) -> NDArray:
        return softmax(values, axis=0)

    def compute_attribution(self, values: Attribution) -> Attribution:
        # Logits are log-probabilities up to a shift.
        return values

    def export(self, graph: Any, values: str) -> str:
        return graph.Softmax(values, axis=1)


@dataclass(frozen=True)
class Curves(Step, saved_name="curves"):
    """Convert logits to probabilities, with a piecewise linear curve on each class.

    With more than two classes, the results need not sum to 1.

    Attributes
    ----------
    curves : ndarray of shape (n_classes, 2, n_knots)
        The knots of each class's curve, and its values at them.
    """

    curves: NDArray

    def apply(self, values: NDArray) -> NDArray:
        if len(values) == 2:
            # Computing 1 - p instead would lose the precision of a small first class.
            second = np.interp(values[1] - values[0], *self.curves[1])
            negated = np.array([second, -second])
        else:
            negated = -interpolate(
                self.curves, compute_one_vs_rest_log_odds(values), axis=0
            )
        return 1 / (1 + np.exp(np.minimum(negated, MAX_LOG_ODDS, out=negated)))

    def compute_attribution(self, values: Attribution) -> Attribution:
        log_odds = values.compute_one_vs_rest()
        log_odds = log_odds.apply_function(partial(interpolate, self.curves))
        return log_odds.apply_function(log_expit)

    def export(self, graph: Any, values: str) -> str:
        g = graph
        others = 1 - np.eye(len(self.curves))
        logits = g.Max(g.Sub(values, g.ReduceMax(values, [1])), -MAX_LOG_ODDS)
        log_odds = g.Sub(logits, g.Log(g.MatMul(g.Exp(logits), others)))
        calibrated = g.interpolate(log_odds, *self.curves.transpose(1, 0, 2))
        return g.Reciprocal(g.Add(g.Exp(g.Min(g.Neg(calibrated), MAX_LOG_ODDS)), 1.0))


@dataclass(frozen=True)
class Normalization(Step, saved_name="normalization"):
    """Scale probabilities to sum to 1, changing majority classes the most."""

    class_prior: NDArray

    def apply(self, values: NDArray) -> NDArray:
        change = (1 - values.sum(axis=0)) / (self.class_prior @ values)
        factors = np.maximum(1 + self.class_prior[:, None] * change, _MIN_FACTOR)
        scaled = values * factors
        return scaled / scaled.sum(axis=0)

    def compute_attribution(self, values: Attribution) -> Attribution:
        # This follows `Curves`, whose logarithms are not shifted.
        proba = values.apply_function(np.exp)
        prior = self.class_prior
        deficit = proba @ -np.ones((len(prior), 1)) + 1
        change = deficit * ((proba @ prior[:, None]).apply_function(np.reciprocal))
        return values + (change @ prior[None] + 1).log(_MIN_FACTOR)

    def export(self, graph: Any, values: str) -> str:
        g = graph
        prior = self.class_prior
        deficit = g.Sub(1.0, g.sum_rows(values))
        change = g.Div(deficit, g.MatMul(values, prior[:, None]))
        factors = g.Max(g.Add(g.Mul(change, prior), 1.0), _MIN_FACTOR)
        return g.normalize_rows(g.Mul(values, factors))


@dataclass(frozen=True)
class PriorShift(Step, saved_name="prior_shift"):
    """Divide each class's probability by its sampling rate, and normalize."""

    rates: NDArray

    def apply(self, values: NDArray) -> NDArray:
        return correct_for_sampling(values.T, self.rates).T

    def compute_attribution(self, values: Attribution) -> Attribution:
        return values + -np.log(self.rates)

    def export(self, graph: Any, values: str) -> str:
        return graph.normalize_rows(graph.Div(values, self.rates))


@dataclass(frozen=True)
class PeriodShift(Step, saved_name="period_shift"):
    """Multiply each class's probability by the odds ratio of the row's period.

    Attributes
    ----------
    edges : ndarray of shape (n_periods,)
        The time at which each training period ends.
    odds_ratios : ndarray of shape (n_classes, n_periods + 2)
        For each period, then for a missing time, and then for a time after `edges`.
    column : int or None
        The index of the time column. Without one, every row is a later row.
    parser : ColumnParser or None
        That column's parser, which a model without an encoding uses.
    periods : ndarray, str or None
        Set by `bind_times` or `bind_graph`: each row's index into `odds_ratios`, or the
        ONNX tensor of those. None treats every row as a later row.
    """

    edges: NDArray
    odds_ratios: NDArray
    column: int | None
    parser: ColumnParser | None
    periods: Any = field(default=None, repr=False)

    @property
    def reads_time(self) -> bool:
        """Whether the result depends on the time column in the current context."""
        return self.column is not None and not _ARE_ROWS_LATER.get()

    def bind_times(self, times: NDArray) -> PeriodShift:
        """Return the step for the rows that have these times."""
        periods = self.edges.searchsorted(times)
        periods += periods == len(self.edges)
        periods[np.isnan(times)] = len(self.edges)
        return replace(self, periods=periods)

    def bind_graph(self, graph: Any, times: str) -> PeriodShift:
        """Return the step for the (n_rows, 1) float64 tensor `times`."""
        # The last edge is counted twice, which skips the index of a missing time.
        is_after = graph.Greater(times, np.append(self.edges, self.edges[-1]))
        periods = graph.sum_rows(graph.cast(is_after, np.float64))
        periods = graph.Where(graph.IsNaN(times), float(len(self.edges)), periods)
        return replace(self, periods=graph.Reshape(graph.cast(periods, np.int64), [-1]))

    def apply(self, values: NDArray) -> NDArray:
        periods = [-1] if self.periods is None else self.periods
        shifted = values * self.odds_ratios.take(periods, axis=1)
        return shifted / shifted.sum(axis=0)

    def compute_attribution(self, values: Attribution) -> Attribution:
        log_ratios = np.log(self.odds_ratios.T)
        if self.periods is None:
            return values + log_ratios[-1]
        # The baseline is the average period, whose ratios are 1.
        contributions = np.zeros(values.contributions.shape[-3:])
        contributions[:, self.column] = log_ratios[self.periods]
        return values + Attribution(np.zeros(values.n_outputs), contributions)

    def export(self, graph: Any, values: str) -> str:
        ratios = self.odds_ratios[:, -1]
        if self.periods is not None:
            ratios = graph.Gather(self.odds_ratios.T, self.periods)
        return graph.normalize_rows(graph.Mul(values, ratios))


@contextmanager
def assume_later_rows() -> Iterator[None]:
    """Make baggers and stacks score every row as if it followed their training rows."""
    token = _ARE_ROWS_LATER.set(True)
    try:
        yield
    finally:
        _ARE_ROWS_LATER.reset(token)


def compute_one_vs_rest_log_odds(logits: NDArray) -> NDArray:
    """Return each class's log-odds against all the others, classes first."""
    logits = np.maximum(logits - logits.max(axis=0), -MAX_LOG_ODDS)
    odds = np.exp(logits)
    # Subtracting the largest from the total would cancel catastrophically.
    largest = logits.argmax(axis=0), np.arange(logits.shape[1])
    odds[largest] = 0
    others = odds.sum(axis=0)
    rest = np.subtract(others + 1, odds, out=odds)
    rest[largest] = others
    return np.subtract(logits, np.log(rest, out=rest), out=logits)


def interpolate(curves: NDArray, values: NDArray, axis: int = -1) -> NDArray:
    """Apply a piecewise linear curve to each entry along one axis."""
    pairs = zip(np.moveaxis(values, axis, 0), curves, strict=True)
    return np.stack([np.interp(x, *curve) for x, curve in pairs], axis=axis)
