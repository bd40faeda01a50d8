"""Features of categorical columns: indicators, ordinal codes and target statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._data import CATEGORY, take_rows
from .._parsing import ColumnParser
from .._serialization import Serializable
from .feature import ColumnFeature, ColumnSelector, FittedFeature, ParsedRows
from .numeric import compute_column_quantiles
from .training_columns import TrainingColumns

# Suffixes of feature names. They are saved, and identify the type of each feature.
LOG_ODDS = "log-odds"
LOG_COUNT = "log count"
SIZE_RANK = "rank by size"
CODE = "code"

_MAX_ONE_HOT_LEVELS = 4
# With two classes and more levels than this, the ranks are mostly noise.
_MAX_RANKED_LEVELS = 100
# With several classes, trees separate up to this many levels by their codes, and the
# log-odds of each class only add noise.
_MAX_CODE_ONLY_LEVELS = 32
# With fewer levels, their counts add no information to their log-odds.
_MIN_COUNTED_LEVELS = 16
# The strength of the prior on a level's log-odds, in rows of the encoded class.
_PRIOR_EVENTS = 2
# The bounds of the dropout rate, and the number of levels at which it is their mean.
_MIN_DROPOUT_RATE = 0.04
_MAX_DROPOUT_RATE = 0.3
_MIDPOINT_LEVELS = 200
# With several classes, trees split on many codes at once, and dropout costs more.
_MIN_MULTICLASS_DROPOUT_RATE = 0.01

_IMPUTER_ROWS = 4000
_MAX_IMPUTER_PREDICTORS = 32
_IMPUTER_OUTLIER_FRACTION = 0.005


@dataclass(frozen=True)
class CategoricalFeatures(ColumnFeature, saved_name="categorical_features"):
    """Features that are looked up by level, as ``lookup_table[offset + level]``.

    Attributes
    ----------
    columns, offsets : ndarray of shape (n_features,)
    lookup_table : ndarray
        For each feature, its value for each level and then for an unseen level.
    suffixes : list of str
        The part of each feature's name that follows the column's name.
    """

    columns: NDArray
    offsets: NDArray
    lookup_table: NDArray
    suffixes: list[str]

    @classmethod
    def fit(cls, training: TrainingColumns) -> Iterator[FittedFeature]:
        """Tabulate each version of the features of each level."""
        category_columns = training.find_columns(CATEGORY, include_constrained=True)
        if not len(category_columns):
            return
        columns = []
        suffixes = []
        tables = []
        for column in category_columns:
            for suffix, table in _tabulate_column(training, column).items():
                columns.append(column)
                suffixes.append(suffix)
                tables.append(table)
        table_sizes = np.array([table.shape[1] for table in tables])
        offsets = np.cumsum(table_sizes) - table_sizes
        versions = np.concatenate(tables, axis=1, dtype=np.float32)

        all_levels = training.numbers[:, category_columns].astype(np.int32, order="C")
        n_levels = np.array(
            [training.parsers[column].n_levels for column in category_columns]
        )
        level_columns = np.searchsorted(category_columns, columns)
        dropout_rates = compute_dropout_rates(n_levels, len(training.target.classes))

        def cross_fit(rows: NDArray, member_indices: NDArray | None) -> NDArray:
            # With a row for each column, NumPy's inner loops run over the long axis.
            levels = np.ascontiguousarray(take_rows(all_levels, rows).T)
            if member_indices is not None:
                is_dropped = compute_dropout_mask(
                    rows, member_indices, category_columns, dropout_rates
                )
                levels = np.where(is_dropped, n_levels[:, None], levels)
            version_indices = training.counter.get_versions(rows, member_indices)
            indices = levels[level_columns] + offsets[:, None]
            indices += version_indices * versions.shape[1]
            return versions.take(indices).T

        feature = cls(np.array(columns), offsets, versions[-1].copy(), suffixes)
        yield FittedFeature(feature, cross_fit)

    @property
    def sources(self) -> list[tuple[int, ...]]:
        return [(column,) for column in self.columns.tolist()]

    def get_names(self, column_names: list[str]) -> list[str]:
        """Return names such as "shop: log-odds of fraud"."""
        return [
            f"{column_names[column]}: {suffix}"
            for column, suffix in zip(self.columns, self.suffixes, strict=True)
        ]

    def get_nominal_levels(self, parsers: list[ColumnParser]) -> dict[int, list[str]]:
        """Return the level names in code order, for each feature that is a code."""
        nominal_levels = {}
        for index, suffix in enumerate(self.suffixes):
            if suffix in (SIZE_RANK, CODE):
                names = _get_level_names(parsers[self.columns[index]])
                ranks = self.lookup_table[self.offsets[index] :][: len(names)]
                nominal_levels[index] = [names[level] for level in ranks.argsort()]
        return nominal_levels

    def get_count_features(self) -> dict[int, int]:
        """Map each log-odds feature to its column's count feature, if it has one."""
        features = list(enumerate(zip(self.columns, self.suffixes, strict=True)))
        count_features = {
            column: index for index, (column, suffix) in features if suffix == LOG_COUNT
        }
        return {
            index: count_features[column]
            for index, (column, suffix) in features
            if column in count_features and suffix.startswith(LOG_ODDS)
        }

    def transform(self, rows: ParsedRows) -> NDArray:
        levels = rows.numbers[:, self.columns].astype(np.intp)
        return self.lookup_table.take((levels + self.offsets).T).T

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        levels = select_columns(self.columns)
        indices = graph.Add(levels, self.offsets.astype(np.float64))
        return graph.Gather(self.lookup_table, graph.cast(indices, np.int64))


