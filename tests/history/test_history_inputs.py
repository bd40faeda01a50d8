"""Containers, identifiers, labels and parameters of `EntityHistory`."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from history_reference import assert_features_equal, make_history, make_log
from numpy.testing import assert_array_equal

from imbweight import EntityHistory
from imbweight._data import make_column
from imbweight._history.identifiers import combine_ids, convert_to_ids

CONTAINERS = {
    "polars": (pl.from_pandas, pl.DataFrame.to_pandas),
    "pyarrow": (pa.Table.from_pandas, pa.Table.to_pandas),
    "nullable dtypes": (pd.DataFrame.convert_dtypes, pd.DataFrame),
    "categories": (
        lambda X: X.astype({"card": "category", "shop": "category"}),
        pd.DataFrame,
    ),
    "records": (lambda X: X.to_dict("records"), pd.DataFrame),
    "dict of lists": (lambda X: X.to_dict("list"), pd.DataFrame),
}


@pytest.mark.parametrize(("convert", "restore"), CONTAINERS.values(), ids=CONTAINERS)
def test_output_has_the_type_of_the_input(convert, restore):
    log, y = make_log(0, 100)
    X = convert(log)
    history = make_history(key="id")
    actual = history.fit_transform(X, y)
    assert type(actual) is type(X)
    assert list(restore(actual)) == history.get_feature_names_out().tolist()
    expected = make_history().fit_transform(log, y)
    assert_features_equal(restore(actual), expected)
    assert_features_equal(history.transform(log), expected)


def test_array_columns_are_named_by_index():
    history = EntityHistory([0], time=1, windows=[5])
    actual = history.fit_transform(np.array([[7, 0], [7, 2]]))
    assert_array_equal(actual, [[7, 0, 0, 0, 5], [7, 2, 1, 2, 2]])
    assert history.get_feature_names_out()[:3].tolist() == ["x0", "x1", "0_count_5"]


def test_dataframe_row_and_empty_batch_are_accepted():
    log, y = make_log(0, 100)
    history = make_history().fit(log, y).partial_fit(log[:0], y[:0])
    expected = history.transform(log)
    assert_features_equal(history.transform(log.iloc[5]).to_frame().T, expected[5:6])
    assert history.transform(log[:0]).shape == (0, expected.shape[1])
    assert history.partial_fit([], []).transform([]) == []


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y.map({0: "genuine", 1: "fraud"}),
        lambda y: y.map({0: "genuine", 1: "fraud"}).astype("category"),
        lambda y: y.astype("boolean"),
        lambda y: pl.from_pandas(y.astype("Int8")),
        lambda y: pl.from_pandas(y.map({0: "genuine", 1: "fraud"})),
        lambda y: [None if np.isnan(label) else int(label) for label in y],
    ],
    ids=["strings", "category", "boolean", "polars", "polars strings", "list"],
)
def test_label_type_changes_only_feature_names(convert):
    log, y = make_log(0, 100)
    actual = make_history().fit_transform(log, convert(y))
    expected = make_history().fit_transform(log, y)
    assert_array_equal(actual.iloc[:, 5:], expected.iloc[:, 5:])


@pytest.mark.parametrize(
    ("fitted", "served", "is_same"),
    [
        (7, "7", True),
        (7, 7.0, True),
        (-7, Decimal(-7), True),
        (2**64 - 1, str(2**64 - 1), True),
        (UUID(int=2**127), str(UUID(int=2**127)), True),
        (datetime(2026, 1, 2), "2026-01-02", True),
        (date(2026, 1, 2), np.datetime64("2026-01-02"), True),
        ("NA", " NA", True),
        ("007", "7", False),
        ("abc", "ABC", False),
        (2**53, 2**53 + 1, False),
    ],
)
def test_identifiers_match_across_types(fitted, served, is_same):
    history = EntityHistory(["card"], time="time", windows=[5])
    history.fit(pd.DataFrame({"card": [fitted], "time": [0]}))
    assert history.transform({"card": served, "time": 1})["card_count_5"] == is_same


def test_identifier_hashes_are_stable():
    """Saved logs contain the hashes, so check them against SplitMix64 in Python."""

    def compute_hash(words):
        state = 0
        for word in [len(words), *words]:
            state = ((state ^ word) + 0x9E3779B97F4A7C15) % 2**64
            state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
            state ^= state >> 31
        return state

    ids = convert_to_ids(make_column(["café", "12"], "card"))
    assert ids.view(np.uint64).tolist() == [compute_hash("café".encode()), 12]
    combined = combine_ids([np.array([1]), np.array([2])])
    assert combined.view(np.uint64).tolist() == [compute_hash([1, 2])]


def test_text_dates_and_amounts_are_parsed():
    log = {
        "card": [1, 1],
        "when": ["30/01/2026", "02/02/2026"],
        "paid": ["$1,200", "$600"],
    }
    history = EntityHistory("card", time="when", values="paid", windows=timedelta(7))
    X = history.fit_transform(log)
    assert X["card_days_since_last"][1] == 3
    assert X["card_paid_over_mean_7D"][1] == 0.5


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"entities": []}, "entities must name at least one column"),
        ({"entities": ["absent"]}, "one column named 'absent'"),
        ({"entities": ["card", "card"]}, "distinct feature names"),
        ({"time": "shop"}, "time must be a column of dates or numbers"),
        ({"time": "amount"}, "'amount' must have a time in every row"),
        ({"values": ["shop"]}, "'shop'"),
        ({"windows": []}, "windows must be positive"),
        ({"windows": [0, 1]}, "windows must be positive"),
        ({"windows": ["7D"]}, "windows must be a non-negative number"),
        ({"label_delay": -1}, "label_delay must be a non-negative number"),
        ({"retention": 24}, "retention must be at least .* 25; got 24"),
    ],
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        make_history().set_params(**params).fit(*make_log(0, 100))


def test_invalid_data_raises():
    log, y = make_log(0, 100)
    history = make_history()
    X = history.fit_transform(log, y)
    with pytest.raises(ValueError, match="y must be given"):
        history.fit(log)
    with pytest.raises(ValueError, match="each of the 100 rows of X; got 5"):
        history.partial_fit(log, y[:5])
    with pytest.raises(ValueError, match=r"classes seen in fit, \[0, 1\].* got 'yes'"):
        history.partial_fit(log[:1], ["yes"])
    with pytest.raises(ValueError, match="must have the key 'amount'"):
        history.transform({"card": 1, "shop": "a", "time": 3})
    with pytest.raises(ValueError, match="name of a feature; got 'card_count_3'"):
        history.transform(X)
    assert history.n_events_ == 100


def test_key_that_does_not_identify_events_raises():
    log = pd.DataFrame({"card": np.arange(100) % 5, "time": np.arange(100)})
    with pytest.raises(ValueError, match="key must identify each event"):
        EntityHistory(["card"], time="time", key="card").fit(log)
    resent = pd.concat([log] * 3)
    assert EntityHistory(["card"], time="time", key="time").fit(resent).n_events_ == 100
