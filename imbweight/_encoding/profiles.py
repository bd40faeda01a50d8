"""Histograms of the training columns, and a check for target leakage."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._data import (
    IGNORED,
    NUMBER,
    Column,
    Table,
    Target,
    TrainingSet,
    is_dense_matrix,
    is_missing,
    sample_indices,
    take_rows,
)
from .._parsing import ColumnParser, infer_parser, is_plain_numeric
from .._serialization import Serializable
from .._splitting import resolve_time
from .._warnings import warn_at_caller
from .encoding import EncodedTable, Encoding
from .feature import ParsedRows
from .tokenization import MIN_LEVEL_ROWS
from .training_columns import find_lagged_columns

# Each histogram ends with a bin for unseen levels and a bin for missing values.
UNSEEN = -2
MISSING = -1
_N_QUANTILES = 10
# A level in at least this fraction of the rows has its own bin. The others are hashed
# into the shared bins, which precede the last two.
_MIN_LEVEL_FRACTION = 0.03
_N_SHARED_BINS = 5
SHARED = slice(UNSEEN - _N_SHARED_BINS, UNSEEN)

# Wide tables are profiled on fewer rows, so that the cost is about constant.
_PROFILED_VALUES = 100_000
_MIN_PROFILED_ROWS = 1000
_MAX_PROFILED_ROWS = 5000

_MIN_LEAKAGE_CLASS_ROWS = 20
_MAX_LEAKAGE_CLASS_ROWS = 200
_N_LEAKAGE_BINS = 16
_MIN_LEAKAGE_AUC = 0.985


@dataclass(frozen=True)
class ColumnProfiles(Serializable, saved_name="column_profiles"):
    """The bins of each column, and the training rows' counts in them.

    Attributes
    ----------
    encoding : Encoding
        Parses the columns.
    edges : list of ndarray
        The bin edges of a number, or of the length of a text. For a category, the
        levels that have their own bins.
    counts : list of ndarray
        The histograms, scaled to the effective sample size.
    time_column : int or None
        The date column that orders the rows.
    leaking_columns : list of int
        The columns that each predict the label almost perfectly.
    lagged_columns : list of int
        The dates that advance with the time. Their lags behind it are profiled.
    """

    encoding: Encoding
    edges: list[NDArray]
    counts: list[NDArray]
    time_column: int | None
    leaking_columns: list[int]
    lagged_columns: list[int]

    @classmethod
    def fit(
        cls,
        encoding: Encoding,
        rows: ParsedRows,
        weights: NDArray,
        time_column: int | None,
        leaking_columns: list[int],
    ) -> Self:
        """Choose the bins, and count a weighted sample of the training rows."""
        dates = [index for index, kind in enumerate(encoding.kinds) if kind == "date"]
        lagged_columns = find_lagged_columns(rows.numbers, dates, time_column)
        profiles = cls(encoding, [], [], time_column, leaking_columns, lagged_columns)
        edges = []
        columns = profiles._iter_values(rows)
        for kind, values in zip(encoding.kinds, columns, strict=True):
            if kind == "category":
                level_weights = np.bincount(values.astype(np.intp), weights)
                min_weight = _MIN_LEVEL_FRACTION * weights.sum()
                edges.append(np.flatnonzero(level_weights >= min_weight))
            else:
                edges.append(_compute_decile_edges(values))
        profiles = replace(profiles, edges=edges)
        return replace(profiles, counts=profiles.compute_histograms(rows, weights))

    def compute_histograms(
        self, rows: ParsedRows, weights: NDArray | None = None
    ) -> list[NDArray]:
        """Return the histogram of each column of `rows`."""
        histograms = []
        for column, values in enumerate(self._iter_values(rows)):
            edges = self.edges[column]
            if self.encoding.kinds[column] == "category":
                parser = self.encoding.parsers[column]
                n_bins = len(edges) + _N_SHARED_BINS + 2
                levels = np.arange(parser.n_levels + 1)
                level_bins: NDArray = len(edges) + levels % _N_SHARED_BINS
                level_bins[edges] = range(len(edges))
                level_bins[-1] = n_bins + UNSEEN
                if "" in parser.levels:
                    level_bins[parser.levels[""]] = n_bins + MISSING
                bins = level_bins[values.astype(np.intp)]
                if "" not in parser.levels and (values == parser.n_levels).any():
                    # Missing values that training did not have are parsed as unseen.
                    bins[_find_missing_values(rows, column)] = n_bins + MISSING
            else:
                n_bins = len(edges) + 3
                # With few edges, a linear scan is faster than a binary search.
                bins = np.isnan(values) * np.uint8(n_bins + MISSING)
                for edge in edges:
                    bins += values > edge
            histograms.append(np.bincount(bins, weights, n_bins).astype(np.float64))
        return histograms

    def _iter_values(self, rows: ParsedRows) -> Iterator[NDArray]:
        """Yield each column's parsed values, its lags, or the lengths of its texts."""
        for column, kind in enumerate(self.encoding.kinds):
            if kind == "text":
                texts, codes = rows.get_texts(column)
                lengths = np.array([0 if is_missing(t) else len(str(t)) for t in texts])
                yield np.where(lengths > 0, lengths, np.nan)[codes]
            elif kind == "ignored":
                yield np.zeros(len(rows.numbers))
            elif column in self.lagged_columns:
                yield rows.numbers[:, column] - rows.numbers[:, self.time_column]
            else:
                yield np.ascontiguousarray(rows.numbers[:, column], dtype=np.float64)


