"""Decision rules and report intervals on new rows, against known posteriors."""

from contextlib import suppress

import numpy as np
import pytest
from known_models import draw_bursts, draw_logistic
from models import BY_LAST_COLUMN, make_bagger
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    TargetThresholdClassifier,
    calibration_report,
    estimate_prior,
)

pytestmark = pytest.mark.slow
TARGETS = {"recall": 0.8, "precision": 0.3, "alert_rate": 0.03, "specificity": 0.95}
CALIBRATED_VALUES = {"slope": 1, "intercept": 0, "predicted_over_observed": 1}


def draw_imbalanced_data(seed, scale=1):
    """Return X, y and the posterior of `scale` * 100,000 rows with 0.5% positives."""
    return draw_logistic(seed, scale, n_rows=100_000, intercept=-6.95)


def draw_binormal_data(n_events, seed):
    """Return one feature, N(-0.5, 1) for 5% positives and N(-2.5, 1) for negatives."""
    rng = np.random.default_rng(seed)
    y = rng.random(20 * n_events) < 0.05
    return (rng.normal(size=len(y)) + 2 * y)[:, None] - 2.5, y


def compute_population_metric(model):
    """Return the exact `metric` of a rule around `BY_LAST_COLUMN` on binormal data."""
    cutoff = np.arctanh(2 * model.threshold_ - 1) + 2.5
    true_positives = 0.05 * norm.sf(cutoff - 2)
    false_positives = 0.95 * norm.sf(cutoff)
    return {
        "recall": true_positives / 0.05,
        "precision": true_positives / (true_positives + false_positives),
        "alert_rate": true_positives + false_positives,
        "specificity": 1 - false_positives / 0.95,
    }[model.metric]


def compute_coverage_flags(report):
    """Return whether each interval contains the value for calibrated probabilities."""
    row = report.iloc[1]
    return [
        row[f"{name}_low"] < value < row[f"{name}_high"]
        for name, value in CALIBRATED_VALUES.items()
    ]


class UnstableInterceptClassifier(LogisticRegression):
    """A logistic regression whose calibration depends on the number of rows."""

    def fit(self, X, y):
        super().fit(X, y)
        self.intercept_ += len(X) % 7 - 3
        return self


@pytest.fixture(scope="module")
def holdout_data():
    return draw_imbalanced_data(1, scale=3)


def test_cost_is_close_to_bayes_risk(holdout_data):
    X, y, _ = draw_imbalanced_data(0)
    X_test, _, posterior = holdout_data
    model = FrozenEstimator(make_bagger(n_estimators=100).fit(X, y))
    rule = MinimumCostClassifier(model, costs={1: 20}).fit(X, y)
    expected_costs = posterior @ np.array([[0, 1], [20, 0]])
    cost = np.choose(rule.predict(X_test), expected_costs.T).mean()
    assert cost < 1.03 * expected_costs.min(axis=1).mean()


def test_cost_per_row_is_close_to_bayes_risk(holdout_data):
    def compute_amount(X):
        return np.exp(3 + X[:, 3])

    X, y, _ = draw_imbalanced_data(2)
    X_test, _, posterior = holdout_data
    costs = {1: compute_amount, 0: 2}
    rule = MinimumCostClassifier(make_bagger(LogisticRegression()), costs=costs).fit(
        X, y
    )
    expected_costs = np.c_[
        posterior[:, 1] * compute_amount(X_test), posterior[:, 0] * 2
    ]
    cost = np.choose(rule.predict(X_test), expected_costs.T).mean()
    assert cost < 1.01 * expected_costs.min(axis=1).mean()


@pytest.mark.parametrize(
    ("metric", "target", "low", "high"),
    [("recall", 0.8, 0.76, 0.85), ("alert_rate", 0.002, 0.0016, 0.0024)],
)
def test_target_holds_on_new_rows(metric, target, low, high, holdout_data):
    X_test, _, posterior = holdout_data
    rule = TargetThresholdClassifier(
        make_bagger(n_estimators=100), metric=metric, target=target
    )
    weights = posterior[:, 1] if metric == "recall" else None
    # A mean over training sets; benchmarks/decisions.py measures the range.
    predictions = [
        rule.fit(*draw_imbalanced_data(seed)[:2]).predict(X_test)
        for seed in range(2, 6)
    ]
    assert low < np.average(np.mean(predictions, axis=0), weights=weights) < high


def test_prior_shift_to_eightfold_prevalence(holdout_data, rng):
    X_test, y_test, _ = holdout_data
    prevalence = 8 * y_test.mean()
    negative_rate = (1 - prevalence) / (8 - prevalence)
    X_shifted = X_test[(y_test == 1) | (rng.random(len(y_test)) < negative_rate)]
    target_prior = {0: 1 - prevalence, 1: prevalence}
    estimates = []
    for seed in range(2, 6):
        model = PriorShiftClassifier(
            make_bagger(n_estimators=100), target_prior=target_prior
        )
        model.fit(*draw_imbalanced_data(seed)[:2])
        mean_risk = model.predict_proba(X_shifted)[:, 1].mean()
        assert mean_risk == pytest.approx(prevalence, rel=0.1)
        proba = model.estimator_.predict_proba(X_shifted)
        reference = model.estimator_.predict_proba(X_test)
        estimates.append(estimate_prior(proba, reference)[1])
    # The estimate amplifies calibration error; benchmarks/decisions.py has its range.
    assert np.mean(estimates) == pytest.approx(prevalence, rel=0.15)


