"""Parameter aliases and outputs of third-party estimators."""

from inspect import signature

import numpy as np
import pytest
from known_models import draw_logistic, draw_three_classes
from lightgbm import LGBMClassifier
from lightgbm.basic import _ConfigAliases
from models import WRAPPERS, make_bagger
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import ComplementNB
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import imbweight as iw
from imbweight._meta import (
    LIGHTGBM,
    XGBOOST,
    find_column_parameter,
    find_rebalancing,
    get_param,
    threads,
)
from imbweight._meta.rebalancing import _REBALANCING_PREDICATES

BALANCED = LogisticRegression(class_weight="balanced")


def test_lightgbm_aliases_match_its_parameter_list():
    published = _ConfigAliases._get_all_param_aliases()
    alias_groups = [set(aliases) for aliases in published.values()]
    for aliases in LIGHTGBM.aliases.values():
        assert set(aliases) in alias_groups
    # A parameter that is inspected must be listed with all of its aliases.
    inspected = {*LIGHTGBM.column_params, *_REBALANCING_PREDICATES, "max_depth"}
    for name in inspected & published.keys():
        assert set(LIGHTGBM.aliases.get(name, [name])) == set(published[name])


def test_xgboost_column_parameters_match_its_parameter_list():
    # Before XGBoost 3, `feature_weights` is only a parameter of fit.
    names = {*XGBClassifier().get_params(), *signature(XGBClassifier.fit).parameters}
    expected = {name for name in names if "feature" in name or "constraints" in name}
    assert set(XGBOOST.column_params) == expected


def test_get_param_resolves_aliases():
    assert get_param(LGBMClassifier(linear_trees=True), "linear_tree")
    assert get_param(LGBMClassifier(), "linear_tree") is None
    assert get_param(LogisticRegression(C=2), "C") == 2


@pytest.mark.parametrize(
    ("estimator", "fit_params", "expected"),
    [
        (LGBMClassifier(cat_feature=[0]), {}, "cat_feature"),
        (LGBMClassifier(mc=[1, 0]), {}, "mc"),
        (LGBMClassifier(max_bin_by_feature=[2, 9]), {}, "max_bin_by_feature"),
        (LGBMClassifier(), {"m__categorical_feature": [0]}, "categorical_feature"),
        (LGBMClassifier(), {"categorical_feature": "auto"}, None),
        (XGBClassifier(feature_weights=np.ones(2)), {}, "feature_weights"),
        (XGBClassifier(), {}, None),
        (HistGradientBoostingClassifier(interaction_cst=[{0}]), {}, "interaction_cst"),
        (HistGradientBoostingClassifier(interaction_cst="pairwise"), {}, None),
    ],
)
def test_find_column_parameter(estimator, fit_params, expected):
    assert find_column_parameter(Pipeline([("m", estimator)]), fit_params) == expected


