"""Inspect, index and convert X, whichever container holds it."""

from collections.abc import Callable
from itertools import chain
from math import prod
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

# An array, a sparse matrix, a dataframe of any library or a list of rows. These have no
# common base class, and most of the libraries are optional.
type Container = Any

_NUMERIC_DTYPE_KINDS = "fiubc"
# Below this row count, `check_array` costs more than the conversion itself.
_MAX_UNCHECKED_ROWS = 64


class LazyRows:
    """A lazy view of ``convert(X)``, which converts only the rows that are indexed.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_columns)
        The unconverted rows.
    convert : callable
        Maps a subset of the rows of X to a matrix.
    """

    def __init__(self, X: Container, convert: Callable[[Container], NDArray]) -> None:
        self._X = X
        self._convert = convert
        self.shape = (count_rows(X), self[:1].shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: NDArray | slice) -> NDArray:
        return self._convert(take_rows(self._X, rows))

    def take_for_members(self, rows: NDArray, members: NDArray) -> NDArray:
        """Return row ``rows[i]`` as encoded for ensemble member ``members[i]``."""
        if isinstance(self._X, LazyRows):
            return self._convert(self._X.take_for_members(rows, members))
        return self[rows]


def is_array(X: object) -> bool:
    """Return whether X is a NumPy array."""
    return isinstance(X, np.ndarray)


def is_sparse(X: object) -> bool:
    """Return whether X is a SciPy sparse matrix or array."""
    return sparse.issparse(X)


def is_dataframe(X: object) -> bool:
    """Return whether X is an eager dataframe of any library that narwhals supports."""
    return nw.dependencies.is_into_dataframe(X)


def is_pandas_dataframe(X: object) -> bool:
    """Return whether X is a pandas DataFrame."""
    return nw.dependencies.is_pandas_dataframe(X)


def is_dense_matrix(X: object) -> bool:
    """Return whether X is a two-dimensional array or a dataframe."""
    return not sparse.issparse(X) and len(getattr(X, "shape", ())) == 2


def get_lazy_backend(X: object) -> Literal["dask", "polars"] | None:
    """Return the library of a lazy dataframe, or None for any other X."""
    if nw.dependencies.is_dask_dataframe(X):
        return "dask"
    return "polars" if nw.dependencies.is_polars_lazyframe(X) else None


def has_columns(X: Container) -> bool:
    """Return whether X is a table or a matrix, not documents, dicts or ragged lists."""
    if not isinstance(X, list | tuple):
        return len(getattr(X, "shape", (0, 0))) == 2
    return all(
        isinstance(row, list | tuple | np.ndarray) and len(row) == len(X[0])
        for row in X
    )


def is_numeric(X: Container) -> bool:
    """Return whether every dtype of X is numeric or boolean."""
    if isinstance(X, np.ndarray):
        return X.dtype.kind in _NUMERIC_DTYPE_KINDS
    if hasattr(X, "iloc") and X.ndim == 2:
        return all(dtype.kind in _NUMERIC_DTYPE_KINDS for dtype in X.dtypes)
    if is_dataframe(X):
        return all(map(is_number_type, nw.from_native(X).schema.dtypes()))
    dtype = getattr(X, "dtype", None)
    return getattr(dtype, "kind", "O") in _NUMERIC_DTYPE_KINDS


def is_number_type(dtype: Any) -> bool:
    """Return whether a narwhals dtype is numeric or boolean."""
    return dtype.is_numeric() or dtype == nw.Boolean


def is_missing(value: object) -> bool:
    """Return whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, float):
        return value != value
    if value is None:
        return True
    # `pd.NA == pd.NA` is NA, which raises when converted to bool.
    return not hasattr(value, "__len__") and str(value == value) != "True"


def get_float_dtype(X: Container) -> type[np.floating]:
    """Return float32 for a float32 array or sparse matrix, and otherwise float64."""
    return np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64


def get_column_names(X: Container, default: Any) -> Any:
    """Return the column names of a dataframe, or `default` for other containers."""
    # In pyarrow, `columns` holds the data.
    return getattr(X, "column_names", getattr(X, "columns", default))


def count_rows(X: Container) -> int:
    """Return the number of rows."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def estimate_row_size(X: Container) -> int:
    """Return the approximate number of values stored per row, at least 1."""
    if sparse.issparse(X):
        return X.nnz // max(X.shape[0], 1) + 1
    if hasattr(X, "shape"):
        return max(prod(X.shape[1:]), 1)
    return max(len(X[0]), 1) if hasattr(X[0], "__len__") else 1


def validate_rows(X: Any) -> Container:
    """Return X as a container that supports row indexing, without copying its data."""
    if get_lazy_backend(X):
        raise TypeError(
            "X is a lazy table. Fit on sample_table(table, target), and score with "
            "predict_table(model, table)."
        )
    if isinstance(X, np.matrix):
        return np.asarray(X)
    if hasattr(X, "shape") or isinstance(X, list | tuple) or _is_frame_or_series(X):
        return X
    if hasattr(X, "__array__"):
        return np.asarray(X)
    raise TypeError(
        f"X must be an array, a table or a list of rows; got {type(X).__name__}."
    )


def check_row_count(X: Container, n_labels: int) -> None:
    """Raise ValueError unless X has `n_labels` rows."""
    if count_rows(X) != n_labels:
        raise ValueError(
            "X and y have inconsistent numbers of samples: "
            f"{count_rows(X)} and {n_labels}."
        )


def check_n_features(X: Container, n_features: int) -> Container:
    """Return X, or raise ValueError unless it has `n_features` columns."""
    if X.shape[1] != n_features:
        raise ValueError(
            f"X has {X.shape[1]} features, but the model is expecting {n_features} "
            "features as input."
        )
    return X