@pytest.mark.parametrize("metric", TARGETS)
def test_frozen_estimator_meets_target_on_average_and_with_confidence(metric):
    sign = -1 if metric == "alert_rate" else 1
    target = TARGETS[metric]
    rule = TargetThresholdClassifier(BY_LAST_COLUMN, metric=metric, target=target)
    datasets = [draw_binormal_data(100, seed) for seed in range(200)]
    rules = [clone(rule).fit(X, y) for X, y in datasets]
    actual = np.array([compute_population_metric(fitted) for fitted in rules])
    margin = 3 * actual.std() / len(actual) ** 0.5
    assert -margin < sign * (actual.mean() - target) < 0.05 * target + margin
    estimated = np.mean([fitted.achieved_[metric] for fitted in rules])
    assert estimated == pytest.approx(actual.mean(), rel=0.03)

    rule.set_params(confidence=0.9)
    actual = np.array([compute_population_metric(rule.fit(X, y)) for X, y in datasets])
    # Over 200 draws, a fraction of 0.9 has a standard error of 0.02.
    assert 0.86 <= np.mean(sign * actual >= sign * target) < 1


@pytest.mark.parametrize("metric", TARGETS)
def test_duplicates_within_groups_do_not_change_threshold(metric):
    X, y = draw_binormal_data(60, 0)
    rule = TargetThresholdClassifier(
        BY_LAST_COLUMN, metric=metric, target=TARGETS[metric], confidence=0.9
    )
    expected = rule.fit(X, y).threshold_
    indices = np.arange(len(y)).repeat(10)
    rule.fit(X[indices], y[indices], groups=indices)
    tolerance = 0.2 if metric == "precision" else 1e-9
    assert rule.threshold_ == pytest.approx(expected, rel=tolerance)


def test_separable_classes_are_classified_correctly():
    def draw_separable_data(n_rows, seed):
        rng = np.random.default_rng(seed)
        y = rng.random(n_rows) < 0.02
        return rng.normal(size=(n_rows, 5)) + np.outer(y, [12, 0, 0, 0, 0]), y

    X_test, y_test = draw_separable_data(20_000, 9)
    rule = TargetThresholdClassifier(make_bagger(n_estimators=100))
    rule.fit(*draw_separable_data(5000, 0))
    assert np.mean(rule.predict(X_test) == y_test) > 0.9995
    assert rule.achieved_["recall"] > 0.97


def test_precision_target_raises_for_uninformative_scores():
    # With X reversed, the population precision is 0.05 at every threshold.
    rule = TargetThresholdClassifier(BY_LAST_COLUMN, metric="precision", target=0.3)
    n_accepted = 0
    for seed in range(100):
        X, y = draw_binormal_data(100, seed)
        with suppress(ValueError):
            rule.fit(X[::-1], y)
            n_accepted += 1
    assert n_accepted <= 2


@pytest.mark.parametrize("seed", range(10, 13))
@pytest.mark.parametrize(
    "estimator",
    [UnstableInterceptClassifier(), make_bagger(n_estimators=100)],
    ids=type,
)
def test_alert_rate_holds_after_refit(estimator, seed, holdout_data):
    rule = TargetThresholdClassifier(estimator, metric="alert_rate", target=0.002)
    rule.fit(*draw_imbalanced_data(seed)[:2])
    assert 0.0015 < rule.predict(holdout_data[0]).mean() < 0.0025


@pytest.mark.parametrize("cluster_size", [1, 10])
def test_report_interval_coverage(cluster_size):
    groups = np.arange(1000).repeat(cluster_size)
    is_covered = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        cluster_effects = 1.2 * rng.normal(size=1000)[groups]
        risk = expit(cluster_effects + 0.3 * rng.normal(size=len(groups)) - 3.6)
        # The risks are calibrated, but the labels of a cluster are correlated.
        y = rng.random(1000)[groups] < risk
        report = calibration_report(
            y, risk, groups=groups if cluster_size > 1 else None
        )
        is_covered.append(compute_coverage_flags(report))
    # Over 300 draws, a coverage of 0.95 has a standard error of 0.013.
    assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.035)


def test_report_interval_coverage_with_subsampled_negatives():
    is_covered = []
    for seed in range(300):
        _, y, posterior = draw_logistic(seed, n_rows=20_000, intercept=-7)
        mask = (y == 1) | (np.arange(len(y)) % 20 == 0)
        weights = np.where(y[mask], 1, 20)
        report = calibration_report(y[mask], posterior[mask], sample_weight=weights)
        is_covered.append(compute_coverage_flags(report))
    # Over 300 draws, a coverage of 0.95 has a standard error of 0.013.
    assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.035)


@pytest.mark.parametrize(("metric", "target"), [("recall", 0.7), ("alert_rate", 0.05)])
def test_confidence_holds_in_later_period_with_bursts(metric, target):
    rule = TargetThresholdClassifier(
        make_bagger(), metric=metric, target=target, confidence=0.9
    )
    is_met = []
    for seed in range(20):
        X, y, _ = draw_bursts(seed, 0, 30)
        X_later, _, later_risk = draw_bursts(seed, 30, 60)
        with suppress(ValueError):
            is_alert = rule.fit(X, y).predict(X_later)
            if metric == "recall":
                is_met.append(np.average(is_alert, weights=later_risk) >= target)
            else:
                is_met.append(is_alert.mean() <= target)
    assert len(is_met) >= 15
    # Over 20 draws, a fraction of 0.88 has a standard error of 0.07.
    assert np.mean(is_met) >= 0.75
