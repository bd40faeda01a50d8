"""The sampling-rate correction by period, for event dates and attribute dates."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from known_models import draw_labelled_table
from models import make_bagger
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import imbweight as iw
from imbweight._model import assume_later_rows

START_DATE = pd.Timestamp("2024-01-01")
# 15,000 rows have about 400 events. That gives the mean risk a standard error of 5%,
# and the level of later rows, which is estimated from half of the periods, one of 8%.
N_ROWS = 15_000


def make_stack():
    return iw.StackedUnderBaggingClassifier(
        [("trees", make_bagger()), ("linear", make_bagger(LogisticRegression(), 5))],
        random_state=0,
    )


parametrize_models = pytest.mark.parametrize(
    "make_model", [make_bagger, make_stack], ids=["bagger", "stack"]
)


def make_table(days, effects, rng):
    """Return X, y and the true risk, with `effects` added to the log-odds."""
    x = rng.normal(size=len(days))
    dates = START_DATE + pd.to_timedelta(np.floor(days), "D")
    return draw_labelled_table({"x": x, "date": dates}, x - 3.7 + effects, rng)


def make_snapshot(rng, n_rows=N_ROWS):
    """Return customers whose risk increases with the time since their last login."""
    idle_days = rng.exponential(60, n_rows)
    return make_table(-idle_days, np.minimum(idle_days, 300) / 100 - 1, rng)


def make_later_rows(rng):
    return make_table(rng.uniform(365, 450, 5000), 0, rng)


def make_late_labels(rng):
    days = rng.uniform(0, 365, N_ROWS)
    is_unreported = days + rng.uniform(30, 90, N_ROWS) > 365
    return make_table(days, -50 * is_unreported, rng)


def compute_mean_ratio(model, X, true_risk):
    return model.predict_proba(X)[:, 1].mean() / true_risk.mean()


@parametrize_models
def test_snapshot_rows_get_the_level_of_their_period(make_model, rng):
    model = make_model().fit(*make_snapshot(rng)[:2])
    X, _, true_risk = make_snapshot(rng)
    is_idle = X["date"] < X["date"].quantile(0.2)
    for rows in is_idle, ~is_idle:
        ratio = compute_mean_ratio(model, X[rows], true_risk[rows])
        assert ratio == pytest.approx(1, abs=0.2)
    assert model.feature_importances_[1] > 0.1


@parametrize_models
def test_late_labels_warn_and_do_not_collapse_later_risks(make_model, rng):
    with pytest.warns(UserWarning, match="late labels"):
        model = make_model().fit(*make_late_labels(rng)[:2])
    X, _, true_risk = make_later_rows(rng)
    assert 0.75 < compute_mean_ratio(model, X, true_risk) < 1.2


@pytest.mark.parametrize("outlier", ["2204-03-01", "9999-12-31"])
def test_one_outlying_date_does_not_extend_the_last_period(outlier, rng):
    X, y, _ = make_late_labels(rng)
    X["date"] = X["date"].astype("M8[s]")
    X.loc[0, "date"] = pd.Timestamp(outlier)
    with pytest.warns(UserWarning, match="late labels"):
        model = make_bagger().fit(X, y)
    X_later, _, true_risk = make_later_rows(rng)
    assert 0.75 < compute_mean_ratio(model, X_later, true_risk) < 1.2


def test_one_outlying_date_does_not_move_a_threshold(rng):
    X, y, _ = make_table(rng.uniform(0, 365, N_ROWS), 0, rng)
    X["date"] = X["date"].astype("M8[s]")
    X.loc[0, "date"] = pd.Timestamp("9999-12-31")
    pipeline = make_pipeline(iw.TableEncoder(), LogisticRegression())
    model = iw.TargetThresholdClassifier(pipeline, target=0.7, confidence=None)
    X_later, _, true_risk = make_later_rows(rng)
    is_flagged = model.fit(X, y, time="date").predict(X_later)
    assert np.average(is_flagged, weights=true_risk) == pytest.approx(0.7, abs=0.1)


def test_rare_placeholder_date_with_many_events_keeps_its_level(rng):
    is_placeholder = rng.random(N_ROWS) < 0.04
    days = np.where(is_placeholder, 50_000, rng.uniform(0, 365, N_ROWS))
    X, y, true_risk = make_table(days, 3 * is_placeholder, rng)
    model = make_bagger().fit(X, y)
    ratio = compute_mean_ratio(model, X[is_placeholder], true_risk[is_placeholder])
    assert ratio == pytest.approx(1, abs=0.25)


@pytest.mark.filterwarnings("ignore:.*late labels")
def test_members_do_not_learn_the_level_from_a_proxy_column(rng):
    def replace_date(X):
        counter = (X["date"] - START_DATE).dt.days + rng.normal(size=len(X))
        return X[["x"]].assign(counter=counter)

    X, y, _ = make_late_labels(rng)
    model = make_bagger(n_estimators=30).fit(replace_date(X), y, time=X["date"])
    X_later, _, true_risk = make_later_rows(rng)
    # With time=False, this ratio is under 0.2.
    assert compute_mean_ratio(model, replace_date(X_later), true_risk) > 0.5


def test_periods_without_events_do_not_lower_later_risks(rng):
    days = rng.uniform(0, 365, 2 * N_ROWS)
    X, y, _ = make_table(days, -50 * (days < 220), rng)
    with warnings.catch_warnings(action="error"):
        model = make_bagger().fit(X, y)
    X_later, _, true_risk = make_later_rows(rng)
    assert compute_mean_ratio(model, X_later, true_risk) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("ascending", [True, False])
def test_duplicates_count_in_the_period_of_their_own_time(ascending, rng):
    X = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["a", "b"])
    y = rng.random(len(X)) < expit(X["a"].to_numpy() - 3)
    # Each event recurs at four unrelated times.
    rows = np.repeat(np.arange(len(X)), np.where(y, 4, 1))
    times = rng.uniform(0, 365, len(rows))
    order = np.argsort(times if ascending else -times)
    X, y, times = X.iloc[rows[order]], y[rows[order]], times[order]
    with warnings.catch_warnings(action="error"):
        model = make_bagger().fit(X, y, time=times)
    odds_ratios = model._get_model().steps[-1].odds_ratios[1]
    assert_allclose(odds_ratios, 1, atol=0.3)


def test_constant_event_rate_gives_nearly_constant_levels(rng):
    X, y, _ = make_table(rng.uniform(0, 365, 3000), 0, rng)
    model = make_bagger().fit(X, y)
    # The same row on each Monday. Unshrunk levels of 11 events would vary by 0.3.
    mondays = pd.DataFrame(
        {"x": 0.0, "date": pd.date_range(START_DATE, freq="7D", periods=60)}
    )
    assert logit(model.predict_proba(mondays)[:, 1]).std() < 0.2


def test_covariate_shift_is_not_counted_as_a_level(rng):
    def make_drifting_table(days):
        x = rng.normal(size=len(days)) + days / 180
        return draw_labelled_table({"x": x, "day": days}, x - 4.7, rng)

    X, y, _ = make_drifting_table(rng.uniform(0, 365, 2 * N_ROWS))
    model = make_bagger(LogisticRegression(), encoder=iw.TableEncoder()).fit(
        X, y, time="day"
    )
    X_later, _, true_risk = make_drifting_table(rng.uniform(365, 400, 5000))
    assert compute_mean_ratio(model, X_later, true_risk) == pytest.approx(1, abs=0.2)


def test_missing_time_has_its_own_level_if_it_occurred_in_training(rng):
    is_missing = rng.random(N_ROWS) < 0.2
    days = np.where(is_missing, np.nan, rng.uniform(0, 365, N_ROWS))
    X, y, true_risk = make_table(days, 1.5 * is_missing, rng)
    model = make_bagger().fit(X, y)
    for rows in is_missing, ~is_missing:
        ratio = compute_mean_ratio(model, X[rows], true_risk[rows])
        assert ratio == pytest.approx(1, abs=0.2)


def test_unexpected_missing_time_is_scored_as_a_later_row(rng):
    X, y, _ = make_snapshot(rng, 3000)
    model = make_bagger().fit(X, y)
    undated = X[:20].assign(date=pd.NaT)
    with assume_later_rows():
        expected = model.predict_proba(undated)
    assert_allclose(model.predict_proba(undated), expected)


def test_each_of_several_classes_gets_its_own_levels(rng):
    days = rng.uniform(0, 365, N_ROWS)
    X = make_table(days, 0, rng)[0]
    trend = 2 * (days / 365 - 0.5)
    logits = np.array([0 * days, X["x"] - 3 + trend, -X["x"] - 3 - trend])
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    proba = make_bagger().fit(X, y).predict_proba(X)
    true_proba = softmax(logits, axis=0).T
    for rows in days < 90, days > 275:
        assert_allclose(
            proba[rows].mean(axis=0), true_proba[rows].mean(axis=0), rtol=0.25
        )


def test_constrained_time_column_stays_monotonic(rng):
    X, y, _ = make_snapshot(rng, 3000)
    model = make_bagger(monotonic_cst={"date": -1}).fit(X, y)
    grid = pd.DataFrame({"x": 0.0, "date": pd.date_range("2023", "2024-06", freq="D")})
    risk = model.predict_proba(grid)[:, 1]
    assert np.diff(risk).max() <= 1e-12
    assert risk[0] > 2 * risk[-1]


@pytest.fixture(params=["bagger", "stack", "no encoder", "time outside X"])
def fitted_case(request, rng):
    """A model with a period shift, and rows before, within and after its periods."""
    X, y, _ = make_snapshot(rng, 3000)
    X_new = X[:60].copy()
    X_new.loc[:4, "date"] = START_DATE + pd.Timedelta(days=30)
    X_new.loc[5:9, "date"] = START_DATE - pd.Timedelta(days=3000)
    if request.param == "time outside X":
        return make_bagger().fit(X[["x"]], y, time=X["date"]), X_new[["x"]]
    if request.param == "no encoder":
        X, X_new = (
            np.c_[rows["x"], (rows["date"] - START_DATE).dt.days / 100]
            for rows in (X, X_new)
        )
        return make_bagger(LogisticRegression()).fit(X, y, time=X[:, 1]), X_new
    X_new.loc[10:14, "date"] = pd.NaT
    X.loc[:200, "date"] = pd.NaT
    model = make_bagger() if request.param == "bagger" else make_stack()
    return model.fit(X, y), X_new


def test_period_shift_is_saved(fitted_case):
    model, X = fitted_case
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X))


def test_period_shift_is_explained(fitted_case):
    model, X = fitted_case
    explanation = iw.explain(model, X)
    risk = expit(explanation.base_values + explanation.values.sum(axis=1))
    assert_allclose(risk, model.predict_proba(X)[:, 1], rtol=1e-3)
    if X.shape[1] == 2:
        assert explanation.values[5:10, 1].min() > 0.3


@pytest.mark.requires("onnxruntime")
def test_period_shift_is_exported(fitted_case):
    from onnxruntime import InferenceSession

    model, X = fitted_case
    session = InferenceSession(iw.to_onnx(model, X).SerializeToString())
    feeds = {"X": X}
    if isinstance(X, pd.DataFrame):
        feeds = {"x": X[["x"]].to_numpy()}
        if "date" in X:
            seconds = (X["date"] - pd.Timestamp(0)).dt.total_seconds()
            feeds["date"] = seconds.to_numpy()[:, None]
    (proba,) = session.run(["probabilities"], feeds)
    assert_allclose(proba, model.predict_proba(X), atol=1e-5)


def test_assume_later_rows_equals_a_date_after_training(rng):
    X, y, _ = make_snapshot(rng, 3000)
    model = iw.MinimumCostClassifier(make_bagger(n_jobs=2)).fit(X, y)
    # Twenty-eight years later, the weekday and the day of the year are the same.
    later = X.assign(date=X["date"] + pd.Timedelta(days=10_227))
    with assume_later_rows():
        actual = model.predict_proba(X)
    assert_allclose(actual, model.predict_proba(later), atol=0.02)
    assert not np.allclose(actual, model.predict_proba(X), atol=0.02)


@pytest.mark.slow
def test_mean_is_calibrated_for_new_groups_that_members_could_memorize():
    def make_customers(rng, n_customers, n_rows_each):
        groups = np.repeat(np.arange(n_customers), n_rows_each)
        traits = rng.normal(size=(n_customers, 4))[groups]
        effects = 2 * rng.normal(size=n_customers)[groups]
        y = rng.random(len(groups)) < expit(traits[:, 0] + effects - 4.5)
        return np.c_[traits, rng.normal(size=len(groups))], y, groups

    ratios = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, y, groups = make_customers(rng, 300, 50)
        model = make_bagger(n_estimators=50).fit(X, y, groups=groups)
        risk = model.predict_proba(make_customers(rng, 5000, 1)[0])[:, 1]
        ratios.append(risk.mean() / y.mean())
    # One ratio has a standard deviation of 0.04. Memorized scores give about 0.72.
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("kind", ["number", "category", "text"])
def test_group_attribute_does_not_leak_labels_between_periods(kind, rng):
    groups = np.repeat(np.arange(500), 16)
    effects = 2.5 * rng.normal(size=500)[groups] - 0.5
    X, y, _ = make_table(rng.uniform(0, 365, len(groups)), effects, rng)
    # This is noise. Some groups share a value, so it is not their identifier.
    codes = rng.integers(3000, size=500)[groups]
    X["attribute"] = {
        "number": codes + 0.5,
        "category": [f"z{code}" for code in codes],
        "text": [f"call {row} to branch z{code}" for row, code in enumerate(codes)],
    }[kind]
    with warnings.catch_warnings(action="ignore"):
        model = make_bagger(oob_score=True).fit(X, y, groups=groups)
    # The true value for new groups is under 0.7, and a leak gives over 0.8.
    assert model.oob_roc_auc_ < 0.75


@pytest.mark.parametrize("time", [None, False])
def test_unit_weights_give_the_same_model_as_no_weights(time, rng):
    X, y, _ = make_snapshot(rng, 3000)
    expected = make_bagger().fit(X, y, time=time).predict_proba(X)
    model = make_bagger().fit(X, y, time=time, sample_weight=np.ones(len(y)))
    assert_allclose(model.predict_proba(X), expected)
