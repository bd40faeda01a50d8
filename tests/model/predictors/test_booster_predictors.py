"""The booster fast path equals the library's prediction, or is not used."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, early_stopping
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from xgboost import XGBClassifier

from imbweight._model.predictors import Predictor, boosters, make_predictor
from imbweight._model.predictors.booster_dumps import read_booster
from imbweight._model.predictors.boosters import BoostedTreePredictor, BoosterPredictor

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
XGB_PARAMS = {"n_estimators": 4, "n_jobs": 1, "min_child_weight": 0.1}
LGBM_PARAMS = {"n_estimators": 4, "n_jobs": 1, "min_child_samples": 2, "verbose": -1}


def assert_predictor_equals_members(members, X, atol=1e-6):
    predictor = make_predictor(members)
    for selection in slice(None), slice(1, None):
        expected = Predictor(members).predict_mean(X, selection)
        actual = predictor.predict_mean(predictor.prepare_input(X), selection)
        assert_allclose(actual, expected, rtol=0, atol=atol)


@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(**XGB_PARAMS),
        XGBClassifier(**XGB_PARAMS, max_depth=12, tree_method="approx", base_score=0.2),
        LGBMClassifier(**LGBM_PARAMS),
        LGBMClassifier(**LGBM_PARAMS, boosting_type="dart"),
        LGBMClassifier(**LGBM_PARAMS | {"min_child_samples": 500}),
    ],
    ids=["xgboost", "deep xgboost", "lightgbm", "dart", "no splits"],
)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 10**6),
    n_classes=st.integers(2, 4),
    missing_fraction=st.sampled_from([0, 0.3]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_kernel_equals_library(estimator, seed, n_classes, missing_fraction, dtype):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3)).round(1)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    y = np.r_[range(n_classes), rng.binomial(n_classes - 1, 0.3, 200 - n_classes)]
    members = [clone(estimator).fit(X[:n_rows], y[:n_rows]) for n_rows in (200, 170)]
    assert type(make_predictor(members)) is BoostedTreePredictor

    trees = [tree for member in members for tree in read_booster(member).trees]
    thresholds = np.concatenate([tree.threshold[tree.left >= 0] for tree in trees])
    thresholds = thresholds[np.abs(thresholds) < 1e30].astype(dtype)
    neighbours = [np.nextafter(thresholds, dtype(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([thresholds, *neighbours, X.ravel(), [0, np.nan] * 20])
    X_test = rng.choice(values.astype(dtype), size=(300, 3))
    assert_predictor_equals_members(members, X_test)
    X_sparse = sparse.csr_matrix(np.nan_to_num(X_test[:50]))
    assert_predictor_equals_members(members, X_sparse)
    assert_predictor_equals_members(members, rng.integers(-2, 3, size=(20, 3)))


@pytest.mark.parametrize(
    "estimator",
    [XGBClassifier(**XGB_PARAMS), LGBMClassifier(**LGBM_PARAMS)],
    ids=["xgboost", "lightgbm"],
)
def test_vectorized_kernel_equals_library(estimator, data, rng):
    X = np.where(rng.random(data[0].shape) < 0.1, np.nan, data[0].round(1))
    members = [clone(estimator).set_params(n_estimators=50).fit(X, data[1])] * 2
    X_test = np.tile(X, (3, 1))
    assert make_predictor(members)._forest._should_use_heads(
        len(X_test), np.arange(100)
    )
    assert_predictor_equals_members(members, X_test)


def test_trees_after_best_iteration_are_ignored(data):
    X, y = data
    validation = {"eval_set": [(X[999:], y[999:])]}
    xgboost = XGBClassifier(early_stopping_rounds=3)
    xgboost.fit(X[:999], y[:999], verbose=0, **validation)
    if has_fit_parameter(LGBMClassifier(), "eval_X"):
        validation = {"eval_X": X[999:], "eval_y": y[999:]}
    lightgbm = LGBMClassifier(n_jobs=1, verbose=-1)
    lightgbm.fit(X[:999], y[:999], callbacks=[early_stopping(3)], **validation)
    for member in xgboost, lightgbm:
        assert len(read_booster(member).trees) < 100
        assert_predictor_equals_members([member] * 2, X)


@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(**XGB_PARAMS, missing=0),
        XGBClassifier(**XGB_PARAMS, booster="dart", rate_drop=0.5),
        XGBClassifier(**XGB_PARAMS, num_parallel_tree=2),
        XGBClassifier(**XGB_PARAMS, tree_method="exact", gamma=5),
        XGBClassifier(**XGB_PARAMS, objective="binary:hinge"),
        XGBClassifier(booster="gblinear"),
        XGBClassifier(n_estimators=1, num_parallel_tree=3, learning_rate=1),
        LGBMClassifier(**LGBM_PARAMS, zero_as_missing=True),
        LGBMClassifier(**LGBM_PARAMS, linear_tree=True),
        LGBMClassifier(**LGBM_PARAMS, sigmoid=2),
        LGBMClassifier(**LGBM_PARAMS, boosting_type="rf", colsample_bytree=0.5),
    ],
    ids=range(11),
)
def test_unusual_parameters_equal_library(estimator, data):
    X = data[0].round()
    assert_predictor_equals_members([clone(estimator).fit(X, data[1])] * 2, X)


def test_tiny_base_score_equals_library(data):
    member = XGBClassifier(n_estimators=30, min_child_weight=0, base_score=1e-8)
    # XGBoost sums in float32, whose spacing is 1e-6 at the initial logit of -14.
    assert_predictor_equals_members([member.fit(*data)] * 2, data[0], atol=1e-5)


def test_self_check_detects_error_in_tiny_probabilities(data, monkeypatch):
    member = XGBClassifier(**XGB_PARAMS, base_score=1e-6, learning_rate=1e-4)
    member.fit(*data)
    assert member.predict_proba(data[0])[:, 1].max() < 1e-5
    assert type(make_predictor([member])) is BoostedTreePredictor
    booster = read_booster(member)
    wrong_booster = booster._replace(intercepts=booster.intercepts - 1)
    monkeypatch.setattr(boosters, "read_booster", lambda _: wrong_booster)
    assert type(make_predictor([member])) is BoosterPredictor


@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(**XGB_PARAMS, enable_categorical=True),
        LGBMClassifier(**LGBM_PARAMS),
    ],
    ids=type,
)
def test_dataframes_equal_library(estimator, data):
    X, y = data
    numeric = pd.DataFrame(
        {"a": X[:, 0], "b b": X[:, 1] > 0, 3: (X[:, 2] * 1e9).astype(int)}
    ).rename(columns=str)
    categorical = numeric.assign(a=pd.Categorical((3 * X[:, 0]).astype(int) + 20))
    for table in numeric, categorical:
        members = [clone(estimator).fit(table, y)] * 2
        assert_predictor_equals_members(members, table)
        is_fast = type(make_predictor(members)) is BoostedTreePredictor
        assert is_fast == (table is numeric)


def test_members_may_lack_parameter_of_later_version(data):
    model = make_bagger(XGBClassifier(n_estimators=100, n_jobs=1), 5).fit(*data)
    # This many rows make the predictor read the members' thread count.
    X = np.tile(data[0], (20, 1))
    expected = model.predict_proba(X)
    for member in model.estimators_:
        del member.max_cat_threshold
    assert_array_equal(model.predict_proba(X), expected)
