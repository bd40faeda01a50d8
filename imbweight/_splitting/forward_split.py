"""Cross-validation folds that train on the past and test on the next period."""

from collections.abc import Hashable, Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.tseries.frequencies import to_offset
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_scalar

from .._data import EventTable, Target, encode_groups, is_column_name
from .._parsing import TimeParser
from .fold_assignment import N_FOLDS, cut_into_blocks


class ForwardSplit(BaseCrossValidator):
    """Cross-validator that tests each period on a model of the rows before it.

    Unlike :class:`~sklearn.model_selection.TimeSeriesSplit`, it takes the time from a
    column, so the rows may be in any order. Rows with the same time are never
    separated. A row whose time is missing is in no fold.

    Parameters
    ----------
    time : str or int
        The name of the column of dates or numbers in `X`, or its index in an array.
    n_splits : int or None, default=5
        The number of folds, which test the last `n_splits` periods that have rows.
        With `period`, None tests every period that has training rows.
    period : str, timedelta or number, default=None
        The length of a test period: for dates a pandas frequency such as "MS" or "7D",
        as in :meth:`pandas.Series.resample`; for numbers a number. None divides the
        rows into ``n_splits + 1`` periods of about equal size.
    label_delay : str, timedelta or number, default=None
        The time that a label takes to arrive. A fold trains only on rows that are more
        than this much earlier than its first test row.

    See Also
    --------
    EntityHistory : Features that use only earlier events, and so suit every fold.

    Examples
    --------
    >>> X = {"day": [4, 0, 3, 1, 5, 2]}
    >>> for train, test in ForwardSplit("day", n_splits=2, label_delay=1).split(X):
    ...     print(train, test)
    [1] [2 5]
    [1 3 5] [0 4]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self,
        time: Hashable,
        *,
        n_splits: int | None = 5,
        period: Any = None,
        label_delay: Any = None,
    ) -> None:
        self.time = time
        self.n_splits = n_splits
        self.period = period
        self.label_delay = label_delay

    def split(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[NDArray, NDArray]]:
        """Generate the training and test indices of each fold, from the earliest.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The rows, with the column `time`.
        y : array-like of shape (n_samples,), default=None
            Ignored.
        groups : array-like of shape (n_samples,), default=None
            If given, no group is on both sides of a fold, which measures the model on
            new groups. A group that spans periods is then tested in one fold only.

        Yields
        ------
        train, test : ndarray
            The indices of the rows.
        """
        self._check_params()
        table = EventTable(X)
        if self.time not in table.column_names:
            raise ValueError(
                f"time must be the name of a column of X; got {self.time!r:.80}. Pass "
                "the number of splits as n_splits."
            )
        (column,) = table.get_columns([self.time])
        parser = TimeParser.infer(column)
        times = parser.parse(column)
        delay = 0.0
        if self.label_delay is not None:
            delay = parser.parse_duration(self.label_delay, "label_delay")

        periods = self._assign_periods(times, parser)
        test_periods = self._select_test_periods(times, periods, delay)
        group_codes = encode_groups(groups, len(times))
        folds = _generate_folds(times, periods, test_periods, delay, group_codes)
        for fold, (train, test) in enumerate(folds):
            if not (len(train) and len(test)):
                raise ValueError(
                    f"groups must leave training and test rows in every fold; got "
                    f"{len(train)} and {len(test)} in fold {fold}. Lower n_splits, or "
                    "omit groups."
                )
            yield train, test

    def get_n_splits(
        self, X: Any = None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features), default=None
            The rows. Needed only if `n_splits` is None.
        y, groups : array-like of shape (n_samples,), default=None
            Ignored.

        Returns
        -------
        int
            The number of folds.
        """
        self._check_params()
        if self.n_splits is not None:
            return self.n_splits
        if X is None:
            raise ValueError("X must be given if n_splits is None; got None.")
        return sum(1 for _ in self.split(X))

    def _check_params(self) -> None:
        if not is_column_name(self.time):
            raise TypeError(
                f"time must be a column name; got {type(self.time).__name__}."
            )
        if self.n_splits is not None:
            check_scalar(self.n_splits, "n_splits", Integral, min_val=1)
        elif self.period is None:
            raise ValueError("n_splits must be an int if period is None; got None.")

    def _assign_periods(self, times: NDArray, parser: TimeParser) -> NDArray:
        """Return each row's period, numbered from 0; -1 if its time is missing."""
        has_time = np.isfinite(times)
        if not has_time.any():
            raise ValueError(f"Column {self.time!r} must have times; all are missing.")
        unique_times, inverse_indices, counts = np.unique(
            times[has_time], return_inverse=True, return_counts=True
        )
        if self.period is None:
            assert self.n_splits is not None
            bins = _bin_by_count(counts, self.n_splits + 1)
        elif parser.has_calendar:
            bins = _bin_by_calendar(unique_times, self.period, parser.zone)
        else:
            length = parser.parse_duration(self.period, "period")
            if length == 0:
                raise ValueError(f"period must be positive; got {self.period!r}.")
            bins = np.floor(unique_times / length)
        _, consecutive_bins = np.unique(bins, return_inverse=True)
        periods = np.full(len(times), -1)
        periods[has_time] = consecutive_bins[inverse_indices]
        return periods

    def _select_test_periods(
        self, times: NDArray, periods: NDArray, delay: float
    ) -> NDArray:
        has_time = periods >= 0
        start_times = np.full(periods.max() + 1, np.inf)
        np.minimum.at(start_times, periods[has_time], times[has_time])
        testable_periods = np.flatnonzero(start_times - delay > start_times[0])
        if len(testable_periods) < (self.n_splits or 1):
            raise ValueError(
                f"n_splits must be at most the number of periods that have training "
                f"rows, which is {len(testable_periods)} of {len(start_times)} with "
                f"period={self.period!r} and label_delay={self.label_delay!r}; got "
                f"{self.n_splits}."
            )
        if self.n_splits is None:
            return testable_periods
        return testable_periods[-self.n_splits :]


