"""Weights and groups are routed once through every wrapper and composite estimator."""

import numpy as np
import pytest
from models import Recorder, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    SampleWeightedClassifier,
    TargetThresholdClassifier,
)

WRAPPERS = {
    "weighted": lambda estimator: SampleWeightedClassifier(estimator, scheme="none"),
    "cost": MinimumCostClassifier,
    "threshold": lambda estimator: TargetThresholdClassifier(estimator, cv=2),
    "shift": PriorShiftClassifier,
}
COMPOSITES = {
    "identity": lambda model: model,
    "pipeline": lambda model: make_pipeline(FunctionTransformer(), model),
    "vote": lambda model: VotingClassifier([("a", model)], voting="soft"),
    "pipeline and vote": lambda model: make_pipeline(
        VotingClassifier([("a", make_pipeline(model))], voting="soft")
    ),
    "wrapper": lambda model: make_pipeline(PriorShiftClassifier(model)),
}


@pytest.mark.slow
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("compose", COMPOSITES.values(), ids=COMPOSITES)
@pytest.mark.parametrize("names", ["sample_weight", "groups", "sample_weight groups"])
def test_nested_bagger_equals_standalone_bagger(wrap, compose, names, data, routing):
    X, y = data
    metadata = {"sample_weight": np.where(y, 1, 10), "groups": np.arange(len(y)) // 10}
    params = {name: metadata[name] for name in names.split()}
    expected = make_bagger(n_estimators=5).fit(X, y, **params).predict_proba(X)
    model = wrap(compose(make_bagger(n_estimators=5))).fit(X, y, **params)
    assert_allclose(model.predict_proba(X), expected)


def test_weights_reach_a_pipeline_inside_a_search(data, routing, rng):
    weights = rng.random(len(data[1]))
    search = GridSearchCV(make_pipeline(StandardScaler(), Recorder()), {}, cv=2)
    fitted = MinimumCostClassifier(search).fit(*data, weights).estimator_
    assert_array_equal(fitted.best_estimator_[-1].weights_, weights)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        MinimumCostClassifier(GridSearchCV(KNeighborsClassifier(), {})).fit(
            *data, weights
        )


def test_unroutable_groups_raise(data):
    X, y = data
    estimator = make_pipeline(StandardScaler(), COMPOSITES["vote"](make_bagger()))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        MinimumCostClassifier(estimator).fit(
            X, y, groups=y, standardscaler__sample_weight=y
        )


def test_weights_reach_a_scikit_learn_estimator_inside_a_search(data, routing, rng):
    X, y = data
    weights = rng.random(len(y))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {}, cv=2, scoring="neg_log_loss")
    fitted = MinimumCostClassifier(search).fit(X, y, weights).estimator_
    expected = LogisticRegression().fit(StandardScaler().fit_transform(X), y, weights)
    assert_allclose(fitted.best_estimator_[-1].coef_, expected.coef_)
