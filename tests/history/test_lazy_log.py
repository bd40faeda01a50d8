"""Lazy polars and Dask logs give the features of the same log in memory."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from history_reference import assert_features_equal, make_history, make_log


@pytest.fixture(params=["polars", "dask"])
def make_lazy(request):
    with dask.config.set(scheduler="synchronous"):
        if request.param == "polars":
            yield lambda frame: pl.from_pandas(frame).lazy()
        else:
            yield lambda frame: dd.from_pandas(frame, npartitions=3, sort=False)


@pytest.fixture
def log():
    """A log with its labels, resent events and an index that is not sorted."""
    log, y = make_log(0, 600, time_span=100)
    log["id"] = (log["id"] % 500).mask(log["id"] % 50 == 0)
    return log.assign(label=y).set_axis(np.arange(600)[::-1] // 2).rename_axis("row")


def collect_to_pandas(table):
    if isinstance(table, pl.LazyFrame):
        return table.collect().to_pandas()
    return table.compute()


@pytest.mark.parametrize("params", [{}, {"key": "id", "windows": "auto"}])
def test_fit_transform_equals_in_memory_result(params, make_lazy, log):
    lazy_log = make_lazy(log)
    result = make_history(**params).fit_transform(lazy_log, "label")
    assert type(result) is type(lazy_log)
    actual = collect_to_pandas(result)
    expected = make_history(**params).fit_transform(log, log["label"])
    assert_features_equal(actual, expected)
    pd.testing.assert_frame_equal(actual[log.columns], collect_to_pandas(lazy_log))


def test_later_filter_does_not_remove_events_from_the_history(log):
    result = make_history().fit_transform(pl.from_pandas(log).lazy(), "label")
    actual = result.filter(pl.col("time") > 50).head(20).collect().to_pandas()
    expected = make_history().fit_transform(log, log["label"])
    assert_features_equal(actual, expected[expected["time"] > 50][:20])


def test_transform_and_partial_fit_accept_lazy_rows(make_lazy, log):
    history = make_history(key="id").fit(log[:300], log["label"][:300])
    history.partial_fit(make_lazy(log[300:]), "label")
    expected = make_history(key="id").fit_transform(log, log["label"])
    assert_features_equal(
        collect_to_pandas(history.transform(make_lazy(log))), expected
    )


def test_lazy_fit_serves_and_saves_the_retained_events(make_lazy, log):
    history = make_history(retention=30)
    history.fit_transform(make_lazy(log), "label")
    history = pickle.loads(pickle.dumps(history))
    expected = make_history(retention=30).fit(log, log["label"])
    assert history.n_events_ == expected.n_events_
    rows = log[log["time"] > 95]
    assert_features_equal(history.transform(rows), expected.transform(rows))
    with pytest.raises(ValueError, match="retention=30 has dropped"):
        history.transform(log)


def test_labels_must_be_a_column_name(make_lazy, log):
    with pytest.raises(ValueError, match="y must be the name of a column"):
        make_history().fit(make_lazy(log), log["label"])


@pytest.mark.slow
def test_dask_cluster_equals_in_memory_result(cluster, log):
    result = make_history(key="id").fit_transform(
        dd.from_pandas(log, 3, sort=False), "label"
    )
    with cluster.get_client():
        actual = result.compute()
    assert_features_equal(
        actual, make_history(key="id").fit_transform(log, log["label"])
    )
