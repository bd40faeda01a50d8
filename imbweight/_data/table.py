"""One interface to the rows of X, and container-independent row hashes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .columns import Column, iter_columns
from .containers import (
    Container,
    count_rows,
    estimate_row_size,
    get_column_names,
    has_columns,
    is_array,
    is_missing,
    is_numeric,
    is_pandas_dataframe,
    is_sparse,
    sample_indices,
    sample_rows,
    take_rows,
)

_SAMPLE_ROWS = 500
# Arrays are hashed in batches of about this many values, which fit the CPU cache.
_HASH_BATCH_VALUES = 2**18
# 2**64 divided by the golden ratio, the multiplier of Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Table:
    """An array, a sparse matrix, a dataframe or a list of rows.

    The columns are extracted once, and each caches its factorization and its inferred
    type. So every step of a fit that shares the table also shares one schema.

    Attributes
    ----------
    native : object
        The user's container, for the estimators that take it unchanged.
    declared_kinds : dict
        TableEncoder's `kinds`, by column name or index, so that the search for the time
        column parses dates as the encoder will.
    """

    native: Container
    declared_kinds: Mapping[Hashable, Any] = field(default_factory=dict)
    _parent: tuple[Table, NDArray | slice] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[type[Table], tuple[Any, ...]]:
        # A worker process needs neither the caches nor the parent's rows.
        return Table, (self.native, self.declared_kinds)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return count_rows(self.native)

    @property
    def is_sparse(self) -> bool:
        """Whether the container is a SciPy sparse matrix or array."""
        return is_sparse(self.native)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether every dtype is numeric or boolean."""
        return is_numeric(self.native)

    @cached_property
    def has_columns(self) -> bool:
        """Whether the rows form a matrix, unlike documents, dicts or ragged lists."""
        return has_columns(self.native)

    @cached_property
    def column_names(self) -> list[Hashable]:
        """The column names; empty if the container has none."""
        return list(get_column_names(self.native, ()))

    @cached_property
    def columns(self) -> list[Column]:
        """The columns of a dense table."""
        columns = list(iter_columns(self.native))
        for index, column in enumerate(columns if self.declared_kinds else ()):
            is_by_index = column.name not in self.declared_kinds and (
                index not in self.column_names
            )
            key = index if is_by_index else column.name
            column.declared_kind = self.declared_kinds.get(key)
        if self._parent is not None and self._parent[0]._may_hold_inferences():
            parent, indices = self._parent
            for column, parent_column in zip(columns, parent.columns, strict=True):
                column.inherit_inferences(parent_column, indices)
        return columns

    @cached_property
    def numeric_sample(self) -> NDArray:
        """A fixed-seed sample of the rows of a dense numeric table, as floats."""
        sample = sample_rows(self.native, _SAMPLE_ROWS)
        if is_pandas_dataframe(sample):  # `np.asarray` raises on nullable dtypes.
            return sample.to_numpy(np.float64, na_value=np.nan)
        return np.asarray(sample).real.astype(np.float64)

    def _may_hold_inferences(self) -> bool:
        """Return whether this table or an ancestor has extracted its columns."""
        if "columns" in vars(self):
            return True
        return self._parent is not None and self._parent[0]._may_hold_inferences()

    def get_column(self, name: Hashable, parameter: str) -> Column:
        """Return the column `name`, or raise a ValueError that cites `parameter`."""
        check_column_name(self.native, name, parameter)
        return self.columns[self.column_names.index(name)]

    def take(self, indices: NDArray | slice) -> Table:
        """Return the selected rows, which keep the types inferred for this table."""
        return Table(
            take_rows(self.native, indices), self.declared_kinds, (self, indices)
        )

    def sample(self, max_rows: int) -> Table:
        """Return a fixed-seed sample of at most `max_rows` rows, in their order."""
        return self.take(sample_indices(self.n_rows, max_rows))

    def to_numbers(self) -> Container:
        """Return a numeric matrix in which a checksum replaces each other value.

        Two rows are equal in it if they are equal in the table. Sparse stays sparse.
        """
        X = self.native
        if self.is_sparse:
            return X.tocsr()
        if is_array(X) and self.is_numeric:
            return X.reshape(len(X), -1).real
        if not self.has_columns:
            return _compute_checksums(list(X))[:, None]
        return np.column_stack([_convert_column(column) for column in self.columns])


def check_column_name(X: Container, name: Hashable, parameter: str) -> None:
    """Raise ValueError unless X has the column that `parameter` names."""
    if name not in list(get_column_names(X, ())):
        raise ValueError(
            f"{parameter}={name!r} names no column of X. If a pipeline has dropped the "
            "column or its name, pass its values."
        )


def convert_to_numbers(X: Container) -> Container:
    """Return `Table.to_numbers` of a container."""
    return Table(X).to_numbers()


def hash_rows(
    X: Container, rows: NDArray, columns: NDArray | slice = slice(None)
) -> NDArray:
    """Return a 64-bit hash of each selected row, the same in every process.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    rows : ndarray of int
        The indices of the rows to hash.
    columns : ndarray of int or slice, default=all
        The columns to include. Ignored for a sparse X.

    Returns
    -------
    ndarray of uint64, of shape (len(rows),)
    """
    hashes = np.empty(len(rows), dtype=np.uint64)
    if not len(rows):
        return hashes
    # Indexing a dataframe or a sparse matrix has a high fixed cost, so is done once.
    batch_size = len(rows)
    if is_array(X):
        batch_size = _HASH_BATCH_VALUES // estimate_row_size(X) + 1
    for batch in gen_batches(len(rows), batch_size):
        values = convert_to_numbers(take_rows(X, rows[batch]))
        if is_sparse(values):
            cumulative = np.cumsum(_hash_cells(values.data, values.indices))
            hashes[batch] = np.diff(np.r_[np.uint64(0), cumulative][values.indptr])
        else:
            values = values[:, columns]
            hashes[batch] = _hash_cells(values, np.arange(values.shape[1])).sum(axis=1)
    return hashes


def _convert_column(column: Column) -> NDArray:
    if column.dtype_kind:
        return column.to_floats()
    try:
        values, codes = column.factorized
    except TypeError:  # Lists and dicts are unhashable, but some estimators take them.
        return _compute_checksums(column.to_list())
    return _compute_checksums(values)[codes]


def _compute_checksums(values: list[Any]) -> NDArray:
    return np.array([_compute_checksum(value) for value in values], dtype=np.float64)


def _compute_checksum(value: object) -> float:
    if isinstance(value, int | float):
        return value
    if is_missing(value) or (isinstance(value, str) and not value):
        return np.nan
    # The built-in `hash` is salted differently in each process.
    return crc32(str(value).encode(errors="replace"))


def _hash_cells(values: NDArray, column_indices: NDArray) -> NDArray:
    """Hash each value with its column index. Zero maps to 0, like an implicit zero."""
    floats = np.add(values, 0.0, dtype=np.float64)  # Adding 0.0 turns -0.0 into 0.0.
    floats[np.isnan(floats)] = np.nan  # NaN has many bit patterns.
    bits = floats.view(np.uint64)
    odd_multipliers = (2 * column_indices.astype(np.uint64) + 1) * _HASH_MULTIPLIER
    bits ^= bits >> np.uint64(32)
    bits *= odd_multipliers
    bits ^= bits >> np.uint64(29)
    return bits
