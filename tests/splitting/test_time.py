"""Time blocks are held out, for every form of the `time` argument."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from known_models import draw_bursts, draw_labelled_table, draw_logistic
from models import Recorder, make_bagger, prepend_row_indices
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import imbweight as iw
from imbweight._data import make_target
from imbweight._splitting import find_split_groups, make_folds, make_training_set


def get_held_out_rows(model, n_rows):
    """Return the rows outside each member's bag."""
    return [np.setdiff1d(range(n_rows), rows) for rows in model.estimators_samples_]


def make_unsampled_bagger():
    return make_bagger(LogisticRegression(), 5, sampling_strategy=1e-6)


def test_each_member_holds_out_one_time_interval(data, rng):
    time = rng.permutation(np.r_[:1000, 10**6 : 10**6 + 500])
    model = make_unsampled_bagger().fit(*data, time=time)
    ranks = time.argsort().argsort()
    for rows in get_held_out_rows(model, 1500):
        assert np.ptp(ranks[rows]) + 1 == len(rows) == pytest.approx(300, abs=60)
    assert model.held_out_by_ == "time"


def test_time_blocks_do_not_split_groups(data, rng):
    groups = np.arange(1500) // 5
    time = groups + 20 * rng.random(1500)
    model = make_unsampled_bagger().fit(*data, groups=groups, time=time)
    for rows in get_held_out_rows(model, 1500):
        assert set(np.bincount(groups[rows])) <= {0, 5}
        assert np.ptp(time[rows]) < 110
    assert model.held_out_by_ == "groups and time"


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days.to_numpy(),
        lambda days: days.dt.strftime("%d %b %Y").tolist(),
        lambda days: days.dt.date,
        lambda days: days.dt.to_period("D"),
        pl.from_pandas,
        lambda days: days.dt.day_of_year.to_numpy(),
    ],
)
def test_time_container_and_format_do_not_change_predictions(convert, data, rng):
    days = pd.Series(
        pd.Timestamp("2024") + pd.to_timedelta(rng.integers(99, size=1500), "D")
    )
    expected, actual = (make_bagger().fit(*data, time=t) for t in (days, convert(days)))
    assert_array_equal(actual.predict_proba(data[0]), expected.predict_proba(data[0]))


def test_the_latest_date_column_is_the_default():
    X, y, _ = draw_bursts(0, 0, 10)
    X.insert(
        0,
        "born",
        X["when"].sample(frac=1, random_state=0).to_numpy() - np.timedelta64(9999, "D"),
    )
    X["closed"] = (X["when"] + pd.Timedelta(days=400)).where(X["x"] > 1)
    assert make_bagger().fit(X, y).held_out_by_ == "time (column 'when')"
    assert make_bagger().fit(X, y, time="born").held_out_by_ == "time (column 'born')"
    assert make_bagger().fit(X, y, time=False).held_out_by_ == "rows"
    assert make_bagger().fit(X, y, groups="shop", time=False).held_out_by_ == "groups"


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("absent", "names no column"),
        ("shop", "dates or numbers"),
        ([1, 2], "2 rows"),
        (True, "name"),
    ],
)
def test_invalid_time_raises(time, message):
    with pytest.raises(ValueError, match=message):
        make_bagger().fit(*draw_bursts(0, 0, 3)[:2], time=time)


@pytest.mark.parametrize("case", ["two times", "missing", "short event interval"])
def test_degenerate_times_give_calibrated_probabilities(case, rng):
    (X, y, _), (X_new, _, truth) = draw_logistic(0), draw_logistic(1)
    time = rng.random(len(y))
    time = {
        "two times": time > 0.7,
        "missing": np.where(time < 0.4, np.nan, time),
        "short event interval": np.where(y, 0.5 + time / 100, time),
    }[case]
    model = make_bagger(n_estimators=30).fit(X, y, time=time)
    assert model.held_out_by_ == "time"
    ratio = model.predict_proba(X_new)[:, 1].mean() / truth[:, 1].mean()
    # Over seeds, this ratio has a standard deviation of 0.05. After one short interval
    # of events, the later level depends on where the recent periods begin.
    tolerance = 0.5 if case == "short event interval" else 0.15
    assert ratio == pytest.approx(1, abs=tolerance)


def test_time_is_not_held_out_if_all_events_are_simultaneous(data):
    with pytest.warns(UserWarning, match="lie in one period"):
        model = make_bagger().fit(*data, time=np.where(data[1], 5, np.arange(1500) % 9))
    assert model.held_out_by_ == "rows"


