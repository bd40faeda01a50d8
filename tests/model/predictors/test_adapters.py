"""Adapters respect thread limits, and reject what their estimators cannot do."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_info, threadpool_limits

from imbweight._ensemble.adapters import get_adapter


def get_thread_limits(user_api):
    return {p["num_threads"] for p in threadpool_info() if p["user_api"] == user_api}


@pytest.mark.parametrize(("outer_limit", "n_threads"), [(1, 2), (2, 1)])
def test_thread_limits_are_only_lowered(outer_limit, n_threads):
    adapter = get_adapter(GaussianNB())
    with threadpool_limits(outer_limit):
        with adapter.limit_process_threads(n_threads):
            assert get_thread_limits("blas") == {1}
        with adapter.limit_worker_threads(n_threads):
            assert get_thread_limits("openmp") == {1}
        assert get_thread_limits("openmp") == {outer_limit}


@pytest.mark.parametrize("alias", ["linear_tree", "linear_trees"])
def test_linear_leaves_reject_monotonic_constraints(alias):
    with pytest.raises(ValueError, match="cannot honour monotonic_cst"):
        get_adapter(LGBMClassifier(**{alias: True})).set_constraints(np.array([1, 0]))
    get_adapter(LGBMClassifier(**{alias: "false"})).set_constraints(np.array([1, 0]))


def test_size_limit_counts_only_dense_trees():
    get_adapter(DecisionTreeClassifier()).check_size(100, 100_000, 1000)
    with pytest.raises(ValueError, match="would not fit in memory"):
        get_adapter(RandomForestClassifier()).check_size(100, 100_000, 1000)
