"""Cross-validation splits that respect groups and time."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar, get_tags

from .._data import Table, Target, TrainingSet, group_rows_by_class, take_rows
from .fold_assignment import N_FOLDS, SplitGroups, assign_row_folds

# The train and test indices of one fold.
type Split = tuple[NDArray, NDArray]
# The blocks next to a test period are excluded from training only if that retains this
# fraction of each class's training weight.
_MIN_RETAINED_FRACTION = 0.5


def is_fold_count(cv: Any) -> bool:
    """Return whether `cv` is None or an integer, rather than a splitter or splits."""
    return cv is None or isinstance(cv, Integral)


def split_by_groups(
    cv: Any, X: Any, codes: NDArray, split_groups: SplitGroups
) -> list[Split]:
    """Return the train and test indices of each fold.

    Parameters
    ----------
    cv : int, splitter, iterable or None
        A number of folds gives stratified folds that do not split `split_groups`.
    X : array-like, sparse matrix or table of shape (n_samples, n_features)
        The rows, which are only passed to a splitter.
    codes : ndarray of shape (n_samples,)
        The class codes.
    split_groups : SplitGroups
        The sets of rows that must lie in one fold.

    Returns
    -------
    list of (ndarray, ndarray)
    """
    rows = np.arange(len(codes))
    if not is_fold_count(cv):
        splitter = check_cv(cv, codes, classifier=True)
        splits = splitter.split(X, codes, split_groups.groups)
        return [(rows[train], rows[test]) for train, test in splits]

    n_folds = _resolve_fold_count(cv)
    _, class_rows = group_rows_by_class(codes, None)
    rng = np.random.default_rng(0)
    row_folds = assign_row_folds(class_rows, len(codes), split_groups, n_folds, rng)
    folds = np.unique(row_folds[row_folds < n_folds])
    return [(rows[row_folds != fold], rows[row_folds == fold]) for fold in folds]


def make_folds(cv: Any, data: TrainingSet, split_groups: SplitGroups) -> list[Split]:
    """Return splits whose training rows contain every class.

    Parameters
    ----------
    cv : int, splitter, iterable or None
        The number of folds, or the user's splits.
    data : TrainingSet
        The rows to split.
    split_groups : SplitGroups
        The sets of rows that must lie in one fold.

    Returns
    -------
    list of (ndarray, ndarray)
        The train and test indices of each fold.
    """
    target = data.target
    if is_fold_count(cv):
        splits = _make_default_splits(_resolve_fold_count(cv), data, split_groups)
    else:
        splits = split_by_groups(cv, data.X, target.codes, split_groups)

    if not splits and is_fold_count(cv):
        raise ValueError(
            f"cv={cv!r} gave no folds: there are too few {split_groups.description} "
            "to hold any out."
        )
    if not splits:
        raise ValueError(
            f"cv gave no folds; got {cv!r}. A generator is exhausted after one fit, so "
            "pass a list of splits."
        )
    for fold, (train, _) in enumerate(splits):
        target.take(train).check_all_classes_present(
            f"the training rows of fold {fold}"
        )
    return splits


def split_rows(
    estimator: Any, X: Any, train: NDArray, test: NDArray
) -> tuple[Any, Any]:
    """Return the training and test rows of X.

    For an `estimator` that takes a precomputed kernel, both have only the columns of
    the training rows.
    """
    if not get_tags(estimator).input_tags.pairwise:
        return take_rows(X, train), take_rows(X, test)
    kernel = X if Table(X).is_sparse else np.asarray(X)
    return take_rows(kernel, train)[:, train], take_rows(kernel, test)[:, train]


def _resolve_fold_count(cv: int | None) -> int:
    return N_FOLDS if cv is None else check_scalar(cv, "cv", Integral, min_val=2)


def _make_default_splits(
    n_folds: int, data: TrainingSet, split_groups: SplitGroups
) -> list[Split]:
    """Return splits that keep groups whole and, with a time, test one interval each."""
    crossed = split_groups.get_crossed_folds(n_folds)
    if crossed is None:
        blocks = split_groups.blocks
        splits = split_by_groups(n_folds, data.X, data.target.codes, split_groups)
    else:
        blocks = split_groups.periods
        rows = np.arange(len(data.target.codes))
        test_folds = crossed.compute_test_folds(n_folds)
        splits = [
            (rows[crossed.is_eligible(fold, rows)], rows[test_folds == fold])
            for fold in np.unique(test_folds[test_folds < n_folds])
        ]
    if blocks is None:
        return splits
    return [_exclude_adjacent_blocks(split, blocks, data.target) for split in splits]


def _exclude_adjacent_blocks(split: Split, blocks: NDArray, target: Target) -> Split:
    """Remove the block on each side of the test period from the training rows.

    A burst of events that crosses the boundary would otherwise leak into training.
    """
    train, test = split
    is_before = blocks[train] < blocks[test].min() - 1
    is_after = blocks[train] > blocks[test].max() + 1
    distant_train = train[is_before | is_after]
    min_totals = _MIN_RETAINED_FRACTION * target.take(train).totals
    if np.all(target.take(distant_train).totals >= min_totals):
        return distant_train, test
    return split