def _get_level_names(parser: ColumnParser) -> list[str]:
    """Return the name of each level, as it was written in the training rows."""
    # The last of a level's keys, which overwrites the others, is the original string.
    names = {level: name for name, level in parser.levels.items()}
    return [names[level] or "missing" for level in range(parser.n_levels)]


def _tabulate_column(training: TrainingColumns, column: int) -> dict[str, NDArray]:
    """Return the (n_versions, n_levels + 1) table of each feature, by its suffix."""
    parser = training.parsers[column]
    n_levels = parser.n_levels
    levels = training.numbers[:, column].astype(np.intp)
    all_weights = np.bincount(levels, training.target.weights, n_levels + 1)
    level_weights = all_weights[:-1]

    def broadcast_to_versions(values: NDArray) -> NDArray:
        return np.broadcast_to(values, (training.counter.n_versions, n_levels + 1))

    level_order = training.constrained_columns.get(column)
    if level_order is not None:
        # A level outside the order is encoded as a missing value.
        ordinals = np.full(n_levels + 1, np.nan)
        ordinals[level_order] = range(len(level_order))
        return {"order": broadcast_to_versions(ordinals)}

    if n_levels <= _MAX_ONE_HOT_LEVELS:
        # An unseen level gets the mean of each indicator.
        indicators = np.c_[np.eye(n_levels), level_weights / all_weights.sum()]
        names = _get_level_names(parser)
        # With two levels, the first indicator is redundant.
        first_level = 1 if n_levels == 2 else 0
        return {
            f"is {names[level]}": broadcast_to_versions(indicators[level])
            for level in range(first_level, n_levels)
        }

    is_multiclass = len(training.target.classes) > 2
    tables = {}
    if not is_multiclass or n_levels > _MAX_CODE_ONLY_LEVELS:
        tables = compute_target_statistics(
            training, levels, n_levels, include_count=n_levels >= _MIN_COUNTED_LEVELS
        )
    if is_multiclass:
        # Levels are sorted by name, which often reflects a natural order.
        tables[CODE] = broadcast_to_versions(np.arange(n_levels + 1))
    elif n_levels <= _MAX_RANKED_LEVELS:
        ranks = np.argsort(np.argsort(-level_weights, kind="stable"))
        tables[SIZE_RANK] = broadcast_to_versions(np.r_[ranks, n_levels])
    return tables


def compute_target_statistics(
    training: TrainingColumns, levels: NDArray, n_levels: int, *, include_count: bool
) -> dict[str, NDArray]:
    """Return each level's log-odds of each encoded class, and optionally its count.

    The keys are name suffixes, and the tables have shape (n_versions, n_levels + 1).
    """
    counter = training.counter
    counts = counter.count_levels(levels, n_levels)
    totals = counts.sum(axis=1, keepdims=True)
    # Values too infrequent to store are parsed as unseen, and share no statistics.
    counts[:, -1] = 0
    tables = {}
    for label, rows in zip(counter.class_labels, counter.class_rows, strict=True):
        events = counter.count_levels(levels, n_levels, rows)
        prior = events.sum(axis=1, keepdims=True) / np.maximum(totals, 1e-9)
        events[:, -1] = 0
        log_odds = compute_smoothed_log_odds(events, counts, prior, _PRIOR_EVENTS)
        tables[f"{LOG_ODDS} of {label}"] = log_odds
    if include_count:
        # Rescale each version to the total weight, so that all are comparable.
        tables[LOG_COUNT] = np.log1p(counts * totals[-1] / np.maximum(totals, 1))
    return tables


