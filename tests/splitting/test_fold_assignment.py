"""The assignment of rows and members to folds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from imbweight._data import make_target
from imbweight._splitting.fold_assignment import (
    N_FOLDS,
    NO_FOLD,
    FoldAssignment,
    SplitGroups,
    assign_folds,
    assign_no_folds,
    cut_into_blocks,
)

CLASS_COUNTS = st.lists(st.integers(2, 200), min_size=2, max_size=5)
SEEDS = st.integers(0, 99)


def make_labels(class_counts, rng):
    return rng.permutation(np.repeat(range(len(class_counts)), class_counts))


@given(CLASS_COUNTS, SEEDS)
def test_folds_are_stratified_by_class(class_counts, seed):
    rng = np.random.default_rng(seed)
    y = make_labels(class_counts, rng)
    folds = assign_folds(make_target(y), SplitGroups(), rng)
    fold_counts = np.zeros((N_FOLDS, len(class_counts)), dtype=int)
    np.add.at(fold_counts, (folds.row_folds, y), 1)
    assert folds.holds_out
    assert np.ptp(fold_counts, axis=0).max() <= 1
    assert_array_equal(folds.n_eligible, class_counts - fold_counts)


@given(CLASS_COUNTS, st.integers(1, 40), SEEDS)
def test_groups_are_not_split_and_every_class_is_eligible(class_counts, n_groups, seed):
    rng = np.random.default_rng(seed)
    y = make_labels(class_counts, rng)
    groups = rng.integers(n_groups, size=len(y))
    folds = assign_folds(make_target(y), SplitGroups(groups), rng)
    assert len(set(zip(groups, folds.row_folds, strict=True))) == len(set(groups))
    assert folds.n_eligible.min() > 0


def test_singleton_class_is_not_held_out_and_zero_weight_rows_are_omitted(rng):
    y = np.repeat([0, 1, 2], [50, 20, 1])
    folds = assign_folds(make_target(y, np.arange(71) > 4), SplitGroups(), rng)
    assert folds.row_folds[-1] == NO_FOLD
    assert_array_equal(folds.class_rows[0], np.arange(5, 50))


def test_assign_no_folds_makes_every_row_eligible():
    folds = assign_no_folds(make_target([0, 0, 0, 1, 1]))
    assert not folds.holds_out
    assert_array_equal(folds.n_eligible, [[3, 2]] * N_FOLDS)


@given(st.integers(0, N_FOLDS - 1), st.integers(0, 20), st.integers(0, 20))
def test_select_members_agrees_with_get_member_folds(fold, start, n_members):
    members = np.arange(start, start + n_members)
    expected = members[FoldAssignment.get_member_folds(members) == fold]
    selection = FoldAssignment.select_members(fold, range(start, start + n_members))
    assert_array_equal(np.arange(50)[selection], expected)


def test_blocks_of_a_large_table_are_chronological_and_balanced(rng):
    times = rng.integers(5000, size=300_000).astype(float)
    times[:100] = np.nan
    blocks = cut_into_blocks(times, make_target(rng.random(len(times)) < 0.1), 10)
    assert_array_equal(blocks[:100], -1)
    assert np.diff(blocks[100:][times[100:].argsort()]).min() == 0
    assert np.abs(np.bincount(blocks[100:]) / 30_000 - 1).max() < 0.05
