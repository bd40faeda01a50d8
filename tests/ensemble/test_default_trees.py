"""With over two classes, the default trees are sized on held-out rows."""

import numpy as np
import pytest
from known_models import compute_posterior_errors, draw_three_classes
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

from imbweight._ensemble.defaults import estimate_ensemble_brier, predict_truncated


def generate_checkerboard(n_rows, rng):
    """Return three classes that are a deterministic function of a 9 x 9 grid."""
    X = rng.uniform(0, 9, (n_rows, 2))
    return X, X.astype(int).sum(axis=1) % 3


def generate_weak_signal(n_rows, rng):
    X = rng.normal(size=(n_rows, 4))
    logits = 0.7 * X[:, :1] * [-1, 0, 1]
    return X, (logits + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)


def get_split_size(model):
    return model.estimators_[0].min_samples_split


def test_truncation_matches_trees_fitted_with_min_samples_split(rng):
    # With one feature, best splits do not depend on the seed.
    X = rng.normal(size=(300, 1))
    y = rng.integers(3, size=300)
    X_test = rng.normal(size=(200, 1))
    split_sizes = np.array([2, 16, 100, 1000])
    tree = DecisionTreeClassifier().fit(X, y)
    expected = [
        DecisionTreeClassifier(min_samples_split=size).fit(X, y).predict_proba(X_test)
        for size in split_sizes
    ]
    assert_allclose(predict_truncated(tree, X_test, split_sizes), expected, atol=1e-6)


@pytest.mark.parametrize("ensemble_size", [1, 10])
def test_brier_estimate_matches_a_simulated_ensemble(ensemble_size, rng):
    codes = rng.integers(3, size=20_000)

    def predict_member():
        return rng.dirichlet([2, 1, 0.5], size=(1, len(codes)))

    mean = np.mean([predict_member()[0] for _ in range(ensemble_size)], axis=0)
    expected = np.sum((mean - np.eye(3)[codes]) ** 2)
    members = [predict_member() for _ in range(3)]
    (estimate,) = estimate_ensemble_brier(members, codes, ensemble_size)
    assert estimate == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_split_size_follows_the_label_noise(container, rng):
    X, y = generate_checkerboard(2000, rng)
    assert get_split_size(make_bagger(None, 5).fit(container(X), y)) <= 8
    X, y = generate_weak_signal(2000, rng)
    assert get_split_size(make_bagger(None, 5).fit(container(X), y)) >= 32


def test_near_duplicates_within_groups_do_not_select_deep_trees(rng):
    X, y = generate_weak_signal(500, rng)
    groups = np.arange(500).repeat(5)
    X = X[groups] + 1e-3 * rng.normal(size=(len(groups), 4))
    model = make_bagger(None, 5).fit(X, y[groups], groups=groups)
    assert get_split_size(model) >= 32


def test_an_explicit_split_size_overrides_the_selected_one(rng):
    model = make_bagger(None, 5).set_params(estimator__min_samples_split=77)
    assert get_split_size(model.fit(*generate_checkerboard(500, rng))) == 77


def test_only_default_trees_keep_1600_rows_of_the_larger_classes(rng):
    y = np.repeat([0, 1, 2, 3], [4000, 2500, 1000, 50])
    X = rng.normal(size=(len(y), 1)) + y[:, None]

    def count_bag_rows(estimator):
        return np.bincount(
            y[make_bagger(estimator, 5).fit(X, y).estimators_samples_[0]]
        )

    assert_array_equal(count_bag_rows(None), [1600, 1600, 800, 40])
    stump = DecisionTreeClassifier(max_depth=1)
    assert_array_equal(count_bag_rows(stump), [400, 400, 400, 40])


def test_a_hard_round_with_three_classes_must_be_requested(rng):
    X, y, _ = draw_three_classes(0)
    assert make_bagger(None, 10).fit(X, y).hard_share_ == 0
    assert make_bagger(None, 10, sampling="hard").fit(X, y).hard_share_ > 0


@pytest.mark.slow
def test_three_class_divergence_is_below_that_of_fixed_size_trees():
    # Trees with the two-class formula have a divergence of 0.0076 to 0.009.
    divergence, _ = compute_posterior_errors(
        make_bagger(None, 100), draw_three_classes, range(4)
    )
    assert divergence < 0.0076


@pytest.mark.filterwarnings("error")
def test_independent_labels_do_not_select_constant_trees(rng):
    model = make_bagger(None, 5).fit(rng.normal(size=(150, 2)), np.arange(150) % 3)
    assert all(member.get_n_leaves() > 1 for member in model.estimators_)
