"""A rule meets its target whether or not the inferred row structure is correct."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from models import make_bagger
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import imbweight as iw
from imbweight._splitting import ForwardSplit

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Column .* was inferred to be the time"),
]
N_ROWS = 8000
TARGETS = {"alert_rate": 0.02, "recall": 0.8}


def draw_features(rng, n_rows):
    return pd.DataFrame(rng.normal(size=(n_rows, 3))).add_prefix("x")


def draw_labels(rng, risk):
    return (rng.random(len(risk)) < risk).astype(int)


def make_dates(days):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(np.floor(days), "D")


def draw_snapshot(rng, is_test, *, is_recent_risky=False):
    """Return customers whose date is an attribute, and their true risk."""
    X = draw_features(rng, N_ROWS)
    days = np.floor(rng.exponential(60, N_ROWS))
    effect = 3.0 * (days < 7) if is_recent_risky else np.minimum(days, 300) / 60
    risk = expit(-4.5 + 0.7 * X["x0"].to_numpy() + effect)
    return X.assign(date=make_dates(-days)), risk


def draw_event_log(rng, is_test, *, trend):
    """Return events whose base rate changes by `trend` log-odds during training."""
    X = draw_features(rng, N_ROWS)
    years = is_test + rng.random(N_ROWS) * (0.25 if is_test else 1)
    risk = expit(-3.5 + X["x0"].to_numpy() + trend * (np.minimum(years, 1) - 0.5))
    return X.assign(date=make_dates(365 * years)), risk


DATE_MEANINGS = {
    "snapshot": draw_snapshot,
    "snapshot, recent dates risky": partial(draw_snapshot, is_recent_risky=True),
    "event log, increasing rate": partial(draw_event_log, trend=2),
    "event log, decreasing rate": partial(draw_event_log, trend=-2),
}


def compute_true_metrics(rule, X, risk):
    is_alert = rule.predict(X) == 1
    return {"alert_rate": is_alert.mean(), "recall": np.average(is_alert, weights=risk)}


def make_rule(estimator, metric, **params):
    return iw.TargetThresholdClassifier(
        estimator, metric=metric, target=TARGETS[metric], **params
    )


def assert_is_conservative(rule, actual):
    """Check the target, and that `achieved_` overstates neither metric."""
    # The standard errors are about 10% of an alert rate, and 0.025 of a recall.
    assert actual["alert_rate"] <= 1.3 * rule.achieved_["alert_rate"]
    assert actual["recall"] >= rule.achieved_["recall"] - 0.075
    if rule.metric == "alert_rate":
        assert rule.achieved_["alert_rate"] <= rule.target
    else:
        assert rule.achieved_["recall"] >= rule.target


def assert_is_tight(rule, actual):
    """Check that the metric is within three standard errors of the target."""
    tolerance = 0.3 * rule.target if rule.metric == "alert_rate" else 0.085
    assert actual[rule.metric] == pytest.approx(rule.target, abs=tolerance)


@pytest.mark.parametrize("metric", TARGETS)
@pytest.mark.parametrize("draw_rows", DATE_MEANINGS.values(), ids=DATE_MEANINGS)
def test_target_holds_for_either_meaning_of_date(draw_rows, metric, rng):
    X, risk = draw_rows(rng, False)
    rule = make_rule(make_bagger(), metric).fit(X, draw_labels(rng, risk))
    assert_is_conservative(rule, compute_true_metrics(rule, *draw_rows(rng, True)))


@pytest.mark.parametrize("meaning", ["snapshot", "event log, increasing rate"])
@pytest.mark.parametrize("estimator_name", ["frozen", "pipeline", "stack"])
def test_alert_rate_holds_for_either_meaning_of_date(estimator_name, meaning, rng):
    draw_rows = DATE_MEANINGS[meaning]
    if estimator_name == "frozen":
        X, risk = draw_rows(rng, False)
        estimator = FrozenEstimator(make_bagger().fit(X, draw_labels(rng, risk)))
    elif estimator_name == "pipeline":
        booster = HistGradientBoostingClassifier(max_iter=20, max_depth=3)
        estimator = make_pipeline(iw.TableEncoder(combinations=False), booster)
    else:
        baggers = [("a", make_bagger()), ("b", make_bagger(random_state=1))]
        estimator = iw.StackedUnderBaggingClassifier(baggers, random_state=0)
    X, risk = draw_rows(rng, False)
    rule = make_rule(estimator, "alert_rate", cv=3).fit(X, draw_labels(rng, risk))
    actual = compute_true_metrics(rule, *draw_rows(rng, True))
    assert actual["alert_rate"] <= 1.3 * rule.target


@pytest.mark.filterwarnings("error:Column .* was inferred")
@pytest.mark.parametrize(
    ("meaning", "fit_params", "cv"),
    [
        ("snapshot", {"time": False}, 5),
        ("event log, decreasing rate", {"time": "date"}, 5),
        ("event log, decreasing rate", {}, ForwardSplit("date", label_delay="7D")),
    ],
    ids=["time=False", "time=name", "ForwardSplit"],
)
def test_stated_meaning_of_date_gives_tight_threshold(meaning, fit_params, cv, rng):
    draw_rows = DATE_MEANINGS[meaning]
    X, risk = draw_rows(rng, False)
    rule = make_rule(make_bagger(), "alert_rate", cv=cv)
    rule.fit(X, draw_labels(rng, risk), **fit_params)
    assert_is_tight(rule, compute_true_metrics(rule, *draw_rows(rng, True)))


def test_diverging_meanings_of_date_are_named_in_warning_and_error(rng):
    X, risk = draw_snapshot(rng, False)
    y = draw_labels(rng, risk)
    message = "'date' was inferred.*time='date'.*time=False"
    with pytest.warns(UserWarning, match=message):
        make_rule(make_bagger(), "alert_rate", confidence=0.9).fit(X, y)
    with pytest.raises(ValueError, match=message):
        iw.TargetThresholdClassifier(make_bagger(), metric="precision", target=0.9).fit(
            X, y
        )


def draw_continuous_rows(rng, n_rows):
    X = draw_features(rng, n_rows)
    return X, expit(-3.5 + X["x0"].to_numpy())


def draw_discrete_rows(rng, n_rows):
    X = pd.DataFrame(rng.integers(8, size=(n_rows, 3))).add_prefix("x")
    return X, expit(-6 + X.to_numpy() @ [0.4, 0.2, 0.07])


def draw_recurring_rows(rng, n_rows):
    """Return rows of which 1% repeat ten patterns that are almost always positive."""
    patterns = np.random.default_rng(0).normal(size=(10, 3))
    X, risk = draw_continuous_rows(rng, n_rows)
    is_recurring = rng.random(n_rows) < 0.01
    X.loc[is_recurring] = patterns[rng.integers(10, size=is_recurring.sum())]
    return X, np.where(is_recurring, 0.995, risk)


def keep_rows(X, y, rng):
    return X, y, None


def duplicate_rows(X, y, rng):
    indices = rng.permutation(np.arange(len(y)).repeat(3))
    return X.iloc[indices], y[indices], None


def aggregate_to_counts(X, y, rng):
    counts = X.assign(y=y).value_counts().reset_index()
    return counts[X.columns], counts["y"], counts["count"]


def add_survey_weights(X, y, rng):
    # One row occurs with both labels, as in a table of counts.
    X.iloc[1] = X.iloc[0]
    y[:2] = 0, 1
    return X, y, rng.uniform(10, 30, len(y))


@pytest.mark.parametrize("metric", TARGETS)
@pytest.mark.parametrize(
    ("draw_rows", "convert"),
    [
        (draw_continuous_rows, duplicate_rows),
        (draw_recurring_rows, keep_rows),
        (draw_discrete_rows, keep_rows),
        (draw_discrete_rows, aggregate_to_counts),
        (draw_continuous_rows, add_survey_weights),
    ],
    ids=["join duplicates", "recurring rows", "discrete rows", "counts", "weights"],
)
def test_target_holds_for_either_meaning_of_equal_rows(draw_rows, convert, metric, rng):
    X, risk = draw_rows(rng, N_ROWS)
    rule = make_rule(make_bagger(), metric).fit(
        *convert(X, draw_labels(rng, risk), rng)
    )
    actual = compute_true_metrics(rule, *draw_rows(rng, 20_000))
    assert_is_tight(rule, actual)


@pytest.mark.parametrize("metric", TARGETS)
def test_target_holds_for_join_with_detail_column(metric, rng):
    def add_price(X):
        return X.assign(price=rng.lognormal(3, 1, len(X)))

    X, risk = draw_continuous_rows(rng, N_ROWS)
    X, y, _ = duplicate_rows(X, draw_labels(rng, risk), rng)
    rule = make_rule(make_bagger(), metric).fit(add_price(X), y)
    X_test, risk = draw_continuous_rows(rng, 20_000)
    assert_is_tight(rule, compute_true_metrics(rule, add_price(X_test), risk))


@pytest.mark.parametrize("draw_rows", DATE_MEANINGS.values(), ids=DATE_MEANINGS)
def test_one_added_row_does_not_change_inference(draw_rows, rng):
    X, risk = draw_rows(rng, False)
    y = draw_labels(rng, risk)
    model = FrozenEstimator(make_bagger().fit(X[1::2], y[1::2]))
    expected = make_rule(model, "recall").fit(X[::2], y[::2])
    # A duplicate of the first row, with the opposite label.
    X_extended = pd.concat([X[::2], X[:1]])
    rule = make_rule(model, "recall").fit(X_extended, np.r_[y[::2], 1 - y[0]])
    assert rule.held_out_by_ == expected.held_out_by_
    assert rule.threshold_ == pytest.approx(expected.threshold_, rel=0.1)
