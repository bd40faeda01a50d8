"""Features and cross-fitting when periods are held out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from models import make_bagger
from numpy.testing import assert_array_equal

import imbweight as iw
from imbweight._data import make_target
from imbweight._encoding import fit_encoding
from imbweight._splitting import assign_folds, find_split_groups, make_training_set

N_ROWS = 4000
START = pd.Timestamp("2024-01-01")


def make_folds(X, y, time, groups=None):
    training_set = make_training_set(X, make_target(y, None), groups, time, {})
    split_groups = find_split_groups(training_set)
    rng = np.random.default_rng(0)
    return training_set, assign_folds(training_set.target, split_groups, rng)


def encode_training_set(training_set, folds):
    return fit_encoding(
        iw.TableEncoder(),
        training_set,
        folds,
        held_out=True,
        constrained=[],
        hide_time=True,
    )


def make_orders(rng, first_day=0):
    days = first_day + rng.integers(300, size=N_ROWS)
    offsets = {
        "ordered": days,
        "shipped": days + rng.integers(10, size=N_ROWS),
        "born": -rng.integers(7000, 25_000, N_ROWS),
    }
    dates = {name: START + pd.to_timedelta(each, "D") for name, each in offsets.items()}
    return pd.DataFrame(dates).assign(x=rng.normal(size=N_ROWS))


def test_features_are_invariant_to_a_shift_of_all_event_dates(rng):
    X = make_orders(rng).drop(columns="born")
    y = rng.random(N_ROWS) < np.where(X["ordered"].dt.month > 6, 0.3, 0.05)
    encoding = encode_training_set(*make_folds(X, y, "ordered")).encoding
    names = set(encoding.get_feature_names(list(X)))
    assert names == {"x", "ordered: weekday", "shipped: weekday", "shipped - ordered"}
    shift = pd.Timedelta(weeks=100)
    X_later = X.assign(ordered=X["ordered"] + shift, shipped=X["shipped"] + shift)
    assert_array_equal(encoding.transform(X_later), encoding.transform(X))


def test_date_of_birth_remains_a_feature_as_a_date_or_an_age(rng):
    X = make_orders(rng)
    encoding = encode_training_set(
        *make_folds(X, rng.random(N_ROWS) < 0.1, "ordered")
    ).encoding
    assert {"born", "born - ordered"} & set(encoding.get_feature_names(list(X)))


def test_numeric_time_is_parsed_but_is_no_feature(rng):
    X = pd.DataFrame({"step": np.arange(N_ROWS), "x": rng.lognormal(size=N_ROWS)})
    y = rng.random(N_ROWS) < np.minimum(X["step"] / X["x"] / 20_000, 0.5)
    encoding = encode_training_set(*make_folds(X, y, "step")).encoding
    assert encoding.sources == [(1,)]
    assert encoding.ignored == {}
    assert_array_equal(encoding.parse_rows(X).numbers[:, 0], X["step"])


def test_time_is_a_feature_if_it_is_the_only_column(rng):
    X = pd.DataFrame({"step": np.arange(N_ROWS)})
    encoding = encode_training_set(
        *make_folds(X, rng.random(N_ROWS) < 0.1, "step")
    ).encoding
    assert encoding.sources == [(0,)]


@pytest.mark.parametrize("changed_fold", range(5))
def test_each_period_is_encoded_from_one_side_only(changed_fold, rng):
    X = pd.DataFrame({"shop": pd.Categorical(rng.integers(10, size=N_ROWS))})
    y = rng.random(N_ROWS) < 0.2
    training_set, folds = make_folds(X, y, np.arange(N_ROWS))
    changed_y = y & ~((folds.row_folds == changed_fold) & (X["shop"] == 0))
    changed_set = replace(training_set, target=make_target(changed_y, None))
    before = encode_training_set(training_set, folds).features[:]
    after = encode_training_set(changed_set, folds).features[:]
    affected_folds = set(folds.row_folds[(before != after).any(axis=1)].tolist())
    source_folds = [{1, 2, 3, 4}, {2, 3, 4}, {0, 1}, {0, 1, 2}, {0, 1, 2, 3}]
    expected = {fold for fold in range(5) if changed_fold in source_folds[fold]}
    assert affected_folds == expected


def test_group_identifier_is_ignored_if_groups_span_the_periods(rng):
    customers = rng.integers(100, size=N_ROWS)
    shops = rng.integers(20, size=N_ROWS)
    X = pd.DataFrame({"customer": customers, "shop": shops}).astype("category")
    y = rng.random(N_ROWS) < 0.1
    encoding = encode_training_set(
        *make_folds(X, y, np.arange(N_ROWS), customers)
    ).encoding
    assert list(encoding.ignored) == [0]


def test_second_event_date_drifts_only_if_its_lag_changes(rng):
    model = make_bagger().fit(
        make_orders(rng), rng.random(N_ROWS) < 0.1, time="ordered"
    )
    X_later = make_orders(rng, first_day=400)
    assert not iw.drift_report(model, X_later)["drifted"][list(X_later)].any()
    X_later["shipped"] += pd.Timedelta(days=5)
    assert iw.drift_report(model, X_later).loc["shipped", "drifted"]


def test_category_that_becomes_missing_is_not_counted_as_unseen(rng):
    X = pd.DataFrame(
        {"shop": np.char.add("s", rng.integers(20, size=1000).astype(str))}
    )
    model = make_bagger().fit(X, rng.random(1000) < 0.1)
    report = iw.drift_report(model, pd.DataFrame({"shop": [None, "new"] * 100}))
    assert report.loc["shop", ["gaps", "unseen"]].tolist() == [0.5, 0.5]
