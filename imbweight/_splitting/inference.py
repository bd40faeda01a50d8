"""Infer the time of each row, and which rows must be held out together."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data import (
    CATEGORY,
    RowTimes,
    Table,
    Target,
    TrainingSet,
    check_training_rows,
    encode_groups,
    get_named_column,
    group_rows_by_class,
    is_column_name,
    make_column,
    sample_indices,
)
from .._parsing import infer_parser, is_plain_numeric, parse_date_column
from .._serialization import Serializable
from .._warnings import warn_at_caller
from .dependence import has_group_effect, select_time
from .duplicates import (
    Duplicates,
    RecurringPatterns,
    expand_counts,
    find_duplicates,
    merge_duplicates,
)
from .fold_assignment import (
    N_BLOCKS,
    N_FOLDS,
    SplitGroups,
    cut_into_blocks,
    map_blocks_to_folds,
)

# A group is placed in the period of its mean time. If that moves over this fraction
# of the rows to another fold, groups and periods are crossed instead.
_MAX_MOVED_FRACTION = 0.1
# Crossed folds test as few as a fifth of the rows, which must include this many events.
_MIN_CROSSED_EVENTS = 20
# A date column in which one value has over this fraction of the dated rows, such as
# 9999-12-31, cannot be cut into folds that leave enough rows for training.
_MAX_MODE_FRACTION = 2 / 3
_MAX_MODE_ROWS = 100_000
_N_COMPARED_ROWS = 100
_INDEPENDENT_ROWS = "groups=numpy.arange(len(y))"


@dataclass(frozen=True)
class Inference(Serializable, saved_name="inference"):
    """One property of the table that `fit` inferred, as `describe` lists it.

    Attributes
    ----------
    subject : {"time", "duplicates", "counts"}
    finding : str
        What was inferred.
    override : str
        The arguments of `fit` that replace the inference.
    """

    subject: str
    finding: str
    override: str


class RowStructure(NamedTuple):
    """The inferred counts, groups and times of the rows of a training set.

    Attributes
    ----------
    training_set : TrainingSet
        The rows, after expanding counts or merging duplicates.
    split_groups : SplitGroups
        The rows that must be held out together.
    recurring : RecurringPatterns or None
        The repeated rows that are expected in new data too.
    inferences : list of Inference
        A description of each inference.
    """

    training_set: TrainingSet
    split_groups: SplitGroups
    recurring: RecurringPatterns | None
    inferences: list[Inference]


def infer_row_structure(data: TrainingSet, *, allow_merging: bool) -> RowStructure:
    """Infer counts, duplicates and periods, and resample the rows accordingly.

    Parameters
    ----------
    data : TrainingSet
        The rows as the user passed them.
    allow_merging : bool
        Whether equal rows of one entity may be replaced with one weighted row.

    Returns
    -------
    RowStructure
        The inferences.
    """
    inferences = []
    duplicates = Duplicates()
    data = expand_counts(data)
    if data.source_indices is not None:
        finding = "sample_weight counts the cases of each pattern and label"
        inferences.append(Inference("counts", finding, _INDEPENDENT_ROWS))
    else:
        duplicates = find_duplicates(data.table, data.target)
    split_groups = _make_split_groups(data, duplicates, later_only=False)
    recurring = duplicates.recurring
    if data.groups is None:
        inferences += _describe_duplicates(duplicates)
    else:
        recurring = None

    if duplicates.groups is not None and allow_merging and not data.params:
        groups: Any = split_groups.groups
        merge_keys = duplicates.groups * (groups.max() + 1) + groups
        if split_groups.periods is not None:
            # A merged row has one time, so it must not take weight from other periods.
            merge_keys = merge_keys * N_BLOCKS + split_groups.periods
        data = merge_duplicates(data, merge_keys)
        assert data.source_indices is not None
        assert data.inverse_indices is not None
        split_groups = split_groups.take(data.source_indices)
        if recurring is not None:
            recurring = recurring._replace(rows=data.inverse_indices[recurring.rows])
    if data.time and not data.time.is_given and split_groups.periods is not None:
        finding = f"column {data.time.column!r} is the time"
        inferences.append(Inference("time", finding, "time=False, or time=<column>"))
    return RowStructure(data, split_groups, recurring, inferences)


def _describe_duplicates(duplicates: Duplicates) -> list[Inference]:
    findings = []
    if duplicates.groups is not None:
        n_entities = duplicates.groups.max() + 1
        findings.append(f"the {len(duplicates.groups)} rows are {n_entities} entities")
    if duplicates.recurring is not None:
        n_patterns = len(duplicates.recurring.rows)
        findings.append(f"{n_patterns} often repeated rows recur with their label")
    override = f"groups=<entity>, or {_INDEPENDENT_ROWS}"
    return [Inference("duplicates", finding, override) for finding in findings]


def make_training_set(
    X: Any,
    target: Target,
    groups: Any,
    time: Any,
    params: dict[str, Any],
    declared_kinds: dict[Any, Any] | None = None,
) -> TrainingSet:
    """Validate the row counts, and resolve the `groups` and `time` arguments of fit."""
    table = Table(X, declared_kinds or {})
    check_training_rows(table, target)
    if is_column_name(groups):
        groups = get_named_column(X, groups, "groups").to_numpy()
    return TrainingSet(table, target, groups, params, resolve_time(time, table, target))


def resolve_time(
    time: Any, table: Table, target: Target
) -> RowTimes | Literal[False] | None:
    """Return the row times for the `time` argument of fit.

    The result is False for ``time=False``, and None if X has no date column to infer.
    """
    if time is None:
        return _infer_time(table, target)
    if time is False:
        return False
    if time is True:
        raise ValueError(
            "time must be a column name, a value for each row, None or False; got True."
        )
    name = time if is_column_name(time) else None
    column = (
        make_column(time, "time") if name is None else table.get_column(name, "time")
    )
    if len(column) != table.n_rows:
        raise ValueError(
            f"time must have a value for each of the {table.n_rows} rows of X; got "
            f"{len(column)} rows."
        )
    parser, values = infer_parser(column)
    if parser.kind == CATEGORY or np.isnan(values).all():
        raise ValueError(
            "time must contain dates or numbers; got only categories or missing "
            "values. Convert it, or pass it as groups."
        )
    times = RowTimes(values, name, is_given=True)
    return _match_time_column(times, table) if name is None else times


def find_split_groups(data: TrainingSet, *, later_only: bool = False) -> SplitGroups:
    """Return the sets of rows that must be held out together.

    Parameters
    ----------
    data : TrainingSet
        The rows, with any groups and times.
    later_only : bool, default=False
        Whether the caller makes forward splits, which separate groups themselves.

    Returns
    -------
    SplitGroups
    """
    duplicates = Duplicates()
    if data.groups is None:
        duplicates = find_duplicates(data.table, data.target)
    return _make_split_groups(data, duplicates, later_only)


def _make_split_groups(
    data: TrainingSet, duplicates: Duplicates, later_only: bool
) -> SplitGroups:
    target = data.target
    groups = encode_groups(data.groups, len(target.codes))
    description = "groups"
    if groups is None:
        groups = duplicates.groups
        description = "rows" if groups is None else "copies"
    without_time = SplitGroups(groups, description=description)
    if not data.time:
        return without_time
    return _add_time_blocks(without_time, data.time, target, later_only)


def _add_time_blocks(
    without_time: SplitGroups, time: RowTimes, target: Target, later_only: bool
) -> SplitGroups:
    """Return split groups that hold out periods as well, as far as the rows allow."""
    groups = without_time.groups
    periods = _assign_blocks(time.values, groups, target)
    if periods is None:
        if time.is_given:
            warn_at_caller(
                "time is not held out, because all rows of the minority class lie in "
                "one period."
            )
        return without_time
    prefix = "" if groups is None else f"{without_time.description} and "
    suffix = "" if time.column is None else f" (column {time.column!r})"
    with_time = SplitGroups(groups, periods, f"{prefix}time{suffix}", periods)
    if groups is None:
        return with_time

    mean_times = _compute_group_means(time.values, groups)
    blocks = _assign_blocks(mean_times, groups, target)
    if later_only:
        return replace(with_time, blocks=blocks)
    if blocks is not None:
        group_folds = map_blocks_to_folds(blocks, N_FOLDS)
        is_moved = group_folds != map_blocks_to_folds(periods, N_FOLDS)
        if is_moved.mean() <= _MAX_MOVED_FRACTION:
            return replace(with_time, blocks=blocks)

    # In a balanced panel all groups have the same mean time, so break ties at random.
    noise = np.random.default_rng(0).random(groups.max() + 1)[groups]
    time_range = np.nanmax(time.values) - np.nanmin(time.values)
    blocks = _assign_blocks(mean_times + 1e-3 * time_range * noise, groups, target)
    crossed = replace(with_time, blocks=blocks, is_crossed=True)
    if _has_enough_rows(crossed, target):
        return replace(crossed, has_group_effect=has_group_effect(groups, target))
    if time.is_given:
        warn_at_caller(
            "The groups span several periods, and there are too few events to hold out "
            "both, so only groups are held out. Omit groups to hold out time."
        )
    return replace(without_time, periods=periods)


def _has_enough_rows(split_groups: SplitGroups, target: Target) -> bool:
    """Return whether crossed folds train on every class and test enough events."""
    crossed = split_groups.get_crossed_folds(N_FOLDS)
    if crossed is None:
        return False
    _, class_rows = group_rows_by_class(target.codes, target.weights)
    is_tested = crossed.compute_test_folds(N_FOLDS) < N_FOLDS
    tested_counts = sorted(np.count_nonzero(is_tested[rows]) for rows in class_rows)
    n_tested_events = sum(tested_counts[:-1])
    has_all_classes = crossed.count_eligible_rows(class_rows).all()
    return bool(has_all_classes and n_tested_events >= _MIN_CROSSED_EVENTS)


def _assign_blocks(
    times: NDArray, groups: NDArray | None, target: Target
) -> NDArray | None:
    """Return each row's time block; None unless two classes span several folds."""
    blocks = cut_into_blocks(times, target, N_BLOCKS)
    is_dated = blocks >= 0
    cells = target.codes * N_FOLDS + map_blocks_to_folds(blocks, N_FOLDS)
    cell_counts = np.bincount(cells[is_dated], minlength=len(target.classes) * N_FOLDS)
    folds_per_class = np.count_nonzero(cell_counts.reshape(-1, N_FOLDS), axis=1)
    if np.count_nonzero(folds_per_class > 1) < 2:
        return None

    # Rows with a missing time get a random block, the same within each group.
    undated_rows = np.flatnonzero(~is_dated)
    undated_groups = undated_rows if groups is None else groups[undated_rows]
    _, group_indices = np.unique(undated_groups, return_inverse=True)
    rng = np.random.default_rng(0)
    random_blocks = rng.integers(blocks.max() + 1, size=len(undated_rows))
    blocks[undated_rows] = random_blocks[group_indices]
    return blocks