META_ESTIMATORS = {
    "rule": iw.MinimumCostClassifier,
    "pipeline": lambda m: iw.PriorShiftClassifier(
        make_pipeline(FunctionTransformer(), m)
    ),
    "search": lambda m: iw.MinimumCostClassifier(GridSearchCV(m, {}, cv=2)),
    "target": lambda m: iw.TargetThresholdClassifier(m, cv=2),
}


@pytest.mark.parametrize("wrap", META_ESTIMATORS.values(), ids=META_ESTIMATORS)
@pytest.mark.parametrize("time", [None, "when", False, "values"])
def test_time_is_routed_through_meta_estimators(wrap, time, routing):
    X, y, _ = draw_bursts(0, 0, 5)
    time = X["x"].to_numpy() if time == "values" else time
    expected = make_bagger(n_estimators=5).fit(X, y, time=time).predict_proba(X)
    model = wrap(make_bagger(n_estimators=5)).fit(X, y, time=time)
    assert_allclose(model.predict_proba(X), expected)


def test_time_is_routed_through_scikit_learn_meta_estimators():
    X, y, _ = draw_bursts(0, 0, 5)
    search = GridSearchCV(make_bagger(), {}, cv=2).fit(X, y, time="x")
    assert search.best_estimator_.held_out_by_ == "time (column 'x')"
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(iw.TableEncoder(), make_bagger()).fit(
            X, y, time=X["x"]
        )
    assert pipeline[-1].held_out_by_ == "time"


def test_inner_folds_do_not_split_time_blocks(data):
    class LeakageChecker(Recorder):
        def predict_proba(self, X):
            assert not set(X[:, 0]) & set(self.X_[:, 0])
            return super().predict_proba(X)

    time = np.arange(1500) % 30
    model = iw.MinimumCostClassifier(CalibratedClassifierCV(LeakageChecker(), cv=3))
    assert model.fit(np.c_[time, data[0]], data[1], time=time).classes_.tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize("n_groups", [None, 100])
def test_compare_tests_on_later_periods_only(n_groups, data, rng):
    time = rng.random(1500)
    groups = n_groups and rng.integers(n_groups, size=1500)

    def compute_time_gap(model, X, y):
        train, test = model.X_[:, 0].astype(int), X[:, 0].astype(int)
        assert n_groups is None or not set(groups[train]) & set(groups[test])
        return time[test].min() - time[train].max()

    result = iw.compare(
        Recorder(),
        prepend_row_indices(data[0]),
        data[1],
        schemes=[],
        scoring=compute_time_gap,
        time=time,
        groups=groups,
    )
    assert len(result.folds) == 5
    assert result.folds["score"].min() > 0


