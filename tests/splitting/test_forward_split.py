from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score

import imbweight as iw
from imbweight import ForwardSplit


@pytest.fixture
def dates(rng):
    """Unsorted times in January to June."""
    minutes = rng.integers(181 * 24 * 60, size=600)
    return pd.Series(pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "min"))


@pytest.fixture
def table(data, rng):
    X, y = data
    return pd.DataFrame(X).add_prefix("x").assign(day=rng.integers(60, size=len(y))), y


def test_folds_equal_time_series_split_in_any_row_order(rng):
    times = rng.permutation(120)
    actual = ForwardSplit("time", label_delay=3).split({"time": times})
    expected = TimeSeriesSplit(gap=3).split(times)
    assert_equal(
        [(np.sort(times[train]), np.sort(times[test])) for train, test in actual],
        list(expected),
    )


@given(st.lists(st.integers(1, 40), min_size=4, max_size=12))
def test_tied_times_give_n_splits_folds_and_are_not_separated(counts):
    times = np.repeat(np.arange(len(counts)), counts)
    folds = list(ForwardSplit(0, n_splits=3).split(times[:, None]))
    assert len(folds) == 3
    for train, test in folds:
        assert times[train].max() < times[test].min()
        assert_array_equal(
            np.r_[train, test], np.flatnonzero(times <= times[test].max())
        )
    assert folds[-1][1][-1] == len(times) - 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates.to_frame("when"),
        lambda dates: dates.dt.tz_localize("Asia/Tokyo").to_frame("when"),
        lambda dates: pl.DataFrame({"when": dates.to_numpy()}),
        lambda dates: [{"when": date.isoformat()} for date in dates],
    ],
    ids=["pandas", "time zone", "polars", "records"],
)
@pytest.mark.parametrize("period", ["MS", "ME"])
def test_monthly_folds_test_the_last_months_after_a_delay(convert, period, dates):
    splitter = ForwardSplit("when", n_splits=3, period=period, label_delay="7D")
    folds = splitter.split(convert(dates))
    for month, (train, test) in zip([4, 5, 6], folds, strict=True):
        assert_array_equal(test, np.flatnonzero(dates.dt.month == month))
        cutoff = dates[test].min() - timedelta(days=7)
        assert_array_equal(train, np.flatnonzero(dates < cutoff))


@pytest.mark.parametrize("period", ["7D", timedelta(7), np.timedelta64(7, "D")])
def test_n_splits_none_tests_every_period_after_the_first(period, dates):
    splitter = ForwardSplit("when", n_splits=None, period=period)
    X = dates.to_frame("when")
    weeks = (dates - dates.min().normalize()).dt.days // 7
    assert splitter.get_n_splits(X) == weeks.max()
    for week, (_, test) in enumerate(splitter.split(X), start=1):
        assert_array_equal(test, np.flatnonzero(weeks == week))


def test_numeric_periods_skip_empty_periods_and_missing_times():
    X = {"year": [2020, None, 2024, 2021, 2020]}
    folds = ForwardSplit("year", n_splits=2, period=1).split(X)
    assert_equal(list(folds), [([0, 4], [3]), ([0, 3, 4], [2])])


def test_no_group_is_on_both_sides(dates, rng):
    groups = rng.integers(100, size=len(dates))
    for train, test in ForwardSplit("when").split({"when": dates}, groups=groups):
        assert set(groups[train]).isdisjoint(groups[test])
        assert dates[train].max() < dates[test].min()


def test_search_and_compare_use_the_same_folds(table, routing):
    X, y = table
    cv = ForwardSplit("day", n_splits=3, label_delay=2)
    model = LogisticRegression()
    options = {"scoring": "neg_log_loss"}
    expected = cross_val_score(model, X, y, cv=list(cv.split(X)), **options)
    search = GridSearchCV(model, {"fit_intercept": [True]}, cv=cv, **options).fit(X, y)
    assert_allclose(search.best_score_, expected.mean())
    result = iw.compare(model, X, y, schemes=[], cv=cv, **options)
    assert_allclose(result.folds["score"], expected)


def test_threshold_rule_uses_the_folds(table):
    X, y = table
    cv = ForwardSplit("day", n_splits=3, label_delay=2)
    actual, expected = (
        iw.TargetThresholdClassifier(LogisticRegression(), cv=folds).fit(X, y)
        for folds in (cv, list(cv.split(X)))
    )
    assert actual.threshold_ == expected.threshold_


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"time": "absent"}, "name of a column of X; got 'absent'"),
        ({"time": "name"}, "dates or numbers"),
        ({"period": "MS", "n_splits": 6}, "which is 5 of 6"),
        ({"label_delay": "1000D"}, "which is 0 of 6"),
        ({"label_delay": 7}, "label_delay must be a non-negative duration"),
        ({"label_delay": "7"}, "label_delay must be a non-negative duration"),
        ({"period": 7}, "period must be a pandas frequency"),
        ({"period": "0D"}, "period must be positive"),
        ({"time": "number", "period": "MS"}, "period must be a non-negative number"),
        ({"n_splits": None}, "n_splits must be an int"),
    ],
)
def test_invalid_parameters_raise(params, message, dates):
    X = dates.to_frame("when").assign(name="text", number=range(len(dates)))
    with pytest.raises(ValueError, match=message):
        list(ForwardSplit(**{"time": "when"} | params).split(X))
