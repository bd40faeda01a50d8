"""Assign rows to folds, and each ensemble member to the fold that it holds out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data import Target, group_rows_by_class

N_FOLDS = 5
# The fold index of a row that no member holds out.
NO_FOLD = N_FOLDS
# Each fold is a run of consecutive time blocks. Decision rules estimate the variance
# between periods from the blocks.
N_BLOCKS = 10
# The cuts between time blocks are quantiles of a mixture of the rows and, with this
# weight, the events. Events within one short interval then reach several folds.
_EVENT_WEIGHT = 0.4
# Longer fold sequences repeat one permutation, to avoid shuffling millions of rows.
_MAX_PERMUTATION_SIZE = 64_000
_MAX_SORTED_ROWS = 100_000


class CrossedFolds(NamedTuple):
    """The fold of each row's period, and the fold of its group."""

    period_folds: NDArray
    group_folds: NDArray

    def is_eligible(self, fold: int, rows: NDArray) -> NDArray:
        """Return a mask of the `rows` whose period and group are outside `fold`."""
        return (self.period_folds[rows] != fold) & (self.group_folds[rows] != fold)

    def compute_test_folds(self, no_fold: int) -> NDArray:
        """Return the fold that tests each row; `no_fold` if its two folds differ."""
        is_tested = self.period_folds == self.group_folds
        return np.where(is_tested, self.period_folds, no_fold)

    def count_eligible_rows(self, class_rows: list[NDArray]) -> NDArray:
        """Return the number of rows that members may draw, indexed [fold, class]."""
        counts = [
            [np.count_nonzero(self.is_eligible(fold, rows)) for rows in class_rows]
            for fold in range(N_FOLDS)
        ]
        return np.array(counts)


@dataclass(frozen=True)
class SplitGroups:
    """The sets of rows that must lie in one fold.

    Attributes
    ----------
    groups : ndarray of shape (n_samples,) or None
        The index of each row's entity, or of its set of duplicates.
    blocks : ndarray of shape (n_samples,) or None
        The index of each row's time block, in chronological order. Each group lies in
        one block.
    description : str
        What is held out, as reported by `held_out_by_`.
    periods : ndarray of shape (n_samples,) or None
        The index of the time block of each row's own time, which may split a group.
    is_crossed : bool
        Whether groups span several periods. A fold then excludes both its `blocks` and
        its `periods` from training, and tests only the rows that lie in both.
    has_group_effect : bool
        False if the labels within crossed groups are independent. Groups then cannot
        leak, so an ensemble is calibrated on all rows of each held-out period.
    """

    groups: NDArray | None = None
    blocks: NDArray | None = None
    description: str = "rows"
    periods: NDArray | None = None
    is_crossed: bool = False
    has_group_effect: bool = True

    @property
    def largest(self) -> NDArray | None:
        """The coarsest partition: `blocks` if it is set, otherwise `groups`."""
        return self.groups if self.blocks is None else self.blocks

    def take(self, indices: NDArray) -> SplitGroups:
        """Return the split groups of the selected rows."""
        arrays = {"groups": self.groups, "blocks": self.blocks, "periods": self.periods}
        selected: dict[str, Any] = {
            name: array[indices] for name, array in arrays.items() if array is not None
        }
        return replace(self, **selected)

    def get_crossed_folds(self, n_folds: int) -> CrossedFolds | None:
        """Return the folds of each row's period and group, if `is_crossed`."""
        if not self.is_crossed or self.periods is None or self.blocks is None:
            return None
        period_folds = map_blocks_to_folds(self.periods, n_folds)
        group_folds = map_blocks_to_folds(self.blocks, period_folds.max() + 1)
        return CrossedFolds(period_folds, group_folds)


