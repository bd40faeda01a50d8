"""Fit and score tables that do not fit in memory."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from .._data import MAX_CLASSES, factorize, is_pandas_dataframe, make_target
from .._meta import (
    SEED_LIMIT,
    check_supports_proba,
    predict_labels,
    predict_probabilities,
)
from .._model import find_fitted_model
from .engines import Engine, get_engine

# With a lower expected count, random sampling could select no row of a class.
_MIN_CLASS_ROWS = 30


def sample_table(
    table: Any,
    target: str,
    *,
    max_rows: int = 1_000_000,
    groups: str | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Collect all rows of a lazy table's small classes, and sample the large ones.

    For a model that is fitted with the returned weights, the probabilities, costs and
    alert rates are those of the whole table.

    Parameters
    ----------
    table : Dask DataFrame or polars LazyFrame
        The table. It is read twice: first the target, then every column.
    target : str
        The column of class labels.
    max_rows : int, default=1_000_000
        The approximate number of rows to collect. The sampled classes have equal sizes.
    groups : str, default=None
        The column that identifies each row's entity. It remains in ``X``, as it does
        when `fit` receives its name.
    random_state : int or RandomState, default=None
        The seed. For the same files and backend, it determines the sample.

    Returns
    -------
    Bunch
        The arguments of `fit`, so ``model.fit(**sample)`` works:

        - ``X``: a pandas or polars DataFrame, with every column except `target`.
        - ``y``: the labels.
        - ``sample_weight``: weights that sum to each class's row count in `table`.
        - ``groups``: the values of that column, or None.

    Examples
    --------
    >>> import polars as pl
    >>> table = pl.LazyFrame({"x": range(10_000), "y": [0] * 9_990 + [1] * 10})
    >>> sample = sample_table(table, "y", max_rows=500, random_state=0)
    >>> int(sample.y.sum()), round(sample.sample_weight.sum())
    (10, 10000)
    """
    engine = get_engine(table)
    check_scalar(max_rows, "max_rows", Integral, min_val=1)
    required_names = [target] if groups is None else [target, groups]
    _check_columns_exist(engine.get_column_names(table), required_names)
    labels, counts = _count_classes(engine, table, target)
    sample_sizes = _compute_sample_sizes(counts, max_rows)

    rates = dict(zip(labels.tolist(), (sample_sizes / counts).tolist(), strict=True))
    seed = check_random_state(random_state).randint(SEED_LIMIT)
    rows = engine.sample_rows(table, target, rates, seed, int(sample_sizes.sum()))
    frame = nw.from_native(rows, eager_only=True)
    sampled_target = make_target(frame[target].to_numpy()).align_classes(labels)
    class_weights = counts / sampled_target.totals
    return Bunch(
        X=frame.drop(target).to_native(),
        y=labels[sampled_target.codes],
        sample_weight=class_weights[sampled_target.codes],
        groups=None if groups is None else frame[groups].to_numpy(),
    )


def predict_table(
    model: Any, table: Any, *, keep: str | Sequence[str] | None = None
) -> Any:
    """Return a lazy table of a model's predictions for a lazy table.

    Parameters
    ----------
    model : classifier
        A model with `predict_proba`, fitted on a dataframe. Its features are selected
        from `table` by name.
    table : Dask DataFrame or polars LazyFrame
        The rows to score.
    keep : str or list of str, default=None
        Columns to copy to the result, such as an identifier.

    Returns
    -------
    Dask DataFrame or polars LazyFrame
        The `keep` columns, ``proba_<label>`` for each class, and ``decision``, which is
        the label that `predict` returns.

    Examples
    --------
    >>> import polars as pl
    >>> from imbweight import SampleWeightedClassifier
    >>> table = pl.DataFrame({"id": range(6), "x": [0, 1, 2, 3, 8, 9]})
    >>> model = SampleWeightedClassifier().fit(table[["x"]], [0, 0, 0, 0, 1, 1])
    >>> predict_table(model, table.lazy(), keep="id").collect().columns
    ['id', 'proba_0', 'proba_1', 'decision']
    """
    engine = get_engine(table)
    check_is_fitted(model)
    check_supports_proba(model, "predict_table")
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "model must have feature_names_in_, to select the table's columns; got a "
            f"{type(model).__name__} whose features have no names. Fit it on a "
            "dataframe."
        )
    keep = [keep] if isinstance(keep, str) else list(keep or ())
    required_names = list(dict.fromkeys([*keep, *map(str, model.feature_names_in_)]))
    _check_columns_exist(engine.get_column_names(table), required_names)
    conflicting_names = set(keep) & set(_get_output_names(model))
    if conflicting_names:
        raise ValueError(
            "keep must not contain the name of an output column; got "
            f"{sorted(conflicting_names)}. Rename those columns."
        )
    # Copy the model, since the caller may refit it before the result is computed.
    return engine.map_partitions(
        table, required_names, partial(_score_partition, keep=keep), deepcopy(model)
    )


