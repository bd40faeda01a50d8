"""Extract the columns of any table, and their distinct values."""

import re
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, Final, Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from .containers import (
    Container,
    check_n_features,
    convert_to_objects,
    is_dataframe,
    is_number_type,
    is_sparse,
    validate_rows,
)

# These values are part of the saved format. Temporal kinds are parsed to seconds.
type ColumnKind = Literal[
    "number", "duration", "time", "date", "instant", "category", "ignored"
]
NUMBER: Final = "number"
DURATION: Final = "duration"
TIME: Final = "time"  # A time of day.
DATE: Final = "date"  # A date or timestamp without a time zone.
INSTANT: Final = "instant"  # A timestamp with a time zone or a UTC offset.
CATEGORY: Final = "category"
IGNORED: Final = "ignored"

SUMMARY_ROW_HINT = " If the table has a totals row or a row of units, drop it."


class FactorizedColumn(NamedTuple):
    """A column in dictionary encoding: row ``i`` holds ``values[codes[i]]``.

    Attributes
    ----------
    values : list
        The distinct values as Python objects, which may include a missing value.
    codes : ndarray of shape (n_samples,)
        Each row's index into `values`.
    """

    values: list[Any]
    codes: NDArray

    def count_values(self) -> NDArray:
        """Return the number of rows that hold each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values))


class Column:
    """One column of a table, which caches its factorization and its inferred type.

    Parameters
    ----------
    name : hashable
        The column's name or, in a container without names, its index.
    data : narwhals Series, ndarray or FactorizedColumn
        The values.

    Attributes
    ----------
    declared_kind : str, dict or None
        What the user has declared for this column in TableEncoder's `kinds`.
    """

    def __init__(
        self, name: Hashable, data: nw.Series | NDArray | FactorizedColumn
    ) -> None:
        self.name = name
        self.declared_kind: Any = None
        self._data = data
        self._parent: tuple[Column, NDArray | slice] | None = None
        self._inferences: dict[Hashable, tuple[Any, FactorizedColumn]] = {}

    def __len__(self) -> int:
        if isinstance(self._data, FactorizedColumn):
            return len(self._data.codes)
        return len(self._data)

    @cached_property
    def _dtype(self) -> Any:
        return self._data.dtype if isinstance(self._data, nw.Series) else None

    @cached_property
    def dtype_kind(self) -> ColumnKind | None:
        """The kind that a numeric or temporal dtype implies; None for other dtypes."""
        return _get_dtype_kind(self._data)

    @property
    def is_categorical(self) -> bool:
        """Whether the dtype is categorical, an enum or a dictionary."""
        return self._dtype in (nw.Categorical, nw.Enum)

    @property
    def is_date_only(self) -> bool:
        """Whether the dtype holds calendar dates, which have no time of day."""
        return bool(self._dtype == nw.Date)

    @property
    def time_zone(self) -> str | None:
        """The IANA name of the dtype's time zone, if it has one."""
        zone = getattr(self._dtype, "time_zone", None)
        return None if zone is None else get_zone_name(zone)

    @property
    def categories(self) -> list[Any]:
        """The categories of a column that `is_categorical`, in the dtype's order."""
        series: Any = self._data
        return series.cat.get_categories().to_list()

    @property
    def ordered_categories(self) -> list[Any] | None:
        """The categories of an ordered categorical dtype; None for other dtypes."""
        series: Any = self._data
        if self.is_categorical and nw.is_ordered_categorical(series):
            return self.categories
        return None

    @cached_property
    def factorized(self) -> FactorizedColumn:
        """The distinct values and each row's code. Nested values raise TypeError."""
        return _factorize_column(self._data, self.name)

    def to_floats(self) -> NDArray:
        """Return the numbers, or the seconds, of a column that has a `dtype_kind`."""
        return _convert_typed_column(self._data)

    def to_numpy(self) -> NDArray:
        """Return the values of a column that has a `dtype_kind`, in a NumPy dtype."""
        data: Any = self._data
        return data if isinstance(data, np.ndarray) else data.to_numpy()

    def to_list(self) -> list[Any]:
        """Return the value of each row as a Python object."""
        if isinstance(self._data, FactorizedColumn):
            return [self._data.values[code] for code in self._data.codes.tolist()]
        if isinstance(self._data, nw.Series):
            return self._data.to_list()
        return self._data.tolist() if self.dtype_kind else list(self._data)

    def get_values(self, indices: NDArray) -> list[Any]:
        """Return the selected rows' values, without converting the whole column."""
        if isinstance(self._data, FactorizedColumn):
            return [self._data.values[code] for code in self._data.codes[indices]]
        return [self._data[index] for index in indices.tolist()]

    def inherit_inferences(self, parent: Column, indices: NDArray | slice) -> None:
        """Reuse the inferences of `parent`, whose rows `indices` this column holds."""
        self._parent = (parent, indices)

    def infer_once[T](
        self, key: Hashable, infer: Callable[[FactorizedColumn], T]
    ) -> tuple[T, FactorizedColumn]:
        """Return the cached result of a type inference, computing it on first use.

        A column that was selected with `Table.take` reuses its parent's result.

        Parameters
        ----------
        key : hashable
            Identifies the settings of the inference.
        infer : callable
            Computes the result from the factorized column.

        Returns
        -------
        result : object
            What `infer` returned.
        factorized : FactorizedColumn
            The distinct values that `infer` received, with this column's codes.
        """
        cached = self._find_inference(key)
        if cached is None:
            cached = (infer(self.factorized), self.factorized)
            self._inferences[key] = cached
        return cached

    def _find_inference(self, key: Hashable) -> tuple[Any, FactorizedColumn] | None:
        if key in self._inferences or self._parent is None:
            return self._inferences.get(key)
        parent, indices = self._parent
        inherited = parent._find_inference(key)
        if inherited is None:
            return None
        result, factorized = inherited
        return result, factorized._replace(codes=factorized.codes[indices])


