"""Fit a sampling-rate correction for each period of the training rows.

The majority class is weighted so that every period has the same class ratio, as in
risk-set sampling for a nested case-control study. Members and the calibrator are fitted
on that population, so they cannot learn a period's event rate from any column. A final
`PeriodShift` step restores it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtr

from .._data import Target
from .._model import PeriodShift
from .._parsing import ColumnParser
from .._splitting import N_BLOCKS, clip_late_outliers, cut_into_blocks
from .calibrator import Calibrator, select_scored_rows
from .sample import CalibrationSample, OutOfBagScores

# The level of later rows is estimated from this many of the last periods.
_N_RECENT_PERIODS = 5
# The bounds on the shape of the gamma prior of the periods' ratios, in events.
_PRIOR_EVENT_BOUNDS = 0.5, 1e9
# The last period is anomalous if it has significantly fewer than this fraction of the
# events that the later level predicts.
_COLLAPSE_FRACTION = 0.5
_COLLAPSE_P_VALUE = 1e-3
_N_MIX_ITERATIONS = 8


@dataclass(frozen=True)
class Periods:
    """The period of each training row, and the class totals of each period.

    Rows with a missing time form one more period, after the chronological ones. In this
    module, an event is a row of any class but the majority.

    Attributes
    ----------
    indices : ndarray of shape (n_samples,)
        Each row's period.
    edges : ndarray of shape (n_periods,)
        The time at which each chronological period ends.
    event_counts : ndarray of shape (n_periods + 1,)
        The weight of the events, scaled to their effective sample size.
    majority_totals : ndarray of shape (n_periods + 1,)
        The weight of the majority class.
    majority_class : int
        Its code.
    column : int or None
        The index of the column of X that holds the time, if any.
    parser : ColumnParser or None
        That column's parser.
    """

    indices: NDArray
    edges: NDArray
    event_counts: NDArray
    majority_totals: NDArray
    majority_class: int
    column: int | None
    parser: ColumnParser | None

    @classmethod
    def from_times(
        cls,
        times: NDArray,
        target: Target,
        column: int | None,
        parser: ColumnParser | None,
    ) -> Periods:
        """Cut `times` into periods."""
        times = clip_late_outliers(times, target)
        indices = cut_into_blocks(times, target, N_BLOCKS)
        edges = _compute_edges(times, indices)
        indices[indices < 0] = len(edges)

        # Ties are broken by row order, so that renaming the labels changes nothing.
        is_largest = target.totals == target.totals.max()
        majority_class = int(target.codes[is_largest[target.codes].argmax()])
        weights = np.ones(len(times)) if target.weights is None else target.weights
        event_weights = weights * (target.codes != majority_class)
        event_totals = np.bincount(indices, event_weights, len(edges) + 1)
        majority_totals = np.bincount(indices, weights - event_weights, len(edges) + 1)
        # The variance of a log ratio is the sum of the reciprocal counts of both sides.
        variance = sum(
            np.sum(side**2) / side.sum() ** 2
            for side in (event_weights, weights - event_weights)
        )
        event_counts = event_totals / event_totals.sum() / variance
        return cls(
            indices,
            edges,
            event_counts,
            majority_totals,
            majority_class,
            column,
            parser,
        )

    def estimate_ratios(self, relative_risks: NDArray | float = 1.0) -> NDArray:
        """Return each period's odds of an event, relative to those of all rows.

        `relative_risks` is the part of that ratio which the features explain.
        """
        expected = self.majority_totals * relative_risks
        ratios = _shrink_ratios(self.event_counts, expected)
        return ratios / np.average(ratios, weights=self.majority_totals)

    def balance_target(self, target: Target) -> Target:
        """Return `target` with the weights that equalize the periods' class ratios."""
        factors = self._compute_factors(
            self.estimate_ratios(), target.codes, slice(None)
        )
        weights = factors if target.weights is None else factors * target.weights
        return replace(target, weights=weights)

    def balance_sample(
        self, sample: CalibrationSample, ratios: NDArray | None = None
    ) -> CalibrationSample:
        """Return `sample` with its majority rows weighted by their period's ratio."""
        ratios = self.estimate_ratios() if ratios is None else ratios
        factors = self._compute_factors(ratios, sample.codes, sample.rows)
        return replace(sample, weights=sample.weights * factors)

    def has_collapsed(self) -> bool:
        """Return whether the last period has far fewer events than those before it."""
        last = len(self.edges) - 1
        overall_odds = self.event_counts.sum() / self.majority_totals.sum()
        later_ratio = self._estimate_later_ratio(self.estimate_ratios())
        expected = later_ratio * overall_odds * self.majority_totals[last]
        p_value = pdtr(round(self.event_counts[last]), _COLLAPSE_FRACTION * expected)
        return bool(p_value < _COLLAPSE_P_VALUE)

    def fit_shift(
        self,
        calibrator: Calibrator,
        scores: Sequence[OutOfBagScores],
        sample: CalibrationSample,
        prior: NDArray,
    ) -> tuple[PeriodShift, CalibrationSample]:
        """Fit the periods' levels, given the members' held-out scores.

        Parameters
        ----------
        calibrator : Calibrator
            The unfitted calibrator.
        scores : sequence of OutOfBagScores
            Each ensemble's scores for `sample`.
        sample : CalibrationSample
            The scored rows, with the weights of the training population.
        prior : ndarray of shape (n_classes,)
            The class prior.

        Returns
        -------
        shift : PeriodShift
            The last step of the model.
        balanced_sample : CalibrationSample
            The sample on which to fit the steps before it.
        """
        linear = calibrator.fit_linear(scores, self.balance_sample(sample), prior)
        rows, codes, weights = select_scored_rows(scores, sample, prior)
        proba = linear.predict_proba([part.held_out[:, rows] for part in scores])
        periods = self.indices[sample.rows[rows]]
        n_periods = len(self.event_counts)

        # A period whose rows have high scores has more events at the same level.
        is_majority = codes == self.majority_class
        event_risks = 1 - proba[:, self.majority_class]
        relative_risks = _compute_relative_means(
            event_risks[is_majority],
            weights[is_majority],
            periods[is_majority],
            n_periods,
        )
        ratios = self.estimate_ratios(relative_risks)

        odds_ratios = np.ones((len(prior), n_periods + 1))
        event_classes = np.flatnonzero(np.arange(len(prior)) != self.majority_class)
        odds_ratios[event_classes] = self._append_later_ratio(ratios)
        if len(event_classes) > 1:
            is_event = ~is_majority
            mix_ratios = _fit_mix_ratios(
                proba[is_event][:, event_classes],
                event_classes.searchsorted(codes[is_event]),
                weights[is_event],
                periods[is_event],
                n_periods,
            )
            odds_ratios[event_classes] *= list(
                map(self._append_later_ratio, mix_ratios)
            )
        if self.event_counts[-1] + self.majority_totals[-1] == 0:
            # No training time was missing, so treat a missing time as a future one.
            odds_ratios[:, -2] = odds_ratios[:, -1]
        shift = PeriodShift(self.edges, odds_ratios, self.column, self.parser)
        return shift, self.balance_sample(sample, ratios)

    def _compute_factors(
        self, ratios: NDArray, codes: NDArray, rows: NDArray | slice
    ) -> NDArray:
        return np.where(codes == self.majority_class, ratios[self.indices[rows]], 1.0)

    def _append_later_ratio(self, ratios: NDArray) -> NDArray:
        return np.append(ratios, self._estimate_later_ratio(ratios))

    def _estimate_later_ratio(self, ratios: NDArray) -> float:
        """Return the larger of the median and the mean ratio of the recent periods.

        The median ignores last periods whose events are not yet reported. The mean is
        the better forecast if events come in bursts, which puts it above the median.
        """
        recent_ratios = ratios[:-1][-_N_RECENT_PERIODS:]
        recent_totals = self.majority_totals[:-1][-_N_RECENT_PERIODS:]
        mean_ratio = np.average(recent_ratios, weights=recent_totals + 1e-300)
        return float(max(np.median(recent_ratios), mean_ratio))