@pytest.mark.slow
def test_holding_out_time_calibrates_top_risks_under_bursts():
    top_ratios = {None: [], False: []}
    for seed in range(5):
        (X, y, _), (later, _, truth) = (
            draw_bursts(seed, 0, 40),
            draw_bursts(seed, 40, 90),
        )
        for time, actual in top_ratios.items():
            risk = (
                make_bagger(n_estimators=50)
                .fit(X, y, time=time)
                .predict_proba(later)[:, 1]
            )
            top = np.argsort(-risk)[: len(risk) // 100]
            actual.append(risk[top].mean() / truth[top].mean())
    # One draw's ratio has a standard deviation of 0.3, so the median's is 0.17.
    assert 0.6 < np.median(top_ratios[None]) < 1.4 < np.median(top_ratios[False])


@pytest.mark.slow
def test_birth_date_as_time_does_not_increase_log_loss(rng):
    def make_cohort(seed):
        X, y, _ = draw_logistic(seed)
        birth_dates = pd.Timestamp("1970") + pd.to_timedelta(
            (X[:, 1] * 5000).round(), "D"
        )
        return pd.DataFrame(np.delete(X, 1, axis=1)).add_prefix("x").assign(
            born=birth_dates
        ), y

    X_new, y_new = make_cohort(99)
    losses = [
        [
            log_loss(
                y_new,
                make_bagger(None, 50).fit(*make_cohort(s), time=t).predict_proba(X_new),
            )
            for t in (None, False)
        ]
        for s in range(4)
    ]
    by_time, shuffled = np.mean(losses, axis=0)
    assert by_time < 1.01 * shuffled


def test_birth_date_as_time_gives_a_calibrated_mean():
    rng = np.random.default_rng(0)
    age = rng.uniform(18, 90, 8000)
    birth_dates = pd.Timestamp("2025-01-01") - pd.to_timedelta(np.round(365 * age), "D")
    X, y, truth = draw_labelled_table(
        {"born": birth_dates, "x": rng.normal(size=8000)}, age / 15 - 7, rng
    )
    with pytest.warns(UserWarning, match="time=False"):
        risk = make_bagger().fit(X, y).predict_proba(X)[:, 1]
    # 500 events give the mean a standard error of 4.5%.
    assert risk.mean() == pytest.approx(truth.mean(), rel=0.12)
    assert risk[age > 80].mean() == pytest.approx(truth[age > 80].mean(), rel=0.2)


def make_panel(rng, group_effect):
    """Return 100 groups that each have a row in each of 30 months."""
    groups = np.repeat(np.arange(100), 30)
    months = np.tile(np.arange(30), 100)
    x = rng.normal(size=3000)
    log_odds = x - 3 + group_effect * rng.normal(size=100)[groups]
    X, y, _ = draw_labelled_table({"row": np.arange(3000), "x": x}, log_odds, rng)
    return X.to_numpy(), y, groups, months


def test_members_exclude_both_a_period_and_groups_of_a_balanced_panel(rng):
    X, y, groups, months = make_panel(rng, group_effect=1.5)

    class LeakageChecker(Recorder):
        def predict_proba(self, X):
            rows = X[:, 0].astype(int)
            training_rows = self.X_[:, 0].astype(int)
            is_leaked = np.isin(groups[rows], groups[training_rows])
            is_leaked |= np.isin(months[rows], months[training_rows])
            return np.where(is_leaked[:, None], [0.1, 0.9], [0.9, 0.1])

    model = make_bagger(LeakageChecker(), 5, sampling_strategy=1e-6, oob_score=True)
    model.fit(X, y, groups=groups, time=months)
    assert model.held_out_by_ == "groups and time"
    is_scored = ~np.isnan(model.oob_decision_function_[:, 1])
    assert is_scored.mean() == pytest.approx(0.2, abs=0.02)
    for fold, member in enumerate(model.estimators_):
        is_unleaked = member.predict_proba(X)[:, 1] < 0.5
        assert is_unleaked.any(), fold
        assert is_scored[is_unleaked].all()


def test_all_rows_are_calibrated_on_if_groups_have_no_effect(rng):
    X, y, groups, months = make_panel(rng, group_effect=0)
    model = make_bagger(LogisticRegression(), oob_score=True)
    model.fit(X[:, 1:], y, groups=groups, time=months)
    assert model.held_out_by_ == "groups and time"
    assert np.isfinite(model.oob_decision_function_).all()


def test_rule_folds_share_neither_groups_nor_periods(rng):
    X, y, groups, months = make_panel(rng, group_effect=1)
    data = make_training_set(X, make_target(y), groups, months, {})
    splits = make_folds(3, data, find_split_groups(data))
    assert len(splits) == 3
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test])
        assert not set(months[train]) & set(months[test])


def test_only_groups_are_held_out_if_events_are_too_few_to_cross(rng):
    X, y, groups, months = make_panel(rng, group_effect=0)
    y = y * (rng.random(len(y)) < 0.15)
    with pytest.warns(UserWarning, match="too few events to hold out both"):
        model = make_bagger().fit(X[:, 1:], y, groups=groups, time=months)
    assert model.held_out_by_ == "groups"


def add_days(dates, days):
    return dates + pd.to_timedelta(np.floor(days), "D")


def infer_time_column(X, y):
    return make_training_set(X, make_target(y), None, None, {}).time.column


@pytest.mark.parametrize(
    "kind", ["expiry", "due", "placeholder", "partial placeholder"]
)
def test_later_date_without_dependence_is_not_the_time(kind, rng):
    X, y, _ = draw_bursts(0, 0, 30)
    end_dates = add_days(X["when"], rng.uniform(14, 600, len(y))).dt.strftime("%F")
    X["other"] = {
        "expiry": add_days(pd.Timestamp("2027"), 30 * rng.integers(48, size=len(y))),
        "due": add_days(X["when"], rng.uniform(14, 60, len(y))),
        "placeholder": end_dates.where(rng.random(len(y)) < 0.1, "9999-12-31"),
        "partial placeholder": end_dates.where(rng.random(len(y)) < 0.4, "9999-12-31"),
    }[kind]
    assert infer_time_column(X, y) == "when"
    # One more event does not change the inference.
    assert infer_time_column(X.iloc[np.r_[: len(y), 0]], np.r_[y, 1]) == "when"