def make_column(values: Any, name: Hashable) -> Column:
    """Wrap any one-dimensional container, such as the `time` argument, in a Column.

    Parameters
    ----------
    values : array-like of shape (n_samples,)
        A list, an array, or a Series of any dataframe library.
    name : hashable
        The name to use in error messages.

    Returns
    -------
    Column
    """
    if not hasattr(values, "to_frame"):
        values = validate_rows(values)
        if np.ndim(values) != 1:
            raise ValueError(
                f"{name} must have one value for each row; got shape "
                f"{np.shape(values)}."
            )
        values = pd.Series(values).infer_objects()
    return Column(name, next(_split_columns(values.to_frame())))


def iter_columns(X: Container, n_features: int | None = None) -> Iterator[Column]:
    """Yield the columns of a dense X; raise if an array does not have `n_features`."""
    for index, data in enumerate(_split_columns(X, n_features)):
        yield Column(getattr(data, "name", index), data)


def _split_columns(X: Container, n_features: int | None = None) -> Iterator[Any]:
    """Yield each column as a narwhals Series, a numeric view or an object array."""
    if hasattr(X, "iloc") and X.ndim == 2:
        # Column by column, since narwhals rejects duplicate column names.
        return (nw.from_native(column, series_only=True) for _, column in X.items())
    if is_dataframe(X):
        return nw.from_native(X, eager_only=True).iter_columns()
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return iter(check_n_features(X, n_features or X.shape[1]).T)
    return iter(_convert_to_object_matrix(X, n_features).T)


def split_rows(X: Container, n_features: int) -> list[Any] | None:
    """Return each row as a sequence of Python values; None if a value overflows."""
    if _is_list_of_rows(X, n_features):
        return X
    try:
        return _convert_to_object_matrix(X, n_features).tolist()
    except OverflowError:
        # 9999-12-31 in UTC falls in the year 10000 in a zone east of Greenwich.
        return None


def _is_list_of_rows(X: Container, n_features: int | None) -> bool:
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple)):
        return False
    n_features = n_features or len(X[0])
    return all(isinstance(row, list | tuple) and len(row) == n_features for row in X)


def _convert_to_object_matrix(X: Container, n_features: int | None) -> NDArray:
    if _is_list_of_rows(X, n_features):
        # `np.asarray` would treat list-valued cells as a third dimension.
        cells = np.fromiter(chain.from_iterable(X), object).reshape(len(X), len(X[0]))
    elif isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        # Casting nanoseconds to object gives integers; microseconds give datetimes.
        cells = X.astype(f"{X.dtype.kind}8[us]").astype(object)
    else:
        cells = convert_to_objects(X)
    if cells.ndim == 2 and not len(cells):
        raise ValueError("X has no rows (0 samples).")
    if cells.ndim != 2 or not cells.size:
        raise ValueError(
            f"Expected a 2D array or a table, with rows and columns; got shape "
            f"{cells.shape}. Reshape your data."
        )
    return cells if n_features is None else check_n_features(cells, n_features)


