"""The fitted mapping from a raw table to features, and the function that fits it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._data import (
    CATEGORY,
    DATE,
    DURATION,
    IGNORED,
    INSTANT,
    NUMBER,
    TIME,
    LazyRows,
    Table,
    TrainingSet,
    convert_to_dense_floats,
    get_float_dtype,
    is_array,
    is_missing,
    is_numeric,
    split_rows,
    subsample_as_floats,
    take_rows,
)
from .._parsing import MAX_SMALL_BATCH_ROWS, ColumnParser, parse_columns
from .._serialization import Serializable
from .._splitting import FoldAssignment, RecurringPatterns
from .._warnings import warn_at_caller
from .categorical import CategoricalFeatures, UnseenLevelImputer
from .combination_search import fit_combinations
from .crosses import CrossFeatures
from .feature import ColumnFeature, CrossFitter, FittedFeature, ParsedRows
from .free_text import TextFeatures
from .markers import MarkerFeatures
from .numeric import (
    ArithmeticFeatures,
    CyclicFeatures,
    NumericFeatures,
    SentinelFeatures,
    compute_column_quantiles,
)
from .recurring import RecurringFeatures
from .training_columns import (
    N_FOLD_CODES,
    NON_RECURRING,
    PREDICTIVE_INDEX,
    TrainingColumns,
    ignore_uninformative_columns,
    parse_training_set,
)

type MemoryOrder = Literal["C", "F"]

# Replaces infinity, which members reject. Sums of many such values still fit float32.
MAX_FEATURE_VALUE = np.float32(1e30)
# The smallest batch that is checked for entirely missing columns.
MIN_CHECKED_ROWS = 100
_PUBLIC_KINDS = {
    NUMBER: "number",
    CATEGORY: "category",
    DATE: "date",
    INSTANT: "date",
    DURATION: "duration",
    TIME: "duration",
    IGNORED: "ignored",
}
_CACHED_VALUES = 2**17
_MIN_BATCH_ROWS = 256
# Above this size, the features of a numeric table are recomputed for each bag.
_MAX_STORED_VALUES = 2**22
_MEDIAN_ROWS = 500


@dataclass
class Encoding(Serializable, saved_name="encoding"):
    """Parses the columns of a table, and concatenates the features computed from them.

    Attributes
    ----------
    parsers : list of ColumnParser
    features : list of ColumnFeature
    fill_values : ndarray of shape (n_features,)
        The replacement for a missing value: the median of a feature that had none in
        training, and NaN for one whose missing values the members were fitted on.
    missing_fractions : ndarray of shape (2, n_columns)
        The fraction of training rows in which each column was missing, and in which it
        had a level that occurred in no other fold.
    ignored : dict
        For each column that no feature uses, by index, the reason.
    imputer : UnseenLevelImputer or None
        For the categories with many levels, if there are any.
    """

    parsers: list[ColumnParser]
    features: list[ColumnFeature]
    fill_values: NDArray
    missing_fractions: NDArray
    ignored: dict[int, str]
    imputer: UnseenLevelImputer | None = None

    @cached_property
    def sources(self) -> list[tuple[int, ...]]:
        """For each feature, the indices of the columns that it is computed from."""
        return [source for feature in self.features for source in feature.sources]

    @cached_property
    def kinds(self) -> list[str]:
        """The kind of each column, as `TableEncoder.kinds_` reports it."""
        kinds = [_PUBLIC_KINDS[parser.kind] for parser in self.parsers]
        for _, feature in self._find_features(TextFeatures):
            for column in feature.columns:
                kinds[column] = "text"
        return kinds

    @property
    def batch_size(self) -> int:
        """The number of rows whose features fit in the CPU cache."""
        return max(_CACHED_VALUES // len(self.sources), _MIN_BATCH_ROWS)

    def get_feature_names(self, column_names: list[str]) -> list[str]:
        """Return the name of each feature."""
        return [
            name for block in self.features for name in block.get_names(column_names)
        ]

    def get_combination_names(self, column_names: list[str]) -> list[str]:
        """Return the names of the selected crosses, ratios and differences."""
        names = []
        for _, crosses in self._find_features(CrossFeatures):
            names += crosses.get_cross_names(column_names)
        for _, arithmetic in self._find_features(ArithmeticFeatures):
            names += arithmetic.get_names(column_names)
        return names

    def get_nominal_levels(self) -> dict[int, list[str]]:
        """Return the level names in code order, for each feature that is a code."""
        return {
            offset + index: names
            for offset, feature in self._find_features(CategoricalFeatures)
            for index, names in feature.get_nominal_levels(self.parsers).items()
        }

    def get_count_features(self) -> dict[int, int]:
        """Map each log-odds feature to its column's count feature, if it has one."""
        return {
            offset + log_odds_index: offset + count_index
            for offset, feature in self._find_features(CategoricalFeatures)
            for log_odds_index, count_index in feature.get_count_features().items()
        }

    def transform(self, X: Any) -> NDArray:
        """Return the features of new rows."""
        return self.compute_features(self.parse_rows(X))

    def parse_rows(self, X: Any) -> ParsedRows:
        """Parse each column of X with the parser that was inferred in `fit`."""
        n_columns = len(self.parsers)
        if self._is_numeric and is_numeric(X):
            return ParsedRows(convert_to_dense_floats(X, get_float_dtype(X), n_columns))
        if len(X) <= MAX_SMALL_BATCH_ROWS:
            X = split_rows(X, n_columns) or X
        return ParsedRows(parse_columns(X, self.parsers), Table(X))

    def compute_features(self, rows: ParsedRows, order: MemoryOrder = "C") -> NDArray:
        """Return the features of parsed rows, preferably in this memory order."""
        blocks = [feature.transform(rows) for feature in self.features]
        return self.concatenate(blocks, order)

    def split_batches(self, rows: ParsedRows) -> Iterator[tuple[slice, ParsedRows]]:
        """Yield slices of `rows` whose features fit in the CPU cache."""
        n_rows = len(rows.numbers)
        if any(isinstance(f, TextFeatures | MarkerFeatures) for f in self.features):
            # These parse each distinct value of the whole column once.
            yield slice(n_rows), rows
            return
        for start in range(0, n_rows, self.batch_size):
            batch = slice(start, start + self.batch_size)
            yield batch, ParsedRows(rows.numbers[batch])

    def concatenate(self, blocks: list[NDArray], order: MemoryOrder) -> NDArray:
        """Concatenate feature blocks as float32, clip infinity, and impute."""
        if len(blocks) == 1 and blocks[0].dtype == np.float32:
            values = blocks[0]
        else:
            values = np.empty((len(blocks[0]), len(self.sources)), np.float32, order)
            with np.errstate(over="ignore"):
                np.concatenate(blocks, axis=1, out=values)
        if not np.isfinite(values).all():
            values = values.clip(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE)
            np.copyto(values, self.fill_values, where=np.isnan(values))
        if self.imputer is not None:
            self.imputer.impute(values)
        return values

    def export(self, rows: Any) -> Any:
        """Add `transform` to the ONNX graph of `rows`, and return the encoded rows."""
        graph = rows.graph
        select_columns = rows.make_column_parser(self.parsers)
        blocks = []
        for feature in self.features:
            if isinstance(feature, MarkerFeatures):
                block = feature.export_from_rows(rows)
            else:
                block = feature.export(graph, select_columns)
            blocks.append(graph.cast(block, np.float32))
        values = graph.Concat(*blocks, axis=1)
        clipped = graph.Clip(values, -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE)
        values = graph.Where(graph.IsNaN(values), self.fill_values, clipped)
        if self.imputer is not None:
            values = self.imputer.export(graph, values, len(self.sources))
        return rows.replace_values(values, self.transform(rows.sample))

    def find_missing_columns(self, rows: ParsedRows) -> set[int]:
        """Return the columns that are missing or unseen in all of these rows."""
        columns = np.arange(len(self.parsers))
        # The first row eliminates nearly all columns.
        for numbers in rows.numbers[:1], rows.numbers:
            values = numbers[:, columns]
            missing_codes, unseen_codes = self._special_codes[:, columns]
            is_absent = (values == missing_codes) | (values == unseen_codes)
            columns = columns[(is_absent | np.isnan(values)).all(axis=0)]
        missing_columns = set(columns.tolist())
        for _, feature in self._find_features(TextFeatures):
            missing_columns -= feature.find_columns_with_known_words(rows)
        for _, markers in self._find_features(MarkerFeatures):
            if markers.column in missing_columns and markers.transform(rows).any():
                missing_columns.remove(markers.column)
        return missing_columns

    def warn_of_missing_columns(self, columns: set[int], n_rows: int) -> None:
        """Warn of columns missing from a whole batch, if improbable given `fit`."""
        if n_rows < MIN_CHECKED_ROWS or not columns:
            return
        missing_fractions, unseen_fractions = self.missing_fractions
        # Unseen values are expected in a text column, whose words still recur.
        is_category = np.equal(self.kinds, "category")
        absent_fractions = missing_fractions + unseen_fractions * is_category
        p_values = absent_fractions**MIN_CHECKED_ROWS
        names = [self.parsers[i].name for i in sorted(columns) if p_values[i] < 1e-3]
        if names:
            warn_at_caller(
                f"In all {n_rows} rows, the columns {names} are missing or have only "
                "levels or words never seen in fit. Check their source and format."
            )

    def _find_features[T](self, feature_type: type[T]) -> Iterator[tuple[int, T]]:
        """Yield each block of this type, after the index of its first feature."""
        offset = 0
        for feature in self.features:
            if isinstance(feature, feature_type):
                yield offset, feature
            offset += len(feature.sources)

    @cached_property
    def _special_codes(self) -> NDArray:
        """The code of each column's missing level, and of its unseen level, or NaN."""
        missing_codes = [parser.levels.get("", np.nan) for parser in self.parsers]
        unseen_codes = [
            parser.n_levels if parser.kind == CATEGORY else np.nan
            for parser in self.parsers
        ]
        return np.array([missing_codes, unseen_codes])

    @cached_property
    def _is_numeric(self) -> bool:
        """Whether a numeric X can be converted without the parsers."""
        return "text" not in self.kinds and all(
            parser.kind in (NUMBER, IGNORED) and not parser.unit
            for parser in self.parsers
        )


