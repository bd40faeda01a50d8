"""The features equal a naive loop's, and use no later event and no immature label."""

import numpy as np
import pandas as pd
import pytest
from history_reference import (
    LABEL_DELAY,
    assert_features_equal,
    compute_reference,
    make_history,
    make_log,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from imbweight._history import EntityHistory, window_features

SEEDS = st.integers(0, 2**32)
BINARY_NAMES = {0: "0", 1: "1"}


@settings(max_examples=10)
@given(SEEDS)
def test_features_equal_reference(seed):
    log, y = make_log(seed, 100)
    actual = make_history().fit_transform(log, y)
    assert_frame_equal(actual[log.columns], log)
    assert_features_equal(actual, compute_reference(log, y, log, BINARY_NAMES))


def test_large_log_in_several_chunks_equals_reference(monkeypatch):
    monkeypatch.setattr(window_features, "_MIN_CHUNK_SIZE", 1200)
    log, y = make_log(0, 3000, time_span=300)
    actual = make_history().fit_transform(log, y).sample(40, random_state=0)
    expected = compute_reference(log, y, log.loc[actual.index], BINARY_NAMES)
    assert_features_equal(actual, expected)


def test_five_smallest_classes_are_tracked():
    log, _ = make_log(0, 140)
    y = np.repeat(np.arange(7), [50, 40, 10, 10, 10, 10, 10])
    names = {0: "other_classes", 1: "other_classes"} | {k: str(k) for k in range(2, 7)}
    actual = make_history().fit_transform(log, y)
    assert_features_equal(actual, compute_reference(log, y, log, names))


@settings(max_examples=10)
@given(SEEDS, st.integers(20, 39))
def test_later_events_and_immature_labels_have_no_effect(seed, time):
    log, y = make_log(seed, 200)
    expected = make_history().fit_transform(log, y)[log["time"] == time]

    is_kept = log["time"] <= time
    is_immature = log["time"] >= time - LABEL_DELAY
    # The first batch fixes the minority class, and so the names of the features.
    history = make_history().fit(log[:1].assign(card=-1, time=0), [0])
    history.partial_fit(log[is_kept], y.mask(is_immature, 1 - y)[is_kept])
    assert_frame_equal(history.transform(log[log["time"] == time]), expected)


@settings(max_examples=5)
@given(SEEDS)
def test_row_order_has_no_effect(seed):
    log, y = make_log(seed, 100)
    order = np.random.default_rng(seed).permutation(100)
    shuffled = make_history().fit_transform(log.iloc[order], y.iloc[order])
    assert_frame_equal(shuffled.sort_index(), make_history().fit_transform(log, y))


def test_extreme_value_affects_only_its_own_windows():
    log = pd.DataFrame(
        {"card": 1, "time": range(6), "amount": [1e30, 0.1, 0.3, np.inf, 0.5, 1]}
    )
    history = EntityHistory("card", time="time", values="amount", windows=2)
    means = history.fit_transform(log)["card_amount_mean_2"]
    np.testing.assert_allclose(means, [np.nan, 1e30, 5e29, 0.2, 0.3, 0.5], rtol=1e-6)


def test_date_windows_are_exact_to_the_microsecond():
    start = pd.Timestamp("2026-03-01 12:00:00.000001")
    offsets = pd.to_timedelta(["0s", "1h", "1h 1us", "2D"])
    log = pd.DataFrame({"card": 1, "when": start + offsets})
    history = EntityHistory(["card"], time="when")
    X = history.fit_transform(log)
    assert history.windows_ == ["1h", "1D", "7D", "30D", "365D"]
    assert X["card_count_1h"].tolist() == [0, 1, 1, 0]
    assert X["card_days_since_first"].iloc[-1] == 2


def test_daylight_saving_change_does_not_reorder_events():
    times = pd.date_range("2026-10-25 00:10", periods=4, freq="30min", tz="UTC")
    log = pd.DataFrame({"card": 1, "when": times.tz_convert("Europe/Berlin")})
    history = EntityHistory(["card"], time="when", windows=["1D"])
    assert history.fit_transform(log)["card_count_1D"].tolist() == [0, 1, 2, 3]
    record = {"card": 1, "when": "2026-10-25T02:20:00+01:00"}
    assert history.transform(record)["card_count_1D"] == 3


@pytest.mark.parametrize(
    ("params", "expected"),
    [({}, ["0.1", "1", "10", "100"]), ({"retention": 50}, ["0.01", "0.1", "1", "10"])],
)
def test_auto_windows_for_numbers_are_powers_of_ten(params, expected):
    history = EntityHistory(["card"], time="day", **params)
    assert history.fit({"card": [1, 1], "day": [3, 250]}).windows_ == expected


def test_auto_windows_for_dates_fit_within_retention():
    history = EntityHistory(["card"], time="when", label_delay="7D", retention="30D")
    history.fit({"card": 1, "when": "2026-01-01"}, [0])
    assert history.windows_ == ["1h", "1D", "7D"]
