"""Attribute the predicted log-odds of each row to its columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from .._data import (
    Container,
    convert_to_dense,
    convert_to_objects,
    count_rows,
    get_class_indices,
    get_column_names,
    get_minority_class,
    is_numeric,
    is_sparse,
    take_rows,
    validate_rows,
)
from .._encoding import get_fitted_encoding
from .._extras import import_optional
from .._meta import check_supports_proba, predict_probabilities
from .._model import (
    ZERO_RISK,
    Attribution,
    FittedModel,
    Step,
    apply_steps,
    check_background,
    compute_rounding_error,
    concatenate_attributions,
    get_layers,
    get_member_sources,
    make_column_weights,
    select_fitted_columns,
    unwrap_estimator,
)
from .permutation import make_permutation_explainer

_MAX_BATCH_ROWS = 128
_MAX_BATCH_VALUES = 2**19
# The error in a probability that is attributed to members that compute in float32.
_RELATIVE_TOLERANCE = 1e-3
_ABSOLUTE_TOLERANCE = 1e-6
_PROGRESS_DELAY_SECONDS = 2


def explain(
    model: Any,
    X: Container,
    *,
    pos_label: Any = None,
    background: Container | None = None,
) -> Any:
    """Attribute the log-odds of each row's probability to its columns.

    The base value plus a row's contributions is the log-odds of what `predict_proba`
    returns, after any calibration, stacking and prior shift.

    Parameters
    ----------
    model : classifier
        A fitted model with `predict_proba`, alone or in a pipeline or a search.
    X : array-like, sparse matrix or table of shape (n_samples, n_features)
        The rows to explain. A row's result does not depend on the others.
    pos_label : label, default=None
        The class whose probability to explain. None selects the minority class.
    background : array-like, sparse matrix or table, default=None
        Representative rows, in the form of X, to compare each row with. Trees,
        boosters, a bagger's logistic members and the default stack do not need it.

    Returns
    -------
    shap.Explanation
        By the columns of X, with their values. For a pipeline, by the input columns of
        its `TableEncoder` if any later transformers keep the feature names, and
        otherwise by those of its last step.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from imbweight import UnderBaggingCalibratedClassifier
    >>> X, y = make_classification(1000, 4, weights=[0.9], random_state=0)
    >>> model = UnderBaggingCalibratedClassifier(random_state=0).fit(X, y)
    >>> explanation = explain(model, X[:1])
    >>> odds = np.exp(explanation.base_values[0] + explanation.values[0].sum())
    >>> bool(np.isclose(odds / (1 + odds), model.predict_proba(X[:1])[0, 1]))
    True
    """
    import_optional("shap", "explain")
    check_is_fitted(model)
    check_supports_proba(model, "explain")
    X = select_fitted_columns(model, X)
    if not count_rows(X):
        raise ValueError("X must have at least one row to explain; got 0 rows.")
    classes = np.sort(model.classes_)
    proba = predict_probabilities(model, X, classes).astype(np.float64)
    layers = get_layers(model)
    rows = _apply_transformers(layers, X)
    if background is not None:
        background = select_fitted_columns(model, background)
        check_background(background)
        # A prediction validates the columns.
        predict_probabilities(model, take_rows(background, slice(1)), classes)
        background = _apply_transformers(layers, background).features

    explainer = _ModelExplainer(layers, background)
    first_row = take_rows(rows.features, slice(1))
    if pos_label is None:
        class_index = explainer.find_minority_class(first_row)
    else:
        class_index = int(get_class_indices([pos_label], classes, "pos_label")[0])
    base_values, contributions = _explain_in_batches(
        lambda batch: explainer.compute_attribution(
            take_rows(rows.features, batch), class_index
        ),
        n_rows=len(proba),
        row_size=np.shape(first_row)[-1] * len(classes),
    )
    log_odds = base_values + contributions.sum(axis=1)
    if not _matches_proba(log_odds, proba, class_index, compute_rounding_error(layers)):
        raise ValueError(
            f"{type(model).__name__}.predict_proba does not follow the steps of its "
            "fitted model, so it cannot be explained."
        )
    if rows.column_weights is not None:
        contributions = contributions @ rows.column_weights
    return _make_explanation(base_values, contributions, rows.columns, rows.names)


@dataclass
class _ModelExplainer:
    """Explains a model by the input of its ensembles.

    It passes the members' attributions through the model's steps if it can, and uses
    the permutation explainer otherwise.
    """

    layers: list[FittedModel]
    background: Container | None

    def compute_attribution(
        self, X: Container, class_index: int
    ) -> tuple[NDArray, NDArray]:
        """Return each row's base value and contributions to one class's log-odds."""
        base_values = np.empty(count_rows(X))
        contributions = np.empty(np.shape(X)[:2])
        needs_permutation = np.ones(len(base_values), dtype=bool)
        if all(self._ensemble_explainers):
            logits, needs_permutation = self._attribute_logits(X)
            log_odds = logits.compute_one_vs_rest(
                [class_index]
            ).average_over_baselines()
            base_values[:] = log_odds.base[0]
            contributions = log_odds.contributions[..., 0]
        if needs_permutation.any():
            check_background(self.background)
            explain_rows = make_permutation_explainer(
                lambda rows: _compute_log_odds(self._predict_proba(rows), class_index),
                self.background,
            )
            log_odds = explain_rows(take_rows(X, np.flatnonzero(needs_permutation)))
            base_values[needs_permutation] = log_odds.base[0]
            contributions[needs_permutation] = log_odds.contributions[..., 0]
        return base_values, contributions

    def find_minority_class(self, row: Container) -> int:
        """Return the model's minority class, or else the least probable on average."""
        for layer in self.layers:
            if layer.minority_class is not None:
                return layer.minority_class
        if all(self._ensemble_explainers):
            logits = self._attribute_logits(row)[0]
            return int(logits.average_over_baselines().base.argmin())
        check_background(self.background)
        return get_minority_class(self._predict_proba(self.background).mean(axis=0))

    @cached_property
    def _ensemble_explainers(self) -> list[Any]:
        ensembles = self.layers[-1].ensembles
        return [ensemble.make_explainer(self.background) for ensemble in ensembles]

    @cached_property
    def _outer_steps(self) -> list[Step]:
        return [step for layer in reversed(self.layers[:-1]) for step in layer.steps]

    def _predict_proba(self, X: Container) -> NDArray:
        return apply_steps(self._outer_steps, self.layers[-1].predict_proba(X, None).T)

    def _attribute_logits(self, X: Container) -> tuple[Attribution, NDArray]:
        """Return the attribution of the logits, and a mask of its invalid rows."""
        innermost = self.layers[-1]
        parts = [explain_rows(X) for explain_rows in self._ensemble_explainers]
        attribution = concatenate_attributions(parts)
        means = np.concatenate([e.predict_mean(X) for e in innermost.ensembles]).T
        # A booster with a custom objective has another link than the one assumed.
        is_close = _is_close(attribution.values[..., 0, :], means)
        is_invalid = ~is_close.reshape(-1, *means.shape).all(axis=(0, 2))
        attribution = _absorb_rounding(attribution, means)
        for step in [*innermost.bind_steps(X), *self._outer_steps]:
            attribution = step.compute_attribution(attribution)
        return attribution, is_invalid