def _check_columns_exist(table_names: list[str], required_names: list[str]) -> None:
    missing_names = [name for name in required_names if name not in table_names]
    if missing_names:
        raise ValueError(f"The table lacks the columns {missing_names}.")


def _count_classes(engine: Engine, table: Any, target: str) -> tuple[NDArray, NDArray]:
    """Return the sorted labels and the row count of each."""
    values, counts = engine.count_values(table, target)
    labels, codes = factorize(values, f"The target column {target!r}")
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"target must have at most {MAX_CLASSES} classes; got {len(labels)} "
            f"distinct values in column {target!r}. It may be an identifier or a "
            "continuous variable."
        )
    return labels, np.bincount(codes, counts)


def _compute_sample_sizes(counts: NDArray, max_rows: int) -> NDArray:
    """Clip the class counts at the largest value for which they sum to `max_rows`."""
    sorted_counts = np.sort(counts)
    smaller_class_rows = np.cumsum(sorted_counts) - sorted_counts
    n_clipped_classes = np.arange(len(counts), 0, -1)
    max_class_rows = np.max((max_rows - smaller_class_rows) / n_clipped_classes)
    if max_class_rows < min(_MIN_CLASS_ROWS, sorted_counts[-1]):
        raise ValueError(
            f"max_rows must allow at least {_MIN_CLASS_ROWS} rows for each sampled "
            f"class; got {max_rows} for {len(counts)} classes."
        )
    return np.minimum(counts, max_class_rows)


def _get_output_names(model: Any) -> list[str]:
    return [*(f"proba_{label}" for label in np.sort(model.classes_)), "decision"]


def _select_columns(frame: nw.DataFrame, names: list[str]) -> nw.DataFrame:
    """Select by exact name; `select` would interpret "*" and "^x$" as patterns."""
    return nw.from_dict({name: frame.get_column(name) for name in names})


def _predict_rows(model: Any, X: Any, classes: NDArray) -> tuple[NDArray, NDArray]:
    """Return the probabilities and the index of each predicted class."""
    proba = predict_probabilities(model, X, classes)
    fitted_model = find_fitted_model(model)
    if fitted_model and fitted_model.rule:
        # Applying the rule directly avoids scoring the rows twice.
        return proba, fitted_model.rule.predict_codes(proba, X)
    return proba, np.searchsorted(classes, predict_labels(model, X))


def _score_partition(partition: Any, model: Any, keep: list[str]) -> Any:
    """Return the output of `predict_table` for one partition, which may be empty."""
    frame = nw.from_native(partition, eager_only=True)
    classes = np.sort(model.classes_)
    if len(frame):
        X = _select_columns(frame, list(map(str, model.feature_names_in_))).to_native()
        proba, codes = _predict_rows(model, X, classes)
    else:
        proba = np.empty((0, len(classes)))
        codes = np.empty(0, dtype=np.intp)

    make_series = partial(nw.new_series, backend=frame.implementation)
    *proba_names, decision_name = _get_output_names(model)
    columns = {
        name: make_series(name, class_proba.astype(np.float64))
        for name, class_proba in zip(proba_names, proba.T, strict=True)
    }
    # Indexing a series of all labels gives an empty partition the same dtype.
    decisions = make_series(decision_name, classes.tolist())[codes]
    columns[decision_name] = nw.maybe_reset_index(decisions)
    output = nw.from_dict(columns)
    if is_pandas_dataframe(partition):
        output = nw.from_native(output.to_native().set_axis(partition.index))
    if keep:
        output = nw.concat([_select_columns(frame, keep), output], how="horizontal")
    return output.to_native()