@pytest.mark.parametrize(
    ("estimator", "seed_name", "thread_name"),
    [
        (XGBClassifier(n_estimators=2, seed=1, nthread=64), "seed", "nthread"),
        (
            LGBMClassifier(n_estimators=2, seed=1, num_threads=0, verbose=-1),
            "seed",
            "num_threads",
        ),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_member_seeds_and_threads_use_the_users_aliases(
    estimator, seed_name, thread_name, data
):
    with threadpool_limits(1):
        model = make_bagger(estimator, 5, n_jobs=2).fit(*data)
    params = [member.get_params() for member in model.estimators_]
    assert len({member_params[seed_name] for member_params in params}) == 5
    assert {member_params[thread_name] for member_params in params} == {1}


@pytest.mark.parametrize(("outer_limit", "expected"), [(1, 1), (2, 2), (8, 4)])
def test_threads_per_worker_respect_an_outer_limit(outer_limit, expected, monkeypatch):
    monkeypatch.setattr(threads, "cpu_count", lambda: 8)
    with threadpool_limits(outer_limit):
        assert threads.compute_threads_per_worker(2) == expected


def test_booster_thread_count_respects_an_outer_limit():
    with threadpool_limits(1):
        assert threads.get_thread_count(XGBClassifier()) == 1
        assert threads.get_thread_count(LGBMClassifier(num_threads=3)) == 3


def compute_logistic_gradients(y, margin):
    return expit(margin) - y, expit(margin) * expit(-margin)


@pytest.mark.filterwarnings("ignore:.*logitraw")
def test_raw_objective_is_calibrated_or_rejected():
    estimator = XGBClassifier(objective="binary:logitraw", n_estimators=10, max_depth=2)
    X, y, _ = draw_logistic(0)
    X_new, _, true_proba = draw_logistic(1)
    risk = make_bagger(estimator).fit(X, y).predict_proba(X_new)[:, 1]
    assert risk.mean() == pytest.approx(true_proba[:, 1].mean(), rel=0.12)
    for name in "cost", "threshold", "shift":
        with pytest.raises(ValueError, match="not probabilities"):
            WRAPPERS[name](estimator).fit(X, y)


@pytest.mark.filterwarnings("ignore:Cannot compute class probabilities")
def test_margins_from_predict_proba_are_calibrated_or_rejected():
    estimator = LGBMClassifier(
        objective=compute_logistic_gradients,
        n_estimators=20,
        num_leaves=4,
        n_jobs=1,
        verbose=-1,
    )
    X, y, _ = draw_logistic(0)
    X_new, _, true_proba = draw_logistic(1)
    risk = make_bagger(estimator).fit(X, y).predict_proba(X_new)[:, 1]
    assert risk.mean() == pytest.approx(true_proba[:, 1].mean(), rel=0.12)
    for name in "weighted", "cost", "threshold", "shift":
        with pytest.raises(ValueError, match="not probabilities"):
            WRAPPERS[name](estimator).fit(X, y).predict_proba(X_new)
    with pytest.raises(ValueError, match="requires calibration='oob'"):
        make_bagger(estimator, calibration="rate").fit(X, y)


@pytest.mark.parametrize("wrap", [make_bagger, iw.SampleWeightedClassifier])
def test_one_vs_one_scores_are_converted_to_one_vs_rest(wrap):
    X, y, _ = draw_three_classes(0)
    method = "predict_proba" if wrap is make_bagger else "decision_function"
    scores = {}
    for shape in "ovo", "ovr":
        model = wrap(SVC(decision_function_shape=shape)).fit(X[:900], y[:900])
        scores[shape] = getattr(model, method)(X[:99])
    assert_allclose(scores["ovo"], scores["ovr"])


def test_eval_set_is_encoded_for_a_pipeline_in_a_search(data):
    X, y = data
    booster = XGBClassifier(n_estimators=50, max_depth=2, early_stopping_rounds=5)
    search = GridSearchCV(Pipeline([("m", booster)]), {}, cv=2)
    best_iterations = [
        iw.MinimumCostClassifier(search)
        .fit(X[:999], labels[:999], m__eval_set=[(X[999:], labels[999:])], m__verbose=0)
        .estimator_.best_estimator_[-1]
        .best_iteration
        for labels in (y, y + 1)
    ]
    assert best_iterations[0] == best_iterations[1] > 3


@pytest.mark.skipif(
    not has_fit_parameter(LGBMClassifier(), "eval_y"), reason="requires a newer library"
)
def test_class_weight_is_relabelled_with_eval_y(data):
    X, y = data
    y = y + 1
    estimator = LGBMClassifier(
        n_estimators=5, class_weight={1: 1, 2: 9}, n_jobs=1, verbose=-1
    )
    model = iw.TargetThresholdClassifier(estimator, cv=2).fit(X, y, eval_X=X, eval_y=y)
    assert_allclose(model.predict_proba(X), estimator.fit(X, y).predict_proba(X))


def test_histogram_boosting_members_stop_early_with_x_val():
    X, y, _ = draw_logistic(0)
    X_val, y_val, _ = draw_logistic(1, n_rows=2000)
    model = make_bagger(HistGradientBoostingClassifier(), 5).fit(
        X, y, X_val=X_val, y_val=y_val
    )
    assert max(member.n_iter_ for member in model.estimators_) < 100


@pytest.mark.parametrize(
    "estimator",
    [
        CalibratedClassifierCV(iw.SampleWeightedClassifier(), method="temperature"),
        LGBMClassifier(neg_subsample=0.1),
        LGBMClassifier(pos_sub_row=0.5),
        ComplementNB(),
        StackingClassifier([("a", LogisticRegression())], BALANCED),
    ],
    ids=type,
)
def test_indirect_rebalancing_raises(estimator, data):
    for wrapper in iw.MinimumCostClassifier, iw.PriorShiftClassifier:
        with pytest.raises(ValueError, match="already rebalanced"):
            wrapper(estimator).fit(*data)


def test_scale_pos_weight_is_detected_in_a_loaded_xgboost_model(data, tmp_path):
    for weight in 1, 9:
        XGBClassifier(n_estimators=2, scale_pos_weight=weight).fit(
            *data
        ).get_booster().save_model(tmp_path / "model.json")
        loaded = XGBClassifier()
        loaded.load_model(tmp_path / "model.json")
        assert any(find_rebalancing(FrozenEstimator(loaded))) == (weight == 9)
        assert not any(find_rebalancing(loaded))


@pytest.mark.parametrize(
    "estimator",
    [
        NearestCentroid(priors="empirical"),
        StackingClassifier([("a", BALANCED)]),
        StackingClassifier([("a", BALANCED)], LogisticRegression()),
    ],
    ids=type,
)
def test_neutral_parameters_are_not_rebalancing(estimator):
    assert list(find_rebalancing(estimator)) == []
