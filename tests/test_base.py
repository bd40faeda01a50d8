"""Behavior that every meta-estimator inherits from the base classes."""

import numpy as np
import pytest
from known_models import draw_payments
from models import WRAPPERS, Recorder, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    SampleWeightedClassifier,
    TargetThresholdClassifier,
    scheme_grid,
)

PROBABILITY_WRAPPERS = [
    MinimumCostClassifier,
    TargetThresholdClassifier,
    PriorShiftClassifier,
]
REBALANCED = {
    "weighted": SampleWeightedClassifier(),
    "uncalibrated": make_bagger(calibration="none"),
    "booster weights": make_pipeline(
        StandardScaler(), XGBClassifier(scale_pos_weight=9)
    ),
    "search": GridSearchCV(
        SampleWeightedClassifier(scheme="none"), {"scheme": ["ins"]}
    ),
    "wrapped": TargetThresholdClassifier(SampleWeightedClassifier()),
}


def assert_rejected_as_rebalanced(wrapper, estimator, data):
    for candidate in estimator, FrozenEstimator(clone(estimator).fit(*data)):
        with pytest.raises(ValueError, match="calibrate first"):
            wrapper(candidate).fit(*data)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MinimumCostClassifier(None, costs=costs), message)
        for costs, message in [
            ("equal", "'balanced'"),
            ([1, 20], "shape"),
            (np.ones((3, 3)), "shape"),
            ({1: -1}, "negative"),
            ({1: np.nan}, "finite"),
            ({"fraud": 20}, "unknown labels"),
            (np.zeros((2, 2)), "costs the same"),
        ]
    ]
    + [
        (PriorShiftClassifier(None, **params), message)
        for params, message in [
            ({"target_prior": {0: 0.5, 1: 0.6}}, "sum to 1"),
            ({"target_prior": {0: 1.5, 1: -0.5}}, "positive"),
            ({"target_prior": {0: 0.5, 2: 0.5}}, "unknown labels"),
            ({"target_prior": {1: 1.0}}, "every class"),
            ({"target_prior": [0.5, 0.5]}, "dict"),
            ({"source_prior": {0: 0.5, 1: 0.6}}, "source_prior must sum"),
            ({"sampling_rates": {0: 0}}, "positive"),
            ({"sampling_rates": {0: 1}, "target_prior": {0: 0.5, 1: 0.5}}, "not both"),
        ]
    ]
    + [
        (TargetThresholdClassifier(None, **params), message)
        for params, message in [
            ({"metric": "f1"}, "metric"),
            ({"target": 80}, "target"),
            ({"pos_label": "1"}, "unknown labels"),
        ]
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_parameters_raise_before_fitting(model, message, data):
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(estimator=LogisticRegression(max_iter=-1)).fit(*data)


@pytest.mark.parametrize("wrapper", PROBABILITY_WRAPPERS)
def test_estimator_without_predict_proba_raises(wrapper, data):
    with pytest.raises(TypeError, match="predict_proba"):
        wrapper(LinearSVC()).fit(*data)


@pytest.mark.parametrize("wrapper", [MinimumCostClassifier, PriorShiftClassifier])
@pytest.mark.parametrize("estimator", REBALANCED.values(), ids=REBALANCED)
def test_rebalanced_probabilities_raise(wrapper, estimator, data):
    assert_rejected_as_rebalanced(wrapper, estimator, data)


@pytest.mark.requires("imblearn")
@pytest.mark.parametrize("wrapper", [MinimumCostClassifier, PriorShiftClassifier])
def test_resampled_probabilities_raise(wrapper, data):
    from imblearn.ensemble import BalancedBaggingClassifier
    from imblearn.pipeline import make_pipeline as make_sampling_pipeline
    from imblearn.under_sampling import RandomUnderSampler

    pipeline = make_sampling_pipeline(RandomUnderSampler(), CalibratedClassifierCV())
    for estimator in BalancedBaggingClassifier(), pipeline:
        assert_rejected_as_rebalanced(wrapper, estimator, data)


@pytest.mark.parametrize("rule", PROBABILITY_WRAPPERS[:2])
def test_decision_rule_must_be_outermost(rule, data):
    estimator = make_pipeline(StandardScaler(), rule(LogisticRegression()))
    for wrap in SampleWeightedClassifier, make_bagger:
        with pytest.raises(ValueError, match="outermost"):
            wrap(estimator).fit(*data)
    with pytest.warns(UserWarning, match="ignore the decision rule"):
        PriorShiftClassifier(estimator).fit(*data)


@pytest.mark.parametrize("wrapper", [MinimumCostClassifier, make_bagger])
def test_stacking_classifier_with_default_final_estimator_is_accepted(wrapper, data):
    X, y = data
    model = wrapper(StackingClassifier([("a", LogisticRegression())], cv=2)).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


def test_recalibrated_probabilities_are_accepted(data):
    X, y = data
    prior = {0: 1 - y.mean(), 1: y.mean()}
    grid = scheme_grid(y)
    search = GridSearchCV(SampleWeightedClassifier(), grid, scoring="neg_log_loss")
    for estimator in (
        CalibratedClassifierCV(SampleWeightedClassifier()),
        SampleWeightedClassifier(scheme="none"),
        FrozenEstimator(search.fit(X, y)),
        PriorShiftClassifier(
            SampleWeightedClassifier(),
            source_prior={0: 0.5, 1: 0.5},
            target_prior=prior,
        ),
    ):
        risk = MinimumCostClassifier(estimator).fit(X, y).predict_proba(X)[:, 1]
        assert risk.mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize("wrapper", PROBABILITY_WRAPPERS)
def test_sample_weight_is_passed_to_estimator(wrapper, data, routing, rng):
    weights = rng.random(len(data[1]))
    model = wrapper(make_pipeline(StandardScaler(), Recorder())).fit(*data, weights)
    assert_array_equal(model.estimator_[-1].weights_, weights)


@pytest.mark.parametrize(
    ("wrapper", "name", "values"),
    [
        (MinimumCostClassifier, "costs", [{1: 1}, {1: 20}]),
        (TargetThresholdClassifier, "target", [0.2, 0.9]),
        (PriorShiftClassifier, "sampling_rates", [{0: 0.1}, {1: 0.1}]),
    ],
)
def test_parameters_are_searchable_in_pipeline(wrapper, name, values, data):
    pipeline = make_pipeline(StandardScaler(), wrapper(make_bagger()))
    key = f"{wrapper.__name__.lower()}__{name}"
    search = GridSearchCV(pipeline, {key: values}, scoring="recall", cv=2).fit(*data)
    assert search.best_params_ == {key: values[1]}


@pytest.mark.parametrize(
    "rule",
    [
        TargetThresholdClassifier(LogisticRegression(), target=0.8),
        MinimumCostClassifier(LogisticRegression()),
    ],
    ids=type,
)
def test_decision_rule_applies_inside_one_vs_rest(rule, data):
    X, y = data
    labels = np.c_[y, 1 - y]
    expected = [clone(rule).fit(X, column).predict(X) for column in labels.T]
    assert_array_equal(OneVsRestClassifier(rule).fit(X, labels).predict(X).T, expected)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_log_probabilities_and_feature_selection(wrap, data):
    X, y = data
    model = wrap(LogisticRegression()).fit(X, y)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert not hasattr(model, "feature_importances_")
    for estimator in (
        LogisticRegression(),
        DecisionTreeClassifier(max_depth=3, random_state=0),
    ):
        selector = SelectFromModel(
            wrap(estimator), threshold=-np.inf, max_features=2
        ).fit(X, y)
        assert_array_equal(selector.get_support(indices=True), [0, 1])
    assert (
        RFECV(wrap(LogisticRegression()), cv=2, scoring="roc_auc").fit(X, y).support_[0]
    )


@pytest.mark.parametrize(
    "wrap", [lambda m: m, make_pipeline, CalibratedClassifierCV], ids=range(3)
)
def test_warnings_are_attributed_to_caller(wrap, data):
    with pytest.warns(UserWarning, match="ignore the decision rule") as warning_records:
        wrap(PriorShiftClassifier(MinimumCostClassifier(LogisticRegression()))).fit(
            *data
        )
    assert {warning.filename for warning in warning_records} == {__file__}


def test_default_tree_parameters_can_be_set_without_losing_other_defaults():
    X, y, _ = draw_payments(0, 1500)
    model = clone(make_bagger().set_params(estimator__max_depth=2)).fit(X, y)
    assert model.get_params()["estimator__max_depth"] == 2
    assert {member.get_depth() for member in model.estimators_} <= {1, 2}
    assert model.encoder_.kinds_["shop"] == "category"
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        make_bagger().set_params(estimator__depth=2)


def test_fitted_attributes_are_read_only(data):
    model = make_bagger().fit(*data)
    with pytest.raises(ValueError, match="read-only"):
        model.calibration_slope_[0] = 2
    with pytest.raises(AttributeError):
        model.estimators_ = model.estimators_[:5]
    assert not hasattr(model, "oob_roc_auc_")
    assert not hasattr(clone(model), "estimators_")