class _TransformedRows(NamedTuple):
    """Rows after the transformers of any pipelines, and the columns to report.

    Attributes
    ----------
    features : array-like, sparse matrix or table
        The input of the ensembles.
    columns : array-like, sparse matrix or table
        The input of a `TableEncoder` if `features` can be traced to it, or `features`.
    names : sequence or None
        The names of `columns`, if they are known.
    column_weights : csr_array of shape (n_features, n_columns) or None
        Distributes the contributions of `features`, if `columns` differs from it.
    """

    features: Container
    columns: Container
    names: Any
    column_weights: csr_array | None = None


def _apply_transformers(layers: list[FittedModel], X: Container) -> _TransformedRows:
    """Apply the transformers of any pipelines, tracing encoded features to columns."""
    names = get_column_names(X, None)
    rows = _TransformedRows(X, X, names)
    for transformer in (step for layer in layers for step in layer.transformers):
        transformer = unwrap_estimator(transformer)
        encoding = get_fitted_encoding(transformer)
        X_in = select_fitted_columns(transformer, X) if encoding else X
        names_in = get_column_names(X_in, names)
        X = validate_rows(transformer.transform(X_in))
        has_names = hasattr(transformer, "get_feature_names_out")
        names = transformer.get_feature_names_out(names_in) if has_names else None
        names = get_column_names(X, names)
        if encoding:
            sources: Any = get_member_sources(encoding, transformer._scaling)
            weights = make_column_weights(sources, len(encoding.parsers))
            rows = _TransformedRows(X, X_in, names_in, weights)
        elif rows.column_weights is not None and _is_selection(names, names_in):
            # A scaler or a selector keeps the names of the features that it outputs.
            indices = pd.Index(names_in).get_indexer(names)
            rows = rows._replace(
                features=X, column_weights=rows.column_weights[indices]
            )
        else:
            rows = _TransformedRows(X, X, names)
    return rows


