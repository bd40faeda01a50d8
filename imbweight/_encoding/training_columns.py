"""The parsed training table, and the out-of-fold counts of its levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from .._data import (
    CATEGORY,
    DATE,
    DURATION,
    IGNORED,
    INSTANT,
    NUMBER,
    TIME,
    Column,
    FactorizedColumn,
    Target,
    TrainingSet,
    convert_to_dense_floats,
    convert_to_floats,
    get_column_names,
    get_float_dtype,
    is_array,
    subsample_as_floats,
    take_rows,
)
from .._parsing import ColumnParser, infer_parser, is_plain_numeric, validate_kind
from .._splitting import N_FOLDS, FoldAssignment
from .tokenization import MIN_LEVEL_ROWS, is_free_text

_SUBSAMPLE_ROWS = 1000
# Up to this many values, converting a dataframe once is faster than once for each bag.
_MAX_CONVERTED_VALUES = 2**21

# The values of `TableEncoder.ignored_`.
DECLARED_IGNORED = "kinds declares it ignored"
CONSTANT = "it is constant"
ROW_INDEX = "it only numbers the rows"
PREDICTIVE_INDEX = "it is a unique integer index, although it predicts the label"
GROUP_IDENTIFIER = "it identifies the groups, which are held out"
NON_RECURRING = "its values do not recur, and it has no predictive words"

_MAX_ENCODED_CLASSES = 8
# Rows that are never held out have a separate fold code, after those of the folds.
N_FOLD_CODES = N_FOLDS + 1


class OutOfFoldCounter:
    """Counts levels in several versions, each of which includes a subset of the folds.

    A training row is encoded without its own fold, or its label would leak into its
    features. For a member, it is also encoded without the fold that the member holds
    out, whose labels would bias the member's out-of-bag scores upward. The last version
    includes all folds, and encodes new rows.

    If the folds are periods, a row is encoded from the periods on one side of it only,
    as a later row will be. Interpolating between both sides is easier than forecasting.
    If groups span the periods, the row's fold of groups is excluded too, since a level
    that few groups share would leak their labels from the other periods.

    Attributes
    ----------
    row_folds : ndarray of shape (n_samples,)
    group_folds : ndarray of shape (n_samples,) or None
        The fold of each row's group, if that is excluded too.
    row_strata : ndarray of shape (n_samples,)
        The index of each row's combination of those folds.
    n_strata : int
    n_versions : int
    weights : ndarray of shape (n_samples,) or None
        The sample weights, scaled to a mean of 1 in the minority class.
    class_labels : list
        The classes that get target statistics.
    class_rows : list of ndarray
        The rows of each of those.
    """

    def __init__(self, target: Target, folds: FoldAssignment) -> None:
        self._folds = folds
        self.row_folds = folds.encoding_folds.astype(np.intp)
        has_rows = np.bincount(self.row_folds, minlength=N_FOLD_CODES) > 0
        self._fold_masks, self._versions = _plan_versions(
            has_rows, folds.is_chronological
        )
        self.row_strata = self.row_folds
        self.group_folds = folds.group_folds if folds.has_group_effect else None
        if self.group_folds is not None:
            self.row_strata = self.row_folds * N_FOLDS + self.group_folds
            self._fold_masks = np.r_[
                np.kron(self._fold_masks, 1 - np.eye(N_FOLDS)),
                np.kron(self._fold_masks[-1:], np.ones(N_FOLDS)),
            ]
        self.n_versions, self.n_strata = self._fold_masks.shape
        self.weights = None
        if target.weights is not None:
            minority_weights = target.weights[target.codes == target.minority_class]
            mean_weight = minority_weights[minority_weights > 0].mean()
            self.weights = target.weights / mean_weight
        # The majority class is implied by the others. The smallest is always encoded.
        by_size = np.argsort(-target.totals, kind="stable")[1:]
        encoded = np.r_[by_size[:-1][: _MAX_ENCODED_CLASSES - 1], by_size[-1]]
        self.class_labels = target.classes[encoded].tolist()
        self.class_rows = [np.flatnonzero(target.codes == code) for code in encoded]

    def get_versions(self, rows: NDArray, member_indices: NDArray | None) -> NDArray:
        """Return the version that encodes each training row, for its member if any."""
        if member_indices is None:
            versions = self._versions[-1, self.row_folds[rows]]
        else:
            member_folds = self._folds.get_member_folds(member_indices)
            versions = self._versions[member_folds, self.row_folds[rows]]
        if self.group_folds is None:
            return versions
        return versions * N_FOLDS + self.group_folds[rows]

    def count_levels(
        self, levels: NDArray, n_levels: int, rows: NDArray | slice = slice(None)
    ) -> NDArray:
        """Return the weight of `rows` by version and level, with unseen last."""
        cells = self.row_strata[rows] * (n_levels + 1) + levels[rows]
        weights = None if self.weights is None else self.weights[rows]
        counts = np.bincount(cells, weights, self.n_strata * (n_levels + 1))
        return self.sum_over_folds(counts.reshape(self.n_strata, -1))

    def sum_over_folds(self, fold_sums: NDArray) -> NDArray:
        """Convert sums of shape (n_strata, n_levels) to (n_versions, n_levels)."""
        return (self._fold_masks @ fold_sums).astype(np.float32)


def _plan_versions(
    has_rows: NDArray, is_chronological: bool
) -> tuple[NDArray, NDArray]:
    """Return each version's mask of folds, and the version by member and row fold.

    The second array has shape (N_FOLDS + 1, N_FOLD_CODES); its last row is for no
    member.
    """
    folds = np.arange(N_FOLD_CODES)
    row_masks = folds[:, None] != folds
    if is_chronological:
        # Each period uses the side that has more periods; the earlier side on a tie.
        periods = np.flatnonzero(has_rows[:N_FOLDS])
        is_early = periods < np.median(periods)
        for period, uses_later in zip(periods, is_early, strict=True):
            is_usable = folds > period if uses_later else folds < period
            row_masks[period, :N_FOLDS] = is_usable[:N_FOLDS]
    member_masks = np.r_[folds[:N_FOLDS], -1][:, None] != folds
    masks = member_masks[:, None] & row_masks & has_rows
    # As bit fields, the mask of all folds is the largest, and so the last version.
    bit_fields = np.r_[masks.reshape(-1, N_FOLD_CODES), [has_rows]] @ (1 << folds)
    distinct_fields, versions = np.unique(bit_fields, return_inverse=True)
    fold_masks = (distinct_fields[:, None] >> folds & 1).astype(np.float64)
    return fold_masks, versions[:-1].reshape(masks.shape[:2])


@dataclass
class TrainingColumns:
    """The parsed columns of a training set, on which features are fitted.

    Attributes
    ----------
    training_set : TrainingSet
    folds : FoldAssignment
    parsers : list of ColumnParser
    numbers : array-like or dataframe of shape (n_samples, n_columns)
        The parsed values. A numeric array or a large numeric dataframe is not copied.
    declared_kinds : dict
        The user's `kinds`, by column index.
    constrained_columns : dict
        For each column with a monotonic constraint: its levels in increasing order if
        it is an ordered category, or else None.
    hide_time : bool
        Whether the features must not reveal the absolute time.
    text_columns : dict
        The values of each column that may be free text, by column index.
    """

    training_set: TrainingSet
    folds: FoldAssignment
    parsers: list[ColumnParser]
    numbers: Any
    declared_kinds: dict[int, Any]
    constrained_columns: dict[int, list[int] | None]
    hide_time: bool
    text_columns: dict[int, FactorizedColumn] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        """The labels and weights."""
        return self.training_set.target

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.target.codes)

    @property
    def is_native(self) -> bool:
        """Whether `numbers` is the user's container."""
        return self.numbers is self.training_set.X

    @cached_property
    def time_column(self) -> int | None:
        """The index of the column by which periods are held out, if any."""
        time = self.training_set.time
        if not time or time.column is None:
            return None
        return [parser.name for parser in self.parsers].index(time.column)

    @cached_property
    def lagged_columns(self) -> list[int]:
        """With `hide_time`, the other dates that advance with the time column."""
        if not self.hide_time:
            return []
        dates = self.find_columns(DATE, INSTANT).tolist()
        return find_lagged_columns(self.subsample, dates, self.time_column)

    @cached_property
    def hidden_columns(self) -> list[int]:
        """The columns whose absolute values no feature may contain."""
        if not self.hide_time or self.time_column is None:
            return []
        return [self.time_column, *self.lagged_columns]

    @property
    def marker_columns(self) -> list[int]:
        """The unconstrained columns in which words recur among numbers or dates."""
        return [
            column
            for column, parser in enumerate(self.parsers)
            if parser.markers and column not in self.constrained_columns
        ]

    @cached_property
    def counter(self) -> OutOfFoldCounter:
        """Computes the out-of-fold counts behind all target statistics."""
        return OutOfFoldCounter(self.target, self.folds)

    @cached_property
    def subsample(self) -> NDArray:
        """A random sample of the rows, as floats, with NaN in place of infinity."""
        subsample = subsample_as_floats(self.numbers, _SUBSAMPLE_ROWS)
        return np.where(np.isinf(subsample), np.nan, subsample)

    def find_columns(self, *kinds: str, include_constrained: bool = False) -> NDArray:
        """Return the indices of the columns of these kinds.

        A column with a monotonic constraint may have only one feature, which increases
        with it. It is therefore omitted unless `include_constrained` is set.
        """
        return np.flatnonzero(
            [
                parser.kind in kinds
                and (include_constrained or column not in self.constrained_columns)
                for column, parser in enumerate(self.parsers)
            ]
        )

    def find_numeric_columns(self) -> NDArray:
        """Return the indices of all numbers, dates and durations."""
        kinds = NUMBER, DATE, INSTANT, DURATION, TIME
        return self.find_columns(*kinds, include_constrained=True)

    def take_rows(self, rows: NDArray | slice) -> NDArray:
        """Return the selected rows as a matrix of floats."""
        numbers = take_rows(self.numbers, rows)
        dtype = get_float_dtype(numbers)
        return convert_to_dense_floats(numbers, dtype, len(self.parsers))

    def get_column(self, column: int) -> NDArray:
        """Return all values of one column, as float64."""
        if is_array(self.numbers):
            return np.asarray(self.numbers[:, column], dtype=np.float64)
        return self.training_set.table.columns[column].to_floats()

    def count_non_finite(self) -> tuple[NDArray, bool]:
        """Return each column's count of NaN, and whether any value is infinite."""
        n_columns = len(self.parsers)
        # Batches of an array fit the CPU cache. Those of a dataframe are larger, since
        # each conversion has a fixed cost.
        batch_size = (2**17 if is_array(self.numbers) else 2**22) // n_columns + 1
        nan_counts = np.zeros(n_columns)
        has_infinity = False
        for start in range(0, self.n_rows, batch_size):
            batch = take_rows(self.numbers, slice(start, start + batch_size))
            batch = convert_to_dense_floats(batch, np.float32, n_columns)
            if not np.isfinite(batch).all():
                nan_counts += np.isnan(batch).sum(axis=0)
                has_infinity |= bool(np.isinf(batch).any())
        return nan_counts, has_infinity


