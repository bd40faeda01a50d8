import pytest
from models import BY_LAST_COLUMN
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    SampleWeightedClassifier,
)


def test_shift_matches_bayes_rule_without_refit(data):
    X, y = data
    model = PriorShiftClassifier(LogisticRegression()).fit(X, y)
    source_risk = model.estimator_.predict_proba(X)[:, 1]
    assert_allclose(model.predict_proba(X)[:, 1], source_risk)
    for params, odds_ratio in [
        ({"target_prior": {1: 0.2, 0: 0.8}}, 0.25 * (1 - y.mean()) / y.mean()),
        ({"source_prior": {0: 0.5, 1: 0.5}}, 0.25),
        ({"target_prior": None, "sampling_rates": {0: 0.1}}, 0.1),
    ]:
        risk = model.set_params(**params).predict_proba(X)[:, 1]
        assert_allclose(risk / (1 - risk), odds_ratio * source_risk / (1 - source_risk))
        assert_array_equal(model.predict(X), risk > 0.5)


@pytest.mark.filterwarnings("ignore:predict will ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        BY_LAST_COLUMN,
        VotingClassifier([("a", BY_LAST_COLUMN)], voting="soft"),
        make_pipeline(BY_LAST_COLUMN),
        MinimumCostClassifier(BY_LAST_COLUMN),
        PriorShiftClassifier(LogisticRegression(), sampling_rates={0: 0.1}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_unknown_source_prior_raises(estimator, data):
    model = PriorShiftClassifier(estimator, target_prior={0: 0.5, 1: 0.5})
    with pytest.raises(ValueError, match="requires source_prior"):
        model.fit(*data)
    model.set_params(source_prior=model.target_prior).fit(*data)
    assert_allclose(
        model.predict_proba(data[0]), model.estimator_.predict_proba(data[0])
    )


def test_rebalancing_raises_if_source_prior_is_unused(data):
    uniform_prior = {0: 0.5, 1: 0.5}
    model = PriorShiftClassifier(SampleWeightedClassifier(), source_prior=uniform_prior)
    with pytest.raises(ValueError, match="calibrate first"):
        MinimumCostClassifier(model).fit(*data)
    with pytest.raises(ValueError, match="calibrate first"):
        model.set_params(sampling_rates={0: 0.5}).fit(*data)
