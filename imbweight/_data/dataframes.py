"""Build dataframes of the user's library, and convert between libraries."""

from collections.abc import Callable, Hashable, Mapping
from datetime import timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .containers import (
    Container,
    is_dataframe,
    is_missing,
    is_pandas_dataframe,
    is_sparse,
)


def convert_to_pandas(X: Container) -> Container:
    """Return a dataframe of any library in pandas, and any other X unchanged."""
    # Not `to_pandas`, for which polars requires pyarrow.
    if is_pandas_dataframe(X) or not is_dataframe(X):
        return X
    columns = {}
    for series in nw.from_native(X, eager_only=True).iter_columns():
        values = pd.Series(series.to_numpy())
        zone = getattr(series.dtype, "time_zone", None)
        if zone is not None:
            values = pd.to_datetime(values, utc=True).dt.tz_convert(zone)
        elif series.dtype in (nw.Categorical, nw.Enum):
            values = values.astype("category")
        columns[series.name] = values
    return pd.DataFrame(columns)


def convert_from_pandas(frame: pd.DataFrame, like: Container) -> Container:
    """Return a pandas DataFrame in the library of `like`.

    A column keeps its dtype in `like` unless it is numeric, since numeric values may
    have changed from integers to floats.
    """
    if is_pandas_dataframe(like) or not is_dataframe(like):
        return frame
    template = nw.from_native(like, eager_only=True)
    columns = {}
    for name, dtype in template.schema.items():
        series = frame[name]
        if dtype.is_numeric():
            values = series.to_numpy()
            new_dtype = None
        else:
            values = series.astype(object).where(series.notna(), None).tolist()
            if dtype == nw.Date:
                values = [value and pd.Timestamp(value).date() for value in values]
            new_dtype = dtype
        columns[name] = nw.new_series(
            name, values, new_dtype, backend=template.implementation
        )
    return nw.from_dict(columns).to_native()


def append_columns(X: Container, columns: Mapping[str, NDArray]) -> Container:
    """Return a copy of a dataframe with more columns, in the same library."""
    if is_pandas_dataframe(X):
        return pd.concat([X, pd.DataFrame(dict(columns), index=X.index)], axis=1)
    frame = nw.from_native(X, eager_only=True)
    new_columns = [
        nw.new_series(name, values, backend=frame.implementation)
        for name, values in columns.items()
    ]
    return frame.with_columns(new_columns).to_native()


def fill_columns(X: Container, indices: list[int], value: Any, dtype: str) -> Container:
    """Return a copy of a dense X with `value` in every row of the selected columns.

    `dtype` is the name of the NumPy dtype that those columns take in a dataframe.
    """
    if isinstance(X, np.ndarray):
        X = X.astype(object if X.dtype.kind in "US" else X.dtype)
        X[:, indices] = value
        return X
    if is_pandas_dataframe(X):
        X = X.copy()
        for index in indices:
            X.isetitem(index, np.full(len(X), value, dtype))
        return X
    frame = nw.from_native(X, eager_only=True)
    values = [None if is_missing(value) else value] * len(frame)
    columns = {series.name: series for series in frame.iter_columns()}
    fixed_dtypes = {"object": nw.String(), "int64": nw.Int64()}
    for index in indices:
        name = frame.columns[index]
        new_dtype = fixed_dtypes.get(dtype, columns[name].dtype)
        columns[name] = nw.new_series(
            name, values, new_dtype, backend=frame.implementation
        )
    return nw.from_dict(columns).to_native()


def shift_dates(X: Container, name: Hashable, seconds: float) -> Container:
    """Return X with `seconds` added to a column, if that has a date dtype."""
    if not is_dataframe(X):
        return X
    frame = nw.from_native(X, eager_only=True)
    dates = frame.get_column(name)
    if dates.dtype not in (nw.Datetime, nw.Date):
        return X
    return frame.with_columns(dates + timedelta(seconds=seconds)).to_native()


def make_cell_gatherer(
    first: Container, second: Container
) -> Callable[[NDArray], Container]:
    """Return a function that assembles rows from the cells of two tables.

    Parameters
    ----------
    first, second : array-like or sparse matrix
        Tables with the same columns, in the same type of container.

    Returns
    -------
    callable
        Takes an (n_rows, n_columns) array of row indices into the concatenation of the
        tables, and returns those cells in the same type of container.
    """
    if is_sparse(first):
        gather_dense = make_cell_gatherer(first.toarray(), second.toarray())
        return lambda row_indices: csr_array(gather_dense(row_indices))
    if not is_dataframe(first):
        cells = np.concatenate([first, second])
        return lambda row_indices: np.take_along_axis(cells, row_indices, axis=0)
    parts = [nw.from_native(part, eager_only=True) for part in (first, second)]
    frame = nw.concat(parts)

    def gather_cells(row_indices: NDArray) -> Container:
        columns = {
            series.name: nw.maybe_reset_index(series[row_indices[:, index]])
            for index, series in enumerate(frame.iter_columns())
        }
        return nw.from_dict(columns).to_native()

    return gather_cells


def split_named_columns(values: Any) -> list[tuple[Hashable, Any]]:
    """Return the name, or None, and the values of each column of an argument.

    `values` is one column or several: a dataframe, a two-dimensional array, or a list
    or dict of columns.
    """
    if isinstance(values, pd.DataFrame | Mapping):
        return list(values.items())
    if is_dataframe(values):
        frame = nw.from_native(values, eager_only=True)
        return [(series.name, series.to_numpy()) for series in frame.iter_columns()]
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return [(None, column) for column in values.T]
    is_nested = isinstance(values, list | tuple) and len(values) and np.ndim(values[0])
    columns = values if is_nested else [values]
    return [(getattr(column, "name", None), column) for column in columns]