def profile_columns(
    training_set: TrainingSet, encoded: EncodedTable | None
) -> ColumnProfiles | None:
    """Profile the training columns, and warn of any that leaks the label.

    Parameters
    ----------
    training_set : TrainingSet
        The rows and their labels.
    encoded : EncodedTable or None
        Their encoding, or None if the members take X unchanged.

    Returns
    -------
    ColumnProfiles or None
        None if X is neither a table nor a dense matrix.
    """
    table = training_set.table
    target = training_set.target
    if encoded is None and not is_dense_matrix(table.native):
        return None
    n_columns = len(encoded.encoding.parsers) if encoded else table.native.shape[1]
    max_rows = _PROFILED_VALUES // n_columns
    max_rows = min(max(max_rows, _MIN_PROFILED_ROWS), _MAX_PROFILED_ROWS)
    rows = sample_indices(table.n_rows, max_rows)
    encoding = encoded.encoding if encoded else _make_parsing_encoding(table.take(rows))

    def parse_rows(rows: NDArray) -> ParsedRows:
        if encoded is None:
            return encoding.parse_rows(take_rows(table.native, rows))
        texts = table.take(rows) if encoded.training.text_columns else None
        return ParsedRows(encoded.training.take_rows(rows), texts)

    names = [parser.name for parser in encoding.parsers]
    leaking_columns = _find_leaking_columns(target, encoded, parse_rows)
    if leaking_columns:
        warn_at_caller(
            f"The columns {[names[column] for column in leaking_columns]} each predict "
            "the label almost perfectly. Drop any that is not known at prediction time."
        )

    time = training_set.time
    if time is not None and not (time and time.column is not None):
        # `time` is an array or False, but a date column of X still advances.
        time = resolve_time(None, table, target)
    time_column = names.index(time.column) if time else None

    weights = np.ones(len(rows)) if target.weights is None else target.weights[rows]
    # Scale the sum to Kish's effective sample size.
    weights = weights * weights.sum() / max(weights @ weights, 1e-300)
    return ColumnProfiles.fit(
        encoding, parse_rows(rows), weights, time_column, leaking_columns
    )


def _make_parsing_encoding(table: Table) -> Encoding:
    """Return an encoding that has parsers but no features."""
    if is_plain_numeric(table):
        names = table.column_names or range(table.native.shape[1])
        parsers = [ColumnParser(name, NUMBER, {}) for name in names]
    else:
        parsers = [_infer_optional_parser(column) for column in table.columns]
    return Encoding(parsers, [], np.empty(0), np.zeros((2, len(parsers))), {})