def find_lagged_columns(
    numbers: NDArray, date_columns: list[int], time_column: int | None
) -> list[int]:
    """Return the dates whose lag behind `time_column` varies less than they do.

    A shipping date advances with the order date, and a date of birth does not. The
    interquartile range is robust to sentinels such as 9999-12-31.
    """
    if time_column is None or time_column not in date_columns:
        return []
    lagged_columns = []
    for column in date_columns:
        lags = numbers[:, column] - numbers[:, time_column]
        is_known = ~np.isnan(lags)
        if column == time_column or not is_known.any():
            continue
        pairs = [lags[is_known], numbers[is_known, column]]
        lag_range, date_range = np.ptp(np.quantile(pairs, [0.25, 0.75], axis=1), axis=0)
        if lag_range < date_range:
            lagged_columns.append(column)
    return lagged_columns


def resolve_column_indices(mapping: Any, X: Any, parameter: str) -> dict[int, Any]:
    """Convert ``{column name or index: value}`` to ``{column index: value}``.

    Parameters
    ----------
    mapping : dict or None
        The value of the user's parameter.
    X : array-like or dataframe
        The table whose columns it refers to.
    parameter : str
        The parameter's name, for error messages.
    """
    if not isinstance(mapping, Mapping | None):
        raise TypeError(f"{parameter} must be a dict by column; got {mapping!r}.")
    if not mapping:
        return {}
    names = list(get_column_names(X, ()))
    n_columns = len(names) or np.shape(take_rows(X, slice(1)))[-1]
    resolved = {}
    for key, value in mapping.items():
        if key in names:
            resolved[names.index(key)] = value
        elif isinstance(key, Integral) and 0 <= int(key) < n_columns:
            resolved[int(key)] = value
        else:
            raise ValueError(f"{parameter} names {key!r}, which is not a column of X.")
    return resolved


