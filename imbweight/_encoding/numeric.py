"""Features of numbers, dates and durations. None of them depends on the labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import DATE, INSTANT, NUMBER
from .._parsing import DAY, HOUR
from .._serialization import Serializable
from .feature import ColumnFeature, ColumnSelector, FittedFeature, ParsedRows
from .training_columns import TrainingColumns

# float32 has seven significant digits. A column is centered if its magnitude would use
# three of them, and scaled if its range is near 1e-7, below which trees do not split.
_MAX_MEDIAN_TO_DEVIATION = 3000
_MIN_RANGE = 1e-4
_MAX_EXACT_FLOAT32 = 2**24
# More distinct values than this above `_MAX_EXACT_FLOAT32` are quantities, not codes.
_MAX_SENTINELS = 20
# For each period: the name of the cycle, and the period's unit in seconds.
_CYCLES = {24: ("hour", HOUR), 7: ("weekday", DAY), 365.2425: ("day of year", DAY)}


@dataclass(frozen=True)
class NumericFeatures(ColumnFeature, saved_name="numeric_features"):
    """The value of each column, as ``(x - offset) * scale``, which fits in float32.

    Attributes
    ----------
    columns, offsets, scales : ndarray of shape (n_features,)
    """

    columns: NDArray
    offsets: NDArray
    scales: NDArray

    @classmethod
    def fit(
        cls, training: TrainingColumns, *, include_hidden: bool = False
    ) -> Iterator[FittedFeature]:
        """Center and scale only the columns that would lose precision in float32."""
        columns = training.find_numeric_columns()
        if not include_hidden:
            columns = columns[~np.isin(columns, training.hidden_columns)]
        subsample = training.subsample[:, columns]
        minimum, median, maximum = compute_column_quantiles(subsample, [0, 0.5, 1])

        # The median deviation is robust to sentinels for missing values, such as 0.
        deviations = np.abs(subsample - median)
        nonzero_deviations = np.where(deviations > 0, deviations, np.nan)
        (median_deviation,) = compute_column_quantiles(nonzero_deviations, [0.5])
        is_off_center = np.abs(median) > _MAX_MEDIAN_TO_DEVIATION * median_deviation
        offsets = np.zeros(len(columns))
        for index in np.flatnonzero(is_off_center):
            values = subsample[:, index]
            centered = values - median[index]
            if _count_distinct_float32(centered) > _count_distinct_float32(values):
                offsets[index] = median[index]

        # Scaling by the full range cannot make an outlier overflow.
        value_range = maximum - minimum
        needs_scaling = (minimum < maximum) & (value_range < _MIN_RANGE)
        scales = 1 / np.where(needs_scaling, value_range, 1)
        yield FittedFeature(cls(columns, offsets, scales))

    @property
    def sources(self) -> list[tuple[int, ...]]:
        return [(column,) for column in self.columns.tolist()]

    @cached_property
    def is_identity(self) -> bool:
        """Whether no column is centered or scaled."""
        return not self.offsets.any() and bool(np.all(self.scales == 1))

    def get_names(self, column_names: list[str]) -> list[str]:
        return [column_names[column] for column in self.columns]

    def transform(self, rows: ParsedRows) -> NDArray:
        values = rows.numbers
        if len(self.columns) < values.shape[1]:
            values = values[:, self.columns]
        return values if self.is_identity else (values - self.offsets) * self.scales

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        centered = graph.Sub(select_columns(self.columns), self.offsets)
        return graph.Mul(centered, self.scales)


@dataclass(frozen=True)
class SentinelFeatures(ColumnFeature, saved_name="sentinel_features"):
    """An indicator for each sentinel, such as 999999998, that float32 would merge.

    Attributes
    ----------
    columns, sentinels : ndarray of shape (n_features,)
    """

    columns: NDArray
    sentinels: NDArray

    @classmethod
    def fit(cls, training: TrainingColumns) -> Iterator[FittedFeature]:
        """Find the columns with a few large values that are equal in float32."""
        columns: list[int] = []
        sentinels: list[float] = []
        has_large_values = (np.abs(training.subsample) > _MAX_EXACT_FLOAT32).any(axis=0)
        for column in training.find_columns(NUMBER):
            if not has_large_values[column] or column in training.hidden_columns:
                continue
            values = training.get_column(column)
            candidates = np.unique(values[np.abs(values) > _MAX_EXACT_FLOAT32])
            if _count_distinct_float32(candidates) < len(candidates) <= _MAX_SENTINELS:
                columns += [column] * len(candidates)
                sentinels += candidates.tolist()
        yield FittedFeature(cls(np.array(columns, np.intp), np.array(sentinels)))

    @property
    def sources(self) -> list[tuple[int, ...]]:
        return [(column,) for column in self.columns.tolist()]

    def get_names(self, column_names: list[str]) -> list[str]:
        return [
            f"{column_names[column]}: is {sentinel:.15g}"
            for column, sentinel in zip(self.columns, self.sentinels, strict=True)
        ]

    def transform(self, rows: ParsedRows) -> NDArray:
        return rows.numbers[:, self.columns] == self.sentinels

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        return graph.Equal(select_columns(self.columns), self.sentinels)


@dataclass(frozen=True)
class CyclicFeatures(ColumnFeature, saved_name="cyclic_features"):
    """The hour, weekday and day of the year of dates: ``seconds // unit % period``.

    Attributes
    ----------
    columns, units, periods : ndarray of shape (n_features,)
    """

    columns: NDArray
    units: NDArray
    periods: NDArray

    @classmethod
    def fit(cls, training: TrainingColumns) -> Iterator[FittedFeature]:
        """Keep the cycles that the rows span twice; one cycle could be a trend."""
        cycles = []
        for column in training.find_columns(DATE, INSTANT):
            seconds = training.subsample[:, column]
            seconds = seconds[~np.isnan(seconds)]
            for period, (_, unit) in _CYCLES.items():
                n_phases = len(np.unique(seconds // unit % period))
                if n_phases > 1 and np.ptp(seconds) >= 2 * unit * period:
                    cycles.append((column, unit, period))
        columns, units, periods = np.array(cycles, dtype=float).reshape(-1, 3).T
        yield FittedFeature(cls(columns.astype(np.intp), units, periods))

    @property
    def sources(self) -> list[tuple[int, ...]]:
        return [(column,) for column in self.columns.tolist()]

    def get_names(self, column_names: list[str]) -> list[str]:
        """Return names such as "date: weekday"."""
        return [
            f"{column_names[column]}: {_CYCLES[round(period, 4)][0]}"
            for column, period in zip(self.columns, self.periods.tolist(), strict=True)
        ]

    def transform(self, rows: ParsedRows) -> NDArray:
        # Several times faster than `//` and `%`, and the same arithmetic as in ONNX.
        n_units = np.floor(rows.numbers[:, self.columns] / self.units)
        return n_units - np.floor(n_units / self.periods) * self.periods

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        n_units = graph.Floor(graph.Div(select_columns(self.columns), self.units))
        n_periods = graph.Floor(graph.Div(n_units, self.periods))
        return graph.Sub(n_units, graph.Mul(n_periods, self.periods))


@dataclass(frozen=True)
class ArithmeticFeatures(ColumnFeature, saved_name="arithmetic_features"):
    """Ratios and differences of two columns.

    Attributes
    ----------
    left_columns, right_columns, is_ratio : ndarray of shape (n_features,)
    """

    left_columns: NDArray
    right_columns: NDArray
    is_ratio: NDArray

    @classmethod
    def fit_lags(cls, training: TrainingColumns) -> Iterator[FittedFeature]:
        """Encode each date that advances with the time as its lag behind the time."""
        columns = np.array(training.lagged_columns, dtype=np.intp)
        if len(columns):
            time_columns = np.full_like(columns, training.time_column)
            yield FittedFeature(
                cls(columns, time_columns, np.zeros_like(columns, bool))
            )

    @property
    def sources(self) -> list[tuple[int, ...]]:
        pairs = zip(
            self.left_columns.tolist(), self.right_columns.tolist(), strict=True
        )
        return list(pairs)

    def get_names(self, column_names: list[str]) -> list[str]:
        """Return names such as "debt / income"."""
        return [
            f"{column_names[left]} {'/' if is_ratio else '-'} {column_names[right]}"
            for (left, right), is_ratio in zip(self.sources, self.is_ratio, strict=True)
        ]

    def transform(self, rows: ParsedRows) -> NDArray:
        left = rows.numbers[:, self.left_columns].astype(np.float64, copy=False)
        right = rows.numbers[:, self.right_columns]
        with np.errstate(all="ignore"):
            return np.where(self.is_ratio, left / right, left - right)

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        left = select_columns(self.left_columns)
        right = select_columns(self.right_columns)
        return graph.Where(
            self.is_ratio, graph.Div(left, right), graph.Sub(left, right)
        )


@dataclass(frozen=True, eq=False)
class Factor(Serializable, saved_name="factor"):
    """A column as discrete levels: those of a category, or the bins of a number.

    Attributes
    ----------
    column : int
    n_levels : int
        Includes a last level for unseen categories or for missing numbers.
    edges : ndarray or None
        For a number, the upper edge of each bin. The last is infinity.
    cardinality : int
        The number of distinct values that it separates; 0 for quantile bins.
    """

    column: int
    n_levels: int
    edges: NDArray | None
    cardinality: int

    def get_levels(self, values: NDArray) -> NDArray:
        """Return the level of each value. NaN sorts after the last edge."""
        if self.edges is None:
            return values.astype(np.intp)
        return self.edges.searchsorted(values)


def compute_column_quantiles(values: NDArray, quantiles: Sequence[float]) -> NDArray:
    """Return the nearest-rank quantiles of each column, ignoring NaN.

    The result has shape (n_quantiles, n_columns), and is 0 for an all-NaN column.
    `np.nanquantile` loops over the columns in Python.
    """
    last_indices = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    indices = np.round(np.outer(quantiles, last_indices)).astype(np.intp)
    return np.nan_to_num(np.take_along_axis(np.sort(values, axis=0), indices, axis=0))


def _count_distinct_float32(values: NDArray) -> int:
    with np.errstate(over="ignore"):
        return len(np.unique(values.astype(np.float32)))
