"""Read named columns from any container, and append columns to a copy of it."""

from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import Column, FactorizedColumn, iter_columns, make_column
from .containers import (
    Container,
    convert_to_objects,
    get_column_names,
    is_dataframe,
    is_sparse,
    validate_rows,
)


class EventTable:
    """A dataframe, a record, a list of records, a dict of columns or a 2D array.

    Records are never converted to a dataframe, which would take longer than all the
    rest of a single-record request.

    Parameters
    ----------
    X : object
        The user's container. The columns of an array are named by their indices.

    Attributes
    ----------
    column_names : list
        For records, the keys of the first.
    n_rows : int
    """

    def __init__(self, X: Container) -> None:
        self._native = X
        self._records = _get_records(X)
        if self._records is not None:
            self.column_names = list(self._records[0]) if self._records else []
            self.n_rows = len(self._records)
            return
        if is_sparse(X):
            raise TypeError(f"X must be dense; got {type(X).__name__}.")
        self._table = pd.DataFrame(dict(X)) if isinstance(X, Mapping) else X
        self._is_dataframe = is_dataframe(self._table)
        self.n_rows = len(validate_rows(self._table))
        if self._is_dataframe:
            self.column_names = list(get_column_names(self._table, ()))
        else:
            self._array_columns = list(iter_columns(X))
            self.column_names = list(range(len(self._array_columns)))

    @property
    def record(self) -> Mapping | None:
        """The only record, if X is one record or a list of one."""
        return self._records[0] if self._records and self.n_rows == 1 else None

    def get_columns(self, names: Sequence[Hashable]) -> list[Column]:
        """Return the named columns; raise ValueError if one is absent."""
        if self._records is not None:
            codes = np.arange(self.n_rows)
            try:
                values = [[record[name] for record in self._records] for name in names]
            except KeyError as error:
                raise ValueError(
                    f"Every record must have the key {error.args[0]!r}; got one "
                    "without it. Pass None only if the value is unknown: a resent "
                    "record replaces the whole event."
                ) from None
            return [
                Column(name, FactorizedColumn(column_values, codes))
                for name, column_values in zip(names, values, strict=True)
            ]
        if self._is_dataframe:
            return [Column(name, self._get_series(name)) for name in names]
        return [self._array_columns[self._get_index(name)] for name in names]

    def copy_column(self, name: str) -> NDArray:
        """Return a dataframe's numeric column as a new array of the same dtype."""
        return self._get_series(name).to_numpy().copy()

    def _get_index(self, name: Hashable) -> int:
        n_matches = self.column_names.count(name)
        if n_matches != 1:
            raise ValueError(
                f"X must have one column named {name!r}; got {n_matches} among "
                f"{self.column_names!r:.200}. Columns are selected by name."
            )
        return self.column_names.index(name)

    def _get_series(self, name: Hashable) -> nw.Series:
        index = self._get_index(name)
        if isinstance(self._table, pd.DataFrame):
            return nw.from_native(self._table.iloc[:, index], series_only=True)
        return nw.from_native(self._table, eager_only=True).get_column(str(name))

    def append_columns(self, names: Sequence[str], columns: NDArray) -> Container:
        """Return the container with more columns. The original is not modified.

        Parameters
        ----------
        names : sequence of str
        columns : ndarray of shape (len(names), n_rows)
            A dataframe takes it without a copy.
        """
        X = self._native
        if not set(self.column_names).isdisjoint(names):
            name = next(name for name in names if name in self.column_names)
            raise ValueError(
                f"X must not have a column with the name of a feature; got {name!r}. "
                "Pass the rows as they were before transform."
            )
        if self._records is not None:
            records = [
                {**record, **dict(zip(names, row, strict=True))}
                for record, row in zip(self._records, columns.T.tolist(), strict=True)
            ]
            if isinstance(X, pd.Series):
                return pd.Series(records[0], name=X.name, dtype=object)
            return records[0] if isinstance(X, Mapping) else records
        if isinstance(X, Mapping):
            return {**X, **dict(zip(names, columns, strict=True))}
        if isinstance(X, pd.DataFrame):
            added = pd.DataFrame(columns.T, index=X.index, columns=names, copy=False)
            return pd.concat([X, added], axis=1)
        if self._is_dataframe:
            table = nw.from_native(X, eager_only=True)
            added = nw.from_dict(
                dict(zip(names, columns, strict=True)), backend=table.implementation
            )
            return nw.concat([table, added], how="horizontal").to_native()
        if isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
            return np.hstack([X, columns.T])
        return np.hstack([convert_to_objects(X), columns.T.astype(object)])


def _get_records(X: Container) -> Sequence[Mapping] | None:
    """Return X as a sequence of records, or None if it is another container."""
    # One sparse format is a dict.
    if type(X) is dict or (isinstance(X, Mapping) and not is_sparse(X)):
        is_columns = len(X) > 0 and all(
            hasattr(value, "__len__") and not isinstance(value, str | bytes)
            for value in X.values()
        )
        return None if is_columns else [X]
    if isinstance(X, pd.Series):  # One row of a dataframe.
        return [X.to_dict()]
    if isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)):
        return X
    return None


def extract_integers(column: Column, fill_value: int) -> NDArray | None:
    """Return a column with an integer dtype as int64, or None for any other column.

    Missing values become `fill_value`, and unsigned values above the range wrap around.
    """
    series = column._data
    if not (isinstance(series, nw.Series) and series.dtype.is_integer()):
        return None
    if series.dtype == nw.Int128:
        return None
    if not series.null_count():
        return series.to_numpy().astype(np.int64, copy=False)
    integers = series.fill_null(0).to_numpy().astype(np.int64)
    integers[series.is_null().to_numpy()] = fill_value
    return integers


def factorize_labels(y: Any) -> FactorizedColumn:
    """Return the distinct labels of `y`, which may include missing ones."""
    if (
        isinstance(y, list | tuple)
        and len(y) == 1
        and (y[0] is None or np.isscalar(y[0]))
    ):
        return FactorizedColumn(list(y), np.zeros(1, dtype=np.intp))
    if isinstance(y, Sized) and not len(y):
        return FactorizedColumn([], np.zeros(0, dtype=np.intp))
    if nw.dependencies.is_into_series(y):
        return Column("y", nw.from_native(y, series_only=True)).factorized
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y must have one label for each row, such as [1]; got {y!r:.80}."
        )
    return make_column(labels, "y").factorized