@dataclass(frozen=True)
class EncodedTable:
    """The result of `fit_encoding`.

    Attributes
    ----------
    encoding : Encoding
    features : ndarray or LazyRows of shape (n_samples, n_features)
        The cross-fitted features of the training rows.
    training : TrainingColumns
        The parsed training rows, which `profile_columns` reuses.
    """

    encoding: Encoding
    features: Any
    training: TrainingColumns


def fit_encoding(
    encoder: Any,
    training_set: TrainingSet,
    folds: FoldAssignment,
    *,
    held_out: bool,
    constrained: list[int],
    hide_time: bool = False,
    single_pass: bool = False,
    recurring: RecurringPatterns | None = None,
) -> EncodedTable:
    """Fit an encoding, and encode the training rows without target leakage.

    Parameters
    ----------
    encoder : TableEncoder
        Supplies the parameters, and is not modified.
    training_set : TrainingSet
        The rows and their labels.
    folds : FoldAssignment
        The folds on which target statistics are cross-fitted.
    held_out : bool
        Whether each member holds out one of the folds.
    constrained : list of int
        The columns that have a monotonic constraint.
    hide_time : bool, default=False
        Whether to omit the absolute time, for a model with period intercepts. The time
        column is still parsed and keeps its cycles. A date that advances with it is
        encoded as a lag.
    single_pass : bool, default=False
        Whether the features will be read only once, in order. They are then not stored,
        and are column-major.
    recurring : RecurringPatterns, default=None
        The repeated rows that get an indicator.

    Returns
    -------
    EncodedTable
    """
    training = parse_training_set(
        training_set, folds, encoder.kinds, constrained, hide_time
    )
    reasons = ignore_uninformative_columns(training)
    blocks = fit_features(training, combinations=encoder.combinations)
    if recurring is not None:
        blocks = chain(blocks, RecurringFeatures.fit(training, recurring))
    fitted = [block for block in blocks if block.feature.sources]
    if not fitted and training.hidden_columns:
        # Members require at least one feature.
        blocks = NumericFeatures.fit(training, include_hidden=True)
        fitted = [block for block in blocks if block.feature.sources]
    features = [block.feature for block in fitted]
    sources = [source for feature in features for source in feature.sources]
    # A text column whose values do not recur is still used if its words are.
    ignored = {
        index: text for index, text in reasons.items() if (index,) not in sources
    }
    _report_ignored_columns(training.parsers, ignored, has_features=bool(sources))

    nan_counts, has_infinity = training.count_non_finite()
    encoding = Encoding(
        parsers=training.parsers,
        features=features,
        fill_values=np.full(len(sources), np.nan, dtype=np.float32),
        missing_fractions=_compute_missing_fractions(training, nan_counts, ignored),
        ignored=ignored,
    )
    is_native_array = training.is_native and is_array(training.numbers)
    if is_native_array and _is_identity(encoding) and not has_infinity:
        values = training.numbers
    else:
        cross_fitters = [
            cross_fitter or _make_value_getter(feature, training, single_pass)
            for feature, cross_fitter in fitted
        ]
        order: MemoryOrder = "F" if single_pass else "C"
        values = _TrainingFeatures(
            cross_fitters, encoding, training.n_rows, held_out, order
        )

    has_missing = [nan_counts[list(source)].any() for source in sources]
    subsample = subsample_as_floats(values, _MEDIAN_ROWS)
    (medians,) = compute_column_quantiles(subsample, [0.5])
    encoding.fill_values[:] = np.where(has_missing, np.nan, medians)
    count_features = encoding.get_count_features()
    if count_features:
        imputer = UnseenLevelImputer.fit(training, values, sources, count_features)
        encoding.imputer = imputer
    return EncodedTable(encoding, values, training)


