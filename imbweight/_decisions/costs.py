"""Validate the `costs` parameter, and compute expected misclassification costs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._data import (
    NUMBER,
    Column,
    convert_class_dict,
    convert_series_to_record,
    convert_to_table,
    count_rows,
    get_class_indices,
    get_column_names,
    get_named_column,
    make_column,
    select_columns,
)
from .._parsing import ColumnParser, infer_parser

# The name of a column of X, or a function that maps X to one cost per row.
type CostSource = str | Callable[[Any], ArrayLike]


@dataclass(frozen=True)
class Costs:
    """Misclassification costs, in the order of the classes.

    Attributes
    ----------
    matrix : ndarray of shape (n_classes, n_classes)
        Predicting ``j`` for a row of class ``i`` costs ``matrix[i, j]``.
    by_row : dict
        Maps the index of a class whose cost varies by row to the column name or the
        callable whose values multiply ``matrix[index]``.
    columns : list or None
        The column names that a callable expects, in order.
    parsers : dict
        By name, the parsers of the cost columns that were text in `fit`. One value,
        such as "1.200", can be ambiguous where the training column was not.
    """

    matrix: NDArray
    by_row: dict[int, CostSource]
    columns: list[Hashable] | None = None
    parsers: dict[str, ColumnParser] = field(default_factory=dict)

    def compute_row_factors(self, X: Any) -> NDArray:
        """Return the factors of `matrix`'s rows; broadcasts to (n_rows, n_classes)."""
        if not self.by_row:
            return np.ones(len(self.matrix))
        if X is None:
            raise ValueError("Costs that vary by row require X; got X=None.")
        if self.columns is not None:
            X = convert_to_table(convert_series_to_record(X))
            X = select_columns(X, self.columns)
        factors = np.ones((count_rows(X), len(self.matrix)))
        for class_index, source in self.by_row.items():
            factors[:, class_index] = _compute_row_costs(source, X, self.parsers)
        return factors

    def compute_expected_costs(self, proba: NDArray, X: Any) -> NDArray:
        """Return the expected cost of predicting each class for each row."""
        if self.by_row:
            proba = proba * self.compute_row_factors(X)
        return proba @ self.matrix

    def infer_parsers(self, X: Any) -> list[ColumnParser]:
        """Return a parser for each cost column of X whose dtype is not numeric."""
        names = {source for source in self.by_row.values() if isinstance(source, str)}
        columns = [_get_cost_column(X, name) for name in sorted(names)]
        return [_infer_cost_parser(c) for c in columns if c.dtype_kind != NUMBER]


def validate_costs(costs: Any, classes: NDArray, prior: NDArray) -> Costs:
    """Validate the `costs` parameter, and order it by `classes`.

    Parameters
    ----------
    costs : "balanced", dict or array-like
        As in :class:`~imbweight.MinimumCostClassifier`.
    classes : ndarray of shape (n_classes,)
        The class labels.
    prior : ndarray of shape (n_classes,)
        The class prior, which "balanced" inverts.

    Returns
    -------
    Costs
    """
    if isinstance(costs, str):
        if costs != "balanced":
            raise ValueError(
                f"costs must be 'balanced', a dict or a matrix; got {costs!r}."
            )
        if not prior.all():
            raise ValueError(
                "costs='balanced' takes the class prior from the rows given to fit, "
                f"which lack {classes[prior == 0].tolist()}."
            )
        return Costs((1 - np.eye(len(classes))) / prior[:, None], {})

    # A Series is a mapping from labels, whereas a DataFrame is a matrix.
    if hasattr(costs, "keys") and getattr(costs, "ndim", 1) == 1:
        validated = _convert_cost_dict(dict(costs), classes)
    else:
        validated = Costs(_convert_cost_matrix(costs, classes), {})
    if not np.isfinite(validated.matrix).all():
        raise ValueError(f"costs must be finite; got {costs!r}.")
    if not np.ptp(validated.matrix, axis=1).any():
        raise ValueError(f"With costs={costs!r}, every prediction costs the same.")
    return validated


def _convert_cost_dict(costs: dict[Hashable, Any], classes: NDArray) -> Costs:
    sources = {
        label: cost
        for label, cost in costs.items()
        if isinstance(cost, str) or callable(cost)
    }
    constants = costs | dict.fromkeys(sources, 1)
    if not all(isinstance(cost, Real) for cost in constants.values()):
        raise TypeError(
            "Each value of costs must be a number, a column name or a function of X; "
            f"got {costs!r}."
        )
    source_indices = get_class_indices(sources, classes, "costs").tolist()
    error_costs = convert_class_dict(constants, classes, "costs", default=1)
    if np.any(error_costs < 0):
        raise ValueError(
            f"The values of costs must not be negative; got {costs!r}. For gains, give "
            "a matrix."
        )
    matrix = np.where(np.eye(len(classes)), 0, error_costs[:, None])
    return Costs(matrix, dict(zip(source_indices, sources.values(), strict=True)))


def _convert_cost_matrix(costs: Any, classes: NDArray) -> NDArray:
    expected_shape = (len(classes), len(classes))
    entries = np.array(costs, dtype=object)
    if entries.shape != expected_shape:
        raise ValueError(
            f"costs must be a dict, or a matrix of shape {expected_shape} indexed "
            f"[true, predicted] in the order {classes.tolist()}; got shape "
            f"{entries.shape}."
        )
    matrix = entries.astype(np.float64)
    labelled_axes = getattr(costs, "axes", None)
    if labelled_axes is None:
        return matrix
    axis_orders = []
    for labels in labelled_axes:
        class_indices = get_class_indices(labels, classes, "costs")
        if len(set(class_indices)) < len(class_indices):
            raise ValueError(
                "The index and columns of costs must name each class once; got "
                f"{list(labels)}."
            )
        axis_orders.append(class_indices.argsort())
    return matrix[np.ix_(*axis_orders)]


def _get_cost_column(X: Any, name: str) -> Column:
    if name not in list(get_column_names(X, ())):
        raise ValueError(
            f"The cost column {name!r} is not in X. Put the rule around any pipeline "
            "that drops the column names, or give a callable."
        )
    return make_column(get_named_column(X, name, "costs"), name)


def _infer_cost_parser(column: Column) -> ColumnParser:
    message = f"The cost column {column.name!r} must give numbers"
    if column.dtype_kind not in (NUMBER, None):
        raise ValueError(f"{message}; got values of kind {column.dtype_kind!r}.")
    try:
        return infer_parser(column, "number")[0]
    except ValueError as error:
        raise ValueError(f"{message}. {error}") from error


def _compute_row_costs(
    source: CostSource, X: Any, parsers: dict[str, ColumnParser]
) -> NDArray:
    """Return the validated cost of each row, or one cost for all rows."""
    if isinstance(source, str):
        name = f"The cost column {source!r}"
        column = _get_cost_column(X, source)
        parser = parsers.get(source) or _infer_cost_parser(column)
        values: ArrayLike = parser.parse(column)
    else:
        name = f"The cost function {source!r}"
        values = source(X)
    try:
        row_costs = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must give numbers: {error}.") from error
    if row_costs.shape not in ((), (count_rows(X),)):
        raise ValueError(
            f"{name} must give one number per row; got shape {row_costs.shape} for "
            f"{count_rows(X)} rows."
        )
    is_valid = (row_costs >= 0) & (row_costs < np.inf)
    if not is_valid.all():
        raise ValueError(
            f"{name} gives missing, infinite or negative values, such as "
            f"{row_costs[~is_valid][0]}. If a pipeline has scaled it, put the rule "
            "around the pipeline."
        )
    return row_costs
