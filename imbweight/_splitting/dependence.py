"""Test whether the labels of one period, or of one group, are dependent."""

import numpy as np
from numpy.typing import NDArray

from .._data import NUMBER, RowTimes, Table, Target

# The test runs on a case-control sample of at most this many events and other rows.
_MAX_EVENTS = 2000
_MAX_NON_EVENTS = 8000
_MAX_COLUMNS = 30
_N_PERIODS = 20
# A numeric column with more distinct values than this is binned into quartiles.
_MAX_NUMERIC_LEVELS = 100
_MIN_Z_SCORE = 4.0
# Lower for groups, since a false negative leaks and a false positive only adds
# variance.
_MIN_GROUP_Z_SCORE = 1.5
_MAX_TESTED_CLASSES = 8
# An earlier date's z-score must exceed this multiple of that of the date difference.
_DIFFERENCE_MARGIN = 2.0
# Added to the null variance, so that one coincidence of two events is not significant.
_VARIANCE_FLOOR = 4.0


def select_time(candidates: list[RowTimes], table: Table, target: Target) -> RowTimes:
    """Return the latest date, unless an earlier one shows stronger dependence.

    Rows of one period of the event date are dependent: they share an event rate, or a
    burst within one category. A card's expiry date shows no such dependence. A date of
    birth or of sign-up may, but then so does its difference from the event date.

    Parameters
    ----------
    candidates : list of RowTimes
        The date columns.
    table : Table
        The training rows.
    target : Target
        Their labels.

    Returns
    -------
    RowTimes
        One of `candidates`.
    """
    selected, *earlier_dates = sorted(candidates, key=_compute_median, reverse=True)
    is_event = target.codes == target.minority_class
    rows = _sample_rows(is_event, target.weights)
    date_names = [candidate.column for candidate in candidates]
    test = _DependenceTest(_bin_columns(table.take(rows), date_names), is_event[rows])

    selected_z = test.compute_z_score(selected.values[rows])
    for candidate in earlier_dates:
        candidate_z = test.compute_z_score(candidate.values[rows])
        min_z = max(selected_z, _MIN_Z_SCORE)
        if candidate_z <= min_z:
            continue
        differences = selected.values[rows] - candidate.values[rows]
        # A placeholder such as 9999-12-31 would turn the difference into the candidate.
        differences[selected.values[rows] == np.nanmax(selected.values)] = np.nan
        difference_z = max(test.compute_z_score(differences), 0)
        if candidate_z - _DIFFERENCE_MARGIN * difference_z > min_z:
            selected = candidate
            selected_z = candidate_z
    return selected


def has_group_effect(groups: NDArray, target: Target) -> bool:
    """Return whether there is any evidence that a group's labels are dependent."""
    levels = np.zeros(len(groups), np.intp)
    return any(
        _compute_cell_z_score(levels, groups, target.codes == code) > _MIN_GROUP_Z_SCORE
        for code in np.argsort(target.totals)[:-1][:_MAX_TESTED_CLASSES]
    )


class _DependenceTest:
    """A score test for random effects of (period, level) cells.

    Parameters
    ----------
    level_columns : list of ndarray
        Each row's level index in each of several columns.
    is_event : ndarray of bool
        The labels.
    """

    def __init__(self, level_columns: list[NDArray], is_event: NDArray) -> None:
        # A constant column tests the periods' own event rates.
        self._level_columns = [np.zeros(len(is_event), np.intp), *level_columns]
        self._is_event = is_event

    def compute_z_score(self, times: NDArray) -> float:
        """Return the largest z-score of any column, over the rows that have a time."""
        rows = np.flatnonzero(~np.isnan(times))
        if len(rows) == 0:
            return 0.0
        quantiles = np.arange(1, _N_PERIODS) / _N_PERIODS
        periods = np.searchsorted(np.quantile(times[rows], quantiles), times[rows])
        return max(
            _compute_cell_z_score(
                levels[rows], levels[rows] * _N_PERIODS + periods, self._is_event[rows]
            )
            for levels in self._level_columns
        )


def _compute_cell_z_score(levels: NDArray, cells: NDArray, is_event: NDArray) -> float:
    """Return the standardised sum of residual products over pairs within a cell.

    The residuals are from the event rate of each row's level.
    """
    level_rates = np.bincount(levels, is_event) / np.maximum(np.bincount(levels), 1)
    rates = level_rates[levels]

    def sum_pair_products(values: NDArray) -> float:
        return float(np.sum(np.bincount(cells, values) ** 2) - np.sum(values**2))

    covariance = sum_pair_products(is_event - rates)
    null_variance = 2 * sum_pair_products(rates * (1 - rates))
    return covariance / np.sqrt(null_variance + _VARIANCE_FLOOR)


def _sample_rows(is_event: NDArray, weights: NDArray | None) -> NDArray:
    """Return the sorted indices of a case-control sample of rows of positive weight."""
    is_weighted = True if weights is None else weights > 0
    rng = np.random.default_rng(0)
    parts = []
    for is_selected, max_rows in (is_event, _MAX_EVENTS), (~is_event, _MAX_NON_EVENTS):
        rows = np.flatnonzero(is_selected & is_weighted)
        parts.append(rng.choice(rows, min(max_rows, len(rows)), replace=False))
    return np.sort(np.concatenate(parts))


def _bin_columns(table: Table, excluded_names: list) -> list[NDArray]:
    """Return each row's level index in each column that is not excluded."""
    level_columns = []
    for column, values in zip(table.columns, table.to_numbers().T, strict=True):
        if column.name in excluded_names:
            continue
        distinct_values, levels = np.unique(values, return_inverse=True)
        if column.dtype_kind == NUMBER and len(distinct_values) > _MAX_NUMERIC_LEVELS:
            levels = levels * 4 // len(distinct_values)
        level_columns.append(levels)
        if len(level_columns) == _MAX_COLUMNS:
            break
    return level_columns


def _compute_median(time: RowTimes) -> float:
    """Return the median time, with missing values counted as the earliest."""
    return float(np.median(np.nan_to_num(time.values, nan=-1e18)))
