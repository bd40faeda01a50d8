"""Apply functions to the partitions of a polars LazyFrame or a Dask DataFrame.

The functions take an `EventTable` and return NumPy arrays, so they do not depend on
the engine.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._extras import import_optional
from .containers import get_lazy_backend
from .event_table import EventTable

# Returns new columns for the rows of a table, by name.
type ColumnFunction = Callable[[EventTable], dict[str, NDArray]]

# polars has no partitions of its own, so its rows are grouped into this many.
_N_POLARS_PARTITIONS = 64


class PartitionedTable(Protocol):
    """A lazy table. Only the methods named ``collect`` compute anything."""

    @property
    def column_names(self) -> list[Hashable]:
        """The names of the columns."""

    def collect_head(self, n_rows: int) -> EventTable:
        """Return the first rows."""

    def collect(self, names: Sequence[Hashable]) -> EventTable:
        """Return some columns of all rows."""

    def collect_value_counts(self, name: Hashable) -> tuple[list[Any], NDArray]:
        """Return a column's distinct non-missing values, and their counts."""

    def collect_range(self, name: str) -> tuple[float, float]:
        """Return the minimum and maximum of a numeric column."""

    def collect_largest(self, name: str, n_values: int) -> NDArray:
        """Return the largest distinct values of a numeric column."""

    def filter_from(self, name: str, minimum: float) -> PartitionedTable:
        """Return the rows in which a numeric column is at least `minimum`."""

    def add_row_numbers(self, name: str) -> PartitionedTable:
        """Return the table with a column that ascends in the current row order."""

    def add_columns(
        self,
        function: ColumnFunction,
        inputs: Sequence[Hashable],
        dtypes: dict[str, Any],
        by: str | None = None,
    ) -> PartitionedTable:
        """Return the table with the columns that `function` computes.

        Parameters
        ----------
        function : callable
            Called on each non-empty partition.
        inputs : sequence of column names
            The columns that it reads.
        dtypes : dict
            The NumPy dtype of each column that it returns.
        by : str, default=None
            An int64 column. Rows that agree on it are passed in one call. This may
            reorder the rows, until `to_native`.
        """

    def to_native(self, names: Sequence[Hashable], row_numbers: str | None) -> Any:
        """Return some columns, in the order of the column `row_numbers` if given."""


def convert_to_partitioned(X: Any) -> PartitionedTable | None:
    """Return a lazy table behind the common interface; None for any other X."""
    if isinstance(X, dict):  # Skip the checks for a single record.
        return None
    backend = get_lazy_backend(X)
    if backend is None:
        return None
    return _PolarsTable(X) if backend == "polars" else _DaskTable(X)


class _PolarsTable:
    def __init__(self, frame: Any) -> None:
        self._frame = frame

    @property
    def column_names(self) -> list[Hashable]:
        return self._frame.collect_schema().names()

    def _select_columns(self, names: Sequence[Hashable]) -> Any:
        # By index, since polars interprets names such as "*" as patterns.
        indices = list(map(self.column_names.index, names))
        return import_optional("polars", "polars").nth(indices)

    def collect_head(self, n_rows: int) -> EventTable:
        return EventTable(self._frame.head(n_rows).collect())

    def collect(self, names: Sequence[Hashable]) -> EventTable:
        selected = self._frame.select(self._select_columns(names))
        return EventTable(selected.collect(engine="streaming"))

    def collect_value_counts(self, name: Hashable) -> tuple[list[Any], NDArray]:
        labels = self._frame.select(
            self._select_columns([name]).alias("value")
        ).drop_nulls()
        counts = labels.group_by("value").len().collect(engine="streaming")
        return counts["value"].to_list(), counts["len"].to_numpy()

    def collect_range(self, name: str) -> tuple[float, float]:
        column = self._select_columns([name])
        extremes = self._frame.select(min=column.min(), max=column.max())
        return extremes.collect(engine="streaming").row(0)

    def collect_largest(self, name: str, n_values: int) -> NDArray:
        largest = self._frame.select(
            self._select_columns([name]).unique().top_k(n_values)
        )
        return largest.collect(engine="streaming").to_series().to_numpy()

    def filter_from(self, name: str, minimum: float) -> _PolarsTable:
        return _PolarsTable(self._frame.filter(self._select_columns([name]) >= minimum))

    def add_row_numbers(self, name: str) -> _PolarsTable:
        return _PolarsTable(self._frame.with_row_index(name))

    def add_columns(
        self,
        function: ColumnFunction,
        inputs: Sequence[Hashable],
        dtypes: dict[str, Any],
        by: str | None = None,
    ) -> _PolarsTable:
        pl = import_optional("polars", "polars")
        empty = pl.DataFrame(
            {name: np.empty(0, dtype) for name, dtype in dtypes.items()}
        )

        def apply_function(rows: Any) -> Any:
            if not len(rows):
                return empty.to_struct()
            return pl.DataFrame(function(EventTable(rows.struct.unnest()))).to_struct()

        expression = pl.struct(self._select_columns(inputs)).map_batches(
            apply_function, pl.Struct(empty.schema), is_elementwise=by is None
        )
        if by is not None:
            expression = expression.over(pl.col(by).hash() % _N_POLARS_PARTITIONS)
        name = nw.generate_temporary_column_name(
            8, self._frame.collect_schema().names()
        )
        return _PolarsTable(
            self._frame.with_columns(expression.alias(name)).unnest(name)
        )

    def to_native(self, names: Sequence[Hashable], row_numbers: str | None) -> Any:
        # A window expression keeps the order of the rows.
        return self._frame.select(self._select_columns(names))