def parse_training_set(
    training_set: TrainingSet,
    folds: FoldAssignment,
    kinds: Any,
    constrained: list[int],
    hide_time: bool,
) -> TrainingColumns:
    """Parse each column as the table's schema or the encoder's `kinds` specifies."""
    table = training_set.table
    X = table.native
    declared_kinds = resolve_column_indices(kinds, X, "kinds")
    for kind in declared_kinds.values():
        validate_kind(kind)
    training = TrainingColumns(
        training_set=training_set,
        folds=folds,
        parsers=[],
        numbers=X,
        declared_kinds=declared_kinds,
        constrained_columns=dict.fromkeys(constrained),
        hide_time=hide_time,
    )
    is_declared_numeric = all(
        kind in ("number", "ignored") for kind in declared_kinds.values()
    )
    if is_declared_numeric and is_plain_numeric(table):
        # The conversion validates the shape and the dtype.
        first_row = convert_to_floats(
            take_rows(X, slice(1)), np.float64, allow_nan=True, allow_inf=True
        )
        names = get_column_names(X, range(first_row.shape[1]))
        training.parsers = [ColumnParser(name, NUMBER, {}) for name in names]
        if not is_array(X) and table.n_rows * len(names) <= _MAX_CONVERTED_VALUES:
            training.numbers = convert_to_dense_floats(X, np.float64, len(names))
    else:
        training.numbers = np.empty((table.n_rows, len(table.columns)), order="F")
        for index, column in enumerate(table.columns):
            parser, training.numbers[:, index] = _parse_column(training, index, column)
            training.parsers.append(parser)
    return training