def compute_smoothed_log_odds(
    events: NDArray, counts: NDArray, prior: NDArray, prior_events: float
) -> NDArray:
    """Return the log-odds of each level relative to `prior`, under a beta prior.

    This is the m-estimate of Micci-Barreca (2001), with ``m = prior_events / prior``.
    """
    prior = np.clip(prior, 1e-9, 1 - 1e-6)
    prior_non_events = prior_events * (1 - prior) / prior
    non_events = np.maximum(counts - events, 0)
    return np.log1p(events / prior_events) - np.log1p(non_events / prior_non_events)


def compute_dropout_rates(n_levels: NDArray, n_classes: int) -> NDArray:
    """Return the fraction of training rows in which each category is encoded as unseen.

    Members learn to score unseen levels from these rows. The rate increases with
    `n_levels`, as the probability of a new level does.
    """
    min_rate = _MIN_DROPOUT_RATE if n_classes == 2 else _MIN_MULTICLASS_DROPOUT_RATE
    saturation = n_levels / (n_levels + _MIDPOINT_LEVELS)
    return min_rate + (_MAX_DROPOUT_RATE - min_rate) * saturation


def compute_dropout_mask(
    rows: NDArray, member_indices: NDArray, columns: NDArray, rates: NDArray
) -> NDArray:
    """Return the (n_columns, n_rows) mask of the levels to encode as unseen.

    The mask is a hash of the row, the member and the column, so it is the same for all
    features of a column and does not depend on batching.
    """
    # Fibonacci hashing, followed by the finalizer of MurmurHash3.
    hashes = (rows * 100_003 + member_indices).astype(np.uint32)
    hashes *= np.uint32(0x9E3779B1)
    hashes ^= hashes >> 15
    hashes = hashes + columns.astype(np.uint32)[:, None] * 0x68E31DA5
    hashes *= np.uint32(0x85EBCA6B)
    hashes ^= hashes >> 13
    hashes *= np.uint32(0xC2B2AE35)
    return hashes < (rates * 2**32).astype(np.uint32)[:, None]


