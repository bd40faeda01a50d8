"""Groups are not split by the folds of a wrapped calibrator, search or tuner."""

import numpy as np
import pytest
from models import Recorder, make_bagger
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

from imbweight import MinimumCostClassifier, PriorShiftClassifier

CROSS_VALIDATORS = {
    "calibrator": CalibratedClassifierCV,
    "search": lambda estimator, cv: GridSearchCV(
        estimator, {}, cv=cv, error_score="raise"
    ),
    "tuner": TunedThresholdClassifierCV,
}


class GroupCheckingClassifier(Recorder):
    """Asserts that no group (the first column) is in both `fit` and `predict_proba`."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight)

    def predict_proba(self, X):
        assert not set(X[:, 0]) & set(self.X_[:, 0])
        return super().predict_proba(X)


@pytest.mark.parametrize(
    "make_estimator", CROSS_VALIDATORS.values(), ids=CROSS_VALIDATORS
)
@pytest.mark.parametrize("cv", [3, None, GroupKFold(3)], ids=repr)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_inner_folds_do_not_split_groups(
    make_estimator, cv, is_weighted, data, routing, rng
):
    X, y = data
    groups = np.arange(len(y)) % 50
    weights = rng.random(len(y)) if is_weighted else None
    model = MinimumCostClassifier(
        make_pipeline(make_estimator(GroupCheckingClassifier(), cv=cv))
    )
    step = model.fit(np.c_[groups, X], y, weights, groups).estimator_[-1]
    assert repr(step.cv) == repr(cv)
    if hasattr(step, "calibrated_classifiers_"):
        step = step.calibrated_classifiers_[0]
    fitted = next(
        vars(step)[name]
        for name in ("best_estimator_", "estimator_", "estimator")
        if name in vars(step)
    )
    assert (fitted.weights_ is not None) == is_weighted


@pytest.mark.slow
@pytest.mark.parametrize("name", ["search", "tuner"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_groups_reach_a_nested_bagger(name, is_weighted, data, routing, rng):
    X, y = data
    fit_params = {"groups": np.arange(len(y)) // 10}
    fit_params["sample_weight"] = rng.random(len(y)) if is_weighted else None
    step = (
        PriorShiftClassifier(CROSS_VALIDATORS[name](make_bagger(), cv=2))
        .fit(X, y, **fit_params)
        .estimator_
    )
    inner = getattr(step, "best_estimator_", None) or step.estimator_
    assert_array_equal(
        inner.predict_proba(X), make_bagger().fit(X, y, **fit_params).predict_proba(X)
    )


def test_nested_folds_that_would_split_groups_raise(data):
    vote = VotingClassifier([("a", CalibratedClassifierCV(cv=3))], voting="soft")
    with pytest.raises(ValueError, match="would split groups"):
        MinimumCostClassifier(vote).fit(*data, groups=np.arange(1500) // 10)
