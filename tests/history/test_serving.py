"""`partial_fit` and `transform` of records agree with a bulk transform."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import joblib
import numpy as np
import pandas as pd
import pytest
from history_reference import (
    assert_features_equal,
    compute_reference,
    make_history,
    make_log,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from imbweight._history import EntityHistory, event_log

SEEDS = st.integers(0, 2**32)


@pytest.mark.parametrize("retention", [None, 25])
def test_event_by_event_serving_equals_bulk_transform(retention):
    log, y = make_log(0, 600, time_span=150)
    log = log.sort_values("time")
    y = y[log.index]
    history = make_history(key="id", retention=retention).fit(log[:100], y[:100])
    served = []
    for record, label in zip(log[100:].to_dict("records"), y[100:], strict=True):
        served.append(history.transform(record))
        history.partial_fit(record, [label])
    assert_features_equal(
        pd.DataFrame(served), make_history().fit_transform(log, y)[100:]
    )
    assert history.n_events_ == 600 if retention is None else history.n_events_ < 300


@pytest.mark.slow
@settings(max_examples=4)
@given(SEEDS)
def test_late_and_resent_events_equal_a_log_of_the_last_versions(seed):
    rng = np.random.default_rng(seed)
    log, y = make_log(seed, 1000)
    # Most keys recur, each time with another time, entity, value and label.
    log.loc[400:, "id"] = rng.integers(200, 500, size=600)
    log["id"] = log["id"].mask(rng.random(1000) < 0.05)
    history = make_history(key="id").fit(log[:400], y[:400])
    stop = 400
    while stop < 1000:
        start, stop = stop, stop + rng.choice([1, 3, 20, 70])
        history.partial_fit(log[start:stop], y[start:stop])
        if rng.random() < 0.15 or stop >= 1000:
            received = log[:stop]
            is_current = ~received["id"].duplicated(keep="last") | received["id"].isna()
            expected = make_history().fit(received[is_current], y[:stop][is_current])
            assert history.n_events_ == is_current.sum()
            assert_features_equal(history.transform(log), expected.transform(log))


def test_correcting_every_label_of_an_entity_equals_reference():
    log, y = make_log(0, 400)
    history = make_history(key="id").fit(log, y)
    is_corrected = (log["card"] == 1) & (log["time"] > 20)
    for record in log[is_corrected].to_dict("records"):
        history.partial_fit(record, [1])
    rows = log[log["card"] == 1][:30]
    expected = compute_reference(log, y.mask(is_corrected, 1), rows, {0: "0", 1: "1"})
    assert_features_equal(history.transform(rows), expected)


def test_first_partial_fit_may_have_one_record():
    history = make_history()
    history.partial_fit({"card": 1, "shop": "a", "time": 0, "amount": None}, [0])
    history.partial_fit({"card": 1, "shop": "a", "time": 1, "amount": 4}, [1])
    history.partial_fit({"card": 1, "shop": "a", "time": 2, "amount": 2})
    features = history.transform({"card": 1, "shop": "a", "time": 9, "amount": 6})
    assert features["card_label_1_rate_20"] == 1 / 4
    assert features["card_amount_over_mean_20"] == 2


def test_concurrent_calls_lose_no_event_and_see_whole_batches():
    history = EntityHistory(["card"], time="time", windows=[10])

    def add_pair_and_count(index):
        history.partial_fit([{"card": 1, "time": index / 1000}] * 2)
        return history.transform({"card": 1, "time": 1})["card_count_10"]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            counts = list(pool.map(add_pair_and_count, range(300)))
    finally:
        sys.setswitchinterval(interval)
    assert history.n_events_ == max(counts) == 600
    assert not np.any(np.array(counts) % 2)


@pytest.mark.parametrize("method", ["fit", "fit_transform", "partial_fit"])
def test_interrupted_call_leaves_the_log_unchanged(method, monkeypatch):
    log, y = make_log(0, 100)
    history = make_history(key="id").fit(log, y)
    expected = history.transform(log)

    def raise_interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(event_log, "_build_indexes", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            getattr(history, method)(*make_log(1, 30))
    assert_frame_equal(history.transform(log), expected)
    assert history.partial_fit(log, y).n_events_ == 100


def test_log_shares_no_memory_with_the_input():
    columns = {"card": np.ones(3, int), "time": np.arange(3.0), "id": np.arange(3)}
    history = EntityHistory(["card"], time="time", windows=[10], key="id")
    history.fit(pd.DataFrame(columns, copy=False))
    for array in columns.values():
        array[:] = 99
    assert deepcopy(history).transform({"card": 1, "time": 3})["card_count_10"] == 3


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_saved_history_continues_serving(mmap_mode, tmp_path):
    log, y = make_log(0, 300)
    history = make_history(key="id").fit(log[:200], y[:200])
    history.partial_fit(log[190:210], 1 - y[190:210])
    joblib.dump(history, tmp_path / "history.joblib")
    loaded = joblib.load(tmp_path / "history.joblib", mmap_mode)
    for candidate in history, loaded:
        candidate.partial_fit(log[205:], y[205:])
    assert_frame_equal(loaded.transform(log), history.transform(log))


def test_saved_state_is_plain_data_without_identifiers():
    log, y = make_log(0, 50)
    history = make_history(key="id").fit(log.assign(shop="private name"), y)
    state = history.__getstate__()
    saved = pickle.dumps(state)
    assert b"imbweight._" not in saved
    assert b"private name" not in saved
    with pytest.raises(ValueError, match="saved in format 99"):
        make_history().__setstate__(state | {"imbweight format": 99})


def test_clone_and_unfitted_copy_have_no_log():
    log, y = make_log(0, 50)
    for history in clone(make_history().fit(log, y)), deepcopy(make_history()):
        assert not hasattr(history, "n_events_")
        with pytest.raises(NotFittedError):
            history.transform(log)
