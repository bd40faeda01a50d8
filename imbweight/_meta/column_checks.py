"""Detect conflicts between an estimator and the columns that it receives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._data import NUMBER, Table, is_dataframe
from .introspection import (
    accepts_raw_tables,
    get_library,
    is_estimator,
    is_imbweight_estimator,
    iter_components,
    select_params,
)
from .libraries import SKLEARN_COLUMN_PARAMS

_CONSTRAINT_PARAMS = ("monotone_constraints", "monotonic_cst")


def find_column_parameter(
    estimator: Any,
    fit_params: dict[str, Any] | None = None,
    *,
    constraints_only: bool = False,
) -> str | None:
    """Return the name of a parameter that refers to columns by name or index, if any.

    Parameters
    ----------
    estimator : estimator
        Its nested estimators are searched too, except this package's.
    fit_params : dict, default=None
        The fit parameters, with or without a pipeline's prefixes.
    constraints_only : bool, default=False
        Whether to search only for monotonic constraints.
    """
    unprefixed_params = {
        key.rpartition("__")[2]: value for key, value in (fit_params or {}).items()
    }
    for component in filter(is_estimator, iter_components(estimator)):
        if is_imbweight_estimator(component):
            continue
        library = get_library(component)
        names = library.column_params if library else SKLEARN_COLUMN_PARAMS
        if constraints_only:
            names = _CONSTRAINT_PARAMS
        params = component.get_params(deep=False) | unprefixed_params
        for name in names:
            for alias, value in select_params(component, name, params).items():
                if _selects_columns(value):
                    return alias
    return None


def _selects_columns(value: Any) -> bool:
    if isinstance(value, str):
        # "pairwise" and "no_interactions" are values of `interaction_cst`.
        return value not in ("", "auto", "from_dtype", "pairwise", "no_interactions")
    return not (isinstance(value, list | tuple | dict) and len(value) == 0)


def check_column_parameters(
    estimator: Any,
    fit_params: dict[str, Any],
    *,
    is_encoded: bool,
    is_constrained: bool,
) -> None:
    """Raise if the bagger would change the meaning of a parameter that names columns.

    Parameters
    ----------
    estimator : estimator
        The bagger's estimator.
    fit_params : dict
        The fit parameters for it.
    is_encoded : bool
        Whether it receives encoded features instead of the columns of X.
    is_constrained : bool
        Whether the bagger sets its monotonic constraints.
    """
    if not (is_encoded or is_constrained):
        return
    name = find_column_parameter(estimator, fit_params, constraints_only=not is_encoded)
    if name is None:
        return
    if is_encoded:
        raise ValueError(
            f"The estimator's parameter {name} refers to columns, but with an encoder "
            "the estimator receives different features. Remove it, and use the "
            "bagger's monotonic_cst or drop columns from X; or set encoder=None."
        )
    raise ValueError(
        f"The estimator's parameter {name} refers to columns, and the bagger's "
        "monotonic_cst would override it. Set only monotonic_cst."
    )


@contextmanager
def report_non_numeric_columns(estimator: Any, X: Any) -> Iterator[None]:
    """Add the names of X's non-numeric columns to a numeric estimator's error."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        columns = Table(X).columns if is_dataframe(X) else []
        names = [column.name for column in columns if column.dtype_kind != NUMBER]
        if (
            not names
            or accepts_raw_tables(estimator)
            or any(map(is_imbweight_estimator, iter_components(estimator)))
        ):
            raise
        raise ValueError(
            f"{type(estimator).__name__} failed on a table whose columns {names} are "
            f"not numbers ({str(error)[:300]}). Set the bagger's "
            "encoder=TableEncoder(), or put TableEncoder() before the model in a "
            "pipeline."
        ) from error