def fit_features(
    training: TrainingColumns, *, combinations: bool
) -> Iterator[FittedFeature]:
    """Yield each kind of feature, in the order of the encoded columns."""
    yield from NumericFeatures.fit(training)
    yield from SentinelFeatures.fit(training)
    yield from CyclicFeatures.fit(training)
    yield from ArithmeticFeatures.fit_lags(training)
    yield from CategoricalFeatures.fit(training)
    if training.marker_columns:
        yield from MarkerFeatures.fit(training)
    if training.text_columns:
        yield from TextFeatures.fit(training)
    if combinations:
        yield from fit_combinations(training)


class _TrainingFeatures(LazyRows):
    """The features of the training rows, which depend on the member fitted on them."""

    def __init__(
        self,
        cross_fitters: list[CrossFitter],
        encoding: Encoding,
        n_rows: int,
        held_out: bool,
        order: MemoryOrder,
    ) -> None:
        self._cross_fitters = cross_fitters
        self._encoding = encoding
        self._held_out = held_out
        self._order: MemoryOrder = order
        self.shape = n_rows, len(encoding.sources)

    def __getitem__(self, rows: NDArray | slice) -> NDArray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        return self._encode_rows(rows, None)

    def take_for_members(self, rows: NDArray, member_indices: NDArray) -> NDArray:
        return self._encode_rows(rows, member_indices if self._held_out else None)

    def _encode_rows(self, rows: NDArray, member_indices: NDArray | None) -> NDArray:
        blocks = [cross_fit(rows, member_indices) for cross_fit in self._cross_fitters]
        return self._encoding.concatenate(blocks, self._order)