def _get_dtype_kind(data: Any) -> ColumnKind | None:
    """Return the kind that a numeric or temporal dtype implies, or None."""
    if isinstance(data, np.ndarray):
        return NUMBER if data.dtype.kind in "fiub" else None
    if not isinstance(data, nw.Series):
        return None
    dtype = data.dtype
    if is_number_type(dtype):
        return NUMBER
    if dtype in (nw.Datetime, nw.Date):
        return INSTANT if getattr(dtype, "time_zone", None) else DATE
    return DURATION if dtype == nw.Duration else None


def _convert_typed_column(series: Any) -> NDArray:
    """Return a numeric Series or array as floats, and a temporal Series as seconds."""
    if isinstance(series, np.ndarray):
        return series.astype(np.float64, copy=False)
    dtype = series.dtype
    if dtype in (nw.Int64, nw.UInt64):
        # Arrow raises on a cast of integers that float64 cannot represent exactly.
        numbers = series.fill_null(0).to_numpy().astype(np.float64)
        return np.where(series.is_null().to_numpy(), np.nan, numbers)
    if is_number_type(dtype):
        return series.cast(nw.Float64).to_numpy()
    times = series.to_numpy()
    if times.dtype.kind not in "mM":
        # In an object array, NumPy converts only None to NaT.
        times = times.copy()
        times[series.is_null().to_numpy()] = None
    times = times.astype("m8[us]" if dtype == nw.Duration else "M8[us]")
    return np.where(np.isnat(times), np.nan, times.view(np.int64) / 1e6)


def _factorize_column(data: Any, name: Hashable) -> FactorizedColumn:
    """Return the dictionary encoding of a narwhals Series or an object array."""
    if isinstance(data, FactorizedColumn):
        return data
    try:
        if isinstance(data, nw.Series):
            return _factorize_series(data)
        cells = _convert_to_object_matrix(data[:, None], 1)
        return _factorize_list(cells[:, 0].tolist())
    except (TypeError, NotImplementedError) as error:
        # scikit-learn's estimator checks match this phrase.
        reason = "each argument must be a string or a number"
        raise make_nested_value_error(name, reason) from error


def _factorize_series(series: nw.Series) -> FactorizedColumn:
    native = series.to_native()
    arrow_type = getattr(native, "type", None)
    if arrow_type is None:
        arrow_type = getattr(native.dtype, "pyarrow_dtype", None)
    # Arrow has hash kernels for few of its types, and its own casts to string.
    value_type = str(getattr(arrow_type, "value_type", arrow_type))
    if arrow_type is not None and value_type not in ("string", "large_string"):
        return _factorize_list(series.to_arrow().to_pylist())
    if hasattr(native, "factorize"):
        codes, uniques = native.factorize()
        values = uniques.tolist()
        if codes.min() < 0:  # pandas codes missing values as -1.
            codes = np.where(codes < 0, len(values), codes)
            values.append(None)
        return FactorizedColumn(values, codes)
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _factorize_list(series.to_list())
    # Renamed, because polars interprets a name such as "^a$" as a regular expression.
    strings = series.alias("text").cast(nw.String).fill_null("")
    values = strings.unique().to_list()
    codes = strings.replace_strict(values, range(len(values)), return_dtype=nw.Int64)
    return FactorizedColumn(values, codes.to_numpy())


def _factorize_list(cells: list[Any]) -> FactorizedColumn:
    code_by_value: dict[Any, int] = {}
    codes = [code_by_value.setdefault(cell, len(code_by_value)) for cell in cells]
    return FactorizedColumn(list(code_by_value), np.array(codes, np.intp))


def factorize(column: Any, name: str) -> tuple[NDArray, NDArray]:
    """Encode labels or groups like ``np.unique(column, return_inverse=True)``.

    Parameters
    ----------
    column : array-like of shape (n_samples,)
        Values of one type, none of them missing.
    name : str
        The parameter's name, for error messages.

    Returns
    -------
    uniques : ndarray
        The sorted distinct values.
    codes : ndarray of shape (n_samples,)
        Each row's index into `uniques`.
    """
    values = _convert_to_vector(column, name)
    if values.dtype.kind in "biu":
        minimum = int(values.min())
        maximum = int(values.max())
        if maximum - minimum <= len(values) and maximum < 2**63:
            return _factorize_integer_range(values, minimum, maximum)
    try:
        codes, uniques = pd.factorize(values, sort=values.dtype.kind != "O")
    except TypeError as error:
        raise ValueError(f"{name} must hold one label a row, not a list.") from error
    if codes.min() < 0 or (uniques.dtype.kind == "f" and np.isinf(uniques).any()):
        rows = np.flatnonzero(np.isinf(values) if codes.min() >= 0 else codes < 0)
        is_at_edge = rows[-1] < 2 or rows[0] >= len(codes) - 2
        raise ValueError(
            f"{name} has missing or infinite values (None, NaN or NA), first in row "
            f"{rows[0]}. Drop those rows or impute them."
            + (SUMMARY_ROW_HINT if is_at_edge else "")
        )
    if values.dtype.kind != "O":
        return uniques.astype(values.dtype), codes
    uniques, sorted_codes = _sort_objects(uniques.tolist(), name)
    return uniques, sorted_codes[codes]