@pytest.mark.parametrize("kind", ["birth", "sign-up"])
def test_earlier_date_with_a_strong_effect_is_not_the_time(kind, rng):
    when = add_days(pd.Timestamp("2025"), rng.uniform(0, 365, 10_000))
    if kind == "birth":
        days = 365 * rng.uniform(18, 90, 10_000)
        log_odds = (days / 9000 - 2) ** 2 - 4.5
    else:
        days = rng.exponential(500, 10_000)
        log_odds = 2.5 * (days < 30) - 4
    X, y, _ = draw_labelled_table(
        {"start": add_days(when, -days), "when": when}, log_odds, rng
    )
    assert infer_time_column(X, y) == "when"


def test_time_as_values_gives_the_same_model_as_by_name():
    X, y, _ = draw_bursts(0, 0, 8)
    X["day"] = X["when"].dt.day_of_year
    for table, name, values in [
        (X.drop(columns="day"), "when", X["when"]),
        (X.drop(columns="day"), "when", X["when"].astype("int64").to_numpy()),
        (X.drop(columns="when"), "day", X["day"].tolist()),
        (X[["x", "day"]], "day", X["day"]),
    ]:
        by_name = make_bagger().fit(table, y, time=name)
        by_values = make_bagger().fit(table, y, time=values)
        assert_array_equal(by_values.predict_proba(table), by_name.predict_proba(table))


def test_only_an_inferred_time_is_recorded_as_an_inference():
    X, y, _ = draw_bursts(0, 0, 5)

    def list_findings(time):
        inferences = make_bagger().fit(X, y, time=time)._get_model().summary.inferences
        return [item.finding for item in inferences if item.subject == "time"]

    assert list_findings(None) == ["column 'when' is the time"]
    assert list_findings("when") == list_findings(False) == []


@pytest.mark.slow
def test_alert_rate_holds_if_training_ends_on_a_high_risk_weekday():
    def make_table(seed, first_day):
        rng = np.random.default_rng(seed)
        day, x = first_day + rng.integers(56, size=12_000), rng.normal(size=12_000)
        when = pd.Timestamp("2025-01-06") + pd.to_timedelta(day, "D")
        return draw_labelled_table(
            {"when": when, "x": x}, x - 4.5 + 2.5 * (day % 7 > 4), rng
        )

    rule = iw.TargetThresholdClassifier(
        make_bagger(None, 30), metric="alert_rate", target=0.1
    )
    flagged = rule.fit(*make_table(0, 0)[:2]).predict(make_table(1, 56)[0])
    # A threshold chosen for the last training day, a Sunday, would give about 0.03.
    assert flagged.mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda X: pl.from_pandas(X).with_columns(pl.col("when").dt.date()),
        lambda X: pl.from_pandas(X).with_columns(pl.col("when").dt.date()).to_arrow(),
        lambda X: X.assign(when=X["when"].dt.date).convert_dtypes(
            dtype_backend="pyarrow"
        ),
        lambda X: X.assign(when=X["when"].dt.tz_localize("Europe/Paris")),
        lambda X: X.assign(when=X["when"].dt.strftime("%d %b %Y")),
        lambda X: X.set_axis([2, 1, 0], axis=1).set_axis([0] * len(X)),
        lambda X: X.to_numpy().tolist(),
    ],
)
def test_alert_rate_holds_for_any_date_container(convert):
    (X, y, _), (later, _, _) = draw_bursts(0, 0, 12), draw_bursts(0, 12, 24)
    rule = iw.TargetThresholdClassifier(
        make_bagger(), metric="alert_rate", target=0.2, cv=3
    )
    assert rule.fit(convert(X), y).held_out_by_.startswith("time")
    # Over seeds, the rate has a standard deviation of 0.02.
    assert rule.predict(convert(later)).mean() == pytest.approx(0.2, abs=0.07)


def test_burst_across_a_fold_boundary_does_not_bias_achieved_recall(rng):
    time = rng.uniform(0, 10, 60_000)
    shop = rng.integers(1500, size=60_000)
    # An attack lasts one time unit, so an alert rate of 0.5 has a true recall of 0.5.
    is_attacked = (rng.random((11, 1500)) < 0.1)[time.round().astype(int), shop]
    y = rng.random(60_000) < np.where(is_attacked, 0.8, 0.001)
    X = csr_array((rng.uniform(1, 1.01, 60_000), shop, np.arange(60_001)))
    rule = iw.TargetThresholdClassifier(
        LogisticRegression(), metric="alert_rate", target=0.5
    )
    # Over seeds, each recall has a standard deviation of 0.015.
    assert rule.fit(X, y, time=time).achieved_["recall"] == pytest.approx(0.5, abs=0.05)