def _is_identity(encoding: Encoding) -> bool:
    """Return whether the features are the columns, unchanged."""
    first_block, *other_blocks = encoding.features
    return (
        not other_blocks
        and isinstance(first_block, NumericFeatures)
        and first_block.is_identity
        and len(encoding.sources) == len(encoding.parsers)
    )


def _make_value_getter(
    feature: ColumnFeature, training: TrainingColumns, single_pass: bool
) -> CrossFitter:
    """Return a getter of the training values of a feature that uses no labels."""
    shape = training.n_rows, len(feature.sources)

    def transform_rows(rows: NDArray | slice) -> NDArray:
        return feature.transform(ParsedRows(training.take_rows(rows)))

    if single_pass:
        return lambda rows, _: transform_rows(_convert_to_slice(rows))
    if training.is_native and shape[0] * shape[1] > _MAX_STORED_VALUES:
        return lambda rows, _: transform_rows(rows)
    values = np.empty(shape, dtype=np.float32)
    for batch in gen_batches(len(values), _CACHED_VALUES // len(training.parsers) + 1):
        with np.errstate(over="ignore"):
            values[batch] = transform_rows(batch)
    return lambda rows, _: take_rows(values, rows)


def _convert_to_slice(rows: NDArray) -> NDArray | slice:
    """Return consecutive indices as a slice, which selects rows without a copy."""
    return slice(rows[0], rows[-1] + 1) if np.all(np.diff(rows) == 1) else rows


def _compute_missing_fractions(
    training: TrainingColumns, nan_counts: NDArray, ignored: dict[int, str]
) -> NDArray:
    """Return each column's fraction of missing values, and of single-fold levels."""
    missing_fractions = nan_counts / training.n_rows
    unseen_fractions = np.zeros(len(training.parsers))
    for column in training.find_columns(CATEGORY, include_constrained=True):
        parser = training.parsers[column]
        levels = training.numbers[:, column].astype(np.intp)
        cells = levels * N_FOLD_CODES + training.counter.row_folds
        counts = np.bincount(cells, minlength=(parser.n_levels + 1) * N_FOLD_CODES)
        fractions = counts.reshape(-1, N_FOLD_CODES) / training.n_rows
        is_unseen = np.count_nonzero(fractions, axis=1) < 2
        is_unseen[-1] = True
        missing_level = parser.levels.get("")
        if missing_level is not None:
            missing_fractions[column] = fractions[missing_level].sum()
            is_unseen[missing_level] = False
        unseen_fractions[column] = fractions[is_unseen].sum()
    for column, (texts, codes) in training.text_columns.items():
        is_empty = np.array([is_missing(text) or text == "" for text in texts])
        missing_fractions[column] = is_empty[codes].mean()
    missing_fractions[list(ignored)] = 1
    return np.array([missing_fractions, unseen_fractions])


def _report_ignored_columns(
    parsers: list[ColumnParser], ignored: dict[int, str], *, has_features: bool
) -> None:
    """Raise if all columns are ignored, and warn of any that the user may need."""
    reasons = {parsers[column].name: reason for column, reason in ignored.items()}
    if not has_features:
        raise ValueError(f"No column of X can be used: {reasons}.")
    reported = {
        name: reason
        for name, reason in reasons.items()
        if reason in (NON_RECURRING, PREDICTIVE_INDEX)
    }
    if reported:
        explanation = ", or ".join(dict.fromkeys(reported.values()))
        warn_at_caller(
            f"The columns {list(reported)} are ignored, each because {explanation}. "
            "Drop them, or set their kinds in TableEncoder."
        )