def _convert_to_vector(column: Any, name: str) -> NDArray:
    if is_sparse(column):
        raise ValueError(f"{name} must be one dense column, not a sparse matrix.")
    values = np.asarray(column)
    kind = values.dtype.kind
    # Given a list, NumPy casts NaN and numbers among strings to strings, and rounds
    # integers that fit no single integer dtype.
    is_lossy = isinstance(column, list | tuple) and (
        kind in "US" or (kind == "f" and np.any(values > 2**53))
    )
    if is_lossy or kind == "T":
        values = np.asarray(column, dtype=object)
    if kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if values.ndim == 0:
        raise ValueError(f"{name} must have a value for each row; got {column!r}.")
    if values.ndim != 1:
        if values.shape[1:] != (1,):
            remedy = "Combine the columns into one."
            if name == "y":
                remedy = "Multilabel and multi-output targets are not supported."
            raise ValueError(
                f"{name} should be a 1d array, got shape {values.shape}. {remedy}"
            )
        values = column_or_1d(values, dtype=values.dtype, warn=name == "y")
    if not len(values):
        raise ValueError(f"{name} has no rows (0 samples).")
    return values


def _factorize_integer_range(
    values: NDArray, minimum: int, maximum: int
) -> tuple[NDArray, NDArray]:
    """Factorize by counting, which is ten times as fast as hashing for 0/1 labels."""
    offsets = values.astype(np.intp, copy=False)
    if minimum:
        offsets = offsets - minimum
    if maximum - minimum < 2:
        return np.array(range(minimum, maximum + 1), values.dtype), offsets
    is_present = np.bincount(offsets) > 0
    codes = offsets if is_present.all() else (np.cumsum(is_present) - 1)[offsets]
    return (np.flatnonzero(is_present) + minimum).astype(values.dtype), codes


def _sort_objects(uniques: list[Any], name: str) -> tuple[NDArray, NDArray]:
    """Factorize distinct Python objects, into a numeric dtype if that is lossless."""
    if all(isinstance(value, Decimal) for value in uniques):
        # Database drivers return Decimals, which scikit-learn rejects as labels.
        converted = [
            int(value) if float(value).is_integer() else float(value)
            for value in uniques
        ]
        if len(set(converted)) == len(uniques):
            return factorize(converted, name)
    number_types = Integral | float | np.floating | np.bool_
    if all(isinstance(value, number_types) for value in uniques):
        numbers = np.array(uniques)
        if numbers.dtype.kind != "O" and numbers.tolist() == uniques:
            return factorize(numbers, name)
    try:
        return np.unique(np.fromiter(uniques, object), return_inverse=True)
    except TypeError as error:
        types = sorted({type(value).__name__ for value in uniques})
        raise ValueError(
            f"{name} mixes {types}; convert it to one type.{SUMMARY_ROW_HINT}"
        ) from error


def get_zone_name(zone: object) -> str | None:
    """Return a time zone's IANA name; None for no zone or a fixed offset."""
    # dateutil names a zone by its file, as in tzfile('/usr/share/zoneinfo/Asia/Tokyo').
    name = re.sub(r".*zoneinfo/|^dateutil/|^tzfile\('|'\)$", "", str(zone))
    try:
        return ZoneInfo(name).key
    except ValueError, ZoneInfoNotFoundError:
        return None


def make_nested_value_error(name: Hashable, reason: object) -> TypeError:
    """Return the error for a column whose values are not scalars."""
    return TypeError(
        f"Column {name!r} holds lists, records or other objects ({reason}). Split it "
        "into columns of scalars, or exclude it with "
        f"TableEncoder(kinds={{{name!r}: 'ignored'}})."
    )