@dataclass(frozen=True)
class FoldAssignment:
    """The fold of each row and of each member.

    Member ``m`` holds out fold ``m % N_FOLDS``, so any `N_FOLDS` consecutive members
    hold out each row exactly once.

    Attributes
    ----------
    order : ndarray of shape (n_classes,)
        The class codes, in the order in which to draw random numbers for them.
    class_rows : list of ndarray
        For each class, the indices of its rows with positive weight.
    row_folds : ndarray of shape (n_samples,)
        Each row's fold, or `NO_FOLD`.
    groups : ndarray of shape (n_samples,) or None
        Each row's group or time block, which lies in one fold.
    n_held_out : ndarray of shape (N_FOLDS, n_classes)
        The number of rows of each class in each fold.
    crossed : CrossedFolds or None
        Set if groups span several periods. A row whose period and group lie in
        different folds is ineligible in both, and may have `NO_FOLD` in `row_folds`.
    is_chronological : bool
        Whether `encoding_folds` are consecutive intervals of time.
    has_group_effect : bool
        Whether groups span several periods and have dependent labels, so that target
        statistics must also exclude each row's entry of `group_folds`.
    """

    order: NDArray
    class_rows: list[NDArray]
    row_folds: NDArray
    groups: NDArray | None
    n_held_out: NDArray
    crossed: CrossedFolds | None = None
    is_chronological: bool = False
    has_group_effect: bool = False

    @property
    def holds_out(self) -> bool:
        """Whether rows of at least two classes are held out."""
        is_class_held_out = self.n_held_out.any(axis=0)
        return bool(is_class_held_out.sum() >= 2)

    @property
    def encoding_folds(self) -> NDArray:
        """The fold of each row for cross-fitting target statistics."""
        return self.row_folds if self.crossed is None else self.crossed.period_folds

    @property
    def group_folds(self) -> NDArray | None:
        """The fold of each row's group, if `encoding_folds` split the groups."""
        return None if self.crossed is None else self.crossed.group_folds

    @cached_property
    def n_eligible(self) -> NDArray:
        """The number of rows that members may draw, indexed [fold, class]."""
        if self.crossed is not None:
            return self.crossed.count_eligible_rows(self.class_rows)
        class_sizes = np.array([len(rows) for rows in self.class_rows])
        return class_sizes - self.n_held_out

    def is_eligible(self, fold: int, rows: NDArray) -> NDArray:
        """Return a mask of the `rows` that members holding out `fold` may draw."""
        if self.crossed is not None:
            return self.crossed.is_eligible(fold, rows)
        return self.row_folds.take(rows) != fold

    @staticmethod
    def get_member_folds[T: (int, NDArray)](member_indices: T) -> T:
        """Return the fold that each member holds out."""
        return member_indices % N_FOLDS

    @staticmethod
    def select_members(fold: int, members: range) -> slice:
        """Return the slice of the consecutive `members` that hold out `fold`.

        It indexes the whole ensemble, and is empty if none of `members` does.
        """
        first_member = members.start + (fold - members.start) % N_FOLDS
        return slice(first_member, members.stop, N_FOLDS)


def assign_no_folds(target: Target) -> FoldAssignment:
    """Return the assignment under which every member may draw every row."""
    order, ordered_class_rows = group_rows_by_class(target.codes, target.weights)
    return FoldAssignment(
        order=order,
        class_rows=[ordered_class_rows[index] for index in np.argsort(order)],
        row_folds=np.full(len(target.codes), NO_FOLD, dtype=np.uint8),
        groups=None,
        n_held_out=np.zeros((N_FOLDS, len(order)), dtype=np.intp),
    )


def assign_folds(
    target: Target, split_groups: SplitGroups, rng: np.random.Generator
) -> FoldAssignment:
    """Assign the rows to `N_FOLDS` folds.

    Parameters
    ----------
    target : Target
        The labels and weights.
    split_groups : SplitGroups
        The sets of rows that must lie in one fold.
    rng : Generator
        The source of the permutations.

    Returns
    -------
    FoldAssignment
        Its `holds_out` is False if the classes have too few rows or groups.
    """
    unassigned = assign_no_folds(target)
    crossed = split_groups.get_crossed_folds(N_FOLDS)
    if crossed is None:
        ordered_class_rows = [unassigned.class_rows[code] for code in unassigned.order]
        row_folds = assign_row_folds(
            ordered_class_rows, len(target.codes), split_groups, N_FOLDS, rng
        )
    elif split_groups.has_group_effect:
        row_folds = crossed.compute_test_folds(NO_FOLD).astype(np.uint8)
    else:
        row_folds = crossed.period_folds.astype(np.uint8)
    return replace(
        unassigned,
        row_folds=row_folds,
        groups=split_groups.largest,
        n_held_out=_count_fold_rows(row_folds, unassigned.class_rows),
        crossed=crossed,
        is_chronological=split_groups.blocks is not None,
        has_group_effect=crossed is not None and split_groups.has_group_effect,
    )