def _parse_column(
    training: TrainingColumns, index: int, column: Column
) -> tuple[ColumnParser, NDArray | float]:
    """Return a column's parser and values. Record its text or order in `training`."""
    kind = training.declared_kinds.get(index)
    if kind == "ignored":
        return ColumnParser(column.name, IGNORED, {}), np.nan

    is_constrained = index in training.constrained_columns
    categories = column.ordered_categories if is_constrained else None
    if categories is not None:
        # A category that is in no row keeps its position in the order.
        values, codes = column.factorized
        column = Column(column.name, FactorizedColumn([*values, *categories], codes))
        parser, numbers = infer_parser(column, "category", min_level_rows=0)
        level_order = [int(parser.parse_value(category)) for category in categories]
        training.constrained_columns[index] = level_order
        return parser, numbers

    # An infrequent text may identify a person, even if it is declared a category.
    may_hold_text = kind == "category" or not (kind or column.dtype_kind)
    has_text = kind == "text" or (may_hold_text and is_free_text(column.factorized))
    is_declared_category = kind == "category" or (column.is_categorical and not kind)
    parser, numbers = infer_parser(
        column,
        "category" if kind == "text" else kind,
        min_level_rows=MIN_LEVEL_ROWS if has_text else 1,
    )
    if parser.kind == CATEGORY and is_constrained:
        raise ValueError(
            f"monotonic_cst names {column.name!r}, whose values have no order. It "
            "requires numbers, dates or ordered categories."
        )
    if parser.kind == CATEGORY and has_text and not is_declared_category:
        training.text_columns[index] = column.factorized
    return parser, numbers