@dataclass(frozen=True)
class UnseenLevelImputer(Serializable, saved_name="unseen_level_imputer"):
    """A ridge regression of levels' log-odds on the features of the other columns.

    For a known customer, members attribute to the log-odds much of the signal that the
    other columns also carry. Encoding a new customer as 0 would discard that signal.

    Attributes
    ----------
    imputed_features : ndarray of shape (n_imputed,)
        The indices of the log-odds features.
    count_features : ndarray of shape (n_imputed,)
        For each, the index of the feature that is 0 if the level is unseen.
    predictor_features : ndarray of shape (n_predictors,)
    lower_bounds, upper_bounds, fill_values : ndarray of shape (n_predictors,)
        The range to which each predictor is clipped, and its value if it is missing.
    coefficients : ndarray of shape (n_predictors, n_imputed)
    intercepts : ndarray of shape (n_imputed,)
    """

    imputed_features: NDArray
    count_features: NDArray
    predictor_features: NDArray
    lower_bounds: NDArray
    upper_bounds: NDArray
    fill_values: NDArray
    coefficients: NDArray
    intercepts: NDArray

    @classmethod
    def fit(
        cls,
        training: TrainingColumns,
        features: Any,
        sources: list[tuple[int, ...]],
        count_features: dict[int, int],
    ) -> Self:
        """Fit on the training `features`, for the keys of `count_features`."""
        # On balanced classes, the estimate is near the log of the levels' mean odds.
        # The unweighted mean of their log-odds is lower.
        target = training.target
        probabilities = 1 / target.totals[target.codes]
        if target.weights is not None:
            probabilities = probabilities * target.weights
        draws = np.random.default_rng(0).choice(
            len(probabilities), _IMPUTER_ROWS, p=probabilities / probabilities.sum()
        )
        rows, draw_counts = np.unique(draws, return_counts=True)
        weights = draw_counts / _IMPUTER_ROWS
        sample = features[rows].astype(np.float64)

        quantiles = [_IMPUTER_OUTLIER_FRACTION, 0.5, 1 - _IMPUTER_OUTLIER_FRACTION]
        lower, median, upper = compute_column_quantiles(sample, quantiles)
        clipped = np.where(np.isnan(sample), median, sample).clip(lower, upper)
        mean = weights @ clipped
        scale = np.where(lower < upper, clipped.std(axis=0), np.inf)
        standardized = (clipped - mean) / scale

        # A constrained column must not change the risk through another's feature.
        constrained = training.constrained_columns.keys()
        candidates = np.flatnonzero([constrained.isdisjoint(s) for s in sources])
        is_minority = target.codes[rows] == target.minority_class
        relevance = np.abs((weights * is_minority) @ standardized)[candidates]
        predictors = candidates[np.argsort(-relevance)[:_MAX_IMPUTER_PREDICTORS]]
        predictors.sort()

        imputed = np.array(list(count_features))
        design = standardized[:, predictors]
        # The number of predictors, divided by Kish's effective sample size.
        penalty = len(predictors) * (weights @ weights)
        gram = design.T * weights @ design + penalty * np.eye(len(predictors))
        moments = design.T * weights @ sample[:, imputed]
        coefficients = np.zeros_like(moments)
        for index, feature in enumerate(imputed):
            (column,) = sources[feature]
            usable = np.flatnonzero([column not in sources[p] for p in predictors])
            usable_gram = gram[np.ix_(usable, usable)]
            solution = np.linalg.solve(usable_gram, moments[usable, index])
            coefficients[usable, index] = solution / scale[predictors[usable]]
        return cls(
            imputed_features=imputed,
            count_features=np.array(list(count_features.values())),
            predictor_features=predictors,
            lower_bounds=lower[predictors],
            upper_bounds=upper[predictors],
            fill_values=median[predictors],
            coefficients=coefficients,
            intercepts=weights @ sample[:, imputed] - mean[predictors] @ coefficients,
        )

    def impute(self, features: NDArray) -> None:
        """Replace the log-odds of unseen levels in `features`, in place."""
        is_unseen = features[:, self.count_features] == 0
        if not is_unseen.any():
            return
        rows = np.flatnonzero(is_unseen.any(axis=1))
        if features.flags.f_contiguous:
            predictors = features.T[self.predictor_features].take(rows, axis=1).T
        else:
            predictors = features.take(rows, axis=0)[:, self.predictor_features]
        predictors = predictors.astype(np.float64)
        np.maximum(predictors, self.lower_bounds, out=predictors)
        np.minimum(predictors, self.upper_bounds, out=predictors)
        np.copyto(predictors, self.fill_values, where=np.isnan(predictors))
        estimates = predictors @ self.coefficients + self.intercepts
        for index, feature in enumerate(self.imputed_features.tolist()):
            is_imputed = is_unseen[:, index][rows]
            features[:, feature][rows[is_imputed]] = estimates[:, index][is_imputed]

    def export(self, graph: Any, features: str, n_features: int) -> str:
        """Add `impute` to an ONNX graph, and return the name of its output."""
        predictors = graph.select_columns(features, self.predictor_features)
        predictors = graph.cast(predictors, np.float64)
        predictors = graph.Where(graph.IsNaN(predictors), self.fill_values, predictors)
        predictors = graph.Max(predictors, self.lower_bounds)
        predictors = graph.Min(predictors, self.upper_bounds)
        products = graph.MatMul(predictors, self.coefficients)
        estimates = graph.cast(graph.Add(products, self.intercepts), np.float32)

        counts = graph.select_columns(features, self.count_features)
        is_unseen = graph.Equal(counts, np.float32(0))
        log_odds = graph.select_columns(features, self.imputed_features)
        log_odds = graph.Where(is_unseen, estimates, log_odds)
        order = np.arange(n_features)
        order[self.imputed_features] = n_features + np.arange(len(self.intercepts))
        return graph.select_columns(graph.Concat(features, log_odds, axis=1), order)
