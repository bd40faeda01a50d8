"""CatBoost, which follows fewer of scikit-learn's conventions than other boosters."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from known_models import draw_three_classes
from models import LEARNERS, WRAPPERS, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import imbweight as iw
from imbweight._meta import CATBOOST, find_rebalancing

pytestmark = pytest.mark.requires("catboost")
parametrize_wrappers = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
parametrize_learners = pytest.mark.parametrize("wrap", LEARNERS.values(), ids=LEARNERS)


def make_pool(eval_set):
    from catboost import Pool

    return Pool(*eval_set)


def make_catboost(iterations=10, **params):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        iterations,
        depth=3,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
        **params,
    )


@parametrize_wrappers
@pytest.mark.parametrize(
    ("labels", "params"),
    [
        (["9", "10"], {}),
        (["a", "b"], {"class_names": ["b", "a"]}),
        ([0, 1], {"class_names": [1, 0]}),
        ([False, True], {}),
        ([2.0, 1.0], {}),
    ],
    ids=str,
)
def test_probability_columns_match_classes(wrap, labels, params, data):
    X, y = data
    model = wrap(make_catboost(**params)).fit(X, np.array(labels)[y])
    assert_array_equal(model.classes_, sorted(labels))
    risk = model.predict_proba(X)[:, sorted(labels).index(labels[1])]
    assert roc_auc_score(y, risk) > 0.8
    assert risk[model.predict(X) == labels[0]].mean() < risk.mean() * 1.001


def test_reports_and_frozen_models_follow_the_class_order(data):
    X, y = data[0], np.array(["9", "10"])[data[1]]
    fitted = make_catboost().fit(X, y)
    risk = fitted.predict_proba(X)[:, list(fitted.classes_).index("10")]
    frozen = iw.MinimumCostClassifier(FrozenEstimator(fitted)).fit(X, y)
    assert_array_equal(frozen.predict_proba(X)[:, 0], risk)
    display = iw.TradeoffDisplay.from_estimator(fitted, X, y)
    assert display.thresholds[0] == risk.max()
    summary = iw.compare(make_catboost(), X, y, schemes="ins", cv=2).summary()
    assert summary["roc_auc"].min() > 0.8


def test_multiclass_predictions_are_one_dimensional():
    X, y, _ = draw_three_classes(0)
    predicted = iw.SampleWeightedClassifier(make_catboost()).fit(X, y).predict(X)
    assert predicted.shape == y.shape


@parametrize_wrappers
def test_cloning_preserves_cat_features(wrap, data, routing):
    X, y = data
    table = pd.DataFrame({"kind": np.where(X[:, 0] > 0.5, "a", "b"), "x": X[:, 4]})
    search = GridSearchCV(wrap(make_catboost(cat_features=["kind"])), {}, cv=2).fit(
        table, y
    )
    assert roc_auc_score(y, search.predict_proba(table)[:, 1]) > 0.7


@parametrize_learners
@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]], ids=str)
@pytest.mark.parametrize("make_eval_set", [tuple, lambda pair: [pair], make_pool])
def test_evaluation_sets_are_weighted(wrap, labels, make_eval_set, data, routing):
    X, y = data
    y_labels = np.array(labels)[y]
    model = wrap(make_catboost(300, early_stopping_rounds=5, learning_rate=0.2))
    model.fit(
        X[:1000], y_labels[:1000], eval_set=make_eval_set((X[1000:], y_labels[1000:]))
    )
    booster = model.estimators_[0] if wrap is make_bagger else model.estimator_
    eval_weights = 1 / np.bincount(y[:1000])[y[1000:]]
    losses = -np.log(booster.predict_proba(X[1000:])[np.arange(500), y[1000:]])
    best_loss = booster.get_best_score()["validation"]["Logloss"]
    assert best_loss == pytest.approx(
        np.average(losses, weights=eval_weights), rel=1e-4
    )


def test_user_pool_is_not_modified(data):
    pool = make_pool(data)
    iw.SampleWeightedClassifier(make_catboost()).fit(*data, eval_set=pool)
    assert_array_equal(pool.get_weight(), 1)


def test_weights_are_routed_through_voting_and_pipelines(data, routing):
    X, y = data
    expected = (
        make_catboost().fit(X, y, sample_weight=iw.sample_weights(y)).predict_proba(X)
    )
    for estimator in (
        VotingClassifier([("a", make_catboost(cat_features=[]))], voting="soft"),
        Pipeline([("a", make_catboost())]),
    ):
        actual = iw.SampleWeightedClassifier(estimator).fit(X, y).predict_proba(X)
        assert_allclose(actual, expected)
    vote = VotingClassifier(
        [("a", make_catboost()), ("b", LogisticRegression())], voting="soft"
    )
    assert roc_auc_score(y, make_bagger(vote).fit(X, y).predict_proba(X)[:, 1]) > 0.8


def test_calibrator_with_groups_and_weights_is_unbiased(data, routing):
    X, y = data
    model = iw.MinimumCostClassifier(CalibratedClassifierCV(make_catboost(), cv=3))
    model.fit(X, y, sample_weight=np.ones(len(y)), groups=np.arange(len(y)) // 10)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


def test_parameter_tables_match_the_signatures():
    model = make_catboost()
    names = {
        *inspect.signature(type(model)).parameters,
        *inspect.signature(model.fit).parameters,
    }
    aliases = {alias for group in CATBOOST.aliases.values() for alias in group}
    assert aliases | set(CATBOOST.column_params) <= names
    assert set(CATBOOST.aliases["n_jobs"]) == {n for n in names if "thread" in n}
    assert set(CATBOOST.aliases["random_state"]) == {
        name for name in names if "seed" in name or "_state" in name
    }
    assert {name for name in names if "feature" in name} - {
        *CATBOOST.column_params
    } == {
        "feature_border_type",
        "feature_calcers",
        "gpu_cat_features_storage",
        "sparse_features_conflict_fraction",
    }


@pytest.mark.parametrize("alias", ["random_seed", "random_state"])
def test_members_get_distinct_seeds_under_any_alias(alias, data):
    model = make_bagger(make_catboost(2, **{alias: 1}), 5, n_jobs=2).fit(*data)
    params = [member.get_params() for member in model.estimators_]
    assert len({member_params[alias] for member_params in params}) == 5
    assert {member_params["thread_count"] for member_params in params} == {1}


@pytest.mark.parametrize(
    "params",
    [
        {"auto_class_weights": "Balanced"},
        {"class_weights": [1, 9]},
        {"scale_pos_weight": 9},
        {"loss_function": "Focal:focal_alpha=0.9;focal_gamma=2"},
        {"objective": "Focal:focal_alpha=0.9;focal_gamma=2"},
    ],
    ids=str,
)
def test_rebalancing_parameters_raise_under_a_cost_rule(params, data):
    (name,) = params
    with pytest.raises(ValueError, match=f"already rebalanced.*{name}"):
        iw.MinimumCostClassifier(make_catboost(**params)).fit(*data)


@pytest.mark.parametrize(
    "params",
    [
        {"auto_class_weights": "None"},
        {"class_weights": [2, 2]},
        {"loss_function": "Logloss"},
    ],
    ids=str,
)
def test_neutral_parameters_are_not_rebalancing(params):
    assert list(find_rebalancing(make_catboost(**params))) == []


@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": [-1, 0, 0, 0, 0]},
        {"monotone_constraints": {0: -1}},
        {"feature_weights": [0, 1, 1, 1, 1]},
        {"ignored_features": [0]},
        {"per_float_feature_quantization": ["0:border_count=1"]},
    ],
    ids=str,
)
def test_list_and_dict_parameters_are_preserved(params, data):
    X, y = data
    estimator = make_catboost(**params)
    model = iw.SampleWeightedClassifier(estimator).fit(X, y)
    expected = make_catboost(**params).fit(X, y, sample_weight=iw.sample_weights(y))
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))

    # The calibrator clones the estimator with scikit-learn's `clone`.
    model = make_bagger(CalibratedClassifierCV(estimator, cv=2), 5).fit(X, y)
    member = pickle.loads(pickle.dumps(model)).estimators_[0]
    fitted_params = member.calibrated_classifiers_[0].estimator.get_params()
    assert fitted_params.items() >= params.items()