def assign_row_folds(
    class_rows: list[NDArray],
    n_rows: int,
    split_groups: SplitGroups,
    n_folds: int,
    rng: np.random.Generator,
) -> NDArray:
    """Return each row's fold, or `n_folds` for a row that is never held out.

    Folds are random and stratified by class, except that groups are not split and that
    with time blocks each fold is one interval of time.

    Parameters
    ----------
    class_rows : list of ndarray
        The row indices of each class, minority class first.
    n_rows : int
        The number of rows, including any of zero weight.
    split_groups : SplitGroups
        The sets of rows that must lie in one fold.
    n_folds : int
        The number of folds.
    rng : Generator
        The source of the permutations.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    dtype = np.min_scalar_type(n_folds)
    if split_groups.blocks is not None:
        row_folds = map_blocks_to_folds(split_groups.blocks, n_folds).astype(dtype)
    elif split_groups.groups is not None:
        row_folds = _assign_group_folds(class_rows, split_groups.groups, n_folds, rng)
    else:
        row_folds = np.full(n_rows, n_folds, dtype)
        for rows in class_rows:
            row_folds[rows] = _draw_folds(len(rows), n_folds, rng)

    # Every model must be trained on every class, so a class that lies in a single fold
    # is never held out, and neither are the groups that contain it.
    single_fold_classes = [
        rows for rows in class_rows if len(rows) and np.ptp(row_folds[rows]) == 0
    ]
    groups = split_groups.largest
    for rows in single_fold_classes:
        retained_rows = rows if groups is None else np.isin(groups, groups[rows])
        row_folds[retained_rows] = n_folds
    return row_folds


def cut_into_blocks(times: NDArray, target: Target, n_blocks: int) -> NDArray:
    """Return the index of each row's time block, or -1 where `times` is NaN.

    Rows with equal times share a block, so there may be fewer than `n_blocks`.
    """
    is_dated = ~np.isnan(times)
    weights = np.ones(len(times)) if target.weights is None else target.weights
    event_weights = weights * (target.codes == target.minority_class)
    row_masses = (1 - _EVENT_WEIGHT) * weights / weights.sum()
    row_masses += _EVENT_WEIGHT * event_weights / max(event_weights.sum(), 1e-300)
    rows = np.flatnonzero(is_dated)
    masses = row_masses[rows]
    if len(rows) > _MAX_SORTED_ROWS:
        # A systematic sample in proportion to the masses has the same quantiles.
        cumulative = np.cumsum(masses)
        points = (np.arange(_MAX_SORTED_ROWS) + 0.5) / _MAX_SORTED_ROWS
        rows = rows[cumulative.searchsorted(points * cumulative[-1])]
        masses = np.ones(len(rows))

    distinct_times, time_ranks = np.unique(times[rows], return_inverse=True)
    time_masses = np.bincount(time_ranks, masses) + 1e-300
    mid_quantiles = (np.cumsum(time_masses) - time_masses / 2) / time_masses.sum()
    time_bins = np.minimum(mid_quantiles * n_blocks, n_blocks - 1).astype(np.intp)
    # A frequent time leaves its neighboring bins empty, and those get no block.
    start_times = distinct_times[1:][np.diff(time_bins) > 0]
    return np.where(is_dated, start_times.searchsorted(times, side="right"), -1)


def map_blocks_to_folds(blocks: NDArray, n_folds: int) -> NDArray:
    """Return the fold of each time block, so that each fold is one interval.

    With interleaved folds, every short block would have training rows on both sides,
    which future rows do not.
    """
    n_blocks = max(blocks.max() + 1, 1)
    return blocks * min(n_folds, n_blocks) // n_blocks


def _assign_group_folds(
    class_rows: list[NDArray], groups: NDArray, n_folds: int, rng: np.random.Generator
) -> NDArray:
    """Return each row's fold, stratifying the groups by their smallest class."""
    group_folds = np.full(groups.max() + 1, n_folds, np.min_scalar_type(n_folds))
    for rows in class_rows:
        class_groups, first_indices = np.unique(groups[rows], return_index=True)
        # In order of first occurrence, so that the groups' labels do not matter.
        class_groups = class_groups[first_indices.argsort()]
        unassigned_groups = class_groups[group_folds[class_groups] == n_folds]
        n_unassigned = len(unassigned_groups)
        group_folds[unassigned_groups] = _draw_folds(n_unassigned, n_folds, rng)
    return group_folds[groups]


def _draw_folds(size: int, n_folds: int, rng: np.random.Generator) -> NDArray:
    """Return `size` fold indices in random order, each about equally often."""
    permutation = rng.permutation(min(size, _MAX_PERMUTATION_SIZE))
    folds = (permutation % n_folds).astype(np.min_scalar_type(n_folds))
    return np.resize(folds, size)


def _count_fold_rows(row_folds: NDArray, class_rows: list[NDArray]) -> NDArray:
    """Return the number of rows, indexed [fold, class]."""
    counts = [
        np.bincount(row_folds[rows], minlength=NO_FOLD + 1) for rows in class_rows
    ]
    return np.transpose(counts)[:N_FOLDS]