class _DaskTable:
    # A row number has the partition's number above this bit, and the offset below.
    _PARTITION_SHIFT = 40

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    @property
    def column_names(self) -> list[Hashable]:
        return list(self._frame.columns)

    def collect_head(self, n_rows: int) -> EventTable:
        for partition in self._frame.partitions:
            head = partition.map_partitions(pd.DataFrame.head, n_rows).compute()
            if len(head):
                break
        return EventTable(head)

    def collect(self, names: Sequence[Hashable]) -> EventTable:
        return EventTable(self._frame[list(names)].compute())

    def collect_value_counts(self, name: Hashable) -> tuple[list[Any], NDArray]:
        # Count by partition, since the partitions' categories may differ.
        counts = self._frame[name].map_partitions(_count_values, meta=(None, int))
        counts = counts.compute().groupby(level=0).sum()
        return counts.index.tolist(), counts.to_numpy()

    def collect_range(self, name: str) -> tuple[float, float]:
        column = self._frame[name]
        return import_optional("dask", "dask").compute(column.min(), column.max())

    def collect_largest(self, name: str, n_values: int) -> NDArray:
        distinct = self._frame[name].map_partitions(pd.Series.drop_duplicates)
        largest = distinct.map_partitions(pd.Series.nlargest, n_values).compute()
        return np.unique(largest)[-n_values:]

    def filter_from(self, name: str, minimum: float) -> _DaskTable:
        return _DaskTable(self._frame[self._frame[name] >= minimum])

    def add_row_numbers(self, name: str) -> _DaskTable:
        meta = _number_rows(self._frame._meta, name, {"number": 0})
        return _DaskTable(self._frame.map_partitions(_number_rows, name, meta=meta))

    def add_columns(
        self,
        function: ColumnFunction,
        inputs: Sequence[Hashable],
        dtypes: dict[str, Any],
        by: str | None = None,
    ) -> _DaskTable:
        frame = self._frame if by is None else self._frame.shuffle(by)
        # As a separate task, the function is sent once to each worker.
        task = import_optional("dask", "dask").delayed(function, traverse=False)
        meta = _assign_columns(frame._meta, function, dtypes)
        return _DaskTable(
            frame.map_partitions(
                partial(_assign_columns, dtypes=dtypes), task, meta=meta
            )
        )

    def to_native(self, names: Sequence[Hashable], row_numbers: str | None) -> Any:
        frame = self._frame
        if row_numbers is None:
            return frame[list(names)]
        # Explicit divisions return each row to its partition without a sampling pass.
        divisions = [
            number << self._PARTITION_SHIFT for number in range(frame.npartitions + 1)
        ]
        index_name = f"{row_numbers} index"
        original_name = frame.index.name
        frame = frame.map_partitions(_move_index_to_column, index_name)
        frame = frame.set_index(row_numbers, divisions=divisions)
        frame = frame.map_partitions(
            _restore_index, index_name, original_name, clear_divisions=True
        )
        return frame[list(names)]


def _count_values(column: pd.Series) -> pd.Series:
    counts = column.value_counts()
    counts = counts[counts > 0].astype(int)
    return counts.set_axis(counts.index.astype(object))


def _number_rows(partition: pd.DataFrame, name: str, partition_info: Any = None) -> Any:
    start = partition_info["number"] << _DaskTable._PARTITION_SHIFT
    return partition.assign(**{name: start + np.arange(len(partition))})


def _assign_columns(
    partition: pd.DataFrame, function: ColumnFunction, dtypes: dict[str, Any]
) -> pd.DataFrame:
    if len(partition):
        columns = function(EventTable(partition))
    else:
        columns = {name: np.empty(0, dtype) for name, dtype in dtypes.items()}
    return pd.concat([partition, pd.DataFrame(columns, index=partition.index)], axis=1)


def _move_index_to_column(partition: pd.DataFrame, name: str) -> pd.DataFrame:
    return partition.reset_index(names=name)


def _restore_index(partition: pd.DataFrame, column: str, name: Hashable) -> Any:
    return partition.sort_index().set_index(column).rename_axis(name)