def ignore_uninformative_columns(training: TrainingColumns) -> dict[int, str]:
    """Set the parsers of uninformative columns to `IGNORED`; return each reason."""
    # Screening on the subsample avoids scanning most columns in full.
    ordered = np.sort(training.subsample, axis=0)
    may_be_constant = (ordered[0] == ordered[-1]) | np.isnan(ordered[0])
    is_integer = np.all((ordered == np.round(ordered)) | np.isnan(ordered), axis=0)
    tie_counts = np.count_nonzero(ordered[1:] == ordered[:-1], axis=0)
    may_be_index = is_integer & (tie_counts < 0.05 * (len(ordered) - 1))

    required_columns = {
        *training.declared_kinds,
        *training.constrained_columns,
        *training.marker_columns,
        # The model reads the time column for its period intercepts.
        *([training.time_column] if training.hide_time else []),
    }
    reasons = {}
    for column, parser in enumerate(training.parsers):
        if training.declared_kinds.get(column) == "ignored":
            reasons[column] = DECLARED_IGNORED
        elif parser.kind == CATEGORY and not parser.n_levels:
            reasons[column] = NON_RECURRING
        elif column in required_columns:
            continue
        elif parser.kind == CATEGORY and _identifies_groups(training, column):
            reasons[column] = GROUP_IDENTIFIER
        elif may_be_constant[column] and _is_constant(training.get_column(column)):
            reasons[column] = CONSTANT
        elif may_be_index[column] and parser.kind == NUMBER:
            values = training.get_column(column)
            if _is_unique_index(values):
                is_predictive = _is_predictive_index(values, training.target)
                reasons[column] = PREDICTIVE_INDEX if is_predictive else ROW_INDEX

    if len(reasons) == len(training.parsers) and not training.text_columns:
        # Members require at least one feature, so keep every column that can be one.
        reasons = {
            column: reason
            for column, reason in reasons.items()
            if reason in (DECLARED_IGNORED, NON_RECURRING)
        }
    for column in reasons:
        name = training.parsers[column].name
        training.parsers[column] = ColumnParser(name, IGNORED, {})
    return reasons


def _identifies_groups(training: TrainingColumns, column: int) -> bool:
    """Return whether each level is in one group fold, when groups span the periods.

    Such a category is uninformative for new groups, and its target statistics would
    leak a held-out group's labels from other periods.
    """
    group_folds = training.folds.group_folds
    n_levels = training.parsers[column].n_levels
    if group_folds is None or n_levels < N_FOLDS:
        return False
    levels = training.numbers[:, column].astype(np.intp)
    is_stored = levels < n_levels
    pairs = levels[is_stored] * N_FOLD_CODES + group_folds[is_stored]
    return bool(np.count_nonzero(np.bincount(pairs)) <= n_levels)


def _is_constant(values: NDArray) -> bool:
    return len(np.unique(values)) == 1


def _is_unique_index(values: NDArray) -> bool:
    """Return whether integers have far fewer ties than independent draws would have."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return False
    differences = np.diff(np.sort(values))
    median_difference = np.median(differences)
    if not median_difference >= 1:
        return False
    expected_ties = len(values) / median_difference
    return bool(np.count_nonzero(differences == 0) + 2 < 0.05 * expected_ties)


def _is_predictive_index(values: NDArray, target: Target) -> bool:
    """Return whether the minority class's rate differs between an index's deciles."""
    is_finite = np.isfinite(values)
    is_minority = target.codes[is_finite] == target.minority_class
    if is_minority.all() or not is_minority.any():
        return False
    values = values[is_finite]
    deciles = np.quantile(values, np.arange(1, 10) / 10).searchsorted(values)
    counts = np.bincount(deciles)
    rate = is_minority.mean()
    deviations = np.bincount(deciles, is_minority) - rate * counts
    variances = rate * (1 - rate) * np.maximum(counts, 1)
    # Pearson's chi-squared test of homogeneity.
    return bool(chdtrc(len(counts) - 1, np.sum(deviations**2 / variances)) < 1e-5)