def _compute_edges(times: NDArray, indices: NDArray) -> NDArray:
    """Return the end of each period, halfway to the next time so rounding is safe."""
    is_dated = indices >= 0
    first_times = np.full(indices.max() + 1, np.inf)
    last_times = np.full(indices.max() + 1, -np.inf)
    np.minimum.at(first_times, indices[is_dated], times[is_dated])
    np.maximum.at(last_times, indices[is_dated], times[is_dated])
    steps = first_times[1:] - last_times[:-1]
    return last_times + np.append(steps, np.median(steps) if len(steps) else 0) / 2


def _compute_relative_means(
    values: NDArray, weights: NDArray, periods: NDArray, n_periods: int
) -> NDArray:
    """Return each period's weighted mean over the overall mean; 1 if it has no rows."""
    if len(values) == 0:
        return np.ones(n_periods)
    relative_values = values / max(np.average(values, weights=weights), 1e-300)
    # The prior has the weight of one event, which regularizes small periods.
    prior_weight = 1 / max(np.average(values, weights=weights), 1e-300)
    sums = np.bincount(periods, weights * relative_values, n_periods)
    totals = np.bincount(periods, weights, n_periods)
    return (sums + prior_weight) / (totals + prior_weight)


def _fit_mix_ratios(
    proba: NDArray, codes: NDArray, weights: NDArray, periods: NDArray, n_periods: int
) -> NDArray:
    """Return each period's factor on the proportions of the event classes.

    This is iterative proportional fitting on the event rows, with shrinkage. The result
    is indexed [class, period].
    """
    n_classes = proba.shape[1]
    observed = np.zeros((n_classes, n_periods))
    np.add.at(observed, (codes, periods), weights)
    ratios = np.ones((n_classes, n_periods))
    for _ in range(_N_MIX_ITERATIONS):
        normalizers = np.einsum("nk,kn->n", proba, ratios[:, periods]) + 1e-300
        row_weights = weights / normalizers
        for code in range(n_classes):
            expected = np.bincount(periods, row_weights * proba[:, code], n_periods)
            ratios[code] = _shrink_ratios(observed[code], expected)
    return ratios


def _shrink_ratios(observed: NDArray, expected: NDArray) -> NDArray:
    """Return empirical Bayes estimates of observed over expected counts.

    This is the gamma-Poisson model, with the prior's variance from the overdispersion
    of Pearson's statistic. `expected` is first scaled to the total of `observed`.
    """
    total = observed.sum()
    is_used = expected > 0
    if total == 0 or np.count_nonzero(is_used) < 2:
        return np.ones(len(observed))
    expected = expected * total / expected.sum()
    chi_square = np.sum((observed - expected)[is_used] ** 2 / expected[is_used])
    excess = chi_square - (np.count_nonzero(is_used) - 1)
    scale = total - expected @ expected / total
    prior_events = np.clip(scale / max(excess, 1e-12), *_PRIOR_EVENT_BOUNDS)
    return (observed + prior_events) / (expected + prior_events)