def take_rows(X: Container, rows: NDArray | slice) -> Container:
    """Return the selected rows in the same type of container; sparse rows as CSR."""
    if isinstance(X, np.ndarray):
        # `take` is faster than indexing, but first copies a non-contiguous array.
        if X.flags.c_contiguous and not isinstance(rows, slice):
            return X.take(np.asarray(rows), axis=0)
        return X[rows]
    if isinstance(X, LazyRows):
        return X[rows]
    if sparse.issparse(X):
        return _take_sparse_rows(X, rows)
    if not hasattr(X, "iloc") and _is_frame_or_series(X):
        return nw.from_native(X, allow_series=True)[rows].to_native()
    return _safe_indexing(X, rows)


def _is_frame_or_series(X: object) -> bool:
    return is_dataframe(X) or nw.dependencies.is_into_series(X)


def _take_sparse_rows(X: Container, rows: NDArray | slice) -> Container:
    if X.format == "coo":
        # Filter before converting, so that the cost is linear in the selected rows.
        is_selected_row = np.zeros(X.shape[0], dtype=bool)
        is_selected_row[rows] = True
        mask = is_selected_row[X.row]
        X = type(X)((X.data[mask], (X.row[mask], X.col[mask])), shape=X.shape).tocsr()
    return X[rows].tocsr() if X.format == "csc" else X.tocsr()[rows]


def sample_indices(n_rows: int, max_rows: int) -> NDArray:
    """Return the sorted indices of a fixed-seed sample of at most `max_rows` rows."""
    # A random sample, because a fixed stride can alias with a periodic pattern.
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(n_rows, min(max_rows, n_rows), replace=False))


def sample_rows(X: Container, n_rows: int) -> Container:
    """Return a fixed-seed sample of at most `n_rows` rows, in their original order."""
    return take_rows(X, sample_indices(count_rows(X), n_rows))


def subsample_as_floats(X: Container, n_rows: int) -> NDArray:
    """Return `sample_rows` as a float64 matrix."""
    sample = sample_rows(X, n_rows)
    return convert_to_floats(sample, np.float64, allow_nan=True, allow_inf=True)


def convert_to_dense(X: Container) -> Container:
    """Return a sparse X as an ndarray, and any other X unchanged."""
    return X.toarray() if sparse.issparse(X) else X


def convert_sparse_to_csr(X: Container) -> Container:
    """Return a sparse X in CSR format, and any other X unchanged."""
    return X.tocsr() if sparse.issparse(X) else X


def convert_to_objects(X: Container) -> NDArray:
    """Return a dense X as an object array, without casting to a common dtype."""
    if hasattr(X, "iloc"):
        return X.to_numpy(dtype=object)
    if not is_dataframe(X):
        return np.asarray(X, dtype=object)
    frame = nw.from_native(X, eager_only=True)
    cells = np.fromiter(chain.from_iterable(frame.rows()), dtype=object)
    return cells.reshape(frame.shape)


def convert_to_floats(
    X: Container, dtype: DTypeLike, *, allow_nan: bool, allow_inf: bool = False
) -> Container:
    """Convert X like `check_array`, with a fast path for valid numeric input.

    Any other input goes to `check_array`, so the errors are scikit-learn's.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    dtype : dtype
        The floating-point type of the result.
    allow_nan : bool
        Whether a dense X may contain NaN.
    allow_inf : bool, default=False
        Whether X may contain any non-finite value.

    Returns
    -------
    ndarray or CSR array of shape (n_samples, n_features)
    """
    is_sparse_input = sparse.issparse(X)
    is_small = not is_sparse_input and len(X) < _MAX_UNCHECKED_ROWS
    if isinstance(X, np.ndarray) or is_small:
        values = np.asarray(X)
        if values.ndim == 2 and values.size and values.dtype.kind in "fiub":
            with np.errstate(over="ignore"):
                values = values.astype(dtype, copy=False)
            if allow_inf:
                return values
            if not np.isinf(values).any() if allow_nan else np.isfinite(values).all():
                return values

    ensure_all_finite: bool | str = not allow_inf
    if ensure_all_finite and allow_nan and not is_sparse_input:
        ensure_all_finite = "allow-nan"
    with np.errstate(over="ignore"):
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=dtype,
            ensure_all_finite=ensure_all_finite,
            input_name="X",
        )
    if sparse.issparse(X) and max(X.nnz, *X.shape) < 2**31:
        # scikit-learn's trees reject the 64-bit indices that SciPy often chooses.
        indices = X.indices.astype(np.int32, copy=False)
        indptr = X.indptr.astype(np.int32, copy=False)
        return sparse.csr_array((X.data, indices, indptr), shape=X.shape)
    return X


def convert_to_dense_floats(X: Container, dtype: DTypeLike, n_features: int) -> NDArray:
    """Return a numeric X as a dense matrix, which must have `n_features` columns."""
    values = convert_to_floats(
        convert_to_dense(X), dtype, allow_nan=True, allow_inf=True
    )
    return check_n_features(values, n_features)


def replace_columns(X: Container, donors: Container, columns: list[int]) -> Container:
    """Return X with `columns` taken from `donors`, of the same shape and type."""
    if hasattr(X, "isetitem"):
        X = X.copy()
        for index in columns:
            X.isetitem(index, donors.iloc[:, index].array)
        return X
    if is_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        donor_frame = nw.from_native(donors, eager_only=True)
        replacements = (donor_frame[:, index] for index in columns)
        return frame.with_columns(replacements).to_native()
    cells = np.array(X, dtype=getattr(X, "dtype", object))
    cells[:, columns] = np.asarray(donors, dtype=cells.dtype)[:, columns]
    return cells