def _is_selection(names: Any, names_in: Any) -> bool:
    """Return whether each of `names` identifies one of `names_in`."""
    is_unique = len(set(names_in)) == len(names_in)
    return is_unique and names is not None and set(names) <= set(names_in)


def _explain_in_batches(
    explain_batch: Callable[[slice], tuple[NDArray, NDArray]],
    n_rows: int,
    row_size: int,
) -> tuple[NDArray, NDArray]:
    batch_size = np.clip(_MAX_BATCH_VALUES // row_size, 1, _MAX_BATCH_ROWS)
    results = []
    with tqdm(total=n_rows, unit="row", delay=_PROGRESS_DELAY_SECONDS) as progress:
        for batch in gen_batches(n_rows, batch_size):
            results.append(explain_batch(batch))
            progress.update(batch.stop - batch.start)
    batch_base_values, contributions = zip(*results, strict=True)
    return np.concatenate(batch_base_values), np.concatenate(contributions)


def _compute_log_odds(proba: NDArray, class_index: int) -> NDArray:
    """Return one class's log-odds, with shape (n_rows, 1)."""
    rest = np.delete(proba, class_index, axis=1).sum(axis=1)
    sides = np.c_[rest, proba[:, class_index]]
    return np.diff(np.log(np.where(sides > 0, sides, ZERO_RISK)))


def _matches_proba(
    log_odds: NDArray, proba: NDArray, class_index: int, tolerance: float
) -> bool:
    """Return whether `log_odds` are those of `proba` in every row."""
    expected = _compute_log_odds(proba, class_index)[:, 0]
    # Compare the smaller of p and 1 - p, which has the higher precision.
    signs = np.where(expected > 0, -1, 1)
    is_close = _is_close(expit(signs * log_odds), expit(signs * expected), tolerance)
    # A probability of 0 or 1 has no finite log-odds to compare.
    return bool(is_close[proba.all(axis=1)].all())


def _is_close(actual: NDArray, expected: NDArray, tolerance: float = 0) -> NDArray:
    """Return which probabilities differ by no more than rounding and `tolerance`."""
    absolute_tolerance = _ABSOLUTE_TOLERANCE + tolerance
    return np.isclose(actual, expected, _RELATIVE_TOLERANCE, absolute_tolerance)


def _absorb_rounding(attribution: Attribution, means: NDArray) -> Attribution:
    """Make the contributions sum to the members' mean, which float32 has rounded."""
    return attribution.adjust_to_values(np.where(means > 0, means, ZERO_RISK))


def _make_explanation(
    base_values: NDArray, contributions: NDArray, X: Container, names: Any
) -> Any:
    """Return a `shap.Explanation` whose text matplotlib does not parse as math."""
    if names is None:
        names = [f"x{index}" for index in range(contributions.shape[1])]
    # A single dollar sign is harmless, and the unescaped name still selects its column.
    names = [
        _escape_mathtext(name) if name.count("$") > 1 else name
        for name in map(str, names)
    ]
    data = _convert_for_display(X)
    display_data = None
    # shap inspects every cell of an object array, so a second one is costly.
    if data.dtype == object and any("$" in c for c in data.flat if isinstance(c, str)):
        display_data = np.frompyfunc(_escape_mathtext, 1, 1)(data)
    return import_optional("shap", "explain").Explanation(
        contributions,
        base_values=base_values,
        data=data,
        display_data=display_data,
        feature_names=names,
    )


def _escape_mathtext(value: Any) -> Any:
    return value.replace("$", r"\$") if isinstance(value, str) else value


def _convert_for_display(X: Container) -> NDArray:
    """Return X as an array of numbers and strings, which shap's plots can print."""
    if is_sparse(X):
        return convert_to_dense(X)
    if is_numeric(X) and np.asarray(X).dtype != object:
        return np.asarray(X)
    cells = convert_to_objects(X).copy()
    for column in cells.T:
        is_missing_cell = pd.isna(column)
        types = set(map(type, column[~is_missing_cell]))
        if all(issubclass(cell_type, Real) for cell_type in types):
            column[is_missing_cell] = np.nan
        else:
            # The plots sort a column, so it must not mix numbers and strings.
            column[:] = list(map(str, column))
            column[is_missing_cell] = "missing"
    return cells
