import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_models import draw_logistic
from models import BY_LAST_COLUMN, Recorder, prepend_row_indices
from numpy.testing import assert_array_equal
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import (
    GroupKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from imbweight import TargetThresholdClassifier


def test_default_pos_label_is_minority_class(data):
    X, y = data
    model = TargetThresholdClassifier(LogisticRegression()).fit(
        X, np.where(y, "bad", "good")
    )
    assert model.pos_label_ == "bad"
    assert np.mean(model.predict(X[y == 1]) == "bad") == pytest.approx(0.9, abs=0.02)


def test_integer_cv_does_not_split_groups(data):
    class GroupLeakageChecker(Recorder):
        def predict_proba(self, X):
            # Training rows are scored too, to compare the model with the refitted one.
            is_new = ~np.isin(X[:, 0], self.X_[:, 0])
            assert not set(X[is_new, 0] % 50) & set(self.groups_)
            return super().predict_proba(X)

    X, y = data
    model = TargetThresholdClassifier(GroupLeakageChecker()).fit(
        prepend_row_indices(X), y, groups=np.arange(1500) % 50
    )
    assert model.achieved_["recall"] >= 0.9


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    "cv",
    [
        StratifiedKFold(3),
        GroupKFold(3),
        TimeSeriesSplit(3),
        ShuffleSplit(3, random_state=0),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_splitter_is_used_and_groups_are_routed(cv, data, routing):
    X, y = data
    groups = np.arange(len(y)) // 10
    folds = list(cv.split(X, y, groups))
    scores = np.concatenate(
        [BY_LAST_COLUMN.predict_proba(X[test][y[test] == 1])[:, 1] for _, test in folds]
    )
    model = TargetThresholdClassifier(make_pipeline(Recorder()), target=0.5, cv=cv)
    if routing:
        model.estimator[0].set_fit_request(groups=True)
    model.fit(X, y, groups=groups)
    assert 0.5 <= np.mean(scores >= model.threshold_) < 0.55
    assert_array_equal(model.estimator_[0].groups_, groups)


@pytest.mark.filterwarnings("ignore:.*too few to meet")
@given(
    seed=st.integers(0, 10**6),
    metric=st.sampled_from(["recall", "specificity", "alert_rate"]),
    target=st.sampled_from([0.25, 0.5, 0.8]),
    confidence=st.sampled_from([None, 0.8]),
)
def test_threshold_matches_brute_force_with_ties(seed, metric, target, confidence):
    rng = np.random.default_rng(seed)
    X = rng.integers(-8, 8, size=(150, 1)) / 8
    y = (rng.random(150) < (X[:, 0] + 1) / 3).astype(int)
    risk = BY_LAST_COLUMN.predict_proba(X)[:, 1]

    def meets_target(threshold):
        trials = {
            "recall": risk[y == 1] >= threshold,
            "specificity": risk[y == 0] < threshold,
            "alert_rate": risk < threshold,
        }[metric]
        min_rate = 1 - target if metric == "alert_rate" else target
        if confidence is None:
            return trials.sum() / (len(trials) + 1) >= min_rate - 1e-12
        return binom.sf(trials.sum() - 1, len(trials), min_rate) <= 1 - confidence

    valid_thresholds = [
        threshold for threshold in np.unique(risk) if meets_target(threshold)
    ]
    expected = min(valid_thresholds)
    if metric == "recall":
        expected = max(
            valid_thresholds,
            key=lambda threshold: (-np.sum(risk[y == 0] >= threshold), -threshold),
        )
    model = TargetThresholdClassifier(
        BY_LAST_COLUMN, metric=metric, target=target, confidence=confidence
    ).fit(X, y)
    assert_array_equal(model.predict(X), risk >= expected)
    assert model.threshold_ == pytest.approx(
        (expected + risk[risk < expected].max(initial=-expected)) / 2
    )
    assert model.achieved_["precision"] == pytest.approx(
        precision_score(y, risk >= expected)
    )


def test_metric_uses_sample_weight(data):
    X, y = data
    weights = np.where(y, 1, 10) * (X[:, 0] > -1)
    model = TargetThresholdClassifier(BY_LAST_COLUMN, metric="alert_rate", target=0.2)
    is_alert = model.fit(X, y, weights).predict(X)
    assert np.average(is_alert, weights=weights) == pytest.approx(0.199, abs=0.002)
    assert model.achieved_["recall"] == pytest.approx(
        recall_score(y, is_alert, sample_weight=weights)
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        # 0.9 ** 22 is the first power under 0.1.
        ({"confidence": 0.9}, "have 15 independent events, and about 22 are required"),
        (
            {"confidence": 0.9, "metric": "precision", "target": 0.95},
            "including .* events",
        ),
        (
            {"confidence": 0.9, "metric": "specificity", "target": 0.999},
            "negative rows",
        ),
        ({"metric": "alert_rate", "target": 0.001}, "attainable alert_rate is 0.00333"),
        ({"confidence": 90}, "confidence must"),
    ],
)
def test_unattainable_target_raises(params, message):
    X = np.linspace(2, -2, 300)[:, None]
    y = np.arange(300) < 15
    with pytest.raises(ValueError, match=message):
        TargetThresholdClassifier(BY_LAST_COLUMN, **params).fit(X, y)


def test_too_few_events_for_recall_warns():
    X = np.linspace(2, -2, 300)[:, None]
    y = np.arange(300) < 4
    with pytest.warns(UserWarning, match="4 held-out events are too few"):
        model = TargetThresholdClassifier(BY_LAST_COLUMN).fit(X, y)
    assert model.achieved_["recall"] == pytest.approx(4 / 5)


def test_discrete_scores_are_not_rescaled(data):
    model = TargetThresholdClassifier(KNeighborsClassifier(10), target=0.6).fit(*data)
    assert model.threshold_ * 10 % 1 == pytest.approx(0.5)


@pytest.mark.parametrize("parameter", ["groups", "sample_weight"])
def test_groups_and_weights_do_not_bias_alert_rate(parameter, rng):
    X, y, _ = draw_logistic(0)
    fit_params = {
        "groups": np.arange(len(y)) % 50,
        "sample_weight": rng.lognormal(size=len(y)),
    }
    model = TargetThresholdClassifier(BY_LAST_COLUMN, metric="alert_rate", target=0.01)
    is_alert = model.fit(X, y, **{parameter: fit_params[parameter]}).predict(
        draw_logistic(1)[0]
    )
    assert is_alert.mean() == pytest.approx(0.01, rel=0.25)