def _compute_group_means(times: NDArray, groups: NDArray) -> NDArray:
    """Return the mean time of each row's group, ignoring missing values."""
    is_dated = ~np.isnan(times)
    sums = np.bincount(groups, np.where(is_dated, times, 0))
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(groups, is_dated)
    return means[groups]


def _infer_time(table: Table, target: Target) -> RowTimes | None:
    """Return the date column that is the time, or None if there is none."""
    candidates = [
        dates for dates in _find_date_columns(table) if _can_form_folds(dates.values)
    ]
    if len(candidates) > 1:
        return select_time(candidates, table, target)
    return candidates[0] if candidates else None


def _find_date_columns(table: Table) -> list[RowTimes]:
    if table.is_sparse or is_plain_numeric(table) or not table.has_columns:
        return []
    parsed = [(parse_date_column(column), column.name) for column in table.columns]
    return [
        RowTimes(values, name, is_given=False)
        for values, name in parsed
        if values is not None
    ]


def _can_form_folds(times: NDArray) -> bool:
    dated_times = times[~np.isnan(times)]
    dated_times = dated_times[sample_indices(len(dated_times), _MAX_MODE_ROWS)]
    if len(dated_times) == 0:
        return False
    # A value in over half of the rows is their median.
    return bool(np.mean(dated_times == np.median(dated_times)) <= _MAX_MODE_FRACTION)


def _match_time_column(time: RowTimes, table: Table) -> RowTimes:
    """Return `time` with the name of the column that it was taken from, if any.

    That is a date column with the same order and ties, or an equal numeric column.
    """
    for dates in _find_date_columns(table):
        if np.array_equal(_rank_times(dates.values), _rank_times(time.values)):
            return replace(dates, is_given=True)
    if table.is_sparse or not table.has_columns:
        return time
    # The first rows rule out most columns, without a conversion of the whole table.
    first_rows = table.take(slice(_N_COMPARED_ROWS)).to_numbers()
    first_times = time.values[:_N_COMPARED_ROWS, None]
    is_equal = (first_rows == first_times) | np.isnan(first_times)
    for index in np.flatnonzero(is_equal.all(axis=0)).tolist():
        if np.array_equal(table.to_numbers()[:, index], time.values, equal_nan=True):
            name = table.column_names[index] if table.column_names else index
            return replace(time, column=name)
    return time


def _rank_times(times: NDArray) -> NDArray:
    return np.unique(times, return_inverse=True)[1]
