"""Partition the rows of a report into subgroups or periods."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._data import split_named_columns


def resolve_subgroups(by: Any, n_rows: int) -> tuple[Any, list[NDArray]]:
    """Return the subgroups that the `by` argument of a report defines.

    Parameters
    ----------
    by : array-like, table, or list or dict of columns
        One or several columns. Missing values form a separate subgroup.
    n_rows : int
        The required length of each column.

    Returns
    -------
    subgroups : pandas.Index
        The sorted subgroups, with one level for each column.
    row_indices : list of ndarray
        The rows of each subgroup.
    """
    names, columns = zip(*split_named_columns(by), strict=True)
    for column in columns:
        if np.shape(column) != (n_rows,):
            raise ValueError(
                f"Each column of by must have a value for each of {n_rows} rows; got "
                f"shape {np.shape(column)}."
            )
    # Rows are matched by integer index, so any pandas index is dropped.
    keys = pd.DataFrame(
        {index: pd.Series(column).array for index, column in enumerate(columns)}
    )
    try:
        # With missing values first, the index is lexsorted and lookups do not warn.
        keys = keys.sort_values(list(keys), na_position="first", kind="stable")
    except TypeError as error:
        raise ValueError(
            f"by mixes types ({error}). Convert each column to one type."
        ) from error
    is_first = ~keys.duplicated().to_numpy()
    row_indices = np.split(keys.index.to_numpy(), np.flatnonzero(is_first)[1:])
    level_names = [
        name or ("by" if len(names) == 1 else f"by_{index}")
        for index, name in enumerate(names)
    ]
    subgroups = keys[is_first].set_index(list(keys)).index
    return subgroups.set_names(level_names), row_indices
