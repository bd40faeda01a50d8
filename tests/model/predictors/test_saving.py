"""Members are saved without their library's classes, and still work after loading."""

import pickle

import numpy as np
import pytest
import sklearn
from known_models import draw_three_classes
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, export_text
from xgboost import XGBClassifier

import imbweight as iw
from imbweight._model import restore_estimator, save_estimator
from imbweight._model.predictors import compact_tree
from imbweight._model.predictors.saving import SavedEstimator


def save_and_load(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(max_iter=50), XGBClassifier(n_estimators=3, max_depth=2)],
    ids=type,
)
def test_reloaded_members_are_equivalent(estimator, n_classes, data):
    X, y = data if n_classes == 2 else draw_three_classes(0)[:2]
    model = make_bagger(estimator, 5).fit(X, y)
    (ensemble,) = model._get_model().ensembles
    saved = pickle.dumps(ensemble._plain_data)
    assert b"sklearn" not in saved
    assert b"xgboost." not in saved

    loaded = save_and_load(save_and_load(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_allclose(iw.explain(loaded, X[:5]).values, iw.explain(model, X[:5]).values)
    X = loaded.encoder_.transform(X) if loaded.encoder_ else X
    for actual, expected in zip(loaded.estimators_, model.estimators_, strict=True):
        assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
        assert_array_equal(actual.predict(X), expected.predict(X))
        assert_array_equal(actual.classes_, expected.classes_)
        assert actual.n_features_in_ == expected.n_features_in_
        np.testing.assert_equal(actual.get_params(), expected.get_params())
        name = "coef_" if hasattr(expected, "n_iter_") else "feature_importances_"
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 20])
def test_compact_tree_equals_original(n_classes, rng):
    X = rng.normal(size=(300, 4))
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.integers(n_classes, size=300).astype(str)
    expected = DecisionTreeClassifier(min_samples_leaf=3, random_state=0)
    expected.fit(X, y, sample_weight=rng.uniform(1, 2, 300))
    actual = compact_tree(expected)
    assert type(actual) is not DecisionTreeClassifier

    for rows in X, sparse.csr_array(np.nan_to_num(X)):
        for method in "apply", "predict", "predict_proba":
            assert_array_equal(
                getattr(actual, method)(rows), getattr(expected, method)(rows)
            )
    assert (actual.decision_path(X) != expected.decision_path(X)).nnz == 0
    assert actual.get_depth() == expected.get_depth()
    assert actual.get_n_leaves() == expected.get_n_leaves()
    assert export_text(actual) == export_text(expected)
    for name in "value", "impurity", "n_node_samples", "threshold":
        assert_allclose(
            getattr(actual.tree_, name), getattr(expected.tree_, name), 1e-6, 1e-12
        )
    refitted = clone(actual).fit(X, y)
    assert_array_equal(refitted.apply(X), clone(expected).fit(X, y).apply(X))
    with pytest.raises(ValueError, match="3 features"):
        actual.predict(X[:, :3])


@pytest.mark.slow
def test_size_is_independent_of_class_count(rng):
    X = rng.normal(size=(3000, 3))
    model = make_bagger(DecisionTreeClassifier(), 5, calibration="none")
    model.fit(X, np.arange(3000) % 300)
    n_nodes = sum(member.tree_.node_count for member in model.estimators_)
    (ensemble,) = model._get_model().ensembles
    # Dense values would take 2,400 bytes for each node.
    assert len(pickle.dumps(ensemble._plain_data)) < 12 * n_nodes
    assert all(sparse.issparse(m.tree_.leaf_values) for m in model.estimators_)
    expected = np.mean([m.predict_proba(X) for m in model.estimators_], axis=0)
    assert_allclose(save_and_load(model).predict_proba(X), expected, atol=1e-12)


def test_early_stopping_results_are_saved(data):
    X, y = data
    expected = XGBClassifier(early_stopping_rounds=2)
    expected.fit(X[:999], y[:999], eval_set=[(X[999:], y[999:])], verbose=False)
    actual = save_estimator(expected).restore()
    assert actual.best_iteration == expected.best_iteration
    assert actual.evals_result() == expected.evals_result()
    assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))


def test_estimator_with_other_state_is_not_converted():
    with sklearn.config_context(enable_metadata_routing=True):
        routed = LogisticRegression().set_fit_request(sample_weight="cost")
    for estimator in routed, XGBClassifier(objective=np.add), DecisionTreeClassifier():
        assert save_estimator(estimator) is estimator
    assert restore_estimator(save_estimator(LogisticRegression(tol=0.5))).tol == 0.5


def test_parameter_removed_by_library_is_dropped():
    saved = SavedEstimator("LogisticRegression", {"removed": 1, "tol": 0.5}, {}, None)
    assert saved.restore().get_params() == LogisticRegression(tol=0.5).get_params()