def _infer_optional_parser(column: Column) -> ColumnParser:
    try:
        parser, _ = infer_parser(column, min_level_rows=MIN_LEVEL_ROWS)
    except TypeError, ValueError:
        # Skip an unparseable column; the base estimator may support it.
        return ColumnParser(column.name, IGNORED, {})
    return parser


def _find_missing_values(rows: ParsedRows, column: int) -> NDArray:
    """Return the mask of the rows whose unparsed value is missing or empty."""
    if rows.table is None:
        return np.zeros(len(rows.numbers), dtype=bool)
    values, codes = rows.get_texts(column)
    return np.array([is_missing(value) or value == "" for value in values])[codes]


def _compute_decile_edges(values: NDArray) -> NDArray:
    """Return the deciles, each moved halfway to the next value to tolerate rounding."""
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return ordered
    fractions = np.arange(1, _N_QUANTILES) / _N_QUANTILES
    quantiles = np.unique(ordered[(fractions * len(ordered)).astype(np.intp)])
    if len(quantiles) < _N_QUANTILES // 2:
        # Ties span most deciles, so add quantiles of the distinct values.
        distinct = np.unique(ordered)
        indices = (fractions[::2] * len(distinct)).astype(np.intp)
        quantiles = np.r_[quantiles, distinct[indices]]
    padded = np.r_[ordered, ordered[-1] + 2 * abs(ordered[-1]) + 1]
    next_values = padded[ordered.searchsorted(quantiles, "right")]
    return np.unique((quantiles + next_values) / 2)


def _find_leaking_columns(
    target: Target,
    encoded: EncodedTable | None,
    parse_rows: Callable[[NDArray], ParsedRows],
) -> list[int]:
    """Return the columns that separate the classes, raw or through a feature."""
    is_minority = target.codes == target.minority_class
    class_rows = [np.flatnonzero(is_minority), np.flatnonzero(~is_minority)]
    n_rows = min(_MAX_LEAKAGE_CLASS_ROWS, *map(len, class_rows))
    if n_rows < _MIN_LEAKAGE_CLASS_ROWS:
        return []
    rng = np.random.default_rng(0)
    samples = [rng.choice(rows, n_rows, replace=False) for rows in class_rows]
    rows = np.concatenate(samples)

    values = parse_rows(rows).numbers
    sources: list[tuple[int, ...]] = [(column,) for column in range(values.shape[1])]
    if encoded is not None and not encoded.training.is_native:
        values = np.c_[values, take_rows(encoded.features, rows)]
        sources += encoded.encoding.sources
    aucs = _compute_binned_auc(values, is_minority[rows])
    leaking_columns = {
        source[0]
        for source, auc in zip(sources, aucs, strict=True)
        if auc > _MIN_LEAKAGE_AUC and len(source) == 1
    }
    return sorted(
        leaking_columns.difference(encoded.encoding.ignored if encoded else ())
    )


def _compute_binned_auc(values: NDArray, is_positive: NDArray) -> NDArray:
    """Return each column's ROC AUC, scoring a row by its quantile bin's event rate."""
    n_rows, n_columns = values.shape
    n_bins = _N_LEAKAGE_BINS + 1  # The last is for missing values.
    edge_indices = np.arange(1, _N_LEAKAGE_BINS) * n_rows // _N_LEAKAGE_BINS
    bins = np.isnan(values) * _N_LEAKAGE_BINS + n_bins * np.arange(n_columns)
    for edges in np.sort(values, axis=0)[edge_indices]:
        bins += values >= edges

    def compute_distributions(mask: NDArray) -> NDArray:
        counts = np.bincount(bins[mask].ravel(), minlength=n_bins * n_columns)
        return counts.reshape(n_columns, n_bins) / mask.sum()

    positives = compute_distributions(is_positive)
    negatives = compute_distributions(~is_positive)
    # Of each pair of bins, the one with the higher event rate is ranked first.
    pairs = positives[:, :, None] * negatives[:, None, :]
    return np.maximum(pairs, pairs.swapaxes(1, 2)).sum(axis=(1, 2)) / 2
