"""Select the columns of a table by name. Dicts and lists of dicts are tables too."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from .columns import iter_columns
from .containers import (
    Container,
    get_column_names,
    is_dataframe,
    is_pandas_dataframe,
    is_sparse,
    validate_rows,
)
from .table import check_column_name

COLUMN_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "_column_labels",
    "_categories",
)


def is_column_name(value: object) -> bool:
    """Return whether an argument is a column name, as opposed to per-row values."""
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def get_named_column(X: Container, name: Hashable, parameter: str) -> Any:
    """Return the column of X that `parameter` names, as a pandas or polars Series."""
    check_column_name(X, name, parameter)
    column = X[name]
    return column if hasattr(column, "to_frame") else column.to_pandas()


def extract_records(X: object) -> list[Any] | None:
    """Return X as a list of dicts if it is such a list or one record; else None.

    A dict whose values are all sequences is a dict of columns, not a record.
    """
    if isinstance(X, list | tuple):
        return list(X) if X and isinstance(X[0], Mapping) else None
    if not isinstance(X, Mapping) or is_sparse(X):  # The DOK format subclasses dict.
        return None
    is_dict_of_columns = X and all(
        hasattr(value, "__len__") and not isinstance(value, str | bytes)
        for value in X.values()
    )
    return None if is_dict_of_columns else [X]


def convert_series_to_record(X: Any) -> Any:
    """Return a pandas Series, taken as one row, as a dict; any other X unchanged."""
    return X.to_dict() if isinstance(X, pd.Series) else X


def convert_to_table(X: Any) -> Container:
    """Validate X, converting records or a dict of columns to a DataFrame."""
    records = extract_records(X)
    if records is not None:
        return pd.DataFrame(records)
    if isinstance(X, Mapping) and not is_sparse(X):
        return pd.DataFrame(dict(X))
    return validate_rows(X)


def select_columns(X: Container, names: list[Any] | None) -> Container:
    """Return the columns `names` of a dataframe, in order; any other X unchanged."""
    if names is None or not is_dataframe(X):
        return X
    is_pandas = is_pandas_dataframe(X)
    actual_names = X.columns.tolist() if is_pandas else list(get_column_names(X, ()))
    if actual_names == names:
        return X
    # Names are compared as strings, because a CSV round trip turns 0 into "0".
    string_names = [str(name) for name in actual_names]
    index_by_name = {name: index for index, name in enumerate(string_names)}
    _check_names_present(names, index_by_name)
    if len(index_by_name) < len(string_names):
        for name in names:
            if string_names.count(str(name)) > 1:
                raise ValueError(f"X has more than one column named {name!r}.")
    indices = [index_by_name[str(name)] for name in names]
    if is_pandas:
        return X.iloc[:, indices].set_axis(names, axis=1)
    # By index, because polars interprets some names as regular expressions.
    return nw.from_native(X, eager_only=True)[:, indices].to_native()


def extract_record_values(records: list[Any], names: list[Any]) -> list[list[Any]]:
    """Return the values of each record, in the order of `names`."""
    try:
        return [[record[name] for name in names] for record in records]
    except KeyError:
        # JSON turns integer keys into strings.
        records = [
            {str(key): value for key, value in record.items()} for record in records
        ]
    for record in records:
        _check_names_present(names, record)
    return [[record[str(name)] for name in names] for record in records]


def _check_names_present(names: list[Any], available: Mapping[str, Any]) -> None:
    missing_names = [name for name in names if str(name) not in available]
    if missing_names:
        raise ValueError(
            f"X lacks the columns {missing_names!r:.300}, which are among the feature "
            "names seen in fit. Apply the same transformers as then, such as an "
            "EntityHistory. For a missing value, pass None."
        )


class NamedColumnsMixin:
    """Record the columns seen in `fit`, and select them from later input."""

    def _record_columns(self, X: Container, keep_categories: bool = False) -> None:
        """Record the columns of X and, if `keep_categories`, its categorical dtypes."""
        validate_data(self, X, skip_check_array=True)
        vars(self).pop("_column_labels", None)
        if hasattr(X, "columns") and "feature_names_in_" not in vars(self):
            # scikit-learn records the names only if all are strings.
            self._column_labels = list(get_column_names(X, ()))
        vars(self).pop("_categories", None)
        if keep_categories and is_dataframe(X):
            categories = {
                column.name: column.categories
                for column in iter_columns(X)
                if column.is_categorical
            }
            if categories:
                self._categories = categories

    def _get_column_names(self) -> list[Any] | None:
        """Return the names of the columns seen in `fit`, if they had any."""
        names = vars(self).get("feature_names_in_")
        return vars(self).get("_column_labels") if names is None else names.tolist()

    def _convert_records(self, records: list[Any], names: list[Any]) -> Container:
        """Return a list of dicts in the container that this estimator scores."""
        frame = pd.DataFrame(extract_record_values(records, names), columns=names)
        return self._restore_categories(frame)

    def _restore_categories(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Apply the recorded categorical dtypes; an unknown value becomes missing."""
        for name, categories in vars(self).get("_categories", {}).items():
            index = pd.Index(categories)
            codes = index.get_indexer(frame[name])
            frame[name] = pd.Categorical.from_codes(codes, index)
        return frame

    def _check_columns(self, X: Any) -> Container:
        """Check that the estimator is fitted, and return X with the columns of fit."""
        # scikit-learn's checks cost more than scoring one row, so common input that is
        # already valid returns before them.
        n_features = vars(self).get("n_features_in_")
        if n_features is None:
            check_is_fitted(self)
        names = self._get_column_names()
        if names is None:
            if type(X) is np.ndarray and X.shape[1:] == (n_features,):
                return X
        else:
            records = extract_records(convert_series_to_record(X))
            if records is not None:
                return self._convert_records(records, names)
            if is_dataframe(X):
                return select_columns(X, names)
            X = convert_to_table(X)
            if is_dataframe(X):  # X was a dict of columns.
                return self._restore_categories(select_columns(X, names))
        X = validate_rows(X)
        is_matrix = len(getattr(X, "shape", ())) == 2
        validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=is_matrix)
        return X
