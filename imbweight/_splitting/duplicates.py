"""Infer which rows describe the same entity, and which describe several.

A held-out row's score is biased if another row of its entity is in the training folds,
as after a join or an oversampler. Conversely, holding out one row of a table of counts
removes all events of its pattern. Both are inferred from how often rows agree, compared
with how often independent rows would. Passing `groups` overrides both.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, gammaln

from .._data import (
    Table,
    Target,
    TrainingSet,
    convert_to_dense,
    encode_groups,
    hash_rows,
    is_sparse,
    replace_columns,
    sample_rows,
    take_rows,
)

# If a smaller fraction of a class has duplicates, the calibration is not affected.
_MIN_DUPLICATED_FRACTION = 0.05
# The rows of an entity share their label and its columns, apart from a few exceptions.
_MIN_AGREEMENT = 0.8
# With fewer possible patterns for each row, independent rows coincide.
_MIN_PATTERNS_PER_ROW = 100
# A group is a recurring pattern if fewer groups of its size than this are expected.
_MAX_EXPECTED_GROUPS = 0.25
_MIN_RECURRING_ROWS = 3
_MAX_RECURRING_PATTERNS = 100
_MAX_ANCHOR_COLUMNS = 8
_SUBSAMPLE_SIZE = 1000
# A larger class is expanded to this many weighted rows, which bounds the cost.
_MAX_EXPANDED_CLASS_ROWS = 100_000
_COUNT_TOLERANCE = 1e-4


class RecurringPatterns(NamedTuple):
    """One row of each recurring minority pattern, and the columns that define them."""

    rows: NDArray
    columns: NDArray


class Duplicates(NamedTuple):
    """The inferred structure of repeated rows. Both fields are None without any.

    Attributes
    ----------
    groups : ndarray of shape (n_samples,) or None
        The index of each row's entity, from 0; None if the rows are independent.
    recurring : RecurringPatterns or None
        The patterns that are expected in new rows too.
    """

    groups: NDArray | None = None
    recurring: RecurringPatterns | None = None


def find_duplicates(table: Table, target: Target) -> Duplicates:
    """Infer which rows are one entity, and which repeat a recurring pattern.

    Rows are one entity if they agree on several continuous columns or on all columns,
    more often than by coincidence, and if such rows nearly always share their label. A
    pattern that is repeated far more often than the others is recurring instead, and
    its rows are independent.

    Parameters
    ----------
    table : Table
        The training rows.
    target : Target
        Their labels.

    Returns
    -------
    Duplicates
        The inference.
    """
    minority_rows = np.flatnonzero(target.codes != target.totals.argmax())
    minority_codes = target.codes[minority_rows]
    # Test the minority rows first, which is fast and can exclude duplicates.
    minority_values = table.take(minority_rows).to_numbers()
    for columns in _iter_identifying_columns(minority_values):
        minority_groups = _assign_patterns(minority_values, columns)
        may_recur = np.bincount(minority_groups).max(initial=0) >= _MIN_RECURRING_ROWS
        if not (
            may_recur or _find_duplicated_rows(minority_groups, minority_codes).any()
        ):
            continue
        if table.has_columns and _has_few_patterns(table, columns):
            continue
        if _are_coincidental(minority_values, columns):
            continue

        values = table.to_numbers()
        columns = _drop_key_columns(values, columns)
        groups = _assign_patterns(values, columns)
        is_recurring = _find_recurring_rows(groups, target)
        recurring = _list_patterns(
            groups, target, minority_rows[is_recurring[minority_rows]], columns
        )
        if is_recurring.any():
            groups = _combine_codes(groups, is_recurring * np.arange(len(groups)))
        is_duplicated = _find_duplicated_rows(groups[minority_rows], minority_codes)
        duplicated_rows = minority_rows[is_duplicated]
        if len(duplicated_rows):
            purities = _compute_purities(groups, target, duplicated_rows)
            if np.mean(purities == 1) >= _MIN_AGREEMENT:
                return Duplicates(groups, recurring)
        if recurring is not None:
            return Duplicates(None, recurring)
    return Duplicates()


def merge_duplicates(training_set: TrainingSet, groups: NDArray) -> TrainingSet:
    """Replace the equal rows of each group with one row of their total weight.

    Members and target statistics would otherwise count one entity several times.
    """
    target = training_set.target
    patterns = _assign_patterns(training_set.table.to_numbers())
    keys = _combine_codes(_combine_codes(groups, patterns), target.codes)
    _, first_rows = np.unique(keys, return_index=True)
    source_indices = np.sort(first_rows)
    inverse_indices = source_indices.searchsorted(first_rows)[keys]
    weights = np.bincount(inverse_indices, target.weights).astype(np.float64)
    return _resample_rows(training_set, source_indices, inverse_indices, weights)


def expand_counts(training_set: TrainingSet) -> TrainingSet:
    """Expand a table of counts to one row for each case; leave other data as is."""
    target = training_set.target
    weights = target.weights
    if weights is None or training_set.params:
        return training_set
    if not _is_table_of_counts(training_set, weights):
        return training_set

    # Class weights may have rescaled each class's counts by a different factor.
    unit_weights = [
        _find_unit_weight(weights[target.codes == code]) or weights[weights > 0].min()
        for code in range(len(target.classes))
    ]
    max_weights = np.maximum(target.totals / _MAX_EXPANDED_CLASS_ROWS, unit_weights)
    ratios = weights / max_weights[target.codes]
    repeats = np.ceil(ratios - _COUNT_TOLERANCE).astype(np.intp)
    key_columns = _find_key_columns(training_set.table.to_numbers())
    if key_columns:
        # A repeated key would be a category that leaks the label, so make it constant.
        first_row = take_rows(training_set.X, np.zeros(len(weights), np.intp))
        X = replace_columns(training_set.X, first_row, key_columns)
        training_set = replace(training_set, table=Table(X))
    source_indices = np.repeat(np.arange(len(weights)), repeats)
    inverse_indices = np.where(repeats, np.cumsum(repeats) - 1, -1)
    expanded_weights = weights[source_indices] / repeats[source_indices]
    return _resample_rows(
        training_set, source_indices, inverse_indices, expanded_weights
    )


def _iter_identifying_columns(values: Any) -> Iterator[NDArray]:
    """Yield sets of columns that may identify an entity, the coarsest first."""
    if not is_sparse(values):
        entity_columns = _find_entity_columns(values)
        if entity_columns is not None:
            yield entity_columns
    yield _drop_key_columns(values, np.arange(values.shape[1]))


def _find_entity_columns(values: NDArray) -> NDArray | None:
    """Return two or more high-cardinality columns that have the same ties, if any.

    These are the attributes of an entity that was joined to its details. One of them
    must be fractional, since whole numbers are often codes that determine each other.
    """
    sorted_values = np.sort(values, axis=0)
    n_ties = np.count_nonzero(sorted_values[1:] == sorted_values[:-1], axis=0)
    n_distinct = np.count_nonzero(~np.isnan(values), axis=0) - n_ties
    candidates = np.flatnonzero(n_ties > _MIN_DUPLICATED_FRACTION / 2 * len(values))
    candidates = candidates[np.argsort(-n_distinct[candidates], kind="stable")]
    candidate_values = values[:, candidates]
    is_fractional = (candidate_values != np.round(candidate_values)) & ~np.isnan(
        candidate_values
    )
    for index in np.flatnonzero(is_fractional.any(axis=0))[:_MAX_ANCHOR_COLUMNS]:
        anchor = candidate_values[:, index]
        order = np.argsort(anchor, kind="stable")
        ties = np.flatnonzero(anchor[order[1:]] == anchor[order[:-1]])
        ties = sample_rows(ties, _SUBSAMPLE_SIZE)
        left = candidate_values[order[ties]]
        right = candidate_values[order[ties + 1]]
        is_equal = (left == right) | (np.isnan(left) & np.isnan(right))
        is_shared = is_equal.mean(axis=0) >= _MIN_AGREEMENT
        is_shared &= 2 * n_distinct[candidates] >= n_distinct[candidates[index]]
        if np.count_nonzero(is_shared) >= 2:
            return np.sort(candidates[is_shared])
    return None


def _find_key_columns(values: Any) -> list[int]:
    """Return the columns of unique whole numbers, unless all columns are such."""
    if is_sparse(values):
        return []
    subsample = sample_rows(values, _SUBSAMPLE_SIZE)
    is_key = np.all(subsample == np.round(subsample), axis=0)
    for rows in subsample, values:
        sorted_values = np.sort(rows[:, is_key], axis=0)
        n_ties = np.count_nonzero(sorted_values[1:] == sorted_values[:-1], axis=0)
        # Among many rows, the checksums of a few string keys collide.
        is_key[is_key] = n_ties <= len(rows) // 1000
    return [] if is_key.all() else np.flatnonzero(is_key).tolist()


def _drop_key_columns(values: Any, columns: NDArray) -> NDArray:
    """Remove the keys from `columns`, since a join gives each duplicate its own."""
    return np.setdiff1d(columns, _find_key_columns(values), assume_unique=True)


def _assign_patterns(values: Any, columns: NDArray | None = None) -> NDArray:
    """Return an index for each distinct row, over `columns` or all non-key columns."""
    if columns is None:
        columns = _drop_key_columns(values, np.arange(values.shape[1]))
    hashes = hash_rows(values, np.arange(values.shape[0]), columns)
    return np.unique(hashes, return_inverse=True)[1]


def _combine_codes(first: NDArray, second: NDArray) -> NDArray:
    """Return consecutive indices for the distinct pairs of two integer arrays."""
    pairs = first.astype(np.int64) * (int(second.max()) + 1) + second
    return np.unique(pairs, return_inverse=True)[1]


def _count_pairs(patterns: NDArray) -> int:
    """Return the number of ordered pairs of rows that have the same pattern."""
    counts = np.unique(patterns, return_counts=True)[1]
    return int(counts @ (counts - 1))


def _estimate_match_probability(column: NDArray) -> float:
    """Estimate the probability that two random rows have the same value."""
    return (_count_pairs(column) + 1) / (len(column) * (len(column) - 1) + 1)


def _find_duplicated_rows(groups: NDArray, codes: NDArray) -> NDArray:
    """Return a mask of the rows with duplicates, in classes where many have them."""
    has_duplicate = np.bincount(groups)[groups] > 1
    # By class, since an oversampler may have duplicated only one.
    min_counts = _MIN_DUPLICATED_FRACTION * np.bincount(codes)
    return has_duplicate & (np.bincount(codes, has_duplicate) > min_counts)[codes]


def _has_few_patterns(table: Table, columns: NDArray) -> bool:
    """Return whether rows would often be equal even if the columns were independent."""
    subsample = table.sample(_SUBSAMPLE_SIZE).to_numbers()
    if is_sparse(subsample):
        columns = np.unique(subsample.indices)[:_SUBSAMPLE_SIZE]
    subsample = convert_to_dense(subsample[:, columns])
    log_probability = np.log(
        [_estimate_match_probability(c) for c in subsample.T]
    ).sum()
    return bool(log_probability > -np.log(_MIN_PATTERNS_PER_ROW * table.n_rows))


def _are_coincidental(values: Any, columns: NDArray) -> bool:
    """Return whether the rows that differ in one column explain the equal rows.

    If the same flight occurs in many months, two of its rows are in the same month by
    coincidence. A join of distinct entities creates no such near-duplicates.
    """
    if is_sparse(values) or len(columns) < 2:
        return False
    n_equal_pairs = _count_pairs(_assign_patterns(values, columns))
    probabilities = np.array(
        [_estimate_match_probability(values[:, c]) for c in columns]
    )
    # A nearly constant column has too few unequal pairs to extrapolate from.
    order = np.argsort(-probabilities, kind="stable")
    for index in order[probabilities[order] < 0.75][:_MAX_ANCHOR_COLUMNS]:
        other_patterns = _assign_patterns(values, np.delete(columns, index))
        n_near_pairs = _count_pairs(other_patterns) - n_equal_pairs
        odds = probabilities[index] / (1 - probabilities[index])
        if n_near_pairs * odds > n_equal_pairs / 2:
            return True
    return False


def _find_recurring_rows(groups: NDArray, target: Target) -> NDArray:
    """Return a mask of the rows that are in improbably large groups.

    A join repeats the rows of all classes alike, and an oversampler repeats all rows of
    a class. A group that neither explains is a recurring pattern, such as a bot's.
    """
    class_groups = _combine_codes(groups, target.codes)
    sizes = np.bincount(class_groups)
    codes = np.empty(len(sizes), dtype=np.intp)
    codes[class_groups] = target.codes
    all_sizes = np.sort(sizes)
    expected_counts = np.empty(len(sizes))
    for code in np.unique(codes):
        class_sizes = sizes[codes == code]
        # The number of groups at least this large, if this class were like the others.
        n_larger = len(sizes) - all_sizes.searchsorted(class_sizes)
        n_larger -= len(class_sizes) - np.sort(class_sizes).searchsorted(class_sizes)
        from_other_classes = n_larger / (len(sizes) - len(class_sizes))
        # The expected number of such groups under a Pareto tail. Its factor for each
        # doubling of the size is twice that of the first doubling, which is exact for
        # Zipf's law.
        median = np.quantile(class_sizes, 0.5, method="lower")
        n_small = np.count_nonzero(class_sizes <= median)
        n_doubled = np.count_nonzero(class_sizes <= 2 * median) - n_small
        factor = min(2 * (n_doubled + 1) / n_small, 1)
        from_tail = factor ** np.log2(class_sizes / median)
        probabilities = np.maximum(from_other_classes, from_tail)
        expected_counts[codes == code] = len(class_sizes) * probabilities

    is_outlier = (expected_counts < _MAX_EXPECTED_GROUPS) & (
        sizes >= _MIN_RECURRING_ROWS
    )
    return np.bincount(groups, is_outlier[class_groups])[groups] > 0


def _compute_purities(groups: NDArray, target: Target, rows: NDArray) -> NDArray:
    """Return the fraction of each row's group that has the row's label."""
    class_groups = _combine_codes(groups, target.codes)
    class_sizes = np.bincount(class_groups)[class_groups[rows]]
    return class_sizes / np.bincount(groups)[groups[rows]]


def _list_patterns(
    groups: NDArray, target: Target, rows: NDArray, columns: NDArray
) -> RecurringPatterns | None:
    """Return the most frequent patterns among `rows` that determine their label."""
    if len(rows):
        rows = rows[_compute_purities(groups, target, rows) >= _MIN_AGREEMENT]
    if not len(rows):
        return None
    _, first_indices, counts = np.unique(
        groups[rows], return_index=True, return_counts=True
    )
    most_frequent = np.argsort(-counts, kind="stable")[:_MAX_RECURRING_PATTERNS]
    return RecurringPatterns(rows[first_indices[most_frequent]], columns)


def _is_table_of_counts(training_set: TrainingSet, weights: NDArray) -> bool:
    """Return whether the rows were aggregated by pattern and label.

    Take the patterns of the minority rows, and count the majority rows of each. With k
    concatenated tables of counts, most have exactly k. Among independent rows the count
    is a mixture of Poisson variables, which puts at most ``k**k / (e**k * k!)`` of its
    probability on any k.
    """
    target = training_set.target
    is_majority = target.codes == target.totals.argmax()
    if not np.ptp(weights[is_majority]):
        return False
    patterns = _assign_patterns(training_set.table.to_numbers())
    groups = encode_groups(training_set.groups, len(patterns))
    if groups is not None:
        patterns = _combine_codes(groups, patterns)
    n_majority_rows = np.bincount(patterns[is_majority], minlength=patterns.max() + 1)
    minority_weights = np.bincount(patterns, weights * ~is_majority)
    # Repeated rows of equal weight are as likely to be one entity in a panel survey.
    last_weights = np.empty(len(minority_weights))
    last_weights[patterns] = weights
    has_unequal_weights = np.bincount(patterns, weights != last_weights[patterns]) > 0
    is_informative = (minority_weights > 0) & (
        has_unequal_weights | (n_majority_rows == 0)
    )
    if not is_informative.any():
        return False

    # The square root limits the influence of one frequent pattern.
    pattern_weights = np.sqrt(minority_weights[is_informative])
    effective_size = pattern_weights.sum() ** 2 / (pattern_weights @ pattern_weights)
    fractions = (
        np.bincount(n_majority_rows[is_informative], pattern_weights)
        / pattern_weights.sum()
    )
    k = np.flatnonzero(fractions[1:]) + 1
    max_probabilities = np.exp(k * np.log(k) - k - gammaln(k + 1))
    counts = effective_size * np.minimum(fractions[k], 1)
    p_values = betainc(counts, effective_size - counts + 1, max_probabilities)
    # The binomial test is lenient at k=1, which lets a table of three patterns pass.
    is_significant = p_values < 0.1 / k**3
    return bool(np.any(is_significant & (fractions[k] > 1.5 * max_probabilities)))


def _find_unit_weight(weights: NDArray) -> float | None:
    """Return the unit in which the weights are whole numbers, if there is one."""
    smallest = np.unique(weights[weights > 0])[:20]
    if not len(smallest):
        return None
    units = np.r_[1, smallest[0] / np.arange(1, 201)]
    counts = smallest / units[:, None]
    errors = np.abs(counts - np.maximum(counts.round(), 1))
    is_whole = (errors < _COUNT_TOLERANCE).all(axis=1)
    return float(units[is_whole.argmax()]) if is_whole.any() else None


def _resample_rows(
    training_set: TrainingSet,
    source_indices: NDArray,
    inverse_indices: NDArray,
    weights: NDArray,
) -> TrainingSet:
    """Return the rows at `source_indices`, with weights that keep the class totals."""
    target = training_set.target
    groups = training_set.groups
    return replace(
        training_set,
        table=training_set.table.take(source_indices),
        target=replace(target, codes=target.codes[source_indices], weights=weights),
        groups=None if groups is None else np.asarray(groups)[source_indices],
        time=training_set.time and training_set.time.take(source_indices),
        source_indices=source_indices,
        inverse_indices=inverse_indices,
    )
