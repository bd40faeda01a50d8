"""The tree and linear fast paths equal the members' own predictions."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import imbweight as iw
from imbweight._model.predictors import Predictor, make_predictor
from imbweight._model.predictors import predictor as predictor_module
from imbweight._model.predictors import trees as trees_module
from imbweight._model.predictors.forest import Forest, read_tree
from imbweight._model.predictors.linear import LinearPredictor
from imbweight._model.predictors.trees import TreePredictor

TREE_MODELS = [
    DecisionTreeClassifier(),
    DecisionTreeClassifier(max_leaf_nodes=7),
    DecisionTreeClassifier(ccp_alpha=0.02),
    DecisionTreeClassifier(min_samples_split=10_000),
    ExtraTreeClassifier(min_samples_leaf=2),
    RandomForestClassifier(3),
    ExtraTreesClassifier(2, max_depth=4),
]
SEEDS = st.integers(0, 2**31 - 9)


@pytest.fixture(autouse=True, scope="module")
def load_kernels():
    iw.warm_up()


def predict_mean(predictor, X, selection=slice(None)):
    return predictor.predict_mean(predictor.prepare_input(X), selection)


def fit_members(estimator, X, y, seed, n_members=3):
    return [
        clone(estimator).set_params(random_state=seed + index).fit(X[index:], y[index:])
        for index in range(n_members)
    ]


def draw_rows_near_thresholds(members, X, n_rows, rng):
    """Return rows of the thresholds, their float32 neighbours and training values."""
    trees = [tree.tree_ for m in members for tree in getattr(m, "estimators_", [m])]
    thresholds = np.concatenate([tree.threshold for tree in trees])
    thresholds = thresholds[np.isfinite(thresholds)]
    rounded = thresholds.astype(np.float32)
    neighbours = [np.nextafter(rounded, np.float32(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([thresholds, rounded, *neighbours, X.ravel(), [0]])
    return rng.choice(values, size=(n_rows, X.shape[1]))


@pytest.mark.parametrize("estimator", TREE_MODELS, ids=repr)
@settings(max_examples=10)
@given(
    seed=SEEDS,
    n_classes=st.sampled_from([2, 3, 20]),
    n_features=st.integers(1, 6),
    n_rows=st.sampled_from([1, 3, 600]),
    missing_fraction=st.sampled_from([0, 0.3]),
    scale=st.sampled_from([1e-3, 1, 1e30]),
)
def test_tree_predictor_equals_members(
    estimator, seed, n_classes, n_features, n_rows, missing_fraction, scale
):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, n_features)).round(1) * scale
    X[rng.random(X.shape) < missing_fraction] = np.nan
    members = fit_members(estimator, X, np.arange(80) % n_classes, seed)
    X_test = draw_rows_near_thresholds(members, X, n_rows, rng)
    X_test[300:][rng.random(X_test[300:].shape) < 0.1] = np.nan

    predictor = make_predictor(members)
    assert type(predictor) is TreePredictor
    if seed % 2:  # Once the heads exist, they are used for small batches too.
        assert predictor._forest._heads
    X_sparse = sparse.coo_array(np.nan_to_num(X_test))
    for rows, dense_rows in (X_test, X_test), (X_sparse, X_sparse.toarray()):
        for selection in slice(None), slice(1, 2):
            expected = predict_mean(Predictor(members), dense_rows, selection)
            actual = predict_mean(predictor, rows, selection)
            assert_allclose(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 20])
@pytest.mark.parametrize("max_leaf_nodes", [255, 256, 257, None])
def test_vectorized_kernel_equals_large_trees(max_leaf_nodes, n_classes, rng):
    # Each feature has over 254 thresholds, and the largest trees have 1,000 leaves.
    X = rng.normal(size=(2000, 2))
    X[rng.random(X.shape) < 0.05] = np.nan
    estimator = DecisionTreeClassifier(max_leaf_nodes=max_leaf_nodes)
    members = fit_members(estimator, X, rng.integers(n_classes, size=len(X)), 0, 4)
    forest = Forest.from_trees([read_tree(m.tree_) for m in members], 2, np.float32)
    X_test = draw_rows_near_thresholds(members, X, 5000, rng).astype(np.float32)
    assert forest._heads.is_faster(np.arange(4))
    assert forest._should_use_heads(len(X_test), np.arange(4))
    actual = forest.sum_leaf_values(X_test, np.arange(4))[0].T
    assert_array_equal(actual, sum(m.predict_proba(X_test) for m in members))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-6)])
@settings(max_examples=10)
@given(
    seed=SEEDS,
    n_classes=st.integers(2, 4),
    fit_intercept=st.booleans(),
    container=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_linear_predictor_equals_members(
    dtype, tolerance, seed, n_classes, fit_intercept, container
):
    X = np.random.default_rng(seed).normal(size=(60, 4)).astype(dtype)
    estimator = LogisticRegression(fit_intercept=fit_intercept)
    members = fit_members(estimator, X, np.arange(60) % n_classes, seed)
    X_test = container(np.r_[X, X[:1] * 1e6])
    predictor = make_predictor(members)
    assert type(predictor) is LinearPredictor
    expected = predict_mean(Predictor(members), X_test)
    assert_allclose(predict_mean(predictor, X_test), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("parent", [DecisionTreeClassifier, LogisticRegression])
def test_subclass_uses_general_predictor(parent, data):
    class Reversed(parent):
        def predict_proba(self, X):
            return super().predict_proba(X)[:, ::-1]

    X, y = data
    proba = make_bagger(Reversed(), calibration="none").fit(X, y).predict_proba(X)[:, 1]
    assert proba[y == 1].mean() < proba[y == 0].mean()


@pytest.mark.parametrize(
    ("estimator_type", "change_input"),
    [
        (DecisionTreeClassifier, lambda X: np.nextafter(np.float32(X), np.inf)),
        (DecisionTreeClassifier, lambda X: np.nan_to_num(X, nan=9.0)),
        (RandomForestClassifier, lambda X: X[:, ::-1]),
        (LogisticRegression, lambda X: 2 * X),
    ],
    ids=["strict comparison", "imputation", "column order", "scaling"],
)
def test_self_check_detects_changed_library_behaviour(
    estimator_type, change_input, data, monkeypatch
):
    X, y = data[0].round(), data[1]
    members = fit_members(estimator_type(), X[:300], y[:300], 0, n_members=2)
    predict_proba = estimator_type.predict_proba
    monkeypatch.setattr(
        estimator_type,
        "predict_proba",
        lambda self, X: predict_proba(self, change_input(X)),
    )
    predictor = make_predictor(members)
    assert type(predictor) is Predictor
    assert predictor.make_explainer(slice(None), X[:1]) is None


@pytest.mark.skipif(
    "categorical_features" not in DecisionTreeClassifier().get_params(),
    reason="requires scikit-learn 1.10",
)
@pytest.mark.parametrize("categorical_features", ["from_dtype", [0]])
def test_categorical_trees_equal_members(categorical_features, rng):
    codes = rng.integers(40, size=3000)
    y = rng.random(3000) < np.where(codes % 3, 0.01, 0.4)
    X = pd.DataFrame({"shop": pd.Categorical(7 * codes), "x": rng.normal(size=3000)})
    tree = DecisionTreeClassifier(
        max_depth=1, categorical_features=categorical_features
    )
    model = make_bagger(tree, 5, calibration="none").fit(X, y)
    expected = np.mean([m.predict_proba(X) for m in model.estimators_], axis=0)
    assert_allclose(model.predict_proba(X), expected)
    # One numeric split cannot separate every third code.
    assert roc_auc_score(y, expected[:, 1]) > 0.8


def test_results_are_identical_without_kernel(data, monkeypatch):
    X = np.where(data[0] > 1.5, np.nan, data[0])
    X_test = np.tile(X, (40, 1))
    expected = make_bagger().fit(X, data[1]).predict_proba(X_test)
    monkeypatch.setattr(trees_module, "should_use_kernel", lambda *_: False)
    assert_array_equal(make_bagger().fit(X, data[1]).predict_proba(X_test), expected)


def test_wrong_feature_count_raises_before_kernel(data):
    predictor = make_predictor(make_bagger().fit(*data).estimators_)
    with pytest.raises(ValueError, match="4 features"):
        predict_mean(predictor, data[0][:, :4])


@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(), pytest.param(GaussianNB(), marks=pytest.mark.slow)],
    ids=repr,
)
def test_results_are_independent_of_blocks_and_threads(estimator, data, monkeypatch):
    X, y = data
    reference = make_bagger(estimator, oob_score=True).fit(X, y)
    expected = reference.predict_proba(X)
    monkeypatch.setattr(predictor_module, "_MAX_BLOCK_ROWS", 97)
    monkeypatch.setattr(predictor_module, "_MIN_SECONDS_PER_THREAD", 1e-9)
    model = make_bagger(estimator, oob_score=True, n_jobs=2).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-10)
    assert_allclose(
        model.oob_decision_function_, reference.oob_decision_function_, rtol=1e-10
    )


def test_concurrent_predictions_do_not_mutate_estimator(data):
    X, y = data
    model = make_bagger().fit(X, y)
    attributes = dict(vars(model))
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(model.predict_proba, np.array_split(X, 50)))
    assert_array_equal(np.concatenate(batches), model.predict_proba(X))
    assert vars(model).keys() == attributes.keys()
    assert all(vars(model)[name] is value for name, value in attributes.items())


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="requires fork"
)
def test_forked_processes_predict_identically(data):
    X, y = data
    model = make_bagger(n_jobs=2).fit(X, y)
    expected = model.predict_proba(X)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        batches = pool.map_async(model.predict_proba, np.array_split(X, 2)).get(60)
    assert_array_equal(np.concatenate(batches), expected)