def _bin_by_count(counts: NDArray, n_bins: int) -> NDArray:
    """Assign consecutive times, with these row counts, to bins of about equal size."""
    n_times = len(counts)
    if n_times <= n_bins:
        return np.arange(n_times)
    midpoints = np.cumsum(counts) - counts / 2
    boundary_numbers = np.arange(1, n_bins)
    boundaries = np.searchsorted(midpoints, boundary_numbers * counts.sum() / n_bins)
    # A time with many rows can span several boundaries. Shift those that coincide, so
    # that no bin is empty.
    shifts = np.maximum.accumulate(boundaries - boundary_numbers)
    boundaries = boundary_numbers + np.clip(shifts, 0, n_times - n_bins)
    return np.searchsorted(boundaries, np.arange(n_times), side="right")


def _bin_by_calendar(sorted_times: NDArray, period: Any, zone: str | None) -> NDArray:
    """Return the number of each time's calendar period, in the given time zone."""
    try:
        offset = to_offset(
            pd.Timedelta(period) if isinstance(period, np.timedelta64) else period
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            "period must be a pandas frequency such as 'MS' or '7D', since the times "
            f"are dates; got {period!r}."
        ) from error
    if offset.n <= 0:
        raise ValueError(f"period must be positive; got {period!r}.")
    index = pd.DatetimeIndex(sorted_times.astype(np.int64).view("M8[us]"))
    if zone is not None:
        index = index.tz_localize("UTC").tz_convert(zone)
    sizes = pd.Series(0, index=index).resample(offset).size()
    return np.repeat(np.arange(len(sizes)), sizes.to_numpy())


def _generate_folds(
    times: NDArray,
    periods: NDArray,
    test_periods: NDArray,
    delay: float,
    group_codes: NDArray | None,
) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the training and test indices for each of `test_periods`."""
    if group_codes is not None:
        rng = np.random.default_rng(0)
        n_groups = group_codes.max() + 1
        test_folds = rng.integers(len(test_periods), size=n_groups)[group_codes]
    for fold, period in enumerate(test_periods):
        is_test = periods == period
        is_train = (periods >= 0) & (times < times[is_test].min() - delay)
        if group_codes is not None:
            # A group with rows on both sides is tested in one random fold, and is
            # training data in the others.
            is_new_group = ~np.isin(group_codes, group_codes[is_train])
            is_test &= is_new_group | (test_folds == fold)
            is_train &= ~np.isin(group_codes, group_codes[is_test])
        yield np.flatnonzero(is_train), np.flatnonzero(is_test)


def make_forward_folds(
    n_folds: int | None, times: NDArray, target: Target, group_codes: NDArray | None
) -> list[tuple[NDArray, NDArray]]:
    """Return the forward folds that a classifier can be evaluated on by default.

    The periods follow the minority rows as well as all rows, and a fold whose training
    rows lack a class is omitted. So there may be fewer than `n_folds`.

    Parameters
    ----------
    n_folds : int or None
        The ``cv`` argument. None is the default number.
    times : ndarray of shape (n_samples,)
        NaN where the time is missing.
    target : Target
    group_codes : ndarray of shape (n_samples,) or None
        The groups that no fold may have on both sides.
    """
    if n_folds is None:
        n_folds = N_FOLDS
    check_scalar(n_folds, "cv", Integral, min_val=2)
    periods = cut_into_blocks(times, target, n_folds + 1)
    test_periods = np.arange(1, periods.max() + 1)
    folds = []
    if len(test_periods):
        for train, test in _generate_folds(
            times, periods, test_periods, 0, group_codes
        ):
            if len(test) and target.take(train).totals.all():
                folds.append((train, test))
    if not folds:
        raise ValueError(
            f"cv={n_folds} gave no folds: no period has earlier training "
            "rows of every class. Pass time=False for shuffled folds."
        )
    return folds
