"""A log that would give a row other features than in training raises an error."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from imbweight import EntityHistory, ForwardSplit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_events(start_day, stop_day):
    """Return an event every 0.1 days, and labels of which every fifth is positive."""
    steps = np.arange(10 * start_day, 10 * stop_day)
    return pd.DataFrame({"card": steps % 3, "day": steps / 10}), (steps % 5 == 0) * 1


def make_history(**params):
    return EntityHistory(["card"], time="day", windows=[1, 10], label_delay=4, **params)


def count_events(history, day):
    return history.transform({"card": 0, "day": day})["card_count_10"]


@pytest.fixture
def history():
    return make_history().fit(*make_events(0, 30))


def test_row_far_beyond_the_log_raises_until_events_are_added(history):
    assert count_events(history, 30.5) > 0
    with pytest.raises(ValueError, match=r"far beyond.*partial_fit"):
        count_events(history, 32)
    history.partial_fit(*make_events(30, 32))
    assert count_events(history, 32) > 0


def test_pipeline_under_cross_validation_names_the_remedy():
    pipeline = make_pipeline(make_history(), DummyClassifier()).set_output(
        transform="pandas"
    )
    with pytest.raises(ValueError, match="transform the whole log first"):
        cross_val_score(
            pipeline, *make_events(0, 60), cv=ForwardSplit("day"), error_score="raise"
        )


def test_gaps_that_recur_in_the_log_are_tolerated():
    X, y = make_events(0, 68)
    is_weekday = X["day"] % 7 < 5
    history = make_history().fit(X[is_weekday], y[is_weekday])
    assert count_events(history, 70) > 0


def test_log_resumes_after_a_real_gap(history):
    history.partial_fit({"card": 0, "day": 60})
    assert count_events(history, 60) == 0
    history.partial_fit(*make_events(60, 62))
    assert count_events(history, 62) > 0


@pytest.mark.parametrize("sends_positives", [False, True])
def test_missing_labels_raise_once_they_are_due(sends_positives, history):
    X, y = make_events(30, 37)
    history.partial_fit(X, np.where((y == 1) & sends_positives, 1, np.nan))
    assert count_events(history, 34) > 0
    with pytest.raises(ValueError, match=r"labels have stopped arriving.*partial_fit"):
        count_events(history, 37)


def test_missing_labels_still_raise_after_retention_has_dropped_the_last():
    history = make_history(retention=14).fit(*make_events(0, 30))
    for day in 30, 60:
        history.partial_fit(make_events(day, day + 30)[0])
    with pytest.raises(ValueError, match="labels have stopped arriving"):
        count_events(history, 90)


def test_late_event_is_not_taken_for_the_end_of_a_gap(history):
    history.partial_fit(make_events(30, 36)[0])
    history.partial_fit({"card": 0, "day": 1})
    with pytest.raises(ValueError, match="labels have stopped arriving"):
        count_events(history, 36)


def test_missing_minority_labels_warn(history):
    X, y = make_events(30, 40)
    history.partial_fit(X, 0 * y)
    with pytest.warns(UserWarning, match="no label of a minority class after 29.5"):
        assert count_events(history, 40) > 0


def test_retention_changes_no_feature_and_rejects_rows_that_need_dropped_events():
    X, y = make_events(0, 60)
    history = make_history(retention=20)
    expected = make_history().fit_transform(X, y)
    pd.testing.assert_frame_equal(history.fit_transform(X, y), expected)
    assert history.n_events_ == pytest.approx(201, abs=1)
    pd.testing.assert_frame_equal(history.transform(X[-50:]), expected[-50:])
    with pytest.raises(ValueError, match="retention=20 has dropped"):
        count_events(history, 53)


@pytest.mark.parametrize("n_earlier_days", [0, 20])
def test_corrupt_future_time_drops_no_events_and_disables_no_check(n_earlier_days):
    history = make_history(retention=20).fit(*make_events(0, 30 - n_earlier_days))
    history.partial_fit({"card": 0, "day": 1e6}, [0])
    history.partial_fit(*make_events(30 - n_earlier_days, 31))
    assert count_events(history, 31) == 34
    with pytest.raises(ValueError, match="far beyond"):
        count_events(history, 33)
